"""Ops that reverse or rotate the order of elements along axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES
from thinflow.core.graph import Application
from thinflow.core.opdef import COMPILE_FROM
from thinflow.core.registry import op
from thinflow.core.shapes import merge_dims, normalize_axis
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.common import axes as free
from thinflow.ops.common.sizes import vector


def _distinct(axes: Sequence[int | None], rank: int) -> list[int]:
    found = [normalize_axis(axis, rank) for axis in axes if axis is not None]
    if len(set(found)) < len(found):
        raise ValueError(f"An axis is given more than once in {axes}")
    return found


class _Reversal:
    rearranges = True
    # A view would be free, but NumPy is very slow to read one that has a short last axis.
    compile_from = COMPILE_FROM // 2

    def gradient(node: Any, upstream: Any) -> Gradients:
        return node.op_def(upstream, node.inputs[1]), None


@op("ReverseV2", "tensor: T, axis: Tidx", "output: T", "Tidx: type = int32", Tidx=INDICES)
class ReverseV2(_Reversal):
    free_axes = free.along(1)

    def shape(tensor: Tensor, axis: Tensor) -> InferredShape:
        axes = vector(axis, "axis")
        if axes and tensor.shape.rank:
            _distinct(axes, tensor.shape.rank)
        return tensor.shape

    def kernel(tensor: Array, axis: Array) -> Array:
        return np.flip(tensor, axis.tolist()) if tensor.ndim else tensor

    def lower(tensor: Value, axis: Value) -> Value:
        return prim.reverse(tensor, _distinct(prim.ints(axis), tensor.ndim) if tensor.ndim else [])


@op("Reverse", "tensor: T, dims: bool", "output: T")
class Reverse(_Reversal):
    def shape(tensor: Tensor, dims: Tensor) -> InferredShape:
        vector(dims, "dims", tensor.shape.rank)
        return tensor.shape

    def kernel(tensor: Array, dims: Array) -> Array:
        return ReverseV2.kernel(tensor, np.flatnonzero(dims))

    def lower(tensor: Value, dims: Value) -> Value:
        return prim.reverse(tensor, np.flatnonzero(prim.static(dims)).tolist())


@op(
    "ReverseSequence",
    "input: T, seq_lengths: Tlen",
    "output: T",
    "seq_dim: int, batch_dim: int = 0, Tlen: type = int64",
    Tlen=INDICES,
)
class ReverseSequence:
    def shape(input: Tensor, seq_lengths: Tensor, *, seq_dim: int, batch_dim: int) -> InferredShape:
        count = seq_lengths.shape.with_rank(1)[0]
        if seq_dim == batch_dim or min(seq_dim, batch_dim) < 0:
            raise ValueError(f"seq_dim {seq_dim} and batch_dim {batch_dim} must differ and be >= 0")
        if not input.shape:
            return None
        sizes = input.shape.with_rank_at_least(max(seq_dim, batch_dim) + 1).as_list()
        sizes[batch_dim] = merge_dims(sizes[batch_dim], count)
        return sizes

    def free_axes(node: Application) -> free.FreeAxes:
        labels = free.all_but(node.input, [node.seq_dim])
        return free.FreeAxes({0: labels, 1: [labels[node.batch_dim]]}, [labels])

    def lower(input: Value, seq_lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
        order = [batch_dim, seq_dim]
        order += [axis for axis in range(input.ndim) if axis not in order]
        moved = prim.transpose(input, order)
        count, steps, *rest = moved.shape
        lengths = prim.reshape(prim.convert(seq_lengths, dtypes.int64), [count, 1])
        limit = prim.constant(steps, dtypes.int64)
        message = f"seq_lengths has {{}}, which is not in [0, {steps}]"
        prim.check((lengths >= 0) & (lengths <= limit), message, lengths)
        rows, times = (prim.iota([count, steps], axis, dtypes.int64) for axis in (0, 1))
        sources = rows * limit + prim.select(times < lengths, lengths - 1 - times, times)
        taken = prim.take(prim.reshape(moved, [count * steps, *rest]), sources)
        return prim.transpose(taken, np.argsort(order).tolist())

    def gradient(node: Any, upstream: Any) -> Gradients:
        axes = {"seq_dim": node.seq_dim, "batch_dim": node.batch_dim}
        return node.op_def(upstream, node.seq_lengths, **axes), None


def _rolled(x: Value, shift: Value, axis: int) -> Value:
    size = x.shape[axis]
    if prim.known(shift) is not None:
        moved = prim.ints(shift) % size
        last = prim.slice_axis(x, axis, size - moved, moved)
        return prim.concat([last, prim.slice_axis(x, axis, 0, size - moved)], axis)
    limit = prim.constant(size, dtypes.int64)
    sources = prim.iota([size], 0, dtypes.int64) + limit - prim.rem(shift, limit)
    return prim.take(x, prim.rem(sources, limit), axis)


@op("Roll", "input: T, shift: Tshift, axis: Taxis", "output: T", Tshift=INDICES, Taxis=INDICES)
class Roll:
    moves_strings = True
    compile_from = math.inf
    free_axes = free.along(2)

    def shape(input: Tensor, shift: Tensor, axis: Tensor) -> InferredShape:
        shift.shape.with_rank_at_most(1).assert_is_compatible_with(axis.shape.with_rank_at_most(1))
        return input.shape.with_rank_at_least(1)

    def kernel(input: Array, shift: Array, axis: Array) -> Array:
        return np.roll(input, shift.ravel().tolist(), axis.ravel().tolist())

    def lower(input: Value, shift: Value, axis: Value) -> Value:
        shifts = prim.reshape(prim.convert(shift, dtypes.int64), [shift.size])
        for index, each in enumerate(prim.ints(prim.reshape(axis, [axis.size]))):
            each = normalize_axis(each, input.ndim)
            if input.size != 0:
                input = _rolled(input, prim.reshape(prim.slice_axis(shifts, 0, index, 1), []), each)
        return input

    def gradient(node: Any, upstream: Any) -> Gradients:
        return node.op_def(upstream, -node.shift, node.axis), None, None
