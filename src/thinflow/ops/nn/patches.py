"""Other ops over windows: extracting them, grayscale dilation, and fractional pooling."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.evaluate import identity_of
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Floats, Ints, native
from thinflow.core import dtypes
from thinflow.core.dtypes import REALS
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.shapes import merge_dims, product
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape, InferredShapes
from thinflow.ops.common import axes as free
from thinflow.ops.common.sizes import vector
from thinflow.ops.functions import array
from thinflow.ops.nn.sliding import Sliding, sliding, spatial_entries
from thinflow.ops.random import philox, seeds
from thinflow.ops.random.philox import Philox
from thinflow.ops.random.sampling import Draws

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


def _pooled_count(size: int | None, ratio: float) -> Any:
    if size is not None and not 1 <= ratio <= size:
        raise ValueError(f"A pooling ratio must be from 1 to the size, {size}, but is {ratio}")
    return size and int(np.float32(size) / np.float32(ratio))


def _edges(
    size: int, count: int, stream: philox.Philox, pseudo_random: bool
) -> tuple[Array, Philox]:
    """Where the windows start and end, and the rest of the stream."""
    narrow, ratio = size // count, size / count
    if pseudo_random:
        room = min((narrow + 2) / ratio - 1, (size + 1 - narrow) / ratio - (count - 1))
        inner = np.ceil(ratio * (np.arange(1, count) + Draws(stream).double() * room)) - 1
        return np.r_[0, inner, size].astype(np.int64), stream.skip(1)
    widths = narrow + (philox.permutation(stream, count) < size % count)
    return np.r_[0, widths.cumsum()].astype(np.int64), stream.skip((count + 3) // 4)


def _taps(edges: Array, size: int, overlapping: bool) -> tuple[Array, Array]:
    """Along one axis, the places in each window, and which are real. The others repeat the last."""
    stops = np.minimum(edges[1:] + overlapping, size)[:, None]
    places = edges[:-1, None] + np.arange((stops - edges[:-1, None]).max())
    return np.minimum(places, stops - 1), places < stops


def _pooled_along(value: Array, axis: int, places: Array, real: Array, kind: str) -> Array:
    """The maximum or the sum of each window."""
    result = value.take(places[:, 0], axis)
    for tap in range(1, places.shape[1]):
        taken = value.take(places[:, tap], axis)
        if kind == "Avg":
            np.moveaxis(taken, axis, 0)[~real[:, tap]] = 0
        (np.maximum if kind == "Max" else np.add)(result, taken, out=result)
    return result


def _spread(
    upstream: Array,
    rows: Array,
    columns: Array,
    shape: Sequence[int],
    overlapping: bool,
    x: Array | None,
) -> Array:
    """Gives a window's upstream to the first maximum of `x` in it, or else evenly to all of it."""
    if upstream.shape != (shape[0], len(rows) - 1, len(columns) - 1, shape[3]):
        raise ValueError(f"The gradient's shape {upstream.shape} does not match the sequences")
    dtype = np.float32 if upstream.dtype == np.float32 else np.float64
    sums, values = (
        np.zeros(shape, dtype),
        np.empty(0, dtype) if x is None else x.astype(dtype, copy=False),
    )
    places = np.empty(shape[3], np.int64)
    _spread_all(
        upstream.astype(dtype, copy=False),
        values,
        rows,
        columns,
        *shape[:3],
        overlapping,
        places,
        sums,
    )
    return sums.astype(upstream.dtype, copy=False)


@native
def _spread_all(
    upstream: Floats,
    values: Floats,
    rows: Ints,
    columns: Ints,
    batch: int,
    height: int,
    width: int,
    overlapping: int,
    best: Ints,
    sums: Floats,
) -> None:
    depth, across = len(best), len(columns) - 1
    for window in range(batch * (len(rows) - 1) * across):
        line, column = window // across, window % across
        image, row = line // (len(rows) - 1), line % (len(rows) - 1)
        top, bottom = rows[row], min(rows[row + 1] + overlapping, height)
        left, right = columns[column], min(columns[column + 1] + overlapping, width)
        given, share = upstream[window * depth :][:depth], 1 / ((bottom - top) * (right - left))
        for channel in range(depth):
            best[channel] = ((image * height + top) * width + left) * depth + channel
        for y in range(image * height + top, image * height + bottom):
            for x in range(y * width + left, y * width + right):
                for channel, term in enumerate(given):
                    at = x * depth + channel
                    if len(values):
                        best[channel] = max(
                            best[channel], at * (values[at] > values[best[channel]])
                        )
                    else:
                        sums[at] += term * share
        for channel in range(depth if len(values) else 0):
            sums[best[channel]] += given[channel]


def _fractional(kind: str) -> None:
    def shape(value: Tensor, *, pooling_ratio: tuple[float, ...]) -> InferredShapes:
        batch, *space, channels = value.shape.with_rank(4)
        ratios = spatial_entries(pooling_ratio, "pooling_ratio", 4, False)
        counts = list(map(_pooled_count, space, ratios))
        return [batch, *counts, channels], *([count and count + 1] for count in counts)

    def kernel(value: Array, state: Array, **attrs: Any) -> Sequence[Array]:
        repeats = attrs["deterministic"] or attrs["seed"] or attrs["seed2"]
        stream, edges = seeds.reserve(state, 0 if repeats else value.size), []
        for size, ratio in zip(value.shape[1:3], attrs["pooling_ratio"][1:3], strict=True):
            found, stream = _edges(size, _pooled_count(size, ratio), stream, attrs["pseudo_random"])
            edges.append(found)
        counts = []
        for axis, found in enumerate(edges, 1):
            places, real = _taps(found, value.shape[axis], attrs["overlapping"])
            value = _pooled_along(value, axis, places, real, kind)
            counts.append(real.sum(1).astype(value.dtype))
        if kind == "Avg":
            value = (value / np.outer(*counts)[..., None]).astype(value.dtype, copy=False)
        return value, *edges

    def gradient(node: Application, upstream: Tensor, *_: Tensor) -> Gradients:
        given = [node.value, node.output] if kind == "Max" else [array.shape(node.value, "int64")]
        backward = getattr(raw, f"Fractional{kind}PoolGrad")
        return backward(*given, upstream, *node.outputs[1:], overlapping=node.overlapping)

    define_op(
        f"Fractional{kind}Pool",
        "value: T",
        f"output: T, {_SEQUENCES}",
        "pooling_ratio: list(float), pseudo_random: bool = False, overlapping: bool = False, "
        "deterministic: bool = False, seed: int = 0, seed2: int = 0",
        {"T": REALS},
        shape=shape,
        kernel=kernel,
        gradient=gradient,
        state=seeds.new_state,
    )


_SEQUENCES = "row_pooling_sequence: int64, col_pooling_sequence: int64"
_fractional("Max")
_fractional("Avg")


@op(
    "FractionalMaxPoolGrad",
    f"orig_input: T, orig_output: T, out_backprop: T, {_SEQUENCES}",
    "output: T",
    "overlapping: bool = False",
    T=REALS,
)
class FractionalMaxPoolGrad:
    def shape(orig_input: Tensor, *_: Tensor) -> InferredShape:
        return orig_input.shape.with_rank(4)

    def kernel(
        x: Array, _: Array, upstream: Array, rows: Array, columns: Array, *, overlapping: bool
    ) -> Array:
        return _spread(upstream, rows, columns, x.shape, overlapping, x)


@op(
    "FractionalAvgPoolGrad",
    f"orig_input_tensor_shape: int64, out_backprop: T, {_SEQUENCES}",
    "output: T",
    "overlapping: bool = False",
    T=REALS,
)
class FractionalAvgPoolGrad:
    def shape(orig_input_tensor_shape: Tensor, *_: Tensor) -> InferredShape:
        return vector(orig_input_tensor_shape, "orig_input_tensor_shape", 4)

    def kernel(
        shape: Array, upstream: Array, rows: Array, columns: Array, *, overlapping: bool
    ) -> Array:
        return _spread(upstream, rows, columns, shape.tolist(), overlapping, None)
