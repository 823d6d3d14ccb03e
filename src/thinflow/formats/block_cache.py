"""Reads of remote objects, through fsspec's block caches under one bound for the process.

`GCS_READ_CACHE_BLOCK_SIZE_MB` sets the size of a block and `GCS_READ_CACHE_MAX_SIZE_MB` the bound.
An open file always keeps the block that it is in, even where the bound is zero.
"""

from __future__ import annotations

import io
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, BinaryIO

from thinflow.core.errors import InvalidArgumentError

_BLOCK_MEGABYTES = 16
_MAX_MEGABYTES = 128
_MAX_OBJECTS = 256
_BUFFER_SIZE = 64 << 10

Fetch = Callable[[int, int], bytes]

_LOCK = threading.Lock()
_RECENT: OrderedDict[Hashable, _Blocks] = OrderedDict()


def _setting(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal():
        raise InvalidArgumentError.of(f"{name} must be a whole number of megabytes, not {text!r}.")
    return int(text) << 20


class _Blocks:
    """The cached blocks of one version of one object."""

    def __init__(self, size: int, fetch: Fetch, block_size: int, bound: int) -> None:
        from fsspec.caching import BlockCache

        self.size, self.block_size, self.bound = size, block_size, bound
        self._cache = BlockCache(block_size, fetch, size, max(bound // block_size, 1))
        self._lock = threading.Lock()

    def block(self, number: int) -> bytes:
        with self._lock:
            return self._cache._fetch_block_cached(number)

    def held(self) -> int:
        return min(self._cache.cache_info().currsize * self.block_size, self.size)

    def clear(self) -> None:
        self._cache._fetch_block_cached.cache_clear()


def _note_use(key: Hashable, blocks: _Blocks) -> None:
    """Makes an object the most recent, and empties the least recent until the rest fit."""
    with _LOCK:
        _RECENT[key] = blocks
        _RECENT.move_to_end(key)
        held = sum(each.held() for each in _RECENT.values())
        while _RECENT and (held > blocks.bound or len(_RECENT) > _MAX_OBJECTS):
            _, oldest = _RECENT.popitem(last=False)
            held -= oldest.held()
            oldest.clear()


class _CachedFile(io.RawIOBase):
    def __init__(self, key: Hashable | None, blocks: _Blocks) -> None:
        self._key, self._blocks = key, blocks
        self._position = 0
        self._number, self._block = -1, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._blocks.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._blocks.size:
            return 0
        number, start = divmod(self._position, self._blocks.block_size)
        if number != self._number:
            self._number, self._block = number, self._blocks.block(number)
            if self._key is not None:
                _note_use(self._key, self._blocks)
        content = memoryview(self._block)[start : start + len(buffer)]
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def close(self) -> None:
        self._block = b""
        if self._key is None:
            self._blocks.clear()
        super().close()


def open_cached(version: Hashable | None, size: int, fetch: Fetch) -> BinaryIO:
    """A reader of an object, which shares its blocks with all others of the same `version`."""
    block_size = _setting("GCS_READ_CACHE_BLOCK_SIZE_MB", _BLOCK_MEGABYTES)
    bound = _setting("GCS_READ_CACHE_MAX_SIZE_MB", _MAX_MEGABYTES)
    if not block_size or version is None:
        block_size, bound = block_size or 1 << 20, 0
    key = (version, block_size, bound) if bound else None
    with _LOCK:
        blocks = _RECENT.get(key) or _Blocks(size, fetch, block_size, bound)
        if key is not None:
            _RECENT[key] = blocks
    return io.BufferedReader(_CachedFile(key, blocks), _BUFFER_SIZE)
