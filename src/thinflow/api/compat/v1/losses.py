"""`tf.compat.v1.losses`: weighted losses, which add themselves to a collection."""

from __future__ import annotations

from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import GraphKeys, add_to_collection, get_collection


class Reduction:
    """How weighted losses become one number."""

    NONE = "none"
    SUM = "weighted_sum"
    MEAN = "weighted_mean"
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"


def add_loss(loss: Any, loss_collection: str | None = GraphKeys.LOSSES) -> None:
    """Makes a loss part of `get_total_loss`."""
    if loss_collection and not tf.executing_eagerly():
        add_to_collection(loss_collection, loss)


def compute_weighted_loss(
    losses: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Any:
    """The losses times their weights, reduced. The functions below take these options too."""
    with tf.name_scope(scope or "weighted_loss"):
        losses = tf.convert_to_tensor(losses)
        weights = tf.cast(weights, losses.dtype) * tf.ones_like(losses)
        loss = losses * weights
        counted = {
            Reduction.MEAN: lambda: weights,
            Reduction.SUM_OVER_BATCH_SIZE: lambda: tf.ones_like(losses),
            Reduction.SUM_BY_NONZERO_WEIGHTS: lambda: tf.abs(tf.sign(weights)),
        }
        if reduction in counted:
            loss = tf.math.divide_no_nan(tf.reduce_sum(loss), tf.reduce_sum(counted[reduction]()))
        elif reduction == Reduction.SUM:
            loss = tf.reduce_sum(loss)
        elif reduction != Reduction.NONE:
            raise ValueError(f"There is no reduction {reduction!r}.")
    add_loss(loss, loss_collection)
    return loss


def _errors(labels: Any, predictions: Any) -> Any:
    labels, predictions = tf.cast(labels, "float32"), tf.cast(predictions, "float32")
    predictions.shape.assert_is_compatible_with(labels.shape)
    return predictions - labels


def absolute_difference(labels: Any, predictions: Any, *args: Any, **options: Any) -> Any:
    """The absolute error."""
    return compute_weighted_loss(tf.abs(_errors(labels, predictions)), *args, **options)


def mean_squared_error(labels: Any, predictions: Any, *args: Any, **options: Any) -> Any:
    """The squared error."""
    return compute_weighted_loss(tf.square(_errors(labels, predictions)), *args, **options)


def huber_loss(
    labels: Any, predictions: Any, weights: Any = 1.0, delta: Any = 1.0, *args: Any, **options: Any
) -> Any:
    """Half the squared error up to `delta`, and linear beyond."""
    error = tf.abs(_errors(labels, predictions))
    near = tf.minimum(error, delta)
    return compute_weighted_loss(
        0.5 * near * near + delta * (error - near), weights, *args, **options
    )


def sigmoid_cross_entropy(
    multi_class_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    *args: Any,
    **options: Any,
) -> Any:
    """The cross entropy of independent classes."""
    logits = tf.convert_to_tensor(logits)
    labels = tf.cast(multi_class_labels, logits.dtype) * (1 - label_smoothing) + label_smoothing / 2
    losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)
    return compute_weighted_loss(losses, weights, *args, **options)


def softmax_cross_entropy(
    onehot_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    *args: Any,
    **options: Any,
) -> Any:
    """The cross entropy with distributions over the classes."""
    logits = tf.convert_to_tensor(logits)
    labels = tf.cast(onehot_labels, logits.dtype) * (1 - label_smoothing)
    labels += label_smoothing / tf.cast(tf.shape(labels)[-1], logits.dtype)
    losses = tf.nn.softmax_cross_entropy_with_logits(tf.stop_gradient(labels), logits)
    return compute_weighted_loss(losses, weights, *args, **options)


def sparse_softmax_cross_entropy(labels: Any, logits: Any, *args: Any, **options: Any) -> Any:
    """The cross entropy with the numbers of the right classes."""
    labels, logits = tf.convert_to_tensor(labels), tf.convert_to_tensor(logits)
    if labels.shape.rank is not None and labels.shape.rank == logits.shape.rank:
        labels = tf.squeeze(labels, -1)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    return compute_weighted_loss(losses, *args, **options)


def get_losses(scope: str | None = None, loss_collection: str = GraphKeys.LOSSES) -> list[Any]:
    """The losses that have been added."""
    return get_collection(loss_collection, scope)


def get_regularization_losses(scope: str | None = None) -> list[Any]:
    """What the regularizers of variables gave."""
    return get_collection(GraphKeys.REGULARIZATION_LOSSES, scope)


def get_regularization_loss(scope: Any = None, name: str = "total_regularization_loss") -> Any:
    """The sum of `get_regularization_losses`."""
    return tf.add_n(get_regularization_losses(scope) or [tf.constant(0.0)], name=name)


def get_total_loss(
    add_regularization_losses: bool = True, name: str = "total_loss", scope: str | None = None
) -> Any:
    """The sum of all losses."""
    extra = get_regularization_losses(scope) if add_regularization_losses else []
    return tf.add_n(get_losses(scope) + extra, name=name)
