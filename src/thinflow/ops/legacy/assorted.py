"""Ops that newer ones have replaced, and those that graph optimizers and servers leave behind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import FLOATS, INDICES, NUMBERS, REALS, DType
from thinflow.core.graph import FuncGraph
from thinflow.core.registry import raw
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Tensor
from thinflow.ops.common.composed import SizeNeeded, composed
from thinflow.ops.functions import array

_MOST_LOG_GROWTH = float(np.log(1000 / 16))


@composed(
    "BatchFunction",
    "in_tensors: Tin, captured_tensors: Tcaptured",
    "out_tensors: Tout",
    "f: func, num_batch_threads: int, max_batch_size: int, batch_timeout_micros: int, "
    "max_enqueued_batches: int = 10, allowed_batch_sizes: list(int) = [], container: string = '', "
    "shared_name: string = '', batching_queue: string = '', low_priority_max_batch_size: int = 0, "
    "low_priority_batch_timeout_micros: int = 0, low_priority_allowed_batch_sizes: list(int) = [], "
    "low_priority_max_enqueued_batches: int = 0, "
    "mixed_priority_policy: string = 'low_priority_padding_with_max_batch_size', "
    "batch_padding_policy: string = 'PAD_UP', Tin: list(type), Tcaptured: list(type), "
    "Tout: list(type), enable_large_batch_splitting: bool = False, "
    "enable_priority_aware_batch_scheduler: bool = False, "
    "enable_priority_aware_batch_scheduler_resplit: bool = False, "
    "per_criticality_batch_timeout_micros: list(int) = [], "
    "enable_batching_task_lazy_cancellation: bool = False, num_warmup_batch_threads: int = 0",
    stateful=True,
    gradient=None,
)
def _batch_function(
    inputs: list[Tensor], captured: list[Tensor], *, f: FuncGraph, Tout: Sequence[DType]
) -> list[Tensor]:
    """Each call is a batch of its own. The other attributes only say when to join calls."""
    return raw.StatefulPartitionedCall(inputs + captured, f=f, Tout=Tout)


@composed("DeviceIndex", "", "index: int32", "device_names: list(string)", differentiable=False)
def _device_index(*, device_names: Sequence[str]) -> Tensor:
    """Picks a function's form for the CPU, which is in plain ops, or else the default, the last."""
    return convert_to_tensor([*device_names, "CPU"].index("CPU"))


@composed("FakeParam", "", "output: dtype", "dtype: type, shape: shape", differentiable=False)
def _fake_parameter(*, dtype: DType, shape: TensorShape) -> Tensor:
    """What a branch gives in place of a value that only another branch computes."""
    if dtype is dtypes.variant:
        return raw.OptionalNone()
    if dtype is dtypes.resource:
        return raw.DummyMemoryCache()
    return array.zeros([size or 0 for size in shape] if shape else [], dtype)


@composed("ToBool", "input: T", "output: bool", differentiable=False)
def _truth(x: Tensor) -> Tensor:
    """A scalar is true if it is not zero or empty, and any other tensor if it has elements."""
    nonzero = raw.Any(raw.NotEqual(raw.Reshape(x, [-1]), array.zeros([], x.dtype)), 0)
    return raw.SelectV2(raw.Equal(raw.Rank(x), 0), nonzero, raw.Size(x) > 0)


@composed(
    "AdjustContrast",
    "images: T, contrast_factor: float32, min_value: float32, max_value: float32",
    "output: float32",
    allowed={"T": REALS},
)
def _adjust_contrast(images: Tensor, factor: Tensor, low: Tensor, high: Tensor) -> Tensor:
    adjusted = raw.AdjustContrastv2(raw.Cast(images, DstT=dtypes.float32), factor)
    return raw.ClipByValue(adjusted, low, high)


@composed(
    "BatchNormWithGlobalNormalization",
    "t: T, m: T, v: T, beta: T, gamma: T",
    "result: T",
    "variance_epsilon: float, scale_after_normalization: bool",
    {"T": NUMBERS},
)
def _batch_norm(
    *inputs: Tensor, variance_epsilon: float, scale_after_normalization: bool
) -> Tensor:
    x, mean, variance, offset, scale = inputs
    factor = raw.Rsqrt(variance + variance_epsilon)
    return (x - mean) * (factor * scale if scale_after_normalization else factor) + offset


@composed(
    "Conv",
    "input: T, filter: T",
    "output: T",
    "strides: list(int), padding: {'SAME', 'VALID', 'EXPLICIT'}, "
    "explicit_paddings: list(int) = [], "
    "data_format: {'CHANNELS_FIRST', 'CHANNELS_LAST'} = 'CHANNELS_LAST', "
    "dilations: list(int) = [], batch_dims: int = 1, groups: int = 1",
    {"T": FLOATS | {dtypes.int32}},
)
def _convolution(x: Tensor, filter: Tensor, **attrs: Any) -> Tensor:
    """A convolution over two or three axes, with any number of batch axes."""
    rank, batch = len(attrs["strides"]), attrs["batch_dims"]
    if rank not in (4, 5):
        raise ValueError(f"Conv needs 2 or 3 spatial dimensions, but its strides have {rank - 2}")
    last, space = attrs["data_format"] == "CHANNELS_LAST", "DHW"[5 - rank :]
    sizes = array.shape(x)
    x = array.reshape(x, [-1, *array.unstack(sizes[batch:], rank - 1)])
    channels = array.shape(x)[-1 if last else 1]
    fits = raw.Equal(channels, array.shape(filter)[-2] * attrs["groups"])
    raw.Assert(fits, ["The input's channels must be the filter's times the number of groups"])
    if explicit := attrs["padding"] == "EXPLICIT":
        x = raw.Pad(x, np.reshape(np.int32(attrs["explicit_paddings"]), (rank, 2)))
    result = (raw.Conv2D if rank == 4 else raw.Conv3D)(
        x,
        filter,
        strides=attrs["strides"],
        padding="VALID" if explicit else attrs["padding"],
        data_format=f"N{space}C" if last else f"NC{space}",
        dilations=attrs["dilations"] or [1] * rank,
    )
    return raw.Reshape(result, array.concat([sizes[:batch], array.shape(result)[1:]], 0))


_MIRRORED = "mode: {'REFLECT', 'SYMMETRIC'}, strides: list(int), padding: {'SAME', 'VALID'}"


@composed(
    "FusedPadConv2D", "input: T, paddings: int32, filter: T", "output: T", _MIRRORED, {"T": FLOATS}
)
def _pad_and_convolve(
    x: Tensor, paddings: Tensor, filter: Tensor, *, mode: str, **window: object
) -> Tensor:
    return raw.Conv2D(raw.MirrorPad(x, paddings, mode=mode), filter, **window)


@composed(
    "FusedResizeAndPadConv2D",
    "input: T, size: int32, paddings: int32, filter: T",
    "output: T",
    f"resize_align_corners: bool = False, {_MIRRORED}",
    {"T": FLOATS},
)
def _resize_pad_and_convolve(
    x: Tensor,
    size: Tensor,
    paddings: Tensor,
    filter: Tensor,
    *,
    resize_align_corners: bool,
    **attrs: object,
) -> Tensor:
    resized = raw.ResizeBilinear(x, size, align_corners=resize_align_corners)
    return _pad_and_convolve(raw.Cast(resized, DstT=x.dtype), paddings, filter, **attrs)


def _format_op(name: str) -> Callable[..., Any]:
    attrs = "T: type = int32, src_format: string = 'NHWC', dst_format: string = 'NCHW'"
    return composed(name, "x: T", "y: T", attrs, {"T": INDICES}, differentiable=False)


def _require_permutation(source: str, target: str) -> None:
    if len(source) not in (4, 5) or sorted(set(source)) != sorted(target):
        raise ValueError(f"{source!r} and {target!r} must be two orders of the same 4 or 5 axes")


@_format_op("DataFormatDimMap")
def _map_axes(x: Tensor, *, src_format: str, dst_format: str) -> Tensor:
    _require_permutation(src_format, dst_format)
    places = np.array([dst_format.index(axis) for axis in src_format], x.dtype.numpy)
    return raw.GatherV2(places, raw.FloorMod(x, len(places)), 0)


@_format_op("DataFormatVecPermute")
def _permute_sizes(x: Tensor, *, src_format: str, dst_format: str) -> Tensor:
    """Reorders an entry or a pair for each axis, or for each spatial axis."""
    _require_permutation(src_format, dst_format)
    count = x.shape.with_rank_at_least(1).with_rank_at_most(2)[0]
    if count is None:
        raise SizeNeeded
    if count not in (len(src_format), len(src_format) - 2):
        raise ValueError(f"x has {count} rows, which does not suit the format {src_format!r}")
    source, target = (
        [axis for axis in axes if count == len(axes) or axis not in "NC"]
        for axes in (src_format, dst_format)
    )
    return raw.GatherV2(x, [source.index(axis) for axis in target], 0)


def _in_rows(name: str, scatter: str) -> None:
    """These ops once wrote into their input. Their result is the same without that."""

    @composed(name, "x: T, i: int32, v: T", "y: T")
    def update(x: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        return getattr(raw, scatter)(x, raw.FloorMod(rows, array.shape(x)[0])[:, None], values)


for _kind in ("Update", "Add", "Sub"):
    _in_rows(f"Inplace{_kind}", f"TensorScatter{_kind}")


@composed("ParallelConcat", "values: N*T", "output: T", "shape: shape")
def _parallel_concat(values: list[Tensor], *, shape: TensorShape) -> Tensor:
    return raw.EnsureShape(array.concat(values, 0), shape=shape)


@composed(
    "SparseMatMul",
    "a: Ta, b: Tb",
    "product: float32",
    "transpose_a: bool = False, transpose_b: bool = False, a_is_sparse: bool = False, "
    "b_is_sparse: bool = False, Ta: type = float32, Tb: type = float32",
    dict.fromkeys(("Ta", "Tb"), frozenset({dtypes.float32, dtypes.bfloat16})),
)
def _sparse_matmul(a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Tensor:
    """Both operands are dense. That one of them is mostly zeros is only a hint."""
    a, b = (raw.Cast(each, DstT=dtypes.float32) for each in (a, b))
    return raw.MatMul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@composed(
    "ExtractGlimpse",
    "input: float32, size: int32, offsets: float32",
    "glimpse: float32",
    "centered: bool = True, normalized: bool = True, uniform_noise: bool = True, "
    "noise: {'uniform', 'gaussian', 'zero'} = 'uniform'",
    differentiable=False,
)
def _glimpse(images: Tensor, size: Tensor, offsets: Tensor, **attrs: object) -> Tensor:
    """Unlike the second version's, its offsets always name the middle of a glimpse."""
    space = raw.Cast(array.shape(images)[1:3], DstT=dtypes.float32)
    offsets = offsets * space if attrs.pop("normalized") else offsets
    offsets = offsets / 2 + space / 2 if attrs.pop("centered") else offsets
    corners = offsets - raw.Cast(size, DstT=dtypes.float32) / 2
    return raw.ExtractGlimpseV2(images, size, corners, centered=False, normalized=False, **attrs)


@composed(
    "GenerateBoundingBoxProposals",
    "scores: float32, bbox_deltas: float32, image_info: float32, anchors: float32, "
    "nms_threshold: float32, pre_nms_topn: int32, min_size: float32",
    "rois: float32, roi_probabilities: float32",
    "post_nms_topn: int = 300",
    differentiable=False,
)
def _proposals(
    scores: Tensor,
    deltas: Tensor,
    images: Tensor,
    anchors: Tensor,
    overlap: Tensor,
    candidates: Tensor,
    least: Tensor,
    *,
    post_nms_topn: int,
) -> Sequence[Tensor]:
    """Faster R-CNN's: the best anchors, moved by their deltas, clipped, and then suppressed."""
    batch, anchors = array.shape(scores)[0], raw.Reshape(anchors, [-1, 4])
    count = array.shape(anchors)[0]
    scores = raw.Reshape(scores, [batch, count])
    scores, best = raw.TopKV2(scores, raw.Minimum(candidates, count))
    deltas = raw.GatherV2(raw.Reshape(deltas, [batch, count, 4]), best, 1, batch_dims=1)
    anchors, images = raw.GatherV2(anchors, best, 0), images[:, None]
    sizes = anchors[..., 2:] - anchors[..., :2]
    middles = anchors[..., :2] + sizes * (0.5 + deltas[..., :2])
    halves = 0.5 * sizes * raw.Exp(raw.Minimum(deltas[..., 2:], _MOST_LOG_GROWTH))
    low, high = (
        raw.Maximum(raw.Minimum(corner, images[..., :2]), 0)
        for corner in (middles - halves, middles + halves)
    )
    scores = raw.SelectV2(raw.Min(high - low, -1) >= least * images[..., 2], scores, -np.inf)
    boxes, most = array.concat([low, high], -1)[:, :, None], post_nms_topn
    return raw.CombinedNonMaxSuppression(
        boxes, scores[..., None], most, most, overlap, -np.inf, clip_boxes=False
    )[:2]
