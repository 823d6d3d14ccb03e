"""Rules that apply an op to a whole batch of examples at once. The batch is always axis 0."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dispatch import apply
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.static import constant_value
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike


@dataclass
class Use:
    """A node of the function of one example, with the tensors that stand for its inputs."""

    node: Operation
    inputs: list[Any]
    batched: list[bool]
    size: Any

    def rank(self, index: int) -> int:
        """The rank of an input for one example."""
        return self.node.inputs[index].shape.rank

    def stacked(self, index: int) -> Any:
        """An input with a batch axis, whether or not it differs between examples."""
        return self.inputs[index] if self.batched[index] else tiled(self.inputs[index], self.size)

    def only(self, *indices: int) -> bool:
        """Whether no other input differs between examples."""
        return not any(flag for index, flag in enumerate(self.batched) if index not in indices)

    def run(self, inputs: Sequence[Any], **changes: Any) -> list[Any]:
        attrs = {**self.node.attrs, **changes} if changes else self.node.attrs
        return apply(self.node.op_def, inputs, attrs)


# A rule gives batched outputs, with `(tensor, False)` for one that is not; or `None` to decline.
Rule = Callable[[Use], Any]
_RULES: dict[str, Rule] = {}


def rule_for(node: Operation) -> Rule | None:
    if any(tensor.shape.rank is None for tensor in node.inputs):
        return None
    return _RULES.get(node.type) or (_elementwise if node.op_def.elementwise else None)


def _rule(names: str, **options: Any) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        _RULES.update(dict.fromkeys(names.split(), functools.partial(function, **options)))
        return function

    return register


def shape_of(tensor: Tensor) -> Any:
    if tensor.shape.is_fully_defined():
        return convert_to_tensor(np.array(tensor.shape.as_list(), np.int32))
    return raw.Shape(tensor)


def dims(tensor: Tensor) -> list[Any]:
    """The sizes of a tensor of known rank: ints where they are static."""
    static = tensor.shape.as_list()
    sizes = raw.Shape(tensor) if None in static else static
    return [sizes[axis] if size is None else size for axis, size in enumerate(static)]


def _prefixed(first: TensorLike, vector: Tensor) -> Any:
    """`vector` with one more element, or row, in front."""
    if isinstance(first, Tensor) and first.dtype is not vector.dtype:
        first = raw.Cast(first, DstT=vector.dtype)
    return raw.ConcatV2([convert_to_tensor([first], vector.dtype), vector], 0)


def tiled(tensor: Tensor, size: TensorLike) -> Any:
    """The same value for each of `size` examples."""
    return raw.BroadcastTo(tensor, _prefixed(size, shape_of(tensor)))


def _with_rank(use: Use, index: int, rank: int) -> Any:
    """An input that broadcasts against batched examples of `rank`."""
    tensor = use.inputs[index]
    for _ in range(rank - use.rank(index) if use.batched[index] else 0):
        tensor = raw.ExpandDims(tensor, 1)
    return tensor


def _shifted(axis: Any) -> Any:
    """Axes that count from the front move up by one."""
    if not isinstance(axis, Tensor):
        return axis + (axis >= 0)
    value = constant_value(axis)
    if value is not None:
        return convert_to_tensor(np.asarray(_shifted(value)), axis.dtype)
    return axis + raw.Cast(axis >= 0, DstT=axis.dtype)


@_rule("Identity StopGradient Snapshot Cast Bitcast ZerosLike OnesLike AddN CheckNumerics")
def _elementwise(use: Use) -> Tensor | Sequence[Tensor]:
    ranks = [use.rank(index) for index in range(len(use.inputs))]
    if len(set(ranks)) == 1:  # The op may insist on equal shapes.
        return use.run([use.stacked(index) for index in range(len(ranks))])
    return use.run([_with_rank(use, index, max(ranks)) for index in range(len(ranks))])


@_rule("IdentityN EnsureShape")
def _handed_on(use: Use) -> Any:
    if use.node.type == "EnsureShape":
        return use.run(use.inputs, shape=[None] + use.node.attrs["shape"])
    return list(zip(use.inputs, use.batched, strict=True))


@_rule("Select")
def _select(use: Use) -> Tensor | Sequence[Tensor]:
    condition = use.stacked(0)
    for _ in range(use.rank(1) - use.rank(0)):
        condition = raw.ExpandDims(condition, -1)
    return [raw.SelectV2(condition, *use.inputs[1:])]


@_rule("ClipByValue")
def _clip(use: Use) -> Tensor | Sequence[Tensor]:
    value, low, high = (_with_rank(use, index, use.rank(0)) for index in range(3))
    return [raw.Maximum(raw.Minimum(value, high), low)]


@_rule("Shape ShapeN")
def _shape(use: Use) -> Any:
    shapes = zip(use.run(use.inputs), use.batched, strict=True)
    return [(shape[1:] if batched else shape, False) for shape, batched in shapes]


@_rule("Size")
def _size(use: Use) -> Any:
    return [(raw.Prod(raw.Shape(use.inputs[0], out_type=use.node.outputs[0].dtype)[1:], 0), False)]


@_rule("Rank")
def _rank(use: Use) -> Any:
    return [(convert_to_tensor(use.rank(0)), False)]


@_rule("Sum Mean Max Min Prod All Any EuclideanNorm ArgMax ArgMin", data=slice(1), axis=1)
@_rule("Cumsum Cumprod CumulativeLogsumexp ReverseV2 ExpandDims", data=slice(1), axis=1)
@_rule("SplitV Roll", data=slice(1), axis=2)
@_rule("Split", data=slice(1, 2), axis=0)
@_rule("ConcatV2", data=slice(-1), axis=-1)
def _along_axis(use: Use, data: slice, axis: int) -> Any:
    positions = range(len(use.inputs))[data]
    if not use.only(*positions):
        return None
    inputs = [use.stacked(i) if i in positions else t for i, t in enumerate(use.inputs)]
    inputs[axis] = _shifted(inputs[axis])
    return use.run(inputs)


@_rule("Pack Unpack")
def _along_attribute(use: Use) -> Tensor | Sequence[Tensor]:
    inputs = [use.stacked(index) for index in range(len(use.inputs))]
    return use.run(inputs, axis=_shifted(use.node.attrs["axis"]))


@_rule("OneHot")
def _one_hot(use: Use) -> Any:
    return use.run(use.inputs, axis=_shifted(use.node.attrs["axis"])) if use.only(0) else None


@_rule("Squeeze")
def _squeeze(use: Use) -> Any:
    axes, shape = use.node.attrs["squeeze_dims"], use.node.inputs[0].shape
    if not axes and not shape.is_fully_defined():
        return None
    axes = axes or [axis for axis, size in enumerate(shape) if size == 1]
    return use.run(use.inputs, squeeze_dims=[_shifted(a) for a in axes]) if axes else use.inputs


@_rule("Softmax LogSoftmax TopKV2 FFT IFFT FFT2D IFFT2D RFFT IRFFT RFFT2D IRFFT2D", count=1)
@_rule("Cholesky MatrixInverse MatrixDeterminant LogMatrixDeterminant Qr Svd", count=1)
@_rule("SelfAdjointEigV2 MatrixBandPart MatrixDiagPartV3 MatrixDiagV3", count=1)
@_rule("MatrixSolve MatrixSetDiagV3 Cross", count=2)
def _on_last_axes(use: Use, count: int) -> Any:
    """These take any number of leading axes in their first `count` inputs."""
    if not use.only(*range(count)):
        return None
    return use.run([*map(use.stacked, range(count)), *use.inputs[count:]])


@_rule("Conv2D Conv3D DepthwiseConv2dNative MaxPool AvgPool MaxPool3D AvgPool3D", data=(0,))
@_rule("ResizeBilinear ResizeNearestNeighbor SpaceToDepth DepthToSpace LRN", data=(0,))
@_rule("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits", data=(0, 1))
@_rule("MaxPoolGrad MaxPool3DGrad", data=(0, 1, 2))
@_rule("AvgPoolGrad AvgPool3DGrad", data=(1,), sizes=0)
@_rule("Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput", data=(2,), sizes=0)
@_rule("Conv3DBackpropInputV2", data=(2,), sizes=0)
def _merged_batches(use: Use, data: tuple[int, ...], sizes: int | None = None) -> Any:
    """These have a batch axis of their own, which takes ours in. Input `sizes` is a shape."""
    if not use.only(*data):
        return None
    inputs, own = list(use.inputs), None
    for index in data:
        tensor = use.stacked(index)
        _, own, *rest = dims(tensor)
        inputs[index] = raw.Reshape(tensor, [use.size * own, *rest])
    if sizes is not None and inputs[sizes].shape[0] != 2:
        inputs[sizes] = _prefixed(use.size * own, inputs[sizes][1:])
    return [raw.Reshape(result, [use.size, own, *dims(result)[1:]]) for result in use.run(inputs)]


@_rule("BiasAdd")
def _bias_add(use: Use) -> Any:
    if use.node.attrs["data_format"] != "NHWC":
        return None
    return [raw.AddV2(use.inputs[0], _with_rank(use, 1, use.rank(0)))]


@_rule("BiasAddGrad")
def _bias_add_gradient(use: Use) -> Tensor | Sequence[Tensor]:
    channel = use.rank(0) if use.node.attrs["data_format"] == "NHWC" else 2
    axes = [axis for axis in range(1, use.rank(0) + 1) if axis != channel]
    return [raw.Sum(use.inputs[0], np.array(axes, np.int32))]


@_rule("MatMul")
def _matmul(use: Use) -> Tensor | Sequence[Tensor]:
    a, b = use.inputs
    flip_a, flip_b = use.node.attrs["transpose_a"], use.node.attrs["transpose_b"]
    if use.only(0) and not flip_a:
        return _merged_batches(use, (0,))
    if a.dtype.is_complex:  # The adjoint below conjugates, and a transpose must not.
        a, b = raw.Conj(a) if flip_a else a, raw.Conj(b) if flip_b else b
    return [raw.BatchMatMulV2(a, b, adj_x=flip_a, adj_y=flip_b)]


@_rule("BatchMatMulV2 BatchMatMulV3 MatrixTriangularSolve")
def _broadcasting_matrices(use: Use) -> Tensor | Sequence[Tensor]:
    rank = max(use.rank(0), use.rank(1))
    return use.run([_with_rank(use, index, rank) for index in range(2)])


@_rule("Einsum")
def _einsum(use: Use) -> Tensor | Sequence[Tensor]:
    equation = use.node.attrs["equation"]
    label = next(letter for letter in string.ascii_letters if letter not in equation)
    operands, result = equation.split("->")
    terms = [label * flag + t for t, flag in zip(operands.split(","), use.batched, strict=True)]
    return use.run(use.inputs, equation=f"{','.join(terms)}->{label}{result}")


@_rule("Reshape", first=None)
@_rule("Tile", first=1)
@_rule("Pad PadV2 MirrorPad MirrorPadGrad", first=[0, 0])
def _longer_argument(use: Use, first: Any) -> Any:
    """Input 1 has an entry for each axis. That of the batch is `first`, or else its size."""
    if not use.only(0):
        return None
    tensor, entries, *rest = use.inputs
    if entries.shape.rank == 0:
        entries = raw.ExpandDims(entries, 0)
    return use.run([tensor, _prefixed(use.size if first is None else first, entries), *rest])


@_rule("BroadcastTo")
def _broadcast_to(use: Use) -> Any:
    rank = use.node.outputs[0].shape.rank
    if rank is None or not use.only(0):
        return None
    return use.run([_with_rank(use, 0, rank), _prefixed(use.size, use.inputs[1])])


@_rule("Fill")
def _fill(use: Use) -> Any:
    rank = use.node.outputs[0].shape.rank
    if rank is None or not use.only(1):
        return None
    return [raw.BroadcastTo(_with_rank(use, 1, rank), _prefixed(use.size, use.inputs[0]))]


@_rule("Transpose ConjugateTranspose")
def _transpose(use: Use) -> Any:
    if not use.only(0):
        return None
    return use.run([use.inputs[0], _prefixed(0, _shifted(use.inputs[1]))])


@_rule("Slice")
def _slice(use: Use) -> Any:
    if not use.only(0):
        return None
    tensor, begin, size = use.inputs
    return use.run([tensor, _prefixed(0, begin), _prefixed(-1, size)])


@_rule("StridedSlice", data=0)
@_rule("StridedSliceGrad", data=4)
def _strided_slice(use: Use, data: int) -> Any:
    if not use.only(data):
        return None
    inputs = list(use.inputs)
    inputs[1:4] = map(_prefixed, (0, 0, 1), inputs[1:4])
    if data:
        inputs[0] = _prefixed(use.size, inputs[0])
    masks = {name: mask << 1 for name, mask in use.node.attrs.items() if name.endswith("_mask")}
    masks["begin_mask"] |= 1
    masks["end_mask"] |= 1
    return use.run(inputs, **masks)


@_rule("GatherV2")
def _gather(use: Use) -> Any:
    known, batch_dims = constant_value(use.inputs[2]), use.node.attrs["batch_dims"]
    if known is None or use.batched[2]:
        return None
    axis = int(known) % use.rank(0)
    batch_dims += use.rank(1) * (batch_dims < 0)
    if use.only(1) and axis == 0:
        return use.run(use.inputs)
    if use.only(0) and batch_dims == 0:
        return [raw.GatherV2(use.inputs[0], use.inputs[1], axis + 1)]
    return [raw.GatherV2(use.stacked(0), use.stacked(1), axis + 1, batch_dims=batch_dims + 1)]


@_rule("ResourceGather")
def _resource_gather(use: Use) -> Any:
    return None if use.node.attrs["batch_dims"] else use.run(use.inputs)


@_rule("UnsortedSegmentSum")
def _segment_sum(use: Use) -> Any:
    if use.batched[2]:
        return None
    data, segments, count = use.stacked(0), use.stacked(1), use.inputs[2]
    segments, count = (raw.Cast(tensor, DstT=dtypes.int32) for tensor in (segments, count))
    # Each example gets a range of segments of its own. A negative segment stays dropped.
    offsets = raw.Reshape(raw.Range(0, use.size, 1) * count, [-1] + [1] * use.rank(1))
    inside = raw.SelectV2(segments < count, segments + offsets, count * use.size)
    segments = raw.SelectV2(segments < 0, segments, inside)
    sums = raw.UnsortedSegmentSum(data, segments, count * use.size)
    return [raw.Reshape(sums, [use.size, count, *dims(sums)[1:]])]


@_rule("DecodeCSV DecodeRaw", data=0)
@_rule("LookupTableFindV2", data=1)
def _each_item(use: Use, data: int) -> Any:
    """The op treats every item of one input by itself, whatever the shape of that input."""
    return use.run(use.inputs) if use.only(data) else None


@_rule("ParseExampleV2")
def _parse_example(use: Use) -> Any:
    node = use.node
    fixed = all(shape.is_fully_defined() for shape in node.attrs["dense_shapes"])
    plain = fixed and not node.attrs["sparse_types"] and not node.attrs["ragged_value_types"]
    unnamed = node.inputs[1].shape.num_elements() == 0
    return use.run(use.inputs) if plain and unnamed and use.rank(0) == 0 and use.only(0) else None


@_rule("L2Loss")
def _l2_loss(use: Use) -> Tensor | Sequence[Tensor]:
    rows = raw.Reshape(use.inputs[0], [use.size, math.prod(dims(use.inputs[0])[1:])])
    return [raw.Sum(raw.Square(rows), 1) / 2]


@_rule("RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal")
def _random(use: Use) -> Any:
    return use.run([_prefixed(use.size, use.inputs[0]), *use.inputs[1:]]) if use.only() else None
