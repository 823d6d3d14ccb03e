"""Ops that rearrange, fill and densify sparse tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.core import static
from thinflow.core.dtypes import INDICES, NUMBERS
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.shapes import SCALAR, merge_dims, normalize_axis
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape, InferredShapes
from thinflow.ops.common import rows
from thinflow.ops.sparse import coordinates
from thinflow.ops.sparse.coordinates import order_of, parts_shapes, sizes

_OUTPUTS = "output_indices: int64, output_values: T, output_shape: int64"


@op(
    "SparseToDense",
    "sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T",
    "dense: T",
    "validate_indices: bool = True",
    Tindices=INDICES,
)
class SparseToDense:
    moves_strings = True

    def shape(
        indices: Tensor, output_shape: Tensor, values: Tensor, default: Tensor
    ) -> InferredShape:
        indices.shape.with_rank_at_most(2)
        output_shape.shape.assert_has_rank(1)
        values.shape.with_rank_at_most(1)
        default.shape.assert_has_rank(0)
        return coordinates.known_sizes(output_shape)

    def kernel(
        indices: Array,
        output_shape: Array,
        values: Array,
        default: Array,
        *,
        validate_indices: bool,
    ) -> Array:
        indices = indices if indices.ndim == 2 else indices.reshape(-1, 1)
        if indices.shape[1] != len(output_shape) or values.shape not in ((), indices.shape[:1]):
            raise ValueError(
                f"Indices of shape {indices.shape} and values of shape {values.shape} do not "
                f"make a tensor of shape {output_shape.tolist()}"
            )
        dense = np.empty(output_shape, default.dtype)
        dense[...] = default
        coordinates.place(indices, values, dense, validate_indices)
        return dense

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        indices = node.sparse_indices
        picked = raw.GatherNd(
            upstream, indices if indices.ndim in (2, None) else raw.Reshape(indices, [-1, 1])
        )
        values = _total(picked) if node.sparse_values.ndim == 0 else picked
        return None, None, values, _total(upstream) - _total(picked)


def _total(tensor: Tensor) -> Tensor:
    return raw.Sum(raw.Reshape(tensor, [-1]), 0)


def _unsorted(upstream: Tensor, indices: Tensor, shape: Tensor) -> Tensor:
    """Values in row-major order, put back in the order of `indices`."""
    order = raw.SparseReorder(indices, raw.Range(0, raw.Shape(indices)[0], 1), shape)[1]
    return raw.GatherV2(upstream, raw.InvertPermutation(order), 0)


@op(
    "SparseReorder",
    "input_indices: int64, input_values: T, input_shape: int64",
    "output_indices: int64, output_values: T",
)
class SparseReorder:
    moves_strings = True

    def shape(indices: Tensor, values: Tensor, shape: Tensor) -> InferredShapes:
        count, rank = sizes(indices, values, shape)
        return [count, rank], [count]

    def kernel(indices: Array, values: Array, shape: Array) -> Sequence[Array]:
        order = order_of(indices)
        return indices.take(order, 0), values[order]

    def gradient(node: Application, _: Tensor, upstream: Tensor) -> Gradients:
        return None, _unsorted(upstream, node.input_indices, node.input_shape), None


def resolved_shape(old: Any, new: list[Any]) -> list[Any]:
    """`new` with its -1 worked out, or `None` in its place if the sizes are not all known."""
    if new.count(-1) > 1 or any(size is not None and size < -1 for size in new):
        raise ValueError(f"At most one size can be -1, and no other negative, but got {new}")
    if old is None or None in old or None in new:
        return [None if size == -1 else size for size in new]
    count, given = math.prod(old), math.prod(size for size in new if size != -1)
    resolved = [count // max(given, 1) if size == -1 else size for size in new]
    if math.prod(resolved) != count or (-1 in new and not given):
        raise ValueError(f"Cannot reshape a sparse tensor of shape {list(old)} to {new}")
    return resolved


@op(
    "SparseReshape",
    "input_indices: int64, input_shape: int64, new_shape: int64",
    "output_indices: int64, output_shape: int64",
)
class SparseReshape:
    differentiable = False

    def shape(indices: Tensor, shape: Tensor, new_shape: Tensor) -> InferredShapes:
        rank = new_shape.shape.with_rank(1)[0]
        return [sizes(indices, None, shape)[0], rank], [rank]

    def known(indices: Tensor, shape: Tensor, new_shape: Tensor) -> Sequence[object]:
        old, new = static.partial_value(shape), static.partial_value(new_shape)
        if new is None:
            return None, None
        return None, resolved_shape(None if old is None else old.tolist(), new.tolist())

    def kernel(indices: Array, shape: Array, new_shape: Array) -> Sequence[Array]:
        resolved = resolved_shape(shape.tolist(), new_shape.tolist())
        positions = coordinates.flat_positions(indices, shape)
        moved = np.empty((len(indices), len(resolved)), np.int64)
        for axis in reversed(range(len(resolved))):
            positions, moved[:, axis] = np.divmod(positions, resolved[axis])
        return moved, np.array(resolved, np.int64)


def _fill(indices: Array, count: Array, values: Array, default: Array) -> tuple[Array, ...]:
    """The new indices and values, which rows were empty, and where each old value went."""
    row_of, order = np.ascontiguousarray(indices[:, 0]), None
    if (row_of[1:] < row_of[:-1]).any():
        order = order_of(indices[:, :1])
        indices, values, row_of = indices.take(order, 0), values[order], row_of[order]
    if len(row_of) and (row_of[0] < 0 or row_of[-1] >= count):
        raise ValueError(f"The rows from {row_of[0]} to {row_of[-1]} are not all in [0, {count})")
    if count < 0:
        raise ValueError(f"The number of rows cannot be negative, but is {count}")
    starts = row_of.searchsorted(np.arange(count + 1))
    empty = starts[1:] == starts[:-1]
    (added,) = empty.nonzero()
    gaps = starts[added] + np.arange(len(added))
    is_old = np.ones(len(indices) + len(added), np.bool_)
    is_old[gaps] = False
    filled, result = (
        np.empty((len(is_old), indices.shape[1]), np.int64),
        np.empty(len(is_old), values.dtype),
    )
    # A mask copies whole runs, if an index counts as one element.
    whole = f"V{8 * indices.shape[1]}"
    filled.view(whole)[:, 0][is_old] = np.ascontiguousarray(indices).view(whole)[:, 0]
    filled[gaps], filled[gaps, 0], result[is_old], result[gaps] = 0, added, values, default
    places = np.flatnonzero(is_old)
    if order is not None:
        places[order] = places.copy()
    return filled, result, empty, places


_FILLED = "output_values: T, empty_row_indicator: bool, reverse_index_map: int64"


class _Fill:
    moves_strings = True

    def gradient(node: Application, _: Tensor, upstream: Tensor, *unused: Tensor) -> Gradients:
        values, default = raw.SparseFillEmptyRowsGrad(node.reverse_index_map, upstream)
        return None, values, None, default


@op(
    "SparseFillEmptyRows",
    "indices: int64, values: T, dense_shape: int64, default_value: T",
    f"output_indices: int64, {_FILLED}",
)
class SparseFillEmptyRows(_Fill):
    def shape(indices: Tensor, values: Tensor, shape: Tensor, default: Tensor) -> InferredShapes:
        count, rank = sizes(indices, values, shape)
        default.shape.assert_has_rank(0)
        return (
            [None, rank],
            [None],
            [coordinates.known_sizes(shape).with_rank_at_least(1)[0]],
            [count],
        )

    def kernel(indices: Array, values: Array, shape: Array, default: Array) -> Sequence[Array]:
        return _fill(indices, shape[0], values, default)


@op(
    "RaggedFillEmptyRows",
    "value_rowids: int64, values: T, nrows: int64, default_value: T",
    f"output_value_rowids: int64, {_FILLED}",
)
class RaggedFillEmptyRows(_Fill):
    def shape(row_of: Tensor, values: Tensor, nrows: Tensor, default: Tensor) -> Any:
        default.shape.assert_has_rank(0)
        entries = row_of.shape.with_rank(1).merge_with(values.shape)
        return [None], [None], [static.constant_value(nrows)], entries

    def kernel(row_of: Array, values: Array, nrows: Array, default: Array) -> Sequence[Array]:
        filled, *others = _fill(row_of[:, None], nrows, values, default)
        return filled[:, 0], *others


class _FillGrad:
    def shape(places: Tensor, upstream: Tensor) -> InferredShapes:
        return places.shape.with_rank(1), SCALAR

    def kernel(places: Array, upstream: Array) -> Sequence[Array]:
        return upstream[places], np.delete(upstream, places).sum(dtype=upstream.dtype)


for _name in ("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad"):
    op(_name, "reverse_index_map: int64, grad_values: T", "d_values: T, d_default_value: T")(
        _FillGrad
    )


@op("SparseConcat", "indices: N*int64, values: N*T, shapes: N*int64", _OUTPUTS, "concat_dim: int")
class SparseConcat:
    moves_strings = True

    def shape(indices: list[Tensor], values: list[Tensor], shapes: list[Tensor]) -> InferredShapes:
        counts, ranks = zip(*map(sizes, indices, values, shapes), strict=True)
        return parts_shapes(
            functools.reduce(merge_dims, ranks), None if None in counts else sum(counts)
        )

    def kernel(
        indices: list[Array], values: list[Array], shapes: list[Array], *, concat_dim: int
    ) -> Sequence[Array]:
        table = np.array(shapes)
        axis = normalize_axis(concat_dim, table.shape[1])
        if np.delete(table != table[0], axis, axis=1).any():
            raise ValueError(f"The shapes {table.tolist()} may differ on axis {axis} only")
        starts, shape, moved = rows.splits_of(table[:, axis]), table[0].copy(), np.vstack(indices)
        moved[:, axis] += np.repeat(starts[:-1], list(map(len, indices)))
        shape[axis], order = starts[-1], order_of(moved)
        return moved.take(order, 0), np.concatenate(values)[order], shape

    def gradient(node: Application, _: Tensor, upstream: Tensor, __: Tensor) -> Gradients:
        counts = [raw.Size(values) for values in node.inputs[node.N : 2 * node.N]]
        labels = raw.SplitV(raw.Range(0, raw.Size(upstream), 1), counts, 0, num_split=node.N)
        order = raw.SparseConcat(node.indices, labels, node.shapes, concat_dim=node.concat_dim)[1]
        restored = raw.GatherV2(upstream, raw.InvertPermutation(order), 0)
        nothing = [None] * node.N
        return nothing, raw.SplitV(restored, counts, 0, num_split=node.N), nothing


def _window(
    indices: Array, values: Array, shape: Array, start: Array, size: Array
) -> tuple[Any, ...]:
    if min(start.min(initial=0), size.min(initial=0)) < 0:
        raise ValueError(f"start and size cannot be negative, but are {start} and {size}")
    size, inside = np.clip(shape - start, 0, size), np.ones(len(indices), np.bool_)
    for column, first, count in zip(indices.T, start, size, strict=True):
        inside &= (column - first).view(np.uint64) < int(count)
    places = np.flatnonzero(inside)
    moved = indices.take(places, 0)
    for column, first in zip(moved.T, start, strict=True):
        column -= first
    return moved, values[places], size


@op("SparseSlice", "indices: int64, values: T, shape: int64, start: int64, size: int64", _OUTPUTS)
class SparseSlice:
    moves_strings = True
    kernel = _window

    def shape(
        indices: Tensor, values: Tensor, shape: Tensor, start: Tensor, size: Tensor
    ) -> InferredShapes:
        rank = sizes(indices, values, shape)[1]
        return parts_shapes(start.shape.merge_with(size.shape).merge_with([rank])[0])

    def gradient(node: Application, _: Tensor, upstream: Tensor, __: Tensor) -> Gradients:
        values = raw.SparseSliceGrad(upstream, node.indices, node.start, node.output_indices)
        return None, values, None, None, None


@op(
    "SparseSliceGrad",
    "backprop_val_grad: T, input_indices: int64, input_start: int64, output_indices: int64",
    "val_grad: T",
    T=NUMBERS,
)
class SparseSliceGrad:
    def shape(upstream: Tensor, indices: Tensor, start: Tensor, kept: Tensor) -> InferredShape:
        return indices.shape.with_rank(2)[:1]

    def kernel(upstream: Array, indices: Array, start: Array, kept: Array) -> Array:
        return coordinates.values_at(kept + start, upstream, indices)


@op(
    "SparseSplit",
    "split_dim: int64, indices: int64, values: T, shape: int64",
    "output_indices: num_split*int64, output_values: num_split*T, output_shape: num_split*int64",
)
class SparseSplit:
    moves_strings = True

    def shape(
        axis: Tensor, indices: Tensor, values: Tensor, shape: Tensor, *, num_split: int
    ) -> InferredShapes:
        axis.shape.assert_has_rank(0)
        return [[part] * num_split for part in parts_shapes(sizes(indices, values, shape)[1])]

    def kernel(
        axis: Any, indices: Array, values: Array, shape: Any, *, num_split: int
    ) -> Sequence[Array | Sequence[Array]]:
        axis = normalize_axis(axis, len(shape))
        if not 1 <= num_split <= shape[axis]:
            raise ValueError(f"num_split must be from 1 to {shape[axis]}, not {num_split}")
        start, size, pieces = np.zeros_like(shape), shape.copy(), []
        for index in range(num_split):
            size[axis] = shape[axis] // num_split + (index < shape[axis] % num_split)
            pieces.append(_window(indices, values, shape, start, size))
            start[axis] += size[axis]
        return list(zip(*pieces, strict=True))
