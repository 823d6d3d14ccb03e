"""Streaming metrics of the best `k` predictions, for examples that have a set of labels."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeAlias

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import require_graph
from thinflow.api.compat.v1._operations import convert_to_tensor_or_sparse_tensor
from thinflow.api.compat.v1._weights import broadcast_weights
from thinflow.api.compat.v1.metrics._means import Weights
from thinflow.api.compat.v1.metrics._streaming import Keys, Metric, ratio, streamed
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike

Labels: TypeAlias = "TensorLike | tf.SparseTensor"


def _named(label: str, k: int | None, class_id: int | None) -> str:
    return f"{label}_at_{'k' if k is None else k}" + (
        "" if class_id is None else f"_class{class_id}"
    )


@contextlib.contextmanager
def _scope(name: str | None, label: str, k: int | None, class_id: int | None) -> Iterator[None]:
    require_graph(f"tf.metrics.{label}_at_k")
    with tf.name_scope(name or _named(label, k, class_id)):
        yield


def _label_rows(labels: Labels, predicted: Tensor) -> tuple[Tensor, Tensor]:
    """A row of labels for each row of predictions, and which places in it hold one."""
    labels = convert_to_tensor_or_sparse_tensor(labels)
    if isinstance(labels, tf.SparseTensor):
        present = tf.sparse.to_dense(labels.with_values(tf.ones_like(labels.values, tf.bool)))
        labels = tf.sparse.to_dense(labels)
    else:
        present = tf.ones_like(labels, tf.bool)
    outer = tf.shape(predicted)[:-1]
    shape = tf.concat([outer, [tf.size(labels) // tf.maximum(tf.reduce_prod(outer), 1)]], 0)
    return tf.reshape(tf.cast(labels, tf.int64), shape), tf.reshape(present, shape)


def _among(items: Tensor, others: Tensor, counted: Tensor) -> Tensor:
    """For each item, whether one of the others that are counted equals it."""
    return tf.reduce_any(
        tf.equal(items[..., None], others[..., None, :]) & counted[..., None, :], -1
    )


def _first_of_kind(items: Tensor, present: Tensor) -> Tensor:
    places = tf.range(tf.shape(items)[-1])
    equal = tf.equal(items[..., None], items[..., None, :]) & present[..., None, :]
    return present & ~tf.reduce_any(equal & (places < places[:, None]), -1)


def _count(flags: Tensor) -> Tensor:
    return tf.reduce_sum(tf.cast(flags, tf.float64), -1)


def _weighted_sum(values: Tensor, weights: Weights) -> Tensor:
    return tf.reduce_sum(values if weights is None else values * broadcast_weights(weights, values))


def _of_top_k(label: str, misses: str) -> tuple[Callable[..., Metric], Callable[..., Metric]]:
    def at_top_k(
        labels: Labels,
        predictions_idx: TensorLike,
        k: int | None = None,
        class_id: int | None = None,
        weights: Weights = None,
        metrics_collections: Keys = None,
        updates_collections: Keys = None,
        name: str | None = None,
    ) -> Metric:
        with _scope(name, label, k, class_id):
            predicted = tf.cast(predictions_idx, tf.int64)
            wanted, present = _label_rows(labels, predicted)
            said = _first_of_kind(predicted, tf.ones_like(predicted, tf.bool))
            present = _first_of_kind(wanted, present)
            if class_id is not None:
                said &= tf.equal(predicted, class_id)
                present &= tf.equal(wanted, class_id)
            hits = _count(said & _among(predicted, wanted, present))
            missed = _count(said if label == "precision" else present) - hits
            sums = {
                _named("true_positive", k, class_id): _weighted_sum(hits, weights),
                _named(misses, k, class_id): _weighted_sum(missed, weights),
            }
            collections = metrics_collections, updates_collections
            return streamed(sums, lambda hit, miss: hit / (hit + miss), *collections)

    def at_k(
        labels: Labels,
        predictions: TensorLike,
        k: int,
        class_id: int | None = None,
        weights: Weights = None,
        metrics_collections: Keys = None,
        updates_collections: Keys = None,
        name: str | None = None,
    ) -> Metric:
        options = k, class_id, weights, metrics_collections, updates_collections, name
        return at_top_k(labels, tf.math.top_k(predictions, k)[1], *options)

    at_top_k.__doc__ = f"The {label} of some predicted classes, or only that of `class_id`."
    at_k.__doc__ = f"The {label} of the `k` classes with the highest scores."
    return at_top_k, at_k


precision_at_top_k, precision_at_k = _of_top_k("precision", "false_positive")
recall_at_top_k, recall_at_k = _of_top_k("recall", "false_negative")


def average_precision_at_k(
    labels: Labels,
    predictions: TensorLike,
    k: int,
    weights: Weights = None,
    metrics_collections: Keys = None,
    updates_collections: Keys = None,
    name: str | None = None,
) -> Metric:
    """The mean over examples of the mean precision at each right one of the best `k` classes."""
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}.")
    with _scope(name, "average_precision", k, None):
        predicted = tf.cast(tf.math.top_k(predictions, k)[1], tf.int64)
        wanted, present = _label_rows(labels, predicted)
        known = (wanted >= 0) & (wanted < tf.shape(predictions, tf.int64)[-1])
        if hasattr(labels, "dense_shape"):
            # In a sparse set, the classes that do not exist count as one that is never found.
            relevant = _first_of_kind(tf.where(known, wanted, -1), present)
        else:
            relevant = known
        right = tf.cast(_among(predicted, wanted, present), tf.float64)
        precisions = tf.cumsum(right, -1) / tf.range(1, k + 1, dtype=tf.float64)
        averages = tf.reduce_sum(precisions * right, -1) / tf.minimum(_count(relevant), k)
        sums = {"max": tf.ones_like(averages), "total": averages}
        sums = {key: _weighted_sum(values, weights) for key, values in sums.items()}
        collections = metrics_collections, updates_collections
        return streamed(sums, lambda most, total: ratio(total, most), *collections)
