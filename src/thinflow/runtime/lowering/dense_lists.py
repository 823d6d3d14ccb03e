"""Tensor lists in compiled code: one buffer of equal items, which loops update in place."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeAlias

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim, Shape, hint
from thinflow.compiler.ir import NotLowerable, Value
from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.opdef import Attrs
from thinflow.core.shapes import TensorShape
from thinflow.ops.state.tensor_list import TensorList

Partial: TypeAlias = tuple[Dim | None, ...] | None
"""A shape with `None` for each unknown size, or `None` if even its rank is unknown."""
Ranges: TypeAlias = dict[Value, tuple[Dim, Dim]]
"""The least and greatest value of each loop counter."""
Results: TypeAlias = "list[Value | DenseList]"


@dataclasses.dataclass(eq=False)
class Room:
    """The lengths to which a list may grow in one turn of a loop, which has to provide for them."""

    lengths: list[Value] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(eq=False)
class DenseList:
    """Items that are not set are zeros. The buffer is made when the items' shape first shows."""

    dtype: DType
    declared: Partial
    length: Value
    capacity: Dim
    buffer: Value | None = None
    make_buffer: Callable[[Shape], Value] | None = None
    room: Room | None = None
    """Of the innermost loop, if that carries the list."""
    padded: bool = True
    """Whether the buffer's rows past the length are zeros."""
    most: Dim = -1

    def items(self, shape: Partial = None) -> Value:
        """The buffer, whose items have to fit `shape`."""
        shape = _merged(self.declared if self.buffer is None else self.buffer.shape[1:], shape)
        if self.buffer is None:
            sizes = [size for size in shape or () if size is not None]
            if shape is None or len(sizes) < len(shape):
                raise NotLowerable("the shape of a list's items is not known")
            whole = (self.capacity, *sizes)
            self.buffer = (
                self.make_buffer(whole) if self.make_buffer else prim.full(whole, 0, self.dtype)
            )
        return self.buffer

    def changed(self, **fields: object) -> DenseList:
        return dataclasses.replace(self, **fields)  # type: ignore[arg-type]

    def empty(self) -> TensorList:
        """A list of its kind, on the host."""
        declared = self.declared and [size if type(size) is int else None for size in self.declared]
        most = self.most if type(self.most) is int else -1
        return TensorList(self.dtype, TensorShape(declared), most)


def _merged(a: Partial, b: Partial) -> Partial:
    if a is None or b is None:
        return b if a is None else a
    pairs = list(zip(a, b, strict=False))
    if len(a) != len(b) or any(x is not None and y is not None and x != y for x, y in pairs):
        raise NotLowerable("a list's items differ in shape")
    return tuple(y if x is None else x for x, y in pairs)


def _partial(sizes: Value) -> Partial:
    if sizes.ndim > 1:
        raise NotLowerable("the shape of the items is no vector")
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


def _scalar(index: Value) -> Value:
    if index.ndim:
        raise NotLowerable("the index is no scalar")
    return index


def _row(buffer: Value, index: Value) -> Value:
    item = buffer.shape[1:]
    if buffer.shape[0] == 0:  # No index gets past its check.
        return prim.full(item, 0, buffer.dtype)
    return prim.reshape(prim.dynamic_slice(buffer, [index, *[0] * len(item)], (1, *item)), item)


def _with_row(buffer: Value, index: Value, item: Value) -> Value:
    if buffer.shape[0] == 0:
        return buffer
    return prim.dynamic_update(buffer, prim.expand_dims(item, 0), [index, *[0] * item.ndim])


def _empty(ranges: Ranges, attrs: Attrs, sizes: Value, most: Value) -> Results:
    return [DenseList(attrs["element_dtype"], _partial(sizes), _number(0), 0, most=prim.ints(most))]


def _reserve(ranges: Ranges, attrs: Attrs, sizes: Value, count: Value) -> Results:
    if count.ndim or prim.ints(count) < 0:
        raise NotLowerable("the length is no count")
    return [DenseList(attrs["element_dtype"], _partial(sizes), count, prim.ints(count))]


def _from_tensor(ranges: Ranges, attrs: Attrs, tensor: Value, sizes: Value) -> Results:
    if not tensor.ndim:
        raise NotLowerable("a scalar has no rows")
    declared, count = _partial(sizes), tensor.shape[0]
    _merged(declared, tensor.shape[1:])
    return [DenseList(tensor.dtype, declared, _number(count), count, tensor)]


def _length(ranges: Ranges, attrs: Attrs, items: DenseList) -> Results:
    return [items.length]


def _element_shape(ranges: Ranges, attrs: Attrs, items: DenseList) -> Results:
    shape = items.declared
    sizes = -1 if shape is None else [-1 if size is None else size for size in shape]
    return [prim.constant(sizes, attrs["shape_type"])]


def _get(ranges: Ranges, attrs: Attrs, items: DenseList, index: Value, sizes: Value) -> Results:
    _require_index(_scalar(index), items, ranges)
    return [_row(items.items(None if items.buffer is not None else _partial(sizes)), index)]


def _set(ranges: Ranges, attrs: Attrs, items: DenseList, index: Value, item: Value) -> Results:
    if not attrs["resize_if_index_out_of_bounds"] or _within(_scalar(index), items, ranges):
        _require_index(_scalar(index), items, ranges)
        return [items.changed(buffer=_with_row(items.items(item.shape), index, item))]
    if index is items.length:
        return _push(ranges, attrs, items, item)
    if not items.padded:
        raise NotLowerable("a list grows past items that it has dropped")
    prim.check(index >= 0, "Trying to modify element {} in a list", index)
    # Outside a loop, where the buffer grows here, the index has to be known.
    rows = prim.ints(index) + 1 if items.room is None else 0
    if items.room is None and items.length.array is not None:
        length = _number(max(prim.ints(items.length), rows))
    else:
        length = prim.max(items.length, index + 1)
    return [_grown(items, length, index, item, rows)]


def _push(ranges: Ranges, attrs: Attrs, items: DenseList, item: Value) -> Results:
    if items.most >= 0 and (items.room is None or items.most < items.capacity):
        prim.check(items.length < _number(items.most), "Tried to push an item into a full list")
    needed = items.capacity if items.length.array is None else prim.ints(items.length)
    return [_grown(items, items.length + 1, items.length, item, needed + 1)]


def _grown(items: DenseList, length: Value, index: Value, item: Value, rows: Dim) -> DenseList:
    """The list with a new length and one item set. Outside a loop, `rows` is enough for that."""
    buffer = items.items(item.shape)
    if items.room is not None:
        items.room.lengths.append(length)
    elif rows > items.capacity:
        # Doubling keeps the work of many additions linear.
        more = max(rows, 2 * items.capacity) if items.length.array is not None else rows
        buffer = prim.pad(buffer, [(0, more - items.capacity), *[(0, 0)] * item.ndim])
    buffer = _with_row(buffer, index, item)
    return items.changed(buffer=buffer, length=length, capacity=buffer.shape[0])


def _pop(ranges: Ranges, attrs: Attrs, items: DenseList, sizes: Value) -> Results:
    prim.check(items.length > 0, "Trying to pop from an empty list")
    buffer, last = items.items(_partial(sizes)), items.length - 1
    return [items.changed(length=last, padded=False), _row(buffer, last)]


def _stack(ranges: Ranges, attrs: Attrs, items: DenseList, sizes: Value) -> Results:
    count = prim.ints(items.length)
    if attrs.get("num_elements", -1) not in (-1, hint(count)):
        raise NotLowerable("the list has another length than expected")
    if attrs.get("num_elements", -1) != -1:
        count = int(count)
    return [prim.slice_axis(items.items(_partial(sizes)), 0, 0, count)]


def _concat(
    ranges: Ranges, attrs: Attrs, items: DenseList, sizes: Value, leading: Value
) -> Results:
    if leading.size != 0:
        raise NotLowerable("the items may differ in length")
    whole = prim.slice_axis(items.items(), 0, 0, prim.ints(items.length))
    if whole.ndim < 2:
        raise NotLowerable("scalars cannot be joined")
    count, rows, *rest = whole.shape
    lengths = prim.broadcast(prim.constant(rows, dtypes.int64), [count])
    return [prim.reshape(whole, (count * rows, *rest)), lengths]


def _gather(
    ranges: Ranges, attrs: Attrs, items: DenseList, indices: Value, sizes: Value
) -> Results:
    if indices.ndim != 1:
        raise NotLowerable("the indices are no vector")
    _require_index(indices, items, ranges)
    return [prim.take(items.items(_partial(sizes)), indices)]


def _zeros_like(ranges: Ranges, attrs: Attrs, items: DenseList) -> Results:
    declared = items.declared if items.buffer is None else items.buffer.shape[1:]
    return [items.changed(declared=declared, buffer=None, make_buffer=None, room=None)]


def _add(ranges: Ranges, attrs: Attrs, *lists: DenseList) -> Results:
    lengths = [x.length if x.length.array is None else prim.ints(x.length) for x in lists]
    if any(length != lengths[0] for length in lengths):
        raise NotLowerable("the lists may differ in length")
    shapes = [items.buffer.shape[1:] for items in lists if items.buffer is not None]
    first, *others = (items.items(shapes[0] if shapes else None) for items in lists)
    if any(other.shape != first.shape for other in others):
        raise NotLowerable("the lists differ in capacity")
    total = functools.reduce(prim.add, others, first)
    return [lists[0].changed(buffer=total, padded=all(items.padded for items in lists))]


RULES: dict[str, Callable[..., Results]] = {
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
GENERAL_RULES: dict[str, Callable[..., Results]] = {"ZerosLike": _zeros_like, "AddN": _add}
"""For ops that take tensors too."""
