"""NumPy helpers for kernels of strings and of rows that differ in length."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.columns import StringArray, Strings, is_bulk
from thinflow.compiler.native import Bytes, Ints, native
from thinflow.compiler.native.operations import append
from thinflow.core.types import Array

# NumPy handles this many numbers in the time that Python takes for one string.
_NUMBERS_FOR_A_STRING = 16


def each(function: Callable[[Any], Any], array: StringArray, dtype: type = object) -> np.ndarray:
    """`function` of every element, as a Python value."""
    results = map(function, array.ravel().tolist())
    return np.fromiter(results, dtype, array.size).reshape(array.shape)


def objects(items: Sequence[Any]) -> np.ndarray:
    """A vector of these very objects, which NumPy does not look into."""
    return np.fromiter(items, object, len(items))


def as_bytes(matrix: np.ndarray) -> StringArray:
    """The bytes of each row of a matrix of numbers, as strings."""
    if not is_bulk(matrix, len(matrix)):
        return objects([row.tobytes() for row in matrix])
    width = matrix.shape[1] * matrix.itemsize
    return Strings.from_offsets(matrix.tobytes(), np.arange(len(matrix) + 1) * width)


def zeros(shape: Any, dtype: np.dtype) -> np.ndarray:
    """Zeros, or empty strings."""
    return np.full(shape, b"", object) if dtype.hasobject else np.zeros(shape, dtype)


def joined(rows: Sequence[Sequence[Any]], dtype: type = object) -> tuple[np.ndarray, np.ndarray]:
    """The values of Python lists, end to end, and the length of each list."""
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return np.fromiter(itertools.chain.from_iterable(rows), dtype, lengths.sum()), lengths


def splits_of(lengths: Array | Sequence[int], dtype: np.dtype | type = np.int64) -> np.ndarray:
    """Where each row starts, and then where the last one ends."""
    splits = np.zeros(len(lengths) + 1, dtype)
    np.cumsum(lengths, out=splits[1:])
    return splits


def row_ids(lengths: np.ndarray) -> np.ndarray:
    """The row of each value."""
    return np.repeat(np.arange(len(lengths)), lengths)


def ranges(starts: Array | int, lengths: np.ndarray) -> np.ndarray:
    """`start, start + 1, ...` for each row, end to end."""
    ends = np.cumsum(lengths, dtype=np.int64)
    if len(ends) and is_bulk(ends, int(ends[-1]) // _NUMBERS_FOR_A_STRING + 1):
        numbers = np.empty(ends[-1], np.int64)
        _write_ranges(np.broadcast_to(starts, ends.shape).astype(np.int64), ends, numbers)
        return numbers
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + lengths, lengths)


@native
def _write_ranges(starts: Ints, ends: Ints, numbers: Ints) -> None:
    begin = 0
    for row, end in enumerate(ends):
        shift = starts[row] - begin
        for at in range(begin, end):
            numbers[at] = shift + at
        begin = end


def copy_into_rows(values: np.ndarray, lengths: np.ndarray, dense: np.ndarray) -> None:
    """Starts each row of `dense` with the next run of `values`, as far as that fits."""
    if not dense.dtype.hasobject and is_bulk(dense, dense.size // _NUMBERS_FOR_A_STRING + 1):
        source, target = (each.reshape(-1).view(np.uint8) for each in (values.ravel(), dense))
        item = dense[0, 0, ...].nbytes
        _copy_into_rows(
            source, lengths[: len(dense)].astype(np.int64) * item, dense.shape[1] * item, target
        )
        return
    kept = np.minimum(lengths[: len(dense)], dense.shape[1])
    sources = ranges(splits_of(lengths)[: len(kept)], kept)
    dense[: len(kept)][np.arange(dense.shape[1]) < kept[:, None]] = values[sources]


@native
def _copy_into_rows(source: Bytes, sizes: Ints, width: int, target: Bytes) -> None:
    start = 0
    for row, size in enumerate(sizes):
        append(target, row * width, source[start : start + min(size, width)])
        start += size


def left_aligned(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices and dense shape of a sparse matrix whose rows have these lengths."""
    indices = np.empty((int(lengths.sum()), 2), np.int64)
    if is_bulk(indices, len(indices) // _NUMBERS_FOR_A_STRING + 1):
        _write_left_aligned(lengths, indices)
    else:
        indices[:, 0], indices[:, 1] = row_ids(lengths), ranges(0, lengths)
    return indices, np.array([len(lengths), lengths.max(initial=0)], np.int64)


@native
def _write_left_aligned(lengths: Ints, indices: Ints) -> None:
    at = 0
    for row, length in enumerate(lengths):
        for column in range(length):
            indices[at], indices[at + 1] = row, column
            at += 2


def checked_lengths(splits: np.ndarray, count: int) -> np.ndarray:
    """The lengths of the rows into which `splits` cuts `count` values."""
    if splits.ndim != 1 or not len(splits):
        raise ValueError(f"Row splits must be a vector that is not empty, not {splits.shape}")
    lengths = np.diff(splits)
    if splits[0] != 0 or splits[-1] != count or lengths.min(initial=0) < 0:
        raise ValueError(f"Row splits must rise from 0 to the {count} values, but are {splits}")
    return lengths


def cut(items: Sequence[Any], splits: np.ndarray) -> list[Any]:
    """The rows of a list, an array or a string."""
    return [items[start:end] for start, end in itertools.pairwise(splits.tolist())]


def shown(text: bytes) -> str:
    """Users' text for an error message."""
    return repr(text[:100].decode("utf-8", "backslashreplace")) + "..." * (len(text) > 100)
