"""What the ordinary functions do when they are given a ragged tensor.

Each overload gets the function itself, to call on dense values, and then its arguments.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.composite.ragged import joining, partitions, reductions, selection
from thinflow.composite.ragged.broadcasting import elementwise
from thinflow.composite.ragged.partitions import cast, pick
from thinflow.composite.ragged.shape import DynamicRaggedShape
from thinflow.composite.ragged.tensor import (
    RAGGED_OVERLOADS,
    RaggedTensor,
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
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.common.elementwise import vanishing_power
from thinflow.ops.functions import array as arrays

overloads = RAGGED_OVERLOADS.of


@overloads(Role.UNARY)
def _of_first(function: Callable[..., Any], /, **arguments: Any) -> RaggedTensor:
    name, value = next(iter(arguments.items()))
    if not is_ragged(value):
        return NotImplemented
    return value.with_flat_values(function(**arguments | {name: value.flat_values}))


@overloads(Role.BINARY, Role.ASSERTION)
def _of_first_two(function: Callable[..., Any], /, **arguments: Any) -> RaggedTensor:
    operands = [arguments.pop(name) for name in list(arguments)[:2]]
    if not any(map(is_ragged, operands)):
        return NotImplemented
    return elementwise(functools.partial(function, **arguments), *operands)


@overloads(Role.DROPOUT)
def _dropout(function: Any, /, **arguments: object) -> Any:
    if arguments["noise_shape"] is not None:
        raise ValueError("noise_shape is not supported for a RaggedTensor.")
    return _of_first(function, **arguments)


@overloads(Role.N_ARY)
def _of_list(
    function: Callable[..., Any], inputs: Sequence[RaggedTensor | str], **others: object
) -> RaggedTensor:
    return elementwise(lambda *flats: function(list(flats), **others), *inputs)


@overloads(Role.WHERE)
def _where(
    function: Callable[..., Any], condition: RaggedTensor, x: Any, y: Any
) -> RaggedTensor | Tensor:
    if x is None and y is None:
        indices = condition.to_sparse().indices
        return pick(indices, raw.Where(arrays.reshape(condition.flat_values, [-1]))[:, 0])
    hint = next((value.dtype for value in (x, y) if hasattr(value, "dtype")), None)
    return elementwise(function, convert(condition), convert(x, hint), convert(y, hint))


@overloads(Role.ONE_HOT)
def _one_hot(
    function: Callable[..., Any], indices: RaggedTensor, axis: Any, **others: object
) -> RaggedTensor:
    axis = positive_axis(-1 if axis is None else axis, indices, 1) - indices.ragged_rank
    if axis < 1:
        raise ValueError("The new axis must come after the ragged ones.")
    return indices.with_flat_values(function(indices.flat_values, axis=axis, **others))


@overloads(Role.SIZE)
def _size(function: Callable[..., Any], input: RaggedTensor, out_type: DTypeLike | None) -> Tensor:
    return function(input.flat_values, out_type)


@overloads(Role.RANK)
def _rank(function: Callable[..., Any], input: RaggedTensor) -> Tensor:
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
def _filled(function: Callable[..., Any], /, **arguments: object) -> Any:
    name, shape = next(iter(arguments.items()))
    if not isinstance(shape, DynamicRaggedShape):
        return NotImplemented
    return nested(function(**arguments | {name: shape.inner_shape}), shape.row_partitions)


@overloads(Role.EMBEDDING_LOOKUP)
def _embedding_lookup(
    function: Callable[..., Any], params: TensorLike, ids: RaggedTensor, max_norm: Any
) -> RaggedTensor:
    if not is_ragged(ids):
        return NotImplemented
    return ids.with_flat_values(function(params, ids.flat_values, max_norm))


@overloads(Role.RESHAPE)
def _reshape(function: Callable[..., Any], tensor: Tensor, shape: Any) -> Any:
    inner_shape, levels = _parts(shape)
    return nested(function(flat_of(tensor), inner_shape), levels)


@overloads(Role.BROADCAST_TO)
def _broadcast_to(function: Callable[..., Any], input: TensorLike, shape: Any) -> RaggedTensor:
    inner_shape, levels = _parts(shape)
    if not levels:
        return function(reductions.rectangular(input), shape)
    target = nested(arrays.zeros(inner_shape, dtypes.bool), levels)
    return elementwise(lambda _, flat: function(flat, inner_shape), target, convert(input))


@overloads(Role.EXPAND_DIMS)
def _expand_dims(function: Callable[..., Any], input: RaggedTensor, axis: int) -> Any:
    return selection.expand_dims(input, axis)


@overloads(Role.SQUEEZE)
def _squeeze(
    function: Callable[..., Any], input: RaggedTensor, axis: Sequence[int]
) -> RaggedTensor:
    return joining.squeeze(input, axis)


@overloads(Role.CONCAT)
def _concat(function: Callable[..., Any], values: TensorLike, axis: int) -> RaggedTensor:
    return joining.concat(values, axis)


@overloads(Role.STACK)
def _stack(function: Callable[..., Any], values: Sequence[RaggedTensor], axis: int) -> RaggedTensor:
    return joining.stack(values, axis)


@overloads(Role.TILE)
def _tile(function: Callable[..., Any], input: RaggedTensor, multiples: Sequence[int]) -> Any:
    return joining.tile(input, multiples)


@overloads(Role.REVERSE)
def _reverse(
    function: Callable[..., Any], tensor: RaggedTensor, axis: Sequence[int]
) -> RaggedTensor:
    return joining.reverse(tensor, axis)


@overloads(Role.SPLIT)
def _split(
    function: Callable[..., Any],
    value: RaggedTensor,
    num_or_size_splits: Sequence[int] | int,
    axis: int,
    num: Any,
) -> list[RaggedTensor]:
    return joining.split(value, num_or_size_splits, axis, num)


@overloads(Role.GATHER)
def _gather(
    function: Callable[..., Any], validate_indices: Any, **others: Any
) -> RaggedTensor | Tensor:
    return selection.gather(**others)


@overloads(Role.GATHER_ND)
def _gather_nd(
    function: Callable[..., Any],
    params: RaggedTensor,
    indices: Sequence[Sequence[int]],
    batch_dims: int,
    **others: object,
) -> RaggedTensor | Tensor:
    if batch_dims or others.get("bad_indices_policy") == "IGNORE":
        raise ValueError("batch_dims and bad_indices_policy are not supported for a RaggedTensor.")
    return selection.gather_nd(params, indices)


@overloads(Role.BOOLEAN_MASK)
def _boolean_mask(function: Any, tensor: Any, mask: TensorLike, axis: Any) -> Any:
    if axis or convert(mask).shape.rank != 1:
        raise ValueError("Here only rows can be masked. Use tf.ragged.boolean_mask.")
    return selection.boolean_mask(tensor, mask)


@overloads(Role.DYNAMIC_PARTITION)
def _dynamic_partition(
    function: Callable[..., Any], data: RaggedTensor, partitions: Sequence[int], num_partitions: int
) -> list[RaggedTensor]:
    stacked = selection.stack_dynamic_partitions(data, partitions, num_partitions)
    return [stacked[index] for index in range(num_partitions)]


def _reduce(
    segmenter: reductions.Segmenter,
    function: Callable[..., Any],
    input_tensor: RaggedTensor,
    axis: Sequence[int] | int | None,
    keepdims: bool,
) -> RaggedTensor | Tensor:
    return reductions.reduce(function, segmenter, input_tensor, axis, keepdims)


for _role, _segmenter in reductions.SEGMENTERS.items():
    overloads(_role)(functools.partial(_reduce, _segmenter))


def _sum(value: RaggedTensor, axis: int | None, keepdims: bool) -> Any:
    def dense(tensor: TensorLike, axis: TensorLike | None) -> Any:
        return raw.Sum(tensor, partitions.up_to(raw.Rank(tensor)) if axis is None else axis)

    return reductions.reduce(dense, reductions.SEGMENTERS[Role.REDUCE_SUM], value, axis, keepdims)


@overloads(Role.REDUCE_MEAN)
def _mean(function: Callable[..., Any], input_tensor: Any, axis: Any, keepdims: Any) -> Any:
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
def _reduce_join(
    function: Callable[..., Any],
    inputs: RaggedTensor,
    axis: int | None,
    keepdims: bool,
    separator: str,
) -> Any:
    dense = functools.partial(function, separator=separator)
    segmenter = functools.partial(raw.UnsortedSegmentJoin, separator=separator)
    return reductions.reduce(dense, segmenter, inputs, axis, keepdims)


@overloads(Role.SEGMENT_REDUCTION)
def _segments(
    function: Callable[..., Any],
    data: RaggedTensor,
    segment_ids: RaggedTensor | Sequence[int],
    num_segments: int,
) -> RaggedTensor | Tensor:
    return reductions.segments(function, data, segment_ids, num_segments)


@overloads(Role.SOFTMAX)
def _softmax(function: Callable[..., Any], logits: RaggedTensor, axis: Any) -> RaggedTensor:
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
def _cumsum(
    function: Callable[..., Any], x: RaggedTensor, axis: int, **others: object
) -> RaggedTensor:
    axis = positive_axis(axis, x)
    if axis > x.ragged_rank:
        return x.with_flat_values(function(x.flat_values, axis - x.ragged_rank, **others))
    return reductions.through_dense(lambda dense: function(dense, axis, **others), x)


@overloads(Role.MATMUL)
def _matmul(function: Callable[..., Any], a: RaggedTensor, b: Any, **others: Any) -> RaggedTensor:
    flips = [others[f"transpose_{name}"] or others[f"adjoint_{name}"] for name in "ab"]
    return reductions.matmul(functools.partial(function, **others), a, b, *flips)


@overloads(Role.BINCOUNT)
def _bincount(
    function: Callable[..., Any], arr: RaggedTensor, weights: Any, axis: int | None, **others: Any
) -> Tensor:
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
def _resize(function: Any, images: Any, **others: object) -> Any:
    if images.shape.rank != 4 or images.shape[0] is None:
        raise ValueError("Ragged images must have rank 4, and a batch size that is known.")
    return arrays.stack([function(reductions.rectangular(image), **others) for image in images])
