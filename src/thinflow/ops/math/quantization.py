"""Ops that round floats to what a few bits can hold, as quantization-aware training does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.shapes import SCALAR, TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Gradients, InferredShape, InferredShapes
from thinflow.ops.common import axes as free

_BITS = "num_bits: int = 8, narrow_range: bool = False"
_FIXED_RANGE = f"min: float = -6.0, max: float = 6.0, {_BITS}"


def _grid(low: Value, high: Value, num_bits: int, narrow_range: bool) -> tuple[Any, ...]:
    """The range, shifted so that zero is one of its levels; its step; and the step's inverse."""
    if not 2 <= num_bits <= 16:
        raise ValueError(f"num_bits must be between 2 and 16, but it is {num_bits}")
    first, last = int(narrow_range), 2**num_bits - 1
    step = (high - low) / (last - first)
    zero = prim.floor(prim.min(prim.max(first - low / step, first), last) + 0.5)
    return (first - zero) * step, (last - zero) * step, step, (last - first) / (high - low)


def _unset(low: Value, high: Value) -> Value:
    """A range that training has not measured yet."""
    return prim.eq(low, 0) & prim.eq(high, 0)


def _rounded(inputs: Value, low: Value, high: Value, num_bits: int, narrow_range: bool) -> Value:
    least, most, step, inverse = _grid(low, high, num_bits, narrow_range)
    shifted = prim.max(prim.min(inputs, most), least) - least
    level = prim.floor(shifted * inverse - prim.floor(0.5 - least * inverse) + 0.5)
    return prim.select(_unset(low, high), 0, level * step)


def _sides(
    inputs: Value, low: Value, high: Value, num_bits: int, narrow_range: bool
) -> tuple[Any, ...]:
    """Whether each input is within the range, below it, and above it."""
    least, most, _, _ = _grid(low, high, num_bits, narrow_range)
    return (inputs >= least) & (inputs <= most) | _unset(low, high), inputs < least, inputs > most


def _bounds(low: float, high: float) -> list[Any]:
    if not low < high:
        raise ValueError(f"min has to be smaller than max, but they are {low} and {high}")
    return [prim.constant(bound, dtypes.float32) for bound in (low, high)]


@op("FakeQuantWithMinMaxArgs", "inputs: float32", "outputs: float32", _FIXED_RANGE)
class FakeQuantWithMinMaxArgs:
    free_axes = free.leading(0)

    def shape(inputs: Tensor) -> InferredShape:
        return inputs.shape

    def lower(inputs: Value, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Value:
        return _rounded(inputs, *_bounds(min, max), num_bits, narrow_range)  # type: ignore[call-arg]

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return raw.FakeQuantWithMinMaxArgsGradient(upstream, node.inputs[0], **node.attrs)


@op(
    "FakeQuantWithMinMaxArgsGradient",
    "gradients: float32, inputs: float32",
    "backprops: float32",
    _FIXED_RANGE,
)
class FakeQuantWithMinMaxArgsGradient:
    differentiable = False

    def shape(gradients: Tensor, inputs: Tensor) -> InferredShape:
        return gradients.shape.merge_with(inputs.shape)

    def lower(gradients: Any, inputs: Any, **attrs: Any) -> Value:
        bounds = _bounds(attrs["min"], attrs["max"])
        within, _, _ = _sides(inputs, *bounds, attrs["num_bits"], attrs["narrow_range"])  # type: ignore[call-arg]
        return prim.select(within, gradients, 0)


def _with_variable_range(name: str, per_channel: bool) -> None:
    def range_shape(inputs: Tensor, low: Tensor, high: Tensor) -> TensorShape:
        wanted = TensorShape([inputs.shape.with_rank_at_least(1)[-1]]) if per_channel else SCALAR
        return wanted.merge_with(low.shape).merge_with(high.shape)

    def shape(inputs: Tensor, low: Tensor, high: Tensor) -> InferredShape:
        range_shape(inputs, low, high)
        return inputs.shape

    def lower(
        inputs: Value, low: Value, high: Value, *, num_bits: int, narrow_range: bool
    ) -> Value:
        return _rounded(inputs, low, high, num_bits, narrow_range)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return getattr(raw, f"{name}Gradient")(upstream, *node.inputs, **node.attrs)

    def gradient_shapes(
        gradients: Tensor, inputs: Tensor, low: Tensor, high: Tensor
    ) -> InferredShapes:
        return gradients.shape.merge_with(inputs.shape), *[range_shape(inputs, low, high)] * 2

    def lower_gradient(
        gradients: Value, inputs: Value, low: Value, high: Value, **attrs: Any
    ) -> Sequence[Value]:
        sides = _sides(inputs, low, high, **attrs)
        passed, *stopped = (prim.select(side, gradients, 0) for side in sides)
        return passed, *(prim.reduce("sum", s, range(inputs.ndim - per_channel)) for s in stopped)

    inputs = "inputs: float32, min: float32, max: float32"
    rules: dict[str, Any] = {"shape": shape, "lower": lower, "gradient": gradient}
    rules["free_axes"] = free.leading(0, but=per_channel)
    define_op(name, inputs, "outputs: float32", _BITS, {}, **rules)
    outputs = "backprops_wrt_input: float32, backprop_wrt_min: float32, backprop_wrt_max: float32"
    rules = {"shape": gradient_shapes, "lower": lower_gradient, "differentiable": False}
    define_op(f"{name}Gradient", f"gradients: float32, {inputs}", outputs, _BITS, {}, **rules)


_with_variable_range("FakeQuantWithMinMaxVars", per_channel=False)
_with_variable_range("FakeQuantWithMinMaxVarsPerChannel", per_channel=True)


def _along(bound: Value, input: Value, axis: int) -> Any:
    """One bound for each slice along `axis`, or with -1 one for all, ready to broadcast."""
    return prim.reshape(
        bound, [] if axis == -1 else [input.shape[axis]] + [1] * (input.ndim - 1 - axis)
    )


def _round_trip_shape(
    input: Tensor, input_min: Tensor, input_max: Tensor, *, axis: int
) -> InferredShape:
    if axis < -1:
        raise ValueError(f"axis must be -1 or an axis of the input, but it is {axis}")
    return input.shape.with_rank_at_least(axis + 1)


def _round_trip(input: Any, low: Any, high: Any, **attrs: Any) -> Value:
    """Scales without a shift, so that the end of the range that needs it more just fits."""
    bits, axis = attrs["num_bits"], attrs["axis"]
    if not 0 < bits < 63 - attrs["signed_input"]:
        raise ValueError(f"num_bits is out of range: {bits}")
    if attrs["range_given"]:
        low, high = _along(low, input, axis), _along(high, input, axis)
        prim.check(low <= high, "input_min must not be greater than input_max")
    else:
        others = [each for each in range(input.ndim) if each != axis]
        low, high = (prim.reduce(kind, input, others, keepdims=True) for kind in ("min", "max"))
    first = attrs["narrow_range"] - 2.0 ** (bits - 1) if attrs["signed_input"] else 0.0
    last = 2.0 ** (bits - attrs["signed_input"]) - 1
    largest = input.dtype.max
    from_low = prim.select(first * low > 0, first / low, largest)
    from_high = prim.select(last * high > 0, last / high, largest)
    by_low = from_low < from_high
    scale = prim.select(by_low, from_low, from_high)
    step = prim.select(by_low, low / first, high / last)
    if attrs["range_given"]:
        low, high = prim.select(by_low, low, first * step), prim.select(by_low, last * step, high)
        input = prim.max(prim.min(input, high), low)
    half_up = attrs["round_mode"] == "HALF_UP"
    return (prim.floor(input * scale + 0.5) if half_up else prim.round(input * scale)) * step


_ROUND_TRIP = (
    "input: T, input_min: T, input_max: T",
    "output: T",
    "signed_input: bool = True, num_bits: int = 8, range_given: bool = False, "
    "round_mode: {'HALF_TO_EVEN', 'HALF_UP'} = 'HALF_TO_EVEN', narrow_range: bool = False, "
    "axis: int = -1",
)


@op("QuantizeAndDequantizeV2", *_ROUND_TRIP, T=FLOATS)
class QuantizeAndDequantizeV2:
    shape = _round_trip_shape
    lower = _round_trip

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return upstream, None, None


@op(
    "QuantizeAndDequantizeV3",
    f"{_ROUND_TRIP[0]}, num_bits: int32",
    "output: T",
    "signed_input: bool = True, range_given: bool = True, narrow_range: bool = False, "
    "axis: int = -1",
    T=FLOATS,
)
class QuantizeAndDequantizeV3:
    def shape(
        input: Tensor, low: Tensor, high: Tensor, num_bits: Tensor, *, axis: int
    ) -> InferredShape:
        num_bits.shape.with_rank(0)
        return _round_trip_shape(input, low, high, axis=axis)

    def lower(input: Value, low: Value, high: Value, num_bits: Value, **attrs: object) -> Value:
        bits = int(prim.ints(num_bits))
        return _round_trip(input, low, high, num_bits=bits, round_mode="HALF_TO_EVEN", **attrs)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return upstream, None, None, None


@op("QuantizeAndDequantizeV4", *_ROUND_TRIP, T=FLOATS)
class QuantizeAndDequantizeV4:
    shape = _round_trip_shape
    lower = _round_trip

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return raw.QuantizeAndDequantizeV4Grad(upstream, *node.inputs, axis=node.axis)


@op(
    "QuantizeAndDequantizeV4Grad",
    "gradients: T, input: T, input_min: T, input_max: T",
    "input_backprop: T, input_min_backprop: T, input_max_backprop: T",
    "axis: int = -1",
    T=FLOATS,
)
class QuantizeAndDequantizeV4Grad:
    def shape(
        gradients: Tensor, input: Tensor, input_min: Tensor, input_max: Tensor
    ) -> InferredShapes:
        return gradients.shape.merge_with(input.shape), input_min.shape, input_max.shape

    def lower(
        gradients: Value, input: Value, input_min: Value, input_max: Value, *, axis: int
    ) -> Sequence[Value]:
        low, high = _along(input_min, input, axis), _along(input_max, input, axis)
        passed = prim.select((input >= low) & (input <= high), gradients, 0)
        return passed, *(prim.full(each.shape, 0, input.dtype) for each in (input_min, input_max))

    def gradient(node: Any, upstream: Any, *_: Any) -> Gradients:
        if upstream is None:
            return None, None, None, None
        return node.op_def(upstream, *node.inputs[1:], axis=node.axis)[0], None, None, None
