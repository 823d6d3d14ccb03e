"""What the sparse ops share: shape rules, and NumPy helpers for tables of indices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thinflow.columns import is_bulk
from thinflow.compiler.native import Ints, native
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
    for row in range(len(indices) // max(len(shape), 1)):
        for axis, size in enumerate(shape):
            if not 0 <= indices[row * len(shape) + axis] < size:
                return False
    return True


@native
def _all_rising(indices: Ints, rank: int) -> int:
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
    while i < a_count or j < b_count:
        order = (i == a_count) - (j == b_count)
        for axis in range(rank if order == 0 else 0):
            x, y = a[i * rank + axis], b[j * rank + axis]
            order += (order == 0) * ((x > y) - (x < y))
        for axis in range(rank):
            both[count * rank + axis] = a[i * rank + axis] if order <= 0 else b[j * rank + axis]
        from_a[count], from_b[count] = (i + 1) * (order <= 0) - 1, (j + 1) * (order >= 0) - 1
        count, i, j = count + 1, i + (order <= 0), j + (order >= 0)
    return count


def merged(a: Array, b: Array) -> tuple[Array, Array, Array] | None:
    """The indices that either table has, and the row of each in `a` and in `b`, or else -1.

    It gives `None` unless the tables are large, and in order without repeats.
    """
    rank, most = a.shape[1], len(a) + len(b)
    if not (
        rank and (_are_many(a) or _are_many(b)) and _all_rising(a, rank) and _all_rising(b, rank)
    ):
        return None
    both, (from_a, from_b) = np.empty((most, rank), np.int64), np.empty((2, most), np.int64)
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
    positions = np.zeros(len(indices), np.int64)
    for axis, size in enumerate(shape):
        positions = positions * size + indices[:, axis]
    return positions
