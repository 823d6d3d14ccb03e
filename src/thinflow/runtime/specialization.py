"""Builds the segment of a stage for one kind of call."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thinflow.compiler import ir, prim, statistics
from thinflow.compiler.cpu.program import Program
from thinflow.compiler.cpu.rules import RULES
from thinflow.compiler.extents import Shape, hint, is_static, same_shape
from thinflow.compiler.ir import Builder, NeedsValue, NotLowerable, Value
from thinflow.compiler.prim import control
from thinflow.core.dtypes import DType
from thinflow.core.errors import OpError
from thinflow.core.resources import Cell
from thinflow.core.tensor import box
from thinflow.ops.control.functional import WHILES
from thinflow.runtime.dense_lists import DenseList
from thinflow.runtime.flatten import Step
from thinflow.runtime.segments import Segment, Source
from thinflow.runtime.stand_ins import Opaque, VariableState
from thinflow.runtime.translation import Translator


@dataclass
class Given:
    """What a segment may assume of one of the stage's values."""

    position: int
    dtype: DType
    shape: Shape | None = None
    """Of the tensor, or of the variable's value. With neither a shape nor a cell it is opaque."""
    content: Any = None
    cell: Cell | None = None
    frozen: bool = False


class PinsNeeded(Exception):
    """Shapes depend on the content of these registers."""

    def __init__(self, registers: set[int]) -> None:
        self.registers = registers


def is_ordered(step: Step) -> bool:
    """Whether it has to keep its place among the other steps of which that is true."""
    return step.required or step.node.op_def.stateful or step.node.op_def.state is not None


def waits_its_turn(step: Step) -> bool:
    """A loop too, which may end only because an earlier assertion fails or a print is read."""
    return is_ordered(step) or step.node.op_def in WHILES


class Specializer:
    """Lowers what it can of `steps`. The others are `deferred`, some with a reason for the host."""

    def __init__(self, given: Mapping[int, Given], constants: Mapping[int, Any]) -> None:
        self.builder = Builder(RULES)
        self.translator = Translator(self.builder)
        self.given = given
        self.constants = constants
        self.registers: dict[int, Any] = {}
        self.deferred: list[Step] = []
        self.refused: dict[Step, str] = {}
        self._parameters: dict[Value, int] = {}
        """The register of each parameter that is a tensor."""
        self._variables: dict[Cell, VariableState] = {}

    def lower(self, steps: Sequence[Step]) -> None:
        written = self.translator.writes_of(steps).registers
        self._written = {self.given[n].cell for n in written if n in self.given}
        blocked: set[int] = set()
        state_blocked = False
        for step in steps:
            ready = blocked.isdisjoint(step.inputs) and not (state_blocked and waits_its_turn(step))
            if not (ready and self._try(step)):
                self.deferred.append(step)
                blocked.update(step.outputs)
                state_blocked |= is_ordered(step)

    def _try(self, step: Step) -> bool:
        translator, mark = self.translator, self.translator.mark()
        inputs = [self.value(number) for number in step.inputs]
        # A failed check drops the call's writes, but those before an assertion have to stand.
        if step.node.type == "Assert" and translator.journal and inputs[0].array is None:
            return False
        try:
            results = translator.lower(step.node, inputs)
        except NeedsValue as need:
            if pins := self._pins_for(need.value):
                raise PinsNeeded(pins) from None
            if all(n in self.given or n in self.constants for n in step.inputs):
                self.refused[step] = str(need)
        except (NotLowerable, ValueError, IndexError, ZeroDivisionError, OpError) as reason:
            self.refused[step] = str(reason)  # If it is a mistake, the kernel will report it.
        else:
            self.registers.update(zip(step.outputs, results, strict=True))
            return True
        translator.undo(mark)
        return False

    def _pins_for(self, value: Value) -> set[int]:
        """The small inputs from which `value` follows, or nothing if it takes more than those."""
        pins, seen, pending = set(), set(), [value]
        while pending:
            item = pending.pop()
            if item in seen or item.array is not None:
                continue
            seen.add(item)
            if math.prod(map(hint, item.shape)) > ir.FOLD_LIMIT or item.scope.depth > 1:
                return set()
            if item.op in ("parameter", "result"):
                direct = value is item or value.args == (item,)
                if item not in self._parameters or (item.dtype.is_floating and not direct):
                    return set()
                pins.add(self._parameters[item])
            pending += item.args
        return pins

    def value(self, register: int) -> Any:
        if register not in self.registers:
            self.registers[register] = self._enter(register)
        return self.registers[register]

    def _enter(self, register: int) -> Any:
        if register in self.constants:
            return ir.wrap(*self.constants[register])
        builder, given = self.builder, self.given[register]
        if given.cell is not None:
            if given.cell not in self._variables:
                frozen = given.cell not in self._written
                state = VariableState(
                    builder, self.translator.journal, given.cell, given.shape, frozen
                )
                state.register, self._variables[given.cell] = register, state
            return self._variables[given.cell]
        if given.content is not None:
            return prim.constant(given.content, given.dtype)
        if given.shape is None:
            return Opaque(register)
        scope = builder.prologue if given.frozen else builder.main
        parameter = builder.parameter(given.shape, given.dtype, scope)
        self._parameters[parameter] = register
        return parameter

    def assemble(self, outputs: Sequence[int], positions: Mapping[int, int], count: int) -> Segment:
        """Compiles it. `positions` place registers among the stage's `count` values."""
        sources: dict[Any, Source] = {p: positions[n] for p, n in self._parameters.items()}
        states: dict[VariableState, Source] = {s: c for c, s in self.translator.hidden.items()}
        states.update((s, positions[s.register]) for s in self._variables.values())  # type: ignore[index]
        locked = [
            s for s in states if s.written is not None or not (s.frozen or s.parameter is None)
        ]
        sources.update((s.parameter, source) for s, source in states.items() if s.frozen)
        sources.update((s.parameter, count + number) for number, s in enumerate(locked))
        segment = Segment(variables=[states[state] for state in locked])
        segment.weights = [sources[p] for p in self.builder.prologue.parameters]
        segment.parameters = [sources[p] for p in self.builder.main.parameters]  # type: ignore[misc]
        collector = _Collector(self.builder, segment, sources, positions)
        wanted = [
            ("value", positions[n]) if n in positions else collector.find(self.value(n))
            for n in outputs
        ]
        changed = {
            n: s.written for n, s in enumerate(locked) if s.written not in (None, s.parameter)
        }
        writes = {number: collector.find(value) for number, value in changed.items()}
        replaced = collector.replacements({n: locked[n].parameter for n in changed}, changed)
        if collector.results or self.builder.main.effects:
            results = control.own_results(list(collector.results), self.builder.main)
            updates = {result: locked[n].parameter for result, n in replaced.items()}
            segment.program = Program(self.builder, results, updates)  # type: ignore[arg-type]
            segment.overwrites = {result: replaced[result] for result in segment.program.in_place}
        locate = collector.finish(count + len(locked))
        segment.outputs = list(map(locate, wanted))
        segment.writes = [(number, locate(found)) for number, found in writes.items()]
        statistics.count("segments")
        return segment


Found = tuple[str, int]
"""A part of the list in which a call collects arrays, and a position in that part."""


def _unshaped(value: Value) -> Value:
    return value.args[0] if value.op == "reshape" else value


class _Collector:
    """Works out where a call finds each value that leaves the segment."""

    def __init__(self, builder: Builder, segment: Segment, sources: Any, positions: Any) -> None:
        self.builder, self.segment, self.sources, self.positions = (
            builder,
            segment,
            sources,
            positions,
        )
        self.results: dict[Value, int] = {}
        self._passed_on: set[Value] = set()
        self._derived: list[tuple[Any, list[Found]]] = []

    def find(self, value: Any) -> Found:
        if isinstance(value, Opaque | VariableState):
            return "value", self.positions[value.register]
        if isinstance(value, DenseList):
            build, parts = value.to_host(), [value.length, value.buffer]
            places = [self.find(part) for part in parts if part is not None]
            return self._derive(lambda *arrays: box(build(*arrays)), places)
        if value.array is not None and not value.holds_extents:
            self.segment.constants.append(value.array)
            return "constant", len(self.segment.constants) - 1
        base = _unshaped(value)
        if base.op == "parameter":
            self._passed_on.add(base)
            found, shape = ("value", self.sources[base]), base.shape
            if base.scope is self.builder.prologue:
                self.segment.passes_weights = True
                found = "weight", base.scope.parameters.index(base)
        else:
            if base not in self.results:
                self.results[base] = len(self.results)
                self.segment.results.append((value.shape, value.dtype))
            found = "result", self.results[base]
            shape = self.segment.results[found[1]][0]
        return found if same_shape(shape, value.shape) else self._derive(value.shape, [found])

    def _derive(self, how: Any, parts: list[Found]) -> Found:
        self._derived.append((how, parts))
        return "derived", len(self._derived) - 1

    def replacements(self, old: Mapping[int, Any], new: Mapping[int, Any]) -> dict[int, int]:
        """For each result that may take the memory of a variable's old value, that variable."""
        return {
            result: number
            for number, before in old.items()
            if before is not None and before not in self._passed_on and is_static(before.shape)
            if (result := self.results.get(_unshaped(new[number]))) is not None
            if same_shape(self.segment.results[result][0], before.shape)
        }

    def finish(self, first_result: int) -> Callable[[Found], int]:
        segment = self.segment
        sizes = (
            len(segment.results),
            len(segment.constants),
            len(segment.weights) * segment.passes_weights,
        )
        firsts = np.cumsum([first_result, *sizes]).tolist()
        starts = dict(
            zip(("result", "constant", "weight", "derived"), firsts, strict=True), value=0
        )

        def locate(found: Found) -> int:
            return starts[found[0]] + found[1]

        segment.derived = [(how, list(map(locate, parts))) for how, parts in self._derived]
        return locate
