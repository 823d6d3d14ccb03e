"""How the incomplete gamma function, and so a gamma sample, changes with its shape parameter."""

from __future__ import annotations

import numpy as np

from thinflow.compiler.native import Floats, native
from thinflow.core.types import Array

# From here on the leading asymptotic term is exact to eight digits, and the sums take long.
_LARGE_SHAPE = 1e7
_MOST_TERMS = 100_000
_PRECISION = 1e-16


def sample_slopes(alpha: Array, sample: Array, digamma: Array) -> Array:
    """The derivative of each sample by `alpha`, at a fixed quantile. `digamma` is of `alpha + 1`.

    It is minus the derivative of the distribution function, divided by the density.
    """
    alpha, sample, digamma = np.broadcast_arrays(alpha, sample, digamma)
    slopes = np.empty(alpha.shape)
    _sum_slopes(alpha, sample, np.log(sample) - digamma, slopes)
    if (is_large := alpha > _LARGE_SHAPE).any():
        excess = sample / alpha - 1
        leading = np.where(excess == 0, 1, (1 + excess) * np.log1p(excess) / excess)
        slopes = np.where(is_large, leading, slopes)
    slopes = np.where(sample == 0, 0, slopes)
    return np.where((alpha > 0) & (sample >= 0), slopes, np.nan)


@native
def _sum_slopes(alphas: Floats, samples: Floats, logs: Floats, slopes: Floats) -> None:
    for index, a in enumerate(alphas):
        x = samples[index]
        if not (0 < a <= _LARGE_SHAPE and 0 < x < 1e300):
            slopes[index] = np.nan
        elif x < a + 2:
            value, slope = _series(a, x)
            slopes[index] = -x / a * (slope + value * logs[index])
        else:
            value, slope = _continued_fraction(a, x)
            slopes[index] = x * (slope + value * (logs[index] + 1 / a))


def _series(a: float, x: float) -> tuple[float, float]:
    """The sum of `x^n / ((a + 1) ... (a + n))`, and its derivative by `a`."""
    term, total, harmonic, slope = 1.0, 1.0, 0.0, 0.0
    for n in range(1, _MOST_TERMS):
        inverse = 1 / (a + n)
        term, harmonic = term * x * inverse, harmonic + inverse
        total, slope = total + term, slope - term * harmonic
        if term < _PRECISION * total:
            break
    return total, slope


def _continued_fraction(a: float, x: float) -> tuple[float, float]:
    """Legendre's fraction for the upper tail, and its derivative by `a`, by Steed's method."""
    denominator = x + 1 - a
    ratio = step = value = 1 / denominator
    ratio_slope = step_slope = slope = ratio * ratio
    for n in range(1, _MOST_TERMS):
        numerator, denominator = n * (a - n), denominator + 2
        product, product_slope = numerator * ratio, n * ratio + numerator * ratio_slope
        ratio = 1 / (denominator + product)
        ratio_slope = (1 - product_slope) * ratio * ratio
        factor, factor_slope = -product * ratio, -product_slope * ratio - product * ratio_slope
        step, step_slope = step * factor, step_slope * factor + step * factor_slope
        value, slope = value + step, slope + step_slope
        if abs(step) + abs(step_slope) < _PRECISION * value:
            break
    return value, slope
