"""Counts of what the compiler and the runtime did in this process, and the time it took."""

from __future__ import annotations

import collections
import contextlib
import time
from collections.abc import Iterator

counts: collections.Counter[str] = collections.Counter()
seconds: collections.defaultdict[str, float] = collections.defaultdict(float)
"""By pass."""


def count(event: str) -> None:
    counts[event] += 1


@contextlib.contextmanager
def timed(name: str) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        seconds[name] += time.perf_counter() - start
