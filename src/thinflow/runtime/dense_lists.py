"""Tensor lists in compiled code: one buffer of equal items, which loops update in place."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim, Shape, hint
from thinflow.compiler.ir import NotLowerable, Value
from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.shapes import TensorShape
from thinflow.ops.state.tensor_list import TensorList

Partial = tuple[Any, ...] | None
"""A shape with `None` for each unknown size, or `None` if even its rank is unknown."""
Ranges = Mapping[Value, tuple[Dim, Dim]]
"""The least and greatest value of each loop counter."""


@dataclasses.dataclass(eq=False)
class DenseList:
    """Items that are not set are zeros. The buffer is made when the items' shape first shows."""

    dtype: DType
    declared: Partial
    length: Value
    capacity: Dim
    buffer: Value | None = None
    make_buffer: Callable[[Shape], Value] | None = None
    has_room: bool = False
    """Whether one more item fits, though the length is known only at run time."""
    most: Dim = -1

    def items(self, shape: Partial = None) -> Value:
        """The buffer, whose items have to fit `shape`."""
        shape = _merged(self.declared if self.buffer is None else self.buffer.shape[1:], shape)
        if self.buffer is None:
            if shape is None or any(size is None for size in shape):
                raise NotLowerable("the shape of a list's items is not known")
            whole = (self.capacity, *shape)
            self.buffer = (
                self.make_buffer(whole) if self.make_buffer else prim.full(whole, 0, self.dtype)
            )
        return self.buffer

    def changed(self, **fields: Any) -> DenseList:
        return dataclasses.replace(self, **fields)

    def to_host(self) -> Callable[..., TensorList]:
        """A function from the length and the buffer, if it has one, to the list."""
        declared = self.declared and [size if type(size) is int else None for size in self.declared]
        empty = TensorList(
            self.dtype, TensorShape(declared), self.most if type(self.most) is int else -1
        )

        def build(length: np.ndarray, buffer: np.ndarray | None = None) -> TensorList:
            if buffer is None:
                return empty.resized(int(length))
            return empty.with_items(buffer[row, ...] for row in range(int(length)))

        return build


def _merged(a: Partial, b: Partial) -> Partial:
    if a is None or b is None:
        return b if a is None else a
    pairs = list(zip(a, b, strict=True))
    if any(x is not None and y is not None and x != y for x, y in pairs):
        raise NotLowerable("a list's items differ in shape")
    return tuple(y if x is None else x for x, y in pairs)


def _partial(sizes: Value) -> Partial:
    return tuple(None if size < 0 else size for size in prim.ints(sizes)) if sizes.ndim else None


def _number(number: Dim) -> Value:
    return prim.constant(number, dtypes.int32)


def span(index: Value, ranges: Ranges) -> tuple[Dim, Dim] | None:
    """The least and greatest value of a scalar, as far as loop counters decide them."""
    if index.array is not None:
        return (prim.ints(index),) * 2
    if index.op in ("pin", "reshape"):
        return span(index.args[0], ranges)
    if index.op not in ("add", "sub") or all(arg.array is None for arg in index.args):
        return ranges.get(index)
    a, b = (span(arg, ranges) for arg in index.args)
    if a is None or b is None:
        return None
    return (a[0] + b[0], a[1] + b[1]) if index.op == "add" else (a[0] - b[1], a[1] - b[0])


def _within(index: Value, items: DenseList, ranges: Ranges) -> bool:
    known = span(index, ranges) if items.length.array is not None else None
    return known is not None and known[0] >= 0 and known[1] < prim.ints(items.length)


def _require_index(index: Value, items: DenseList, ranges: Ranges) -> None:
    if index.ndim or not _within(index, items, ranges):
        count = "fewer" if items.length.array is None else prim.ints(items.length)
        message = f"Trying to access element {{}} in a list with {count} elements"
        prim.check((index >= 0) & (index < items.length), message, index)


def _row(buffer: Value, index: Value) -> Value:
    item = buffer.shape[1:]
    return prim.reshape(prim.dynamic_slice(buffer, [index, *[0] * len(item)], (1, *item)), item)


def _with_row(buffer: Value, index: Value, item: Value) -> Value:
    return prim.dynamic_update(buffer, prim.expand_dims(item, 0), [index, *[0] * item.ndim])


def _empty(ranges: Ranges, attrs: Any, sizes: Value, most: Value) -> Any:
    return [DenseList(attrs["element_dtype"], _partial(sizes), _number(0), 0, most=prim.ints(most))]


def _reserve(ranges: Ranges, attrs: Any, sizes: Value, count: Value) -> Any:
    if count.ndim or prim.ints(count) < 0:
        raise NotLowerable("the length is no count")
    return [DenseList(attrs["element_dtype"], _partial(sizes), count, prim.ints(count))]


def _from_tensor(ranges: Ranges, attrs: Any, tensor: Value, sizes: Value) -> Any:
    declared, count = _partial(sizes), tensor.shape[0]
    _merged(declared, tensor.shape[1:])
    return [DenseList(tensor.dtype, declared, _number(count), count, tensor)]


def _length(ranges: Ranges, attrs: Any, items: DenseList) -> Any:
    return [items.length]


def _element_shape(ranges: Ranges, attrs: Any, items: DenseList) -> Any:
    shape = items.declared
    sizes = -1 if shape is None else [-1 if size is None else size for size in shape]
    return [prim.constant(sizes, attrs["shape_type"])]


def _get(ranges: Ranges, attrs: Any, items: DenseList, index: Value, sizes: Value) -> Any:
    _require_index(index, items, ranges)
    return [_row(items.items(None if items.buffer is not None else _partial(sizes)), index)]


def _set(ranges: Ranges, attrs: Any, items: DenseList, index: Value, item: Value) -> Any:
    if attrs["resize_if_index_out_of_bounds"] and not _within(index, items, ranges):
        if (
            index.array is None
            or items.length.array is None
            or prim.ints(index) != prim.ints(items.length)
        ):
            raise NotLowerable("a list grows to a place that is known only at run time")
        return _push(ranges, attrs, items, item)
    _require_index(index, items, ranges)
    return [items.changed(buffer=_with_row(items.items(item.shape), index, item))]


def _push(ranges: Ranges, attrs: Any, items: DenseList, item: Value) -> Any:
    buffer = items.items(item.shape)
    if items.length.array is None and not items.has_room:
        raise NotLowerable("a list grows by an amount that is known only at run time")
    if items.most >= 0 and items.most <= items.capacity - items.has_room:
        prim.check(items.length < _number(items.most), "Tried to push an item into a full list")
    if items.length.array is not None and prim.ints(items.length) >= items.capacity:
        buffer = prim.pad(buffer, [(0, items.capacity + 1), *[(0, 0)] * item.ndim])
    buffer, length = _with_row(buffer, items.length, item), items.length + 1
    return [items.changed(buffer=buffer, length=length, capacity=buffer.shape[0], has_room=False)]


def _pop(ranges: Ranges, attrs: Any, items: DenseList, sizes: Value) -> Any:
    prim.check(items.length > 0, "Trying to pop from an empty list")
    buffer, last = items.items(_partial(sizes)), items.length - 1
    return [items.changed(length=last), _row(buffer, last)]


def _stack(ranges: Ranges, attrs: Any, items: DenseList, sizes: Value) -> Any:
    count = prim.ints(items.length)
    if attrs.get("num_elements", -1) not in (-1, hint(count)):
        raise NotLowerable("the list has another length than expected")
    if attrs.get("num_elements", -1) != -1:
        count = int(count)
    return [prim.slice_axis(items.items(_partial(sizes)), 0, 0, count)]


def _concat(ranges: Ranges, attrs: Any, items: DenseList, sizes: Value, leading: Value) -> Any:
    if leading.size != 0:
        raise NotLowerable("the items may differ in length")
    whole = prim.slice_axis(items.items(), 0, 0, prim.ints(items.length))
    count, rows, *rest = whole.shape
    lengths = prim.broadcast(prim.constant(rows, dtypes.int64), [count])
    return [prim.reshape(whole, (count * rows, *rest)), lengths]


def _gather(ranges: Ranges, attrs: Any, items: DenseList, indices: Value, sizes: Value) -> Any:
    if indices.ndim != 1:
        raise NotLowerable("the indices are no vector")
    _require_index(indices, items, ranges)
    return [prim.take(items.items(_partial(sizes)), indices)]


def _zeros_like(ranges: Ranges, attrs: Any, items: DenseList) -> Any:
    declared = items.declared if items.buffer is None else items.buffer.shape[1:]
    return [items.changed(declared=declared, buffer=None, make_buffer=None)]


def _add(ranges: Ranges, attrs: Any, *lists: DenseList) -> Any:
    if any(items.length is not lists[0].length for items in lists):
        raise NotLowerable("the lists may differ in length")
    shapes = [items.buffer.shape[1:] for items in lists if items.buffer is not None]
    first, *others = (items.items(shapes[0] if shapes else None) for items in lists)
    if any(other.shape != first.shape for other in others):
        raise NotLowerable("the lists differ in capacity")
    return [lists[0].changed(buffer=functools.reduce(prim.add, others, first))]


RULES: dict[str, Callable[..., Any]] = {
    "EmptyTensorList": _empty,
    "TensorListReserve": _reserve,
    "TensorListFromTensor": _from_tensor,
    "TensorListLength": _length,
    "TensorListElementShape": _element_shape,
    "TensorListGetItem": _get,
    "TensorListSetItem": _set,
    "TensorListPushBack": _push,
    "TensorListPopBack": _pop,
    "TensorListStack": _stack,
    "TensorListConcatV2": _concat,
    "TensorListGather": _gather,
}
GENERAL_RULES: dict[str, Callable[..., Any]] = {"ZerosLike": _zeros_like, "AddN": _add}
"""For ops that take tensors too."""
