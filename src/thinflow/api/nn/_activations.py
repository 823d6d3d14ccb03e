"""Activation functions, softmax and the addition of a bias."""

from __future__ import annotations

import math
from typing import Any

from thinflow import api as tf
from thinflow.core.convert import convert_to_tensor
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.overloads import overloadable
from thinflow.core.registry import Op, raw
from thinflow.core.roles import Role
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike


@overloadable(Role.UNARY)
def relu(features: TensorLike, name: str | None = None) -> Tensor:
    """max(features, 0)."""
    return raw.Relu(features, name=name)


@overloadable(Role.UNARY)
def relu6(features: TensorLike, name: str | None = None) -> Any:
    """`features` held between 0 and 6."""
    return raw.Relu6(features, name=name)


@overloadable(Role.UNARY)
def leaky_relu(features: TensorLike, alpha: Any = 0.2, name: str | None = None) -> Any:
    """`features` where positive, else `alpha * features`."""
    features = convert_to_tensor(features)
    if features.dtype.is_integer:
        features = tf.cast(features, "float32")
    return raw.LeakyRelu(features, alpha=float(alpha), name=name)


@overloadable(Role.UNARY)
def elu(features: TensorLike, name: str | None = None) -> Any:
    """`features` where positive, else exp(features) - 1."""
    return raw.Elu(features, name=name)


@overloadable(Role.UNARY)
def selu(features: TensorLike, name: str | None = None) -> Any:
    """`elu` with the scales that keep a network's activations normalized."""
    return raw.Selu(features, name=name)


@overloadable(Role.UNARY)
def softplus(features: TensorLike, name: str | None = None) -> Any:
    """log(1 + exp(features)), without overflow."""
    return raw.Softplus(features, name=name)


@overloadable(Role.UNARY)
def softsign(features: TensorLike, name: str | None = None) -> Any:
    """features / (1 + |features|)."""
    return raw.Softsign(features, name=name)


@overloadable(Role.UNARY)
def silu(features: TensorLike, beta: TensorLike = 1.0) -> Tensor:
    """features * sigmoid(beta * features), also called swish."""
    features = convert_to_tensor(features)
    if isinstance(beta, int | float) and beta == 1:
        return features * raw.Sigmoid(features)
    return features * raw.Sigmoid(tf.cast(beta, features.dtype) * features)


@overloadable(Role.UNARY)
def gelu(features: TensorLike, approximate: bool = False, name: str | None = None) -> Tensor:
    """`features` times the normal distribution function of it, or that function's tanh form."""
    x = convert_to_tensor(features)
    if not x.dtype.is_floating:
        raise ValueError(f"gelu needs floating-point features, but they are {x.dtype.name}.")
    if approximate:
        inner = math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))
        return raw.Mul(0.5 * x, 1.0 + raw.Tanh(inner), name=name)
    return raw.Mul(0.5 * x, raw.Erfc(x * -math.sqrt(0.5)), name=name)


def crelu(features: TensorLike, axis: int = -1, name: str | None = None) -> Tensor:
    """The positive and the negative parts of `features`, joined along `axis`."""
    features = convert_to_tensor(features)
    return raw.Relu(tf.concat([features, -features], axis), name=name)


def swap_with_last(x: Any, axis: Any) -> Any:
    """`x` with `axis` and its last axis exchanged; `x` itself if they are the same."""
    rank, known = x.shape.rank, tf.get_static_value(axis)
    if known is not None and rank is not None:
        if not -rank <= known < rank:
            raise InvalidArgumentError.of(f"axis is {known}, outside the range [{-rank}, {rank}).")
        order = list(range(rank))
        order[known], order[-1] = order[-1], order[known]
        return x if order[-1] == rank - 1 else raw.Transpose(x, order)
    axes = tf.range(tf.rank(x))
    chosen, last = tf.cast(axis, "int32") % tf.rank(x), tf.rank(x) - 1
    return raw.Transpose(x, tf.where(axes == chosen, last, tf.where(axes == last, chosen, axes)))


def _along(op: Op, logits: TensorLike, axis: int | None, name: str | None) -> Tensor:
    logits = convert_to_tensor(logits)
    if axis is None or (isinstance(axis, int) and axis == -1):
        return op(logits, name=name)
    result = swap_with_last(op(swap_with_last(logits, axis), name=name), axis)
    result.set_shape(logits.shape)
    return result


@overloadable(Role.SOFTMAX)
def softmax(logits: TensorLike, axis: Any = None, name: str | None = None) -> Tensor:
    """exp(logits), scaled to sum to 1 along `axis`, by default the last."""
    return _along(raw.Softmax, logits, axis, name)


def log_softmax(logits: TensorLike, axis: Any = None, name: str | None = None) -> Tensor:
    """The logarithm of `softmax`, computed without underflow."""
    return _along(raw.LogSoftmax, logits, axis, name)


def bias_add(
    value: TensorLike, bias: TensorLike, data_format: str | None = None, name: str | None = None
) -> Any:
    """Adds a vector along the channels of `value`."""
    if data_format is None or (data_format.startswith("N") and data_format.endswith("C")):
        return raw.BiasAdd(value, bias, name=name)
    if not data_format.startswith("NC"):
        raise ValueError(f"data_format must be like 'N...C' or 'NC...', not {data_format!r}.")
    return raw.BiasAdd(value, bias, data_format="NCHW", name=name)
