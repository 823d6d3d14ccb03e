"""The steps of a stage that lower for some shapes, as one call of a PJRT executable."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from thinflow.compiler.ir import Value
from thinflow.compiler.stablehlo.module import Module, failure_of
from thinflow.compiler.stablehlo.rules import StableHloBuilder
from thinflow.core.tensor import box
from thinflow.runtime.dense_lists import DenseList
from thinflow.runtime.flatten import Step
from thinflow.runtime.interpreter import located
from thinflow.runtime.pjrt.client import Client
from thinflow.runtime.pjrt.resident import Resident, ResidentCell, as_array, as_resident
from thinflow.runtime.specialization import Given, Specializer
from thinflow.runtime.stand_ins import Opaque, VariableState
from thinflow.runtime.translation import Translator

Registers = dict[int, Any]
"""By number: a NumPy array, or a `Resident`."""
Finder = Callable[[Registers, dict[Any, Any]], Any]
"""(the registers, what the call has read and computed) -> a value that leaves the segment."""


class DeviceSpecializer(Specializer):
    def __init__(
        self, given: Mapping[int, Given], constants: Mapping[int, Any], withheld: Container[Step]
    ) -> None:
        super().__init__(given, constants)
        self._withheld = withheld
        self.builder = StableHloBuilder()
        self.translator = Translator(self.builder)

    def _try(self, step: Step) -> bool:
        return step not in self._withheld and super()._try(step)


class DeviceSegment:
    """Takes the registers of a call, and gives those that are `wanted` afterwards."""

    following: Any = None

    def __init__(self, client: Client, lowered: DeviceSpecializer, wanted: Sequence[int]) -> None:
        self._client = client
        self._results: dict[Value, None] = {}
        self._passed_on: set[Value] = set()
        self._outputs = {
            n: self._finder(lowered.value(n) if n in lowered.registers else Opaque(n))
            for n in wanted
        }
        hidden = {state: ResidentCell.of(cell) for cell, state in lowered.translator.hidden.items()}
        sources: dict[Any, Any] = {s: s.register for s in lowered._variables.values()} | hidden
        changed = [state for state in sources if state.written not in (None, state.parameter)]
        self._sources = list(sources.values())
        """For each variable, the register of its handle, or the hidden cell itself."""
        numbers = {state: number for number, state in enumerate(sources)}
        self._writes = [(numbers[state], self._finder(state.written)) for state in changed]
        results = list(self._results)
        updates: dict[int, Value] = {}
        for state in changed:
            old, new = state.parameter, state.written
            if old is None or old in self._passed_on or new not in self._results:
                continue
            if old.shape == new.shape:
                updates.setdefault(results.index(new), old)
        self._tensors = dict(lowered._parameters)
        self._reads = {s.parameter: numbers[s] for s in sources if s.parameter is not None}
        self._donated = {old: self._reads.pop(old) for old in updates.values()}
        self._executable: Any = None
        if results or lowered.builder.main.effects:
            module = Module(lowered.builder, results, updates)
            self._executable, self._checks = client.compile(module.text), module.checks
            self._parameters = module.parameters
            self._constants = {
                p: Resident(client, p.array) for p in module.parameters if p.op == "const"
            }
            self._updated = {self._donated[old]: results[n] for n, old in updates.items()}

    def _finder(self, value: Any) -> Finder:
        if isinstance(value, Opaque | VariableState):
            register: Any = value.register
            return lambda registers, values: registers[register]
        if isinstance(value, DenseList):
            build = value.to_host()
            parts = [self._finder(x) for x in (value.length, value.buffer) if x is not None]
            return lambda *state: box(build(*(as_array(part(*state)) for part in parts)))
        if value.array is not None:
            constant = (
                Resident(self._client, value.array) if value.dtype.is_floating else value.array
            )
            return lambda registers, values: constant
        if value.op == "parameter":
            self._passed_on.add(value)
        else:
            self._results[value] = None
        return lambda registers, values: values[value]

    def __call__(self, registers: Registers, locate: bool) -> Registers:
        client = self._client
        cells = [
            ResidentCell.of(registers[source][()]) if type(source) is int else source
            for source in self._sources
        ]
        with contextlib.ExitStack() as locks:
            for cell in sorted(cells, key=id):
                locks.enter_context(cell.lock)
            values = {p: as_resident(registers[n], client) for p, n in self._tensors.items()}
            values.update((p, cells[n].resident(client)) for p, n in self._reads.items())
            if self._executable is not None:
                self._execute(cells, values, locate)
            for number, find in self._writes:
                cells[number].replace(as_resident(find(registers, values), client))
        return {number: find(registers, values) for number, find in self._outputs.items()}

    def _execute(
        self, cells: list[ResidentCell], values: dict[Value, Resident], locate: bool
    ) -> None:
        client = self._client
        values.update(self._constants)
        buffers = [
            cells[self._donated[p]].donation(client) if p in self._donated else values[p].buffer()
            for p in self._parameters
        ]
        outputs = client.run(self._executable, buffers)
        made = dict(zip(self._results, outputs, strict=False))
        # The old buffers are gone, so the variables get their new ones whatever happens next.
        for number, result in self._updated.items():
            cells[number].replace(Resident(client, buffer=made[result], counted=False))
        for number, result in self._updated.items():
            values[result] = cells[number].resident(client).counted()
            del made[result]
        values.update((result, Resident(client, buffer=buffer)) for result, buffer in made.items())
        if self._checks and (failed := int(client.get(outputs[-2]))):
            check = self._checks[failed - 1]
            raise located(
                failure_of(check, client.get(outputs[-1])), check.origin if locate else None
            )
