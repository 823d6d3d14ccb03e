"""Looking up rows of an embedding, and the losses that train one on a sample of the classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from thinflow import api as tf
from thinflow.api.nn._losses import (
    sigmoid_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits,
    widened,
)
from thinflow.core.convert import convert_to_tensor
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.common.elementwise import vanishing_power
from thinflow.ops.random import seeds

if TYPE_CHECKING:
    from thinflow.composite.sparse import SparseTensor


@overloadable(Role.EMBEDDING_LOOKUP)
def embedding_lookup(
    params: TensorLike, ids: TensorLike, max_norm: TensorLike | None = None, name: str | None = None
) -> Tensor:
    """The rows `ids` of `params`, or of its consecutive shards, at most `max_norm` long."""
    if params is None or (isinstance(params, list | tuple) and not params):
        raise ValueError("embedding_lookup needs at least one tensor in `params`.")
    ids = convert_to_tensor(ids)
    shards = list(params) if isinstance(params, list) else [params]
    rows = tf.gather(shards[0], ids, name=name) if len(shards) == 1 else _from_shards(shards, ids)
    if max_norm is None:
        return rows
    if rows.shape.rank is None or ids.shape.rank is None:
        return tf.clip_by_norm(rows, max_norm, tf.range(tf.rank(ids), tf.rank(rows)))
    return tf.clip_by_norm(rows, max_norm, list(range(ids.shape.rank, rows.shape.rank)))


def _from_shards(shards: list[Any], ids: TensorLike) -> Tensor:
    """Gathers from each shard by itself, so that the gradients stay sparse."""
    flat = tf.cast(tf.reshape(ids, [-1]), "int32")
    starts = tf.cumsum([tf.shape(shard)[0] for shard in shards], exclusive=True)
    owners = tf.searchsorted(starts[1:], flat, side="right")
    own_ids = tf.dynamic_partition(flat - tf.gather(starts, owners), owners, len(shards))
    places = tf.dynamic_partition(tf.range(tf.size(flat)), owners, len(shards))
    rows = tf.dynamic_stitch(places, list(map(tf.gather, shards, own_ids)))
    return tf.reshape(rows, tf.concat([tf.shape(ids), tf.shape(shards[0])[1:]], 0))


def compute_accidental_hits(
    true_classes: Any,
    sampled_candidates: Any,
    num_true: int,
    seed: Any = None,
    name: str | None = None,
) -> Any:
    """The rows and positions where a candidate is a true class, and weights that mask them."""
    inputs = [convert_to_tensor(ids, "int64") for ids in (true_classes, sampled_candidates)]
    return seeds.call_seeded(raw.ComputeAccidentalHits, inputs, seed, name, num_true=num_true)


def _sampled_logits(
    weights: TensorLike,
    biases: TensorLike,
    labels: Tensor,
    inputs: TensorLike,
    sampled_values: Sequence[Tensor],
    remove_hits: bool,
) -> tuple[Any, Any]:
    """Logits and target probabilities: first the true classes, then the sampled ones."""
    sampled, true_counts, sampled_counts = map(tf.stop_gradient, sampled_values)
    inputs, sampled = convert_to_tensor(inputs), tf.cast(sampled, "int64")

    def corrected_bias(ids: TensorLike, counts: TensorLike) -> Tensor:
        bias = tf.cast(embedding_lookup(biases, ids), inputs.dtype)
        return bias - raw.Log(tf.cast(counts, inputs.dtype))

    true_rows = tf.cast(embedding_lookup(weights, labels), inputs.dtype)
    true = tf.reduce_sum(inputs[:, None] * true_rows, -1) + corrected_bias(labels, true_counts)
    sampled_rows = tf.cast(embedding_lookup(weights, sampled), inputs.dtype)
    false = raw.MatMul(inputs, sampled_rows, transpose_b=True)
    false += corrected_bias(sampled, sampled_counts)
    if remove_hits:
        hits = tf.reduce_any(raw.Equal(labels[:, :, None], sampled), 1)
        false = tf.where(hits, tf.constant(inputs.dtype.min, inputs.dtype), false)
    share = tf.ones_like(true) / tf.cast(tf.shape(true)[1], true.dtype)
    return tf.concat([share, tf.zeros_like(false)], 1), tf.concat([true, false], 1)


def nce_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    name: str = "nce_loss",
) -> Tensor:
    """The noise-contrastive loss of each example: telling its classes from sampled ones."""
    labels = tf.cast(labels, "int64")
    sampled_values = sampled_values or tf.random.log_uniform_candidate_sampler(
        labels, num_true, num_sampled, True, num_classes
    )
    pair = _sampled_logits(weights, biases, labels, inputs, sampled_values, remove_accidental_hits)
    return tf.reduce_sum(sigmoid_cross_entropy_with_logits(*pair), 1, name=name)


def sampled_softmax_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    seed: Any = None,
    name: str = "sampled_softmax_loss",
) -> Tensor:
    """The softmax cross entropy of each example, estimated from a sample of the classes."""
    labels = tf.cast(labels, "int64")
    sampled_values = sampled_values or tf.random.log_uniform_candidate_sampler(
        labels, num_true, num_sampled, True, num_classes, seed
    )
    pair = _sampled_logits(weights, biases, labels, inputs, sampled_values, remove_accidental_hits)
    return softmax_cross_entropy_with_logits(*pair, name=name)


def _as_sparse(value: SparseTensor) -> Any:
    if isinstance(value, tf.RaggedTensor):
        return value.to_sparse()
    if not isinstance(value, tf.SparseTensor):
        raise TypeError(f"Ids and weights must be sparse or ragged, not {type(value).__name__}.")
    if value.values.shape.rank is None or value.indices.shape.rank is None:
        indices, values = (
            tf.ensure_shape(value.indices, [None, None]),
            tf.reshape(value.values, [-1]),
        )
        return tf.SparseTensor(indices, values, tf.reshape(value.dense_shape, [-1]))
    return value


def _combined(
    rows: Any,
    segments: TensorLike,
    count: TensorLike,
    weights: TensorLike | None,
    combiner: str | None,
) -> Tensor:
    if combiner not in (None, "mean", "sqrtn", "sum"):
        raise ValueError(f"combiner must be 'mean', 'sqrtn' or 'sum', not {combiner!r}.")
    wide = widened(rows)
    weights = (
        tf.ones_like(segments, wide.dtype) if weights is None else tf.cast(weights, wide.dtype)
    )
    weights = tf.reshape(
        weights, tf.pad(tf.shape(weights), [[0, tf.rank(rows) - 1]], constant_values=1)
    )
    total = raw.UnsortedSegmentSum(wide * weights, segments, count)
    if combiner == "sqrtn":
        total = raw.DivNoNan(
            total, vanishing_power(raw.UnsortedSegmentSum(weights**2, segments, count))
        )
    elif combiner != "sum":
        total = raw.DivNoNan(total, raw.UnsortedSegmentSum(weights, segments, count))
    return tf.cast(total, rows.dtype)


_SEGMENT_KINDS = {None: "Mean", "mean": "Mean", "sqrtn": "SqrtN", "sum": "Sum"}


def _sums_in_one_op(params: object, segments: tf.Tensor, combiner: str | None) -> bool:
    """Eager ops do not fuse, so the rows that are looked up would all be copied first."""
    return (
        tf.executing_eagerly()
        and isinstance(params, tf.Tensor | tf.Variable)
        and params.dtype.is_floating
        and combiner in _SEGMENT_KINDS
        and bool(tf.reduce_all(segments[:-1] <= segments[1:]))
    )


def embedding_lookup_sparse(
    params: TensorLike,
    sp_ids: SparseTensor,
    sp_weights: SparseTensor | None,
    combiner: str | None = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    """For each row of ids up to the last that has any, the "mean", "sum" or "sqrtn" of embeddings.

    `allow_fast_lookup` is only a hint for speed, and does not change the result.
    """
    ids = _as_sparse(sp_ids)
    weights = None if sp_weights is None else _as_sparse(sp_weights).values
    segments = ids.indices[:, 0]
    count = tf.maximum(tf.reduce_max(segments), -1) + 1
    if weights is None and max_norm is None and _sums_in_one_op(params, segments, combiner):
        op = getattr(raw, f"SparseSegment{_SEGMENT_KINDS[combiner]}WithNumSegments")
        return op(params, ids.values, segments, count, sparse_gradient=True)
    rows = embedding_lookup(params, ids.values, max_norm)
    return tf.identity(_combined(rows, segments, count, weights, combiner), name)


def safe_embedding_lookup_sparse(
    embedding_weights: TensorLike,
    sparse_ids: SparseTensor,
    sparse_weights: SparseTensor | None = None,
    combiner: str = "mean",
    default_id: TensorLike | None = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    """`embedding_lookup_sparse` over the last axis of ids of any rank, without negative ids.

    A row that is left with none gets the embedding of `default_id`, or zeros.
    """
    ids = _as_sparse(sparse_ids)
    outer = ids.dense_shape[:-1]
    segments = tf.reduce_sum(ids.indices[:, :-1] * tf.math.cumprod(outer, 0, True, True), 1)
    kept, weights, count = ids.values >= 0, None, tf.reduce_prod(outer)
    if sparse_weights is not None:
        weights = _as_sparse(sparse_weights).values
        kept = kept if combiner == "sum" else kept & (weights > 0)
        weights = weights[kept]
    rows, segments = embedding_lookup(embedding_weights, ids.values[kept], max_norm), segments[kept]
    result = _combined(rows, segments, count, weights, combiner)
    if default_id is not None:
        empty = raw.UnsortedSegmentSum(tf.ones_like(segments), segments, count) == 0
        empty = tf.reshape(empty, tf.pad([-1], [[0, tf.rank(rows) - 1]], constant_values=1))
        result = tf.where(empty, embedding_lookup(embedding_weights, default_id, max_norm), result)
    result = tf.reshape(result, tf.concat([tf.cast(outer, "int32"), tf.shape(rows)[1:]], 0), name)
    result.set_shape(ids.shape[:-1] + rows.shape[1:])
    return result
