"""Element-wise primitives. Arguments broadcast, and a Python number takes the other's dtype.

Floats follow IEEE 754, and `max` and `min` pass NaN on. Integers wrap around; `div` and `rem`
truncate toward zero and treat a zero divisor as 1; shift counts are clamped to the width, and `shr`
keeps the sign. 16-bit floats are computed in float32 and rounded after each primitive.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar

from thinflow.compiler.extents import same_shape
from thinflow.compiler.ir import Operand, Value, make, state
from thinflow.compiler.prim.constants import constant
from thinflow.compiler.prim.layout import broadcast, broadcast_shapes
from thinflow.core import dtypes
from thinflow.core.dtypes import DType

_Widened = TypeVar("_Widened")
HALVES = (dtypes.float16, dtypes.bfloat16)


def convert(x: Value, dtype: DType) -> Value:
    """A C cast. A float becomes an integer by truncation, and anything but zero is `True`."""
    if x.dtype is dtype:
        return x
    if dtypes.float32 not in (x.dtype, dtype) and (x.dtype in HALVES or dtype in HALVES):
        x = convert(x, dtypes.float32)
    return make("convert", [x], x.shape, dtype)


def bitcast(x: Value, dtype: DType) -> Value:
    """The same bits as another dtype of the same size."""
    if x.dtype.size != dtype.size:
        raise ValueError(f"{x.dtype.name} and {dtype.name} differ in size")
    return x if x.dtype is dtype else make("bitcast", [x], x.shape, dtype)


def widen(x: _Widened) -> _Widened:
    """A 16-bit float as float32, and anything else as it is."""
    return convert(x, dtypes.float32) if isinstance(x, Value) and x.dtype in HALVES else x  # type: ignore[return-value]


def accumulator_of(dtype: DType) -> DType:
    """The dtype in which products of this one are summed."""
    return dtypes.float32 if dtype in HALVES else dtype


def in_float32(formula: Callable[..., Value]) -> Callable[..., Value]:
    """Decorates a formula of several steps so that 16-bit floats are rounded only at its end."""

    @functools.wraps(formula)
    def widened(first: Value, *rest: object, **keywords: object) -> Value:
        result = formula(widen(first), *map(widen, rest), **keywords)
        return convert(result, first.dtype) if first.dtype in HALVES else result

    return widened


def _alike(operands: tuple[Operand, ...]) -> list[Value]:
    dtype = next(x.dtype for x in operands if isinstance(x, Value))
    values = [x if isinstance(x, Value) else constant(x, dtype) for x in operands]
    if any(value.dtype is not dtype for value in values):
        raise TypeError(f"Operands differ in dtype: {[value.dtype.name for value in values]}")
    return values


def _apply(op: str, values: list[Value], dtype: DType) -> Value:
    shape = values[0].shape
    if not all(same_shape(value.shape, shape) for value in values[1:]):
        shape = broadcast_shapes(*(value.shape for value in values))
        if state.builder is not None:  # NumPy broadcasts by itself.
            values = [broadcast(value, shape) for value in values]
    return make(op, values, shape, dtype)


def _primitive(op: str, compares: bool = False) -> Callable[..., Value]:
    def primitive(*operands: Operand) -> Value:
        values = _alike(operands)
        dtype = values[0].dtype
        if dtype in HALVES:
            result = primitive(*map(widen, values))
            return result if compares else convert(result, dtype)
        return _apply(op, values, dtypes.bool if compares else dtype)

    primitive.__name__ = op
    return primitive


neg, abs, sqrt, floor, ceil = map(_primitive, ("neg", "abs", "sqrt", "floor", "ceil"))
round = _primitive("round")
"""To the nearest integer, and halves to even."""
exp, expm1, log, log1p, tanh = map(_primitive, ("exp", "expm1", "log", "log1p", "tanh"))
sin, cos, erf, erfc = map(_primitive, ("sin", "cos", "erf", "erfc"))
tan, asin, acos, atan, atan2 = map(_primitive, ("tan", "asin", "acos", "atan", "atan2"))
sinh, cosh, asinh, acosh, atanh = map(_primitive, ("sinh", "cosh", "asinh", "acosh", "atanh"))
lgamma = _primitive("lgamma")
pow = _primitive("pow")
"""For floats only."""
add, sub, mul, div, rem, max, min = map(
    _primitive, ("add", "sub", "mul", "div", "rem", "max", "min")
)
and_, or_, xor, not_, shl, shr = map(_primitive, ("and", "or", "xor", "not", "shl", "shr"))
eq, ne, lt, le = (_primitive(op, compares=True) for op in ("eq", "ne", "lt", "le"))


def gt(x: Operand, y: Operand) -> Value:
    return lt(y, x)


def ge(x: Operand, y: Operand) -> Value:
    return le(y, x)


def is_nan(x: Value) -> Value:
    return ne(x, x)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """At least one of the choices must be a `Value`, to give the dtype."""
    choices = _alike((if_true, if_false))
    return _apply("select", [condition, *choices], choices[0].dtype)


def _set_operators() -> None:
    binary = {"add": add, "sub": sub, "mul": mul, "truediv": div, "and": and_, "or": or_}
    for name, function in {**binary, "xor": xor, "lshift": shl, "rshift": shr}.items():
        setattr(Value, f"__{name}__", function)
        setattr(Value, f"__r{name}__", lambda y, x, function=function: function(x, y))
    others = {"lt": lt, "le": le, "gt": gt, "ge": ge, "neg": neg, "invert": not_}
    for name, other in others.items():
        setattr(Value, f"__{name}__", other)


_set_operators()
