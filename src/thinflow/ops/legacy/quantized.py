"""The layers of eight-bit graphs. Each takes and gives levels together with their range."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES, QUANTIZED, DType
from thinflow.core.errors import UnimplementedError
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.ops.common.composed import composed
from thinflow.ops.legacy.ranges import Range, cast, rounded, saturated

_TYPES = dict.fromkeys(("T1", "T2", "Tinput", "Tfilter", "Toutput", "out_type"), QUANTIZED)
_WINDOW = "strides: list(int), padding: {'SAME', 'VALID'}"


def _layer(
    name: str, inputs: str, outputs: str, attrs: str = "", **allowed: frozenset[DType]
) -> Callable[..., Any]:
    """`composed`, where an input or an output that is given no type is a float32."""
    inputs, outputs = (
        ", ".join(each if ":" in each else f"{each}: float32" for each in text.split(", "))
        for text in (inputs, outputs)
    )
    return composed(
        f"Quantized{name}", inputs, outputs, attrs, _TYPES | allowed, differentiable=False
    )


def _product(
    multiply: Callable[[Tensor, Tensor], Tensor], inputs: Sequence[Tensor], dtype: DType
) -> list[Tensor]:
    """A product of the levels' distances from zero, which double precision holds exactly."""
    a, b, *ends = inputs
    first, second = Range(ends[0], ends[1], a.dtype), Range(ends[2], ends[3], b.dtype)
    result = multiply(
        cast(a) - first.widened().level_of(0.0), cast(b) - second.widened().level_of(0.0)
    )
    step = first.step * second.step
    return [saturated(result, dtype), step * float(dtype.min), step * float(dtype.max)]


@_layer(
    "MatMul",
    "a: T1, b: T2, min_a, max_a, min_b, max_b",
    "out: Toutput, min_out, max_out",
    "Toutput: type = qint32, transpose_a: bool = False, transpose_b: bool = False, "
    "Tactivation: type = quint8",
)
def _matmul(*inputs: Tensor, Toutput: DType, transpose_a: bool, transpose_b: bool) -> list[Tensor]:
    multiply = functools.partial(raw.MatMul, transpose_a=transpose_a, transpose_b=transpose_b)
    return _product(multiply, inputs, Toutput)


@_layer(
    "Conv2D",
    "input: Tinput, filter: Tfilter, min_input, max_input, min_filter, max_filter",
    "output: out_type, min_output, max_output",
    f"out_type: type = qint32, {_WINDOW}, dilations: list(int) = [1, 1, 1, 1]",
)
def _convolution(
    *inputs: Tensor, out_type: DType, strides: Sequence[int], padding: str, dilations: Sequence[int]
) -> list[Tensor]:
    multiply = functools.partial(raw.Conv2D, strides=strides, padding=padding, dilations=dilations)
    return _product(multiply, inputs, out_type)


_PAIR = "x: T1, y: T2, min_x, max_x, min_y, max_y", "z: Toutput, min_z, max_z"


@_layer("Mul", *_PAIR, "Toutput: type = qint32")
def _multiply(*inputs: Tensor, Toutput: DType) -> list[Tensor]:
    return _product(raw.Mul, inputs, Toutput)


def _sum(inputs: Sequence[Tensor], headroom: int, dtype: DType) -> list[Tensor]:
    """The sum in a range that is symmetric, and `2 ** headroom` times as wide as either's."""
    a, b, *ends = inputs
    high = functools.reduce(raw.Maximum, map(raw.Abs, ends)) * float(1 << headroom)
    total = Range(-high, high, dtype).widened()
    first, second = Range(ends[0], ends[1], a.dtype), Range(ends[2], ends[3], b.dtype)
    levels = total.level_of(first.widened().dequantize(a))
    levels += total.level_of(second.widened().dequantize(b))
    return [saturated(levels - total.level_of(0.0), dtype), -high, high]


@_layer("Add", *_PAIR, "Toutput: type = qint32")
def _add(*inputs: Tensor, Toutput: DType) -> list[Tensor]:
    return _sum(inputs, 14, Toutput)


@_layer(
    "BiasAdd",
    "input: T1, bias: T2, min_input, max_input, min_bias, max_bias",
    "output: out_type, min_out, max_out",
    "out_type: type",
)
def _add_bias(*inputs: Tensor, out_type: DType) -> list[Tensor]:
    inputs[1].shape.with_rank(1).assert_is_compatible_with([inputs[0].shape[-1]])
    return _sum(inputs, 17, out_type)


def _rectified(
    x: Tensor, most: Tensor | float | None, low: Tensor, high: Tensor, dtype: DType
) -> list[Tensor]:
    if dtype is not x.dtype:
        raise UnimplementedError.of(f"out_type has to be {x.dtype.name}, as the features are.")
    span = Range(low, high, dtype).widened()
    levels = raw.Maximum(cast(x), span.level_of(0.0))
    if most is not None:
        levels = raw.Minimum(levels, span.level_of(most))
    return [saturated(levels, dtype), low, high]


_ENDS = "min_features, max_features"
_ACTIVATIONS = "activations: out_type, min_activations, max_activations", "out_type: type = quint8"
_layer("Relu", f"features: Tinput, {_ENDS}", *_ACTIVATIONS)(
    lambda x, low, high, *, out_type: _rectified(x, None, low, high, out_type)
)
_layer("Relu6", f"features: Tinput, {_ENDS}", *_ACTIVATIONS)(
    lambda x, low, high, *, out_type: _rectified(x, 6.0, low, high, out_type)
)
_layer("ReluX", f"features: Tinput, max_value, {_ENDS}", *_ACTIVATIONS)(
    lambda x, most, low, high, *, out_type: _rectified(x, cast(most), low, high, out_type)
)

_POOL = (
    "input: T, min_input, max_input",
    "output: T, min_output, max_output",
    f"ksize: list(int), {_WINDOW}",
)


@_layer("MaxPool", *_POOL, T=QUANTIZED)
def _max_pool(x: Tensor, *ends: Tensor, T: DType, **window: object) -> list[Tensor]:
    return [cast(raw.MaxPool(cast(x), **window), T), *ends]


@_layer("AvgPool", *_POOL, T=QUANTIZED)
def _average_pool(x: Tensor, *ends: Tensor, T: DType, **window: object) -> list[Tensor]:
    means = raw.AvgPool(cast(x), **window)
    # The cast truncates, so a whole mean must not have been rounded to just short of itself.
    return [cast(means * (1 + 1e-12), T), *ends]


@_layer(
    "Reshape",
    "tensor: T, shape: Tshape, input_min, input_max",
    "output: T, output_min, output_max",
    "Tshape: type = int32",
    Tshape=INDICES,
)
def _reshape(x: Tensor, shape: Tensor, *ends: Tensor) -> list[Tensor]:
    plain = cast(x, dtypes.as_dtype(x.dtype.numpy))
    return [cast(raw.Reshape(plain, shape), x.dtype), *ends]


@_layer(
    "ResizeBilinear",
    "images: T, size: int32, min, max",
    "resized_images: T, out_min, out_max",
    "align_corners: bool = False, half_pixel_centers: bool = False",
    T=frozenset({dtypes.quint8, dtypes.qint32, dtypes.float32}),
)
def _resize(x: Tensor, size: Tensor, *ends: Tensor, T: DType, **grid: bool) -> list[Tensor]:
    resized = raw.ResizeBilinear(cast(x, dtypes.float32), size, **grid)
    return [saturated(rounded(resized), T) if T.is_quantized else resized, *ends]


@_layer(
    "Concat",
    "concat_dim: int32, values: N*T, input_mins: N*float32, input_maxes: N*float32",
    "output: T, output_min, output_max",
    T=QUANTIZED,
)
def _concat(
    axis: Tensor, values: list[Tensor], lows: list[Tensor], highs: list[Tensor], *, T: DType
) -> list[Tensor]:
    low, high = (
        raw.Minimum(functools.reduce(raw.Minimum, lows), 0),
        functools.reduce(raw.Maximum, highs),
    )
    if T.min < 0:
        high = raw.Maximum(raw.Abs(low), raw.Abs(high))
        low = -high
    parts = []
    for x, *ends in zip(values, lows, highs, strict=True):
        moved = Range(low, high, T).level_of(Range(ends[0], ends[1], T).dequantize(x))
        same = raw.Equal(ends[0], low) & raw.Equal(ends[1], high)
        parts.append(raw.SelectV2(same, cast(x), cast(moved)))
    return [saturated(raw.ConcatV2(parts, axis), T), low, high]
