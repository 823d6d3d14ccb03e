"""Reading ahead on a thread.

Handing an element from one Python thread to another costs more than most elements do. So a stage
takes a thread only once its work is seen to be slow, or at once if the program could tell.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from thinflow.core.locks import new_condition, new_lock
from thinflow.datasets.readers.analysis import Impurity, impurity
from thinflow.datasets.readers.base import (
    Block,
    Element,
    OneForOne,
    Reader,
    Tuning,
    attempt,
    reads,
    unwrap,
)
from thinflow.ops.data.datasets import AUTOTUNE, Plan

# Two wake-ups and the fight for the interpreter's lock come to about 0.1 ms an element.
_WORTH_A_THREAD_SECONDS = 5e-4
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
        slow = time.perf_counter() - start > _WORTH_A_THREAD_SECONDS
        self._slow = self._slow + 1 if slow else 0
        self.wants_threads = self.wants_threads or self._slow >= _SLOW_IN_A_ROW
        return element


class _Producer(threading.Thread):
    """Keeps a buffer full. It does not refer to its consumer, which can therefore be dropped."""

    running: weakref.WeakSet[_Producer] = weakref.WeakSet()

    def __init__(
        self, source: Reader, buffer: collections.deque[Any], size: int, gate: Any
    ) -> None:
        super().__init__(name="thinflow-prefetch", daemon=True)
        self.source, self.buffer, self.size, self.gate = source, buffer, size, gate
        self.changed = new_condition()
        self.reading = new_lock()
        self.stopped = False
        self.running.add(self)

    def run(self) -> None:
        try:
            while self._wait_for_room():
                with self.gate, self.reading:
                    outcome = attempt(next, self.source, None)
                    if outcome is None:
                        break
                    with self.changed:
                        self.buffer.append(outcome)
                        self.changed.notify()
        finally:
            del self.source  # Whoever holds this thread must not keep the input's threads alive.
            self.stop()

    def _wait_for_room(self) -> bool:
        with self.changed:
            self.changed.wait_for(lambda: self.stopped or len(self.buffer) < self.size)
        return not self.stopped

    def take(self) -> Element:
        with self.changed:
            self.changed.wait_for(lambda: self.buffer or self.stopped)
            if not self.buffer:
                raise StopIteration
            self.changed.notify()
            return unwrap(self.buffer.popleft())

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


@reads("PrefetchDataset")
class Prefetch(OneForOne):
    saved = ("input", "buffer")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.size = _AUTOTUNED_BUFFER if plan.buffer_size == AUTOTUNE else plan.buffer_size
        self.buffer: collections.deque[Any] = collections.deque()
        self.pace = Pace(impurity(plan) is Impurity.EFFECTS)
        self.producer: _Producer | None = None
        self.gate: Any = contextlib.nullcontext()
        """Held while reading. Several readers that share a semaphore share that many threads."""

    def start(self) -> None:
        """Starts reading ahead now."""
        if self.producer is None and self.size:
            self.producer = _Producer(self.input, self.buffer, self.size, self.gate)
            weakref.finalize(self, self.producer.stop)
            self.producer.start()

    def __next__(self) -> Element:
        if self.pace.wants_threads:
            self.start()
        if self.producer is not None:
            return self.producer.take()
        if self.buffer:
            return unwrap(self.buffer.popleft())
        return self.pace.timed(self.input.__next__)

    def block(self, most: int) -> Block | None:
        direct = self.producer is None and not self.buffer and not self.pace.wants_threads
        return self.input.block(most) if direct else None

    def save(self) -> Any:
        with self.producer.reading if self.producer else contextlib.nullcontext():
            return super().save()
