"""The back end that prints StableHLO, and runs it on one device of a PJRT client."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from thinflow.compiler.cpu.prologue import Same
from thinflow.compiler.ir import Builder
from thinflow.compiler.prim.checks import CheckFailed
from thinflow.compiler.stablehlo.module import Module, failure_of
from thinflow.compiler.stablehlo.rules import StableHloBuilder
from thinflow.core import ownership
from thinflow.core.resources import Cell
from thinflow.runtime.backends.base import Buffer, Compilation, SteadyCall
from thinflow.runtime.backends.pjrt.client import Client, DeviceArray
from thinflow.runtime.backends.pjrt.resident import Resident, as_array, as_resident


class PjrtBackend:
    symbolic_sizes = free_reshapes = stops_loops = keeps_plans = False

    def __init__(self, client: Client) -> None:
        self.client = client
        self._copies: weakref.WeakValueDictionary[Hashable, Resident]
        self._copies = weakref.WeakValueDictionary()

    def cache_key(self) -> object:
        return self.client.device.device_kind

    def builder(self) -> Builder:
        return StableHloBuilder()

    def compile(self, compilation: Compilation) -> _Program:
        return _Program(self, compilation)

    def to_host(self, value: Buffer) -> np.ndarray:
        return as_array(value)

    def adopt(self, array: np.ndarray) -> Buffer:
        """Whole numbers stay on the host, where they are mostly needed as sizes."""
        return Resident(self.client, array) if array.dtype.kind not in "iubO" else array

    def shared_copy(self, value: Buffer, identity: Hashable) -> Resident:
        """A weight on the device. One in main memory is copied once for all that use it."""
        resident = as_resident(value, self.client)
        return resident if resident is value else self._copies.setdefault(identity, resident)

    def read(self, cell: Cell) -> Resident:
        with cell.lock:
            value = cell.on_device
            if type(value) is not Resident or value.client is not self.client:
                cell.move_to(value := Resident(self.client, cell.read()))
            return value

    def write(self, cell: Cell, value: Buffer) -> None:
        cell.announce_change()
        cell.move_to(as_resident(value, self.client))

    def donation(self, cell: Cell) -> DeviceArray:
        """A buffer with the value that may be overwritten: a copy, if anything else can see it."""
        cell.announce_change()
        buffer = self.read(cell).buffer()
        alone = ownership.holds_alone(cell, "on_device") and not self.read(cell).exported
        return buffer if alone else self.client.put(buffer)


class _Program:
    """Its sizes are fixed, so it is its own `Run`."""

    def __init__(self, backend: PjrtBackend, compilation: Compilation) -> None:
        self._backend, builder = backend, compilation.builder
        module = Module(builder, compilation.results)
        self._executable, self._checks = backend.client.compile(module.text), module.checks
        constants = [x for x in module.parameters if x.op == "const"]
        self._constants = [backend.shared_copy(x.content, Same(x.content)) for x in constants]
        given = [*constants, *builder.prologue.parameters, *compilation.tensors]
        places = {x: place for place, x in enumerate([*given, *compilation.homes])}
        self._order = [places[x] for x in module.parameters]
        self._homes = len(compilation.homes)
        self._assigned = [places[home] - len(given) for home in module.assigned]
        self._results = len(compilation.results)

    def prepare(
        self, weights: Sequence[Buffer], identities: Sequence[Hashable]
    ) -> Sequence[Buffer]:
        return [*self._constants, *map(self._backend.shared_copy, weights, identities)]

    def instantiate(self, symbols: Mapping[str, int]) -> _Program:
        return self

    def direct(self, call: SteadyCall) -> None:
        return None

    def __call__(
        self, prepared: Sequence[Buffer], tensors: Sequence[Buffer], cells: Sequence[Cell]
    ) -> Sequence[Buffer]:
        backend, client, assigned = self._backend, self._backend.client, set(self._assigned)
        given = [as_resident(value, client) for value in (*prepared, *tensors)]
        # Holding these keeps a variable that shares its value with one of them from donating it.
        kept = {n: backend.read(cells[n]) for n in range(self._homes) if n not in assigned}

        def buffer(place: int) -> DeviceArray:
            number = place - len(given)
            if number in assigned:
                return backend.donation(cells[number])
            return (given[place] if number < 0 else kept[number]).buffer()

        outputs = client.run(self._executable, list(map(buffer, self._order)))
        # The old buffers are gone, so the variables get their new ones whatever happens next.
        updated = [Resident(client, buffer=x, counted=False) for x in outputs[self._results :]]
        for number, value in zip(self._assigned, updated, strict=False):
            cells[number].move_to(value)
        for value in updated[: len(assigned)]:
            value.counted()
        if self._checks and (failed := int(client.get(outputs[-2]))):
            check = self._checks[failed - 1]
            raise CheckFailed(failure_of(check, client.get(outputs[-1])), check.origin)
        return [Resident(client, buffer=output) for output in outputs[: self._results]]
