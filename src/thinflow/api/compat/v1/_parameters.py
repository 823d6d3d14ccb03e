"""The top-level functions whose parameters were renamed or reordered after TensorFlow 1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api._publishing import publish
from thinflow.api.compat.v1._inheriting import either
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, Gradient, TensorLike

Tensors = Tensor | Sequence[Tensor]


def arg_max(
    input: TensorLike,
    dimension: TensorLike,
    output_type: DTypeLike = "int64",
    name: str | None = None,
) -> Tensor:
    """The position of the largest value along an axis."""
    return raw.ArgMax(input, dimension, output_type=output_type, name=name)


def arg_min(
    input: TensorLike,
    dimension: TensorLike,
    output_type: DTypeLike = "int64",
    name: str | None = None,
) -> Tensor:
    """The position of the smallest value along an axis."""
    return raw.ArgMin(input, dimension, output_type=output_type, name=name)


def batch_to_space(
    input: TensorLike,
    crops: TensorLike,
    block_size: int | None = None,
    name: str | None = None,
    block_shape: int | None = None,
) -> Tensor:
    """Moves square blocks from the batch into the height and the width, and crops those."""
    size = either(block_shape=block_shape, block_size=block_size)
    return raw.BatchToSpaceND(input, [size, size], crops, name=name)


def space_to_batch(
    input: TensorLike,
    paddings: TensorLike,
    block_size: int | None = None,
    name: str | None = None,
    block_shape: int | None = None,
) -> Tensor:
    """Pads the height and the width, and moves square blocks of them into the batch."""
    size = either(block_shape=block_shape, block_size=block_size)
    return raw.SpaceToBatchND(input, [size, size], paddings, name=name)


def boolean_mask(
    tensor: TensorLike, mask: TensorLike, name: str = "boolean_mask", axis: int | None = None
) -> Tensor:
    """The slices of `tensor` where `mask` is true."""
    return tf.boolean_mask(tensor, mask, axis, name)


def convert_to_tensor(
    value: TensorLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    preferred_dtype: DTypeLike | None = None,
    dtype_hint: DTypeLike | None = None,
) -> Tensor:
    """`value` as a tensor: of `dtype` if given, else of `preferred_dtype` if that is possible."""
    hint = either(dtype_hint=dtype_hint, preferred_dtype=preferred_dtype)
    return tf.convert_to_tensor(value, dtype, hint, name)


def expand_dims(
    input: TensorLike,
    axis: TensorLike | None = None,
    name: str | None = None,
    dim: int | None = None,
) -> Tensor:
    """`input` with a new axis of size 1."""
    if (axis := either(axis=axis, dim=dim)) is None:
        raise ValueError("expand_dims needs an axis.")
    return tf.expand_dims(input, axis, name)


def gather(
    params: TensorLike,
    indices: TensorLike,
    validate_indices: bool | None = None,
    name: str | None = None,
    axis: TensorLike | None = None,
    batch_dims: int = 0,
) -> Tensor:
    """The slices of `params` at `indices` along an axis."""
    return tf.gather(params, indices, validate_indices, axis, batch_dims, name)


def gather_nd(
    params: TensorLike,
    indices: TensorLike,
    name: str | None = None,
    batch_dims: int = 0,
    bad_indices_policy: str = "",
) -> Tensor:
    """The slices of `params` at the index vectors in `indices`."""
    return tf.gather_nd(params, indices, batch_dims, name, bad_indices_policy)


def gradients(
    ys: Tensors,
    xs: Tensors,
    grad_ys: Tensors | None = None,
    name: str = "gradients",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: int | None = None,
    stop_gradients: Tensors | None = None,
    unconnected_gradients: str = "none",
) -> list[Gradient]:
    """Adds the nodes for the gradient of the sum of `ys` by each of `xs`."""
    options = gate_gradients, aggregation_method, stop_gradients, unconnected_gradients
    return tf.gradients(ys, xs, grad_ys, name, *options)


def hessians(
    ys: Tensors,
    xs: Tensors,
    name: str = "hessians",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: int | None = None,
) -> list[Tensor]:
    """Adds the nodes for the Hessian of the sum of `ys` by each of `xs`."""
    return tf.hessians(ys, xs, gate_gradients, aggregation_method, name)


def ones_like(
    tensor: TensorLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    optimize: bool = True,
) -> Tensor:
    """Ones in the shape of `tensor`."""
    return tf.ones_like(tensor, dtype, name)


def zeros_like(
    tensor: TensorLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    optimize: bool = True,
) -> Tensor:
    """Zeros in the shape of `tensor`."""
    return tf.zeros_like(tensor, dtype, name)


def pad(
    tensor: TensorLike,
    paddings: TensorLike,
    mode: str = "CONSTANT",
    name: str | None = None,
    constant_values: TensorLike = 0,
) -> Tensor:
    """`tensor` with more elements before and after each axis."""
    return tf.pad(tensor, paddings, mode, constant_values, name)


def quantize_v2(
    input: TensorLike,
    min_range: TensorLike,
    max_range: TensorLike,
    T: DTypeLike,
    mode: str = "MIN_COMBINED",
    name: str | None = None,
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    axis: int | None = None,
    ensure_minimum_range: float = 0.01,
) -> Sequence[Tensor]:
    """`tf.quantization.quantize`, with `name` before `round_mode`."""
    options = mode, round_mode, name, narrow_range, axis, ensure_minimum_range
    return tf.quantization.quantize(input, min_range, max_range, T, *options)


def reverse_sequence(
    input: TensorLike,
    seq_lengths: TensorLike,
    seq_axis: int | None = None,
    batch_axis: int | None = None,
    name: str | None = None,
    seq_dim: int | None = None,
    batch_dim: int | None = None,
) -> Tensor:
    """Reverses the first `seq_lengths` items of each sequence of a batch."""
    seq_axis = either(seq_axis=seq_axis, seq_dim=seq_dim)
    batch_axis = either(batch_axis=batch_axis, batch_dim=batch_dim)
    return tf.reverse_sequence(input, seq_lengths, seq_axis, batch_axis, name)


def shape(input: TensorLike, name: str | None = None, out_type: DTypeLike | None = None) -> Tensor:
    """The sizes of the axes, as a tensor."""
    return tf.shape(input, out_type or tf.int32, name)


def size(input: TensorLike, name: str | None = None, out_type: DTypeLike | None = None) -> Tensor:
    """The number of elements, as a tensor."""
    return tf.size(input, out_type or tf.int32, name)


def squeeze(
    input: TensorLike,
    axis: Sequence[int] | int | None = None,
    name: str | None = None,
    squeeze_dims: Sequence[int] | int | None = None,
) -> Tensor:
    """`input` without some axes of size 1, by default without all."""
    return tf.squeeze(input, either(axis=axis, squeeze_dims=squeeze_dims), name)


def transpose(
    a: TensorLike, perm: TensorLike | None = None, name: str = "transpose", conjugate: bool = False
) -> Tensor:
    """`a` with its axes in another order, by default reversed."""
    return tf.transpose(a, perm, conjugate, name)


def tuple(
    tensors: Sequence[Tensor], name: str | None = None, control_inputs: Sequence[Any] | None = None
) -> list[Tensor]:
    """The tensors, each of which waits for all of them and for `control_inputs`."""
    return tf.tuple(tensors, control_inputs, name)


publish(globals())
