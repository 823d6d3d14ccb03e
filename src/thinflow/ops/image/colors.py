"""Ops that convert between colour spaces, or change hue, saturation and contrast."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core.dtypes import FLOATS
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import Gradients, InferredShape
from thinflow.ops.common import axes as free
from thinflow.ops.functions import array
from thinflow.ops.image.pixels import recolored

_FLOAT = "T: type = float32"
Channels = Sequence[Value]


def _three_channels(images: Tensor, *scalars: Tensor) -> InferredShape:
    shape = images.shape.with_rank_at_least(3 if scalars else 1)
    if shape[-1] not in (3, None):
        raise ValueError(f"The images must have 3 channels, but have shape {shape}")
    for scalar in scalars:
        scalar.shape.assert_has_rank(0)
    return shape[:-1] + [3]


# The formulas take the functions that they use, since they also run on a kernel's registers.


def _unit(do: Any, x: Value) -> Value:
    return do.min(do.max(x, 0), 1)


def _hue_value_chroma(do: Any, channels: Channels) -> Channels:
    red, green, blue = channels
    value = do.max(do.max(red, green), blue)
    chroma = value - do.min(do.min(red, green), blue)
    norm = 1 / chroma * (1 / 6)
    others = do.select(
        do.eq(green, value), norm * (blue - red) + 1 / 3, norm * (red - green) + 2 / 3
    )
    hue = do.select(chroma > 0, do.select(do.eq(red, value), norm * (green - blue), others), 0)
    return do.select(hue < 0, hue + 1, hue), value, chroma


def _saturation(do: Any, value: Value, chroma: Value) -> Value:
    return do.select(value > 0, chroma / value, 0)


def _colored(do: Any, hue: Value, value: Value, chroma: Value) -> Channels:
    sixths = hue * 6
    shares = do.abs(sixths - 3) - 1, 2 - do.abs(sixths - 2), 2 - do.abs(sixths - 4)
    return [value - chroma * (1 - _unit(do, share)) for share in shares]


def _to_hsv(do: Any, channels: Channels, _: Value) -> Channels:
    hue, value, chroma = _hue_value_chroma(do, channels)
    return hue, _saturation(do, value, chroma), value


def _from_hsv(do: Any, channels: Channels, _: Value) -> Channels:
    hue, saturation, value = channels
    return _colored(do, hue, value, saturation * value)


def _turned(do: Any, channels: Channels, delta: Value) -> Channels:
    hue, value, chroma = _hue_value_chroma(do, channels)
    hue += delta
    return _colored(do, hue - do.floor(hue), value, chroma)


def _saturated(do: Any, channels: Channels, scale: Value) -> Channels:
    hue, value, chroma = _hue_value_chroma(do, channels)
    return _colored(do, hue, value, _unit(do, _saturation(do, value, chroma) * scale) * value)


@op("RGBToHSV", "images: T", "output: T", _FLOAT, T=FLOATS)
class RGBToHSV:
    shape = _three_channels
    free_axes = free.leading(0, but=1)

    def lower(images: Value) -> Value:
        return recolored(_to_hsv, images)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        rgb, value = node.images, node.output[..., 2:]
        of_hue, of_saturation, of_value = array.split(upstream, 3, -1)
        largest, smallest = (
            raw.OneHot(pick(rgb, -1), 3, array.ones([], rgb.dtype), array.zeros([], rgb.dtype))
            for pick in (raw.ArgMax, raw.ArgMin)
        )
        low = raw.Min(rgb, -1, keep_dims=True)
        chroma = value - low
        # The hue is the difference of the two channels that follow the largest, over the chroma.
        signs = raw.Roll(largest, 1, -1) - raw.Roll(largest, 2, -1)
        ratio = raw.DivNoNan(raw.Sum(signs * rgb, -1, keep_dims=True), chroma)
        by_hue = raw.DivNoNan(signs - ratio * (largest - smallest), 6 * chroma)
        by_saturation = raw.DivNoNan(largest * low - smallest * value, value * value)
        return of_hue * by_hue + of_saturation * by_saturation + of_value * largest


@op("HSVToRGB", "images: T", "output: T", _FLOAT, T=FLOATS)
class HSVToRGB:
    differentiable = False
    free_axes = free.leading(0, but=1)
    shape = _three_channels

    def lower(images: Value) -> Value:
        return recolored(_from_hsv, images)


@op("AdjustHue", "images: T, delta: float32", "output: T", _FLOAT, T=FLOATS)
class AdjustHue:
    shape = _three_channels
    free_axes = free.leading(0, but=1)

    def lower(images: Value, delta: Value) -> Value:
        return recolored(_turned, images, delta)


@op("AdjustSaturation", "images: T, scale: float32", "output: T", _FLOAT, T=FLOATS)
class AdjustSaturation:
    shape = _three_channels
    free_axes = free.leading(0, but=1)

    def lower(images: Value, scale: Value) -> Value:
        return recolored(_saturated, images, scale)


@op("AdjustContrastv2", "images: T, contrast_factor: float32", "output: T", _FLOAT, T=FLOATS)
class AdjustContrastv2:
    free_axes = free.leading(0, but=3)

    def shape(images: Tensor, contrast_factor: Tensor) -> InferredShape:
        contrast_factor.shape.assert_has_rank(0)
        return images.shape.with_rank_at_least(3)

    def lower(images: Value, contrast_factor: Value) -> Value:
        x = prim.widen(images)
        mean = prim.reduce("sum", x, [-3, -2], keepdims=True) / (x.shape[-3] * x.shape[-2])
        return prim.convert(
            (x - mean) * prim.convert(contrast_factor, x.dtype) + mean, images.dtype
        )

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        centred = node.images - raw.Mean(node.images, [-3, -2], keep_dims=True)
        of_factor = raw.Sum(array.reshape(upstream * centred, [-1]), 0)
        of_images = raw.AdjustContrastv2(upstream, node.contrast_factor)
        return of_images, raw.Cast(of_factor, DstT=node.contrast_factor.dtype)
