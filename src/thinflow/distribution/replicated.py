"""The op that runs one function on each of several accelerators, with its own inputs on each."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from thinflow.compiler.ir import NATIVE
from thinflow.core import dtypes
from thinflow.core.graph import FuncGraph
from thinflow.core.locks import cached_property, in_forked_child, new_mutex
from thinflow.core.opdef import Attrs
from thinflow.core.registry import op
from thinflow.core.resources import Cell
from thinflow.core.tensor import Tensor, box
from thinflow.core.types import Array, InferredShapes
from thinflow.distribution.groups import run_together
from thinflow.runtime.backends.base import Buffer
from thinflow.runtime.backends.pjrt.backend import PjrtBackend
from thinflow.runtime.backends.pjrt.replicas import Copies, ReplicasDiffer, ReplicatedBackend
from thinflow.runtime.backends.pjrt.resident import as_array
from thinflow.runtime.devices import inventory
from thinflow.runtime.devices.pjrt import PjrtDevice
from thinflow.runtime.staging.executable import Executable, runner_of
from thinflow.runtime.staging.inputs import content_of


class _Team:
    """Some devices, with one back end for all if they can run a program together."""

    def __init__(self, devices: Sequence[PjrtDevice]) -> None:
        self.members: list[PjrtBackend] = [device.backend for device in devices]
        clients = [device.client for device in devices]
        are_apart = len({each.device for each in clients}) == len(clients)
        fits = are_apart and all(map(clients[0].reaches, clients))
        self.backend = ReplicatedBackend(self.members) if fits else None
        self.threads = [ThreadPoolExecutor(1) for _ in devices]
        self.issuing = new_mutex()


_team_of = functools.cache(_Team)
in_forked_child(_team_of.cache_clear)


class _Step:
    """Runs a function as one program of all replicas where it can, and else on a thread each.

    One program needs equal shapes, a copy of each variable for each replica, and no host steps
    but those between workers.
    """

    def __init__(self, graph: FuncGraph, team: _Team) -> None:
        self._graph, self._team = graph, team
        self._captured: dict[int, tuple[Sequence[Buffer], Buffer | None]] = {}
        """What each capture was in the last call, and as one value. The runtime knows it again."""

    @cached_property
    def _shared(self) -> Executable | None:
        graph, backend = self._graph, self._team.backend
        inputs = [each for each in graph.inputs if each.dtype is not dtypes.resource]
        if backend is None or any(x.dtype.name not in NATIVE for x in (*inputs, *graph.outputs)):
            return None
        executable = runner_of(graph, backend)
        assert isinstance(executable, Executable)
        kinds = {host.step.node.type for stage in executable.stages for host in stage.host}
        return executable if kinds <= {"_AcrossWorkers"} else None

    def __call__(self, values: Sequence[Buffer]) -> list[Buffer]:
        count, backend = len(self._graph.inputs), self._team.backend
        if backend and (executable := self._shared):
            joined = [self._joined(backend, place, values[place::count]) for place in range(count)]
            if (given := _if_compiled(executable, joined)) is not None:
                with self._team.issuing:  # All devices have to get their programs in one order.
                    results = list(map(backend.split, executable(given)))
                return [each[number] for number in range(len(backend.members)) for each in results]

        def run(number: int) -> Sequence[Buffer]:
            member = self._team.members[number]
            results = runner_of(self._graph, member)(list(values[number * count :][:count]))
            member.wait()
            return results

        return [x for own in run_together(self._team.threads, self._team.issuing, run) for x in own]

    def _joined(
        self, backend: ReplicatedBackend, place: int, parts: Sequence[Buffer]
    ) -> Buffer | None:
        known = self._captured.get(place)
        if known is None or not all(map(operator.is_, known[0], parts)):
            known = parts, _join(backend, parts)
            if place >= len(self._graph.parameters):
                self._captured[place] = known
        copies = content_of(known[1]) if known[1] is not None else None
        if isinstance(copies, Copies) and len({each.value_shape for each in copies.cells}) > 1:
            return None
        return known[1]


def _join(backend: ReplicatedBackend, parts: Sequence[Buffer]) -> Buffer | None:
    if content_of(parts[0]) is None:
        return backend.join(parts) if len({part.shape for part in parts}) == 1 else None
    cells = [cell for cell in map(content_of, parts) if isinstance(cell, Cell)]
    return box(Copies(backend, cells)) if len(set(cells)) == len(parts) else None


def _if_compiled(executable: Executable, joined: Sequence[Buffer | None]) -> list[Buffer] | None:
    values = [value for value in joined if value is not None]
    try:
        return values if len(values) == len(joined) and executable.starts_compiled(values) else None
    except ReplicasDiffer:  # A shape depends on the content of an input.
        return None


def accelerators(names: Sequence[str]) -> tuple[PjrtDevice, ...]:
    """The PJRT devices of these names, or none if any of them is of another kind."""
    devices = tuple(x for x in map(inventory.find_device, names) if isinstance(x, PjrtDevice))
    return devices if len(devices) == len(names) else ()


@op(
    "_Replicated",
    "args: Tin",
    "output: Tout",
    "Tin: list(type), Tout: list(type), f: func, devices: list(string)",
)
class _Replicated:
    """Its inputs and outputs are those of `f` for each device in turn."""

    effects = True
    differentiable = False

    def shape(args: list[Tensor], *, f: FuncGraph, devices: Sequence[str]) -> InferredShapes:
        return [*f.outputs] * len(devices)

    def kernel(args: list[Array], *, f: FuncGraph, devices: Sequence[str]) -> Sequence[Array]:
        return list(map(as_array, _step(f, devices)(args)))

    def on_buffers(args: Sequence[Buffer], attrs: Attrs) -> Sequence[Buffer]:
        return _step(attrs["f"], attrs["devices"])(args)


def _step(graph: FuncGraph, devices: Sequence[str]) -> _Step:
    team = _team_of(accelerators(devices))
    if team not in graph.executables:
        graph.executables.setdefault(team, _Step(graph, team))
    return graph.executables[team]  # type: ignore[return-value]
