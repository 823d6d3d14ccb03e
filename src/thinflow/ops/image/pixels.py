"""Loops over pixels of a few channels, which ordinary kernels would pick apart lane by lane."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.compiler import prim
from thinflow.compiler.cpu.elements import element_of, extreme
from thinflow.compiler.cpu.emitter import Emitter, Reg
from thinflow.compiler.cpu.target import host
from thinflow.compiler.ir import Value, active_builder
from thinflow.compiler.native import Floats, Ints, View
from thinflow.compiler.native.operations import Operation
from thinflow.core import dtypes
from thinflow.core.dtypes import as_dtype

Formula = Callable[..., Sequence[Any]]
"""(functions, three channels, a scalar) -> three channels. `functions` is `prim`, or is like it."""
Scaling = tuple[str, float] | None
"""The primitive "mul" or "div", and the number by which it scales each element."""

MOST_CHANNELS = 4
_PIXELS_IN_A_UNIT, _BLENDED_AT_ONCE = 1024, 4


class _OnRegisters:
    """The functions of `prim` that a formula may use."""

    def __init__(self, e: Emitter) -> None:
        self.select, self.eq = e.select, Reg.equals
        self.abs, self.floor = (functools.partial(e.intrinsic, name) for name in ("fabs", "floor"))
        self.max, self.min = (functools.partial(_extreme, e, name) for name in ("max", "min"))


def _extreme(e: Emitter, name: str, x: Reg, y: Reg | int) -> Reg:
    first, second = e.alike(x, y)
    return extreme(e, name, first, second)


def _picked(e: Emitter, vectors: Sequence[Reg], places: Sequence[int]) -> Reg:
    """Some lanes of three vectors that are counted as one."""
    lanes = vectors[0].lanes
    first = e.shuffle(vectors[0], vectors[1], [place % (2 * lanes) for place in places])
    later = [place - lanes if place >= 2 * lanes else lane for lane, place in enumerate(places)]
    return e.shuffle(first, vectors[2], later)


@Operation
def _recolor(e: Emitter, out: View, pixels: View, scalar: Reg, formula: Formula) -> None:
    lanes, scalar = host().lanes(4), scalar.cast("fptrunc", "float")
    by_pixel = [place % 3 * lanes + place // 3 for place in range(3 * lanes)]

    def convert(at: Reg, masked: bool) -> None:
        starts = [at + part * lanes for part in range(3)]
        masks = [e.first_lanes(pixels.length - each, lanes) if masked else None for each in starts]
        places = [e.offset(pixels.pointer, "float", start) for start in starts]
        read = [
            e.load(place, "float", lanes, mask) for place, mask in zip(places, masks, strict=True)
        ]
        channels = [_picked(e, read, range(first, 3 * lanes, 3)) for first in range(3)]
        results = formula(_OnRegisters(e), channels, e.splat(scalar, lanes))
        for part, (start, mask) in enumerate(zip(starts, masks, strict=True)):
            written = _picked(e, results, by_pixel[part * lanes :][:lanes])
            e.store(e.offset(out.pointer, "float", start), written, mask)

    whole = pixels.length - pixels.length % (3 * lanes)
    with e.loop(0, whole, 3 * lanes) as at:
        convert(at, False)
    with e.when(whole < pixels.length):
        convert(whole, True)


def _recolor_some(unit: int, pixels: Floats, scalar: Floats, out: Floats, formula: Formula) -> None:
    start = unit * 3 * _PIXELS_IN_A_UNIT
    stop = min(start + 3 * _PIXELS_IN_A_UNIT, len(pixels))
    _recolor(out[start:stop], pixels[start:stop], scalar[0], formula)


def _recolor_by_channel(images: Value, scalar: Value, formula: Formula) -> list[Value]:
    channels = [prim.slice_axis(images, -1, index, 1) for index in range(3)]
    return [prim.concat(list(formula(prim, channels, prim.convert(scalar, images.dtype))), -1)]


_RECOLOR = prim.Algorithm(_recolor_some, composition=_recolor_by_channel)


def recolored(formula: Formula, images: Value, scalar: Value | None = None) -> Value:
    """Applies a formula to each pixel of three channels."""
    wide, scalar = (
        prim.widen(images),
        prim.constant(0, dtypes.float32) if scalar is None else scalar,
    )
    if wide.dtype is not dtypes.float32:
        return _recolor_by_channel(wide, scalar, formula)[0]
    count = math.prod(images.shape[:-1])
    (result,) = prim.kernel(
        _RECOLOR,
        [wide, scalar],
        [prim.Buffer(images.shape, dtypes.float32)],
        units=(count + _PIXELS_IN_A_UNIT - 1) // _PIXELS_IN_A_UNIT,
        cycles=4 * count,
        options=[formula],
    )
    return prim.convert(result, images.dtype)


@Operation
def _blend_line(
    e: Emitter,
    out: View,
    top: View,
    bottom: View,
    down: Reg,
    columns: View,
    shares: View,
    channels: int,
    scaling: Scaling,
) -> None:
    """The columns lie within the lines, each of which runs on to the end of the images."""
    element, group = element_of(as_dtype(top.dtype)), _BLENDED_AT_ONCE
    widen = {"f": "fptrunc", "i": "sitofp", "u": "uitofp"}[top.dtype.kind]
    count, down = columns.length // 2, down.cast("fptrunc", "float")

    def blend(x: Reg, pixels: int, slot: int) -> None:
        """A vector holds some pixels, with `slot` lanes for each."""

        def corners(line: View, first: Reg) -> Reg:
            places = (columns.load(first + n) * channels for n in range(pixels))  # type: ignore[operator]
            parts = [e.load(e.offset(line.pointer, element, at), element, slot) for at in places]
            while len(parts) > 1:
                both = range(2 * parts[0].lanes)
                parts = [
                    e.shuffle(a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)
                ]
            read = parts[0].cast(widen, "float")
            return read if scaling is None else e.binary(f"f{scaling[0]}", read, scaling[1])

        across = e.load(e.offset(shares.pointer, "float", x + count), "float", pixels)
        across = e.shuffle(across, across, [lane // slot for lane in range(pixels * slot)])
        ends = ((corners(line, x), corners(line, x + count)) for line in (top, bottom))
        above, below = (left + (right - left) * across for left, right in ends)
        blended = above + (below - above) * down
        kept = [lane for lane in range(pixels * slot) if lane % slot < channels]
        e.store(e.offset(out.pointer, "float", x * channels), e.shuffle(blended, blended, kept))

    # Three channels are read as four, so the very last pixel must not be among them.
    last = columns.load(columns.length - 1) * channels + channels  # type: ignore[operator]
    whole = e.select(last < e.least(top.length, bottom.length), count & -group, 0)
    with e.loop(0, whole, group) as x:
        blend(x, group, channels + (channels == 3))
    with e.loop(whole, count) as x:
        blend(x, 1, channels)


def _blend_row(
    unit: int,
    images: Floats,
    rows: Ints,
    downs: Floats,
    columns: Ints,
    shares: Floats,
    out: Floats,
    height: int,
    width: int,
    channels: int,
    scaling: Scaling,
    _: object,
) -> None:
    count, line, wide = len(rows) // 2, width * channels, len(columns) // 2 * channels
    y = unit % count
    top, bottom = (
        (unit // count * height + rows[y]) * line,
        (unit // count * height + rows[count + y]) * line,
    )
    _blend_line(
        out[unit * wide : (unit + 1) * wide],
        images[top:],
        images[bottom:],
        downs[count + y],
        columns,
        shares,
        channels,
        scaling,
    )


def _blend_by_gathering(images: Value, *others: Any) -> list[Value]:
    return [others[-1](images, others[:2], others[2:4])]


_BLEND = prim.Algorithm(_blend_row, composition=_blend_by_gathering)


def _before_conversion(images: Value) -> tuple[Value, Scaling]:
    """The integers of which floats were made, if that shows. Converting few of them is faster."""
    from thinflow.compiler.simplify import uniform

    source, scaling = images.args[0] if images.op == "reshape" else images, None
    if source.op in ("mul", "div") and (number := uniform(source.args[1])) is not None:
        source, scaling = source.args[0], (source.op, float(number))
    is_converted = source.op == "convert" and source.args[0].dtype.is_integer
    if is_converted and images.dtype is dtypes.float32 and active_builder().runs_kernels:
        return prim.reshape(source.args[0], images.shape), scaling
    return images, None


def blended(
    images: Value, rows: Sequence[Value], columns: Sequence[Value], general: Callable[..., Value]
) -> Value:
    """Bilinear resizing, from the positions and the weights of two taps along each axis.

    `general` does the same in other primitives, which is as fast for many channels.
    """
    batch, height, width, channels = images.shape
    if not isinstance(channels, int) or not 0 < channels <= MOST_CHANNELS:
        return general(images, rows, columns)
    shape = batch, rows[0].shape[1], columns[0].shape[1], channels
    images, scaling = _before_conversion(images)
    (result,) = prim.kernel(
        _BLEND,
        [images, *rows, *columns],
        [prim.Buffer(shape, dtypes.float32)],
        units=shape[0] * shape[1],
        cycles=8 * math.prod(shape[:3]),
        sizes=[height, width],
        options=[channels, scaling, general],
    )
    return result
