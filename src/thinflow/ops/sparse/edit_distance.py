"""The Levenshtein distance between the sequences along the last axis of two sparse tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from thinflow.columns import is_bulk
from thinflow.compiler import prim
from thinflow.compiler.algorithms.alignment import COUNT_EDITS, count_edits
from thinflow.compiler.algorithms.sparse import group_by_row
from thinflow.compiler.extents import Dim, greatest
from thinflow.compiler.ir import NotLowerable, Value
from thinflow.compiler.native import Ints, native
from thinflow.core import dtypes
from thinflow.core.registry import op
from thinflow.core.shapes import merge_dims, unknown_shape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape
from thinflow.ops.sparse import coordinates

_SPARSE = "{0}_indices: int64, {0}_values: T, {0}_shape: int64".format
# NumPy takes as long for an item as Python does for this many strings.
_WEIGHT_OF_AN_ITEM = 64


def _rows(indices: Array, own_shape: Array, shape: Array) -> Array:
    """The sequence that each item belongs to."""
    # Programs often give any length for the sequences, which TensorFlow does not look at.
    coordinates.check_bounds(indices[:, :-1], own_shape[:-1])
    return coordinates.flat_positions(indices[:, :-1], shape)


def _as_integers(first: Array, second: Array) -> list[Array]:
    """Integers that are equal where the items are."""
    if first.dtype.kind in "iub":
        return [first.astype(np.int64), second.astype(np.int64)]
    numbers: dict[object, int] = {}
    return [
        np.array([numbers.setdefault(item, len(numbers)) for item in items.tolist()], np.int64)
        for items in (first, second)
    ]


def _grouped(rows: Array, items: Array, count: int) -> tuple[Array, Array]:
    """The items by sequence, and where each sequence starts."""
    starts = np.concatenate([[0], np.bincount(rows, minlength=count).cumsum()])
    return items[rows.argsort(kind="stable")], starts


def _edits(firsts: Array, first_starts: Array, seconds: Array, second_starts: Array) -> Array:
    """The distance of each pair."""
    edits = np.empty(len(first_starts) - 1, np.int64)
    if is_bulk(firsts, _WEIGHT_OF_AN_ITEM * (len(firsts) + len(edits) + 1)):
        room = np.empty(len(seconds), np.int32)
        _count_all(firsts, first_starts, seconds, second_starts, edits, room)
    else:
        pairs = np.split(firsts, first_starts[1:-1]), np.split(seconds, second_starts[1:-1])
        edits[:] = list(map(_distance, *pairs))
    return edits


@native
def _count_all(
    firsts: Ints, first_starts: Ints, seconds: Ints, second_starts: Ints, edits: Ints, room: Ints
) -> None:
    for pair in range(len(edits)):
        count_edits(pair, firsts, first_starts, seconds, second_starts, edits, room)


def _lower_sequences(
    indices: Value, items: Value, own_shape: Sequence[Dim], shape: Sequence[Dim]
) -> tuple[Value, Value]:
    """`_rows` and `_grouped` in primitives."""
    rows = prim.full(items.shape, 0, dtypes.int64)
    for axis, (own, size) in enumerate(zip(own_shape, shape, strict=True)):
        column = prim.reshape(prim.slice_axis(indices, 1, axis, 1), items.shape)
        message = f"The index {{}} is out of bounds for an axis of size {own}"
        prim.check((column >= 0) & (column < own), message, column)
        rows = rows * size + column
    starts, order = group_by_row(rows, math.prod(shape))
    return prim.take(items, order), prim.slice_axis(starts, 0, 0, math.prod(shape) + 1)


def _distance(first: Array, second: Array) -> int:
    row = steps = np.arange(len(second) + 1)
    for item in first:
        direct = np.append(row[0] + 1, np.minimum(row[1:] + 1, row[:-1] + (second != item)))
        # Insertions cost one for each step along the row, so they are a running minimum.
        row = np.minimum.accumulate(direct - steps) + steps
    return int(row[-1])


@op(
    "EditDistance",
    f"{_SPARSE('hypothesis')}, {_SPARSE('truth')}",
    "output: float32",
    "normalize: bool = True",
)
class EditDistance:
    compile_from = 1 << 12
    differentiable = False

    def shape(*parts: Tensor) -> InferredShape:
        rank = merge_dims(coordinates.sizes(*parts[:3])[1], coordinates.sizes(*parts[3:])[1])
        if rank is not None and rank < 2:
            raise ValueError(f"The sparse tensors need a rank of at least 2, not {rank}")
        first, second = map(coordinates.known_sizes, (parts[2], parts[5]))
        if first.is_fully_defined() and second.is_fully_defined():
            return list(map(max, first[:-1], second[:-1]))
        return unknown_shape(rank and rank - 1)

    def kernel(*parts: Array, normalize: bool) -> Array:
        shape = np.maximum(parts[2], parts[5])[:-1]
        first_rows = _rows(parts[0], parts[2], shape)
        second_rows = _rows(parts[3], parts[5], shape)
        count = math.prod(shape.tolist())
        firsts, seconds = _as_integers(parts[1], parts[4])
        seconds, starts = _grouped(second_rows, seconds, count)
        edits = _edits(*_grouped(first_rows, firsts, count), seconds, starts)
        distances = edits.astype(np.float32)
        if normalize:
            lengths = np.diff(starts)
            np.divide(distances, lengths.astype(np.float32), out=distances, where=edits > 0)
        return distances.reshape(shape)

    def lower(*parts: Value, normalize: bool) -> Value:
        own_shapes = [prim.ints(parts[n])[:-1] for n in (2, 5)]
        shape = list(map(greatest, *own_shapes))
        count = math.prod(shape)
        if count == 0 or parts[1].size == 0 or parts[4].size == 0:
            raise NotLowerable("there is nothing to compare")
        firsts, first_starts = _lower_sequences(parts[0], parts[1], own_shapes[0], shape)
        seconds, starts = _lower_sequences(parts[3], parts[4], own_shapes[1], shape)
        (edits,) = prim.kernel(
            COUNT_EDITS,
            [firsts, first_starts, seconds, starts],
            [prim.Buffer([count], dtypes.int64)],
            units=count,
            cycles=4 * firsts.size * seconds.size // count,
            scratch=[prim.Buffer(seconds.shape, dtypes.int32)],
        )
        distances = prim.convert(edits, dtypes.float32)
        if normalize:
            lengths = prim.slice_axis(starts, 0, 1, count) - prim.slice_axis(starts, 0, 0, count)
            distances = prim.select(edits > 0, distances / prim.convert(lengths, dtypes.float32), 0)
        return prim.reshape(distances, shape)
