"""Composite tensors as a session takes and gives them: NumPy arrays in a named structure."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.types import Array


class SparseTensorValue(NamedTuple):
    """A sparse tensor as a session takes and gives it."""

    indices: Array
    values: Array
    dense_shape: Array


class IndexedSlicesValue(NamedTuple):
    """`IndexedSlices` as a session takes and gives them."""

    values: Array
    indices: Array
    dense_shape: Array | None


class RaggedTensorValue:
    """A ragged tensor as a session takes and gives it."""

    def __init__(self, values: Array | RaggedTensorValue, row_splits: Array) -> None:
        splits_fit = isinstance(row_splits, np.ndarray) and row_splits.dtype in ("int32", "int64")
        if not splits_fit or row_splits.ndim != 1:
            raise TypeError("row_splits must be a 1D int32 or int64 numpy array.")
        if not isinstance(values, np.ndarray | np.generic | RaggedTensorValue):
            raise TypeError("values must be a numpy array or a RaggedTensorValue.")
        self.values, self.row_splits = values, row_splits

    def _levels(self) -> Iterator[RaggedTensorValue]:
        level: Array | RaggedTensorValue = self
        while isinstance(level, RaggedTensorValue):
            yield level
            level = level.values

    @property
    def flat_values(self) -> Any:
        return list(self._levels())[-1].values

    @property
    def nested_row_splits(self) -> tuple[Array, ...]:
        return tuple(level.row_splits for level in self._levels())

    @property
    def ragged_rank(self) -> int:
        return len(self.nested_row_splits)

    @property
    def dtype(self) -> np.dtype:
        return self.flat_values.dtype

    @property
    def shape(self) -> tuple[int | None, ...]:
        return (len(self.row_splits) - 1, None, *self.values.shape[1:])

    def to_list(self) -> list[Any]:
        """The rows as nested lists."""
        values = self.values
        items = values.to_list() if isinstance(values, RaggedTensorValue) else values.tolist()
        return [items[start:stop] for start, stop in itertools.pairwise(self.row_splits)]

    def __str__(self) -> str:
        return f"<tf.RaggedTensorValue {self.to_list()}>"

    def __repr__(self) -> str:
        return f"tf.RaggedTensorValue(values={self.values!r}, row_splits={self.row_splits!r})"


_FIELDS = {
    IndexedSlicesValue: IndexedSlicesValue._fields,
    SparseTensorValue: SparseTensorValue._fields,
    RaggedTensorValue: ("values", "row_splits"),
}


def kind_of(value: CompositeTensor) -> type:
    """The class of a composite tensor's value."""
    if isinstance(value, IndexedSlices):
        return IndexedSlicesValue
    for kind in (SparseTensorValue, RaggedTensorValue):
        if all(hasattr(value, field) for field in _FIELDS[kind]):
            return kind
    raise TypeError(f"A session cannot feed or fetch a {type(value).__name__}.")


def parts_of(value: object, kind: type) -> list[Any]:
    """The parts of a composite tensor or of its value, in the order in which `kind` takes them."""
    if isinstance(value, list | tuple):
        return list(value)
    return [getattr(value, field) for field in _FIELDS[kind]]
