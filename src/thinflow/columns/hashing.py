"""TensorFlow's string hashes over columns. `thinflow.formats.hashes` has them for one string."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from thinflow.columns.strings import StringArray, Strings, is_bulk_text
from thinflow.compiler.native import Bytes, Ints, Texts, native
from thinflow.compiler.native.operations import (
    read_word,
    rotate_right,
    shift_right,
    unsigned_divmod,
)
from thinflow.formats import hashes
from thinflow.formats.hashes import K0, K1, K2, MURMUR, MURMUR_SEED

Pair = tuple[int, int]
State = tuple[int, int, int, Pair, Pair]


def _is_long_job(texts: StringArray) -> bool:
    """Python hashes two bytes in the time that it spends on a whole string in other ops."""
    return is_bulk_text(texts, 2, 2)


def _in_python(hash_of: Callable[[bytes], int], texts: StringArray, buckets: int) -> np.ndarray:
    words = map(hash_of, texts.ravel().tolist())
    if buckets:
        words = map(buckets.__rmod__, words)
    return np.fromiter(words, np.uint64, texts.size).reshape(texts.shape)


def _natively(loop: native, texts: StringArray, *settings: int) -> np.ndarray:
    column, words = Strings.of(texts), np.empty(texts.shape, np.uint64)
    loop(column.spans, *settings, words)
    return words


def fingerprints(texts: StringArray, buckets: int = 0) -> np.ndarray:
    """FarmHash's `Fingerprint64` of each string as `uint64`, modulo `buckets` unless that is 0."""
    if _is_long_job(texts):
        return _natively(_all_fingerprints, texts, buckets)
    return _in_python(hashes.fingerprint64, texts, buckets)


def murmur_hashes(texts: StringArray, buckets: int = 0) -> np.ndarray:
    """Like `fingerprints`, with MurmurHash64A and TensorFlow's seed."""
    if _is_long_job(texts):
        return _natively(_all_murmur_hashes, texts, buckets)
    return _in_python(hashes.hash64, texts, buckets)


def sip_hashes(key: tuple[int, ...], texts: StringArray, buckets: int = 0) -> np.ndarray:
    """Like `fingerprints`, with SipHash-2-4 under a key of two words."""
    if _is_long_job(texts):
        return _natively(_all_sip_hashes, texts, key[0], key[1], buckets)
    return _in_python(lambda text: hashes.siphash(key, text), texts, buckets)


def _bucket(word: int, buckets: int) -> int:
    return unsigned_divmod(word, buckets)[1] if buckets else word


@native
def _all_fingerprints(texts: Texts, buckets: int, words: Ints) -> None:
    for index, text in enumerate(texts):
        words[index] = _bucket(_fingerprint(text), buckets)


@native
def _all_murmur_hashes(texts: Texts, buckets: int, words: Ints) -> None:
    for index, text in enumerate(texts):
        state, whole = MURMUR_SEED ^ len(text) * MURMUR, len(text) & ~7
        for at in range(0, whole, 8):
            state = (state ^ _mix(read_word(text, at) * MURMUR) * MURMUR) * MURMUR
        if whole < len(text):
            state = (state ^ short_word(text[whole:])) * MURMUR
        words[index] = _bucket(_mix(_mix(state) * MURMUR), buckets)


@native
def _all_sip_hashes(texts: Texts, low: int, high: int, buckets: int, words: Ints) -> None:
    for index, text in enumerate(texts):
        a, b = low ^ 0x736F6D6570736575, high ^ 0x646F72616E646F6D
        c, d = low ^ 0x6C7967656E657261, high ^ 0x7465646279746573
        for at in range(0, len(text) + 1, 8):
            if at + 8 <= len(text):
                word = read_word(text, at)
            else:
                word = short_word(text[at:]) | len(text) << 56
            a, b, c, d = _two_sip_rounds(a, b, c, d ^ word)
            a ^= word
        a, b, c, d = _two_sip_rounds(a, b, c ^ 0xFF, d)
        a, b, c, d = _two_sip_rounds(a, b, c, d)
        words[index] = _bucket(a ^ b ^ c ^ d, buckets)


def short_word(text: Bytes) -> int:
    """The little-endian value of fewer than 8 bytes, from overlapping reads and no loop."""
    size = len(text)
    if size >= 4:
        return read_word(text, 0, 4) | read_word(text, size - 4, 4) << 8 * (size - 4)
    if size == 0:
        return 0
    return text[0] | text[size >> 1] << 8 * (size >> 1) | text[size - 1] << 8 * (size - 1)


def _sip_round(a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    a, c = a + b, c + d
    b, d = rotate_right(b, 51) ^ a, rotate_right(d, 48) ^ c
    a, c = rotate_right(a, 32) + d, c + b
    return a, rotate_right(b, 47) ^ c, rotate_right(c, 32), rotate_right(d, 43) ^ a


def _two_sip_rounds(a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    a, b, c, d = _sip_round(a, b, c, d)
    return _sip_round(a, b, c, d)


def _mix(word: int) -> int:
    return word ^ shift_right(word, 47)


def _fold(low: int, high: int, factor: int) -> int:
    return _mix((high ^ _mix((low ^ high) * factor)) * factor) * factor


def _fingerprint(text: Bytes) -> int:
    size = len(text)
    factor = K2 + 2 * size
    if size > 16:
        return _medium_fingerprint(text, factor) if size <= 64 else _long_fingerprint(text)
    if size >= 8:
        first, last = read_word(text, 0) + K2, read_word(text, size - 8)
        low = rotate_right(last, 37) * factor + first
        return _fold(low, (rotate_right(first, 25) + last) * factor, factor)
    if size >= 4:
        return _fold(size + (read_word(text, 0, 4) << 3), read_word(text, size - 4, 4), factor)
    if size == 0:
        return K2
    low, high = text[0] + (text[size >> 1] << 8), size + (text[size - 1] << 2)
    return _mix(low * K2 ^ high * K0) * K2


def _medium_fingerprint(text: Bytes, factor: int) -> int:
    size = len(text)
    first, second = read_word(text, 0) * (K1 if size <= 32 else K2), read_word(text, 8)
    last = read_word(text, size - 8) * factor
    spread = rotate_right(first + second, 43) + rotate_right(last, 30)
    spread += read_word(text, size - 16) * K2
    outer = _fold(spread, first + rotate_right(second + K2, 18) + last, factor)
    if size <= 32:
        return outer
    third, fourth = read_word(text, 16) * factor, read_word(text, 24)
    early = (spread + read_word(text, size - 32)) * factor
    late = (outer + read_word(text, size - 24)) * factor
    spread = rotate_right(third + fourth, 43) + rotate_right(early, 30) + late
    return _fold(spread, third + rotate_right(fourth + first, 18) + early, factor)


def _absorb_half(half: Bytes, low: int, high: int) -> Pair:
    start, last = low + read_word(half, 0), read_word(half, 24)
    middle = start + read_word(half, 8) + read_word(half, 16)
    return middle + last, rotate_right(high + start + last, 21) + rotate_right(middle, 44) + start


def _absorb(state: State, block: Bytes, factor: int, weight: int) -> State:
    x, y, z, v, w = state
    x = rotate_right(x + y + v[0] + read_word(block, 8), 37) * factor ^ w[1] * weight
    y = rotate_right(y + v[1] + read_word(block, 48), 42) * factor + v[0] * weight
    y += read_word(block, 40)
    z = rotate_right(z + w[0], 33) * factor
    front = _absorb_half(block[:32], v[1] * factor, x + w[0])
    return z, y, x, front, _absorb_half(block[32:], z + w[1], y + read_word(block, 16))


def _long_fingerprint(text: Bytes) -> int:
    size, seed = len(text), 81
    y = seed * K1 + 113
    state = seed * K2 + read_word(text, 0), y, _mix(y * K2 + 113) * K2, (0, 0), (0, 0)
    for at in range(0, size - 64, 64):
        state = _absorb(state, text[at : at + 64], K1, 1)
    x, y, z, v, w = state
    factor = K1 + ((z & 0xFF) << 1)
    extra = w[0] + ((size - 1) & 63)
    state = x, y, z, (v[0] + extra, v[1]), (2 * extra + v[0], w[1])
    x, y, z, v, w = _absorb(state, text[size - 64 :], factor, 9)
    low = _fold(v[0], w[0], factor) + _mix(y) * K0 + z
    return _fold(low, _fold(v[1], w[1], factor) + x, factor)
