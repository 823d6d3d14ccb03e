"""The base of distributions, and the table of the divergences between them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import thinflow.api as tf
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, ShapeLike, TensorLike

Divergence = Callable[..., Tensor]
_DIVERGENCES: dict[tuple[type, type], Divergence] = {}


@dataclasses.dataclass(frozen=True)
class ReparameterizationType:
    """Whether gradients flow from samples to the parameters."""

    rep_type: str


FULLY_REPARAMETERIZED = ReparameterizationType("FULLY_REPARAMETERIZED")
NOT_REPARAMETERIZED = ReparameterizationType("NOT_REPARAMETERIZED")

# What a method is computed from, if a class does not define it but defines that other one.
_DERIVED: dict[str, list[tuple[str, Callable[[Tensor], Tensor]]]] = {
    "log_prob": [("prob", tf.math.log)],
    "prob": [("log_prob", tf.exp)],
    "log_cdf": [("cdf", tf.math.log)],
    "cdf": [("log_cdf", tf.exp)],
    "log_survival_function": [("cdf", lambda below: tf.math.log1p(-below))],
    "survival_function": [("cdf", lambda below: 1 - below)],
    "variance": [("stddev", tf.square)],
    "stddev": [("variance", tf.sqrt)],
}


def _statistic(label: str, summary: str) -> Callable[..., Tensor]:
    def method(self: Distribution, name: str = label) -> Tensor:
        with self._name_scope(name):
            return self._compute(label)

    method.__doc__ = summary
    return method


def _function(label: str, summary: str) -> Callable[..., Tensor]:
    def method(self: Distribution, value: TensorLike, name: str = label) -> Tensor:
        with self._name_scope(name):
            return self._compute(label, tf.convert_to_tensor(value, dtype_hint=self.dtype))

    method.__doc__ = summary
    return method


class Distribution:
    """A batch of distributions. A subclass defines `_log_prob` for `log_prob`, and so on."""

    _parameter_names: tuple[str, ...] = ()
    """Those that have the shape of the batch."""

    def __init__(
        self,
        dtype: DTypeLike,
        reparameterization_type: ReparameterizationType,
        validate_args: bool,
        allow_nan_stats: bool,
        parameters: Mapping[str, Any] | None = None,
        graph_parents: Sequence[Tensor] | None = None,
        name: str | None = None,
    ) -> None:
        self.dtype, self.reparameterization_type = dtype, reparameterization_type
        self.validate_args, self.allow_nan_stats = validate_args, allow_nan_stats
        given = (parameters or {}).items()
        self.parameters = {key: v for key, v in given if key != "self" and key[:2] != "__"}
        self._graph_parents = list(graph_parents or ())
        with tf.name_scope(name or type(self).__name__) as self.name:
            pass

    def _name_scope(self, name: str) -> tf.name_scope:
        return tf.name_scope(f"{self.name}{name}/")

    def _compute(self, label: str, *arguments: Tensor) -> Any:
        for source, derive in ((label, lambda same: same), *_DERIVED.get(label, ())):
            if (own := getattr(self, f"_{source}", None)) is not None:
                return derive(own(*arguments))
        raise NotImplementedError(f"{label} is not implemented: {type(self).__name__}")

    log_prob = _function("log_prob", "The logarithm of the density, or of the probability.")
    prob = _function("prob", "The density, or the probability.")
    log_cdf = _function("log_cdf", "The logarithm of `cdf`.")
    cdf = _function("cdf", "The probability of a sample that is at most the value.")
    log_survival_function = _function("log_survival_function", "The logarithm of `1 - cdf`.")
    survival_function = _function("survival_function", "`1 - cdf`.")
    quantile = _function("quantile", "The inverse of `cdf`.")
    entropy = _statistic("entropy", "The entropy, in nats.")
    mean = _statistic("mean", "The mean.")
    variance = _statistic("variance", "The variance of each element.")
    stddev = _statistic("stddev", "The root of `variance`.")
    covariance = _statistic("covariance", "The covariance of the elements of a vector.")
    mode = _statistic("mode", "The likeliest value.")
    batch_shape_tensor = _statistic("batch_shape_tensor", "The shape of the batch.")
    event_shape_tensor = _statistic("event_shape_tensor", "The shape of one sample.")

    def _batch_like(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._parameter_names]

    def _batch_shape_tensor(self) -> Tensor:
        return functools.reduce(tf.broadcast_dynamic_shape, map(tf.shape, self._batch_like()))

    def _batch_shape(self) -> ShapeLike:
        shapes = [each.shape for each in self._batch_like()] or [tf.TensorShape(None)]
        return functools.reduce(tf.broadcast_static_shape, shapes)

    def _event_shape_tensor(self) -> Tensor:
        return tf.constant(self.event_shape.as_list(), tf.int32)

    def _event_shape(self) -> ShapeLike:
        return [] if self._parameter_names else None

    @property
    def batch_shape(self) -> tf.TensorShape:
        return tf.TensorShape(self._batch_shape())

    @property
    def event_shape(self) -> tf.TensorShape:
        return tf.TensorShape(self._event_shape())

    def is_scalar_batch(self, name: str = "is_scalar_batch") -> Tensor:
        """Whether it is one distribution."""
        return tf.equal(tf.size(self.batch_shape_tensor()), 0, name)

    def is_scalar_event(self, name: str = "is_scalar_event") -> Tensor:
        """Whether a sample is one number."""
        return tf.equal(tf.size(self.event_shape_tensor()), 0, name)

    @classmethod
    def param_shapes(
        cls, sample_shape: TensorLike, name: str = "DistributionParamShapes"
    ) -> dict[str, Tensor]:
        """The shapes of the parameters with which one sample has this shape."""
        return dict.fromkeys(cls._parameter_names, tf.convert_to_tensor(sample_shape, name=name))

    @classmethod
    def param_static_shapes(cls, sample_shape: ShapeLike) -> dict[str, tf.TensorShape]:
        """`param_shapes` of a shape that is known."""
        return dict.fromkeys(cls._parameter_names, tf.TensorShape(sample_shape))

    def copy(self, **override_parameters_kwargs: Any) -> Self:
        """The same distribution, but for some arguments."""
        return type(self)(**self.parameters | override_parameters_kwargs)

    def sample(
        self, sample_shape: TensorLike = (), seed: int | None = None, name: str = "sample"
    ) -> Tensor:
        """Samples, whose shape is `sample_shape`, then the batch's, and then the event's."""
        with self._name_scope(name):
            shape = tf.reshape(tf.cast(sample_shape, tf.int32), [-1])
            flat = self._compute("sample_n", tf.reduce_prod(shape), seed)  # type: ignore[arg-type]
            samples = tf.reshape(flat, tf.concat([shape, tf.shape(flat)[1:]], 0))
            known = tf.TensorShape(tf.get_static_value(shape))
            return tf.ensure_shape(samples, known + self.batch_shape + self.event_shape)

    def kl_divergence(self, other: Distribution, name: str = "kl_divergence") -> Tensor:
        """The Kullback-Leibler divergence from another distribution."""
        with self._name_scope(name):
            return kl_divergence(self, other, self.allow_nan_stats)

    def cross_entropy(self, other: Distribution, name: str = "cross_entropy") -> Tensor:
        """The entropy plus the divergence."""
        with self._name_scope(name):
            return self.entropy() + self.kl_divergence(other)

    def _checked(self, value: Tensor, holds: Callable[[], Tensor], what: str) -> Tensor:
        """`value`, after a check if `validate_args` asks for those."""
        return asserted(value, holds(), what) if self.validate_args else value

    def _where_defined(self, defined: Tensor, value: Tensor, what: str) -> Tensor:
        if not self.allow_nan_stats:
            return asserted(value, defined, f"The {what} is undefined for these parameters.")
        return tf.where(defined, value, tf.cast(float("nan"), value.dtype))

    def _per_batch(self, value: TensorLike) -> Tensor:
        return tf.broadcast_to(value, self._batch_shape_tensor())

    def _with_count(self, n: Tensor) -> Tensor:
        return tf.concat([[n], self._batch_shape_tensor()], 0)

    def __repr__(self) -> str:
        shapes = f"batch_shape={self.batch_shape} event_shape={self.event_shape}"
        kind, dtype = type(self).__name__, tf.as_dtype(self.dtype).name
        return f"<tf.distributions.{kind} {self.name!r} {shapes} dtype={dtype}>"


def asserted(value: Tensor, holds: Tensor, message: str) -> Tensor:
    """`value`, which cannot be computed unless all of `holds` is true."""
    with tf.control_dependencies([tf.debugging.assert_equal(holds, True, message)]):
        return tf.identity(value)


class RegisterKL:
    """A decorator for the function `(a, b, name)` that gives the divergence of two classes."""

    def __init__(self, dist_cls_a: type, dist_cls_b: type) -> None:
        self._classes = dist_cls_a, dist_cls_b

    def __call__(self, kl_fn: Divergence) -> Divergence:
        if not callable(kl_fn):
            raise TypeError(f"kl_fn must be callable, not {kl_fn!r}.")
        if self._classes in _DIVERGENCES:
            raise ValueError(f"A divergence has already been registered for {self._classes}.")
        _DIVERGENCES[self._classes] = kl_fn
        return kl_fn


def kl_divergence(
    distribution_a: Distribution,
    distribution_b: Distribution,
    allow_nan_stats: bool = True,
    name: str | None = None,
) -> Tensor:
    """The Kullback-Leibler divergence, by the rule for the nearest classes that have one."""
    first, second = type(distribution_a).__mro__, type(distribution_b).__mro__
    known = [pair for pair in itertools.product(first, second) if pair in _DIVERGENCES]
    if not known:
        raise NotImplementedError(f"No KL is registered for {first[0]} and {second[0]}.")
    nearest = min(known, key=lambda pair: first.index(pair[0]) + second.index(pair[1]))
    with tf.name_scope("KullbackLeibler"):
        value = _DIVERGENCES[nearest](distribution_a, distribution_b, name=name)
        return value if allow_nan_stats else asserted(value, ~tf.math.is_nan(value), "A KL is NaN.")
