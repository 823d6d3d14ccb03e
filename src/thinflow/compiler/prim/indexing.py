"""Primitives whose positions are data. None of them can leave its operand."""

from __future__ import annotations

from collections.abc import Sequence

from thinflow.compiler.extents import Dim, same_shape
from thinflow.compiler.ir import Value, make
from thinflow.compiler.prim.constants import constant, full, position_dtype
from thinflow.compiler.prim.elementwise import HALVES, convert, widen
from thinflow.compiler.prim.layout import axis_of, broadcast, reshape
from thinflow.core import dtypes


def _as_index(index: Value | Dim) -> Value:
    if not isinstance(index, Value):
        return constant(index, dtypes.int64)
    return index if index.dtype in dtypes.INDICES else convert(index, dtypes.int64)


def among(indices: Value, size: Dim) -> Value:
    """Indices as int32 or int64, whichever also holds `size`, to be compared with it."""
    return convert(indices, dtypes.int64 if indices.dtype.size > 4 else position_dtype(size))


def take(x: Value, indices: Value, axis: int = 0) -> Value:
    """`np.take`, with indices clamped into range. For several axes, flatten them first."""
    axis = axis_of(axis, x.ndim)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if x.size == 0:
        return full(shape, 0, x.dtype)
    if indices.holds_extents:
        return make("take", [x, _opaque(indices)], shape, x.dtype, axis=axis)
    return make("take", [x, _as_index(indices)], shape, x.dtype, axis=axis)


def _opaque(index: Value) -> Value:
    """Keeps an index that holds extents from being folded, which would pin them."""
    return make("bitcast", [_as_index(index)], index.shape, _as_index(index).dtype)


def _starts(x: Value, starts: Sequence[Value | Dim], sizes: Sequence[Dim]) -> list[Value]:
    if len(sizes) != x.ndim or any(a > b for a, b in zip(sizes, x.shape, strict=True)):
        raise ValueError(f"A part of shape {list(sizes)} does not fit in {list(x.shape)}")
    return [reshape(_as_index(start), ()) for start, _ in zip(starts, sizes, strict=True)]


def dynamic_slice(x: Value, starts: Sequence[Value | Dim], sizes: Sequence[Dim]) -> Value:
    """A block of x. Each start is a scalar value or a number, clamped so that the block fits."""
    firsts = _starts(x, starts, sizes)
    if same_shape(sizes, x.shape):
        return x
    return make("dynamic_slice", [x, *firsts], sizes, x.dtype)


def dynamic_update(x: Value, update: Value, starts: Sequence[Value | Dim]) -> Value:
    """x with one block replaced, in place where that is safe. Starts are as in `dynamic_slice`."""
    firsts = _starts(x, starts, update.shape)
    if same_shape(update.shape, x.shape):
        return update
    return make("dynamic_update", [x, update, *firsts], x.shape, x.dtype)


def scatter(kind: str, x: Value, indices: Value, updates: Value) -> Value:
    """x with `updates[i]` combined into row `indices[i]`, in order, skipping rows out of range.

    `kind` is set, add, mul, min or max. `updates` broadcasts to `indices.shape + x.shape[1:]`.
    """
    updates = broadcast(updates, indices.shape + x.shape[1:])
    if x.size == 0 or updates.size == 0:
        return x
    if kind != "set" and x.dtype in HALVES:
        return convert(scatter(kind, widen(x), indices, widen(updates)), x.dtype)
    rows = reshape(_as_index(indices), [indices.size])
    updates = reshape(updates, rows.shape + x.shape[1:])
    return make("scatter", [x, rows, updates], x.shape, x.dtype, combiner=kind)
