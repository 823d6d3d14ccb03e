"""The functions that pick elements by index vectors or conditions, or put them in place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import as_dtype
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.core.variable import Variable
from thinflow.ops.functions import array


def coordinates(sizes: list[Any], count: int, dtype: DTypeLike) -> list[Any]:
    """For each of the first `count` axes, a tensor of shape `sizes` of positions along it."""
    grids = []
    for axis in range(count):
        column = [sizes[axis] if other == axis else 1 for other in range(len(sizes))]
        positions = array.reshape(array.range(sizes[axis], dtype=dtype), column)
        grids.append(array.broadcast_to(positions, sizes))
    return grids


@overloadable(Role.GATHER_ND)
def gather_nd(
    params: TensorLike,
    indices: object,
    batch_dims: int = 0,
    name: str | None = None,
    bad_indices_policy: str = "",
) -> Tensor:
    """The elements or slices that the vectors along the last axis of `indices` point to."""
    indices = array.as_indices(indices)
    count = array.static_ints(batch_dims)
    if count is None or count < 0:
        raise ValueError(f"batch_dims must be a known, non-negative integer, not {batch_dims!r}.")
    if isinstance(params, Variable) and not count and not bad_indices_policy:
        return params.gather_nd(indices, name)
    params = convert_to_tensor(params)
    if count:
        if indices.shape.rank is None or count >= min(len(indices.shape), params.shape.rank or 99):
            raise ValueError(
                f"batch_dims = {count} must be less than the ranks of params {params.shape} "
                f"and of indices {indices.shape}, and the latter must be known."
            )
        grids = coordinates([*array.dims(indices)[:-1], 1], count, indices.dtype)
        indices = array.concat([*grids, indices], -1)
    return raw.GatherNd(params, indices, bad_indices_policy=bad_indices_policy, name=name)


@overloadable(Role.WHERE)
def where(
    condition: TensorLike,
    x: TensorLike | None = None,
    y: TensorLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`x` where the condition holds and `y` elsewhere; without them, the places where it holds."""
    condition = convert_to_tensor(condition)
    if x is None and y is None:
        return raw.Where(condition, name=name)
    if x is None or y is None:
        raise ValueError("x and y must both be non-None or both be None.")
    return raw.SelectV2(condition, x, y, name=name)


@overloadable(Role.ONE_HOT)
def one_hot(
    indices: TensorLike,
    depth: TensorLike,
    on_value: TensorLike | None = None,
    off_value: TensorLike | None = None,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Adds an axis of size `depth` that has `on_value` (1) at each index, else `off_value` (0)."""
    indices = array.as_indices(indices)
    given = [
        v if v is None else convert_to_tensor(v, dtype_hint=dtype) for v in (on_value, off_value)
    ]
    found = {value.dtype for value in given if value is not None}
    found |= set() if dtype is None else {as_dtype(dtype)}
    if len(found) > 1:
        names = " and ".join(sorted(each.name for each in found))
        raise TypeError(f"on_value, off_value and dtype must agree, but they have dtypes {names}.")
    dtype = found.pop() if found else dtypes.float32
    on, off = (
        make((), dtype) if value is None else value
        for value, make in zip(given, (array.ones, array.zeros), strict=True)
    )
    depth = array.as_indices(depth, dtypes.int32)
    return raw.OneHot(indices, depth, on, off, axis=-1 if axis is None else axis, name=name)


def scatter_nd(
    indices: TensorLike,
    updates: TensorLike,
    shape: TensorLike,
    bad_indices_policy: str = "",
    name: str | None = None,
) -> Tensor:
    """Zeros of `shape`, with `updates` added at the index vectors in `indices`."""
    shape = shape.as_list() if isinstance(shape, TensorShape) else shape
    return raw.ScatterNd(indices, updates, shape, bad_indices_policy=bad_indices_policy, name=name)


def tensor_scatter_nd_update(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Any:
    """`tensor` with the slices at the index vectors in `indices` replaced by `updates`."""
    return raw.TensorScatterUpdate(tensor, indices, updates, name=name)


def _combining(kind: str, summary: str) -> Callable[..., Any]:
    def function(
        tensor: TensorLike,
        indices: TensorLike,
        updates: TensorLike,
        bad_indices_policy: str = "",
        name: str | None = None,
    ) -> Any:
        op = getattr(raw, f"TensorScatter{kind}")
        return op(tensor, indices, updates, bad_indices_policy=bad_indices_policy, name=name)

    function.__name__ = function.__qualname__ = f"tensor_scatter_nd_{kind.lower()}"
    function.__doc__ = f"`tensor` with the slices at `indices` {summary} `updates`."
    return function


tensor_scatter_nd_add = _combining("Add", "increased by")
tensor_scatter_nd_sub = _combining("Sub", "decreased by")
tensor_scatter_nd_min = _combining("Min", "lowered to")
tensor_scatter_nd_max = _combining("Max", "raised to")
