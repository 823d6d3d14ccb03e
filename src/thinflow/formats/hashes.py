"""The 64-bit hashes that saved vocabularies, crosses and fingerprints depend on, bit for bit."""

from __future__ import annotations

import functools
import struct
from typing import Any

MASK = 2**64 - 1
K0, K1, K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
MURMUR = 0xC6A4A7935BD1E995
MURMUR_SEED = 0xDECAFCAFFE
_TWO_WORDS = struct.Struct("<2Q").unpack_from
_EIGHT_WORDS = struct.Struct("<8Q").unpack_from


def _rotate(word: int, bits: int) -> int:
    """Rotates the low 64 bits to the right."""
    word &= MASK
    return (word >> bits | word << (64 - bits)) & MASK


def _mix(word: Any) -> Any:
    word = word & MASK
    return word ^ word >> 47


def _fold(low: int, high: int, factor: int) -> int:
    return _mix((high ^ _mix((low ^ high) * factor)) * factor) * factor & MASK


def fingerprint64(content: bytes) -> int:
    """FarmHash's `Fingerprint64`."""
    return _short_fingerprint(content) if len(content) <= 64 else _long_fingerprint(content)


# Words repeat, and looking one up takes a twentieth of the time that hashing it does.
@functools.lru_cache(maxsize=1 << 15)
def _short_fingerprint(content: bytes) -> int:
    size = len(content)
    factor = K2 + 2 * size
    if size == 0:
        return K2
    if size < 4:
        low, high = content[0] + (content[size >> 1] << 8), size + (content[-1] << 2)
        return _mix(low * K2 ^ high * K0) * K2 & MASK
    if size < 8:
        first, last = int.from_bytes(content[:4], "little"), int.from_bytes(content[-4:], "little")
        return _fold(size + (first << 3), last, factor)
    if size <= 16:
        first = int.from_bytes(content[:8], "little") + K2
        last = int.from_bytes(content[-8:], "little")
        return _fold(
            _rotate(last, 37) * factor + first, (_rotate(first, 25) + last) * factor, factor
        )
    first, second = _TWO_WORDS(content)
    before_last, last = _TWO_WORDS(content, size - 16)
    first *= K1 if size <= 32 else K2
    last *= factor
    spread = _rotate(first + second, 43) + _rotate(last, 30) + before_last * K2
    outer = _fold(spread, first + _rotate(second + K2, 18) + last, factor)
    if size <= 32:
        return outer
    third, fourth = _TWO_WORDS(content, 16)
    early, late = _TWO_WORDS(content, size - 32)
    third, early, late = third * factor, (spread + early) * factor, (outer + late) * factor
    spread = _rotate(third + fourth, 43) + _rotate(early, 30) + late
    return _fold(spread, third + _rotate(fourth + first, 18) + early, factor)


def _absorb_half(words: tuple[int, ...], low: int, high: int) -> tuple[int, int]:
    start = low + words[0]
    middle = start + words[1] + words[2]
    high = _rotate(high + start + words[3], 21) + _rotate(middle, 44) + start
    return (middle + words[3]) & MASK, high & MASK


def _absorb(
    state: tuple[int, ...], words: tuple[int, ...], factor: int, weight: int
) -> tuple[int, ...]:
    x, y, z, v0, v1, w0, w1 = state
    x = (_rotate(x + y + v0 + words[1], 37) * factor ^ w1 * weight) & MASK
    y = (_rotate(y + v1 + words[6], 42) * factor + v0 * weight + words[5]) & MASK
    z = _rotate(z + w0, 33) * factor & MASK
    front = _absorb_half(words[:4], v1 * factor, x + w0)
    return z, y, x, *front, *_absorb_half(words[4:], z + w1, y + words[2])


def _long_fingerprint(content: bytes) -> int:
    size, seed = len(content), 81
    y = seed * K1 + 113
    x = seed * K2 + int.from_bytes(content[:8], "little")
    state: tuple[int, ...] = (x, y, _mix(y * K2 + 113) * K2, 0, 0, 0, 0)
    for start in range(0, size - 64, 64):
        state = _absorb(state, _EIGHT_WORDS(content, start), K1, 1)
    x, y, z, v0, v1, w0, w1 = state
    factor = K1 + ((z & 0xFF) << 1)
    w0 += (size - 1) & 63
    v0 += w0
    state = x, y, z, v0, v1, w0 + v0, w1
    x, y, z, v0, v1, w0, w1 = _absorb(state, _EIGHT_WORDS(content, size - 64), factor, 9)
    return _fold(_fold(v0, w0, factor) + _mix(y) * K0 + z, _fold(v1, w1, factor) + x, factor)


def fingerprint_cat64(first: Any, second: Any) -> Any:
    """One fingerprint from two. They are Python integers or `uint64` arrays."""
    mixed = (first ^ MURMUR ^ _mix(second * MURMUR) * MURMUR) * MURMUR
    return _mix(_mix(mixed) * MURMUR)


def hash64(content: bytes) -> int:
    """MurmurHash64A with TensorFlow's seed."""
    whole = len(content) // 8
    state = MURMUR_SEED ^ len(content) * MURMUR
    for word in struct.unpack_from(f"<{whole}Q", content):
        state = (state ^ _mix(word * MURMUR) * MURMUR) * MURMUR & MASK
    if tail := content[8 * whole :]:
        state = (state ^ int.from_bytes(tail, "little")) * MURMUR
    return _mix(_mix(state) * MURMUR)


def hash64_combine(first: Any, second: Any) -> Any:
    """One `hash64` from two. They are Python integers or `uint64` arrays."""
    return (first ^ (second + 0x9E3779B97F4A7800 + (first << 10) + (first >> 4))) & MASK


def _sip_rounds(count: int, a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    for _ in range(count):
        a, c = (a + b) & MASK, (c + d) & MASK
        b, d = _rotate(b, 51) ^ a, _rotate(d, 48) ^ c
        a, c = (_rotate(a, 32) + d) & MASK, (c + b) & MASK
        b, d = _rotate(b, 47) ^ c, _rotate(d, 43) ^ a
        c = _rotate(c, 32)
    return a, b, c, d


def siphash(key: tuple[int, ...], content: bytes) -> int:
    """SipHash-2-4 under a key of two words."""
    low, high = key[0] & MASK, key[1] & MASK
    a, b = low ^ 0x736F6D6570736575, high ^ 0x646F72616E646F6D
    c, d = low ^ 0x6C7967656E657261, high ^ 0x7465646279746573
    padded = content + bytes(7 - len(content) % 8) + bytes([len(content) & 0xFF])
    for (word,) in struct.iter_unpack("<Q", padded):
        a, b, c, d = _sip_rounds(2, a, b, c, d ^ word)
        a ^= word
    a, b, c, d = _sip_rounds(4, a, b, c ^ 0xFF, d)
    return a ^ b ^ c ^ d
