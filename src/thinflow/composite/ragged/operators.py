"""Sets Python's operators on `RaggedTensor`. Each is a dense tensor's, applied to the values."""

from __future__ import annotations

import operator
from typing import Any

from thinflow.composite.ragged.broadcasting import elementwise
from thinflow.composite.ragged.selection import getitem
from thinflow.composite.ragged.tensor import RaggedTensor
from thinflow.core.errors import InvalidArgumentError


def _unary(function: Any) -> Any:
    return lambda self: self.with_flat_values(function(self.flat_values))


def _binary(function: Any) -> Any:
    return lambda self, other: elementwise(function, self, other)


def _reflected(function: Any) -> Any:
    return lambda self, other: elementwise(function, other, self)


def _equality(function: Any, if_incomparable: bool) -> Any:
    def compare(self: RaggedTensor, other: Any) -> Any:
        try:
            return elementwise(function, self, other)
        except (InvalidArgumentError, ValueError):
            return if_incomparable

    return compare


def _unhashable(self: RaggedTensor) -> int:
    raise TypeError("RaggedTensor is unhashable, since == compares its elements.")


_METHODS = {
    "getitem": getitem,
    "hash": _unhashable,
    "eq": _equality(operator.eq, False),
    "ne": _equality(operator.ne, True),
}
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    _METHODS[_name] = _binary(getattr(operator, f"__{_name}__"))
    _METHODS[f"r{_name}"] = _reflected(getattr(operator, f"__{_name}__"))
_METHODS |= {name: _binary(getattr(operator, name)) for name in ("lt", "le", "gt", "ge")}
_METHODS |= {name: _unary(getattr(operator, name)) for name in ("abs", "neg", "invert")}
for _name, _method in _METHODS.items():
    setattr(RaggedTensor, f"__{_name}__", _method)
