"""The back end that prints StableHLO, and runs it on one device of a PJRT client."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from thinflow.compiler.cpu.prologue import Same
from thinflow.compiler.ir import NATIVE, Builder, Value
from thinflow.compiler.stablehlo.module import Module
from thinflow.compiler.stablehlo.rules import StableHloBuilder
from thinflow.core import ownership
from thinflow.core.graph import Operation
from thinflow.core.locks import cached_property
from thinflow.core.resources import Cell
from thinflow.runtime.backends.base import Buffer, Compilation, SteadyCall
from thinflow.runtime.backends.pjrt.client import Client, DeviceArray
from thinflow.runtime.backends.pjrt.resident import Resident, as_array, as_resident
from thinflow.runtime.backends.pjrt.verdicts import Checks, Streaks
from thinflow.runtime.lowering.descriptions import Lower

# The user wrote these to be told at that very point.
_RAISED_AT_ONCE = frozenset({"Assert", "CheckNumerics", "CheckNumericsV2"})


class PjrtBackend:
    native = NATIVE | {"complex64", "complex128"}
    symbolic_sizes = free_reshapes = stops_loops = keeps_plans = False

    def __init__(self, client: Client) -> None:
        self.client, self.device_name = client, client.name
        self._copies: weakref.WeakValueDictionary[Hashable, Resident]
        self._copies = weakref.WeakValueDictionary()
        self.streaks = Streaks(client)
        self._sent_ahead: dict[int, tuple[weakref.ref[np.ndarray], Resident]] = {}

    @cached_property
    def passed(self) -> list[DeviceArray]:
        """The status in which no check has failed."""
        return [self.client.put(np.zeros((), np.int64))] * 2

    def wait(self) -> None:
        self.streaks.current().wait()

    def send_ahead(self, arrays: Sequence[object]) -> None:
        """Starts to copy arrays that a call is about to be given. Each copy lasts as they do."""
        for array in arrays:
            if type(array) is np.ndarray and array.dtype.name in self.native:
                resident = Resident(self.client, buffer=self.client.put(array))
                forget = functools.partial(self._sent_ahead.pop, id(array))
                self._sent_ahead[id(array)] = weakref.ref(array, forget), resident

    def on_device(self, value: Buffer) -> Resident:
        sent = self._sent_ahead.get(id(value))
        return as_resident(value, self.client) if sent is None else sent[1]

    def cache_key(self) -> object:
        return self.client.device.device_kind

    def builder(self) -> Builder:
        return StableHloBuilder()

    def lowering_of(self, node: Operation) -> Lower | None:
        from thinflow.runtime.backends.pjrt.lowerings import lowering_of  # It imports JAX.

        return lowering_of(node, self.client.device)

    def module(self, builder: Builder, results: Sequence[Value]) -> Module:
        return Module(builder, results)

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
        self.wait()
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
        module = backend.module(builder, compilation.results)
        self._executable = backend.client.compile(module.text)
        self._checks = Checks(backend.client, module.checks) if module.takes_status else None
        origins = (check.origin for check in module.checks)
        self._waits = any(origin and origin.type in _RAISED_AT_ONCE for origin in origins)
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
        given, streak = (
            list(map(backend.on_device, (*prepared, *tensors))),
            backend.streaks.current(),
        )
        for value in given:
            if value.verdict is not None and value.verdict.streak is not streak:
                value.confirm()  # The status of this thread says nothing about it.
        # Holding these keeps a variable that shares its value with one of them from donating it.
        kept = {n: backend.read(cells[n]) for n in range(self._homes) if n not in assigned}

        def buffer(place: int) -> DeviceArray:
            number = place - len(given)
            if number in assigned:
                return backend.donation(cells[number])
            return (given[place] if number < 0 else kept[number]).buffer()

        buffers, checks = list(map(buffer, self._order)), self._checks
        if checks is not None:
            status = streak.latest.status if streak.latest else backend.passed
            buffers += *status, checks.base_on_device
        outputs = client.run(self._executable, buffers)
        if checks is not None and checks.nodes:
            streak.extend(checks, outputs[-2:])
        verdict = streak.latest
        # The old buffers are gone, so the variables get their new ones whatever happens next.
        updated = [
            Resident(client, buffer=output, counted=False, verdict=verdict, is_result=False)
            for output in outputs[self._results : self._results + len(assigned)]
        ]
        for number, value in zip(self._assigned, updated, strict=True):
            cells[number].move_to(value)
        for value in updated:
            value.counted()
        if self._waits:
            streak.wait()
        return [Resident(client, buffer=x, verdict=verdict) for x in outputs[: self._results]]
