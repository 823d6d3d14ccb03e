"""`TensorList`: the immutable value that a list's variant holds."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from thinflow.core.dtypes import DType
from thinflow.core.locks import cached_property
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Handle
from thinflow.core.types import Array

_BITS = 5
_WIDTH = 1 << _BITS
_EMPTY: tuple[Any, ...] = (None,) * _WIDTH


def _replaced(node: Any, shift: int, index: int, item: Array | None) -> tuple[Any, ...]:
    children, place = list(node or _EMPTY), index >> shift & _WIDTH - 1
    children[place] = _replaced(children[place], shift - _BITS, index, item) if shift else item
    return tuple(children)


@dataclasses.dataclass(frozen=True, eq=False)
class TensorList:
    """Arrays of one dtype, with `None` for an item that is not set and counts as zeros.

    The items are the leaves of a tree of tuples, which versions of a list share. So changing one
    item costs time in the logarithm of the length, and copies no array.
    """

    dtype: DType
    element_shape: TensorShape
    max_length: int = -1
    length: int = 0
    _root: Any = None
    _shift: int = 0

    @property
    def handle_data(self) -> Handle:
        return Handle(self.element_shape, self.dtype)

    @property
    def rows(self) -> Array | None:
        """All items as one array, if that is how the list holds them."""
        return None

    @property
    def is_unset(self) -> bool:
        """Whether it is known that no item is set."""
        return self._root is None

    def with_rows(self, rows: Array) -> TensorList:
        """A list of the same kind, whose items are the rows of an array."""
        return _StackedList(self, rows) if len(rows) else self._changed(0, None, 0)

    def _changed(self, length: int, root: object, shift: int) -> TensorList:
        return TensorList(self.dtype, self.element_shape, self.max_length, length, root, shift)

    def with_items(self, items: Iterable[np.ndarray | None]) -> TensorList:
        """A list of the same kind, with these items instead."""
        level = list(items)
        length, shift = len(level), 0
        while True:
            starts = range(0, len(level), _WIDTH)
            level = [(*level[start : start + _WIDTH], *_EMPTY)[:_WIDTH] for start in starts]
            if len(level) <= 1:
                return self._changed(length, level[0] if level else None, shift)
            shift += _BITS

    def items(self) -> list[Any]:
        level = [self._root]
        for shift in range(self._shift, -1, -_BITS):
            level = [child for node in level for child in node or _EMPTY]
            del level[-(-self.length >> shift) :]
        return level

    def get(self, index: int) -> Any:
        node = self._root
        for shift in range(self._shift, -1, -_BITS):
            node = (node or _EMPTY)[index >> shift & _WIDTH - 1]
        return node

    def set(self, index: int, item: np.ndarray | None) -> TensorList:
        """The list with one item changed, grown to hold it if need be."""
        grown = self if index < self.length else self.resized(index + 1)
        root = _replaced(grown._root, grown._shift, index, item)
        return self._changed(grown.length, root, grown._shift)

    def resized(self, length: int) -> TensorList:
        """The list cut short, or with more items that are not set."""
        if length == self.length - 1:
            return self._changed(length, self.set(length, None)._root, self._shift)
        if length < self.length:
            return self.with_items(self.items()[:length])
        root, shift = self._root, self._shift
        while length > _WIDTH << shift:
            root, shift = root and (root, *_EMPTY[1:]), shift + _BITS
        return self._changed(length, root, shift)

    def zeros_like(self) -> TensorList:
        """A list of zeros with the same shapes."""

        if self.element_shape.is_fully_defined():
            return self._changed(self.length, None, self._shift)
        return self.with_items(None if item is None else zeros_of(item) for item in self.items())

    def add(self, other: TensorList) -> TensorList:
        """The sums of the items. It takes time only for the parts that are set in both lists."""
        if self.length != other.length or self.dtype is not other.dtype:
            raise ValueError(
                f"Cannot add a list of {self.length} {self.dtype.name} tensors to a list of "
                f"{other.length} {other.dtype.name} tensors"
            )

        def combine(a: Any, b: Any, shift: int) -> Any:
            if a is None or b is None:
                return b if a is None else a
            if shift >= 0:
                return tuple(combine(*pair, shift - _BITS) for pair in zip(a, b, strict=True))
            return sum_of(a, b)

        shift = min(self._shift, other._shift)
        root = combine(self._lowered(shift), other._lowered(shift), shift)
        shape = self.element_shape.merge_with(other.element_shape)
        return TensorList(self.dtype, shape, self.max_length, self.length, root, shift)

    def _lowered(self, shift: int) -> tuple[Array | None, ...]:
        """The root of a tree that popping has left deeper than it need be."""
        root = self._root
        for _ in range(shift, self._shift, _BITS):
            root = root and root[0]
        return root


class _StackedList(TensorList):
    """What compiled code gives, and takes back without a copy. Its tree is made on demand."""

    is_unset = False

    def __init__(self, like: TensorList, rows: Array) -> None:
        kind = {"dtype": like.dtype, "element_shape": like.element_shape}
        vars(self).update(kind, max_length=like.max_length, length=len(rows), _rows=rows)

    @property
    def rows(self) -> Array:
        return vars(self)["_rows"]

    @cached_property
    def _tree(self) -> TensorList:
        return self.with_items(self.items())

    _root = property(lambda self: self._tree._root)
    _shift = property(lambda self: self._tree._shift)

    def items(self) -> list[Array]:
        return [self.get(index) for index in range(self.length)]

    def get(self, index: int) -> Array:
        return self.rows[index, ...]


def _each(name: str, *arrays: np.ndarray) -> np.ndarray:
    result = np.empty(arrays[0].shape, object)
    for place in np.ndindex(result.shape):
        first, *others = (array[place] for array in arrays)
        if isinstance(first, bytes) or any(isinstance(other, bytes) for other in others):
            # An item that was never set, as in the gradient of a list of lists, is a zero.
            result[place] = next((x for x in (first, *others) if not isinstance(x, bytes)), b"")
            continue
        # What has no gradient, such as a dataset, has nothing but zeros to add up.
        result[place] = getattr(first, name)(*others) if hasattr(first, name) else b""
    return result


def zeros_like_variant(variants: np.ndarray) -> np.ndarray:
    """The kernel of ZerosLike, for any content with a method `zeros_like`."""
    return _each("zeros_like", variants)


def add_variants(terms: Sequence[np.ndarray]) -> np.ndarray:
    """The kernel of AddN, for any content with a method `add`."""
    result = terms[0]
    for term in terms[1:]:
        result = _each("add", result, term)
    return result


def zeros_of(array: Array) -> Array:
    """Zeros like an array of any dtype, for a variant that holds arrays."""
    if array.dtype.hasobject:
        return zeros_like_variant(array)
    return np.broadcast_to(np.zeros((), array.dtype), array.shape)


def sum_of(a: Array, b: Array) -> Array:
    """The sum of two arrays of any dtype, for a variant that holds arrays."""
    if a.shape != b.shape:
        raise ValueError(f"Cannot add variants that hold the shapes {a.shape} and {b.shape}")
    return add_variants([a, b]) if a.dtype.hasobject else np.asarray(a + b)
