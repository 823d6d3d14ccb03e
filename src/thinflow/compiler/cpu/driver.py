"""The one native function that Python calls, and the threads that work for it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import os
import threading
from collections.abc import Callable

import numpy as np

from thinflow.compiler.cpu import jit, objects, threads
from thinflow.compiler.cpu.target import host
from thinflow.compiler.cpu.words import LINE, STATE_WORDS, Pool, Seat
from thinflow.core.locks import in_forked_child

_TAKES_ONE_OBJECT = 8
_ALONE_KEY = ctypes.c_void_p(
    ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_tss_alloc", ctypes.pythonapi))()
)
ctypes.pythonapi.PyThread_tss_create(_ALONE_KEY)


def work_alone() -> None:
    """Keeps the calling thread's kernels off the pool, for when its like already fill the cores."""
    ctypes.pythonapi.PyThread_tss_set(_ALONE_KEY, _ALONE_KEY)


def _write() -> str:
    from thinflow.compiler.cpu.driver_code import driver_text

    return driver_text(host())


def _submit() -> jit.Unit:
    return jit.submit_once("driver", _write)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("documentation", ctypes.c_char_p),
    )


class Driver:
    """The driver's code and the pool's state. Neither is ever freed, as workers never end."""

    def __init__(self) -> None:
        (self._code,) = jit.link([_submit()])
        drive, self._worker = (ctypes.c_void_p * 2).from_address(self._code.address)
        self._definition = _MethodDefinition(b"drive", drive, _TAKES_ONE_OBJECT, None)
        built_in = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
            ("PyCFunction_NewEx", ctypes.pythonapi)
        )
        self.run: Callable[[tuple[np.ndarray, ...]], int] = built_in(
            ctypes.addressof(self._definition), None, None
        )
        memory = np.zeros(STATE_WORDS + LINE, np.int64)
        self._state = memory[-memory.ctypes.data // 8 % LINE :]
        self.pool_address = self._state.ctypes.data
        self._forget_workers()
        threads.when_changed.append(self._ask_again)
        in_forked_child(self._forget_workers)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _ask_again(self) -> None:
        self._state[Pool.THREADS] = 0

    def _forget_workers(self) -> None:
        self._state[:] = 0
        self._started = 1
        if os.name == "nt":
            yielding = ctypes.CDLL("kernel32").SwitchToThread
        else:
            yielding = ctypes.CDLL(None).sched_yield
        api = ctypes.pythonapi
        for word, function in (
            (Pool.ACQUIRE, api.PyThread_acquire_lock),
            (Pool.RELEASE, api.PyThread_release_lock),
            (Pool.YIELD, yielding),
            (Pool.GET_LOCAL, api.PyThread_tss_get),
            (Pool.ALONE_KEY, _ALONE_KEY),
            (Pool.SAVE_THREAD, api.PyEval_SaveThread),
            (Pool.RESTORE_THREAD, api.PyEval_RestoreThread),
            (Pool.NEW_INTEGER, api.PyLong_FromLongLong),
        ):
            self._state[word] = ctypes.cast(function, ctypes.c_void_p).value or 0

    def start_workers(self) -> None:
        """Python's own threads and locks are there on every system, and need no interpreter."""
        if self._state[Pool.THREADS]:
            return
        api, pointer = ctypes.pythonapi, ctypes.c_void_p
        allocate = ctypes.PYFUNCTYPE(pointer)(("PyThread_allocate_lock", api))
        start = ctypes.PYFUNCTYPE(ctypes.c_long, pointer, pointer)(
            ("PyThread_start_new_thread", api)
        )
        with jit.lock:
            wanted = threads.thread_count()
            while self._started < wanted:
                seat = self._state[Pool.SEATS + self._started * LINE :]
                seat[Seat.NUMBER], seat[Seat.LOCK] = self._started, allocate()
                api.PyThread_acquire_lock(pointer(int(seat[Seat.LOCK])), 1)
                if start(self._worker, seat.ctypes.data) == -1:
                    break  # The system allows no more threads.
                self._started += 1
            self._state[Pool.THREADS] = min(wanted, self._started)


def compile_ahead() -> None:
    """Has the driver compile in the background, if this process has yet to load it."""
    if not _driver.cache_info().currsize:
        with jit.compiling():
            _submit()


@functools.cache
def compile_meanwhile() -> bool:
    """Has another core compile the driver, if the cache lacks it. Gives whether that began."""
    if _driver.cache_info().currsize or threads.thread_count() < 2 or jit.is_cached("driver"):
        return False
    # Two threads that import the same package can each be left with half of it.
    importlib.import_module("thinflow.compiler.cpu.driver_code")
    objects.llvm()
    with contextlib.suppress(RuntimeError):  # No thread can start while Python exits.
        threading.Thread(target=driver, name="LLVM").start()
    return True


def driver() -> Driver:
    with jit.compiling():
        return _driver()


_driver = functools.cache(Driver)
