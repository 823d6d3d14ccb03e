"""A program of primitives as native code: a prologue for the weights, and the call itself."""

from __future__ import annotations

import contextlib
import itertools
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from thinflow.compiler import statistics
from thinflow.compiler.cpu import buffers
from thinflow.compiler.cpu.routine import Instance, Place, Routine, aligned, fits_table
from thinflow.compiler.ir import Builder, Value
from thinflow.compiler.memory import Plan, buffers_read, byte_size
from thinflow.compiler.nests import buffer_of
from thinflow.compiler.schedule import schedule

# A kernel follows each of a few hundred primitives down to memory, in a few frames each.
_FRAMES = 8000
# An arena larger than this is not kept once the program that needed it is gone.
_LARGE_ARENA_BYTES = 16 << 20


@contextlib.contextmanager
def deep_stack() -> Iterator[None]:
    """The caller holds `jit.lock`, so no other compilation sets the limit meanwhile."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _FRAMES)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


class Program:
    """Computes `results`, which `control.own_results` gave, from the builder's parameters.

    A call's arrays are those that `prepare` gave, then the main scope's parameters, and then the
    results. `updates` pairs results with the parameters that they replace.
    """

    def __init__(
        self, builder: Builder, results: Sequence[Value], updates: Mapping[int, Value]
    ) -> None:
        statistics.count("compilations")
        with statistics.timed("fuse"):
            before, steps = schedule(builder, results)
        outputs = [buffer_of(result) for result in results]
        needed = [x for x in buffers_read(steps) if x.scope is builder.prologue]
        hoisted = [x for x in needed if x.op not in ("const", "parameter")]
        with statistics.timed("plan memory"):
            plan, prologue_plan = Plan(steps, outputs), Plan(before, hoisted)
        self.in_place = {n for n, old in updates.items() if plan.may_overwrite(outputs[n], old)}
        """The results whose array may be that of the parameter which they replace."""

        constants = dict.fromkeys(x for x in (*needed, *buffers_read(before)) if x.op == "const")
        large = [constant for constant in constants if not fits_table(constant)]
        self._constants = [np.ascontiguousarray(constant.content) for constant in large]
        sizes = [aligned(int(byte_size(x))) for x in hoisted]
        *starts, self._hoisted_bytes = itertools.accumulate(sizes, initial=0)
        places: dict[Value, Place] = {
            x: (2, start) for x, start in zip(hoisted, starts, strict=True)
        }
        weights = [*large, *builder.prologue.parameters]
        places.update((x, (slot, 0)) for slot, x in enumerate(weights, 3))
        self.prologue = Routine(prologue_plan, places.__getitem__) if before else None

        read = set(needed)
        self._kept = [0, *(n for n, x in enumerate(weights, 1) if x in read)]
        for slot, n in enumerate(self._kept[1:], 3):
            places[weights[n - 1]] = slot, 0
        rest = [*builder.main.parameters, *outputs]
        places.update((x, (slot, 0)) for slot, x in enumerate(rest, 2 + len(self._kept)))
        self.main = Routine(plan, places.__getitem__)
        self._frees_arena = False

    def prepare(self, weights: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Runs the prologue on the values of its parameters. What it gives is never changed."""
        hoisted = buffers.allocate((self._hoisted_bytes,), np.dtype(np.uint8))
        arrays = [hoisted, *self._constants, *map(np.ascontiguousarray, weights)]
        if self.prologue is not None:
            self.prologue.instantiate({}).run(arrays)
        return [arrays[n] for n in self._kept]

    def instantiate(self, symbols: Mapping[str, int]) -> Instance:
        instance = self.main.instantiate(symbols)
        if (
            max(instance.arena_bytes, self._hoisted_bytes) > _LARGE_ARENA_BYTES
            and not self._frees_arena
        ):
            self._frees_arena = True
            weakref.finalize(self, buffers.release)
        return instance
