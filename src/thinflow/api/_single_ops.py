"""Top-level names that are one op each, and that TensorFlow exports for few programs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from thinflow import api as tf
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike

__all__ = [
    "approx_top_k",
    "conv2d_backprop_filter_v2",
    "conv2d_backprop_input_v2",
    "nondifferentiable_batch_function",
    "ragged_fill_empty_rows",
    "ragged_fill_empty_rows_grad",
    "random_index_shuffle",
]


def approx_top_k(
    input: TensorLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    is_max_k: bool = True,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
    name: str | None = None,
) -> Sequence[Tensor]:
    """The `k` largest or smallest values along an axis, and their positions."""
    best = tf.math.approx_max_k if is_max_k else tf.math.approx_min_k
    options = recall_target, reduction_input_size_override, aggregate_to_topk, name
    return best(input, k, reduction_dimension, *options)


def _conv2d_gradient(by_input: bool) -> Callable[..., Tensor]:
    def gradient(
        input: TensorLike,
        filter: TensorLike,
        out_backprop: TensorLike,
        strides: Sequence[int],
        padding: str,
        use_cudnn_on_gpu: bool = True,
        explicit_paddings: Sequence[int] = (),
        data_format: str = "NHWC",
        dilations: Sequence[int] = (1, 1, 1, 1),
        name: str | None = None,
    ) -> Tensor:
        """The gradient of `tf.nn.conv2d` by one operand, of which only the shape matters."""
        op = raw.Conv2DBackpropInput if by_input else raw.Conv2DBackpropFilter
        return op(
            tf.shape(input) if by_input else input,
            filter if by_input else tf.shape(filter),
            out_backprop,
            strides=strides,
            padding=padding,
            use_cudnn_on_gpu=use_cudnn_on_gpu,
            explicit_paddings=explicit_paddings,
            data_format=data_format,
            dilations=dilations,
            name=name,
        )

    return gradient


conv2d_backprop_input_v2 = _conv2d_gradient(by_input=True)
conv2d_backprop_filter_v2 = _conv2d_gradient(by_input=False)


def ragged_fill_empty_rows(
    value_rowids: TensorLike,
    values: TensorLike,
    nrows: TensorLike,
    default_value: TensorLike,
    name: str | None = None,
) -> Sequence[Tensor]:
    """The rows and values with one more for each empty row, which were empty, and what moved."""
    given = {"value_rowids": value_rowids, "values": values, "default_value": default_value}
    return tf.raw_ops.RaggedFillEmptyRows(nrows=nrows, name=name, **given)


def ragged_fill_empty_rows_grad(
    reverse_index_map: TensorLike, grad_values: TensorLike, name: str | None = None
) -> Sequence[Tensor]:
    """The gradients of `ragged_fill_empty_rows` by its values and by its default."""
    given = {"reverse_index_map": reverse_index_map, "grad_values": grad_values}
    return tf.raw_ops.RaggedFillEmptyRowsGrad(name=name, **given)


def random_index_shuffle(
    index: TensorLike,
    seed: TensorLike,
    max_index: TensorLike,
    rounds: int = 4,
    name: str | None = None,
) -> Tensor:
    """Where `index` goes in the permutation of `[0, max_index]` that a seed of 3 numbers gives."""
    return raw.RandomIndexShuffle(index, seed, max_index, rounds=rounds, name=name)


def nondifferentiable_batch_function(
    num_batch_threads: int,
    max_batch_size: int,
    batch_timeout_micros: int,
    allowed_batch_sizes: Sequence[int] | None = None,
    max_enqueued_batches: int = 10,
    autograph: bool = True,
    enable_large_batch_splitting: bool = True,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator for a function of batches, whose calls TensorFlow Serving may join."""
    settings = {
        "num_batch_threads": num_batch_threads,
        "max_batch_size": max_batch_size,
        "batch_timeout_micros": batch_timeout_micros,
        "allowed_batch_sizes": allowed_batch_sizes,
        "max_enqueued_batches": max_enqueued_batches,
        "enable_large_batch_splitting": enable_large_batch_splitting,
    }

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        traced = tf.function(function, autograph=autograph)

        @functools.wraps(function)
        def batched(*tensors: Tensor) -> Any:
            if not all(isinstance(tensor, Tensor) for tensor in tensors):
                raise ValueError(f"A batch function takes only tensors, not {tensors!r}.")
            body = traced.get_concrete_function(*map(tf.TensorSpec.from_tensor, tensors))
            types = [tensor.dtype for tensor in body.graph.outputs]
            flat = raw.BatchFunction(
                tensors, body.captured_inputs, f=body.graph, Tout=types, **settings
            )
            return tf.nest.pack_sequence_as(body.structured_outputs, flat, expand_composites=True)

        return batched

    return decorate
