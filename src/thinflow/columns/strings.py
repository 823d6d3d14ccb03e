"""`Strings`: an array of byte strings that lie in shared buffers, with no Python object for each.

An element is a span, the address and size of its bytes. So slicing, gathering and transposing are
NumPy's own work on the spans, and splitting or stripping copies no text.
"""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from thinflow.compiler.native import SPAN, Bytes, Ints, Texts, native
from thinflow.compiler.native.operations import (
    address_of,
    append,
    bytes_at,
    call_at,
    prefetch,
    read_word,
)
from thinflow.core.columns import Column, without_columns
from thinflow.core.tensor import box

FEW = 24
"""Python is done with fewer strings than this before a native call has started."""

patience = 1 << 15
"""Strings that Python still works through before it is worth loading any native code."""

_MOST_OWNERS = 4
_SHORT_BYTES = 64
_ADDRESS_AND_SIZE = struct.Struct("=2q").unpack
_SIZE_FIELD = object.__basicsize__
_TYPE_FIELD = _SIZE_FIELD - 8
_CONTENT_FIELD = bytes.__basicsize__ - 1
_NEW_BYTES = ctypes.cast(ctypes.pythonapi.PyBytes_FromStringAndSize, ctypes.c_void_p).value or 0
_bytes_from = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(_NEW_BYTES)

_MOVERS = frozenset(
    getattr(np, name)
    for name in (
        *("broadcast_arrays", "broadcast_to", "concatenate", "expand_dims", "moveaxis", "ndim"),
        *("ravel", "repeat", "reshape", "shape", "size", "split", "squeeze", "stack", "take"),
        *("tile", "transpose", "where"),
    )
)


def is_bulk(array: StringArray, weight: int = 0) -> bool:
    """Whether native code should do a job on an array, of strings or of anything else.

    `weight` is for a job that Python does slowly: the number of ordinary strings that it equals.
    """
    global patience
    if type(array) is Strings:
        return True
    weight = weight or array.size
    if weight < FEW:
        return False
    if patience > 0:
        patience -= weight
    return patience <= 0


def is_bulk_text(array: StringArray, each: int, bytes_for_one: int) -> bool:
    """`is_bulk` for a job in which a string weighs `each`, and one more for some of its bytes."""
    if type(array) is Strings or (array.size >= FEW and patience <= 0):
        return True
    return is_bulk(array, array.size * each + sum(map(len, array.flat)) // bytes_for_one)


class Strings(Column):
    """A read-only stand-in for an array of `bytes` objects, whose rank is at least 1.

    Indexing, reshaping and NumPy's functions that move elements give columns again, or plain
    arrays where few elements are left. Anything else works on `objects()`.
    """

    __slots__ = ("_objects", "owners", "spans")
    dtype = np.dtype(object)

    def __init__(self, spans: np.ndarray, owners: tuple[object, ...]) -> None:
        """`owners` keep alive the memory into which `spans` point, and must never change it."""
        self.spans = spans
        self.owners = owners
        self._objects: np.ndarray | None = None

    @staticmethod
    def of(array: StringArray | bytes) -> Strings:
        """A column as it is, or one that points into `bytes` objects. Here a scalar is allowed."""
        if isinstance(array, Strings):
            return array
        objects = box(array) if isinstance(array, bytes) else array
        spans = np.empty(objects.shape, SPAN)
        if objects.dtype != object or not _point_into_objects(objects, id(bytes), spans):
            exact = (bytes(memoryview(item)) for item in objects.flat)
            return Strings.of(np.fromiter(exact, object, objects.size).reshape(objects.shape))
        column = Strings(spans, (objects,))
        column._objects = objects
        return column

    @staticmethod
    def from_offsets(data: np.ndarray | bytes, offsets: np.ndarray) -> StringArray:
        """The vector whose string `i` is `data[offsets[i]:offsets[i + 1]]`, without a copy."""
        content = np.frombuffer(data, np.uint8)
        spans = np.empty(len(offsets) - 1, SPAN)
        _point_between_offsets(content, offsets, spans)
        return Strings.settled(spans, (content,))

    @staticmethod
    def settled(spans: np.ndarray, owners: tuple[object, ...]) -> StringArray:
        """A column, or objects if they are few, so that no scalar keeps a buffer alive."""
        column = Strings(spans, owners)
        return column if spans.size >= FEW and spans.ndim else column.objects()

    @staticmethod
    def written(write: native, shape: tuple[int, ...], guess: int, *arguments: Any) -> StringArray:
        """New strings from `write(*arguments, out, offsets)`.

        It appends to `out`, sets `offsets[i + 1]` to where string `i` ends, and gives the size
        that it needed. If `guess` bytes were too few it runs again.
        """
        offsets = np.zeros(math.prod(shape) + 1, np.int64)
        out = np.empty(guess, np.uint8)
        size = write(*arguments, out, offsets)
        if size > guess:
            write(*arguments, out := np.empty(size, np.uint8), offsets)
        else:
            out.resize(size, refcheck=False)
        return Strings.from_offsets(out, offsets).reshape(shape)

    def with_spans(self, spans: np.ndarray) -> StringArray:
        """Other strings in the same memory."""
        return Strings.settled(spans, self.owners)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spans.shape

    @property
    def ndim(self) -> int:
        return self.spans.ndim

    @property
    def size(self) -> int:
        return self.spans.size

    @property
    def nbytes(self) -> int:
        """The size of the spans. As for an array of objects, the text is not counted."""
        return self.spans.nbytes

    def sizes(self) -> np.ndarray:
        """The number of bytes in each string."""
        return self.spans[..., None].view(np.int64)[..., 1]

    def total_size(self) -> int:
        return _total_size(self.spans)

    def packed(self) -> tuple[np.ndarray, np.ndarray]:
        """A copy of all bytes end to end, and the offsets between the strings."""
        data, offsets = np.empty(self.total_size(), np.uint8), np.zeros(self.size + 1, np.int64)
        _pack(self.spans, data, offsets)
        return data, offsets

    def compact(self) -> StringArray:
        """The same strings in a buffer of their own, which keeps nothing else alive."""
        return Strings.from_offsets(*self.packed()).reshape(self.shape)

    def objects(self) -> np.ndarray:
        if self._objects is None:
            self._objects = self.copy()
        return self._objects

    def copy(self, order: str = "C") -> np.ndarray:
        """A new array of objects, which the caller may change."""
        if self._objects is not None:
            return self._objects.copy()
        objects = np.empty(self.shape, object)
        if not _make_objects(self.spans, _NEW_BYTES, objects):
            raise MemoryError
        return objects

    @staticmethod
    def moved(function: Callable[..., Any], *arguments: Any) -> Any:
        sources: list[Strings] = []

        def spans_of(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(spans_of, value))
            if isinstance(value, bytes) or getattr(value, "dtype", None) == Strings.dtype:
                sources.append(Strings.of(value))
                return sources[-1].spans
            return value

        def strings_of(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(strings_of, value))
            if getattr(value, "dtype", None) != SPAN:
                return value
            result = Strings.settled(np.asarray(value), owners)
            return result.compact() if type(result) is Strings and is_wasteful(value) else result

        def is_wasteful(spans: np.ndarray) -> bool:
            # A view keeps its source alive, as a view of numbers does, but a small copy must not.
            return len(owners) > _MOST_OWNERS or (
                4 * spans.size < sources[0].size
                and not np.may_share_memory(spans, sources[0].spans)
            )

        results = function(*spans_of(arguments))
        owners = tuple({id(each): each for source in sources for each in source.owners}.values())
        return strings_of(results)

    # As an array

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            return self.with_spans(self.spans[key])
        if not (spans := self.spans[key]).ndim:
            address, size = _ADDRESS_AND_SIZE(spans.tobytes())
            text = _bytes_from(address, size)
            return text if isinstance(spans, np.void) else box(text)
        return Strings.moved(lambda _: spans, self)

    def __len__(self) -> int:
        return len(self.spans)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.objects())

    def reshape(self, *shape: Any) -> StringArray:
        return self.with_spans(self.spans.reshape(*shape))

    def ravel(self) -> StringArray:
        return self.with_spans(self.spans.ravel())

    def transpose(self, *axes: Any) -> StringArray:
        return self.with_spans(self.spans.transpose(*axes))

    def take(self, *arguments: Any, **options: Any) -> Any:
        return np.take(self, *arguments, **options)

    def repeat(self, *arguments: Any, **options: Any) -> Any:
        return np.repeat(self, *arguments, **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.copy() if copy else self.objects(), dtype)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function in _MOVERS and options.keys().isdisjoint(("out", "dtype")):
            return Strings.moved(lambda *spans: function(*spans, **options), *arguments)
        options = {name: without_columns(value) for name, value in options.items()}
        return function(*without_columns(arguments), **options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        from thinflow.columns import pieces

        are_strings = all(getattr(each, "dtype", None) == self.dtype for each in inputs)
        if are_strings and method == "__call__" and not options:
            if ufunc is np.add:
                return pieces.join(inputs, b"")
            if ufunc in (np.equal, np.not_equal):
                return pieces.equal(*inputs) ^ (ufunc is np.not_equal)
        return getattr(ufunc, method)(*without_columns(inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.objects(), name)

    def __eq__(self, other: object) -> Any:
        return self.objects() == other

    def __ne__(self, other: object) -> Any:
        return self.objects() != other

    def __bool__(self) -> bool:
        return bool(self.objects())

    def __reduce__(self) -> Any:
        """Addresses mean nothing elsewhere, so a pickle or a deep copy holds the objects."""
        return self.objects().__reduce__()

    def __str__(self) -> str:
        return str(self.objects())

    def __repr__(self) -> str:
        return repr(self.objects())


StringArray: TypeAlias = np.ndarray | Strings
"""The value of a string tensor, in either form."""


def packed_if_short(objects: np.ndarray) -> StringArray:
    """Short strings end to end need less memory than as objects, and miss the cache less often."""
    if not is_bulk(objects):
        return objects
    column = Strings.of(objects)
    return column.compact() if column.total_size() <= _SHORT_BYTES * column.size else objects


def patched(result: StringArray, where: np.ndarray, texts: np.ndarray) -> StringArray:
    """`result` with other strings at some flat positions, for cases that a loop left to Python."""

    def patch(spans: np.ndarray, others: np.ndarray) -> np.ndarray:
        spans = spans.copy()
        spans.reshape(-1)[where] = others
        return spans

    return Strings.moved(patch, result, texts)


@native
def _point_into_objects(objects: Ints, bytes_type: int, spans: Texts) -> int:
    for index, address in enumerate(objects):
        # Objects lie all over the heap.
        prefetch(bytes_at(objects[min(index + 16, len(objects) - 1)], 0), _CONTENT_FIELD)
        head = bytes_at(address, _CONTENT_FIELD)
        if address == 0 or read_word(head, _TYPE_FIELD) != bytes_type:
            return False
        spans[index] = bytes_at(address + _CONTENT_FIELD, read_word(head, _SIZE_FIELD))
    return True


@native
def _point_between_offsets(data: Bytes, offsets: Ints, spans: Texts) -> None:
    for index in range(len(spans)):
        spans[index] = data[offsets[index] : offsets[index + 1]]


@native
def _total_size(texts: Texts) -> int:
    total = 0
    for text in texts:
        total += len(text)
    return total


@native
def _pack(texts: Texts, out: Bytes, offsets: Ints) -> None:
    for index, text in enumerate(texts):
        offsets[index + 1] = append(out, offsets[index], text)


def _fill_with_objects(texts: Texts, new_bytes: int, objects: Ints) -> int:
    # This overwrites references to `None`, which is never freed.
    for index, text in enumerate(texts):
        objects[index] = call_at(new_bytes, address_of(text), len(text))
        if objects[index] == 0:
            return False
    return True


_make_objects = native(_fill_with_objects, needs_gil=True)
