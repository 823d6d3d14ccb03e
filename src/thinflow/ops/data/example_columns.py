"""Reads features out of many serialised `Example`s or `SequenceExample`s at once, in native code.

It knows the encodings that protobuf libraries write. For anything else, damage included, it gives
way to `thinflow.formats.examples`, which is also quicker for a few records.
"""

from __future__ import annotations

import functools

import numpy as np

from thinflow.columns.strings import StringArray, Strings, is_bulk
from thinflow.compiler.native import SPAN, Bytes, Ints, Texts, native
from thinflow.compiler.native.operations import append
from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.types import Array
from thinflow.formats import examples
from thinflow.formats.examples import Column, Wanted

# The tags of fields 1 to 3 when they have a length, and of field 1 as a varint or as four bytes.
_FIRST, _SECOND, _THIRD, _VARINT, _FIXED = 0x0A, 0x12, 0x1A, 0x08, 0x0D
_KINDS = {dtypes.string: _FIRST, dtypes.float32: _SECOND, dtypes.int64: _THIRD}
_UNUSUAL = -1
# The protobuf library takes about as long over one feature as Python does over this many strings.
_WEIGHT = 10


class _Unusual(Exception):
    """A record is left to the protobuf library."""


def _varint(text: Bytes, at: int) -> tuple[int, int]:
    """The number and its end. One that is too long faults, as an index out of range does."""
    number = shift = 0
    while text[at] >= 0x80:
        number |= (text[at] & 0x7F) << shift
        shift += 7
        at = at + 1 if shift < 70 else len(text)
    return number | text[at] << shift, at + 1


def _field(text: Bytes, at: int) -> tuple[int, Bytes, int]:
    """The tag, the content and the end of a field that has a length."""
    size, start = _varint(text, at + 1)
    return text[at], text[start : start + size], start + size


def _count_varints(packed: Bytes) -> int:
    count = run = 0
    for byte in packed:
        count += byte < 0x80
        run = run + 1 if byte >= 0x80 else 0
        if run == 10:
            return _UNUSUAL
    return count if run == 0 else _UNUSUAL


def _count(feature: Bytes) -> int:
    """The number of values in a `Feature`."""
    if len(feature) == 0:
        return 0
    kind, values, end = _field(feature, 0)
    if end != len(feature) or kind not in (_FIRST, _SECOND, _THIRD):
        return _UNUSUAL
    count = at = 0
    while at < len(values):
        more = 1
        if values[at] == _FIRST:
            _, content, at = _field(values, at)
            if kind == _SECOND:
                more = len(content) // 4 if len(content) % 4 == 0 else _UNUSUAL
            elif kind == _THIRD:
                more = _count_varints(content)
        elif values[at] == _VARINT and kind == _THIRD:
            _, at = _varint(values, at + 1)
        elif values[at] == _FIXED and kind == _SECOND and at + 5 <= len(values):
            at += 5
        else:
            more = _UNUSUAL
        if more == _UNUSUAL:
            return _UNUSUAL
        count += more
    return count


def _is_usual(value: Bytes, is_list: int) -> bool:
    """Checks a `Feature` or a `FeatureList`, so that damage is found even where nobody reads."""
    at = 0
    while at < len(value):
        feature, tag = value, _FIRST
        if is_list:
            tag, feature, at = _field(value, at)
        else:
            at = len(value)
        if tag != _FIRST or _count(feature) == _UNUSUAL:
            return False
    return True


def _place_of(key: Bytes, keys: Texts, table: Ints) -> int:
    """Where a key is, or would be, in a hash table of the keys' numbers."""
    place = 0
    for byte in key:
        place = (place ^ byte) * 0x100000001B3
    place = (place ^ place >> 32) & (len(table) - 1)
    while table[place] >= 0 and keys[table[place]] != key:
        place = (place + 1) & (len(table) - 1)
    return place


@native
def _fill_table(keys: Texts, table: Ints) -> None:
    for number, key in enumerate(keys):
        table[_place_of(key, keys, table)] = number


@native
def _find(
    records: Texts, wanted: int, last: int, keys: Texts, table: Ints, values: Texts, has: Ints
) -> int:
    """Looks the keys up in the map that has the tag `wanted`, for a row of `values` each."""
    for index, record in enumerate(records):
        at = 0
        while at < len(record):
            tag, entries, at = _field(record, at)
            if tag != _FIRST and tag != last:
                return _UNUSUAL
            position = 0 if tag == wanted else len(entries)
            while position < len(entries):
                entry_tag, entry, position = _field(entries, position)
                key_tag, key, middle = _field(entry, 0)
                value_tag, value, end = _field(entry, middle)
                if (
                    entry_tag != _FIRST
                    or key_tag != _FIRST
                    or value_tag != _SECOND
                    or end != len(entry)
                ):
                    return _UNUSUAL
                number = table[_place_of(key, keys, table)]
                unread = value
                if number >= 0:
                    cell = number * len(records) + index
                    unread = values[cell]
                    values[cell], has[cell] = value, 1
                if not _is_usual(unread, tag == _SECOND):
                    return _UNUSUAL
    return 0


@native
def _measure(features: Texts, kind: int, counts: Ints, present: Ints) -> int:
    total = 0
    for index, feature in enumerate(features):
        counts[index], present[index] = _count(feature), len(feature) > 0
        if counts[index] == _UNUSUAL or (len(feature) and feature[0] != kind):
            return _UNUSUAL
        total += counts[index]
    return total


def _list_in(feature: Bytes) -> Bytes:
    return _field(feature, 0)[1] if len(feature) else feature


@native
def _read_fields(messages: Texts, in_feature: int, out: Texts, counts: Ints) -> int:
    """The strings of features, or the steps of feature lists. `out` may be empty, to count them."""
    total = 0
    for index, message in enumerate(messages):
        fields, at, before = _list_in(message) if in_feature else message, 0, total
        while at < len(fields):
            tag, content, at = _field(fields, at)
            if tag != _FIRST:
                return _UNUSUAL
            if total < len(out):
                out[total] = content
            total += 1
        counts[index] = total - before
    return total


@native
def _read_floats(features: Texts, out: Bytes) -> None:
    written = 0
    for feature in features:
        values, at = _list_in(feature), 0
        while at < len(values):
            if values[at] == _FIXED:
                content, at = values[at + 1 : at + 5], at + 5
            else:
                _, content, at = _field(values, at)
            written = append(out, written, content)


@native
def _read_integers(features: Texts, out: Ints) -> None:
    written = 0
    for feature in features:
        values, at = _list_in(feature), 0
        while at < len(values):
            end = at + 2
            if values[at] == _VARINT:
                at += 1
            else:
                size, at = _varint(values, at + 1)
                end = at + size
            while at < end:
                number, at = _varint(values, at)
                out[written] = number
                written += 1


def _usual(function: native, *arguments: object) -> int:
    try:
        result = function(*arguments)
    except IndexError:
        raise _Unusual from None
    if result == _UNUSUAL:
        raise _Unusual
    return result


@functools.lru_cache(maxsize=64)
def _table_of(keys: tuple[bytes, ...]) -> tuple[Strings, Array]:
    column = Strings.of(np.array(keys, object))
    table = np.full(4 << len(keys).bit_length(), -1, np.int64)
    _fill_table(column.spans, table)
    return column, table


def _found(records: Strings, wanted: Wanted, tag: int, last: int) -> list[tuple[Array, Array]]:
    """For each wanted key, its value in each record, and whether the record has it."""
    numbers = {key: number for number, key in enumerate(dict(wanted))}
    keys, table = _table_of(tuple(numbers))
    values = np.zeros((len(numbers), records.size), SPAN)
    has = np.zeros(values.shape, np.uint8)
    _usual(_find, records.spans, tag, last, keys.spans, table, values, has)
    return [(values[numbers[key]], has[numbers[key]].view(np.bool_)) for key, _ in wanted]


def _column(records: Strings, features: Array, dtype: DType) -> Column:
    counts, present = np.empty(len(features), np.int64), np.empty(len(features), np.uint8)
    total = _usual(_measure, features, _KINDS[dtype], counts, present)
    values = np.empty(total, SPAN if dtype is dtypes.string else dtype.numpy)
    if dtype is dtypes.float32:
        _read_floats(features, values.view(np.uint8))
    elif dtype is dtypes.int64:
        _read_integers(features, values)
    else:
        _read_fields(features, 1, values, counts)
        values = _own_if_small(records.with_spans(values), records)
    return Column(values, counts, present.view(np.bool_))


def _own_if_small(part: StringArray, whole: Strings) -> Array:
    """A small field must not keep whole records alive."""
    small = isinstance(part, Strings) and 4 * part.sizes().sum() < whole.sizes().sum()
    return part.compact() if small else part  # type: ignore[union-attr,return-value]


def _steps(records: Strings, lists: Array, has: Array, dtype: DType) -> Column:
    counts = np.empty(len(lists), np.int64)
    steps = np.empty(_usual(_read_fields, lists, 0, np.empty(0, SPAN), counts), SPAN)
    _read_fields(lists, 0, steps, counts)
    return Column(_column(records, steps, dtype), counts, has)  # type: ignore[arg-type]


def _context(records: Strings, wanted: Wanted, last: int) -> list[Column]:
    pairs = zip(_found(records, wanted, _FIRST, last), wanted, strict=True)
    return [_column(records, features, dtype) for (features, _), (_, dtype) in pairs]


def read_examples(records: StringArray, wanted: Wanted) -> list[Column]:
    """A column for each wanted feature. `ValueError` for damage, or for a wrong dtype."""
    try:
        if is_bulk(records, records.size * len(wanted) * _WEIGHT * (records.size > 1)):
            return _context(Strings.of(records), wanted, _FIRST)
    except _Unusual:
        pass
    return examples.read_examples(records.ravel().tolist(), wanted)


def read_sequence_examples(
    records: StringArray, context: Wanted, sequences: Wanted
) -> tuple[list[Column], list[Column]]:
    """The context's columns, and for each feature list a column whose values are one of steps."""
    try:
        if is_bulk(records, records.size * (len(context) + 8 * len(sequences)) * _WEIGHT):
            column = Strings.of(records)
            pairs = zip(_found(column, sequences, _SECOND, _SECOND), sequences, strict=True)
            lists = [_steps(column, *found, dtype) for found, (_, dtype) in pairs]
            return _context(column, context, _SECOND), lists
    except _Unusual:
        pass
    return examples.read_sequence_examples(records.ravel().tolist(), context, sequences)
