"""Ops that find elements: the true ones, the distinct ones, and places in a sorted row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.columns import StringArray
from thinflow.columns.numbering import Numbering
from thinflow.compiler import prim
from thinflow.compiler.algorithms import finding
from thinflow.compiler.ir import NotLowerable, Value
from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES, DType
from thinflow.core.registry import define_op, op
from thinflow.core.shapes import normalize_axis, unknown_shape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape, InferredShapes
from thinflow.ops.common import axes as free
from thinflow.ops.common import compiled
from thinflow.ops.common.sizes import replaced, scalar, vector

# NumPy sorts or searches for each element, at about 50 ns.
_COMPILE_FROM = 1 << 13


@op(
    "Where",
    "input: T",
    "index: int64",
    "T: type = bool",
    T=dtypes.NUMBERS | dtypes.BOOL,
)
class Where:
    compile_from = 1 << 16
    differentiable = False
    kernel_checks_shapes = True

    def shape(input: Tensor) -> InferredShape:
        return [None, input.shape.rank]

    def kernel(input: Array) -> Array:
        return np.ascontiguousarray(np.argwhere(input), np.int64)

    def lower(input: Value) -> Value:
        if input.ndim == 0 or input.size == 0:
            raise NotLowerable("there is next to nothing to search")
        return finding.true_positions(prim.convert(input, dtypes.bool))


def _first_seen(keys: Any) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct key first occurs, and each key's number in that order."""
    if not isinstance(keys, np.ndarray):
        numbers: dict[Any, int] = {}
        keys = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True, equal_nan=False)
    order = np.argsort(firsts)
    return firsts[order], np.argsort(order)[inverse]


def _unique(x: np.ndarray, axis: int, dtype: DType) -> tuple[StringArray, Array, Array]:
    if x.ndim == 1 and x.dtype.hasobject:
        numbering = Numbering(x.dtype)
        numbers = numbering.add(x)
        return (
            numbering.keys(),
            numbers.astype(dtype.numpy),
            np.bincount(numbers).astype(dtype.numpy),
        )
    if x.ndim > 1 and x.size >= _COMPILE_FROM and not x.dtype.hasobject:
        kinds = dtypes.as_dtype(x.dtype), dtype, dtype
        moved = np.ascontiguousarray(np.moveaxis(x, axis, 0))
        if found := compiled.run(finding.unique_rows, [moved], kinds, dtype):
            return np.ascontiguousarray(np.moveaxis(found[0], 0, axis)), found[1], found[2]
    if x.ndim == 1:
        keys = x if x.dtype.kind in "biuf" else x.tolist()
    else:
        rows = np.moveaxis(x, axis, 0)
        keys = map(tuple, rows.reshape(len(rows), math.prod(rows.shape[1:])).tolist())
    firsts, numbers = _first_seen(keys)
    counts = np.bincount(numbers)
    return x.take(firsts, axis), numbers.astype(dtype.numpy), counts.astype(dtype.numpy)


def _unique_shapes(x: Tensor, axis: Tensor | None = None) -> list[Any]:
    axes = [] if axis is None else vector(axis, "axis")
    if axes == []:
        return [[None], x.shape.with_rank(1), [None]]
    if axes is not None and len(axes) > 1:
        raise ValueError(f"axis must have at most one element, but it is {axes}")
    if axes is None or axes[0] is None or not x.shape:
        return [unknown_shape(x.shape.rank), [None], [None]]
    along = normalize_axis(axes[0], len(x.shape))
    return [replaced(x.shape, along, None), [x.shape[along]], [None]]


def _unique_op(counted: bool, with_axis: bool) -> None:
    def shape(*inputs: Tensor) -> InferredShapes:
        return _unique_shapes(*inputs)[: 2 + counted]

    def kernel(x: Array, axis: Any = (), *, out_idx: DType) -> Sequence[StringArray]:
        return _unique(x, int(axis[0]) if len(axis) else 0, out_idx)[: 2 + counted]

    def lower(x: Value, *axis: Value, out_idx: DType) -> Sequence[Value]:
        if x.ndim == 1:
            return finding.unique(x, out_idx)[: 2 + counted]
        if normalize_axis(int(prim.ints(axis[0])[0]), x.ndim):
            raise NotLowerable("data can decide only the first size of a result")
        return finding.unique_rows(x, out_idx)[: 2 + counted]

    define_op(
        "Unique" + "WithCounts" * counted + "V2" * with_axis,
        "x: T" + ", axis: Taxis" * with_axis,
        "y: T, idx: out_idx" + ", count: out_idx" * counted,
        "Taxis: type = int64, " * with_axis + "out_idx: type = int32",
        {"Taxis": INDICES, "out_idx": INDICES},
        shape=shape,
        kernel=kernel,
        lower=lower,
        compile_from=_COMPILE_FROM,
        takes_columns=True,
    )


for _counted in (False, True):
    _unique_op(_counted, with_axis=False)
    _unique_op(_counted, with_axis=True)


@op("ListDiff", "x: T, y: T", "out: T, idx: out_idx", "out_idx: type = int32", out_idx=INDICES)
class ListDiff:
    def shape(x: Tensor, y: Tensor) -> InferredShapes:
        x.shape.assert_has_rank(1)
        y.shape.assert_has_rank(1)
        return [None], [None]

    def kernel(x: Array, y: Array, *, out_idx: DType) -> Sequence[Array]:
        kept = np.flatnonzero(np.isin(x, y, invert=True))
        return x[kept], kept.astype(out_idx.numpy)


def _bound(name: str, side: Any) -> None:
    def shape(sorted_inputs: Tensor, values: Tensor) -> InferredShape:
        rows = sorted_inputs.shape.with_rank(2)[:1].merge_with(values.shape.with_rank(2)[:1])
        return rows + [values.shape[1]]

    def kernel(sorted_inputs: Array, values: Array, *, out_type: DType) -> Array:
        places = np.empty(values.shape, out_type.numpy)
        for index, row in enumerate(sorted_inputs):
            places[index] = np.searchsorted(row, values[index], side)
        if side == "left":
            places[values != values] = 0  # Nothing is less than NaN.
        return places

    def lower(sorted_inputs: Value, values: Value, *, out_type: DType) -> Value:
        return finding.places_in_order(sorted_inputs, values, side == "right", out_type)

    inputs, attrs = "sorted_inputs: T, values: T", "out_type: type = int32"
    rules = {"shape": shape, "kernel": kernel, "lower": lower, "differentiable": False}
    rules["compile_from"] = _COMPILE_FROM
    rules["free_axes"] = lambda node: free.FreeAxes({0: [0], 1: [0, 1]}, [[0, 1]])
    define_op(name, inputs, "output: out_type", attrs, {"out_type": INDICES}, **rules)


_bound("LowerBound", "left")
_bound("UpperBound", "right")


@op(
    "HistogramFixedWidth",
    "values: T, value_range: T, nbins: int32",
    "out: dtype",
    "dtype: type = int32",
    T=dtypes.REALS,
    dtype=INDICES,
)
class HistogramFixedWidth:
    differentiable = False

    def shape(values: Tensor, value_range: Tensor, nbins: Tensor) -> InferredShape:
        vector(value_range, "value_range", 2)
        count = scalar(nbins, "nbins")
        if count is not None and count <= 0:
            raise ValueError(f"Requires nbins > 0: {count}")
        return [count]

    def kernel(values: Array, value_range: Array, nbins: Array, *, dtype: DType) -> Array:
        low, high = value_range.astype(np.float64)
        if not low < high:
            raise ValueError(f"value_range must be increasing, but it is {value_range}")
        if np.isnan(values).any():
            raise ValueError("Histogram values must not contain NaN")
        bins = (values.astype(np.float64).ravel() - low) / ((high - low) / int(nbins))
        bins = np.clip(bins, 0, int(nbins) - 1).astype(np.int64)
        return np.bincount(bins, minlength=int(nbins)).astype(dtype.numpy)


@op("UnravelIndex", "indices: Tidx, dims: Tidx", "output: Tidx", "Tidx: type = int32", Tidx=INDICES)
class UnravelIndex:
    differentiable = False

    def shape(indices: Tensor, dims: Tensor) -> InferredShape:
        return dims.shape.with_rank(1) + indices.shape.with_rank_at_most(1)

    def kernel(indices: Array, dims: Array) -> Array:
        return np.array(np.unravel_index(indices, dims.tolist()), indices.dtype)
