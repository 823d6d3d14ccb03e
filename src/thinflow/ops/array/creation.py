"""Ops that make a tensor from a few numbers: constants of a shape, ranges and one-hot codes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS, INDICES, REALS, DType
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.shapes import normalize_axis
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.common import axes as free
from thinflow.ops.common.sizes import require_sizes, scalar, vector
from thinflow.ops.functions import array
from thinflow.ops.state.tensor_list import zeros_like_variant

_LARGEST = np.iinfo(np.int64).max


def full(sizes: Sequence[int], value: np.ndarray) -> np.ndarray:
    """`np.full`, for which a size beyond any memory is a `MemoryError`."""
    if math.prod(sizes) * value.itemsize > _LARGEST:
        raise MemoryError(f"no tensor can have shape {list(sizes)}")
    if not value.dtype.hasobject and not any(value.tobytes()):
        return np.zeros(sizes, value.dtype)
    result = np.empty(sizes, value.dtype)
    result[...] = value
    return result


def zero_of(dtype: np.dtype) -> np.ndarray:
    """The scalar that pads an array of this dtype: for strings, the empty one."""
    return np.full((), b"", object) if dtype.hasobject else np.zeros((), dtype)


@op(
    "Fill",
    "dims: index_type, value: T",
    "output: T",
    "index_type: type = int32",
    index_type=INDICES,
)
class Fill:
    kernel_checks_shapes = True

    def shape(dims: Tensor, value: Tensor) -> InferredShape:
        if not value.shape.is_compatible_with([1]):
            value.shape.assert_has_rank(0)
        sizes = [scalar(dims, "dims")] if dims.shape.rank == 0 else vector(dims, "dims")
        require_sizes(sizes, "dims")
        return sizes

    def kernel(dims: Array, value: Array) -> Array:
        if dims.ndim > 1 or value.ndim > 1:
            raise ValueError("dims must be a vector, and value a scalar")
        return full(dims.ravel().tolist(), value.reshape(()))

    def lower(dims: Value, value: Value) -> Value:
        sizes = prim.ints(prim.reshape(dims, [math.prod(dims.shape)]))
        return prim.broadcast(prim.reshape(value, []), sizes)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return None, raw.Sum(upstream, array.range(array.rank(upstream)))


@op("Empty", "shape: int32", "output: dtype", "dtype: type, init: bool = False")
class Empty:
    differentiable = False

    def shape(shape: Tensor) -> InferredShape:
        sizes = vector(shape, "shape")
        require_sizes(sizes, "shape")
        return sizes

    def kernel(shape: Array, *, dtype: DType) -> Array:
        return full(shape.tolist(), zero_of(dtype.numpy))

    def lower(shape: Value, *, dtype: DType) -> Value:
        return prim.broadcast(prim.constant(0, dtype), prim.ints(shape))


class _Like:
    differentiable = False
    free_axes = free.leading()
    kernel_checks_shapes = True
    compile_from = math.inf

    def shape(x: Tensor) -> InferredShape:
        return x


@op("ZerosLike", "x: T", "y: T")
class ZerosLike(_Like):
    takes_columns = True

    def kernel(x: Array, *, T: DType) -> Array:
        if T.is_numpy_compatible:
            return full(x.shape, zero_of(x.dtype))
        return zeros_like_variant(x)

    def lower(x: Value) -> Value:
        return prim.broadcast(prim.constant(0, x.dtype), x.shape)


@op("OnesLike", "x: T", "y: T", T=dtypes.NUMBERS | dtypes.BOOL)
class OnesLike(_Like):
    def kernel(x: Array) -> Array:
        return np.ones(x.shape, x.dtype)

    def lower(x: Value) -> Value:
        return prim.broadcast(prim.constant(1, x.dtype), x.shape)


def _count(start: Any, limit: Any, delta: Any, dtype: DType) -> Any:
    if delta == 0:
        raise ValueError("Requires delta != 0")
    if start > limit if delta > 0 else start < limit:
        order = "<= limit when delta > 0" if delta > 0 else ">= limit when delta < 0"
        raise ValueError(f"Requires start {order}: {start}/{limit}")
    if dtype.is_integer:
        span, step = (limit - start, delta) if delta > 0 else (start - limit, -delta)
        return (span + step - 1) // step
    number = dtype.numpy.type
    with np.errstate(all="ignore"):
        count = float(abs((number(limit) - number(start)) / number(delta)))
    if not count <= _LARGEST:
        raise ValueError(f"Requires ((limit - start) / delta) <= {_LARGEST}")
    return math.ceil(count)


@op(
    "Range",
    "start: Tidx, limit: Tidx, delta: Tidx",
    "output: Tidx",
    "Tidx: type = int32",
    Tidx=REALS,
)
class Range:
    differentiable = False

    def shape(start: Tensor, limit: Tensor, delta: Tensor) -> InferredShape:
        named = {"start": start, "limit": limit, "delta": delta}
        bounds = [scalar(tensor, name, or_vector=True) for name, tensor in named.items()]
        return [None if None in bounds else _count(*bounds, start.dtype)]  # type: ignore[call-arg]

    def kernel(start: Array, limit: Array, delta: Array, *, Tidx: DType) -> Array:
        count = _count(start.item(), limit.item(), delta.item(), Tidx)
        if count > _LARGEST // 8:
            raise MemoryError(f"no tensor can have {count} elements")
        steps = np.arange(count, dtype=start.dtype if Tidx in INDICES else None)
        return steps.astype(start.dtype, copy=False) * delta.reshape(()) + start.reshape(())

    def lower(start: Value, limit: Value, delta: Value, *, Tidx: DType) -> Value:
        start, limit, delta = (prim.reshape(bound, []) for bound in (start, limit, delta))
        count = _count(prim.ints(start), prim.ints(limit), prim.ints(delta), Tidx)
        return prim.iota([count], 0, Tidx) * delta + start


@op(
    "LinSpace",
    "start: T, stop: T, num: Tidx",
    "output: T",
    "Tidx: type = int32",
    T=FLOATS,
    Tidx=INDICES,
)
class LinSpace:
    differentiable = False

    def shape(start: Tensor, stop: Tensor, num: Tensor) -> InferredShape:
        start.shape.assert_has_rank(0)
        stop.shape.assert_has_rank(0)
        count = scalar(num, "num")
        if count is not None and count <= 0:
            raise ValueError(f"Requires num > 0: {count}")
        return [count]

    def kernel(start: Array, stop: Array, num: Array) -> Array:
        if num == 1:
            return start.reshape(1)
        step = (stop - start) / (num - 1).astype(start.dtype)
        return np.append(start + step * np.arange(num - 1).astype(start.dtype), stop)


def _code_axis(axis: int, rank: int) -> int:
    if axis < -1:
        raise ValueError(f"Expected axis to be -1 or between [0, {rank + 1}), but got {axis}")
    return normalize_axis(axis, rank + 1)


@op(
    "OneHot",
    "indices: TI, depth: int32, on_value: T, off_value: T",
    "output: T",
    "axis: int = -1, TI: type = int64",
    TI=INDICES | {dtypes.int8, dtypes.uint8},
)
class OneHot:
    differentiable = False
    free_axes = free.inserting(lambda node: node.axis)

    def shape(
        indices: Tensor, depth: Tensor, on_value: Tensor, off_value: Tensor, *, axis: int
    ) -> InferredShape:
        on_value.shape.assert_has_rank(0)
        off_value.shape.assert_has_rank(0)
        count = scalar(depth, "depth")
        require_sizes([count], "depth")
        if not indices.shape:
            return None
        axis = _code_axis(axis, len(indices.shape))
        return indices.shape[:axis] + [count] + indices.shape[axis:]

    def kernel(
        indices: Array, depth: Array, on_value: Array, off_value: Array, *, axis: int
    ) -> Array:
        flat = indices.ravel().astype(np.int64)
        codes = full([flat.size, int(depth)], off_value)
        rows = np.flatnonzero((flat >= 0) & (flat < depth))
        codes[rows, flat[rows]] = on_value
        return np.moveaxis(codes.reshape(*indices.shape, int(depth)), -1, axis)

    def lower(
        indices: Value, depth: Value, on_value: Value, off_value: Value, *, axis: int
    ) -> Value:
        sizes, count = list(indices.shape), prim.ints(depth)
        axis = _code_axis(axis, len(sizes))
        indices = indices if indices.dtype in INDICES else prim.convert(indices, dtypes.int32)
        classes = prim.iota([count], 0, indices.dtype)
        classes = prim.reshape(classes, [count] + [1] * (len(sizes) - axis))
        spaced = prim.reshape(indices, [*sizes[:axis], 1, *sizes[axis:]])
        return prim.select(prim.eq(spaced, classes), on_value, off_value)
