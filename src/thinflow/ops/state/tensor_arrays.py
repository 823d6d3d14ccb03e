"""The mutable tensor arrays and stacks that the loops of TensorFlow 1 graphs use.

The scalar `flow` that these ops pass on carries no data. It only puts them in order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core.dtypes import DType
from thinflow.core.registry import define_op, op
from thinflow.core.resources import Resource
from thinflow.core.shapes import SCALAR, UNKNOWN, TensorShape
from thinflow.core.tensor import Handle, Tensor
from thinflow.core.types import Array, ArrayLike, InferredShape, InferredShapes
from thinflow.ops.state.list_stacking import concatenated, rows_of, split_rows, stacked
from thinflow.ops.state.lists import held_shape, require_fit, zero_item
from thinflow.ops.state.tensor_list import TensorList

_FLOW = np.zeros((), np.float32)


class Slots(Resource):
    """An array's items. Each is written once, except in a gradient, where writes add up."""

    def __init__(self, dtype: DType, shape: TensorShape, size: int, **options: bool) -> None:
        self.dtype = dtype
        self.shape = shape
        self.options = options
        self.items: list[Any] = [None] * size
        self.shapes: dict[int, tuple[int, ...]] = {}
        """Of the items that have been written, also if they have been cleared since."""
        self.forward: dict[int, tuple[int, ...]] = {}
        """In a gradient, the shapes of the items that it is the gradient of."""
        self.gradients: dict[str, Slots] = {}

    @property
    def empty(self) -> TensorList:
        return TensorList(self.dtype, self.shape)

    def _require_index(self, index: int) -> None:
        if not 0 <= index < len(self.items):
            raise ValueError(f"Index {index} is outside a TensorArray of size {len(self.items)}")

    def write(self, index: int, item: np.ndarray) -> None:
        if self.options.get("dynamic_size"):
            self.items += [None] * (index + 1 - len(self.items))
        self._require_index(index)
        require_fit(self.shape, item.shape)
        if self.options.get("identical_element_shapes"):
            self.shape = TensorShape(item.shape)
        if index in self.shapes:
            if not self.options.get("adds") or self.shapes[index] != item.shape:
                raise ValueError(f"Index {index} of the TensorArray has already been written to")
            item = np.asarray(self.items[index] + item)
        self.items[index], self.shapes[index] = item, item.shape

    def read(self, index: int, shape: TensorShape = UNKNOWN) -> np.ndarray:
        self._require_index(index)
        item = self.items[index]
        if item is None and index in self.shapes:
            raise ValueError(f"Could not read index {index} twice, since clear_after_read is set")
        if item is None:
            return zero_item(self.empty, shape.merge_with(self.forward.get(index)))
        if self.options.get("clear_after_read"):
            self.items[index] = None
        return item


class Stack(Resource):
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.items: list[np.ndarray] = []


def _resource(handle: np.ndarray, kind: type, dtype: DType | None = None) -> Any:
    found = handle[()]
    if not isinstance(found, kind):
        raise ValueError(f"The resource is of the wrong kind: {type(found).__name__}")
    if dtype is not None and found.dtype is not dtype:
        raise ValueError(f"The TensorArray holds {found.dtype.name}, not {dtype.name}")
    return found


class _Stateful:
    stateful = True
    kernel_checks_shapes = True


@op(
    "TensorArrayV3",
    "size: int32",
    "handle: resource, flow: float32",
    "dtype: type, element_shape: shape = None, dynamic_size: bool = False, "
    "clear_after_read: bool = True, identical_element_shapes: bool = False, "
    "tensor_array_name: string = ''",
)
class TensorArrayV3(_Stateful):
    differentiable = False

    def shape(size: Tensor, *, dtype: DType, element_shape: TensorShape) -> InferredShapes:
        return Handle(element_shape, dtype), SCALAR

    def kernel(size: Array, **attrs: Any) -> Sequence[object]:
        if size.ndim or size < 0:
            raise ValueError(f"size must be a non-negative scalar, not {size}")
        options = {name: value for name, value in attrs.items() if isinstance(value, bool)}
        return Slots(attrs["dtype"], attrs["element_shape"], size.item(), **options), _FLOW


@op(
    "TensorArrayGradV3",
    "handle: resource, flow_in: float32",
    "grad_handle: resource, flow_out: float32",
    "source: string",
)
class TensorArrayGradV3(_Stateful):
    differentiable = False

    def shape(handle: Tensor, flow_in: Tensor) -> InferredShapes:
        return handle.handle_data or SCALAR, SCALAR

    def kernel(handle: Array, flow_in: Array, *, source: str) -> Sequence[object]:
        slots = _resource(handle, Slots)
        if source not in slots.gradients:
            slots.gradients[source] = Slots(slots.dtype, slots.shape, len(slots.items), adds=True)
            slots.gradients[source].forward = slots.shapes
        return slots.gradients[source], flow_in


@op("TensorArraySizeV3", "handle: resource, flow_in: float32", "size: int32")
class TensorArraySizeV3(_Stateful):
    differentiable = False

    def shape(handle: Tensor, flow_in: Tensor) -> InferredShape:
        return SCALAR

    def kernel(handle: Array, flow_in: Array) -> ArrayLike:
        return len(_resource(handle, Slots).items)


@op(
    "TensorArrayReadV3",
    "handle: resource, index: int32, flow_in: float32",
    "value: dtype",
    "dtype: type",
)
class TensorArrayReadV3(_Stateful):
    def shape(handle: Tensor, index: Tensor, flow_in: Tensor) -> InferredShape:
        return held_shape(handle)

    def kernel(handle: Array, index: Array, flow_in: Array, *, dtype: DType) -> Array:
        return _resource(handle, Slots, dtype).read(index.item())


@op(
    "TensorArrayGatherV3",
    "handle: resource, indices: int32, flow_in: float32",
    "value: dtype",
    "dtype: type, element_shape: shape = None",
)
class TensorArrayGatherV3(_Stateful):
    def shape(
        handle: Tensor, indices: Tensor, flow_in: Tensor, *, element_shape: TensorShape
    ) -> InferredShape:
        return indices.shape.with_rank(1) + held_shape(handle).merge_with(element_shape)

    def kernel(
        handle: Array, indices: Array, flow_in: Array, *, dtype: DType, element_shape: TensorShape
    ) -> Array:
        slots = _resource(handle, Slots, dtype)
        chosen = [slots.read(index, element_shape) for index in indices.ravel().tolist()]
        return stacked(slots.empty, chosen, element_shape)


@op(
    "TensorArrayConcatV3",
    "handle: resource, flow_in: float32",
    "value: dtype, lengths: int64",
    "dtype: type, element_shape_except0: shape = None",
)
class TensorArrayConcatV3(_Stateful):
    def shape(
        handle: Tensor, flow_in: Tensor, *, element_shape_except0: TensorShape
    ) -> InferredShapes:
        return [None] + element_shape_except0, [None]

    def kernel(
        handle: Array, flow_in: Array, *, dtype: DType, element_shape_except0: TensorShape
    ) -> Sequence[Array]:
        slots = _resource(handle, Slots, dtype)
        items = slots.empty.with_items(map(slots.read, range(len(slots.items))))
        return concatenated(items, [None] + element_shape_except0)


def _writer(name: str, inputs: str, placed: Callable[..., Any]) -> None:
    """`placed` gives the indices and the items from the inputs."""

    def kernel(handle: Array, first: Array, second: Array, flow_in: Array, *, T: DType) -> Array:
        slots = _resource(handle, Slots, T)
        for index, item in zip(*placed(first, second), strict=True):
            slots.write(index, item)
        return flow_in

    inputs = f"handle: resource, {inputs}, flow_in: float32"
    rules = {"shape": lambda *inputs: SCALAR, "kernel": kernel, "effects": True}
    define_op(name, inputs, "flow_out: float32", "", {}, **rules)


_writer("TensorArrayWriteV3", "index: int32, value: T", lambda i, value: ([i.item()], [value]))
_writer(
    "TensorArrayScatterV3",
    "indices: int32, value: T",
    lambda indices, value: (indices.ravel().tolist(), rows_of(value, UNKNOWN)),
)
_writer(
    "TensorArraySplitV3",
    "value: T, lengths: int64",
    lambda value, lengths: (range(lengths.size), split_rows(value, lengths)),
)


class _Close:
    effects = True
    differentiable = False

    def kernel(handle: Array) -> None:
        _resource(handle, Slots | Stack).items.clear()  # type: ignore[arg-type]


op("TensorArrayCloseV3", "handle: resource")(_Close)
op("StackCloseV2", "handle: resource")(_Close)


@op("StackV2", "max_size: int32", "handle: resource", "elem_type: type, stack_name: string = ''")
class StackV2(_Stateful):
    def shape(max_size: Tensor) -> InferredShape:
        return SCALAR

    def kernel(max_size: Array) -> Resource:
        return Stack(max_size.item())


@op("StackPushV2", "handle: resource, elem: T", "output: T", "swap_memory: bool = False")
class StackPushV2:
    effects = True

    def shape(handle: Tensor, elem: Tensor) -> InferredShape:
        return elem

    def kernel(handle: Array, elem: Array) -> Array:
        stack = _resource(handle, Stack)
        if len(stack.items) == stack.limit:
            raise ValueError(f"The stack overflowed its max_size of {stack.limit}")
        stack.items.append(elem)
        return elem


@op("StackPopV2", "handle: resource", "elem: elem_type", "elem_type: type")
class StackPopV2:
    effects = True

    def kernel(handle: Array, *, elem_type: DType) -> Array:
        items = _resource(handle, Stack).items
        if not items or items[-1].dtype != elem_type.numpy:
            raise ValueError(f"The stack has no {elem_type.name} tensor on top")
        return items.pop()
