"""The ops on lists of tensors, with the defaults that `list_ops` gives them."""

from __future__ import annotations

from typing import Any

from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType
from thinflow.core.registry import raw
from thinflow.core.shapes import as_shape
from thinflow.core.tensor import Tensor


def _sizes(shape: Any) -> Tensor:
    """A shape as these ops take it, with -1 for what is unknown."""
    if isinstance(shape, Tensor):
        return shape
    known = as_shape(shape)
    sizes = -1 if known.rank is None else [-1 if n is None else n for n in known.as_list()]
    return convert_to_tensor(sizes, dtypes.int32)


def empty_tensor_list(
    element_shape: Any,
    element_dtype: DType,
    max_num_elements: int | None = None,
    name: str | None = None,
) -> Tensor:
    most = -1 if max_num_elements is None else max_num_elements
    return raw.EmptyTensorList(_sizes(element_shape), most, element_dtype=element_dtype, name=name)


def tensor_list_from_tensor(tensor: Tensor, element_shape: Any, name: str | None = None) -> Tensor:
    return raw.TensorListFromTensor(tensor, _sizes(element_shape), name=name)


def tensor_list_length(input_handle: Tensor, name: str | None = None) -> Tensor:
    return raw.TensorListLength(input_handle, name=name)


def tensor_list_gather(
    input_handle: Tensor,
    indices: Tensor,
    element_dtype: DType,
    element_shape: Any = None,
    name: str | None = None,
) -> Tensor:
    sizes = _sizes(element_shape)
    return raw.TensorListGather(
        input_handle, indices, sizes, element_dtype=element_dtype, name=name
    )


def tensor_list_stack(
    input_handle: Tensor,
    element_dtype: DType,
    num_elements: int = -1,
    element_shape: Any = None,
    name: str | None = None,
) -> Tensor:
    attrs = {"element_dtype": element_dtype, "num_elements": num_elements}
    return raw.TensorListStack(input_handle, _sizes(element_shape), **attrs, name=name)


def tensor_list_concat_lists(
    input_a: Tensor, input_b: Tensor, element_dtype: DType, name: str | None = None
) -> Tensor:
    return raw.TensorListConcatLists(input_a, input_b, element_dtype=element_dtype, name=name)


def tensor_list_push_back_batch(
    input_handles: Tensor, tensor: Tensor, name: str | None = None
) -> Tensor:
    return raw.TensorListPushBackBatch(input_handles, tensor, name=name)
