"""What the sparse ops share: shape rules, and NumPy helpers for tables of indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from thinflow.core import static
from thinflow.core.shapes import Dim, TensorShape, merge_dims


def sizes(indices: Any, values: Any, shape: Any) -> tuple[Dim, Dim]:
    """The number of entries and the rank of a sparse tensor, whose three parts have to agree."""
    count, rank = indices.shape.with_rank(2)
    if values is not None:
        count = merge_dims(count, values.shape.with_rank(1)[0])
    return count, merge_dims(rank, shape.shape.with_rank(1)[0])


def parts_shapes(rank: Dim, count: Dim = None) -> tuple[list[Dim], ...]:
    """The shapes of a sparse tensor's indices, values and dense shape."""
    return [count, rank], [count], [rank]


def known_sizes(shape: Any) -> TensorShape:
    """What is known of the shape that a `dense_shape` tensor holds."""
    return static.constant_value_as_shape(shape)


def check_bounds(indices: np.ndarray, shape: Any) -> None:
    outside = (indices < 0) | (indices >= np.asarray(shape))
    if outside.any():
        row = outside.any(axis=1).argmax()
        raise ValueError(
            f"indices[{row}] = {indices[row].tolist()} is out of bounds for the shape "
            f"{np.asarray(shape).tolist()}"
        )


def check_order(indices: np.ndarray) -> None:
    if len(indices) < 2 or not indices.shape[1]:
        return
    steps = np.diff(indices, axis=0)
    leading = steps[np.arange(len(steps)), (steps != 0).argmax(axis=1)]
    if leading.min() <= 0:
        row = (leading <= 0).argmax()
        problem = "repeated" if leading[row] == 0 else "out of order. tf.sparse.reorder sorts them"
        raise ValueError(f"indices[{row + 1}] = {indices[row + 1].tolist()} is {problem}")


def order_of(indices: np.ndarray) -> np.ndarray:
    """The stable permutation into row-major order."""
    return np.lexsort(indices.T[::-1]) if indices.shape[1] else np.arange(len(indices))


def grouped(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct indices in row-major order, and which of them each index is."""
    order = order_of(indices)
    ordered = indices[order]
    first = np.ones(len(indices), np.bool_)
    first[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    groups = np.empty(len(indices), np.int64)
    groups[order] = np.cumsum(first) - 1
    return ordered[first], groups


def values_at(indices: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A sparse tensor's values at other indices; zero where it has none."""
    distinct, groups = grouped(np.concatenate([indices, wanted]))
    table = np.zeros(len(distinct), values.dtype)
    table[groups[: len(indices)]] = values
    return table[groups[len(indices) :]]


def reduce_groups(ufunc: np.ufunc, values: np.ndarray, groups: np.ndarray, count: Any) -> Any:
    """Combines the rows of `values` that are in one group. A group with none gives zero."""
    result = np.zeros((int(count), *values.shape[1:]), values.dtype)
    if len(groups):
        if (groups[1:] < groups[:-1]).any():
            order = np.argsort(groups, kind="stable")
            values, groups = values[order], groups[order]
        starts = np.flatnonzero(np.concatenate([[True], groups[1:] != groups[:-1]]))
        result[groups[starts]] = ufunc.reduceat(values, starts)
    return result


def flat_positions(indices: np.ndarray, shape: Any) -> np.ndarray:
    """The position of each index in row-major order."""
    positions = np.zeros(len(indices), np.int64)
    for axis, size in enumerate(shape):
        positions = positions * size + indices[:, axis]
    return positions
