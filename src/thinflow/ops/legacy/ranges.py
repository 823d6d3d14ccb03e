"""Conversions between floats and quantized integers, which stand for the floats of a range."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS, QUANTIZED, DType
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.ops.common.composed import SizeNeeded, composed
from thinflow.ops.functions import array

_MODE = "mode: {'MIN_COMBINED', 'MIN_FIRST', 'SCALED'} = 'MIN_COMBINED'"
_AXIS = "narrow_range: bool = False, axis: int = -1"


def cast(x: Tensor, dtype: DType = dtypes.float64) -> Tensor:
    """`x` as another dtype. Quantized ones are read and written as the integers that they are."""
    if x.dtype.is_quantized:
        x = raw.Bitcast(x, type=dtypes.as_dtype(x.dtype.numpy))
    if not dtype.is_quantized:
        return raw.Cast(x, DstT=dtype)
    return raw.Bitcast(raw.Cast(x, DstT=dtypes.as_dtype(dtype.numpy)), type=dtype)


def saturated(levels: Tensor, dtype: DType) -> Tensor:
    """Whole numbers as a quantized dtype. Those beyond its ends become these."""
    levels = cast(levels) if dtype.size > 2 else levels
    return cast(raw.ClipByValue(levels, float(dtype.min), float(dtype.max)), dtype)


def rounded(x: Tensor) -> Tensor:
    """To the nearest whole number, and halves away from zero."""
    whole = raw.Floor(raw.Abs(x))
    return raw.Sign(x) * (whole + raw.Cast(raw.Abs(x) - whole >= 0.5, DstT=x.dtype))


def steps_of(dtype: DType) -> float:
    return float(dtype.max) - float(dtype.min)


class Range(NamedTuple):
    """The floats that the lowest and the highest level of a dtype stand for."""

    low: Tensor
    high: Tensor
    dtype: DType

    @property
    def step(self) -> Tensor:
        return (self.high - self.low) / steps_of(self.dtype)

    def widened(self) -> Range:
        """The same range, for arithmetic in double precision."""
        return Range(cast(self.low), cast(self.high), self.dtype)

    def level_of(self, x: Tensor | float) -> Tensor:
        """The nearest level, as a float that may lie beyond the dtype. Zero is always a level."""
        scale = raw.DivNoNan(steps_of(self.dtype), self.high - self.low)
        return rounded(x * scale) - (rounded(self.low * scale) - float(self.dtype.min))

    def quantize(self, x: Tensor | float) -> Tensor:
        return saturated(self.level_of(x), self.dtype)

    def dequantize(self, levels: Tensor) -> Tensor:
        step = self.step
        low = raw.SelectV2(raw.Equal(step, 0), self.low, rounded(self.low / step) * step)
        return (low - float(self.dtype.min) * step) + cast(levels, step.dtype) * step


def _along(bound: Tensor, like: Tensor, axis: int) -> Tensor:
    """One bound for each slice along `axis`, or with -1 one for all, ready to broadcast."""
    if axis == -1:
        return raw.Reshape(bound, np.zeros(0, np.int32))
    if like.shape.with_rank_at_least(axis + 1).rank is None:
        raise SizeNeeded
    return array.reshape(bound, [array.shape(like)[axis]] + [1] * (len(like.shape) - 1 - axis))


@composed(
    "Dequantize",
    "input: T, min_range: float32, max_range: float32",
    "output: dtype",
    f"{_MODE}, {_AXIS}, dtype: type = float32",
    {"T": QUANTIZED, "dtype": frozenset({dtypes.float32, dtypes.bfloat16})},
    differentiable=False,
)
def _dequantize(
    x: Tensor, low: Tensor, high: Tensor, *, mode: str, narrow_range: bool, axis: int, dtype: DType
) -> Tensor:
    span = Range(_along(low, x, axis), _along(high, x, axis), x.dtype)
    lowest, highest = float(x.dtype.min), float(x.dtype.max)
    if mode == "MIN_FIRST":
        result = span.dequantize(x)
    elif mode == "MIN_COMBINED":
        result = (cast(x, dtypes.float32) - lowest) * span.step + span.low
    else:
        step = span.high / highest
        step = raw.Maximum(span.low / (lowest + narrow_range), step) if lowest else step
        result = cast(x, dtypes.float32) * step
    return cast(result, dtype)


@composed(
    "QuantizeV2",
    "input: float32, min_range: float32, max_range: float32",
    "output: T, output_min: float32, output_max: float32",
    f"T: type, {_MODE}, "
    "round_mode: {'HALF_AWAY_FROM_ZERO', 'HALF_TO_EVEN'} = 'HALF_AWAY_FROM_ZERO', "
    f"{_AXIS}, ensure_minimum_range: float = 0.01",
    {"T": QUANTIZED},
    differentiable=False,
)
def _quantize(x: Tensor, low: Tensor, high: Tensor, *, T: DType, **attrs: Any) -> list[Tensor]:
    mode, axis, to_even = attrs["mode"], attrs["axis"], attrs["round_mode"] == "HALF_TO_EVEN"
    if to_even and mode != "SCALED":
        raise ValueError(f"Only the mode 'SCALED' rounds HALF_TO_EVEN, but the mode is {mode!r}")
    low, high = _along(low, x, axis), _along(high, x, axis)
    raw.Assert(raw.All(raw.Reshape(low <= high, [-1]), 0), ["min_range is above max_range"])
    least = raw.Maximum(raw.Maximum(raw.Abs(low), raw.Abs(high)), 1) * attrs["ensure_minimum_range"]
    low = raw.Minimum(low, 0)
    high = raw.Maximum(raw.Maximum(high, low + least), 0)
    lowest, highest = float(T.min), float(T.max)
    if mode == "MIN_FIRST":
        levels = Range(low, high, T).level_of(x)
    elif mode == "MIN_COMBINED":
        scale = cast(steps_of(T) / cast(high - low), dtypes.float32)
        levels = rounded((raw.ClipByValue(x, low, high) - low) * scale + lowest)
    else:
        lowest += attrs["narrow_range"]
        scale = raw.Minimum(
            *(
                raw.SelectV2(level * end > 0, level / end, dtypes.float32.max)
                for level, end in ((lowest, low), (highest, high))
            )
        )
        low, high = lowest / scale, highest / scale
        levels = (raw.Rint if to_even else rounded)(raw.ClipByValue(x, low, high) * scale)
    ends = [end if axis == -1 else raw.Reshape(end, [-1]) for end in (low, high)]
    return [saturated(levels, T), *ends]


def requantized(x: Tensor, old: Range, new: Range) -> Tensor:
    """The levels of one range as those of another."""
    if (old.dtype, new.dtype) != (dtypes.qint32, dtypes.quint8):
        return new.quantize(old.dequantize(x))
    # This pair is defined in fixed point, with 16 bits of fraction. Unlike the others it does not
    # move the new range so that zero is a level.
    one, scale = float(1 << 16), raw.DivNoNan(255.0, new.high - new.low)
    slope = raw.DivNoNan(255 * one * cast(old.high - old.low), cast(new.high - new.low))
    middle = cast((old.low + old.high) / 2 * scale * one, dtypes.int64)
    start = cast(
        rounded(raw.DivNoNan(one * 255 * cast(new.low), cast(new.high - new.low))), dtypes.int64
    )
    fixed = raw.RightShift(cast(x, dtypes.int64) * cast(slope, dtypes.int64), 32) + middle - start
    return cast(raw.ClipByValue(raw.RightShift(fixed + (1 << 15), 16), 0, 255), new.dtype)


_RANGED = "input: Tinput, input_min: float32, input_max: float32"
_ENDS = "output_min: float32, output_max: float32"
_TYPES = {"Tinput": QUANTIZED, "out_type": QUANTIZED}


@composed("RequantizationRange", _RANGED, _ENDS, "", {"Tinput": QUANTIZED}, differentiable=False)
def _used_range(x: Tensor, low: Tensor, high: Tensor) -> list[Tensor]:
    span, levels = Range(low, high, x.dtype).widened(), raw.Reshape(cast(x), [-1])
    low, high = (cast(span.dequantize(end(levels, 0)), low.dtype) for end in (raw.Min, raw.Max))
    return [raw.Minimum(low, 0), high]


@composed(
    "Requantize",
    f"{_RANGED}, requested_output_min: float32, requested_output_max: float32",
    f"output: out_type, {_ENDS}",
    "out_type: type",
    _TYPES,
    differentiable=False,
)
def _requantize(x: Tensor, *ends: Tensor, out_type: DType) -> list[Tensor]:
    new = Range(ends[2], ends[3], out_type)
    raw.Assert(
        (new.low <= 0) & (new.low <= new.high), ["The requested range must start at most at 0"]
    )
    return [requantized(x, Range(ends[0], ends[1], x.dtype), new), new.low, new.high]


@composed(
    "QuantizeDownAndShrinkRange",
    _RANGED,
    f"output: out_type, {_ENDS}",
    "out_type: type",
    _TYPES,
    differentiable=False,
)
def _shrink(x: Tensor, low: Tensor, high: Tensor, *, out_type: DType) -> list[Tensor]:
    used = _used_range(x, low, high)
    return [requantized(x, Range(low, high, x.dtype), Range(used[0], used[1], out_type)), *used]


def _passed_on(node: Any, upstream: Tensor) -> list[Tensor | None]:
    return [upstream, *[None] * (len(node.inputs) - 1)]


@composed(
    "QuantizeAndDequantize",
    "input: T",
    "output: T",
    "signed_input: bool = True, num_bits: int = 8, range_given: bool = False, "
    "input_min: float = 0.0, input_max: float = 0.0",
    {"T": FLOATS},
    gradient=_passed_on,
)
def _round_trip(x: Tensor, *, input_min: float, input_max: float, **attrs: object) -> Tensor:
    return raw.QuantizeAndDequantizeV2(x, input_min, input_max, **attrs)
