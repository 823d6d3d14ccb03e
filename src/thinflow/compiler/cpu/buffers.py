"""Memory for results and arenas: aligned to cache lines, and used again to avoid page faults."""

from __future__ import annotations

import math
import sys

import numpy as np

ALIGNMENT = 64
POOLED_FROM_BYTES = 4096
_MOST_POOLED_BYTES = 512 << 20
_MOST_BLOCKS_OF_A_SIZE = 16


class Block(np.ndarray):
    """Being a subclass keeps NumPy from skipping the array made on it, as the base of a view.

    So that array's reference count tells whether anything else can see its memory.
    """

    skip: int
    has_one_view = True


_pool: dict[int, list[Block]] = {}


def _count_when_free() -> int:
    for block in [object()]:
        return sys.getrefcount(block)
    raise AssertionError


_FREE = _count_when_free()


def _block(size: int) -> Block:
    """A block is free again once only the pool refers to it."""
    shift = size.bit_length() - 3
    size = (size - 1 >> shift) + 1 << shift
    blocks = _pool.get(size)
    if blocks is None:
        blocks = _pool[size] = []
    for block in blocks:
        if sys.getrefcount(block) == _FREE:
            return block
    block = Block((size + ALIGNMENT,), np.uint8)
    block.skip = -block.ctypes.data % ALIGNMENT
    blocks.insert(0, block)
    del blocks[_MOST_BLOCKS_OF_A_SIZE:]
    _trim(size)
    return block


def _trim(newest: int) -> None:
    _pool[newest] = _pool.pop(newest, [])
    room = _MOST_POOLED_BYTES
    for size, blocks in reversed(list(_pool.items())):
        del blocks[room // size :]
        room -= size * len(blocks)
        if not blocks:
            _pool.pop(size, None)


def allocate(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if size < POOLED_FROM_BYTES:
        return np.empty(shape, dtype)
    if size >= sys.maxsize // 2:
        raise MemoryError(f"an array of shape {list(shape)} would take {size} bytes")
    block = _block(size)
    return np.ndarray(shape, dtype, block, block.skip)


def release() -> None:
    """Gives the memory that is kept for later calls back to the system."""
    _pool.clear()
    arenas.clear()


arenas: list[np.ndarray] = []
"""Those not in use. All programs share them, so there is one for each concurrent caller."""


def new_arena(size: int) -> np.ndarray:
    """A little larger than asked, so that slowly growing sizes do not each need a new one."""
    memory = np.empty(size // 8 + size // 64 + ALIGNMENT, np.int64)
    arena = memory[-memory.ctypes.data % ALIGNMENT // 8 :]
    arena[0] = 0
    return arena
