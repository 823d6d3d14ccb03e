"""`tf.compat.v1.math`."""

from __future__ import annotations

from collections.abc import Callable

import thinflow.api as tf
from thinflow.api._publishing import publish
from thinflow.api.compat.v1._inheriting import either, inherit
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike

__getattr__, __dir__ = inherit(__name__, "thinflow.api.math")


def _older_reduction(label: str) -> Callable[..., Tensor]:
    def reduce(
        input_tensor: TensorLike,
        axis: TensorLike | None = None,
        keepdims: bool | None = None,
        name: str | None = None,
        reduction_indices: TensorLike | None = None,
        keep_dims: bool | None = None,
    ) -> Tensor:
        axis = either(axis=axis, reduction_indices=reduction_indices)
        keepdims = either(keepdims=keepdims, keep_dims=keep_dims)
        return getattr(tf, label)(input_tensor, axis, bool(keepdims), name)

    reduce.__name__ = reduce.__qualname__ = label
    reduce.__doc__ = f"`tf.{label}`, whose `axis` and `keepdims` each have an older name too."
    return reduce


reduce_all, reduce_any = _older_reduction("reduce_all"), _older_reduction("reduce_any")
reduce_max, reduce_min = _older_reduction("reduce_max"), _older_reduction("reduce_min")
reduce_sum, reduce_prod = _older_reduction("reduce_sum"), _older_reduction("reduce_prod")
reduce_mean = _older_reduction("reduce_mean")
reduce_logsumexp = _older_reduction("reduce_logsumexp")


def argmax(
    input: TensorLike,
    axis: TensorLike | None = None,
    name: str | None = None,
    dimension: TensorLike | None = None,
    output_type: DTypeLike = "int64",
) -> Tensor:
    """The position of the largest value along an axis, by default the first."""
    return tf.argmax(input, either(axis=axis, dimension=dimension), output_type, name)


def argmin(
    input: TensorLike,
    axis: TensorLike | None = None,
    name: str | None = None,
    dimension: TensorLike | None = None,
    output_type: DTypeLike = "int64",
) -> Tensor:
    """The position of the smallest value along an axis, by default the first."""
    return tf.argmin(input, either(axis=axis, dimension=dimension), output_type, name)


def bincount(
    arr: TensorLike,
    weights: TensorLike | None = None,
    minlength: TensorLike | None = None,
    maxlength: TensorLike | None = None,
    dtype: DTypeLike = "int32",
) -> Tensor:
    """How often each integer occurs, or the sum of its weights."""
    return tf.math.bincount(arr, weights, minlength, maxlength, dtype)


def confusion_matrix(
    labels: TensorLike,
    predictions: TensorLike,
    num_classes: TensorLike | None = None,
    dtype: DTypeLike = "int32",
    name: str | None = None,
    weights: TensorLike | None = None,
) -> Tensor:
    """How often each label, by row, was given each prediction, by column."""
    return tf.math.confusion_matrix(labels, predictions, num_classes, weights, dtype, name)


def count_nonzero(
    input_tensor: TensorLike | None = None,
    axis: TensorLike | None = None,
    keepdims: bool | None = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
    reduction_indices: TensorLike | None = None,
    keep_dims: bool | None = None,
    input: TensorLike | None = None,
) -> Tensor:
    """The number of elements that are not zero, along some axes."""
    input = either(input=input, input_tensor=input_tensor)
    axis = either(axis=axis, reduction_indices=reduction_indices)
    keepdims = either(keepdims=keepdims, keep_dims=keep_dims)
    return tf.math.count_nonzero(input, axis, bool(keepdims), dtype, name)


def in_top_k(
    predictions: TensorLike, targets: TensorLike, k: TensorLike, name: str | None = None
) -> Tensor:
    """Whether each target is among the `k` largest predictions of its row."""
    return tf.math.in_top_k(targets, predictions, k, name)


def softmax(
    logits: TensorLike, axis: int | None = None, name: str | None = None, dim: int | None = None
) -> Tensor:
    """The exponentials over their sum along an axis, by default the last."""
    return tf.nn.softmax(logits, either(axis=axis, dim=dim), name)


def log_softmax(
    logits: TensorLike, axis: int | None = None, name: str | None = None, dim: int | None = None
) -> Tensor:
    """The logarithm of `softmax`."""
    return tf.nn.log_softmax(logits, either(axis=axis, dim=dim), name)


publish(globals())
