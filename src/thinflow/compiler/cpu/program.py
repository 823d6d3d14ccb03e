"""A program of primitives as native code: a prologue for the weights, and the call itself."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence

from thinflow.compiler import statistics
from thinflow.compiler.cpu import buffers
from thinflow.compiler.cpu.prologue import Prologue
from thinflow.compiler.cpu.routine import FIRST_SLOT, Instance, Routine
from thinflow.compiler.extents import hint
from thinflow.compiler.ir import Builder, Value
from thinflow.compiler.memory import Plan, buffers_read, byte_size
from thinflow.compiler.nests import buffer_of
from thinflow.compiler.schedule import schedule

# An arena larger than this is not kept once the program that needed it is gone.
_LARGE_ARENA_BYTES = 16 << 20


class Program:
    """Computes `results`, which `control.own_results` gave, from `parameters` of the main scope.

    A call's arrays are those that the prologue gave, then the parameters, and then the results.
    """

    def __init__(
        self, builder: Builder, parameters: Sequence[Value], results: Sequence[Value]
    ) -> None:
        statistics.count("compilations")
        with statistics.timed("fuse"):
            before, steps = schedule(builder, results)
        outputs = [buffer_of(result) for result in results]
        needed = [x for x in buffers_read(steps) if x.scope is builder.prologue]
        self.prologue = Prologue(builder, before, needed)
        self._prologue_bytes = sum(hint(byte_size(x)) for x in needed)
        with statistics.timed("plan memory"):
            plan = Plan(steps, outputs)
        arrays = [*self.prologue.buffers, *parameters, *outputs]
        self.main = Routine(plan, {x: slot for slot, x in enumerate(arrays, FIRST_SLOT)})
        self._frees_arena = False

    def instantiate(self, symbols: Mapping[str, int]) -> Instance:
        instance = self.main.instantiate(symbols)
        large = max(8 * instance.arena_words, self._prologue_bytes) > _LARGE_ARENA_BYTES
        if large and not self._frees_arena:
            self._frees_arena = True
            weakref.finalize(self, buffers.release)
        return instance
