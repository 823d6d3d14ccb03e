"""Memory for results and arenas: aligned to cache lines, and used again to avoid page faults."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import sys
import threading

import numpy as np

from thinflow.core.ownership import Block, first_unused

ALIGNMENT = 64
POOLED_FROM_BYTES = 4096
_MOST_POOLED_BYTES = 512 << 20
_MOST_BLOCKS_OF_A_SIZE = 16
# Blocks and arenas from these sizes are given back once this many calls have had no use for them.
_LARGE_BLOCK_BYTES, _LARGE_ARENA_WORDS, _PATIENCE = 1 << 20, 1 << 21, 256
# They also go back after this long without any call.
_IDLE_SECONDS = 3.0

POISONED = os.environ.get("THINFLOW_POISON", "0") != "0"
"""Whether memory starts as NaN and -1, so that a read of what nothing wrote shows."""

_pool: dict[int, list[Block]] = {}
arenas: list[np.ndarray] = []
"""Those not in use. All programs share them, so there is one for each concurrent caller."""
watched: dict[int, int] = {-1: sys.maxsize} if POISONED else {}
"""When each large size was last needed, with 0 for arenas. While it is empty, none is counted."""
_calls = itertools.count(1)
_now = 0
_timer: threading.Timer | None = None


def _block(size: int) -> Block:
    """A block is free again once only the pool refers to it."""
    shift = size.bit_length() - 3
    size = (size - 1 >> shift) + 1 << shift
    if size >= _LARGE_BLOCK_BYTES:
        watched[size] = _now
    blocks = _pool.get(size)
    if blocks is None:
        blocks = _pool[size] = []
    block = first_unused(blocks)
    if block is None:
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


def allocate(shape: tuple[int, ...], dtype: np.dtype, aligned: bool = False) -> np.ndarray:
    """An array with no particular content. A small one is `aligned` only if that is asked."""
    size = math.prod(shape) * dtype.itemsize
    if size >= sys.maxsize // 2:
        raise MemoryError(f"an array of shape {list(shape)} would take {size} bytes")
    if size < POOLED_FROM_BYTES and not aligned:
        array = np.empty(shape, dtype)
    else:
        block = _block(max(size, ALIGNMENT))
        array = np.ndarray(shape, dtype, block, block.skip)
    if POISONED:
        array.reshape(-1).view(np.uint8).fill(255)
    return array


def forget(array: np.ndarray) -> None:
    """Has an array's memory go back to the system with it, and not to the pool."""
    block = array.base
    if isinstance(block, Block) and (blocks := _pool.get(len(block) - ALIGNMENT)):
        blocks[:] = [other for other in blocks if other is not block]


def release() -> None:
    """Gives the memory that is kept for later calls back to the system."""
    _pool.clear()
    arenas.clear()


def _give_back_idle() -> None:
    for size, needed in list(watched.items()):
        if _now - needed >= _PATIENCE:
            watched.pop(size, None)
            _pool.pop(size, None) if size else arenas.clear()


def _release_when_idle(seen: int | None) -> None:
    """`seen` is the last call as of a while ago. One that is still running has the arena."""
    global _timer
    if seen == _now and arenas:
        release()
    elif 0 in watched:
        _timer = threading.Timer(_IDLE_SECONDS, _release_when_idle, [_now])
        _timer.daemon = True
        with contextlib.suppress(RuntimeError):  # No thread can start while Python exits.
            _timer.start()


def take_arena(words: int) -> np.ndarray:
    """An arena of at least this size, to be appended to `arenas` after the call."""
    global _now
    if watched:
        _now = next(_calls)
        if not _now % _PATIENCE:
            _give_back_idle()
    try:
        arena = arenas.pop()
    except IndexError:
        arena = None
    if arena is None or len(arena) < words:
        del arena
        arena = _new_arena(words)
    if len(arena) >= _LARGE_ARENA_WORDS and (4 * words >= len(arena) or 0 not in watched):
        watched[0] = _now
        if _timer is None or not _timer.is_alive():
            _release_when_idle(None)
    if POISONED:
        arena[ALIGNMENT // 8 : words] = -1
    return arena


def _new_arena(words: int) -> np.ndarray:
    """A little larger than asked, so that slowly growing sizes do not each need a new one."""
    memory = np.empty(words + words // 8 + ALIGNMENT, np.int64)
    arena = memory[-memory.ctypes.data % ALIGNMENT // 8 :]
    arena[: ALIGNMENT // 8] = 0
    return arena
