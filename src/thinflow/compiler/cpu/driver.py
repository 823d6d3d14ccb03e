"""The one native function that Python calls: it runs a table of instructions.

A table, unlike emitted calls, costs no compile time however long the program is.
"""

from __future__ import annotations

import ctypes
import enum
import functools
import os
from collections.abc import Callable

import numpy as np

from thinflow.compiler.cpu import jit, pool, threads
from thinflow.compiler.cpu.emitter import Emitter, Module, Reg, Variable
from thinflow.compiler.cpu.pool import Pool, Seat
from thinflow.compiler.cpu.target import Target, host
from thinflow.core.locks import in_forked_child

ARENA, TABLE = 0, 1
"""The first two of a call's arrays."""
ARENA_HEADER_BYTES = 64
"""The arena's first word says where to resume, and is otherwise 0."""
FUEL = 200_000_000
"""The cycles, about a twentieth of a second, after which Python gets to handle signals."""
_UNIT_WORD = 2
"""The word of the arena that says with which unit a long kernel goes on, and is otherwise 0."""
FAULT_WORD = 1
"""The word of the arena that a kernel sets if it would have left one of its buffers."""


class Header(enum.IntEnum):
    FUEL = 0
    """The cycles after which the driver returns at the next place where it may stop."""
    SHARES = 1
    POOL = 2
    START = 3


class Code(enum.IntEnum):
    """Instructions. An address is two words, and a jump's target is a position in the table."""

    RUN = 0  # next, kernel, units, cycles, the kernel's parameters
    RUN_WHOLE = 1  # Likewise, but it is never stopped between its units.
    RUN_AT_ONCE = 2  # Nor is there a stop before it.
    JUMP_IF_TRUE = 3  # target, address
    JUMP_IF_FALSE = 4  # target, address
    CHECK = 5  # unused, address
    END = 6


def driver_text(target: Target) -> str:
    module = Module()
    pool.define_pool(module, target)
    with module.function("drive", "i64", "ptr", linkage="internal") as e:
        e.emit(f"ret {_drive(e, target, *e.arguments)}")
    return module.text() + "\n@entry = constant [2 x ptr] [ptr @drive, ptr @worker]"


def _drive(e: Emitter, target: Target, arrays: Reg) -> Reg:
    """Gives 0 when done, the position to resume at, or minus the position of what failed.

    It takes a tuple of NumPy arrays as it is: asking Python for each address would cost more than
    a small call does in all.
    """
    head = object.__basicsize__
    count = e.load(e.offset(arrays, "i8", head), "i64")
    items, bases = e.offset(arrays, "i8", tuple.__basicsize__), e.stack(count, "ptr")
    with e.loop(0, count, nonempty=True) as slot:
        data = e.load(e.offset(e.word(items, slot, "ptr"), "i8", head), "ptr")
        e.store(e.offset(bases, "ptr", slot), data)
    arena, table = e.word(bases, ARENA, "ptr"), e.word(bases, TABLE, "ptr")
    state, shares = e.word(table, int(Header.POOL), "ptr"), e.word(table, int(Header.SHARES))
    at = Variable(e.intrinsic("smax", e.word(arena, 0), int(Header.START)))
    e.store(arena, 0)
    e.store(e.offset(arena, "i64", FAULT_WORD), 0)
    status, fuel = Variable(at.value), Variable(e.word(table, int(Header.FUEL)))
    workers = e.word(state, int(Pool.THREADS))
    with e.when(shares.equals(0) | workers.differs(0), status):
        sharing = Variable(e.constant(0, "i1"))
        with e.when(shares.differs(0) & (workers > 1), sharing):
            sharing.value = pool.take_pool(e, state)
        with pool.flushing_subnormals(e, target), e.repeat(at, fuel, status) as again:
            here = e.offset(table, "i64", at.value)
            code, position = e.word(here, 0), at.value
            runs = code <= int(Code.RUN_AT_ONCE)
            with e.when(runs, at, fuel, status):
                finished, cycles = _run_kernel(e, here, bases, state, sharing.value)
                at.value = e.select(finished, e.word(here, 1), position)
                status.value = e.select(e.word(arena, FAULT_WORD).equals(0), at.value, -position)
                fuel.value = e.select(finished, fuel.value - cycles, 0)
            with e.when(~runs, at, status):
                status.value = e.constant(0)
                with e.when(code.differs(int(Code.END)), at, status):
                    address = e.offset(e.word(bases, e.word(here, 2), "ptr"), "i8", e.word(here, 3))
                    true = e.load(address, "i8").differs(0)
                    wanted = e.select(true, int(Code.JUMP_IF_TRUE), int(Code.JUMP_IF_FALSE))
                    at.value = e.select(code.equals(wanted), e.word(here, 1), position + 4)
                    status.value = e.select(
                        code.equals(int(Code.CHECK)) & ~true, -position, at.value
                    )
            fuel.value -= 16
            goes_on = (fuel.value > 0) | e.word(table, at.value).equals(int(Code.RUN_AT_ONCE))
            again.value = (status.value > 0) & goes_on
        with e.when(sharing.value):
            pool.give_back_pool(e, state)
    return status.value


def _run_kernel(e: Emitter, here: Reg, bases: Reg, state: Reg, sharing: Reg) -> tuple[Reg, Reg]:
    """Runs the units, of a long kernel only the next few. Gives if it is done, and the cycles."""
    kernel, units = e.word(here, 2, "ptr"), e.word(here, 3)
    progress = e.offset(e.word(bases, ARENA, "ptr"), "i64", _UNIT_WORD)
    first, count, cycles = e.load(progress, "i64"), Variable(units), Variable(e.word(here, 4))
    with e.when(e.word(here, 0).equals(int(Code.RUN)) & (cycles.value > FUEL), count, cycles):
        # Each thread gets a few units of every part, or some would wait for the others.
        least = 4 * e.intrinsic("smax", e.word(state, int(Pool.THREADS)), 1)
        part = e.intrinsic("smax", units // (cycles.value // FUEL + 1) + 1, least)
        count.value = e.least(part, units - first)
        cycles.value = (cycles.value // e.intrinsic("smax", units, 1) + 1) * count.value
    arguments, last = (bases, e.offset(here, "i64", 5)), first + count.value
    shared = sharing & (cycles.value >= pool.SHARE_FROM_CYCLES) & (count.value > 1)
    shared &= units < 1 << 31
    with e.when(shared):
        e.call("share", "void", 0, state, kernel, *arguments, first, count.value, cycles.value)
    with e.when(~shared):
        e.call(kernel, "void", 0, *arguments, first, last)
    finished = last >= units
    e.store(progress, e.select(finished, 0, last))
    return finished, cycles.value


class Driver:
    """The driver's code and the pool's state. Neither is ever freed, as workers never end."""

    def __init__(self) -> None:
        (self._code,) = jit.load([driver_text(host())])
        drive, self._worker = (ctypes.c_void_p * 2).from_address(self._code.address)
        self.run: Callable[[tuple[np.ndarray, ...]], int] = ctypes.CFUNCTYPE(
            ctypes.c_int64, ctypes.py_object
        )(drive or 0)
        memory = np.zeros(pool.STATE_WORDS + pool.LINE, np.int64)
        self._state = memory[-memory.ctypes.data // 8 % pool.LINE :]
        self.pool_address = self._state.ctypes.data
        self._forget_workers()
        threads.when_changed.append(self._ask_again)
        in_forked_child(self._forget_workers)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._code.engine.jit.detach()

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
                seat = self._state[Pool.SEATS + self._started * pool.LINE :]
                seat[Seat.NUMBER], seat[Seat.LOCK] = self._started, allocate()
                api.PyThread_acquire_lock(pointer(int(seat[Seat.LOCK])), 1)
                if start(self._worker, seat.ctypes.data) == -1:
                    break  # The system allows no more threads.
                self._started += 1
            self._state[Pool.THREADS] = min(wanted, self._started)


def driver() -> Driver:
    with jit.lock:
        return _driver()


_driver = functools.cache(Driver)
