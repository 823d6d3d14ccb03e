"""Picks parts of ragged tensors: indexing, gathering and masking."""

from __future__ import annotations

from typing import Any

from thinflow.composite.ragged import partitions
from thinflow.composite.ragged.partitions import RowPartition, cast, check, pick, up_to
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
from thinflow.core import dtypes
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.functions import array as arrays
from thinflow.ops.functions import picking as dense


def take(value: Any, indices: Any) -> Any:
    """The rows of `value` that a vector names."""
    if not is_ragged(value):
        return pick(value, indices)
    splits, flat = raw.RaggedGather(
        value.nested_row_splits, value.flat_values, indices, OUTPUT_RAGGED_RANK=value.ragged_rank
    )
    widths = [level.uniform_row_length() for level in partitions_of(value)]
    return nested(flat, list(map(RowPartition, splits, widths)))


def expand_dims(value: Any, axis: TensorLike) -> RaggedTensor | Tensor:
    if not is_ragged(value):
        return arrays.expand_dims(value, axis)
    axis = positive_axis(axis, value, 1)
    if axis > 1:
        return value.with_values(expand_dims(value.values, axis - 1))
    sizes = (1, value.nrows()) if axis else (value.nrows(), 1)
    return nested(value, [partitions.uniform(*sizes, value.row_splits.dtype)])  # type: ignore[call-arg]


def getitem(value: RaggedTensor, key: object) -> RaggedTensor | Tensor:
    """Indexing as in NumPy, but a ragged axis inside another axis can only be sliced."""
    keys = list(key) if isinstance(key, list | tuple) else [key]
    for index, item in enumerate(keys):
        if item is Ellipsis:
            if not value.shape:
                raise ValueError("An ellipsis needs the rank of the RaggedTensor to be known.")
            used = sum(other is not None for other in keys) - 1
            if used > value.shape.rank:
                raise IndexError("Too many indices for RaggedTensor.")
            keys[index : index + 1] = [slice(None)] * (value.shape.rank - used)
            break
    return _indexed(value, keys)


def _is_whole(key: slice) -> bool:
    return isinstance(key, slice) and key.start is None and key.stop is None and key.step is None


def _indexed(value: Any, keys: list[Any]) -> Any:
    if not keys:
        return value
    if not is_ragged(value):
        return value[tuple(keys)]
    key, *rest = keys
    if key is None:
        return expand_dims(_indexed(value, rest), 0)
    if isinstance(key, slice):
        rows = value if _is_whole(key) else take(value, up_to(value.nrows())[key])
        return _indexed_in_rows(rows, rest)
    if context.graph is None and not -value.shape[0] <= int(key) < value.shape[0]:
        raise IndexError(f"Row key {int(key)} out of bounds for {value.shape[0]} rows.")
    row = _indexed(value.values, [slice(value.row_starts()[key], value.row_limits()[key])])
    return _indexed(row, rest)


def _indexed_in_rows(value: RaggedTensor, keys: list[Any]) -> Any:
    """`value[:, *keys]`."""
    if not keys:
        return value
    key, *rest = keys
    own, width = value._row_partition, value.uniform_row_length
    if key is None:
        return expand_dims(_indexed_in_rows(value, rest), 1)
    if not isinstance(key, slice):
        if width is None:
            raise ValueError("Cannot index into an inner ragged dimension. Slice it instead.")
        chosen = own.row_starts() + up_to(width)[key]
        return _indexed(take(value.values, chosen), [slice(None), *rest])
    if not _is_whole(key):
        lengths, step = own.row_lengths(), cast(1 if key.step is None else key.step, own.dtype)
        lowest = raw.SelectV2(step < 0, cast(-1, own.dtype), 0)
        highest = lengths + lowest

        def bound(given: TensorLike | None, at_top: TensorLike) -> Any:
            if given is None:
                return raw.SelectV2(at_top, highest, lowest)
            given = cast(given, own.dtype)
            given = raw.SelectV2(given < 0, given + lengths, given)
            return raw.Minimum(raw.Maximum(given, lowest), highest)

        starts, first, last = (
            own.row_starts(),
            bound(key.start, step < 0),
            bound(key.stop, step > 0),
        )
        splits, chosen = partitions.ranges(starts + first, starts + last, step)
        width = None if width is None else partitions.length_of(up_to(width)[key], own.dtype)
        value = RaggedTensor(take(value.values, chosen), RowPartition(splits, width), True)
    return value.with_values(_indexed(value.values, [slice(None), *rest])) if rest else value


def _gather_rows(params: Any, indices: Any) -> RaggedTensor | Tensor:
    if is_ragged(indices):
        return nested(_gather_rows(params, indices.flat_values), partitions_of(indices))
    if not is_ragged(params):
        return pick(params, indices)
    if indices.ndim is None:
        raise ValueError("The rank of the indices into a RaggedTensor has to be known.")
    if indices.ndim == 0:
        return take(params, indices[None]).values
    indices = deepened(indices, indices.ndim - 1, params.row_splits.dtype)
    return nested(take(params, flat_of(indices)), partitions_of(indices))


def _positions(rows: Any, row: Tensor, column: Tensor) -> Tensor:
    """Where `rows[row, column]` is in `rows.values`."""
    column = cast(column, rows.row_splits.dtype)
    inside = raw.LogicalAnd(column >= 0, column < pick(rows.row_lengths(), row))
    check(inside, "An index is outside its row of the RaggedTensor.")
    return pick(rows.row_splits, row) + column


def _gather_in_batches(params: Any, indices: Any, axis: int, batch_dims: int) -> Any:
    if not is_ragged(params) and not is_ragged(indices):
        return dense.gather(params, indices, axis=axis, batch_dims=batch_dims)
    dtype = splits_dtype(params, indices)
    params, message = deepened(params, 1, dtype), "The batch axes of params and indices differ."
    if batch_dims > 1:
        indices = deepened(indices, 1, dtype)
        params._row_partition.check_equals(indices._row_partition, message)
        inner = _gather_in_batches(params.values, indices.values, axis - 1, batch_dims - 1)
        return params.with_values(inner)
    check(raw.Equal(params.nrows(), nrows_of(indices, dtype)), message)
    if axis > 1:
        repeated = take(indices, params.value_rowids())
        return params.with_values(_gather_in_batches(params.values, repeated, axis - 1, 1))
    row, flat = up_to(params.nrows()), flat_of(indices)
    for level in partitions_of(indices):
        row = level.spread(row)
    row = arrays.reshape(row, [-1] + [1] * (flat.ndim - 1))
    return _gather_rows(
        params.values, nested(_positions(params, row, flat), partitions_of(indices))
    )


def gather(
    params: Any, indices: Any, axis: Any = None, batch_dims: int = 0
) -> RaggedTensor | Tensor:
    params, indices = convert(params), convert(indices, dtypes.int32)
    if batch_dims != indices.shape.rank:
        batch_dims = positive_axis(batch_dims, indices)
    axis = batch_dims if axis is None else positive_axis(axis, params)
    if axis < batch_dims:
        raise ValueError(f"axis, {axis}, must be at least batch_dims, {batch_dims}.")
    if batch_dims:
        return _gather_in_batches(params, indices, axis, batch_dims)
    if axis == 0:
        return _gather_rows(params, indices)
    if not is_ragged(params) and not is_ragged(indices):
        return dense.gather(params, indices, axis=axis)
    params = deepened(params, 1, splits_dtype(params, indices))
    if axis > 1:
        return params.with_values(gather(params.values, indices, axis - 1))
    for_each_row = take(expand_dims(indices, 0), arrays.zeros([params.nrows()], dtypes.int32))
    return _gather_in_batches(params, for_each_row, 1, 1)


def gather_nd(params: Any, indices: Any) -> RaggedTensor | Tensor:
    params, indices = convert(params), convert(indices, dtypes.int32)
    flat = flat_of(indices)
    if not flat.ndim or (is_ragged(indices) and flat.ndim < 2) or flat.shape[-1] is None:
        raise ValueError("The last axis of the indices must be dense, and of a known size.")
    if not is_ragged(params):
        return nested(raw.GatherNd(params, flat), partitions_of(indices))
    if flat.shape[-1] == 0:
        params, row = expand_dims(params, 0), arrays.zeros(raw.Shape(flat)[:-1], flat.dtype)
    else:
        row = flat[..., 0]
    dtype = params.row_splits.dtype
    for axis in range(1, flat.shape[-1]):
        rows = deepened(params, 1, dtype)
        params, row = rows.values, _positions(rows, row, flat[..., axis])
    return nested(_gather_rows(params, row), partitions_of(indices))


def boolean_mask(data: Any, mask: Any, name: str | None = None) -> RaggedTensor | Tensor:
    """Keeps the values where `mask` is true, and with them the axes that the mask has."""
    data, mask = convert(data), mask if is_ragged(mask) else convert_to_tensor(mask, dtypes.bool)
    if not mask.shape.rank:
        raise ValueError("The mask cannot be a scalar, and its rank has to be known.")
    if mask.shape.rank == 1:
        same = raw.Equal(nrows_of(data), nrows_of(mask))
        check(same, "The mask must have as many values as the data has rows.")
        return take(data, raw.Where(mask)[:, 0])
    dtype = splits_dtype(data, mask)
    data, mask = deepened(data, 1, dtype), deepened(mask, 1, dtype)
    data._row_partition.check_equals(mask._row_partition, "The rows of data and mask differ.")
    kept, splits = boolean_mask(data.values, mask.values), data.row_splits
    if mask.shape.rank == 2:
        splits = pick(partitions.of_lengths(cast(mask.values, dtype)).row_splits(), splits)
    return nested(kept, [RowPartition(splits)])


def stack_dynamic_partitions(
    data: Any, partitions: Any, num_partitions: int, name: str | None = None
) -> Any:
    """Row `i` of the result holds the slices of `data` whose partition is `i`."""
    data, ids = convert(data), convert(partitions, dtypes.int32)
    dtype = splits_dtype(data, ids) if is_ragged(data) or is_ragged(ids) else ids.dtype
    if not ids.shape:
        raise ValueError("The rank of the partitions has to be known.")
    if ids.shape.rank == 0:
        data, ids = expand_dims(data, 0), ids[None]
    while ids.shape.rank > 1:
        data, ids = deepened(data, 1, dtype), deepened(ids, 1, dtype)
        data._row_partition.check_equals(ids._row_partition, "data and partitions differ in shape.")
        data, ids = data.values, ids.values
    check(raw.Equal(nrows_of(data), nrows_of(ids)), "data and partitions differ in shape.")
    ids, count = cast(ids, dtype), cast(num_partitions, dtype)
    check(raw.LogicalAnd(ids >= 0, ids < count), "partitions must be in [0, num_partitions).")
    lowered, order = raw.TopKV2(-ids, raw.Size(ids))
    return nested(take(data, order), [RowPartition.from_value_rowids(-lowered, count, False)])
