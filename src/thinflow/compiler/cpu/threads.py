"""How many threads compiled code uses."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

from thinflow.compiler.cpu import cores

MOST_THREADS = 256
_requested = 0
_planned = 0
_workers: list[cores.Claim] = []
when_changed: list[Callable[[], None]] = []


def set_threads(count: int) -> None:
    """Sets the number, at any time. 0 means as many as the process may use."""
    global _requested
    if count < 0:
        raise ValueError(f"The number of threads cannot be negative, but got {count}.")
    _requested = count
    for notify in when_changed:
        notify()


def share_cores(workers: list[cores.Claim]) -> None:
    """Leaves this process, which is one of `workers`, its part of the cores that they share."""
    _workers[:] = workers
    _available.cache_clear()
    set_threads(_requested)


def get_threads() -> int:
    """What `set_threads` was given."""
    return _requested


def thread_count() -> int:
    return min(_requested or _available(), MOST_THREADS)


def plan_for(count: int) -> None:
    """Has new code cut its work as if for this many threads. 0 means those that it runs on."""
    global _planned
    _planned = count


def planned_threads() -> int:
    """What decides how finely work is cut, where that changes no bit."""
    return _planned or thread_count()


@functools.cache
def _available() -> int:
    for name in ("THINFLOW_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
        if int(os.environ.get(name) or 0) > 0:
            return int(os.environ[name])
    return cores.share_of(cores.own_claim(), _workers)
