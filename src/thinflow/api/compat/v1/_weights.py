"""Brings the labels, predictions and weights of losses and metrics to one shape."""

from __future__ import annotations

import thinflow.api as tf
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike


def without_extra_axis(tensor: Tensor, other: Tensor, excess: int = 1) -> Tensor:
    """`tensor` without a last axis of size 1, if its rank is that of `other` plus `excess`."""
    rank, others = tensor.shape.rank, other.shape.rank
    if rank is not None and (not rank or tensor.shape.as_list()[-1] not in (1, None)):
        return tensor
    if rank is not None and others is not None:
        return tf.squeeze(tensor, [-1]) if rank == others + excess else tensor
    extra = tf.cast(tf.equal(tf.rank(tensor), tf.rank(other) + excess), tf.int32)
    return tf.reshape(tensor, tf.shape(tensor)[: tf.rank(tensor) - extra])


def aligned(labels: TensorLike, predictions: TensorLike) -> tuple[Tensor, Tensor]:
    """Both in one shape. Either may have had a last axis of size 1 more than the other."""
    labels, predictions = tf.convert_to_tensor(labels), tf.convert_to_tensor(predictions)
    labels, predictions = (
        without_extra_axis(labels, predictions),
        without_extra_axis(predictions, labels),
    )
    predictions.shape.assert_is_compatible_with(labels.shape)
    return labels, predictions


def broadcast_weights(weights: TensorLike, values: Tensor) -> Tensor:
    """Weights in the shape and dtype of `values`. They must be a scalar, or have the same rank."""
    weights = tf.cast(weights, values.dtype)
    ranks, problem = (
        (weights.shape.rank, values.shape.rank),
        "weights can not be broadcast to values.",
    )
    if ranks[0] == 0:
        return weights * tf.ones_like(values)
    if None not in ranks:
        sizes = zip(weights.shape.as_list(), values.shape.as_list(), strict=False)
        if ranks[0] != ranks[1] or any(b is not None and a not in (1, None, b) for a, b in sizes):
            raise ValueError(f"{problem} Their shapes are {weights.shape} and {values.shape}.")
        return tf.ensure_shape(tf.broadcast_to(weights, tf.shape(values)), values.shape)
    fits = tf.equal(tf.rank(weights), 0) | tf.equal(tf.rank(weights), tf.rank(values))
    with tf.control_dependencies([tf.Assert(fits, [problem, tf.shape(weights), tf.shape(values)])]):
        return tf.broadcast_to(weights, tf.shape(values))


def metric_weights(weights: TensorLike | None, values: Tensor) -> Tensor:
    """`broadcast_weights`, for weights that may have a last axis more or less, or be `None`."""
    if weights is None:
        return tf.ones_like(values)
    weights = without_extra_axis(tf.convert_to_tensor(weights), values)
    if weights.shape.rank != 0 and None in (weights.shape.rank, values.shape.rank):
        lacks = tf.equal(tf.rank(weights) + 1, tf.rank(values))
        ones = tf.ones([tf.cast(lacks, tf.int32)], tf.int32)
        weights = tf.reshape(weights, tf.concat([tf.shape(weights), ones], 0))
    elif weights.shape.rank and weights.shape.rank + 1 == values.shape.rank:
        weights = weights[..., None]
    return broadcast_weights(weights, values)
