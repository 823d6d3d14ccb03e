"""Sets Python's operators on `RaggedTensor`. Each is a dense tensor's, applied to the values."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from thinflow.composite.ragged.broadcasting import elementwise
from thinflow.composite.ragged.selection import getitem
from thinflow.composite.ragged.tensor import RaggedTensor
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.overloads import overloadable
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.functions.operators import compares_by_identity


@overloadable()
def ragged_getitem(rt_input: RaggedTensor, key: object) -> RaggedTensor | Tensor:
    """`rt_input[key]`."""
    if not isinstance(rt_input, RaggedTensor):
        raise TypeError(f"Only a RaggedTensor can be indexed here, not {rt_input!r}.")
    return getitem(rt_input, key)


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self: self.with_flat_values(function(self.flat_values))


def _binary(name: str, swapped: bool = False) -> Callable[..., Any]:
    function, borrowed = getattr(operator, f"__{name}__"), f"__{'r' * swapped}{name}__"

    def method(self: RaggedTensor, other: TensorLike) -> Any:
        if not isinstance(self, RaggedTensor):  # A library has borrowed the method.
            return getattr(Tensor, borrowed)(self, other)
        return elementwise(function, other, self) if swapped else elementwise(function, self, other)

    return method


def _equality(function: Callable[..., Any], if_incomparable: bool) -> Callable[..., Any]:
    def compare(self: RaggedTensor, other: RaggedTensor | float) -> RaggedTensor | bool:
        if compares_by_identity(self.row_splits):
            return function(id(self), id(other))
        try:
            return elementwise(function, self, other)
        except (InvalidArgumentError, ValueError):
            return if_incomparable

    return compare


def _hash(self: RaggedTensor) -> int:
    if compares_by_identity(self.row_splits):
        return id(self)
    raise TypeError("RaggedTensor is unhashable, since == compares its elements.")


_METHODS = {
    "getitem": ragged_getitem,
    "hash": _hash,
    "eq": _equality(operator.eq, False),
    "ne": _equality(operator.ne, True),
}
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    _METHODS[_name] = _binary(_name)
    _METHODS[f"r{_name}"] = _binary(_name, swapped=True)
_METHODS |= {name: _binary(name) for name in ("lt", "le", "gt", "ge")}
_METHODS |= {name: _unary(getattr(operator, name)) for name in ("abs", "neg", "invert")}
for _name, _method in _METHODS.items():
    setattr(RaggedTensor, f"__{_name}__", _method)
