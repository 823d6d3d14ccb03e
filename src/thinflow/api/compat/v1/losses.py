"""`tf.compat.v1.losses`: weighted losses, which add themselves to a collection."""

from __future__ import annotations

from collections.abc import Callable

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import GraphKeys, add_to_collection, get_collection
from thinflow.api.compat.v1._inheriting import either
from thinflow.api.compat.v1._weights import broadcast_weights, without_extra_axis
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike


class Reduction:
    """How weighted losses become one number."""

    NONE = "none"
    SUM = "weighted_sum"
    MEAN = "weighted_mean"
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"

    @classmethod
    def all(cls) -> tuple[str, ...]:
        """The reductions."""
        return tuple(value for name, value in vars(Reduction).items() if name.isupper())

    @classmethod
    def validate(cls, key: str) -> None:
        """Raises unless it is a reduction."""
        if key not in cls.all():
            raise ValueError(f"There is no reduction {key!r}. There are {cls.all()}.")


_USUAL = Reduction.SUM_BY_NONZERO_WEIGHTS
_COUNTS: dict[str, Callable[[Tensor], Tensor]] = {
    Reduction.MEAN: lambda weights: weights,
    Reduction.SUM_OVER_BATCH_SIZE: tf.ones_like,
    _USUAL: lambda weights: tf.cast(tf.not_equal(weights, 0.0), tf.float32),
}


def add_loss(loss: Tensor, loss_collection: str | None = GraphKeys.LOSSES) -> None:
    """Makes a loss part of `get_total_loss`."""
    if loss_collection and not tf.executing_eagerly():
        add_to_collection(loss_collection, loss)


def compute_weighted_loss(
    losses: TensorLike,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """The losses times their weights, reduced. The functions below take these options too."""
    Reduction.validate(reduction)
    with tf.name_scope(scope or "weighted_loss"):
        losses = tf.convert_to_tensor(losses)
        wide = tf.cast(losses, tf.float32)
        weights = broadcast_weights(weights, wide)
        loss = tf.multiply(wide, weights)
        if reduction != Reduction.NONE:
            loss = tf.reduce_sum(loss)
        if reduction in _COUNTS:
            count = tf.reduce_sum(_COUNTS[reduction](weights), name="num_present")
            loss = tf.math.divide_no_nan(loss, count, name="value")
        loss = tf.cast(loss, losses.dtype)
    add_loss(loss, loss_collection)
    return loss


def _alike(
    labels: TensorLike, predictions: TensorLike, dtype: tf.DType = tf.float32
) -> list[Tensor]:
    if labels is None or predictions is None:
        raise ValueError("A loss needs both labels and predictions.")
    pair = [tf.cast(labels, dtype), tf.cast(predictions, dtype)]
    pair[1].shape.assert_is_compatible_with(pair[0].shape)
    return pair


def _of_errors(label: str, measure: Callable[..., Tensor], summary: str) -> Callable[..., Tensor]:
    def loss(
        labels: TensorLike,
        predictions: TensorLike,
        weights: TensorLike = 1.0,
        scope: str | None = None,
        loss_collection: str | None = GraphKeys.LOSSES,
        reduction: str = _USUAL,
    ) -> Tensor:
        with tf.name_scope(scope or label) as scope:
            losses = measure(*_alike(labels, predictions))
            return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)

    loss.__name__, loss.__doc__ = label, summary
    return loss


absolute_difference = _of_errors(
    "absolute_difference", lambda wanted, found: tf.abs(found - wanted), "The absolute error."
)
mean_squared_error = _of_errors(
    "mean_squared_error", tf.math.squared_difference, "The squared error."
)


def cosine_distance(
    labels: TensorLike,
    predictions: TensorLike,
    axis: int | None = None,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = _USUAL,
    dim: int | None = None,
) -> Tensor:
    """One minus the product of unit vectors that lie along an axis."""
    if (axis := either(axis=axis, dim=dim)) is None:
        raise ValueError("cosine_distance needs an axis.")
    with tf.name_scope(scope or "cosine_distance_loss") as scope:
        losses = 1 - tf.reduce_sum(tf.multiply(*_alike(labels, predictions)), axis, keepdims=True)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def hinge_loss(
    labels: TensorLike,
    logits: TensorLike,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """How far each logit falls short of a margin of one, for labels that are 0 or 1."""
    with tf.name_scope(scope or "hinge_loss") as scope:
        wanted, found = _alike(labels, logits)
        losses = tf.nn.relu(1 - (2 * wanted - 1) * found)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def huber_loss(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike = 1.0,
    delta: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """Half the squared error up to `delta`, and linear beyond."""
    with tf.name_scope(scope or "huber_loss") as scope:
        error = tf.abs(tf.subtract(*_alike(labels, predictions)))
        near = tf.minimum(error, delta)
        losses = 0.5 * near * near + delta * (error - near)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def log_loss(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike = 1.0,
    epsilon: float = 1e-7,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """The cross entropy of probabilities of independent classes."""
    with tf.name_scope(scope or "log_loss") as scope:
        wanted, found = _alike(labels, predictions)
        yes, no = tf.math.log(found + epsilon), tf.math.log(1 - found + epsilon)
        losses = -wanted * yes - (1 - wanted) * no
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def mean_pairwise_squared_error(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
) -> Tensor:
    """The sum over examples of the mean squared difference between the errors of two elements."""
    with tf.name_scope(scope or "mean_pairwise_squared_error"):
        errors, weights = tf.subtract(*_alike(labels, predictions)), tf.cast(weights, tf.float32)
        present = _COUNTS[_USUAL](broadcast_weights(weights, errors))
        squares, total, count = (
            tf.reduce_sum(each, tf.range(1, tf.rank(errors)), keepdims=True)
            for each in (errors * errors, errors, present)
        )
        spread = squares - tf.math.divide_no_nan(total * total, count)
        losses = 2 * tf.math.divide_no_nan(spread, tf.maximum(count - 1, 0))
        loss = tf.reduce_sum(losses * weights, name="value")
    add_loss(loss, loss_collection)
    return loss


def sigmoid_cross_entropy(
    multi_class_labels: TensorLike,
    logits: TensorLike,
    weights: TensorLike = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """The cross entropy of independent classes."""
    with tf.name_scope(scope or "sigmoid_cross_entropy_loss") as scope:
        labels, logits = _alike(multi_class_labels, logits, tf.convert_to_tensor(logits).dtype)
        if label_smoothing:
            labels = labels * (1 - label_smoothing) + label_smoothing / 2
        losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits, name="xentropy")
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def softmax_cross_entropy(
    onehot_labels: TensorLike,
    logits: TensorLike,
    weights: TensorLike = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """The cross entropy with distributions over the classes."""
    with tf.name_scope(scope or "softmax_cross_entropy_loss") as scope:
        labels, logits = _alike(onehot_labels, logits, tf.convert_to_tensor(logits).dtype)
        if label_smoothing:
            classes = tf.cast(tf.shape(labels)[-1], labels.dtype)
            labels = labels * (1 - label_smoothing) + label_smoothing / classes
        labels = tf.stop_gradient(labels)
        losses = tf.nn.softmax_cross_entropy_with_logits(labels, logits, name="xentropy")
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def sparse_softmax_cross_entropy(
    labels: TensorLike,
    logits: TensorLike,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """The cross entropy with the numbers of the right classes."""
    with tf.name_scope(scope or "sparse_softmax_cross_entropy_loss") as scope:
        logits = tf.convert_to_tensor(logits)
        labels = without_extra_axis(tf.convert_to_tensor(labels), logits, 0)
        weights = without_extra_axis(tf.convert_to_tensor(weights), labels)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits, name="xentropy")
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def get_losses(scope: str | None = None, loss_collection: str = GraphKeys.LOSSES) -> list[Tensor]:
    """The losses that have been added."""
    return get_collection(loss_collection, scope)


def get_regularization_losses(scope: str | None = None) -> list[Tensor]:
    """What the regularizers of variables gave."""
    return get_collection(GraphKeys.REGULARIZATION_LOSSES, scope)


def get_regularization_loss(
    scope: str | None = None, name: str = "total_regularization_loss"
) -> Tensor:
    """The sum of `get_regularization_losses`."""
    losses = get_regularization_losses(scope)
    return tf.add_n(list(map(tf.convert_to_tensor, losses)), name) if losses else tf.constant(0.0)


def get_total_loss(
    add_regularization_losses: bool = True, name: str = "total_loss", scope: str | None = None
) -> Tensor:
    """The sum of all losses."""
    extra = get_regularization_losses(scope) if add_regularization_losses else []
    return tf.add_n(list(map(tf.convert_to_tensor, get_losses(scope) + extra)), name)
