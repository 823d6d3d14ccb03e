"""`TFE_TensorHandle`, which is an eager tensor: its memory, its device and DLPack."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from thinflow.capi import attributes, importing
from thinflow.capi import native_side as c
from thinflow.capi.native_side import ffi, lib
from thinflow.core.device_names import DeviceSpec
from thinflow.core.dtypes import DType
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.formats import protos
from thinflow.runtime.devices import dlpack, inventory, placement
from thinflow.runtime.devices.base import CpuDevice
from thinflow.runtime.devices.custom import CustomTensor
from thinflow.runtime.devices.executors import finished

_FRESH, _USED = b"dltensor", b"used_dltensor"
_DELETER_OFFSET = 56
"""In a `DLManagedTensor`."""


def _python_api(name: str, *types: Any) -> Any:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


_new_capsule = _python_api(
    "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)
_pointer_in = _python_api(
    "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)
_rename = _python_api("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)


def same(thing: Any) -> Any:
    return thing


def from_tensor(context: Any, tensor: EagerTensor) -> EagerTensor:
    return tensor


def fill_from_proto(content: bytes, target: int) -> None:
    made = c.new_tensor(attributes.tensor_from_proto(importing.parse(protos.TensorProto, content)))
    lib.thinflow_share(made, target)
    lib.TF_DeleteTensor(made)


def allocate(owner: Any, dtype: DType, dims: list[int], placed: Any = None) -> int:
    """A new `TF_Tensor`. All memory that C sees is the host's."""
    address = lib.thinflow_allocate(dtype.as_datatype_enum, dims, len(dims))
    if not address:
        raise InvalidArgumentError.of(f"A tensor of the shape {dims} cannot be allocated.")
    return address


def size_along(tensor: EagerTensor, axis: int) -> int:
    if not 0 <= axis < len(tensor.shape):
        raise InvalidArgumentError.of(f"A tensor of the shape {tensor.shape} has no axis {axis}.")
    return tensor.shape[axis]


def device_type(tensor: EagerTensor) -> str:
    device = inventory.find_device(tensor.device)
    return (
        device.kind
        if device
        else sys.intern(str(DeviceSpec.from_string(tensor.device).device_type))
    )


def device_index(tensor: EagerTensor) -> int:
    return DeviceSpec.from_string(tensor.device).device_index or 0


def copy_to_device(tensor: EagerTensor, context: Any, name: str) -> EagerTensor:
    return placement.copy_to(tensor, name)


def _in_main_memory(tensor: Any) -> Any:
    """Its array, which from now on stays where it is."""
    tensor = finished(tensor)
    if type(tensor) is not EagerTensor or tensor.dtype.numpy.hasobject:
        raise InvalidArgumentError.of(
            f"A {tensor.dtype.name} tensor on {tensor.device} has no memory that C could use."
        )
    if not tensor._value.flags.c_contiguous:
        tensor._value = tensor._value.copy()
    return tensor._value


def device_pointer(tensor: EagerTensor) -> Any:
    if isinstance(tensor, CustomTensor):
        return tensor.content.data
    return ffi.cast("void*", _in_main_memory(tensor).ctypes.data)


def memory_size(tensor: EagerTensor) -> int:
    return _in_main_memory(tensor).nbytes


def from_memory(context: Any, name: str, dtype: DType, dims: list[int], *memory: Any) -> Any:
    """`memory` is the address, the size, the deallocator and its argument."""
    tensor = c.take_tensor(lib.thinflow_borrow(dtype.as_datatype_enum, dims, len(dims), *memory))
    device = inventory.find_device(name)
    if not isinstance(device, CpuDevice):
        raise InvalidArgumentError.of(f"Memory can be adopted only on a CPU, not on {name!r}.")
    return device.copy_to_device(tensor)


def to_dlpack(tensor: EagerTensor) -> Any:
    capsule = dlpack.export_tensor(tensor)
    pointer = _pointer_in(capsule, _FRESH)
    _rename(capsule, _USED)  # The caller now has to delete it.
    return ffi.cast("void*", pointer)


def from_dlpack(managed: Any, context: Any) -> Tensor:
    return dlpack.from_dlpack(_new_capsule(int(ffi.cast("uintptr_t", managed)), _FRESH, None))


def delete_dlpack(managed: Any) -> None:
    if deleter := ffi.cast("void(**)(void*)", ffi.cast("char*", managed) + _DELETER_OFFSET)[0]:
        deleter(managed)
