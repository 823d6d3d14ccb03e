"""The incomplete gamma and beta functions, and Hurwitz's zeta function, as formulas for `lanes`."""

from __future__ import annotations

import math

import numpy as np

from thinflow.compiler.algorithms.lanes import (
    DOUBLE,
    any_lane,
    choose,
    erfc,
    exp,
    expm1,
    filled,
    floor,
    log,
    log1p,
    of_three,
    polynomial,
    power,
)
from thinflow.compiler.algorithms.operations import square_root
from thinflow.compiler.native import Floats, native

BERNOULLI = (
    *(1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798),
    *(-174611 / 330, 854513 / 138, -236364091 / 2730),
)
"""Bernoulli's numbers of the even orders from 2."""
_INF, _NAN = math.inf, math.nan
_EULER_MACLAURIN = np.array([b / math.factorial(2 * k) for k, b in enumerate(BERNOULLI, 1)])
# These polynomials have the highest order first.
# z (log Γ(z) - Stirling's formula) in 1 / z^2, for z from 9
_STIRLING = np.array([b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI[:9], 1)][::-1])
# (atanh(s) - s) / s^3 in s^2, for |s| < 0.2
_ATANH = 1 / np.arange(25.0, 2, -2)
# The first two of Temme's coefficients in η. The third is nearly constant.
_TEMME = (
    np.array([-571 / 261273600, 1 / 25515, -139 / 777600, 1 / 2835, 1 / 864, -2 / 135, 1 / 12]),
    np.array([1 / 4860, -77 / 77760, 1 / 378, -1 / 288, -1 / 540]),
)
# Sums take about the root of the shape in terms. From these shapes on, asymptotic terms are exact:
# fully for the gamma function, and to eight digits for its slope and for the beta function.
_HUGE_GAMMA, _HUGE_SLOPE, _HUGE_BETA = 1e5, 1e7, 1e15
# Below this shape nearly all of the mass is at zero, and one minus the lower tail would cancel.
_SMALL_SHAPE = 0.25
_MOST_TERMS = 1e6


def _deviance(a: float, x: float, excess: float) -> float:
    """`x - a - a log(x / a)`, given `excess`, which is `x - a` but may be more exact."""
    d = excess / a
    s = d / (2 + d)
    near = a * s * (d - 2 * s * s * polynomial(s * s, _ATANH))
    return choose(abs(s) < 0.2, near, excess - a * log(x / a))


def _log_rising(z: float, a: float) -> float:
    """`log(Γ(z + a) / Γ(z))`, without cancellation if `a` is tiny. It steps `z` up by nine."""
    growth = filled(a, 0.0)
    for k in range(9):
        growth += a / (z + k) * (1 + growth)
    far = z + 9
    u, v = 1 / far, 1 / (far + a)
    # Horner's rule twice gives the series at v, and its divided difference between u and v.
    value, slope = filled(a, 0.0), filled(a, 0.0)
    for coefficient in _STIRLING:
        slope, value = slope * u * u + value, value * v * v + coefficient
    correction = -a * u * v * (value + u * (u + v) * slope)
    return (far - 0.5) * log1p(a * u) + a * (log(far + a) - 1) + correction - log1p(growth)


def _log_poisson(a: float, x: float, excess: float) -> float:
    """`log(x^a exp(-x) / Γ(a + 1))`. For a large `a` its three terms would nearly cancel."""
    result = filled(a, 0.0)
    if any_lane(a < 10):
        result = a * log(x) - x - _log_rising(filled(a, 1.0), a)
    if any_lane(a >= 10):
        stirling = polynomial(1 / (a * a), _STIRLING) / a + 0.5 * log(2 * math.pi * a)
        result = choose(a >= 10, -_deviance(a, x, excess) - stirling, result)
    return result


def _thin_tail(a: float, log_power: float, p: float, q: float, active: bool, error: float) -> float:
    """The upper tail for a small shape, from the logarithm of the lower one's power series.

    The series starts with `exp(log_power) / Γ(a + 1)`, and its terms have the ratios `p - q / n`.
    """
    term, total, n = filled(a, 1.0), filled(a, 0.0), 1.0
    while any_lane(active):
        term = choose(active, term * (p - q / n), 0.0)
        total += term / (a + n)
        active &= abs(term) > error
        n += 1
    return -expm1(log_power - _log_rising(filled(a, 1.0), a) + log1p(a * total))


def _series(a: float, x: float, active: bool, error: float) -> tuple[float, float]:
    """The sum of `x^n / ((a + 1) ... (a + n))`, and its derivative by `a`."""
    term, total, harmonic, slope = filled(a, 1.0), filled(a, 1.0), filled(a, 0.0), filled(a, 0.0)
    n = 1.0
    while any_lane(active):
        inverse = 1 / (a + n)
        term, harmonic = choose(active, term * x * inverse, 0.0), harmonic + inverse
        total, slope = total + term, slope - term * harmonic
        active &= term > error * total
        n += 1
    return total, slope


def _fraction(a: float, x: float, active: bool, error: float, sloped: bool) -> tuple[float, float]:
    """Legendre's fraction for the upper tail by Steed's method, and its derivative by `a`."""
    denominator, n = x - a + 1, 1.0
    ratio = step = value = 1 / denominator
    ratio_slope = step_slope = slope = ratio * ratio if sloped else filled(a, 0.0)
    while any_lane(active):
        numerator, denominator = n * (a - n), denominator + 2
        product, product_slope = numerator * ratio, n * ratio + numerator * ratio_slope
        ratio = 1 / (denominator + product)
        if sloped:
            ratio_slope = (1 - product_slope) * ratio * ratio
            change = step * (product_slope * ratio + product * ratio_slope)
            step_slope = choose(active, -step_slope * product * ratio - change, 0.0)
        step = choose(active, -step * product * ratio, 0.0)
        value, slope = value + step, slope + step_slope
        active &= abs(step) + abs(step_slope) > error * value
        n += 1
    return value, slope


def _uniform_expansion(a: float, x: float, sign: float) -> float:
    """Temme's, for the upper tail if `sign` is 1, and for the lower one if it is -1."""
    deviance = _deviance(a, x, x - a)
    z = choose(x < a, -1.0, 1.0) * square_root(deviance)
    eta = min(max(z * square_root(2 / a), -1.0), 1.0)
    later = (polynomial(eta, _TEMME[1]) + 25 / 6048 / a) / a
    series = eta * polynomial(eta, _TEMME[0]) - 1 / 3 + later
    return 0.5 * erfc(sign * z) + sign * exp(-deviance) / square_root(2 * math.pi * a) * series


def _gamma_tail(a: float, x: float, error: float, upper: bool) -> float:
    inside = (0 < a < _INF) & (0 < x < _INF)
    summed, huge = inside & (a <= _HUGE_GAMMA), inside & (a > _HUGE_GAMMA)
    front, near = exp(_log_poisson(a, x, x - a)), x < a + 1
    below = front * _series(a, x, summed & near, error)[0]
    above = front * a * _fraction(a, x, summed & (x >= a + 1), error, False)[0]
    result = choose(near, 1 - below, above) if upper else choose(near, below, 1 - above)
    thin = inside & near & (a < _SMALL_SHAPE)
    if upper and any_lane(thin):
        result = choose(thin, _thin_tail(a, a * log(x), 0.0, x, thin, error), result)
    if any_lane(huge):
        result = choose(huge, _uniform_expansion(a, x, 1.0 if upper else -1.0), result)
    # At the edges all of the mass is on one side.
    edge = choose((a >= 0) & (x >= 0) & (x != a), choose(x > a, 1.0, 0.0), _NAN)
    return choose(inside, min(result, 1.0), 1 - edge if upper else edge)


def lower_gamma(a: float, x: float, error: float) -> float:
    return _gamma_tail(a, x, error, False)


def upper_gamma(a: float, x: float, error: float) -> float:
    return _gamma_tail(a, x, error, True)


def sample_slope(a: float, x: float, digamma: float, error: float) -> float:
    """The derivative of a gamma sample by its shape, at a fixed quantile. `digamma` is of `a + 1`.

    It is minus the derivative of the distribution function, divided by the density.
    """
    summed, offset = (0 < a <= _HUGE_SLOPE) & (0 < x < 1e300), log(x) - digamma
    value, slope = _series(a, x, summed & (x < a + 2), error)
    result = -x / a * (slope + value * offset)
    value, slope = _fraction(a, x, summed & (x >= a + 2), error, True)
    result = choose(x < a + 2, result, x * (slope + value * (offset + 1 / a)))
    excess = x / a - 1
    leading = choose(excess == 0, 1.0, (1 + excess) * log1p(excess) / excess)
    result = choose(summed, result, choose(a > _HUGE_SLOPE, leading, _NAN))
    return choose((a > 0) & (x >= 0), choose(x == 0, 0.0, result), _NAN)


def lower_gamma_slope(a: float, x: float, digamma: float, error: float) -> float:
    """The derivative of `lower_gamma` by `a`."""
    density = exp(_log_poisson(a, x, x - a)) * (a / x)
    flat = ((x == 0) | (x == _INF)) & (a > 0)
    return choose(flat, 0.0, -density * sample_slope(a, x, digamma, error))


@native
def slopes_of_arrays(a: Floats, x: Floats, digamma: Floats, out: Floats, of_sample: int) -> None:
    """`sample_slope`, or else `lower_gamma_slope`, of arrays of float64."""
    for unit in range((len(out) + 3) // 4):
        if of_sample:
            of_three(unit, a, x, digamma, out, sample_slope, 4, DOUBLE)
        else:
            of_three(unit, a, x, digamma, out, lower_gamma_slope, 4, DOUBLE)


def _beta_fraction(a: float, b: float, x: float, gap: float, active: bool, error: float) -> float:
    """DiDonato and Morris's fraction, by Steed's method. `gap` is `a - (a + b) x`."""
    ratio = step = value = (a + 1) / (a * (gap + 1))
    m = 1.0
    while any_lane(active) and m < _MOST_TERMS:
        inverse = 1 / (a + (2 * m - 1))
        shared = m * ((b - m) * x) * inverse
        product = shared * ((a + (m - 1)) * inverse) * ((a + b + (m - 1)) * x) * ratio
        denominator = m + shared + (a + m) / (a + (2 * m + 1)) * (gap + 1 + m * (2 - x))
        ratio = 1 / (denominator + product)
        step = choose(active, -step * product * ratio, 0.0)
        value += step
        active &= abs(step) > error * value
        m += 1
    return value


def incomplete_beta(a: float, b: float, x: float, error: float) -> float:
    """It sums the tail on the side of the mean where `x` is, for which the fraction converges."""
    inside = (0 < a < _INF) & (0 < b < _INF) & (0 < x < 1)
    all_low, all_high = (a == 0) | (b == _INF), (b == 0) | (a == _INF)
    edge = choose(x == 0, 0.0, choose((x == 1) | all_low, 1.0, 0.0))
    edge = choose((a >= 0) & (b >= 0) & (0 <= x <= 1) & (all_low & all_high == 0), edge, _NAN)
    n, y = a + b, 1 - x
    gap = a * y - b * x
    front = _log_poisson(a, n * x, -gap) + _log_poisson(b, n * y, gap)
    front = exp(front - _log_poisson(n, n, filled(n, 0.0))) * (a * (b / n))
    mirrored = gap < x - y
    huge = inside & (a > _HUGE_BETA) & (b > _HUGE_BETA)
    if any_lane(huge):
        edge = choose(huge, 0.5 * erfc(gap / square_root(2 * a * (b / n))), edge)
        inside &= huge == 0
    a, b, x = choose(mirrored, b, a), choose(mirrored, a, b), choose(mirrored, y, x)
    tail = front * _beta_fraction(a, b, x, choose(mirrored, -gap, gap), inside, error)
    result, thin = choose(mirrored, 1 - tail, tail), inside & mirrored & (a < _SMALL_SHAPE)
    if any_lane(thin):
        log_power = a * log(x) + _log_rising(b, a)
        result = choose(thin, _thin_tail(a, log_power, x, b * x, thin, error), result)
    return choose(inside, min(result, 1.0), edge)


def _positive_zeta(x: float, q: float, error: float) -> float:
    """Some terms, and Euler and Maclaurin's formula for the rest, all relative to the first."""
    count, orders = (9, 12) if error == DOUBLE else (5, 6)
    total, term, inverse = filled(q, 0.0), filled(q, 1.0), 1 / q
    for k in range(1, count + 1):
        total += term
        term = exp(-x * log1p(k * inverse))
    # With a larger exponent the term is zero, unless the result is too.
    rising, end = min(x, 2000.0), q + count
    rest, factor, shrink = end / (x - 1) + 0.5, rising / end, 1 / (end * end)
    for weight in _EULER_MACLAURIN[:orders]:
        rest += weight * factor
        factor, rising = factor * (rising + 1) * (rising + 2) * shrink, rising + 2
    first = power(q, 1 - x) if error == DOUBLE else exp((1 - x) * log(q))
    first = choose(q == 1, 1.0, first)
    return choose(q == _INF, 0.0, first * ((total + term * rest) * inverse))


def zeta(x: float, q: float, error: float) -> float:
    """The terms for a negative `q` are the difference of two more zeta functions."""
    result, reflected = _positive_zeta(x, choose(q < 0, q - floor(q), q), error), q < 0
    if any_lane(reflected):
        left = _positive_zeta(x, -floor(-q) - q, error) - _positive_zeta(x, 1 - q, error)
        sign = choose(x == 2 * floor(x / 2), 1.0, choose(x == floor(x), -1.0, _NAN))
        result = choose(reflected, result + sign * left, result)
    pole = (x == 1) | (q <= 0) & (q == floor(q))
    return choose(x >= 1, choose(pole, _INF, result), _NAN)
