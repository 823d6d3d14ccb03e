"""Activation functions with their gradient ops, and the addition of a bias."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.core.dtypes import FLOATS, NUMBERS, REALS, DType
from thinflow.core.graph import Application
from thinflow.core.registry import Op, define_op, op, raw
from thinflow.core.shapes import merge_dims
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.common import axes as free
from thinflow.ops.common.sizes import replaced
from thinflow.ops.functions import array

_SELU_SCALE = 1.0507009873554805
_SELU_FLOOR = 1.7580993408473768


def _activation(
    name: str,
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    curvature: Callable[..., Any] | None = None,
    *,
    at: str = "features",
    types: frozenset[DType] = FLOATS,
    attrs: str = "",
    kernels: tuple[Any, Any] = (None, None),
) -> None:
    """Defines an activation and its op `<name>Grad`, which takes its `features` or its `outputs`.

    `forward` and `backward` are their lowerings. `curvature` is the derivative of the slope with
    respect to that second input, in ops; it is `None` for a function made of straight lines.
    """

    def scaled(node: Application, upstream: Tensor, point: Tensor) -> Tensor:
        return slope(upstream, point, **node.attrs)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return scaled(node, upstream, node.features if at == "features" else node.activations)

    def second_gradient(node: Application, upstream: Tensor) -> Gradients:
        gradients, point = node.inputs
        bend = curvature(point) * upstream * gradients if curvature else raw.ZerosLike(point)
        return scaled(node, upstream, point), bend

    define_op(
        name,
        "features: T",
        "activations: T",
        attrs,
        {"T": types},
        elementwise=True,
        kernel_checks_shapes=True,
        shape=lambda features: features.shape,
        kernel=kernels[0],
        lower=forward,
        gradient=gradient,
    )
    slope: Op = define_op(
        f"{name}Grad",
        f"gradients: T, {at}: T",
        "backprops: T",
        attrs,
        {"T": types},
        elementwise=True,
        shape=lambda gradients, point: gradients.shape.merge_with(point.shape),
        kernel=kernels[1],
        lower=backward,
        gradient=second_gradient,
    )


def _below_zero(x: Tensor) -> Tensor:
    return raw.Cast(x < 0, DstT=x.dtype)


@prim.in_float32
def _softplus(x: Value) -> Value:
    # exp only sees values <= 0, so it cannot overflow.
    return prim.max(x, 0) + prim.log1p(prim.exp(-prim.abs(x)))


_activation(
    "Relu",
    lambda x: prim.max(x, 0),
    lambda upstream, x: prim.select(x > 0, upstream, 0),
    types=REALS,
    kernels=(
        lambda x: np.maximum(x, x.dtype.type(0)),
        lambda upstream, x: np.where(x > 0, upstream, x.dtype.type(0)),
    ),
)
_activation(
    "Relu6",
    lambda x: prim.min(prim.max(x, 0), 6),
    lambda upstream, x: prim.select((x > 0) & (x < 6), upstream, 0),
    types=REALS,
)
_activation(
    "LeakyRelu",
    lambda x, *, alpha: prim.select(x > 0, x, x * alpha),
    lambda upstream, x, *, alpha: prim.select(x > 0, upstream, upstream * alpha),
    attrs="alpha: float = 0.2, T: type = float32",
)
_activation(
    "Elu",
    lambda x: prim.select(x < 0, prim.expm1(x), x),
    lambda upstream, y: prim.select(y < 0, (y + 1) * upstream, upstream),
    _below_zero,
    at="outputs",
)
_activation(
    "Selu",
    prim.in_float32(lambda x: prim.select(x < 0, _SELU_FLOOR * prim.expm1(x), _SELU_SCALE * x)),
    prim.in_float32(
        lambda upstream, y: upstream * prim.select(y < 0, y + _SELU_FLOOR, _SELU_SCALE)
    ),
    _below_zero,
    at="outputs",
)
_activation(
    "Softplus",
    _softplus,
    prim.in_float32(lambda upstream, x: upstream / (1 + prim.exp(-x))),
    lambda x: raw.Sigmoid(x) * raw.Sigmoid(-x),
)
_activation(
    "Softsign",
    prim.in_float32(lambda x: x / (1 + prim.abs(x))),
    prim.in_float32(lambda upstream, x: upstream / ((1 + prim.abs(x)) * (1 + prim.abs(x)))),
    lambda x: -2 * raw.Sign(x) / (1 + raw.Abs(x)) ** 3,
)

_LAYOUT = "data_format: {'NHWC', 'NCHW'} = 'NHWC'"


def _channel_axis(rank: int, data_format: str) -> int:
    return 1 if data_format == "NCHW" else rank - 1


def _biased_shape(value: Tensor, bias: Tensor, data_format: str) -> list[int | None] | None:
    shape, length = value.shape.with_rank_at_least(2), bias.shape.with_rank(1)[0]
    if not shape:
        return None
    axis = _channel_axis(len(shape), data_format)
    return replaced(shape, axis, merge_dims(shape[axis], length))


def _spread_shape(length: Dim, rank: int, data_format: str) -> list[Any]:
    return [length] + [1] * (rank - 1 - _channel_axis(rank, data_format))


@op("BiasAdd", "value: T, bias: T", "output: T", _LAYOUT, T=NUMBERS)
class BiasAdd:
    kernel_checks_shapes = True

    def shape(value: Tensor, bias: Tensor, *, data_format: str) -> InferredShape:
        return _biased_shape(value, bias, data_format)

    def free_axes(node: Application) -> free.FreeAxes:
        return free.alike(node, free.all_but(node.value, [-1 if node.data_format == "NHWC" else 1]))

    def kernel(value: Array, bias: Array, *, data_format: str) -> Array:
        if value.ndim < 2 or bias.shape != (value.shape[_channel_axis(value.ndim, data_format)],):
            raise ValueError("The bias must be as long as there are channels")
        if data_format == "NCHW":
            bias = bias.reshape(_spread_shape(len(bias), value.ndim, data_format))
        return value + bias

    def lower(value: Value, bias: Value, *, data_format: str) -> Value:
        length = value.shape[_channel_axis(value.ndim, data_format)]
        return value + prim.reshape(bias, _spread_shape(length, value.ndim, data_format))

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return upstream, raw.BiasAddGrad(upstream, data_format=node.data_format)


@op("BiasAddV1", "value: T, bias: T", "output: T", T=NUMBERS)
class BiasAddV1:
    free_axes = free.leading(0, but=1)

    def shape(value: Tensor, bias: Tensor) -> InferredShape:
        return _biased_shape(value, bias, "NHWC")

    def lower(value: Value, bias: Value) -> Value:
        return value + bias

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return upstream, raw.BiasAddGrad(upstream)


@op("BiasAddGrad", "out_backprop: T", "output: T", _LAYOUT, T=NUMBERS)
class BiasAddGrad:
    def shape(out_backprop: Tensor, *, data_format: str) -> InferredShape:
        shape = out_backprop.shape.with_rank_at_least(2)
        return [shape[1 if data_format == "NCHW" else -1]]

    def lower(out_backprop: Value, *, data_format: str) -> Value:
        axes = range(out_backprop.ndim)
        others = replaced(axes, _channel_axis(len(axes), data_format))
        return prim.reduce("sum", out_backprop, others)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        if node.data_format == "NHWC":
            return array.broadcast_to(upstream, array.shape(node.out_backprop))
        return raw.BiasAdd(raw.ZerosLike(node.out_backprop), upstream, data_format="NCHW")
