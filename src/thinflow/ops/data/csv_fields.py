"""The op `DecodeCSV`, which cuts records into fields and reads those as columns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.columns.strings import StringArray, Strings, is_bulk, patched
from thinflow.compiler.native import SPAN, Bytes, Ints, Texts, native
from thinflow.compiler.native.operations import find_byte
from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES, STRING, DType
from thinflow.core.registry import op
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShapes
from thinflow.ops.common import axes as free
from thinflow.ops.common import rows
from thinflow.ops.text.string_codecs import numbers_in
from thinflow.ops.text.strings import attribute_bytes

_CSV_TYPES = INDICES | STRING | {dtypes.float32, dtypes.float64}
_QUOTE, _RETURN, _NEWLINE = b'"\r\n'
_PRESENT, _ABSENT, _HAS_QUOTES = range(3)


def csv_fields(record: bytes, delimiter: bytes, quoting: bool) -> list[bytes]:
    record = record.rstrip(b"\r\n")
    if not (quoting and b'"' in record) and b"\n" not in record and b"\r" not in record:
        return record.split(delimiter) if record else []
    mark = re.escape(delimiter)
    quoted, forbidden = (rb'"((?:[^"]|"")*+)"', b'"') if quoting else (rb"((?!))", b"")
    field = re.compile(rb"(?:%s|([^%s%s\r\n]*+))(%s|\Z)" % (quoted, mark, forbidden, mark))
    fields, position = [], 0
    while match := field.match(record, position):
        fields.append(match[2] if match[1] is None else match[1].replace(b'""', b'"'))
        if not match[3]:
            return fields
        position = match.end()
    raise ValueError(
        f"Field {len(fields)} of {rows.shown(record)} is malformed. A field with a quote or a "
        "line break has to be wholly in quotes, with each quote inside it doubled"
    )


def delimiter_advice(record: bytes, delimiter: bytes, width: int | None = None) -> str:
    """The end of a message, if another usual delimiter would cut a record into `width` fields."""
    for mark in b";\t|,".replace(delimiter, b""):
        if mark in record and width in (None, record.count(mark) + 1):
            return f". It seems to need field_delim={chr(mark)!r}"
    return ""


def _next_field(record: Bytes, at: int, delimiter: int, quoting: int) -> tuple[Bytes, int, int]:
    """A field's text, its state and its end, which is -1 if it is malformed."""
    state = _PRESENT
    if quoting and at < len(record) and record[at] == _QUOTE:
        end = find_byte(record, _QUOTE, at + 1)
        while end + 1 < len(record) and record[end + 1] == _QUOTE:
            end, state = find_byte(record, _QUOTE, end + 2), _HAS_QUOTES
        closed = end + 1 == len(record) or (end < len(record) and record[end + 1] == delimiter)
        return record[at + 1 : end], state, end + 1 if closed else -1
    end = at
    while end < len(record) and record[end] != delimiter:
        if record[end] in (_RETURN, _NEWLINE) or (quoting and record[end] == _QUOTE):
            return record, state, -1
        end += 1
    return record[at:end], state, end


@native
def _cut(
    records: Texts,
    delimiter: int,
    quoting: int,
    missing: Bytes,
    places: Ints,
    ends_there: int,
    fields: Texts,
    states: Ints,
) -> int:
    """Puts field `i` of the records in row `places[i]`, if that is one. False for a bad record."""
    for index, line in enumerate(records):
        size = len(line)
        while size and line[size - 1] in (_RETURN, _NEWLINE):
            size -= 1
        record, at, number = line[:size], 0, 0
        while size and at <= size:
            text, state, end = _next_field(record, at, delimiter, quoting)
            if end < 0:
                return False
            if number < len(places) and places[number] >= 0:
                absent = len(text) == 0 or (state == _PRESENT and text == missing)
                fields[places[number] * len(records) + index] = text
                states[places[number] * len(records) + index] = _ABSENT if absent else state
            at, number = end + 1, number + 1
        if number < len(places) or (ends_there and number > len(places)):
            return False
    return True


Field = tuple[StringArray, Array]
"""One field of every record, and whether each is missing."""


def _in_bulk(
    records: Strings,
    delimiter: bytes,
    quoting: bool,
    missing: bytes,
    chosen: Sequence[int],
    width: int,
) -> list[Field] | None:
    places = np.full(max(chosen, default=width - 1) + 1, -1, np.int64)
    places[list(chosen or range(width))] = range(width)
    spans, states = np.zeros((width, records.size), SPAN), np.zeros((width, records.size), np.uint8)
    if not _cut(records.spans, delimiter[0], quoting, missing, places, not chosen, spans, states):
        return None
    fields: list[Field] = []
    for own, state, any_quotes in zip(spans, states, states.max(1) == _HAS_QUOTES, strict=True):
        texts, absent = records.with_spans(own), state == _ABSENT
        if any_quotes:
            (where,) = np.nonzero(state == _HAS_QUOTES)
            single = rows.each(lambda text: text.replace(b'""', b'"'), texts.take(where))
            texts, absent[where] = (
                patched(texts, where, single),
                [each == missing for each in single],
            )
        fields.append((texts, absent))
    return fields


def _one_by_one(
    records: list[bytes],
    delimiter: bytes,
    quoting: bool,
    missing: bytes,
    chosen: Sequence[int],
    width: int,
) -> list[Field]:
    table = [csv_fields(text, delimiter, quoting) for text in records]
    if chosen:
        table = [[fields[i] for i in chosen if i < len(fields)] for fields in table]
    for index, fields in enumerate(table):
        if len(fields) != width:
            raise ValueError(
                f"Expect {width} fields but have {len(fields)} in record {index}, "
                f"{rows.shown(records[index])}, cut at {rows.shown(delimiter)}"
                + delimiter_advice(records[index], delimiter, width)
            )
    columns = zip(*table, strict=True) if table else [()] * width
    return [
        (rows.objects(each), np.array([text in (b"", missing) for text in each], np.bool_))
        for each in columns
    ]


def _column(texts: StringArray, absent: Array, default: Array, dtype: DType) -> StringArray:
    if not absent.any():
        return texts if dtype is dtypes.string else numbers_in(texts, dtype)
    if not default.size:
        raise ValueError(f"it is required but missing in record {absent.argmax()}")
    if dtype is dtypes.string:
        return np.where(absent, default.ravel(), texts)
    column = np.full(len(texts), default.item(), dtype.numpy)
    column[~absent] = numbers_in(texts.take(np.flatnonzero(~absent)), dtype)
    return column


@op(
    "DecodeCSV",
    "records: string, record_defaults: OUT_TYPE",
    "output: OUT_TYPE",
    "OUT_TYPE: list(type), field_delim: string = ',', use_quote_delim: bool = True, "
    "na_value: string = '', select_cols: list(int) = []",
    OUT_TYPE=_CSV_TYPES,
)
class DecodeCSV:
    differentiable = False
    takes_columns = True
    free_axes = free.leading(0)

    def shape(records: Tensor, record_defaults: list[Tensor]) -> InferredShapes:
        for index, default in enumerate(record_defaults):
            if (default.shape.with_rank_at_most(1).num_elements() or 0) > 1:
                raise ValueError(f"Field {index} has several defaults. Give one or none")
        return [records.shape] * len(record_defaults)

    def kernel(
        records: StringArray, record_defaults: list[Array], **attrs: Any
    ) -> Sequence[StringArray]:
        delimiter, chosen, width = (
            attribute_bytes(attrs["field_delim"]),
            attrs["select_cols"],
            len(record_defaults),
        )
        if len(delimiter) != 1:
            raise ValueError(f"field_delim must be one byte, not {rows.shown(delimiter)}")
        dialect = (
            delimiter,
            attrs["use_quote_delim"],
            attribute_bytes(attrs["na_value"]),
            chosen,
            width,
        )
        plain = not chosen or (
            len(set(chosen)) == len(chosen) == width and 0 <= min(chosen) <= max(chosen) < 1 << 20
        )
        bulk = plain and width and records.size > 1 and is_bulk(records, records.size * width)
        fields = _in_bulk(Strings.of(records), *dialect) if bulk else None
        columns = []
        for index, field in enumerate(fields or _one_by_one(records.ravel().tolist(), *dialect)):
            try:
                columns.append(_column(*field, record_defaults[index], attrs["OUT_TYPE"][index]))
            except ValueError as error:
                raise ValueError(f"Field {index}: {error}") from None
        return [column.reshape(records.shape) for column in columns]
