"""Compiled series and continued fractions against SciPy, from tiny to huge parameters."""

import itertools

import numpy as np
import pytest
import scipy.special
import scipy.stats

import thinflow as tf

COUNT = 3001
EDGES = 0, 0.5, 1, 3, -1, np.inf, np.nan
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def spread(low, high, seed):
    """Numbers whose logarithms are uniform between these powers of ten."""
    return 10.0 ** np.random.default_rng(seed).uniform(low, high, COUNT)


def assert_accurate(function, exact, dtype, *inputs, wide=1e-12):
    """Float32 is rounded from a more exact result. Float64 is as far off as SciPy is in the tails.

    No result may depend on its neighbours either.
    """
    inputs, limits = [np.asarray(x, dtype) for x in inputs], np.finfo(dtype)
    with np.errstate(all="ignore"):
        expected = exact(*(x.astype(np.float64) for x in inputs)).astype(dtype)
    compiled = tf.function(function)
    found = compiled(*inputs).numpy()
    np.testing.assert_allclose(found, expected, max(wide, 2 * limits.eps), 1e6 * limits.tiny)
    np.testing.assert_array_equal(compiled(*(np.roll(x, 3) for x in inputs)), np.roll(found, 3))


def with_edges(*columns):
    edges = np.array(list(itertools.product(EDGES, repeat=len(columns))))
    return np.concatenate([columns, edges.T], 1)


@both_dtypes
@pytest.mark.parametrize("upper", [False, True])
def test_incomplete_gamma(upper, dtype):
    functions = (tf.math.igamma, scipy.special.gammainc), (tf.math.igammac, scipy.special.gammaincc)
    assert_accurate(*functions[upper], dtype, *with_edges(spread(-12, 2, 0), spread(-6, 2.5, 1)))
    a = spread(1, 12, 2)
    x = a + np.sqrt(a) * np.random.default_rng(3).uniform(-3, 4, COUNT)
    assert_accurate(*functions[upper], dtype, a, x)


@both_dtypes
def test_incomplete_beta(dtype):
    functions = tf.math.betainc, scipy.special.betainc
    x = np.where(np.arange(COUNT) % 2, spread(-5, 0, 0), 1 - spread(-5, 0, 1))
    assert_accurate(*functions, dtype, *with_edges(spread(-9, 2, 2), spread(-9, 2, 3), x))
    a, b = spread(0, 7, 4), spread(0, 7, 5)
    x = scipy.special.betaincinv(a, b, np.random.default_rng(6).random(COUNT))
    assert_accurate(*functions, dtype, a, b, x, wide=2e-10)


@both_dtypes
def test_zeta(dtype):
    functions = tf.math.zeta, scipy.special.zeta
    x, q = 1 + spread(-5, 2, 0), spread(-4, 6, 1)
    assert_accurate(*functions, dtype, x, q, wide=2e-14)
    assert_accurate(*functions, dtype, np.arange(COUNT) % 6 + 2, -spread(-3, 2, 2), wide=1e-9)
    x, q = [1, 0.5, 2, 2, 2.5, 2, np.nan, 2, 1e9], [1, 1, 0, -1, -0.5, np.inf, 1, np.nan, 1]
    assert_accurate(*functions, dtype, x, q)


@both_dtypes
def test_polygamma(dtype):
    n, x = np.arange(COUNT) % 12 + 1, spread(-2, 4, 0)
    assert_accurate(tf.math.polygamma, scipy.special.polygamma, dtype, n, x, wide=1e-14)
    n, x = np.array([[0], [1], [2], [1.5], [-1], [np.nan], [200], [201]], dtype), dtype([0.3, 7])
    np.testing.assert_allclose(tf.function(tf.math.polygamma)(n, x), tf.math.polygamma(n, x), 1e-6)


@both_dtypes
def test_spence(dtype):
    x = np.concatenate([spread(-30, 30, 0), np.linspace(0, 4, 401), [-1, -3, np.nan]]).astype(dtype)
    found = tf.function(tf.math.special.spence)(x)
    np.testing.assert_allclose(found, scipy.special.spence(x.astype("d")), 16 * np.finfo(dtype).eps)


@both_dtypes
def test_slopes_by_the_shape(dtype):
    def slope(a, x):
        return tf.raw_ops.IgammaGradA(a=a, x=x)

    def differenced(a, x):
        tails = [scipy.special.gammainc, lambda a, x: -scipy.special.gammaincc(a, x)]
        slopes = [(f(a * (1 + 1e-6), x) - f(a * (1 - 1e-6), x)) / (2e-6 * a) for f in tails]
        return np.where(scipy.special.gammainc(a, x) < 0.5, *slopes)

    assert_accurate(slope, differenced, dtype, spread(-2, 1.5, 0), spread(-2, 1.5, 1), wide=2e-7)
    a, x = np.array(list(itertools.product(EDGES, repeat=2)), dtype).T
    np.testing.assert_allclose(tf.function(slope)(a, x), slope(a, x), 1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_next_numbers(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 1, 2.5, limits.max, np.inf, np.nan]
    x = np.array([*sizes, *np.negative(sizes)], dtype)
    with np.errstate(all="ignore"):
        expected = np.nextafter(x[:, None], x)
    np.testing.assert_array_equal(tf.function(tf.math.nextafter)(x[:, None], x), expected)


@both_dtypes
@pytest.mark.parametrize("axis", [0, 1])
def test_running_log_sums(axis, dtype):
    x = (np.random.default_rng(0).standard_normal((9, 300)) * 40).astype(dtype)
    x[0, :2], x[1, 5:7], x[2, 9], x[3] = -np.inf, np.inf, np.nan, np.linspace(0, 1, 300)
    with np.errstate(all="ignore"):
        expected = np.logaddexp.accumulate(x.astype(np.longdouble), axis).astype(dtype)
    found, eps = tf.function(tf.math.cumulative_logsumexp)(x, axis), np.finfo(dtype).eps
    np.testing.assert_allclose(found, expected, 4 * eps, 4 * eps)


@pytest.mark.parametrize(("count", "skip"), [(1, 0), (3, 0), (1, 7), (300, 1000)])
def test_sobol_points(count, skip):
    expected = scipy.stats.qmc.Sobol(43, scramble=False).random(2048)[skip + 1 :][:count]
    np.testing.assert_array_equal(tf.math.sobol_sample(43, count, skip, tf.float64), expected)
