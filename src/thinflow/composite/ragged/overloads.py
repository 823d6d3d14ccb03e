"""What the ordinary functions do when they are given a ragged tensor.

Each overload gets the function itself, to call on dense values, and then its arguments.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

from thinflow.composite.ragged import joining, partitions, reductions, selection
from thinflow.composite.ragged.broadcasting import elementwise
from thinflow.composite.ragged.partitions import cast, pick
from thinflow.composite.ragged.shape import DynamicRaggedShape
from thinflow.composite.ragged.tensor import (
    RAGGED_OVERLOADS,
    convert,
    deepened,
    flat_of,
    is_ragged,
    merged,
    nested,
    partitions_of,
    positive_axis,
    splits_dtype,
)
from thinflow.composite.sparse_overloads import bin_count
from thinflow.core import dtypes
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.ops.common.elementwise import vanishing_power
from thinflow.ops.functions import array as arrays

overloads = RAGGED_OVERLOADS.of


@overloads(Role.UNARY)
def _of_first(function: Any, /, **arguments: Any) -> Any:
    name, value = next(iter(arguments.items()))
    if not is_ragged(value):
        return NotImplemented
    return value.with_flat_values(function(**arguments | {name: value.flat_values}))


@overloads(Role.BINARY, Role.ASSERTION)
def _of_first_two(function: Any, /, **arguments: Any) -> Any:
    operands = [arguments.pop(name) for name in list(arguments)[:2]]
    if not any(map(is_ragged, operands)):
        return NotImplemented
    return elementwise(functools.partial(function, **arguments), *operands)


@overloads(Role.DROPOUT)
def _dropout(function: Any, /, **arguments: Any) -> Any:
    if arguments["noise_shape"] is not None:
        raise ValueError("noise_shape is not supported for a RaggedTensor.")
    return _of_first(function, **arguments)


@overloads(Role.N_ARY)
def _of_list(function: Any, inputs: Any, **others: Any) -> Any:
    return elementwise(lambda *flats: function(list(flats), **others), *inputs)


@overloads(Role.WHERE)
def _where(function: Any, condition: Any, x: Any, y: Any) -> Any:
    if x is None and y is None:
        indices = condition.to_sparse().indices
        return pick(indices, raw.Where(arrays.reshape(condition.flat_values, [-1]))[:, 0])
    hint = next((value.dtype for value in (x, y) if hasattr(value, "dtype")), None)
    return elementwise(function, convert(condition), convert(x, hint), convert(y, hint))


@overloads(Role.ONE_HOT)
def _one_hot(function: Any, indices: Any, axis: Any, **others: Any) -> Any:
    axis = positive_axis(-1 if axis is None else axis, indices, 1) - indices.ragged_rank
    if axis < 1:
        raise ValueError("The new axis must come after the ragged ones.")
    return indices.with_flat_values(function(indices.flat_values, axis=axis, **others))


@overloads(Role.SIZE)
def _size(function: Any, input: Any, out_type: Any) -> Any:
    return function(input.flat_values, out_type)


@overloads(Role.RANK)
def _rank(function: Any, input: Any) -> Any:
    return function(input.flat_values) + input.ragged_rank


@overloads(Role.SHAPE)
def _shape(function: Any, input: Any, out_type: Any) -> Any:
    input = input.with_row_splits_dtype(out_type or dtypes.int32)
    return DynamicRaggedShape(partitions_of(input), function(input.flat_values, out_type))


def _parts(shape: Any) -> tuple[Any, Any]:
    if isinstance(shape, DynamicRaggedShape):
        return shape.inner_shape, shape.row_partitions
    return shape, ()


@overloads(Role.FILL)
def _filled(function: Any, /, **arguments: Any) -> Any:
    name, shape = next(iter(arguments.items()))
    if not isinstance(shape, DynamicRaggedShape):
        return NotImplemented
    return nested(function(**arguments | {name: shape.inner_shape}), shape.row_partitions)


@overloads(Role.EMBEDDING_LOOKUP)
def _embedding_lookup(function: Any, params: Any, ids: Any, max_norm: Any) -> Any:
    if not is_ragged(ids):
        return NotImplemented
    return ids.with_flat_values(function(params, ids.flat_values, max_norm))


@overloads(Role.RESHAPE)
def _reshape(function: Any, tensor: Any, shape: Any) -> Any:
    inner_shape, levels = _parts(shape)
    return nested(function(flat_of(tensor), inner_shape), levels)


@overloads(Role.BROADCAST_TO)
def _broadcast_to(function: Any, input: Any, shape: Any) -> Any:
    inner_shape, levels = _parts(shape)
    if not levels:
        return function(reductions.rectangular(input), shape)
    target = nested(arrays.zeros(inner_shape, dtypes.bool), levels)
    return elementwise(lambda _, flat: function(flat, inner_shape), target, convert(input))


@overloads(Role.EXPAND_DIMS)
def _expand_dims(function: Any, input: Any, axis: Any) -> Any:
    return selection.expand_dims(input, axis)


@overloads(Role.SQUEEZE)
def _squeeze(function: Any, input: Any, axis: Any) -> Any:
    return joining.squeeze(input, axis)


@overloads(Role.CONCAT)
def _concat(function: Any, values: Any, axis: Any) -> Any:
    return joining.concat(values, axis)


@overloads(Role.STACK)
def _stack(function: Any, values: Any, axis: Any) -> Any:
    return joining.stack(values, axis)


@overloads(Role.TILE)
def _tile(function: Any, input: Any, multiples: Any) -> Any:
    return joining.tile(input, multiples)


@overloads(Role.REVERSE)
def _reverse(function: Any, tensor: Any, axis: Any) -> Any:
    return joining.reverse(tensor, axis)


@overloads(Role.SPLIT)
def _split(function: Any, value: Any, num_or_size_splits: Any, axis: Any, num: Any) -> Any:
    return joining.split(value, num_or_size_splits, axis, num)


@overloads(Role.GATHER)
def _gather(function: Any, validate_indices: Any, **others: Any) -> Any:
    return selection.gather(**others)


@overloads(Role.GATHER_ND)
def _gather_nd(function: Any, params: Any, indices: Any, batch_dims: int, **others: Any) -> Any:
    if batch_dims or others.get("bad_indices_policy") == "IGNORE":
        raise ValueError("batch_dims and bad_indices_policy are not supported for a RaggedTensor.")
    return selection.gather_nd(params, indices)


@overloads(Role.BOOLEAN_MASK)
def _boolean_mask(function: Any, tensor: Any, mask: Any, axis: Any) -> Any:
    if axis or convert(mask).shape.rank != 1:
        raise ValueError("Here only rows can be masked. Use tf.ragged.boolean_mask.")
    return selection.boolean_mask(tensor, mask)


@overloads(Role.DYNAMIC_PARTITION)
def _dynamic_partition(function: Any, data: Any, partitions: Any, num_partitions: int) -> Any:
    stacked = selection.stack_dynamic_partitions(data, partitions, num_partitions)
    return [stacked[index] for index in range(num_partitions)]


def _reduce(
    segmenter: reductions.Segmenter, function: Any, input_tensor: Any, axis: Any, keepdims: Any
) -> Any:
    return reductions.reduce(function, segmenter, input_tensor, axis, keepdims)


for _role, _segmenter in reductions.SEGMENTERS.items():
    overloads(_role)(functools.partial(_reduce, _segmenter))


def _sum(value: Any, axis: Any, keepdims: Any) -> Any:
    def dense(tensor: Any, axis: Any) -> Any:
        return raw.Sum(tensor, partitions.up_to(raw.Rank(tensor)) if axis is None else axis)

    return reductions.reduce(dense, reductions.SEGMENTERS[Role.REDUCE_SUM], value, axis, keepdims)


@overloads(Role.REDUCE_MEAN)
def _mean(function: Any, input_tensor: Any, axis: Any, keepdims: Any) -> Any:
    ones = input_tensor.with_flat_values(raw.OnesLike(input_tensor.flat_values))
    return _sum(input_tensor, axis, keepdims) / _sum(ones, axis, keepdims)


def _spread(root: bool, function: Any, input_tensor: Any, axis: Any, keepdims: Any) -> Any:
    if input_tensor.dtype.is_complex:
        raise ValueError(f"{function.__name__} is not supported for a complex RaggedTensor.")
    # In float64, the difference of the two means keeps the digits that float32 has.
    wide = input_tensor.with_flat_values(cast(input_tensor.flat_values, dtypes.float64))
    mean = _mean(function, wide, axis, keepdims)
    variance = _mean(function, wide * wide, axis, keepdims) - mean * mean
    flat = raw.Maximum(flat_of(variance), 0)
    flat = vanishing_power(flat) if root else flat
    dtype = input_tensor.dtype if input_tensor.dtype.is_floating else dtypes.float64
    return nested(cast(flat, dtype), partitions_of(variance))


overloads(Role.REDUCE_VARIANCE)(functools.partial(_spread, False))
overloads(Role.REDUCE_STD)(functools.partial(_spread, True))


@overloads(Role.REDUCE_JOIN)
def _reduce_join(function: Any, inputs: Any, axis: Any, keepdims: Any, separator: str) -> Any:
    dense = functools.partial(function, separator=separator)
    segmenter = functools.partial(raw.UnsortedSegmentJoin, separator=separator)
    return reductions.reduce(dense, segmenter, inputs, axis, keepdims)


@overloads(Role.SEGMENT_REDUCTION)
def _segments(function: Any, data: Any, segment_ids: Any, num_segments: Any) -> Any:
    return reductions.segments(function, data, segment_ids, num_segments)


@overloads(Role.SOFTMAX)
def _softmax(function: Any, logits: Any, axis: Any) -> Any:
    axis = positive_axis(-1 if axis is None else axis, logits)
    if axis > logits.ragged_rank:
        return logits.with_flat_values(function(logits.flat_values, axis - logits.ragged_rank))
    if axis < logits.ragged_rank:
        lowest = logits.dtype.min
        return reductions.through_dense(lambda dense: function(dense, axis), logits, lowest)
    largest = reductions.reduce(raw.Max, reductions.SEGMENTERS[Role.REDUCE_MAX], logits, axis, True)
    powers = elementwise(lambda x, y: raw.Exp(x - raw.StopGradient(y)), logits, largest)
    return elementwise(operator.truediv, powers, _sum(powers, axis, True))


@overloads(Role.CUMSUM)
def _cumsum(function: Any, x: Any, axis: Any, **others: Any) -> Any:
    axis = positive_axis(axis, x)
    if axis > x.ragged_rank:
        return x.with_flat_values(function(x.flat_values, axis - x.ragged_rank, **others))
    return reductions.through_dense(lambda dense: function(dense, axis, **others), x)


@overloads(Role.MATMUL)
def _matmul(function: Any, a: Any, b: Any, **others: Any) -> Any:
    flips = [others[f"transpose_{name}"] or others[f"adjoint_{name}"] for name in "ab"]
    return reductions.matmul(functools.partial(function, **others), a, b, *flips)


@overloads(Role.BINCOUNT)
def _bincount(function: Any, arr: Any, weights: Any, axis: Any, **others: Any) -> Any:
    if not is_ragged(arr):
        return NotImplemented
    weights = None if weights is None else values_like(arr, weights)
    if not axis:
        return function(merged(arr, 0, arr.shape.rank - 1), weights, **others)
    size, weights = bin_count(arr.values, weights, axis, **others)
    splits, binary = cast(arr.row_splits, dtypes.int64), others["binary_output"]
    return raw.RaggedBincount(splits, arr.values, size, weights, binary_output=binary)


def values_like(ragged: Any, weights: Any) -> Any:
    """All the elements of `weights`, which must have the rows of `ragged`, as a vector."""
    weights = deepened(convert(weights), ragged.ragged_rank, splits_dtype(ragged))
    for own, theirs in zip(partitions_of(ragged), partitions_of(weights), strict=True):
        own.check_equals(theirs, "The weights must have the same rows as the values.")
    return arrays.reshape(weights.flat_values, [-1])


@overloads(Role.RESIZE)
def _resize(function: Any, images: Any, **others: Any) -> Any:
    if images.shape.rank != 4 or images.shape[0] is None:
        raise ValueError("Ragged images must have rank 4, and a batch size that is known.")
    return arrays.stack([function(reductions.rectangular(image), **others) for image in images])
