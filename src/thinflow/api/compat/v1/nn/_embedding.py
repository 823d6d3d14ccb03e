"""Embeddings whose rows may be dealt to their shards in turn, which is the strategy "mod".

TensorFlow 2 has only "div", in which each shard holds a run of rows. So ids are renumbered.
"""

from __future__ import annotations

from collections.abc import Sequence

import thinflow.api as tf
from thinflow.api._publishing import publish
from thinflow.api.compat.v1._partitions import PartitionedVariable
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike

Table = Tensor | PartitionedVariable | Sequence[Tensor]
Ids = Tensor | tf.SparseTensor | tf.RaggedTensor
Sample = tuple[TensorLike, TensorLike, TensorLike]


def _shards(table: Table) -> Tensor | list[Tensor]:
    return list(table) if isinstance(table, PartitionedVariable | list) else table  # type: ignore[return-value, arg-type]


def _renumbered(ids: Ids | TensorLike, table: Table, strategy: str) -> Ids:
    """The ids under which the strategy "div" finds the same rows."""
    if strategy not in ("mod", "div"):
        raise ValueError(f"partition_strategy must be 'mod' or 'div', not {strategy!r}.")
    shards = _shards(table)
    if strategy == "div" or not isinstance(shards, list) or len(shards) < 2:
        return ids  # type: ignore[return-value]
    if isinstance(ids, tf.SparseTensor | tf.RaggedTensor):
        return ids.with_values(_renumbered(ids.values, table, strategy))
    ids = tf.convert_to_tensor(ids)
    sizes = tf.cast([tf.shape(shard)[0] for shard in shards], ids.dtype)
    owners, rows = ids % len(shards), ids // len(shards)
    found = tf.gather(tf.cumsum(sizes, exclusive=True), owners) + rows
    # An id that is out of range stays so, and does not reach into the next shard.
    found = tf.where(rows < tf.gather(sizes, owners), found, tf.reduce_sum(sizes))
    return tf.where(ids < 0, ids, found)


def embedding_lookup(
    params: Table,
    ids: TensorLike,
    partition_strategy: str = "mod",
    name: str | None = None,
    validate_indices: bool = True,
    max_norm: TensorLike | None = None,
) -> Tensor:
    """The rows of a table, or of its shards, at `ids`."""
    ids = _renumbered(ids, params, partition_strategy)
    return tf.nn.embedding_lookup(_shards(params), ids, max_norm, name)


def embedding_lookup_sparse(
    params: Table,
    sp_ids: Ids,
    sp_weights: Ids | None,
    partition_strategy: str = "mod",
    name: str | None = None,
    combiner: str | None = None,
    max_norm: TensorLike | None = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    """For each row of ids, the "mean", "sum" or "sqrtn" of their embeddings."""
    ids = _renumbered(sp_ids, params, partition_strategy)
    options = combiner, max_norm, name, allow_fast_lookup
    return tf.nn.embedding_lookup_sparse(_shards(params), ids, sp_weights, *options)


def safe_embedding_lookup_sparse(
    embedding_weights: Table,
    sparse_ids: Ids,
    sparse_weights: Ids | None = None,
    combiner: str = "mean",
    default_id: int | None = None,
    name: str | None = None,
    partition_strategy: str = "div",
    max_norm: TensorLike | None = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    """`embedding_lookup_sparse` that skips negative ids, and fills rows that are left empty."""
    table = _shards(embedding_weights)
    ids = _renumbered(sparse_ids, table, partition_strategy)
    default = None if default_id is None else _renumbered(default_id, table, partition_strategy)
    options = combiner, default, max_norm, name, allow_fast_lookup
    return tf.nn.safe_embedding_lookup_sparse(table, ids, sparse_weights, *options)


def _classes(
    weights: Table,
    labels: TensorLike,
    sizes: tuple[int, int, int],
    sample: Sample | None,
    strategy: str,
    seed: int | None = None,
) -> tuple[Ids, Sample]:
    """The true and the sampled classes, renumbered. They are drawn by their own numbers."""
    num_sampled, num_classes, num_true = sizes
    labels = tf.cast(labels, tf.int64)
    sampled, *counts = sample or tf.random.log_uniform_candidate_sampler(
        labels, num_true, num_sampled, True, num_classes, seed
    )
    return _renumbered(labels, weights, strategy), (
        _renumbered(sampled, weights, strategy),
        *counts,
    )  # type: ignore[return-value]


def _biases_like(biases: Table, weights: Table, strategy: str) -> Tensor | list[Tensor]:
    """The biases, in the order that the renumbered classes have."""
    rows, own = _shards(weights), _shards(biases)
    counts = [len(each) if isinstance(each, list) else 1 for each in (rows, own)]
    if strategy == "div" or counts[0] == counts[1]:
        return own
    whole = tf.concat(own, 0) if isinstance(own, list) else tf.convert_to_tensor(own)
    whole = tf.gather(whole, _renumbered(tf.range(tf.size(whole)), own, strategy))
    return tf.concat([whole[shard :: counts[0]] for shard in range(counts[0])], 0)


def nce_loss(
    weights: Table,
    biases: Table,
    labels: TensorLike,
    inputs: TensorLike,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Sample | None = None,
    remove_accidental_hits: bool = False,
    partition_strategy: str = "mod",
    name: str = "nce_loss",
) -> Tensor:
    """The noise-contrastive loss of each example: telling its classes from sampled ones."""
    sizes = num_sampled, num_classes, num_true
    labels, sample = _classes(weights, labels, sizes, sampled_values, partition_strategy)
    tables = _shards(weights), _biases_like(biases, weights, partition_strategy)
    return tf.nn.nce_loss(*tables, labels, inputs, *sizes, sample, remove_accidental_hits, name)


def sampled_softmax_loss(
    weights: Table,
    biases: Table,
    labels: TensorLike,
    inputs: TensorLike,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Sample | None = None,
    remove_accidental_hits: bool = True,
    partition_strategy: str = "mod",
    name: str = "sampled_softmax_loss",
    seed: int | None = None,
) -> Tensor:
    """The softmax cross entropy of each example, estimated from a sample of the classes."""
    sizes = num_sampled, num_classes, num_true
    labels, sample = _classes(weights, labels, sizes, sampled_values, partition_strategy, seed)
    tables = _shards(weights), _biases_like(biases, weights, partition_strategy)
    options = sample, remove_accidental_hits, None, name
    return tf.nn.sampled_softmax_loss(*tables, labels, inputs, *sizes, *options)


publish(globals())
