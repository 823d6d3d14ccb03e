"""Element-wise arithmetic on two or more numbers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS, INEXACT, INTEGERS, NUMBERS, REALS, SIGNED, STRING, DType
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.common.elementwise import binary, conj, elementwise_op, in_float32, partials
from thinflow.ops.state import tensor_list

_ZERO_DIVISOR = "Integer division by zero"
_NEGATIVE_POWER = "Integers to negative integer powers are not allowed"


def _passed(upstream: Tensor, *values: Tensor) -> Tensor:
    return upstream


binary("Add", NUMBERS | STRING, np.add, prim.add, _passed, _passed).takes_columns = True
binary("AddV2", NUMBERS, np.add, prim.add, _passed, _passed)
binary("Sub", NUMBERS, np.subtract, prim.sub, _passed, lambda g, x, y, z: -g)
binary(
    "Mul",
    NUMBERS,
    np.multiply,
    prim.mul,
    lambda g, x, y, z: g * conj(y),
    lambda g, x, y, z: g * conj(x),
)
binary(
    "SquaredDifference",
    INEXACT | SIGNED,
    lambda x, y: (difference := x - y) * difference.conj(),
    lambda x, y: (x - y) * (x - y),
    lambda g, x, y, z: 2 * g * (x - y),
    lambda g, x, y, z: 2 * g * (y - x),
)


def _division(
    name: str,
    types: frozenset[DType],
    floats: Callable[..., Any],
    integers: Callable[..., Any],
    lower: Callable[..., Any],
    *gradients: Callable[..., Any],
) -> None:
    """An op with a kernel for each kind of number, that refuses to divide an integer by zero."""

    def kernel(x: Array, y: Array) -> Array:
        if x.dtype.kind not in "iu":
            return floats(x, y)
        if x.size and not y.all():
            raise ValueError(_ZERO_DIVISOR)
        return integers(x, y)

    def checked(x: Value, y: Value) -> Value:
        if x.dtype in INTEGERS and x.size != 0:
            prim.check(prim.ne(y, 0), _ZERO_DIVISOR)
        return lower(x, y)

    binary(name, types, kernel, checked, *gradients)


def _truncated_quotient(x: Array, y: Array) -> Array:
    return (x - np.fmod(x, y)) // y


def _truncate_divide(x: Value, y: Value) -> Value:
    quotient = x / y
    if x.dtype in INTEGERS:
        return quotient
    return prim.select(quotient < 0, prim.ceil(quotient), prim.floor(quotient))


def _on_extents(function: Callable[..., Any], x: Value, y: Value) -> Any:
    """Arithmetic on run-time sizes, done on them directly so that it adds no guard."""
    if (x.holds_extents or y.holds_extents) and x.array is not None and y.array is not None:
        sizes = function(x.array.astype(object), y.array.astype(object))
        return prim.constant(sizes, x.dtype)
    return None


def _overshoots(remainder: Value, y: Value) -> Value:
    """Where truncating a quotient rounded it up."""
    return prim.ne(remainder, 0) & ((remainder < 0) ^ (y < 0))


def _floor_divide(x: Value, y: Value) -> Value:
    if x.dtype not in INTEGERS:
        return prim.floor(x / y)
    if (sizes := _on_extents(operator.floordiv, x, y)) is not None:
        return sizes
    return x / y - prim.convert(_overshoots(prim.rem(x, y), y), x.dtype)


def _floor_mod(x: Value, y: Value) -> Value:
    if (sizes := _on_extents(operator.mod, x, y)) is not None:
        return sizes
    remainder = prim.rem(x, y)
    return prim.select(_overshoots(remainder, y), remainder + y, remainder)


_QUOTIENT = (lambda g, x, y, z: g / conj(y), lambda g, x, y, z: g * conj(-z / y))
binary("RealDiv", INEXACT, np.true_divide, prim.div, *_QUOTIENT)
_division("Div", NUMBERS, np.true_divide, _truncated_quotient, prim.div, *_QUOTIENT)
_division("TruncateDiv", REALS, lambda x, y: np.trunc(x / y), _truncated_quotient, _truncate_divide)
_division("FloorDiv", REALS, lambda x, y: np.floor(x / y), np.floor_divide, _floor_divide)
_division("FloorMod", REALS, np.mod, np.mod, _floor_mod, _passed, lambda g, x, y, z: g * -(x // y))
for _name in ("Mod", "TruncateMod"):
    _division(_name, FLOATS | dtypes.INDICES, np.fmod, np.fmod, prim.rem)


def _zero_where(
    name: str,
    index: int,
    kernel: Callable[..., Any],
    lower: Callable[..., Any],
    *gradients: Callable[..., Any],
) -> None:
    """An op whose result is 0 wherever one input is, even if the other is not finite."""

    def guarded(*pair: Array) -> Array:
        result = kernel(*pair)
        return np.where(pair[index] == 0, result.dtype.type(0), result)

    binary(
        name,
        INEXACT,
        in_float32(guarded),
        prim.in_float32(lambda *pair: prim.select(prim.eq(pair[index], 0), 0, lower(*pair))),
        *gradients,
    )


def _either_nonzero(x: Tensor, y: Tensor) -> Tensor:
    return raw.Cast(raw.NotEqual(x, 0) | raw.NotEqual(y, 0), DstT=x.dtype)


_zero_where(
    "DivNoNan",
    1,
    np.true_divide,
    prim.div,
    lambda g, x, y, z: raw.DivNoNan(g, conj(y)),
    lambda g, x, y, z: g * conj(raw.DivNoNan(-z, y)),
)
_zero_where(
    "MulNoNan",
    1,
    np.multiply,
    prim.mul,
    lambda g, x, y, z: raw.MulNoNan(g, y),
    lambda g, x, y, z: raw.MulNoNan(x, g),
)
_zero_where(
    "Xdivy",
    0,
    np.true_divide,
    prim.div,
    lambda g, x, y, z: g * raw.Xdivy(_either_nonzero(x, y), y),
    lambda g, x, y, z: g * raw.Xdivy(-x, raw.Square(y)),
)
_zero_where(
    "Xlogy",
    0,
    lambda x, y: x * np.log(y),
    lambda x, y: x * prim.log(y),
    lambda g, x, y, z: g * raw.Log(y),
    lambda g, x, y, z: g * raw.Xdivy(x, y),
)
_zero_where(
    "Xlog1py",
    0,
    lambda x, y: x * np.log1p(y),
    lambda x, y: x * prim.log1p(y),
    lambda g, x, y, z: g * raw.Log1p(y),
    lambda g, x, y, z: g * raw.Xdivy(x, y + 1),
)


def _power(x: Value, y: Value) -> Value:
    exponent = prim.known(y)
    if exponent is not None and exponent.size == 1 and exponent.item() in (1, 2, 3, 4):
        product = functools.reduce(prim.mul, [prim.widen(x)] * int(exponent.item()))
        shape = prim.broadcast_shapes(x.shape, y.shape)
        return prim.broadcast(prim.convert(product, x.dtype), shape)
    if x.dtype not in INTEGERS:
        return prim.pow(x, y)
    prim.check(y >= 0, _NEGATIVE_POWER)
    result = prim.constant(1, x.dtype)
    for bit in range(8 * x.dtype.size - 1):
        result = prim.select(prim.ne((y >> bit) & 1, 0), result * x, result)
        x = x * x
    return result


def _power_by_base(upstream: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    if y.known is None or not y.known.all():
        # x ** 0 is flat at 0 too, where the usual formula multiplies 0 by infinity.
        x = raw.SelectV2(raw.Equal(x, 0) & raw.Equal(y, 0), 1, x)
    return upstream * conj(y * raw.Pow(x, y - 1))


def _power_by_exponent(upstream: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    # The logarithm must not see the points that are masked, or its own gradient would be NaN.
    defined = raw.NotEqual(x, 0) if x.dtype.is_complex else x > 0
    return upstream * conj(z * raw.Log(raw.SelectV2(defined, x, 1)))


binary(
    "Pow",
    INEXACT | SIGNED,
    np.power,
    _power,
    _power_by_base,
    _power_by_exponent,
)
binary(
    "Maximum",
    REALS,
    np.maximum,
    prim.max,
    lambda g, x, y, z: raw.SelectV2(x >= y, g, 0),
    lambda g, x, y, z: raw.SelectV2(x >= y, 0, g),
)
binary(
    "Minimum",
    REALS,
    np.minimum,
    prim.min,
    lambda g, x, y, z: raw.SelectV2(x <= y, g, 0),
    lambda g, x, y, z: raw.SelectV2(x <= y, 0, g),
)
binary(
    "Atan2",
    FLOATS,
    np.arctan2,
    prim.atan2,
    lambda g, y, x, z: x * (g / (raw.Square(x) + raw.Square(y))),
    lambda g, y, x, z: -y * (g / (raw.Square(x) + raw.Square(y))),
    inputs="y: T, x: T",
)


def _next_after(x: Value, toward: Value) -> Value:
    """It works on the bits alone, since arithmetic may take a subnormal number for zero."""
    integer = {2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}[x.dtype.size]
    own, other = prim.bitcast(x, integer), prim.bitcast(toward, integer)
    size, other_size = own & integer.max, other & integer.max
    shrinks = (size > other_size) | ((own ^ other) < 0)
    bits = prim.select(shrinks, own - 1, own + 1)
    bits = prim.select(prim.eq(size, 0), (other ^ other_size) + 1, bits)
    bits = prim.select(prim.eq(own, other) | prim.eq(size | other_size, 0), other, bits)
    return prim.select(prim.is_nan(x) | prim.is_nan(toward), math.nan, prim.bitcast(bits, x.dtype))


elementwise_op(
    "NextAfter",
    "x1: T, x2: T",
    "output: T",
    FLOATS,
    np.nextafter,
    _next_after,
    "T: type = float32",
    gradient=partials(_passed, lambda g, x1, x2, z: raw.ZerosLike(g)),
    compile_from=1 << 14,
)
elementwise_op(
    "ClipByValue",
    "t: T, clip_value_min: T, clip_value_max: T",
    "output: T",
    REALS,
    lambda t, low, high: np.maximum(np.minimum(t, high), low),
    lambda t, low, high: prim.max(prim.min(t, high), low),
    gradient=partials(
        lambda g, t, low, high, z: raw.SelectV2((t < low) | (t > high), 0, g),
        lambda g, t, low, high, z: raw.SelectV2(t < low, g, 0),
        lambda g, t, low, high, z: raw.SelectV2(t > high, g, 0),
    ),
)


@op("AddN", "inputs: N*T", "sum: T", T=NUMBERS | {dtypes.variant})
class AddN:
    elementwise = True

    def shape(inputs: list[Tensor]) -> InferredShape:
        if inputs[0].dtype is dtypes.variant:
            return next((each for each in inputs if each.handle_data), inputs[0])
        return functools.reduce(TensorShape.merge_with, (each.shape for each in inputs))

    def kernel(inputs: list[Array]) -> Array:
        if inputs[0].dtype.hasobject:
            return tensor_list.add_variants(inputs)
        return in_float32(lambda *terms: functools.reduce(np.add, terms))(*inputs)

    def lower(inputs: list[Value]) -> Value:
        if not isinstance(inputs[0], prim.Value):
            return functools.reduce(operator.add, inputs)  # Tensor lists know their own sum.
        if any(each.shape != inputs[0].shape for each in inputs):
            raise ValueError(f"AddN needs one shape, but got {[list(x.shape) for x in inputs]}")
        return prim.convert(functools.reduce(prim.add, map(prim.widen, inputs)), inputs[0].dtype)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return [upstream] * len(node.inputs)


@op("AccumulateNV2", "inputs: N*T", "sum: T", "shape: shape", T=NUMBERS)
class AccumulateNV2:
    kernel, lower, gradient = AddN.kernel, AddN.lower, AddN.gradient

    def shape(inputs: list[Tensor], *, shape: TensorShape) -> InferredShape:
        return shape.merge_with(AddN.shape(inputs))
