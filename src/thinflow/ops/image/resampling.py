"""For each way to resize an axis, the input pixels that make each output pixel, and their weights.

Each method gives `Taps`. Positions are worked out in float32 and in TensorFlow's order, since a
last bit decides which pixel is the nearest.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim, greatest
from thinflow.compiler.ir import Value
from thinflow.core.dtypes import DType, float32, float64, int32

_CUBIC_STEPS = 1024


class Taps(NamedTuple):
    """Both have the shape `[taps, outputs]`."""

    positions: Any
    weights: Any

    def _along(self, axis: int, dtype: DType) -> Value:
        weights = prim.convert(self.weights, dtype)
        return prim.reshape(weights, [*weights.shape, *[1] * (3 - axis)])

    def apply(self, images: Value, axis: int) -> Any:
        """Resizes an axis of `[batch, height, width, channels]`, giving float32."""
        taken = prim.convert(prim.take(images, self.positions, axis), float32)
        return prim.reduce("sum", taken * self._along(axis, float32), [axis])

    def transposed(self, upstream: Value, axis: int, size: Dim) -> Value:
        """The gradient of `apply` for an axis of this size."""
        shares = prim.expand_dims(upstream, axis) * self._along(axis, upstream.dtype)
        shares = prim.transpose(shares, [axis, axis + 1, *range(axis), *range(axis + 2, 5)])
        zeros = prim.full([size, *shares.shape[2:]], 0, upstream.dtype)
        sums = prim.scatter("add", zeros, self.positions, shares)
        return prim.transpose(sums, [*range(1, axis + 1), 0, *range(axis + 1, 4)])


def number(size: Dim | np.generic) -> Any:
    return prim.constant(size, float32)


def product(a: Value, b: Value) -> Any:
    """A float32 product that is rounded before it is added to anything, as fused code might not."""
    return prim.convert(prim.convert(a, float64) * prim.convert(b, float64), float32)


def round_away(x: Value) -> Any:
    """To the nearest integer, and halves away from zero."""
    below = prim.floor(prim.abs(x))
    magnitude = prim.select(prim.abs(x) - below >= 0.5, below + 1, below)
    return prim.select(x < 0, -magnitude, magnitude)


def clamped(position: Any, size: Dim) -> Value:
    """Whole float32 positions as int32 that lie within an axis."""
    inside = prim.min(prim.select(position > 0, position, 0), number(size - 1))
    return prim.convert(inside, int32)


def _scale(size: int, count: int, align_corners: bool) -> Value:
    shrink = int(align_corners and count > 1)
    return number(size - shrink) / number(count - shrink)


def _centres(size: int, count: int, align_corners: bool, half_pixel_centers: bool) -> Value:
    places, scale = prim.iota([1, count], 1, float32), _scale(size, count, align_corners)
    return product(places + 0.5, scale) - 0.5 if half_pixel_centers else product(places, scale)


def nearest(size: int, count: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    places = prim.iota([1, count], 1, float32) + (0.5 if half_pixel_centers else 0)
    centres = places * _scale(size, count, align_corners)
    positions = round_away(centres) if align_corners else prim.floor(centres)
    return Taps(clamped(positions, size), prim.full([1, count], 1, float32))


def linear(size: int, count: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    centres = _centres(size, count, align_corners, half_pixel_centers)
    below, second = prim.floor(centres), prim.iota([2, 1], 0) > 0
    positions = prim.select(second, prim.ceil(centres), below)
    return Taps(
        clamped(positions, size), prim.select(second, centres - below, 1 - (centres - below))
    )


def _cubic(x: Value, a: float) -> Value:
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return prim.select(x < 1, near, prim.select(x < 2, far, 0))


def _normalized(weights: Value) -> Value:
    total = prim.reduce("sum", weights, [0], keepdims=True)
    return prim.select(prim.abs(total) >= 1e-35, weights * (1 / total), 0)


def cubic(size: int, count: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    centres = _centres(size, count, align_corners, half_pixel_centers)
    below, offsets = prim.floor(centres), prim.iota([4, 1], 0, float32) - 1
    # TensorFlow reads the weights from a table.
    fraction = prim.round((centres - below) * _CUBIC_STEPS) / _CUBIC_STEPS
    positions, distance = below + offsets, prim.abs(offsets - fraction)
    if not half_pixel_centers:
        return Taps(clamped(positions, size), _cubic(distance, -0.75))
    inside = (positions >= 0) & (positions < number(size))
    weights = _normalized(prim.select(inside, _cubic(distance, -0.5), 0))
    return Taps(clamped(positions, size), weights)


def area(size: int, count: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    places, scale = prim.iota([1, count], 1, float32), _scale(size, count, align_corners)
    start, stop = product(places, scale), product(places + 1, scale)
    reach = size // (count - int(align_corners and count > 1)) + 2
    positions = prim.floor(start) + prim.iota([reach, 1], 0, float32)
    overlap = prim.max(prim.min(positions + 1, stop) - prim.max(positions, start), 0)
    return Taps(clamped(positions, size), overlap / scale)


def _lanczos(radius: int) -> tuple[float, Callable[[Any], Any]]:
    def weight(x: Value) -> Value:
        angle = x * math.pi
        wave = radius * prim.sin(angle) * prim.sin(angle / radius) / (angle * angle)
        return prim.select(x > radius, 0, prim.select(x <= 1e-3, 1, wave))

    return radius, weight


def _mitchell(x: Value) -> Value:
    near, far = (7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return prim.select(x < 1, near, prim.select(x < 2, far, 0))


FILTERS: dict[str, tuple[float, Callable[[Any], Any]]] = {
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "gaussian": (1.5, lambda x: prim.select(x < 1.5, prim.exp(-2 * x * x), 0)),
    "box": (1, lambda x: (prim.convert(x < 0.5, float32) + prim.convert(x <= 0.5, float32)) / 2),
    "triangle": (1, lambda x: prim.max(1 - x, 0)),
    "keyscubic": (2, lambda x: _cubic(x, -0.5)),
    "mitchellcubic": (2, _mitchell),
}
"""The radius of each filter, and its weight at a distance."""


def _reach(scale: Value, kind: str, antialias: bool) -> tuple[Value, Value]:
    """How far the filter is stretched, and how far it then reaches."""
    width = prim.max(1 / scale, 1) if antialias else number(1)
    return width, width * FILTERS[kind][0]


def taps_needed(scale: Value, kind: str, antialias: bool) -> Value:
    return prim.floor(2 * _reach(scale, kind, antialias)[1]) + 2


def taps_to_resize(size: Dim, count: Dim, kind: str, antialias: bool) -> Dim:
    """Enough for the scale at which an axis of `size` just fills `count` pixels, or any above."""
    across = int(2 * FILTERS[kind][0])
    return greatest(across * size // count, across) + 3 if antialias else across + 2


def filtered(
    size: Dim, count: Dim, scale: Value, shift: Value, kind: str, antialias: bool, taps: Dim
) -> Taps:
    """Any `taps` beyond those that are needed get no weight."""
    step, (width, reach) = 1 / scale, _reach(scale, kind, antialias)
    places = prim.iota([1, count], 1, float32) + 0.5
    centres = product(places, step) - product(shift, step)
    first = prim.max(prim.ceil(centres - reach - 0.5), 0)
    last = prim.min(prim.floor(centres + reach - 0.5), number(size - 1))
    positions = first + prim.iota([taps, 1], 0, float32)
    used = (positions <= last) & (centres >= 0) & (centres <= number(size))
    weights = FILTERS[kind][1](prim.abs((positions + 0.5 - centres) * (1 / width)))
    return Taps(
        clamped(prim.min(positions, last), size), _normalized(prim.select(used, weights, 0))
    )
