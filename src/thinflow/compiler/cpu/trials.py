"""Emits the trials that decide whether threads share a routine's short kernels.

Handing out a kernel takes under a microsecond between cores with a common cache, and several
between others. The system may move threads at any time, so now and then both ways are timed.
Neither changes a bit.
"""

from __future__ import annotations

from thinflow.compiler.cpu.emitter import Emitter, Reg
from thinflow.compiler.cpu.words import (
    ALWAYS_SHARE_FROM_CYCLES,
    NEVER,
    SHARE_FROM_CYCLES,
    TRIAL_CYCLES,
    Header,
    Phase,
)

_LEAST_CALLS = 8
_TRIALS_OF_REST = 64


def clock(e: Emitter) -> Reg:
    return e.call("llvm.readcyclecounter", "i64", 0)


def note_call(e: Emitter, table: Reg, began: Reg, cycles: Reg) -> None:
    """Counts a call of this many estimated cycles. A way's best call stands for it."""

    def get(word: Header) -> Reg:
        return e.word(table, int(word))

    def put(word: Header, value: Reg) -> None:
        e.store(e.offset(table, "i64", int(word)), value)

    cycles = e.intrinsic("smax", cycles, 1)
    best = e.intrinsic("umin", get(Header.BEST), (clock(e) - began << 16) // cycles)
    left = get(Header.LEFT) - e.least(cycles, TRIAL_CYCLES // _LEAST_CALLS)
    put(Header.BEST, best)
    put(Header.LEFT, left)
    with e.when(left <= 0):
        phase, least = get(Header.PHASE), get(Header.LEAST_SHARED)
        has_tried = phase.equals(int(Phase.OTHER_WAY))
        turns = phase.equals(int(Phase.USUAL_WAY)) | has_tried & (get(Header.RIVAL) <= best)
        other = SHARE_FROM_CYCLES + ALWAYS_SHARE_FROM_CYCLES - least
        put(Header.LEAST_SHARED, e.select(turns, other, least))
        put(Header.RIVAL, best)
        put(Header.BEST, e.constant(NEVER))
        put(Header.LEFT, e.select(has_tried, _TRIALS_OF_REST * TRIAL_CYCLES, TRIAL_CYCLES))
        put(Header.PHASE, (phase + 1) % len(Phase))
