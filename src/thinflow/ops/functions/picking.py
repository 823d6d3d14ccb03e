"""The public functions that pick slices by index or by mask."""

from __future__ import annotations

from typing import Any

from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.core.variable import Variable
from thinflow.ops.functions import array


@overloadable(Role.GATHER)
def gather(
    params: TensorLike,
    indices: TensorLike,
    validate_indices: Any = None,
    axis: TensorLike | None = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    """The slices of `params` at `indices` along `axis`. Indices are always checked.

    The first `batch_dims` axes of `params` and `indices` correspond to each other.
    """
    indices = array.as_indices(indices)
    axis = batch_dims if axis is None else axis
    rows = type(axis) is int and axis == 0 and batch_dims == 0
    if rows and isinstance(params, Variable) and indices.dtype in dtypes.INDICES:
        return params.sparse_read(indices, name)
    params, axis = convert_to_tensor(params), array.as_indices(axis)
    if not batch_dims:
        return raw.GatherV2(params, indices, axis, name=name)
    return raw.GatherV2(params, indices, axis, batch_dims=batch_dims, name=name)


@overloadable(Role.BOOLEAN_MASK)
def boolean_mask(
    tensor: TensorLike, mask: TensorLike, axis: TensorLike | None = None, name: str = "boolean_mask"
) -> Tensor:
    """The slices where `mask` is true. It covers the axes from `axis` on, which become one."""
    tensor, mask = convert_to_tensor(tensor), convert_to_tensor(mask)
    count, first = mask.shape.rank, array.static_ints(0 if axis is None else axis)
    if count == 0:
        raise ValueError("mask cannot be scalar.")
    if count is None or first is None:
        raise ValueError("tf.boolean_mask needs to know the axis, and the rank of the mask.")
    if first < 0:
        first += len(tensor.shape)
    tensor.shape[first : first + count].assert_is_compatible_with(mask.shape)
    if count > 1:
        sizes = array.shape(tensor)
        merged = raw.Prod(sizes[first : first + count], [0], keep_dims=True)
        sizes = array.concat([sizes[:first], merged, sizes[first + count :]], 0)
        tensor, mask = array.reshape(tensor, sizes), array.reshape(mask, [-1])
    return gather(tensor, array.squeeze(raw.Where(mask), [1]), axis=first, name=name)
