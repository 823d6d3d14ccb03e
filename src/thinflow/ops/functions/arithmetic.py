"""The public functions of arithmetic, comparison, casting, reduction and matrix products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import as_dtype
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.ops.functions import array
from thinflow.ops.functions.quick import quick_binary, quick_unary
from thinflow.ops.math.casting import make_complex


def published(function: Callable[..., Any], name: str, summary: str) -> Callable[..., Any]:
    """Gives a function that a factory made its public name and docstring, and overloads."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return overloadable(function)


def unary_function(name: str, op: str, summary: str) -> Callable[..., Any]:
    """The public function of an element-wise op of `x`."""
    return published(quick_unary(op), name, f"{summary}, element by element.")


def binary_function(name: str, op: str, summary: str) -> Callable[..., Any]:
    """The public function of an element-wise op of `x` and `y`."""
    return published(quick_binary(op), name, f"{summary}, element by element, with broadcasting.")


negative = unary_function("negative", "Neg", "`-x`")
sign = unary_function("sign", "Sign", "-1, 0 or 1, or `x / abs(x)` for a complex number")
square = unary_function("square", "Square", "`x * x`")
sqrt = unary_function("sqrt", "Sqrt", "The square root")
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
tanh = unary_function("tanh", "Tanh", "The hyperbolic tangent")
asinh = unary_function("asinh", "Asinh", "The inverse hyperbolic sine")
acosh = unary_function("acosh", "Acosh", "The inverse hyperbolic cosine")
atanh = unary_function("atanh", "Atanh", "The inverse hyperbolic tangent")
erf = unary_function("erf", "Erf", "The error function")
erfc = unary_function("erfc", "Erfc", "`1 - erf(x)`, accurate for large `x`")
lgamma = unary_function("lgamma", "Lgamma", "The logarithm of the gamma function's magnitude")
floor = unary_function("floor", "Floor", "The largest whole number that is not above `x`")
ceil = unary_function("ceil", "Ceil", "The smallest whole number that is not below `x`")
rint = unary_function("rint", "Rint", "The nearest whole number, with halves to even")
is_nan = unary_function("is_nan", "IsNan", "Whether `x` is NaN")
is_inf = unary_function("is_inf", "IsInf", "Whether `x` is infinite")
is_finite = unary_function("is_finite", "IsFinite", "Whether `x` is neither infinite nor NaN")
logical_not = unary_function("logical_not", "LogicalNot", "`not x`")

subtract = binary_function("subtract", "Sub", "`x - y`")
multiply = binary_function("multiply", "Mul", "`x * y`")
realdiv = binary_function("realdiv", "RealDiv", "`x / y` of floats or complex numbers")
floordiv = binary_function("floordiv", "FloorDiv", "`x / y` rounded down")
floormod = mod = binary_function("floormod", "FloorMod", "The remainder, with the sign of `y`")
truncatediv = binary_function("truncatediv", "TruncateDiv", "`x / y` rounded toward zero")
truncatemod = binary_function("truncatemod", "TruncateMod", "The remainder, with the sign of `x`")
pow = binary_function("pow", "Pow", "`x ** y`")
maximum = binary_function("maximum", "Maximum", "The larger of `x` and `y`")
minimum = binary_function("minimum", "Minimum", "The smaller of `x` and `y`")
squared_difference = binary_function("squared_difference", "SquaredDifference", "`abs(x - y) ** 2`")
multiply_no_nan = binary_function("multiply_no_nan", "MulNoNan", "`x * y`, but 0 where `y` is 0")
equal = binary_function("equal", "Equal", "`x == y`")
not_equal = binary_function("not_equal", "NotEqual", "`x != y`")
less = binary_function("less", "Less", "`x < y`")
less_equal = binary_function("less_equal", "LessEqual", "`x <= y`")
greater = binary_function("greater", "Greater", "`x > y`")
greater_equal = binary_function("greater_equal", "GreaterEqual", "`x >= y`")
logical_and = binary_function("logical_and", "LogicalAnd", "`x and y`")
logical_or = binary_function("logical_or", "LogicalOr", "`x or y`")


def pair(x: Any, y: Any) -> tuple[Any, Any]:
    """Two values as tensors. A plain one takes the other's dtype if it can."""
    if hasattr(type(y), "__tf_tensor__") and not hasattr(type(x), "__tf_tensor__"):
        y = convert_to_tensor(y)
        return convert_to_tensor(x, dtype_hint=y.dtype), y
    x = convert_to_tensor(x)
    return x, convert_to_tensor(y, dtype_hint=x.dtype)


def _add(x: Any, y: Any, name: str | None = None) -> Any:
    x, y = pair(x, y)
    return (raw.Add if x.dtype is dtypes.string else raw.AddV2)(x, y, name=name or "Add")


def _truediv(x: Any, y: Any, name: str | None = None) -> Any:
    x, y = pair(x, y)
    if x.dtype is not y.dtype:
        raise TypeError(
            f"`x` and `y` must have the same dtype, got {x.dtype!r} != {y.dtype!r}. "
            "Convert one of them with tf.cast."
        )
    if x.dtype.is_integer:
        dtype = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
        x, y = cast(x, dtype), cast(y, dtype)
    return raw.RealDiv(x, y, name=name or "truediv")


add = published(quick_binary("AddV2", _add), "add", "`x + y`, with broadcasting. It joins strings.")
_QUOTIENT = "`x / y`, with broadcasting. Integers are divided as floats."
truediv = published(quick_binary("RealDiv", _truediv), "truediv", _QUOTIENT)
divide = published(quick_binary("RealDiv", _truediv), "divide", _QUOTIENT)


@overloadable
def divide_no_nan(x: Any, y: Any, name: str | None = None) -> Any:
    """`x / y`, but 0 where `y` is 0. Integers are divided as floats."""
    x, y = pair(x, y)
    if x.dtype.is_integer and x.dtype is y.dtype:
        dtype = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
        x, y = cast(x, dtype), cast(y, dtype)
    elif x.dtype is not y.dtype:
        raise TypeError(f"`x` and `y` must have the same dtype, got {x.dtype!r} != {y.dtype!r}.")
    return raw.DivNoNan(x, y, name=name)


@overloadable
def logical_xor(x: Any, y: Any, name: str = "LogicalXor") -> Any:
    """Whether exactly one of `x` and `y` is true, with broadcasting."""
    return raw.LogicalAnd(raw.LogicalOr(x, y), raw.LogicalNot(raw.LogicalAnd(x, y)), name=name)


@overloadable
def abs(x: Any, name: str | None = None) -> Any:
    """The magnitude of each element, which is real also for complex numbers."""
    x = convert_to_tensor(x)
    if x.dtype.is_complex:
        return raw.ComplexAbs(x, Tout=x.dtype.real_dtype, name=name)
    return raw.Abs(x, name=name)


@overloadable
def round(x: Any, name: str | None = None) -> Any:
    """The nearest whole number to each element, with halves to even."""
    x = convert_to_tensor(x)
    return x if x.dtype.is_integer else raw.Round(x, name=name)


@overloadable
def cast(x: Any, dtype: Any, name: str | None = None) -> Any:
    """`x` in another dtype. Floats become integers by truncation, and complex numbers real."""
    dtype = as_dtype(dtype).base_dtype
    if not isinstance(x, Tensor):
        if isinstance(x, IndexedSlices):
            return IndexedSlices(cast(x.values, dtype, name), x.indices, x.dense_shape)
        x = convert_to_tensor(x)
    return x if x.dtype is dtype else raw.Cast(x, DstT=dtype, name=name)


@overloadable
def complex(real: Any, imag: Any, name: str | None = None) -> Any:
    """Complex numbers from their parts, which are both float32 or both float64."""
    real, imag = convert_to_tensor(real), convert_to_tensor(imag)
    if real.dtype is not imag.dtype or real.dtype not in (dtypes.float32, dtypes.float64):
        raise TypeError(
            f"`real` and `imag` must both be float32 or both float64, but they are "
            f"{real.dtype.name} and {imag.dtype.name}. Convert them with tf.cast."
        )
    return make_complex(real, imag, name)


@overloadable
def real(input: Any, name: str | None = None) -> Any:
    """The real part of each element."""
    x = convert_to_tensor(input)
    if not x.dtype.is_numeric:
        raise TypeError(f"`input` must be numeric, but it is {x.dtype.name}.")
    return raw.Real(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.is_complex else x


@overloadable
def imag(input: Any, name: str | None = None) -> Any:
    """The imaginary part of each element."""
    x = convert_to_tensor(input)
    if x.dtype.is_complex:
        return raw.Imag(x, Tout=x.dtype.real_dtype, name=name)
    return array.zeros_like(x)


@overloadable
def conj(x: Any, name: str | None = None) -> Any:
    """The complex conjugate of each element."""
    x = convert_to_tensor(x)
    if not x.dtype.is_numeric:
        raise TypeError(f"`x` must be numeric, but it is {x.dtype.name}.")
    return raw.Conj(x, name=name) if x.dtype.is_complex else x


@overloadable
def add_n(inputs: Any, name: str | None = None) -> Any:
    """The sum of a list of tensors of one shape and dtype."""
    terms = list(inputs) if hasattr(inputs, "__iter__") else []
    if not terms:
        raise ValueError("`inputs` must be a list of at least one tensor.")
    terms = [convert_to_tensor(term) for term in terms]
    return terms[0] if len(terms) == 1 and not name else raw.AddN(terms, name=name)


@overloadable
def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
    """`t` with each element moved into the range between the two limits."""
    if isinstance(t, IndexedSlices):
        values = clip_by_value(t.values, clip_value_min, clip_value_max, name)
        return IndexedSlices(values, t.indices, t.dense_shape)
    t = convert_to_tensor(t)
    clipped = maximum(minimum(t, clip_value_max), clip_value_min, name)
    t.shape.assert_is_compatible_with(clipped.shape)
    return clipped


def reduction_axes(x: Any, axis: Any) -> Any:
    """`axis` as a tensor, where `None` means every axis of `x`."""
    if axis is not None:
        return array.as_indices(tuple(axis) if type(axis) is range else axis)
    rank = x.ndim
    return array.range(array.rank(x)) if rank is None else array.as_indices((*range(rank),))


def _reduction(name: str, op: str, summary: str) -> Callable[..., Any]:
    def reduce(
        input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
    ) -> Any:
        x = convert_to_tensor(input_tensor)
        axes = reduction_axes(x, axis)
        if keepdims:
            result = getattr(raw, op)(x, axes, keep_dims=True, name=name)
        else:
            result = getattr(raw, op)(x, axes, name=name)
            if axis is None and x.ndim is None:
                result.set_shape(())
        return result

    return published(reduce, name, f"{summary} along `axis`, which is all axes by default.")


reduce_sum = _reduction("reduce_sum", "Sum", "The sum")
reduce_mean = _reduction("reduce_mean", "Mean", "The mean, in the dtype of the input,")
reduce_prod = _reduction("reduce_prod", "Prod", "The product")
reduce_max = _reduction("reduce_max", "Max", "The largest element")
reduce_min = _reduction("reduce_min", "Min", "The smallest element")
reduce_all = _reduction("reduce_all", "All", "Whether all elements are true")
reduce_any = _reduction("reduce_any", "Any", "Whether any element is true")
reduce_euclidean_norm = _reduction("reduce_euclidean_norm", "EuclideanNorm", "The 2-norm")


@overloadable
def reduce_logsumexp(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Any:
    """`log(reduce_sum(exp(input_tensor)))`, without overflow."""
    x = convert_to_tensor(input_tensor)
    largest = reduce_max(x, axis, keepdims=True)
    shift = raw.StopGradient(raw.SelectV2(is_finite(largest), largest, 0))
    logs = log(reduce_sum(exp(subtract(x, shift)), axis, keepdims))
    # Reducing axes of size 1 removes them, however little is known of the shape.
    return add(logs, shift if keepdims else reduce_max(shift, axis), name)


def _position(name: str, op: str, summary: str) -> Callable[..., Any]:
    def position(
        input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None
    ) -> Any:
        x, along = convert_to_tensor(input), array.as_indices(0 if axis is None else axis)
        return getattr(raw, op)(x, along, output_type=output_type, name=name)

    return published(position, name, f"{summary} along `axis`, which is 0 by default.")


argmax = _position("argmax", "ArgMax", "The first position of the largest element")
argmin = _position("argmin", "ArgMin", "The first position of the smallest element")


def _running(name: str, op: str, summary: str) -> Callable[..., Any]:
    def running(
        x: Any,
        axis: Any = 0,
        exclusive: bool = False,
        reverse: bool = False,
        name: str | None = None,
    ) -> Any:
        inputs = convert_to_tensor(x), array.as_indices(axis)
        return getattr(raw, op)(*inputs, exclusive=exclusive, reverse=reverse, name=name)

    return published(running, name, f"{summary} along `axis`; if `exclusive`, of those before.")


cumsum = _running("cumsum", "Cumsum", "The running sum of the elements")
cumprod = _running("cumprod", "Cumprod", "The running product of the elements")
cumulative_logsumexp = _running(
    "cumulative_logsumexp", "CumulativeLogsumexp", "`log(cumsum(exp(x)))` of the elements"
)


@overloadable
def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Any:
    """The matrix product of the last two axes; the others broadcast.

    `a_is_sparse`, `b_is_sparse`, `grad_a` and `grad_b` are hints that never change a result.
    """
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("A matrix can be transposed or adjoint, but both were asked for.")
    a = convert_to_tensor(a)
    b = convert_to_tensor(b, dtype_hint=a.dtype)
    flip_a, flip_b = bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b)
    mixed = output_type is not None and not (output_type == a.dtype and output_type == b.dtype)
    if not mixed and a.ndim in (0, 1, 2) and b.ndim in (0, 1, 2):
        a, b = conj(a) if adjoint_a else a, conj(b) if adjoint_b else b
        if flip_a or flip_b:
            return raw.MatMul(a, b, transpose_a=flip_a, transpose_b=flip_b, name=name)
        return raw.MatMul(a, b, name=name)
    a, b = conj(a) if transpose_a else a, conj(b) if transpose_b else b
    name = name or "MatMul"
    if mixed:
        return raw.BatchMatMulV3(a, b, Tout=output_type, adj_x=flip_a, adj_y=flip_b, name=name)
    return raw.BatchMatMulV2(a, b, adj_x=flip_a, adj_y=flip_b, name=name)
