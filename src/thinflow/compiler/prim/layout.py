"""Primitives that only move elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from thinflow.compiler.extents import Dim, Extent, Shape, greatest, same, same_shape
from thinflow.compiler.ir import Operand, Value, make, wrap


def _sizes(shape: Sequence[Dim]) -> Shape:
    return tuple([size if isinstance(size, Extent) else int(size) for size in shape])


def _checked(shape: Sequence[Dim]) -> Shape:
    sizes = _sizes(shape)
    if any(size < 0 for size in sizes):
        raise ValueError(f"A shape cannot have a negative size, but got {list(sizes)}")
    return sizes


def axis_of(axis: Dim, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"Axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def reshape(x: Value, shape: Sequence[Dim]) -> Value:
    """The same elements in row-major order. One size may be -1."""
    sizes = _sizes(shape)
    if any(same(size, -1) for size in sizes):
        rest = math.prod(size for size in sizes if not same(size, -1))
        sizes = tuple((x.size // rest if rest else 0) if same(s, -1) else s for s in sizes)
    if same_shape(sizes, x.shape):
        return x
    if math.prod(_checked(sizes)) != x.size:
        raise ValueError(f"Cannot reshape {list(x.shape)} to {list(shape)}")
    return make("reshape", [x], sizes, x.dtype)


def expand_dims(x: Value, axis: int) -> Value:
    axis = axis_of(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def transpose(x: Value, perm: Sequence[int]) -> Value:
    """Axis i of the result is axis `perm[i]` of x."""
    order = tuple(axis_of(axis, x.ndim) for axis in perm)
    if sorted(order) != list(range(x.ndim)):
        raise ValueError(f"{list(perm)} is not a permutation of {x.ndim} axes")
    shape = [x.shape[axis] for axis in order]
    moved = [axis for axis in order if not same(x.shape[axis], 1)]
    if moved == sorted(moved):
        return reshape(x, shape)
    return make("transpose", [x], shape, x.dtype, perm=order)


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    """The shape that NumPy's rule gives."""
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if same(size, 1) or same(size, result[axis]):
                continue
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                raise ValueError("Incompatible shapes: " + " vs. ".join(str([*s]) for s in shapes))
    return tuple(result)


def broadcast(x: Value, shape: Sequence[Dim]) -> Value:
    """Repeats x to `shape` by NumPy's rule."""
    if same_shape(shape, x.shape):
        return x
    sizes = _checked(shape)
    own = (1,) * (len(sizes) - x.ndim) + x.shape
    if x.ndim > len(sizes) or any(a != 1 and a != b for a, b in zip(own, sizes, strict=True)):
        raise ValueError(f"Cannot broadcast {list(x.shape)} to {list(sizes)}")
    x = reshape(x, [1 if a == 1 else b for a, b in zip(own, sizes, strict=True)])
    return x if same_shape(x.shape, sizes) else make("broadcast", [x], sizes, x.dtype)


def slice(
    x: Value, starts: Sequence[Dim], sizes: Sequence[Dim], strides: Sequence[int] | None = None
) -> Value:
    """Along each axis, `size` elements from `start` in steps of `stride`, which may be negative."""
    starts, sizes = _sizes(starts), _checked(sizes)
    steps = (1,) * x.ndim if strides is None else tuple(map(int, strides))
    if any(size == 0 for size in sizes):
        return broadcast(wrap(np.zeros((), x.dtype.numpy), x.dtype), sizes)
    for start, size, step, whole in zip(starts, sizes, steps, x.shape, strict=True):
        if not (0 <= start < whole and 0 <= start + (size - 1) * step < whole):
            raise ValueError(f"{list(sizes)} from {list(starts)} is not within {list(x.shape)}")
    steps = tuple(1 if same(size, 1) else step for size, step in zip(sizes, steps, strict=True))
    if same_shape(sizes, x.shape) and all(step == 1 for step in steps):
        return x
    return make("slice", [x], sizes, x.dtype, starts=starts, strides=steps)


def slice_axis(x: Value, axis: int, start: Dim, size: Dim) -> Value:
    """`slice` along one axis."""
    starts: list[Dim] = [0] * x.ndim
    sizes = list(x.shape)
    starts[axis], sizes[axis] = start, size
    return slice(x, starts, sizes)


def reverse(x: Value, axes: Sequence[int]) -> Value:
    flipped = {axis_of(axis, x.ndim) for axis in axes}
    starts = [size - 1 if axis in flipped else 0 for axis, size in enumerate(x.shape)]
    return slice(x, starts, x.shape, [-1 if axis in flipped else 1 for axis in range(x.ndim)])


def concat(values: Sequence[Value], axis: int) -> Value:
    first = values[0]
    axis = axis_of(axis, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    parts = []
    for part in values:
        fits = part.ndim == first.ndim and part.dtype is first.dtype
        if not fits or part.shape[:axis] != before or part.shape[axis + 1 :] != after:
            raise ValueError(f"Cannot join {list(first.shape)} and {list(part.shape)} on {axis}")
        if not same(part.shape[axis], 0):
            parts.append(reshape(part, (*before, part.shape[axis], *after)))
    if len(parts) < 2:
        return parts[0] if parts else first
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    return make("concat", parts, shape, first.dtype, axis=axis)


def stack(values: Sequence[Value], axis: int = 0) -> Value:
    return concat([expand_dims(value, axis) for value in values], axis)


def pad(x: Value, padding: Sequence[Sequence[Dim]], fill: Operand = 0) -> Value:
    """Adds `(before, after)` copies of a scalar along each axis. A negative amount cuts."""
    before, after = (_sizes([pair[side] for pair in padding]) for side in (0, 1))
    shape = _checked([a + size + b for a, size, b in zip(before, x.shape, after, strict=True)])
    if not isinstance(fill, Value):
        fill = wrap(np.asarray(fill, x.dtype.numpy), x.dtype)
    starts = [greatest(-a, 0) for a in before]
    kept = [size - a - greatest(-b, 0) for size, a, b in zip(x.shape, starts, after, strict=True)]
    if any(size <= 0 for size in kept):
        return broadcast(fill, shape)
    x = slice(x, starts, kept)
    if same_shape(shape, x.shape):
        return x
    offsets = tuple(a + start for a, start in zip(before, starts, strict=True))
    return make("pad", [x, reshape(fill, ())], shape, x.dtype, before=offsets)


def unfold(
    x: Value, sizes: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int] | None = None
) -> Value:
    """Every window of `[batch, *space, channels]`, as `[batch, *places, *sizes, channels]`."""
    strides = tuple(map(int, strides))
    dilations = (1,) * len(sizes) if dilations is None else tuple(map(int, dilations))
    if min(*strides, *dilations) < 1 or any(size < 1 for size in sizes):
        raise ValueError("A window's sizes, strides and dilations must be positive")
    places = []
    for whole, size, stride, dilation in zip(x.shape[1:-1], sizes, strides, dilations, strict=True):
        room = whole - (size - 1) * dilation - 1
        places.append(room // stride + 1 if room >= 0 else 0)
    shape = _sizes((x.shape[0], *places, *sizes, x.shape[-1]))
    if all(same(size, 1) for size in sizes):
        corners = (x.shape[0], *places, x.shape[-1])
        return reshape(slice(x, [0] * x.ndim, corners, (1, *strides, 1)), shape)
    return make("unfold", [x], shape, x.dtype, strides=strides, dilations=dilations)
