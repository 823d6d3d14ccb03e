"""The everyday element-wise functions that no operator stands for."""

from __future__ import annotations

from typing import Any

from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.functions import array
from thinflow.ops.functions.arithmetic import binary_function, cast, pair, unary_function
from thinflow.ops.math.casting import make_complex

sign = unary_function(
    "sign", "Sign", "-1, 0 or 1, or `x / abs(x)` for a complex number", Role.STORED_VALUES
)
square = unary_function("square", "Square", "`x * x`", Role.STORED_VALUES)
sqrt = unary_function("sqrt", "Sqrt", "The square root", Role.STORED_VALUES)
rsqrt = unary_function("rsqrt", "Rsqrt", "One over the square root")
reciprocal = unary_function("reciprocal", "Reciprocal", "`1 / x`")
exp = unary_function("exp", "Exp", "The exponential")
expm1 = unary_function("expm1", "Expm1", "`exp(x) - 1`, accurate near zero")
log = unary_function("log", "Log", "The natural logarithm")
log1p = unary_function("log1p", "Log1p", "`log(1 + x)`, accurate near zero")
sigmoid = unary_function("sigmoid", "Sigmoid", "`1 / (1 + exp(-x))`")
sin = unary_function("sin", "Sin", "The sine")
cos = unary_function("cos", "Cos", "The cosine")
tan = unary_function("tan", "Tan", "The tangent")
asin = unary_function("asin", "Asin", "The inverse sine")
acos = unary_function("acos", "Acos", "The inverse cosine")
atan = unary_function("atan", "Atan", "The inverse tangent")
sinh = unary_function("sinh", "Sinh", "The hyperbolic sine")
cosh = unary_function("cosh", "Cosh", "The hyperbolic cosine")
tanh = unary_function("tanh", "Tanh", "The hyperbolic tangent", Role.STORED_VALUES)
asinh = unary_function("asinh", "Asinh", "The inverse hyperbolic sine")
acosh = unary_function("acosh", "Acosh", "The inverse hyperbolic cosine")
atanh = unary_function("atanh", "Atanh", "The inverse hyperbolic tangent")
erf = unary_function("erf", "Erf", "The error function", Role.STORED_VALUES)
erfc = unary_function("erfc", "Erfc", "`1 - erf(x)`, accurate for large `x`")
lgamma = unary_function("lgamma", "Lgamma", "The logarithm of the gamma function's magnitude")
floor = unary_function("floor", "Floor", "The largest whole number that is not above `x`")
ceil = unary_function("ceil", "Ceil", "The smallest whole number that is not below `x`")
rint = unary_function("rint", "Rint", "The nearest whole number, with halves to even")
is_nan = unary_function("is_nan", "IsNan", "Whether `x` is NaN")
is_inf = unary_function("is_inf", "IsInf", "Whether `x` is infinite")
is_finite = unary_function("is_finite", "IsFinite", "Whether `x` is neither infinite nor NaN")
realdiv = binary_function("realdiv", "RealDiv", "`x / y` of floats or complex numbers")
truncatediv = binary_function("truncatediv", "TruncateDiv", "`x / y` rounded toward zero")
truncatemod = binary_function("truncatemod", "TruncateMod", "The remainder, with the sign of `x`")
maximum = binary_function("maximum", "Maximum", "The larger of `x` and `y`")
minimum = binary_function("minimum", "Minimum", "The smaller of `x` and `y`")
squared_difference = binary_function("squared_difference", "SquaredDifference", "`abs(x - y) ** 2`")
multiply_no_nan = binary_function("multiply_no_nan", "MulNoNan", "`x * y`, but 0 where `y` is 0")
equal = binary_function("equal", "Equal", "`x == y`")
not_equal = binary_function("not_equal", "NotEqual", "`x != y`")


@overloadable(Role.BINARY)
def divide_no_nan(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """`x / y`, but 0 where `y` is 0. Integers are divided as floats."""
    x, y = pair(x, y)
    if x.dtype.is_integer and x.dtype is y.dtype:
        dtype = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
        x, y = cast(x, dtype), cast(y, dtype)
    elif x.dtype is not y.dtype:
        raise TypeError(f"`x` and `y` must have the same dtype, got {x.dtype!r} != {y.dtype!r}.")
    return raw.DivNoNan(x, y, name=name)


@overloadable(Role.UNARY)
def round(x: TensorLike, name: str | None = None) -> Tensor:
    """The nearest whole number to each element, with halves to even."""
    x = convert_to_tensor(x)
    return x if x.dtype.is_integer else raw.Round(x, name=name)


@overloadable(Role.BINARY)
def complex(real: Any, imag: Any, name: str | None = None) -> Any:
    """Complex numbers from their parts, which are both float32 or both float64."""
    real, imag = convert_to_tensor(real), convert_to_tensor(imag)
    if real.dtype is not imag.dtype or real.dtype not in (dtypes.float32, dtypes.float64):
        raise TypeError(
            f"`real` and `imag` must both be float32 or both float64, but they are "
            f"{real.dtype.name} and {imag.dtype.name}. Convert them with tf.cast."
        )
    return make_complex(real, imag, name)


@overloadable(Role.UNARY)
def imag(input: TensorLike, name: str | None = None) -> Any:
    """The imaginary part of each element."""
    x = convert_to_tensor(input)
    if x.dtype.is_complex:
        return raw.Imag(x, Tout=x.dtype.real_dtype, name=name)
    return array.zeros_like(x)


@overloadable(Role.N_ARY)
def add_n(inputs: Any, name: str | None = None) -> Any:
    """The sum of a list of tensors of one shape and dtype."""
    terms = list(inputs) if hasattr(inputs, "__iter__") else []
    if not terms:
        raise ValueError("`inputs` must be a list of at least one tensor.")
    terms = [convert_to_tensor(term) for term in terms]
    return terms[0] if len(terms) == 1 and not name else raw.AddN(terms, name=name)


@overloadable(Role.UNARY)
def clip_by_value(
    t: TensorLike, clip_value_min: TensorLike, clip_value_max: TensorLike, name: str | None = None
) -> Any:
    """`t` with each element moved into the range between the two limits."""
    if isinstance(t, IndexedSlices):
        values = clip_by_value(t.values, clip_value_min, clip_value_max, name)
        return IndexedSlices(values, t.indices, t.dense_shape)
    t = convert_to_tensor(t)
    clipped = maximum(minimum(t, clip_value_max), clip_value_min, name)
    t.shape.assert_is_compatible_with(clipped.shape)
    return clipped
