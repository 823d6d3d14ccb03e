"""Arithmetic, reductions and counts of sparse tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes, static
from thinflow.core.dtypes import FLOATS, INDICES, NUMBERS, REALS, DType
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.shapes import UNKNOWN, TensorShape, merge_dims, normalize_axis
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape, InferredShapes
from thinflow.ops.common import rows
from thinflow.ops.sparse import coordinates
from thinflow.ops.sparse.coordinates import (
    check_bounds,
    grouped,
    parts_shapes,
    reduce_groups,
    sizes,
)

_PAIR = (
    "a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64"
)
_OPERAND = "sp_indices: int64, sp_values: T, sp_shape: int64"
_COUNTABLE = INDICES | {dtypes.float32, dtypes.float64}


def _aligned(*pair: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The indices that either tensor has, the values of each there, and where both have one."""
    a_indices, a_values, a_shape, b_indices, b_values, b_shape = pair
    if a_shape.tolist() != b_shape.tolist():
        raise ValueError(f"The shapes must be equal, but are {a_shape} and {b_shape}")
    if found := coordinates.merged(a_indices, b_indices):
        indices, from_a, from_b = found
        zero = np.zeros(1, a_values.dtype)
        a, b = np.append(zero, a_values).take(from_a), np.append(zero, b_values).take(from_b)
        return indices, a, b, (from_a > 0) & (from_b > 0)
    indices, groups = grouped(np.concatenate([a_indices, b_indices]))
    a = reduce_groups(np.add, a_values, groups[: len(a_values)], len(indices))
    b = reduce_groups(np.add, b_values, groups[len(a_values) :], len(indices))
    return indices, a, b, np.bincount(groups, minlength=len(indices)) > 1


def _pair_shapes(*pair: Tensor) -> InferredShapes:
    return parts_shapes(merge_dims(sizes(*pair[:3])[1], sizes(*pair[3:6])[1]))


@op(
    "SparseAdd",
    f"{_PAIR}, thresh: Treal",
    "sum_indices: int64, sum_values: T, sum_shape: int64",
    T=NUMBERS,
    Treal=REALS,
)
class SparseAdd:
    shape = _pair_shapes

    def kernel(*inputs: Array) -> Sequence[Array]:
        indices, a, b, shared = _aligned(*inputs[:6])
        total = a + b
        if not inputs[6] > 0 or (kept := ~(shared & (np.abs(total) < inputs[6]))).all():
            return indices, total, inputs[2]
        return indices.compress(kept, 0), total[kept], inputs[2]

    def gradient(node: Application, _: Tensor, upstream: Tensor, __: Tensor) -> Gradients:
        a, b = raw.SparseAddGrad(upstream, node.a_indices, node.b_indices, node.sum_indices)
        return None, a, None, None, b, None, None


@op(
    "SparseAddGrad",
    "backprop_val_grad: T, a_indices: int64, b_indices: int64, sum_indices: int64",
    "a_val_grad: T, b_val_grad: T",
    T=NUMBERS,
)
class SparseAddGrad:
    def shape(upstream: Tensor, a: Tensor, b: Tensor, indices: Tensor) -> InferredShapes:
        return a.shape.with_rank(2)[:1], b.shape.with_rank(2)[:1]

    def kernel(upstream: Array, a: Array, b: Array, indices: Array) -> Sequence[Array]:
        return [coordinates.values_at(indices, upstream, own) for own in (a, b)]


def _define_extreme(name: str, ufunc: np.ufunc) -> None:
    def kernel(*pair: Array) -> Sequence[Array]:
        indices, a, b, _ = _aligned(*pair)
        return indices, ufunc(a, b)

    outputs = "output_indices: int64, output_values: T"
    rules = {"kernel": kernel, "shape": lambda *pair: _pair_shapes(*pair)[:2]}
    define_op(name, _PAIR, outputs, "", {"T": REALS}, differentiable=False, **rules)


_define_extreme("SparseSparseMaximum", np.maximum)
_define_extreme("SparseSparseMinimum", np.minimum)


@op(
    "SparseTensorDenseAdd",
    "a_indices: Tindices, a_values: T, a_shape: Tindices, b: T",
    "output: T",
    T=NUMBERS,
    Tindices=INDICES,
)
class SparseTensorDenseAdd:
    def shape(indices: Tensor, values: Tensor, shape: Tensor, b: Tensor) -> InferredShape:
        sizes(indices, values, shape)
        return b.shape.merge_with(coordinates.known_sizes(shape))

    def kernel(indices: Array, values: Array, shape: Array, b: Array) -> Array:
        check_bounds(indices, shape)
        total = b.copy()
        np.add.at(total.reshape(-1), coordinates.flat_positions(indices, shape), values)
        return total

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return None, raw.GatherNd(upstream, node.a_indices), None, upstream


def _broadcast_at(indices: np.ndarray, shape: np.ndarray, dense: np.ndarray) -> np.ndarray:
    check_bounds(indices, shape)
    if dense.ndim > len(shape) or np.broadcast_shapes(dense.shape, shape) != tuple(shape):
        raise ValueError(
            f"Only the dense operand is broadcast, and {list(dense.shape)} does not broadcast to "
            f"{shape.tolist()}"
        )
    own = np.minimum(indices[:, len(shape) - dense.ndim :], np.array(dense.shape, np.int64) - 1)
    return dense.reshape(-1)[coordinates.flat_positions(own, dense.shape)]


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.kind not in "iu":
        return x / y
    if not y.all():
        raise ValueError("Integer division by zero")
    return (x - np.fmod(x, y)) // y


def _define_with_dense(
    name: str, function: Callable[..., Any], partials: Callable[..., Any]
) -> None:
    """`partials(upstream, x, y)` gives the gradients of the entries that met."""

    def shape(indices: Tensor, values: Tensor, dense_shape: Tensor, dense: Tensor) -> InferredShape:
        return [sizes(indices, values, dense_shape)[0]]

    def kernel(indices: Array, values: Array, dense_shape: Array, dense: Array) -> Array:
        return function(values, _broadcast_at(indices, dense_shape, dense))

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        own_shape = raw.Shape(node.dense, out_type=dtypes.int64)
        ones = raw.Fill([raw.Size(node.sp_shape) - raw.Size(own_shape)], np.int64(1))
        full_shape = raw.ConcatV2([ones, own_shape], 0)
        places = raw.Minimum(node.sp_indices, full_shape - 1)
        met = raw.GatherNd(raw.Reshape(node.dense, full_shape), places)
        of_values, of_met = partials(upstream, node.sp_values, met)
        of_dense = raw.Reshape(raw.ScatterNd(places, of_met, full_shape), own_shape)
        return None, of_values, None, of_dense

    rules = {"shape": shape, "kernel": kernel, "gradient": gradient}
    define_op(name, f"{_OPERAND}, dense: T", "output: T", "", {"T": NUMBERS}, **rules)


_define_with_dense("SparseDenseCwiseAdd", np.add, lambda g, x, y: (g, g))
_define_with_dense("SparseDenseCwiseMul", np.multiply, lambda g, x, y: (g * y, g * x))
_define_with_dense("SparseDenseCwiseDiv", _divide, lambda g, x, y: (g / y, g * (-x / (y * y))))


def _reduced(
    shape: Array | TensorShape, axes: np.ndarray, keep_dims: bool
) -> tuple[list[int], list[Any]]:
    """The axes of the input that the result has, and its sizes along them."""
    gone = {normalize_axis(axis, len(shape)) for axis in axes.flat}
    kept = [axis for axis in range(len(shape)) if keep_dims or axis not in gone]
    return kept, [1 if axis in gone else shape[axis] for axis in kept]


def _sum_gradient(node: Application, upstream: Tensor) -> Gradients:
    shape, rank = node.input_shape, raw.Size(node.input_shape)
    axes = raw.Reshape(node.reduction_axes, [-1, 1]) % rank
    gone = raw.Any(raw.Equal(axes, raw.Range(0, rank, 1)), 0)
    kept_shape = raw.SelectV2(gone, np.int64(1), shape)
    places = raw.Minimum(node.input_indices, kept_shape - 1)
    return None, raw.GatherNd(raw.Reshape(upstream, kept_shape), places), None, None


def _define_reduction(
    name: str,
    ufunc: np.ufunc,
    allowed: frozenset[DType],
    gradient: Callable[..., Any] | None = None,
) -> None:
    def sparse_kernel(
        indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool
    ) -> Sequence[Array]:
        check_bounds(indices, shape)
        kept, listed = _reduced(shape, axes, keep_dims)
        new_shape = np.array(listed, np.int64)
        places, groups = grouped(np.minimum(indices[:, kept], new_shape - 1))
        return places, reduce_groups(ufunc, values, groups, len(places)), new_shape

    def dense_kernel(*inputs: Array, keep_dims: bool) -> Array:
        places, values, shape = sparse_kernel(*inputs, keep_dims=keep_dims)
        dense = np.zeros(shape, values.dtype)
        dense.reshape(-1)[coordinates.flat_positions(places, shape)] = values
        return dense

    def dense_shape(
        indices: Tensor, values: Tensor, shape: Tensor, axes: Tensor, *, keep_dims: bool
    ) -> TensorShape | list[int | None]:
        sizes(indices, values, shape)
        known, listed = coordinates.known_sizes(shape), static.constant_value(axes)
        return UNKNOWN if listed is None or not known else _reduced(known, listed, keep_dims)[1]

    def sparse_shape(*inputs: Tensor, keep_dims: bool) -> InferredShapes:
        shape = dense_shape(*inputs, keep_dims=keep_dims)
        return parts_shapes(None if shape is UNKNOWN else len(shape))

    inputs = "input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32"
    rest = "keep_dims: bool = False", {"T": allowed}
    define_op(
        name, inputs, "output: T", *rest, shape=dense_shape, kernel=dense_kernel, gradient=gradient
    )
    outputs = "output_indices: int64, output_values: T, output_shape: int64"
    define_op(f"{name}Sparse", inputs, outputs, *rest, shape=sparse_shape, kernel=sparse_kernel)


_define_reduction("SparseReduceSum", np.add, NUMBERS, _sum_gradient)
_define_reduction("SparseReduceMax", np.maximum, REALS)


@op("SparseSoftmax", _OPERAND, "output: T", T=FLOATS)
class SparseSoftmax:
    def shape(indices: Tensor, values: Tensor, shape: Tensor) -> InferredShape:
        count, rank = sizes(indices, values, shape)
        if rank is not None and rank < 2:
            raise ValueError(f"The rank must be at least 2, not {rank}")
        return [count]

    def kernel(indices: Array, values: Array, shape: Array) -> Array:
        distinct, groups = grouped(indices[:, :-1])
        powers = np.exp(values - reduce_groups(np.maximum, values, groups, len(distinct))[groups])
        return powers / reduce_groups(np.add, powers, groups, len(distinct))[groups]

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        indices, result = node.sp_indices, node.outputs[0]
        totals = raw.SparseReduceSum(indices, upstream * result, node.sp_shape, [-1])
        return None, (upstream - raw.GatherNd(totals, indices[:, :-1])) * result, None


def _tally(
    batch: np.ndarray, values: np.ndarray, limit: Array | float, weights: np.ndarray, binary: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct (batch index, value) pairs whose value is under the limit, and their counts."""
    if values.min(initial=0) < 0:
        raise ValueError(f"The values to count cannot be negative, but one is {values.min()}")
    if weights.size and weights.shape != values.shape:
        raise ValueError(f"The weights have the shape {weights.shape}, the values {values.shape}")
    values = values.ravel()
    kept = values < limit
    bits = int(values.max(initial=0)).bit_length()
    if (binary or not weights.size) and int(batch.max(initial=0)) << bits < 2**62:
        # A pair fits in one number, and only weights would need the order that sorts those.
        keys = batch[:, 0] << bits | values if batch.shape[1] else values
        keys = coordinates.sorted_keys(keys if kept.all() else keys[kept])
        (starts,) = coordinates.starts_of_runs(keys).nonzero()
        places, keys = np.empty((len(starts), batch.shape[1] + 1), np.int64), keys[starts]
        places[:, 0], places[:, -1] = keys >> bits, keys & np.int64((1 << bits) - 1)
        counts = np.ones(len(starts)) if binary else np.diff(starts, append=np.count_nonzero(kept))
        return places, counts.astype(weights.dtype, copy=False)
    places, groups = grouped(np.column_stack([batch, values.astype(np.int64)])[kept])
    if binary:
        return places, np.ones(len(places), weights.dtype)
    amounts = weights.ravel()[kept] if weights.size else np.ones(len(groups), weights.dtype)
    return places, reduce_groups(np.add, amounts, groups, len(places))


def _dense_rows(values: Array) -> tuple[Any, ...]:
    if values.ndim not in (1, 2):
        raise ValueError(f"The values to count must have rank 1 or 2, not {values.ndim}")
    return (
        np.indices(values.shape).reshape(values.ndim, values.size).T[:, :-1],
        values,
        values.shape[:-1],
    )


def _sparse_rows(indices: Array, values: Array, shape: Array) -> tuple[Any, ...]:
    if len(shape) not in (1, 2):
        raise ValueError(f"The values to count must have rank 1 or 2, not {len(shape)}")
    check_bounds(indices, shape)
    return indices[:, :-1], values, shape[:-1]


def _ragged_rows(splits: Array, values: Array) -> tuple[Any, ...]:
    return (
        rows.row_ids(rows.checked_lengths(splits, values.size))[:, None],
        values,
        [len(splits) - 1],
    )


def _define_counts(
    layout: str, inputs: str, rows_of: Callable[..., Any], rank_of: Callable[..., Any]
) -> None:
    """`rows_of` gives the batch index of each value, the values, and the batch's shape."""

    def sparse_kernel(
        *arrays: Array, minlength: int, maxlength: int, binary_output: bool
    ) -> Sequence[Array]:
        batch, values, batch_shape = rows_of(*arrays[:-1])
        limit = maxlength if maxlength >= 0 else math.inf
        places, counts = _tally(batch, values, limit, arrays[-1], binary_output)
        size = maxlength if maxlength >= 0 else max(values.max(initial=-1) + 1, minlength)
        return places, counts, np.array([*batch_shape, size], np.int64)

    def dense_kernel(*arrays: Array, binary_output: bool) -> Array:
        batch, values, batch_shape = rows_of(*arrays[:-2])
        size, weights = int(arrays[-2]), arrays[-1]
        if not weights.size and size > 0 and values.min(initial=0) >= 0:
            coordinates.check_bounds(batch, batch_shape)
            bins = coordinates.flat_positions(batch, batch_shape) * size + values.ravel()
            counts = np.bincount(
                bins[values.ravel() < size], minlength=math.prod(batch_shape) * size
            )
            return (
                (counts > 0 if binary_output else counts)
                .astype(weights.dtype)
                .reshape(*batch_shape, size)
            )
        places, counts = _tally(batch, values, arrays[-2], arrays[-1], binary_output)
        dense = np.zeros([*batch_shape, arrays[-2]], counts.dtype)
        dense[tuple(places.T)] = counts
        return dense

    def dense_shape(*tensors: Tensor) -> InferredShape:
        tensors[-2].shape.assert_has_rank(0)
        rank = rank_of(*tensors)
        return rank and [*[None] * (rank - 1), static.constant_value(tensors[-2])]

    define_op(
        f"{layout}CountSparseOutput",
        f"{inputs.format('T')}, weights: output_type",
        "output_indices: int64, output_values: output_type, output_dense_shape: int64",
        "minlength: int = -1, maxlength: int = -1, binary_output: bool",
        {"T": INDICES, "output_type": _COUNTABLE},
        shape=lambda *tensors: parts_shapes(rank_of(*tensors)),
        kernel=sparse_kernel,
        differentiable=False,
    )
    if layout != "Dense":
        define_op(
            f"{layout}Bincount",
            f"{inputs.format('Tidx')}, size: Tidx, weights: T",
            "output: T",
            "binary_output: bool = False",
            {"Tidx": INDICES, "T": _COUNTABLE},
            shape=dense_shape,
            kernel=dense_kernel,
            differentiable=False,
        )


_define_counts("Dense", "values: {}", _dense_rows, lambda values, *_: values.ndim)
_define_counts("Ragged", "splits: int64, values: {}", _ragged_rows, lambda *_: 2)
_define_counts(
    "Sparse",
    "indices: int64, values: {}, dense_shape: int64",
    _sparse_rows,
    lambda *tensors: sizes(*tensors[:3])[1],
)
