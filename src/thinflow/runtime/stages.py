"""A stage runs the host steps that are ready, then one native segment, then the next stage."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thinflow.compiler import ir, statistics
from thinflow.compiler.cpu import jit
from thinflow.compiler.cpu.program import deep_stack
from thinflow.compiler.cpu.routine import Instance
from thinflow.compiler.extents import Extent, hint, source
from thinflow.core import dtypes
from thinflow.core.context import building, context
from thinflow.core.resources import Cell
from thinflow.ops.control.basics import Const
from thinflow.runtime.direct import Direct, direct_form
from thinflow.runtime.flatten import FlatGraph, Step
from thinflow.runtime.interpreter import run_node
from thinflow.runtime.segments import Binding, Call
from thinflow.runtime.specialization import (
    Given,
    PinsNeeded,
    Specializer,
    is_ordered,
    waits_its_turn,
)
from thinflow.runtime.translation import may_lower
from thinflow.runtime.variants import MOST_VARIANTS, Variants

# A service that is fed every length must not grow for ever.
_MOST_CALLS = 256
_UNBOUND = Binding((), {}, (), steady=False)


class Whole:
    """What the stages of one graph share."""

    def __init__(self, flat: FlatGraph) -> None:
        self.outputs = flat.outputs
        self.captures = range(flat.captured_from, flat.arity)
        self.dtypes = dict(enumerate(flat.dtypes))
        self.constants: dict[int, Any] = {}
        self.steps: list[Step] = []
        for step in flat.steps:
            attrs = step.node.attrs
            self.dtypes.update(zip(step.outputs, attrs.output_dtypes, strict=True))
            if step.node.op_def is Const:
                self.constants[step.outputs.start] = attrs["value"], attrs["dtype"]
            else:
                self.steps.append(step)


class Stage:
    """Takes a list of arrays, one for each of `registers`. `refused` steps run on the host."""

    def __init__(
        self,
        whole: Whole,
        registers: Sequence[int],
        steps: Sequence[Step],
        refused: Mapping[Step, str],
        pinned: set[int],
    ) -> None:
        self.whole, self.registers, self.steps, self.refused = whole, registers, steps, refused
        self.before, self.native, self.later = self._divide()
        used = (n for step in self.before for n in step.inputs)
        constants = list(dict.fromkeys(n for n in used if n in whole.constants))
        self._constants = [whole.constants[n][0] for n in constants]
        layout = [*registers, *constants, *(n for step in self.before for n in step.outputs)]
        self._count = len(layout)
        self._positions = positions = {n: at for at, n in enumerate(layout)}
        self._host = [(step.node, [positions[n] for n in step.inputs]) for step in self.before]
        used = (n for step in self.native for n in step.inputs)
        self._inputs = [
            n for n in dict.fromkeys(used) if n in positions and n not in whole.constants
        ]
        self._successors: dict[Any, Stage] = {}
        self.current = _Specialization(self, pinned.intersection(self._inputs))

    def _divide(self) -> tuple[list[Step], list[Step], list[Step]]:
        before: list[Step] = []
        native: list[Step] = []
        later: list[Step] = []
        parts, made_in, ordered_in = (before, native, later), {}, 0  # type: ignore[var-annotated]
        for step in self.steps:
            part = max(
                [ordered_in * waits_its_turn(step), *(made_in.get(n, 0) for n in step.inputs)]
            )
            on_host = step in self.refused or not may_lower(step.node)
            part = part + (part == 1) if on_host else max(part, 1)
            parts[part].append(step)
            made_in.update(dict.fromkeys(step.outputs, part))
            ordered_in = part if is_ordered(step) else ordered_in
        return parts

    def run(self, values: list[np.ndarray]) -> tuple[Stage | None, list[np.ndarray]]:
        if self._host:
            self._run_on_host(values)
        current = self.current
        binding = current.binding
        if not binding.steady or (
            binding.held and not all(map(operator.is_, current.held_in(values), binding.held))  # type: ignore[misc]
        ):
            binding = current.bind(values)
        key = [values[at].shape for at in current.tensors]
        for at in current.pinned_at:
            key.append(values[at].tobytes() if values[at].size <= ir.FOLD_LIMIT else None)  # type: ignore[arg-type]
        call = binding.calls.get(frozen := tuple(key))
        if call is None:
            binding, call = self._choose(values, current, binding, frozen)
        return call.segment.following, call(binding, values)

    def direct(self, values: list[np.ndarray], count: int) -> Direct | None:
        """The direct form of a call that has just run, if only its first `count` values vary."""
        current = self.current
        binding = current.binding
        if (
            self._host
            or current.pinned
            or not binding.steady
            or min(current.held, default=count) < count
        ):
            return None
        if not all(values[at] is held for at, held in zip(current.held, binding.held, strict=True)):
            return None
        call = binding.calls.get(tuple(values[at].shape for at in current.tensors))
        return call and direct_form(call, binding, count, self._count)

    def _run_on_host(self, values: list[np.ndarray]) -> None:
        if not context.plain:  # A kernel may run the user's Python, which must do so eagerly.
            with building(None):
                return self._run_on_host(values)
        statistics.counts["host steps"] += len(self._host)
        values += self._constants
        observer = Instance.observer
        for step, (node, inputs) in zip(self.before, self._host, strict=True):
            start = observer and observer.now()
            values += run_node(node, [values[at] for at in inputs])
            if observer:
                observer.host_step(node, self._reason(step), start, observer.now())

    def _reason(self, step: Step) -> str:
        if step in self.refused:
            return self.refused[step]
        kinds = [each.name for each in step.node.attrs.output_dtypes if each.name not in ir.NATIVE]
        if step.node.op_def.lower is not None and kinds:
            return f"compiled code has no dtype {kinds[0]}"
        return "the op has no compiled form"

    def _choose(self, values: Any, current: _Specialization, binding: Binding, key: Any) -> Any:
        structure, numbers = current.describe(values, binding)
        found = current.variants.find(structure, numbers)
        if found is None:
            with jit.lock:
                found = current.variants.find(structure, numbers)
                try:
                    found = found or self._specialize(values, current, binding, structure, numbers)
                except PinsNeeded as need:
                    self.current = current = _Specialization(self, current.pinned | need.registers)
                    return self._choose(values, current, current.bind(values), None)
        call = Call(*found)
        if len(binding.calls) >= _MOST_CALLS:
            binding.calls.clear()
        if key is not None:
            binding.calls[key] = call
        return binding, call

    def _specialize(
        self, values: Any, current: _Specialization, binding: Binding, structure: Any, numbers: Any
    ) -> Any:
        too_many = len(current.variants.all) >= MOST_VARIANTS
        sizes = numbers if too_many else current.variants.generalize(structure, numbers)
        specializer = Specializer(current.given(values, binding, sizes), self.whole.constants)
        with deep_stack(), specializer.builder.active(), np.errstate(all="ignore"):
            if too_many:
                specializer.deferred = self.native
                specializer.refused = dict.fromkeys(self.native, "its sizes vary in too many ways")
            else:
                with statistics.timed("lower"):
                    specializer.lower(self.native)
            following = self._successor(specializer)
            outputs = self.whole.outputs if following is None else following.registers
            segment = specializer.assemble(outputs, self._positions, self._count)
        segment.following = following
        if not too_many:
            current.variants.add(structure, sizes, specializer.builder.guards, segment)
        return segment, {source(size): hint(size) for size in sizes if isinstance(size, Extent)}

    def _successor(self, specializer: Specializer) -> Stage | None:
        remaining = {*specializer.deferred, *self.later}
        if not remaining:
            return None
        key = frozenset(remaining), frozenset(specializer.refused)
        if key not in self._successors:
            steps = [step for step in self.steps if step in remaining]
            made = {n for step in steps for n in step.outputs}
            used = itertools.chain((n for step in steps for n in step.inputs), self.whole.outputs)
            registers = [
                n for n in dict.fromkeys(used) if n not in made and n not in self.whole.constants
            ]
            # What was known while lowering is mostly shapes, which the next stage will need too.
            known = {
                n
                for n, value in specializer.registers.items()
                if getattr(value, "array", None) is not None and value.dtype in dtypes.INDICES
            }
            refused = {**self.refused, **specializer.refused}
            self._successors[key] = Stage(self.whole, registers, steps, refused, known)
        return self._successors[key]


class _Specialization:
    """A stage's compiled code, for one choice of the inputs whose content is `pinned`."""

    def __init__(self, stage: Stage, pinned: set[int]) -> None:
        whole, self.pinned = stage.whole, pinned
        self.inputs = [(n, stage._positions[n], whole.dtypes[n].base_dtype) for n in stage._inputs]
        self.tensors: list[int] = []
        self.held: list[int] = []
        for register, at, dtype in self.inputs:
            captured = register in whole.captures and register not in pinned
            if dtype is dtypes.resource or (captured and dtype.name in ir.NATIVE):
                self.held.append(at)
            elif dtype.name in ir.NATIVE:
                self.tensors.append(at)
        self.pinned_at = [stage._positions[n] for n in pinned]
        self.held_in = operator.itemgetter(*self.held, *self.held[:1]) if self.held else None
        self.binding = _UNBOUND
        self.variants = Variants()
        self._calls: dict[Any, dict[Any, Call]] = {}

    def bind(self, values: Sequence[np.ndarray]) -> Binding:
        held, key, steady = [values[at] for at in self.held], [], True
        cells: dict[int, Cell] = {}
        first: dict[Cell, int] = {}
        for at, array in zip(self.held, held, strict=True):
            cell = array[()] if array.dtype.hasobject and not array.ndim else None
            if isinstance(cell, Cell) and cell.dtype.name in ir.NATIVE:
                cells[at], value = cell, cell.array
                steady = steady and value is not None and cell.shape.is_fully_defined()
                kind = first.setdefault(cell, at), cell.dtype, cell.shape._dims
                key.append((kind, None if value is None else value.shape))
            else:
                key.append((None, None if array.dtype.hasobject else array.shape))
        if len(self._calls) >= _MOST_CALLS:
            self._calls.clear()
        calls = self._calls.setdefault(tuple(key), {})
        self.binding = binding = Binding(
            held, cells, dict(zip(self.held, key, strict=True)), steady, calls
        )
        return binding

    def _parts(self, values: Any, binding: Binding) -> Any:
        """For each input: its register, what is given, its static description, its numbers."""
        for register, at, dtype in self.inputs:
            given, array = Given(at, dtype, cell=binding.cells.get(at)), values[at]
            if at in binding.key:
                kind, given.shape = binding.key[at]
                given.frozen = True
                varies = given.shape is not None and kind is not None and kind[2] != given.shape
                yield (
                    (register, given, (kind, len(given.shape)), given.shape)
                    if varies
                    else (register, given, (kind, given.shape), ())
                )
            elif dtype.name not in ir.NATIVE:
                yield register, given, None, ()
            elif register not in self.pinned or array.size > ir.FOLD_LIMIT:
                given.shape = array.shape
                yield register, given, array.ndim, array.shape
            else:
                given.content = array.copy()
                sizes = dtype in dtypes.INDICES and array.size <= 8
                yield (
                    register,
                    given,
                    (array.shape, sizes or array.tobytes()),
                    array.ravel().tolist() * sizes,
                )

    def describe(self, values: Any, binding: Binding) -> tuple[Any, list[int]]:
        parts = list(self._parts(values, binding))
        return tuple(part[2] for part in parts), [n for part in parts for n in part[3]]

    def given(self, values: Any, binding: Binding, sizes: Sequence[Any]) -> dict[int, Given]:
        found, remaining = {}, iter(sizes)
        for register, given, _, numbers in self._parts(values, binding):
            own = tuple(itertools.islice(remaining, len(numbers)))
            if own and given.content is not None:
                given.content = np.array(own, object).reshape(given.content.shape)
            elif own:
                given.shape = own
            found[register] = given
        return found
