"""Pooling in windows of random widths, which shrinks an image by any ratio."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.columns import is_bulk
from thinflow.compiler import prim
from thinflow.compiler.algorithms.operations import add_scaled
from thinflow.compiler.algorithms.sampling import block_at
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Floats, Ints, native
from thinflow.core.dtypes import REALS
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape, InferredShapes
from thinflow.ops.common import compiled
from thinflow.ops.common.rows import splits_of
from thinflow.ops.common.sizes import vector
from thinflow.ops.functions import array
from thinflow.ops.nn.sliding import spatial_entries
from thinflow.ops.random import philox, seeds
from thinflow.ops.random.philox import Philox
from thinflow.ops.random.sampling import Draws

_COMPILE_POOLS_FROM = 1 << 15
# Python takes as long for a random word as for this many strings.
_WEIGHT_OF_A_DRAW = 16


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
        return np.concatenate([[0], inner, [size]]).astype(np.int64), stream.skip(1)
    order = np.arange(count)
    if is_bulk(order, _WEIGHT_OF_A_DRAW * count):
        _shuffle(stream.state(), order)
    else:
        order = philox.permutation(stream, count)
    return splits_of(narrow + (order < size % count)), stream.skip((count + 3) // 4)


@native
def _shuffle(stream: Ints, order: Ints) -> None:
    """`philox.permutation`."""
    for here in range(len(order) - 1):
        a, b, c, d = block_at(stream, here // 4)
        word = (a if here % 4 == 0 else b) if here % 4 < 2 else (c if here % 4 == 2 else d)
        there = here + word % (len(order) - here)
        order[here], order[there] = order[there], order[here]


def _taps(edges: Array, size: int, overlapping: bool) -> tuple[Array, Array]:
    """Along one axis, the places in each window, and which are real. The others repeat the last."""
    lasts = (np.minimum(edges[1:], size - 1) if overlapping else edges[1:] - 1)[:, None]
    places = edges[:-1, None] + np.arange(max((lasts[:, 0] - edges[:-1]).tolist()) + 1)
    return np.minimum(places, lasts), places <= lasts


def _pooled(
    x: Value, rows: Value, real_rows: Value, columns: Value, real_columns: Value, kind: str
) -> list[Value]:
    """The maximum or the mean of each window, from the `_taps` of both axes."""
    windows = prim.widen(prim.take(prim.take(x, columns, 2), rows, 1))
    if kind == "Max":
        return [prim.convert(prim.reduce("max", windows, [2, 4]), x.dtype)]
    real = prim.reshape(real_rows, [*rows.shape, 1, 1, 1]) & prim.expand_dims(real_columns, 2)
    counts = prim.reduce("sum", prim.convert(real, windows.dtype), [1, 3])
    return [
        prim.convert(prim.reduce("sum", prim.select(real, windows, 0), [2, 4]) / counts, x.dtype)
    ]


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
        for channel in range(depth if len(values) else 0):
            best[channel] = ((image * height + top) * width + left) * depth + channel
        for y in range(image * height + top, image * height + bottom):
            for x in range(y * width + left, y * width + right):
                if not len(values):
                    add_scaled(sums[x * depth :][:depth], given, share)
                    continue
                for channel in range(depth):
                    at = x * depth + channel
                    best[channel] = max(best[channel], at * (values[at] > values[best[channel]]))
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
        taps = map(_taps, edges, value.shape[1:3], [attrs["overlapping"]] * 2)
        call = _pooled, [value, *itertools.chain(*taps)], [attrs["T"]], kind
        pooled = value.size >= _COMPILE_POOLS_FROM and compiled.run(*call)
        return *(pooled or compiled.evaluate(*call)), *edges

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
