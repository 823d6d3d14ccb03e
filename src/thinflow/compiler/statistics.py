"""Counts of what the compiler and the runtime did in this process, and the time it took."""

from __future__ import annotations

import collections
import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from thinflow.compiler.extents import Dim, Shape

if TYPE_CHECKING:
    from thinflow.core.graph import Application

counts: collections.Counter[str] = collections.Counter()
seconds: collections.defaultdict[str, float] = collections.defaultdict(float)
"""By pass."""


def count(event: str) -> None:
    counts[event] += 1


class _Compiling(threading.local):
    """The time that the calling thread has spent in passes."""

    nanoseconds = 0


compiling = _Compiling()


@contextlib.contextmanager
def timed(name: str) -> Iterator[None]:
    start, before = time.perf_counter_ns(), compiling.nanoseconds
    try:
        yield
    finally:
        spent = time.perf_counter_ns() - start
        seconds[name] += spent / 1e9
        compiling.nanoseconds = before + spent


@dataclass(frozen=True, eq=False, slots=True)
class Summary:
    """What a profile says about a kernel. It holds no values, so it keeps no weights alive."""

    kind: str
    shape: Shape
    origins: tuple[Application, ...]
    """The graph nodes that have a part in it."""
    operations: Dim
    bytes_moved: Dim
    units: Dim = 1
    """How many pieces threads can share, once the kernel has been emitted."""
    cycles: Dim = 0
