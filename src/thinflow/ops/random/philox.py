"""The Philox 4x32-10 generator in NumPy, and TensorFlow's ways of making numbers from its words.

A generator is a 64-bit key and a 128-bit counter, both Python ints. Each value of the counter gives
a block of four 32-bit words.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from thinflow.core.types import Array

MASK_64 = (1 << 64) - 1
SCRAMBLING_KEY = 0x02461E29_3EC8F720
SMALLEST_FOR_LOG = 1e-7
_MASK_32 = (1 << 32) - 1
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10
# The working arrays for this many blocks stay in the second-level cache.
_CHUNK = 1 << 13
# Up to this many blocks, Python's integers are quicker than NumPy's calls.
_FEW = 6
# A native loop gives the same words far sooner. It is loaded once the calls have cost as much.
_CALLS_WORTH_COMPILING = 300
_calls = itertools.count()


class Philox(NamedTuple):
    """A position in one of Philox's streams."""

    key: int
    counter: int

    @classmethod
    def from_seeds(cls, seed: int, seed2: int) -> Philox:
        """The stream of a stateful op, or of a dataset, with these two seeds."""
        return cls(seed & MASK_64, (seed2 & MASK_64) << 64)

    @classmethod
    def from_stateless_seed(cls, seed: Array) -> Philox:
        """The stream of a stateless op. Its seeds are scrambled, so that near ones are as good."""
        low, high = (int(part) & MASK_64 for part in seed)
        a, b, c, d = _block(SCRAMBLING_KEY, high << 64 | low)
        return cls(b << 32 | a, (d << 32 | c) << 64)

    @classmethod
    def from_state(cls, state: np.ndarray) -> Philox:
        """Reads the counter's low and high halves and the key, the layout of state variables."""
        low, high, key = (part & MASK_64 for part in state[:3].tolist())
        return cls(key, high << 64 | low)

    def state(self) -> np.ndarray:
        return np.array([self.counter & MASK_64, self.counter >> 64, self.key], np.uint64)

    def skip(self, blocks: int) -> Philox:
        return Philox(self.key, (self.counter + blocks) % (1 << 128))

    def blocks_at(self, offsets: np.ndarray) -> np.ndarray:
        """A row of four words for each offset from the counter."""
        if next(_calls) > _CALLS_WORTH_COMPILING:
            from thinflow.ops.random.native_blocks import fill_blocks

            words = np.empty((len(offsets), 4), np.uint32)
            fill_blocks(words, self.state(), offsets.astype(np.uint64, copy=False))
            return words
        if len(offsets) <= _FEW:
            rows = [_block(self.key, self.counter + offset) for offset in offsets.tolist()]
            return np.array(rows, np.uint32).reshape(-1, 4)
        words = np.empty((len(offsets), 4), np.uint32)
        for start in range(0, len(offsets), _CHUNK):
            self._fill(offsets[start : start + _CHUNK], words[start : start + _CHUNK])
        return words

    def blocks(self, count: int) -> np.ndarray:
        return self.blocks_at(np.arange(count, dtype=np.uint64))

    def words(self, count: int) -> np.ndarray:
        """The first `count` words."""
        return self.blocks(-(-count // 4)).ravel()[:count]

    def each_word(self) -> Iterator[int]:
        """All the words, one at a time. TensorFlow draws an index below `n` as `word % n`."""
        position, count = self, 4
        while True:
            yield from position.blocks(count).ravel().tolist()
            position, count = position.skip(count), min(count * 8, _CHUNK)

    def _fill(self, offsets: np.ndarray, words: np.ndarray) -> None:
        offsets = offsets.astype(np.uint64, copy=False)
        low = offsets + np.uint64(self.counter & MASK_64)
        high = (low < offsets) + np.uint64(self.counter >> 64)
        # Words 0 and 2 are multiplied and words 1 and 3 mixed in, so each pair is one array.
        mixed = np.stack([low, high])
        multiplied = mixed & _MASK_32
        mixed >>= 32
        multipliers = np.array(_MULTIPLIERS, np.uint64)[:, None]
        products = np.empty_like(mixed)
        for keys in np.array(_round_keys(self.key), np.uint64)[:, :, None]:
            np.multiply(multiplied, multipliers, out=products)
            np.right_shift(products[::-1], 32, out=multiplied)
            multiplied ^= mixed
            multiplied ^= keys
            np.bitwise_and(products[::-1], _MASK_32, out=mixed)
        words[:, 0], words[:, 2] = multiplied
        words[:, 1], words[:, 3] = mixed


def _round_keys(key: int) -> list[tuple[int, int]]:
    low, high = key & _MASK_32, key >> 32
    return [
        ((low + step * _KEY_STEPS[0]) & _MASK_32, (high + step * _KEY_STEPS[1]) & _MASK_32)
        for step in range(_ROUNDS)
    ]


def _block(key: int, counter: int) -> tuple[int, int, int, int]:
    a, b, c, d = (counter >> shift & _MASK_32 for shift in (0, 32, 64, 96))
    for low, high in _round_keys(key):
        a, c = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = c >> 32 ^ b ^ low, c & _MASK_32, a >> 32 ^ d ^ high, a & _MASK_32
    return a, b, c, d


def mantissa_bits(dtype: np.dtype | type) -> int:
    return {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}[np.dtype(dtype).name]


def uniform(words: np.ndarray, dtype: np.dtype | type) -> np.ndarray:
    """Floats in [0, 1) from the low bits of each word, or of each two words for float64."""
    bits = mantissa_bits(dtype)
    if bits > 32:
        whole = (words[..., ::2] & 0xFFFFF).astype(np.uint64) << 32 | words[..., 1::2]
        return whole * 2.0**-bits
    scaled = (words & (1 << bits) - 1).view(np.int32).astype(np.float32) * np.float32(2.0**-bits)
    return scaled.astype(dtype, copy=False)


def normal(words: np.ndarray, dtype: np.dtype | type) -> np.ndarray:
    """Standard normal floats, two from each two uniform ones, by Box and Muller's transform."""
    wide = np.float64 if dtype == np.float64 else np.float32
    values = uniform(words, wide)
    radius = np.sqrt(-2 * np.log(np.maximum(values[..., ::2], wide(SMALLEST_FOR_LOG))))
    angle = (values[..., 1::2].astype(np.float64) * (2 * math.pi)).astype(wide)
    values[..., ::2], values[..., 1::2] = np.sin(angle) * radius, np.cos(angle) * radius
    return values.astype(dtype, copy=False)


def integers(words: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Integers of 32 or 64 bits with every value equally likely."""
    return words.view(dtype)


def per_block(dtype: np.dtype | type) -> int:
    """How many numbers a block gives."""
    return 2 if np.dtype(dtype).itemsize == 8 else 4


def sample(
    generator: Philox, count: int, convert: Callable[..., np.ndarray], dtype: np.dtype | type
) -> np.ndarray:
    """The first `count` numbers that `uniform`, `normal` or `integers` makes of a stream."""
    width = per_block(dtype)
    values = np.empty((-(-count // width), width), dtype)
    for start in range(0, len(values), _CHUNK):
        part = values[start : start + _CHUNK]
        part[...] = convert(generator.skip(start).blocks(len(part)), dtype)
    return values.ravel()[:count]


def permutation(generator: Philox, size: int) -> np.ndarray:
    """The order in which TensorFlow's Fisher-Yates shuffle leaves `size` items."""
    steps = np.arange(max(size - 1, 0))
    order = list(range(size))
    for here, there in enumerate((steps + generator.words(len(steps)) % (size - steps)).tolist()):
        order[here], order[there] = order[there], order[here]
    return np.array(order, np.int64)
