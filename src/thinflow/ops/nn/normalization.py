"""Fused batch normalization and local response normalization, with their gradient ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.shapes import merge_dims
from thinflow.core.tensor import Tensor
from thinflow.core.types import Gradients, InferredShape, InferredShapes
from thinflow.ops.common import axes as free
from thinflow.ops.common.sizes import replaced
from thinflow.ops.functions import array
from thinflow.ops.nn.sliding import is_channels_first

_NARROW = frozenset({dtypes.float16, dtypes.bfloat16, dtypes.float32})


class _Channels:
    """The channel axis of a value, and arithmetic for each channel."""

    def __init__(self, x: Any, data_format: str) -> None:
        self.axis = 1 if is_channels_first(data_format) else x.ndim - 1
        self.shape = replaced([1] * x.ndim, self.axis, x.shape[self.axis])
        self.others = replaced(range(x.ndim), self.axis)
        self.count = prim.constant(math.prod(x.shape[axis] for axis in self.others), dtypes.float32)

    def spread(self, vector: Value) -> Value:
        return prim.reshape(prim.widen(vector), self.shape)

    def sum(self, x: Any) -> Any:
        return prim.reduce("sum", x, self.others)


def _checked(x: Tensor, vectors: Sequence[Tensor], data_format: str) -> tuple[Any, Any]:
    """The shape of x and its number of channels, which each of the vectors must match."""
    shape = x.shape.with_rank(len(data_format))
    axis = 1 if is_channels_first(data_format) else len(shape) - 1
    channels = shape[axis]
    for vector in vectors:
        channels = merge_dims(channels, vector.shape.with_rank(1)[0])
    return replaced(shape, axis, channels), channels


def _normalize(x: Any, scale: Any, offset: Any, mean: Any, variance: Any, attrs: Any) -> list[Any]:
    channels, wide, share = (
        _Channels(x, attrs["data_format"]),
        prim.widen(x),
        attrs["exponential_avg_factor"],
    )
    scale, offset, mean, variance = map(prim.widen, (scale, offset, mean, variance))
    if not attrs["is_training"]:
        # One multiplication and one addition for each element, which a convolution can absorb.
        factor = scale / prim.sqrt(variance + attrs["epsilon"])
        y = wide * channels.spread(factor) + channels.spread(offset - mean * factor)
        return [y, mean, variance, mean, variance]
    average = channels.sum(wide) / channels.count
    centred = wide - channels.spread(average)
    spread = channels.sum(centred * centred) / channels.count
    factor = scale / prim.sqrt(spread + attrs["epsilon"])
    y = centred * channels.spread(factor) + channels.spread(offset)
    running = [average, spread * (channels.count / prim.max(channels.count - 1, 1))]
    if share != 1:
        pairs = zip((mean, variance), running, strict=True)
        running = [old * (1 - share) + new * share for old, new in pairs]
    return [y, *running, average, spread]


def _backpropagate(
    upstream: Any, x: Any, scale: Any, mean: Any, variance: Any, attrs: Any
) -> list[Value]:
    channels, upstream = _Channels(x, attrs["data_format"]), prim.widen(upstream)
    centred = prim.widen(x) - channels.spread(mean)
    inverse = 1 / prim.sqrt(variance + attrs["epsilon"])
    of_offset, product = channels.sum(upstream), channels.sum(upstream * centred)
    if attrs["is_training"]:
        upstream -= channels.spread(of_offset / channels.count)
        upstream -= centred * channels.spread(product * inverse * inverse / channels.count)
    of_x = prim.convert(upstream * channels.spread(scale * inverse), x.dtype)
    return [of_x, product * inverse, of_offset]


def _free_axes(node: Application) -> free.FreeAxes:
    if node.is_training:
        raise ValueError("In training, the statistics are those of the batch")
    return free.FreeAxes({0: [0]}, [[0], *[()] * (len(node.outputs) - 1)])


def _second_gradient(
    node: Application, of_x: Tensor, of_scale: Tensor, of_offset: Tensor, *_: Tensor
) -> Gradients:
    """The gradient of a gradient op. When training, the statistics count as functions of x."""
    rank, dtype = len(node.data_format), node.x.dtype
    axis = 1 if is_channels_first(node.data_format) else rank - 1
    others = replaced(range(rank), axis)
    dy, x, a = (raw.Cast(t, DstT=dtypes.float32) for t in (node.y_backprop, node.x, of_x))
    scale, mean, variance, b, c = (
        array.reshape(vector, replaced([1] * rank, axis, -1))
        for vector in (*node.inputs[2:5], of_scale, of_offset)
    )

    def average(value: Tensor) -> Tensor:
        return raw.Mean(value, others, keep_dims=True)

    if node.is_training:
        mean = average(x)
        variance = average(raw.Square(x - mean))
    inverse = raw.Rsqrt(variance + node.epsilon)
    unit = (x - mean) * inverse

    def project(value: Tensor) -> Tensor:
        if not node.is_training:
            return value
        return value - average(value) - unit * average(value * unit)

    to_dy = project(a) * scale * inverse + b * unit + c
    to_x = project(dy) * b * inverse
    if node.is_training:
        bend = unit * average(a * project(dy))
        bend += project(a) * average(dy * unit) + project(dy) * average(a * unit)
        to_x -= bend * scale * inverse * inverse
    to_scale = raw.Sum(a * project(dy) * inverse, others)
    narrowed = [raw.Cast(value, DstT=dtype) for value in (to_dy, to_x)]
    return [*narrowed, to_scale] + [None] * (len(node.inputs) - 3)


def _batch_norm(version: str, statistic: str, layouts: str) -> None:
    """The last version has one more output, which passes to its gradient and holds nothing."""
    extra = int(version == "V3")
    attrs = f"epsilon: float = 0.0001, data_format: {layouts} = 'NHWC', is_training: bool = True"

    def declare(*names: str) -> str:
        return ", ".join(f"{name}: {statistic}" for name in names)

    def reserves(first: int, count: int) -> list[str]:
        return [f"reserve_space_{index}" for index in range(first, first + count)]

    def shape(x: Any, *vectors: Any, **attrs: Any) -> InferredShapes:
        fresh = attrs["is_training"] and attrs["exponential_avg_factor"] == 1
        whole, channels = _checked(x, vectors[:2] if fresh else vectors, attrs["data_format"])
        return [whole, *[[channels]] * 4, *[None] * extra]

    def lower(*values: Any, **attrs: Any) -> Sequence[Value]:
        y, *vectors = _normalize(*values, attrs)  # type: ignore[call-arg]
        vectors += [prim.constant(0, dtypes.float32)] * extra
        return [prim.convert(y, attrs["T"]), *(prim.convert(v, attrs[statistic]) for v in vectors)]

    def gradient(node: Application, upstream: Tensor, *_: Tensor) -> Gradients:
        saved = node.outputs[3:5] if node.is_training else node.inputs[3:5]
        shared = {name: node.attrs[name] for name in ("epsilon", "data_format", "is_training")}
        results = backward(upstream, node.x, node.scale, *saved, *node.outputs[5:], **shared)
        return [*results[:3], None, None]

    def backward_shape(
        y_backprop: Tensor, x: Tensor, *vectors: Tensor, data_format: str
    ) -> InferredShapes:
        y_backprop.shape.assert_is_compatible_with(x.shape)
        whole, channels = _checked(x, vectors[:3], data_format)
        return whole, [channels], [channels], [0], [0]

    def lower_backward(*values: Value, **attrs: object) -> Sequence[Value]:
        empty = prim.full([0], 0, dtypes.float32)
        return [*_backpropagate(*values[:5], attrs), empty, empty]  # type: ignore[call-arg]

    single = frozenset({dtypes.float32})
    define_op(
        f"FusedBatchNorm{version}",
        "x: T, " + declare("scale", "offset", "mean", "variance"),
        "y: T, " + declare("batch_mean", "batch_variance", *reserves(1, 2 + extra)),
        f"{attrs}, exponential_avg_factor: float = 1",
        {"T": _NARROW if version else single, "U": single | {dtypes.bfloat16}},
        shape=shape,
        lower=lower,
        gradient=gradient,
        free_axes=_free_axes,
    )
    backward = define_op(
        f"FusedBatchNormGrad{version}",
        f"y_backprop: T, x: T, scale: {'float32' if version else 'T'}, "
        + declare(*reserves(1, 2 + extra)),
        "x_backprop: T, " + declare("scale_backprop", "offset_backprop", *reserves(3 + extra, 2)),
        attrs,
        {"T": _NARROW if version else single, "U": single},
        shape=backward_shape,
        lower=lower_backward,
        gradient=_second_gradient,
    )


_batch_norm("", "T", "{'NHWC', 'NCHW'}")
_batch_norm("V2", "U", "{'NHWC', 'NCHW'}")
_batch_norm("V3", "U", "{'NHWC', 'NCHW', 'NDHWC', 'NCDHW'}")

_RESPONSE = (
    "depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5, T: type = float32"
)


def _inverse_power(x: Value, beta: float) -> Value:
    """The usual exponents need only roots, which are far quicker than a power."""
    if beta in (0.5, 0.75):
        root = prim.sqrt(x)
        return 1 / (root if beta == 0.5 else root * prim.sqrt(root))
    return 1 / x if beta == 1 else prim.pow(x, -beta)


def _neighbours(x: Value, radius: int) -> Value:
    """The sum over the channels within `radius` of each."""
    rows = prim.reshape(x, [math.prod(x.shape[:-1]), x.shape[-1], 1])
    sums = prim.window("sum", rows, [2 * radius + 1], [1], [(radius, radius)])
    return prim.reshape(sums, x.shape)


@op("LRN", "input: T", "output: T", _RESPONSE, T=_NARROW)
class LRN:
    free_axes = free.leading(0, but=1)

    def shape(input: Tensor) -> InferredShape:
        return input.shape.with_rank(4)

    def lower(input: Value, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Value:
        x = prim.widen(input)
        norm = bias + alpha * _neighbours(x * x, depth_radius)
        return prim.convert(x * _inverse_power(norm, beta), input.dtype)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return raw.LRNGrad(upstream, node.input, node.output, **node.attrs)


@op("LRNGrad", "input_grads: T, input_image: T, output_image: T", "output: T", _RESPONSE, T=_NARROW)
class LRNGrad:
    def shape(input_grads: Tensor, input_image: Tensor, output_image: Tensor) -> InferredShape:
        shape = input_grads.shape.with_rank(4)
        return shape.merge_with(input_image.shape).merge_with(output_image.shape)

    def lower(*values: Value, depth_radius: int, bias: float, alpha: float, beta: float) -> Value:
        upstream, x, y = map(prim.widen, values)
        norm = bias + alpha * _neighbours(x * x, depth_radius)
        indirect = x * _neighbours(upstream * y / norm, depth_radius) * (2 * alpha * beta)
        return prim.convert(upstream * _inverse_power(norm, beta) - indirect, values[0].dtype)
