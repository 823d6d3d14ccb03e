"""Where an index goes in a random permutation that is never stored.

A few rounds of the block cipher Simon permute all numbers of some bits. Applying it until the
result is small enough permutes the numbers up to a limit.
"""

from __future__ import annotations

import numpy as np

from thinflow.core import dtypes
from thinflow.core.registry import op
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape

_LEAST_HALF_BITS = 8
_KEY_CONSTANT, _KEY_SEQUENCE = 0xFFFFFFFC, 0x7369F885192C0EF5
_INDEX_TYPES = frozenset({dtypes.int32, dtypes.uint32, dtypes.int64, dtypes.uint64})


def _shuffled(index: int, key: list[int], limit: int, rounds: int) -> int:
    bits = max((limit.bit_length() + 1) // 2, _LEAST_HALF_BITS)
    mask = (1 << bits) - 1

    def turned(word: int, left: int) -> int:
        return (word << left | word >> (bits - left)) & mask

    keys = [word & mask for word in key]
    for step in range(rounds - 3):
        mixed = turned(keys[-1], bits - 3) ^ turned(keys[-1], bits - 4) ^ keys[-3]
        keys.append(mixed ^ (_KEY_CONSTANT & mask) ^ ((_KEY_SEQUENCE & mask) >> step & 1))
    while True:
        high, low = index >> bits, index & mask
        for word in keys:
            high, low = low, high ^ (turned(low, 1) & turned(low, 8)) ^ turned(low, 2) ^ word
        if (index := high << bits | low) <= limit:
            return index


@op(
    "RandomIndexShuffle",
    "index: dtype, seed: Tseed, max_index: dtype",
    "output: dtype",
    "rounds: int = 4",
    dtype=_INDEX_TYPES,
    Tseed=_INDEX_TYPES,
)
class RandomIndexShuffle:
    differentiable = False

    def shape(index: Tensor, seed: Tensor, max_index: Tensor) -> InferredShape:
        shapes = [index.shape, seed.shape[:-1], max_index.shape]
        if any(shape.rank is None for shape in shapes):
            return None
        shape = TensorShape([])
        for other in shapes:
            shape = other if shape.rank == 0 else shape.merge_with(other) if other.rank else shape
        return shape.with_rank_at_most(1)

    def kernel(index: Array, seed: Array, max_index: Array, *, rounds: int) -> Array:
        if rounds < 4 or rounds % 2 or seed.shape[-1:] != (3,):
            raise ValueError("rounds must be even and at least 4, and a seed must have 3 numbers")
        if (index < 0).any() or (index > max_index).any():
            raise ValueError("index must be between 0 and max_index")
        rows = np.broadcast(index, seed[..., 0], seed[..., 1], seed[..., 2], max_index)
        found = [
            _shuffled(int(i), list(map(int, key)), int(most), rounds) for i, *key, most in rows
        ]
        return np.array(found, index.dtype).reshape(rows.shape)
