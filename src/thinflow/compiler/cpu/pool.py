"""Emits the thread pool, whose workers spin briefly and then sleep, all in native code.

Each thread has a cache line that holds a range of units and the kernel that they belong to. A
thread claims units from the front of its own range, and then from the back of the others'. So the
caller does the share of a worker that is asleep or descheduled, and waits only for units begun.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from thinflow.compiler.cpu.emitter import Emitter, Module, Reg, Term, Variable
from thinflow.compiler.cpu.target import Target
from thinflow.compiler.cpu.words import LINE, SHARE_FROM_CYCLES, Pool, Seat

_CYCLES_PER_CLAIM = 10_000
# About a millisecond, which covers the Python between two steps of a training loop.
_SPINS_BEFORE_SLEEP = 40_000
_SPINS_BEFORE_YIELD = 1024


def _at(e: Emitter, pointer: Reg, word: Term) -> Reg:
    return e.offset(pointer, "i64", int(word) if isinstance(word, int) else word)


def _read(e: Emitter, pointer: Reg, word: int) -> Reg:
    return e.make(f"load atomic i64, {_at(e, pointer, word)} seq_cst, align 8", "i64")


def _change(e: Emitter, how: str, pointer: Reg, word: int, value: Term) -> Reg:
    return e.make(f"atomicrmw {how} {_at(e, pointer, word)}, {e.reg(value)} seq_cst", "i64")


def _replace(e: Emitter, pointer: Reg, word: int, old: Term, new: Term) -> Reg:
    pair = e.make(
        f"cmpxchg {_at(e, pointer, word)}, {e.reg(old)}, {e.reg(new)} seq_cst seq_cst", "i64"
    )
    return e.make(f"extractvalue {{i64, i1}} {pair.text}, 1", "i1")


def _seat(e: Emitter, pool: Reg, number: Reg) -> Reg:
    return _at(e, pool, number * LINE + int(Pool.SEATS))


def _has_units(span: Reg) -> Reg:
    return (span & 0xFFFFFFFF) < span >> 32


def _pause(e: Emitter, target: Target, pool: Reg, spins: Reg) -> None:
    """Now and then it yields, since the thread that it waits for may need this very core."""
    if target.is_x86:
        e.call("llvm.x86.sse2.pause", "void", 0)
    else:
        e.call("llvm.aarch64.hint", "void", 0, e.constant(1, "i32"))
    with e.when((spins % _SPINS_BEFORE_YIELD).equals(_SPINS_BEFORE_YIELD - 1)):
        e.call(e.word(pool, int(Pool.YIELD), "ptr"), "i32", 0)


@contextlib.contextmanager
def flushing_subnormals(e: Emitter, target: Target) -> Iterator[None]:
    """TensorFlow flushes them, and they are slow. The caller's mode is restored."""
    if target.is_x86:
        place = e.stack(1, "i32")
        e.call("llvm.x86.sse.stmxcsr", "void", 0, place)
        before, flags = e.load(place, "i32"), 0x8040
    else:
        before, flags = e.call("llvm.aarch64.get.fpcr", "i64", 0), 1 << 24

    def set_mode(mode: Reg) -> None:
        if target.is_x86:
            e.store(place, mode)
            e.call("llvm.x86.sse.ldmxcsr", "void", 0, place)
        else:
            e.call("llvm.aarch64.set.fpcr", "void", 0, mode)

    set_mode(before | flags)
    yield
    set_mode(before)


def take_pool(e: Emitter, pool: Reg) -> Reg:
    """Whether the caller now has the pool to itself."""
    get_local, key = (e.word(pool, int(word), "ptr") for word in (Pool.GET_LOCAL, Pool.ALONE_KEY))
    taken = Variable(e.call(get_local, "i64", 0, key).equals(0))
    with e.when(taken.value, taken):
        taken.value = _replace(e, pool, Pool.BUSY, 0, 1)
    return taken.value


def give_back_pool(e: Emitter, pool: Reg) -> None:
    _change(e, "xchg", pool, Pool.BUSY, 0)


def define_pool(module: Module, target: Target) -> None:
    with module.function("take_part", "void", "ptr", "i64", linkage="internal") as e:
        _take_part(e, *e.arguments)
    with module.function("worker", "void", "ptr", linkage="internal") as e:
        _worker(e, target, *e.arguments)
    with module.function("share", "void", *["ptr"] * 4, *["i64"] * 3, linkage="internal") as e:
        _share(e, target, *e.arguments)


def _take_part(e: Emitter, pool: Reg, me: Reg) -> None:
    """A job cannot end before its claimed units are reported, so all of these are of one job."""
    done, parties = Variable(e.constant(0)), e.word(_seat(e, pool, me), int(Seat.PARTIES))
    with e.loop(0, parties, 1, done) as turn:
        number = me + turn
        seat = _seat(e, pool, e.select(number < parties, number, number - parties))
        with e.repeat(done) as again:
            span = _read(e, seat, Seat.RANGE)
            again.value = _has_units(span)
            with e.when(again.value, done):
                first, end = span & 0xFFFFFFFF, span >> 32
                count = e.least(e.word(seat, int(Seat.GRAIN)), end - first)
                own = turn.equals(0)
                rest = e.select(own, span + count, span - (count << 32))
                with e.when(_replace(e, seat, Seat.RANGE, span, rest), done):
                    start = e.select(own, first, end - count)
                    kernel, *arguments = (
                        e.word(seat, int(word), "ptr")
                        for word in (Seat.KERNEL, Seat.BASES, Seat.PARAMETERS)
                    )
                    e.call(kernel, "void", 0, *arguments, start, start + count)
                    done.value += count
    with e.when(done.value.differs(0)):
        _change(e, "sub", pool, Pool.UNFINISHED, done.value)


def _worker(e: Emitter, target: Target, seat: Reg) -> None:
    me = e.word(seat, int(Seat.NUMBER))
    pool = _at(e, seat, -(me * LINE + int(Pool.SEATS)))
    spins = Variable(e.constant(0))
    with flushing_subnormals(e, target), e.repeat(spins):
        with e.when(_has_units(_read(e, seat, Seat.RANGE)), spins):
            e.call("take_part", "void", 0, pool, me)
            spins.value = e.constant(0)
        _pause(e, target, pool, spins.value)
        spins.value += 1
        with e.when(spins.value > _SPINS_BEFORE_SLEEP, spins):
            # Units that come just now are missed, and their caller does them itself.
            _change(e, "xchg", seat, Seat.ASLEEP, 1)
            acquire = e.word(pool, int(Pool.ACQUIRE), "ptr")
            e.call(acquire, "i32", 0, e.word(seat, int(Seat.LOCK), "ptr"), e.constant(1, "i32"))
            spins.value = e.constant(0)


def _share(
    e: Emitter,
    target: Target,
    pool: Reg,
    kernel: Reg,
    bases: Reg,
    parameters: Reg,
    start: Reg,
    units: Reg,
    cycles: Reg,
) -> None:
    threads = e.intrinsic("smax", e.word(pool, int(Pool.THREADS)), 1)
    parties = e.least(e.least(threads, units), cycles // (SHARE_FROM_CYCLES // 2))
    grain = e.intrinsic("smax", units * _CYCLES_PER_CLAIM // cycles, units // (parties * 32) + 1)
    e.store(_at(e, pool, Pool.UNFINISHED), units)
    with e.loop(0, parties, nonempty=True) as turn:
        number = parties - 1 - turn
        seat = _seat(e, pool, number)
        for word, value in zip(
            list(Seat)[1:], (kernel, bases, parameters, grain, parties), strict=False
        ):
            e.store(_at(e, seat, word), value)
        first, end = (start + units * each // parties for each in (number, number + 1))
        e.emit(f"store atomic {first | end << 32}, {seat} release, align 8")
        with e.when(_read(e, seat, Seat.ASLEEP).differs(0)):
            _change(e, "xchg", seat, Seat.ASLEEP, 0)
            release = e.word(pool, int(Pool.RELEASE), "ptr")
            e.call(release, "void", 0, e.word(seat, int(Seat.LOCK), "ptr"))
    e.call("take_part", "void", 0, pool, 0)
    spins = Variable(e.constant(0))
    with e.repeat(spins) as again:
        again.value = _read(e, pool, Pool.UNFINISHED).differs(0)
        with e.when(again.value):
            _pause(e, target, pool, spins.value)
        spins.value += 1
