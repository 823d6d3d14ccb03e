"""The one XLA operation that Keras uses."""

from typing import Any

from thinflow import api

tf: Any = api


def dynamic_update_slice(input: Any, update: Any, indices: Any, name: str | None = None) -> Any:
    """`input` with `update` written at `indices`, which are moved as needed to make it fit."""
    input = tf.convert_to_tensor(input)
    update = tf.convert_to_tensor(update, input.dtype)
    rank = len(update.shape.with_rank(input.shape.rank) if input.shape else update.shape)
    if rank == 0:
        return update
    sizes = tf.shape(update)
    starts = tf.minimum(tf.maximum(tf.cast(indices, tf.int32), 0), tf.shape(input) - sizes)
    # Trailing axes that the update covers whole need no index.
    while rank > 1 and input.shape[rank - 1] == update.shape[rank - 1] is not None:
        rank -= 1
    axes = [tf.range(sizes[axis]) + starts[axis] for axis in range(rank)]
    places = tf.stack(tf.meshgrid(*axes, indexing="ij"), axis=-1)
    return tf.tensor_scatter_nd_update(input, places, update, name=name)
