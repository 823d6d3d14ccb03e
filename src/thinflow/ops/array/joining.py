"""Ops that join tensors along an axis, or cut one into parts."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.shapes import TensorShape, merge_dims, normalize_axis, unknown_shape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape, InferredShapes
from thinflow.ops.common import axes as free
from thinflow.ops.common.sizes import quotient, replaced, scalar, total, vector
from thinflow.ops.functions import array


def _axis(value: Value, rank: int) -> int:
    """An axis input, in a lowering."""
    return normalize_axis(prim.ints(prim.reshape(value, [])), rank)


def _joined_shape(values: Sequence[Tensor], axis: Any) -> InferredShape:
    if not values:
        raise ValueError("There must be tensors to concatenate")
    shapes = [value.shape for value in values]
    rank = next((shape.rank for shape in shapes if shape), None)
    if rank == 0:
        raise ValueError("Can't concatenate scalars (use tf.stack instead)")
    if any(shape.rank not in (None, rank) for shape in shapes):
        raise ValueError(f"Ranks of all inputs must match, but got {', '.join(map(str, shapes))}")
    axis = scalar(axis, "axis", or_vector=True)
    if rank is None or axis is None:
        return unknown_shape(rank)
    axis = normalize_axis(axis, rank)
    columns = ([shape[each] for shape in shapes] for each in range(rank))
    return [
        total(*sizes) if each == axis else functools.reduce(merge_dims, sizes)
        for each, sizes in enumerate(columns)
    ]


def _unjoin(values: Sequence[Tensor], axis: Tensor, upstream: Tensor) -> list[Tensor]:
    known = array.static_ints(axis)
    if isinstance(known, int) and all(value.shape[known] is not None for value in values):
        sizes = array.as_indices([value.shape[known] for value in values])
        return raw.SplitV(upstream, sizes, array.as_indices(known), num_split=len(values))
    axis = array.reshape(raw.Cast(axis, DstT=dtypes.int32), [])
    sizes = raw.Pack([raw.Shape(value)[known if type(known) is int else axis] for value in values])
    return raw.SplitV(upstream, sizes, axis, num_split=len(values))


@op("ConcatV2", "values: N*T, axis: Tidx", "output: T", "Tidx: type = int32", Tidx=INDICES)
class ConcatV2:
    rearranges = True
    free_axes = free.along(-1, slice(-1))
    kernel_checks_shapes = True
    compile_from = math.inf
    shape = _joined_shape

    def kernel(values: list[Array], axis: Array) -> Array:
        return np.concatenate(values, axis.item())

    def lower(values: list[Value], axis: Value) -> Value:
        return prim.concat(values, _axis(axis, len(values[0].shape)))

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return _unjoin(node.inputs[:-1], node.axis, upstream), None


@op("Concat", "concat_dim: int32, values: N*T", "output: T")
class Concat:
    rearranges = True
    free_axes = free.along(0, slice(1, None))
    compile_from = math.inf

    def shape(concat_dim: Tensor, values: list[Tensor]) -> InferredShape:
        return _joined_shape(values, concat_dim)

    def kernel(concat_dim: Array, values: list[Array]) -> Array:
        return ConcatV2.kernel(values, concat_dim)

    def lower(concat_dim: Value, values: list[Value]) -> Value:
        return ConcatV2.lower(values, concat_dim)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return None, _unjoin(node.inputs[1:], node.concat_dim, upstream)


def _offsets(axis: int, shapes: list[Any]) -> list[list[Any]]:
    rank = len(shapes[0])
    axis = normalize_axis(axis, rank)
    if any(replaced(shape, axis) != replaced(shapes[0], axis) for shape in shapes):
        raise ValueError(f"The shapes {shapes} must match but for axis {axis}")
    starts = itertools.accumulate((shape[axis] for shape in shapes[:-1]), initial=0)
    return [replaced([0] * rank, axis, start) for start in starts]


@op(
    "ConcatOffset",
    "concat_dim: int32, shape: N*shape_type",
    "offset: N*shape_type",
    "shape_type: type = int32",
    shape_type=INDICES,
)
class ConcatOffset:
    differentiable = False

    def shape(concat_dim: Tensor, shape: list[Tensor]) -> InferredShapes:
        concat_dim.shape.assert_has_rank(0)
        common = functools.reduce(TensorShape.merge_with, (each.shape for each in shape))
        return [common.with_rank(1)] * len(shape)

    def kernel(concat_dim: Array, shape: list[Array]) -> Sequence[Array]:
        offsets = _offsets(concat_dim.item(), [each.tolist() for each in shape])
        return [np.array(offset, shape[0].dtype) for offset in offsets]

    def lower(concat_dim: Value, shape: list[Value]) -> Sequence[Value]:
        offsets = _offsets(prim.ints(concat_dim), [list(prim.ints(each)) for each in shape])
        return [prim.constant(offset, shape[0].dtype) for offset in offsets]


@op("Pack", "values: N*T", "output: T", "axis: int = 0")
class Pack:
    rearranges = True
    free_axes = free.inserting(lambda node: node.axis, slice(None))
    kernel_checks_shapes = True
    compile_from = math.inf

    def shape(values: list[Tensor], *, axis: int) -> InferredShape:
        common = functools.reduce(TensorShape.merge_with, (value.shape for value in values))
        if not common:
            return None
        axis = normalize_axis(axis, len(common) + 1)
        return common[:axis] + [len(values)] + common[axis:]

    def kernel(values: list[Array], *, axis: int) -> Array:
        return np.stack(values, axis)

    def lower(values: list[Value], *, axis: int) -> Value:
        axis = normalize_axis(axis, len(values[0].shape) + 1)
        spaced = [prim.reshape(v, [*v.shape[:axis], 1, *v.shape[axis:]]) for v in values]
        return prim.concat(spaced, axis)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return raw.Unpack(upstream, num=node.N, axis=node.axis)


@op("Unpack", "value: T", "output: num*T", "axis: int = 0")
class Unpack:
    rearranges = True
    free_axes = free.removing(lambda node: [node.axis])
    compile_from = math.inf

    def shape(value: Tensor, *, num: int, axis: int) -> InferredShapes:
        if not value.shape:
            return [None] * num
        axis = normalize_axis(axis, len(value.shape))
        if value.shape[axis] not in (None, num):
            raise ValueError(f"Axis {axis} of {value.shape} must have size num = {num}")
        return [replaced(value.shape, axis)] * num

    def kernel(value: Array, *, num: int, axis: int) -> Sequence[Array]:
        moved = np.moveaxis(value, axis, 0) if axis else value
        return [moved[index, ...] for index in range(num)]

    def lower(value: Value, *, num: int, axis: int) -> Sequence[Value]:
        axis = normalize_axis(axis, len(value.shape))
        parts = _cut(value, axis, _part_sizes([1] * num, value.shape[axis]))
        return [prim.reshape(part, replaced(value.shape, axis)) for part in parts]

    def gradient(node: Application, upstream: list[Tensor]) -> Gradients:
        return raw.Pack(upstream, axis=node.axis)


def _cut(value: Array | Value, axis: int, sizes: list[Any]) -> list[Any]:
    """Consecutive parts of an array, or of a value in a lowering."""
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    if isinstance(value, np.ndarray):
        return [value[(slice(None),) * axis + (slice(*pair),)] for pair in ends]
    return [prim.slice_axis(value, axis, start, stop - start) for start, stop in ends]


def _part_sizes(sizes: list[Any], whole: Any) -> list[Any]:
    """`sizes` with its -1 worked out."""
    rest = [index for index, size in enumerate(sizes) if type(size) is int and size < 0]
    if len(rest) > 1 or any(sizes[index] != -1 for index in rest):
        raise ValueError(f"At most one size may be -1, and none may be less, but got {sizes}")
    given = total(*(size for index, size in enumerate(sizes) if index not in rest))
    left = None if given is None or whole is None else whole - given
    if left is not None and (left < 0 if rest else left != 0):
        raise ValueError(f"Can't split an axis of size {whole} into pieces of size {sizes}")
    return replaced(sizes, rest[0], left) if rest else sizes


def _equal_parts(size: Any, count: int) -> list[Any]:
    if count < 1:
        raise ValueError(f"The number of ways to split must be positive, but is {count}")
    return [quotient(size, count, "The size of the axis to split evenly")] * count


@op("Split", "split_dim: int32, value: T", "output: num_split*T")
class Split:
    rearranges = True
    free_axes = free.along(0, slice(1, 2))
    compile_from = math.inf

    def shape(split_dim: Tensor, value: Tensor, *, num_split: int) -> InferredShapes:
        axis, shape = scalar(split_dim, "axis"), value.shape
        if axis is None or not shape:
            return [unknown_shape(shape.rank) for _ in _equal_parts(None, num_split)]
        axis = normalize_axis(axis, len(shape))
        return [replaced(shape, axis, size) for size in _equal_parts(shape[axis], num_split)]

    def kernel(split_dim: Array, value: Array, *, num_split: int) -> Sequence[Array]:
        axis = normalize_axis(split_dim.item(), value.ndim)
        return _cut(value, axis, _equal_parts(value.shape[axis], num_split))

    def lower(split_dim: Value, value: Value, *, num_split: int) -> Sequence[Value]:
        axis = _axis(split_dim, len(value.shape))
        return _cut(value, axis, _equal_parts(value.shape[axis], num_split))

    def gradient(node: Application, upstream: list[Tensor]) -> Gradients:
        return None, array.concat(upstream, node.split_dim)


@op(
    "SplitV",
    "value: T, size_splits: Tlen, split_dim: int32",
    "output: num_split*T",
    "Tlen: type = int64",
    Tlen=INDICES | {dtypes.int8},
)
class SplitV:
    rearranges = True
    free_axes = free.along(2)
    compile_from = math.inf

    def shape(
        value: Tensor, size_splits: Tensor, split_dim: Tensor, *, num_split: int
    ) -> InferredShapes:
        sizes: Any = vector(size_splits, "size_splits", num_split)
        axis, shape = scalar(split_dim, "axis", or_vector=True), value.shape
        if axis is None or not shape:
            return [unknown_shape(shape.rank)] * num_split
        axis = normalize_axis(axis, len(shape))
        return [replaced(shape, axis, size) for size in _part_sizes(sizes, shape[axis])]

    def kernel(value: Array, size_splits: Array, split_dim: Array) -> Sequence[Array]:
        axis = normalize_axis(split_dim.item(), value.ndim)
        return _cut(value, axis, _part_sizes(size_splits.tolist(), value.shape[axis]))

    def lower(value: Value, size_splits: Value, split_dim: Value) -> Sequence[Value]:
        axis = _axis(split_dim, len(value.shape))
        return _cut(value, axis, _part_sizes(list(prim.ints(size_splits)), value.shape[axis]))

    def gradient(node: Application, upstream: list[Tensor]) -> Gradients:
        return array.concat(upstream, node.split_dim), None, None
