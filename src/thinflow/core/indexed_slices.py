"""`IndexedSlices`: some rows of a larger tensor, as the gradient of a gather is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.core import dtypes
from thinflow.core.composite_tensor import NativeComposite
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.graph import Graph, Operation
from thinflow.core.registry import raw
from thinflow.core.shapes import UNKNOWN, TensorShape, as_shape, merge_dims
from thinflow.core.static import constant_value_as_shape
from thinflow.core.tensor import Tensor
from thinflow.core.type_spec import TensorSpec, TypeSpec, register
from thinflow.core.types import DTypeLike, ShapeLike, TensorLike


class IndexedSlices(NativeComposite):
    """Stands for a tensor of zeros to whose row `indices[i]` the slice `values[i]` is added."""

    def __init__(
        self, values: TensorLike, indices: TensorLike, dense_shape: TensorLike | None = None
    ) -> None:
        # As in TensorFlow they are kept as given, so that a session can give arrays back in one.
        self._values: Any = values
        self._indices: Any = indices
        self._dense_shape: Any = dense_shape

    @property
    def values(self) -> Any:
        """The slices."""
        return self._values

    @property
    def indices(self) -> Any:
        """The row of each slice. Rows may repeat."""
        return self._indices

    @property
    def dense_shape(self) -> Any:
        """The shape of the whole tensor as a vector, or `None`."""
        return self._dense_shape

    @property
    def shape(self) -> TensorShape:
        """The static shape of the whole tensor."""
        if self._dense_shape is None:
            return UNKNOWN
        return constant_value_as_shape(convert_to_tensor(self._dense_shape))

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    @property
    def name(self) -> str:
        return self._values.name

    @property
    def device(self) -> str:
        return self._values.device

    @property
    def op(self) -> Operation:
        return self._values.op

    @property
    def graph(self) -> Graph:
        return self._values.graph

    def consumers(self) -> list[Operation]:
        """The nodes that take the values."""
        return self._values.consumers()

    @property
    def _type_spec(self) -> IndexedSlicesSpec:
        values, indices = convert_to_tensor(self._values), convert_to_tensor(self._indices)
        shape = TensorShape([None]).concatenate(values.shape[1:])
        count = merge_dims(values.shape[0], indices.shape[0])
        shape_dtype = None
        if self._dense_shape is not None:
            shape, shape_dtype = shape.merge_with(self.shape), _dtype_of(self._dense_shape)
        return IndexedSlicesSpec(shape, values.dtype, indices.dtype, shape_dtype, [count])

    def __tf_tensor__(self, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
        if dtype is not None and not self.dtype.is_compatible_with(dtype):
            raise ValueError(
                f"Tensor conversion requested dtype {as_dtype(dtype).name} for IndexedSlices "
                f"with dtype {self.dtype.name}."
            )
        if self._dense_shape is None:
            raise ValueError("IndexedSlices without a dense_shape cannot become a tensor.")
        rows = convert_to_tensor(self._dense_shape)[0]
        return raw.UnsortedSegmentSum(self._values, self._indices, rows, name=name)

    def __neg__(self) -> IndexedSlices:
        return IndexedSlices(-self._values, self._indices, self._dense_shape)

    def __str__(self) -> str:
        shape = "" if self._dense_shape is None else f", dense_shape={self._dense_shape}"
        return f"IndexedSlices(indices={self._indices}, values={self._values}{shape})"


def _dtype_of(value: object) -> DType:
    return convert_to_tensor(value).dtype


@register("tf.IndexedSlicesSpec")
class IndexedSlicesSpec(TypeSpec):
    """The type of an `IndexedSlices`."""

    def __init__(
        self,
        shape: ShapeLike = None,
        dtype: DTypeLike = dtypes.float32,
        indices_dtype: DTypeLike = dtypes.int64,
        dense_shape_dtype: DTypeLike | None = None,
        indices_shape: ShapeLike = None,
    ) -> None:
        self._shape = as_shape(shape)
        self._values_dtype = as_dtype(dtype)
        self._indices_dtype = as_dtype(indices_dtype)
        self._dense_shape_dtype = dense_shape_dtype and as_dtype(dense_shape_dtype)
        self._indices_shape = as_shape(indices_shape).with_rank(1)

    @property
    def value_type(self) -> type:
        return IndexedSlices

    def _serialize(self) -> tuple[Any, ...]:
        return (
            self._shape,
            self._values_dtype,
            self._indices_dtype,
            self._dense_shape_dtype,
            self._indices_shape,
        )

    @property
    def _component_specs(self) -> tuple[TensorSpec, ...]:
        specs = [
            TensorSpec(self._indices_shape.concatenate(self._shape[1:]), self._values_dtype),
            TensorSpec(self._indices_shape, self._indices_dtype),
        ]
        if self._dense_shape_dtype is not None:
            specs.append(TensorSpec([self._shape.rank], self._dense_shape_dtype))
        return tuple(specs)

    def _to_components(self, value: IndexedSlices) -> tuple[Any, ...]:
        parts = value.values, value.indices, value.dense_shape
        return tuple(convert_to_tensor(part) for part in parts if part is not None)

    def _from_components(self, components: Sequence[Any]) -> IndexedSlices:
        return IndexedSlices(*components)
