"""How many threads compiled code uses."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable
from pathlib import Path

MOST_THREADS = 256
_requested = 0
_processes = 1
when_changed: list[Callable[[], None]] = []


def set_threads(count: int) -> None:
    """Sets the number, at any time. 0 means as many as the process may use."""
    global _requested
    if count < 0:
        raise ValueError(f"The number of threads cannot be negative, but got {count}.")
    _requested = count
    for notify in when_changed:
        notify()


def share_cores(processes: int) -> None:
    """Leaves this process its part of a host, unless it is already bound to fewer cores."""
    global _processes
    _processes = processes
    _available.cache_clear()
    set_threads(_requested)


def get_threads() -> int:
    """What `set_threads` was given."""
    return _requested


def thread_count() -> int:
    return min(_requested or _available(), MOST_THREADS)


@functools.cache
def _available() -> int:
    for name in ("THINFLOW_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
        if int(os.environ.get(name) or 0) > 0:
            return int(os.environ[name])
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    usable = min(cores or 1, _quota())
    is_bound = (cores or 1) * _processes <= (os.cpu_count() or 1)
    return max(1, usable if is_bound else usable // _processes)


def _quota() -> int:
    """The cores' worth of time that the container allows, under cgroup v2 or v1."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names)
            quota, period = map(int, text.split())
        except (OSError, ValueError):  # No such controller, or the quota is "max".
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return MOST_THREADS
