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
