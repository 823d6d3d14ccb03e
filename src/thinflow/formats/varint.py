"""Unsigned integers of seven bits to a byte, lowest first."""

from __future__ import annotations


def encode(number: int) -> bytes:
    """The bytes of a number that is not negative."""
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def decode(content: bytes, position: int) -> tuple[int, int]:
    """The number at `position` and the position after it; `ValueError` if there is none."""
    number = shift = 0
    for byte in content[position : position + 10]:
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
        shift += 7
    raise ValueError("a number runs past its end")
