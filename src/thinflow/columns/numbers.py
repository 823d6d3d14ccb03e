"""Reads and prints decimal numbers. Rare notations are reported, and left to Python."""

from __future__ import annotations

import numpy as np

from thinflow.columns.strings import StringArray, Strings
from thinflow.compiler.native import Bytes, Floats, Ints, Texts, native
from thinflow.compiler.native.operations import (
    append_item,
    bits_of_float,
    float_from_bits,
    leading_zeros,
    shift_right,
    unsigned_divmod,
    unsigned_less,
    wide_product,
)

_ZERO, _MINUS, _PLUS, _POINT = b"0-+."
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_WHOLE_POWERS = np.array([10**power for power in range(20)], np.uint64)
_MOST_EXPONENT = 64
MOST_PRECISION = 15


def _leading_bits(power: int) -> tuple[int, int]:
    """The first 64 bits of ten to a power, rounded down, and the power of two to scale them by."""
    scaled = (10**power << 320) if power >= 0 else (1 << 320) // 10**-power
    spare = scaled.bit_length() - 64
    return scaled >> spare, spare - 320


_POWERS = [_leading_bits(power) for power in range(-_MOST_EXPONENT, _MOST_EXPONENT + 1)]
_POWER_BITS = np.array([bits for bits, _ in _POWERS], np.uint64)
_POWER_SCALES = np.array([scale for _, scale in _POWERS], np.int16)


def parsed(texts: StringArray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The numbers that strings spell, and the flat positions of those that were not understood."""
    column = Strings.of(texts)
    numbers, others = np.empty(texts.shape, dtype), np.empty(texts.size, np.int64)
    if dtype.kind == "f":
        count = _parse_floats(column.spans, numbers, others)
    else:
        limits = np.iinfo(dtype)
        count = _parse_integers(
            column.spans, limits.min, min(limits.max, 2**63 - 1), numbers, others
        )
    return numbers, others[:count]


@native
def _parse_floats(texts: Texts, numbers: Floats, others: Ints) -> int:
    count = 0
    for index, text in enumerate(texts):
        understood, numbers[index] = parse_float(text)
        if not understood:
            count = append_item(others, count, index)
    return count


@native
def _parse_integers(texts: Texts, least: int, most: int, numbers: Ints, others: Ints) -> int:
    count = 0
    for index, text in enumerate(texts):
        understood, number = parse_integer(text)
        numbers[index] = number
        if not understood or not least <= number <= most:
            count = append_item(others, count, index)
    return count


def is_space(byte: int) -> bool:
    return (byte == 32) | (9 <= byte <= 13)


def stripped(text: Bytes) -> Bytes:
    start, stop = 0, len(text)
    while start < stop and is_space(text[start]):
        start += 1
    while start < stop and is_space(text[stop - 1]):
        stop -= 1
    return text[start:stop]


def _sign(text: Bytes) -> tuple[bool, Bytes]:
    if len(text) and text[0] in (_MINUS, _PLUS):
        return text[0] == _MINUS, text[1:]
    return False, text


def _digits(text: Bytes, at: int, number: int) -> tuple[int, int]:
    """Appends the digits from `at` on to `number`, and gives where they end too."""
    while at < len(text) and _ZERO <= text[at] <= _ZERO + 9:
        number = number * 10 + text[at] - _ZERO
        at += 1
    return at, number


def parse_integer(text: Bytes) -> tuple[bool, int]:
    """For native functions: whether `text` is a plain 64-bit integer, and its value."""
    negative, rest = _sign(stripped(text))
    end, number = _digits(rest, 0, 0)
    return 0 < end == len(rest) <= 19 and number >= 0, -number if negative else number


def parse_float(text: Bytes) -> tuple[bool, float]:
    """For native functions: whether `text` is a plain decimal number, and the nearest double."""
    negative, rest = _sign(stripped(text))
    at, digits = _digits(rest, 0, 0)
    count, exponent = at, 0
    if at < len(rest) and rest[at] == _POINT:
        at, digits = _digits(rest, at + 1, digits)
        count, exponent = at - 1, count + 1 - at
    understood = count > 0
    if count > 19:  # Zeros in front do not count towards the digits that a word can hold.
        for byte in rest[:at]:
            if byte not in (_ZERO, _POINT):
                break
            count -= byte == _ZERO
    if at < len(rest):
        is_small, power = _sign(rest[at + 1 :])
        end, size = _digits(power, 0, 0)
        understood &= (rest[at] | 32) == ord("e") and 0 < end == len(power) <= 4
        exponent += -size if is_small else size
    if not understood or count > 19:
        return False, 0.0
    understood, number = _nearest_double(digits, exponent)
    return understood, -number if negative else number


def _nearest_double(digits: int, exponent: int) -> tuple[bool, float]:
    if 0 <= digits <= 2**53 and abs(exponent) < len(_EXACT_POWERS):
        # Both operands are exact, so the one rounding is the right one.
        power = _EXACT_POWERS[abs(exponent)]
        return True, digits / power if exponent < 0 else digits * power
    if digits == 0 or abs(exponent) > _MOST_EXPONENT:
        return digits == 0, 0.0
    shift = leading_zeros(digits)
    high, _ = wide_product(digits << shift, _POWER_BITS[exponent + _MOST_EXPONENT])
    spare = 11 - leading_zeros(high)
    # The true product is less than 2 above `high`, which matters only next to a half.
    remainder, half = high & (1 << spare) - 1, 1 << spare - 1
    mantissa = shift_right(high, spare) + (remainder > half)
    scale = _POWER_SCALES[exponent + _MOST_EXPONENT] - shift + 64 + spare
    return not half - 1 <= remainder <= half, float_from_bits(((scale + 1074) << 52) + mantissa)


def printed_integers(numbers: np.ndarray, width: int = 0, zeros: bool = False) -> StringArray:
    """Integers as `%d` prints them, with spaces or zeros in front to fill `width`."""
    is_signed = numbers.dtype.kind == "i"
    words = numbers.astype(np.int64 if is_signed else np.uint64, copy=False).view(np.int64)
    guess = numbers.size * max(width, 20)
    return Strings.written(_print_integers, numbers.shape, guess, words, is_signed, width, zeros)


def printed_floats(
    numbers: np.ndarray, form: str, precision: int, width: int = 0, zeros: bool = False
) -> tuple[StringArray, np.ndarray]:
    """Floats as `printf` prints them in the form `f`, `e` or `g`, with up to `MOST_PRECISION`.

    It also gives the flat positions of those that it left out, which 64 bits were too few for.
    """
    doubles, left = numbers.astype(np.float64, copy=False), np.zeros(numbers.size, np.bool_)
    settings, guess = (ord(form), precision, width, zeros, left), numbers.size * max(width, 28)
    texts = Strings.written(_print_floats, numbers.shape, guess, doubles, *settings)
    return texts, np.flatnonzero(left)


def _print(
    out: Bytes, at: int, negative: int, digits: int, precision: int, width: int, zeros: int
) -> int:
    """Writes unsigned `digits` with a point before the last `precision`, and gives the end."""
    count = precision + 1
    while count < len(_WHOLE_POWERS) and not unsigned_less(digits, _WHOLE_POWERS[count]):
        count += 1
    size = negative + count + (precision > 0)
    end = at + max(size, width)
    first = at if zeros else end - size
    for place in range(at, first):
        out[place] = 32
    if negative:
        out[first] = _MINUS
    for place in range(end - 1, first + negative - 1, -1):
        if precision and place == end - 1 - precision:
            out[place] = _POINT
        else:
            digits, digit = unsigned_divmod(digits, 10)
            out[place] = _ZERO + digit
    return end


@native
def _print_integers(
    numbers: Ints, is_signed: int, width: int, zeros: int, out: Bytes, offsets: Ints
) -> int:
    for index, number in enumerate(numbers):
        negative = is_signed & (number < 0)
        digits = -number if negative else number
        offsets[index + 1] = _print(out, offsets[index], negative, digits, 0, width, zeros)
    return offsets[len(numbers)]


def _scaled(bits: int, precision: int) -> int:
    """A positive double times a power of ten, exactly, and then rounded half to even."""
    shift = 1075 - (bits >> 52)
    high, low = wide_product((bits & 2**52 - 1) | 2**52, _WHOLE_POWERS[precision])
    if shift <= 0:
        return low << -shift
    if shift >= 128:
        return 0
    # The product is moved so that `high` is its whole part and `low` its fraction.
    if shift < 64:
        high, low = high << 64 - shift | shift_right(low, shift), low << 64 - shift
    elif shift > 64:
        high, low = shift_right(high, shift - 64), high << 128 - shift | (low != 0)
    return high + (low < 0 and (low << 1 != 0 or high & 1))


def _significant(bits: int, precision: int) -> tuple[int, int]:
    """The `precision + 1` first digits of a positive double, or else -1, and its exponent."""
    if bits == 0:
        return 0, 0
    # The product with log10(2) is the exponent, or one less.
    exponent = ((bits >> 52) - 1023) * 78913 >> 18
    while 0 <= precision - exponent < len(_WHOLE_POWERS):
        digits = _scaled(bits, precision - exponent)
        if digits < _WHOLE_POWERS[precision + 1]:
            return digits, exponent
        exponent += 1
    return -1, 0


@native
def _print_floats(
    numbers: Floats,
    form: int,
    precision: int,
    width: int,
    zeros: int,
    left: Ints,
    out: Bytes,
    offsets: Ints,
) -> int:
    at = 0
    for index, number in enumerate(numbers):
        bits, places, has_exponent = bits_of_float(abs(number)), precision, form == ord("e")
        if form == ord("f"):
            fits = abs(number) < _EXACT_POWERS[18 - precision]
            digits, exponent = _scaled(bits, precision) if fits else -1, 0
        else:
            places = precision if has_exponent else max(precision - 1, 0)
            digits, exponent = _significant(bits, places)
        if form == ord("g"):
            has_exponent = not -4 <= exponent <= places
            places -= 0 if has_exponent else exponent
            while places and digits % 10 == 0:
                digits, places = digits // 10, places - 1
        left[index] = digits < 0
        if digits >= 0:
            negative = bits_of_float(number) < 0
            at = _print(out, at, negative, digits, places, width - 4 * has_exponent, zeros)
            if has_exponent:
                at = append_item(
                    out, append_item(out, at, ord("e")), _MINUS if exponent < 0 else _PLUS
                )
                at = _print(out, at, False, abs(exponent), 0, 2, True)
        offsets[index + 1] = at
    return at
