"""Records where time goes: in each kernel, in each host step, and in each pass of the compiler."""

from __future__ import annotations

import collections
import json
import os
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from thinflow.compiler import extents, statistics
from thinflow.compiler.cpu.routine import Instance
from thinflow.compiler.statistics import Summary
from thinflow.core.errors import AlreadyExistsError
from thinflow.formats import filesystem

# Totals cover the whole recording, but a trace keeps only this many of the latest events.
_MOST_EVENTS = 500_000


@dataclass(eq=False)
class Entry:
    """The totals of one kernel or host step."""

    kind: str
    nodes: tuple[Any, ...]
    detail: str
    """A kernel's shape, or why a step is on the host."""
    calls: int = 0
    nanoseconds: int = 0
    operations: int = 0
    bytes_moved: int = 0
    units: int = 1
    """Like `cycles`, it is that of the kernel's latest run."""
    cycles: int = 0

    @property
    def ops(self) -> str:
        counted = collections.Counter(node.type for node in self.nodes)
        return ", ".join(name if n == 1 else f"{name} x{n}" for name, n in counted.items())


class Recorder:
    """While one is started, the driver returns to Python after each kernel to have it timed."""

    now = staticmethod(time.perf_counter_ns)

    def __init__(self) -> None:
        self.entries: dict[Any, Entry] = {}
        """In the order in which they first ran."""
        self.passes: dict[str, float] = {}
        self._events: collections.deque[Any] = collections.deque(maxlen=_MOST_EVENTS)
        self.elsewhere = 0
        """The time that the recording's own thread spent on other things."""
        self._by_thread: collections.Counter[int] = collections.Counter()
        self._sizes: dict[Summary, Any] = {}

    def start(self) -> Recorder:
        if Instance.observer is not None:
            raise AlreadyExistsError.of("A profiler is already running.")
        self._passes_before = dict(statistics.seconds)
        self._begun = self.begin()
        Instance.observer = self
        return self

    def stop(self) -> None:
        Instance.observer = None
        elapsed = self.now() - self._begun[0]
        self.elsewhere = max(elapsed - self._accounted() + self._begun[1], 0)
        before = self._passes_before
        spent = {name: total - before.get(name, 0) for name, total in statistics.seconds.items()}
        self.passes = {name: seconds for name, seconds in spent.items() if seconds}

    __enter__ = start

    def __exit__(self, *failure: Any) -> None:
        self.stop()

    def kernel(self, summary: Summary, symbols: Mapping[str, int], start: int, end: int) -> None:
        if summary not in self._sizes:
            sizes = (
                tuple(summary.shape),
                summary.operations,
                summary.bytes_moved,
                summary.units,
                summary.cycles,
            )
            self._sizes[summary] = extents.evaluator(sizes)
        shape, operations, moved, units, cycles = self._sizes[summary](symbols)
        if summary not in self.entries:
            detail = "x".join(map(str, shape)) or "scalar"
            self.entries[summary] = Entry(summary.kind, summary.origins, detail)
        entry = self.entries[summary]
        entry.units, entry.cycles = units, cycles
        entry.operations += operations
        entry.bytes_moved += moved
        self._count(entry, start, end)

    def begin(self) -> tuple[int, int]:
        """When a host step starts, and how much of its thread's time is accounted for by then."""
        return self.now(), self._accounted()

    def host_step(self, node: Any, reason: str, begun: tuple[int, int]) -> None:
        """A step that runs a function, as a loop does, counts only what that did not."""
        end, inside = self.now(), self._accounted() - begun[1]
        if node not in self.entries:
            self.entries[node] = Entry("host", (node,), reason)
        self._count(self.entries[node], begun[0], end, inside)

    def _accounted(self) -> int:
        return self._by_thread[threading.get_ident()] + statistics.compiling.nanoseconds

    def _count(self, entry: Entry, start: int, end: int, inside: int = 0) -> None:
        own = max(end - start - inside, 0)
        entry.calls += 1
        entry.nanoseconds += own
        self._by_thread[threading.get_ident()] += own
        self._events.append((entry, start, end, threading.get_native_id()))

    def span(self, name: str, details: Mapping[str, Any], start: int, end: int) -> None:
        """A stretch of time that the program named itself."""
        self._events.append(((name, details), start, end, threading.get_native_id()))

    def write_trace(self, path: str) -> None:
        """Writes the events in the Trace Event format, which Perfetto opens."""
        events = []
        for what, start, end, thread in list(self._events):
            if isinstance(what, Entry):
                details = {what.kind: what.detail, "nodes": [node.name for node in what.nodes]}
                what = what.ops or what.kind, details
            times = {"ts": start / 1000, "dur": (end - start) / 1000}
            where = {"pid": os.getpid(), "tid": thread}
            events.append({"name": what[0], "ph": "X", **times, **where, "args": what[1]})
        filesystem.write_bytes(path, json.dumps({"traceEvents": events}, default=str).encode())


def running() -> Recorder | None:
    return Instance.observer if isinstance(Instance.observer, Recorder) else None
