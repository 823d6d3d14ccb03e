"""Web-safe base64 over columns."""

from __future__ import annotations

import string

import numpy as np

from thinflow.columns.strings import StringArray, Strings
from thinflow.compiler.native import Bytes, Ints, Texts, native

_DIGITS = (string.ascii_uppercase + string.ascii_lowercase + string.digits + "-_").encode()
_VALUES = np.array([_DIGITS.find(byte) for byte in range(256)], np.int8)
_PAD = ord("=")


def encoded(texts: StringArray, pad: bool) -> StringArray:
    column = Strings.of(texts)
    most = column.total_size() * 4 // 3 + 4 * column.size
    return Strings.written(_encode, texts.shape, most, column.spans, pad)


def decoded(texts: StringArray) -> tuple[StringArray, np.ndarray]:
    """The decoded strings, and the flat positions of those that seem to be malformed."""
    column, left = Strings.of(texts), np.zeros(texts.size, np.bool_)
    most = column.total_size() * 3 // 4 + 3
    return Strings.written(_decode, texts.shape, most, column.spans, left), np.flatnonzero(left)


def _item(text: Bytes, at: int, otherwise: int) -> int:
    return text[at] if at < len(text) else otherwise


@native
def _encode(texts: Texts, pad: int, out: Bytes, offsets: Ints) -> int:
    for index, text in enumerate(texts):
        at = offsets[index]
        end = at + (4 * len(text) + 2) // 3
        for start in range(0, len(text), 3):
            bits = text[start] << 16 | _item(text, start + 1, 0) << 8 | _item(text, start + 2, 0)
            four = out[at : at + 4]
            four[0], four[1] = _DIGITS[bits >> 18], _DIGITS[bits >> 12 & 63]
            four[2], four[3] = _DIGITS[bits >> 6 & 63], _DIGITS[bits & 63]
            at += 4
        for place in range(end, at):
            out[place] = _PAD
        offsets[index + 1] = at if pad else end
    return offsets[len(texts)]


@native
def _decode(texts: Texts, left: Ints, out: Bytes, offsets: Ints) -> int:
    zero = _DIGITS[0]
    for index, padded in enumerate(texts):
        size = len(padded)
        while len(padded) % 4 == 0 and size > max(len(padded) - 2, 0) and padded[size - 1] == _PAD:
            size -= 1
        text, at, seen = padded[:size], offsets[index], 0
        for start in range(0, size, 4):
            bits = _VALUES[text[start]] << 18 | _VALUES[_item(text, start + 1, _PAD)] << 12
            bits |= (
                _VALUES[_item(text, start + 2, zero)] << 6 | _VALUES[_item(text, start + 3, zero)]
            )
            three = out[at : at + 3]
            three[0], three[1], three[2] = bits >> 16, bits >> 8, bits
            at, seen = at + 3, seen | bits
        left[index] = seen < 0
        offsets[index + 1] = offsets[index] + size * 3 // 4
    return offsets[len(texts)]
