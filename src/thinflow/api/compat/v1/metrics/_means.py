"""Streaming metrics that are means of something."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import thinflow.api as tf
from thinflow.api.compat.v1._weights import aligned, metric_weights, without_extra_axis
from thinflow.api.compat.v1.metrics._streaming import Keys, Metric, ratio, scope_of, streamed
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike

Weights: TypeAlias = "TensorLike | None"


def _mean(
    values: TensorLike,
    weights: Weights,
    collections: tuple[Keys, Keys],
    finish: Callable[[Tensor], Tensor] = lambda mean: mean,
) -> Metric:
    values = tf.cast(values, tf.float32)
    weights = metric_weights(weights, values)
    sums = {"total": tf.reduce_sum(values * weights), "count": tf.reduce_sum(weights)}
    return streamed(sums, lambda total, count: finish(ratio(total, count)), *collections)


def mean(
    values: TensorLike,
    weights: Weights = None,
    metrics_collections: Keys = None,
    updates_collections: Keys = None,
    name: str | None = None,
) -> Metric:
    """The weighted mean of all elements."""
    with scope_of(name, "mean"):
        return _mean(values, weights, (metrics_collections, updates_collections))


def mean_tensor(
    values: TensorLike,
    weights: Weights = None,
    metrics_collections: Keys = None,
    updates_collections: Keys = None,
    name: str | None = None,
) -> Metric:
    """The weighted mean of each element, over the batches."""
    with scope_of(name, "mean"):
        values = tf.cast(values, tf.float32)
        weights = metric_weights(weights, values)
        sums = {"total_tensor": values * weights, "count_tensor": weights}
        return streamed(sums, ratio, metrics_collections, updates_collections)


def percentage_below(
    values: TensorLike,
    threshold: TensorLike,
    weights: Weights = None,
    metrics_collections: Keys = None,
    updates_collections: Keys = None,
    name: str | None = None,
) -> Metric:
    """The share of the values that are below a threshold."""
    name = name or "percentage_below_threshold"
    return mean(tf.less(values, threshold), weights, metrics_collections, updates_collections, name)


def _of_pairs(
    label: str,
    measure: Callable[[Tensor, Tensor], Tensor],
    summary: str,
    finish: Callable[[Tensor], Tensor] = lambda mean: mean,
) -> Callable[..., Metric]:
    def metric(
        labels: TensorLike,
        predictions: TensorLike,
        weights: Weights = None,
        metrics_collections: Keys = None,
        updates_collections: Keys = None,
        name: str | None = None,
    ) -> Metric:
        with scope_of(name or label, label):
            values = measure(*aligned(labels, predictions))
            return _mean(values, weights, (metrics_collections, updates_collections), finish)

    metric.__name__, metric.__doc__ = label, summary
    return metric


def _agree(labels: Tensor, predictions: Tensor) -> Tensor:
    return tf.equal(tf.cast(predictions, labels.dtype), labels)


accuracy = _of_pairs("accuracy", _agree, "The share of the predictions that equal their labels.")
mean_absolute_error = _of_pairs(
    "mean_absolute_error",
    lambda wanted, found: tf.abs(found - wanted),
    "The mean size of an error.",
)
mean_squared_error = _of_pairs(
    "mean_squared_error", tf.math.squared_difference, "The mean square of an error."
)
root_mean_squared_error = _of_pairs(
    "root_mean_squared_error", tf.math.squared_difference, "The root of the mean square.", tf.sqrt
)


def mean_cosine_distance(
    labels: TensorLike,
    predictions: TensorLike,
    dim: int,
    weights: Weights = None,
    metrics_collections: Keys = None,
    updates_collections: Keys = None,
    name: str | None = None,
) -> Metric:
    """One minus the mean product of unit vectors that lie along an axis."""
    with scope_of(name or "mean_cosine_distance", "mean_cosine_distance"):
        cosines = tf.reduce_sum(tf.multiply(*aligned(labels, predictions)), dim, keepdims=True)
        return _mean(cosines, weights, (metrics_collections, updates_collections), lambda c: 1 - c)


def mean_relative_error(
    labels: TensorLike,
    predictions: TensorLike,
    normalizer: TensorLike,
    weights: Weights = None,
    metrics_collections: Keys = None,
    updates_collections: Keys = None,
    name: str | None = None,
) -> Metric:
    """The mean size of an error over `normalizer`. Where that is zero, so is the error."""
    with scope_of(name or "mean_relative_error", "mean_relative_error"):
        errors = tf.abs(tf.subtract(*aligned(labels, predictions)))
        relative = tf.math.divide_no_nan(*aligned(errors, normalizer))
        return _mean(relative, weights, (metrics_collections, updates_collections))


def _flat_classes(
    labels: TensorLike, predictions: TensorLike, weights: Weights, dtype: tf.DType
) -> list[Tensor]:
    labels, predictions = (tf.cast(each, tf.int64) for each in (labels, predictions))
    weights = tf.cast(1 if weights is None else weights, dtype)
    flat = [tf.reshape(each, [-1]) for each in (labels, predictions)]
    flat[0].shape.assert_is_compatible_with(flat[1].shape)
    weights = without_extra_axis(weights, labels)
    return [*flat, tf.broadcast_to(tf.reshape(weights, [-1]), tf.shape(flat[0]))]


def mean_per_class_accuracy(
    labels: TensorLike,
    predictions: TensorLike,
    num_classes: int,
    weights: Weights = None,
    metrics_collections: Keys = None,
    updates_collections: Keys = None,
    name: str | None = None,
) -> Metric:
    """The mean of the accuracies of the classes. The update gives each class's own."""
    with scope_of(name, "mean_accuracy"):
        labels, predictions, weights = _flat_classes(labels, predictions, weights, tf.float32)
        right = weights * tf.cast(tf.equal(labels, predictions), tf.float32)
        sums = {
            key: tf.scatter_nd(labels[:, None], values, [num_classes])
            for key, values in (("total", weights), ("count", right))
        }
        each, update = streamed(sums, lambda all, hit: ratio(hit, all), None, updates_collections)
        value = tf.reduce_mean(each, name="mean_accuracy")
    tf.compat.v1.add_to_collections(metrics_collections or (), value)
    return value, update


def mean_iou(
    labels: TensorLike,
    predictions: TensorLike,
    num_classes: int,
    weights: Weights = None,
    metrics_collections: Keys = None,
    updates_collections: Keys = None,
    name: str | None = None,
) -> Metric:
    """The mean intersection over union of the classes seen. The update is the confusion matrix."""
    with scope_of(name, "mean_iou"):
        labels, predictions, weights = _flat_classes(labels, predictions, weights, tf.float64)
        batch = tf.scatter_nd(tf.stack([labels, predictions], 1), weights, [num_classes] * 2)
        sums = {"total_confusion_matrix": batch}
        matrix, update = streamed(sums, lambda total: total, None, updates_collections)
        both = tf.linalg.diag_part(matrix)
        union = tf.reduce_sum(matrix, 0) + tf.reduce_sum(matrix, 1) - both
        seen = tf.math.count_nonzero(union, dtype=tf.float64)
        value = tf.cast(ratio(tf.reduce_sum(ratio(both, union)), seen), tf.float32, "mean_iou")
    tf.compat.v1.add_to_collections(metrics_collections or (), value)
    return value, update
