"""Ops that turn many items of a tensor list into one tensor, or a tensor into many items."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES, DType
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.shapes import TensorShape
from thinflow.core.static import constant_value_as_shape
from thinflow.core.tensor import Handle, Tensor
from thinflow.core.types import Array, Gradients, InferredShape, InferredShapes
from thinflow.ops.functions import array
from thinflow.ops.state.lists import (
    DTYPE,
    ListOp,
    described_shape,
    held_shape,
    list_of,
    require_fit,
    require_index,
    zero_item,
    zeros_for,
)
from thinflow.ops.state.tensor_list import TensorList


def stacked(items: TensorList, chosen: Sequence[Any], element_shape: TensorShape) -> np.ndarray:
    """Some items of a list as the rows of one array."""
    if not chosen:
        return zero_item(items, element_shape, ())[None][:0]
    if any(item is None for item in chosen):
        zero = zero_item(items, element_shape, chosen)
        chosen = [zero if item is None else item for item in chosen]
    require_fit(element_shape, chosen[0].shape)
    return np.stack(chosen)


def rows_of(tensor: np.ndarray, element_shape: TensorShape) -> list[np.ndarray]:
    if not tensor.ndim:
        raise ValueError("A scalar has no rows to put in a list")
    require_fit(element_shape, tensor.shape[1:])
    return [tensor[row, ...] for row in range(len(tensor))]


def _row_shape(tensor: Tensor) -> Tensor:
    """The shape of one row of a tensor, as a vector."""
    static = tensor.shape[1:]
    return array.as_indices(static) if static.is_fully_defined() else raw.Shape(tensor)[1:]


def _from_rows(tensor: Tensor, element_shape: Tensor) -> Handle:
    shape = constant_value_as_shape(element_shape)
    require_fit(shape, tensor.shape.with_rank_at_least(1)[1:])
    return Handle(shape, tensor.dtype)


@op(
    "TensorListStack",
    "input_handle: variant, element_shape: int32",
    "tensor: element_dtype",
    f"{DTYPE}, num_elements: int = -1",
)
class TensorListStack(ListOp):
    def shape(
        handle: Tensor, element_shape: Tensor, *, element_dtype: DType, num_elements: int
    ) -> InferredShape:
        count = None if num_elements < 0 else num_elements
        return [count] + held_shape(handle, element_dtype, element_shape)

    def kernel(
        handle: Array, element_shape: Array, *, element_dtype: DType, num_elements: int
    ) -> Array:
        items = list_of(handle, element_dtype)
        if num_elements not in (-1, items.length):
            raise ValueError(f"Expected a list with {num_elements} elements, not {items.length}")
        return stacked(items, items.items(), described_shape(element_shape))

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return raw.TensorListFromTensor(upstream, _row_shape(node.tensor)), None


@op(
    "TensorListFromTensor",
    "tensor: element_dtype, element_shape: shape_type",
    "output_handle: variant",
    shape_type=INDICES,
)
class TensorListFromTensor(ListOp):
    shape = _from_rows

    def kernel(tensor: Array, element_shape: Array, *, element_dtype: DType) -> TensorList:
        shape = described_shape(element_shape)
        return TensorList(element_dtype, shape).with_items(rows_of(tensor, shape))

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        count, dtype = node.tensor.shape[0], node.element_dtype
        count = -1 if count is None else count
        sizes = _row_shape(node.tensor)
        return raw.TensorListStack(upstream, sizes, element_dtype=dtype, num_elements=count), None


def _places(indices: np.ndarray) -> list[int]:
    if indices.ndim != 1:
        raise ValueError(f"indices must be a vector, but has shape {indices.shape}")
    return indices.tolist()


@op(
    "TensorListGather",
    "input_handle: variant, indices: int32, element_shape: int32",
    "values: element_dtype",
    DTYPE,
)
class TensorListGather(ListOp):
    def shape(
        handle: Tensor, indices: Tensor, element_shape: Tensor, *, element_dtype: DType
    ) -> InferredShape:
        return indices.shape.with_rank(1) + held_shape(handle, element_dtype, element_shape)

    def kernel(
        handle: Array, indices: Array, element_shape: Array, *, element_dtype: DType
    ) -> Array:
        items = list_of(handle, element_dtype)
        chosen = [items.get(require_index(items, index)) for index in _places(indices)]
        return stacked(items, chosen, described_shape(element_shape))

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        handle, indices = node.input_handle, node.indices
        # An item that is gathered twice gets the sum, whichever of its rows is scattered last.
        sums = raw.UnsortedSegmentSum(upstream, indices, raw.TensorListLength(handle))
        zeros, rows = zeros_for(handle, node.element_dtype), raw.GatherV2(sums, indices, 0)
        return raw.TensorListScatterIntoExistingList(zeros, rows, indices), None, None


def scattered(items: TensorList, tensor: np.ndarray, indices: np.ndarray) -> TensorList:
    """The list with the rows of `tensor` at `indices`, grown to hold them if need be."""
    rows, places = rows_of(tensor, items.element_shape), _places(indices)
    if len(rows) != len(places) or min(places, default=0) < 0:
        raise ValueError(f"indices must be {len(rows)} non-negative numbers, but got {indices}")
    changed = items.items()
    changed += [None] * (max(places, default=-1) + 1 - len(changed))
    for place, row in zip(places, rows, strict=True):
        changed[place] = row
    return items.with_items(changed)


def _scattered_rows(node: Application, upstream: Tensor) -> Tensor:
    sizes = _row_shape(node.tensor)
    return raw.TensorListGather(upstream, node.indices, sizes, element_dtype=node.element_dtype)


_SCATTER = "tensor: element_dtype, indices: int32, element_shape: shape_type"


class _Scatter(ListOp):
    def shape(
        tensor: Tensor, indices: Tensor, element_shape: Tensor, count: Tensor | None = None
    ) -> InferredShape:
        return _from_rows(tensor, element_shape)

    def kernel(
        tensor: Any, indices: Any, element_shape: Any, count: Any = -1, *, element_dtype: DType
    ) -> TensorList:
        if count < -1 or (count != -1 and indices.max(initial=-1) >= count):
            raise ValueError(f"A list of {count} elements cannot hold the indices {indices}")
        empty = TensorList(element_dtype, described_shape(element_shape))
        return scattered(empty.resized(max(int(count), 0)), tensor, indices)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return _scattered_rows(node, upstream), *[None] * (len(node.inputs) - 1)


op("TensorListScatter", _SCATTER, "output_handle: variant", shape_type=INDICES)(_Scatter)
op(
    "TensorListScatterV2",
    f"{_SCATTER}, num_elements: int32",
    "output_handle: variant",
    shape_type=INDICES,
)(_Scatter)


@op(
    "TensorListScatterIntoExistingList",
    "input_handle: variant, tensor: element_dtype, indices: int32",
    "output_handle: variant",
)
class TensorListScatterIntoExistingList(ListOp):
    def shape(input_handle: Tensor, tensor: Tensor, indices: Tensor) -> InferredShape:
        held = held_shape(input_handle, tensor.dtype)
        require_fit(held, tensor.shape.with_rank_at_least(1)[1:])
        return Handle(held, tensor.dtype)

    def kernel(
        input_handle: Array, tensor: Array, indices: Array, *, element_dtype: DType
    ) -> TensorList:
        return scattered(list_of(input_handle, element_dtype), tensor, indices)

    def gradient(node: Any, upstream: Any) -> Gradients:
        rest = node.op_def(upstream, array.zeros_like(node.tensor), node.indices)
        rest = raw.TensorListResize(rest, raw.TensorListLength(node.input_handle))
        return rest, _scattered_rows(node, upstream), None


def _any_length(shape: TensorShape) -> TensorShape:
    return [None] + shape.with_rank_at_least(1)[1:]


def concatenated(
    items: TensorList, shape: TensorShape, leading: Sequence[int] = ()
) -> tuple[Any, Any]:
    """The items joined along their first axis, and their lengths.

    `leading` has the lengths of the items that are not set.
    """
    shape, parts = items.element_shape.merge_with(shape), items.items()
    inner = _any_length(shape)[1:]
    for part in parts:
        if part is not None:
            inner = inner.merge_with(TensorShape(part.shape).with_rank_at_least(1)[1:])
    lengths = {len(part) for part in parts if part is not None}
    usual = lengths.pop() if shape[0] is None and len(lengths) == 1 else shape[0]
    bare = TensorList(items.dtype, [None] + inner)
    for index, part in enumerate(parts):
        if part is None:
            length = leading[index] if shape[0] is None and index < len(leading) else usual
            parts[index] = zero_item(bare, [length] + inner, ())
    joined = np.concatenate(parts) if parts else zero_item(bare, [0] + inner)
    return joined, np.array([len(part) for part in parts], np.int64)


class _Concat(ListOp):
    def gradient(node: Application, upstream: Tensor, _: Tensor) -> Gradients:
        sizes = raw.TensorListElementShape(node.input_handle, shape_type=dtypes.int32)
        items = raw.TensorListSplit(upstream, sizes, node.lengths)
        return items if len(node.inputs) == 1 else (items, None, None)


_JOINED = "tensor: element_dtype, lengths: int64"


@op("TensorListConcat", "input_handle: variant", _JOINED, f"{DTYPE}, element_shape: shape = None")
class TensorListConcat(_Concat):
    def shape(
        input_handle: Tensor, *, element_dtype: DType, element_shape: TensorShape
    ) -> InferredShapes:
        held = held_shape(input_handle, element_dtype).merge_with(element_shape)
        return _any_length(held), [None]

    def kernel(
        input_handle: Array, *, element_dtype: DType, element_shape: TensorShape
    ) -> Sequence[Array]:
        return concatenated(list_of(input_handle, element_dtype), element_shape)


@op(
    "TensorListConcatV2",
    "input_handle: variant, element_shape: shape_type, leading_dims: int64",
    _JOINED,
    DTYPE,
    shape_type=INDICES,
)
class TensorListConcatV2(_Concat):
    def shape(
        handle: Tensor, element_shape: Tensor, leading_dims: Tensor, *, element_dtype: DType
    ) -> InferredShapes:
        return _any_length(held_shape(handle, element_dtype, element_shape)), [None]

    def kernel(
        handle: Array, element_shape: Array, leading_dims: Array, *, element_dtype: DType
    ) -> Sequence[Array]:
        items = list_of(handle, element_dtype)
        return concatenated(items, described_shape(element_shape), leading_dims.tolist())


def split_rows(tensor: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    if not tensor.ndim or lengths.ndim != 1 or lengths.min(initial=0) < 0:
        raise ValueError(f"Cannot split shape {tensor.shape} into the lengths {lengths}")
    if lengths.sum() != len(tensor):
        raise ValueError(f"The lengths {lengths} must add up to the {len(tensor)} rows")
    return np.split(tensor, np.cumsum(lengths))[:-1]


@op(
    "TensorListSplit",
    "tensor: element_dtype, element_shape: shape_type, lengths: int64",
    "output_handle: variant",
    shape_type=INDICES,
)
class TensorListSplit(ListOp):
    def shape(tensor: Tensor, element_shape: Tensor, lengths: Tensor) -> InferredShape:
        shape = constant_value_as_shape(element_shape)
        require_fit(shape, _any_length(tensor.shape))
        return Handle(shape, tensor.dtype)

    def kernel(
        tensor: Array, element_shape: Array, lengths: Array, *, element_dtype: DType
    ) -> TensorList:
        shape, parts = described_shape(element_shape), split_rows(tensor, lengths)
        for part in parts:
            require_fit(shape, part.shape)
        return TensorList(element_dtype, shape).with_items(parts)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        sizes, dtype = array.concat([[-1], _row_shape(node.tensor)], 0), node.element_dtype
        joined, _ = raw.TensorListConcatV2(upstream, sizes, node.lengths, element_dtype=dtype)
        return joined, None, None
