"""What the library's C side gives to Python, and small helpers on top of that."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

import numpy as np

from thinflow.core import errors
from thinflow.core.tensor import EagerTensor
from thinflow.formats.tensors import dtype_from_enum

# `bridge.attach` fills these before any module that uses them is imported.
ffi: Any = None
lib: Any = None
objects: Any = None
"""The functions of native/python.c."""


def read_tensor(address: int) -> EagerTensor:
    """A tensor on the memory of a `TF_Tensor`."""
    number, array = objects.read_tensor(address)
    return EagerTensor(array, dtype_from_enum(number))


def take_tensor(address: int) -> EagerTensor:
    """`read_tensor`, for a `TF_Tensor` that is ours to delete."""
    if not address:
        raise errors.InvalidArgumentError.of("The memory does not hold a tensor of that shape.")
    try:
        return read_tensor(address)
    finally:
        lib.TF_DeleteTensor(address)


def new_tensor(tensor: Any) -> int:
    """A new `TF_Tensor`, or NULL for `None`. An integer is one already."""
    if tensor is None or type(tensor) is int:
        return tensor or 0
    return objects.new_tensor(tensor.dtype.base_dtype.as_datatype_enum, np.asarray(tensor._value))


def take_object(address: int) -> Any:
    """The object of a handle that is ours to delete."""
    found = objects.object_at(address)
    objects.drop(address)
    return found


def text_of(pointer: Any) -> str:
    if not pointer:
        raise errors.InvalidArgumentError.of("A string is NULL.")
    return ffi.string(pointer).decode("utf-8", "surrogateescape")


def as_bytes(value: Any) -> bytes:
    """Of a message, a text or bytes."""
    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape")
    return value if isinstance(value, bytes) else value.SerializeToString(deterministic=True)


def bytes_at(pointer: Any, size: int) -> bytes:
    return ffi.buffer(pointer, size)[:] if size else b""


def fill_buffer(buffer: Any, value: Any) -> None:
    if buffer.data:
        raise errors.InvalidArgumentError.of("The TF_Buffer for a result has to be empty.")
    content = as_bytes(value)
    lib.thinflow_fill_buffer(buffer, content, len(content))


def error_in(status: int) -> errors.OpError | None:
    code = lib.TF_GetCode(status)
    if not code:
        return None
    known = code <= errors.UNAUTHENTICATED
    kind = errors.exception_type_from_error_code(code) if known else errors.UnknownError
    return kind.of(text_of(lib.TF_Message(status)))


@contextlib.contextmanager
def checked_status() -> Iterator[int]:
    """A status to hand to a callback. If it then holds an error, that is raised."""
    status = lib.TF_NewStatus()
    try:
        yield status
        if error := error_in(status):
            raise error
    finally:
        lib.TF_DeleteStatus(status)


def release_borrowed() -> None:
    """Frees what was dropped, if its cycles may hold memory whose owner waits for it."""
    if objects.count_borrowed():
        gc.collect()
