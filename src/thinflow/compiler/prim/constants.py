"""Primitives that make values from nothing, and ways to read a value while compiling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from thinflow.compiler.extents import Dim, Extent
from thinflow.compiler.ir import NeedsValue, Scalar, Value, make, wrap
from thinflow.compiler.prim.layout import broadcast, reshape
from thinflow.core import dtypes
from thinflow.core.dtypes import DType

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def constant(content: ArrayLike | Extent | Sequence[object], dtype: DType) -> Value:
    """A scalar, a nested list or an array as a value. Its numbers may be extents."""
    if isinstance(content, Extent | list | tuple) or getattr(content, "dtype", None) == np.object_:
        array = np.array(content, object)
        if any(isinstance(item, Extent) for item in array.flat):
            if dtype.is_integer:
                return wrap(array, dtype)
            return make("convert", [wrap(array, dtypes.int64)], array.shape, dtype)
    with np.errstate(all="ignore"):
        if type(content) is int and dtype.is_integer and -(2**63) <= content < 2**63:
            return wrap(np.array(content).astype(dtype.numpy), dtype)  # Wraps around.
        return wrap(np.asarray(content, dtype.numpy), dtype)


def full(shape: Sequence[Dim], fill: Scalar, dtype: DType) -> Value:
    """`fill`, a Python scalar, repeated."""
    return broadcast(constant(fill, dtype), shape)


def position_dtype(size: Dim) -> DType:
    """The narrower of int32 and int64 that holds every position among `size` elements."""
    return dtypes.int32 if size < 2**31 else dtypes.int64


def iota(shape: Sequence[Dim], axis: int, dtype: DType = dtypes.int32) -> Value:
    """Each element's position along `axis`."""
    counted = dtypes.int64 if dtype.size > 4 else position_dtype(shape[axis])
    line = make("iota", (), (shape[axis],), counted)
    if line.dtype is not dtype:
        line = make("convert", [line], line.shape, dtype)
    sizes = [size if index == axis % len(shape) else 1 for index, size in enumerate(shape)]
    return broadcast(reshape(line, sizes), shape)


def philox(key: Value, counter: Value, blocks: Dim) -> Value:
    """Random bits, `uint32[blocks, 4]`: row i is Philox 4x32-10 of the 128-bit `counter + i`.

    `key` is `uint32[2]` and `counter` is `uint32[4]`, lowest word first.
    """
    if key.shape != (2,) or counter.shape != (4,) or {key.dtype, counter.dtype} != {dtypes.uint32}:
        raise ValueError("Philox takes a key of 2 and a counter of 4 uint32 words")
    return make("philox", (key, counter), (blocks, 4), dtypes.uint32)


def known(value: Value) -> np.ndarray | None:
    """The content if it is at hand while compiling, else `None`. It may hold extents."""
    return value.array


def static(value: Value) -> np.ndarray:
    """The content, for a value that decides a shape. It may be an object array with extents.

    If it depends on data, the compiled code is cut here, so use this only where a shape needs it.
    """
    if value.array is None:
        raise NeedsValue(value)
    return value.array


def ints(value: Value) -> Any:
    """`static` as Python numbers: one int or extent for a scalar, else nested lists of them."""
    return static(value).tolist()
