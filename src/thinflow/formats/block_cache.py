"""Reads of remote objects, through a cache of blocks with one bound for the process.

`GCS_READ_CACHE_BLOCK_SIZE_MB` sets the size of a block and `GCS_READ_CACHE_MAX_SIZE_MB` the bound.
An open file always keeps the block that it is in, even where the bound is zero.
"""

from __future__ import annotations

import errno
import io
import os
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, BinaryIO

from thinflow.core.errors import InvalidArgumentError
from thinflow.core.locks import new_lock

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_BLOCK_MEGABYTES = 16
_MAX_MEGABYTES = 128
_MAX_BLOCKS = 4096
_BUFFER_SIZE = 64 << 10

Fetch = Callable[[int, int], tuple[int, bytes]]
"""Takes the start and end of a range, and gives bytes that cover it, after their own start."""


class _Recent:
    """The blocks that were used last, each with the place in its object where it starts."""

    def __init__(self) -> None:
        self._blocks: OrderedDict[Hashable, tuple[int, bytes]] = OrderedDict()
        self._lock = new_lock(fork_waits=True)
        self.held = 0

    def find(self, key: Hashable) -> tuple[int, bytes] | None:
        with self._lock:
            if key in self._blocks:
                self._blocks.move_to_end(key)
            return self._blocks.get(key)

    def add(self, key: Hashable, block: tuple[int, bytes], bound: int) -> None:
        with self._lock:
            if key not in self._blocks and len(block[1]) <= bound:
                self._blocks[key] = block
                self.held += len(block[1])
            while self.held > bound or len(self._blocks) > _MAX_BLOCKS:
                self.held -= len(self._blocks.popitem(last=False)[1][1])


RECENT = _Recent()


def _setting(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal():
        raise InvalidArgumentError.of(f"{name} must be a whole number of megabytes, not {text!r}.")
    return int(text) << 20


class _CachedFile(io.RawIOBase):
    def __init__(self, version: Hashable | None, size: int, fetch: Fetch) -> None:
        self._size, self._fetch = size, fetch
        self._position, self._block = 0, (0, b"")
        block_size = _setting("GCS_READ_CACHE_BLOCK_SIZE_MB", _BLOCK_MEGABYTES)
        self._bound = _setting("GCS_READ_CACHE_MAX_SIZE_MB", _MAX_MEGABYTES)
        self._version = version if block_size and self._bound else None
        self._block_size = block_size or 1 << 20

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "A position cannot be negative")
        self._position = position
        return position

    def _block_here(self) -> tuple[int, bytes]:
        start = self._position - self._position % self._block_size
        end = min(start + self._block_size, self._size)
        if self._version is None:
            return self._fetch(start, end)
        block = RECENT.find((self._version, start, end)) or self._fetch(start, end)
        RECENT.add((self._version, start, end), block, self._bound)
        return block

    def _rest_of_block(self) -> memoryview:
        if not 0 <= self._position - self._block[0] < len(self._block[1]):
            self._block = self._block_here()
        return memoryview(self._block[1])[self._position - self._block[0] :]

    def readinto(self, buffer: WriteableBuffer) -> int:
        if self._position >= self._size:
            return 0
        space = memoryview(buffer)
        content = self._rest_of_block()[: len(space)]
        space[: len(content)] = content
        self._position += len(content)
        return len(content)

    def readall(self) -> bytes:
        content = io.BytesIO()
        while self._position < self._size:
            self._position += content.write(self._rest_of_block())
        return content.getvalue()

    def close(self) -> None:
        self._block = 0, b""
        super().close()


def open_cached(version: Hashable | None, size: int, fetch: Fetch) -> BinaryIO:
    """A reader of an object, which shares its blocks with all others of the same `version`."""
    return io.BufferedReader(_CachedFile(version, size, fetch), _BUFFER_SIZE)
