"""Tensors and variables on the device of a C plug-in, and `TF_Tensor`s that show its memory."""

from __future__ import annotations

import math

import numpy as np

from thinflow.capi import native_side as c
from thinflow.capi.native_side import lib, objects
from thinflow.capi.plugins.streams import Stored, Stream
from thinflow.core import dtypes
from thinflow.core.device_tensor import DeviceTensor
from thinflow.core.dtypes import DType
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.resources import Cell
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import EagerTensor
from thinflow.formats.tensors import dtype_from_enum


class PluginTensor(DeviceTensor):
    """A tensor in the memory of a plug-in's device."""

    def __init__(self, stored: Stored) -> None:
        super().__init__(stored.stream.name, stored.dtype)
        self.stored = stored

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self.stored.shape)

    def _fetch(self) -> np.ndarray:
        return self.stored.array()


def fits_a_device(dtype: DType) -> bool:
    """Strings, resources and variants stay in main memory."""
    return dtype.is_numpy_compatible and dtype is not dtypes.string


def stored_on(stream: Stream, tensor: EagerTensor) -> Stored:
    if not isinstance(tensor, PluginTensor):
        return stream.upload(tensor._value, tensor.dtype)
    return tensor.stored if tensor.stored.stream is stream else stream.duplicate(tensor.stored)


def variable_on(stream: Stream, cell: Cell) -> Stored:
    """The variable's own value, which is moved to the device if it is elsewhere."""
    with cell.lock:
        value = cell.on_device
        if not isinstance(value, Stored) or value.stream is not stream:
            cell.move_to(value := stream.upload(cell.read(), cell.dtype))
        return value


def assign(cell: Cell, tensor: EagerTensor) -> None:
    """Gives a variable the value of a tensor, wherever that is."""
    if not cell.shape.is_compatible_with(tensor.shape) or tensor.dtype is not cell.dtype:
        raise InvalidArgumentError.of(
            f"Variable {cell.name} is {cell.dtype.name} of the shape {cell.shape}, but got "
            f"{tensor.dtype.name} of the shape {tensor.shape}."
        )
    if not isinstance(tensor, PluginTensor):
        cell.write(tensor._value)
        return
    with cell.lock:
        cell.announce_change()
        cell.move_to(tensor.stored.shaped(tensor.stored.shape))


def new_empty(stream: Stream, dtype: DType, dims: list[int]) -> int:
    """A new `TF_Tensor` on the device."""
    if min(dims, default=0) < 0:
        raise InvalidArgumentError.of(f"A tensor of the shape {dims} cannot be allocated.")
    memory = stream.allocate(math.prod(dims) * dtype.size)
    return new_view(Stored(stream, memory, tuple(dims), dtype))


def new_view(value: Stored) -> int:
    """A new `TF_Tensor` that keeps the value's memory, and gives its address as its data."""
    address = lib.thinflow_allocate(value.dtype.as_datatype_enum, [0], 1)
    objects.show_memory(address, value.memory.address, value.size, (value.stream, value.memory))
    lib.TF_SetShape(address, value.shape, len(value.shape))
    return address


def take(address: int) -> EagerTensor:
    """The tensor for a `TF_Tensor` that is ours to delete, in main memory or on a device."""
    found = objects.memory_of(address)
    if found is None:
        return c.take_tensor(address)
    number, shape, (stream, memory) = found
    lib.TF_DeleteTensor(address)
    value = Stored(stream, memory, shape, dtype_from_enum(number))
    if value.size > memory.size:
        raise InvalidArgumentError.of(f"A kernel gave a tensor of {shape} in too little memory.")
    return PluginTensor(value)
