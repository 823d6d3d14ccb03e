"""A PJRT device as a place where eager ops and functions run."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

from thinflow.compiler import ir
from thinflow.core.context import building
from thinflow.core.dispatch import run_eagerly
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.resources import Cell
from thinflow.core.tensor import EagerTensor
from thinflow.ops.control.functional import CALLS
from thinflow.runtime.devices.base import HOST, Call, Device, LabelledTensor
from thinflow.runtime.devices.placement import Policy
from thinflow.runtime.flatten import flatten
from thinflow.runtime.pjrt.client import Client, platform_devices
from thinflow.runtime.pjrt.resident import AcceleratorTensor, Resident, as_resident
from thinflow.runtime.pjrt.stages import DeviceExecutable, executable_of
from thinflow.runtime.translation import may_lower


def hardware_of(platform: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """For each device of a platform, what makes a logical device on it, and its details."""
    for device in platform_devices(platform):
        details = {"device_name": device.device_kind}
        capability = str(getattr(device, "compute_capability", "")).split(".")
        if all(part.isdigit() for part in capability):
            details["compute_capability"] = tuple(map(int, capability))
        yield functools.partial(PjrtDevice, device), details


class PjrtDevice(Device):
    def __init__(self, device: Any, name: str, memory_limit: int | None) -> None:
        super().__init__(name)
        self.client = Client(self.name, device, memory_limit)

    def execute(self, call: Call) -> list[Any]:
        op, attrs = call.op, call.attrs
        if op in CALLS:
            executable = executable_of(attrs["f"], self.client)
        elif _is_bookkeeping(call):
            return [self._tensor(each._value, each.dtype) for each in HOST.execute(call)]
        else:
            if self not in attrs.executables:
                attrs.executables[self] = self._single(call)
            executable = attrs.executables[self]
            if not Policy.soft and call.scope and executable.first.host and not op.has_functions:
                raise InvalidArgumentError.of(
                    f"{op.name} cannot run on {self.name}. Place it on the CPU, or call "
                    "tf.config.set_soft_device_placement(True)."
                )
        values = list(map(self._operand, call.inputs))
        if op in CALLS:
            self._keep_captures(call, values)
        return list(map(self._tensor, executable(values), attrs.output_dtypes))

    def _single(self, call: Call) -> DeviceExecutable:
        """An eager op as a function that holds just that op."""
        op, attrs = call.op, call.attrs
        with building(None):
            graph = FuncGraph(op.name)
        graph.parameters = [graph.placeholder(tensor.dtype) for tensor in call.inputs]
        node = graph.insert(op, graph.parameters, attrs, op.name)
        graph.outputs, graph.control_outputs = node.outputs, [node] * node.has_effects
        if op.state is not None and may_lower(node):
            if attrs.state is None:
                attrs.state = op.bound_rule("state", attrs)()
            node.hidden = attrs.state
        return DeviceExecutable(self.client, flatten(graph), _run_on_host)

    def _operand(self, tensor: Any) -> Any:
        if isinstance(tensor, AcceleratorTensor):
            return tensor.resident
        copy = tensor._copy_on_device
        return copy if copy is not None and copy.client is self.client else tensor._value

    def _keep_captures(self, call: Call, values: list[Any]) -> None:
        """A tensor in main memory that a function has captured is copied once, not in each call."""
        for index in range(len(call.attrs["f"].parameters), len(values)):
            tensor = call.inputs[index]
            if type(values[index]) is not Resident and tensor.dtype.name in ir.NATIVE:
                values[index] = tensor._copy_on_device = Resident(self.client, values[index])

    def _tensor(self, value: Any, dtype: DType) -> EagerTensor:
        if dtype.name in ir.NATIVE:
            return AcceleratorTensor(as_resident(value, self.client), dtype)
        if not dtype.is_numpy_compatible and not value.ndim and isinstance(value[()], Cell):
            return LabelledTensor(self.name, value, dtype)
        return EagerTensor(value, dtype)

    def copy_to_device(self, tensor: EagerTensor) -> EagerTensor:
        return self._tensor(self._operand(tensor), tensor.dtype)

    def adopt_buffer(self, buffer: Any) -> EagerTensor:
        """A tensor on memory that another library owns."""
        resident = Resident(self.client, buffer=buffer)
        resident.exported = True
        return AcceleratorTensor(resident, as_dtype(buffer.dtype))

    def memory_info(self) -> dict[str, int]:
        return {"current": self.client.bytes_in_use, "peak": self.client.peak_bytes}

    def reset_peak_memory(self) -> None:
        self.client.peak_bytes = self.client.bytes_in_use


def _run_on_host(node: Operation, arrays: list[Any]) -> list[Any]:
    """As an eager op, so that an error names no node."""
    tensors = list(map(EagerTensor, arrays, (tensor.dtype for tensor in node.inputs)))
    return [tensor._value for tensor in run_eagerly(node.op_def, tensors, node.attrs)]


def _is_bookkeeping(call: Call) -> bool:
    """Whether it only works on a few integers that the host has, as arithmetic on shapes does."""
    if call.op.stateful or not all(d.is_integer or d.is_bool for d in call.attrs.output_dtypes):
        return False
    for tensor in call.inputs:
        if isinstance(tensor, AcceleratorTensor) and not tensor.resident.is_on_host:
            return False
        if not tensor.dtype.is_integer or math.prod(tensor.shape) > _MOST_SIZES:
            return False
    return True


# As many sizes as a shape and its paddings have.
_MOST_SIZES = 16
