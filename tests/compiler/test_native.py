"""Native functions give what Python gives for the same source."""

import numpy as np
import pytest

from thinflow.compiler.native import native
from thinflow.compiler.native.operations import append, find_byte, read_word, wide_product

SQUARES = np.arange(8) ** 2


def _order(a, b):
    if a > b:
        return b, a
    return a, b


@native
def mixture(numbers, out, scale):
    total, weight = 0, 0.5
    for index, number in enumerate(numbers):
        if number in (3, 5) or not -40 < number <= 40:
            continue
        low, high = _order(number, index)
        while True:
            low += 7
            if low > high and low % 3 != 1:
                break
        for step in range(4, 0, -2):
            total += step * (low // 5 - (high >> 1) + number % 4 + SQUARES[index % 8])
        weight = weight * scale + (abs(number) if index & 1 else min(number, 2)) / 2
        out[index] = weight
        if total > 5000:
            return -index
    return total + int(weight)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
@pytest.mark.parametrize("count", [0, 1, 9, 200])
def test_control_flow_and_arithmetic_are_pythons(dtype, count):
    numbers = np.random.default_rng(count).integers(-50, 50, 2 * count).astype(dtype)[::2]
    out, expected = np.zeros(count), np.zeros(count)
    assert mixture(numbers, out, 0.75) == mixture.source(numbers.tolist(), expected, 0.75)
    np.testing.assert_array_equal(out, expected)


@native
def reach(text, index, start, stop, divisor):
    return text[index] + len(text[start:stop]) + read_word(text, start, 2) // divisor


@pytest.mark.parametrize(
    "arguments",
    [(4, 0, 1, 1), (-1, 0, 1, 1), (0, 2, 1, 1), (0, 0, 5, 1), (0, 3, 4, 1), (0, 0, 1, 0)],
)
def test_what_is_out_of_range_raises(arguments):
    assert reach(b"abcd", 3, 2, 4, 1) == ord("d") + 2 + int.from_bytes(b"cd", "little")
    with pytest.raises(IndexError, match="reach"):
        reach(b"abcd", *arguments)


@native
def swap_around_comma(text, out):
    comma = find_byte(text, ord(","), 0)
    if comma == len(text) or text[:comma] == b"keep":
        return append(out, 0, text)
    return append(out, append(out, append(out, 0, text[comma + 1 :]), b"; "), text[:comma])


def test_appending_measures_what_does_not_fit():
    out = np.zeros(8, np.uint8)
    assert swap_around_comma(b"ab,cde", out) == 7
    assert out.tobytes() == b"cde; ab\0"
    assert swap_around_comma(b"keep,it", out) == 7
    assert out.tobytes() == b"keep,it\0"
    assert swap_around_comma(b"longer than eight", out[:4]) == 17
    assert out.tobytes() == b"keep,it\0"


def test_wide_products_are_unsigned():
    @native
    def multiply(words):
        words[0], words[1] = wide_product(words[0], words[1])

    words = np.array([2**64 - 3, 2**63 + 5], np.uint64)
    multiply(words)
    assert tuple(words.tolist()) == divmod((2**64 - 3) * (2**63 + 5), 2**64)


def test_mistakes_in_the_source_name_their_line():
    @native
    def unset(flag):
        if flag:
            value = 1
        return value

    with pytest.raises(NameError, match="value is not set") as caught:
        unset(1)
    assert "test_native.py" in caught.value.__notes__[0]
