"""`tf.compat.v1.ragged`: ragged tensors that a session feeds and fetches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import thinflow.api as tf
from thinflow.api.compat.v1 import _graphs
from thinflow.api.compat.v1._inheriting import inherit
from thinflow.api.compat.v1._values import RaggedTensorValue
from thinflow.core.context import building
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, DTypeLike, ShapeLike

__getattr__, __dir__ = inherit(__name__, "thinflow.api.ragged")


def constant_value(
    pylist: Any,
    dtype: DTypeLike | None = None,
    ragged_rank: int | None = None,
    inner_shape: Sequence[int] | None = None,
    row_splits_dtype: DTypeLike = "int64",
) -> RaggedTensorValue | Array:
    """Nested lists as the value that a session feeds to a ragged placeholder."""
    if dtype is None:
        dtype = np.array(tf.nest.flatten(pylist)).dtype
    with building(None):
        ragged = tf.ragged.constant(pylist, dtype, ragged_rank, inner_shape, None, row_splits_dtype)
        value: Any = np.asarray(getattr(ragged, "flat_values", ragged))
        if value.dtype.hasobject and isinstance(tf.nest.flatten(pylist)[0], str):
            value = np.char.decode(value.astype(bytes), "utf-8")
        for splits in reversed(getattr(ragged, "nested_row_splits", ())):
            value = RaggedTensorValue(value, splits.numpy())
    return value


def placeholder(
    dtype: DTypeLike, ragged_rank: int, value_shape: ShapeLike = None, name: str | None = None
) -> tf.RaggedTensor | Tensor:
    """A ragged tensor whose value a session is fed."""
    if ragged_rank == 0:
        return _graphs.placeholder(dtype, value_shape, name)
    with tf.name_scope(name or "RaggedPlaceholder"):
        shape = tf.TensorShape([None]).concatenate(value_shape)
        result: Any = _graphs.placeholder(dtype, shape, "flat_values")
        for level in reversed(range(ragged_rank)):
            splits = _graphs.placeholder(tf.int64, [None], f"row_splits_{level}")
            result = tf.RaggedTensor.from_row_splits(result, splits, validate=False)
    return result
