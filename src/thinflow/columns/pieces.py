"""Cuts the strings of a column into pieces, and joins pieces into strings."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thinflow.columns.numbers import is_space, stripped
from thinflow.columns.strings import StringArray, Strings
from thinflow.compiler.native import SPAN, Bytes, Ints, Texts, native
from thinflow.compiler.native.operations import append, append_item, find_byte

_MOST_GUESSED = 1 << 22

Split = tuple[StringArray, np.ndarray]
"""All pieces, and how many of them each string gave."""


def _split(loop: native, texts: StringArray, *settings: object) -> Split:
    column, counts = Strings.of(texts), np.empty(texts.size, np.int64)
    # Words are rarely shorter than this on average, and pages that stay untouched cost nothing.
    pieces = np.empty(min(column.total_size() // 3, _MOST_GUESSED) + column.size, SPAN)
    count = loop(column.spans, *settings, pieces, counts)
    if count > len(pieces):
        loop(column.spans, *settings, pieces := np.empty(count, SPAN), counts)
    pieces.resize(count, refcheck=False)
    return column.with_spans(pieces), counts


def split(texts: StringArray, separator: bytes, most: int) -> Split:
    """Splits at most `most` times unless that is negative. No separator means white space."""
    most = most if most >= 0 else 2**62
    if separator:
        return _split(_split_at_separator, texts, separator, most)
    return _split(_split_at_spaces, texts, most)


def split_at_any(texts: StringArray, delimiters: bytes, skip_empty: bool) -> Split:
    """Splits at each of some bytes, or into single bytes if there are none."""
    if not delimiters:
        return _split(_split_into_bytes, texts)
    is_delimiter = np.zeros(256, np.uint8)
    is_delimiter[list(delimiters)] = 1
    return _split(_split_at_bytes, texts, is_delimiter, skip_empty)


@native
def _split_at_separator(
    texts: Texts, separator: Bytes, most: int, pieces: Texts, counts: Ints
) -> int:
    count, size = 0, len(separator)
    for index, text in enumerate(texts):
        first, start, at = count, 0, 0
        while count - first < most:
            at = find_byte(text, separator[0], at)
            if at + size > len(text):
                break
            if size == 1 or text[at : at + size] == separator:
                count = append_item(pieces, count, text[start:at])
                start = at = at + size
            else:
                at += 1
        count = append_item(pieces, count, text[start:])
        counts[index] = count - first
    return count


@native
def _split_at_spaces(texts: Texts, most: int, pieces: Texts, counts: Ints) -> int:
    count = 0
    for index, text in enumerate(texts):
        first, at = count, 0
        while True:
            while at < len(text) and is_space(text[at]):
                at += 1
            if count - first == most:  # TensorFlow keeps the rest even if it is empty.
                count = append_item(pieces, count, text[at:])
                break
            if at == len(text):
                break
            start = at
            while at < len(text) and (text[at] > 32 or not is_space(text[at])):
                at += 1
            count = append_item(pieces, count, text[start:at])
        counts[index] = count - first
    return count


@native
def _split_at_bytes(
    texts: Texts, is_delimiter: Bytes, skip_empty: int, pieces: Texts, counts: Ints
) -> int:
    count = 0
    for index, text in enumerate(texts):
        first, start = count, 0
        for at in range(len(text) + (len(text) > 0)):
            if at == len(text) or is_delimiter[text[at]]:
                if at > start or not skip_empty:
                    count = append_item(pieces, count, text[start:at])
                start = at + 1
        counts[index] = count - first
    return count


@native
def _split_into_bytes(texts: Texts, pieces: Texts, counts: Ints) -> int:
    count = 0
    for index, text in enumerate(texts):
        for at in range(len(text)):
            count = append_item(pieces, count, text[at : at + 1])
        counts[index] = len(text)
    return count


def strip(texts: StringArray) -> StringArray:
    column, spans = Strings.of(texts), np.empty(texts.shape, SPAN)
    _strip(column.spans, spans)
    return column.with_spans(spans)


@native
def _strip(texts: Texts, out: Texts) -> None:
    for index, text in enumerate(texts):
        out[index] = stripped(text)


def substrings(
    texts: StringArray, starts: np.ndarray, lengths: np.ndarray, in_characters: bool
) -> StringArray | None:
    """Broadcasts its arguments. It gives `None` if a start is out of range."""
    column = Strings.of(texts)
    parts = np.broadcast_arrays(column.spans, starts.astype(np.int64), lengths.astype(np.int64))
    spans = np.empty(parts[0].shape, SPAN)
    return column.with_spans(spans) if _substrings(*parts, in_characters, spans) else None


def _after_characters(text: Bytes, at: int, count: int) -> tuple[int, int]:
    """Where `count` UTF-8 characters from `at` end, and how many of them were missing."""
    while count > 0 and at < len(text):
        at, count = at + 1, count - 1
        while at < len(text) and text[at] >> 6 == 2:
            at += 1
    return at, count


@native
def _substrings(texts: Texts, starts: Ints, lengths: Ints, in_characters: int, out: Texts) -> int:
    for index, text in enumerate(texts):
        start, length, size = starts[index], lengths[index], len(text)
        if in_characters and start < 0:
            size -= _after_characters(text, 0, size)[1]
        start += size if start < 0 else 0
        if not 0 <= start <= len(text):
            return False
        length = len(text) if length < 0 else min(length, len(text))
        if in_characters:
            start, missing = _after_characters(text, 0, start)
            if missing:
                return False
            out[index] = text[start : _after_characters(text, start, length)[0]]
        else:
            out[index] = text[start : min(start + length, len(text))]
    return True


def join_rows(
    texts: StringArray, splits: np.ndarray, separator: bytes, separate_all: bool = True
) -> StringArray:
    """A vector with one string for each row into which `splits` cuts the flattened `texts`.

    Unless `separate_all` is set, empty strings at the start of a row get no separator.
    """
    column = Strings.of(texts)
    size = column.total_size() + len(separator) * column.size
    shape, splits = (len(splits) - 1,), splits.astype(np.int64, copy=False)
    return Strings.written(_join_rows, shape, size, column.spans, splits, separator, separate_all)


def join(parts: Sequence[StringArray], separator: bytes) -> StringArray:
    """Joins the corresponding elements of arrays that broadcast."""
    columns = [Strings.of(part) for part in parts]
    spans = np.stack(np.broadcast_arrays(*[column.spans for column in columns]), -1)
    splits = np.arange(0, spans.size + 1, len(parts))
    return join_rows(Strings(spans, tuple(columns)), splits, separator).reshape(spans.shape[:-1])


def _append_separator(out: Bytes, at: int, separator: Bytes) -> int:
    for byte in separator:
        at = append_item(out, at, byte)
    return at


@native
def _join_rows(
    texts: Texts, splits: Ints, separator: Bytes, separate_all: int, out: Bytes, offsets: Ints
) -> int:
    at = 0
    for row in range(len(splits) - 1):
        for place, text in enumerate(texts[splits[row] : splits[row + 1]]):
            if place if separate_all else at > offsets[row]:
                at = _append_separator(out, at, separator)
            at = append(out, at, text)
        offsets[row + 1] = at
    return at


def ngrams(
    words: StringArray,
    splits: np.ndarray,
    widths: Sequence[int],
    pad_width: int,
    preserve_short: bool,
    marks: Sequence[bytes],
) -> Split:
    """The n-grams of each row. `marks` are the separator, the left pad and the right pad."""
    lengths = np.diff(splits).astype(np.int64)
    pads = [width - 1 if pad_width < 0 else min(pad_width, width - 1) for width in widths]
    counts = np.zeros_like(lengths)
    for width, pad in zip(widths, pads, strict=True):
        counts += np.maximum(lengths + 2 * pad - width + 1, 0)
    short_pad = max(pad_width, 0) if preserve_short else -1
    if preserve_short:
        counts[(counts == 0) & (lengths > 0)] = 1
    column, total = Strings.of(words), int(counts.sum())
    extra = sum(map(len, marks)) * len(lengths) * max(pads, default=0)
    guess = (column.total_size() + len(marks[0]) * column.size + extra) * sum(widths)
    settings = np.array(widths, np.int64), np.array(pads, np.int64), short_pad, *marks
    splits = splits.astype(np.int64, copy=False)
    guess = min(guess, 256 * total)
    return Strings.written(_ngrams, (total,), guess, column.spans, splits, *settings), counts


def _append_gram(
    out: Bytes, at: int, row: Texts, start: int, stop: int, marks: tuple[Bytes, Bytes, Bytes]
) -> int:
    separator, left, right = marks
    for place in range(start, stop):
        if place > start:
            at = _append_separator(out, at, separator)
        at = append(out, at, left if place < 0 else row[place] if place < len(row) else right)
    return at


@native
def _ngrams(
    words: Texts,
    splits: Ints,
    widths: Ints,
    pads: Ints,
    short_pad: int,
    separator: Bytes,
    left: Bytes,
    right: Bytes,
    out: Bytes,
    offsets: Ints,
) -> int:
    at, count, marks = 0, 0, (separator, left, right)
    for index in range(len(splits) - 1):
        row, first = words[splits[index] : splits[index + 1]], count
        for which, width in enumerate(widths):
            for start in range(-pads[which], len(row) + pads[which] - width + 1):
                at, count = _append_gram(out, at, row, start, start + width, marks), count + 1
                offsets[count] = at
        if short_pad >= 0 and len(row) and count == first:
            at, count = (
                _append_gram(out, at, row, -short_pad, len(row) + short_pad, marks),
                count + 1,
            )
            offsets[count] = at
    return at


def equal(first: StringArray, second: StringArray) -> np.ndarray:
    """Compares the corresponding elements of two arrays that broadcast."""
    columns = sorted([Strings.of(first), Strings.of(second)], key=lambda column: column.size == 1)
    shape = np.broadcast_shapes(first.shape, second.shape)
    many, other = (column.spans for column in columns)
    other = other if other.size == 1 else np.broadcast_to(other, shape)
    same = np.empty(shape, np.bool_)
    _equal(np.broadcast_to(many, shape), other, same)
    return same


@native
def _equal(texts: Texts, others: Texts, same: Ints) -> None:
    for index, text in enumerate(texts):
        same[index] = text == others[index if len(others) > 1 else 0]


def padded_bytes(texts: StringArray, width: int) -> np.ndarray:
    """A vector with the first `width` bytes of each string, filled up with zeros."""
    column, out = Strings.of(texts), np.empty(texts.size * width, np.uint8)
    _padded_bytes(column.spans, width, out)
    return out


@native
def _padded_bytes(texts: Texts, width: int, out: Bytes) -> None:
    for index, text in enumerate(texts):
        end = append(out, index * width, text[: min(width, len(text))])
        for at in range(end, (index + 1) * width):
            out[at] = 0
