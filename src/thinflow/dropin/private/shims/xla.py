"""The XLA operations that libraries use, as compositions of ordinary ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thinflow import api as tf
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike


def dynamic_slice(
    input: TensorLike, start_indices: TensorLike, size_indices: TensorLike, name: str | None = None
) -> Tensor:
    """The block of these sizes at these starts, which are moved as needed to make it fit."""
    sizes = tf.cast(size_indices, tf.int32)
    starts = tf.minimum(tf.maximum(tf.cast(start_indices, tf.int32), 0), tf.shape(input) - sizes)
    return tf.slice(input, starts, sizes, name)


def variadic_reduce(
    inputs: Sequence[Tensor],
    init_values: Sequence[Tensor],
    dimensions_to_reduce: Sequence[int],
    reducer: Callable[..., Any],
    name: str | None = None,
) -> list[Tensor]:
    """Reduces several tensors together, by halves. `reducer` joins two tuples of scalars."""
    axes = [int(axis) for axis in dimensions_to_reduce]
    order = axes + [axis for axis in range(len(inputs[0].shape)) if axis not in axes]
    sizes = tf.gather(tf.shape(inputs[0]), order)
    count, kept = tf.reduce_prod(sizes[: len(axes)]), sizes[len(axes) :]
    width = tf.reduce_prod(kept)

    def padded(parts: Sequence[Tensor], rows: TensorLike) -> list[Tensor]:
        pairs = zip(parts, init_values, strict=True)
        return [tf.concat([part, tf.fill([rows * width], first)], 0) for part, first in pairs]

    def halve(rows: Tensor, parts: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        parts, rows = padded(parts, rows % 2), (rows + 1) // 2
        halves = [part[: rows * width] for part in parts], [part[rows * width :] for part in parts]
        joined = tf.vectorized_map(lambda pair: reducer(*pair[0], *pair[1]), halves)
        return rows, tf.nest.flatten(joined)

    with tf.name_scope(name or "variadic_reduce"):
        flat = padded([tf.reshape(tf.transpose(each, order), [-1]) for each in inputs], 1)
        shapes = (tf.TensorShape([]), [tf.TensorShape([None])] * len(flat))
        _, flat = tf.while_loop(lambda rows, _: rows > 1, halve, (count + 1, flat), shapes)
        return [tf.reshape(each, kept) for each in flat]


def dynamic_update_slice(
    input: Any, update: Any, indices: TensorLike, name: str | None = None
) -> Tensor:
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
