"""Ops that combine the rows of a tensor by their segment ids, and ops that count values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.compiler import ir, prim
from thinflow.compiler.algorithms.finding import places_in_order
from thinflow.compiler.algorithms.segments import combine_runs
from thinflow.compiler.evaluate import COMBINERS, ELEMENTWISE, identity_of
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES, NUMBERS, REALS, DType
from thinflow.core.graph import Application
from thinflow.core.registry import Op, define_op, op, raw
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.common import compiled
from thinflow.ops.common.elementwise import conj
from thinflow.ops.common.sizes import scalar
from thinflow.ops.functions import array

_COUNTS = INDICES | {dtypes.float32, dtypes.float64}
# NumPy scatters slowly, so compiled code soon pays.
_COMPILE_SORTED_FROM = 1 << 13
# Comparing vectors with this many boundaries is faster than a search for each element.
_FEW_BOUNDARIES = 64


def _count(num_segments: Any, name: str = "num_segments") -> Any:
    count = scalar(num_segments, name)
    if count is not None and count < 0:
        raise ValueError(f"{name} must not be negative, but is {count}")
    return count


def _unsorted_shape(data: Tensor, segment_ids: Tensor, num_segments: Tensor) -> InferredShape:
    count, ids = _count(num_segments), segment_ids.shape
    if not (ids and data.shape):
        return None
    if not data.shape[: len(ids)].is_compatible_with(ids):
        raise ValueError(f"data.shape = {data.shape} does not start with segment_ids.shape = {ids}")
    return [count] + data.shape[len(ids) :]


def _combine(kind: str, data: Value, ids: Value, count: Dim, empty: float | np.generic) -> Value:
    """Rows with a negative id are left out."""
    if data.shape[: ids.ndim] != ids.shape:
        raise ValueError(f"data of shape {list(data.shape)} has no ids of shape {list(ids.shape)}")
    ids = prim.convert(ids, dtypes.int64)
    prim.check(ids < count, f"The segment id {{}} is out of range [0, {count})", ids)
    start = prim.full((count, *data.shape[ids.ndim :]), empty, data.dtype)
    return prim.scatter(kind, start, ids, data)


def along_rows(mask: Tensor, like: Tensor) -> Tensor:
    """`mask`, with axes added at its end until it has the rank of `like`."""
    if mask.shape and like.shape:
        for _ in range(len(like.shape) - len(mask.shape)):
            mask = array.expand_dims(mask, -1)
        return mask
    ones = array.ones([array.rank(like) - array.rank(mask)], dtypes.int32)
    return raw.Reshape(mask, array.concat([array.shape(mask), ones], 0))


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    """The row of each id, or zeros for a negative one."""
    rows = raw.GatherV2(table, raw.Maximum(ids, 0), 0)
    return raw.SelectV2(along_rows(ids >= 0, rows), rows, 0)


def _totals(node: Application, op: Op, values: Tensor) -> Tensor:
    return op(values, node.segment_ids, array.shape(node.output)[0])


def _sum_gradient(node: Application, upstream: Tensor) -> Tensor:
    return _rows(upstream, node.segment_ids)


def _mean_gradient(node: Application, upstream: Tensor) -> Tensor:
    counts = _totals(node, raw.UnsortedSegmentSum, array.ones_like(node.data))
    return _rows(upstream / counts, node.segment_ids)


def _extreme_gradient(node: Application, upstream: Tensor) -> Tensor:
    """Equal extremes share the gradient."""
    ids = node.segment_ids
    chosen = raw.Equal(node.data, _rows(node.output, ids))
    counts = _totals(node, raw.UnsortedSegmentSum, raw.Cast(chosen, DstT=upstream.dtype))
    return raw.SelectV2(chosen, _rows(raw.DivNoNan(upstream, counts), ids), 0)


def _product_gradient(node: Application, upstream: Tensor) -> Tensor:
    """A zero gets the product of the others, unless there is a second zero among them."""
    ids, zero = node.segment_ids, raw.Equal(node.data, 0)
    zeros = _totals(node, raw.UnsortedSegmentSum, raw.Cast(zero, DstT=dtypes.int32))
    safe = raw.SelectV2(zero, 1, node.data)
    rest = raw.SelectV2(zeros > 1, 0, _totals(node, raw.UnsortedSegmentProd, safe))
    others = raw.SelectV2(zero, _rows(rest, ids), _rows(node.output, ids) / safe)
    return _rows(upstream, ids) * conj(others)


def _require_sorted(ids: Value) -> None:
    if ids.ndim != 1:
        raise ValueError(f"segment_ids must be a vector, but has shape {list(ids.shape)}")
    prim.check(ids >= 0, "The segment id {} is negative", ids)
    if ids.size > 1:
        before, after = (prim.slice_axis(ids, 0, start, ids.size - 1) for start in (0, 1))
        prim.check(before <= after, "The segment ids are not increasing")


def segment_count(ids: Value) -> Dim:
    """How many segments sorted ids speak of.

    It has no bound, so with many ids that depend on data the op's kernel has to count them.
    """
    return prim.ints(prim.max(prim.reduce("max", ids, [0]), -1) + 1) if ids.size else 0


def last_segment(ids: Array) -> Array:
    """`segment_count` in a kernel. If the ids are not sorted, a later check says so."""
    return np.array(max(int(ids[-1]) + 1, 0) if ids.size else 0, np.int64)


def _sorted_shape(data: Tensor, segment_ids: Tensor) -> InferredShape:
    shape = data.shape.with_rank_at_least(1)
    shape[:1].assert_is_compatible_with(segment_ids.shape.with_rank(1))
    return [None] + shape[1:]


def _in_order(data: Value, segment_ids: Value, count: Dim, name: str, kind: str) -> Value:
    _require_sorted(segment_ids)
    builder, is_right = ir.state.builder, data.shape[:1] == segment_ids.shape
    if builder and builder.runs_kernels and data.dtype.is_floating and is_right and data.size != 0:
        last = prim.convert(prim.slice_axis(segment_ids, 0, segment_ids.size - 1, 1), dtypes.int64)
        prim.check(last < count, f"The segment id {{}} is out of range [0, {count})", last)
        return combine_runs("mean" if name == "Mean" else kind, data, segment_ids, count)
    result = _combine(kind, data, segment_ids, count, identity_of(kind, data.dtype))
    if name in ("Sum", "Prod"):
        return result
    sizes = _combine("add", prim.full(segment_ids.shape, 1, dtypes.int32), segment_ids, count, 0)
    sizes = prim.reshape(sizes, (count, *[1] * (data.ndim - 1)))
    if name == "Mean":
        return result / prim.convert(prim.max(sizes, 1), data.dtype)
    return prim.select(sizes > 0, result, 0)


def _for_kernel(data: Value, segment_ids: Value, count: Value, *names: str) -> list[Value]:
    return [_in_order(data, segment_ids, prim.ints(count), *names)]


def _in_order_by_numpy(data: Array, ids: Array, name: str, kind: str) -> Array:
    if len(ids) and (ids[0] < 0 or (ids[1:] < ids[:-1]).any()):
        _require_sorted(prim.constant(ids, dtypes.int64))
    sizes, is_half = np.bincount(ids), data.dtype.itemsize == 2 and data.dtype.kind not in "iu"
    wide = np.dtype(np.float32) if is_half else data.dtype
    result = np.full((len(sizes), *data.shape[1:]), kind == "mul", wide)
    (used,) = sizes.nonzero()
    totals = COMBINERS[kind].reduceat(data, ids.searchsorted(used), 0, wide)
    if name == "Mean":
        divisors = sizes[used].reshape(-1, *[1] * (data.ndim - 1)).astype(wide)
        totals = ELEMENTWISE["div"](totals, divisors)
    result[used] = totals
    return result.astype(data.dtype, copy=False)


def _family(name: str, kind: str, types: frozenset[DType], gradient: Callable[..., Any]) -> None:
    """The ops for unsorted ids, for sorted ones, and for sorted ones with a count."""

    def unsorted(data: Value, segment_ids: Value, num_segments: Value) -> Value:
        # An empty segment gets the most distant finite number, not an infinity.
        limits = {"max": "min", "min": "max"}
        empty = (
            getattr(data.dtype, limits[kind]) if kind in limits else identity_of(kind, data.dtype)
        )
        return _combine(kind, data, segment_ids, prim.ints(num_segments), empty)

    def counted(data: Value, segment_ids: Value, num_segments: Value) -> Value:
        _require_sorted(segment_ids)
        return unsorted(data, segment_ids, num_segments)

    def kernel(data: Array, segment_ids: Array, *, T: DType) -> Array:
        if data.size >= _COMPILE_SORTED_FROM:
            inputs = [data, segment_ids, last_segment(segment_ids)]
            if found := compiled.run(_for_kernel, inputs, [T], name, kind):
                return found[0]
        return _in_order_by_numpy(data, segment_ids, name, kind)

    def lower_sorted(data: Value, segment_ids: Value) -> Value:
        return _in_order(data, segment_ids, segment_count(segment_ids), name, kind)

    def rule(node: Application, upstream: Tensor) -> Gradients:
        return gradient(node, upstream), *[None] * (len(node.inputs) - 1)

    inputs = "data: T, segment_ids: Tindices"
    allowed = {"T": types, "Tindices": INDICES | {dtypes.int16}, "Tnumsegments": INDICES}
    rules = {"shape": _sorted_shape, "kernel": kernel, "lower": lower_sorted, "gradient": rule}
    define_op(f"Segment{name}", inputs, "output: T", "", allowed, compile_from=math.inf, **rules)
    if name != "Mean":
        inputs += ", num_segments: Tnumsegments"
        signature = inputs, "output: T", "Tnumsegments: type = int32", allowed
        for each, lower in ((f"UnsortedSegment{name}", unsorted), (f"Segment{name}V2", counted)):
            define_op(each, *signature, shape=_unsorted_shape, lower=lower, gradient=rule)


_family("Sum", "add", NUMBERS, _sum_gradient)
_family("Mean", "add", NUMBERS, _mean_gradient)
_family("Prod", "mul", NUMBERS, _product_gradient)
_family("Max", "max", REALS, _extreme_gradient)
_family("Min", "min", REALS, _extreme_gradient)


def _bins(values: Value, size: int, weights: Value, binary: bool) -> Value:
    """Counts each row of a matrix by itself. Values from `size` up are left out."""
    prim.check(values >= 0, "Input arr must be non-negative, but it holds {}", values)
    if binary or weights.size == 0:
        weights = prim.constant(1, weights.dtype)
    elif weights.size == values.size:
        weights = prim.reshape(weights, values.shape)
    else:
        raise ValueError(f"weights must be empty or have one element for each of the {values.size}")
    rows, wide = values.shape[0], prim.convert(values, dtypes.int64)
    places = prim.select(wide < size, wide + prim.iota(wide.shape, 0, dtypes.int64) * size, -1)
    zeros = prim.full([rows * size], 0, weights.dtype)
    return prim.reshape(
        prim.scatter("set" if binary else "add", zeros, places, weights), [rows, size]
    )


@op("Bincount", "arr: int32, size: int32, weights: T", "bins: T", T=_COUNTS)
class Bincount:
    differentiable = False

    def shape(arr: Tensor, size: Tensor, weights: Tensor) -> InferredShape:
        return [_count(size, "size")]

    def lower(arr: Value, size: Value, weights: Value) -> Value:
        count = prim.ints(size)
        return prim.reshape(_bins(prim.reshape(arr, [1, arr.size]), count, weights, False), [count])


@op(
    "DenseBincount",
    "input: Tidx, size: Tidx, weights: T",
    "output: T",
    "binary_output: bool = False",
    Tidx=INDICES,
    T=_COUNTS,
)
class DenseBincount:
    differentiable = False

    def shape(input: Tensor, size: Tensor, weights: Tensor) -> InferredShape:
        return input.shape.with_rank_at_most(2)[:-1] + TensorShape([_count(size, "size")])

    def lower(input: Value, size: Value, weights: Value, *, binary_output: bool) -> Value:
        count, table = prim.ints(size), input if input.ndim == 2 else prim.reshape(input, [1, -1])
        return prim.reshape(_bins(table, count, weights, binary_output), [*input.shape[:-1], count])


@op("Bucketize", "input: T", "output: int32", "boundaries: list(float)", T=_COUNTS)
class Bucketize:
    differentiable = False
    elementwise = True
    compile_from = 1 << 13

    def shape(input: Tensor) -> InferredShape:
        return input.shape

    def kernel(input: Array, *, boundaries: Sequence[float]) -> Array:
        values = input if input.dtype == np.float64 else input.astype(np.float32)
        return np.searchsorted(_sorted(boundaries), values, "right").astype(np.int32)

    def lower(input: Value, *, boundaries: Sequence[float]) -> Value:
        values = input if input.dtype is dtypes.float64 else prim.convert(input, dtypes.float32)
        edges = _sorted(boundaries)
        if len(edges) <= _FEW_BOUNDARIES:
            above = (prim.convert(values < float(edge), dtypes.int32) for edge in edges)
            return functools.reduce(
                prim.sub, above, prim.full(input.shape, len(edges), dtypes.int32)
            )
        row, flat = prim.constant(edges[None], values.dtype), prim.reshape(values, [1, input.size])
        return prim.reshape(places_in_order(row, flat, True, dtypes.int32), input.shape)


def _sorted(boundaries: Sequence[float]) -> Array:
    if list(boundaries) != sorted(boundaries):
        raise ValueError(f"The boundaries must be sorted, but are {list(boundaries)}")
    return np.array(boundaries, np.float32)
