"""Ops that read or replace a block of a tensor, which may have strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim, greatest, least
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.shapes import TensorShape, unknown_shape
from thinflow.core.static import constant_value_as_shape, partial_value
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.array.creation import full, zero_of
from thinflow.ops.common import axes as free
from thinflow.ops.common.broadcasting import unbroadcast
from thinflow.ops.common.sizes import require_sizes, vector
from thinflow.ops.functions import array

MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
MASK_ATTRS = ", ".join(f"{mask}: int = 0" for mask in MASKS)
BOUNDS = "begin: Index, end: Index, strides: Index"

# In a key `None` has its Python meanings, so a value that is not known while tracing is this.
_UNSURE: Any = object()
# Nearly every axis is longer than a bound up to this.
_MARGIN = 8


class _Span(NamedTuple):
    """What is taken from one axis. In a lowering, `start` may be a value."""

    start: Any
    length: Any
    step: Any


def _key(begin: Any, end: Any, strides: Any, masks: dict[str, Any]) -> tuple[Any, ...]:
    """The Python subscript that the op's inputs encode. It has exactly one ellipsis."""
    if not len(begin) == len(end) == len(strides):
        raise ValueError("begin, end and strides must be vectors of one length")
    open_begin, open_end, ellipsis, new_axis, shrink = (masks[name] for name in MASKS)
    key: list[Any] = []
    for position, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << position
        if ellipsis & bit:
            key.append(...)
        elif new_axis & bit:
            key.append(None)
        elif type(step) is int and (step == 0 or (step < 0 and shrink & bit)):
            raise ValueError(f"strides[{position}] cannot be {step}")
        elif shrink & bit:
            key.append(start)
        else:
            key.append(
                slice(None if open_begin & bit else start, None if open_end & bit else stop, step)
            )
    count = sum(item is ... for item in key)
    if count > 1:
        raise ValueError("Multiple ellipses in slice spec not allowed")
    return tuple(key) if count else (*key, ...)


def _settled(part: object) -> Any:
    return prim.ints(part) if isinstance(part, prim.Value) else part


def _span(item: slice, size: int | None) -> _Span:
    start, stop, step = map(_settled, (item.start, item.stop, item.step))
    if start is None and stop is None and step in (1, -1):
        return _Span(0 if step == 1 or size is None else size - 1, size, step)
    if size is None or any(part is _UNSURE for part in (start, stop, step)):
        return _Span(None, None, None)
    step = int(step)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: int | None, default: int) -> Dim:
        if bound is None:
            return default
        # A limit such as the first 512 elements cuts in some calls only, so it gets no guard.
        truncates = type(bound) is int and abs(bound) > _MARGIN
        larger, smaller = (greatest, least) if truncates else (max, min)
        return larger(bound + size, low) if bound < 0 else smaller(bound, high)

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = clamped(start, first), clamped(stop, last)
    distance = stop - start if step > 0 else start - stop
    return _Span(start, (distance + abs(step) - 1) // abs(step) if distance > 0 else 0, step)


def _position(index: Any, size: Any, axis: int) -> Any:
    if isinstance(index, prim.Value):
        index = prim.among(index, size)
        limit = prim.constant(size, index.dtype)
        message = f"slice index {{}} of dimension {axis} out of bounds."
        prim.check((index < limit) & (index >= -limit), message, index)
        return prim.select(index < 0, index + limit, index)
    if index is _UNSURE or size is None:
        return None
    if not -size <= index < size:
        raise ValueError(f"slice index {index} of dimension {axis} out of bounds")
    return index + size if index < 0 else index


def _resolve(key: tuple[Any, ...], sizes: Any) -> tuple[list[_Span], list[Any]]:
    """A span for each axis of the input, and the shape of the result."""
    skipped = len(sizes) - sum(item is not None and item is not ... for item in key)
    if skipped < 0:
        raise ValueError(f"Index out of range: the input has only {len(sizes)} dims")
    spans: list[_Span] = []
    shape: list[Any] = []
    for written in key:
        for item in [slice(None, None, 1)] * skipped if written is ... else [written]:
            axis = len(spans)
            if item is None:
                shape.append(1)
            elif isinstance(item, slice):
                spans.append(_span(item, sizes[axis]))
                shape.append(spans[-1].length)
            else:
                spans.append(_Span(_position(item, sizes[axis], axis), 1, 1))
    return spans, shape


def subscript_of(node: Application) -> tuple[Any, ...]:
    """The Python subscript of a strided slice, with an ellipsis at its end if it has no other."""
    bounds = [partial_value(tensor) for tensor in node.inputs[1:]]
    if any(each is None for each in bounds):
        raise ValueError("The bounds are unknown")
    begin, end, strides = (
        [_UNSURE if n is None else n for n in each] for each in bounds if each is not None
    )
    return _key(begin, end, strides, node.attrs)


def _free_axes(node: Application) -> free.FreeAxes:
    """An axis is free if all of it is taken, in order."""
    key = subscript_of(node)
    skipped = free.rank_of(node.input) - sum(item is not None and item is not ... for item in key)
    taken: list[int | None] = []
    given: list[int | None] = []
    for written in key:
        for item in [slice(None, None, 1)] * skipped if written is ... else [written]:
            label = len(taken) if item in (slice(None, None, 1), slice(0, None, 1)) else None
            taken += [label] * (item is not None)
            given += [label] * (item is None or isinstance(item, slice))
    return free.FreeAxes({0: taken}, [given])


def sliced_shape(
    shape: TensorShape, bounds: Sequence[Tensor], masks: dict[str, Any]
) -> TensorShape:
    """The static shape of a strided slice."""
    length = next(
        (t.shape[0] for t in bounds if t.shape.rank == 1 and t.shape[0] is not None), None
    )
    vectors: Any = [vector(tensor, "begin, end and strides", length) for tensor in bounds]
    if length is None or not shape:
        return unknown_shape()
    begin, end, strides = ([_UNSURE if v is None else v for v in values] for values in vectors)
    return TensorShape(_resolve(_key(begin, end, strides, masks), tuple(shape))[1])


def array_key(bounds: Sequence[Array], masks: dict[str, Any]) -> tuple[Any, ...]:
    """The NumPy subscript of a strided slice, in a kernel."""
    begin, end, strides = bounds
    if not begin.ndim == end.ndim == strides.ndim == 1:
        raise ValueError("begin, end and strides must be vectors")
    return _key(begin.tolist(), end.tolist(), strides.tolist(), masks)


def _elements(values: Value) -> list[Any]:
    """A vector in a lowering, as numbers where they are known and scalar values elsewhere."""
    if prim.known(values) is not None:
        return prim.ints(values)
    if values.op == "concat":
        return [element for part in values.args for element in _elements(part)]
    return [prim.reshape(prim.slice_axis(values, 0, i, 1), ()) for i in range(values.shape[0])]


def _lowered(
    sizes: Sequence[Dim], bounds: Sequence[Value], masks: dict[str, Any]
) -> tuple[list[_Span], list[Any]]:
    begin, end, strides = bounds
    return _resolve(_key(_elements(begin), _elements(end), prim.ints(strides), masks), sizes)


def _block(x: Value, spans: list[_Span]) -> Value:
    moving = [isinstance(span.start, prim.Value) for span in spans]
    if any(moving):
        starts = [span.start if moves else 0 for span, moves in zip(spans, moving, strict=True)]
        sizes = [s.length if m else size for s, m, size in zip(spans, moving, x.shape, strict=True)]
        x = prim.dynamic_slice(x, starts, sizes)
    starts = [0 if moves else span.start for span, moves in zip(spans, moving, strict=True)]
    return prim.slice(x, starts, [span.length for span in spans], [span.step for span in spans])


def _spread(values: Value, spans: list[_Span]) -> tuple[Any, list[Any]]:
    """The values of a slice in the order and spacing of the input, and where they start."""
    values, starts = prim.reshape(values, [span.length for span in spans]), []
    for axis, (start, count, step) in enumerate(spans):
        if step < 0:
            values, start = prim.reverse(values, [axis]), start + (count - 1) * step
        if abs(step) > 1:
            before, after = values.shape[:axis], values.shape[axis + 1 :]
            gaps = [(0, abs(step) - 1 if i == axis + 1 else 0) for i in range(values.ndim + 1)]
            spaced = prim.pad(prim.expand_dims(values, axis + 1), gaps)
            spaced = prim.reshape(spaced, (*before, count * abs(step), *after))
            values = prim.slice_axis(spaced, axis, 0, (count - 1) * abs(step) + 1)
        starts.append(start)
    return values, starts


def lower_update(x: Value, bounds: Sequence[Value], value: Value, masks: dict[str, Any]) -> Value:
    """`x` with a strided slice replaced by `value`."""
    spans, shape = _lowered(x.shape, bounds, masks)
    value = prim.broadcast(value, shape)
    if value.size == 0:
        return x
    block, starts = _spread(value, spans)
    if any(abs(span.step) > 1 for span in spans):
        chosen, _ = _spread(prim.full(shape, True, dtypes.bool), spans)
        block = prim.select(chosen, block, prim.dynamic_slice(x, starts, block.shape))
    return prim.dynamic_update(x, block, starts)


def check_update(
    shape: TensorShape, bounds: Sequence[Tensor], value: Tensor, masks: dict[str, Any]
) -> None:
    """Checks that `value` broadcasts to a strided slice."""
    target, given = sliced_shape(shape, bounds, masks), value.shape
    if target and given:
        pairs = zip(given[::-1], target[::-1], strict=False)
        if len(given) > len(target) or any(
            a not in (None, 1, b) and b is not None for a, b in pairs
        ):
            raise ValueError(f"A value of shape {given} does not fit a slice of shape {target}")


def _masks_of(node: Application) -> dict[str, int]:
    return {mask: node.attrs[mask] for mask in MASKS}


@op("StridedSlice", f"input: T, {BOUNDS}", "output: T", MASK_ATTRS, Index=INDICES | {dtypes.int16})
class StridedSlice:
    rearranges = True
    free_axes = _free_axes
    kernel_checks_shapes = True
    compile_from = math.inf

    def shape(input: Tensor, *bounds: Tensor, **masks: object) -> InferredShape:
        return sliced_shape(input.shape, bounds, masks)

    def kernel(input: Array, *bounds: Array, **masks: object) -> Array:
        return input[array_key(bounds, masks)]

    def lower(input: Value, *bounds: Value, **masks: object) -> Value:
        spans, shape = _lowered(input.shape, bounds, masks)
        return prim.reshape(_block(input, spans), shape)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        bounds = node.inputs[1:]
        if node.Index not in INDICES:
            bounds = [raw.Cast(bound, DstT=dtypes.int32) for bound in bounds]
        shape = array.shape_of(node.input, bounds[0].dtype)
        return raw.StridedSliceGrad(shape, *bounds, upstream, **_masks_of(node)), None, None, None


@op("StridedSliceGrad", f"shape: Index, {BOUNDS}, dy: T", "output: T", MASK_ATTRS, Index=INDICES)
class StridedSliceGrad:
    def shape(
        shape: Tensor, begin: Tensor, end: Tensor, strides: Tensor, dy: Tensor, **masks: object
    ) -> InferredShape:
        require_sizes(vector(shape, "shape"), "shape")
        whole = constant_value_as_shape(shape)
        sliced_shape(whole, (begin, end, strides), masks).assert_is_compatible_with(dy.shape)
        return whole

    def kernel(
        shape: Array, begin: Array, end: Array, strides: Array, dy: Array, **masks: object
    ) -> Array:
        result = full(shape.tolist(), zero_of(dy.dtype))
        result[array_key((begin, end, strides), masks)] = dy
        return result

    def lower(
        shape: Value, begin: Value, end: Value, strides: Value, dy: Value, **masks: object
    ) -> Value:
        sizes = prim.ints(shape)
        zeros = prim.full(sizes, 0, dy.dtype)
        if dy.size == 0:
            return zeros
        block, starts = _spread(dy, _lowered(sizes, (begin, end, strides), masks)[0])
        if any(isinstance(start, prim.Value) for start in starts):
            return prim.dynamic_update(zeros, block, starts)
        rows = zip(starts, block.shape, sizes, strict=True)
        return prim.pad(block, [(start, size - start - used) for start, used, size in rows])

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        sliced = raw.StridedSlice(upstream, *node.inputs[1:4], **_masks_of(node))
        return None, None, None, None, sliced


@op(
    "TensorStridedSliceUpdate",
    f"input: T, {BOUNDS}, value: T",
    "output: T",
    MASK_ATTRS,
    Index=INDICES,
)
class TensorStridedSliceUpdate:
    def shape(
        input: Tensor, begin: Tensor, end: Tensor, strides: Tensor, value: Tensor, **masks: object
    ) -> InferredShape:
        check_update(input.shape, (begin, end, strides), value, masks)
        return input.shape

    def kernel(
        input: Array, begin: Array, end: Array, strides: Array, value: Array, **masks: object
    ) -> Array:
        result = input.copy()
        result[array_key((begin, end, strides), masks)] = value
        return result

    def lower(
        input: Value, begin: Value, end: Value, strides: Value, value: Value, **masks: object
    ) -> Value:
        return lower_update(input, (begin, end, strides), value, masks)

    def gradient(node: Any, upstream: Any) -> Gradients:
        bounds, masks = node.inputs[1:4], _masks_of(node)
        kept = node.op_def(upstream, *bounds, array.zeros_like(node.value), **masks)
        replaced = unbroadcast(raw.StridedSlice(upstream, *bounds, **masks), node.value)
        return kept, None, None, None, replaced


def _block_sizes(
    whole: Sequence[Dim] | TensorShape, begin: Any, size: Sequence[int | None]
) -> list[Any]:
    """The sizes of a Slice, with -1 worked out. Any number may be `None` for unknown."""
    sizes = []
    for axis, (limit, start, count) in enumerate(zip(whole, begin, size, strict=True)):
        if start is not None and (start < 0 or (limit is not None and start > limit)):
            raise ValueError(f"Expected begin[{axis}] in [0, {limit}], but got {start}")
        room = None if limit is None or start is None else limit - start
        most = limit if room is None else room
        if count is not None and (count < -1 or (most is not None and count > most)):
            raise ValueError(f"Expected size[{axis}] in [0, {most}], but got {count}")
        sizes.append(room if count is not None and count == -1 else count)
    return sizes


@op("Slice", "input: T, begin: Index, size: Index", "output: T", Index=INDICES)
class Slice:
    rearranges = True
    compile_from = math.inf

    def shape(input: Tensor, begin: Tensor, size: Tensor) -> InferredShape:
        starts = vector(begin, "begin", input.shape.rank)
        counts = vector(size, "size", None if starts is None else len(starts))
        if counts is None:
            return None
        return _block_sizes(
            input.shape.with_rank(len(counts)), vector(begin, "begin", len(counts)), counts
        )

    def free_axes(node: Application) -> free.FreeAxes:
        starts, sizes = (partial_value(tensor) for tensor in node.inputs[1:])
        if starts is None or sizes is None:
            raise ValueError("The bounds are unknown")
        pairs = enumerate(zip(starts, sizes, strict=True))
        return free.alike(node, [axis if pair == (0, -1) else None for axis, pair in pairs])

    def kernel(input: Any, begin: Array, size: Array) -> Array:
        starts = begin.tolist()
        sizes = _block_sizes(input.shape, starts, size.tolist())
        return input[(*(slice(a, a + n) for a, n in zip(starts, sizes, strict=True)), ...)]

    def lower(input: Value, begin: Value, size: Value) -> Value:
        counts = prim.ints(size)
        starts = [
            _settled(a) if n == -1 else a for a, n in zip(_elements(begin), counts, strict=True)
        ]
        fixed = [None if isinstance(start, prim.Value) else start for start in starts]
        counts = _block_sizes(input.shape, fixed, counts)
        for axis, start in enumerate(starts):
            if fixed[axis] is None:
                last = input.shape[axis] - counts[axis]
                fits = (start >= 0) & (prim.among(start, last) <= last)
                prim.check(fits, f"Expected begin[{axis}] in [0, {last}], but got {{}}", start)
        return _block(input, [_Span(a, n, 1) for a, n in zip(starts, counts, strict=True)])

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        # Unlike Pad, this has a static shape even when the start is data.
        whole = array.shape_of(node.input, node.Index)
        end = node.begin + array.shape_of(node.output, node.Index)
        if node.input.shape.rank and array.static_ints(node.begin) is None:
            zeros = array.zeros(whole, upstream.dtype)
            return raw.XlaDynamicUpdateSlice(zeros, upstream, node.begin), None, None
        return raw.Pad(upstream, raw.Pack([node.begin, whole - end], axis=1)), None, None


def _clamped_key(whole: Any, starts: Any, sizes: Any) -> tuple[Any, ...]:
    firsts = np.clip(starts, 0, np.subtract(whole, sizes)).astype(int).tolist()
    return (*(slice(a, a + n) for a, n in zip(firsts, sizes, strict=True)), ...)


def _check_block(whole: TensorShape, starts: Any, part: TensorShape) -> None:
    whole.assert_same_rank(part)
    vector(starts, "The start indices", whole.rank)
    pairs = zip(part, whole, strict=True) if whole and part else ()
    if any(a is not None and b is not None and a > b for a, b in pairs):
        raise ValueError(f"A block of shape {part} does not fit in shape {whole}")


@op(
    "XlaDynamicSlice",
    "input: T, start_indices: Tindices, size_indices: Tindices",
    "output: T",
    Tindices=INDICES,
)
class XlaDynamicSlice:
    def shape(input: Tensor, start_indices: Tensor, size_indices: Tensor) -> InferredShape:
        require_sizes(vector(size_indices, "size_indices"), "size_indices")
        _check_block(input.shape, start_indices, constant_value_as_shape(size_indices))
        return constant_value_as_shape(size_indices)

    def kernel(input: Array, start_indices: Array, size_indices: Array) -> Array:
        return input[_clamped_key(input.shape, start_indices, size_indices.tolist())]

    def lower(input: Value, start_indices: Value, size_indices: Value) -> Value:
        return prim.dynamic_slice(input, _elements(start_indices), prim.ints(size_indices))

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        zeros = array.zeros_like(node.input)
        return raw.XlaDynamicUpdateSlice(zeros, upstream, node.start_indices), None, None


@op(
    "XlaDynamicUpdateSlice",
    "input: T, update: T, indices: Tindices",
    "output: T",
    Tindices=INDICES,
)
class XlaDynamicUpdateSlice:
    def shape(input: Tensor, update: Tensor, indices: Tensor) -> InferredShape:
        _check_block(input.shape, indices, update.shape)
        return input.shape

    def kernel(input: Array, update: Array, indices: Array) -> Array:
        result = input.copy()
        result[_clamped_key(input.shape, indices, update.shape)] = update
        return result

    def lower(input: Value, update: Value, indices: Value) -> Value:
        return prim.dynamic_update(input, update, _elements(indices))

    def gradient(node: Any, upstream: Any) -> Gradients:
        kept = node.op_def(upstream, array.zeros_like(node.update), node.indices)
        sizes = array.shape_of(node.update, node.Tindices)
        return kept, raw.XlaDynamicSlice(upstream, node.indices, sizes), None
