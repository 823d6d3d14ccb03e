"""Reads features out of serialised `Example`s or `SequenceExample`s as columns, with protobuf."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.formats import protos

Wanted = Sequence[tuple[bytes, DType]]
"""The key and dtype of each feature to read."""

_LISTS = {dtypes.string: "bytes_list", dtypes.float32: "float_list", dtypes.int64: "int64_list"}
# From this many floats on, copying their bytes beats making a Python number of each.
_MANY_FLOATS = 16


class Column(NamedTuple):
    """One feature of every record."""

    values: np.ndarray
    counts: np.ndarray
    """How many of the values each record has."""
    present: np.ndarray
    """Whether each record has the feature, if only as an empty list."""


def _mismatch(key: bytes, wanted: DType, found: DType) -> ValueError:
    return ValueError(
        f"Key: {key.decode(errors='replace')}. Data types don't match: {wanted.name} was asked "
        f"for, but the feature holds {found.name}"
    )


def _column_of(features: Sequence[Any], key: bytes, dtype: DType) -> Column:
    """The column of `Feature` messages, with `None` for a record that has none."""
    name, lists, present = _LISTS[dtype], [], []
    for feature in features:
        kind = None if feature is None else feature.WhichOneof("kind")
        present.append(kind is not None)
        if kind == name:
            lists.append(getattr(feature, name))
        elif kind is not None:
            raise _mismatch(key, dtype, next(d for d in _LISTS if _LISTS[d] == kind))
    sizes = [len(each.value) for each in lists]
    if dtype is dtypes.float32 and sum(sizes) >= _MANY_FLOATS * len(sizes):
        for each in lists:
            each.DiscardUnknownFields()
        packed = (e.SerializeToString()[-4 * n :] for e, n in zip(lists, sizes, strict=True) if n)
        values = np.frombuffer(b"".join(packed), np.float32)
    else:
        items = itertools.chain.from_iterable([each.value[:] for each in lists])
        values = np.fromiter(items, dtype.numpy, sum(sizes))
    has, counts = np.array(present, np.bool_), np.zeros(len(present), np.int64)
    counts[has] = sizes
    return Column(values, counts, has)


def _parse(message_class: Any, records: Sequence[bytes]) -> list[Any]:
    from google.protobuf.message import DecodeError

    messages = []
    for record in records:
        try:
            messages.append(message_class.FromString(record))
        except DecodeError:
            name = message_class.DESCRIPTOR.name
            raise ValueError(f"Could not parse {record[:60]!r} as a tf.train.{name}") from None
    return messages


def _columns_of(maps: list[Any], wanted: Wanted) -> list[Column]:
    columns = []
    for key, dtype in wanted:
        name = key.decode()
        columns.append(_column_of([each.get(name) for each in maps], key, dtype))
    return columns


def read_examples(records: list[bytes], wanted: Wanted) -> list[Column]:
    """A column for each wanted feature. `ValueError` for damage, or for a wrong dtype."""
    return _columns_of([each.features.feature for each in _parse(protos.Example, records)], wanted)


def read_sequence_examples(
    records: list[bytes], context: Wanted, sequences: Wanted
) -> tuple[list[Column], list[Column]]:
    """The context's columns, and for each feature list a column of steps.

    The `values` of such a column are a column themselves, with a row for each step.
    """
    examples = _parse(protos.SequenceExample, records)
    maps = [example.feature_lists.feature_list for example in examples]
    lists = []
    for key, dtype in sequences:
        name = key.decode()
        steps: list[Any] = [each[name].feature[:] if name in each else [] for each in maps]
        inner: Any = _column_of(list(itertools.chain.from_iterable(steps)), key, dtype)
        counts = np.array(list(map(len, steps)), np.int64)
        lists.append(Column(inner, counts, np.array([name in each for each in maps], np.bool_)))
    return _columns_of([example.context.feature for example in examples], context), lists
