"""Compiled elementary and special functions are accurate over their whole range."""

import math

import numpy as np
import pytest
import scipy.special

import thinflow as tf

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, np.inf, -np.inf, np.nan, 89.2, 710.2]
ELEMENTARY = "exp expm1 log log1p sinh cosh tanh asinh acosh atanh sin cos tan asin acos atan"


def samples(dtype):
    draw, limits = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.exp(draw.uniform(np.log(limits.tiny) + 3, np.log(limits.max) - 1, 2000))
    near_one = 1 + draw.normal(size=1000) * 10.0 ** -draw.uniform(0, limits.precision, 1000)
    every = [sizes, near_one, draw.uniform(0, 3, 2000), draw.uniform(0, 90, 1000)]
    return np.concatenate([*every, *(-each for each in every), SPECIAL]).astype(dtype)


def assert_within(places, function, exact, *inputs):
    """Within so many units in the last place. Results near the subnormal range may be zero."""
    limits = np.finfo(inputs[0].dtype)
    wide = np.float64 if limits.bits == 32 else np.longdouble
    with np.errstate(all="ignore"):
        expected = exact(*(x.astype(wide) for x in inputs)).astype(limits.dtype)
    found = tf.function(function)(*inputs).numpy()
    np.testing.assert_allclose(found, expected, places * limits.eps, 4 * limits.tiny)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ELEMENTARY.split())
def test_elementary_functions(name, dtype):
    assert_within(4, getattr(tf.math, name), getattr(np, name), samples(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_functions(name, dtype):
    """SciPy's `erfc` loses digits in the tail, and the C library's does not."""
    exact = np.vectorize(lambda x: getattr(math, name)(float(x)))
    assert_within(5, getattr(tf.math, name), exact, samples(dtype))


def test_sines_near_their_roots():
    x = np.concatenate([np.arange(3000), np.arange(3000) ** 2]) * (np.pi / 2)
    assert_within(4, tf.sin, np.sin, x)
    assert_within(4, tf.cos, np.cos, x)


def test_powers():
    values = np.concatenate([samples(np.float32)[::53], SPECIAL, range(-9, 10)], dtype=np.float32)
    assert_within(1, tf.pow, np.power, values[:, None], values)
    whole = np.arange(-8, 9, dtype=np.float32)
    np.testing.assert_array_equal(
        tf.function(tf.pow)(whole[:, None], whole[8:]), whole[:, None] ** whole[8:]
    )


def test_angles_in_every_quadrant():
    values = np.concatenate([samples(np.float32)[::97], SPECIAL], dtype=np.float32)
    assert_within(4, tf.math.atan2, np.atan2, values[:, None], values)


@pytest.mark.parametrize("name", ["erfinv", "ndtri"])
def test_quantiles(name):
    assert_within(6, getattr(tf.math, name), getattr(scipy.special, name), samples(np.float32))


@pytest.mark.parametrize("name", ["i0", "i0e", "i1", "i1e", "k0", "k0e", "k1", "k1e"])
def test_modified_bessel_functions(name):
    x = samples(np.float32)
    x = x[np.isfinite(x)]  # SciPy has no limits at infinity.
    assert_within(10, getattr(tf.math.special, f"bessel_{name}"), getattr(scipy.special, name), x)


def test_integrals():
    x = samples(np.float32)
    assert_within(16, tf.math.special.dawsn, scipy.special.dawsn, x)
    assert_within(16, tf.math.special.expint, scipy.special.expi, x[~(x < 0)])
    assert np.isnan(tf.function(tf.math.special.expint)(x[x < 0])).all()


def test_every_float16_converts_as_in_numpy():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    floats = tf.function(lambda x: tf.cast(x, tf.float32))(halves).numpy()
    np.testing.assert_array_equal(floats, halves.astype(np.float32))
    with np.errstate(all="ignore"):
        between = np.concatenate([floats, (floats[1:] + floats[:-1]) / 2, floats * 1.0003])
        expected = between.astype(np.float16)
    np.testing.assert_array_equal(tf.function(lambda x: tf.cast(x, tf.half))(between), expected)


@pytest.mark.parametrize("alpha", [1e-3, 0.4, 1.0, 3.0, 7.5, 300.0, 1e5, 2e7])
def test_a_gamma_sample_follows_its_quantile(alpha):
    quantiles, step = np.array([0.55, 0.7, 0.9, 0.999, 1 - 1e-6]), alpha * 1e-7
    if alpha > 0.1:
        quantiles = np.concatenate([quantiles, 1 - quantiles[:-1]])
    low, sample, high = (scipy.special.gammaincinv(alpha + d, quantiles) for d in (-step, 0, step))
    found = tf.raw_ops.RandomGammaGrad(alpha=np.float64(alpha), sample=sample)
    np.testing.assert_allclose(found, (high - low) / (2 * step), 2e-6)


@pytest.mark.parametrize("width", [1, 7, 8, 9, 40])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_rows_are_read_backwards(width, dtype):
    x = np.arange(3 * width, dtype=dtype).reshape(3, width)
    np.testing.assert_array_equal(tf.function(lambda x: x[:, ::-1] + 1)(x), x[:, ::-1] + 1)
