"""One device of a `stream_executor.h` plug-in: its memory, and copies to and from it.

As in TensorFlow, kernels go to one stream, and each direction of copying has another. A copy waits
for the kernels before it, and later kernels wait for it. So memory can be used again once dropped.
"""

from __future__ import annotations

import collections
import math
import weakref

import numpy as np

from thinflow.capi.native_side import ffi
from thinflow.capi.plugins.queues import Queue, Uploads, start_of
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
    """The queues of work and the allocator of one logical device."""

    def __init__(
        self, name: str, device: Struct, executor: Struct, pooled: bool, limit: int | None
    ) -> None:
        self.name, self._device, self._executor = name, device, executor
        self._pooled, self._limit = pooled, limit
        self._idle: dict[int, list[Struct]] = collections.defaultdict(list)
        self.bytes_in_use = self.peak_bytes = self._idle_bytes = 0
        self._queues = [Queue(device, executor) for _ in range(4)]
        self._kernels, inward, self._outward, self._across = self._queues
        self._uploads = Uploads(inward, self._kernels)
        self.handle = self._kernels.handle

    def wait(self) -> None:
        """Returns once all work so far is done, and raises any failure of it."""
        for queue in self._queues:
            queue.wait()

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
        """It returns before the copy has arrived."""
        value = Stored(self, self.allocate(array.nbytes), array.shape, dtype)
        if value.size:
            # An allocator of the plug-in's may not know that a copy is under way.
            kept = None if self._pooled else value.memory
            self._uploads.start(value.memory.block, np.asarray(array, order="C"), kept)
        return value

    def download(self, value: Stored) -> np.ndarray:
        array = np.empty(value.shape, value.dtype.numpy)
        if value.size:
            self._outward.follow(self._kernels)
            self._outward.add("memcpy_dtoh", start_of(array), value.memory.block, value.size)
            self._outward.wait()
            self._kernels.raise_failure()
        return array

    def duplicate(self, value: Stored) -> Stored:
        """A copy here of a value of any plug-in's device."""
        source = value.stream
        if source._executor is not self._executor or not self._executor.memcpy_dtod:
            return self.upload(value.array(), value.dtype)
        copy = Stored(self, self.allocate(value.size), value.shape, value.dtype)
        blocks = copy.memory.block, value.memory.block
        if value.size and source is self:
            self._kernels.add("memcpy_dtod", *blocks, value.size)
        elif value.size:
            source._across.follow(source._kernels)
            source._across.follow(self._kernels)
            source._across.add("memcpy_dtod", *blocks, value.size)
            source._across.wait()  # An event of one device need not be usable on another.
        return copy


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
