"""Joins, repeats, splits and reshapes ragged tensors."""

from __future__ import annotations

import itertools
import operator
from typing import Any

from thinflow.composite.ragged import partitions
from thinflow.composite.ragged.partitions import RowPartition, cast, check, up_to
from thinflow.composite.ragged.selection import getitem, take
from thinflow.composite.ragged.tensor import (
    RaggedTensor,
    convert,
    deepened,
    flat_of,
    is_ragged,
    nested,
    nrows_of,
    partitions_of,
    positive_axis,
    splits_dtype,
)
from thinflow.core import dtypes, static
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.functions import array as arrays


def _inputs(values: Any) -> list[Any]:
    values = list(values) if isinstance(values, list | tuple) else [values]
    if not values:
        raise ValueError("There must be at least one tensor to join.")
    hint = next((value.dtype for value in values if hasattr(type(value), "__tf_tensor__")), None)
    values = [convert(value, hint) for value in values]
    for value in values:
        value.shape.assert_same_rank(values[0].shape)
    return values


def _as_ragged(values: list[Any]) -> list[Any]:
    """The values with one ragged rank, of at least 1."""
    depth, dtype = max(1, *(len(partitions_of(value)) for value in values)), splits_dtype(*values)
    return [deepened(value, depth, dtype) for value in values]


def _end_to_end(values: list[Any]) -> Any:
    levels = [
        partitions.of_lengths(arrays.concat([level.row_lengths() for level in own], 0))
        for own in zip(*map(partitions_of, values), strict=True)
    ]
    return nested(arrays.concat([flat_of(value) for value in values], 0), levels)


def _interleaved(values: list[Any]) -> Any:
    """The first row of each, then the second of each, and so on."""
    count = values[0].nrows()
    for value in values[1:]:
        check(raw.Equal(value.nrows(), count), "The tensors to join must have as many rows.")
    order = arrays.transpose(arrays.reshape(up_to(count * len(values)), [len(values), count]))
    return take(_end_to_end(values), arrays.reshape(order, [-1]))


def _join(values: list[Any], axis: int, stacking: bool) -> RaggedTensor | Tensor:
    dense_join = arrays.stack if stacking else arrays.concat
    rank = values[0].shape.rank
    if not any(map(is_ragged, values)):
        if stacking and rank == 1 and axis == 0:
            lengths = raw.Pack([nrows_of(value, dtypes.int32) for value in values])
            return nested(arrays.concat(values, 0), [partitions.of_lengths(lengths)])
        if rank is not None and axis >= rank - 1:
            return dense_join(values, axis)
    values = _as_ragged(values)
    first, count = values[0], len(values)
    if axis == 0:
        lengths = raw.Pack([value.nrows() for value in values])
        return nested(_end_to_end(values), [partitions.of_lengths(lengths)] * stacking)
    if axis == 1:
        rows = _interleaved(values)
        if stacking:
            return nested(rows, [RowPartition(up_to(first.nrows() + 1) * count)])
        return nested(rows.values, [RowPartition(rows.row_splits[::count])])
    for value in values[1:]:
        first._row_partition.check_equals(value._row_partition, "The rows to join differ.")
    inner = _join([value.values for value in values], axis - 1, stacking)
    return nested(inner, [RowPartition(first.row_splits)])


def concat(values: TensorLike, axis: TensorLike) -> Any:
    values = _inputs(values)
    return _join(values, positive_axis(axis, values[0]), False) if values[1:] else values[0]


def stack(values: TensorLike, axis: int = 0, name: str | None = None) -> Any:
    """Joins tensors of one rank, whose sizes may differ, along a new axis."""
    values = _inputs(values)
    return _join(values, positive_axis(axis, values[0], 1), True)


def tile(value: Any, multiples: Any) -> Any:
    multiples = convert_to_tensor(multiples)
    multiples.shape.assert_is_compatible_with([value.shape.rank])
    if not is_ragged(value):
        return arrays.tile(value, multiples)
    dtype = value.row_splits.dtype
    outer, across = cast(multiples[0], dtype), cast(multiples[1], dtype)
    value = value.with_values(tile(value.values, arrays.concat([[1], multiples[2:]], 0)))
    repeated = take(value, partitions.uniform(across, value.nrows(), dtype).value_rowids())
    widened = nested(repeated.values, [RowPartition(value.row_splits * across)])
    return take(widened, arrays.tile(up_to(value.nrows()), outer[None]))


def squeeze(value: Any, axes: Any) -> RaggedTensor:
    if axes is None:
        raise ValueError("Squeezing a ragged tensor needs an axis.")
    axes = axes if isinstance(axes, list | tuple) else [axes]
    for axis in sorted({positive_axis(axis, value) for axis in axes}, reverse=True):
        value = _squeezed(value, axis)
    return value


def _squeezed(value: Any, axis: int) -> RaggedTensor | Tensor:
    if not is_ragged(value):
        return arrays.squeeze(value, [axis])
    if axis > 1:
        return value.with_values(_squeezed(value.values, axis - 1))
    check(raw.Equal(value.row_lengths(axis), 1), "An axis to squeeze must have size 1 everywhere.")
    return value.values


def along(value: RaggedTensor, axis: int, part: slice) -> Any:
    return getitem(value, [slice(None)] * axis + [part])


def reverse(value: RaggedTensor, axes: TensorLike) -> RaggedTensor:
    known = static.constant_value(convert_to_tensor(axes))
    if known is None or known.ndim != 1:
        raise TypeError("The axes to reverse a ragged tensor along must be a constant list.")
    for axis in known:
        value = along(value, positive_axis(axis, value), slice(None, None, -1))
    return value


def split(value: RaggedTensor, parts: TensorLike, axis: TensorLike, count: int | None) -> list[Any]:
    axis, dtype = positive_axis(axis, value), value.row_splits.dtype
    if 0 < axis <= value.ragged_rank and not partitions_of(value)[axis - 1].is_uniform():
        raise ValueError(f"Cannot split a ragged dimension: axis {axis} of {value.shape}.")
    size, parts = value.bounding_shape(axis), cast(parts, dtype)
    if parts.ndim == 0:
        count = partitions.static_int(parts)
        if not count or count < 0:
            raise ValueError("The number of parts must be positive, and known while tracing.")
        sizes = [size // count] * count
    else:
        rest = size - raw.Sum(raw.Maximum(parts, 0), 0)
        sizes = arrays.unstack(raw.SelectV2(parts < 0, rest, parts), count)
    bounds = [0, *itertools.accumulate(sizes, operator.add)]
    check(raw.Equal(bounds[-1], size), "The parts do not add up to the size of the axis.")
    return [along(value, axis, slice(*pair)) for pair in itertools.pairwise(bounds)]
