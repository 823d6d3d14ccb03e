"""Queues that a runner fills with the same items for each epoch."""

from __future__ import annotations

from collections.abc import Sequence

import thinflow.api as tf
from thinflow.api.compat.v1 import summary
from thinflow.api.compat.v1._graphs import GraphKeys, require_graph
from thinflow.api.compat.v1._variables import Variable, count_up_to
from thinflow.api.compat.v1.train.queue_runner import QueueRunner, add_queue_runner
from thinflow.core.graph import Operation
from thinflow.core.tensor import Tensor
from thinflow.core.types import ShapeLike, TensorLike

_LOCAL = [GraphKeys.LOCAL_VARIABLES]


def match_filenames_once(pattern: TensorLike, name: str | None = None) -> Tensor:
    """A local variable with the paths that match a pattern when it is initialized."""
    with tf.name_scope(name or "matching_filenames") as scope:
        return Variable(tf.io.matching_files(pattern), False, _LOCAL, False, name=scope)


def limit_epochs(tensor: Tensor, num_epochs: int | None = None, name: str | None = None) -> Tensor:
    """`tensor` for `num_epochs` runs, and then an `OutOfRangeError`. A local variable counts."""
    if num_epochs is None:
        return tensor
    if num_epochs <= 0:
        raise ValueError(f"num_epochs must be above 0, not {num_epochs}.")
    with tf.name_scope(name or "limit_epochs") as scope:
        epochs = Variable(0, False, _LOCAL, name="epochs", dtype=tf.int64)
        with tf.control_dependencies([count_up_to(epochs, num_epochs)]):
            return tf.identity(tensor, name=scope)


def input_producer(
    input_tensor: TensorLike,
    element_shape: ShapeLike = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    summary_name: str | None = None,
    name: str | None = None,
    cancel_op: Operation | None = None,
) -> tf.queue.FIFOQueue:
    """A queue of the rows of a tensor, in a new order for each epoch if `shuffle`."""
    require_graph("An input pipeline of queues")
    with tf.name_scope(name or "input_producer") as scope:
        rows = tf.convert_to_tensor(input_tensor)
        shape = rows.shape[1:].merge_with(element_shape)
        if not shape.is_fully_defined():
            raise ValueError("The rows need a fully defined shape, or else an element_shape.")
        rows = limit_epochs(tf.random.shuffle(rows, seed) if shuffle else rows, num_epochs)
        queue = tf.queue.FIFOQueue(capacity, [rows.dtype], [shape], None, shared_name, scope)
        add_queue_runner(QueueRunner(queue, [queue.enqueue_many([rows])], cancel_op=cancel_op))
        if summary_name is not None:
            summary.scalar(summary_name, tf.cast(queue.size(), tf.float32) / capacity)
        return queue


def string_input_producer(
    string_tensor: TensorLike,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
    cancel_op: Operation | None = None,
) -> tf.queue.FIFOQueue:
    """A queue of strings, such as the names of files for a reader."""
    problem = "string_input_producer needs at least one string."
    if isinstance(string_tensor, list | tuple) and not string_tensor:
        raise ValueError(problem)
    with tf.name_scope(name or "input_producer") as scope:
        strings = tf.convert_to_tensor(string_tensor, tf.string)
        with tf.control_dependencies([tf.Assert(tf.size(strings) > 0, [problem])]):
            strings = tf.identity(strings)
        options = num_epochs, shuffle, seed, capacity, shared_name, f"fraction_of_{capacity}_full"
        return input_producer(strings, [], *options, scope, cancel_op)


def range_input_producer(
    limit: TensorLike,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> tf.queue.FIFOQueue:
    """A queue of the integers below `limit`."""
    with tf.name_scope(name or "input_producer") as scope:
        options = num_epochs, shuffle, seed, capacity, shared_name, f"fraction_of_{capacity}_full"
        return input_producer(tf.range(limit), [], *options, scope)


def slice_input_producer(
    tensor_list: Sequence[TensorLike],
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> list[Tensor]:
    """The same row of each tensor, which is another one in each run."""
    with tf.name_scope(name or "input_producer"):
        tensors = [tf.convert_to_tensor(each) for each in tensor_list]
        if not tensors:
            raise ValueError("slice_input_producer needs at least one tensor.")
        options = num_epochs, shuffle, seed, capacity, shared_name
        row = range_input_producer(tf.shape(tensors[0])[0], *options).dequeue()
        return [tf.gather(tensor, row) for tensor in tensors]
