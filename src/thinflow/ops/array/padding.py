"""Ops that add a border to a tensor: a constant one, or a mirror image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.extents import is_static
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.array.creation import full, zero_of
from thinflow.ops.common import axes as free
from thinflow.ops.common.sizes import pairs, total
from thinflow.ops.functions import array

_INPUTS = "input: T, paddings: Tpaddings"
_ATTRS = "Tpaddings: type = int32"
_MIRROR_ATTRS = f"{_ATTRS}, mode: {{'REFLECT', 'SYMMETRIC'}}"


def _padded_shape(input: Tensor, paddings: Tensor) -> InferredShape:
    rows = pairs(paddings, "paddings", input.shape.rank)
    return rows and [total(input.shape[axis], *row) for axis, row in enumerate(rows)]


def padded_array(input: np.ndarray, rows: Sequence[Sequence[int]], fill: np.ndarray) -> np.ndarray:
    """`input` with `rows[i]` = (before, after) copies of `fill` along axis `i`."""
    spans = [(before, size, after) for (before, after), size in zip(rows, input.shape, strict=True)]
    result = full([sum(span) for span in spans], fill)
    result[(*(slice(before, before + size) for before, size, _ in spans), ...)] = input  # type: ignore[index]
    return result


def _interior(node: Application, upstream: Tensor) -> Tensor:
    return raw.Slice(upstream, node.paddings[:, 0], array.shape_of(node.input, node.Tpaddings))


@op("Pad", _INPUTS, "output: T", _ATTRS, Tpaddings=INDICES)
class Pad:
    moves_strings = True
    shape = _padded_shape
    free_axes = free.unchanged_where(1, 0)

    def kernel(input: Array, paddings: Array) -> Array:
        return padded_array(input, paddings.tolist(), zero_of(input.dtype))

    def lower(input: Value, paddings: Value) -> Value:
        return prim.pad(input, prim.ints(paddings))

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return _interior(node, upstream), None


@op("PadV2", f"{_INPUTS}, constant_values: T", "output: T", _ATTRS, Tpaddings=INDICES)
class PadV2:
    moves_strings = True
    free_axes = free.unchanged_where(1, 0)

    def shape(input: Tensor, paddings: Tensor, constant_values: Tensor) -> InferredShape:
        constant_values.shape.assert_has_rank(0)
        return _padded_shape(input, paddings)

    def kernel(input: Array, paddings: Array, constant_values: Array) -> Array:
        return padded_array(input, paddings.tolist(), constant_values)

    def lower(input: Value, paddings: Value, constant_values: Value) -> Value:
        return prim.pad(input, prim.ints(paddings), constant_values)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return _interior(node, upstream), None, None


def _check_mirror(sizes: Any, rows: Any, mode: str) -> int:
    """How many elements at an edge are not mirrored."""
    edge = int(mode == "REFLECT")
    for size, row in zip(sizes, rows, strict=True):
        if size is not None and any(n is not None and n > size - edge and n != 0 for n in row):
            raise ValueError(
                f"In {mode} mode an axis of size {size} can be padded by at most {size - edge}, "
                f"but paddings has {list(row)}"
            )
    return edge


def _mirrored(x: Value, axis: int, start: int, size: int) -> Value:
    return prim.reverse(prim.slice_axis(x, axis, start, size), [axis])


@op("MirrorPad", _INPUTS, "output: T", _MIRROR_ATTRS, Tpaddings=INDICES)
class MirrorPad:
    free_axes = free.unchanged_where(1, 0)

    def shape(input: Tensor, paddings: Tensor, *, mode: str) -> InferredShape:
        if input.shape:
            _check_mirror(input.shape, pairs(paddings, "paddings", input.shape.rank), mode)
        return _padded_shape(input, paddings)

    def kernel(input: Array, paddings: Array, *, mode: str) -> Array:
        return np.pad(input, paddings, mode.lower()) if input.ndim else input  # type: ignore[call-overload]

    def lower(input: Value, paddings: Value, *, mode: str) -> Value:
        rows = prim.ints(paddings)
        edge = _check_mirror(input.shape, rows, mode)
        for axis, (before, after) in enumerate(rows):
            if not is_static([before, after]):  # Either may be 0 in some calls.
                size = input.shape[axis]
                places = prim.iota([before + size + after], 0, dtypes.int64) - before
                places = prim.select(places < 0, edge - 1 - places, places)
                places = prim.select(places < size, places, 2 * size - 1 - edge - places)
                input = prim.take(input, places, axis)
                continue
            first = _mirrored(input, axis, edge, before)
            last = _mirrored(input, axis, input.shape[axis] - edge - after, after)
            input = prim.concat([first, input, last], axis)
        return input

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return raw.MirrorPadGrad(upstream, node.paddings, mode=node.mode), None


@op("MirrorPadGrad", _INPUTS, "output: T", _MIRROR_ATTRS, Tpaddings=INDICES)
class MirrorPadGrad:
    def shape(input: Tensor, paddings: Tensor, *, mode: str) -> InferredShape:
        rows = pairs(paddings, "paddings", input.shape.rank)
        if rows is None:
            return None
        borders = [total(*row) for row in rows]
        sizes = [total(input.shape[axis], n and -n) for axis, n in enumerate(borders)]
        _check_mirror(sizes, rows, mode)
        return sizes

    def lower(input: Value, paddings: Value, *, mode: str) -> Value:
        edge = int(mode == "REFLECT")
        for axis, (before, after) in enumerate(prim.ints(paddings)):
            size = input.shape[axis] - before - after
            folded = prim.slice_axis(input, axis, before, size)
            borders = (0, before, edge), (before + size, after, size - edge - after)
            for start, count, place in borders:
                if not is_static([count]):
                    steps = prim.iota([size], 0, dtypes.int64) - place
                    reached = prim.reshape(
                        (steps >= 0) & (steps < count), [size, *[1] * (input.ndim - axis - 1)]
                    )
                    folded += prim.select(
                        reached, prim.take(input, start + count - 1 - steps, axis), 0
                    )
                elif count != 0:
                    gaps = [(0, 0)] * input.ndim
                    gaps[axis] = place, size - place - count
                    folded += prim.pad(_mirrored(input, axis, start, count), gaps)
            input = folded
        return input

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return raw.MirrorPad(upstream, node.paddings, mode=node.mode), None
