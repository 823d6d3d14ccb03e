"""Descriptions of the features to parse out of an `Example`."""

from __future__ import annotations

from typing import Any, NamedTuple

from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES, as_dtype
from thinflow.core.types import DTypeLike


class FixedLenFeature(NamedTuple):
    """A dense feature. Without a `default_value`, every record must have it."""

    shape: Any
    dtype: Any
    default_value: Any = None


class FixedLenSequenceFeature(NamedTuple):
    """Any number of steps of one shape, which a batch pads with `default_value`."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """Any number of values, as a sparse tensor."""

    dtype: Any


class SparseFeature(NamedTuple):
    """A sparse tensor of `size`, with one feature for its values and one for each index axis."""

    index_key: Any
    value_key: Any
    dtype: Any
    size: Any
    already_sorted: bool = False


class _RaggedFields(NamedTuple):
    dtype: Any
    value_key: Any
    partitions: Any
    row_splits_dtype: Any
    validate: bool


class RaggedFeature(_RaggedFields):
    """A ragged tensor. Its `partitions`, from the outermost, say how its values form rows."""

    __slots__ = ()

    class RowSplits(NamedTuple):
        """The feature `key` holds row splits."""

        key: str

    class RowLengths(NamedTuple):
        """The feature `key` holds row lengths."""

        key: str

    class RowStarts(NamedTuple):
        """The feature `key` holds where each row starts."""

        key: str

    class RowLimits(NamedTuple):
        """The feature `key` holds where each row ends."""

        key: str

    class ValueRowIds(NamedTuple):
        """The feature `key` holds the row of each value."""

        key: str

    class UniformRowLength(NamedTuple):
        """Every row has this length."""

        length: int

    def __new__(
        cls,
        dtype: DTypeLike,
        value_key: str | None = None,
        partitions: object = (),
        row_splits_dtype: DTypeLike = dtypes.int32,
        validate: bool = False,
    ) -> RaggedFeature:
        if value_key is not None and not (isinstance(value_key, str) and value_key):
            raise ValueError(f"value_key must be a string that is not empty, not {value_key!r}.")
        dtype, row_splits_dtype = as_dtype(dtype), as_dtype(row_splits_dtype)
        if dtype not in (dtypes.int64, dtypes.float32, dtypes.string):
            raise ValueError(f"dtype must be int64, float32 or string, not {dtype.name}.")
        if row_splits_dtype not in INDICES:
            raise ValueError(f"row_splits_dtype must be int32 or int64, not {row_splits_dtype}.")
        kinds = tuple(kind for kind in vars(RaggedFeature).values() if isinstance(kind, type))
        if not isinstance(partitions, list | tuple) or not all(
            isinstance(partition, kinds) for partition in partitions
        ):
            raise TypeError(
                f"partitions must be a list of values such as RaggedFeature.RowLengths(key), not "
                f"{partitions!r}."
            )
        return super().__new__(cls, dtype, value_key, tuple(partitions), row_splits_dtype, validate)
