"""The streams and events of a `stream_executor.h` plug-in, and copies that nobody waits for."""

from __future__ import annotations

import collections
from typing import NamedTuple

import numpy as np

from thinflow.capi import native_side as c
from thinflow.capi.native_side import ffi
from thinflow.capi.plugins.structs import Struct
from thinflow.core.errors import InternalError
from thinflow.core.locks import new_lock

_PENDING, _COMPLETE = 2, 3
"""Two values of `SE_EventStatus`. The others are failures."""
# Memory that a device reads by itself cannot be paged out, so little of it is taken.
_MOST_STAGED_BYTES = 64 << 20
_LEAST_STAGED_BYTES = 4096


def start_of(array: np.ndarray) -> Struct:
    """The address of an array's first element."""
    return ffi.cast("void*", array.ctypes.data)


class Queue:
    """One `SP_Stream`, whose work is done in order."""

    def __init__(self, device: Struct, executor: Struct) -> None:
        self.device, self.executor = device, executor
        self._spare_events: collections.deque[Struct] = collections.deque()
        self._call("create_stream", made := ffi.new("SP_Stream*"))
        self.handle = made[0]

    def _call(self, name: str, *arguments: object) -> None:
        with c.checked_status() as status:
            getattr(self.executor, name)(self.device, *arguments, status)

    def add(self, name: str, *arguments: object) -> None:
        """Calls a function of the plug-in that takes a stream."""
        self._call(name, self.handle, *arguments)

    def follow(self, other: Queue) -> None:
        """Has later work wait for all that the other has been given so far."""
        self.add("create_stream_dependency", other.handle)

    def mark(self) -> Struct:
        """An event that comes about once the work so far is done. `wait_for` takes it back."""
        try:
            event = self._spare_events.pop()
        except IndexError:
            self._call("create_event", made := ffi.new("SP_Event*"))
            event = made[0]
        self.add("record_event", event)
        return event

    def has_reached(self, event: Struct) -> bool:
        """Whether an event has come about. It does not wait."""
        status = self.executor.get_event_status(self.device, event)
        if status not in (_PENDING, _COMPLETE):
            raise InternalError.of(f"An event of a plug-in's device has the status {status}.")
        return status == _COMPLETE

    def wait_for(self, event: Struct) -> None:
        """Blocks until an event has come about, and keeps it for another use."""
        self._call("block_host_for_event", event)
        self._spare_events.append(event)

    def wait(self) -> None:
        """Returns once all work so far is done, and raises any failure of it."""
        if self.executor.block_host_until_done:
            self.add("block_host_until_done")
        else:
            self.wait_for(self.mark())
        self.raise_failure()

    def raise_failure(self) -> None:
        """Raises the error of any work that has failed."""
        self.add("get_stream_status")


class _Upload(NamedTuple):
    arrived: Struct
    staged: Struct
    room: int
    kept: object


class Uploads:
    """Copies to a device. They go through host memory of the plug-in's, so the array is free."""

    def __init__(self, queue: Queue, kernels: Queue) -> None:
        self._queue, self._kernels, self._lock = queue, kernels, new_lock()
        self._under_way: collections.deque[_Upload] = collections.deque()
        self._spare: dict[int, list[Struct]] = collections.defaultdict(list)
        self._staged_bytes = 0

    def start(self, target: Struct, array: np.ndarray, kept: object) -> None:
        """Copies a contiguous array before any later kernel runs. `kept` lives until then."""
        queue, size = self._queue, array.nbytes
        room = max(_LEAST_STAGED_BYTES, 1 << (size - 1).bit_length())
        with self._lock:
            staged = self._staging(room) if room <= _MOST_STAGED_BYTES else None
            if staged:
                ffi.memmove(staged, start_of(array), size)
            queue.follow(self._kernels)  # One of them may still use what was in the target.
            queue.add("memcpy_htod", target, staged or start_of(array), size)
            if staged:
                self._under_way.append(_Upload(arrived := queue.mark(), staged, room, kept))
                self._kernels.add("wait_for_event", arrived)
            else:
                queue.wait()

    def _staging(self, room: int) -> Struct:
        """Host memory of this size, or NULL if the plug-in has none."""
        queue, under_way = self._queue, self._under_way
        while under_way and not self._spare[room]:
            is_full = self._staged_bytes + room > _MOST_STAGED_BYTES
            if not is_full and not queue.has_reached(under_way[0].arrived):
                break
            queue.wait_for(under_way[0].arrived)
            done = under_way.popleft()
            self._spare[done.room].append(done.staged)
            queue.raise_failure()
        if self._spare[room]:
            return self._spare[room].pop()
        for size, blocks in self._spare.items():
            while blocks and self._staged_bytes + room > _MOST_STAGED_BYTES:
                queue.executor.host_memory_deallocate(queue.device, blocks.pop())
                self._staged_bytes -= size
        staged = queue.executor.host_memory_allocate(queue.device, room)
        self._staged_bytes += room * bool(staged)
        return staged
