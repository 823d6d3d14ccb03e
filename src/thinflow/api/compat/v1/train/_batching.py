"""Batches from a queue that threads fill with examples.

An example is a list or a dict of dense or sparse tensors. With `enqueue_many` it is a batch of
them. The `maybe` functions drop those for which `keep_input` is false, and the `join` functions
have a thread for each of several examples.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1 import summary
from thinflow.api.compat.v1._graphs import require_graph
from thinflow.api.compat.v1._operations import cond, convert_to_tensor_or_sparse_tensor
from thinflow.api.compat.v1.train.queue_runner import QueueRunner, add_queue_runner
from thinflow.core.graph import Operation
from thinflow.core.tensor import Tensor
from thinflow.core.types import ShapeLike, TensorLike

Example = Sequence[Any] | Mapping[str, Any]
Batch = Tensor | list[Any] | dict[str, Any]
Shapes = Sequence[ShapeLike] | None


@dataclasses.dataclass
class _Batcher:
    batch_size: TensorLike
    capacity: int
    enqueue_many: bool
    shapes: Shapes
    allow_smaller_final_batch: bool
    shared_name: str | None
    dynamic_pad: bool = False
    min_after_dequeue: int | None = None
    seed: int | None = None

    def batch(
        self, examples: Sequence[Example], keep_input: TensorLike, num_threads: int, name: str
    ) -> Batch:
        require_graph("An input pipeline of queues")
        first = examples[0]
        keys = sorted(first, key=str) if isinstance(first, Mapping) else None
        with tf.name_scope(name) as scope:
            given = [
                [each[key] for key in keys or ()] if isinstance(each, Mapping) else list(each)
                for each in examples
            ]
            values = [list(map(convert_to_tensor_or_sparse_tensor, each)) for each in given]
            if not values[0]:
                raise ValueError("An example needs at least one tensor.")
            dense = [list(map(self._as_dense, each)) for each in values]
            queue = self._queue(dense)
            nodes = [self._enqueue(queue, each, keep_input) for each in dense]
            add_queue_runner(QueueRunner(queue, nodes * num_threads))  # type: ignore[arg-type]
            take = queue.dequeue_up_to if self.allow_smaller_final_batch else queue.dequeue_many
            taken = tf.nest.flatten(take(self.batch_size, scope))
            batch = list(map(self._restored, taken, values[0]))
        if keys is not None:
            return dict(zip(keys, batch, strict=True))
        return batch[0] if len(batch) == 1 else batch  # type: ignore[return-value]

    def _as_dense(self, value: Tensor | tf.SparseTensor) -> Tensor:
        if not isinstance(value, tf.SparseTensor):
            return value
        return (tf.io.serialize_many_sparse if self.enqueue_many else tf.io.serialize_sparse)(value)

    def _restored(self, taken: Tensor, like: Tensor | tf.SparseTensor) -> Tensor | tf.SparseTensor:
        if not isinstance(like, tf.SparseTensor):
            return taken
        rank = like.shape.rank and like.shape.rank + (not self.enqueue_many)
        return tf.io.deserialize_many_sparse(taken, like.dtype, rank)

    def _queue(self, examples: list[list[Tensor]]) -> tf.queue.QueueBase:
        types = [tensor.dtype for tensor in examples[0]]
        if any([tensor.dtype for tensor in each] != types for each in examples):
            raise TypeError(f"All examples must have the dtypes {types}.")
        shapes = self.shapes or [each.shape[int(self.enqueue_many) :] for each in examples[0]]
        shapes, kept = list(map(tf.TensorShape, shapes)), self.min_after_dequeue or 0
        common = {"dtypes": types, "shapes": shapes, "shared_name": self.shared_name}
        if self.min_after_dequeue is None:
            kind = tf.queue.PaddingFIFOQueue if self.dynamic_pad else tf.queue.FIFOQueue
            queue, label = kind(self.capacity, **common), f"fraction_of_{self.capacity}_full"
        elif self.capacity <= kept:
            raise ValueError(f"capacity {self.capacity} must be above min_after_dequeue {kept}.")
        else:
            queue = tf.queue.RandomShuffleQueue(self.capacity, kept, seed=self.seed, **common)
            label = f"fraction_over_{kept}_of_{self.capacity - kept}_full"
        spare = tf.cast(tf.maximum(queue.size() - kept, 0), tf.float32)
        summary.scalar(label, spare / (self.capacity - kept))
        return queue

    def _enqueue(
        self, queue: tf.queue.QueueBase, tensors: list[Tensor], keep_input: TensorLike
    ) -> Operation | Tensor:
        enqueue = queue.enqueue_many if self.enqueue_many else queue.enqueue
        if keep_input is True:
            return enqueue(tensors)
        keep = tf.convert_to_tensor(keep_input, tf.bool)
        if keep.shape.rank == 0:
            return cond(keep, lambda: enqueue(tensors), tf.no_op)
        if keep.shape.rank != 1 or not self.enqueue_many:
            raise ValueError("keep_input must be a scalar, or with enqueue_many a vector.")
        return enqueue([tf.boolean_mask(tensor, keep) for tensor in tensors])


def batch(
    tensors: Example,
    batch_size: TensorLike,
    num_threads: int = 1,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Shapes = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Batch:
    """Batches in the order in which the examples came."""
    settings = batch_size, capacity, enqueue_many, shapes, allow_smaller_final_batch, shared_name
    batcher = _Batcher(*settings, dynamic_pad)
    return batcher.batch([tensors], True, num_threads, name or "batch")


def maybe_batch(
    tensors: Example,
    keep_input: TensorLike,
    batch_size: TensorLike,
    num_threads: int = 1,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Shapes = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Batch:
    """`batch` of the examples that are kept."""
    settings = batch_size, capacity, enqueue_many, shapes, allow_smaller_final_batch, shared_name
    batcher = _Batcher(*settings, dynamic_pad)
    return batcher.batch([tensors], keep_input, num_threads, name or "batch")


def batch_join(
    tensors_list: Sequence[Example],
    batch_size: TensorLike,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Shapes = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Batch:
    """`batch` of the examples from several sources."""
    settings = batch_size, capacity, enqueue_many, shapes, allow_smaller_final_batch, shared_name
    batcher = _Batcher(*settings, dynamic_pad)
    return batcher.batch(tensors_list, True, 1, name or "batch_join")


def maybe_batch_join(
    tensors_list: Sequence[Example],
    keep_input: TensorLike,
    batch_size: TensorLike,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Shapes = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Batch:
    """`batch_join` of the examples that are kept."""
    settings = batch_size, capacity, enqueue_many, shapes, allow_smaller_final_batch, shared_name
    batcher = _Batcher(*settings, dynamic_pad)
    return batcher.batch(tensors_list, keep_input, 1, name or "batch_join")


def shuffle_batch(
    tensors: Example,
    batch_size: TensorLike,
    capacity: int,
    min_after_dequeue: int,
    num_threads: int = 1,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Shapes = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Batch:
    """Batches that are drawn at random from at least `min_after_dequeue` examples."""
    settings = batch_size, capacity, enqueue_many, shapes, allow_smaller_final_batch, shared_name
    batcher = _Batcher(*settings, min_after_dequeue=min_after_dequeue, seed=seed)
    return batcher.batch([tensors], True, num_threads, name or "shuffle_batch")


def maybe_shuffle_batch(
    tensors: Example,
    batch_size: TensorLike,
    capacity: int,
    min_after_dequeue: int,
    keep_input: TensorLike,
    num_threads: int = 1,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Shapes = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Batch:
    """`shuffle_batch` of the examples that are kept."""
    settings = batch_size, capacity, enqueue_many, shapes, allow_smaller_final_batch, shared_name
    batcher = _Batcher(*settings, min_after_dequeue=min_after_dequeue, seed=seed)
    return batcher.batch([tensors], keep_input, num_threads, name or "shuffle_batch")


def shuffle_batch_join(
    tensors_list: Sequence[Example],
    batch_size: TensorLike,
    capacity: int,
    min_after_dequeue: int,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Shapes = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Batch:
    """`shuffle_batch` of the examples from several sources."""
    settings = batch_size, capacity, enqueue_many, shapes, allow_smaller_final_batch, shared_name
    batcher = _Batcher(*settings, min_after_dequeue=min_after_dequeue, seed=seed)
    return batcher.batch(tensors_list, True, 1, name or "shuffle_batch_join")


def maybe_shuffle_batch_join(
    tensors_list: Sequence[Example],
    batch_size: TensorLike,
    capacity: int,
    min_after_dequeue: int,
    keep_input: TensorLike,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Shapes = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Batch:
    """`shuffle_batch_join` of the examples that are kept."""
    settings = batch_size, capacity, enqueue_many, shapes, allow_smaller_final_batch, shared_name
    batcher = _Batcher(*settings, min_after_dequeue=min_after_dequeue, seed=seed)
    return batcher.batch(tensors_list, keep_input, 1, name or "shuffle_batch_join")
