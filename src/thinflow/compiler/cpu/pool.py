"""Emits the thread pool, whose workers spin briefly and then sleep, all in native code.

Each thread has a cache line that holds a range of units and the kernel that they belong to. A
thread claims units from the front of its own range, and then from the back of the others'. So the
caller does the share of a worker that is asleep or descheduled, and waits only for units begun.

Work is handed out along a tree, and a thread looks only at the ranges that it wrote and at a few
neighbours'. So what any thread does for a kernel grows with the logarithm of their number.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from thinflow.compiler.cpu.emitter import Emitter, Module, Reg, Term, Variable
from thinflow.compiler.cpu.target import Target
from thinflow.compiler.cpu.words import LINE, SHARE_FROM_CYCLES, Pool, Seat

_JOB = Seat.KERNEL, Seat.BASES, Seat.PARAMETERS, Seat.GRAIN, Seat.PARTIES
_BRANCHES = 8
# Enough for the seats that one thread writes, on three levels of the tree, and for its neighbours.
_MOST_VISITS = 5 * _BRANCHES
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
    with module.function("take_part", "i64", "ptr", "i64", linkage="internal") as e:
        e.emit(f"ret {_take_part(e, *e.arguments)}")
    with module.function("worker", "void", "ptr", linkage="internal") as e:
        _worker(e, target, *e.arguments)
    with module.function("share", "void", *["ptr"] * 4, *["i64"] * 3, linkage="internal") as e:
        _share(e, target, *e.arguments)


def _hand_out(e: Emitter, pool: Reg, me: Reg, span: Reg, visits: Reg, count: Variable) -> None:
    """Divides a range that this thread has taken among its team, and lists the seats it writes."""
    own = _seat(e, pool, me)
    job = [e.word(own, int(word)) for word in _JOB]
    team, first, end = (
        Variable(e.word(own, int(Seat.TEAM))),
        span & 0xFFFFFFFF,
        Variable(span >> 32),
    )
    with e.repeat(team, end, count) as again:
        whole, units = e.intrinsic("smax", team.value, 1), end.value - first
        branches = e.least(whole, _BRANCHES)
        with e.loop(1, branches, 1, team, end, count) as turn:
            skipped = whole * (branches - turn) // branches
            seat, start = _seat(e, pool, me + skipped), first + units * skipped // whole
            for word, value in zip((*_JOB, Seat.TEAM), (*job, team.value - skipped), strict=True):
                e.store(_at(e, seat, word), value)
            _publish(e, seat, start, end.value)
            with e.when(_read(e, seat, Seat.ASLEEP).differs(0)):
                _change(e, "xchg", seat, Seat.ASLEEP, 0)
                release = e.word(pool, int(Pool.RELEASE), "ptr")
                e.call(release, "void", 0, e.word(seat, int(Seat.LOCK), "ptr"))
            e.store(_at(e, visits, count.value), me + skipped)
            team.value, end.value, count.value = skipped, start, count.value + 1
        again.value = team.value > 1
    e.store(_at(e, own, Seat.TEAM), 1)
    _publish(e, own, first, end.value)


def _publish(e: Emitter, seat: Reg, first: Reg, end: Reg) -> None:
    e.emit(f"store atomic {first | end << 32}, {seat} release, align 8")


def _take_part(e: Emitter, pool: Reg, me: Reg) -> Reg:
    """Gives the number of units done. No job ends before they are reported, so all are of one."""
    home, visits, listed = _seat(e, pool, me), e.stack(_MOST_VISITS, "i64"), Variable(e.constant(1))
    e.store(visits, me)
    with e.repeat(listed) as again:
        span = _read(e, home, Seat.RANGE)
        again.value = _has_units(span) & (e.word(home, int(Seat.TEAM)) > 1)
        with (
            e.when(again.value, listed, again),
            e.when(_replace(e, home, Seat.RANGE, span, 0), listed, again),
        ):
            _hand_out(e, pool, me, span, visits, listed)
            again.value = e.constant(0, "i1")
    done, parties = Variable(e.constant(0)), e.word(home, int(Seat.PARTIES))
    with e.loop(listed.value, e.least(parties, _BRANCHES), 1) as distance:
        number = me + distance
        e.store(_at(e, visits, distance), e.select(number < parties, number, number - parties))
    with e.loop(0, e.intrinsic("smax", listed.value, e.least(parties, _BRANCHES)), 1, done) as turn:
        seat = _seat(e, pool, e.word(visits, turn))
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
    return done.value


def _worker(e: Emitter, target: Target, seat: Reg) -> None:
    me = e.word(seat, int(Seat.NUMBER))
    pool = _at(e, seat, -(me * LINE + int(Pool.SEATS)))
    spins = Variable(e.constant(0))
    with flushing_subnormals(e, target), e.repeat(spins):
        with e.when(_has_units(_read(e, seat, Seat.RANGE)), spins):
            done = e.call("take_part", "i64", 0, pool, me)
            with e.when(done.differs(0)):
                _change(e, "add", pool, Pool.FINISHED, done)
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
    # A range that is claimed at once has nothing to take over, and looking would move cache lines.
    neighbours = e.select(cycles > parties * _CYCLES_PER_CLAIM, parties, 1)
    finished = _read(e, pool, Pool.FINISHED) + units
    seat = _at(e, pool, Pool.SEATS)
    job = kernel, bases, parameters, grain, neighbours, parties
    for word, value in zip((*_JOB, Seat.TEAM), job, strict=True):
        e.store(_at(e, seat, word), value)
    _publish(e, seat, start, start + units)
    finished -= e.call("take_part", "i64", 0, pool, 0)
    spins = Variable(e.constant(0))
    with e.repeat(spins) as again:
        again.value = _read(e, pool, Pool.FINISHED).differs(finished)
        with e.when(again.value):
            _pause(e, target, pool, spins.value)
        spins.value += 1
