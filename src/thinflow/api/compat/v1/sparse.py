"""`tf.compat.v1.sparse`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api._publishing import publish
from thinflow.api.compat.v1._inheriting import either, inherit
from thinflow.composite.sparse import SparseTensor
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike

__getattr__, __dir__ = inherit(
    __name__,
    "thinflow.api.sparse",
    {".._accumulators": "SparseConditionalAccumulator"},
    {"matmul": "sparse.sparse_dense_matmul", "placeholder": "compat.v1.sparse_placeholder"},
)


def add(
    a: SparseTensor | TensorLike,
    b: SparseTensor | TensorLike,
    threshold: TensorLike | None = None,
    thresh: TensorLike | None = None,
) -> SparseTensor | Tensor:
    """The sum, which is sparse if both are. It then leaves out what is below `threshold`."""
    threshold = either(threshold=threshold, thresh=thresh)
    return tf.sparse.add(a, b, 0 if threshold is None else threshold)


def concat(
    axis: int | None,
    sp_inputs: Sequence[SparseTensor],
    name: str | None = None,
    expand_nonconcat_dim: bool = False,
    concat_dim: int | None = None,
    expand_nonconcat_dims: bool | None = None,
) -> SparseTensor:
    """Joins sparse tensors along an axis."""
    axis = either(axis=axis, concat_dim=concat_dim)
    return tf.sparse.concat(axis, sp_inputs, expand_nonconcat_dims or expand_nonconcat_dim, name)


def split(
    keyword_required: None = None,
    sp_input: SparseTensor | None = None,
    num_split: int | None = None,
    axis: int | None = None,
    name: str | None = None,
    split_dim: int | None = None,
) -> list[SparseTensor]:
    """Cuts a sparse tensor into parts along an axis. All arguments have to be named."""
    axis = either(axis=axis, split_dim=split_dim)
    if keyword_required is not None or any(each is None for each in (sp_input, num_split, axis)):
        raise ValueError("sparse_split needs the keyword arguments sp_input, num_split and axis.")
    return tf.sparse.split(sp_input, num_split, axis, name)


def merge(
    sp_ids: SparseTensor | Sequence[SparseTensor],
    sp_values: SparseTensor,
    vocab_size: TensorLike,
    name: str | None = None,
    already_sorted: bool = False,
) -> SparseTensor:
    """`sp_values`, with the ids in the place of the last index. Several ids make several axes."""
    several = isinstance(sp_ids, list) or type(sp_ids) is tuple
    all_ids: list[Any] = list(sp_ids) if several else [sp_ids]  # type: ignore[arg-type]
    sizes = list(vocab_size) if several else [vocab_size]  # type: ignore[arg-type]
    if len(all_ids) != len(sizes):
        raise ValueError("sp_ids and vocab_size must have equal lengths.")
    with tf.name_scope(name or "SparseMerge"):
        columns = [tf.cast(ids.values, tf.int64)[:, None] for ids in all_ids]
        outer, outer_shape = all_ids[0].indices[:, :-1], all_ids[0].dense_shape[:-1]
        shape = tf.concat([outer_shape, tf.cast(sizes, tf.int64)], 0)
        merged = SparseTensor(tf.concat([outer, *columns], 1), sp_values.values, shape)
        return merged if already_sorted else tf.sparse.reorder(merged)


def _older_reduction(label: str, stays_sparse: bool) -> Callable[..., Tensor | SparseTensor]:
    def reduce(
        sp_input: SparseTensor,
        axis: TensorLike | None = None,
        keepdims: bool | None = None,
        reduction_axes: TensorLike | None = None,
        keep_dims: bool | None = None,
    ) -> Tensor | SparseTensor:
        axis = either(axis=axis, reduction_axes=reduction_axes)
        keepdims = either(keepdims=keepdims, keep_dims=keep_dims)
        return getattr(tf.sparse, label)(sp_input, axis, keepdims, stays_sparse)

    reduce.__doc__ = f"`tf.sparse.{label}` with `output_is_sparse={stays_sparse}`."
    return reduce


reduce_max, reduce_sum = (
    _older_reduction("reduce_max", False),
    _older_reduction("reduce_sum", False),
)
reduce_max_sparse = _older_reduction("reduce_max", True)
reduce_sum_sparse = _older_reduction("reduce_sum", True)


def _older_segments(label: str) -> Callable[..., Tensor]:
    def reduce(
        data: TensorLike,
        indices: TensorLike,
        segment_ids: TensorLike,
        name: str | None = None,
        num_segments: TensorLike | None = None,
        sparse_gradient: bool = False,
    ) -> Tensor:
        newer = getattr(tf.sparse, label)
        return newer(data, indices, segment_ids, num_segments, name, sparse_gradient)

    reduce.__doc__ = f"`tf.sparse.{label}`, with `name` before `num_segments`."
    return reduce


segment_sum, segment_mean = _older_segments("segment_sum"), _older_segments("segment_mean")
segment_sqrt_n = _older_segments("segment_sqrt_n")


publish(globals())
