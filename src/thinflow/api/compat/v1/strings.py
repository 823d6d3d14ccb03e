"""`tf.compat.v1.strings`."""

from __future__ import annotations

import thinflow.api as tf
from thinflow.api._publishing import publish
from thinflow.api.compat.v1._inheriting import either, inherit
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike

__getattr__, __dir__ = inherit(__name__, "thinflow.api.strings")


def length(input: TensorLike, name: str | None = None, unit: str = "BYTE") -> Tensor:
    """The length of each string."""
    return tf.strings.length(input, unit, name)


def reduce_join(
    inputs: TensorLike,
    axis: TensorLike | None = None,
    keep_dims: bool | None = None,
    separator: str = "",
    name: str | None = None,
    reduction_indices: TensorLike | None = None,
    keepdims: bool | None = None,
) -> Tensor:
    """Joins the strings along some axes."""
    axis = either(axis=axis, reduction_indices=reduction_indices)
    keepdims = either(keepdims=keepdims, keep_dims=keep_dims)
    return tf.strings.reduce_join(inputs, axis, bool(keepdims), separator, name)


def split(
    input: TensorLike | None = None,
    sep: TensorLike | None = None,
    maxsplit: int = -1,
    result_type: str = "SparseTensor",
    source: TensorLike | None = None,
    name: str | None = None,
) -> tf.SparseTensor | tf.RaggedTensor:
    """The parts of each string between occurrences of `sep`. A scalar counts as a vector of one."""
    if result_type not in ("SparseTensor", "RaggedTensor"):
        raise ValueError("result_type must be 'RaggedTensor' or 'SparseTensor'.")
    input = either(input=input, source=source)
    if not isinstance(input, tf.RaggedTensor):
        input = tf.convert_to_tensor(input, tf.string)  # type: ignore[arg-type]
        input = input[None] if input.shape.rank == 0 else input
    parts = tf.strings.split(input, sep, maxsplit, name)
    return parts.to_sparse() if result_type == "SparseTensor" else parts


def substr(
    input: TensorLike, pos: TensorLike, len: TensorLike, name: str | None = None, unit: str = "BYTE"
) -> Tensor:
    """The part of each string that starts at `pos`."""
    return tf.strings.substr(input, pos, len, unit, name)


def to_hash_bucket(
    string_tensor: TensorLike | None = None,
    num_buckets: int | None = None,
    name: str | None = None,
    input: TensorLike | None = None,
) -> Tensor:
    """The hash of each string, modulo `num_buckets`."""
    input = either(input=input, string_tensor=string_tensor)
    return tf.strings.to_hash_bucket(input, num_buckets, name)


def to_number(
    string_tensor: TensorLike | None = None,
    out_type: DTypeLike = "float32",
    name: str | None = None,
    input: TensorLike | None = None,
) -> Tensor:
    """The number that each string spells."""
    return tf.strings.to_number(either(input=input, string_tensor=string_tensor), out_type, name)


publish(globals())
