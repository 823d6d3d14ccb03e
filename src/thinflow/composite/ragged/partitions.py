"""`RowPartition`, which cuts a run of values into rows, and the index arithmetic behind it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes, static
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import INDICES, DType, as_dtype
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.registry import raw
from thinflow.core.shapes import Dim
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.functions import array as arrays


def check(condition: Any, message: str) -> None:
    """Fails unless `condition` holds everywhere: now if that is known, else when the graph runs."""
    known = static.constant_value(condition)
    if known is None:
        raw.Assert(raw.All(arrays.reshape(condition, [-1]), 0), [message])
    elif not known.all():
        raise InvalidArgumentError.of(message)


def cast(tensor: Any, dtype: DTypeLike) -> Any:
    tensor = convert_to_tensor(tensor, dtype_hint=dtype)
    return tensor if tensor.dtype == dtype else raw.Cast(tensor, DstT=dtype)


def length_of(tensor: Any, dtype: DType, axis: int = 0) -> Tensor:
    """One size of a dense tensor, as a scalar tensor."""
    size = tensor.shape[axis]
    return raw.Shape(tensor, out_type=dtype)[axis] if size is None else cast(size, dtype)


def up_to(limit: TensorLike) -> Any:
    return raw.Range(0, limit, 1)


def pick(tensor: TensorLike, indices: TensorLike) -> Any:
    return raw.GatherV2(tensor, indices, 0)


def ranges(starts: Any, limits: Any, deltas: Any = 1) -> tuple[Tensor, Tensor]:
    """The row splits and values of a range for each start and limit."""
    return raw.RaggedRange(starts, limits, deltas, Tsplits=limits.dtype)


def static_int(tensor: Any) -> Dim:
    known = None if tensor is None else static.constant_value(tensor)
    return None if known is None else int(known)


def _as_index(
    value: TensorLike,
    name: str,
    rank: int,
    dtype: DTypeLike | None,
    dtype_hint: DTypeLike | None = None,
) -> Tensor:
    """Python integers become `int64`, unless a dtype is asked for."""
    if dtype is None and getattr(value, "dtype", None) == dtypes.int32:
        dtype_hint = dtypes.int32
    tensor = convert_to_tensor(value, dtype_hint=dtype or dtype_hint or dtypes.int64, name=name)
    if tensor.dtype not in INDICES:
        raise ValueError(f"{name} must have dtype int32 or int64, not {tensor.dtype.name}.")
    tensor.shape.assert_has_rank(rank)
    return tensor if dtype is None else cast(tensor, dtype)


class RowPartition:
    """Says which values make up each row. Make one with a `from_` method."""

    def __init__(self, row_splits: Tensor, uniform_row_length: Tensor | None = None) -> None:
        self._splits = row_splits
        self._uniform = uniform_row_length

    @classmethod
    def from_row_splits(
        cls,
        row_splits: TensorLike,
        validate: bool = True,
        dtype: DTypeLike | None = None,
        dtype_hint: DTypeLike | None = None,
    ) -> RowPartition:
        """Row `i` is `values[row_splits[i]:row_splits[i + 1]]`."""
        splits = _as_index(row_splits, "row_splits", 1, dtype, dtype_hint)
        if splits.shape[0] == 0:
            raise ValueError("row_splits cannot be empty: with no rows it is [0].")
        partition = cls(splits)
        if validate:
            check(raw.Equal(splits[0], 0), "The first row of a RaggedTensor must start at 0.")
            check(
                partition.row_lengths() >= 0, "A RaggedTensor's rows cannot have negative lengths."
            )
        return partition

    @classmethod
    def from_row_lengths(
        cls,
        row_lengths: TensorLike,
        validate: bool = True,
        dtype: DTypeLike | None = None,
        dtype_hint: DTypeLike | None = None,
    ) -> RowPartition:
        """Row `i` has `row_lengths[i]` values."""
        lengths = _as_index(row_lengths, "row_lengths", 1, dtype, dtype_hint)
        return cls.from_row_limits(raw.Cumsum(lengths, 0), validate)

    @classmethod
    def from_row_limits(
        cls,
        row_limits: TensorLike,
        validate: bool = True,
        dtype: DTypeLike | None = None,
        dtype_hint: DTypeLike | None = None,
    ) -> RowPartition:
        """Row `i` ends before `values[row_limits[i]]`."""
        limits = _as_index(row_limits, "row_limits", 1, dtype, dtype_hint)
        return cls.from_row_splits(arrays.concat([[0], limits], 0), validate)

    @classmethod
    def from_row_starts(
        cls,
        row_starts: TensorLike,
        nvals: TensorLike,
        validate: bool = True,
        dtype: DTypeLike | None = None,
        dtype_hint: DTypeLike | None = None,
    ) -> RowPartition:
        """Row `i` starts at `values[row_starts[i]]`, and the last row ends at `nvals`."""
        starts = _as_index(row_starts, "row_starts", 1, dtype, dtype_hint)
        return cls.from_row_splits(
            arrays.concat([starts, [cast(nvals, starts.dtype)]], 0), validate
        )

    @classmethod
    def from_value_rowids(
        cls,
        value_rowids: TensorLike,
        nrows: TensorLike | None = None,
        validate: bool = True,
        dtype: DTypeLike | None = None,
        dtype_hint: DTypeLike | None = None,
    ) -> RowPartition:
        """Value `i` is in row `value_rowids[i]`. The ids cannot decrease."""
        ids = _as_index(value_rowids, "value_rowids", 1, dtype, dtype_hint)
        needed = arrays.concat([[-1], ids[-1:]], 0)[-1] + 1
        nrows = needed if nrows is None else _as_index(nrows, "nrows", 0, ids.dtype)
        given, least = static_int(nrows), static_int(needed) or 0
        if given is not None and given < max(least, 0):
            raise ValueError(f"nrows is {given}, but the value_rowids need at least {least} rows.")
        if validate:
            bounded = arrays.concat([[0], ids, [raw.Maximum(nrows - 1, 0)]], 0)
            check(bounded[1:] >= bounded[:-1], "value_rowids must be sorted, and in [0, nrows).")
        lengths = raw.UnsortedSegmentSum(raw.OnesLike(ids), ids, nrows)
        return cls.from_row_lengths(lengths, False)

    @classmethod
    def from_uniform_row_length(
        cls,
        uniform_row_length: Any,
        nvals: TensorLike | None = None,
        nrows: TensorLike | None = None,
        validate: bool = True,
        dtype: DTypeLike | None = None,
        dtype_hint: DTypeLike | None = None,
    ) -> RowPartition:
        """Every row has `uniform_row_length` values. Give `nvals`, `nrows` or both."""
        length = _as_index(uniform_row_length, "uniform_row_length", 0, dtype, dtype_hint)
        if nrows is None and nvals is None:
            raise ValueError("Either nvals or nrows must be given.")
        nvals = None if nvals is None else cast(nvals, length.dtype)
        nrows = nvals // raw.Maximum(length, 1) if nrows is None else cast(nrows, length.dtype)
        if validate:
            check(raw.Minimum(length, nrows) >= 0, "A row length or count cannot be negative.")
            if nvals is not None:
                check(
                    raw.Equal(nrows * length, nvals), "The values do not fill rows of one length."
                )
        return cls(up_to(nrows + 1) * length, length)

    @property
    def dtype(self) -> DType:
        return self._splits.dtype

    @property
    def static_nrows(self) -> Dim:
        """The number of rows, if it is known while tracing."""
        count = self._splits.shape[0]
        return None if count is None else count - 1

    @property
    def static_nvals(self) -> Dim:
        """The number of values, if it is known while tracing."""
        splits = static.constant_value(self._splits)
        return None if splits is None else int(splits[-1])

    @property
    def static_uniform_row_length(self) -> Dim:
        """The length of every row, if they have one and it is known while tracing."""
        return static_int(self._uniform)

    def is_uniform(self) -> bool:
        """Whether the rows were made to have one length."""
        return self._uniform is not None

    def uniform_row_length(self) -> Tensor | None:
        """The length of every row, or `None`."""
        return self._uniform

    def row_splits(self) -> Any:
        """Where each row starts, and then where the last one ends."""
        return self._splits

    def row_starts(self) -> Tensor:
        """Where each row starts."""
        return self._splits[:-1]

    def row_limits(self) -> Tensor:
        """Where each row ends."""
        return self._splits[1:]

    def row_lengths(self) -> Tensor:
        """The length of each row."""
        return self._splits[1:] - self._splits[:-1]

    def nrows(self) -> Any:
        """The number of rows."""
        return length_of(self._splits, self.dtype) - 1

    def nvals(self) -> Tensor:
        """The number of values."""
        return self._splits[-1]

    def value_rowids(self) -> Tensor:
        """The row of each value."""
        starts, count = self._splits[1:], self.nvals()
        steps = raw.UnsortedSegmentSum(raw.OnesLike(starts), starts, count + 1)
        return raw.Cumsum(steps, 0)[:-1]

    def offsets_in_rows(self) -> Any:
        """The place of each value in its row."""
        return ranges(0, self.row_lengths())[1]

    def with_dtype(self, dtype: DTypeLike) -> RowPartition:
        """The same rows, in `int32` or `int64`."""
        if as_dtype(dtype) not in INDICES:
            raise ValueError(f"The dtype must be int32 or int64, not {as_dtype(dtype).name}.")
        if dtype == self.dtype:
            return self
        uniform = None if self._uniform is None else cast(self._uniform, dtype)
        return RowPartition(cast(self._splits, dtype), uniform)

    def spread(self, per_row: TensorLike) -> Tensor:
        """For each value, its row's item of `per_row`."""
        return pick(per_row, self.value_rowids())

    def surely_equals(self, other: RowPartition) -> bool:
        """Whether the two are known to be the same, without running any op."""
        if self._splits is other._splits:
            return True
        if context.graph is not None:
            return False
        return np.array_equal(np.asarray(self._splits), np.asarray(other._splits))

    def check_equals(self, other: RowPartition, message: str) -> None:
        if not self.surely_equals(other):
            check(raw.Equal(self.nrows(), cast(other.nrows(), self.dtype)), message)
            check(raw.Equal(self._splits, cast(other._splits, self.dtype)), message)

    def __repr__(self) -> str:
        if self._uniform is None:
            return f"tf.RowPartition(row_splits={self._splits})"
        return f"tf.RowPartition(nrows={self.nrows()}, uniform_row_length={self._uniform})"


def uniform(length: TensorLike, nrows: TensorLike, dtype: DType) -> RowPartition:
    """Rows of one length, which are trusted to fit their values."""
    return RowPartition.from_uniform_row_length(length, None, nrows, False, dtype)


def of_lengths(lengths: TensorLike) -> RowPartition:
    """Rows of these lengths, which are trusted to fit their values."""
    return RowPartition.from_row_lengths(lengths, False)


def coordinates(partitions: Sequence[RowPartition]) -> Tensor:
    """A matrix with the index of each innermost value."""
    columns = [up_to(partitions[0].nrows())]
    for partition in partitions:
        ids = partition.value_rowids()
        columns = [*(pick(column, ids) for column in columns), partition.offsets_in_rows()]
    return raw.Pack(columns, axis=1)
