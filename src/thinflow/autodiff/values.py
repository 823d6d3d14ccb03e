"""Gradients as values: dense tensors, `IndexedSlices` or tensor lists; their sums and zeros."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.device_tensor import in_scope
from thinflow.core.dtypes import DType
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.registry import raw
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.types import Gradient
from thinflow.ops.functions.quick import quick_binary

DIFFERENTIABLE = dtypes.INEXACT | {dtypes.resource, dtypes.variant}


class UnconnectedGradients(enum.Enum):
    """What stands for the gradient of a source that the target does not depend on."""

    NONE = "none"
    ZERO = "zero"


def wants_zeros(unconnected_gradients: UnconnectedGradients | str) -> bool:
    if unconnected_gradients is UnconnectedGradients.NONE:
        return False
    try:
        return UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
    except ValueError:
        raise ValueError(
            f"Unknown value for unconnected_gradients: {unconnected_gradients!r}. "
            "It takes 'none' or 'zero'."
        ) from None


def is_variable(value: Any) -> bool:
    """Whether it is a variable, or wraps one as Keras's do."""
    return not isinstance(value, Tensor) and hasattr(value, "handle")


def carries_gradient(tensor: Tensor) -> bool:
    """Whether it is inexact, or is a variable's handle or a list that may hold inexact values."""
    if tensor.dtype in dtypes.INEXACT:
        return True
    if tensor.dtype not in DIFFERENTIABLE:
        return False
    handle = tensor.handle_data
    if handle is None:
        return tensor.dtype is dtypes.variant
    return handle.dtype in DIFFERENTIABLE


def gradient_type(tensor: Tensor) -> tuple[DType, TensorShape]:
    """The dtype and shape of a gradient of `tensor`. For a handle they are its variable's."""
    handle = tensor.handle_data
    if tensor.dtype is dtypes.resource and handle is not None:
        return handle.dtype, handle.shape
    return tensor.dtype, tensor.shape


_add = quick_binary("AddV2", lambda x, y: raw.AddV2(x, y))


def dense(gradient: Gradient) -> Any:
    return convert_to_tensor(gradient) if type(gradient) is IndexedSlices else gradient


def total(terms: list[Any]) -> Any:
    """The sum of gradients, which is sparse if all of them are."""
    if len(terms) == 1:
        return terms[0]
    if IndexedSlices in map(type, terms):
        return _total_of_slices(terms)
    if len(terms) == 2 and terms[0].dtype is not dtypes.variant:
        return _add(*terms)
    return raw.AddN(terms)


def _total_of_slices(terms: list[Any]) -> Any:
    sparse = [term for term in terms if type(term) is IndexedSlices]
    if len(sparse) < len(terms):
        # A dense term touches every row, so slices would only cost more.
        return total([dense(term) for term in terms])
    indices = [slices_like(term, sparse).indices for term in sparse]
    values = raw.ConcatV2([term.values for term in sparse], 0)
    return IndexedSlices(values, raw.ConcatV2(indices, 0), sparse[0].dense_shape)


def slices_like(slices: IndexedSlices, peers: Sequence[IndexedSlices]) -> IndexedSlices:
    """The same slices with the parts that all their peers can have: int64 where the dtypes
    differ, and no dense shape unless each has one."""

    def widened(name: str) -> Any:
        if any(getattr(peer, name) is None for peer in peers):
            return None
        part = convert_to_tensor(getattr(slices, name))
        wide = any(getattr(getattr(peer, name), "dtype", None) is dtypes.int64 for peer in peers)
        return raw.Cast(part, DstT=dtypes.int64) if wide and part.dtype is dtypes.int32 else part

    indices = widened("indices")
    assert indices is not None
    return IndexedSlices(slices.values, indices, widened("dense_shape"))


def as_slices(gradient: Tensor | IndexedSlices) -> IndexedSlices:
    """The gradient as slices. A dense one becomes all of its rows."""
    if isinstance(gradient, IndexedSlices):
        return gradient
    shape = raw.Shape(gradient)
    return IndexedSlices(gradient, raw.Range(0, shape[0], 1), shape)


def zeros_like(tensor: Tensor) -> Any:
    """The gradient of `tensor` when nothing depends on it."""
    return _filled_like(tensor, 0)


def ones_like(tensor: Tensor) -> Any:
    return _filled_like(tensor, 1)


def _filled_like(tensor: Tensor, number: int) -> Any:
    if type(tensor) is EagerTensor and context.plain and tensor.dtype.is_floating:
        (array := np.empty_like(tensor._value, order="C")).fill(number)
        return EagerTensor(array, tensor.dtype)
    dtype, shape = gradient_type(tensor)
    if dtype is not dtypes.variant and shape.is_fully_defined():
        if context.graph is None:
            return in_scope(EagerTensor(np.full(tuple(shape), number, dtype.numpy), dtype))
        value = convert_to_tensor(np.array(number, dtype.numpy))
        return raw.Fill(np.array(shape.as_list(), np.int32), value) if shape.rank else value
    if tensor.dtype is dtypes.resource:
        tensor = raw.ReadVariableOp(tensor, dtype=dtype)
    return raw.OnesLike(tensor) if number else raw.ZerosLike(tensor)
