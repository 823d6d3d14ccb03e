"""What every device is given and has to do, and the CPU as one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from thinflow.core.context import building, context
from thinflow.core.device_names import full_name
from thinflow.core.device_tensor import DeviceTensor
from thinflow.core.dispatch import apply, run_eagerly
from thinflow.core.dtypes import DType
from thinflow.core.errors import UnimplementedError
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.tensor import EagerTensor


class Policy:
    soft = True
    """Whether an op goes to the default device when the one that it names does not exist."""
    inputs = "silent"
    """What to do about an input that is on another device than its op."""


@dataclass(frozen=True)
class Call:
    """One eager op. For a call of a function, `attrs["f"]` is its graph and captures are inputs."""

    op: OpDef
    inputs: Sequence[EagerTensor]
    attrs: Attrs
    scope: str = ""
    """The name of the device that the caller's `tf.device` scope chose, if there was one."""

    def run(self, device_name: str, inputs: Sequence[EagerTensor]) -> list[EagerTensor]:
        """Runs the same op on another device, with other inputs."""
        with building(None):
            context.move_to(device_name)
            return apply(self.op, inputs, self.attrs)


class Device:
    """A place where ops run. Its methods are called with no scope, tape or executor active."""

    send_ahead: Callable[[Sequence[object]], None] | None = None
    """If it has memory of its own: starts to copy arrays that it will soon be given."""

    def __init__(self, name: str) -> None:
        self.name = full_name(name)
        self.kind = self.name.rpartition("/device:")[2].partition(":")[0]

    def execute(self, call: Call) -> list[EagerTensor]:
        raise NotImplementedError

    def copy_to_device(self, tensor: EagerTensor) -> EagerTensor:
        raise NotImplementedError

    def wait(self) -> None:
        """Raises the error of an op that this thread has issued, if one has failed unnoticed."""

    def drain(self) -> None:
        """Returns once the device has done all the work that it was given."""

    def memory_info(self) -> dict[str, int]:
        """The bytes in use, `current` and at their `peak`."""
        raise UnimplementedError.of(f"{self.name} keeps no memory statistics.")

    def reset_peak_memory(self) -> None:
        raise UnimplementedError.of(f"{self.name} keeps no memory statistics.")

    def __repr__(self) -> str:
        return f"<device {self.name}>"


class LabelledTensor(DeviceTensor):
    """An array in main memory that counts as being on some device."""

    def __init__(self, device_name: str, array: np.ndarray, dtype: DType) -> None:
        super().__init__(device_name, dtype)
        self._array = array

    def _fetch(self) -> np.ndarray:
        return self._array


def on_host(tensor: EagerTensor) -> EagerTensor:
    """The tensor's value as a plain eager tensor."""
    return EagerTensor(tensor._value, tensor.dtype) if isinstance(tensor, DeviceTensor) else tensor


class CpuDevice(Device):
    """One of the logical CPU devices, which all share the cores and main memory."""

    _peak = 0
    _peak_before_reset = 0

    def execute(self, call: Call) -> list[EagerTensor]:
        outputs = run_eagerly(call.op, list(map(on_host, call.inputs)), call.attrs)
        if self is HOST:
            return outputs
        stays = call.op.name != "VarHandleOp"  # Datasets, tables and the like have no device.
        return [
            each if stays and not each.dtype.is_numpy_compatible else self.copy_to_device(each)
            for each in outputs
        ]

    def copy_to_device(self, tensor: EagerTensor) -> EagerTensor:
        if self is HOST:
            return on_host(tensor)
        return LabelledTensor(self.name, tensor._value, tensor.dtype)

    def memory_info(self) -> dict[str, int]:
        current, highest = _resident_bytes()
        # The system's own peak cannot be reset, so it counts only once it has risen again.
        seen = highest if highest > CpuDevice._peak_before_reset else 0
        CpuDevice._peak = max(CpuDevice._peak, current, seen)
        return {"current": current, "peak": CpuDevice._peak}

    def reset_peak_memory(self) -> None:
        CpuDevice._peak, CpuDevice._peak_before_reset = _resident_bytes()


def _resident_bytes() -> tuple[int, int]:
    """The memory that this process holds, now and at most."""
    if sys.platform != "linux":
        raise UnimplementedError.of("The CPU's memory statistics are kept only on Linux.")
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["VmRSS"].split()[0]) << 10, int(fields["VmHWM"].split()[0]) << 10


HOST = CpuDevice("CPU:0")
