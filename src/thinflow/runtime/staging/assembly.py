"""Lowers and compiles the steps of a stage. A start that finds them all cached never loads this."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

import numpy as np

from thinflow.compiler import extents, statistics
from thinflow.compiler.extents import Shape, same_shape
from thinflow.compiler.ir import Builder, Value
from thinflow.runtime.backends.base import Backend, Compilation
from thinflow.runtime.flatten import Step
from thinflow.runtime.lowering.dense_lists import DenseList
from thinflow.runtime.lowering.descriptions import InputDescription, PinsNeeded, Refusal
from thinflow.runtime.lowering.specializer import Lowered, Specializer
from thinflow.runtime.lowering.stand_ins import Lowering, Opaque, VariableState
from thinflow.runtime.staging.facts import GraphFacts
from thinflow.runtime.staging.segment import SegmentPlan
from thinflow.runtime.staging.sources import Item, Listed, OfVariable, Part, Reshaped, Source


def plan_segment(
    builder: Builder,
    facts: GraphFacts,
    steps: Sequence[Step],
    given: Mapping[int, InputDescription],
    withheld: Mapping[Step, Refusal],
    dying: Container[int],
) -> SegmentPlan | PinsNeeded:
    """`dying` are the registers that nothing needs after these steps."""
    with builder.active(), np.errstate(all="ignore"):
        with statistics.timed("lower"):
            lowered = Specializer(
                builder, facts.backend.lowering_of, given, facts.constants, withheld
            ).lower(steps)
        if isinstance(lowered, PinsNeeded):
            return lowered
        deferred = set(lowered.deferred)
        used_later = {n for step in deferred for n in step.inputs}
        made = (n for step in steps if step not in deferred for n in step.outputs)
        wanted = [n for n in made if n in used_later or n not in dying]
        lists = {n for n, description in given.items() if description.items is not None}
        return _assemble(facts.backend, lowered, wanted, lists)


def _assemble(
    backend: Backend, lowered: Lowered, wanted: Sequence[int], lists: Container[int]
) -> SegmentPlan:
    builder, prologue = lowered.builder, lowered.builder.prologue
    homes = {x.home: x for x in lowered.variables if x.home is not None and not x.frozen}
    locked = [*homes.values(), *(x for x in lowered.replaced if x.home is None)]
    tensors = {x: n for x, n in lowered.tensors.items() if x.scope is not prologue}
    collector = _Collector(backend, lowered, locked)
    results, others = [], []
    for register in wanted:
        source = collector.find(lowered.registers[register])
        if isinstance(source, Item) and source.among == "results":
            results.append((register, source.number))
        else:
            others.append((register, source))
    places = {state: number for number, state in enumerate(locked)}
    replacements = [(places[state], collector.find(state.read())) for state in lowered.replaced]
    program = None
    if collector.results or builder.main.effects:
        compilation = Compilation(builder, list(tensors), list(homes), collector.results)
        program = backend.compile(compilation)
    registers = {x.home: x.source for x in lowered.variables if isinstance(x.source, int)}
    return SegmentPlan(
        program=program,
        weights=[
            registers[x] if x in registers else lowered.tensors[x] for x in prologue.parameters
        ],
        tensors=list(tensors.values()),
        lists=[place for place, n in enumerate(tensors.values()) if n in lists],
        variables=[state.source for state in locked],
        constants=collector.constants,
        shapes=extents.evaluator(collector.shapes),
        results=results,
        others=others,
        replacements=replacements,
        deferred=lowered.deferred,
        refused=lowered.refused,
        guards=list(builder.guards),
        guard_owners=lowered.guard_owners,
        has_bad_operands=lowered.has_bad_operands,
    )


class _Collector:
    """Gathers the `results` that the program has to give, and what else a call needs."""

    def __init__(self, backend: Backend, lowered: Lowered, locked: Sequence[VariableState]) -> None:
        self._free_reshapes = backend.free_reshapes
        self.results: list[Value] = []
        self.constants: list[np.ndarray] = []
        self.shapes: list[Shape] = []
        self._known: dict[Value, tuple[Source, Shape]] = {}
        for number, weight in enumerate(lowered.builder.prologue.parameters):
            self._known[weight] = Item("weights", number), weight.shape
        for number, tensor in enumerate(x for x in lowered.tensors if x not in self._known):
            self._known[tensor] = Item("tensors", number), tensor.shape
        for number, state in enumerate(locked):
            value = state.now.value
            if value is not None and value.array is None and not state.now.replaced:
                assert state.shape is not None
                self._known.setdefault(self._base(value), (OfVariable(number), state.shape))

    def _base(self, value: Value) -> Value:
        return value.args[0] if value.op == "reshape" and self._free_reshapes else value

    def find(self, value: Lowering) -> Source:
        if isinstance(value, Opaque):
            return Item("values", value.register)
        if isinstance(value, VariableState):
            assert isinstance(value.source, int), "no op gives out its hidden variable"
            return Item("values", value.source)
        if isinstance(value, DenseList):
            rows = None if value.buffer is None else self.find(value.buffer)
            return Listed(value.empty(), self.find(value.length), rows)
        if value.op == "part":
            return Part(*map(self.find, value.args))
        if value.array is not None and not value.holds_extents:
            self.constants.append(value.array)
            return Item("constants", len(self.constants) - 1)
        base = self._base(value)
        if base not in self._known:
            self._known[base] = Item("results", len(self.results)), value.shape
            self.results.append(value)
        source, shape = self._known[base]
        if same_shape(shape, value.shape):
            return source
        self.shapes.append(value.shape)
        return Reshaped(source, len(self.shapes) - 1)
