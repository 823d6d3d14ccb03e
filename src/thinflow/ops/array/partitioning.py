"""Ops that deal the slices of a tensor into several, and that weave such parts together."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.algorithms import finding
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import NotLowerable, Value
from thinflow.core.dtypes import as_dtype
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.shapes import UNKNOWN, TensorShape
from thinflow.core.static import constant_value
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape, InferredShapes
from thinflow.ops.array.creation import full, zero_of
from thinflow.ops.common import compiled
from thinflow.ops.functions import array

_COMPILE_STITCH_FROM = 1 << 16


def _slice_shape(data: Tensor, indices: Tensor) -> TensorShape:
    """What is left of the data's shape after that of its indices."""
    if not data.shape or not indices.shape:
        return UNKNOWN
    count = len(indices.shape)
    if not data.shape[:count].is_compatible_with(indices.shape):
        raise ValueError(f"The data's shape {data.shape} must start with {indices.shape}")
    return data.shape[count:]


@op("DynamicPartition", "data: T, partitions: int32", "outputs: num_partitions*T")
class DynamicPartition:
    def shape(data: Tensor, partitions: Tensor, *, num_partitions: int) -> InferredShapes:
        if num_partitions < 1:
            raise ValueError(f"num_partitions must be positive, but is {num_partitions}")
        return [[None] + _slice_shape(data, partitions)] * num_partitions

    def kernel(data: Array, partitions: Array, *, num_partitions: int) -> Sequence[Array]:
        bad = partitions[(partitions < 0) | (partitions >= num_partitions)]
        if bad.size:
            raise ValueError(f"partitions has {bad[0]}, which is not in [0, {num_partitions})")
        return [data[np.asarray(partitions == part)] for part in range(num_partitions)]

    def lower(data: Value, partitions: Value, *, num_partitions: int) -> Sequence[Value]:
        parts = prim.reshape(partitions, [partitions.size])
        message = f"partitions has {{}}, which is not in [0, {num_partitions})"
        prim.check((parts >= 0) & (parts < num_partitions), message, parts)
        rows = prim.reshape(data, [parts.size, *data.shape[partitions.ndim :]])
        return finding.partition(rows, parts, num_partitions)

    def gradient(node: Application, upstream: list[Tensor]) -> Gradients:
        partitions = node.partitions
        places = array.reshape(array.range(array.size(partitions)), array.shape_of(partitions))
        places = raw.DynamicPartition(places, partitions, num_partitions=node.num_partitions)
        # Unlike a stitch, a scatter is told its size, so it compiles.
        places, slices = array.concat(places, 0), array.concat(upstream, 0)
        merged = raw.TensorScatterUpdate(array.zeros_like(slices), places[:, None], slices)
        return array.reshape(merged, array.shape_of(node.data)), None


def _stitched_length(indices: Any) -> int:
    return max(int(each.max(initial=-1)) for each in indices) + 1


def _stitched_shape(indices: list[Tensor], data: list[Tensor]) -> InferredShape:
    inner = functools.reduce(TensorShape.merge_with, map(_slice_shape, data, indices))
    known = [constant_value(each) for each in indices]
    return [None if any(each is None for each in known) else _stitched_length(known)] + inner


def _stitch(indices: list[Array], data: list[Array]) -> Array:
    inner = data[0].shape[indices[0].ndim :]
    if (least := min(rows.min(initial=0) for rows in indices)) < 0:
        raise ValueError(f"indices must not be negative, but has {least}")
    length, dtype = _stitched_length(indices), data[0].dtype
    if not dtype.hasobject and sum(each.size for each in data) >= _COMPILE_STITCH_FROM:
        inputs = [np.array(length, np.int64), *indices, *data]
        if found := compiled.run(_for_kernel, inputs, [as_dtype(dtype)]):
            return found[0]
    merged = full([length, *inner], zero_of(dtype))
    for rows, slices in zip(indices, data, strict=True):
        merged[rows.ravel()] = slices.reshape(rows.size, *inner)
    return merged


def _lower_stitch(indices: list[Value], data: list[Value]) -> Value:
    """The length is the largest index, which nothing bounds, so the indices have to be known."""
    if any(rows.array is None or rows.holds_extents for rows in indices):
        raise NotLowerable("its size depends on data, and has no bound")
    known = [rows.content for rows in indices]
    if any(rows.min(initial=0) < 0 for rows in known):
        raise NotLowerable("an index is negative")
    return _stitched(_stitched_length(known), indices, data)


def _for_kernel(length: Value, *parts: Value) -> list[Value]:
    return [_stitched(prim.ints(length), parts[: len(parts) // 2], parts[len(parts) // 2 :])]


def _stitched(length: Dim, indices: Sequence[Value], data: Sequence[Value]) -> Value:
    merged = prim.full((length, *data[0].shape[indices[0].ndim :]), 0, data[0].dtype)
    for rows, slices in zip(indices, data, strict=True):
        merged = prim.scatter("set", merged, rows, slices)
    return merged


def _stitch_gradient(node: Application, upstream: Tensor) -> Gradients:
    return [None] * node.N, [raw.GatherV2(upstream, rows, 0) for rows in node.indices]


for _name in ("DynamicStitch", "ParallelDynamicStitch"):
    _rules = {"shape": _stitched_shape, "kernel": _stitch, "gradient": _stitch_gradient}
    define_op(
        _name,
        "indices: N*int32, data: N*T",
        "merged: T",
        "",
        {},
        lower=_lower_stitch,
        compile_from=math.inf,
        **_rules,
    )
