"""Lets a pipeline be longer than one thread's stack: every so many stages, another takes over."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from thinflow.core.locks import new_mutex
from thinflow.datasets.readers.base import (
    RELAY,
    Tuning,
    attempt_on_a_thread,
    open_reader,
    reads,
    unwrap,
)
from thinflow.datasets.readers.blocks import Block, Element
from thinflow.datasets.readers.buffers import Backlog, Bulk, Feed
from thinflow.datasets.readers.codec import Apart
from thinflow.ops.data.datasets import Plan

_Result = TypeVar("_Result")


@reads(RELAY)
class Relay(Bulk):
    """Gives the elements of its plan, and makes each call on a new thread while its own waits."""

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.turn = new_mutex()
        """A call that Ctrl-C left behind has to end before the next starts."""
        self.feed = Feed(self._call(open_reader, plan, tuning), Backlog())

    def _call(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        outcomes: list[_Result | BaseException] = []

        def run() -> None:
            with self.turn:
                outcomes.append(attempt_on_a_thread(function, *arguments))

        thread = threading.Thread(target=run, name="thinflow-relay", daemon=True)
        thread.start()
        thread.join()
        return unwrap(outcomes.pop())

    def one(self) -> Element:
        return self._call(next, self.feed)

    def many(self, most: int) -> Block | None:
        return self._call(self.feed.take, most) if self.feed.gives_blocks else None

    def save(self) -> Apart:
        return Apart(
            [self._call(self.feed.reader.save), self.ready.save() + self.feed.waiting.save()]
        )

    def load(self, state: Any) -> None:
        inner, ready = state.value if isinstance(state, Apart) else (state, [])
        self._call(self.feed.reader.load, inner)
        self.ready.load(ready)
