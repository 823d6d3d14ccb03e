"""DLPack: tensors that share their memory with other libraries."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from thinflow.core import dtypes, ownership
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.types import TensorLike
from thinflow.runtime.devices import inventory
from thinflow.runtime.devices.executors import finished

_CPU, _CUDA, _ROCM = 1, 2, 10
_UINT, _BFLOAT = 1, 4


class _Tensor(ctypes.Structure):
    """The start of DLPack's `DLTensor`."""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    ]


# For each name of a capsule, where its `DLTensor` is. A versioned one has four words before it.
_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _described_by(capsule: object) -> _Tensor:
    for name, offset in _OFFSETS.items():
        if _is_valid(capsule, name):
            return _Tensor.from_address(_pointer(capsule, name) + offset)
    raise InvalidArgumentError.of(
        f"from_dlpack needs a capsule named 'dltensor', but got {capsule!r:.80}. A capsule can be "
        "consumed only once."
    )


class _Capsule:
    """Offers a bare capsule through the protocol that libraries now take."""

    def __init__(self, capsule: object, device: tuple[int, int]) -> None:
        self._capsule, self._device = capsule, device

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device


class _Exported:
    """Shows an array's memory as writable, which a capsule without a version has to be.

    It refers to what it shows, and so keeps a variable from being updated in that memory.
    """

    def __init__(self, array: np.ndarray, owner: EagerTensor) -> None:
        self.owner = array, owner
        ownership.share(array, self)
        interface = array.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}


def _accelerator_buffer(tensor: EagerTensor) -> Any:
    resident = getattr(tensor, "resident", None)
    return None if resident is None else resident.export()


def export_tensor(tensor: EagerTensor, **options: Any) -> object:
    """`Tensor.__dlpack__`."""
    tensor = finished(tensor)
    dtype = tensor.dtype
    if not (dtype.is_bool or dtype.is_integer or dtype in dtypes.INEXACT) or "float8" in dtype.name:
        raise InvalidArgumentError.of(f"DLPack has no dtype {dtype.name}.")
    if (buffer := _accelerator_buffer(tensor)) is not None:
        return buffer.__dlpack__(**options)
    array = tensor._value
    if not array.flags.c_contiguous:  # Few consumers take a view that repeats or runs backward.
        if options.get("copy") is False:
            raise BufferError("The tensor is a view, and cannot be exported without a copy.")
        array = array.copy()
    view = np.asarray(
        _Exported(array.view(np.uint16) if dtype is dtypes.bfloat16 else array, tensor)
    )
    if (options.get("max_version") or (0,))[0] >= 1:
        view.flags.writeable = False
    capsule = view.__dlpack__(**options)
    if dtype is dtypes.bfloat16:  # NumPy does not know it, so it travels as 16 plain bits.
        _described_by(capsule).code = _BFLOAT
    return capsule


def dlpack_device(tensor: EagerTensor) -> tuple[int, int]:
    """`Tensor.__dlpack_device__`."""
    resident = getattr(finished(tensor), "resident", None)
    return (_CPU, 0) if resident is None else resident.buffer().__dlpack_device__()


def to_dlpack(tf_tensor: TensorLike) -> object:
    """A capsule that shares a tensor's memory, and keeps it alive."""
    tensor = convert_to_tensor(tf_tensor)
    if not isinstance(tensor, EagerTensor):
        raise InvalidArgumentError.of(f"to_dlpack needs a value, but {tensor!r} has none.")
    return export_tensor(tensor)


def from_dlpack(dlcapsule: object) -> Tensor:
    """A tensor on the memory of a capsule, or of an object with `__dlpack__`."""
    capsule = dlcapsule
    if hasattr(dlcapsule, "__dlpack__"):
        kind, number = getattr(dlcapsule, "__dlpack_device__", lambda: (_CPU, 0))()
        if kind in (_CUDA, _ROCM):
            # PJRT names its stream to the producer, which makes that wait for the value.
            return _on_gpu(dlcapsule, number)
        try:
            capsule = dlcapsule.__dlpack__(max_version=(1, 0))
        except TypeError:  # The protocol had no versions at first.
            capsule = dlcapsule.__dlpack__()
    described = _described_by(capsule)
    exporter = _Capsule(capsule, (described.device_type, described.device_id))
    if described.device_type in (_CUDA, _ROCM):
        return _on_gpu(exporter, described.device_id)
    is_bfloat16 = (described.code, described.bits) == (_BFLOAT, 16)
    if is_bfloat16:
        described.code = _UINT
    try:
        array = np.from_dlpack(exporter)
    except (BufferError, RuntimeError) as error:
        raise InvalidArgumentError.of(f"The DLPack tensor cannot be used: {error}") from None
    dtype = dtypes.bfloat16 if is_bfloat16 else dtypes.as_dtype(array.dtype)
    ownership.share(array, array)
    tensor = EagerTensor(array.view(dtype.numpy), dtype)
    return tensor if context.graph is None else context.graph.capture(tensor)


def _on_gpu(exporter: object, number: int) -> EagerTensor:
    device: Any
    for device in inventory.logical_devices("GPU"):
        if hasattr(device, "client") and device.client.device.local_hardware_id == number:
            return device.adopt_buffer(device.client.from_dlpack(exporter))
    raise InvalidArgumentError.of(
        f"The DLPack tensor is on GPU {number}, which is not among {inventory.available()}."
    )
