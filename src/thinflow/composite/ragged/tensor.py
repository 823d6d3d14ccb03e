"""`RaggedTensor`: values, and a partition of them into rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from thinflow.composite.ragged import partitions
from thinflow.composite.ragged.partitions import RowPartition, cast, check, length_of, pick
from thinflow.composite.sparse import SparseTensor, as_sparse, shaped
from thinflow.core import dtypes
from thinflow.core.composite_tensor import NativeComposite
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.overloads import NotDenseError, RoleOverloads, overloadable
from thinflow.core.registry import raw
from thinflow.core.shapes import UNKNOWN, TensorShape, merge_dims, normalize_axis
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.type_spec import lookup
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.common import rows
from thinflow.ops.functions import array as arrays

RAGGED_OVERLOADS = RoleOverloads("thinflow.composite.ragged.overloads")


class RaggedTensor(NativeComposite):
    """A tensor whose slices along some axes differ in length.

    Make one with `tf.ragged.constant` or a `from_` method.
    """

    _role_overloads = RAGGED_OVERLOADS

    # Keras recognises it by the name and module of its class.
    __module__ = "tensorflow.python.ops.ragged.ragged_tensor"
    __array_priority__ = 100

    if TYPE_CHECKING:  # `operators` sets these and the others.

        def __getitem__(self, key: Any) -> Any: ...

    def __init__(
        self, values: TensorLike, row_partition: RowPartition, internal: bool = False
    ) -> None:
        if not internal:
            raise ValueError("Make a RaggedTensor with a factory, such as from_row_lengths.")
        self._values: Any = values
        self._row_partition = row_partition

    @classmethod
    def _from_row_partition(
        cls, values: Any, row_partition: RowPartition, validate: bool = True
    ) -> RaggedTensor:
        values = convert(values)
        values.shape.with_rank_at_least(1)
        if is_ragged(values) and values.row_splits.dtype is not row_partition.dtype:
            raise ValueError(
                f"dtype mismatch: the rows are {row_partition.dtype.name}, but those of the values "
                f"are {values.row_splits.dtype.name}. Use with_row_splits_dtype."
            )
        if validate:
            fits = raw.Equal(row_partition.nvals(), nrows_of(values, row_partition.dtype))
            check(fits, "The rows of a RaggedTensor must hold exactly as many values as it has.")
        return cls(values, row_partition, True)

    @classmethod
    def _build(
        cls, make: Callable[..., Any], values: Any, *encoding: TensorLike | None, validate: bool
    ) -> RaggedTensor:
        if not isinstance(validate, bool):
            raise TypeError(f"validate must be a bool, not {validate!r}.")
        hint = values.row_splits.dtype if is_ragged(values) else None
        return cls._from_row_partition(values, make(*encoding, validate, None, hint), validate)

    @classmethod
    @overloadable()
    def from_row_splits(
        cls,
        values: TensorLike,
        row_splits: TensorLike,
        name: str | None = None,
        validate: bool = True,
    ) -> RaggedTensor:
        """Row `i` is `values[row_splits[i]:row_splits[i + 1]]`."""
        return cls._build(RowPartition.from_row_splits, values, row_splits, validate=validate)

    @classmethod
    @overloadable()
    def from_row_lengths(
        cls,
        values: TensorLike,
        row_lengths: TensorLike,
        name: str | None = None,
        validate: bool = True,
    ) -> RaggedTensor:
        """Row `i` has the next `row_lengths[i]` values."""
        return cls._build(RowPartition.from_row_lengths, values, row_lengths, validate=validate)

    @classmethod
    @overloadable()
    def from_row_starts(
        cls,
        values: TensorLike,
        row_starts: TensorLike,
        name: str | None = None,
        validate: bool = True,
    ) -> RaggedTensor:
        """Row `i` starts at `values[row_starts[i]]`."""
        values, make = convert(values), RowPartition.from_row_starts
        return cls._build(make, values, row_starts, nrows_of(values), validate=validate)

    @classmethod
    @overloadable()
    def from_row_limits(
        cls,
        values: TensorLike,
        row_limits: TensorLike,
        name: str | None = None,
        validate: bool = True,
    ) -> RaggedTensor:
        """Row `i` ends before `values[row_limits[i]]`."""
        return cls._build(RowPartition.from_row_limits, values, row_limits, validate=validate)

    @classmethod
    @overloadable()
    def from_value_rowids(
        cls,
        values: TensorLike,
        value_rowids: TensorLike,
        nrows: TensorLike | None = None,
        name: str | None = None,
        validate: bool = True,
    ) -> RaggedTensor:
        """Value `i` is in row `value_rowids[i]`."""
        make = RowPartition.from_value_rowids
        return cls._build(make, values, value_rowids, nrows, validate=validate)

    @classmethod
    @overloadable()
    def from_uniform_row_length(
        cls,
        values: Any,
        uniform_row_length: TensorLike,
        nrows: Any = None,
        validate: bool = True,
        name: str | None = None,
    ) -> RaggedTensor:
        """Every row has `uniform_row_length` values."""
        values, make = convert(values), RowPartition.from_uniform_row_length
        encoding = uniform_row_length, nrows_of(values), nrows
        return cls._build(make, values, *encoding, validate=validate)

    @classmethod
    @overloadable()
    def from_nested_row_splits(
        cls,
        flat_values: TensorLike,
        nested_row_splits: Any,
        name: str | None = None,
        validate: bool = True,
    ) -> Any:
        """`from_row_splits` for each ragged axis, listed from the outermost."""
        make = functools.partial(cls.from_row_splits, validate=validate)
        return functools.reduce(make, _levels(nested_row_splits)[::-1], convert(flat_values))

    @classmethod
    @overloadable()
    def from_nested_row_lengths(
        cls,
        flat_values: TensorLike,
        nested_row_lengths: Any,
        name: str | None = None,
        validate: bool = True,
    ) -> Any:
        """`from_row_lengths` for each ragged axis, listed from the outermost."""
        make = functools.partial(cls.from_row_lengths, validate=validate)
        return functools.reduce(make, _levels(nested_row_lengths)[::-1], convert(flat_values))

    @classmethod
    @overloadable()
    def from_nested_value_rowids(
        cls,
        flat_values: TensorLike,
        nested_value_rowids: Any,
        nested_nrows: Any = None,
        name: str | None = None,
        validate: bool = True,
    ) -> Any:
        """`from_value_rowids` for each ragged axis, listed from the outermost."""
        levels, result = _levels(nested_value_rowids), convert(flat_values)
        counts = [None] * len(levels) if nested_nrows is None else _levels(nested_nrows)
        if len(counts) != len(levels):
            raise ValueError("nested_nrows must be as long as nested_value_rowids.")
        for ids, nrows in zip(levels[::-1], counts[::-1], strict=True):
            result = cls.from_value_rowids(result, ids, nrows, validate=validate)
        return result

    @classmethod
    @overloadable()
    def from_tensor(
        cls,
        tensor: Any,
        lengths: TensorLike | None = None,
        padding: TensorLike | None = None,
        ragged_rank: int = 1,
        name: str | None = None,
        row_splits_dtype: DTypeLike = dtypes.int64,
    ) -> RaggedTensor:
        """The rows of a dense tensor, cut to `lengths` or rid of `padding` at their ends."""
        tensor, dtype = convert_to_tensor(tensor), as_dtype(row_splits_dtype)
        if lengths is not None and padding is not None:
            raise ValueError("Give lengths or padding, but not both.")
        if ragged_rank < 1:
            raise ValueError(f"ragged_rank must be at least 1, not {ragged_rank}.")
        tensor.shape.with_rank_at_least(ragged_rank + 1)
        if isinstance(lengths, list | tuple) and lengths and convert_to_tensor(lengths[0]).ndim:
            if ragged_rank not in (1, len(lengths)):
                raise ValueError(f"ragged_rank is {ragged_rank}, with {len(lengths)} lengths.")
            levels = [RowPartition.from_row_lengths(level, dtype=dtype) for level in lengths]
            return nested(raw.GatherNd(tensor, partitions.coordinates(levels)), levels)
        whole = deepened(tensor, ragged_rank, dtype)
        if lengths is None and padding is None:
            return whole
        *outer, last = whole._nested_row_partitions
        width, values = last.uniform_row_length(), whole.flat_values
        if padding is not None:
            padding = convert_to_tensor(padding, tensor.dtype)
            padding.shape.with_rank_at_most(values.ndim and values.ndim - 1 or 0)
            used = raw.Any(raw.NotEqual(values, padding), raw.Range(1, raw.Rank(values), 1))
            ends = raw.SelectV2(used, last.offsets_in_rows() + 1, 0)
            lengths = raw.UnsortedSegmentMax(ends, last.value_rowids(), last.nrows())
        lengths = raw.Maximum(raw.Minimum(cast(lengths, dtype), width), 0)
        lengths.shape.assert_is_compatible_with([last.static_nrows])
        splits, kept = partitions.ranges(last.row_starts(), last.row_starts() + lengths)
        return nested(pick(values, kept), [*outer, RowPartition(splits)])

    @classmethod
    @overloadable()
    def from_sparse(
        cls,
        st_input: SparseTensor,
        name: str | None = None,
        row_splits_dtype: DTypeLike = dtypes.int64,
    ) -> RaggedTensor:
        """The rows of a sparse matrix whose values are all packed to the left."""
        sparse = as_sparse(st_input)
        if sparse.shape.rank != 2:
            raise ValueError(f"The sparse tensor must have rank 2, but has shape {sparse.shape}.")
        own = RowPartition.from_value_rowids(sparse.indices[:, 0], sparse.dense_shape[0])
        packed = raw.Equal(own.offsets_in_rows(), sparse.indices[:, 1])
        check(packed, "SparseTensor is not right-ragged: each row has to be filled from the left.")
        return cls(sparse.values, own.with_dtype(row_splits_dtype), True)

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    @property
    def shape(self) -> TensorShape:
        """The static shape, in which the size of a ragged axis is `None`."""
        own, inner = self._row_partition, self._values.shape
        return [own.static_nrows, own.static_uniform_row_length] + inner[1:] if inner else UNKNOWN

    def get_shape(self) -> TensorShape:
        """The static shape."""
        return self.shape

    @property
    def ragged_rank(self) -> int:
        """How many axes are partitioned."""
        return len(self._nested_row_partitions)

    @property
    def values(self) -> Any:
        """The rows, end to end."""
        return self._values

    @property
    def flat_values(self) -> Any:
        """The innermost values, which are dense."""
        return flat_of(self._values)

    @property
    def _nested_row_partitions(self) -> tuple[RowPartition, ...]:
        return self._row_partition, *partitions_of(self._values)

    @property
    def row_splits(self) -> Any:
        """Where each row starts in `values`, and then where the last one ends."""
        return self._row_partition.row_splits()

    @property
    def nested_row_splits(self) -> tuple[Any, ...]:
        """The row splits of each ragged axis, from the outermost."""
        return tuple(each.row_splits() for each in self._nested_row_partitions)

    @property
    def uniform_row_length(self) -> Any:
        """The length of every row, or `None` if they may differ."""
        return self._row_partition.uniform_row_length()

    def value_rowids(self, name: str | None = None) -> Tensor:
        """The row of each of `values`."""
        return self._row_partition.value_rowids()

    def nested_value_rowids(self, name: str | None = None) -> tuple[Any, ...]:
        """The row ids of each ragged axis, from the outermost."""
        return tuple(each.value_rowids() for each in self._nested_row_partitions)

    def nrows(self, out_type: DTypeLike | None = None, name: str | None = None) -> Any:
        """The number of rows."""
        return cast(self._row_partition.nrows(), out_type or self.row_splits.dtype)

    def row_starts(self, name: str | None = None) -> Tensor:
        """Where each row starts in `values`."""
        return self._row_partition.row_starts()

    def row_limits(self, name: str | None = None) -> Tensor:
        """Where each row ends in `values`."""
        return self._row_partition.row_limits()

    def row_lengths(self, axis: int = 1, name: str | None = None) -> Any:
        """The lengths along an axis, in a tensor shaped like the axes before it."""
        axis = positive_axis(axis, self)
        if axis < 2:
            return self._row_partition.row_lengths() if axis else self.nrows()
        inner = deepened(self._values, 1, self.row_splits.dtype)
        return self.with_values(inner.row_lengths(axis - 1))

    def nested_row_lengths(self, name: str | None = None) -> tuple[Any, ...]:
        """The row lengths of each ragged axis, from the outermost."""
        return tuple(each.row_lengths() for each in self._nested_row_partitions)

    def bounding_shape(
        self,
        axis: TensorLike | None = None,
        name: str | None = None,
        out_type: DTypeLike | None = None,
    ) -> Tensor:
        """The shape of the smallest dense tensor that holds it, or its size along `axis`."""
        dtype = self.row_splits.dtype
        sizes = [self.nrows()] + [
            each.uniform_row_length()
            if each.is_uniform()
            else raw.Maximum(raw.Max(each.row_lengths(), 0), 0)
            for each in self._nested_row_partitions
        ]
        shape = arrays.concat([raw.Pack(sizes), raw.Shape(self.flat_values, out_type=dtype)[1:]], 0)
        return cast(shape if axis is None else pick(shape, axis), out_type or dtype)

    def with_values(self, new_values: Any) -> RaggedTensor:
        """The same rows over other values."""
        values, own = convert(new_values), self._row_partition
        merge_dims(self._values.shape[0], values.shape.with_rank_at_least(1)[0])
        if is_ragged(values):
            values = values.with_row_splits_dtype(own.dtype)
        return RaggedTensor(values, own, True)

    def with_flat_values(self, new_values: Any) -> RaggedTensor:
        """The same rows at every level, over other innermost values."""
        inner = self._values
        return self.with_values(
            inner.with_flat_values(new_values) if is_ragged(inner) else new_values
        )

    def with_row_splits_dtype(self, dtype: Any) -> RaggedTensor:
        """The same tensor with `int32` or `int64` row splits."""
        return nested(self.flat_values, [p.with_dtype(dtype) for p in self._nested_row_partitions])

    def merge_dims(self, outer_axis: int, inner_axis: int) -> Any:
        """Flattens the axes from `outer_axis` to `inner_axis` into one."""
        outer, inner = positive_axis(outer_axis, self), positive_axis(inner_axis, self)
        if outer > inner:
            raise ValueError(f"outer_axis, {outer}, must not come after inner_axis, {inner}.")
        return merged(self, outer, inner)

    def to_tensor(
        self, default_value: TensorLike | None = None, name: str | None = None, shape: Any = None
    ) -> Tensor:
        """The dense tensor, with `default_value` to fill the rows. `shape` may cut or pad it."""
        values, dtype = self.flat_values, self.row_splits.dtype
        if default_value is None:
            default_value = arrays.zeros([], self.dtype)
        if not isinstance(shape, Tensor):
            shape = (
                self.shape
                if shape is None or (isinstance(shape, TensorShape) and not shape)
                else shape
            )
            if isinstance(shape, TensorShape) and not shape:
                shape = cast(-1, dtype)
            else:
                shape = raw.Pack([cast(-1 if size is None else size, dtype) for size in shape])
        return raw.RaggedTensorToTensor(
            shape,
            values,
            convert_to_tensor(default_value, self.dtype),
            self.nested_row_splits,
            row_partition_types=["ROW_SPLITS"] * self.ragged_rank,
            name=name,
        )

    def to_sparse(self, name: str | None = None) -> SparseTensor:
        """The sparse tensor with the same elements."""
        parts = raw.RaggedTensorToSparse(self.nested_row_splits, self.flat_values, name=name)
        return shaped(parts, [None] * self.shape.rank if self.shape else None)

    def _to_variant(self, batched_input: bool = False, name: str | None = None) -> Any:
        parts = self.nested_row_splits, self.flat_values
        return raw.RaggedTensorToVariant(*parts, batched_input=batched_input, name=name)

    def _is_eager(self) -> bool:
        parts = self.flat_values, *self.nested_row_splits
        return all(isinstance(part, EagerTensor) for part in parts)

    def _rows(self, method: str, values: Any) -> list[Any]:
        if not self._is_eager():
            raise ValueError(f"RaggedTensor.{method}() is only supported in eager mode.")
        return rows.cut(values(self._values), self.row_splits.numpy())

    def numpy(self) -> np.ndarray:
        """A NumPy array, which holds an array for each row if their lengths differ."""
        listed = self._rows("numpy", lambda values: values.numpy())
        if not listed:
            return np.zeros((0, 0, *(values := self._values.numpy()).shape[1:]), values.dtype)
        return np.array(listed) if len(set(map(len, listed))) == 1 else rows.objects(listed)

    def to_list(self) -> list[Any]:
        """Nested Python lists."""
        return self._rows("to_list", lambda v: v.to_list() if is_ragged(v) else v.numpy().tolist())

    def consumers(self) -> list[Any]:
        """The nodes that take any of its parts."""
        parts = self.flat_values, *self.nested_row_splits
        return list(dict.fromkeys(node for part in parts for node in part.consumers()))

    @property
    def _type_spec(self) -> Any:
        return self._shape_invariant_to_type_spec(self.shape)

    def _shape_invariant_to_type_spec(self, shape: Any) -> Any:
        spec: Any = lookup("tf.RaggedTensorSpec")
        return spec(shape, self.dtype, self.ragged_rank, self.row_splits.dtype)

    def __tf_tensor__(self, dtype: DTypeLike | None = None, name: str | None = None) -> Any:
        raise NotDenseError(
            "A RaggedTensor cannot be used as a dense tensor here. Pad it with to_tensor(), or "
            "work on its values with tf.ragged.map_flat_values."
        )

    def __bool__(self) -> bool:
        raise TypeError("RaggedTensor may not be used as a boolean.")

    def __iter__(self) -> Any:
        if self.shape[0] is None:
            return iter(self.row_splits)  # It fails with advice that fits.
        return (self[index] for index in range(self.shape[0]))

    def __repr__(self) -> str:
        if self._is_eager():
            return f"<tf.RaggedTensor {_text(self.numpy())}>"
        return f"tf.RaggedTensor(values={self._values}, row_splits={self.row_splits})"


def _text(item: Any) -> str:
    if not isinstance(item, np.ndarray):
        return str(item)
    if not item.size:
        return repr(item.tolist())
    return np.array2string(item, separator=", ", formatter={"all": _text})


def _levels(value: Sequence[Sequence[int] | int]) -> list[Any]:
    if isinstance(value, Tensor):
        raise TypeError("Expected a list with a tensor for each ragged axis, not one tensor.")
    return list(value)


def is_ragged(value: Any) -> bool:
    return isinstance(value, RaggedTensor)


def convert(value: Any, dtype_hint: DTypeLike | None = None) -> Any:
    """A ragged tensor as it is, and anything else as a dense one."""
    return value if is_ragged(value) else convert_to_tensor(value, dtype_hint=dtype_hint)


def partitions_of(value: Any) -> tuple[RowPartition, ...]:
    return value._nested_row_partitions if is_ragged(value) else ()


def flat_of(value: Any) -> Any:
    return value.flat_values if is_ragged(value) else value


def nested(values: Any, levels: Sequence[RowPartition]) -> Any:
    """`values` under partitions that are listed from the outermost, and trusted to fit."""
    if levels and is_ragged(values):
        values = values.with_row_splits_dtype(levels[0].dtype)
    for level in reversed(levels):
        values = RaggedTensor(values, level.with_dtype(levels[0].dtype), True)
    return values


def nrows_of(value: Any, dtype: DType = dtypes.int64) -> Tensor:
    return value.nrows(dtype) if is_ragged(value) else length_of(value, dtype)


def splits_dtype(*values: Any) -> DType:
    """The dtype in which the rows of all these can be counted."""
    found = {value.row_splits.dtype for value in values if is_ragged(value)}
    return dtypes.int32 if found == {dtypes.int32} else dtypes.int64


def positive_axis(axis: Any, value: Any, added: int = 0) -> int:
    """An axis of `value`, or of a result with `added` more axes, counted from the front."""
    if isinstance(axis, Tensor) and (axis := partitions.static_int(axis)) is None:
        raise ValueError("The axis of a ragged tensor has to be known while tracing.")
    if value.shape:
        return normalize_axis(axis, value.shape.rank + added)
    if axis < 0:
        raise ValueError(f"The axis {axis} can be negative only if the rank is known.")
    return int(axis)


def deepened(value: TensorLike, depth: int, dtype: DType) -> Any:
    """`value` with at least `depth` partitioned axes. Dense axes become uniform rows."""
    levels, flat = [level.with_dtype(dtype) for level in partitions_of(value)], flat_of(value)
    while len(levels) < depth:
        count, width = length_of(flat, dtype), length_of(flat, dtype, 1)
        levels.append(partitions.uniform(width, count, dtype))
        flat = _merged_dense(flat, 0, 1)
    return nested(flat, levels)


def _merged_dense(tensor: Any, outer: int, inner: int) -> Tensor:
    shape = raw.Shape(tensor)
    size = raw.Prod(shape[outer : inner + 1], 0, keep_dims=True)
    result = raw.Reshape(tensor, arrays.concat([shape[:outer], size, shape[inner + 1 :]], 0))
    known = tensor.shape
    result.set_shape(known[:outer] + [known[outer : inner + 1].num_elements()] + known[inner + 1 :])
    return result


def merged(value: Any, outer: int, inner: int) -> Any:
    """`merge_dims`, also for a dense tensor."""
    if outer == inner:
        return value
    if not is_ragged(value):
        return _merged_dense(value, outer, inner)
    if outer == 0:
        return merged(value.values, 0, inner - 1)
    if outer > 1:
        return value.with_values(merged(value.values, outer - 1, inner - 1))
    below = deepened(value.values, 1, value.row_splits.dtype)
    lengths = value.uniform_row_length, below.uniform_row_length
    width = None if lengths[0] is None or lengths[1] is None else lengths[0] * lengths[1]
    joined = RowPartition(pick(below.row_splits, value.row_splits), width)
    return merged(RaggedTensor(below.values, joined, True), 1, inner - 1)
