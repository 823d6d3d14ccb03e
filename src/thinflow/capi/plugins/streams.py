"""One device of a `stream_executor.h` plug-in: its stream, its memory, and copies to and from it.

All work goes to one stream. So it runs in order, and memory can be used again once it is dropped.
"""

from __future__ import annotations

import collections
import math
import weakref

import numpy as np

from thinflow.capi import native_side as c
from thinflow.capi.native_side import ffi
from thinflow.capi.plugins.structs import Struct, new_struct
from thinflow.core.dtypes import DType
from thinflow.core.errors import ResourceExhaustedError

_GRAIN = 256
_IDLE_BYTES = 64 << 20


class Memory:
    """A block on a device, which goes back to its stream with the last reference."""

    def __init__(self, stream: Stream, block: Struct, size: int) -> None:
        self.block, self.size = block, size
        self.address = int(ffi.cast("uintptr_t", block.opaque))
        self.values: weakref.WeakSet[Stored] = weakref.WeakSet()
        """Those that it holds. With more than one, none may be changed in place."""
        weakref.finalize(self, stream.release, block, size).atexit = False


class Stream:
    """The queue of work and the allocator of one logical device."""

    def __init__(
        self, name: str, device: Struct, executor: Struct, pooled: bool, limit: int | None
    ) -> None:
        self.name, self._device, self._executor = name, device, executor
        self._pooled, self._limit = pooled, limit
        self._idle: dict[int, list[Struct]] = collections.defaultdict(list)
        self.bytes_in_use = self.peak_bytes = self._idle_bytes = 0
        made = ffi.new("SP_Stream*")
        self._call("create_stream", made)
        self.handle = made[0]

    def _call(self, name: str, *arguments: object) -> None:
        with c.checked_status() as status:
            getattr(self._executor, name)(self._device, *arguments, status)

    def wait(self) -> None:
        """Returns once all work so far is done, and raises any failure of it."""
        if self._executor.block_host_until_done:
            self._call("block_host_until_done", self.handle)
        else:
            self._call("create_event", event := ffi.new("SP_Event*"))
            try:
                self._call("record_event", self.handle, event[0])
                self._call("block_host_for_event", event[0])
            finally:
                self._executor.destroy_event(self._device, event[0])
        self._call("get_stream_status", self.handle)

    def allocate(self, wanted: int) -> Memory:
        # Sizes within an eighth of each other share their blocks.
        grain = max(_GRAIN, 1 << max(wanted.bit_length() - 4, 0))
        size = max(-(-wanted // grain), 1) * grain
        if self._limit is not None and self.bytes_in_use + size > self._limit:
            raise self._exhausted(wanted)
        try:
            block = self._idle[size].pop()
            self._idle_bytes -= size
        except IndexError:
            block = self._new_block(size)
        self.bytes_in_use += size
        self.peak_bytes = max(self.peak_bytes, self.bytes_in_use)
        return Memory(self, block, size)

    def _new_block(self, size: int) -> Struct:
        if self._idle_bytes > max(_IDLE_BYTES, self.peak_bytes):
            self._free_idle()
        for _ in range(2):
            block = new_struct("SP_DeviceMemoryBase")
            self._executor.allocate(self._device, size, 0, block)
            if block.opaque:
                return block
            self._free_idle()
        raise self._exhausted(size)

    def _exhausted(self, size: int) -> Exception:
        return ResourceExhaustedError.of(
            f"{self.name} is out of memory: {self.bytes_in_use} bytes are in use, and {size} more "
            "are needed."
        )

    def release(self, block: Struct, size: int) -> None:
        """A finalizer calls this at any moment, so it takes no lock."""
        self.bytes_in_use -= size
        if self._pooled:
            self._idle[size].append(block)
            self._idle_bytes += size
        else:  # The plug-in has an allocator of its own, which knows of its streams.
            self._executor.deallocate(self._device, block)

    def _free_idle(self) -> None:
        idle, self._idle, self._idle_bytes = self._idle, collections.defaultdict(list), 0
        self.wait()
        for blocks in list(idle.values()):
            while blocks:
                self._executor.deallocate(self._device, blocks.pop())

    def upload(self, array: np.ndarray, dtype: DType) -> Stored:
        array = np.asarray(array, order="C")
        value = Stored(self, self.allocate(array.nbytes), array.shape, dtype)
        self._copy("memcpy_htod", value.memory.block, _start_of(array), array.nbytes)
        return value

    def download(self, value: Stored) -> np.ndarray:
        array = np.empty(value.shape, value.dtype.numpy)
        self._copy("memcpy_dtoh", _start_of(array), value.memory.block, array.nbytes)
        return array

    def duplicate(self, value: Stored) -> Stored:
        if not self._executor.memcpy_dtod or not value.size:
            return self.upload(value.array(), value.dtype)
        copy = Stored(self, self.allocate(value.size), value.shape, value.dtype)
        self._call("memcpy_dtod", self.handle, copy.memory.block, value.memory.block, value.size)
        return copy

    def _copy(self, direction: str, target: Struct, source: Struct, size: int) -> None:
        if size:
            self._call(direction, self.handle, target, source, size)
            self.wait()


def _start_of(array: np.ndarray) -> Struct:
    return ffi.cast("void*", array.ctypes.data)


class Stored:
    """A value on a device. Its copy in main memory is made when it is first read."""

    def __init__(
        self, stream: Stream, memory: Memory, shape: tuple[int, ...], dtype: DType
    ) -> None:
        self.stream, self.memory, self.shape, self.dtype = stream, memory, shape, dtype
        self.size = math.prod(shape) * dtype.size
        self._array: np.ndarray | None = None
        memory.values.add(self)

    def array(self) -> np.ndarray:
        if self._array is None:
            self._array = self.stream.download(self)
        return self._array

    def shaped(self, shape: tuple[int, ...]) -> Stored:
        """Another value in the same memory."""
        return Stored(self.stream, self.memory, shape, self.dtype)
