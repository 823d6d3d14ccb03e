"""Products of a sparse and a dense matrix, and the sums of picked rows by segment."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.algorithms.sorting import first_in_order
from thinflow.compiler.algorithms.sparse import sum_picked_rows
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes, static
from thinflow.core.catalog import OPS
from thinflow.core.dtypes import FLOATS, INDICES, NUMBERS, REALS, DType
from thinflow.core.graph import Application
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.registry import define_op, op, raw
from thinflow.core.shapes import merge_dims
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.common import compiled
from thinflow.ops.common.elementwise import is_half
from thinflow.ops.math.segments import last_segment, segment_count
from thinflow.ops.sparse import coordinates
from thinflow.ops.sparse.coordinates import (
    check_bounds,
    reduce_groups,
    sizes,
)

# NumPy copies every picked row, so a kernel soon pays.
_COMPILE_FROM = 1 << 12


def _require_below(name: str, ids: Value, count: Dim) -> None:
    ids = prim.convert(ids, dtypes.int64)
    prim.check(
        (ids >= 0) & (ids < count), f"{name} has {{}}, which is out of range [0, {count})", ids
    )


def _conjugate(array: Array) -> Array:
    return array.conj() if array.dtype.kind == "c" else array


@op(
    "SparseTensorDenseMatMul",
    "a_indices: Tindices, a_values: T, a_shape: int64, b: T",
    "product: T",
    "Tindices: type = int64, adjoint_a: bool = False, adjoint_b: bool = False",
    T=NUMBERS,
    Tindices=INDICES,
)
class SparseTensorDenseMatMul:
    compile_from = _COMPILE_FROM

    def shape(
        indices: Tensor,
        values: Tensor,
        shape: Tensor,
        b: Tensor,
        *,
        adjoint_a: bool,
        adjoint_b: bool,
    ) -> InferredShape:
        sizes(indices, values, shape)
        height, depth = list(coordinates.known_sizes(shape).with_rank(2))[:: -1 if adjoint_a else 1]
        b_depth, width = list(b.shape.with_rank(2))[:: -1 if adjoint_b else 1]
        merge_dims(depth, b_depth)
        return [height, width]

    def kernel(
        indices: Array, values: Array, shape: Array, b: Array, *, adjoint_a: bool, adjoint_b: bool
    ) -> Array:
        check_bounds(indices, shape)
        if adjoint_a:
            indices, shape, values = indices[:, ::-1], shape[::-1], _conjugate(values)
        terms = _widened((_conjugate(b.T) if adjoint_b else b)[indices[:, 1]])
        terms *= values[:, None]
        return reduce_groups(np.add, terms, indices[:, 0], shape[0]).astype(b.dtype, copy=False)

    def lower(
        indices: Value, values: Value, shape: Value, b: Value, *, adjoint_a: bool, adjoint_b: bool
    ) -> Value:
        order = -1 if adjoint_a else 1
        height, depth = prim.ints(shape)[::order]
        b = prim.transpose(b, [1, 0]) if adjoint_b else b
        if depth != b.shape[0] or height < 0 or values.size != indices.shape[0]:
            raise ValueError(f"A sparse {[height, depth]} cannot multiply {list(b.shape)}")
        rows, picks = [
            prim.reshape(prim.slice_axis(indices, 1, axis, 1), values.shape) for axis in (0, 1)
        ][::order]
        _require_below("A row of a_indices", rows, height)
        _require_below("A column of a_indices", picks, depth)
        return sum_picked_rows(b, picks, rows, height, values)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        def conjugate(tensor: Tensor, wanted: bool = True) -> Tensor:
            return raw.Conj(tensor) if wanted and tensor.dtype.is_complex else tensor

        def adjoint(matrix: Tensor) -> Tensor:
            return conjugate(raw.Transpose(matrix, [1, 0])) if node.adjoint_b else matrix

        of_values = of_b = None
        if node.needs_gradient(1):
            row, column = (node.a_indices[:, axis ^ node.adjoint_a] for axis in (0, 1))
            met = conjugate(raw.GatherV2(adjoint(node.b), column, 0))
            of_values = conjugate(raw.Sum(raw.GatherV2(upstream, row, 0) * met, 1), node.adjoint_a)
        if node.needs_gradient(3):
            of_b = adjoint(
                raw.SparseTensorDenseMatMul(
                    *node.inputs[:3], upstream, adjoint_a=not node.adjoint_a
                )
            )
        return None, of_values, None, of_b


def _widened(rows: Array) -> Array:
    """A 16-bit total soon stops growing."""
    return rows.astype(np.float32) if is_half(rows) else rows


def _scaled(totals: Array, segments: Array, kind: str) -> Array:
    """Each row divided by the size of its segment, or by the root of it."""
    if kind == "Sum":
        return totals
    counts = np.maximum(np.bincount(segments, minlength=len(totals)), 1)
    divisors = (counts if kind == "Mean" else np.sqrt(counts)).astype(totals.dtype)
    return totals / divisors.reshape(-1, *[1] * (totals.ndim - 1))


def _lower_scaled(totals: Value, segments: Value, kind: str) -> Value:
    if kind == "Sum":
        return totals
    zeros = prim.full(totals.shape[:1], 0, dtypes.int32)
    counts = prim.scatter("add", zeros, segments, prim.constant(1, dtypes.int32))
    divisors = prim.convert(prim.max(counts, 1), totals.dtype)
    divisors = divisors if kind == "Mean" else prim.sqrt(divisors)
    return totals / prim.reshape(divisors, [counts.size, *[1] * (totals.ndim - 1)])


def _check_range(name: str, ids: Array, count: Array | int) -> None:
    outside = (ids < 0) | (ids >= count)
    if outside.any():
        place = outside.argmax()
        raise ValueError(f"{name}[{place}] = {ids[place]} is out of range [0, {count})")


def _segments_shape(
    data: Tensor, indices: Tensor, segments: Tensor, count: Tensor | None = None
) -> InferredShape:
    indices.shape.with_rank(1).merge_with(segments.shape)
    known = None if count is None else static.constant_value(count)
    return [known] + data.shape.with_rank_at_least(1)[1:]


def _require_pairs(indices: Value, segments: Value) -> None:
    if indices.shape != segments.shape:
        raise ValueError(f"There are {indices.size} indices for {segments.size} segment ids")


def _neighbours(vector: Value) -> list[Value]:
    return [prim.slice_axis(vector, 0, start, vector.size - 1) for start in (0, 1)]


def _for_kernel(data: Value, indices: Value, segments: Value, count: Value, op: str) -> list[Value]:
    return [OPS[op].lower(data, indices, segments, count)]


def _define_segments(kind: str) -> None:
    name = f"SparseSegment{kind}"

    def kernel(data: Array, indices: Array, segments: Array, *given: Array, T: DType) -> Array:
        if not given and max(data.size, indices.size) >= _COMPILE_FROM:
            inputs = data, indices, segments, last_segment(segments)
            found = compiled.run(_for_kernel, inputs, [T], name)
            if found:
                return found[0]
        if (segments[1:] < segments[:-1]).any():
            raise ValueError("segment ids are not increasing")
        count = given[0] if given else segments.max(initial=-1) + 1
        _check_range("segment_ids", segments, count)
        _check_range("indices", indices, len(data))
        totals = reduce_groups(np.add, _widened(data[indices]), segments, count)
        return _scaled(totals, segments, kind).astype(data.dtype, copy=False)

    def lower(data: Value, indices: Value, segments: Value, *given: Value) -> Value:
        _require_pairs(indices, segments)
        count = prim.ints(given[0]) if given else segment_count(segments)
        if segments.size > 1:
            prim.check(prim.le(*_neighbours(segments)), "segment ids are not increasing")
        _require_below("segment_ids", segments, count)
        _require_below("indices", indices, data.shape[0])
        totals = sum_picked_rows(prim.widen(data), indices, segments, count)
        return prim.convert(_lower_scaled(totals, segments, kind), data.dtype)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        data_shape = raw.Shape(node.data)
        arguments = upstream, node.indices, node.segment_ids, data_shape[0]
        if node.sparse_gradient:
            values, rows = getattr(raw, f"{name}GradV2")(*arguments)
            result = IndexedSlices(values, rows, data_shape)
        else:
            result = getattr(raw, f"{name}Grad")(*arguments)
        return [result] + [None] * (len(node.inputs) - 1)

    def spread(upstream: Array, indices: Array, segments: Array, count: Array | int) -> Array:
        _check_range("segment_ids", segments, len(upstream))
        _check_range("indices", indices, count)
        terms = _scaled(_widened(upstream), segments, kind)[segments]
        return reduce_groups(np.add, terms, indices, count).astype(upstream.dtype, copy=False)

    def spread_to(upstream: Value, rows: Value, segments: Value, count: Dim) -> Value:
        _require_pairs(rows, segments)
        _require_below("segment_ids", segments, upstream.shape[0])
        terms = _lower_scaled(prim.widen(upstream), segments, kind)
        return prim.convert(sum_picked_rows(terms, segments, rows, count), upstream.dtype)

    def lower_spread(upstream: Value, indices: Value, segments: Value, count: Value) -> Value:
        _require_below("indices", indices, prim.ints(count))
        return spread_to(upstream, indices, segments, prim.ints(count))

    def spread_sparsely(
        upstream: Array, indices: Array, segments: Array, count: Array
    ) -> Sequence[Array]:
        _check_range("indices", indices, count)
        distinct, places = np.unique(indices, return_inverse=True)
        return spread(upstream, places, segments, len(distinct)), distinct

    def lower_sparsely(
        upstream: Value, indices: Value, segments: Value, count: Value
    ) -> Sequence[Value]:
        inside = (indices >= 0) & (indices < prim.convert(count, indices.dtype))
        prim.check(inside, "indices has {}, which is out of range", indices)
        if indices.size < 2:
            first = prim.full(indices.shape, 0, dtypes.int32)
            return spread_to(upstream, first, segments, indices.size), indices
        distinct, places, found = _sorted_distinct(indices)
        totals = spread_to(upstream, places, segments, indices.size)
        return prim.part(totals, found), prim.part(distinct, found)

    def spread_gradient(node: Application, upstream: Tensor) -> Gradients:
        forward = getattr(raw, f"{name}WithNumSegments")
        count = raw.Shape(node.grad)[0]
        return forward(upstream, node.indices, node.segment_ids, count), None, None, None

    ids = "indices: Tidx, segment_ids: Tsegmentids"
    attrs = "Tidx: type = int32, Tsegmentids: type = int32"
    allowed = dict.fromkeys(("Tidx", "Tsegmentids", "Tnumsegments"), INDICES)
    allowed["T"] = REALS if kind == "Sum" else FLOATS
    common = {"shape": _segments_shape, "compile_from": _COMPILE_FROM}
    for suffix, more_inputs, more_attrs in (
        ("", "", ""),
        ("WithNumSegments", ", num_segments: Tnumsegments", ", Tnumsegments: type = int32"),
    ):
        signature = f"data: T, {ids}{more_inputs}", "output: T"
        own_attrs = f"{attrs}{more_attrs}, sparse_gradient: bool = False"
        rules = common | {"kernel": kernel, "lower": lower, "gradient": gradient}
        rules["compile_from"] = _COMPILE_FROM if suffix else math.inf
        define_op(name + suffix, *signature, own_attrs, allowed, **rules)
    signature = f"grad: T, {ids}, output_dim0: int32", "output: T"
    rules = common | {"kernel": spread, "lower": lower_spread, "gradient": spread_gradient}
    define_op(f"{name}Grad", *signature, attrs, allowed, **rules)
    signature = (
        f"grad: T, {ids}, dense_output_dim0: int32",
        "output: T, sorted_unique_indices: Tidx",
    )
    rules = common | {"kernel": spread_sparsely, "lower": lower_sparsely}
    rules["shape"] = lambda *inputs: (_segments_shape(*inputs[:3]), [None])
    define_op(f"{name}GradV2", *signature, attrs, allowed, **rules)


def _sorted_distinct(ids: Value) -> tuple[Value, Value, Value]:
    """The distinct ids in order and padded, each id's place among them, and their count."""
    order = first_in_order(ids, ids.size)
    ordered = prim.take(ids, order)
    steps = prim.convert(prim.ne(*_neighbours(ordered)), order.dtype)
    numbers = prim.scan("sum", prim.pad(steps, [(1, 0)], 0), 0)
    return (
        prim.scatter("set", ordered, numbers, ordered),
        prim.scatter("set", numbers, order, numbers),
        prim.reduce("sum", steps, [0]) + 1,
    )


for _kind in ("Sum", "Mean", "SqrtN"):
    _define_segments(_kind)
