"""Distributions of classes and of counts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1.distributions._base import (
    NOT_REPARAMETERIZED,
    Distribution,
    RegisterKL,
)
from thinflow.api.compat.v1.distributions._continuous import class_covariance
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, ShapeLike, TensorLike
from thinflow.ops.random.seeds import derived_seed


class _Discrete(Distribution):
    _parameter_names = ("logits",)
    logits: Tensor
    probs: Tensor

    def _set_up(self, given: Mapping[str, Any], dtype: DTypeLike) -> None:
        flags = given["validate_args"], given["allow_nan_stats"]
        super().__init__(
            tf.as_dtype(dtype), NOT_REPARAMETERIZED, *flags, given, None, given["name"]
        )

    def _set_odds(self, logits: TensorLike | None, probs: TensorLike | None, many: bool) -> None:
        if (logits is None) == (probs is None):
            raise ValueError("Must pass probs or logits, but not both.")
        given = tf.convert_to_tensor(probs if logits is None else logits, dtype_hint=tf.float32)  # type: ignore[arg-type]
        if probs is None:
            self.logits, self.probs = given, (tf.nn.softmax if many else tf.sigmoid)(given)
            return

        def is_valid() -> Tensor:
            if not many:
                return (given >= 0) & (given <= 1)
            return (given >= 0) & (tf.abs(tf.reduce_sum(given, -1, keepdims=True) - 1) < 1e-5)

        self.probs = self._checked(given, is_valid, "probs must be probabilities.")
        self.logits = tf.math.log(self.probs) - (0 if many else tf.math.log1p(-self.probs))


class Bernoulli(_Discrete):
    """A 1 with the probability `probs`, and otherwise a 0."""

    def __init__(
        self,
        logits: TensorLike | None = None,
        probs: TensorLike | None = None,
        dtype: DTypeLike = tf.int32,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Bernoulli",
    ) -> None:
        self._set_up(locals(), dtype)
        self._set_odds(logits, probs, many=False)

    def _sample_n(self, n: Tensor, seed: int | None) -> Tensor:
        uniform = tf.random.uniform(self._with_count(n), dtype=self.probs.dtype, seed=seed)
        return tf.cast(uniform < self.probs, self.dtype)

    def _log_prob(self, x: Tensor) -> Tensor:
        x = tf.cast(x, self.logits.dtype)
        x = self._checked(x, lambda: tf.equal(x * (1 - x), 0), "A sample must be 0 or 1.")
        return self._expected_log_prob(x)

    def _expected_log_prob(self, x: Tensor) -> Tensor:
        surprises = tf.nn.softplus(-self.logits), tf.nn.softplus(self.logits)
        return -tf.add(*map(tf.math.multiply_no_nan, surprises, (x, 1 - x)))

    def _entropy(self) -> Tensor:
        return -self._expected_log_prob(self.probs)

    def _mean(self) -> Tensor:
        return tf.identity(self.probs)

    def _variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def _mode(self) -> Tensor:
        return tf.cast(self.probs > 0.5, self.dtype)


def _draw(logits: Tensor, count: Tensor, seed: int | None) -> Tensor:
    """`count` classes for each vector of logits, along a new last axis."""
    rows = tf.reshape(logits, [-1, tf.shape(logits)[-1]])
    drawn = tf.random.categorical(rows, count, tf.int32, seed)
    return tf.reshape(drawn, tf.concat([tf.shape(logits)[:-1], [count]], 0))


def _last_axis_first(tensor: Tensor) -> Tensor:
    return tf.transpose(tensor, tf.roll(tf.range(tf.rank(tensor)), 1, 0))


class Categorical(_Discrete):
    """The number of a class, by the probabilities along the last axis."""

    def __init__(
        self,
        logits: TensorLike | None = None,
        probs: TensorLike | None = None,
        dtype: DTypeLike = tf.int32,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Categorical",
    ) -> None:
        self._set_up(locals(), dtype)
        self._set_odds(logits, probs, many=True)
        self.event_size = tf.shape(self.logits)[-1]

    def _batch_like(self) -> list[Tensor]:
        return [self.logits[..., 0]]

    def _sample_n(self, n: Tensor, seed: int | None) -> Tensor:
        return tf.cast(_last_axis_first(_draw(self.logits, n, seed)), self.dtype)

    def _log_prob(self, x: Tensor) -> Tensor:
        x = self._checked(x, lambda: tf.equal(x % 1, 0), "A sample must be an integer.")
        shape = tf.broadcast_dynamic_shape(tf.shape(x), self._batch_shape_tensor())
        logits = tf.broadcast_to(self.logits, tf.concat([shape, [self.event_size]], 0))
        classes = tf.broadcast_to(tf.cast(x, tf.int32), shape)
        return -tf.nn.sparse_softmax_cross_entropy_with_logits(classes, logits)

    def _cdf(self, x: Tensor) -> Tensor:
        """As in TensorFlow, this is the probability of the classes before `x`."""
        before = tf.range(self.event_size) < tf.cast(x, tf.int32)[..., None]
        return tf.reduce_sum(tf.where(before, self.probs, 0), -1)

    def _entropy(self) -> Tensor:
        return -tf.reduce_sum(
            tf.math.multiply_no_nan(tf.nn.log_softmax(self.logits), self.probs), -1
        )

    def _mode(self) -> Tensor:
        return tf.cast(tf.argmax(self.logits, -1), self.dtype)


class _OfCounts(_Discrete):
    total_count: Tensor

    def _set_count(self, total_count: TensorLike) -> None:
        count = tf.convert_to_tensor(total_count, self.dtype)
        self.total_count = self._checked(
            count, lambda: _is_count(count), "total_count is no count."
        )

    def _batch_like(self) -> list[Tensor]:
        return [self.total_count, self.probs[..., 0]]

    def _event_shape(self) -> ShapeLike:
        return self.probs.shape.with_rank_at_least(1)[-1:]

    def _event_shape_tensor(self) -> Tensor:
        return tf.shape(self.probs)[-1:]

    def _log_orders(self, counts: Tensor) -> Tensor:
        def is_valid() -> Tensor:
            return (
                _is_count(counts) & tf.equal(tf.reduce_sum(counts, -1), self.total_count)[..., None]
            )

        counts = self._checked(counts, is_valid, "The counts must sum to total_count.")
        return tf.math.lgamma(self.total_count + 1) - tf.reduce_sum(tf.math.lgamma(counts + 1), -1)

    def _counts(self, logits: Tensor, seed: int | None) -> Tensor:
        most = tf.cast(tf.reduce_max(self.total_count), tf.int32)
        wanted = tf.range(most) < tf.cast(self.total_count, tf.int32)[..., None]
        classes = tf.where(wanted, _draw(logits, most, seed), -1)
        return tf.reduce_sum(tf.one_hot(classes, tf.shape(logits)[-1], dtype=self.dtype), -2)

    def _shape_of(self, n: Tensor) -> Tensor:
        return tf.concat([self._with_count(n), self._event_shape_tensor()], 0)

    def _mean(self) -> Tensor:
        return self.total_count[..., None] * self.probs

    def _spread(self) -> Tensor:
        return self.total_count

    def _variance(self) -> Tensor:
        return self._spread()[..., None] * self.probs * (1 - self.probs)

    def _covariance(self) -> Tensor:
        return self._spread()[..., None, None] * class_covariance(self.probs)


def _is_count(values: Tensor) -> Tensor:
    return (values >= 0) & tf.equal(values, tf.floor(values))


class Multinomial(_OfCounts):
    """How often each class comes up in `total_count` draws."""

    def __init__(
        self,
        total_count: TensorLike,
        logits: TensorLike | None = None,
        probs: TensorLike | None = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Multinomial",
    ) -> None:
        self._set_up(locals(), tf.float32)
        self._set_odds(logits, probs, many=True)
        self.dtype = self.probs.dtype
        self._set_count(total_count)

    def _sample_n(self, n: Tensor, seed: int | None) -> Tensor:
        return self._counts(tf.broadcast_to(self.logits, self._shape_of(n)), seed)

    def _log_prob(self, counts: Tensor) -> Tensor:
        terms = tf.math.multiply_no_nan(tf.nn.log_softmax(self.logits), counts)
        return tf.reduce_sum(terms, -1) + self._log_orders(counts)


class DirichletMultinomial(_OfCounts):
    """`Multinomial`, with probabilities that are drawn from a Dirichlet distribution."""

    def __init__(
        self,
        total_count: TensorLike,
        concentration: TensorLike,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "DirichletMultinomial",
    ) -> None:
        self._set_up(locals(), tf.float32)
        counts = tf.convert_to_tensor(concentration, dtype_hint=tf.float32)
        self.concentration = self._checked(counts, lambda: counts > 0, "concentration must be > 0.")
        self.dtype, self.total_concentration = counts.dtype, tf.reduce_sum(self.concentration, -1)
        self.probs = self.concentration / self.total_concentration[..., None]
        self._set_count(total_count)

    def _sample_n(self, n: Tensor, seed: int | None) -> Tensor:
        counts = tf.broadcast_to(self.concentration, self._shape_of(n)[1:])
        logits = tf.math.log(tf.random.gamma([n], counts, dtype=self.dtype, seed=seed))
        return self._counts(logits, derived_seed(seed, "dirichlet_multinomial"))

    def _log_prob(self, counts: Tensor) -> Tensor:
        after, before = (
            tf.math.lbeta(self.concentration + counts),
            tf.math.lbeta(self.concentration),
        )
        return after - before + self._log_orders(counts)

    def _spread(self) -> Tensor:
        total = self.total_concentration
        return self.total_count * (self.total_count + total) / (1 + total)


@RegisterKL(Bernoulli, Bernoulli)
def _between_bernoullis(a: Bernoulli, b: Bernoulli, name: str | None = None) -> Tensor:
    return tf.subtract(a._expected_log_prob(a.probs), b._expected_log_prob(a.probs), name)


@RegisterKL(Categorical, Categorical)
def _between_categoricals(a: Categorical, b: Categorical, name: str | None = None) -> Tensor:
    gaps = tf.nn.log_softmax(a.logits) - tf.nn.log_softmax(b.logits)
    return tf.reduce_sum(tf.math.multiply_no_nan(gaps, tf.nn.softmax(a.logits)), -1, name=name)
