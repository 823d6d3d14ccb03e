"""Constructors for the families of element-wise ops.

A formula that is `None` is left out: with no kernel the lowering serves as one, and with no
gradient rule the op counts as a constant.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from thinflow.core.dtypes import DType
from thinflow.core.graph import Application
from thinflow.core.registry import Op, define_op, raw
from thinflow.core.shapes import broadcast_shapes
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.common.broadcasting import unbroadcast

Formula = Callable[..., Any] | None


def conj(x: Tensor) -> Tensor:
    """The conjugate of a tensor, which for a real one costs nothing."""
    return raw.Conj(x) if x.dtype.kind == "complex" else x


def vanishing_power(x: Tensor, exponent: float = 0.5) -> Tensor:
    """The power that ends a norm or a deviation. Its slope at 0 is infinite, and counts as 0."""
    zero = raw.Equal(x, 0)
    safe = raw.SelectV2(zero, 1, x)
    return raw.SelectV2(zero, 0, raw.Sqrt(safe) if exponent == 0.5 else raw.Pow(safe, exponent))


SLOW_KERNEL = {"compile_from": 1 << 12}
"""The flags of an op whose eager kernel takes some tens of nanoseconds for each element."""


def is_half(array: Array) -> bool:
    return array.itemsize == 2 and array.dtype.kind in "fV"


def in_float32(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a kernel of several steps so that 16-bit floats are rounded only at its end."""

    def widened(first: Array, *rest: Array) -> Any:
        if first.itemsize != 2 or not is_half(first):
            return kernel(first, *rest)
        return kernel(*(each.astype(np.float32) for each in (first, *rest))).astype(first.dtype)

    return widened


def _common_shape(*inputs: Tensor) -> InferredShape:
    return broadcast_shapes(*[tensor.shape for tensor in inputs])


def elementwise_op(
    name: str,
    inputs: str,
    output: str,
    types: Mapping[str, Any] | frozenset[DType],
    kernel: Formula,
    lower: Formula,
    attrs: str = "",
    **members: object,
) -> Op:
    """An op whose inputs broadcast. `types` limits `T`, or maps each type attribute to a limit."""
    rules = {
        "shape": _common_shape,
        "kernel": kernel,
        "lower": lower,
        "elementwise": True,
        "kernel_checks_shapes": True,
        "differentiable": members.get("gradient") is not None,
    }
    allowed = types if isinstance(types, dict) else {"T": types}
    return define_op(name, inputs, output, attrs, allowed, **rules | members)


def unary(
    name: str,
    types: frozenset[DType],
    kernel: Formula,
    lower: Formula,
    gradient: Formula = None,
    compile_from: int | None = None,
) -> Op:
    """`y = f(x)`, with `gradient(upstream, x, y)`."""

    def rule(node: Application, upstream: Tensor) -> Gradients:
        return gradient(upstream, node.inputs[0], node.outputs[0])

    flags: dict[str, Any] = {"compile_from": compile_from} if compile_from else {}
    return elementwise_op(
        name, "x: T", "y: T", types, kernel, lower, gradient=gradient and rule, **flags
    )


def slope(derivative: Callable[..., Any]) -> Callable[..., Any]:
    """The gradient of an analytic function, from its derivative at the inputs and the output."""
    return lambda upstream, *values: upstream * conj(derivative(*values))


def partials(*gradients: Formula) -> Callable[..., Any]:
    """A rule from one `gradient(upstream, *inputs, output)` per input, before unbroadcasting."""

    def rule(node: Application, upstream: Tensor) -> Gradients:
        inputs, output = node.inputs, node.outputs[0]
        return [
            unbroadcast(gradient(upstream, *inputs, output), inputs[index], *inputs)
            if gradient is not None and node.needs_gradient(index)
            else None
            for index, gradient in enumerate(gradients)
        ]

    return rule


def binary(
    name: str,
    types: frozenset[DType],
    kernel: Formula,
    lower: Formula,
    *gradients: Formula,
    inputs: str = "x: T, y: T",
    output: str = "z: T",
    **flags: object,
) -> Op:
    """`z = f(x, y)`, with `gradients` as `partials` takes them."""
    rule = partials(*gradients) if gradients else None
    return elementwise_op(name, inputs, output, types, kernel, lower, "", gradient=rule, **flags)


comparison = functools.partial(binary, output="z: bool")
