"""Ops that make a tensor list, and read or change one item of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES, DType
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.shapes import SCALAR, UNKNOWN, TensorShape
from thinflow.core.static import constant_value_as_shape
from thinflow.core.tensor import Handle, Tensor
from thinflow.core.types import Array, ArrayLike, Gradients, InferredShape, InferredShapes
from thinflow.ops.array.creation import full, zero_of
from thinflow.ops.functions import array
from thinflow.ops.state.tensor_list import TensorList

DTYPE = "element_dtype: type"


def list_of(handle: np.ndarray, dtype: DType | None = None) -> TensorList:
    """The list in a variant, in a kernel."""
    items = handle[()]
    if not isinstance(items, TensorList):
        raise ValueError(f"The variant must be one list, but it is a {type(items).__name__}")
    if dtype is not None and items.dtype is not dtype:
        raise ValueError(f"The list holds {items.dtype.name} tensors, not {dtype.name}")
    return items


def described_shape(sizes: np.ndarray) -> TensorShape:
    """The shape that an `element_shape` input stands for, in a kernel."""
    if sizes.ndim > 1 or sizes.min(initial=0) < -1 or (sizes.ndim == 0 and sizes != -1):
        raise ValueError(f"element_shape must be -1 or a vector of sizes and -1, not {sizes}")
    return TensorShape([None if n < 0 else n for n in sizes.tolist()]) if sizes.ndim else UNKNOWN


def held_shape(
    handle: Tensor, dtype: DType | None = None, element_shape: Tensor | None = None
) -> TensorShape:
    """The static shape of a list's items, with what an `element_shape` input adds."""
    held = handle.handle_data
    if held is not None and dtype is not None and held.dtype is not dtype:
        raise ValueError(f"The list holds {held.dtype.name} tensors, not {dtype.name}")
    shape = UNKNOWN if held is None else held.shape
    if element_shape is None:
        return shape
    return shape.merge_with(constant_value_as_shape(element_shape))


def require_fit(shape: TensorShape, item: Sequence[int] | TensorShape) -> None:
    if not shape.is_compatible_with(item):
        raise ValueError(f"An item of shape {item} does not fit a list of items of shape {shape}")


def zero_item(
    items: TensorList, element_shape: TensorShape, others: Sequence[Array | None] | None = None
) -> np.ndarray:
    """What an item that is not set counts as. If need be, `others` give its shape."""
    shape = items.element_shape.merge_with(element_shape)
    if not shape.is_fully_defined():
        for other in items.items() if others is None else others:
            shape = shape if other is None else shape.merge_with(other.shape)
    if not shape.is_fully_defined():
        raise ValueError(
            f"Tried to read an item that is not set, but the items' shape {shape} is not fully "
            "defined. Write it first, or give an element_shape"
        )
    return full(shape.as_list(), zero_of(items.dtype.numpy))


def zeros_for(handle: Tensor, dtype: DType) -> Tensor:
    """A list as long as `handle` in which nothing is set, which is a gradient of zero."""
    sizes = raw.TensorListElementShape(handle, shape_type=dtypes.int32)
    return raw.TensorListReserve(sizes, raw.TensorListLength(handle), element_dtype=dtype)


class ListOp:
    kernel_checks_shapes = True


class _Making(ListOp):
    differentiable = False

    def shape(element_shape: Tensor, count: Tensor, *, element_dtype: DType) -> InferredShape:
        count.shape.assert_has_rank(0)
        return Handle(constant_value_as_shape(element_shape), element_dtype)


@op(
    "EmptyTensorList",
    "element_shape: shape_type, max_num_elements: int32",
    "handle: variant",
    DTYPE,
    shape_type=INDICES,
)
class EmptyTensorList(_Making):
    def kernel(
        element_shape: Array, max_num_elements: Array, *, element_dtype: DType
    ) -> TensorList:
        return TensorList(element_dtype, described_shape(element_shape), max_num_elements.item())


def _length(count: np.ndarray) -> int:
    if count.ndim or count < 0:
        raise ValueError(f"The length of a list must be a non-negative scalar, not {count}")
    return count.item()


@op(
    "TensorListReserve",
    "element_shape: shape_type, num_elements: int32",
    "handle: variant",
    DTYPE,
    shape_type=INDICES,
)
class TensorListReserve(_Making):
    def kernel(element_shape: Array, num_elements: Array, *, element_dtype: DType) -> TensorList:
        empty = TensorList(element_dtype, described_shape(element_shape))
        return empty.resized(_length(num_elements))


@op("TensorListLength", "input_handle: variant", "length: int32")
class TensorListLength(ListOp):
    differentiable = False

    def shape(input_handle: Tensor) -> InferredShape:
        return SCALAR

    def kernel(input_handle: Array) -> ArrayLike:
        return list_of(input_handle).length


def shape_vector(shape: TensorShape, dtype: DType = dtypes.int32) -> np.ndarray:
    """A static shape as an `element_shape` input: -1 stands for what is unknown."""
    return np.array([-1 if size is None else size for size in shape] if shape else -1, dtype.numpy)


@op(
    "TensorListElementShape",
    "input_handle: variant",
    "element_shape: shape_type",
    "shape_type: type",
    shape_type=INDICES,
)
class TensorListElementShape(ListOp):
    differentiable = False

    def shape(input_handle: Tensor) -> InferredShape:
        held = held_shape(input_handle)
        return [held.rank] if held else None

    def known(input_handle: Tensor) -> object:
        held = held_shape(input_handle)
        return held.as_list() if held else None

    def kernel(input_handle: Array, *, shape_type: DType) -> Array:
        return shape_vector(list_of(input_handle).element_shape, shape_type)


def _with_item(handle: Tensor, item: Tensor) -> Handle:
    held = held_shape(handle, item.dtype)
    require_fit(held, item.shape)
    return Handle(held, item.dtype)


def _pushed(items: TensorList, item: np.ndarray) -> TensorList:
    require_fit(items.element_shape, item.shape)
    if items.length == items.max_length:
        raise ValueError(f"Tried to push an item into a full list of {items.length}")
    return items.set(items.length, item)


@op("TensorListPushBack", "input_handle: variant, tensor: element_dtype", "output_handle: variant")
class TensorListPushBack(ListOp):
    shape = _with_item

    def kernel(input_handle: Array, tensor: Array, *, element_dtype: DType) -> TensorList:
        return _pushed(list_of(input_handle, element_dtype), tensor)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        sizes = array.shape_of(node.tensor)
        return raw.TensorListPopBack(upstream, sizes, element_dtype=node.element_dtype)


@op(
    "TensorListPushBackBatch",
    "input_handles: variant, tensor: element_dtype",
    "output_handles: variant",
)
class TensorListPushBackBatch:
    differentiable = False

    def shape(input_handles: Tensor, tensor: Tensor) -> InferredShape:
        return input_handles.shape.with_rank(1).merge_with(tensor.shape.with_rank_at_least(1)[:1])

    def kernel(input_handles: Array, tensor: Array, *, element_dtype: DType) -> object:
        result = np.empty(input_handles.shape, object)
        for row in range(len(result)):
            result[row] = _pushed(list_of(input_handles[row, ...], element_dtype), tensor[row, ...])
        return result


def _item(items: TensorList, index: int, element_shape: np.ndarray) -> np.ndarray:
    item = items.get(index)
    return zero_item(items, described_shape(element_shape)) if item is None else item


@op(
    "TensorListPopBack",
    "input_handle: variant, element_shape: int32",
    "output_handle: variant, tensor: element_dtype",
    DTYPE,
)
class TensorListPopBack(ListOp):
    def shape(
        input_handle: Tensor, element_shape: Tensor, *, element_dtype: DType
    ) -> InferredShapes:
        rest = Handle(held_shape(input_handle), element_dtype)
        return rest, held_shape(input_handle, element_dtype, element_shape)

    def kernel(
        input_handle: Array, element_shape: Array, *, element_dtype: DType
    ) -> Sequence[object]:
        items = list_of(input_handle, element_dtype)
        if not items.length:
            raise ValueError("Trying to pop from an empty list")
        return items.resized(items.length - 1), _item(items, items.length - 1, element_shape)

    def gradient(node: Application, rest: Tensor, item: Tensor) -> Gradients:
        rest = zeros_for(node.output_handle, node.element_dtype) if rest is None else rest
        item = array.zeros_like(node.tensor) if item is None else item
        return raw.TensorListPushBack(rest, item), None


def require_index(items: TensorList, index: int) -> int:
    if not 0 <= index < items.length:
        raise ValueError(f"Trying to access element {index} in a list with {items.length} elements")
    return index


@op(
    "TensorListGetItem",
    "input_handle: variant, index: int32, element_shape: Tshape",
    "item: element_dtype",
    f"{DTYPE}, Tshape: type = int32",
    Tshape=INDICES,
)
class TensorListGetItem(ListOp):
    def shape(
        input_handle: Tensor, index: Tensor, element_shape: Tensor, *, element_dtype: DType
    ) -> InferredShape:
        return held_shape(input_handle, element_dtype, element_shape)

    def kernel(
        input_handle: Array, index: Array, element_shape: Array, *, element_dtype: DType
    ) -> Array:
        items = list_of(input_handle, element_dtype)
        return _item(items, require_index(items, index.item()), element_shape)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        zeros = zeros_for(node.input_handle, node.element_dtype)
        return raw.TensorListSetItem(zeros, node.index, upstream), None, None


@op(
    "TensorListSetItem",
    "input_handle: variant, index: int32, item: element_dtype",
    "output_handle: variant",
    "resize_if_index_out_of_bounds: bool = False",
)
class TensorListSetItem(ListOp):
    def shape(input_handle: Tensor, index: Tensor, item: Tensor) -> InferredShape:
        return _with_item(input_handle, item)

    def kernel(input_handle: Array, index: Array, item: Array, **attrs: Any) -> TensorList:
        items, place = list_of(input_handle, attrs["element_dtype"]), index.item()
        if place < 0 or not attrs["resize_if_index_out_of_bounds"]:
            require_index(items, place)
        require_fit(items.element_shape, item.shape)
        return items.set(place, item)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        index, sizes = node.index, array.shape_of(node.item)
        item = raw.TensorListGetItem(upstream, index, sizes, element_dtype=node.element_dtype)
        rest = raw.TensorListSetItem(upstream, index, array.zeros_like(node.item))
        if node.resize_if_index_out_of_bounds:
            rest = raw.TensorListResize(rest, raw.TensorListLength(node.input_handle))
        return rest, None, item


@op("TensorListResize", "input_handle: variant, size: int32", "output_handle: variant")
class TensorListResize(ListOp):
    def shape(input_handle: Tensor, size: Tensor) -> InferredShape:
        return input_handle.handle_data or SCALAR

    def kernel(input_handle: Array, size: Array) -> TensorList:
        return list_of(input_handle).resized(_length(size))

    def gradient(node: Any, upstream: Any) -> Gradients:
        return node.op_def(upstream, raw.TensorListLength(node.input_handle)), None


@op("TensorListConcatLists", "input_a: variant, input_b: variant", "output: variant", DTYPE)
class TensorListConcatLists:
    differentiable = False

    def shape(input_a: Tensor, input_b: Tensor, *, element_dtype: DType) -> InferredShape:
        shape = input_a.shape.merge_with(input_b.shape)
        held = held_shape(input_a, element_dtype).merge_with(held_shape(input_b, element_dtype))
        return Handle(held, element_dtype) if shape.rank == 0 else shape

    def kernel(input_a: Array, input_b: Array, *, element_dtype: DType) -> object:
        result = np.empty(input_a.shape, object)
        for place in np.ndindex(result.shape):
            a, b = (list_of(each[(*place, ...)], element_dtype) for each in (input_a, input_b))
            empty = TensorList(element_dtype, a.element_shape.merge_with(b.element_shape))
            result[place] = empty.with_items(a.items() + b.items())
        return result
