"""The back end that runs one program on several PJRT devices at once.

To the staged runtime the devices are one. Each of its buffers and variables has a part on each.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np

from thinflow.compiler import statistics
from thinflow.compiler.ir import Builder, Value
from thinflow.compiler.stablehlo.module import Module
from thinflow.compiler.stablehlo.replicas import ReplicatedBuilder, ReplicatedModule
from thinflow.core.errors import UnimplementedError
from thinflow.core.resources import Cell, DeviceValue, Watcher
from thinflow.runtime.backends.base import Buffer
from thinflow.runtime.backends.pjrt.backend import PjrtBackend
from thinflow.runtime.backends.pjrt.client import (
    Client,
    DeviceArray,
    Loaded,
    as_one_argument,
    translated_errors,
)
from thinflow.runtime.backends.pjrt.executables import executable_for
from thinflow.runtime.backends.pjrt.resident import Resident, as_array

_STATUS_WORDS = 2


class ReplicasDiffer(UnimplementedError):
    """The host needs one value, and the replicas have several."""


class Shards:
    """A buffer of one shape on each device. While `owners` live, no variable donates them."""

    def __init__(self, parts: Sequence[DeviceArray], owners: Sequence[Resident] = ()) -> None:
        self.parts, self.owners = parts, owners
        self.shape, self.dtype = parts[0].shape, parts[0].dtype


class _Clients(Client):
    """The devices as one. Each counts its own memory, so this has no limit."""

    def __init__(self, members: Sequence[Client]) -> None:
        super().__init__(members[0].name, members[0].device, None)
        self._members = members
        self._passed = [member.put(np.zeros((), np.int64)) for member in members[1:]]
        self.giving_status: set[str] = set()
        """The programs whose last two results are a status."""

    def reaches(self, other: Client) -> bool:
        return False

    def put(self, array: np.ndarray | DeviceArray | None) -> DeviceArray:
        return Shards([member.put(array) for member in self._members])  # type: ignore[return-value]

    def get(self, buffer: DeviceArray | None) -> np.ndarray:
        assert isinstance(buffer, Shards)
        first, *others = map(super().get, buffer.parts)
        if any(other.tobytes() != first.tobytes() for other in others):
            raise ReplicasDiffer.of(
                "After an exchange between workers, a step needs a value on the host that differs "
                "between this worker's replicas."
            )
        return first

    def _compile(self, text: str) -> Loaded:
        with translated_errors():
            executable = executable_for([member.device for member in self._members], text)
        return executable, text in self.giving_status

    def run(self, executable: Loaded, buffers: Sequence[DeviceArray]) -> list[DeviceArray]:
        """A status is the first device's alone, whose other programs take it too."""
        loaded, gives_status = executable
        given = [x.parts if isinstance(x, Shards) else [x, *self._passed] for x in buffers]
        statistics.count("PJRT calls")
        for member in self._members:
            member.is_idle = False
        with translated_errors():
            started = loaded.execute_sharded([as_one_argument(parts) for parts in given])
            results = started.disassemble_into_single_device_arrays()
        count = len(results) - _STATUS_WORDS * gives_status
        return [*map(Shards, results[:count]), *(parts[0] for parts in results[count:])]  # type: ignore[list-item]


class _AllLocks:
    """The locks of a variable's copies, as one."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self._locks = [cell.lock for cell in sorted(cells, key=id)]

    def acquire(self) -> bool:
        with contextlib.ExitStack() as unless_all_are_taken:
            for lock in self._locks:
                unless_all_are_taken.enter_context(lock)
            unless_all_are_taken.pop_all()
        return True

    def release(self, *_: object) -> None:
        for lock in self._locks:
            lock.release()

    __enter__, __exit__ = acquire, release


class Copies(Cell):
    """The copies of a variable, as one. It holds no value itself."""

    def __init__(self, backend: ReplicatedBackend, cells: Sequence[Cell]) -> None:
        self._backend, self.cells = backend, cells
        self.dtype, self.shape, self.name = cells[0].dtype, cells[0].shape, cells[0].name
        self.lock = _AllLocks(cells)  # type: ignore[assignment]

    @property
    def version(self) -> int:  # type: ignore[override]
        return sum(cell.version for cell in self.cells)

    @property
    def value_shape(self) -> tuple[int, ...] | None:
        return self.cells[0].value_shape

    def watch(self, watcher: Watcher) -> None:
        for cell in self.cells:
            cell.watch(watcher)

    def announce_change(self) -> None:
        for cell in self.cells:
            cell.announce_change()

    def move_to(self, value: DeviceValue) -> None:
        parts = self._backend.split(value, counted=False)
        for cell, part in zip(self.cells, parts, strict=True):
            cell.move_to(part)
        for part in parts:
            part.counted()


class ReplicatedBackend(PjrtBackend):
    """Its members are the back ends of different devices of one PJRT client."""

    client: _Clients

    def __init__(self, members: Sequence[PjrtBackend]) -> None:
        super().__init__(_Clients([member.client for member in members]))
        self.members = members
        self.streaks = members[0].streaks

    def builder(self) -> Builder:
        return ReplicatedBuilder(len(self.members))

    def module(self, builder: Builder, results: Sequence[Value]) -> Module:
        assert isinstance(builder, ReplicatedBuilder)
        module = ReplicatedModule(builder, results)
        if module.checks:
            self.client.giving_status.add(module.text)
        return module

    def join(self, values: Sequence[Buffer]) -> Buffer:
        """One value from that of each replica, which all have one shape."""
        if type(values[0]) is np.ndarray and all(value is values[0] for value in values):
            return values[0]
        parts = [each.on_device(value) for each, value in zip(self.members, values, strict=True)]
        streak = self.streaks.current()
        for part in parts:
            if part.verdict is not None and part.verdict.streak is not streak:
                part.confirm()
        shards = Shards([part.buffer() for part in parts], parts)
        return Resident(self.client, buffer=shards)  # type: ignore[arg-type]

    def split(self, value: Buffer, counted: bool = True) -> Sequence[Resident]:
        """Each replica's part of a value."""
        if type(value) is not Resident or value.is_on_host:
            return [Resident(each.client, self.to_host(value)) for each in self.members]
        shards = value.buffer()
        assert isinstance(shards, Shards)
        # A buffer gets one owner, or else a variable could not tell that it shares it.
        shards.owners = shards.owners or [
            Resident(each.client, None, part, counted, value.verdict, value.is_result)
            for each, part in zip(self.members, shards.parts, strict=True)
        ]
        return shards.owners

    def _copies_of(self, cell: Cell) -> list[tuple[PjrtBackend, Cell]]:
        assert isinstance(cell, Copies)
        return list(zip(self.members, cell.cells, strict=True))

    def read(self, cell: Cell) -> Resident:
        return self.join([each.read(copy) for each, copy in self._copies_of(cell)])  # type: ignore[return-value]

    def donation(self, cell: Cell) -> DeviceArray:
        return Shards([each.donation(copy) for each, copy in self._copies_of(cell)])  # type: ignore[return-value]


def first_part(value: Buffer) -> np.ndarray:
    """The first replica's part of a value in main memory, or a single device's whole value."""
    if type(value) is Resident and type(value.client) is _Clients and not value.is_on_host:
        value.confirm()
        statistics.count("PJRT transfers")
        return Client.get(value.client, value.buffer().parts[0])  # type: ignore[attr-defined]
    return as_array(value)
