"""Distributions of real numbers, whose samples can be differentiated by their parameters."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1.distributions._base import (
    FULLY_REPARAMETERIZED,
    Distribution,
    RegisterKL,
)
from thinflow.core.tensor import Tensor
from thinflow.core.types import ShapeLike, TensorLike
from thinflow.ops.random.seeds import derived_seed

log, lgamma, digamma, xlogy = tf.math.log, tf.math.lgamma, tf.math.digamma, tf.math.xlogy
_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


class _Continuous(Distribution):
    _positive: tuple[str, ...] = ()

    def _set_up(self, given: Mapping[str, Any], **fixed: TensorLike) -> None:
        """Makes an attribute of each parameter among the arguments of `__init__`."""
        values = {name: {**given, **fixed}[name] for name in self._parameter_names}
        typed = [value for value in values.values() if hasattr(value, "dtype")]
        dtype = tf.convert_to_tensor((typed or [*values.values()])[0], dtype_hint=tf.float32).dtype
        flags = given["validate_args"], given["allow_nan_stats"]
        super().__init__(dtype, FULLY_REPARAMETERIZED, *flags, given, None, given["name"])
        for name, value in values.items():
            tensor = tf.convert_to_tensor(value, dtype)
            if name in self._positive:
                tensor = self._checked(tensor, lambda t=tensor: t > 0, f"{name} must be positive.")  # type: ignore[misc]
            setattr(self, name, tensor)


class _Shifted(_Continuous):
    _parameter_names: tuple[str, ...] = ("loc", "scale")
    _positive = ("scale",)
    loc: Tensor
    scale: Tensor

    def _z(self, x: Tensor) -> Tensor:
        return (x - self.loc) / self.scale

    def _mean(self) -> Tensor:
        return self._per_batch(self.loc)

    def _mode(self) -> Tensor:
        return self._per_batch(self.loc)


def _log_normal_cdf(z: Tensor) -> Tensor:
    """Far to the left, where the probability underflows, an asymptotic series takes over."""
    edge = -20.0 if z.dtype is tf.float64 else -10.0
    left, right = tf.minimum(z, edge), tf.maximum(z, edge)
    series = 1 - 1 / left**2 + 3 / left**4 - 15 / left**6
    far = -0.5 * left**2 - log(-left) - _HALF_LOG_TAU + log(series)
    tail = 0.5 * tf.math.erfc(tf.abs(right) / math.sqrt(2))
    near = tf.where(right > 0, tf.math.log1p(-tail), log(0.5 * tf.math.erfc(-right / math.sqrt(2))))
    return tf.where(z < edge, far, near)


class Normal(_Shifted):
    """The normal distribution with the mean `loc` and the standard deviation `scale`."""

    def __init__(
        self,
        loc: TensorLike,
        scale: TensorLike,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Normal",
    ) -> None:
        self._set_up(locals())

    def _sample_n(self, n: Tensor, seed: int | None) -> Tensor:
        return tf.random.normal(self._with_count(n), 0, 1, self.dtype, seed) * self.scale + self.loc

    def _log_prob(self, x: Tensor) -> Tensor:
        return -0.5 * tf.square(self._z(x)) - (_HALF_LOG_TAU + log(self.scale))

    def _cdf(self, x: Tensor) -> Tensor:
        return 0.5 * tf.math.erfc(-self._z(x) / math.sqrt(2))

    def _survival_function(self, x: Tensor) -> Tensor:
        return 0.5 * tf.math.erfc(self._z(x) / math.sqrt(2))

    def _log_cdf(self, x: Tensor) -> Tensor:
        return _log_normal_cdf(self._z(x))

    def _log_survival_function(self, x: Tensor) -> Tensor:
        return _log_normal_cdf(-self._z(x))

    def _quantile(self, p: Tensor) -> Tensor:
        return tf.math.ndtri(p) * self.scale + self.loc

    def _entropy(self) -> Tensor:
        return self._per_batch(0.5 + _HALF_LOG_TAU + log(self.scale))

    def _stddev(self) -> Tensor:
        return self._per_batch(self.scale)


class Laplace(_Shifted):
    """The distribution whose density falls exponentially on both sides of `loc`."""

    def __init__(
        self,
        loc: TensorLike,
        scale: TensorLike,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Laplace",
    ) -> None:
        self._set_up(locals())

    def _sample_n(self, n: Tensor, seed: int | None) -> Tensor:
        above_minus_one = tf.math.nextafter(tf.cast(-1, self.dtype), tf.cast(0, self.dtype))
        signed = tf.random.uniform(self._with_count(n), above_minus_one, 1, self.dtype, seed)
        return self.loc - self.scale * tf.sign(signed) * tf.math.log1p(-tf.abs(signed))

    def _log_prob(self, x: Tensor) -> Tensor:
        return -tf.abs(self._z(x)) - log(2 * self.scale)

    @staticmethod
    def _log_below(z: Tensor) -> Tensor:
        return tf.where(z < 0, z - math.log(2), tf.math.log1p(-0.5 * tf.exp(-tf.abs(z))))

    def _log_cdf(self, x: Tensor) -> Tensor:
        return self._log_below(self._z(x))

    def _log_survival_function(self, x: Tensor) -> Tensor:
        return self._log_below(-self._z(x))

    def _survival_function(self, x: Tensor) -> Tensor:
        return tf.exp(self._log_survival_function(x))

    def _entropy(self) -> Tensor:
        return self._per_batch(1 + log(2 * self.scale))

    def _stddev(self) -> Tensor:
        return self._per_batch(math.sqrt(2) * self.scale)


class StudentT(_Shifted):
    """Student's distribution with `df` degrees of freedom, shifted and scaled."""

    _parameter_names, _positive = ("df", "loc", "scale"), ("df",)
    df: Tensor

    def __init__(
        self,
        df: TensorLike,
        loc: TensorLike,
        scale: TensorLike,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "StudentT",
    ) -> None:
        self._set_up(locals())

    def _sample_n(self, n: Tensor, seed: int | None) -> Tensor:
        df = self._per_batch(self.df)
        normal = tf.random.normal(self._with_count(n), dtype=self.dtype, seed=seed)
        squares = tf.random.gamma([n], 0.5 * df, 0.5, self.dtype, derived_seed(seed, "student_t"))
        return normal * tf.math.rsqrt(squares / df) * self.scale + self.loc

    def _log_width(self) -> Tensor:
        gammas = lgamma(0.5 * self.df) - lgamma(0.5 * (self.df + 1))
        return log(tf.abs(self.scale)) + 0.5 * log(math.pi * self.df) + gammas

    def _log_prob(self, x: Tensor) -> Tensor:
        return -0.5 * (self.df + 1) * tf.math.log1p(self._z(x) ** 2 / self.df) - self._log_width()

    def _cdf(self, x: Tensor) -> Tensor:
        z = (x - self.loc) / tf.abs(self.scale)
        point = self.df / (z**2 + self.df)
        tail = 0.5 * tf.math.betainc(0.5 * self.df + 0 * point, tf.cast(0.5, self.dtype), point)
        return tf.where(z < 0, tail, 1 - tail)

    def _entropy(self) -> Tensor:
        half = 0.5 * (self.df + 1)
        return self._per_batch(self._log_width() + half * (digamma(half) - digamma(half - 0.5)))

    def _mean(self) -> Tensor:
        return self._where_defined(self.df > 1, super()._mean(), "mean")

    def _mode(self) -> Tensor:
        return tf.identity(self.loc)

    def _variance(self) -> Tensor:
        finite = self.scale**2 * self.df / tf.where(self.df > 2, self.df - 2, 1)
        variance = self._per_batch(tf.where(self.df > 2, finite, math.inf))
        return self._where_defined(self.df > 1, variance, "variance")


class Uniform(_Continuous):
    """The uniform distribution on `[low, high)`."""

    _parameter_names = "low", "high"
    low: Tensor
    high: Tensor

    def __init__(
        self,
        low: TensorLike = 0.0,
        high: TensorLike = 1.0,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Uniform",
    ) -> None:
        self._set_up(locals())
        self.low = self._checked(self.low, lambda: self.low < self.high, "low must be below high.")

    def range(self, name: str = "range") -> Tensor:
        """`high - low`."""
        return tf.subtract(self.high, self.low, name)

    def _sample_n(self, n: Tensor, seed: int | None) -> Tensor:
        return self.low + self.range() * tf.random.uniform(
            self._with_count(n), 0, 1, self.dtype, seed
        )

    def _prob(self, x: Tensor) -> Tensor:
        density = tf.where((x < self.low) | (x >= self.high), tf.zeros_like(x), 1 / self.range())
        return tf.where(tf.math.is_nan(x), x, density)

    def _cdf(self, x: Tensor) -> Tensor:
        return tf.clip_by_value((x - self.low) / self.range(), 0, 1)

    def _entropy(self) -> Tensor:
        return log(self.range())

    def _mean(self) -> Tensor:
        return (self.low + self.high) / 2

    def _stddev(self) -> Tensor:
        return self.range() / math.sqrt(12)


class Gamma(_Continuous):
    """Its density is proportional to `x**(concentration - 1) / exp(rate * x)`."""

    _parameter_names = _positive = ("concentration", "rate")
    concentration: Tensor
    rate: Tensor

    def __init__(
        self,
        concentration: TensorLike,
        rate: TensorLike,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Gamma",
    ) -> None:
        self._set_up(locals())

    def _valid(self, x: Tensor) -> Tensor:
        return self._checked(x, lambda: x > 0, "A sample must be positive.")

    def _sample_n(self, n: Tensor, seed: int | None) -> Tensor:
        return tf.random.gamma([n], self.concentration, self.rate, self.dtype, seed)

    def _log_prob(self, x: Tensor) -> Tensor:
        shape, x = self.concentration, self._valid(x)
        return xlogy(shape - 1, x) - self.rate * x - lgamma(shape) + shape * log(self.rate)

    def _cdf(self, x: Tensor) -> Tensor:
        return tf.math.igamma(self.concentration, self.rate * self._valid(x))

    def _entropy(self) -> Tensor:
        shape = self.concentration
        return shape - log(self.rate) + lgamma(shape) + (1 - shape) * digamma(shape)

    def _mean(self) -> Tensor:
        return self.concentration / self.rate

    def _variance(self) -> Tensor:
        return self.concentration / tf.square(self.rate)

    def _mode(self) -> Tensor:
        return self._where_defined(
            self.concentration > 1, (self.concentration - 1) / self.rate, "mode"
        )


class Exponential(Gamma):
    """The gamma distribution with a concentration of 1."""

    def __init__(
        self,
        rate: TensorLike,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Exponential",
    ) -> None:
        self._set_up(locals(), concentration=1.0)

    def _log_survival_function(self, x: Tensor) -> Tensor:
        return -self.rate * self._valid(x)

    def _sample_n(self, n: Tensor, seed: int | None) -> Tensor:
        tiny = self.rate.dtype.info.tiny
        return -log(tf.random.uniform(self._with_count(n), tiny, 1, self.dtype, seed)) / self.rate


class Beta(_Continuous):
    """The distribution on `(0, 1)` that counts of `concentration1` and `concentration0` give."""

    _parameter_names = _positive = ("concentration1", "concentration0")
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self,
        concentration1: TensorLike | None = None,
        concentration0: TensorLike | None = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Beta",
    ) -> None:
        self._set_up(locals())
        self.total_concentration = self.concentration1 + self.concentration0

    def _pair(self) -> Dirichlet:
        counts = self._per_batch(self.concentration1), self._per_batch(self.concentration0)
        return Dirichlet(tf.stack(counts, -1), False, self.allow_nan_stats)

    def _valid(self, x: Tensor) -> Tensor:
        return self._checked(x, lambda: (x > 0) & (x < 1), "A sample must be between 0 and 1.")

    def _sample_n(self, n: Tensor, seed: int | None) -> Tensor:
        ones, zeros = (
            tf.random.gamma([n], self._per_batch(count), dtype=self.dtype, seed=own)
            for count, own in (
                (self.concentration1, seed),
                (self.concentration0, derived_seed(seed, "beta")),
            )
        )
        return ones / (ones + zeros)

    def _log_prob(self, x: Tensor) -> Tensor:
        a, b, x = self.concentration1, self.concentration0, self._valid(x)
        return xlogy(a - 1, x) + tf.math.xlog1py(b - 1, -x) - lgamma(a) - lgamma(b) + lgamma(a + b)

    def _cdf(self, x: Tensor) -> Tensor:
        zeros = tf.zeros_like(self.total_concentration * x)
        counts = self.concentration1 + zeros, self.concentration0 + zeros
        return tf.math.betainc(*counts, self._valid(x) + zeros)

    def _entropy(self) -> Tensor:
        return self._pair().entropy()

    def _mean(self) -> Tensor:
        return self.concentration1 / self.total_concentration

    def _variance(self) -> Tensor:
        return self._pair().variance()[..., 0]

    def _mode(self) -> Tensor:
        return self._pair().mode()[..., 0]


class Dirichlet(_Continuous):
    """The distribution of vectors of probabilities that a vector of counts gives."""

    _parameter_names = _positive = ("concentration",)
    concentration: Tensor

    def __init__(
        self,
        concentration: TensorLike,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Dirichlet",
    ) -> None:
        self._set_up(locals())
        self.total_concentration = tf.reduce_sum(self.concentration, -1)

    def _batch_like(self) -> list[Tensor]:
        return [self.total_concentration]

    def _event_shape(self) -> ShapeLike:
        return self.concentration.shape.with_rank_at_least(1)[-1:]

    def _event_shape_tensor(self) -> Tensor:
        return tf.shape(self.concentration)[-1:]

    def _sample_n(self, n: Tensor, seed: int | None) -> Tensor:
        amounts = tf.random.gamma([n], self.concentration, dtype=self.dtype, seed=seed)
        return amounts / tf.reduce_sum(amounts, -1, keepdims=True)

    def _log_prob(self, x: Tensor) -> Tensor:
        def is_valid() -> Tensor:
            return (x > 0) & (tf.abs(tf.reduce_sum(x, -1, keepdims=True) - 1) < 1e-5)

        terms = xlogy(self.concentration - 1, self._checked(x, is_valid, "A sample must sum to 1."))
        return tf.reduce_sum(terms, -1) - tf.math.lbeta(self.concentration)

    def _mean_log(self) -> Tensor:
        return digamma(self.concentration) - digamma(self.total_concentration)[..., None]

    def _entropy(self) -> Tensor:
        terms = (self.concentration - 1) * self._mean_log()
        return tf.math.lbeta(self.concentration) - tf.reduce_sum(terms, -1)

    def _mean(self) -> Tensor:
        return self.concentration / self.total_concentration[..., None]

    def _variance(self) -> Tensor:
        return self._mean() * (1 - self._mean()) / (self.total_concentration[..., None] + 1)

    def _covariance(self) -> Tensor:
        return class_covariance(self._mean()) / (self.total_concentration[..., None, None] + 1)

    def _mode(self) -> Tensor:
        excess = self.concentration - 1
        mode = excess / tf.reduce_sum(excess, -1, keepdims=True)
        return self._where_defined(tf.reduce_all(excess > 0, -1, keepdims=True), mode, "mode")


def class_covariance(probs: Tensor) -> Tensor:
    """The covariance of a one-hot vector that is drawn with these probabilities."""
    return tf.linalg.diag(probs) - probs[..., None] * probs[..., None, :]


@RegisterKL(Normal, Normal)
def _between_normals(a: Normal, b: Normal, name: str | None = None) -> Tensor:
    ratio = tf.square(a.scale / b.scale)
    return tf.multiply(tf.square(b._z(a.loc)) + ratio - 1 - log(ratio), 0.5, name)


@RegisterKL(Gamma, Gamma)
def _between_gammas(a: Gamma, b: Gamma, name: str | None = None) -> Tensor:
    first, second = a.concentration, b.concentration
    shapes = (first - second) * digamma(first) + lgamma(second) - lgamma(first)
    return tf.add(shapes, second * log(a.rate / b.rate) + first * (b.rate / a.rate - 1), name)


@RegisterKL(Dirichlet, Dirichlet)
def _between_dirichlets(a: Dirichlet, b: Dirichlet, name: str | None = None) -> Tensor:
    terms = tf.reduce_sum((a.concentration - b.concentration) * a._mean_log(), -1)
    return tf.add(terms, tf.math.lbeta(b.concentration) - tf.math.lbeta(a.concentration), name)


@RegisterKL(Beta, Beta)
def _between_betas(a: Beta, b: Beta, name: str | None = None) -> Tensor:
    return _between_dirichlets(a._pair(), b._pair(), name)
