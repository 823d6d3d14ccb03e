"""The short way from a function or an operator to the kernel, for small eager tensors.

It is `apply` with everything looked up in advance, and is taken only while nothing records.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.core.context import context
from thinflow.core.dtypes import INEXACT, INTEGERS, DType, bfloat16, float16
from thinflow.core.opdef import COMPILE_FROM, QUIET, as_array
from thinflow.core.registry import raw
from thinflow.core.tensor import EagerTensor

# The Python numbers that become a dtype by plain conversion. Beyond the limit they might overflow.
_ACCEPTS = {**dict.fromkeys(INEXACT, (float, int)), **dict.fromkeys(INTEGERS, (int,))}
_LIMITS = {
    dtype: (float(dtype.real_dtype.min), float(min(dtype.real_dtype.max, 2**62)))
    if dtype not in (float16, bfloat16)
    else (-6e4, 6e4)
    for dtype in _ACCEPTS
}


class _Kernels(dict[DType, Any]):
    """For the dtype of all inputs, an op's kernel and its output's dtype; or `None`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __missing__(self, dtype: DType) -> Any:
        op, found = getattr(raw, self.name), None
        types = op.attributes.get("T")
        suits = (
            dtype is op.inputs[0].dtype if types is None else dtype in (types.allowed or [dtype])
        )
        if suits and op.kernel is not None and dtype.is_numpy_compatible:
            attrs = op.attrs_for([dtype] * len(op.inputs), {})
            found = op.bound_rule("kernel", attrs), attrs.output_dtypes[0]
        self[dtype] = found
        return found


def _number(value: Any, dtype: DType) -> Any:
    """The array of a Python number that goes with a tensor of `dtype`, or `None`."""
    if type(value) in _ACCEPTS.get(dtype, ()):
        low, high = _LIMITS[dtype]
        if low <= value <= high:
            return np.array(value, dtype.numpy)
    return None


def quick_unary(op: str) -> Callable[..., Any]:
    """The function `(x, name=None)` that applies an op."""
    kernels = _Kernels(op)

    def function(x: Any, name: str | None = None) -> Any:
        if type(x) is EagerTensor and context.plain and x._value.size < COMPILE_FROM:
            found = kernels[x.dtype]
            if found is not None:
                kernel, dtype = found
                result = QUIET.copy().run(kernel, x._value)
                if type(result) is not np.ndarray:
                    result = as_array(result, dtype)
                return EagerTensor(result, dtype)
        return getattr(raw, op)(x, name=name)

    return function


def quick_binary(
    op: str, general: Callable[..., Any] | None = None, swapped: bool = False
) -> Callable[..., Any]:
    """The function `(x, y, name=None)` that applies an op, to `(y, x)` if `swapped`.

    Other cases, and mistakes, go to `general(x, y, name=name)`, which is the op by default.
    """
    kernels = _Kernels(op)

    def function(x: Any, y: Any, name: str | None = None) -> Any:
        if type(x) is EagerTensor and context.plain:
            dtype, a = x.dtype, x._value
            b = y._value if type(y) is EagerTensor and y.dtype is dtype else _number(y, dtype)
            found = kernels[dtype]
            if found and b is not None and a.size < COMPILE_FROM and b.size < COMPILE_FROM:
                kernel, dtype = found
                try:
                    run = QUIET.copy().run
                    result = run(kernel, b, a) if swapped else run(kernel, a, b)
                except (ValueError, MemoryError):
                    pass  # The general way meets it again, and explains it.
                else:
                    if type(result) is not np.ndarray:
                        result = as_array(result, dtype)
                    return EagerTensor(result, dtype)
        return (general or getattr(raw, op))(x, y, name=name)

    return function
