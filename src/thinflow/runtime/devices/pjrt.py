"""A PJRT device as a place where eager ops and functions run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from thinflow.core import ownership
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.resources import Cell
from thinflow.core.tensor import EagerTensor
from thinflow.ops.control.functional import CALLS
from thinflow.ops.state.variables import cell_of
from thinflow.runtime.backends.base import Buffer
from thinflow.runtime.backends.pjrt.backend import PjrtBackend
from thinflow.runtime.backends.pjrt.client import Client, DeviceArray, Hardware, platform_devices
from thinflow.runtime.backends.pjrt.resident import (
    AcceleratorTensor,
    Resident,
    as_array,
)
from thinflow.runtime.devices.base import HOST, Call, Device, LabelledTensor, Policy
from thinflow.runtime.devices.small_ops import SmallOps
from thinflow.runtime.staging.executable import runner_of
from thinflow.runtime.staging.facts import Runner
from thinflow.runtime.staging.inputs import content_of
from thinflow.runtime.staging.single_op import executable_of_op


def hardware_of(platform: str) -> Iterator[tuple[Callable[..., Device], dict[str, object]]]:
    """For each device of a platform, what makes a logical device on it, and its details."""
    return map(described, platform_devices(platform))


def described(device: Hardware) -> tuple[Callable[..., Device], dict[str, object]]:
    """What makes a logical device on a PJRT device, and its details."""
    details: dict[str, object] = {"device_name": device.device_kind}
    capability = str(getattr(device, "compute_capability", "")).split(".")
    if all(part.isdigit() for part in capability):
        details["compute_capability"] = tuple(map(int, capability))
    return functools.partial(PjrtDevice, device), details


class PjrtDevice(Device):
    def __init__(self, device: Hardware, name: str, memory_limit: int | None) -> None:
        super().__init__(name)
        self.client = Client(self.name, device, memory_limit)
        self.backend = PjrtBackend(self.client)
        self.send_ahead, self._small_ops = self.backend.send_ahead, SmallOps()

    def wait(self) -> None:
        self.backend.wait()

    def drain(self) -> None:
        self.client.drain()

    def execute(self, call: Call) -> list[EagerTensor]:
        if call.op.name == "AssignVariableOp" and self._assigns_without_a_call(call):
            return []
        if call.op in CALLS:
            run = runner_of(call.attrs["f"], self.backend)
        elif call in self._small_ops:
            return [self._tensor(each._value, each.dtype) for each in HOST.execute(call)]
        else:
            run = self._runner_of_op(call)
        results = run(list(map(_operand, call.inputs)))
        return list(map(self._tensor, results, call.attrs.output_dtypes))

    def _assigns_without_a_call(self, call: Call) -> bool:
        """A variable can simply take the value, unless a check before it may yet fail."""
        handle, value = call.inputs[0], _operand(call.inputs[1])
        if call.attrs["validate_shape"] or call.attrs["dtype"].name not in self.backend.native:
            return False
        if self.backend.streaks.current().latest is not None:
            return False
        if isinstance(value, Resident) and (value.exported or value.is_in_doubt):
            return False
        is_on_host = not isinstance(value, Resident) or value.is_on_host
        if is_on_host and ownership.is_shared(as_array(value)):
            return False
        cell = cell_of(handle._value, call.attrs["dtype"])
        if not cell.shape.is_compatible_with(value.shape):
            return False
        with cell.lock:
            self.backend.write(cell, value)
        return True

    def _runner_of_op(self, call: Call) -> Runner:
        op, executables = call.op, call.attrs.executables
        if self.backend not in executables:
            executables[self.backend] = executable_of_op(op, call.attrs, self.backend)
        executable = executables[self.backend]
        strict = not Policy.soft and call.scope and not op.has_functions
        if strict and any(stage.host for stage in executable.stages):
            raise InvalidArgumentError.of(
                f"{op.name} cannot run on {self.name}. Place it on the CPU, or call "
                "tf.config.set_soft_device_placement(True)."
            )
        return executable

    def _tensor(self, value: Buffer, dtype: DType) -> EagerTensor:
        if dtype.name in self.backend.native:
            return AcceleratorTensor(self.backend.on_device(value), dtype)
        if isinstance(content_of(value), Cell):
            return LabelledTensor(self.name, as_array(value), dtype)
        return EagerTensor(as_array(value), dtype)

    def copy_to_device(self, tensor: EagerTensor) -> EagerTensor:
        return self._tensor(_operand(tensor), tensor.dtype)

    def adopt_buffer(self, buffer: DeviceArray) -> EagerTensor:
        """A tensor on memory that another library owns."""
        resident = Resident(self.client, buffer=buffer)
        resident.exported = True
        return AcceleratorTensor(resident, as_dtype(buffer.dtype))

    def memory_info(self) -> dict[str, int]:
        return {"current": self.client.bytes_in_use, "peak": self.client.peak_bytes}

    def reset_peak_memory(self) -> None:
        self.client.peak_bytes = self.client.bytes_in_use


def _operand(tensor: EagerTensor) -> Buffer:
    return tensor.resident if isinstance(tensor, AcceleratorTensor) else tensor._value
