"""Comparisons, selection, and logic on booleans and on bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import INTEGERS, NUMBERS, REALS
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.shapes import TensorShape, broadcast_shapes
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.common import axes as free
from thinflow.ops.common.elementwise import binary, comparison, elementwise_op, partials, unary
from thinflow.ops.functions.array import zeros_like

comparison("Less", REALS, np.less, prim.lt)
comparison("LessEqual", REALS, np.less_equal, prim.le)
comparison("Greater", REALS, np.greater, prim.gt)
comparison("GreaterEqual", REALS, np.greater_equal, prim.ge)


def _equality(name: str, ufunc: Any, primitive: Any, if_incomparable: bool) -> None:
    def lenient(
        function: Callable[..., Any],
        x: Array | TensorShape | Value,
        y: Array | TensorShape | Value,
        strict: bool,
        otherwise: Callable[..., Any],
    ) -> Any:
        try:
            return function(x, y)
        except ValueError:
            if strict:
                raise
            return otherwise(if_incomparable)

    def shape(x: Tensor, y: Tensor, *, incompatible_shape_error: bool) -> InferredShape:
        return lenient(broadcast_shapes, x.shape, y.shape, incompatible_shape_error, lambda _: ())

    def kernel(x: Array, y: Array, *, incompatible_shape_error: bool) -> Array:
        return lenient(ufunc, x, y, incompatible_shape_error, np.array)

    def lower(x: Value, y: Value, *, incompatible_shape_error: bool) -> Value:
        return lenient(primitive, x, y, incompatible_shape_error, _truth)

    attrs = "incompatible_shape_error: bool = True"
    elementwise_op(
        name, "x: T, y: T", "z: bool", {}, kernel, lower, attrs, shape=shape, takes_columns=True
    )


def _truth(value: bool) -> Any:
    return prim.constant(value, dtypes.bool)


_equality("Equal", np.equal, prim.eq, False)
_equality("NotEqual", np.not_equal, prim.ne, True)
elementwise_op(
    "ApproximateEqual",
    "x: T, y: T",
    "z: bool",
    NUMBERS,
    lambda x, y, *, tolerance: np.abs(x - y) <= tolerance,
    lambda x, y, *, tolerance: prim.abs(x - y) <= tolerance,
    "tolerance: float = 1e-5",
)

elementwise_op("LogicalNot", "x: bool", "y: bool", {}, np.logical_not, prim.not_)
elementwise_op("LogicalAnd", "x: bool, y: bool", "z: bool", {}, np.logical_and, prim.and_)
elementwise_op("LogicalOr", "x: bool, y: bool", "z: bool", {}, np.logical_or, prim.or_)

unary("Invert", INTEGERS, np.invert, prim.not_)
binary("BitwiseAnd", INTEGERS, np.bitwise_and, prim.and_)
binary("BitwiseOr", INTEGERS, np.bitwise_or, prim.or_)
binary("BitwiseXor", INTEGERS, np.bitwise_xor, prim.xor)
binary("LeftShift", INTEGERS, None, prim.shl)
binary("RightShift", INTEGERS, None, prim.shr)
elementwise_op(
    "PopulationCount",
    "x: T",
    "y: uint8",
    INTEGERS,
    lambda x: np.bitwise_count(x.view(f"u{x.itemsize}")),
    None,
)

elementwise_op(
    "SelectV2",
    "condition: bool, t: T, e: T",
    "output: T",
    {},
    np.where,
    prim.select,
    moves_strings=True,
    gradient=partials(
        None,
        lambda g, condition, t, e, z: raw.SelectV2(condition, g, 0),
        lambda g, condition, t, e, z: raw.SelectV2(condition, 0, g),
    ),
)


def _by_rows(condition: Array | Value, t: Array | Value, e: Array | Value) -> tuple[Dim, ...]:
    """The shape in which the condition of `Select` broadcasts: a vector chooses whole rows."""
    if t.shape != e.shape or condition.shape not in ((), t.shape, t.shape[:1]):
        raise ValueError(
            f"t and e must have one shape, and condition that shape or its first size, but they "
            f"have {list(t.shape)}, {list(e.shape)} and {list(condition.shape)}"
        )
    return condition.shape + (1,) * (t.ndim - condition.ndim)


@op("Select", "condition: bool, t: T, e: T", "output: T")
class Select:
    moves_strings = True

    def shape(condition: Tensor, t: Tensor, e: Tensor) -> InferredShape:
        shape = t.shape.merge_with(e.shape)
        if condition.shape.rank == 1 and shape:
            shape.with_rank_at_least(1)[:1].assert_is_compatible_with(condition.shape)
        return shape if condition.shape.rank in (0, 1) else shape.merge_with(condition.shape)

    def free_axes(node: Application) -> free.FreeAxes:
        labels = free.all_but(node.t, ())
        return free.FreeAxes(
            {0: labels[: free.rank_of(node.condition)], 1: labels, 2: labels}, [labels]
        )

    def kernel(condition: Array, t: Array, e: Array) -> Array:
        return np.where(condition.reshape(_by_rows(condition, t, e)), t, e)

    def lower(condition: Value, t: Value, e: Value) -> Value:
        return prim.select(prim.reshape(condition, _by_rows(condition, t, e)), t, e)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        zeros, condition = zeros_like(upstream), node.condition
        return None, raw.Select(condition, upstream, zeros), raw.Select(condition, zeros, upstream)
