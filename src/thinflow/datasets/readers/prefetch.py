"""Reading ahead on a thread.

Handing an element from one Python thread to another costs more than most elements do. So a stage
takes a thread only once its work is seen to be slow, or at once if the program could tell.
"""

from __future__ import annotations

import atexit
import contextlib
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from thinflow.core.errors import FailedPreconditionError
from thinflow.core.locks import in_forked_child, new_condition, new_lock
from thinflow.datasets.readers import blocks
from thinflow.datasets.readers.analysis import Impurity, impurity, is_pure
from thinflow.datasets.readers.base import OneForOne, Reader, Tuning, reads
from thinflow.datasets.readers.blocks import Block, Element
from thinflow.datasets.readers.buffers import MOST_AHEAD, MOST_BYTES_AHEAD, Backlog
from thinflow.ops.data.datasets import AUTOTUNE, Plan

# Two wake-ups and the fight for the interpreter's lock come to about 0.1 ms an element.
_WORTH_A_THREAD_SECONDS = 5e-4
# A block is slow if this many of its elements are. Below that its time is mostly Python's own.
_ELEMENTS_AS_ONE = 32
# One slow element proves nothing: the first is slow because it compiles.
_SLOW_IN_A_ROW = 3
_AUTOTUNED_BUFFER = 2
_EXIT_WAIT_SECONDS = 5


class Pace:
    """Decides when a stage should take threads."""

    def __init__(self, observable: bool) -> None:
        self.wants_threads = observable
        self._slow = 0

    def timed(self, produce: Callable[[], Element]) -> Element:
        start = time.perf_counter()
        element = produce()
        self._note(time.perf_counter() - start)
        return element

    def timed_block(
        self, produce: Callable[[int], Block | None], most: int, pure: bool
    ) -> Block | None:
        """Only in a `pure` pipeline can threads take blocks, and singly they would be slower."""
        start = time.perf_counter()
        block = produce(most)
        if block is not None:
            seconds = (time.perf_counter() - start) * pure
            self._note(seconds / max(len(block[0]) / _ELEMENTS_AS_ONE, 1))
        return block

    def _note(self, seconds: float) -> None:
        self._slow = self._slow + 1 if seconds > _WORTH_A_THREAD_SECONDS else 0
        self.wants_threads = self.wants_threads or self._slow >= _SLOW_IN_A_ROW


class _Producer(threading.Thread):
    """Keeps a buffer full. It does not refer to its consumer, which can therefore be dropped."""

    running: weakref.WeakSet[_Producer] = weakref.WeakSet()

    def __init__(self, stage: Prefetch) -> None:
        super().__init__(name="thinflow-prefetch", daemon=True)
        self.source: Reader = stage.input
        self.buffer, self.size, self.gate = stage.buffer, stage.size, stage.gate
        self.block_size = stage.block_size if is_pure(stage.plan) else 0
        self.send = stage.send
        self.changed = new_condition()
        self.reading = new_lock()
        self.stopped = self.ended = self.busy = self.lost = False
        self.running.add(self)

    def run(self) -> None:
        try:
            while self._wait_for_room():
                with self.gate, self.reading:
                    self.busy = True
                    self._read()
                    self.busy = False
                with self.changed:
                    self.changed.notify()
        finally:
            del self.source  # Whoever holds this thread must not keep the input's threads alive.
            self.stop()

    def _read(self) -> None:
        try:
            block = self.source.block(self.block_size) if self.block_size else None
            if block is None:
                element = next(self.source)
                if self.send is not None:
                    self.send(element)
                self.buffer.add(element)
                return
            self.buffer.add_block(block)
            self.size = _AUTOTUNED_BUFFER
            fitting = MOST_BYTES_AHEAD * blocks.length(block) // (blocks.bytes_in(block) + 1)
            self.block_size = max(min(2 * self.block_size, fitting, MOST_AHEAD), 1)
        except StopIteration:
            self.ended = True
        except BaseException as error:  # Even `SystemExit` is for the consumer to get.
            self.buffer.add(error)

    def _wait_for_room(self) -> bool:
        with self.changed:
            self.changed.wait_for(
                lambda: self.stopped or self.ended or len(self.buffer.items) < self.size
            )
        return not self.stopped and not self.ended

    def wait(self) -> bool:
        """Whether the buffer holds something, once it does or this thread has stopped."""
        with self.changed:
            self.changed.wait_for(lambda: self.buffer.items or self.stopped)
        return bool(self.buffer.items)

    def wake(self) -> None:
        with self.changed:
            self.changed.notify()

    def stop(self) -> None:
        with self.changed:
            self.stopped = True
            self.changed.notify_all()


@atexit.register
def _finish() -> None:
    """A thread must not be inside compiled code while the interpreter frees that code."""
    producers = list(_Producer.running)
    deadline = time.monotonic() + _EXIT_WAIT_SECONDS
    for producer in producers:
        producer.stop()
    for producer in filter(_Producer.is_alive, producers):
        producer.join(max(0, deadline - time.monotonic()))


@in_forked_child
def _forget_threads() -> None:
    for producer in _Producer.running:
        producer.stopped, producer.lost = True, producer.busy


@reads("PrefetchDataset")
class Prefetch(OneForOne):
    saved = ("input", "buffer")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.size = _AUTOTUNED_BUFFER if plan.buffer_size == AUTOTUNE else plan.buffer_size
        self.buffer = Backlog()
        self.pace = Pace(Impurity.EFFECTS in impurity(plan))
        self.producer: _Producer | None = None
        self.send: Callable[[Element], None] | None = None
        self.block_size = 0
        """The size of the blocks that are asked of it, if any are."""
        self.gate: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        """Held while reading. Several readers that share a semaphore share that many threads."""

    def send_ahead(self, send: Callable[[Element], None]) -> None:
        self.send, self.pace.wants_threads = send, True

    def start(self) -> None:
        """Starts reading ahead now."""
        if self.producer is None and self.size:
            self.producer = _Producer(self)
            weakref.finalize(self, self.producer.stop)
            self.producer.start()

    def _is_filled(self) -> bool:
        """Waits for the thread, if there is one. If that has gone, this one reads in its place."""
        if self.pace.wants_threads:
            self.start()
        producer = self.producer
        if producer is None or producer.wait():
            return bool(self.buffer.items)
        if producer.lost:
            raise FailedPreconditionError.of(
                "The process was forked while this iterator was reading ahead. Make a new one."
            )
        with producer.reading:
            return bool(self.buffer.items)

    def __next__(self) -> Element:
        if not self._is_filled():
            return self.pace.timed(self.input.__next__)
        try:
            return self.buffer.pop()
        finally:
            if self.producer is not None:
                self.producer.wake()

    def block(self, most: int) -> Block | None:
        if self.producer is None and not self.pace.wants_threads and not self.buffer.items:
            self.block_size = most
            return self.pace.timed_block(self.input.block, most, is_pure(self.plan))
        block = self.buffer.block(most) if self.block_size and self._is_filled() else None
        if block is not None and self.producer is not None:
            self.producer.wake()
        return block

    def save(self) -> Any:
        with self.producer.reading if self.producer else contextlib.nullcontext():
            return super().save()
