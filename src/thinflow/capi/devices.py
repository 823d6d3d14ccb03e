"""Lists of devices, and custom devices that are written in C."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from thinflow.capi import attributes, packing
from thinflow.capi import native_side as c
from thinflow.capi.contexts import Context
from thinflow.capi.eager import EagerOp
from thinflow.capi.native_side import ffi
from thinflow.core.context import building
from thinflow.core.device_names import DeviceSpec, full_name
from thinflow.core.dtypes import DType
from thinflow.core.errors import InvalidArgumentError, UnimplementedError
from thinflow.ops.control.functional import CALLS
from thinflow.runtime.devices import custom, inventory
from thinflow.runtime.devices.base import HOST, Call

_INTERFACE_VERSION = 4
# TensorFlow gives this for the CPU, whatever the machine has.
_CPU_MEMORY = 256 << 20
_INCARNATION = int.from_bytes(os.urandom(7)) + 1


class _Listed(NamedTuple):
    name: str
    kind: str
    memory: int
    incarnation: int


def listed(owner: Any) -> list[_Listed]:
    return [
        _Listed(
            device.name,
            device.kind,
            (device.client.memory_limit or 0) if hasattr(device, "client") else _CPU_MEMORY,
            _INCARNATION + number,
        )
        for number, device in enumerate(inventory.logical_devices())
    ]


def describe(field: str, devices: list[_Listed], index: int) -> Any:
    if not 0 <= index < len(devices):
        raise InvalidArgumentError.of(f"The list has {len(devices)} devices, so no number {index}.")
    return getattr(devices[index], field)


def _own_copy(struct: Any) -> Any:
    if struct.version != _INTERFACE_VERSION:
        raise InvalidArgumentError.of(f"The struct's version has to be {_INTERFACE_VERSION}.")
    return ffi.new(ffi.getctype(ffi.typeof(struct), "*"), struct)


class _Content:
    """The device's own part of one of its tensors."""

    def __init__(self, data: Any, methods: Any) -> None:
        self.data, self._methods = data, methods

    def _ask(self, method: Any, *arguments: Any) -> Any:
        with c.checked_status() as status:
            return method(self.data, *arguments, status)

    def shape(self) -> list[int | None] | None:
        rank = self._ask(self._methods.num_dims)
        sizes = [self._ask(self._methods.dim, axis) for axis in range(rank)]
        return None if rank < 0 else [None if size < 0 else size for size in sizes]

    def __repr__(self) -> str:
        if not self._methods.summarize:
            return "a tensor"
        buffer = self._ask(self._methods.summarize)
        text = c.bytes_at(buffer.data, buffer.length).decode(errors="replace")
        c.lib.TF_DeleteBuffer(buffer)
        return text

    def __del__(self) -> None:
        self._methods.deallocator(self.data)


def new_tensor(context: Context, name: str, dtype: DType, data: Any, methods: Any) -> Any:
    if name not in context.devices:
        methods.deallocator(data)
        raise InvalidArgumentError.of(f"The context has no custom device named {name}.")
    content = _Content(data, _own_copy(methods))
    return custom.CustomTensor(name, content, dtype, content.shape)


class _Device:
    def __init__(self, context: Context, name: str, methods: Any, info: Any) -> None:
        self._context, self._name, self._methods, self._info = context, name, methods, info

    def copy_to_device(self, tensor: Any) -> Any:
        with c.checked_status() as status:
            made = self._methods.copy_tensor_to_device(
                id(self._context), id(tensor), status, self._info
            )
        return c.take_object(made)

    def copy_from_device(self, tensor: Any) -> Any:
        with c.checked_status() as status:
            made = self._methods.copy_tensor_from_device(
                id(self._context), id(tensor), HOST.name.encode(), status, self._info
            )
        return c.take_object(made)

    def pack(self, tensors: list[Any]) -> Any:
        if not self._methods.pack:
            raise UnimplementedError.of(f"{self._name} cannot pack tensors.")
        given = list(map(id, tensors))
        with c.checked_status() as status:
            made = self._methods.pack(id(self._context), given, len(given), status, self._info)
        return c.take_object(made)

    def _as_op(self, call: Call) -> EagerOp:
        function = call.attrs["f"].name if call.op in CALLS else None
        if function in self._context.library.definitions:
            op = EagerOp(self._context, str(function))
        else:
            op = EagerOp(self._context, call.op.name)
            op.attrs = attributes.as_messages(call.op, call.attrs)
        op.inputs, op.device = list(call.inputs), call.scope
        return op

    def _wants(self, op: EagerOp) -> bool:
        if op.device == self._name or not self._methods.shall_pin_to_this_device:
            return True
        with c.checked_status() as status:
            return self._methods.shall_pin_to_this_device(id(op), status)

    def execute(self, call: Call) -> list[Any]:
        op = self._as_op(call)
        if not self._wants(op):
            inputs = [self.copy_from_device(x) if x.device == self._name else x for x in op.inputs]
            return call.run(call.scope, inputs)
        count = ffi.new("int*", len(call.attrs.output_dtypes))
        results = ffi.new("uintptr_t[]", count[0])
        with building(None), c.checked_status() as status:
            self._methods.execute(id(op), count, results, status, self._info)
        return [c.take_object(results[number]) for number in range(count[0])]

    def close(self) -> None:
        custom.unregister_custom_device(self._name)
        self._methods.delete_device(self._info)


def register(context: Context, methods: Any, name: str, info: Any) -> None:
    """The device owns `info` from now on, so it is deleted if it cannot be registered."""
    if parallel := packing.allocated_parallel_device(methods, name, info):
        context.devices[full_name(name)] = parallel
        return
    try:
        if None in vars(DeviceSpec.from_string(name)).values():
            raise InvalidArgumentError.of(f"A custom device needs a full name, not {name!r}.")
        device = _Device(context, name, _own_copy(methods), info)
        context.devices[custom.register_custom_device(device, name)] = device
    except Exception:
        methods.delete_device(info)
        raise
