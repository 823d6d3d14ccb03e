"""Kernels that are written in C: their registry, their instances and their calls."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

from thinflow.capi import attributes, handles, op_defs
from thinflow.capi import native_side as c
from thinflow.capi.inference import checked_index
from thinflow.capi.native_side import ffi
from thinflow.core import errors
from thinflow.core.catalog import OPS
from thinflow.core.dtypes import DType
from thinflow.core.opdef import OpDef
from thinflow.core.tensor import EagerTensor
from thinflow.formats import protos

_kernels: dict[str, list[Kernel]] = {}
_steps = itertools.count(1)


class Kernel:
    def __init__(self, op_name: str, device: str, create: Any, compute: Any, destroy: Any) -> None:
        self.op_name, self.device = op_name, device
        self.create, self.compute, self.destroy = create, compute, destroy
        self.constraints: dict[str, DType] = {}
        self.host_memory: list[str] = []
        self.priority = 0

    def fits(self, attrs: dict[str, Any]) -> bool:
        wanted = self.constraints.items()
        return self.device in ("CPU", "DEFAULT") and all(
            all(each is dtype for each in flat([attrs.get(name)])) for name, dtype in wanted
        )

    def to_proto(self) -> Any:
        message = protos.KernelDef(
            op=self.op_name,
            device_type=self.device,
            host_memory_arg=self.host_memory,
            priority=self.priority,
        )
        for name, dtype in self.constraints.items():
            message.constraint.add(name=name).allowed_values.list.type.append(
                dtype.as_datatype_enum
            )
        return message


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


class _MayFail:
    error: errors.OpError | None = None

    def fail(self, status: int) -> None:
        self.error = self.error or c.error_in(status)


class Instance(_MayFail):
    """The kernel of one node. While it is made, it is the `TF_OpKernelConstruction`."""

    def __init__(self, op: OpDef, attrs: dict[str, Any]) -> None:
        fitting = [kernel for kernel in _kernels.get(op.name, ()) if kernel.fits(attrs)]
        if not fitting:
            types = {k: value.name for k, value in attrs.items() if isinstance(value, DType)}
            raise errors.NotFoundError.of(f"{op.name} has no kernel for the CPU with {types}.")
        self.kernel = kernel = max(fitting, key=lambda each: (each.priority, each.device == "CPU"))
        self.op, self.bound, self.attrs = op, attrs, attributes.as_messages(op, attrs)
        self.data = kernel.create(id(self)) if kernel.create else ffi.NULL
        if kernel.destroy:
            weakref.finalize(self, kernel.destroy, self.data).atexit = False
        if self.error:
            raise self.error


class _Call(_MayFail):
    """The `TF_OpKernelContext`."""

    def __init__(self, inputs: list[EagerTensor], dtypes: list[DType]) -> None:
        self.inputs, self.dtypes, self.step = inputs, dtypes, next(_steps)
        self.outputs = [0] * len(dtypes)
        """`TF_Tensor`s of its own, since the kernel fills them after it has set them."""

    def input(self, index: int) -> EagerTensor:
        if not 0 <= index < len(self.inputs):
            raise errors.OutOfRangeError.of(f"The op has no input {index}.")
        return self.inputs[index]

    def input_dtype(self, index: int) -> DType:
        return self.input(index).dtype

    def set_output(self, index: int, tensor: int) -> None:
        if not 0 <= index < len(self.outputs):
            raise errors.OutOfRangeError.of(f"The op has no output {index}.")
        if not tensor:
            raise errors.InvalidArgumentError.of("A TF_Tensor is NULL.")
        self.outputs[index] = self.outputs[index] or handles.allocate(self, self.dtypes[index], [0])
        c.lib.thinflow_share(tensor, self.outputs[index])

    def allocate_output(self, index: int, dtype: DType | None, dims: list[int], size: int) -> int:
        """As in TensorFlow, the op's signature decides the dtype, and the shape the size."""
        tensor = handles.allocate(
            self, self.dtypes[checked_index(index, self.dtypes, "output")], dims
        )
        self.set_output(index, tensor)
        return tensor

    def forward_or_allocate(self, candidates: Any, index: int, dims: list[int]) -> tuple[int, int]:
        """No input is ever written to."""
        return self.allocate_output(index, None, dims, 0), -1


def compute(*arguments: Any) -> Any:
    """The `kernel` rule of every op that was registered from C."""
    instance: Instance = arguments[-1][()]
    op, attrs = instance.op, instance.bound
    given, wanted = (
        [dtype for argument in side for dtype in argument.dtypes(attrs)]
        for side in (op.inputs, op.outputs)
    )
    call = _Call(list(map(EagerTensor, flat(arguments[:-1]), given)), wanted)
    instance.kernel.compute(instance.data, id(call))
    results = [c.take_tensor(each) if each else None for each in call.outputs]
    if call.error:
        raise call.error
    arrays = []
    for index, (result, dtype) in enumerate(zip(results, wanted, strict=True)):
        if result is None or result.dtype is not dtype:
            raise errors.InternalError.of(
                f"{op.name} gave no {dtype.name} tensor as output {index}."
            )
        arrays.append(result._value)
    return grouped(op, arrays, attrs)
