"""Sets Python's arithmetic, comparison and logical operators on tensors and variables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.tensor import Operand, SymbolicTensor, Tensor
from thinflow.ops.functions import arithmetic as functions
from thinflow.ops.functions.quick import quick_binary, quick_unary

_PLAIN = (int, float, complex, str, bytes, list, tuple, np.ndarray, np.generic, Operand)


def _method(function: Callable[..., Any], label: str, mirror: str, swapped: bool) -> Any:
    """A method that converts its operands, or leaves a foreign one to its own method `mirror`."""

    def method(self: Any, other: Any, name: str | None = None) -> Any:
        if not isinstance(self, Tensor):
            self = convert_to_tensor(self)
        if not isinstance(other, Tensor):
            try:
                other = convert_to_tensor(other, None if isinstance(other, Operand) else self.dtype)
            except (TypeError, ValueError):
                if not isinstance(other, _PLAIN) and hasattr(type(other), mirror):
                    return NotImplemented
                raise
        return function(other, self, name=label) if swapped else function(self, other, name=label)

    return method


def _op(name: str, for_dtype: Any = None, instead: str = "") -> Callable[..., Any]:
    def function(x: Any, *rest: Any, **keywords: Any) -> Any:
        return getattr(raw, instead if x.dtype is for_dtype else name)(x, *rest, **keywords)

    return function


# For each operator: the op of its usual case, and what serves all cases.
ARITHMETIC = {
    "add": ("AddV2", _op("AddV2", dtypes.string, "Add")),
    "sub": ("Sub", _op("Sub")),
    "mul": ("Mul", _op("Mul")),
    "truediv": ("RealDiv", functions.truediv),
    "floordiv": ("FloorDiv", _op("FloorDiv")),
    "mod": ("FloorMod", _op("FloorMod")),
    "pow": ("Pow", _op("Pow")),
    "matmul": ("MatMul", quick_binary("MatMul", functions.matmul)),
    "and": ("BitwiseAnd", _op("BitwiseAnd", dtypes.bool, "LogicalAnd")),
    "or": ("BitwiseOr", _op("BitwiseOr", dtypes.bool, "LogicalOr")),
    "xor": ("BitwiseXor", _op("BitwiseXor", dtypes.bool, "NotEqual")),
}
_ORDERS = {
    "lt": ("Less", "gt"),
    "le": ("LessEqual", "ge"),
    "gt": ("Greater", "lt"),
    "ge": ("GreaterEqual", "le"),
}


def _compares_by_identity(tensor: Any) -> bool:
    """Outside functions, a graph's tensors serve as keys, as they did in TensorFlow 1."""
    return type(tensor) is SymbolicTensor and not tensor.graph.building_function


def _equality(op: str, label: str, if_same: bool) -> Callable[..., Any]:
    def lenient(x: Any, y: Any, name: str) -> Any:
        return getattr(raw, op)(x, y, incompatible_shape_error=False, name=name)

    compare = _method(lenient, op, f"__{label}__", swapped=False)

    def general(self: Any, other: Any, name: str | None = None) -> Any:
        in_plain_graph = context.graph is not None and not context.graph.building_function
        if other is None or in_plain_graph or _compares_by_identity(self):
            return (self is other) == if_same
        return compare(self, other)

    return quick_binary(op, general)


def _hash(self: Any) -> int:
    return id(self) if _compares_by_identity(self) else Operand.__hash__(self)


def _invert(self: Any) -> Any:
    return raw.LogicalNot(self) if self.dtype is dtypes.bool else raw.Invert(self)


def standard_operators() -> dict[str, Any]:
    """The methods by their names, without the underscores."""
    methods = {
        "neg": quick_unary("Neg"),
        "abs": functions.abs,
        "invert": _invert,
        "eq": _equality("Equal", "eq", True),
        "ne": _equality("NotEqual", "ne", False),
    }
    for name, (op, function) in ARITHMETIC.items():
        methods[name] = quick_binary(op, _method(function, name, f"__r{name}__", False))
        methods[f"r{name}"] = quick_binary(op, _method(function, name, f"__{name}__", True), True)
    for name, (op, mirror) in _ORDERS.items():
        methods[name] = quick_binary(op, _method(_op(op), op, f"__{mirror}__", False))
    return methods


for _name, _function in standard_operators().items():
    setattr(Operand, f"__{_name}__", _function)
SymbolicTensor.__hash__ = _hash  # type: ignore[method-assign]
