"""NumPy's element-wise functions: promote the arguments, then apply an op."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from thinflow import api as tf
from thinflow.api.experimental.numpy._arrays import array, promoted
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.common.elementwise import vanishing_power

Function = Callable[..., Any]


def _named(function: Function, name: str) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.{name}` for tensors."
    return function


def _unary(name: str, compute: Function, inexact: bool = True) -> Function:
    return _named(lambda x: compute(*promoted(x, inexact=inexact)), name)


def _binary(
    name: str, compute: Function, inexact: bool = False, for_bool: Function | None = None
) -> Function:
    def function(x1: TensorLike, x2: TensorLike) -> Any:
        x1, x2 = promoted(x1, x2, inexact=inexact)
        if x1.dtype is not tf.bool:
            return compute(x1, x2)
        return for_bool(x1, x2) if for_bool else compute(tf.cast(x1, tf.int8), tf.cast(x2, tf.int8))

    return _named(function, name)


def _logical(name: str, compute: Function) -> Function:
    return _named(lambda x1, x2: compute(array(x1, bool), array(x2, bool)), name)


def _logaddexp(x1: TensorLike, x2: Tensor) -> Tensor:
    # Choosing, unlike `maximum` and `abs`, leaves the gradient right where the two are equal.
    larger, smaller = tf.where(x1 >= x2, x1, x2), tf.where(x1 >= x2, x2, x1)
    gap = tf.where((x1 == x2) & tf.math.is_inf(x1), tf.zeros_like(larger), smaller - larger)
    return larger + tf.math.log1p(tf.exp(gap))


def _gcd(x1: TensorLike, x2: TensorLike) -> Tensor:
    def step(a: Any, b: Any) -> Any:
        done = b == 0
        return tf.where(done, a, b), a % tf.where(done, tf.ones_like(b), b)

    pair = tf.abs(x1) + tf.zeros_like(x2), tf.abs(x2) + tf.zeros_like(x1)
    return tf.while_loop(lambda a, b: tf.reduce_any(b != 0), step, pair)[0]


def _sinc(x: TensorLike) -> Tensor:
    angle = math.pi * tf.where(x == 0, tf.ones_like(x), x)
    return tf.where(x == 0, tf.ones_like(x), tf.sin(angle) / angle)


def _heaviside(x1: TensorLike, x2: Tensor) -> Tensor:
    return tf.where(x1 == 0, x2, tf.maximum(tf.sign(x1), tf.zeros_like(x1)))


abs = absolute = _unary("absolute", tf.abs, False)
fabs = _unary("fabs", tf.abs, False)
arccos = _unary("arccos", tf.acos)
arccosh = _unary("arccosh", tf.acosh)
arcsin = _unary("arcsin", tf.asin)
arcsinh = _unary("arcsinh", tf.asinh)
arctan = _unary("arctan", tf.atan)
arctanh = _unary("arctanh", tf.atanh)
bitwise_not = _unary("bitwise_not", lambda x: ~x, False)
cbrt = _unary("cbrt", lambda x: tf.sign(x) * tf.abs(x) ** (1 / 3))
ceil = _unary("ceil", tf.math.ceil)
conj = conjugate = _unary("conjugate", tf.math.conj, False)
cos = _unary("cos", tf.cos)
cosh = _unary("cosh", tf.cosh)
deg2rad = _unary("deg2rad", lambda x: x * (math.pi / 180))
exp = _unary("exp", tf.exp)
exp2 = _unary("exp2", lambda x: 2**x)
expm1 = _unary("expm1", tf.math.expm1)
fix = _unary("fix", lambda x: tf.where(x < 0, tf.math.ceil(x), tf.floor(x)))
floor = _unary("floor", tf.floor)
iscomplex = _unary("iscomplex", lambda x: tf.math.imag(x) != 0)
isfinite = _unary("isfinite", tf.math.is_finite)
isinf = _unary("isinf", tf.math.is_inf)
isnan = _unary("isnan", tf.math.is_nan)
isneginf = _unary("isneginf", lambda x: x == -math.inf)
isposinf = _unary("isposinf", lambda x: x == math.inf)
isreal = _unary("isreal", lambda x: tf.math.imag(x) == 0)
log = _unary("log", tf.math.log)
log10 = _unary("log10", lambda x: tf.math.log(x) / math.log(10))
log1p = _unary("log1p", tf.math.log1p)
log2 = _unary("log2", lambda x: tf.math.log(x) / math.log(2))
logical_not = _unary("logical_not", lambda x: ~array(x, bool), False)
negative = _unary("negative", tf.negative, False)
positive = _unary("positive", tf.identity, False)
rad2deg = _unary("rad2deg", lambda x: x * (180 / math.pi))
reciprocal = _unary("reciprocal", tf.math.reciprocal, False)
signbit = _unary("signbit", lambda x: (x < 0) | ((x == 0) & (1 / x < 0)))
sin = _unary("sin", tf.sin)
sinc = _unary("sinc", _sinc)
sinh = _unary("sinh", tf.sinh)
sqrt = _unary("sqrt", tf.sqrt)
square = _unary("square", tf.square, False)
tan = _unary("tan", tf.tan)
tanh = _unary("tanh", tf.tanh)

add = _binary("add", tf.add, for_bool=tf.logical_or)
arctan2 = _binary("arctan2", tf.atan2, True)
bitwise_and = _binary("bitwise_and", tf.bitwise.bitwise_and, for_bool=tf.logical_and)
bitwise_or = _binary("bitwise_or", tf.bitwise.bitwise_or, for_bool=tf.logical_or)
bitwise_xor = _binary("bitwise_xor", tf.bitwise.bitwise_xor, for_bool=tf.not_equal)
divide = true_divide = _binary("true_divide", tf.truediv, True)
equal = _binary("equal", tf.equal)
float_power = _binary("float_power", tf.pow, True)
floor_divide = _binary("floor_divide", tf.math.floordiv)
gcd = _binary("gcd", _gcd)
greater = _binary("greater", tf.greater)
greater_equal = _binary("greater_equal", tf.greater_equal)
heaviside = _binary("heaviside", _heaviside, True)
hypot = _binary("hypot", lambda x, y: vanishing_power(x * x + y * y), True)
lcm = _binary("lcm", lambda x, y: tf.abs(x // tf.maximum(_gcd(x, y), 1) * y))
less = _binary("less", tf.less)
less_equal = _binary("less_equal", tf.less_equal)
logaddexp = _binary("logaddexp", _logaddexp, True)
logaddexp2 = _binary(
    "logaddexp2", lambda x, y: _logaddexp(x * math.log(2), y * math.log(2)) / math.log(2), True
)
logical_and = _logical("logical_and", tf.logical_and)
logical_or = _logical("logical_or", tf.logical_or)
logical_xor = _logical("logical_xor", tf.not_equal)
maximum = _binary("maximum", tf.maximum, for_bool=tf.logical_or)
minimum = _binary("minimum", tf.minimum, for_bool=tf.logical_and)
mod = remainder = _binary("remainder", tf.math.floormod)
multiply = _binary("multiply", tf.multiply, for_bool=tf.logical_and)
nextafter = _binary("nextafter", tf.math.nextafter, True)
not_equal = _binary("not_equal", tf.not_equal)
power = _binary("power", tf.pow)
subtract = _binary("subtract", tf.subtract)


def refuse(**arguments: object) -> None:
    """For NumPy's arguments that mean nothing for tensors, such as `out`."""
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"`{name}` is not supported.")


def sign(x: TensorLike, out: Any = None, where: Any = None, **kwargs: object) -> Tensor:
    """-1, 0 or 1."""
    refuse(out=out, where=where, **kwargs)
    return tf.sign(array(x))


def divmod(x1: TensorLike, x2: TensorLike) -> tuple[Any, Any]:
    """The floored quotient and the remainder."""
    return floor_divide(x1, x2), mod(x1, x2)


def real(val: TensorLike) -> Any:
    """The real part."""
    return tf.math.real(array(val))


def imag(val: TensorLike) -> Tensor:
    """The imaginary part."""
    return tf.math.imag(array(val))


def angle(z: TensorLike, deg: bool = False) -> Tensor:
    """The argument of complex numbers."""
    radians = tf.math.angle(*promoted(z, inexact=True))
    return rad2deg(radians) if deg else radians


def around(a: TensorLike, decimals: int = 0) -> Tensor:
    """Rounds to some decimals, halves to even."""
    a = array(a)
    (x,) = promoted(a, inexact=True)
    return tf.cast(tf.round(x * 10.0**decimals) / 10.0**decimals, a.dtype)


round = around


def clip(a: TensorLike, a_min: Any, a_max: TensorLike) -> Tensor:
    """Limits values. One of the bounds may be `None`."""
    if a_min is None and a_max is None:
        raise ValueError("Give at least one of `a_min` and `a_max`.")
    a = a if a_min is None else maximum(a, a_min)
    return a if a_max is None else minimum(a, a_max)


def isclose(
    a: TensorLike,
    b: TensorLike,
    rtol: TensorLike = 1e-05,
    atol: TensorLike = 1e-08,
    equal_nan: bool = False,
) -> Tensor:
    """Whether values are equal within a tolerance."""
    a, b = promoted(a, b, inexact=True)
    close = (a == b) | ((tf.abs(a - b) <= atol + rtol * tf.abs(b)) & isfinite(tf.abs(b)))
    return close | ((a != a) & (b != b)) if equal_nan else close


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where the condition holds and `y` elsewhere; without them, where it holds."""
    if (x is None) != (y is None):
        raise ValueError("Give both `x` and `y`, or neither.")
    return nonzero(condition) if x is None else tf.where(array(condition, bool), *promoted(x, y))


def nonzero(a: TensorLike) -> list[Any]:
    """For each axis, the indices of the values that are not zero."""
    return tf.unstack(tf.where(array(a, bool, ndmin=1)), axis=1)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    """The choice of the first condition that holds."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("`condlist` and `choicelist` must have one length, of at least 1.")
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


def polyval(p: TensorLike, x: TensorLike) -> Tensor:
    """A polynomial, whose coefficients start with the highest power's."""
    p, x = promoted(array(p, ndmin=1), array(x))
    return tf.math.polyval(tf.unstack(p), x) + tf.zeros_like(x)
