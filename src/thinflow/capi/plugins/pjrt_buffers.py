"""The `PJRT_Buffer`s of a kernel for a PJRT device.

JAX keeps its own buffers to itself. So such a kernel is a host step, whose tensors are copied to
the device when it asks for their buffers, and back when it ends.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from thinflow.capi import native_side as c
from thinflow.capi.plugins.pjrt_api import PjrtApi
from thinflow.capi.plugins.structs import Struct
from thinflow.core.errors import FailedPreconditionError, InvalidArgumentError

if TYPE_CHECKING:
    from thinflow.capi.kernel_calls import KernelCall

apis: dict[str, PjrtApi] = {}
"""By type of device."""
_Buffers: TypeAlias = dict[tuple[int, tuple[int, ...]], tuple[int, np.ndarray]]
"""By the address and shape of a tensor: its buffer, and the array that keeps that address."""


class _Running(threading.local):
    kernel: tuple[PjrtApi, _Buffers] | None = None


_running = _Running()


@contextlib.contextmanager
def during(call: KernelCall) -> Iterator[None]:
    """Spans a kernel's call. At its end, outputs and variables take their buffers' values."""
    api = apis.get(call.instance.kernel.device)
    if api is None:
        yield
        return
    buffers: _Buffers = {}
    before, _running.kernel = _running.kernel, (api, buffers)
    try:
        yield
        inputs = {np.asarray(each._value).ctypes.data for each in call.inputs}
        for array in map(_array_of, call.written()):
            found = buffers.get((array.ctypes.data, array.shape))
            if found and array.ctypes.data not in inputs and not call.error:
                api.download(found[0], array)
    finally:
        _running.kernel = before
        for buffer, _ in buffers.values():
            api.destroy(buffer)


def _array_of(tensor: int) -> np.ndarray:
    if not tensor:
        raise InvalidArgumentError.of("A TF_Tensor is NULL.")
    return c.read_tensor(tensor)._value


def _present() -> tuple[PjrtApi, _Buffers]:
    if _running.kernel is None:
        raise FailedPreconditionError.of(
            "A tensor has a PJRT_Buffer only in the compute function of a PJRT device's kernel."
        )
    return _running.kernel


def buffer_of(tensor: int) -> Struct:
    """The tensor's buffer, which lasts until the kernel ends."""
    (api, buffers), array = _present(), _array_of(tensor)
    if (key := (array.ctypes.data, array.shape)) not in buffers:
        buffers[key] = api.upload(array), array
    return c.ffi.cast("void*", buffers[key][0])


def attach(tensor: int, pointer: Struct, device_type: str) -> None:
    """Takes a buffer over, as the value of a tensor."""
    (api, buffers), array = _present(), _array_of(tensor)
    buffer = int(c.ffi.cast("uintptr_t", pointer))
    if not buffer or apis.get(device_type) is not api:
        raise InvalidArgumentError.of("The kernel gave no PJRT_Buffer of its own device type.")
    if (key := (array.ctypes.data, array.shape)) in buffers and buffers[key][0] != buffer:
        api.destroy(buffers[key][0])
    buffers[key] = buffer, array
