"""Rewrites of the convolutions and pools that their general form would make slow on a CPU."""

from __future__ import annotations

import math

from thinflow.compiler import prim
from thinflow.compiler.extents import Shape, hint, is_static, same, same_shape
from thinflow.compiler.ir import Value, make
from thinflow.compiler.prim.windows import Ints, Padding

# With fewer places, an image is hardly larger than the filter that would be scaled for it.
_PLACES_FOR_EACH_OUTPUT = 2
# Fewer channels than this leave most of a vector idle.
_FEW_CHANNELS = 8
# The pixels in a run, which is then whole vectors: for narrow images, and for those this wide.
_SHORT_RUN, _LONG_RUN, _WIDE = 16, 64, 256


def scale_the_filter(
    x: Value, filters: Value, strides: Ints, padding: Padding, dilations: Ints, groups: int
) -> Value | None:
    """A factor for each image and channel, as in squeeze-and-excite, goes into a pointwise filter.

    That saves a pass over the images. Each product rounds in another order.
    """
    sizes, amounts = filters.shape[:-2], [amount for pair in padding for amount in pair]
    plain = all(same(n, 1) for n in (*sizes, *strides, groups)) and all(same(n, 0) for n in amounts)
    if not (plain and x.op == "mul" and x.dtype.is_floating and x.ndim > 3):
        return None
    for data, spread in (x.args, x.args[::-1]):
        scale = spread.args[0] if spread.op == "broadcast" else spread
        if not same_shape(scale.shape, (x.shape[0], *sizes, x.shape[-1])) or not scale.scope.depth:
            continue
        if math.prod(x.shape[1:-1]) >= _PLACES_FOR_EACH_OUTPUT * filters.shape[-1]:
            column = prim.reshape(scale, (x.shape[0], x.shape[-1], 1))
            scaled = column * prim.reshape(filters, filters.shape[-2:])
            return prim.dot(data, scaled, ([-1], [1]), ([0], [0]))
    return None


def filter_runs_of_pixels(
    x: Value, filters: Value, strides: Ints, padding: Padding, dilations: Ints, groups: int
) -> Value | None:
    """A depthwise filter on few channels, such as a blur, takes a run of pixels as its channels.

    Every sum keeps its order, so no bit changes.
    """
    if x.ndim != 4 or not 1 < groups < _FEW_CHANNELS or strides[1] != 1:
        return None
    (down, across, inner, outputs), (before, after) = filters.shape, padding[1]
    reach = (across - 1) * dilations[1]
    width = x.shape[2] + before + after - reach
    if not same(inner, 1) or width < 2 * _SHORT_RUN or x.size == 0:
        return None
    pixels = _LONG_RUN if hint(width) >= _WIDE else _SHORT_RUN
    runs, run, each = (width + pixels - 1) // pixels, pixels * groups, outputs // groups
    room = [(0, 0), padding[0], (before, after + runs * pixels - width), (0, 0)]
    padded = prim.pad(prim.widen(x), room)
    line = padded.shape[2] * groups
    lines = prim.unfold(
        prim.reshape(padded, (*padded.shape[:2], line)), [down], strides[:1], dilations[:1]
    )
    front = lines.shape[:2]
    lines = prim.reshape(lines, (math.prod(front) * down, line, 1))
    spans = prim.unfold(lines, [run + reach * groups], [run])
    spans = prim.reshape(spans, (lines.shape[0] * runs, run + reach * groups, 1))
    patches = prim.unfold(spans, [run], [dilations[1] * groups])
    patches = prim.reshape(patches, (*front, down, runs, 1, across, run))
    weights = prim.reshape(prim.widen(filters), (down, across, 1, groups, each))
    weights = prim.broadcast(weights, (down, across, pixels, groups, each))
    weights = prim.transpose(weights, [0, 4, 1, 2, 3])
    weights = make("copy", [weights], weights.shape, weights.dtype)
    sums = prim.reduce("sum", patches * prim.reshape(weights, (down, 1, each, across, run)), [2, 5])
    sums = prim.reshape(prim.transpose(sums, [0, 1, 2, 4, 3]), (*front, runs * pixels, outputs))
    return prim.convert(prim.slice_axis(sums, 2, 0, width), x.dtype)


def _by_axes(
    sizes: Shape, strides: Ints, padding: Padding
) -> list[tuple[Shape, Ints, Padding]] | None:
    """A window along the rows and then one down the columns, if those are half the work."""
    if len(sizes) != 2 or not is_static(sizes):
        return None
    (down, across), none = sizes, (0, 0)
    if down * across < 2 * (across * strides[0] + down):
        return None
    along = (1, across), (1, strides[1]), (none, padding[1])
    return [along, ((down, 1), (strides[0], 1), (padding[0], none))]


def pool_by_axes(
    kind: str, x: Value, sizes: Shape, strides: Ints, padding: Padding, dilations: Ints
) -> Value | None:
    """For the largest or smallest of large windows that overlap."""
    steps = _by_axes(sizes, strides, padding) if kind != "sum" and max(dilations) == 1 else None
    if steps is None:
        return None
    return prim.window(kind, prim.window(kind, x, *steps[0]), *steps[1])


def max_gradient_by_axes(
    x: Value, upstream: Value, sizes: Shape, strides: Ints, padding: Padding
) -> Value | None:
    """A window's first maximum is the first of the first row that has one. It reorders the sum."""
    if (steps := _by_axes(sizes, strides, padding)) is None:
        return None
    by_rows = prim.window_max_gradient(prim.window("max", x, *steps[0]), upstream, *steps[1])
    return prim.window_max_gradient(x, by_rows, *steps[0])
