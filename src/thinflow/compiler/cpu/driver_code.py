"""Emits the driver, which runs a table of instructions.

A table, unlike emitted calls, costs no compile time however long the program is.
"""

from __future__ import annotations

from thinflow.compiler.cpu import pool, trials
from thinflow.compiler.cpu.emitter import Emitter, Module, Reg, Variable
from thinflow.compiler.cpu.target import Target
from thinflow.compiler.cpu.words import (
    ARENA,
    FAULT_WORD,
    FUEL,
    NEVER,
    TABLE,
    UNIT_WORD,
    Code,
    Header,
    Pool,
)


def driver_text(target: Target) -> str:
    module = Module()
    pool.define_pool(module, target)
    with module.function("drive", "ptr", "ptr", "ptr", linkage="internal") as e:
        e.emit(f"ret {_drive(e, target, e.arguments[1])}")
    return module.text() + "\n@entry = constant [2 x ptr] [ptr @drive, ptr @worker]"


def _drive(e: Emitter, target: Target, arrays: Reg) -> Reg:
    """Gives 0 when done, the position to resume at, or minus the position of what failed.

    It is a built-in function of Python's, and takes a tuple of NumPy arrays as it is: ctypes, or
    asking Python for each address, would cost more than a small call does in all.
    """
    head = object.__basicsize__
    count = e.load(e.offset(arrays, "i8", head), "i64")
    items, bases = e.offset(arrays, "i8", tuple.__basicsize__), e.stack(count, "ptr")
    with e.loop(0, count, nonempty=True) as slot:
        data = e.load(e.offset(e.word(items, slot, "ptr"), "i8", head), "ptr")
        e.store(e.offset(bases, "ptr", slot), data)
    arena, table = e.word(bases, ARENA, "ptr"), e.word(bases, TABLE, "ptr")
    state = e.word(table, int(Header.POOL), "ptr")
    save, restore, new_integer = (
        e.word(state, int(word), "ptr")
        for word in (Pool.SAVE_THREAD, Pool.RESTORE_THREAD, Pool.NEW_INTEGER)
    )
    releases, thread = e.word(table, int(Header.KEEPS_GIL)).equals(0), Variable(state)
    with e.when(releases, thread):
        thread.value = e.call(save, "ptr", 0)
    status = _run_table(e, target, bases, arena, table, state)
    with e.when(releases):
        e.call(restore, "void", 0, thread.value)
    return e.call(new_integer, "ptr", 0, status)


def _run_table(e: Emitter, target: Target, bases: Reg, arena: Reg, table: Reg, state: Reg) -> Reg:
    shares = e.word(table, int(Header.SHARES))
    at = Variable(e.intrinsic("smax", e.word(arena, 0), int(Header.START)))
    e.store(arena, 0)
    e.store(e.offset(arena, "i64", FAULT_WORD), 0)
    status, fuel = Variable(at.value), Variable(e.word(table, int(Header.FUEL)))
    workers = e.word(state, int(Pool.THREADS))
    with e.when(shares.equals(0) | workers.differs(0), status):
        sharing = Variable(e.constant(0, "i1"))
        with e.when(shares.differs(0) & (workers > 1), sharing):
            sharing.value = pool.take_pool(e, state)
        least = e.select(sharing.value, e.word(table, int(Header.LEAST_SHARED)), NEVER)
        on_trial = sharing.value & e.word(table, int(Header.HAS_TRIALS)).differs(0)
        began = Variable(e.constant(0))
        with e.when(on_trial, began):
            began.value = trials.clock(e)
        with pool.flushing_subnormals(e, target), e.repeat(at, fuel, status) as again:
            here = e.offset(table, "i64", at.value)
            code, position = e.word(here, 0), at.value
            runs = code <= int(Code.RUN_AT_ONCE)
            with e.when(runs, at, fuel, status):
                finished, cycles = _run_kernel(e, here, bases, state, least)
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
        with e.when(on_trial):
            trials.note_call(e, table, began.value, e.word(table, int(Header.FUEL)) - fuel.value)
        with e.when(sharing.value):
            pool.give_back_pool(e, state)
    return status.value


def _run_kernel(e: Emitter, here: Reg, bases: Reg, state: Reg, least: Reg) -> tuple[Reg, Reg]:
    """Runs the units, of a long kernel only the next few. Gives if it is done, and the cycles.

    Threads share them from the `least` cycles on.
    """
    kernel, units = e.word(here, 2, "ptr"), e.word(here, 3)
    progress = e.offset(e.word(bases, ARENA, "ptr"), "i64", UNIT_WORD)
    first, count, cycles = e.load(progress, "i64"), Variable(units), Variable(e.word(here, 4))
    with e.when(e.word(here, 0).equals(int(Code.RUN)) & (cycles.value > FUEL), count, cycles):
        # Each thread gets a few units of every part, or some would wait for the others.
        fewest = 4 * e.intrinsic("smax", e.word(state, int(Pool.THREADS)), 1)
        part = e.intrinsic("smax", units // (cycles.value // FUEL + 1) + 1, fewest)
        count.value = e.least(part, units - first)
        cycles.value = (cycles.value // e.intrinsic("smax", units, 1) + 1) * count.value
    arguments, last = (bases, e.offset(here, "i64", 5)), first + count.value
    shared = (cycles.value >= least) & least.differs(NEVER) & (count.value > 1) & (units < 1 << 31)
    with e.when(shared):
        e.call("share", "void", 0, state, kernel, *arguments, first, count.value, cycles.value)
    with e.when(~shared):
        e.call(kernel, "void", 0, *arguments, first, last)
    finished = last >= units
    e.store(progress, e.select(finished, 0, last))
    return finished, cycles.value
