"""Sets Python's arithmetic, comparison and logical operators on tensors and variables.

A library may borrow the methods for a symbolic type of its own. For such a `self`, an operator
is a call of the public function that it stands for, which the library's fallback then takes over.
"""

from __future__ import annotations

import operator
import sys
from types import FrameType
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType
from thinflow.core.graph import PACKAGE_FOLDER
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.tensor import Operand, SymbolicTensor, Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.functions import arithmetic as functions
from thinflow.ops.functions.quick import Binary, Unary, quick_binary

_PLAIN = (int, float, complex, str, bytes, list, tuple, np.ndarray, np.generic, Operand)


@overloadable()
def add(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """`x + y`."""
    if isinstance(x, CompositeTensor) or isinstance(y, CompositeTensor):
        return functions.add(x, y, name=name)
    return functions.add(*functions.pair(x, y), name=name or "add")


@overloadable()
def eq(self: TensorLike, other: TensorLike) -> Tensor:
    """`self == other`."""
    return operator.eq(*functions.pair(self, other))


@overloadable()
def ne(self: TensorLike, other: TensorLike) -> Tensor:
    """`self != other`."""
    return operator.ne(*functions.pair(self, other))


def _is_borrowed(self: object) -> bool:
    """Whether a method was called on something that is no tensor, and is not convertible."""
    return not (isinstance(self, _PLAIN) or hasattr(type(self), "__tf_tensor__"))


def _method(function: Binary, public: Binary, label: str, mirror: str, swapped: bool) -> Binary:
    """A method that converts its operands, or leaves a foreign one to its own method `mirror`."""

    def method(self: TensorLike, other: TensorLike, name: str | None = None) -> Any:
        if not isinstance(self, Tensor):
            if _is_borrowed(self):
                return public(other, self) if swapped else public(self, other)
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


def _op(usual: str, for_dtype: DType | None = None, instead: str = "") -> Binary:
    def function(x: Tensor, y: Tensor, name: str) -> Tensor:
        return getattr(raw, instead if x.dtype is for_dtype else usual)(x, y, name=name)

    return function


# For each operator: the op of its usual case, what serves all cases, and its public function.
ARITHMETIC: dict[str, tuple[str, Binary, Binary]] = {
    "add": ("AddV2", _op("AddV2", dtypes.string, "Add"), add),
    "sub": ("Sub", _op("Sub"), functions.subtract),
    "mul": ("Mul", _op("Mul"), functions.multiply),
    "truediv": ("RealDiv", functions.truediv, functions.truediv),
    "floordiv": ("FloorDiv", _op("FloorDiv"), functions.floordiv),
    "mod": ("FloorMod", _op("FloorMod"), functions.floormod),
    "pow": ("Pow", _op("Pow"), functions.pow),
    "matmul": ("MatMul", quick_binary("MatMul", functions.matmul), functions.matmul),
    "and": ("BitwiseAnd", _op("BitwiseAnd", dtypes.bool, "LogicalAnd"), functions.logical_and),
    "or": ("BitwiseOr", _op("BitwiseOr", dtypes.bool, "LogicalOr"), functions.logical_or),
    "xor": ("BitwiseXor", _op("BitwiseXor", dtypes.bool, "NotEqual"), functions.logical_xor),
}
_ORDERS = {
    "lt": ("Less", "gt", functions.less),
    "le": ("LessEqual", "ge", functions.less_equal),
    "gt": ("Greater", "lt", functions.greater),
    "ge": ("GreaterEqual", "le", functions.greater_equal),
}


def compares_by_identity(tensor: object) -> bool:
    """Outside functions, a graph's tensors and variables serve as keys, as in TensorFlow 1."""
    handle = getattr(tensor, "_handle", tensor)
    in_plain_graph = type(handle) is SymbolicTensor and not handle.graph.building_function
    return in_plain_graph or not Tensor._USE_EQUALITY


def _is_asked_by_user() -> bool:
    """In thinflow's own code, `==` always compares elements."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__") in (
        __name__,
        quick_binary.__module__,
    ):
        frame = frame.f_back
    return frame is None or not frame.f_code.co_filename.startswith(PACKAGE_FOLDER)


def _equality(op: str, public: Binary, label: str, if_same: bool) -> Binary:
    def lenient(x: Tensor, y: Tensor, name: str) -> Tensor:
        return getattr(raw, op)(x, y, incompatible_shape_error=False, name=name)

    compare = _method(lenient, public, op, f"__{label}__", swapped=False)

    def general(self: Operand, other: object, name: str | None = None) -> Any:
        in_plain_graph = context.graph is not None and not context.graph.building_function
        by_identity = in_plain_graph or compares_by_identity(self)
        if other is None or (by_identity and _is_asked_by_user()):
            return (self is other) == if_same
        return compare(self, other)

    quick = quick_binary(op, general)
    return lambda self, other: (quick if Tensor._USE_EQUALITY else general)(self, other)


_refuse_hashing = Operand.__hash__


def _hash(self: Operand) -> int:
    return id(self) if compares_by_identity(self) else _refuse_hashing(self)


def _invert(self: Tensor) -> Tensor:
    return functions.logical_not(self) if self.dtype is dtypes.bool else raw.Invert(self)


def standard_operators() -> dict[str, Unary | Binary]:
    """The methods by their names, without the underscores."""
    methods: dict[str, Unary | Binary] = {
        "neg": functions.negative,
        "abs": functions.abs,
        "invert": _invert,
        "eq": _equality("Equal", eq, "eq", True),
        "ne": _equality("NotEqual", ne, "ne", False),
    }
    for name, (op, function, public) in ARITHMETIC.items():
        forward = _method(function, public, name, f"__r{name}__", False)
        methods[name] = quick_binary(op, forward)
        reflected = _method(function, public, name, f"__{name}__", True)
        methods[f"r{name}"] = quick_binary(op, reflected, True)
    for name, (op, mirror, public) in _ORDERS.items():
        methods[name] = quick_binary(op, _method(_op(op), public, op, f"__{mirror}__", False))
    return methods


_METHODS = standard_operators()
for _name, _function in _METHODS.items():
    setattr(Operand, f"__{_name}__", _function)
Operand.__hash__ = _hash  # type: ignore[method-assign]
Tensor.OVERLOADABLE_OPERATORS = {f"__{name}__" for name in [*_METHODS, "getitem"]}
