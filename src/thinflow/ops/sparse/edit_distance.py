"""The Levenshtein distance between the sequences along the last axis of two sparse tensors."""

from __future__ import annotations

import math

import numpy as np

from thinflow.compiler import prim
from thinflow.core import dtypes
from thinflow.core.registry import op
from thinflow.core.shapes import merge_dims, unknown_shape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape
from thinflow.ops.sparse import coordinates

_SPARSE = "{0}_indices: int64, {0}_values: T, {0}_shape: int64".format
# Up to this many items, NumPy is done before a kernel is loaded.
_FEW = 256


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
    return items[np.argsort(rows, kind="stable")], starts


def _edits(*sequences: Array) -> tuple[Array, Array]:
    """The distance of each pair, and the length of its second."""
    firsts, first_starts, seconds, second_starts = sequences
    lengths = np.diff(second_starts)
    if len(firsts) + len(lengths) <= _FEW:
        pairs = zip(
            np.split(firsts, first_starts[1:]), np.split(seconds, second_starts[1:]), strict=True
        )
        return np.array([_distance(*pair) for pair in pairs][:-1], np.int64), lengths
    from thinflow.compiler.algorithms.alignment import COUNT_EDITS
    from thinflow.compiler.cpu.standalone import run_kernel

    (edits,) = run_kernel(
        COUNT_EDITS,
        sequences,
        [prim.Buffer(lengths.shape, dtypes.int64)],
        units=len(lengths),
        cycles=4 * int(np.diff(first_starts) @ lengths),
        scratch=[prim.Buffer(seconds.shape, dtypes.int32)],
    )
    return edits, lengths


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
        edits, lengths = _edits(
            *_grouped(first_rows, firsts, count), *_grouped(second_rows, seconds, count)
        )
        distances = edits.astype(np.float32)
        if normalize:
            np.divide(distances, lengths.astype(np.float32), out=distances, where=edits > 0)
        return distances.reshape(shape)
