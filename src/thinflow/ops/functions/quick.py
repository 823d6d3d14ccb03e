"""Element-wise functions and operators that make an op's `DirectCall` themselves.

Calling the op makes the same call, after it has looked up what these know in advance.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from thinflow.core.context import context, runs_here
from thinflow.core.dtypes import INEXACT, INTEGERS, DType, bfloat16, float16
from thinflow.core.opdef import QUIET, DirectCall, as_array
from thinflow.core.registry import raw
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.types import TensorLike
from thinflow.core.variable import Variable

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


class _Records(dict[DType, DirectCall | None]):
    """The direct call of one op for each dtype of its inputs, where it has one."""

    def __init__(self, name: str, **attrs: object) -> None:
        self.name, self.attrs = name, attrs

    def __missing__(self, dtype: DType) -> DirectCall | None:
        op, found = getattr(raw, self.name), None
        types = op.attributes.get("T")
        suits = (
            dtype is op.inputs[0].dtype if types is None else dtype in (types.allowed or [dtype])
        )
        if suits and dtype.is_numpy_compatible:
            found = op.attrs_for([dtype] * len(op.inputs), self.attrs).direct
        self[dtype] = found
        return found


def _operand(value: Any, dtype: DType) -> EagerTensor | None:
    """A Python number as a tensor of `dtype`, or a variable's value, or else `None`."""
    if type(value) is Variable:
        return read if type(read := value.value()) is EagerTensor else None
    if type(value) in _ACCEPTS.get(dtype, ()):
        low, high = _LIMITS[dtype]
        return EagerTensor(np.array(value, dtype.numpy), dtype) if low <= value <= high else None
    return None


# Each step below shows in the time of a small op. So a function remembers its last record, which
# is sooner unpacked than looked up, and fills its result in without a call of `__init__`.
_NO_RECORD: Any = (None,) * 6
_ndarray, _new, _quiet = np.ndarray, object.__new__, QUIET.copy


def quick_unary(op: str, general: Unary) -> Unary:
    """The function `(x, name=None)` that applies an op, and leaves other cases to `general`."""
    records, last = _Records(op), _NO_RECORD

    def function(x: TensorLike, name: str | None = None) -> Tensor:
        nonlocal last
        if type(x) is EagerTensor and ((plain := context.plain) or runs_here()):
            given, kernel, dtype, limit, op_def, attrs = last
            if given is not x.dtype and (found := records[x.dtype]):
                given, kernel, dtype, limit, op_def, attrs = last = x.dtype, *found
            if given is x.dtype and (a := x._value).size < limit:
                array, result = _quiet().run(kernel, a), _new(EagerTensor)
                result._value = array if type(array) is _ndarray else as_array(array, dtype)
                result.dtype = dtype
                if not plain:
                    for recorder in context.recorders:
                        recorder.record(op_def, (x,), attrs, (result,))
                return result
        return general(x) if name is None else general(x, name=name)

    return function


def quick_binary(op: str, general: Binary, swapped: bool = False, **given_attrs: object) -> Binary:
    """The function `(x, y, name=None)` that applies an op, to `(y, x)` if `swapped`.

    Other cases, and mistakes, go to `general`.
    """
    records, last = _Records(op, **given_attrs), _NO_RECORD

    def function(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
        nonlocal last
        if type(x) is EagerTensor and ((plain := context.plain) or runs_here()):
            given, kernel, dtype, limit, op_def, attrs = last
            if given is not x.dtype and (found := records[x.dtype]):
                given, kernel, dtype, limit, op_def, attrs = last = x.dtype, *found
            other = y if type(y) is EagerTensor else _operand(y, x.dtype)
            if other is not None and x.dtype is given is other.dtype:
                a, b = x._value, other._value
                if a.size < limit and b.size < limit:
                    try:
                        array = (
                            _quiet().run(kernel, b, a) if swapped else _quiet().run(kernel, a, b)
                        )
                    except (ValueError, MemoryError):
                        pass  # The general way meets it again, and explains it.
                    else:
                        result = _new(EagerTensor)
                        result._value = array if type(array) is _ndarray else as_array(array, dtype)
                        result.dtype = dtype
                        if not plain:
                            inputs = (other, x) if swapped else (x, other)
                            for recorder in context.recorders:
                                recorder.record(op_def, inputs, attrs, (result,))
                        return result
        return general(x, y) if name is None else general(x, y, name=name)

    return function
