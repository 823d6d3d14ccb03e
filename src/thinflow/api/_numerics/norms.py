"""Norms, and clipping by them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from thinflow.api._numerics import elementary, reductions
from thinflow.core.convert import convert_to_tensor
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.registry import raw
from thinflow.core.shapes import normalize_axis
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.common.elementwise import vanishing_power
from thinflow.ops.functions import arithmetic as basic
from thinflow.ops.functions import array


def _largest_singular_value(x: Any, axis: tuple[int, int]) -> Any:
    pair = [normalize_axis(each, len(x.shape)) for each in axis]
    order = [each for each in range(len(x.shape)) if each not in pair] + pair
    values = raw.Svd(array.transpose(x, order), compute_uv=False)[0]
    largest = reductions.reduce_max(basic.abs(values), -1)[..., None, None]
    largest = raw.SelectV2(raw.Equal(largest, 0), 0, largest)  # Its subgradient there is 0.
    return array.transpose(largest, [order.index(each) for each in range(len(order))])


def _kept_norm(x: Any, ord: Any, axis: Any, of_matrices: bool) -> Tensor:
    if of_matrices and ord == 2:
        return _largest_singular_value(x, axis)
    if ord in ("fro", "euclidean", 2):
        return vanishing_power(reductions.reduce_sum(x * basic.conj(x), axis, keepdims=True))
    sizes = basic.abs(x)
    if of_matrices:
        summed, compared = axis if ord == 1 else axis[::-1]
        return reductions.reduce_max(reductions.reduce_sum(sizes, summed, True), compared, True)
    if ord == math.inf:
        return reductions.reduce_max(sizes, axis, keepdims=True)
    if ord == 1:
        return reductions.reduce_sum(sizes, axis, keepdims=True)
    powers = vanishing_power(sizes, ord) if ord < 1 else sizes**ord
    return vanishing_power(reductions.reduce_sum(powers, axis, keepdims=True), 1 / ord)


def norm(
    tensor: TensorLike,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """The norm of all elements, of the vectors along one axis, or of the matrices along two."""
    of_matrices = isinstance(axis, tuple | list) and len(axis) == 2
    if of_matrices:
        if not all(isinstance(each, int) for each in axis) or axis[0] == axis[1]:
            raise ValueError(f"`axis` must be None, an integer or two distinct ones, not {axis}.")
        if ord not in ("euclidean", "fro", 1, 2, math.inf):
            raise ValueError(f"`ord` of a matrix is euclidean, fro, 1, 2 or inf, not {ord!r}.")
    elif not (axis is None or isinstance(axis, int)):
        raise ValueError(f"`axis` must be None, an integer or two distinct ones, not {axis}.")
    elif ord != "euclidean" and (isinstance(ord, str) or ord <= 0):
        raise ValueError(f"`ord` of a vector is euclidean or a positive number, not {ord!r}.")
    result = _kept_norm(convert_to_tensor(tensor), ord, axis, of_matrices)
    return result if keepdims else array.squeeze(result, axis, name)


def normalize(
    tensor: TensorLike, ord: Any = "euclidean", axis: Any = None, name: str | None = None
) -> Any:
    """`tensor` over its norm, and that norm with its axes kept."""
    x = convert_to_tensor(tensor)
    size = basic.cast(norm(x, ord, axis, keepdims=True), x.dtype)
    return basic.truediv(x, size, name), size


def _values(tensor: Any) -> Any:
    return convert_to_tensor(tensor.values if isinstance(tensor, IndexedSlices) else tensor)


def _with_values(tensor: Tensor, values: Tensor) -> Any:
    if isinstance(tensor, IndexedSlices):
        return IndexedSlices(values, tensor.indices, tensor.dense_shape)
    return values


def _require_sequence(t_list: Any) -> None:
    if not isinstance(t_list, Sequence) or isinstance(t_list, str):
        raise TypeError(f"`t_list` must be a sequence of tensors, not a {type(t_list).__name__}.")


def global_norm(t_list: Any, name: str | None = None) -> Any:
    """The 2-norm of all elements of several tensors. Any `None` among them is left out."""
    _require_sequence(t_list)
    sums = [reductions.reduce_sum(elementary.square(_values(t))) for t in t_list if t is not None]
    return raw.Identity(
        vanishing_power(elementary.add_n(sums or [convert_to_tensor(0.0)])), name=name
    )


def clip_by_global_norm(
    t_list: Any, clip_norm: TensorLike, use_norm: TensorLike | None = None, name: str | None = None
) -> tuple[list[Any], Any]:
    """The tensors, scaled so that their global norm is at most `clip_norm`; and the norm before.

    If that norm is not finite, every result is NaN.
    """
    _require_sequence(t_list)
    size = global_norm(t_list, name) if use_norm is None else convert_to_tensor(use_norm)
    limit = convert_to_tensor(clip_norm, size.dtype)
    scale = limit * (1 / elementary.maximum(size, limit)) + (size - size)
    clipped = [
        None if t is None else _with_values(t, _values(t) * basic.cast(scale, _values(t).dtype))
        for t in t_list
    ]
    return clipped, size


def clip_by_norm(
    t: Any, clip_norm: TensorLike, axes: TensorLike | None = None, name: str | None = None
) -> Tensor:
    """`t`, scaled down where its 2-norm along `axes` is above `clip_norm`."""
    x = _values(t)
    size = vanishing_power(reductions.reduce_sum(x * x, axes, keepdims=True))
    limit = elementary.maximum(convert_to_tensor(clip_norm, x.dtype), 0)
    scaled = x * limit
    x.shape.assert_is_compatible_with(scaled.shape)
    return _with_values(t, basic.truediv(scaled, elementary.maximum(size, limit), name))
