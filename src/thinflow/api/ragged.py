"""`tf.ragged`: functions that make and combine ragged tensors."""

from __future__ import annotations

from typing import Any

from thinflow.api._publishing import publish as _publish
from thinflow.composite.ragged.broadcasting import map_flat_values
from thinflow.composite.ragged.constants import constant
from thinflow.composite.ragged.joining import stack
from thinflow.composite.ragged.partitions import RowPartition, cast
from thinflow.composite.ragged.selection import boolean_mask, stack_dynamic_partitions
from thinflow.composite.ragged.tensor import RaggedTensor, convert, is_ragged, nested, splits_dtype
from thinflow.composite.sparse import as_sparse, is_sparse
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.sparse.sets import DEFAULT_HASH_KEY

__all__ = [
    "boolean_mask",
    "constant",
    "cross",
    "cross_hashed",
    "map_flat_values",
    "range",
    "row_splits_to_segment_ids",
    "segment_ids_to_row_splits",
    "stack",
    "stack_dynamic_partitions",
]

_WIDENING = dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64


def range(
    starts: TensorLike,
    limits: TensorLike | None = None,
    deltas: TensorLike = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    row_splits_dtype: DTypeLike = dtypes.int64,
) -> Any:
    """A row like `tf.range(start, limit, delta)` for each start, limit and delta."""
    bounds = (0, starts, deltas) if limits is None else (starts, limits, deltas)
    tensors = [convert_to_tensor(bound, dtype) for bound in bounds]
    widest = dtype or max((tensor.dtype for tensor in tensors), key=_WIDENING.index)
    inputs = [cast(tensor, widest) for tensor in tensors]
    splits, values = raw.RaggedRange(*inputs, Tsplits=row_splits_dtype, name=name)
    return nested(values, [RowPartition(splits)])


def row_splits_to_segment_ids(
    splits: TensorLike, name: str | None = None, out_type: DTypeLike | None = None
) -> Tensor:
    """The row of each value."""
    rows = RowPartition.from_row_splits(splits, False)
    return cast(rows.value_rowids(), out_type or rows.dtype)


def segment_ids_to_row_splits(
    segment_ids: TensorLike,
    num_segments: TensorLike | None = None,
    out_type: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """The row splits for the sorted row numbers of the values."""
    rows = RowPartition.from_value_rowids(segment_ids, num_segments, False)
    return cast(rows.row_splits(), out_type or rows.dtype)


def _cross(inputs: Any, hashed: bool, num_buckets: int, hash_key: int, name: str | None) -> Any:
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"The inputs must be a list, not {type(inputs).__name__}.")
    inputs = [as_sparse(each) if is_sparse(each) else convert(each) for each in inputs]
    order = "".join("R" if is_ragged(each) else "S" if is_sparse(each) else "D" for each in inputs)
    ragged, sparse, dense = (
        [each for each, found in zip(inputs, order, strict=True) if found == kind] for kind in "RSD"
    )

    def widened(values: Any) -> Any:
        return cast(values, dtypes.int64) if values.dtype.is_integer else values

    values, splits = raw.RaggedCross(
        [widened(each.values) for each in ragged],
        [each.row_splits for each in ragged],
        [each.indices for each in sparse],
        [widened(each.values) for each in sparse],
        [each.dense_shape for each in sparse],
        list(map(widened, dense)),
        input_order=order,
        hashed_output=hashed,
        num_buckets=num_buckets,
        hash_key=(hash_key + 2**63) % 2**64 - 2**63,
        out_values_type=dtypes.int64 if hashed else dtypes.string,
        out_row_splits_type=splits_dtype(*ragged),
        name=name,
    )
    return nested(values, [RowPartition(splits)])


def cross(inputs: Any, name: str | None = None) -> RaggedTensor:
    """For each row, every combination of one value from each input, joined by "_X_"."""
    return _cross(inputs, False, 0, DEFAULT_HASH_KEY, name)


def cross_hashed(
    inputs: TensorLike, num_buckets: int = 0, hash_key: int | None = None, name: str | None = None
) -> RaggedTensor:
    """For each row, the hash of every combination of one value from each input."""
    return _cross(inputs, True, num_buckets, hash_key or DEFAULT_HASH_KEY, name)


_publish(globals())
