"""The devices of other workers, as custom devices. Only GraphDefs and tensor bytes cross."""

from __future__ import annotations

import collections
import hashlib
import itertools
import queue
import threading
from typing import Any

from thinflow.core.context import building
from thinflow.core.device_names import DeviceSpec
from thinflow.core.dispatch import apply
from thinflow.core.dtypes import as_dtype
from thinflow.core.errors import NotFoundError, UnimplementedError
from thinflow.core.graph import FuncGraph
from thinflow.core.resources import Cell
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import EagerTensor
from thinflow.core.upward import upward
from thinflow.distribution import cluster, messages
from thinflow.distribution.messages import Message, Reply
from thinflow.formats import protos
from thinflow.persistence.graph_export import Exporter
from thinflow.persistence.graph_import import Importer, Library
from thinflow.runtime.devices import inventory
from thinflow.runtime.devices.base import Call, Device
from thinflow.runtime.devices.custom import CustomTensor, register_custom_device

_MOST_GRAPHS = 256


class _Held:
    """A tensor that another worker keeps for as long as this lives."""

    def __init__(self, device: RemoteDevice, number: int) -> None:
        self.device, self.number = device, number

    def __del__(self) -> None:
        self.device.release(self.number)

    def __repr__(self) -> str:
        return "remote value"


class RemoteDevice:
    """Sends each op to the worker that owns the device."""

    def __init__(self, world: cluster.World, rank: int, name: str) -> None:
        self._world, self._rank, self._name = world, rank, name
        self._graphs: dict[Any, tuple[Any, ...]] = {}

    def release(self, number: int) -> None:
        self._world.service.tell_later(self._rank, "release", number=number)

    def _ask(self, kind: str, parts: list[Any], **header: Any) -> Message:
        reply = self._world.service.ask(self._rank, kind, parts, **header)
        return self._world.result(reply, self._name)

    def _tensor(self, number: int, dtype: Any, shape: Any, handle: Any = None) -> CustomTensor:
        return CustomTensor(self._name, _Held(self, number), dtype, shape, handle)

    def copy_to_device(self, tensor: Any) -> CustomTensor:
        header, _ = self._ask("keep", [tensor._value])
        return self._tensor(header["number"], tensor.dtype, tensor.shape)

    def copy_from_device(self, tensor: Any) -> EagerTensor:
        _, (data,) = self._ask("fetch", [], number=tensor.content.number)
        return EagerTensor(data, tensor.dtype)

    def _graph(self, call: Call) -> tuple[Any, ...]:
        """The op as a GraphDef, with its digest and its results' handle data."""
        key = call.op, id(call.attrs), *(each.shape.rank for each in call.inputs)
        if key not in self._graphs:
            if len(self._graphs) >= _MOST_GRAPHS:
                self._graphs.clear()
            with building(graph := FuncGraph("remote")):
                given = [
                    graph.placeholder(x.dtype, None, f"in{n}", x.handle_data)
                    for n, x in enumerate(call.inputs)
                ]
                results = apply(call.op, given, call.attrs, "op")
            data = Exporter().add_graph(graph).SerializeToString(deterministic=True)
            handles = [each.handle_data for each in results]
            self._graphs[key] = data, hashlib.sha256(data).hexdigest(), handles, call.attrs
        return self._graphs[key]

    def execute(self, call: Call) -> list[Any]:
        cells: list[Cell] = []
        inputs, parts = [], []
        for tensor in call.inputs:
            if isinstance(tensor, CustomTensor) and tensor.device == self._name:
                inputs.append(tensor.content.number)
            elif tensor.dtype.is_numpy_compatible:
                inputs.append("value")
                parts.append(tensor._value)
            elif isinstance(cell := tensor._value[()], Cell):
                # A variable of this worker goes along by value, and comes back if it changes.
                inputs.append("variable")
                parts.append(cell.read())
                cells.append(cell)
            else:
                raise UnimplementedError.of(
                    f"{call.op.name} cannot take a local {type(cell).__name__} to {self._name}. "
                    "Make it in that device's scope."
                )
        data, digest, handles, _ = self._graph(call)
        header, changed = self._ask("run", parts, graph=digest, inputs=inputs)
        if header.get("unknown"):
            header, changed = self._ask("run", [*parts, data], graph=digest, inputs=inputs)
        for variable, value in zip(cells, changed, strict=True):
            if not isinstance(value, bytes):
                variable.write(value)
        described = zip(header["results"], call.attrs.output_dtypes, handles, strict=True)
        return [self._tensor(n, dtype, shape, handle) for (n, shape), dtype, handle in described]


_kept: dict[int, Any] = {}
_numbers = itertools.count()
_functions: collections.OrderedDict[str, FuncGraph] = collections.OrderedDict()
_requests: queue.SimpleQueue[Any] = queue.SimpleQueue()


def _keep(array: Any) -> int:
    _kept[number := next(_numbers)] = array
    return number


def _imported(data: bytes, count: int) -> FuncGraph:
    graph_def = protos.GraphDef.FromString(data)
    graph = FuncGraph("remote")
    importer = Importer(graph, Library(graph_def.library))
    importer.add_graph(graph_def)
    graph.parameters = [importer.nodes[f"in{n}"].outputs[0] for n in range(count)]
    graph.outputs = list(importer.nodes["op"].outputs)
    graph.control_outputs = [node for node in graph.nodes if node.has_effects]
    return graph


def _run(header: dict[str, Any], parts: list[Any]) -> Message:
    data, arrays, cells = iter(parts), [], []
    for each in header["inputs"]:
        array = _kept[each] if isinstance(each, int) else next(data)
        if each == "variable":
            cell = Cell(as_dtype(array.dtype), TensorShape(None))
            cell.array, array = array, cell.make_handle()._value
            cells.append(cell)
        arrays.append(array)
    graph = _functions.pop(header["graph"], None)
    if graph is None and (definition := next(data, None)) is not None:
        graph = _imported(definition, len(arrays))
    if graph is None:
        return {"unknown": True}, []
    _functions[header["graph"]] = graph
    if len(_functions) > _MOST_GRAPHS:
        _functions.popitem(last=False)
    results = upward.runtime.run_function(graph, arrays)
    changed = [cell.read() if cell.version else b"" for cell in cells]
    return {"results": [(_keep(each), each.shape) for each in results]}, changed


def _start(source: int, header: dict[str, Any], parts: list[Any]) -> Reply:
    _requests.put((reply := Reply(), header, parts))
    return reply


def _work() -> None:
    while True:
        reply, header, parts = _requests.get()
        try:
            reply.set_result(_run(header, parts))
        except Exception as error:
            reply.set_exception(error)
        del reply, header, parts


def serve() -> None:
    """Offers this worker's CPU, also after its own program has ended."""
    threading.Thread(target=_work, name="thinflow-remote", daemon=True).start()


def _release(source: int, header: dict[str, Any], parts: list[Any]) -> None:
    del _kept[header["number"]]


def _find(name: str) -> Device | None:
    spec = DeviceSpec.from_string(name)
    world = cluster.world() if spec.job == "worker" else None
    if world is None:
        return None
    if spec.task == world.rank:
        return inventory.find_device(spec.replace(job=None, replica=None, task=None).to_string())
    if (spec.task or 0) >= world.size or (spec.device_type, spec.device_index) != ("CPU", 0):
        raise NotFoundError.of(
            f"There is no device {name}. Each of the {world.size} workers offers its CPU:0."
        )
    return inventory.custom[register_custom_device(RemoteDevice(world, spec.task or 0, name), name)]


messages.handlers.update(
    run=_start,
    keep=lambda source, header, parts: ({"number": _keep(parts[0])}, []),
    fetch=lambda source, header, parts: ({}, [_kept[header["number"]]]),
    release=_release,
)
inventory.remote_finders.append(_find)
