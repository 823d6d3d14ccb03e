"""Ops that combine elements along axes: reductions, positions of extremes, and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.evaluate import identity_of
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import BOOL, FLOATS, INDICES, INTEGERS, NUMBERS, REALS, DType, as_dtype
from thinflow.core.graph import Application
from thinflow.core.opdef import COMPILE_FROM
from thinflow.core.registry import Op, define_op, raw
from thinflow.core.shapes import normalize_axis, unknown_shape
from thinflow.core.static import constant_value
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.types import Array, InferredShape
from thinflow.ops.common import axes as free
from thinflow.ops.common import compiled
from thinflow.ops.common.elementwise import SLOW_KERNEL, conj, is_half
from thinflow.ops.common.sizes import replaced, scalar
from thinflow.ops.functions import array


def _distinct(axes: Array, rank: int) -> list[int]:
    chosen = [normalize_axis(axis, rank) for axis in np.ravel(axes).tolist()]
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"The axes to reduce must be distinct, but they are {chosen}")
    return chosen


def _reduced_shape(input: Tensor, reduction_indices: Tensor, *, keep_dims: bool) -> InferredShape:
    shape, axes = input.shape, constant_value(reduction_indices)
    if not shape:
        return None
    if axes is None:
        count = reduction_indices.shape.num_elements()
        if keep_dims:
            return unknown_shape(len(shape))
        return None if count is None or count > len(shape) else unknown_shape(len(shape) - count)
    chosen = _distinct(axes, len(shape))
    if keep_dims:
        return [1 if axis in chosen else size for axis, size in enumerate(shape)]
    return [size for axis, size in enumerate(shape) if axis not in chosen]


def _reduction(
    name: str,
    types: frozenset[DType],
    reduce: Callable[..., Any],
    lower_with: Callable[..., Any],
    gradient: Callable[..., Any] | None = None,
) -> None:
    """`reduce` takes an array and `lower_with` a value, and then the axes and `keep_dims`."""

    def kernel(input: Array, reduction_indices: Array, *, keep_dims: bool) -> Array:
        axes = tuple(reduction_indices.ravel().tolist())
        if is_half(input):
            return reduce(input.astype(np.float32), axes, keep_dims).astype(input.dtype)
        return reduce(input, axes, keep_dims)

    def lower(input: Value, reduction_indices: Value, *, keep_dims: bool) -> Value:
        axes = _distinct(prim.static(reduction_indices), input.ndim)
        return prim.convert(lower_with(prim.widen(input), axes, keep_dims), input.dtype)

    kind = "bool" if types is BOOL else "T"
    define_op(
        name,
        f"input: {kind}, reduction_indices: Tidx",
        f"output: {kind}",
        "keep_dims: bool = False, Tidx: type = int32",
        {"T": types, "Tidx": INDICES},
        shape=_reduced_shape,
        free_axes=free.reducing,
        kernel=kernel,
        lower=lower,
        gradient=gradient and (lambda node, upstream: (gradient(node, upstream), None)),
        differentiable=gradient is not None,
        kernel_checks_shapes=True,
    )


def _is_reduced(node: Application) -> Tensor:
    """For each axis of the input, whether it is reduced."""
    rank = array.rank(node.input)
    axes = raw.Cast(array.reshape(node.reduction_indices, [-1, 1]), DstT=dtypes.int32)
    return raw.Any(raw.Equal(array.range(rank), axes % raw.Maximum(rank, 1)), 0)


def _static_axes(node: Application) -> list[int] | None:
    axes, rank = constant_value(node.reduction_indices), node.input.shape.rank
    return None if axes is None or rank is None else sorted(_distinct(axes, rank))


def _aligned(node: Application, reduced: Tensor) -> Tensor:
    """Something shaped like the output, made to broadcast against the input."""
    if node.keep_dims or reduced.shape.rank == 0:
        return reduced
    axes = _static_axes(node)
    if axes is not None and axes == list(range(len(axes))):
        return reduced
    if axes is None:
        return raw.Reshape(reduced, raw.SelectV2(_is_reduced(node), 1, array.shape_of(node.input)))
    for axis in axes:
        reduced = array.expand_dims(reduced, axis)
    return reduced


def _spread(node: Application, upstream: Tensor) -> Tensor:
    return raw.BroadcastTo(_aligned(node, upstream), array.shape_of(node.input))


def _mean_gradient(node: Application, upstream: Tensor) -> Tensor:
    shape = node.input.shape
    if node.output.shape.rank == 0 and (count := shape.num_elements()) is not None:
        return _spread(node, upstream / count)
    axes = _static_axes(node)
    if axes is not None and None not in (sizes := [shape[axis] for axis in axes]):
        return _spread(node, upstream / math.prod(sizes))
    count = raw.Prod(raw.SelectV2(_is_reduced(node), array.shape_of(node.input), 1), 0)
    return _spread(node, upstream / raw.Cast(count, DstT=upstream.dtype))


def _extreme_gradient(node: Application, upstream: Tensor) -> Tensor:
    """Equal extremes share the gradient."""
    chosen = raw.Cast(raw.Equal(_aligned(node, node.output), node.input), DstT=upstream.dtype)
    count = raw.Sum(chosen, node.reduction_indices, keep_dims=True)
    return chosen * (_aligned(node, upstream) / count)


def _product_gradient(node: Application, upstream: Tensor) -> Tensor:
    """The product of the others comes from running products, as dividing would fail at zeros."""
    x, axes = node.input, _static_axes(node)
    if axes is not None and len(axes) == 1:
        return _aligned(node, upstream) * conj(_product_of_others(x, axes[0]))
    if axes is None:
        reduced = _is_reduced(node)
        both = array.concat([raw.Where(reduced), raw.Where(~reduced)], 0)
        order = raw.Cast(array.reshape(both, [-1]), DstT=dtypes.int32)
    else:
        order = array.as_indices(axes + [a for a in range(len(x.shape)) if a not in axes])
    moved = raw.Transpose(x, order)
    count = array.size(node.output)
    table = array.reshape(moved, [array.size(x) // raw.Maximum(count, 1), count])
    others = raw.Reshape(_product_of_others(table, 0), array.shape_of(moved))
    return _aligned(node, upstream) * conj(raw.Transpose(others, raw.InvertPermutation(order)))


def _product_of_others(x: Tensor, axis: int) -> Tensor:
    before = raw.Cumprod(x, axis, exclusive=True)
    return before * raw.Cumprod(x, axis, exclusive=True, reverse=True)


# NumPy adds pairwise only along the innermost axis. Past this many terms the others lose digits.
_LONG_SUM = 4096


def _lower_middle_sum(x: Value) -> list[Value]:
    return [prim.reduce("sum", x, [1])]


def _complex_sum(x: Array, axis: int) -> Array | None:
    """Compiled code sums the real and imaginary parts side by side, if they fill its vectors."""
    length, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    folds = 16 if inner < 8 else 1
    if length % folds or length < 8 * folds or not x.flags.c_contiguous:
        return None
    parts = x.view(x.real.dtype).reshape(-1, length // folds, 2 * folds * inner)
    found = compiled.run(_lower_middle_sum, [parts], [dtypes.as_dtype(parts.dtype)])
    if found is None:
        return None
    sums = np.ascontiguousarray(found[0]).view(x.dtype).reshape(-1, folds, inner).sum(1)
    return sums.reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :])


def _sum(x: Array, axes: Sequence[int], keep: bool) -> Array:
    if x.size >= COMPILE_FROM and x.dtype.kind == "c" and len(axes) == 1:
        sums = _complex_sum(x, axes[0] % x.ndim)
        if sums is not None:
            return sums if keep else sums.squeeze(axes[0])
    if x.size > _LONG_SUM and x.dtype == np.float32 and x.ndim > 1:
        outer = [x.shape[axis] for axis in axes if axis not in (-1, x.ndim - 1)]
        if math.prod(outer) > _LONG_SUM or not x.flags.c_contiguous:
            return np.add.reduce(x, axes, np.float64, None, keep).astype(np.float32)  # type: ignore[call-overload]
    return np.add.reduce(x, axes, x.dtype, None, keep)  # type: ignore[call-overload]


def _mean(x: Array, axes: Sequence[int], keep: bool) -> Array:
    if x.dtype.kind not in "iu":
        return _sum(x, axes, keep) / math.prod([x.shape[axis] for axis in axes])
    total = np.add.reduce(x, axes, keepdims=keep)  # type: ignore[call-overload]
    count = total.dtype.type(max(math.prod([x.shape[axis] for axis in axes]), 1))
    return ((total - np.fmod(total, count)) // count).astype(x.dtype)


def _lower_mean(x: Value, axes: Sequence[int], keep: bool) -> Value:
    if x.dtype in INTEGERS:
        x = prim.convert(x, dtypes.uint64 if x.dtype.is_unsigned else dtypes.int64)
    count = prim.constant(math.prod(x.shape[axis] for axis in axes), x.dtype)
    return prim.reduce("sum", x, axes, keep) / count


def _extreme(kind: str, ufunc: Any) -> Callable[..., Any]:
    def reduce(x: Any, axes: Sequence[Dim], keep: bool) -> Any:
        if x.size:
            return ufunc.reduce(x, axes, None, None, keep)
        return ufunc.reduce(x, axes, keepdims=keep, initial=identity_of(kind, as_dtype(x.dtype)))

    return reduce


def _norm(x: Array, axes: Sequence[int], keep: bool) -> Array:
    return np.sqrt(_sum(x * x.conj(), axes, keep)).astype(x.dtype)


def _lower_norm(x: Value, axes: Sequence[int], keep: bool) -> Value:
    total = prim.reduce("sum", x * x, axes, keep)
    return prim.sqrt(prim.convert(total, dtypes.float64) if x.dtype in INTEGERS else total)


def _with(ufunc: Any) -> Callable[..., Any]:
    return lambda x, axes, keep: ufunc.reduce(x, axes, x.dtype, None, keep)


def _by(kind: str) -> Callable[..., Any]:
    return lambda x, axes, keep: prim.reduce(kind, x, axes, keep)


_reduction("Sum", NUMBERS, _sum, _by("sum"), _spread)
_reduction("Mean", NUMBERS, _mean, _lower_mean, _mean_gradient)
_reduction("Prod", NUMBERS, _with(np.multiply), _by("prod"), _product_gradient)
_reduction("Max", REALS, _extreme("max", np.maximum), _by("max"), _extreme_gradient)
_reduction("Min", REALS, _extreme("min", np.minimum), _by("min"), _extreme_gradient)
_reduction("All", BOOL, _with(np.logical_and), _by("all"))
_reduction("Any", BOOL, _with(np.logical_or), _by("any"))
_reduction(
    "EuclideanNorm",
    NUMBERS,
    _norm,
    _lower_norm,
    lambda node, upstream: node.input * _aligned(node, raw.DivNoNan(upstream, node.output)),
)


def _position(name: str, kind: str, find: Any) -> None:
    """The first position of the largest or smallest element. NaN is never chosen over a number."""

    def shape(input: Tensor, dimension: Tensor) -> InferredShape:
        axis, sizes = scalar(dimension, "dimension"), input.shape
        if axis is None or not sizes:
            return unknown_shape(sizes.rank and sizes.rank - 1)
        axis = normalize_axis(axis, len(sizes))
        if sizes[axis] == 0 and type(input) is EagerTensor:
            raise ValueError(f"Reduction axis {axis} is empty in shape {sizes}")
        return replaced(sizes, axis)

    def kernel(input: Array, dimension: Array, *, T: DType, output_type: DType) -> Array:
        if T.is_floating and np.isnan(input).any():
            input = np.where(np.isnan(input), T.numpy.type(identity_of(kind, T)), input)
        return find(input, dimension.item()).astype(output_type.numpy)

    def lower(input: Value, dimension: Value, *, output_type: DType) -> Value:
        axis = normalize_axis(prim.ints(dimension), input.ndim)
        if input.shape[axis] == 0:
            raise ValueError(f"Reduction axis {axis} is empty in shape {list(input.shape)}")
        x = prim.convert(input, dtypes.int32) if input.dtype.is_bool else prim.widen(input)
        if x.dtype.is_floating:
            x = prim.select(prim.is_nan(x), identity_of(kind, x.dtype), x)
        best = prim.eq(x, prim.reduce(kind, x, [axis], keepdims=True))
        counted = prim.position_dtype(x.shape[axis])
        places = prim.select(best, prim.iota(x.shape, axis, counted), counted.max)
        return prim.convert(prim.reduce("min", places, [axis]), output_type)

    define_op(
        name,
        "input: T, dimension: Tidx",
        "output: output_type",
        "Tidx: type = int32, output_type: type = int64",
        {
            "T": REALS | BOOL,
            "Tidx": INDICES | {dtypes.int16},
            "output_type": INDICES | {dtypes.int16, dtypes.uint16},
        },
        free_axes=free.reducing,
        shape=shape,
        kernel=kernel,
        lower=lower,
        differentiable=False,
    )


_position("ArgMax", "max", np.argmax)
_position("ArgMin", "min", np.argmin)


def _running(
    name: str, types: frozenset[DType], ufunc: Any, kind: str | None, gradient: Callable[..., Any]
) -> None:
    def shape(x: Tensor, axis: Tensor) -> InferredShape:
        known = scalar(axis, "axis")
        if known is not None and x.shape:
            normalize_axis(known, len(x.shape))
        return x.shape

    def kernel(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
        rows = np.moveaxis(x.astype(np.float32) if is_half(x) else x, axis.item(), 0)
        step = -1 if reverse else 1
        totals = ufunc.accumulate(rows[::step], 0, rows.dtype)
        if exclusive:
            totals = np.concatenate([np.full_like(totals[:1], ufunc.identity), totals[:-1]])
        return np.moveaxis(totals[::step], 0, axis.item()).astype(x.dtype, copy=False)

    def lower(x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
        along = normalize_axis(prim.ints(axis), x.ndim)
        flipped = [along] * reverse
        x = prim.reverse(x, flipped)
        if exclusive:
            shift = [(1, -1) if each == along else (0, 0) for each in range(x.ndim)]
            x = prim.pad(x, shift, ufunc.identity)
        if kind:
            return prim.reverse(prim.scan(kind, x, along), flipped)
        from thinflow.compiler.algorithms import running

        return prim.reverse(running.log_sum_exp(x, along), flipped)

    define_op(
        name,
        "x: T, axis: Tidx",
        "out: T",
        "exclusive: bool = False, reverse: bool = False, Tidx: type = int32",
        {"T": types, "Tidx": INDICES},
        shape=shape,
        kernel=kernel,
        lower=lower,
        compile_from=COMPILE_FROM if kind else SLOW_KERNEL["compile_from"],
        free_axes=free.along(1),
        gradient=lambda node, upstream: (gradient(node, upstream), None),
    )


def _backward(node: Application, op: Op, x: Tensor) -> Tensor:
    return op(x, node.axis, exclusive=node.exclusive, reverse=not node.reverse)


def _running_product_gradient(node: Application, upstream: Tensor) -> Tensor:
    """Dividing by the element fails at zeros. Of those only the first along the axis matters."""
    x, flags = node.x, {"exclusive": node.exclusive, "reverse": node.reverse}
    zero = raw.Equal(x, 0)
    count = raw.Cumsum(raw.Cast(zero, DstT=dtypes.int32), node.axis, reverse=node.reverse)
    first = zero & raw.Equal(count, 1)
    without = raw.Cumprod(raw.SelectV2(first, 1, x), node.axis, **flags)
    at_zero = _backward(node, raw.Cumsum, conj(without) * upstream)
    elsewhere = raw.DivNoNan(_backward(node, raw.Cumsum, conj(node.out) * upstream), conj(x))
    return raw.SelectV2(first, at_zero, elsewhere)


def _running_logsumexp_gradient(node: Application, upstream: Tensor) -> Tensor:
    def part(weights: Tensor) -> Any:
        # Logarithms need one sign, so the two signs of the upstream are summed apart.
        positive = weights > 0
        logs = raw.Log(raw.SelectV2(positive, weights, 1)) - node.out
        logs = raw.SelectV2(positive, logs, float(upstream.dtype.min))
        return raw.Exp(_backward(node, raw.CumulativeLogsumexp, logs) + node.x)

    return part(upstream) - part(-upstream)


_running("Cumsum", NUMBERS, np.add, "sum", lambda node, g: _backward(node, raw.Cumsum, g))
_running("Cumprod", NUMBERS, np.multiply, "prod", _running_product_gradient)
_running("CumulativeLogsumexp", FLOATS, np.logaddexp, None, _running_logsumexp_gradient)
