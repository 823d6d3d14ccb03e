"""Runs a graph on an accelerator: host steps, then a compiled segment, and so on."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from thinflow.compiler import ir, statistics
from thinflow.core import dtypes
from thinflow.core.cancellation import check_cancelled
from thinflow.core.context import context
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.resources import Cell
from thinflow.ops.control.basics import Const
from thinflow.ops.control.functional import CASES, IFS, WHILES, truth
from thinflow.runtime.flatten import FlatGraph, Step
from thinflow.runtime.interpreter import run_node
from thinflow.runtime.pjrt.client import Client
from thinflow.runtime.pjrt.resident import ResidentCell, as_array
from thinflow.runtime.pjrt.segments import DeviceSegment, DeviceSpecializer, Registers
from thinflow.runtime.plugins.optimizers import flat_graph
from thinflow.runtime.specialization import Given, PinsNeeded, is_ordered, waits_its_turn
from thinflow.runtime.translation import may_lower

# A service that is fed every length must not grow for ever.
MOST_SEGMENTS = 64
_lock = threading.RLock()


class DeviceExecutable:
    """Takes and gives arrays and `Resident`s. `on_host(node, arrays)` runs a host step."""

    def __init__(
        self, client: Client, flat: FlatGraph, on_host: Callable[..., Any] = run_node
    ) -> None:
        self.client, self.on_host, self.outputs = client, on_host, flat.outputs
        self.dtypes = dict(enumerate(flat.dtypes))
        self.constants: dict[int, Any] = {}
        for step in flat.steps:
            attrs = step.node.attrs
            self.dtypes.update(zip(step.outputs, attrs.output_dtypes, strict=True))
            if step.node.op_def is Const:
                self.constants[step.outputs.start] = attrs["value"], attrs["dtype"]
        self._arrays = {number: value for number, (value, _) in self.constants.items()}
        steps = [step for step in flat.steps if step.node.op_def is not Const]
        self.first = _Stage(self, steps, {})
        loops = {step: "PJRT cannot stop a loop" for step in steps if _holds_loop(step.node)}
        self._cancelable = _Stage(self, steps, loops) if loops else self.first

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        stage: Any = self._cancelable if context.cancellation else self.first
        registers = dict(enumerate(values))
        while stage is not None:
            stage, registers = stage.run(registers)
        return [self.read(registers, number) for number in self.outputs]

    def read(self, registers: Registers, number: int) -> Any:
        return registers[number] if number in registers else self._arrays[number]

    def run_host_step(self, node: Operation, values: list[Any]) -> list[Any]:
        """A branch or a loop is only driven from the host. Its bodies run on the device."""
        op, attrs, client = node.op_def, node.attrs, self.client
        if op in WHILES:
            while truth(as_array(executable_of(attrs["cond"], client)(values)[0])):
                check_cancelled()
                values = executable_of(attrs["body"], client)(values)
            return values
        if op in IFS:
            chosen = attrs["then_branch" if truth(as_array(values[0])) else "else_branch"]
        elif op in CASES and not values[0].shape:
            index, branches = int(as_array(values[0])), attrs["branches"]
            chosen = branches[index if 0 <= index < len(branches) else -1]
        else:
            return self.on_host(node, list(map(as_array, values)))
        return executable_of(chosen, client)(values[1:])


def _holds_loop(node: Operation) -> bool:
    return node.op_def in WHILES or any(
        _holds_loop(inner) for graph in node.functions for inner in graph.nodes
    )


def executable_of(graph: FuncGraph, client: Client) -> DeviceExecutable:
    executables = vars(graph).setdefault("device_executables", {})
    if client not in executables:
        executables[client] = DeviceExecutable(client, flat_graph(graph))
    return executables[client]


class _Stage:
    """Runs the host steps that are ready, and then as much of the rest as lowers."""

    def __init__(
        self, whole: DeviceExecutable, steps: Sequence[Step], refused: Mapping[Step, str]
    ) -> None:
        self.whole, self.refused = whole, refused
        self.host: list[Step] = []
        self.rest: list[Step] = []
        awaited: set[int] = set()
        state_awaited = False
        for step in steps:
            ready = awaited.isdisjoint(step.inputs) and not (state_awaited and waits_its_turn(step))
            if ready and (step in refused or not may_lower(step.node)):
                self.host.append(step)
            else:
                self.rest.append(step)
                awaited.update(step.outputs)
                state_awaited |= is_ordered(step)
        self.inputs = _needed(whole, self.rest, ())
        self.pinned: set[int] = set()
        """The inputs on whose content shapes depend."""
        self._segments: dict[Any, DeviceSegment] = {}
        self._successors: dict[Any, _Stage] = {}

    def run(self, registers: Registers) -> tuple[_Stage | None, Registers]:
        whole = self.whole
        statistics.counts["host steps"] += len(self.host)
        for step in self.host:
            results = whole.run_host_step(
                step.node, [whole.read(registers, n) for n in step.inputs]
            )
            registers.update(zip(step.outputs, results, strict=True))
        if not self.rest:
            return None, registers
        segment = self._segments.get(self._key(registers))
        if segment is None:
            if self.pinned and len(self._segments) >= MOST_SEGMENTS:
                reasons = dict.fromkeys(self.rest, "its shapes depend on values that vary too much")
                return self._successor(self.rest, reasons), registers
            with _lock:
                segment = self._specialize(registers)
        return segment.following, segment(registers, locate=whole.on_host is run_node)

    def _describe(self, register: int, value: Any) -> Given:
        given = Given(register, self.whole.dtypes[register].base_dtype)
        if given.dtype.name in ir.NATIVE:
            given.shape = value.shape
            if register in self.pinned and math.prod(value.shape) <= ir.FOLD_LIMIT:
                given.content = as_array(value).copy()
        elif given.dtype is dtypes.resource and not value.ndim:
            cell = value[()]
            if isinstance(cell, Cell) and cell.dtype.name in ir.NATIVE:
                given.cell, given.shape = cell, ResidentCell.of(cell).value_shape
        return given

    def _key(self, registers: Registers) -> tuple[Any, ...]:
        key: list[Any] = []
        first: dict[Cell, int] = {}
        for register in self.inputs:
            given = self._describe(register, registers[register])
            if (cell := given.cell) is not None:
                key.append(
                    (given.shape, first.setdefault(cell, register), cell.dtype, cell.shape._dims)
                )
            else:
                key.append(
                    (given.shape, None if given.content is None else given.content.tobytes())
                )
        return tuple(key)

    def _specialize(self, registers: Registers) -> DeviceSegment:
        whole = self.whole
        given = {
            register: self._describe(register, registers[register]) for register in self.inputs
        }
        lowered = DeviceSpecializer(given, whole.constants, self.refused)
        try:
            with lowered.builder.active(), np.errstate(all="ignore"):
                lowered.lower(self.rest)
                wanted = _needed(whole, lowered.deferred, whole.outputs)
                segment = DeviceSegment(whole.client, lowered, wanted)
        except PinsNeeded as need:
            self.pinned |= need.registers
            self._segments.clear()
            return self._specialize(registers)
        segment.following = self._successor(lowered.deferred, lowered.refused)
        if len(self._segments) >= MOST_SEGMENTS:
            del self._segments[next(iter(self._segments))]
        self._segments[self._key(registers)] = segment
        return segment

    def _successor(self, steps: Sequence[Step], refused: Mapping[Step, str]) -> _Stage | None:
        key = tuple(steps), frozenset(refused)
        if steps and key not in self._successors:
            self._successors[key] = _Stage(self.whole, steps, {**self.refused, **refused})
        return self._successors.get(key)


def _needed(whole: DeviceExecutable, steps: Sequence[Step], outputs: Sequence[int]) -> list[int]:
    """The registers that `steps` and `outputs` take from before."""
    made = {number for step in steps for number in step.outputs}
    used = dict.fromkeys([*(number for step in steps for number in step.inputs), *outputs])
    return [number for number in used if number not in made and number not in whole.constants]
