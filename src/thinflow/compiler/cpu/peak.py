"""Measures what this machine can do at best, for a profile to compare with."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from thinflow.compiler.cpu import jit
from thinflow.compiler.cpu.emitter import Module, Variable
from thinflow.compiler.cpu.target import host
from thinflow.compiler.cpu.threads import thread_count

# Enough independent sums to hide the latency of a multiply-add, and few enough for the registers.
_SUMS = 12
_STEPS = 2_000_000
# Larger than a last-level cache's share for one core.
_COPIED_BYTES = 32 << 20


def _best_seconds(work: Callable[[int], object]) -> float:
    """The shortest time in which every thread does its work once."""
    times = []
    with ThreadPoolExecutor(thread_count()) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(work, range(thread_count())))
            times.append(time.perf_counter() - start)
    return min(times)


def operations_per_second() -> float:
    """In float32, with a multiply-add counted as two."""
    lanes, module = host().lanes(4), Module()
    with module.function("entry", "void", "ptr") as e:
        places = [e.offset(e.arguments[0], "float", n * lanes) for n in range(_SUMS + 1)]
        factor, *values = (e.load(place, "float", lanes) for place in places)
        sums = list(map(Variable, values))
        with e.loop(0, _STEPS, 1, *sums, nonempty=True):
            for total in sums:
                total.value = e.fma(total.value, factor, factor)
        for place, total in zip(places, sums, strict=False):
            e.store(place, total.value)
    (code,) = jit.load([module.text()])
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address)
    memory = np.zeros((thread_count(), (_SUMS + 1) * lanes), np.float32)
    seconds = _best_seconds(lambda thread: run(memory[thread].ctypes.data))
    return thread_count() * _STEPS * _SUMS * lanes * 2 / seconds


def bytes_per_second() -> float:
    """Read and written, in main memory."""
    parts = np.ones((2, thread_count(), _COPIED_BYTES * 2 // thread_count()), np.uint8)
    return parts.nbytes / _best_seconds(lambda thread: np.copyto(*parts[:, thread]))
