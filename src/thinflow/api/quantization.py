"""`tf.quantization`: floats rounded to a few bits, and the integers that hold those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from thinflow.api._publishing import publish as _publish
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.shapes import normalize_axis
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike


class Quantized(NamedTuple):
    """Levels, and the floats that the lowest and the highest level stand for."""

    output: Tensor
    output_min: Tensor
    output_max: Tensor


class RangeGradients(NamedTuple):
    backprops_wrt_input: Tensor
    backprop_wrt_min: Tensor
    backprop_wrt_max: Tensor


def fake_quant_with_min_max_args(
    inputs: TensorLike,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Any:
    """Rounds to `2**num_bits` levels over a fixed range, shifted so that zero is one of them."""
    return raw.FakeQuantWithMinMaxArgs(
        inputs, min=min, max=max, num_bits=num_bits, narrow_range=narrow_range, name=name
    )


def fake_quant_with_min_max_vars(
    inputs: TensorLike,
    min: TensorLike,
    max: TensorLike,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Any:
    """`fake_quant_with_min_max_args` for a range of two scalar tensors, which get gradients."""
    return raw.FakeQuantWithMinMaxVars(
        inputs, min, max, num_bits=num_bits, narrow_range=narrow_range, name=name
    )


def fake_quant_with_min_max_vars_per_channel(
    inputs: TensorLike,
    min: TensorLike,
    max: TensorLike,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Any:
    """`fake_quant_with_min_max_vars` with a range for each position on the last axis."""
    return raw.FakeQuantWithMinMaxVarsPerChannel(
        inputs, min, max, num_bits=num_bits, narrow_range=narrow_range, name=name
    )


def quantize_and_dequantize_v2(
    input: TensorLike,
    input_min: TensorLike,
    input_max: TensorLike,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    name: str | None = None,
    narrow_range: bool = False,
    axis: int | None = None,
) -> Tensor:
    """Rounds to multiples of one step, for the given range or else for that of `input`."""
    input = convert_to_tensor(input)
    return raw.QuantizeAndDequantizeV4(
        input,
        input_min,
        input_max,
        signed_input=signed_input,
        num_bits=num_bits,
        range_given=range_given,
        round_mode=round_mode,
        narrow_range=narrow_range,
        axis=_axis_of(input, axis),
        name=name,
    )


def quantize_and_dequantize(
    input: TensorLike,
    input_min: TensorLike,
    input_max: TensorLike,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    name: str | None = None,
    narrow_range: bool = False,
    axis: int | None = None,
) -> Tensor:
    """`quantize_and_dequantize_v2`, but its gradient also passes where the input is clipped."""
    input = convert_to_tensor(input)
    return raw.QuantizeAndDequantizeV2(
        input,
        input_min,
        input_max,
        signed_input=signed_input,
        num_bits=num_bits,
        range_given=range_given,
        round_mode=round_mode,
        narrow_range=narrow_range,
        axis=_axis_of(input, axis),
        name=name,
    )


def _axis_of(input: Tensor, axis: int | None) -> int:
    """The axis as the ops take it, to which -1 means that there is one range for all."""
    if axis is None:
        return -1
    return normalize_axis(axis, len(input.shape)) if axis < 0 else axis


def quantize(
    input: TensorLike,
    min_range: TensorLike,
    max_range: TensorLike,
    T: DTypeLike,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    name: str | None = None,
    narrow_range: bool = False,
    axis: int | None = None,
    ensure_minimum_range: float = 0.01,
) -> Quantized:
    """The floats as levels of the quantized dtype `T`, and the range that those stand for."""
    input = convert_to_tensor(input, dtypes.float32)
    results = raw.QuantizeV2(
        input,
        min_range,
        max_range,
        T=T,
        mode=mode,
        round_mode=round_mode,
        narrow_range=narrow_range,
        axis=_axis_of(input, axis),
        ensure_minimum_range=ensure_minimum_range,
        name=name,
    )
    return Quantized(*results)


def dequantize(
    input: TensorLike,
    min_range: TensorLike,
    max_range: TensorLike,
    mode: str = "MIN_COMBINED",
    name: str | None = None,
    axis: int | None = None,
    narrow_range: bool = False,
    dtype: DTypeLike = dtypes.float32,
) -> Tensor:
    """The floats that quantized levels stand for."""
    input = convert_to_tensor(input)
    options = {"mode": mode, "narrow_range": narrow_range, "axis": _axis_of(input, axis)}
    return raw.Dequantize(input, min_range, max_range, dtype=dtype, name=name, **options)


def quantized_concat(
    concat_dim: TensorLike,
    values: Sequence[TensorLike],
    input_mins: Sequence[TensorLike],
    input_maxes: Sequence[TensorLike],
    name: str | None = None,
) -> Quantized:
    """Joins quantized tensors, in a range that covers all of theirs."""
    return Quantized(*raw.QuantizedConcat(concat_dim, values, input_mins, input_maxes, name=name))


def fake_quant_with_min_max_args_gradient(
    gradients: TensorLike,
    inputs: TensorLike,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Tensor:
    """The gradient of `fake_quant_with_min_max_args`: `gradients` within the range, else 0."""
    options = {"num_bits": num_bits, "narrow_range": narrow_range, "name": name}
    return raw.FakeQuantWithMinMaxArgsGradient(gradients, inputs, min=min, max=max, **options)


def fake_quant_with_min_max_vars_gradient(
    gradients: TensorLike,
    inputs: TensorLike,
    min: TensorLike,
    max: TensorLike,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> RangeGradients:
    """The gradients of `fake_quant_with_min_max_vars` for its inputs and both ends of its range."""
    options = {"num_bits": num_bits, "narrow_range": narrow_range, "name": name}
    found = raw.FakeQuantWithMinMaxVarsGradient(gradients, inputs, min, max, **options)
    return RangeGradients(*found)


def fake_quant_with_min_max_vars_per_channel_gradient(
    gradients: TensorLike,
    inputs: TensorLike,
    min: TensorLike,
    max: TensorLike,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> RangeGradients:
    """Likewise, the gradients of `fake_quant_with_min_max_vars_per_channel`."""
    options = {"num_bits": num_bits, "narrow_range": narrow_range, "name": name}
    found = raw.FakeQuantWithMinMaxVarsPerChannelGradient(gradients, inputs, min, max, **options)
    return RangeGradients(*found)


_publish(globals())
