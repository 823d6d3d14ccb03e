"""Ops that put slices into a tensor by index, or combine them with what is there."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.compiler.prim.repeats import scatter_rows
from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.shapes import TensorShape
from thinflow.core.static import constant_value_as_shape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.array.creation import full, zero_of
from thinflow.ops.array.gathering import POLICY, flat_rows, ignores_bad_indices, lower_flat_rows
from thinflow.ops.common.sizes import require_sizes, vector
from thinflow.ops.functions import array

_UFUNCS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Min": np.minimum,
    "Max": np.maximum,
}


def combine_rows(kind: str, target: np.ndarray, rows: np.ndarray, updates: np.ndarray) -> None:
    """Changes `target` in place. Rows may repeat, and take their updates in order."""
    if kind == "Update":
        target[rows] = updates
    elif kind == "Div" and target.dtype.kind in "iu":
        if not updates.all():
            raise ValueError("updates must not contain 0")
        # Division rounds toward zero, so the signs and the magnitudes go separately.
        touched, places = np.unique(rows, return_inverse=True)
        signs, sizes = np.sign(target[touched]), np.abs(target[touched])
        np.multiply.at(signs, places, np.sign(updates))
        np.floor_divide.at(sizes, places, np.abs(updates))
        target[touched] = signs * sizes
    elif target.ndim > 1 and len(np.unique(rows)) == rows.size:
        # `ufunc.at` goes element by element, which is slow for long rows.
        target[rows] = _UFUNCS[kind](target[rows], updates)
    else:
        _UFUNCS[kind].at(target, rows, updates)


def lower_combine(kind: str, target: Value, rows: Value, updates: Value) -> Value:
    """`combine_rows` in a lowering."""
    if kind == "Div":
        raise prim.NotLowerable("a scattered division")
    if kind == "Sub":
        kind, updates = "Add", -updates
    if kind == "Add" and target.dtype is dtypes.bool:
        kind = "Max"
    return scatter_rows("set" if kind == "Update" else kind.lower(), target, rows, updates)


def _as_vectors(indices: Any) -> Any:
    """A vector of indices is taken as a column of index vectors of length 1."""
    return (*indices, 1) if len(indices) == 1 else tuple(indices)


def check_scatter_nd(target: TensorShape, indices: TensorShape, updates: TensorShape) -> None:
    target.with_rank_at_least(1)
    if not indices.with_rank_at_least(1) or not target or not updates:
        return
    if indices.num_elements() == 0 and updates.num_elements() == 0:
        return
    *outer, depth = _as_vectors(indices)
    if depth is not None and (
        depth > len(target) or not updates.is_compatible_with(outer + target[depth:])
    ):
        raise ValueError(
            f"updates has shape {updates}, but indices of shape {indices} into shape {target} "
            "need updates of shape indices.shape[:-1] + shape[indices.shape[-1]:]"
        )


def scatter_nd_into(
    kind: str, target: Array, indices: Any, updates: Array, policy: str
) -> np.ndarray:
    """Changes the contiguous array `target` in place, once all indices have been checked."""
    if updates.size:
        indices = indices.reshape(_as_vectors(indices.shape))
        rows, inner = flat_rows(indices, target.shape, policy), target.shape[indices.shape[-1] :]
        updates = updates.reshape(len(rows), *inner)
        if ignores_bad_indices(policy):
            rows, updates = rows[rows >= 0], updates[rows >= 0]
        if len(rows):
            combine_rows(kind, target.reshape(-1, *inner), rows, updates)
    return target


def lower_scatter_nd(kind: str, target: Value, indices: Any, updates: Value, policy: str) -> Value:
    if updates.size == 0:
        return target
    indices = prim.reshape(indices, _as_vectors(indices.shape))
    depth = int(indices.shape[-1])
    rows, inner = lower_flat_rows(indices, target.shape, policy), target.shape[depth:]
    flat = prim.reshape(target, (math.prod(target.shape[:depth]), *inner))
    updates = prim.reshape(updates, rows.shape + inner)
    return prim.reshape(lower_combine(kind, flat, rows, updates), target.shape)


def _picked(node: Application, tensor: Tensor) -> Tensor:
    """The slices of `tensor` that a scatter touches, shaped like its updates."""
    indices = node.indices
    indices = array.expand_dims(indices, 1) if indices.shape.rank == 1 else indices
    return raw.GatherNd(tensor, indices, bad_indices_policy=node.bad_indices_policy)


@op(
    "ScatterNd",
    "indices: Tindices, updates: T, shape: Tindices",
    "output: T",
    POLICY,
    Tindices=INDICES | {dtypes.int16},
)
class ScatterNd:
    def shape(indices: Tensor, updates: Tensor, shape: Tensor) -> InferredShape:
        require_sizes(vector(shape, "shape"), "shape")
        check_scatter_nd(constant_value_as_shape(shape), indices.shape, updates.shape)
        return constant_value_as_shape(shape)

    def kernel(indices: Array, updates: Array, shape: Array, *, bad_indices_policy: str) -> Array:
        zeros = full(shape.tolist(), zero_of(updates.dtype))
        return scatter_nd_into("Add", zeros, indices, updates, bad_indices_policy)

    def lower(indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str) -> Value:
        zeros = prim.full(prim.ints(shape), 0, updates.dtype)
        return lower_scatter_nd("Add", zeros, indices, updates, bad_indices_policy)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return None, _picked(node, upstream), None


def _update_gradient(node: Application, upstream: Tensor) -> Gradients:
    zeros, policy = array.zeros_like(node.updates), node.bad_indices_policy
    kept = raw.TensorScatterUpdate(upstream, node.indices, zeros, bad_indices_policy=policy)
    return kept, None, _picked(node, upstream)


def _add_gradient(node: Application, upstream: Tensor) -> Gradients:
    return upstream, None, _picked(node, upstream)


def _sub_gradient(node: Application, upstream: Tensor) -> Gradients:
    return upstream, None, -_picked(node, upstream)


def _extreme_gradient(node: Application, upstream: Tensor) -> Gradients:
    """All the values that equal the result share its gradient evenly."""
    kept = raw.Cast(raw.Equal(node.tensor, node.output), DstT=upstream.dtype)
    taken = raw.Cast(raw.Equal(node.updates, _picked(node, node.output)), DstT=upstream.dtype)
    policy = node.bad_indices_policy
    share = upstream / raw.TensorScatterAdd(kept, node.indices, taken, bad_indices_policy=policy)
    return share * kept, None, _picked(node, share) * taken


def _tensor_scatter(
    name: str, kind: str, gradient: Callable[..., Any], first: str = "tensor"
) -> None:
    def shape(tensor: Tensor, indices: Tensor, updates: Tensor) -> InferredShape:
        check_scatter_nd(tensor.shape, indices.shape, updates.shape)
        return tensor.shape

    def kernel(tensor: Array, indices: Array, updates: Array, *, bad_indices_policy: str) -> Array:
        return scatter_nd_into(kind, tensor.copy(), indices, updates, bad_indices_policy)

    def lower(tensor: Value, indices: Value, updates: Value, *, bad_indices_policy: str) -> Value:
        return lower_scatter_nd(kind, tensor, indices, updates, bad_indices_policy)

    narrow = {dtypes.int16, dtypes.uint16} if kind == "Update" else set()
    inputs = f"{first}: T, indices: Tindices, updates: T"
    rules = {"shape": shape, "kernel": kernel, "lower": lower, "gradient": gradient}
    define_op(name, inputs, "output: T", POLICY, {"Tindices": INDICES | narrow}, **rules)


_tensor_scatter("TensorScatterUpdate", "Update", _update_gradient)
_tensor_scatter("TensorScatterAdd", "Add", _add_gradient)
_tensor_scatter("TensorScatterSub", "Sub", _sub_gradient)
_tensor_scatter("TensorScatterMin", "Min", _extreme_gradient)
_tensor_scatter("TensorScatterMax", "Max", _extreme_gradient)
_tensor_scatter("ScatterNdNonAliasingAdd", "Add", _add_gradient, first="input")
