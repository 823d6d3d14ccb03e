"""Losses computed from logits, and their scaling over replicas."""

from __future__ import annotations

import math
from typing import Any

from thinflow import api as tf
from thinflow.api.nn._activations import swap_with_last
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike


def widened(x: Any) -> Any:
    """`x`, in float32 if it has only 16 bits."""
    return tf.cast(x, dtypes.float32) if x.dtype in (dtypes.float16, dtypes.bfloat16) else x


def _rows(x: Any) -> Any:
    if x.shape.rank == 2:
        return x
    shape = tf.shape(x)
    return tf.reshape(x, [tf.reduce_prod(shape[:-1]), shape[-1]])


def _alike(labels: TensorLike, logits: TensorLike) -> tuple[Any, Any]:
    if labels is None or logits is None:
        raise ValueError("Both `labels` and `logits` must be given.")
    logits = convert_to_tensor(logits)
    labels = convert_to_tensor(labels, dtype_hint=logits.dtype)
    if not labels.shape.is_compatible_with(logits.shape):
        raise ValueError(
            f"`logits` and `labels` must have the same shape, received "
            f"({logits.shape} vs {labels.shape})."
        )
    return labels, logits


def softmax_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, axis: int = -1, name: str | None = None
) -> Tensor:
    """The cross entropy between the distributions `labels` and softmax(`logits`) along `axis`."""
    logits = convert_to_tensor(logits)
    wide = widened(logits)
    labels = tf.cast(labels, wide.dtype)
    if axis != -1:
        wide, labels = swap_with_last(wide, axis), swap_with_last(labels, axis)
    loss, _ = raw.SoftmaxCrossEntropyWithLogits(_rows(wide), _rows(labels), name=name)
    if wide.shape.rank != 2:
        loss = tf.reshape(loss, tf.shape(wide)[:-1])
    if axis != -1 and (rank := logits.shape.rank) and axis % rank < rank - 2:
        # The swap left the former last axis in the place of the classes.
        kept = [index for index in range(rank - 1) if index != axis % rank]
        loss = tf.transpose(loss, [*kept, axis % rank])
    return tf.cast(loss, logits.dtype)


def sparse_softmax_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, name: str | None = None
) -> Tensor:
    """The negative logarithm of the probability that softmax(`logits`) gives each label."""
    labels, logits = convert_to_tensor(labels), convert_to_tensor(logits)
    if logits.shape.rank == 0:
        raise ValueError("`logits` cannot be a scalar; its last axis holds the classes.")
    if logits.shape and not labels.shape.is_compatible_with(logits.shape[:-1]):
        raise ValueError(
            "`labels.shape` must equal `logits.shape` except for the last dimension. "
            f"Received: labels.shape={labels.shape} and logits.shape={logits.shape}"
        )
    flat = logits.shape.rank == 2
    loss, _ = raw.SparseSoftmaxCrossEntropyWithLogits(
        _rows(widened(logits)), labels if flat else tf.reshape(labels, [-1]), name=name
    )
    return tf.cast(loss if flat else tf.reshape(loss, tf.shape(labels)), logits.dtype)


@overloadable(Role.BINARY)
def sigmoid_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    """The cross entropy between each of `labels` and the probability sigmoid(`logits`)."""
    labels, logits = _alike(labels, logits)
    # Selecting, unlike relu and abs, has the right gradient where a logit is exactly 0.
    positive = logits >= 0
    hinge = tf.where(positive, logits, tf.zeros((), logits.dtype)) - logits * labels
    return raw.AddV2(hinge, raw.Log1p(raw.Exp(tf.where(positive, -logits, logits))), name=name)


def weighted_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, pos_weight: Any, name: str | None = None
) -> Tensor:
    """`sigmoid_cross_entropy_with_logits` with errors on positive labels scaled by `pos_weight`."""
    labels, logits = _alike(labels, logits)
    weight = 1 + (pos_weight - 1) * labels
    return raw.AddV2((1 - labels) * logits, weight * raw.Softplus(-logits), name=name)


def log_poisson_loss(
    targets: TensorLike,
    log_input: TensorLike,
    compute_full_loss: bool = False,
    name: str | None = None,
) -> Tensor:
    """The negative log-likelihood of counts; the full loss adds Stirling's log(targets!)."""
    targets, log_input = _alike(targets, log_input)
    loss = raw.Sub(raw.Exp(log_input), log_input * targets, name=name)
    if not compute_full_loss:
        return loss
    small = (targets >= 0) & (targets <= 1)
    counts = raw.SelectV2(small, 1, targets)  # The logarithm of 0 would spoil the gradient.
    stirling = counts * raw.Log(counts) - counts + 0.5 * raw.Log(2 * math.pi * counts)
    return loss + raw.SelectV2(small, 0, stirling)


def l2_loss(t: TensorLike, name: str | None = None) -> Tensor:
    """Half the sum of the squares."""
    return raw.L2Loss(t, name=name)


def _replica_count() -> int:
    if tf.distribute.has_strategy() and tf.distribute.in_cross_replica_context():
        raise RuntimeError("A loss is scaled in a replica, so call this inside `strategy.run`.")
    return tf.distribute.get_strategy().num_replicas_in_sync


def compute_average_loss(
    per_example_loss: TensorLike,
    sample_weight: TensorLike | None = None,
    global_batch_size: TensorLike | None = None,
) -> Tensor:
    """The weighted sum of one replica's losses, over the size of the batch of all replicas."""
    losses = convert_to_tensor(per_example_loss)
    dtype = losses.dtype
    if global_batch_size is None:
        global_batch_size = tf.shape(losses)[0] * _replica_count()
    if sample_weight is not None:
        losses, weights = tf.cast(losses, "float32"), tf.cast(sample_weight, "float32")
        if weights.shape.rank and losses.shape.rank is not None:
            if weights.shape.rank == losses.shape.rank + 1:
                weights = tf.squeeze(weights, -1)
            elif weights.shape.rank == losses.shape.rank - 1:
                weights = weights[..., None]
        losses = tf.cast(losses * weights, dtype)
    size = convert_to_tensor(global_batch_size)
    tf.debugging.assert_scalar(size, message="global_batch_size must be scalar.")
    tf.debugging.assert_integer(size, message="global_batch_size must be an integer.")
    tf.debugging.assert_non_negative(size, message="global_batch_size must be non-negative.")
    return raw.DivNoNan(tf.reduce_sum(losses), tf.cast(size, dtype))


def scale_regularization_loss(regularization_loss: TensorLike) -> Tensor:
    """The sum of the losses over the number of replicas, each of which will add it."""
    return tf.reduce_sum(regularization_loss) / _replica_count()
