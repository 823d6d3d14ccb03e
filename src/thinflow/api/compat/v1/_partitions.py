"""Variables that are kept in parts along one axis, and the functions that choose the parts."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import thinflow.api as tf
from thinflow.core import dtypes
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.graph import Operation
from thinflow.core.shapes import TensorShape, as_shape
from thinflow.core.tensor import Operand, Tensor
from thinflow.core.types import DTypeLike, ShapeLike, TensorLike
from thinflow.core.variable import Variable

Partitioner = Callable[..., Sequence[int]]
"""Takes a `shape` and a `dtype`, and gives the number of parts along each axis."""


@dataclasses.dataclass
class SaveSliceInfo:
    """Where a variable lies in the larger one under whose name it is saved."""

    full_name: str
    full_shape: Sequence[int]
    var_offset: Sequence[int]
    var_shape: Sequence[int]

    @property
    def spec(self) -> str:
        """The place, as the ops that save and restore take it."""
        extents = (f"{a},{b}" for a, b in zip(self.var_offset, self.var_shape, strict=True))
        return " ".join([*map(str, self.full_shape), ":".join(extents)])

    def single_slice_dim(self, shape: Sequence[int]) -> int | None:
        """The axis along which a part of this shape is cut, if it is not the whole."""
        return next((i for i, size in enumerate(shape) if size != self.full_shape[i]), None)

    def single_offset(self, shape: Sequence[int]) -> int:
        """Where the part starts along `single_slice_dim`."""
        axis = self.single_slice_dim(shape)
        return 0 if axis is None else self.var_offset[axis]


def slice_of(variable: object) -> SaveSliceInfo | None:
    """The place of a part in its partitioned variable, or `None` for any other variable."""
    return getattr(variable, "_save_slice_info", None)


def cut(name: str, shape: list[int], counts: Sequence[int]) -> list[SaveSliceInfo]:
    """The parts for what a partitioner gave. The first ones take the rows that are left over."""
    axes = [axis for axis, count in enumerate(counts) if count != 1]
    if len(counts) != len(shape) or len(axes) > 1 or min(counts) < 1:
        raise ValueError(
            f"A partitioner must give a count for each axis of {shape}, of which at most one is "
            f"above 1, but it gave {counts}."
        )
    axis = axes[0] if axes else 0
    size, extra = divmod(shape[axis], counts[axis])
    if not size:
        raise ValueError(f"{name} with shape {shape} is too small for {counts[axis]} parts.")
    sizes = [size + (number < extra) for number in range(counts[axis])]
    return [
        SaveSliceInfo(
            name,
            shape,
            [start if other == axis else 0 for other in range(len(shape))],
            [*shape[:axis], length, *shape[axis + 1 :]],
        )
        for start, length in zip(itertools.accumulate([0, *sizes]), sizes, strict=False)
    ]


class PartitionedVariable(Operand):
    """The parts of one variable. As a tensor it is their concatenation."""

    def __init__(
        self,
        name: str,
        shape: ShapeLike,
        dtype: DTypeLike,
        variable_list: Sequence[Variable],
        partitions: Sequence[int],
    ) -> None:
        self.name, self._shape, self._dtype = name, as_shape(shape), as_dtype(dtype)
        self._variable_list, self._partitions = list(variable_list), list(partitions)
        self._axis = self._partitions.index(max(partitions))

    __hash__, __eq__, __ne__ = object.__hash__, object.__eq__, object.__ne__

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    def get_shape(self) -> TensorShape:
        """The shape of the whole."""
        return self._shape

    def __iter__(self) -> Iterator[Variable]:
        return iter(self._variable_list)

    def __len__(self) -> int:
        return len(self._variable_list)

    def _get_variable_list(self) -> list[Variable]:
        return self._variable_list

    def as_tensor(self) -> Tensor:
        """The present value of the whole."""
        with tf.control_dependencies(None), tf.name_scope(f"{self.name}/ConcatPartitions/"):
            whole = tf.concat(self._variable_list, self._axis)
        with tf.name_scope(""):
            return tf.identity(whole, name=self.name)

    def __tf_tensor__(self, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
        return tf.convert_to_tensor(self.as_tensor(), dtype)

    def _update(self, method: str, value: TensorLike, name: str | None, read: bool) -> list[Update]:
        if not isinstance(value, list | PartitionedVariable):
            value = tf.split(value, [part.shape[self._axis] for part in self], self._axis)
        pairs = zip(self, value, strict=True)
        return [getattr(part, method)(new, name=name, read_value=read) for part, new in pairs]

    def assign(
        self,
        value: TensorLike,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> list[Update]:
        """Replaces the parts by those of a tensor, or by the items of a list."""
        return self._update("assign", value, name, read_value)

    def assign_add(
        self,
        value: TensorLike,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> list[Update]:
        """Adds to each part."""
        return self._update("assign_add", value, name, read_value)

    def assign_sub(
        self,
        value: TensorLike,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> list[Update]:
        """Subtracts from each part."""
        return self._update("assign_sub", value, name, read_value)


Update = Variable | Tensor | Operation


def parts_of(value: object) -> list[Variable]:
    """The parts of a partitioned variable, the items of a list, or else the value in a list."""
    return list(value) if isinstance(value, PartitionedVariable | list | tuple) else [value]  # type: ignore[list-item]


def _along(axis: int, count: Callable[[list[int], DType], int]) -> Partitioner:
    def partitioner(shape: ShapeLike, dtype: DTypeLike = dtypes.float32) -> list[int]:
        sizes = as_shape(shape).as_list()
        if axis >= len(sizes):
            raise ValueError(f"Cannot partition a variable of shape {sizes} along axis {axis}.")
        counts = [1] * len(sizes)
        counts[axis] = max(1, min(count(sizes, as_dtype(dtype)), sizes[axis]))
        return counts

    return partitioner


def _byte_count(sizes: list[int], dtype: DType, bytes_per_string: int) -> int:
    return math.prod(sizes) * (bytes_per_string if dtype is dtypes.string else dtype.size)


def fixed_size_partitioner(num_shards: int, axis: int = 0) -> Partitioner:
    """Cuts a variable into `num_shards` parts, or into single rows if it has fewer."""
    return _along(axis, lambda sizes, dtype: num_shards)


def variable_axis_size_partitioner(
    max_shard_bytes: int,
    axis: int = 0,
    bytes_per_string_element: int = 16,
    max_shards: int | None = None,
) -> Partitioner:
    """Cuts a variable into as few parts as keeps each within `max_shard_bytes`."""
    if min(max_shard_bytes, bytes_per_string_element, max_shards or 1) < 1:
        raise ValueError("max_shard_bytes, bytes_per_string_element and max_shards must be >= 1.")

    def count(sizes: list[int], dtype: DType) -> int:
        row_bytes = _byte_count(sizes, dtype, bytes_per_string_element) // sizes[axis]
        needed = math.ceil(sizes[axis] / max(1, max_shard_bytes // row_bytes))
        return min(needed, max_shards or needed)

    return _along(axis, count)


def min_max_variable_partitioner(
    max_partitions: int = 1,
    axis: int = 0,
    min_slice_size: int = 256 << 10,
    bytes_per_string_element: int = 16,
) -> Partitioner:
    """Cuts a variable into parts of about `min_slice_size` bytes, but at most `max_partitions`."""

    def count(sizes: list[int], dtype: DType) -> int:
        total = _byte_count(sizes, dtype, bytes_per_string_element)
        return min(max_partitions, math.ceil(total / min_slice_size))

    return _along(axis, count)
