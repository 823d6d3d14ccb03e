"""`TensorArray`: a sequence of tensors that a loop can write one at a time."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.errors import InvalidArgumentError, OutOfRangeError
from thinflow.core.registry import raw
from thinflow.core.shapes import TensorShape, as_shape
from thinflow.core.tensor import Handle, SymbolicTensor, Tensor
from thinflow.core.type_spec import TensorSpec, TypeSpec, register
from thinflow.core.types import DTypeLike, ShapeLike, TensorLike
from thinflow.ops.functions import array
from thinflow.ops.state.lists import shape_vector


def _int32(value: TensorLike) -> Tensor:
    tensor = array.as_indices(value)
    return tensor if tensor.dtype is dtypes.int32 else raw.Cast(tensor, DstT=dtypes.int32)


class TensorArray(CompositeTensor):
    """Tensors of one dtype, by index. Always go on with the array that a write gives back.

    One made eagerly keeps its tensors in a Python list, which writes change in place. One made
    while tracing is a tensor list, `flow`, and each write gives a new array.
    """

    def __init__(
        self,
        dtype: DTypeLike,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: Any = None,
        flow: Tensor | None = None,
        infer_shape: bool = True,
        element_shape: ShapeLike = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        if handle is not None:
            raise NotImplementedError("TensorArray does not support `handle`. Give its `flow`.")
        self._dtype = as_dtype(dtype).base_dtype
        self._dynamic_size = bool(dynamic_size)
        self._infer_shape = infer_shape
        # All versions of an array share this list, so each learns the shape that any was given.
        self._shape = [as_shape(element_shape)]
        self._items: Any = None
        self._flow = flow
        self._length: int | None = None
        if flow is not None:
            if size is not None or getattr(flow, "dtype", None) is not dtypes.variant:
                raise ValueError("A TensorArray's flow must be a variant, given without a size.")
        elif size is None:
            raise ValueError("A TensorArray needs a size. With dynamic_size=True it may be 0.")
        elif context.graph is None:
            self._items = [None] * int(size)
            self._cleared: set[int] | None = None if clear_after_read is False else set()
        else:
            size = _int32(size)
            self._length = None if dynamic_size else array.static_ints(size)
            self._flow = self._reserved(size, name)

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def dynamic_size(self) -> bool:
        """Whether a write past the end makes it grow."""
        return self._dynamic_size

    @property
    def element_shape(self) -> TensorShape:
        """What is known of the shape of its tensors."""
        return self._shape[0]

    @property
    def handle(self) -> None:
        """Always `None`: the array is a value, and no resource."""
        return None

    @property
    def flow(self) -> Any:
        """The tensor list. An array made eagerly has none, and gives 0."""
        return array.constant(0) if self._items is not None else self._flow

    def _sizes(self) -> np.ndarray:
        return shape_vector(self.element_shape)

    def _reserved(self, size: TensorLike, name: str | None = None) -> Tensor:
        return raw.TensorListReserve(self._sizes(), size, element_dtype=self._dtype, name=name)

    def _list(self) -> Any:
        """The content as a tensor list, also if it was made eagerly."""
        if self._items is None:
            return self._flow
        flow = self._reserved(len(self._items))
        for index, item in enumerate(self._items):
            flow = flow if item is None else raw.TensorListSetItem(flow, index, item)
        return flow

    @property
    def _eager(self) -> bool:
        return self._items is not None and context.graph is None

    def _with(self, flow: Tensor, length: int | None) -> TensorArray:
        result = copy.copy(self)
        result._items, result._flow = None, flow
        result._length = None if self._dynamic_size else length
        return result

    def _accept(self, value: TensorLike) -> Tensor:
        value = convert_to_tensor(value, dtype_hint=self._dtype)
        if value.dtype is not self._dtype:
            message = (
                f"The TensorArray's dtype is {self._dtype.name}, but the value to write is "
                f"{value.dtype.name}. Convert it with tf.cast."
            )
            raise InvalidArgumentError.of(message) if self._eager else ValueError(message)
        return value

    def _learn(self, shape: TensorShape) -> None:
        if not self.element_shape.is_compatible_with(shape):
            raise ValueError(
                f"Inconsistent shapes: saw {shape} but expected {self.element_shape}. For tensors "
                "of different shapes, make the TensorArray with infer_shape=False."
            )
        if self._infer_shape:
            self._shape[0] = self.element_shape.merge_with(shape)

    def _position(self, index: int | np.generic, may_grow: bool) -> int:
        position = int(index)
        if position < 0 or (position >= len(self._items) and not may_grow):
            raise OutOfRangeError.of(
                f"Index {position} is outside a TensorArray of size {len(self._items)}."
            )
        return position

    def _item(self, position: int) -> Tensor:
        if self._items[position] is None:
            self._items[position] = array.zeros(self.element_shape, self._dtype)
        return self._items[position]

    def size(self, name: str | None = None) -> Any:
        """The number of tensors."""
        length = self._length if self._items is None else len(self._items)
        if length is None:
            return raw.TensorListLength(self._flow, name=name)
        return array.constant(length)

    def read(self, index: Any, name: str | None = None) -> Any:
        """The tensor at `index`, or zeros if none was written there."""
        if not self._eager:
            return raw.TensorListGetItem(
                self._list(), _int32(index), self._sizes(), element_dtype=self._dtype, name=name
            )
        position = self._position(index, may_grow=False)
        if self._items[position] is None and position in (self._cleared or ()):
            raise InvalidArgumentError.of(
                f"Could not read index {position} twice because it was cleared after a previous "
                "read. Make the TensorArray with clear_after_read=False."
            )
        item = self._item(position)
        if self._cleared is not None:
            self._cleared.add(position)
            self._items[position] = None
        return item

    def write(self, index: Any, value: TensorLike, name: str | None = None) -> TensorArray:
        """The array with `value` at `index`."""
        value = self._accept(value)
        if not self._eager:
            flow, grows = self._list(), self._dynamic_size
            self._learn(value.shape)
            flow = raw.TensorListSetItem(
                flow, _int32(index), value, resize_if_index_out_of_bounds=grows, name=name
            )
            return self._with(flow, self._length)
        position = self._position(index, self._dynamic_size)
        self._learn(value.shape)
        self._items += [None] * (position + 1 - len(self._items))
        self._items[position] = value
        return self

    def stack(self, name: str | None = None) -> Tensor:
        """All its tensors, joined along a new first axis."""
        if not self._eager:
            count = -1 if self._length is None else self._length
            return raw.TensorListStack(
                self._list(),
                self._sizes(),
                element_dtype=self._dtype,
                num_elements=count,
                name=name,
            )
        return self.gather(range(len(self._items)))

    def gather(self, indices: TensorLike, name: str | None = None) -> Tensor:
        """The tensors at the vector `indices`, joined along a new first axis."""
        if not self._eager:
            return raw.TensorListGather(
                self._list(), _int32(indices), self._sizes(), element_dtype=self._dtype, name=name
            )
        items = [self._item(self._position(index, may_grow=False)) for index in np.asarray(indices)]
        if items:
            return raw.Pack(items)
        known = self.element_shape.is_fully_defined()
        return array.zeros([0, *(self.element_shape if known else ())], self._dtype)

    def concat(self, name: str | None = None) -> Tensor:
        """All its tensors, joined along their first axis."""
        if self._eager and self._items:
            items = [self._item(position) for position in range(len(self._items))]
            if not items[0].shape.rank:
                raise OutOfRangeError.of("TensorArray.concat cannot join scalars. Use stack.")
            return array.concat(items, 0)
        sizes = shape_vector([None] + self.element_shape[1:])
        lengths, dtype = np.zeros(0, np.int64), self._dtype
        return raw.TensorListConcatV2(self._list(), sizes, lengths, element_dtype=dtype, name=name)[
            0
        ]

    def _replace(self, items: list[Any]) -> TensorArray:
        if len(items) > len(self._items) and not self._dynamic_size:
            raise ValueError(
                f"Cannot put {len(items)} tensors into a TensorArray of size {len(self._items)}."
            )
        self._items = items
        return self

    def unstack(self, value: TensorLike, name: str | None = None) -> TensorArray:
        """The array of the slices of `value` along its first axis."""
        value = self._accept(value)
        self._learn(value.shape[1:])
        if self._eager:
            return self._replace(array.unstack(value))
        flow = raw.TensorListFromTensor(value, shape_vector(value.shape[1:]), name=name)
        return self._with(flow, value.shape[0])

    def scatter(
        self, indices: TensorLike, value: TensorLike, name: str | None = None
    ) -> TensorArray:
        """The array with the slices of `value` written at the vector `indices`."""
        value = self._accept(value)
        if self._eager:
            for index, item in zip(np.asarray(indices), array.unstack(value), strict=True):
                self.write(index, item)
            return self
        flow = self._list()
        self._learn(value.shape[1:])
        flow = raw.TensorListScatterIntoExistingList(flow, value, _int32(indices), name=name)
        return self._with(flow, self._length)

    def split(self, value: TensorLike, lengths: TensorLike, name: str | None = None) -> TensorArray:
        """The array of consecutive parts of `value`, with `lengths` along its first axis."""
        value, lengths = self._accept(value), raw.Cast(array.as_indices(lengths), DstT=dtypes.int64)
        known = array.static_ints(lengths)
        if self._eager:
            parts = array.split(value, lengths) if lengths.shape.rank == 1 else None
            if parts is None:
                raise InvalidArgumentError.of(f"lengths must be a vector, but it is {lengths}.")
            return self._replace(parts)
        if known and len(set(known)) == 1:
            self._learn(known[:1] + value.shape[1:])
        flow = raw.TensorListSplit(value, self._sizes(), lengths, name=name)
        return self._with(flow, lengths.shape[0])

    def identity(self) -> TensorArray:
        """An array with the same content."""
        return self if self._eager else self._with(raw.Identity(self._list()), self._length)

    def grad(self, source: str, flow: Any = None, name: str | None = None) -> TensorArray:
        """Not supported, as in TensorFlow 2: gradients flow through the array's tensors."""
        raise NotImplementedError("TensorArray.grad is not supported. Use tf.GradientTape.")

    def close(self, name: str | None = None) -> Any:
        """Lets go of the tensors of an array that was made eagerly."""
        if not self._eager:
            return raw.NoOp(name=name)
        self._items.clear()
        return None

    def mark_used(self) -> None:
        """For programs that silence TensorFlow's warning about a result that goes unused."""

    @property
    def _type_spec(self) -> TensorArraySpec:
        spec = TensorArraySpec(
            self.element_shape, self._dtype, self._dynamic_size, self._infer_shape
        )
        return spec._of_length(self._length)

    def _shape_invariant_to_type_spec(self, shape: Any) -> TensorArraySpec:
        """As in TensorFlow, the invariant is that of the scalar `flow`, so says nothing."""
        return self._type_spec


@register("tf.TensorArraySpec")
class TensorArraySpec(TypeSpec):
    """The type of a `TensorArray`."""

    _length: int | None = None
    """A static size, which lets `stack` after a loop have a known shape. It is not saved."""

    def __init__(
        self,
        element_shape: TensorShape | None = None,
        dtype: DTypeLike = dtypes.float32,
        dynamic_size: bool = False,
        infer_shape: bool = True,
    ) -> None:
        self._element_shape = as_shape(element_shape)
        self._dtype = as_dtype(dtype)
        self._dynamic_size = bool(dynamic_size)
        self._infer_shape = bool(infer_shape)

    @staticmethod
    def from_value(value: TensorArray) -> TensorArraySpec:
        """The spec of an array."""
        if not isinstance(value, TensorArray):
            raise TypeError(f"Expected a TensorArray, but got {value!r}.")
        return value._type_spec

    @property
    def value_type(self) -> type:
        return TensorArray

    def _serialize(self) -> tuple[Any, ...]:
        return self._element_shape, self._dtype, self._dynamic_size, self._infer_shape

    def _of_length(self, length: int | None) -> TensorArraySpec:
        self._length = length
        return self

    def _key(self) -> Any:
        return super()._key(), self._length

    def most_specific_common_supertype(self, others: Sequence[Any]) -> Any:
        """The narrowest type that covers this one and the others, if there is one."""
        common = super().most_specific_common_supertype(others)
        agree = common is not None and all(other._length == self._length for other in others)
        return common._of_length(self._length) if agree else common  # type: ignore[union-attr]

    @property
    def _component_specs(self) -> list[TensorSpec]:
        return [TensorSpec([], dtypes.variant)]

    def _to_components(self, value: TensorArray) -> list[Any]:
        return [value._list()]

    def _from_components(self, components: Sequence[Any]) -> TensorArray:
        (flow,) = components
        if isinstance(flow, SymbolicTensor) and flow.handle_data is None:
            flow.handle_data = Handle(self._element_shape, self._dtype)
        made = TensorArray(
            self._dtype,
            flow=flow,
            dynamic_size=self._dynamic_size,
            infer_shape=self._infer_shape,
            element_shape=self._element_shape,
        )
        return made._with(flow, self._length)
