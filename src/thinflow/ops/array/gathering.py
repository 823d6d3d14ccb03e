"""Ops that pick slices by index. An index out of range is an error, also in compiled code."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES
from thinflow.core.graph import Application
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.registry import op, raw
from thinflow.core.shapes import UNKNOWN, TensorShape, normalize_axis, unknown_shape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.array.creation import full, zero_of
from thinflow.ops.common import axes as free
from thinflow.ops.common.sizes import scalar
from thinflow.ops.functions import array

POLICY = "bad_indices_policy: string = ''"
_GATHER_INDICES = INDICES | {dtypes.int16}


def _place(flat_position: Any, shape: Sequence[Dim]) -> str:
    place = ",".join(map(str, np.unravel_index(flat_position, shape)))
    return f"indices[{place}]" if shape else "indices"


def require_rows(indices: np.ndarray, limit: int) -> None:
    """Checks indices in a kernel."""
    if indices.size and (indices.min() < 0 or indices.max() >= limit):
        bad = np.flatnonzero((indices < 0) | (indices >= limit))[0]
        raise ValueError(
            f"{_place(bad, indices.shape)} = {indices.flat[bad]} is not in [0, {limit})"
        )


def check_rows(indices: Value, limit: Dim) -> Value:
    """Checks indices in a lowering, and gives them back in a dtype that holds `limit`."""
    indices = prim.among(indices, limit)
    inside = (indices >= 0) & (indices < prim.constant(limit, indices.dtype))
    prim.check(inside, f"indices has {{}}, which is not in [0, {limit})", indices)
    return indices


def ignores_bad_indices(policy: str) -> bool:
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise ValueError(f"bad_indices_policy must be DEFAULT, ERROR or IGNORE, not {policy!r}")
    return policy == "IGNORE"


def flat_rows(indices: np.ndarray, shape: Sequence[int], policy: str) -> np.ndarray:
    """Index vectors as row numbers, once the axes they span are one; -1 for an ignored one."""
    sizes = shape[: indices.shape[-1]]
    vectors = indices.reshape(math.prod(indices.shape[:-1]), len(sizes)).astype(np.int64)
    rows, inside = np.zeros(len(vectors), np.int64), np.ones(len(vectors), np.bool_)
    for index, size in zip(vectors.T, sizes, strict=True):
        inside &= index.view(np.uint64) < size
        rows *= size
        rows += index
    if not ignores_bad_indices(policy) and not inside.all():
        bad = inside.argmin()
        raise ValueError(
            f"{_place(bad, indices.shape[:-1])} = {vectors[bad].tolist()} does not index into "
            f"shape {list(shape)}"
        )
    return np.where(inside, rows, -1) if ignores_bad_indices(policy) else rows


def lower_flat_rows(indices: Value, shape: Sequence[Dim], policy: str) -> Value:
    """`flat_rows` in a lowering."""
    count, depth = math.prod(indices.shape[:-1]), int(indices.shape[-1])
    vectors = prim.reshape(prim.convert(indices, dtypes.int64), (count, depth))
    rows, inside = prim.full([count], 0, dtypes.int64), prim.full([count], True, dtypes.bool)
    for axis in range(depth):
        index = prim.reshape(prim.slice_axis(vectors, 1, axis, 1), [count])
        size = prim.constant(shape[axis], dtypes.int64)
        fits = (index >= 0) & (index < size)
        if not ignores_bad_indices(policy):
            message = f"indices has {{}} for axis {axis}, so does not index into shape {[*shape]}"
            prim.check(fits, message, index)
        rows, inside = rows * size + index, inside & fits
    return prim.select(inside, rows, -1) if ignores_bad_indices(policy) else rows


def _axes(axis: int, batch_dims: int, rank: int, indices_rank: int) -> tuple[int, int]:
    if not -indices_rank <= batch_dims <= indices_rank:
        raise ValueError(f"batch_dims = {batch_dims} is beyond the rank {indices_rank} of indices")
    axis = normalize_axis(axis, rank)
    batch_dims += indices_rank if batch_dims < 0 else 0
    if batch_dims > axis:
        raise ValueError(f"batch_dims = {batch_dims} must not be greater than axis = {axis}")
    return axis, batch_dims


def gathered_shape(
    params: TensorShape, indices: TensorShape, axis: Any, batch_dims: int
) -> TensorShape:
    params.with_rank_at_least(1)
    if not params or not indices:
        return UNKNOWN
    if axis is None:
        kept = len(indices) - batch_dims if batch_dims >= 0 else -batch_dims
        return unknown_shape(len(params) - 1 + kept)
    axis, batch = _axes(axis, batch_dims, len(params), len(indices))
    leading = params[:batch].merge_with(indices[:batch])
    return leading + params[batch:axis] + indices[batch:] + params[axis + 1 :]


def _volumes(params: Sequence[Dim], indices: Sequence[Dim], axis: int, batch: int) -> list[Any]:
    """Every gather is one of `[batch, outer, rows, inner]` by `[batch, picks]`."""
    parts = params[:batch], params[batch:axis], params[axis + 1 :], indices[batch:]
    return [math.prod(part) for part in parts]


def gather_array(params: Array, indices: Array, axis: int, batch_dims: int) -> np.ndarray:
    axis, batch = _axes(axis, batch_dims, params.ndim, indices.ndim)
    shape = params.shape[:axis] + indices.shape[batch:] + params.shape[axis + 1 :]
    if params.shape[:batch] != indices.shape[:batch]:
        raise ValueError("params and indices must have the same batch dimensions")
    if 0 in shape:
        return np.empty(shape, params.dtype)
    require_rows(indices, params.shape[axis])
    if not batch:
        return params.take(indices.ravel(), axis).reshape(shape)
    count, outer, inner, picks = _volumes(params.shape, indices.shape, axis, batch)
    blocks = params.reshape(count, outer, -1, inner)
    grid = np.arange(count)[:, None, None], np.arange(outer)[:, None]
    return blocks[(*grid, indices.reshape(count, 1, picks))].reshape(shape)


def lower_gather(params: Value, indices: Value, axis: int, batch_dims: int) -> Value:
    axis, batch = _axes(axis, batch_dims, params.ndim, indices.ndim)
    rows = params.shape[axis]
    if params.shape[:batch] != indices.shape[:batch]:
        raise ValueError("params and indices must have the same batch dimensions")
    count, outer, inner, picks = _volumes(params.shape, indices.shape, axis, batch)
    if count * outer * inner != 0:
        indices = check_rows(indices, rows)
    if not batch:
        return prim.take(params, indices, axis)
    firsts = prim.iota([count * outer], 0, dtypes.int64) * prim.constant(rows, dtypes.int64)
    offsets = prim.reshape(prim.convert(indices, dtypes.int64), (count, 1, picks))
    flat = prim.reshape(params, (count * outer * rows, inner))
    taken = prim.take(flat, prim.reshape(firsts, (count, outer, 1)) + offsets)
    return prim.reshape(
        taken, params.shape[:axis] + indices.shape[batch:] + params.shape[axis + 1 :]
    )


def _volume(sizes: Tensor, start: Tensor | int, stop: Tensor | int | None) -> Tensor | int:
    """The product of some of a vector of sizes: an int if it is known."""
    part = sizes[start:stop]
    known = array.static_ints(part)
    return raw.Prod(part, array.as_indices(0)) if known is None else math.prod(known)


def gather_gradient(
    sizes: Tensor, indices: Tensor, axis: Tensor | int, batch_dims: int, upstream: Tensor
) -> IndexedSlices | Tensor:
    """The gradient of the gathered tensor, whose shape is the int32 vector `sizes`."""
    indices = indices if indices.dtype in INDICES else raw.Cast(indices, DstT=dtypes.int32)
    known, rank = array.static_ints(axis), sizes.shape[0]
    if type(known) is int and (known >= 0 or rank is not None):
        axis = known if known >= 0 else known + rank
    else:
        axis = array.reshape(raw.Cast(axis, DstT=dtypes.int32), []) % array.size(sizes)
    if type(axis) is int and axis == 0:
        if indices.shape.rank != 1:
            count = array.reshape(array.size(indices), [1])
            upstream = array.reshape(upstream, array.concat([count, sizes[1:]], 0))
            indices = array.reshape(indices, count)
        return IndexedSlices(upstream, indices, sizes)
    picked = array.shape(indices)
    batch = batch_dims if batch_dims >= 0 else batch_dims + array.rank(indices)
    count, outer = _volume(sizes, 0, batch), _volume(sizes, batch, axis)
    rows, inner = _volume(sizes, axis, axis + 1), _volume(sizes, axis + 1, None)
    picks = _volume(picked, batch, None)
    ids = array.reshape(indices, [count, picks])
    if batch_dims:
        firsts = raw.Cast(array.range(count) * rows, DstT=ids.dtype)
        ids += array.expand_dims(firsts, 1)
    slices = array.transpose(array.reshape(upstream, [count, outer, picks, inner]), [0, 2, 1, 3])
    summed = raw.UnsortedSegmentSum(slices, ids, array.as_indices(count * rows))
    summed = array.transpose(array.reshape(summed, [count, rows, outer, inner]), [0, 2, 1, 3])
    return array.reshape(summed, sizes)


@op(
    "GatherV2",
    "params: Tparams, indices: Tindices, axis: Taxis",
    "output: Tparams",
    "batch_dims: int = 0",
    Tindices=_GATHER_INDICES,
    Taxis=INDICES,
)
class GatherV2:
    rearranges = True
    kernel_checks_shapes = True
    compile_from = math.inf

    def shape(params: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int) -> InferredShape:
        return gathered_shape(params.shape, indices.shape, scalar(axis, "axis"), batch_dims)

    def free_axes(node: Application) -> free.FreeAxes:
        (axis,) = free.known(node.axis)
        return free.gathering(node, node.params.shape.rank, axis, node.batch_dims)

    def kernel(params: Array, indices: Array, axis: Array, *, batch_dims: int) -> Array:
        if axis.ndim:
            raise ValueError("axis must be a scalar")
        return gather_array(params, indices, axis.item(), batch_dims)

    def lower(params: Value, indices: Value, axis: Value, *, batch_dims: int) -> Value:
        return lower_gather(params, indices, prim.ints(axis), batch_dims)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        sizes = array.shape(node.params)
        return (
            gather_gradient(sizes, node.indices, node.axis, node.batch_dims, upstream),
            None,
            None,
        )


@op(
    "Gather",
    "params: Tparams, indices: Tindices",
    "output: Tparams",
    "validate_indices: bool = True",
    Tindices=INDICES,
)
class Gather:
    rearranges = True
    compile_from = math.inf

    def shape(params: Tensor, indices: Tensor) -> InferredShape:
        return gathered_shape(params.shape, indices.shape, 0, 0)

    def free_axes(node: Application) -> free.FreeAxes:
        return free.gathering(node, node.params.shape.rank, 0)

    def kernel(params: Array, indices: Array) -> Array:
        return gather_array(params, indices, 0, 0)

    def lower(params: Value, indices: Value) -> Value:
        return lower_gather(params, indices, 0, 0)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return gather_gradient(array.shape(node.params), node.indices, 0, 0, upstream), None


def gathered_nd_shape(params: TensorShape, indices: TensorShape) -> TensorShape:
    depth = indices.with_rank_at_least(1)[-1]
    if depth is None or not params.with_rank_at_least(1):
        return UNKNOWN
    if depth > len(params):
        raise ValueError(f"Index vectors of length {depth} are too long for shape {params}")
    return indices[:-1] + params[depth:]


def gather_nd_array(params: Array, indices: Array, policy: str = "") -> np.ndarray:
    depth = indices.shape[-1]
    rows, inner = flat_rows(indices, params.shape, policy), params.shape[depth:]
    flat = params.reshape(math.prod(params.shape[:depth]), *inner)
    if ignores_bad_indices(policy):
        flat = np.concatenate([flat, full([1, *inner], zero_of(flat.dtype))])
    return flat.take(rows, 0).reshape(indices.shape[:-1] + inner)


def lower_gather_nd(params: Value, indices: Value, policy: str = "") -> Value:
    depth = int(indices.shape[-1])
    rows, inner = lower_flat_rows(indices, params.shape, policy), params.shape[depth:]
    taken = prim.take(prim.reshape(params, (math.prod(params.shape[:depth]), *inner)), rows)
    if ignores_bad_indices(policy):
        taken = prim.select(prim.reshape(rows >= 0, rows.shape + (1,) * len(inner)), taken, 0)
    return prim.reshape(taken, indices.shape[:-1] + inner)


def gather_nd_gradient(
    sizes: Tensor, indices: Tensor, upstream: Tensor, policy: str = ""
) -> IndexedSlices | Tensor:
    if indices.shape.rank == 2 and indices.shape[-1] == 1 and not ignores_bad_indices(policy):
        return IndexedSlices(upstream, array.squeeze(indices, [1]), sizes)
    sizes = sizes if sizes.dtype is indices.dtype else raw.Cast(sizes, DstT=indices.dtype)
    return raw.ScatterNd(indices, upstream, sizes, bad_indices_policy=policy)


@op(
    "GatherNd",
    "params: Tparams, indices: Tindices",
    "output: Tparams",
    POLICY,
    Tindices=_GATHER_INDICES,
)
class GatherNd:
    moves_strings = True
    compile_from = math.inf
    free_axes = free.leading(1, but=1)

    def shape(params: Tensor, indices: Tensor) -> InferredShape:
        return gathered_nd_shape(params.shape, indices.shape)

    def kernel(params: Array, indices: Array, *, bad_indices_policy: str) -> Array:
        return gather_nd_array(params, indices, bad_indices_policy)

    def lower(params: Value, indices: Value, *, bad_indices_policy: str) -> Value:
        return lower_gather_nd(params, indices, bad_indices_policy)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        indices = node.indices
        indices = indices if indices.dtype in INDICES else raw.Cast(indices, DstT=dtypes.int32)
        sizes = array.shape(node.params, indices.dtype)
        return gather_nd_gradient(sizes, indices, upstream, node.bad_indices_policy), None
