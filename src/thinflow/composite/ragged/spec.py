"""`RaggedTensorSpec`, which takes a ragged tensor apart for functions and datasets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.composite.ragged.partitions import RowPartition, cast
from thinflow.composite.ragged.tensor import RaggedTensor, convert, flat_of, nested, partitions_of
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.registry import raw
from thinflow.core.shapes import TensorShape, as_shape
from thinflow.core.tensor import Tensor
from thinflow.core.type_spec import BatchableTypeSpec, TensorSpec, register
from thinflow.core.types import DTypeLike, TensorLike


@register("tf.RaggedTensorSpec")
class RaggedTensorSpec(BatchableTypeSpec):
    """Describes a ragged tensor. With `ragged_rank=0`, a dense one that is batched raggedly."""

    __module__ = "tensorflow.python.ops.ragged.ragged_tensor"
    __slots__ = ("_dtype", "_ragged_rank", "_row_splits_dtype", "_shape")

    def __init__(
        self,
        shape: Sequence[int | None] | TensorShape | None = None,
        dtype: DTypeLike = dtypes.float32,
        ragged_rank: int | None = None,
        row_splits_dtype: DTypeLike = dtypes.int64,
        flat_values_spec: Any = None,
    ) -> None:
        if flat_values_spec is not None:
            raise NotImplementedError("thinflow does not support flat_values_spec.")
        self._shape = as_shape(shape)
        self._dtype = as_dtype(dtype)
        self._row_splits_dtype = as_dtype(row_splits_dtype)
        rank = self._shape.rank
        if ragged_rank is None and rank is None:
            raise ValueError("Must specify ragged_rank or a shape with a known rank.")
        self._ragged_rank = rank - 1 if ragged_rank is None else ragged_rank
        if not isinstance(self._ragged_rank, int):
            raise TypeError(f"ragged_rank must be an int, not {ragged_rank!r}.")
        if rank is not None and self._ragged_rank >= rank:
            raise ValueError(f"ragged_rank, {ragged_rank}, must be less than the rank, {rank}.")

    @classmethod
    def from_value(cls, value: Any) -> RaggedTensorSpec:
        """The spec of a ragged tensor."""
        return cls(value.shape, value.dtype, value.ragged_rank, value.row_splits.dtype)

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def ragged_rank(self) -> int:
        return self._ragged_rank

    @property
    def row_splits_dtype(self) -> DType:
        return self._row_splits_dtype

    @property
    def flat_values_spec(self) -> None:
        """Always `None`: the innermost values are a dense tensor."""

    @property
    def value_type(self) -> type:
        return RaggedTensor if self._ragged_rank > 0 else Tensor

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        """Whether some value could be of both types."""
        if self._ragged_rank == 0 and isinstance(spec_or_value, Tensor | TensorSpec):
            return TensorSpec(self._shape, self._dtype).is_compatible_with(spec_or_value)
        return super().is_compatible_with(spec_or_value)

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self._dtype, self._ragged_rank, self._row_splits_dtype

    @property
    def _component_specs(self) -> list[TensorSpec]:
        depth, count = self._ragged_rank, self._shape[0] if self._shape.rank else None
        if depth <= 0:
            return [TensorSpec(self._shape, self._dtype)]
        sizes = [None if count is None else count + 1] + [None] * (depth - 1)
        values = TensorSpec([None] + self._shape[depth + 1 :], self._dtype)
        return [values, *(TensorSpec([size], self._row_splits_dtype) for size in sizes)]

    def _to_components(self, value: Any) -> list[Any]:
        return [flat_of(value), *(level.row_splits() for level in partitions_of(value))]

    def _from_components(self, components: Sequence[Tensor]) -> Any:
        values, *nested_splits = map(convert_to_tensor, components)
        levels = []
        for axis, splits in enumerate(nested_splits, 1):
            size = self._shape[axis]
            levels.append(RowPartition(splits, None if size is None else cast(size, splits.dtype)))
        return nested(values, levels)

    def _with_depth(self, shape: TensorShape, depth: int) -> RaggedTensorSpec:
        return RaggedTensorSpec(shape, self._dtype, depth, self._row_splits_dtype)

    def _batch(self, batch_size: int | None) -> RaggedTensorSpec:
        return self._with_depth([batch_size] + self._shape, self._ragged_rank + 1)

    def _unbatch(self) -> RaggedTensorSpec:
        return self._with_depth(self._shape[1:], self._ragged_rank - 1)

    # As one variant tensor, which can be stacked and sliced along leading axes as a dense one can.
    @property
    def _flat_tensor_specs(self) -> list[TensorSpec]:
        return [TensorSpec(None, dtypes.variant)]

    def _encoded(self, value: TensorLike, batched: bool) -> list[Any]:
        values, *splits = self._to_components(convert(value))
        if len(splits) != self._ragged_rank:
            raise ValueError(f"Expected ragged_rank {self._ragged_rank}, but got {len(splits)}.")
        return [raw.RaggedTensorToVariant(splits, values, batched_input=batched)]

    def _to_tensor_list(self, value: TensorLike) -> list[Any]:
        return self._encoded(value, False)

    def _to_batched_tensor_list(self, value: RaggedTensor) -> list[Any]:
        return self._encoded(value, True)

    def _from_compatible_tensor_list(self, tensor_list: list[Any]) -> RaggedTensor | Tensor:
        splits, values = raw.RaggedTensorFromVariant(
            tensor_list[0],
            input_ragged_rank=-1,
            output_ragged_rank=max(self._ragged_rank, 0),
            Tvalues=self._dtype,
            Tsplits=self._row_splits_dtype,
        )
        for part, spec in zip([values, *splits], self._component_specs, strict=True):
            part.set_shape(spec.shape)
        return self._from_components([values, *splits])
