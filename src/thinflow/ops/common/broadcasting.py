"""Undoes broadcasting, for gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core.dtypes import INDICES
from thinflow.core.registry import op, raw
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.types import Array, InferredShapes
from thinflow.ops.functions import array


def _repeated_axes(first: list[Any], second: list[Any]) -> list[list[int]]:
    rank = len(prim.broadcast_shapes(first, second))
    if len(first) == len(second) and first == second:
        return [[], []]
    padded = [[1] * (rank - len(sizes)) + sizes for sizes in (first, second)]
    return [[axis for axis, size in enumerate(sizes) if size == 1] for sizes in padded]


@op("BroadcastGradientArgs", "s0: T, s1: T", "r0: T, r1: T", "T: type = int32", T=INDICES)
class BroadcastGradientArgs:
    differentiable = False

    def shape(s0: Tensor, s1: Tensor) -> InferredShapes:
        s0.shape.assert_has_rank(1)
        s1.shape.assert_has_rank(1)
        return [None], [None]

    def kernel(s0: Array, s1: Array) -> Sequence[Array]:
        return [np.array(axes, s0.dtype) for axes in _repeated_axes(s0.tolist(), s1.tolist())]

    def lower(s0: Value, s1: Value) -> Sequence[Value]:
        both = _repeated_axes(prim.ints(s0), prim.ints(s1))
        return [prim.constant(axes, s0.dtype) for axes in both]


def sum_to_shape(gradient: Tensor, shape: Tensor) -> Tensor:
    """Sums over the axes along which `shape`, a tensor of sizes, was broadcast."""
    axes, _ = raw.BroadcastGradientArgs(shape, array.shape_of(gradient, shape.dtype))
    return raw.Reshape(raw.Sum(gradient, axes), shape)


def _static_axes(
    sizes: Sequence[int | None], whole: Sequence[int | None], others: list[Any], core: int
) -> list[int] | None:
    """The axes to sum, counted from the end, unless that depends on a size that is unknown."""
    axes = []
    for axis in range(-len(whole), -core):
        size = sizes[axis] if -axis <= len(sizes) else 1
        if size == 1:
            if whole[axis] != 1:
                axes.append(axis)
        elif size is None and whole[axis] != 1:
            alone = others and all(-axis > len(other) or other[axis] == 1 for other in others)
            if not alone:
                return None
    return axes


def unbroadcast(gradient: Any, like: Any, *others: Tensor, core: int = 0) -> Tensor:
    """Sums `gradient` down to the shape of `like`.

    `others` are all that `like` was broadcast against; their shapes may show that an unknown size
    was not repeated. The last `core` axes, such as a matrix's, never broadcast.
    """
    eager = type(gradient) is EagerTensor and type(like) is EagerTensor
    if eager and gradient._value.shape == like._value.shape:
        return gradient
    if others and all(other is like for other in others):
        return gradient
    sizes, whole = like.shape._dims, gradient.shape._dims
    if sizes == () and whole is None:
        return raw.Sum(gradient, array.range(array.rank(gradient)))
    against = [other.shape._dims for other in others if other is not like]
    if against and all(other == () for other in against):
        return gradient
    axes = None
    if sizes is not None and whole is not None:
        axes = _static_axes(sizes, whole, [] if None in against else against, core)
    if sizes is None or whole is None or axes is None:
        return sum_to_shape(gradient, array.shape_of(like))
    leading = list(range(len(whole) - len(sizes)))
    inner = [axis + len(whole) for axis in axes if -axis <= len(sizes)]
    if not inner:
        return raw.Sum(gradient, array.as_indices(leading)) if leading else gradient
    summed = raw.Sum(gradient, array.as_indices(leading + inner), keep_dims=True)
    return raw.Squeeze(summed, squeeze_dims=tuple(leading)) if leading else summed
