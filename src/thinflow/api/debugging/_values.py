"""Assertions on the values of tensors. What is known while tracing is checked at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.context import context, recording_with
from thinflow.core.convert import convert_to_tensor
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import Operation
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.static import constant_value
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.io.printing import first_elements


def Assert(
    condition: TensorLike,
    data: Sequence[Any],
    summarize: int | None = None,
    name: str | None = None,
) -> Any:
    """Fails with `data` in the message unless `condition` is true. In a graph it gives the node."""
    if context.graph is None:
        condition = bool(np.all(convert_to_tensor(condition, dtypes.bool).numpy()))
        if condition:
            return None
    return raw.Assert(condition, list(data), summarize=summarize, name=name)


def require(
    holds: Tensor, data: Sequence[Any], summarize: int | None, name: str | None
) -> Operation | None:
    """Asserts all of `holds`. The texts among `data` are lines of the message."""
    summarize = 3 if summarize is None else summarize
    data = [item for item in data if not isinstance(item, str | None) or item]
    known = constant_value(holds)
    if known is not None and known.all():
        return None if context.graph is None else raw.NoOp(name=name)
    if known is not None:
        raise InvalidArgumentError.of("\n".join(_text(item, summarize) for item in data))
    rank = holds.shape.rank
    axes = raw.Range(0, raw.Rank(holds), 1) if rank is None else np.arange(rank, dtype=np.int32)
    return raw.Assert(raw.All(holds, axes), data, summarize=summarize, name=name)


def _text(item: TensorLike, summarize: int) -> str:
    if isinstance(item, str):
        return item
    tensor = convert_to_tensor(item)
    value = constant_value(tensor)
    return str(tensor) if value is None else f"[{first_elements(value, tensor.dtype, summarize)}]"


def _pair(x: TensorLike, y: TensorLike) -> tuple[Any, Any]:
    with recording_with(()):
        if isinstance(y, Tensor) and not isinstance(x, Tensor):
            return convert_to_tensor(x, dtype_hint=y.dtype), y
        x = convert_to_tensor(x)
        return x, convert_to_tensor(y, dtype_hint=x.dtype)


def _compare(
    op_name: str, sign: str, x: TensorLike, y: TensorLike, message: str | None, *rest: Any
) -> Operation | None:
    x, y = _pair(x, y)
    holds = getattr(raw, op_name)(x, y)
    data = [message, f"Condition x {sign} y did not hold element-wise:", "x =", x, "y =", y]
    known = constant_value(holds)
    if known is not None and known.ndim and not known.all():
        data.append(f"It first fails at index {np.argwhere(~known)[0].tolist()}.")
    return require(holds, data, *rest)


def _named(
    function: Callable[..., Any], name: str, summary: str, *roles: Role
) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return overloadable(*roles)(function)


def _binary(label: str, op_name: str, sign: str) -> Callable[..., Any]:
    def check(
        x: TensorLike,
        y: TensorLike,
        message: str | None = None,
        summarize: int | None = None,
        name: str | None = None,
    ) -> Operation | None:
        return _compare(op_name, sign, x, y, message, summarize, name or label)

    return _named(
        check, label, f"Asserts that `x {sign} y` everywhere, after broadcasting.", Role.ASSERTION
    )


def _unary(label: str, op_name: str, sign: str) -> Callable[..., Any]:
    def check(
        x: TensorLike,
        message: str | None = None,
        summarize: int | None = None,
        name: str | None = None,
    ) -> Operation | None:
        x, zero = _pair(x, 0)
        data = [message, f"Condition x {sign} 0 did not hold element-wise:", "x =", x]
        return require(getattr(raw, op_name)(x, zero), data, summarize, name or label)

    return _named(check, label, f"Asserts that `x {sign} 0` everywhere.")


assert_equal = _binary("assert_equal", "Equal", "==")
assert_less = _binary("assert_less", "Less", "<")
assert_less_equal = _binary("assert_less_equal", "LessEqual", "<=")
assert_greater = _binary("assert_greater", "Greater", ">")
assert_greater_equal = _binary("assert_greater_equal", "GreaterEqual", ">=")
assert_negative = _unary("assert_negative", "Less", "<")
assert_non_positive = _unary("assert_non_positive", "LessEqual", "<=")
assert_positive = _unary("assert_positive", "Greater", ">")
assert_non_negative = _unary("assert_non_negative", "GreaterEqual", ">=")


@overloadable(Role.ASSERTION)
def assert_none_equal(
    x: TensorLike,
    y: TensorLike,
    summarize: int | None = None,
    message: Any = None,
    name: str | None = None,
) -> Any:
    """Asserts that `x != y` everywhere, after broadcasting."""
    return _compare("NotEqual", "!=", x, y, message, summarize, name or "assert_none_equal")


@overloadable(Role.ASSERTION)
def assert_near(
    x: TensorLike,
    y: TensorLike,
    rtol: Any = None,
    atol: TensorLike | None = None,
    message: Any = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Operation | None:
    """Asserts that `|x - y| <= atol + rtol * |y|`. Both default to 10 times the dtype's epsilon."""
    x, y = _pair(x, y)
    real = x.dtype.real_dtype
    default = 10 * float(real.info.eps)
    rtol, atol = (convert_to_tensor(default if t is None else t, real) for t in (rtol, atol))
    with recording_with(()):
        holds = abs(x - y) <= atol + rtol * abs(y)
    data = [message, "x and y not equal to tolerance rtol, atol =", rtol, atol, "x =", x, "y =", y]
    return require(holds, data, summarize, name or "assert_near")


@overloadable(Role.UNARY)
def check_numerics(tensor: TensorLike, message: str, name: str | None = None) -> Tensor:
    """`tensor`, or an error with `message` if it or its gradient has a NaN or an infinity."""
    return raw.CheckNumerics(tensor, message=message, name=name)


def assert_all_finite(x: TensorLike, message: str, name: str | None = None) -> Tensor:
    """`x`, or an error with `message` if it has a NaN or an infinity."""
    return check_numerics(x, message, name)
