"""Runs parts of a graph against one state: the core of `Session`, in Python and in C."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from thinflow.core.context import building, context
from thinflow.core.device_names import DeviceSpec
from thinflow.core.graph import OPS, FuncGraph, Graph, Operation
from thinflow.core.locks import new_lock
from thinflow.core.tensor import EagerTensor, SymbolicTensor
from thinflow.core.upward import upward
from thinflow.persistence.copying import State
from thinflow.persistence.pruning import prune
from thinflow.runtime.devices.base import HOST, Call, Device
from thinflow.runtime.devices.inventory import find_device
from thinflow.runtime.staging.executable import run_op_by_op

Plan = Callable[[list[np.ndarray]], list[np.ndarray]]

# A program that adds a node for each step would otherwise keep the code of them all.
MOST_PLANS = 256
_CHECKPOINT_OPS = frozenset({"SaveV2", "RestoreV2", "Restore", "RestoreSlice"})
_NO_WORK = frozenset({"Const", "Identity", "NoOp", "Placeholder", "ReadVariableOp"})


class Runner:
    """Keeps a function for each combination of feeds, fetches and targets."""

    def __init__(
        self, graph: Graph, state: State | None = None, counts: Mapping[str, int] | None = None
    ) -> None:
        self.graph, self.counts = graph, counts or {}
        """A config's `device_count`: how many devices of a type it may use."""
        self.state = state or State()
        self._plans: collections.OrderedDict[Any, Plan] = collections.OrderedDict()
        self._lock = new_lock()

    def plan(
        self,
        feeds: Sequence[SymbolicTensor],
        fetches: Sequence[SymbolicTensor],
        targets: Sequence[Operation] = (),
    ) -> Plan:
        """The function from a new list of the arrays of `feeds` to the arrays of `fetches`."""
        key = (*map(id, feeds), None, *map(id, fetches), None, *targets)
        with self._lock:
            plan = self._plans.get(key)
            if plan is not None:
                self._plans.move_to_end(key)
                return plan
            function = prune(self.graph, feeds, fetches, targets, self.state)
            plan = self._plans[key] = _plan(function, self.counts)
            if len(self._plans) > MOST_PLANS:
                self._plans.popitem(last=False)
            return plan


def _is_housekeeping(function: FuncGraph) -> bool:
    """Whether it initializes, saves or restores, which compiling would only slow down."""
    types = {node.type for node in function.nodes}
    initializes = all(node.type == "AssignVariableOp" for node in function.control_outputs)
    idle = not (function.parameters or function.outputs or "ReadVariableOp" in types)
    return (initializes and idle) or not _CHECKPOINT_OPS.isdisjoint(types)


def _device_for(function: FuncGraph, counts: Mapping[str, int]) -> Device:
    """The first accelerator that a node names, or the default one unless all work names the CPU."""
    names = {node.device: None for node in function.nodes if node.type not in _NO_WORK}
    specs = list(map(DeviceSpec.from_string, names))
    wishes = [(x.device_type, x.device_index or 0) for x in specs if x.device_type != "CPU"]
    for kind, index in sorted(wishes, key=lambda wish: wish[0] is None):
        if kind is None and not context.default_elsewhere:
            break
        device = find_device(f"/device:{kind}:{index}" if kind else "")
        device = device or (find_device("") if context.default_elsewhere else None)
        if device is not None and index < counts.get(device.kind, index + 1):
            return device
    return HOST


def _plan_on(device: Device, function: FuncGraph) -> Plan:
    op, types = OPS["StatefulPartitionedCall"], [each.dtype for each in function.inputs]
    attrs = op.bind(types, {"f": function, "Tin": types, "Tout": function.output_types})

    def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
        inputs: list[Any] = [*map(EagerTensor, arrays, types), *function.external_captures]
        with building(None):
            results = device.execute(Call(op, inputs, attrs))
            device.wait()  # A run raises its own errors, also if it fetches nothing.
            return [each._value for each in results]

    return run


def _plan(function: FuncGraph, counts: Mapping[str, int]) -> Plan:
    captured: list[Any] = [tensor._value for tensor in function.external_captures]  # type: ignore[attr-defined]
    if _is_housekeeping(function):
        run_op_by_op(function)
    elif (device := _device_for(function, counts)).kind != "CPU":
        return _plan_on(device, function)
    call = upward.runtime.bind_captures(function, captured)

    def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
        if context.plain:
            return call(arrays)
        with building(None):
            return call(arrays)

    return run
