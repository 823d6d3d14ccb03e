"""A segment: the steps of a stage that lower for some shapes, as one call of a back end."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from threading import RLock
from typing import TYPE_CHECKING

import numpy as np

from thinflow.compiler import statistics
from thinflow.compiler.extents import Evaluator
from thinflow.core.resources import Cell
from thinflow.runtime.backends.base import (
    Backend,
    Buffer,
    Direct,
    Prepared,
    Program,
    SteadyCall,
)
from thinflow.runtime.flatten import Step
from thinflow.runtime.lowering.descriptions import Refusal
from thinflow.runtime.staging.facts import Values
from thinflow.runtime.staging.inputs import Binding, content_of
from thinflow.runtime.staging.sources import Outcome, Source
from thinflow.runtime.staging.weights import Weights

if TYPE_CHECKING:
    from thinflow.runtime.staging.stage import Stage

_acquire, _release = operator.methodcaller("acquire"), operator.methodcaller("release")


@dataclass(frozen=True)
class SegmentPlan:
    """What compiling gives. It holds nothing of one call or process, so it can be kept on disk."""

    program: Program | None
    weights: Sequence[int]
    tensors: Sequence[int]
    """The registers that the program takes, like `weights`."""
    lists: Sequence[int]
    """The places of the tensors that are the rows of a list."""
    variables: Sequence[int | Cell]
    """Those that a call locks: the register of each, or the cell if it is a hidden one."""
    constants: Sequence[np.ndarray]
    shapes: Evaluator
    results: Sequence[tuple[int, int]]
    """Each register that simply gets a result, with that result's number."""
    others: Sequence[tuple[int, Source]]
    replacements: Sequence[tuple[int, Source]]
    """Each variable that gets a new array after the call, by its number."""
    deferred: Sequence[Step]
    refused: Mapping[Step, Refusal]
    guards: Sequence[str]
    """What the symbols have to satisfy, as Python source."""
    guard_owners: Sequence[Step]
    has_bad_operands: bool


class Segment:
    """A plan in use. After a call the `dead` registers can be cleared, and the `rest` runs."""

    def __init__(
        self, backend: Backend, plan: SegmentPlan, dead: Sequence[int], rest: Sequence[Stage]
    ) -> None:
        self.backend, self.plan, self.dead, self.rest = backend, plan, dead, rest
        self.constants = list(map(backend.adopt, plan.constants))
        self.weights = Weights(backend, plan.program, plan.weights)
        self._cells: tuple[Binding | None, list[Cell], list[RLock]] = None, [], []
        statistics.count("segments")

    def forget_binding(self) -> None:
        self._cells = None, [], []
        self.weights.release()

    def cells_and_locks(self, binding: Binding) -> tuple[list[Cell], list[RLock]]:
        """All threads take locks in one order: those of hidden variables last, and else by id."""
        owner, cells, locks = self._cells
        if owner is not binding:
            cells = [binding.cells[x] if isinstance(x, int) else x for x in self.plan.variables]
            hidden = {x for x in self.plan.variables if isinstance(x, Cell)}
            locks = [cell.lock for cell in sorted(cells, key=lambda x: (x in hidden, id(x)))]
            self._cells = binding, cells, locks
        return cells, locks


class Call:
    """A segment with every size known."""

    def __init__(self, segment: Segment, symbols: Mapping[str, int]) -> None:
        self.segment, self._plan = segment, segment.plan
        self._run = segment.plan.program and segment.plan.program.instantiate(symbols)
        self._shapes = segment.plan.shapes(symbols)

    def __call__(self, binding: Binding, values: Values) -> None:
        segment = self.segment
        prepared = segment.weights.prepared
        if prepared is None or prepared.owner is not binding:
            prepared = segment.weights.prepare(binding, values)
        if not self._plan.variables:
            return self._compute(prepared, values, ())
        cells, locks = segment.cells_and_locks(binding)
        taken: list[RLock] = []
        try:
            # These loops are in C, so no signal can come between taking a lock and noting it.
            taken.extend(filter(_acquire, locks))
            self._compute(prepared, values, cells)
        finally:
            any(map(_release, taken))

    def run_if_unchanged(self, binding: Binding, values: Values) -> bool:
        """For variables that can change their shapes: gives `False` if another thread did that."""
        with contextlib.ExitStack() as locks:
            for cell in sorted(binding.cells.values(), key=id):
                locks.enter_context(cell.lock)
            if unchanged := binding.has_its_shapes():
                self(binding, values)
        return unchanged

    def _compute(self, prepared: Prepared, values: Values, cells: Sequence[Cell]) -> None:
        segment, plan = self.segment, self._plan
        tensors = [values[n] for n in plan.tensors]
        for place in plan.lists:
            tensors[place] = content_of(tensors[place]).rows  # type: ignore[attr-defined]
        results: Sequence[Buffer] = self._run(prepared.buffers, tensors, cells) if self._run else ()
        for register, number in plan.results:
            values[register] = results[number]
        if plan.others or plan.replacements:
            outcome = Outcome(
                segment.backend,
                values,
                tensors,
                prepared.weights,
                results,
                cells,
                segment.constants,
                self._shapes,
            )
            for register, source in plan.others:
                values[register] = source.fetch(outcome)
            replacements = [(cells[n], source.fetch(outcome)) for n, source in plan.replacements]
            for cell, value in replacements:
                segment.backend.write(cell, value)

    def direct(self, binding: Binding, count: int, outputs: Sequence[int]) -> Direct | None:
        """For a function of this segment alone, whose first `count` values are its arguments."""
        segment, plan, numbers = self.segment, self._plan, dict(self._plan.results)
        if not (self._run and outputs) or segment.rest or plan.variables or plan.lists:
            return None
        if max(plan.tensors, default=-1) >= count or not all(n in numbers for n in outputs):
            return None
        results = tuple(numbers[n] for n in outputs)
        return self._run.direct(
            SteadyCall(count, tuple(plan.tensors), results, segment.weights, binding)
        )
