"""`SparseTensor`, which holds only some of its elements, and its spec."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from thinflow.core import dtypes, static
from thinflow.core.composite_tensor import NativeComposite
from thinflow.core.convert import convert_to_tensor
from thinflow.core.default_session import Feeds, Session, run_in_session
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.overloads import NotDenseError, RoleOverloads
from thinflow.core.registry import raw
from thinflow.core.shapes import TensorShape, as_shape, merge_dims, unknown_shape
from thinflow.core.tensor import Tensor
from thinflow.core.type_spec import BatchableTypeSpec, TensorSpec, register
from thinflow.core.types import DTypeLike, ShapeLike, TensorLike

SPARSE_OVERLOADS = RoleOverloads("thinflow.composite.sparse_overloads")


class SparseTensorValue(NamedTuple):
    """A sparse tensor as three NumPy arrays."""

    indices: Any
    values: Any
    dense_shape: Any


class SparseTensor(NativeComposite):
    """A tensor of shape `dense_shape` that is zero except for `values[i]` at `indices[i]`."""

    _role_overloads = SPARSE_OVERLOADS

    # Keras recognises it by the name and module of its class.
    __module__ = "tensorflow.python.framework.sparse_tensor"

    def __init__(self, indices: TensorLike, values: TensorLike, dense_shape: TensorLike) -> None:
        self._indices = convert_to_tensor(indices, dtypes.int64, name="indices")
        self._values = convert_to_tensor(values, name="values")
        self._dense_shape = convert_to_tensor(dense_shape, dtypes.int64, name="dense_shape")
        count, rank = self._indices.shape.with_rank(2)
        merge_dims(count, self._values.shape.with_rank(1)[0])
        rank = merge_dims(rank, self._dense_shape.shape.with_rank(1)[0])
        known = static.constant_value_as_shape(self._dense_shape)
        self._shape = known.merge_with(unknown_shape(rank))

    @classmethod
    def from_value(cls, sparse_tensor_value: Any) -> SparseTensor:
        """A sparse tensor with the parts of another, or of a `SparseTensorValue`."""
        value = sparse_tensor_value
        if not is_sparse(value):
            raise TypeError(f"Expected a SparseTensor or a SparseTensorValue, not {value!r}.")
        return cls(value.indices, value.values, value.dense_shape)

    @property
    def indices(self) -> Any:
        """The place of each value: an `int64` matrix with a column for each axis."""
        return self._indices

    @property
    def values(self) -> Any:
        """The elements that are held, as a vector."""
        return self._values

    @property
    def dense_shape(self) -> Any:
        """The shape, as an `int64` tensor."""
        return self._dense_shape

    @property
    def shape(self) -> TensorShape:
        """The static shape."""
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    @property
    def op(self) -> Any:
        """The node that makes `values`."""
        return self._values.op

    @property
    def graph(self) -> Any:
        return self._indices.graph

    def get_shape(self) -> TensorShape:
        """The static shape."""
        return self._shape

    def set_shape(self, shape: ShapeLike | None) -> None:
        """Adds to what is known of the shape."""
        self._shape = self._shape.merge_with(shape)

    def with_values(self, new_values: Any) -> SparseTensor:
        """A sparse tensor with other values in the same places."""
        return shaped((self._indices, new_values, self._dense_shape), self._shape)

    def eval(self, feed_dict: Feeds = None, session: Session | None = None) -> object:
        """Its `SparseTensorValue` in a session, by default in the default one."""
        return run_in_session(self, feed_dict, session)

    def consumers(self) -> list[Any]:
        """The nodes that take any of its parts."""
        return list(dict.fromkeys(node for part in self.parts for node in part.consumers()))

    @property
    def parts(self) -> tuple[Any, Any, Any]:
        """The indices, the values and the dense shape, in the order in which ops take them."""
        return self._indices, self._values, self._dense_shape

    @property
    def _type_spec(self) -> SparseTensorSpec:
        return SparseTensorSpec(self._shape, self.dtype)

    def _shape_invariant_to_type_spec(self, shape: Any) -> SparseTensorSpec:
        # As in TensorFlow, the invariant describes `dense_shape` and not the tensor.
        return SparseTensorSpec(unknown_shape(as_shape(shape).with_rank(1)[0]), self.dtype)

    def __tf_tensor__(self, dtype: DTypeLike | None = None, name: str | None = None) -> Any:
        raise NotDenseError(
            "A SparseTensor cannot be used as a dense tensor here. Use the functions in "
            "tf.sparse, or convert it with tf.sparse.to_dense."
        )

    def __mul__(self, y: TensorLike) -> SparseTensor:
        dense = convert_to_tensor(y, self.dtype)
        return self.with_values(raw.SparseDenseCwiseMul(*self.parts, dense))

    def __truediv__(self, y: TensorLike) -> SparseTensor:
        values, dense = self._values, convert_to_tensor(y, self.dtype)
        if self.dtype.is_integer:
            wide = dtypes.float32 if self.dtype.size <= 2 else dtypes.float64
            values, dense = raw.Cast(values, DstT=wide), raw.Cast(dense, DstT=wide)
        quotients = raw.SparseDenseCwiseDiv(self._indices, values, self._dense_shape, dense)
        return self.with_values(quotients)

    def __repr__(self) -> str:
        return "SparseTensor(indices={!s}, values={!s}, dense_shape={!s})".format(*self.parts)


def is_sparse(value: TensorLike) -> bool:
    return isinstance(value, SparseTensor | SparseTensorValue)


def as_sparse(value: TensorLike) -> SparseTensor:
    """`value`, which has to be sparse, as a `SparseTensor`."""
    return value if isinstance(value, SparseTensor) else SparseTensor.from_value(value)


def shaped(parts: Any, shape: Any) -> SparseTensor:
    """The sparse tensor of these parts, with more that is known of its shape."""
    result = SparseTensor(*parts)
    # What a graph only claims of a shape gives way to the sizes that are at hand.
    with contextlib.suppress(ValueError):
        result.set_shape(shape)
    return result


@register("tf.SparseTensorSpec")
class SparseTensorSpec(BatchableTypeSpec):
    """Describes a sparse tensor."""

    __module__ = "tensorflow.python.framework.sparse_tensor"
    __slots__ = ("_dtype", "_shape")

    def __init__(self, shape: Any = None, dtype: DTypeLike = dtypes.float32) -> None:
        self._shape = as_shape(shape)
        self._dtype = as_dtype(dtype)

    @classmethod
    def from_value(cls, value: Any) -> SparseTensorSpec:
        """The spec of a sparse tensor."""
        value = as_sparse(value)
        return cls(value.shape, value.dtype)

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def value_type(self) -> type:
        return SparseTensor

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self._dtype

    @property
    def _component_specs(self) -> list[TensorSpec]:
        rank = self._shape.rank
        return [
            TensorSpec([None, rank], dtypes.int64),
            TensorSpec([None], self._dtype),
            TensorSpec([rank], dtypes.int64),
        ]

    def _to_components(self, value: Any) -> list[Any]:
        return list(as_sparse(value).parts)

    def _from_components(self, components: list[Tensor]) -> Any:
        if not any(hasattr(type(part), "__tf_tensor__") for part in components):
            return SparseTensorValue(*components)
        return shaped(components, self._shape)

    def _batch(self, batch_size: int | None) -> SparseTensorSpec:
        return SparseTensorSpec([batch_size] + self._shape, self._dtype)

    def _unbatch(self) -> SparseTensorSpec:
        if self._shape.rank == 0:
            raise ValueError("Unbatching a tensor is only supported for rank >= 1")
        return SparseTensorSpec(self._shape[1:], self._dtype)

    # As one variant tensor, which can be stacked and sliced along leading axes as a dense one can.
    @property
    def _flat_tensor_specs(self) -> list[TensorSpec]:
        return [TensorSpec(None, dtypes.variant)]

    def _to_tensor_list(self, value: SparseTensor) -> list[Any]:
        return [raw.SerializeSparse(*as_sparse(value).parts, out_type=dtypes.variant)]

    def _to_batched_tensor_list(self, value: SparseTensor) -> list[Any]:
        self._unbatch()
        return [raw.SerializeManySparse(*as_sparse(value).parts, out_type=dtypes.variant)]

    def _from_compatible_tensor_list(self, tensor_list: list[Any]) -> SparseTensor:
        parts = raw.DeserializeSparse(tensor_list[0], dtype=self._dtype)
        for part, spec in zip(parts, self._component_specs, strict=True):
            part.set_shape(spec.shape)
        return shaped(parts, self._shape)
