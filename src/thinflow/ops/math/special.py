"""Special functions. Those that models train with are lowered; the others come from SciPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.algorithms import gamma, lanes
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array
from thinflow.ops.common.elementwise import (
    SLOW_KERNEL,
    binary,
    elementwise_op,
    partials,
    slope,
    unary,
)
from thinflow.ops.common.scientific import scipy
from thinflow.ops.math import approximations
from thinflow.ops.math.approximations import horner

_WIDE = frozenset({dtypes.float32, dtypes.float64})
# SciPy takes a tenth of a microsecond or more for each element of these.
_VERY_SLOW_KERNEL: dict[str, Any] = {"compile_from": 1 << 10}
_ROOT_2 = math.sqrt(2)
_ROOT_2PI = math.sqrt(2 * math.pi)


def _digamma(given: Value, reflects: bool = True) -> Value:
    """Reflects to positive numbers, and steps up to where the asymptotic series is exact."""
    x = prim.convert(given, dtypes.float64)
    reflected = x <= 0
    positive = prim.select(reflected, 1 - x, x)
    far = positive + 10
    inverse = 1 / (far * far)
    series = horner(inverse, 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
    result = prim.log(far) - 0.5 / far - inverse * series
    for step in range(10):
        result = result - 1 / (positive + step)
    if not reflects:
        return prim.convert(result, given.dtype)
    fraction = x - prim.round(x)
    tangent = prim.tan(prim.convert(math.pi * fraction, given.dtype))
    mirrored = result - math.pi / prim.convert(tangent, x.dtype)
    mirrored = prim.select(prim.eq(fraction, 0), math.nan, mirrored)
    result = prim.select(prim.eq(x, 0), -math.inf, prim.select(reflected, mirrored, result))
    return prim.convert(result, given.dtype)


def _lower_quantile(tail: Value, offset: Value) -> Value:
    """The normal quantile of `tail <= 0.5`. `offset` is `tail - 0.5`, but may be more exact.

    Hastings's rational guess has three digits, and each of Halley's steps triples them.
    """
    t = prim.sqrt(-2 * prim.log(tail))
    guess = horner(t, 2.515517, 0.802853, 0.010328) / horner(t, 1, 1.432788, 0.189269, 0.001308)
    x = prim.select(offset > -0.01, offset * _ROOT_2PI, guess - t)
    for _ in range(2):
        near, far = 0.5 * prim.erf(x / _ROOT_2) - offset, 0.5 * prim.erfc(-x / _ROOT_2) - tail
        step = prim.select(offset > -0.25, near, far) * _ROOT_2PI * prim.exp(x * x / 2)
        x = x - step / (1 + x * step / 2)
    return prim.select(prim.eq(tail, 0), -math.inf, x)


def _ndtri(p: Value) -> Value:
    if p.dtype is not dtypes.float64:
        return _ROOT_2 * approximations.erfinv(2 * p - 1, 4 * p * (1 - p))
    x = _lower_quantile(prim.min(p, 1 - p), -prim.abs(p - 0.5))
    return prim.select(p < 0.5, x, 0 - x)


def _erfinv(y: Value) -> Value:
    if y.dtype is not dtypes.float64:
        return approximations.erfinv(y, (1 - y) * (1 + y))
    x = _lower_quantile((1 - prim.abs(y)) / 2, prim.abs(y) / -2) / _ROOT_2
    return prim.select(y < 0, x, 0 - x)


for _name, _lower, _derivative in (
    ("Digamma", prim.in_float32(_digamma), lambda x, y: raw.Polygamma(1, x)),
    ("Ndtri", prim.in_float32(_ndtri), lambda x, y: _ROOT_2PI * raw.Exp(y * y / 2)),
    ("Erfinv", prim.in_float32(_erfinv), lambda x, y: math.sqrt(math.pi) / 2 * raw.Exp(y * y)),
):
    unary(_name, FLOATS, None, _lower, slope(_derivative), **SLOW_KERNEL)


def _kernel(function: str | Callable[..., Any]) -> Callable[..., Any]:
    """A kernel from a name in `scipy.special`, or a function of that module and the inputs."""

    def kernel(*inputs: Array) -> Array:
        special, wide = scipy("special"), [each.astype(np.float64) for each in inputs]
        if isinstance(function, str):
            return np.asarray(getattr(special, function)(*wide)).astype(inputs[0].dtype)
        return np.asarray(function(special, *wide)).astype(inputs[0].dtype)

    return kernel


def _ratio(y: Tensor, x: Tensor, at_zero: float) -> Tensor:
    """`y / x`, and its limit where `x` is 0."""
    zero = raw.Equal(x, 0)
    return raw.SelectV2(zero, at_zero, y / raw.SelectV2(zero, 1, x))


_OF_ONE: dict[str, tuple[Any, Callable[..., Any]]] = {
    "BesselI0": ("i0", lambda x, y: raw.BesselI1(x)),
    "BesselI0e": ("i0e", lambda x, y: raw.BesselI1e(x) - raw.Sign(x) * y),
    "BesselI1": ("i1", lambda x, y: raw.BesselI0(x) - _ratio(y, x, 0.5)),
    "BesselI1e": ("i1e", lambda x, y: raw.BesselI0e(x) - y * raw.Sign(x) - _ratio(y, x, 0.5)),
    "BesselJ0": ("j0", lambda x, y: -raw.BesselJ1(x)),
    "BesselJ1": ("j1", lambda x, y: raw.BesselJ0(x) - _ratio(y, x, 0.5)),
    "BesselK0": ("k0", lambda x, y: -raw.BesselK1(x)),
    "BesselK0e": ("k0e", lambda x, y: y - raw.BesselK1e(x)),
    "BesselK1": ("k1", lambda x, y: -raw.BesselK0(x) - y / x),
    "BesselK1e": ("k1e", lambda x, y: y * (1 - 1 / x) - raw.BesselK0e(x)),
    "BesselY0": ("y0", lambda x, y: -raw.BesselY1(x)),
    "BesselY1": ("y1", lambda x, y: raw.BesselY0(x) - y / x),
    "Dawsn": ("dawsn", lambda x, y: 1 - 2 * x * y),
    "Expint": (lambda s, x: np.where(x < 0, np.nan, s.expi(x)), lambda x, y: raw.Exp(x) / x),
    "FresnelSin": (lambda s, x: s.fresnel(x)[0], lambda x, y: raw.Sin(math.pi / 2 * x * x)),
    "FresnelCos": (lambda s, x: s.fresnel(x)[1], lambda x, y: raw.Cos(math.pi / 2 * x * x)),
    "Spence": ("spence", lambda x, y: _ratio(raw.Log(x), 1 - x, -1)),
}


_APPROXIMATIONS: dict[str, Callable[..., Value]] = {
    "Dawsn": approximations.dawsn,
    "Expint": approximations.expint,
    **{
        f"Bessel{kind}{order}{'e' * scaled}": functools.partial(formula, order=order, scaled=scaled)
        for kind, formula in (("I", approximations.bessel_i), ("K", approximations.bessel_k))
        for order in (0, 1)
        for scaled in (False, True)
    },
}


def _approximated(name: str, x: Value) -> Value:
    if x.dtype is dtypes.float64:
        raise prim.NotLowerable("its polynomials are accurate only to float32")
    return prim.convert(_APPROXIMATIONS[name](prim.widen(x)), x.dtype)


@prim.in_float32
def _spence(x: Value) -> Value:
    """The dilogarithm's series in the logarithm, and its identities for `1 / x` and `1 - x`."""
    logarithm, outside = prim.log(x), (x < 0.5) | (x > 2)
    u = prim.select(outside, -prim.log1p(-prim.min(x, 1 / x)), -logarithm)
    weights = [b / math.factorial(2 * k + 1) for k, b in enumerate(gamma.BERNOULLI[:8], 1)]
    series = u - u * u * (0.25 - u * horner(u * u, *weights))
    reflected = math.pi**2 / 6 - series - prim.select(prim.eq(u, 0), 0, prim.abs(logarithm) * u)
    far = prim.select(x < 0.5, reflected, -reflected - logarithm * logarithm / 2)
    return prim.select(x < 0, math.nan, prim.select(outside, far, series))


for _name, (_function, _derivative) in _OF_ONE.items():
    if _name == "Spence":
        unary(_name, FLOATS, _kernel(_function), _spence, slope(_derivative), **SLOW_KERNEL)
    elif _name in _APPROXIMATIONS:
        _lower = functools.partial(_approximated, _name)
        unary(_name, FLOATS, _kernel(_function), _lower, slope(_derivative), **SLOW_KERNEL)
    else:
        unary(_name, FLOATS, _kernel(_function), None, slope(_derivative))


def _polygamma(special: Any, n: Array, x: Array) -> Array:
    result = -((-1.0) ** n) * special.gamma(n + 1) * special.zeta(n + 1, x)
    if (n == 0).any():
        result = np.where(n == 0, special.psi(x), result)
    return np.where((n == np.floor(n)) & (n >= 0), result, np.nan)


def _lower_polygamma(n: Value, x: Value) -> Value:
    order = prim.convert(n, dtypes.float64)
    factorials = [float((-1) ** (k + 1) * math.factorial(k)) for k in range(171)]
    place = prim.select(order < 171, order, 172 - prim.rem(order, 2))
    table = prim.constant([*factorials, math.inf, -math.inf], dtypes.float64)
    is_valid = prim.eq(n, prim.floor(n)) & (n >= 0)
    factor = prim.take(table, prim.convert(prim.select(is_valid, place, 0), dtypes.int32))
    result = prim.convert(factor * lanes.apply(gamma.zeta, x.dtype, order + 1, x), x.dtype)
    return prim.select(prim.eq(n, 0), _digamma(x), prim.select(is_valid, result, math.nan))


def _in_lanes(formula: lanes.Formula) -> Callable[..., Value]:
    return lambda x, *rest: prim.convert(lanes.apply(formula, x.dtype, x, *rest), x.dtype)


def _slope_rules(formula: lanes.Formula) -> tuple[Callable[..., Array], Callable[..., Value]]:
    """The kernel and the lowering of a derivative by the gamma distribution's shape."""

    def kernel(special: Any, a: Array, x: Array) -> Array:
        a, x, digamma = np.broadcast_arrays(a, x, special.psi(a + 1))
        slopes = np.empty(a.shape)
        gamma.slopes_of_arrays(a, x, digamma, slopes, formula is gamma.sample_slope)
        return slopes

    def lower(a: Value, x: Value) -> Value:
        return _in_lanes(formula)(a, x, _digamma(prim.convert(a, dtypes.float64) + 1, False))

    return _kernel(kernel), lower


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return raw.Exp(raw.Xlogy(a - 1, x) - x - raw.Lgamma(a))


def _beta_density(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    log_beta = raw.Lgamma(a) + raw.Lgamma(b) - raw.Lgamma(a + b)
    return raw.Exp(raw.Xlog1py(b - 1, -x) + raw.Xlogy(a - 1, x) - log_beta)


_A_X = "a: T, x: T"
binary(
    "Igamma",
    FLOATS,
    _kernel("gammainc"),
    _in_lanes(gamma.lower_gamma),
    lambda g, a, x, z: g * raw.IgammaGradA(a, x),
    lambda g, a, x, z: g * _gamma_density(a, x),
    inputs=_A_X,
    **_VERY_SLOW_KERNEL,
)
binary(
    "Igammac",
    FLOATS,
    _kernel("gammaincc"),
    _in_lanes(gamma.upper_gamma),
    lambda g, a, x, z: -g * raw.IgammaGradA(a, x),
    lambda g, a, x, z: -g * _gamma_density(a, x),
    inputs=_A_X,
    **_VERY_SLOW_KERNEL,
)
binary(
    "Polygamma",
    _WIDE,
    _kernel(_polygamma),
    _lower_polygamma,
    None,
    lambda g, n, x, z: g * raw.Polygamma(n + 1, x),
    inputs=_A_X,
    **_VERY_SLOW_KERNEL,
)
binary(
    "Zeta",
    _WIDE,
    _kernel("zeta"),
    _in_lanes(gamma.zeta),
    None,
    lambda g, x, q, z: g * -x * raw.Zeta(x + 1, q),
    inputs="x: T, q: T",
    **_VERY_SLOW_KERNEL,
)
for _name, _inputs, _output, _formula in (
    ("IgammaGradA", _A_X, "z: T", gamma.lower_gamma_slope),
    ("RandomGammaGrad", "alpha: T, sample: T", "output: T", gamma.sample_slope),
):
    _flags: dict[str, Any] = {"differentiable": True, **_VERY_SLOW_KERNEL}
    elementwise_op(_name, _inputs, _output, _WIDE, *_slope_rules(_formula), **_flags)
elementwise_op(
    "Betainc",
    "a: T, b: T, x: T",
    "z: T",
    _WIDE,
    _kernel("betainc"),
    _in_lanes(gamma.incomplete_beta),
    gradient=partials(None, None, lambda g, a, b, x, z: g * _beta_density(a, b, x)),
    **_VERY_SLOW_KERNEL,
)
