"""What the ordinary functions do when they are given a sparse tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thinflow.composite.sparse import SPARSE_OVERLOADS, SparseTensor, as_sparse
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.functions import array as arrays

overloads = SPARSE_OVERLOADS.of


@overloads(Role.STORED_VALUES)
def _of_values(function: Callable[..., Any], /, **arguments: object) -> SparseTensor:
    name, sparse = next(iter(arguments.items()))
    if not isinstance(sparse, SparseTensor):
        return NotImplemented
    return sparse.with_values(function(**arguments | {name: sparse.values}))


@overloads(Role.SHAPE)
def _shape(function: Any, input: Any, out_type: Any) -> Any:
    return raw.Cast(input.dense_shape, DstT=out_type or dtypes.int32)


@overloads(Role.SIZE)
def _size(function: Callable[..., Any], input: SparseTensor, out_type: DTypeLike | None) -> Tensor:
    return raw.Cast(raw.Prod(input.dense_shape, 0), DstT=out_type or dtypes.int32)


@overloads(Role.RANK)
def _rank(function: Callable[..., Any], input: SparseTensor) -> Tensor:
    return raw.Size(input.dense_shape)


def weights_like(sparse: SparseTensor, weights: TensorLike) -> Any:
    """The weight of each value, out of a dense tensor or a sparse one with the same indices."""
    if not isinstance(weights, SparseTensor):
        return raw.GatherNd(weights, sparse.indices)
    same = raw.Equal(sparse.indices, as_sparse(weights).indices, incompatible_shape_error=False)
    raw.Assert(raw.All(arrays.reshape(same, [-1]), 0), ["The weights must have the same indices."])
    return weights.values


def bin_count(
    values: TensorLike,
    weights: Any,
    axis: Any,
    minlength: Any,
    maxlength: Any,
    dtype: DTypeLike,
    binary_output: bool,
) -> tuple[Any, Any]:
    """The number of bins and the weights, as the ops behind `tf.math.bincount` take them."""
    if axis != -1:
        raise ValueError(f"axis must be None, 0 or -1, not {axis}.")
    if weights is not None and binary_output:
        raise ValueError("binary_output and weights cannot be used together.")
    size = raw.Maximum(raw.Max(values, 0), -1) + 1
    for bound, limit in ((minlength, raw.Maximum), (maxlength, raw.Minimum)):
        if bound is not None:
            size = limit(size, raw.Cast(convert_to_tensor(bound), DstT=size.dtype))
    return size, arrays.zeros([0], dtype) if weights is None else weights


@overloads(Role.BINCOUNT)
def _bincount(
    function: Callable[..., Any], arr: SparseTensor, weights: Any, axis: int | None, **others: Any
) -> Tensor:
    if not isinstance(arr, SparseTensor):
        return NotImplemented
    weights = None if weights is None else weights_like(arr, weights)
    if not axis:
        return function(arr.values, weights, **others)
    size, weights = bin_count(arr.values, weights, axis, **others)
    return raw.SparseBincount(*arr.parts, size, weights, binary_output=others["binary_output"])
