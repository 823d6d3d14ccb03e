"""NumPy's functions that reshape, join, split and pick."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from thinflow import api as tf
from thinflow.api.experimental.numpy._arrays import array, promoted, sizes
from thinflow.api.experimental.numpy._elementwise import refuse
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike


def shape(a: Any) -> Any:
    """A tuple if it is known while tracing, or else a tensor."""
    a = array(a)
    return tuple(a.shape) if a.shape.is_fully_defined() else tf.shape(a)


def ndim(a: TensorLike) -> Any:
    """The number of axes."""
    a = array(a)
    return tf.rank(a) if a.shape.rank is None else a.shape.rank


def size(x: TensorLike, axis: int | None = None) -> Any:
    """The number of elements, or the size of an axis."""
    x = array(x)
    if axis is not None:
        return shape(x)[axis]
    return x.shape.num_elements() if x.shape.is_fully_defined() else tf.size(x)


def isscalar(num: Any) -> Any:
    """Whether it has no axes."""
    return ndim(num) == 0


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex."""
    return array(x).dtype.is_complex


def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def reshape(a: Any, newshape: Any, order: str = "C") -> Any:
    """The same elements in another shape, read in the order C or F."""
    if order not in ("C", "F"):
        raise ValueError(f"`order` must be 'C' or 'F', not {order!r}.")
    if order == "F":
        return transpose(tf.reshape(transpose(a), sizes(newshape)[::-1]))
    return tf.reshape(array(a), sizes(newshape))


def ravel(a: TensorLike) -> Any:
    """The elements as a vector."""
    return reshape(a, -1)


def flatten(a: Any, order: str = "C") -> Any:
    """`ravel`, in any order."""
    return reshape(a, -1, "C" if order in ("A", "K") else order)


def along(a: TensorLike, axis: TensorLike | None) -> tuple[Any, Any]:
    """An array and an axis, where `None` stands for the flattened array."""
    return (ravel(a), 0) if axis is None else (array(a), axis)


def transpose(a: TensorLike, axes: TensorLike | None = None) -> Tensor:
    """Permutes the axes, by default in reverse."""
    return tf.transpose(array(a), axes)


def swapaxes(a: TensorLike, axis1: int, axis2: int) -> Tensor:
    """Exchanges two axes."""
    order = list(range(ndim(a)))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(a, order)


def moveaxis(a: TensorLike, source: Any, destination: Any) -> Tensor:
    """Moves axes, and keeps the others in order."""
    labelled = np.empty(range(ndim(a)))
    return transpose(a, np.moveaxis(labelled, source, destination).shape)


def expand_dims(a: Any, axis: Any) -> Any:
    """Adds an axis of size 1."""
    return tf.expand_dims(array(a), axis)


def squeeze(a: Any, axis: Any = None) -> Any:
    """Removes axes of size 1."""
    return tf.squeeze(array(a), axis)


def _at_least(rank: int, arrays: Any) -> Any:
    found = [array(each, ndmin=min(rank, 2)) for each in arrays]
    found = [each[..., None] if ndim(each) < rank else each for each in found]
    return found[0] if len(found) == 1 else found


def atleast_1d(*arys: TensorLike) -> Tensor:
    """Each with at least one axis."""
    return _at_least(1, arys)


def atleast_2d(*arys: TensorLike) -> Tensor:
    """Each with at least two axes."""
    return _at_least(2, arys)


def atleast_3d(*arys: TensorLike) -> Tensor:
    """Each with at least three axes."""
    return _at_least(3, arys)


def broadcast_to(array: Any, shape: Any) -> Any:
    """Repeats along the axes of size 1."""
    return tf.broadcast_to(*promoted(array), sizes(shape))  # type: ignore[call-arg]


def broadcast_arrays(*args: TensorLike) -> list[Any]:
    """Each in the shape that they broadcast to together."""
    arrays, common = list(map(array, args)), sizes([])
    for each in arrays:
        common = tf.broadcast_dynamic_shape(common, tf.shape(each))
    return [tf.broadcast_to(each, common) for each in arrays]


def concatenate(arys: Any, axis: int | None = 0) -> Tensor:
    """Joins along an axis."""
    return tf.concat([along(each, axis)[0] for each in promoted(*arys)], axis or 0)


def append(arr: Any, values: TensorLike, axis: int | None = None) -> Any:
    """`concatenate` of two."""
    return concatenate([arr, values], axis)


def stack(arrays: Any, axis: int = 0) -> Tensor:
    """Joins along a new axis."""
    return tf.stack(promoted(*arrays), axis)


def hstack(tup: Any) -> Tensor:
    """Joins columns."""
    arrays = list(map(atleast_1d, tup))
    return concatenate(arrays, min(1, ndim(arrays[0]) - 1))


def vstack(tup: Any) -> Tensor:
    """Joins rows."""
    return concatenate(map(atleast_2d, tup))


def dstack(tup: Any) -> Tensor:
    """Joins along the third axis."""
    return concatenate(map(atleast_3d, tup), 2)


def split(ary: TensorLike, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """Cuts into a number of equal parts, or at some indices."""
    ary = array(ary)
    if isinstance(indices_or_sections, int):
        return tf.split(ary, indices_or_sections, axis)
    before = (slice(None),) * normalize_axis_index(axis, ndim(ary))
    cuts = map(slice, [None, *indices_or_sections], [*indices_or_sections, None])
    return [ary[(*before, cut)] for cut in cuts]


def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` between rows."""
    return split(ary, indices_or_sections)


def hsplit(ary: TensorLike, indices_or_sections: TensorLike) -> list[Any]:
    """`split` between columns."""
    return split(ary, indices_or_sections, min(1, ndim(ary) - 1))


def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2)


def tile(a: TensorLike, reps: Any) -> Any:
    """Repeats the whole array."""
    reps = sizes(reps)
    a = array(a, ndmin=reps.shape[0])
    return tf.tile(a, tf.pad(reps, [[ndim(a) - reps.shape[0], 0]], constant_values=1))


def repeat(a: TensorLike, repeats: TensorLike, axis: int | None = None) -> Tensor:
    """Repeats each element."""
    return tf.repeat(array(a), repeats, axis)


def pad(array: Any, pad_width: Any, mode: str, **kwargs: Any) -> Any:
    """Pads in the mode constant, reflect or symmetric."""
    value = kwargs.pop("constant_values", 0)
    refuse(**kwargs)
    (x,) = promoted(array)
    return tf.pad(
        x, tf.broadcast_to(pad_width, [ndim(x), 2]), mode.upper(), tf.cast(value, x.dtype)
    )


def flip(m: TensorLike, axis: Any = None) -> Tensor:
    """Reverses some axes, by default all."""
    axes = range(ndim(m)) if axis is None else normalize_axis_tuple(axis, ndim(m))
    return tf.reverse(array(m), list(axes))


def flipud(m: TensorLike) -> Tensor:
    """Reverses the rows."""
    return flip(m, 0)


def fliplr(m: TensorLike) -> Tensor:
    """Reverses the columns."""
    return flip(m, 1)


def rot90(m: TensorLike, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    """Turns by `k` right angles, from the first of the axes towards the second."""
    for _ in range(k % 4):
        m = swapaxes(flip(m, axes[1]), *axes)
    return array(m)


def roll(a: TensorLike, shift: TensorLike, axis: Any = None) -> Tensor:
    """Shifts cyclically."""
    flat, axis = along(a, axis)
    return tf.reshape(tf.roll(flat, shift, axis), tf.shape(array(a)))


def take(
    a: TensorLike, indices: TensorLike, axis: int | None = None, out: Any = None, mode: str = "clip"
) -> Any:
    """Gathers along an axis. An index out of range is clipped, wrapped or raises."""
    refuse(out=out)
    if mode not in ("clip", "wrap", "raise"):
        raise ValueError(f"`mode` must be 'clip', 'wrap' or 'raise', not {mode!r}.")
    (a, axis), indices = along(a, axis), array(indices)
    count = tf.cast(tf.shape(a)[axis], indices.dtype)
    if mode == "clip":
        indices = tf.clip_by_value(indices, 0, count - 1)
    return tf.gather(a, indices % count if mode == "wrap" else _forward(indices, count), axis=axis)


def _forward(indices: Tensor, count: TensorLike) -> Tensor:
    return tf.where(indices < 0, indices + tf.cast(count, indices.dtype), indices)


def _picked(a: TensorLike, axes: list[int], indices: list[Any]) -> Tensor:
    """`a` at indices into some of its axes. The indices' own axes come first."""
    a = moveaxis(a, axes, range(len(axes)))
    places = [_forward(array(each, np.int64), tf.shape(a)[i]) for i, each in enumerate(indices)]
    return tf.gather_nd(a, tf.stack(broadcast_arrays(*places), -1))


def take_along_axis(arr: TensorLike, indices: TensorLike, axis: int | None) -> Tensor:
    """Gathers along an axis, with indices for each place on the others."""
    arr, axis = along(arr, axis)
    shapes = 1 - 2 * np.eye(ndim(arr), dtype=np.int32)
    grid = [tf.reshape(tf.range(tf.shape(arr)[i]), each) for i, each in enumerate(shapes)]
    grid[axis] = indices
    return _picked(arr, list(range(ndim(arr))), grid)


def compress(condition: TensorLike, a: TensorLike, axis: int | None = None) -> Tensor:
    """The slices for which a vector is true."""
    return take(a, tf.where(array(condition, bool))[:, 0], axis, mode="raise")


def diagonal(a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """A diagonal of two axes, as the last axis."""
    matrices = moveaxis(a, (axis1, axis2), (-2, -1))
    return tf.linalg.diag_part(matrices[..., max(-offset, 0) :, max(offset, 0) :])


def diag(v: TensorLike, k: int = 0) -> Tensor:
    """The matrix with a vector on diagonal `k`, or that diagonal of a matrix."""
    if ndim(v) not in (1, 2):
        raise ValueError(f"`v` must be a vector or a matrix, but has {ndim(v)} axes.")
    return diagonal(v, k) if ndim(v) == 2 else tf.linalg.diag(array(v), k=k)


def diagflat(v: Any, k: int = 0) -> Any:
    """`diag` of the flattened array."""
    return diag(ravel(v), k)


def _is_basic(item: Any) -> bool:
    return item is None or item is Ellipsis or isinstance(item, slice)


def index(a: Any, key: Any, plain: Any) -> Any:
    """`a[key]` with NumPy's integer and boolean arrays. `plain` does what TensorFlow can."""
    items = key if isinstance(key, tuple) else (key,)
    if all(_is_basic(item) or ndim(item) == 0 for item in items):
        return plain(a, key)
    expanded: list[Any] = []
    for item in items:
        is_mask = not _is_basic(item) and array(item).dtype is tf.bool
        expanded += tf.unstack(tf.where(item), axis=1) if is_mask else [item]
    chosen = [place for place, item in enumerate(expanded) if not _is_basic(item)]
    a = plain(a, tuple(item if _is_basic(item) else slice(None) for item in expanded))
    gap = next((place for place, item in enumerate(expanded) if item is Ellipsis), len(expanded))
    axes = [place if place < gap else place + ndim(a) - len(expanded) for place in chosen]
    result = _picked(a, axes, [expanded[place] for place in chosen])
    if chosen[-1] - chosen[0] >= len(chosen):  # Arrays that are apart have no place to go back to.
        return result
    count = ndim(result) - ndim(a) + len(axes)
    return moveaxis(result, range(count), range(axes[0], axes[0] + count))
