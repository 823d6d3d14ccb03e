"""Tensor lists that hold one value for each iteration of a loop."""

from __future__ import annotations

import numpy as np

from thinflow.core.dtypes import DType
from thinflow.core.registry import raw
from thinflow.core.shapes import TensorShape, as_shape
from thinflow.core.tensor import Handle, SymbolicTensor, Tensor
from thinflow.core.types import ShapeLike, TensorLike


def element_shape(shape: ShapeLike) -> np.ndarray:
    """A static shape as list ops take it, with -1 for what is unknown."""
    shape = as_shape(shape)
    sizes = -1 if shape.rank is None else [-1 if size is None else size for size in shape]
    return np.array(sizes, np.int32)


def empty_list(shape: ShapeLike, dtype: DType) -> Tensor:
    made = raw.EmptyTensorList(element_shape(shape), -1, element_dtype=dtype)
    made.handle_data = Handle(as_shape(shape), dtype)
    return made


def reserved_list(shape: TensorShape, dtype: DType, count: TensorLike) -> Tensor:
    return raw.TensorListReserve(element_shape(shape), count, element_dtype=dtype)


def item(stack: Tensor, index: TensorLike, like: Tensor) -> SymbolicTensor:
    """An element that has been set, of the type of `like`."""
    value = raw.TensorListGetItem(stack, index, element_shape(like.shape), element_dtype=like.dtype)
    value.set_shape(like.shape)
    value.handle_data = like.handle_data
    return value


def all_rows(stack: Tensor, like: Tensor) -> Tensor:
    """The items of a list, joined along their first axis. Their other sizes must be static."""
    sizes = element_shape(like.shape)
    if like.shape.is_fully_defined() and like.shape.num_elements():
        stacked = raw.TensorListStack(stack, sizes, element_dtype=like.dtype)
        return raw.Reshape(stacked, [-1, *like.shape[1:]])
    return raw.TensorListConcatV2(stack, sizes, np.zeros(0, np.int64), element_dtype=like.dtype)[0]
