"""Counts of what the compiler and the runtime did in this process, and the time it took."""

from __future__ import annotations

import collections
import contextlib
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


@contextlib.contextmanager
def timed(name: str) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        seconds[name] += time.perf_counter() - start


@dataclass(frozen=True, eq=False, slots=True)
class Summary:
    """What a profile says about a kernel. It holds no values, so it keeps no weights alive."""

    kind: str
    shape: Shape
    origins: tuple[Application, ...]
    """The graph nodes that have a part in it."""
    operations: Dim
    bytes_moved: Dim
