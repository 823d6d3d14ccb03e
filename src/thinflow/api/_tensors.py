"""The functions that ask what a tensor is, or give the same one under another promise."""

from __future__ import annotations

from typing import Any

from thinflow.core import dtypes
from thinflow.core.convert import (
    convert_to_tensor,
)
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.shapes import as_shape
from thinflow.core.static import constant_value
from thinflow.core.tensor import EagerTensor, SymbolicTensor, Tensor, TensorMarker
from thinflow.core.types import DTypeLike, TensorLike


def shape_n(
    input: TensorLike, out_type: DTypeLike = dtypes.int32, name: str | None = None
) -> list[Tensor]:
    """The shapes of several tensors."""
    return raw.ShapeN(input, out_type=out_type, name=name)


@overloadable(Role.UNARY)
def bitcast(input: TensorLike, type: Any, name: str | None = None) -> Any:
    """The same bytes as another dtype. A change of width adds or uses up the last axis."""
    return raw.Bitcast(convert_to_tensor(input), type=type, name=name)


def identity_n(input: TensorLike, name: str | None = None) -> Any:
    """The same list of tensors, from one node."""
    return raw.IdentityN(input, name=name)


def guarantee_const(input: TensorLike, name: str | None = None) -> Any:
    """The same value, with the promise that it is the same in every call."""
    return raw.GuaranteeConst(input, name=name)


def ensure_shape(x: TensorLike, shape: Any, name: str | None = None) -> Tensor:
    """The same value, whose shape is checked when it runs and known from then on."""
    return raw.EnsureShape(convert_to_tensor(x), shape=as_shape(shape), name=name)


def is_tensor(x: TensorLike) -> bool:
    """Whether it is a tensor, a variable, or a ragged or sparse tensor."""
    return isinstance(x, TensorMarker)


def is_symbolic_tensor(tensor: Any) -> bool:
    """Whether it is the output of a node in a graph."""
    return isinstance(tensor, SymbolicTensor)


def get_static_value(tensor: TensorLike, partial: bool = False) -> Any:
    """A tensor's NumPy value if it is known, else `None`. What is no tensor is given back.

    With `partial`, a vector of which only some elements are known has `None` for the others.
    """
    if not isinstance(tensor, Tensor):
        return None if is_tensor(tensor) else tensor
    known = tensor.known if partial else constant_value(tensor)
    if known is None:
        return None
    return known.copy() if known.ndim or type(tensor) is not EagerTensor else known[()]
