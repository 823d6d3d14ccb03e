"""Where an index goes in a random permutation that is never stored.

A few rounds of the block cipher Simon permute all numbers of some bits. Applying it until the
result is small enough permutes the numbers up to a limit.
"""

from __future__ import annotations

import numpy as np

from thinflow.compiler.native import Ints, native
from thinflow.compiler.native.operations import shift_right, unsigned_less
from thinflow.core import dtypes
from thinflow.core.registry import op
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape

_LEAST_HALF_BITS = 8
_KEY_CONSTANT, _KEY_SEQUENCE = 0xFFFFFFFC, 0x7369F885192C0EF5
_INDEX_TYPES = frozenset({dtypes.int32, dtypes.uint32, dtypes.int64, dtypes.uint64})


def _turned(word: int, left: int, bits: int) -> int:
    return (word << left | word >> bits - left) & (1 << bits) - 1


@native
def _shuffle(rows: Ints, keys: Ints, found: Ints) -> None:
    """A row is an index, three words of a seed, a limit and its bits. Each round has a key."""
    for row in range(len(found)):
        index, limit = rows[6 * row], rows[6 * row + 4]
        bits = max((rows[6 * row + 5] + 1) // 2, _LEAST_HALF_BITS)
        mask = (1 << bits) - 1
        for step in range(3):
            keys[step] = rows[6 * row + 1 + step] & mask
        for step in range(len(keys) - 3):
            last = keys[step + 2]
            mixed = _turned(last, bits - 3, bits) ^ _turned(last, bits - 4, bits) ^ keys[step]
            keys[step + 3] = (
                mixed ^ _KEY_CONSTANT & mask ^ (_KEY_SEQUENCE & mask) >> min(step, 63) & 1
            )
        while shift_right(index, bits) <= mask:
            high, low = shift_right(index, bits), index & mask
            for key in keys:
                mixed = _turned(low, 1, bits) & _turned(low, 8, bits) ^ _turned(low, 2, bits)
                high, low = low, high ^ mixed ^ key
            index = high << bits | low
            if not unsigned_less(limit, index):
                break
        found[row] = index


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
        # These are TensorFlow's bits, one too few for a limit that rounds to a power of 4. It then
        # maps the last indices as it does the first. Here they stay, so that it is a permutation.
        bits = np.ceil(np.log2(np.maximum(max_index, 1).astype(np.float64)))
        columns = np.broadcast_arrays(index, *np.moveaxis(seed, -1, 0), max_index, bits)
        found = np.empty(columns[0].shape, index.dtype)
        rows = np.stack([column.astype(np.int64) for column in columns], -1)
        _shuffle(rows, np.empty(rounds, np.int64), found)
        return found
