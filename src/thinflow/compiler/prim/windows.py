"""Convolution and pooling, with their gradients, in any number of spatial dimensions.

Data is `[batch, *space, channels]`, a filter is `[*sizes, channels / groups, outputs]`, and
padding is `(before, after)` for each spatial axis. A depthwise convolution has as many groups as
channels. All of them are an `unfold` and then a dot or a reduction, unless the target has a rule
that takes the convolution whole.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from thinflow.compiler.evaluate import identity_of
from thinflow.compiler.extents import Dim, same
from thinflow.compiler.ir import Scalar, T, Value, state
from thinflow.compiler.prim.constants import full, iota
from thinflow.compiler.prim.elementwise import convert, eq, ne, select, widen
from thinflow.compiler.prim.layout import (
    broadcast,
    concat,
    pad,
    reshape,
    reverse,
    slice,
    slice_axis,
    transpose,
    unfold,
)
from thinflow.compiler.prim.reductions import dot, reduce

Ints = Sequence[int]
Padding = Sequence[Sequence[Dim]]

# With fewer taps than this along an axis, little is lost where they meet padding.
_WIDE = 8
# Phases with fewer taps than others are computed apart, if filling them with zeros would take this
# much of the work, and each has channels enough for a product of its own.
_WASTEFUL_PERCENT, _FULL_TILE = 140, 16


def _windows(
    x: Value,
    sizes: Sequence[Dim],
    strides: Ints,
    padding: Padding,
    dilations: Ints | None,
    fill: Scalar = 0,
) -> Value:
    return unfold(pad(x, [(0, 0), *padding, (0, 0)], fill), sizes, strides, dilations)


def _grouped(x: Value, groups: int) -> Value:
    if x.shape[-1] % groups:
        raise ValueError(f"{x.shape[-1]} channels do not divide into {groups} groups")
    return reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))


def _by_target(name: str, *arguments: object) -> Value | None:
    """What the target's rules make of a whole convolution, if it has any that apply."""
    for rule in state.builder.rules.get(name, ()) if state.builder else ():
        if (result := rule(*arguments)) is not None:
            return result
    return None


def conv(
    x: Value,
    filters: Value,
    strides: Ints,
    padding: Padding,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Value:
    """The cross-correlation that neural networks call convolution."""
    rank, dtype = x.ndim - 2, x.dtype
    if filters.ndim != x.ndim or filters.shape[-2] * groups != x.shape[-1]:
        raise ValueError(f"A filter {list(filters.shape)} does not fit an input {list(x.shape)}")
    dilations = dilations or (1,) * rank
    result = _by_target("conv", x, filters, strides, padding, dilations, groups)
    if result is not None:
        return result
    x, filters = widen(x), widen(filters)  # Before the windows, which repeat each element.
    patches = _windows(x, filters.shape[:rank], strides, padding, dilations)
    shape = (*patches.shape[: rank + 1], filters.shape[-1])
    taps = range(rank + 1, 2 * rank + 1)
    if groups == 1:
        result = dot(patches, filters, ([*taps, -1], range(rank + 1)))
    elif same(filters.shape[-2], 1):
        weights = _grouped(reshape(filters, (*filters.shape[:rank], shape[-1])), groups)
        result = reduce("sum", _grouped(patches, groups) * weights, taps)
        if state.builder and patches.op == "unfold":
            state.builder.depthwise[patches] = None
    else:
        contract = [*taps, -1], range(rank + 1)
        result = dot(_grouped(patches, groups), _grouped(filters, groups), contract, ([-2], [-2]))
        result = transpose(result, [*range(1, rank + 2), 0, rank + 2])
    return convert(reshape(result, shape), dtype)


def conv_filter_gradient(
    x: Value,
    upstream: Value,
    sizes: Sequence[Dim],
    strides: Ints,
    padding: Padding,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Value:
    """The gradient of `conv` for a filter with these spatial `sizes`."""
    rank, dtype = x.ndim - 2, x.dtype
    dilations = dilations or (1,) * rank
    arguments = x, upstream, sizes, strides, padding, dilations, groups
    result = _by_target("conv_filter_gradient", *arguments)
    if result is not None:
        return result
    x, upstream = widen(x), widen(upstream)
    patches = _windows(x, sizes, strides, padding, dilations)
    places = range(rank + 1)
    if patches.shape[: rank + 1] != upstream.shape[:-1]:
        raise ValueError(f"A gradient {list(upstream.shape)} does not fit an input {list(x.shape)}")
    if groups == 1:
        result = dot(patches, upstream, (places, places))
    elif x.shape[-1] == groups:
        spread = reshape(upstream, (*upstream.shape[:-1], *[1] * rank, upstream.shape[-1]))
        result = reduce("sum", _grouped(patches, groups) * _grouped(spread, groups), places)
    else:
        parts = _grouped(patches, groups), _grouped(upstream, groups)
        result = dot(*parts, (places, places), ([-2], [-2]))
        result = transpose(result, [*range(1, rank + 2), 0, rank + 2])
    return convert(reshape(result, (*sizes, x.shape[-1] // groups, upstream.shape[-1])), dtype)


def _by_phase(taps: Value, strides: Ints, fill: Scalar) -> Value:
    """`[*sizes, ...]` as `[*reaches, *strides, ...]`, with the reaches reversed.

    Input position `stride * q + r` receives window `q - j` through tap `stride * j + r`. So each
    phase r is a window over the upstream gradient at stride 1, with no zeros between its elements.
    """
    rank, rest = len(strides), taps.shape[len(strides) :]
    pairs = [(-(-size // s), s) for size, s in zip(taps.shape, strides, strict=False)]
    room = [(0, reach * s - size) for (reach, s), size in zip(pairs, taps.shape, strict=False)]
    taps = pad(taps, room + [(0, 0)] * len(rest), fill)
    taps = reshape(taps, (*(size for pair in pairs for size in pair), *rest))
    order = [*range(0, 2 * rank, 2), *range(1, 2 * rank, 2), *range(2 * rank, taps.ndim)]
    return reverse(transpose(taps, order), range(rank))


def _phase_padding(
    upstream: Value, space: Sequence[Dim], reaches: Sequence[Dim], strides: Ints, padding: Padding
) -> list[tuple[Dim, Dim]]:
    """The padding of the upstream gradient for just the places q that hold input positions."""
    amounts = []
    for axis, (size, reach, stride) in enumerate(zip(space, reaches, strides, strict=True)):
        first, last = padding[axis][0] // stride, (padding[axis][0] + size - 1) // stride
        amounts.append((reach - 1 - first, last + 1 - upstream.shape[axis + 1]))
    return amounts


def _interleave(phases: Value, space: Sequence[Dim], strides: Ints, padding: Padding) -> Value:
    """`[batch, *places, *strides, channels]` as `[batch, *space, channels]`."""
    rank = len(strides)
    order = [axis + side * rank for axis in range(1, rank + 1) for side in (0, 1)]
    merged = [phases.shape[axis + 1] * stride for axis, stride in enumerate(strides)]
    whole = transpose(phases, [0, *order, -1])
    whole = reshape(whole, (phases.shape[0], *merged, phases.shape[-1]))
    skipped = [pair[0] % stride for pair, stride in zip(padding, strides, strict=True)]
    cuts = [(-a, size + a - full) for a, size, full in zip(skipped, space, merged, strict=True)]
    return pad(whole, [(0, 0), *cuts, (0, 0)])


def _phase_by_phase(padded: Value, filters: Value, strides: Ints, groups: int) -> Value:
    """`[batch, *places, *strides, channels]`, by a convolution for each phase."""
    rank, sizes = len(strides), filters.shape[: len(strides)]
    reaches = [-(-size // stride) for size, stride in zip(sizes, strides, strict=True)]
    places = [size + 1 - reach for size, reach in zip(padded.shape[1:-1], reaches, strict=True)]
    shape, phases = (padded.shape[0], *places, groups * filters.shape[-2]), []
    for phase in itertools.product(*map(range, strides)):
        counts = [-((r - n) // stride) for r, n, stride in zip(phase, sizes, strides, strict=True)]
        if any(count <= 0 for count in counts):
            phases.append(full(shape, 0, padded.dtype))
            continue
        taps = slice(filters, (*phase, 0, 0), (*counts, *filters.shape[rank:]), (*strides, 1, 1))
        taps = transpose(_grouped(reverse(taps, range(rank)), groups), [*range(rank), -1, -2, -3])
        taps = reshape(taps, (*taps.shape[: rank + 1], shape[-1]))
        unused = [(count - reach, 0) for count, reach in zip(counts, reaches, strict=True)]
        phases.append(conv(padded, taps, [1] * rank, unused, None, groups))
    # They are joined in the order of the result, so that each is written straight to its places.
    apart = (shape[0], *(size for place in places for size in (place, 1)), shape[-1])
    phases = [reshape(phase, apart) for phase in phases]
    for axis, stride in reversed(list(enumerate(strides))):
        runs = (phases[first : first + stride] for first in range(0, len(phases), stride))
        phases = [concat(parts, 2 * axis + 2) for parts in runs]
    return transpose(phases[0], [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), -1])


def _dilate(filters: Value, dilations: Ints) -> Value:
    for axis, dilation in enumerate(dilations):
        size, before, after = filters.shape[axis], filters.shape[:axis], filters.shape[axis + 1 :]
        gaps = [(0, 0)] * (axis + 1) + [(0, dilation - 1)] + [(0, 0)] * len(after)
        filters = pad(reshape(filters, (*before, size, 1, *after)), gaps)
        filters = reshape(filters, (*before, size * dilation, *after))
    return filters


def _replaced(items: Sequence[T], axis: int, item: T) -> list[T]:
    return [*items[:axis], item, *items[axis + 1 :]]


def _overlap_and_add(pieces: Value, stride: int) -> Value:
    """Sums `[rows, places, taps, channels]` over places, each of which is `stride` further on."""
    rows, places, taps, channels = pieces.shape
    length = (places - 1) * stride + taps
    if same(places, 1):
        return reshape(pieces, (rows, length, channels))
    # Lines that are read back shorter than they were written each start a little further on.
    lines = pad(pieces, [(0, 0), (0, 0), (0, length + stride - taps), (0, 0)])
    lines = slice_axis(
        reshape(lines, (rows, places * (length + stride), channels)), 1, 0, places * length
    )
    return reduce("sum", reshape(lines, (rows, places, length, channels)), [1])


def _of_wide_filter(
    axis: int,
    upstream: Value,
    filters: Value,
    space: Sequence[Dim],
    strides: Ints,
    padding: Padding,
    dilations: Ints,
    groups: int,
) -> Value:
    """The input gradient where an axis has more taps than windows, so most would meet only padding.

    Those taps count as input channels, and their parts are then added where they overlap.
    """
    rank, taps, places = len(space), filters.shape[axis], upstream.shape[axis + 1]
    inner, others = filters.shape[-2], [n for n in range(len(space)) if n != axis]
    folded = transpose(filters, [*others, axis, -2, -1])
    folded = reshape(
        folded, (*_replaced(filters.shape[:rank], axis, 1), taps * inner, filters.shape[-1])
    )
    geometry = _replaced(strides, axis, 1), _replaced(padding, axis, (0, 0)), dilations
    parts = conv_input_gradient(upstream, folded, _replaced(space, axis, places), *geometry, groups)
    parts = reshape(parts, (*parts.shape[:-1], groups, taps, inner))
    parts = transpose(parts, [0, *(n + 1 for n in others), axis + 1, -2, -3, -1])
    front = parts.shape[:rank]
    parts = reshape(parts, (math.prod(front), places, taps, groups * inner))
    sums, before = _overlap_and_add(parts, strides[axis]), padding[axis][0]
    sums = pad(sums, [(0, 0), (-before, space[axis] + before - sums.shape[1]), (0, 0)])
    sums = reshape(sums, (*front, space[axis], groups * inner))
    return transpose(sums, [*range(axis + 1), rank, *range(axis + 1, rank), -1])


def conv_input_gradient(
    upstream: Value,
    filters: Value,
    space: Sequence[Dim],
    strides: Ints,
    padding: Padding,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Value:
    """The gradient of `conv` for an input with these spatial sizes; a transposed convolution."""
    rank, ones = len(space), [1] * len(space)
    dilations = dilations or ones
    arguments = upstream, filters, space, strides, padding, dilations, groups
    result = _by_target("conv_input_gradient", *arguments)
    if result is not None:
        return result
    inner, outputs = filters.shape[-2], filters.shape[-1] // groups
    if upstream.size == 0 or math.prod(space) == 0:
        return full((upstream.shape[0], *space, groups * inner), 0, upstream.dtype)
    for axis, (size, stride) in enumerate(zip(filters.shape, strides, strict=False)):
        if (
            size >= _WIDE * stride
            and dilations[axis] == 1
            and upstream.shape[axis + 1] * stride < size
        ):
            return _of_wide_filter(
                axis, upstream, filters, space, strides, padding, dilations, groups
            )
    if max(strides) > 1 and max(dilations) > 1:
        filters, dilations = _dilate(filters, dilations), ones
    taps = _by_phase(_grouped(filters, groups), strides, 0)
    sizes, phases = taps.shape[:rank], range(rank, 2 * rank)
    work, useful = math.prod((*sizes, *strides)), math.prod(filters.shape[:rank])
    is_depthwise = same(inner, 1) and same(outputs, 1) and groups >= _FULL_TILE
    if max(strides) > 1 and (
        is_depthwise or (100 * work >= _WASTEFUL_PERCENT * useful and inner >= _FULL_TILE)
    ):
        room = _phase_padding(upstream, space, sizes, strides, padding)
        padded = pad(upstream, [(0, 0), *room, (0, 0)])
        result = _phase_by_phase(padded, filters, strides, groups)
        return _interleave(result, space, strides, padding)
    # From [*sizes, *phases, inner, groups, outputs] to a filter with its channels exchanged.
    taps = transpose(taps, [*range(rank), -1, -2, *phases, -3])
    taps = reshape(taps, (*sizes, outputs, groups * math.prod(strides) * inner))
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    room = _phase_padding(upstream, space, reaches, strides, padding)
    result = conv(upstream, taps, ones, room, dilations, groups)
    places = result.shape[:-1]
    result = reshape(result, (*places, groups, *strides, inner))
    result = transpose(result, [*range(rank + 1), *range(rank + 2, 2 * rank + 2), rank + 1, -1])
    result = reshape(result, (*places, *strides, groups * inner))
    return _interleave(result, space, strides, padding)


def window(
    kind: str,
    x: Value,
    sizes: Sequence[Dim],
    strides: Ints,
    padding: Padding,
    dilations: Ints | None = None,
) -> Value:
    """The sum, max or min of each window. Padding does not take part."""
    result = _by_target("window", kind, x, sizes, strides, padding, dilations or [1] * len(sizes))
    if result is not None:
        return result
    fill = 0 if kind == "sum" else identity_of(kind, x.dtype)
    patches = _windows(x, sizes, strides, padding, dilations, fill)
    return reduce(kind, patches, range(len(sizes) + 1, 2 * len(sizes) + 1))


def _spread(
    upstream: Value,
    chosen: Value | None,
    space: Sequence[Dim],
    sizes: Sequence[Dim],
    strides: Ints,
    padding: Padding,
) -> Value:
    """Adds each window's upstream to all of its positions, or to the one numbered `chosen`."""
    rank, ones = len(sizes), [1] * len(sizes)
    if upstream.size == 0:
        return full((upstream.shape[0], *space, upstream.shape[-1]), 0, upstream.dtype)
    numbers = _by_phase(reshape(iota([math.prod(sizes)], 0), (*sizes, 1)), strides, -1)
    reaches = numbers.shape[:rank]
    room = _phase_padding(upstream, space, reaches, strides, padding)

    def reaching(value: Value) -> Value:
        patches = _windows(value, reaches, ones, room, None)
        return reshape(patches, (*patches.shape[:-1], *ones, patches.shape[-1]))

    parts = reaching(upstream)
    if chosen is not None:
        parts = select(eq(reaching(chosen), numbers), parts, 0)
    elif any(size % stride for size, stride in zip(sizes, strides, strict=True)):
        parts = select(numbers >= 0, parts, 0)
    else:
        parts = broadcast(parts, (*parts.shape[: 2 * rank + 1], *strides, parts.shape[-1]))
    phases = reduce("sum", parts, range(rank + 1, 2 * rank + 1))
    return _interleave(phases, space, strides, padding)


def window_sum_gradient(
    upstream: Value, space: Sequence[Dim], sizes: Sequence[Dim], strides: Ints, padding: Padding
) -> Value:
    """The gradient of a sum `window` over an input with these spatial sizes."""
    return _spread(upstream, None, space, sizes, strides, padding)


def window_max_gradient(
    x: Value, upstream: Value, sizes: Sequence[Dim], strides: Ints, padding: Padding
) -> Value:
    """The gradient of a max `window`: each upstream goes to the first maximum of its window."""
    result = _by_target("window_max_gradient", x, upstream, sizes, strides, padding)
    if result is not None:
        return result
    rank, count = len(sizes), math.prod(sizes)
    patches = _windows(x, sizes, strides, padding, None, identity_of("max", x.dtype))
    taps = range(rank + 1, 2 * rank + 1)
    largest = reduce("max", patches, taps, keepdims=True)
    numbers = reshape(iota([count], 0), (*sizes, 1))
    chosen = reduce("min", select(ne(patches, largest), count, numbers), taps)
    if chosen.shape != upstream.shape:
        raise ValueError(f"A gradient {list(upstream.shape)} does not fit an input {list(x.shape)}")
    return _spread(upstream, chosen, x.shape[1:-1], sizes, strides, padding)
