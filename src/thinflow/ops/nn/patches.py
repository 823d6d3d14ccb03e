"""Other ops over windows: extracting them, and grayscale dilation."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from thinflow.compiler import prim
from thinflow.compiler.evaluate import identity_of
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import REALS
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.shapes import merge_dims, product
from thinflow.core.tensor import Tensor
from thinflow.core.types import Gradients, InferredShape
from thinflow.ops.common import axes as free
from thinflow.ops.functions import array
from thinflow.ops.nn.sliding import Sliding, sliding, spatial_entries

_PADDING = "padding: {'SAME', 'VALID'}"
_STEPS = f"strides: list(int), rates: list(int), {_PADDING}"


def _unfolded(window: Sliding, x: Value, sizes: Sequence[Dim], fill: int) -> Value:
    """`[batch, *places, taps, channels]`."""
    padded = prim.pad(x, [(0, 0), *window.amounts(x.shape[1:-1], sizes), (0, 0)], fill)
    windows = prim.unfold(padded, sizes, window.strides, window.dilations)
    return prim.reshape(windows, [*windows.shape[: x.ndim - 1], math.prod(sizes), x.shape[-1]])


def _extraction(name: str, input: str, rank: int, attrs: str) -> None:
    def geometry(attrs: Mapping[str, Any]) -> tuple[Sliding, Any]:
        return sliding(rank, attrs), spatial_entries(attrs["ksizes"], "ksizes", rank, False)

    def shape(x: Tensor, **attrs: object) -> InferredShape:
        (window, sizes), (batch, *space, channels) = geometry(attrs), x.shape.with_rank(rank)
        return [batch, *window.places(space, sizes), product([*sizes, channels])]

    def lower(x: Value, **attrs: object) -> Value:
        window, sizes = geometry(attrs)
        patches = _unfolded(window, x, sizes, 0)
        return prim.reshape(patches, [*patches.shape[:-2], math.prod(patches.shape[-2:])])

    def gradient(node: Any, upstream: Tensor) -> Gradients:
        # The same op on the pixels' numbers says where each came from; padding gets -1.
        shape = array.shape(node.inputs[0])
        count, channels = raw.Prod(shape[:-1], 0), shape[-1]
        numbers = array.reshape(array.range(1, count + 1), array.concat([shape[:-1], [1]], 0))
        geometry = {key: value for key, value in node.attrs.items() if key != "T"}
        sources = array.reshape(node.op_def(numbers, **geometry) - 1, [-1])
        shares = array.reshape(upstream, [array.size(sources), channels])
        return array.reshape(raw.UnsortedSegmentSum(shares, sources, count), shape)

    define_op(
        name,
        f"{input}: T",
        "patches: T",
        f"ksizes: list(int), {attrs}",
        {"T": dtypes.NUMBERS | dtypes.BOOL},
        shape=shape,
        free_axes=free.images,
        lower=lower,
        gradient=gradient,
    )


_extraction("ExtractImagePatches", "images", 4, _STEPS)
_extraction("ExtractVolumePatches", "input", 5, f"strides: list(int), {_PADDING}")


def _dilated_shape(input: Tensor, filter: Tensor, **attrs: object) -> InferredShape:
    (batch, *space, channels), (*sizes, depth) = input.shape.with_rank(4), filter.shape.with_rank(3)
    return [batch, *sliding(4, attrs).places(space, sizes), merge_dims(channels, depth)]


def _raised(input: Value, filter: Value, attrs: Mapping[str, Any]) -> tuple[Any, Any]:
    """Each window plus the filter, and where in the input its elements are; -1 for padding."""
    window, sizes = sliding(4, attrs), filter.shape[:2]
    numbers = prim.reshape(prim.iota([input.size], 0, prim.position_dtype(input.size)), input.shape)
    sources = _unfolded(window, numbers, sizes, -1)
    sums = _unfolded(window, input, sizes, 0) + prim.reshape(filter, [-1, filter.shape[2]])
    return prim.select(sources >= 0, sums, identity_of("max", input.dtype)), sources


@op("Dilation2D", "input: T, filter: T", "output: T", _STEPS, T=REALS)
class Dilation2D:
    shape = _dilated_shape
    free_axes = free.images

    def lower(input: Value, filter: Value, **attrs: object) -> Value:
        return prim.reduce("max", _raised(input, filter, attrs)[0], [3])

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        backward = raw.Dilation2DBackpropInput, raw.Dilation2DBackpropFilter
        return [each(*node.inputs, upstream, **node.attrs) for each in backward]


def _dilation_gradient(name: str, output: str, index: int) -> None:
    def shape(*tensors: Any, **attrs: Any) -> InferredShape:
        tensors[2].shape.assert_is_compatible_with(_dilated_shape(*tensors[:2], **attrs))
        return tensors[index].shape

    def lower(input: Value, filter: Value, upstream: Value, **attrs: object) -> Value:
        sums, sources = _raised(input, filter, attrs)
        taps, largest = prim.iota([sums.shape[3], 1], 0), prim.reduce("max", sums, [3], True)
        first = prim.reduce("min", prim.select(prim.eq(sums, largest), taps, taps.size), [3], True)
        shares = prim.select(prim.eq(taps, first), prim.expand_dims(upstream, 3), 0)
        if index == 1:
            return prim.reshape(prim.reduce("sum", shares, [0, 1, 2]), filter.shape)
        zeros = prim.full([input.size], 0, input.dtype)
        return prim.reshape(prim.scatter("add", zeros, sources, shares), input.shape)

    inputs = "input: T, filter: T, out_backprop: T"
    define_op(name, inputs, f"{output}: T", _STEPS, {"T": REALS}, shape=shape, lower=lower)


_dilation_gradient("Dilation2DBackpropInput", "in_backprop", 0)
_dilation_gradient("Dilation2DBackpropFilter", "filter_backprop", 1)
