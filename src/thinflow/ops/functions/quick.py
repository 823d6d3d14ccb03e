"""The short way from a function or an operator to the kernel, for small eager tensors.

It is `apply` with everything looked up in advance.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from thinflow.core.context import context
from thinflow.core.dtypes import INEXACT, INTEGERS, DType, bfloat16, float16
from thinflow.core.opdef import COMPILE_FROM, QUIET, as_array
from thinflow.core.registry import raw
from thinflow.core.tensor import EagerTensor, Tensor

Unary: TypeAlias = Callable[..., Tensor]
"""`(x, name=None)`."""
Binary: TypeAlias = Callable[..., Tensor]
"""`(x, y, name=None)`."""

# The Python numbers that become a dtype by plain conversion. Beyond the limit they might overflow.
_ACCEPTS = {**dict.fromkeys(INEXACT, (float, int)), **dict.fromkeys(INTEGERS, (int,))}
_LIMITS = {
    dtype: (float(dtype.real_dtype.min), float(min(dtype.real_dtype.max, 2**62)))
    if dtype not in (float16, bfloat16)
    else (-6e4, 6e4)
    for dtype in _ACCEPTS
}


class _Kernels(dict[DType, Any]):
    """By dtype: the kernel, the output's dtype, the op, its attributes, a size limit."""

    def __init__(self, name: str, **attrs: Any) -> None:
        self.name, self.attrs = name, attrs

    def __missing__(self, dtype: DType) -> Any:
        op, found = getattr(raw, self.name), None
        types = op.attributes.get("T")
        suits = (
            dtype is op.inputs[0].dtype if types is None else dtype in (types.allowed or [dtype])
        )
        if suits and op.kernel is not None and dtype.is_numpy_compatible:
            attrs = op.attrs_for([dtype] * len(op.inputs), self.attrs)
            limit = min(attrs.compile_from, COMPILE_FROM)
            found = op.bound_rule("kernel", attrs), attrs.output_dtypes[0], op, attrs, limit
        self[dtype] = found
        return found


def _number(value: Any, dtype: DType) -> Any:
    """The array of a Python number that goes with a tensor of `dtype`, or `None`."""
    if type(value) in _ACCEPTS.get(dtype, ()):
        low, high = _LIMITS[dtype]
        if low <= value <= high:
            return np.array(value, dtype.numpy)
    return None


def _only_records() -> bool:
    return context.graph is None and not context.placed


def _recorded(found: Any, inputs: Any, result: EagerTensor) -> EagerTensor:
    for recorder in context.recorders:
        recorder.record(found[2], inputs, found[3], [result])
    return result


def quick_unary(op: str, general: Unary) -> Unary:
    """The function `(x, name=None)` that applies an op, and leaves other cases to `general`."""
    kernels = _Kernels(op)

    def function(x: Any, name: str | None = None) -> Any:
        if type(x) is EagerTensor and ((plain := context.plain) or _only_records()):
            found = kernels[x.dtype]
            if found is not None and x._value.size < found[4]:
                result = QUIET.copy().run(found[0], x._value)
                if type(result) is not np.ndarray:
                    result = as_array(result, found[1])
                result = EagerTensor(result, found[1])
                return result if plain else _recorded(found, (x,), result)
        return general(x) if name is None else general(x, name=name)

    return function


def quick_binary(op: str, general: Binary, swapped: bool = False, **attrs: Any) -> Binary:
    """The function `(x, y, name=None)` that applies an op, to `(y, x)` if `swapped`.

    Other cases, and mistakes, go to `general`.
    """
    kernels = _Kernels(op, **attrs)

    def function(x: Any, y: Any, name: str | None = None) -> Any:
        if type(x) is EagerTensor and (
            (plain := context.plain) or (type(y) is EagerTensor and _only_records())
        ):
            dtype, a = x.dtype, x._value
            b = y._value if type(y) is EagerTensor and y.dtype is dtype else _number(y, dtype)
            found = kernels[dtype]
            if found and b is not None and a.size < found[4] and b.size < found[4]:
                kernel, dtype, _, _, _ = found
                try:
                    run = QUIET.copy().run
                    result = run(kernel, b, a) if swapped else run(kernel, a, b)
                except (ValueError, MemoryError):
                    pass  # The general way meets it again, and explains it.
                else:
                    if type(result) is not np.ndarray:
                        result = as_array(result, dtype)
                    result = EagerTensor(result, dtype)
                    if plain:
                        return result
                    return _recorded(found, (y, x) if swapped else (x, y), result)
        return general(x, y) if name is None else general(x, y, name=name)

    return function
