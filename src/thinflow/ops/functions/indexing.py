"""Python's `x[...]` on tensors and variables, and `tf.strided_slice`, which it becomes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.scopes import name_scope
from thinflow.core.shapes import Dimension
from thinflow.core.tensor import EagerTensor, Operand, Tensor
from thinflow.core.types import TensorLike
from thinflow.core.variable import Variable
from thinflow.ops.functions.array import as_indices, constant, matching_indices, ones_like
from thinflow.ops.functions.picking import boolean_mask

_PLAIN = frozenset({int, type(None)})
_INT32 = np.iinfo(np.int32)
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def strided_slice(
    input_: TensorLike,
    begin: TensorLike,
    end: TensorLike,
    strides: TensorLike | None = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Any = None,
    name: str | None = None,
) -> Tensor:
    """`input_[begin[0]:end[0]:strides[0], ...]`, where bit `i` of a mask changes item `i`.

    Given the variable `var`, the result has a method `assign` that writes to the same elements.
    """
    if strides is None:
        strides = ones_like(as_indices(begin))
    bounds = matching_indices(begin, end, strides)
    given = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    masks = dict(zip(_MASKS, given, strict=True))
    result = raw.StridedSlice(convert_to_tensor(input_), *bounds, name=name, **masks)
    if var is not None:

        def assign(val: Any, name: str | None = None) -> Any:
            """Replaces these elements of the variable, and gives the variable."""
            return var._update("ResourceStridedSliceAssign", *bounds, val, name=name, **masks)

        result.assign = assign
    return result


def _plain_view(array: np.ndarray, key: tuple[Any, ...]) -> np.ndarray | None:
    """What NumPy gives for a key of Python ints, or `None` to leave the key to the op."""
    open_ended = False
    for item in key:
        if type(item) is slice:
            if not _PLAIN.issuperset((type(item.start), type(item.stop), type(item.step))):
                return None
        elif item is ...:
            open_ended = True
        elif type(item) not in _PLAIN:
            return None
    try:
        return array[key if open_ended else (*key, ...)]
    except (IndexError, ValueError):
        return None


def _index(value: TensorLike) -> Tensor | int:
    """A Python int, or a scalar tensor."""
    if isinstance(value, int | np.integer | Dimension):
        return int(value)
    if hasattr(value, "dtype"):
        tensor = convert_to_tensor(value)
        integral = tensor.dtype in (dtypes.int16, dtypes.int32, dtypes.int64)
        if integral and tensor.shape.rank in (0, None):
            return int(tensor) if type(tensor) is EagerTensor else tensor
    raise TypeError(
        "Only integers, slices (`:`), ellipsis (`...`), tf.newaxis (`None`) and scalar "
        f"tf.int32/tf.int64 tensors are valid indices, got {value!r}. For several, use tf.gather."
    )


def _is_mask(key: object) -> bool:
    if isinstance(key, Tensor):
        return key.dtype is dtypes.bool
    return isinstance(key, bool) or (isinstance(key, np.ndarray) and key.dtype == bool)


def _vector(items: list[Any], dtype: DType) -> Tensor:
    if all(type(item) is int for item in items):
        return (
            as_indices(items, dtype)
            if context.graph is None
            else constant(items, dtype, name="stack")
        )
    scalars = [as_indices(item, dtype) if type(item) is int else item for item in items]
    return raw.Pack(
        [s if s.dtype is dtype else raw.Cast(s, DstT=dtype) for s in scalars], name="stack"
    )


def _subscript(tensor: Tensor, key: Any, var: Variable | None = None) -> Tensor:
    if _is_mask(key):
        return boolean_mask(tensor, key)
    rows: list[tuple[Any, Any, Any]] = []
    masks = dict.fromkeys(_MASKS, 0)
    for position, item in enumerate(key if isinstance(key, list | tuple) else (key,)):
        row: tuple[Any, Any, Any] = 0, 0, 1
        if item is ...:
            masks["ellipsis_mask"] |= 1 << position
        elif item is None:
            masks["new_axis_mask"] |= 1 << position
        elif isinstance(item, slice):
            masks["begin_mask"] |= (item.start is None) << position
            masks["end_mask"] |= (item.stop is None) << position
            start, stop, step = (
                default if part is None else _index(part)
                for part, default in zip((item.start, item.stop, item.step), row, strict=True)
            )
            row = start, stop, step
        else:
            masks["shrink_axis_mask"] |= 1 << position
            index = _index(item)
            row = index, index + 1, 1
        rows.append(row)
    wide = any(
        not _INT32.min <= part <= _INT32.max if type(part) is int else part.dtype is dtypes.int64
        for row in rows
        for part in row
    )
    dtype = dtypes.int64 if wide else dtypes.int32
    with name_scope("strided_slice") as scope:
        begin, end, strides = (_vector([row[part] for row in rows], dtype) for part in range(3))
        return strided_slice(tensor, begin, end, strides, **masks, var=var, name=scope)


@overloadable()
def getitem(tensor: TensorLike, slice_spec: object, var: Variable | None = None) -> Tensor:
    """`tensor[slice_spec]`."""
    return _subscript(convert_to_tensor(tensor), slice_spec, var)


def _tensor_item(self: Tensor, key: object) -> Tensor:
    if context.plain and type(self) is EagerTensor:
        view = _plain_view(self._value, key if type(key) is tuple else (key,))
        if view is not None:
            return EagerTensor(view, self.dtype)
    return getitem(self, key)


def _variable_item(self: Variable, key: Sequence[int | slice] | Tensor | slice) -> Tensor:
    return _subscript(self.value(), key, self)


Operand.__getitem__ = _tensor_item
Variable.__getitem__ = _variable_item
