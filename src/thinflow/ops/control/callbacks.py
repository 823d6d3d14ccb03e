"""Ops that call a Python function of this process.

A node names its function by a random token, so a model file can never reach one.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core import errors
from thinflow.core.context import building
from thinflow.core.dtypes import DType
from thinflow.core.registry import define_op
from thinflow.core.types import Array

Callback = Callable[[list[np.ndarray]], list[np.ndarray]]

_CALLBACKS: weakref.WeakValueDictionary[str, Callback] = weakref.WeakValueDictionary()
_STATUSES: tuple[tuple[Any, type[errors.OpError]], ...] = (
    ((ValueError, TypeError), errors.InvalidArgumentError),
    (StopIteration, errors.OutOfRangeError),
    (MemoryError, errors.ResourceExhaustedError),
    (NotImplementedError, errors.UnimplementedError),
    (Exception, errors.UnknownError),
)


def register(callback: Callback) -> str:
    """A token for `callback`, good for as long as the caller keeps that alive."""
    token = f"pyfunc_{os.urandom(8).hex()}"
    _CALLBACKS[token] = callback
    return token


def as_op_error(error: Exception) -> errors.OpError:
    """The error by which an op reports an exception of the user's Python."""
    if isinstance(error, errors.OpError):
        return error
    status = next(status for kinds, status in _STATUSES if isinstance(error, kinds))
    reported = status.of(f"{type(error).__name__}: {error}")
    reported.__cause__ = error
    return reported


def _kernel(input: list[Array], *, token: str, Tout: tuple[DType, ...]) -> Sequence[Array]:
    callback = _CALLBACKS.get(token)
    if callback is None:
        raise errors.InvalidArgumentError.of(
            f"The callback {token} is not found. A Python function is not saved with a graph, so "
            "py_function and numpy_function run only in the process that traced them."
        )
    try:
        with building(None):
            results = callback(input)
    except Exception as error:
        reported = as_op_error(error)
        raise reported from reported.__cause__
    if len(results) != len(Tout):
        raise errors.InvalidArgumentError.of(
            f"The Python function returns {len(results)} values, but Tout has {len(Tout)}."
        )
    for index, (result, dtype) in enumerate(zip(results, Tout, strict=True)):
        if result.dtype != dtype.numpy:
            raise errors.InvalidArgumentError.of(
                f"Value {index} that the Python function returns is {result.dtype.name}, but Tout "
                f"says {dtype.name}. Convert it, for example with astype."
            )
    return results


def _define(name: str, attrs: str = "", **flags: bool) -> None:
    attrs = f"token: string, {attrs}Tin: list(type), Tout: list(type)"
    members = {"kernel": _kernel, "differentiable": False, **flags}
    define_op(name, "input: Tin", "output: Tout", attrs, {}, **members)


_define("PyFunc", effects=True)
# It is pruned when unused, but never folded while tracing.
_define("PyFuncStateless", stateful=True)
_define("EagerPyFunc", "is_async: bool = False, ", effects=True)
