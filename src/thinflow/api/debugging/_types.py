"""Assertions on shapes and dtypes. Only what is unknown while tracing is left to run time."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from thinflow.api.debugging._values import require
from thinflow.composite.sparse import SparseTensor
from thinflow.core import dtypes
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import as_dtype
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.static import constant_value
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.tracing.scopes import control_dependencies, group


def _value(x: TensorLike) -> Tensor:
    return x if isinstance(x, CompositeTensor) else convert_to_tensor(x)


def _prefix(message: Any) -> str:
    return f"{message}.  " if message else ""


def _sizes(x: TensorLike) -> Tensor:
    return (
        raw.Cast(x.dense_shape, DstT=dtypes.int32) if isinstance(x, SparseTensor) else raw.Shape(x)
    )


def _check_rank(
    x: Tensor, ranks: Iterable[Any], at_least: bool, message: Any, name: Any
) -> Operation | None:
    x, ranks = _value(x), [convert_to_tensor(rank, dtypes.int32) for rank in ranks]
    if any(rank.shape.rank for rank in ranks):
        raise ValueError("Rank must be a scalar.")
    known = [constant_value(rank) for rank in ranks]
    wanted = "at least " if at_least else "in " if len(ranks) > 1 else ""
    heading = f"{_prefix(message)}Tensor must have rank {wanted}"
    if x.shape.rank is not None and all(rank is not None for rank in known):
        if not any(x.shape.rank >= rank if at_least else x.shape.rank == rank for rank in known):
            shown = tuple(int(rank) for rank in known if rank is not None)
            raise ValueError(
                f"{heading}{shown if shown[1:] else shown[0]}.  Received rank {x.shape.rank}, "
                f"shape {x.shape}"
            )
        return None if context.graph is None else raw.NoOp(name=name)
    actual, choices = raw.Size(_sizes(x)), raw.Pack(ranks)
    holds = raw.Any(actual >= choices if at_least else raw.Equal(actual, choices), 0)
    return require(holds, [heading, choices, "Received rank", actual], None, name)


def assert_rank(
    x: Any, rank: int, message: Any = None, name: str | None = None
) -> Operation | None:
    """Asserts that `x` has this rank."""
    return _check_rank(x, [rank], False, message, name)


def assert_rank_at_least(x: Any, rank: int, message: Any = None, name: str | None = None) -> Any:
    """Asserts that `x` has this rank or a higher one."""
    return _check_rank(x, [rank], True, message, name)


def assert_rank_in(
    x: Any, ranks: Any, message: Any = None, name: str | None = None
) -> Operation | None:
    """Asserts that `x` has one of these ranks."""
    return _check_rank(x, ranks, False, message, name)


def assert_scalar(tensor: TensorLike, message: str | None = None, name: str | None = None) -> None:
    """Raises `ValueError` unless `tensor` is known to be a scalar."""
    shape = convert_to_tensor(tensor, name=name).shape
    if shape.rank != 0:
        raise ValueError(f"{_prefix(message)}Expected scalar shape, saw shape: {shape}.")


def assert_type(
    tensor: TensorLike, tf_type: str, message: Any = None, name: str | None = None
) -> None:
    """Raises `TypeError` unless `tensor` has this dtype."""
    dtype, wanted = _value(tensor).dtype, as_dtype(tf_type)
    if dtype is not wanted:
        raise TypeError(f"{_prefix(message)}tensor must be of type {wanted!r}; got {dtype!r}")


def assert_integer(x: TensorLike, message: str | None = None, name: str | None = None) -> None:
    """Raises `TypeError` unless `x` has an integer dtype."""
    dtype = _value(x).dtype
    if not dtype.is_integer:
        raise TypeError(f'{_prefix(message)}Expected "x" to be integer type.  Found: {dtype!r}')


def assert_proper_iterable(values: TensorLike) -> None:
    """Raises `TypeError` unless `values` is a collection, rather than one tensor, array or text."""
    single = isinstance(values, Tensor | SparseTensor | np.ndarray | str | bytes)
    if single or not hasattr(values, "__iter__"):
        raise TypeError(f'Expected "values" to be a "proper" iterable.  Found: {type(values)}')


def assert_same_float_dtype(tensors: Any = None, dtype: Any = None) -> Any:
    """The one floating dtype of `tensors` and `dtype`, or float32 if there is neither."""
    found = {as_dtype(tensor.dtype).base_dtype for tensor in tensors or () if tensor is not None}
    found |= set() if dtype is None else {as_dtype(dtype)}
    if len(found) > 1 or not all(each.is_floating for each in found):
        names = sorted(each.name for each in found)
        raise ValueError(f"Expected one floating point type, but got {', '.join(names)}.")
    return found.pop() if found else dtypes.float32


def is_numeric_tensor(tensor: Any) -> bool:
    """Whether it is a tensor of numbers."""
    return isinstance(tensor, Tensor) and tensor.dtype in dtypes.NUMBERS | dtypes.QUANTIZED


def assert_shapes(
    shapes: Any,
    data: Any = None,
    summarize: int | None = None,
    message: Any = None,
    name: str | None = None,
) -> Operation | None:
    """Asserts (tensor, sizes) pairs, in which equal symbols stand for equal sizes.

    `None` or "." is any size, and a leading `...` or "*" is any number of outer axes. A scalar
    counts as a vector of one element.
    """
    checks: list[Any] = []
    bound: dict[Any, Any] = {}
    for value, symbols in shapes.items() if isinstance(shapes, dict) else shapes:
        if symbols is None:
            continue
        x, (symbols, open_ended) = _value(value), _symbols(symbols, message)
        if len(symbols) > 1:
            rank = _check_rank(x, [len(symbols)], open_ended, message, None)
        else:
            rank = None if open_ended else _check_rank(x, [0, 1], False, message, None)
        checks.append(rank)
        symbols = symbols or ([] if open_ended else [1])
        with control_dependencies([rank] if rank else []):
            for axis, symbol in enumerate(symbols, -len(symbols)):
                if symbol is None or (isinstance(symbol, str) and symbol == "."):
                    continue
                size = _size(x, axis)
                wanted = symbol if isinstance(symbol, Tensor) else _number(symbol)
                if wanted is None:
                    wanted = bound.setdefault(symbol, size)
                if wanted is not size:
                    checks.append(_check_size(x, axis, size, wanted, message, data, summarize))
    return group([check for check in checks if check], name=name)


def _symbols(given: object, message: Any) -> tuple[list[Any], bool]:
    if not hasattr(given, "__iter__"):
        raise ValueError(f"{_prefix(message)}A shape must be an iterable, but got {given!r}.")
    symbols = list(given)
    marks = [i for i, s in enumerate(symbols) if s is ... or (isinstance(s, str) and s == "*")]
    if marks not in ([], [0]):
        raise ValueError(f"{_prefix(message)}`...` or '*' may only come first, but got {given!r}.")
    return symbols[len(marks) :], bool(marks)


def _number(symbol: int | str) -> int | None:
    try:
        return int(symbol)
    except (TypeError, ValueError):
        return None


def _size(x: Tensor, axis: int) -> Tensor | int:
    static = 1 if x.shape.rank == 0 else x.shape[axis]
    return raw.ConcatV2([[1], _sizes(x)], 0)[axis] if static is None else static


def _check_size(
    x: Tensor,
    axis: int,
    size: TensorLike,
    wanted: TensorLike,
    message: Any,
    data: Any,
    summarize: Any,
) -> Any:
    if isinstance(wanted, Tensor):
        known = constant_value(wanted)
        wanted = raw.Cast(wanted, DstT=dtypes.int32) if known is None else int(known)
    axis += x.shape.rank or 0
    heading = f"{_prefix(message)}Tensor dimension {axis} must have size"
    if isinstance(size, Tensor) or isinstance(wanted, Tensor):
        data = data or [heading, wanted, "Received size", size]
        return require(raw.Equal(size, wanted), data, summarize, None)
    if size != wanted:
        raise ValueError(f"{heading} {wanted}.  Received size {size}, shape {x.shape}")
    return None
