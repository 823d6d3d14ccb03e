"""What the sparse ops share: shape rules, and NumPy helpers for tables of indices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thinflow.columns import is_bulk
from thinflow.compiler.cpu.buffers import allocate
from thinflow.compiler.native import SPAN, Ints, native
from thinflow.compiler.native.operations import unsigned_less
from thinflow.core import static
from thinflow.core.shapes import Dim, TensorShape, merge_dims
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array

# NumPy's stable sort merges sorted runs, which beats any other sort if they are as few as this.
_FEW_RUNS = 8


def sizes(indices: Tensor, values: Tensor | None, shape: Tensor) -> tuple[Dim, Dim]:
    """The number of entries and the rank of a sparse tensor, whose three parts have to agree."""
    count, rank = indices.shape.with_rank(2)
    if values is not None:
        count = merge_dims(count, values.shape.with_rank(1)[0])
    return count, merge_dims(rank, shape.shape.with_rank(1)[0])


def parts_shapes(rank: Dim, count: Dim = None) -> tuple[list[Dim], ...]:
    """The shapes of a sparse tensor's indices, values and dense shape."""
    return [count, rank], [count], [rank]


def known_sizes(shape: Tensor) -> TensorShape:
    """What is known of the shape that a `dense_shape` tensor holds."""
    return static.constant_value_as_shape(shape)


@native
def _all_inside(indices: Ints, shape: Ints) -> int:
    if len(shape) == 2:
        height, width, inside = shape[0], shape[1], True
        for at in range(1, len(indices), 2):
            inside &= unsigned_less(indices[at], width) & unsigned_less(indices[at - 1], height)
        return inside & (min(height, width) >= 0)
    for row in range(len(indices) // max(len(shape), 1)):
        for axis, size in enumerate(shape):
            if not 0 <= indices[row * len(shape) + axis] < size:
                return False
    return True


@native
def _all_rising(indices: Ints, rank: int) -> int:
    if rank == 2:
        rises = True
        for at in range(3, len(indices), 2):
            above, row = indices[at - 3], indices[at - 1]
            rises &= (above < row) | (above == row) & (indices[at - 2] < indices[at])
        return rises
    for row in range(1, len(indices) // rank):
        at, last = row * rank, row * rank + rank - 1
        while at < last and indices[at] == indices[at - rank]:
            at += 1
        if indices[at] <= indices[at - rank]:
            return False
    return True


def _are_many(indices: np.ndarray) -> bool:
    return is_bulk(indices, len(indices) // 16 + 1)


def check_bounds(indices: np.ndarray, shape: Array | Sequence[Array]) -> None:
    if (
        indices.shape[1:] == (len(shape),)
        and _are_many(indices)
        and _all_inside(indices, np.array(shape, np.int64))
    ):
        return
    # NumPy is slow along a short last axis, so these functions go column by column.
    columns = zip(indices.T, shape, strict=True) if len(indices) else ()
    if any(column.min() < 0 or column.max() >= size for column, size in columns):
        row = ((indices < 0) | (indices >= np.asarray(shape))).any(axis=1).argmax()
        raise ValueError(
            f"indices[{row}] = {indices[row].tolist()} is out of bounds for the shape "
            f"{np.asarray(shape).tolist()}"
        )


def _sort_keys(indices: np.ndarray) -> np.ndarray:
    """One integer for each index, which is never negative and has the same order."""
    keys, count = np.zeros(len(indices), np.int64), 1
    for column in indices.T if len(indices) else ():
        least = int(column.min())
        span = int(column.max()) - least + 1
        if count * span >= 2**63:  # Ranks have the same order, and are small.
            keys, column = (np.unique(each, return_inverse=True)[1] for each in (keys, column))
            count, least, span = len(indices), 0, len(indices)
        keys *= span
        keys += column - np.int64(least)
        count *= span
    return keys


def _stable_order(keys: np.ndarray) -> np.ndarray:
    places, bits = np.arange(len(keys)), len(keys).bit_length()
    descents = np.count_nonzero(keys[1:] < keys[:-1])
    if not descents:
        return places
    if descents < _FEW_RUNS or int(keys.max()).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    # NumPy sorts plain numbers with vector instructions, several times as fast as it finds orders.
    return np.sort(keys << bits | places) & (1 << bits) - 1


def check_order(indices: np.ndarray) -> None:
    if len(indices) < 2 or not indices.shape[1]:
        return
    if _are_many(indices) and _all_rising(indices, indices.shape[1]):
        return
    steps = np.diff(_sort_keys(indices))
    if steps.min() <= 0:
        row = (steps <= 0).argmax()
        problem = "repeated" if steps[row] == 0 else "out of order. tf.sparse.reorder sorts them"
        raise ValueError(f"indices[{row + 1}] = {indices[row + 1].tolist()} is {problem}")


def order_of(indices: np.ndarray) -> np.ndarray:
    """The stable permutation into row-major order."""
    return _stable_order(_sort_keys(indices))


def grouped(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct indices in row-major order, and which of them each index is."""
    keys = _sort_keys(indices)
    first = np.ones(len(indices), np.bool_)
    if not (keys[1:] < keys[:-1]).any():
        first[1:] = keys[1:] != keys[:-1]
        return indices.compress(first, 0), np.cumsum(first) - 1
    order = _stable_order(keys)
    ordered = keys[order]
    first[1:] = ordered[1:] != ordered[:-1]
    groups = np.empty(len(indices), np.int64)
    groups[order] = np.cumsum(first) - 1
    return indices.take(order.compress(first), 0), groups


@native
def _merge(a: Ints, b: Ints, rank: int, both: Ints, from_a: Ints, from_b: Ints) -> int:
    count, i, j, a_count, b_count = 0, 0, 0, len(a) // rank, len(b) // rank
    while rank == 2 and i < a_count and j < b_count:
        # Arithmetic takes the place of branches that no processor could predict.
        a_column, a_row, b_column, b_row = a[2 * i + 1], a[2 * i], b[2 * j + 1], b[2 * j]
        takes_a = (a_row < b_row) | (a_row == b_row) & (a_column <= b_column)
        takes_b = (b_row < a_row) | (a_row == b_row) & (b_column <= a_column)
        both[2 * count + 1] = b_column ^ (a_column ^ b_column) & -takes_a
        both[2 * count], i, j = min(a_row, b_row), i + takes_a, j + takes_b
        from_a[count], from_b[count], count = i & -takes_a, j & -takes_b, count + 1
    while i < a_count or j < b_count:
        order = (i == a_count) - (j == b_count)
        for axis in range(rank if order == 0 else 0):
            x, y = a[i * rank + axis], b[j * rank + axis]
            order += (order == 0) * ((x > y) - (x < y))
        for axis in range(rank):
            both[count * rank + axis] = a[i * rank + axis] if order <= 0 else b[j * rank + axis]
        from_a[count], from_b[count] = (i + 1) * (order <= 0), (j + 1) * (order >= 0)
        count, i, j = count + 1, i + (order <= 0), j + (order >= 0)
    return count


def merged(a: Array, b: Array) -> tuple[Array, Array, Array] | None:
    """The indices that either table has, and 1 plus the row of each in `a` and in `b`, or else 0.

    It gives `None` unless the tables are large, and in order without repeats.
    """
    rank, most = a.shape[1], len(a) + len(b)
    if not (
        rank and (_are_many(a) or _are_many(b)) and _all_rising(a, rank) and _all_rising(b, rank)
    ):
        return None
    both, (from_a, from_b) = (allocate(shape, a.dtype) for shape in ((most, rank), (2, most)))
    count = _merge(a, b, rank, both, from_a, from_b)
    return both[:count], from_a[:count], from_b[:count]


def values_at(indices: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A sparse tensor's values at other indices; zero where it has none."""
    distinct, groups = grouped(np.concatenate([indices, wanted]))
    table = np.zeros(len(distinct), values.dtype)
    table[groups[: len(indices)]] = values
    return table[groups[len(indices) :]]


def reduce_groups(
    ufunc: np.ufunc, values: np.ndarray, groups: np.ndarray, count: Array | int
) -> Array:
    """Combines the rows of `values` that are in one group. A group with none gives zero."""
    result = np.zeros((int(count), *values.shape[1:]), values.dtype)
    if len(groups):
        if (groups[1:] < groups[:-1]).any():
            order = _stable_order(groups.astype(np.int64))
            values, groups = values.take(order, 0), groups[order]
        starts = np.flatnonzero(np.concatenate([[True], groups[1:] != groups[:-1]]))
        result[groups[starts]] = ufunc.reduceat(values, starts)
    return result


def flat_positions(indices: np.ndarray, shape: Array | Sequence[int]) -> np.ndarray:
    """The position of each index in row-major order."""
    positions = indices[:, 0].astype(np.int64) if len(shape) else np.zeros(len(indices), np.int64)
    for axis in range(1, len(shape)):
        positions *= shape[axis]
        positions += indices[:, axis]
    return positions


@native
def _place(indices: Ints, shape: Ints, values: Ints, step: int, in_order: int, dense: Ints) -> int:
    """Stops at an index that is out of bounds or of order. Matrices get a loop of their own."""
    last = -1
    if len(shape) == 2:
        height, width = shape[0], shape[1]
        for entry in range(len(indices) >> 1):
            column, row = indices[2 * entry + 1], indices[2 * entry]
            position = row * width + column
            if not (
                unsigned_less(row, height) and unsigned_less(column, width) and position > last
            ):
                return False
            dense[position], last = values[entry * step], position | in_order - 1
        return True
    for entry in range(len(indices) // len(shape)):
        position = 0
        for axis, size in enumerate(shape):
            index = indices[entry * len(shape) + axis]
            if not unsigned_less(index, size):
                return False
            position = position * size + index
        if position <= last:
            return False
        dense[position], last = values[entry * step], position | in_order - 1
    return True


def place(indices: Array, values: Array, dense: Array, in_order: bool) -> None:
    """Sets the elements of `dense` at the indices to the values, or to one scalar."""
    if dense.ndim and not dense.dtype.hasobject and _are_many(indices):
        word = SPAN if dense.itemsize == SPAN.itemsize else f"i{dense.itemsize}"
        source, shape = values.ravel().view(word), np.array(dense.shape, np.int64)
        if _place(indices, shape, source, values.ndim, in_order, dense.view(word)):
            return
    check_bounds(indices, np.array(dense.shape, np.int64))
    if in_order:
        check_order(indices)
    dense.reshape(-1)[flat_positions(indices, dense.shape)] = values


def sorted_keys(keys: Array) -> Array:
    """Integers that are not negative, in order, and as int32 if they fit."""
    # NumPy sorts narrow integers about twice as fast.
    ordered = keys.astype(np.int32 if keys.max(initial=0) < 2**31 else np.int64)
    ordered.sort()
    return ordered


def starts_of_runs(ordered: Array) -> Array:
    """Whether each element differs from the one before it."""
    differs = np.ones(len(ordered), np.bool_)
    np.not_equal(ordered[1:], ordered[:-1], out=differs[1:])
    return differs
