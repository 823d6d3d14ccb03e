"""Reads features out of a batch of serialised `Example`s or `SequenceExample`s, as columns.

Records from one writer mostly differ only in their payload. So one record is walked in Python to
learn where its payload lies, and all that have the same bytes elsewhere are then cut up as one
NumPy matrix. The protobuf library reads the rest one by one.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.formats import protos, varint

Wanted = Sequence[tuple[bytes, DType]]
"""The key and dtype of each feature to read."""

_LISTS = {dtypes.string: "bytes_list", dtypes.float32: "float_list", dtypes.int64: "int64_list"}
_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A  # The tags of fields 1 to 3, when they have a length.
_DTYPES = {_FIRST: dtypes.string, _SECOND: dtypes.float32, _THIRD: dtypes.int64}
# Learning a layout costs as much as reading about this many records one by one.
_FEWEST_ALIKE = 8
# From this many floats on, copying their bytes beats making a Python number of each.
_MANY_FLOATS = 16


class Column(NamedTuple):
    """One feature of every record."""

    values: np.ndarray
    counts: np.ndarray
    """How many of the values each record has."""
    present: np.ndarray
    """Whether each record has the feature, if only as an empty list."""


class _Layout(NamedTuple):
    features: dict[bytes, tuple[DType, list[tuple[int, int]]]]
    """The spans of each feature's payload."""
    positions: np.ndarray
    masks: np.ndarray
    """The bits at `positions` that a record must share, to have this layout."""


def _fields(record: bytes, position: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The tag and span of each field. `ValueError` unless all of them have a length."""
    while position < end:
        tag = record[position]
        if tag not in _DTYPES:
            raise ValueError
        length, start = varint.decode(record, position + 1)
        position = start + length
        if position > end:
            raise ValueError
        yield tag, start, position


def _layout_of(record: bytes) -> _Layout | None:
    """The layout of a record that is encoded in the usual way."""
    features, masks = {}, np.full(len(record), 0xFF, np.uint8)
    try:
        ((tag, start, end),) = _fields(record, 0, len(record))
        for entry_tag, *entry in _fields(record, start, end):
            (key_tag, key_start, key_end), (feature_tag, *feature) = _fields(record, *entry)
            ((kind, *content),) = _fields(record, *feature)
            pieces = list(_fields(record, *content))
            tags = {tag, entry_tag, key_tag, *(piece[0] for piece in pieces)}
            if tags != {_FIRST} or feature_tag != _SECOND or (kind != _FIRST and len(pieces) > 1):
                return None
            for _, low, high in pieces:
                # The top bit of an integer's bytes says where it ends, which is layout too.
                masks[low:high] = 0x80 if kind == _THIRD else 0
                if kind == _SECOND and (high - low) % 4:
                    return None
                if kind == _THIRD and high > low and record[high - 1] >= 0x80:
                    return None
            features[record[key_start:key_end]] = _DTYPES[kind], [piece[1:] for piece in pieces]
    except ValueError:
        return None
    positions = masks.nonzero()[0]
    return _Layout(features, positions, masks[positions])


def _integers(block: np.ndarray) -> np.ndarray:
    """The varints in rows of bytes that all end theirs at the same places."""
    ends = (block[0] < 0x80).nonzero()[0] + 1
    if len(ends) == block.shape[1]:
        return block.astype(np.int64)
    starts = np.concatenate([[0], ends[:-1]])
    shifts = 7 * (np.arange(block.shape[1]) - starts.repeat(ends - starts))
    return np.add.reduceat((block & 0x7F).astype(np.int64) << shifts, starts, axis=1)


def _cut(matrix: np.ndarray, texts: list[bytes], dtype: DType, spans: list[Any]) -> np.ndarray:
    """A feature of records with one layout, in a row for each."""
    if dtype is dtypes.string:
        pieces = [text[start:end] for text in texts for start, end in spans]
        return np.fromiter(pieces, object, len(pieces)).reshape(len(texts), len(spans))
    block = matrix[:, slice(*spans[0]) if spans else slice(0)]
    return _integers(block) if dtype is dtypes.int64 else block.copy().view(np.float32)


def _alike(records: list[bytes], read: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Groups with one layout: their places, records, bytes and layout. Marks them in `read`."""
    lengths = np.fromiter(map(len, records), np.int64, len(records))
    order = lengths.argsort(kind="stable")
    bounds = [0, *(np.diff(lengths[order]).nonzero()[0] + 1).tolist(), len(records)]
    for start, end in itertools.pairwise(bounds):
        places = order[start:end]
        while len(places) >= _FEWEST_ALIKE and (layout := _layout_of(records[places[0]])):
            whole = len(places) == len(records)
            texts = records if whole else [records[place] for place in places.tolist()]
            matrix = np.frombuffer(b"".join(texts), np.uint8).reshape(len(texts), -1)
            frame = matrix.take(layout.positions, axis=1) & layout.masks
            same = (frame == frame[0]).all(axis=1)
            if not same.all():
                if same.sum() < _FEWEST_ALIKE:
                    break
                texts, matrix = list(itertools.compress(texts, same)), matrix[same]
            read[places[same]] = True
            yield places[same], texts, matrix, layout
            places = places[~same]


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


def _merged(pieces: list[tuple[np.ndarray, Column]], count: int, dtype: DType) -> Column:
    """One column from those of several groups of records."""
    counts, present = np.zeros(count, np.int64), np.zeros(count, np.bool_)
    for places, piece in pieces:
        counts[places], present[places] = piece.counts, piece.present
    if len(pieces) == 1:
        return Column(pieces[0][1].values, counts, present)
    starts = counts.cumsum() - counts
    values = np.empty(counts.sum(), dtype.numpy)
    for places, piece in pieces:
        own = counts[places]
        offsets = (starts[places] - own.cumsum() + own).repeat(own)
        values[offsets + np.arange(len(offsets))] = piece.values
    return Column(values, counts, present)


def read_examples(records: list[bytes], wanted: Wanted) -> list[Column]:
    """A column for each wanted feature. `ValueError` for damage, or for a wrong dtype."""
    pieces: list[list[Any]] = [[] for _ in wanted]
    read = np.zeros(len(records), np.bool_)
    for places, texts, matrix, layout in _alike(records, read) if len(records) > 1 else ():
        for own, (key, dtype) in zip(pieces, wanted, strict=True):
            if key in layout.features:
                found, spans = layout.features[key]
                if found is not dtype:
                    raise _mismatch(key, dtype, found)
                table = _cut(matrix, texts, dtype, spans)
                own.append((places, Column(table.ravel(), table.shape[1], np.True_)))  # type: ignore[arg-type]
    rest = (~read).nonzero()[0]
    if len(rest):
        examples = _parse(protos.Example, [records[place] for place in rest.tolist()])
        columns = _columns_of([example.features.feature for example in examples], wanted)
        if len(rest) == len(records):
            return columns
        for own, column in zip(pieces, columns, strict=True):
            own.append((rest, column))
    return [
        _merged(own, len(records), dtype) for own, (_, dtype) in zip(pieces, wanted, strict=True)
    ]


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
