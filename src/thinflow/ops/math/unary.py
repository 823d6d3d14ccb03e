"""Element-wise ops of one number, and the fused ops that their gradients use."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core.dtypes import FLOATS, INEXACT, INTEGERS, NUMBERS, SIGNED
from thinflow.core.registry import Op, raw
from thinflow.core.types import Array
from thinflow.ops.common.elementwise import (
    SLOW_KERNEL,
    binary,
    conj,
    elementwise_op,
    in_float32,
    slope,
    unary,
)
from thinflow.ops.functions.array import zeros_like

_WITH_SIGN = INEXACT | SIGNED
_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _sign(x: Value) -> Value:
    zero = prim.constant(0, x.dtype)
    return prim.select(x > 0, 1, prim.select(x < 0, -1, prim.select(prim.is_nan(x), x, zero)))


def _rounded(formula: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: x if np.issubdtype(x.dtype, np.integer) else formula(x)


unary("Neg", _WITH_SIGN, np.negative, prim.neg, lambda g, x, y: -g)
unary("Abs", FLOATS | SIGNED, np.abs, prim.abs, lambda g, x, y: g * raw.Sign(x))
unary("Sign", _WITH_SIGN, np.sign, _sign, lambda g, x, y: zeros_like(x))
unary("Square", NUMBERS, np.square, lambda x: x * x, lambda g, x, y: g * (conj(x) * 2))
unary("Sqrt", INEXACT, np.sqrt, prim.sqrt, lambda g, x, y: raw.SqrtGrad(y, g))
unary(
    "Rsqrt",
    INEXACT,
    in_float32(lambda x: np.reciprocal(np.sqrt(x))),
    prim.in_float32(lambda x: 1 / prim.sqrt(x)),
    lambda g, x, y: raw.RsqrtGrad(y, g),
)
for _name in ("Reciprocal", "Inv"):
    unary(_name, INEXACT, np.reciprocal, lambda x: 1 / x, lambda g, x, y: raw.ReciprocalGrad(y, g))
unary("Tanh", INEXACT, np.tanh, prim.tanh, lambda g, x, y: raw.TanhGrad(conj(y), g))
unary(
    "Sigmoid",
    INEXACT,
    in_float32(lambda x: 1 / (1 + np.exp(-x))),
    prim.in_float32(lambda x: 1 / (1 + prim.exp(-x))),
    lambda g, x, y: raw.SigmoidGrad(conj(y), g),
)


def _exp(x: Array) -> Array:
    """NumPy's exponential has vector loops only for real numbers."""
    if x.size < 256 or x.dtype.char != "F" or not np.abs(x.real).max() < 80:
        return np.exp(x)
    result, size = np.empty(x.shape, x.dtype), np.exp(x.real)
    result.real, result.imag = size * np.cos(x.imag), size * np.sin(x.imag)
    return result


unary("Exp", INEXACT, _exp, prim.exp, slope(lambda x, y: y))
unary("Expm1", INEXACT, np.expm1, prim.expm1, slope(lambda x, y: raw.Exp(x)))
unary("Log", INEXACT, np.log, prim.log, slope(lambda x, y: raw.Reciprocal(x)))
unary("Log1p", INEXACT, np.log1p, prim.log1p, slope(lambda x, y: raw.Reciprocal(1 + x)))
unary("Sin", INEXACT, np.sin, prim.sin, slope(lambda x, y: raw.Cos(x)))
unary("Cos", INEXACT, np.cos, prim.cos, slope(lambda x, y: -raw.Sin(x)))
unary("Tan", INEXACT, np.tan, prim.tan, slope(lambda x, y: 1 + raw.Square(y)))
unary("Asin", INEXACT, np.arcsin, prim.asin, slope(lambda x, y: raw.Rsqrt(1 - raw.Square(x))))
unary("Acos", INEXACT, np.arccos, prim.acos, slope(lambda x, y: -raw.Rsqrt(1 - raw.Square(x))))
unary("Atan", INEXACT, np.arctan, prim.atan, slope(lambda x, y: 1 / (1 + raw.Square(x))))
unary("Sinh", INEXACT, np.sinh, prim.sinh, slope(lambda x, y: raw.Cosh(x)))
unary("Cosh", INEXACT, np.cosh, prim.cosh, slope(lambda x, y: raw.Sinh(x)))
unary("Asinh", INEXACT, np.arcsinh, prim.asinh, slope(lambda x, y: 1 / raw.Cosh(y)))
unary("Acosh", INEXACT, np.arccosh, prim.acosh, slope(lambda x, y: 1 / raw.Sinh(y)))
unary("Atanh", INEXACT, np.arctanh, prim.atanh, slope(lambda x, y: 1 / (1 - raw.Square(x))))
unary(
    "Erf",
    FLOATS,
    None,
    prim.erf,
    slope(lambda x, y: _ERF_SLOPE * raw.Exp(-raw.Square(x))),
    **SLOW_KERNEL,
)
unary(
    "Erfc",
    FLOATS,
    None,
    prim.erfc,
    slope(lambda x, y: -_ERF_SLOPE * raw.Exp(-raw.Square(x))),
    **SLOW_KERNEL,
)
unary("Lgamma", FLOATS, None, prim.lgamma, slope(lambda x, y: raw.Digamma(x)), **SLOW_KERNEL)

unary("Floor", FLOATS, np.floor, prim.floor)
unary("Ceil", FLOATS, np.ceil, prim.ceil)
unary("Rint", FLOATS, np.rint, prim.round)
unary(
    "Round",
    FLOATS | SIGNED,
    _rounded(np.rint),
    lambda x: x if x.dtype in INTEGERS else prim.round(x),
)

for _name, _kernel, _lower in (
    ("IsNan", np.isnan, prim.is_nan),
    ("IsInf", np.isinf, lambda x: prim.eq(prim.abs(x), math.inf)),
    ("IsFinite", np.isfinite, lambda x: prim.abs(x) < math.inf),
):
    elementwise_op(_name, "x: T", "y: bool", FLOATS, _kernel, _lower)


def _backward(name: str, formula: Callable[..., Any], by_y: Callable[..., Any]) -> None:
    """The gradient of an op from its output `y`. One formula serves arrays and primitives."""
    conjugates = name not in ("TanhGrad", "SigmoidGrad")  # Those two leave it to their caller.

    # The others have an infinite slope at 0, through which an upstream of 0 stays 0.
    def kernel(y: Array, dy: Array) -> Array:
        return np.where(dy == 0, dy, formula(y.conj(), dy)) if conjugates else formula(y, dy)

    def lower(y: Value, dy: Value) -> Value:
        return prim.select(prim.eq(dy, 0), dy, formula(y, dy)) if conjugates else formula(y, dy)

    made: Op = binary(
        name,
        INEXACT,
        in_float32(kernel),
        prim.in_float32(lower),
        by_y,
        lambda g, y, dy, z: made(conj(y), g),
        inputs="y: T, dy: T",
    )


_backward("TanhGrad", lambda y, dy: dy * (1 - y * y), lambda g, y, dy, z: g * -2 * conj(dy * y))
_backward(
    "SigmoidGrad", lambda y, dy: dy * y * (1 - y), lambda g, y, dy, z: g * conj(dy * (1 - 2 * y))
)
_backward("SqrtGrad", lambda y, dy: dy * 0.5 / y, lambda g, y, dy, z: raw.MulNoNan(-conj(g / y), z))
_backward(
    "RsqrtGrad",
    lambda y, dy: dy * y * -0.5 * (y * y),
    lambda g, y, dy, z: g * -1.5 * conj(dy * raw.Square(y)),
)
for _name in ("ReciprocalGrad", "InvGrad"):
    _backward(_name, lambda y, dy: -dy * y * y, lambda g, y, dy, z: g * -2 * conj(dy * y))
