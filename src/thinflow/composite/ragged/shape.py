"""`DynamicRaggedShape`, which `tf.shape` gives for a ragged tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.composite.ragged.partitions import RowPartition
from thinflow.composite.ragged.tensor import RAGGED_OVERLOADS
from thinflow.core.dtypes import DType
from thinflow.core.overloads import NotDenseError, Overloading
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike


class DynamicRaggedShape(Overloading):
    """The rows of each ragged axis, and the shape of the flat values."""

    _role_overloads = RAGGED_OVERLOADS

    def __init__(self, row_partitions: Sequence[RowPartition], inner_shape: Tensor) -> None:
        self.row_partitions = tuple(row_partitions)
        self.inner_shape = inner_shape

    @property
    def dtype(self) -> DType:
        return self.inner_shape.dtype

    @property
    def num_row_partitions(self) -> int:
        return len(self.row_partitions)

    @property
    def rank(self) -> Any:
        inner = self.inner_shape.shape[0]
        return None if inner is None else inner + len(self.row_partitions)

    def __getitem__(self, index: int) -> Any:
        """The size of an axis that is not ragged."""
        if not isinstance(index, int):
            raise TypeError(f"A ragged shape is indexed by one integer, not by {index!r}.")
        if self.rank is not None:
            index = range(self.rank)[index]
        if index == 0:
            return self.row_partitions[0].nrows()
        if index > len(self.row_partitions):
            return self.inner_shape[index - len(self.row_partitions)]
        if index < 0 or not self.row_partitions[index - 1].is_uniform():
            raise ValueError(f"Index {index} is not uniform: a ragged axis has no one size.")
        return self.row_partitions[index - 1].uniform_row_length()

    def __tf_tensor__(self, dtype: DTypeLike | None = None, name: str | None = None) -> Any:
        raise NotDenseError(
            "The shape of a RaggedTensor is not a tensor. Use its bounding_shape()."
        )

    def __repr__(self) -> str:
        return f"<DynamicRaggedShape {self.row_partitions} inner_shape={self.inner_shape}>"
