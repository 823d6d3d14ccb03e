"""Kernels that are written in C: their registry, and their instance for each node."""

from __future__ import annotations

import copy
import itertools
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from thinflow.capi import attributes, importing, op_defs
from thinflow.capi.kernel_calls import KernelCall, MayFail
from thinflow.capi.native_side import ffi
from thinflow.capi.plugins import pjrt_buffers
from thinflow.capi.plugins.streams import Stream
from thinflow.core import errors
from thinflow.core.catalog import OPS
from thinflow.core.device_names import full_name
from thinflow.core.dtypes import DType
from thinflow.core.opdef import OpDef
from thinflow.core.tensor import EagerTensor
from thinflow.formats import protos
from thinflow.formats.tensors import dtype_from_enum

_kernels: dict[str, list[Kernel]] = {}


class Kernel:
    def __init__(self, op_name: str, device: str, create: Any, compute: Any, destroy: Any) -> None:
        self.op_name, self.device = op_name, device
        self.create, self.compute, self.destroy = create, compute, destroy
        self.constraints: dict[str, DType] = {}
        self.host_memory: list[str] = []
        self.priority = 0
        self.label = ""

    def fits(self, attrs: Mapping[str, Any], device_type: str) -> bool:
        # A kernel with a label is only for nodes that ask for it, and none here does.
        return (
            self.device in (device_type, "DEFAULT")
            and not self.label
            and all(
                all(each is dtype for each in flat([attrs.get(name)]))
                for name, dtype in self.constraints.items()
            )
        )

    @property
    def first_device(self) -> str:
        """The full name of the first device that it is for."""
        return full_name(f"/device:{self.device.replace('DEFAULT', 'CPU')}:0")

    def start(self, data: Any, call: KernelCall) -> None:
        self.compute(data, id(call))

    def to_proto(self) -> Any:
        message = protos.KernelDef(
            op=self.op_name,
            device_type=self.device,
            host_memory_arg=self.host_memory,
            priority=self.priority,
            label=self.label,
        )
        for name, dtype in self.constraints.items():
            message.constraint.add(name=name).allowed_values.list.type.append(
                dtype.as_datatype_enum
            )
        return message


class AsyncKernel(Kernel):
    """One that says when it is done. Its call waits for that."""

    def start(self, data: Any, call: KernelCall) -> None:
        done = threading.Event()
        self.compute(data, id(call), id(done))
        done.wait()


def best_kernel(op_name: str, attrs: Mapping[str, Any], device_type: str) -> Kernel | None:
    fitting = [each for each in _kernels.get(op_name, ()) if each.fits(attrs, device_type)]
    return max(fitting, key=lambda each: (each.device == device_type, each.priority), default=None)


def register_as_described(kernel_def: Any, name: str, kernel: Kernel) -> None:
    """Takes all but the functions from a `KernelDef`, once for each choice of dtypes."""
    if not kernel_def:
        register(name, kernel)
        return
    message = importing.parse(protos.KernelDef, ffi.string(kernel_def))
    kernel.op_name, kernel.device, kernel.label = message.op, message.device_type, message.label
    kernel.host_memory, kernel.priority = list(message.host_memory_arg), message.priority
    choices = [
        [(each.name, dtype_from_enum(number)) for number in each.allowed_values.list.type]
        for each in message.constraint
    ]
    for choice in itertools.product(*choices):
        register(name, chosen := copy.copy(kernel))
        chosen.constraints = dict(choice)


def register(name: str, kernel: Kernel) -> None:
    if not kernel.compute:
        raise errors.FailedPreconditionError.of(f"The kernel {name} has no compute function.")
    if kernel.device == "CPU" and kernel.op_name not in op_defs.flags and kernel.op_name in OPS:
        raise errors.AlreadyExistsError.of(f"{kernel.op_name} already has a kernel for the CPU.")
    _kernels.setdefault(kernel.op_name, []).append(kernel)


def kernel_list(name: str | None = None) -> Any:
    """A built-in op has one kernel for all of its dtypes."""
    listed = protos.KernelList()
    for each in sorted({*OPS, *_kernels}) if name is None else [name]:
        if each in OPS and each not in op_defs.flags and OPS[each].runnable:
            listed.kernel.add(op=each, device_type="CPU")
        listed.kernel.extend(kernel.to_proto() for kernel in _kernels.get(each, ()))
    return listed


def flat(groups: Sequence[Any]) -> list[Any]:
    return [x for group in groups for x in (group if isinstance(group, list | tuple) else [group])]


def grouped(op: OpDef, results: list[Any], attrs: Any) -> Any:
    """Flat results, as a rule has to give them."""
    groups = op.group(op.outputs, results, attrs)
    return groups[0] if len(groups) == 1 else groups


class Instance(MayFail):
    """The kernel of one node. While it is made, it is the `TF_OpKernelConstruction`."""

    def __init__(
        self, op: OpDef, attrs: Mapping[str, Any], kernel: Kernel, stream: Stream | None = None
    ) -> None:
        self.op, self.bound, self.kernel, self.stream = op, attrs, kernel, stream
        self.attrs = attributes.as_messages(op, attrs)
        self.inputs, self.outputs = (
            [(argument.name, dtype) for argument in side for dtype in argument.dtypes(attrs)]
            for side in (op.inputs, op.outputs)
        )
        """For each tensor, the name of its argument and its dtype."""
        self.data = kernel.create(id(self)) if kernel.create else ffi.NULL
        if kernel.destroy:
            weakref.finalize(self, kernel.destroy, self.data).atexit = False
        if self.error:
            raise self.error

    def node_def(self) -> Any:
        return protos.NodeDef(name=self.op.name, op=self.op.name, attr=self.attrs)

    def run(self, inputs: Sequence[EagerTensor]) -> list[EagerTensor]:
        return KernelCall(self, inputs).run()


def cpu_instance(op: OpDef, attrs: Mapping[str, Any]) -> Instance:
    """A kernel for a PJRT device is a host step too, and serves where the CPU has none."""
    found = (best_kernel(op.name, attrs, kind) for kind in ("CPU", *pjrt_buffers.apis))
    kernel = next(filter(None, found), None)
    if kernel is None:
        types = {name: value.name for name, value in attrs.items() if isinstance(value, DType)}
        raise errors.NotFoundError.of(f"{op.name} has no kernel for the CPU with {types}.")
    return Instance(op, attrs, kernel)


def compute(*arguments: Any) -> Any:
    """The `kernel` rule of every op that was registered from C."""
    instance: Instance = arguments[-1][()]
    pairs = zip(flat(arguments[:-1]), instance.inputs, strict=True)
    results = instance.run([EagerTensor(array, dtype) for array, (_, dtype) in pairs])
    return grouped(instance.op, [each._value for each in results], instance.bound)
