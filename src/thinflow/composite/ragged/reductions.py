"""Reductions, scans and products of ragged tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thinflow.composite.ragged import partitions
from thinflow.composite.ragged.partitions import cast, pick
from thinflow.composite.ragged.selection import expand_dims
from thinflow.composite.ragged.tensor import (
    RaggedTensor,
    convert,
    deepened,
    flat_of,
    is_ragged,
    nested,
    partitions_of,
    positive_axis,
    splits_dtype,
)
from thinflow.core import dtypes, static
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.functions import array as arrays

Segmenter = Callable[[Any, Any, Any], Any]
"""(dense data, segment ids, number of segments) -> a value for each segment."""


def segments(segmenter: Segmenter, data: Any, ids: Any, count: TensorLike) -> RaggedTensor | Tensor:
    """Combines the rows of `data` that have one id. The longest of them sets the length."""
    data, ids = convert(data), convert(ids)
    while is_ragged(ids) or (is_ragged(data) and ids.ndim > 1):
        dtype = splits_dtype(data, ids)
        data, ids = deepened(data, 1, dtype), deepened(ids, 1, dtype)
        message = "The shape of segment_ids must be a prefix of the shape of data."
        data._row_partition.check_equals(ids._row_partition, message)
        data, ids = data.values, ids.values
    if not is_ragged(data):
        return segmenter(data, ids, count)
    lengths = data.row_lengths()
    result = partitions.of_lengths(raw.Maximum(raw.UnsortedSegmentMax(lengths, ids, count), 0))
    # A negative id drops its row, so the ids of its values have to stay negative.
    starts = raw.SelectV2(ids < 0, -lengths, pick(result.row_splits(), raw.Maximum(ids, 0)))
    inner_ids = partitions.ranges(starts, starts + lengths)[1]
    return nested(segments(segmenter, data.values, inner_ids, result.nvals()), [result])


def reduce(
    dense: Callable[[Any, Any], Any], segmenter: Segmenter, value: Any, axis: Any, keepdims: Any
) -> Any:
    """A reduction, given its forms for dense axes and for segments."""

    def along(value: Any, axis: int) -> RaggedTensor | Tensor:
        if not is_ragged(value):
            return dense(value, axis)
        if axis > 1:
            return value.with_values(along(value.values, axis - 1))
        if axis == 1:
            return segments(segmenter, value.values, value.value_rowids(), value.nrows())
        width = raw.Maximum(raw.Max(value.row_lengths(), 0), 0)
        return segments(segmenter, value.values, value._row_partition.offsets_in_rows(), width)

    if axis is None:
        total = dense(value.flat_values, None)
        return arrays.reshape(total, [1] * value.shape.rank) if keepdims else total
    known = static.constant_value(convert_to_tensor(axis, dtype_hint=dtypes.int32))
    if known is None:
        raise ValueError("The axis of a ragged tensor has to be known while tracing.")
    for each in sorted({positive_axis(item, value) for item in known.flat}, reverse=True):
        value = along(value, each)
        value = expand_dims(value, each) if keepdims else value
    return value


def _is_set(segmenter: str) -> Segmenter:
    def combine(data: TensorLike, ids: TensorLike, count: TensorLike) -> Tensor:
        return getattr(raw, segmenter)(cast(data, dtypes.int32), ids, count) > 0

    return combine


SEGMENTERS: dict[Role, Segmenter] = {
    Role.REDUCE_SUM: lambda *inputs: raw.UnsortedSegmentSum(*inputs),
    Role.REDUCE_PROD: lambda *inputs: raw.UnsortedSegmentProd(*inputs),
    Role.REDUCE_MIN: lambda *inputs: raw.UnsortedSegmentMin(*inputs),
    Role.REDUCE_MAX: lambda *inputs: raw.UnsortedSegmentMax(*inputs),
    Role.REDUCE_ALL: _is_set("UnsortedSegmentMin"),
    Role.REDUCE_ANY: _is_set("UnsortedSegmentMax"),
}


def rectangular(value: Any) -> Any:
    """The dense form of a tensor whose rows all have one length."""
    if not is_ragged(value):
        return value
    dense = value.to_tensor()
    full = raw.Equal(raw.Size(dense), raw.Size(value.flat_values))
    partitions.check(full, "The rows of this RaggedTensor must all have one length.")
    return dense


def through_dense(function: Callable[[Any], Any], value: RaggedTensor, padding: Any = None) -> Any:
    """`function` of the padded tensor, without the padding again."""
    levels, dense = partitions_of(value), function(value.to_tensor(padding))
    return nested(raw.GatherNd(dense, partitions.coordinates(levels)), levels)


def matmul(function: Callable[..., Any], a: Any, b: Any, flip_a: bool, flip_b: bool) -> Any:
    """`function(a, b)` multiplies dense matrices, transposing them as the flags say."""
    a, b = convert(a), convert(b)
    rank = a.shape.rank
    if rank is None or rank < 2 or rank != b.shape.rank:
        raise ValueError(f"a and b must have one rank, of 2 or more, but are {a.shape}, {b.shape}.")
    if not is_ragged(a) and not is_ragged(b):
        return function(a, b)
    dtype = splits_dtype(a, b)
    if rank > 3:
        a, b = deepened(a, 1, dtype), deepened(b, 1, dtype)
        a._row_partition.check_equals(b._row_partition, "The batch axes of a and b differ.")
        return a.with_values(matmul(function, a.values, b.values, flip_a, flip_b))
    if rank == 3 and not is_ragged(b) and a.ragged_rank == 1 and not flip_a:
        return a.with_values(function(a.values[:, None], pick(b, a.value_rowids()))[:, 0])
    a, b = (deepened(x if rank == 3 else expand_dims(x, 0), 2, dtype) for x in (a, b))
    (height, depth), (b_depth, width) = (
        _matrix_sizes(x)[:: -1 if flip else 1] for x, flip in ((a, flip_a), (b, flip_b))
    )
    empty = raw.Equal(height * width * depth * b_depth, 0)
    partitions.check(empty | raw.Equal(depth, b_depth), "The inner sizes of a and b differ.")
    product = function(a.to_tensor(), b.to_tensor())
    if rank == 2:
        return product[0]
    outer = partitions.of_lengths(height)
    levels = [outer, partitions.of_lengths(outer.spread(width))]
    return nested(raw.GatherNd(product, partitions.coordinates(levels)), levels)


def _matrix_sizes(batch: Any) -> list[Any]:
    """The height and width of each matrix in a batch."""
    lengths, ids = flat_of(batch.row_lengths(2)), batch.value_rowids()
    widths = raw.Maximum(raw.UnsortedSegmentMax(lengths, ids, batch.nrows()), 0)
    partitions.check(raw.Equal(lengths, pick(widths, ids)), "A matrix to multiply is ragged.")
    return [batch.row_lengths(), widths]
