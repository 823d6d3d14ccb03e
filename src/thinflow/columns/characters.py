"""Works on the characters in a column: ASCII's case, and UTF-8."""

from __future__ import annotations

import numpy as np

from thinflow.columns.strings import StringArray, Strings
from thinflow.compiler.native import Bytes, Ints, Texts, native
from thinflow.compiler.native.operations import append_item, read_word

MALFORMED = 0xDFFF
"""Stands for bytes that are not UTF-8. It is a surrogate, which no valid text has."""


def changed_case(texts: StringArray, upper: bool) -> StringArray:
    """Changes the case of ASCII's letters alone."""
    data, offsets = Strings.of(texts).packed()
    # Unsigned subtraction wraps around, so one comparison tests the range.
    is_letter = (data - np.uint8(ord("a" if upper else "A"))) < 26
    data ^= is_letter.view(np.uint8) * np.uint8(32)
    return Strings.from_offsets(data, offsets).reshape(texts.shape)


def beyond_ascii(texts: StringArray) -> np.ndarray:
    """The flat positions of the strings that are not all ASCII."""
    column, places = Strings.of(texts), np.empty(texts.size, np.int64)
    return places[: _beyond_ascii(column.spans, places)]


@native
def _beyond_ascii(texts: Texts, places: Ints) -> int:
    count = 0
    for index, text in enumerate(texts):
        bits, whole = 0, len(text) & ~7
        for at in range(0, whole, 8):
            bits |= read_word(text, at)
        for byte in text[whole:]:
            bits |= byte
        if bits & 0x8080808080808080:
            count = append_item(places, count, index)
    return count


def character_counts(texts: StringArray) -> np.ndarray:
    column, counts = Strings.of(texts), np.empty(texts.shape, np.int32)
    _character_counts(column.spans, counts)
    return counts


@native
def _character_counts(texts: Texts, counts: Ints) -> None:
    for index, text in enumerate(texts):
        count = 0
        for byte in text:
            count += byte >> 6 != 2
        counts[index] = count


def next_character(text: Bytes, at: int) -> tuple[int, int]:
    """The code point at `at`, and where it ends.

    As Unicode advises, the longest start of a valid sequence counts as one `MALFORMED`.
    """
    point = text[at]
    if point < 0x80:
        return point, at + 1
    if not 0xC2 <= point <= 0xF4:
        return MALFORMED, at + 1
    more = 1 + (point >= 0xE0) + (point >= 0xF0)
    # These bounds on the second byte rule out overlong forms, surrogates and too large points.
    least = 0xA0 if point == 0xE0 else 0x90 if point == 0xF0 else 0x80
    most = 0x9F if point == 0xED else 0x8F if point == 0xF4 else 0xBF
    point &= 0x3F >> more
    for place in range(at + 1, at + 1 + more):
        if place == len(text) or not least <= text[place] <= most:
            return MALFORMED, place
        point, least, most = point << 6 | text[place] & 0x3F, 0x80, 0xBF
    return point, at + 1 + more


def decoded(texts: StringArray, with_starts: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Row splits, code points and, if asked for, the byte at which each starts."""
    column, splits = Strings.of(texts), np.zeros(texts.size + 1, np.int64)
    most = column.total_size()
    points, starts = np.empty(most, np.int32), np.empty(most * with_starts, np.int64)
    count = _decode(column.spans, splits, points, starts)
    points.resize(count, refcheck=False)
    starts.resize(count * with_starts, refcheck=False)
    return splits, points, starts


@native
def _decode(texts: Texts, splits: Ints, points: Ints, starts: Ints) -> int:
    count = 0
    for index, text in enumerate(texts):
        at = 0
        while at < len(text):
            append_item(starts, count, at)
            points[count], at = next_character(text, at)
            count += 1
        splits[index + 1] = count
    return count


def encoded(points: np.ndarray, splits: np.ndarray) -> StringArray:
    """The UTF-8 of each row of valid code points."""
    splits = splits.astype(np.int64, copy=False)
    return Strings.written(_encode, (len(splits) - 1,), 4 * len(points), points, splits)


@native
def _encode(points: Ints, splits: Ints, out: Bytes, offsets: Ints) -> int:
    at = 0
    for row in range(len(splits) - 1):
        for point in points[splits[row] : splits[row + 1]]:
            if point < 0x80:
                at = append_item(out, at, point)
                continue
            more = 1 + (point >= 0x800) + (point >= 0x10000)
            at = append_item(out, at, 0xFF80 >> more | point >> 6 * more)
            for shift in range(6 * more - 6, -1, -6):
                at = append_item(out, at, 0x80 | point >> shift & 0x3F)
        offsets[row + 1] = at
    return at
