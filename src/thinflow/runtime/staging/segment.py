"""A segment: the steps of a stage that lower for some shapes, as one call of a back end."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterable, Mapping, Sequence
from threading import RLock
from typing import TYPE_CHECKING

from thinflow.compiler import extents, statistics
from thinflow.core.resources import Cell
from thinflow.runtime.backends.base import (
    Backend,
    Buffer,
    Compilation,
    Direct,
    Prepared,
    Program,
    SteadyCall,
)
from thinflow.runtime.lowering.specializer import Lowered
from thinflow.runtime.staging.facts import Values
from thinflow.runtime.staging.inputs import Binding, content_of
from thinflow.runtime.staging.outputs import Collector, Item, Outcome
from thinflow.runtime.staging.weights import Weights

if TYPE_CHECKING:
    from thinflow.runtime.staging.stage import Stage

_acquire, _release = operator.methodcaller("acquire"), operator.methodcaller("release")


class Segment:
    """Sets the `wanted` registers. Then `dead` ones can be cleared, and the `rest` has to run."""

    def __init__(
        self,
        backend: Backend,
        lowered: Lowered,
        wanted: Sequence[int],
        lists: Iterable[int],
        dead: Sequence[int],
        rest: Sequence[Stage],
    ) -> None:
        self.backend, self.dead, self.rest = backend, dead, rest
        builder, prologue = lowered.builder, lowered.builder.prologue
        with_home = [x for x in lowered.variables if x.home is not None and not x.frozen]
        locked = [*with_home, *(x for x in lowered.replaced if x.home is None)]
        self.variables = [state.source for state in locked]
        """Those that a call locks: the register of each, or the cell if it is a hidden one."""
        tensors = {x: n for x, n in lowered.tensors.items() if x.scope is not prologue}
        self.tensors = list(tensors.values())
        self.lists = [place for place, n in enumerate(self.tensors) if n in lists]
        """The places of the tensors that are the rows of a list."""
        collector = Collector(backend, lowered, locked)
        sources = {n: collector.find(lowered.registers[n]) for n in wanted}
        self.results = [
            (n, source.number)
            for n, source in sources.items()
            if isinstance(source, Item) and source.among == "results"
        ]
        """The registers that simply get a result, and its number."""
        for register, _ in self.results:
            del sources[register]
        self.others = list(sources.items())
        self.replacements = [
            (locked.index(state), collector.find(state.read())) for state in lowered.replaced
        ]
        self.shapes = extents.evaluator(collector.shapes)
        self.program: Program | None = None
        if collector.results or builder.main.effects:
            homes = [state.home for state in with_home if state.home is not None]
            compilation = Compilation(builder, list(tensors), homes, collector.results)
            self.program = backend.compile(compilation)
        origins = {x.home: x.source for x in lowered.variables if isinstance(x.source, int)}
        registers = [
            origins[x] if x in origins else lowered.tensors[x] for x in prologue.parameters
        ]
        self.weights = Weights(backend, self.program, registers)
        self._cells: tuple[Binding | None, list[Cell], list[RLock]] = None, [], []
        statistics.count("segments")

    def forget_binding(self) -> None:
        self._cells = None, [], []
        self.weights.release()

    def cells_and_locks(self, binding: Binding) -> tuple[list[Cell], list[RLock]]:
        """All threads take locks in one order: those of hidden variables last, and else by id."""
        owner, cells, locks = self._cells
        if owner is not binding:
            cells = [binding.cells[x] if isinstance(x, int) else x for x in self.variables]
            hidden = {x for x in self.variables if isinstance(x, Cell)}
            locks = [cell.lock for cell in sorted(cells, key=lambda x: (x in hidden, id(x)))]
            self._cells = binding, cells, locks
        return cells, locks


class Call:
    """A segment with every size known."""

    def __init__(self, segment: Segment, symbols: Mapping[str, int]) -> None:
        self.segment = segment
        self._run = segment.program and segment.program.instantiate(symbols)
        self._shapes = segment.shapes(symbols)

    def __call__(self, binding: Binding, values: Values) -> None:
        segment = self.segment
        prepared = segment.weights.prepared
        if prepared is None or prepared.owner is not binding:
            prepared = segment.weights.prepare(binding, values)
        if not segment.variables:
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
        segment = self.segment
        tensors = [values[n] for n in segment.tensors]
        for place in segment.lists:
            tensors[place] = content_of(tensors[place]).rows  # type: ignore[attr-defined]
        results: Sequence[Buffer] = self._run(prepared.buffers, tensors, cells) if self._run else ()
        for register, number in segment.results:
            values[register] = results[number]
        if segment.others or segment.replacements:
            outcome = Outcome(values, tensors, prepared.weights, results, cells, self._shapes)
            for register, source in segment.others:
                values[register] = source.fetch(outcome)
            replacements = [(cells[n], source.fetch(outcome)) for n, source in segment.replacements]
            for cell, value in replacements:
                segment.backend.write(cell, value)

    def direct(self, binding: Binding, count: int, outputs: Sequence[int]) -> Direct | None:
        """For a function of this segment alone, whose first `count` values are its arguments."""
        segment, numbers = self.segment, dict(self.segment.results)
        if not (self._run and outputs) or segment.rest or segment.variables or segment.lists:
            return None
        if max(segment.tensors, default=-1) >= count or not all(n in numbers for n in outputs):
            return None
        results = tuple(numbers[n] for n in outputs)
        return self._run.direct(
            SteadyCall(count, tuple(segment.tensors), results, segment.weights, binding)
        )
