"""Ops that pick or test elements by their rank along an axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.algorithms.sorting import along_rows, first_in_order, nth_in_order
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Floats, Ints, native
from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS, INDICES, REALS, DType
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.shapes import merge_dims, normalize_axis
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape, InferredShapes
from thinflow.ops.common import axes as free
from thinflow.ops.common.sizes import replaced, scalar
from thinflow.ops.functions import array

_SMALL_INDICES = INDICES | {dtypes.int16}
# NumPy sorts whole rows, at about 50 ns for each element.
_COMPILE_FROM = 1 << 12


def _top_shape(input: Tensor, k: int | None) -> InferredShapes:
    shape = input.shape.with_rank_at_least(1)
    if k is not None and (k < 0 or (shape[-1] is not None and k > shape[-1])):
        raise ValueError(f"k must be from 0 to the size of the last axis of {shape}, but is {k}")
    return [shape[:-1] + [k]] * 2


def _top(x: Value, k: Dim, largest: bool = True) -> tuple[Value, Value]:
    """The first k values in order along the last axis, and their positions."""
    if k < 0 or k > x.shape[-1]:
        raise ValueError(f"k must be from 0 to {x.shape[-1]}, but is {k}")
    positions = first_in_order(x, k, largest)
    return along_rows(x, positions), positions


def _top_gradient(input: Tensor, indices: Tensor, upstream: Tensor) -> Tensor:
    shape, size = array.shape(input, dtypes.int64), raw.Size(input, out_type=dtypes.int64)
    starts = raw.Range(array.zeros_like(size), size, raw.Maximum(shape[-1], 1))
    starts = array.reshape(starts, array.concat([shape[:-1], [1]], 0))
    flat = starts + raw.Cast(indices, DstT=dtypes.int64)
    return array.reshape(raw.ScatterNd(array.expand_dims(flat, -1), upstream, [size]), shape)


@op(
    "TopKV2",
    "input: T, k: Tk",
    "values: T, indices: index_type",
    "sorted: bool = True, Tk: type = int32, index_type: type = int32",
    T=REALS,
    Tk=_SMALL_INDICES,
    index_type=_SMALL_INDICES,
)
class TopKV2:
    """The result is sorted either way, which is one of the orders that `sorted=False` allows."""

    free_axes = free.leading(0, but=1)

    compile_from = _COMPILE_FROM

    def shape(input: Tensor, k: Tensor) -> InferredShapes:
        return _top_shape(input, scalar(k, "k"))

    def lower(input: Value, k: Value, *, index_type: DType) -> Sequence[Value]:
        values, positions = _top(input, prim.ints(k))
        return values, prim.convert(positions, index_type)

    def gradient(node: Application, upstream: Tensor, _: Tensor) -> Gradients:
        return _top_gradient(node.input, node.indices, upstream), None


@op("TopK", "input: T", "values: T, indices: int32", "k: int, sorted: bool = True", T=REALS)
class TopK:
    compile_from = _COMPILE_FROM

    free_axes = free.leading(0, but=1)

    def shape(input: Tensor, *, k: int) -> InferredShapes:
        return _top_shape(input, k)

    def lower(input: Value, *, k: int) -> Sequence[Value]:
        return _top(input, k)

    def gradient(node: Application, upstream: Tensor, _: Tensor) -> Gradients:
        return _top_gradient(node.input, node.indices, upstream)


def _exchanged(rank: int, axis: int) -> list[int]:
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]
    return order


@op(
    "ApproxTopK",
    "input: T",
    "values: T, indices: int32",
    "k: int, reduction_dimension: int = -1, recall_target: float = 0.95, is_max_k: bool = True, "
    "reduction_input_size_override: int = -1, aggregate_to_topk: bool = True",
    T=FLOATS,
)
class ApproxTopK:
    """The exact answer, which meets any recall target."""

    compile_from = _COMPILE_FROM

    def shape(input: Tensor, *, k: int, reduction_dimension: int) -> InferredShapes:
        if not input.shape:
            return None, None
        return [replaced(input.shape, normalize_axis(reduction_dimension, len(input.shape)), k)] * 2

    def lower(input: Value, *, k: int, reduction_dimension: int, is_max_k: bool) -> Sequence[Value]:
        order = _exchanged(input.ndim, reduction_dimension)
        return [prim.transpose(x, order) for x in _top(prim.transpose(input, order), k, is_max_k)]

    def gradient(node: Application, upstream: Tensor, _: Tensor) -> Gradients:
        order = _exchanged(len(node.input.shape), node.reduction_dimension)
        moved = (array.transpose(x, order) for x in (node.input, node.indices, upstream))
        return array.transpose(_top_gradient(*moved), order)


@op("NthElement", "input: T, n: int32", "values: T", "reverse: bool = False", T=REALS)
class NthElement:
    compile_from = 1 << 16

    free_axes = free.leading(0, but=1)

    def shape(input: Tensor, n: Tensor) -> InferredShape:
        shape, n = input.shape.with_rank_at_least(1), scalar(n, "n")
        if n is not None and (n < 0 or (shape[-1] is not None and n >= shape[-1])):
            raise ValueError(f"n must be a position on the last axis of {shape}, but is {n}")
        return shape[:-1]

    def kernel(input: Array, n: Array, *, reverse: bool) -> Array:
        position = input.shape[-1] - 1 - n if reverse else n
        return np.partition(input, position)[..., position]

    def lower(input: Value, n: Value, *, reverse: bool) -> Value:
        # NaN is the largest here, as in the kernel, so the order is always upward.
        position = input.shape[-1] - 1 - prim.ints(n) if reverse else prim.ints(n)
        return prim.reshape(along_rows(input, nth_in_order(input, position)), input.shape[:-1])

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        ties = raw.Cast(raw.Equal(node.input, node.values[..., None]), DstT=upstream.dtype)
        return ties / raw.Sum(ties, -1, keep_dims=True) * upstream[..., None], None


def _hits_shape(predictions: Tensor, targets: Tensor) -> InferredShape:
    return [merge_dims(predictions.shape.with_rank(2)[0], targets.shape.with_rank(1)[0])]


def _hits(predictions: Value, targets: Value, k: Value | int) -> Value:
    classes = predictions.shape[1]
    chosen = along_rows(predictions, prim.expand_dims(targets, 1))
    above = prim.convert(predictions > chosen, targets.dtype)
    finite = prim.reduce("all", prim.abs(predictions) < math.inf, [1])
    return (prim.reduce("sum", above, [1]) < k) & finite & (targets >= 0) & (targets < classes)


@op(
    "InTopKV2",
    "predictions: float32, targets: T, k: T",
    "precision: bool",
    "T: type = int32",
    T=INDICES,
)
class InTopKV2:
    differentiable = False
    free_axes = free.first(0, 1)
    lower = _hits

    def shape(predictions: Tensor, targets: Tensor, k: Tensor) -> InferredShape:
        scalar(k, "k")
        return _hits_shape(predictions, targets)


@op(
    "InTopK",
    "predictions: float32, targets: T",
    "precision: bool",
    "k: int, T: type = int32",
    T=INDICES,
)
class InTopK:
    differentiable = False
    free_axes = free.first(0, 1)
    shape = _hits_shape

    def lower(predictions: Value, targets: Value, *, k: int) -> Value:
        return _hits(predictions, targets, k)


@native
def _fit_falling(
    values: Floats, sums: Floats, lengths: Ints, fitted: Floats, segments: Ints
) -> None:
    """In each row of `len(sums)` values, pools neighbours until their means do not rise."""
    for row in range(len(values) // max(len(sums), 1)):
        at, count = row * len(sums), 0
        for total in values[at : at + len(sums)]:
            length = 1
            while count and sums[count - 1] / lengths[count - 1] <= total / length:
                count -= 1
                total, length = total + sums[count], length + lengths[count]
            sums[count], lengths[count] = total, length
            count += 1
        for run in range(count):
            for _ in range(lengths[run]):
                fitted[at], segments[at] = sums[run] / lengths[run], run
                at += 1


@op(
    "IsotonicRegression",
    "input: T",
    "output: output_dtype, segments: int32",
    "output_dtype: type = float32",
    T=REALS,
    output_dtype=FLOATS,
)
class IsotonicRegression:
    def shape(input: Tensor) -> InferredShapes:
        return [input.shape.with_rank_at_least(1)] * 2

    def kernel(input: Array, *, output_dtype: DType) -> Sequence[Array]:
        fitted, segments = np.empty(input.shape), np.empty(input.shape, np.int32)
        runs = np.empty(input.shape[-1]), np.empty(input.shape[-1], np.int64)
        _fit_falling(input.astype(np.float64), *runs, fitted, segments)
        return fitted.astype(output_dtype.numpy), segments

    def gradient(node: Application, upstream: Tensor, _: Tensor) -> Gradients:
        together = raw.Equal(node.segments[..., None], node.segments[..., None, :])
        weights = raw.Cast(together, DstT=upstream.dtype)
        means = raw.Sum(weights * upstream[..., None, :], -1) / raw.Sum(weights, -1)
        return raw.Cast(means, DstT=node.input.dtype)
