"""Special functions as polynomials that are accurate to float32, in primitives.

The tables are minimax fits of the relative error, lowest order first.
"""

from __future__ import annotations

import math

from thinflow.compiler import prim
from thinflow.compiler.ir import Operand, Value

# erfinv(y) / y in w - 2.5, where w = -log(1 - y^2), for w up to 5
_QUANTILE_NEAR = (
    *(1.50140941, 0.24664028, -0.00417738687, -0.0012527419, 0.000218344445),
    *(-4.96334769e-06, -3.46270485e-06, 4.66170661e-07, 2.32326443e-08, -8.79105677e-09),
)
# erfinv(y) / sqrt(w) in 1 / sqrt(w) - 0.28, for w from 5 to 90
_QUANTILE_FAR = (
    *(0.954086423, -0.191980049, 0.125578657, 0.45552063, -0.799301445),
    *(0.138097614, -2.91073227, 6.08328676, 6.79598284),
)
# i0e(x) sqrt(1 + x), and i1e(x) (1 + x)^1.5 / x, in (x - 3) / (x + 3), for all positive x
_SCALED_I = (
    (
        *(0.486000806, -0.189583391, 0.220733047, -0.197885498, 0.0429850742, 0.132932693),
        *(-0.0845400766, -0.0927621126, 0.0516676567, 0.0899586827, -0.0216519907),
        *(-0.0685820729, 0.00430747541, 0.0320024304, -3.07144001e-05, -0.00660966104),
    ),
    (
        *(0.524871171, -0.17974554, 0.000214578817, 0.167533234, -0.142951041, -0.0615187287),
        *(0.117040388, 0.0578066744, -0.0814557895, -0.0736339539, 0.0452019125),
        *(0.0639860928, -0.016078569, -0.0317102484, 0.00262848381, 0.00675368495),
    ),
)
# k0e(x) sqrt(x) and k1e(x) sqrt(x) in 1 / x, for x from 1 on
_SCALED_K = (
    (
        *(1.25331414, -0.156659663, 0.0879427344, -0.088939555, 0.116092436),
        *(-0.148943678, 0.152818352, -0.108308181, 0.0456742719, -0.00852777064),
    ),
    (
        *(1.25331414, 0.46998781, -0.146671429, 0.125271857, -0.15256466),
        *(0.190663517, -0.194263428, 0.137832627, -0.0583762191, 0.010959289),
    ),
)
# (Ei(x) - log(x / r)) / (x - r) in x - 3 for x up to 6, where r is the root of Ei
_EXPINT_NEAR = (
    *(2.9867723, 1.28452265, 0.381641388, 0.0859893188, 0.0156349428, 0.00238734903),
    *(0.000314665638, 3.64150364e-05, 3.7326206e-06, 3.57554342e-07, 3.49049856e-08),
    2.40648035e-09,
)
# Ei(x) x / exp(x) in 6 / x - 0.5, from there on
_EXPINT_FAR = (
    *(1.10297489, 0.265461713, 0.182915449, 0.14393352, -0.177387074, -0.6222983),
    *(0.214936912, 1.50440884, -0.725890517, -1.8678087, 1.3947463),
)
# The root in two pieces, of which the first is exact in float32.
_EXPINT_ROOT = 0.37255859375, 0.372507410781366634 - 0.37255859375
# dawsn(x) (1 + 2 x^2) / x in (x^2 - 6) / (x^2 + 6)
_DAWSON = (
    *(1.21580529, -0.560891747, 0.711036861, -0.221093938, -1.07760465, 1.47567379),
    *(0.298255891, -1.31987512, -0.498568833, 1.12460482, 0.798281074, -0.785406113),
    *(-0.740661561, 0.387756139, 0.372314692, -0.116757892, -0.0788593367, 0.015989976),
)
_EULER = 0.5772156649015329


def horner(x: Value, *coefficients: float) -> Value:
    """The polynomial with these coefficients, lowest first."""
    result: Operand = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result = coefficient + x * result
    return result  # type: ignore[return-value]


def erfinv(y: Value, rest: Value) -> Value:
    """`rest` is `1 - y * y`, which the caller can compute without cancellation."""
    w = -prim.log(rest)
    root = prim.sqrt(w)
    far = root * horner(1 / root - 0.28, *_QUANTILE_FAR)
    return prim.select(w < 5, y * horner(w - 2.5, *_QUANTILE_NEAR), prim.select(y < 0, -far, far))


def bessel_i(x: Value, order: int, scaled: bool) -> Value:
    size = prim.abs(x)
    result = horner(1 - 6 / (size + 3), *_SCALED_I[order]) / prim.sqrt(1 + size)
    if order:
        bounded = prim.min(prim.max(x, -1e9), 1e9)
        result = result * (bounded / (1 + prim.abs(bounded)))
    if scaled:
        return result
    # In two halves, the exponential overflows no sooner than the result does.
    half = prim.exp(size / 2)
    return prim.select(size > 100, x * math.inf if order else size * math.inf, result * half * half)


def expint(x: Value) -> Value:
    root, offset = sum(_EXPINT_ROOT), x - _EXPINT_ROOT[0] - _EXPINT_ROOT[1]
    logarithm = prim.select(x > 0.2, prim.log1p(offset / root), prim.log(x / root))
    bounded = prim.min(x, 100)
    half = prim.exp(bounded / 2)
    far = horner(6 / bounded - 0.5, *_EXPINT_FAR) / bounded * half * half
    return prim.select(x > 6, far, logarithm + offset * horner(x - 3, *_EXPINT_NEAR))


def dawsn(x: Value) -> Value:
    return horner(1 - 12 / (x * x + 6), *_DAWSON) / (1 / (2 * x) + x) / 2


def bessel_k(x: Value, order: int, scaled: bool) -> Value:
    """Up to 1 this is the power series, of which six terms are enough."""
    weights = [1 / math.factorial(k) / math.factorial(k + order) for k in range(6)]
    digammas = [sum(1 / j for j in range(1, k + 1)) - _EULER for k in range(7)]
    means = [w * (digammas[k] + digammas[k + order]) / 2 for k, w in enumerate(weights)]
    quarter = x * x / 4
    near = horner(quarter, *means) - prim.log(x / 2) * horner(quarter, *weights)
    near = prim.select(prim.eq(x, 0), math.inf, 1 / x - x / 2 * near if order else near)
    far = horner(1 / x, *_SCALED_K[order]) / prim.sqrt(x)
    if scaled:
        return prim.select(x > 1, far, near * prim.exp(x))
    return prim.select(x > 1, far * prim.exp(-x), near)
