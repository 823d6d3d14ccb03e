"""Lookup tables, and the ops that make, fill and read them."""

from __future__ import annotations

import codecs
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.columns import StringArray, hashing
from thinflow.columns.numbering import Numbering
from thinflow.compiler.native import Ints, native
from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.errors import AbortedError, FailedPreconditionError
from thinflow.core.graph import Application
from thinflow.core.locks import new_lock
from thinflow.core.registry import define_op
from thinflow.core.resources import Cell, Resource
from thinflow.core.shapes import SCALAR, UNKNOWN, TensorShape
from thinflow.core.tensor import Handle, Tensor, box
from thinflow.core.types import Array, InferredShape
from thinflow.formats import filesystem, hashes
from thinflow.ops.common import axes as free
from thinflow.ops.common import rows
from thinflow.ops.text.string_codecs import numbers_in
from thinflow.ops.text.strings import attribute_bytes

WHOLE_LINE, LINE_NUMBER = -2, -1
# A removed key keeps its row, until there are this many more of them than of keys that are left.
_GAPS_TO_BEAR = 64
_NAMES = "container: string = '', shared_name: string = '', use_node_name_sharing: bool = False"


class Table(Resource):
    """A mutable map. The number of a key is its row in one array of values."""

    key_shape: tuple[int, ...] = ()

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: Any = ()) -> None:
        self.key_dtype, self.value_dtype = key_dtype, value_dtype
        self.value_shape = tuple(value_shape)
        self._lock = new_lock(fork_waits=True)
        self._clear()

    def _clear(self) -> None:
        self._numbering = Numbering(self.key_dtype.numpy, *self.key_shape)
        # The last row is spare. It holds the default, since a missing key has the number -1.
        self._values = rows.zeros((1, *self.value_shape), self.value_dtype.numpy)
        self._present = np.zeros(1, np.bool_)
        """For each row, whether its key has been inserted and not removed since."""
        self._size = 0

    @property
    def handle_data(self) -> Handle:
        return _handle(self.key_dtype, self.value_dtype, self.key_shape, self.value_shape)

    def size(self) -> int:
        return self._size

    def _shape_of(self, keys: StringArray) -> tuple[int, ...]:
        """Checks keys, and gives the shape in which they came."""
        _check_dtype("keys", keys, self.key_dtype)
        if not self.key_shape:
            return keys.shape
        if keys.shape[-1:] != self.key_shape:
            raise ValueError(f"Keys of shape {keys.shape} do not end in {self.key_shape}")
        return keys.shape[:-1]

    def _rows_of(self, keys: StringArray) -> Array:
        places = self._numbering.find(keys)
        if self._size == len(self._numbering):
            return places
        return np.where(self._present.take(places, mode="clip"), places, -1)

    def find(self, keys: StringArray, default: Array) -> Array:
        shape = self._shape_of(keys)
        _check_dtype("default value", default, self.value_dtype)
        is_shared = default.shape == self.value_shape
        if not is_shared and default.shape != shape + self.value_shape:
            raise ValueError(f"The default has the shape {default.shape}, not {self.value_shape}")
        with self._lock:
            places = self._rows_of(keys)
            if is_shared:
                self._values[-1, ...] = default
            found = self._values.take(places, 0).reshape(shape + self.value_shape)
        if not is_shared:
            missing = (places < 0).reshape(shape + (1,) * len(self.value_shape))
            np.copyto(found, default, where=missing)
        return found

    def _values_for(self, keys: StringArray, values: StringArray) -> Array:
        """Checks entries, and gives their values with one row for each."""
        shape = self._shape_of(keys)
        _check_dtype("values", values, self.value_dtype)
        if values.shape != shape + self.value_shape:
            raise ValueError(
                f"Expected shape {list(shape + self.value_shape)} for the values of keys of shape "
                f"{list(keys.shape)}, got {list(values.shape)}"
            )
        return np.asarray(values).reshape(math.prod(shape), *self.value_shape)

    def _store(self, keys: StringArray, values: Array) -> None:
        with self._lock:
            known = len(self._numbering)
            places = self._numbering.add(keys)
            count = len(self._numbering)
            if count >= len(self._present):
                size = max(count + 1, 2 * len(self._present))
                self._values = _enlarged(self._values, size)
                self._present = _enlarged(self._present, size)
            self._values[places] = values
            if self._size < known:
                old = places[places < known]
                revived = np.unique(old[~self._present[old]])
                self._present[revived] = True
                self._size += len(revived)
            self._present[known:count] = True
            self._size += count - known

    def insert(self, keys: StringArray, values: StringArray) -> None:
        self._store(keys, self._values_for(keys, values))

    def remove(self, keys: StringArray) -> None:
        self._shape_of(keys)
        with self._lock:
            places = self._rows_of(keys)
            removed = np.unique(places[places >= 0])
            self._present[removed] = False
            self._size -= len(removed)
            if 2 * self._size + _GAPS_TO_BEAR < len(self._numbering):
                Table.load(self, *Table.export(self))

    def load(self, keys: StringArray, values: StringArray) -> None:
        """Replaces the content with what `export` gave."""
        checked = self._values_for(keys, values)
        with self._lock:
            self._clear()
            self._store(keys, checked)

    def export(self) -> tuple[StringArray, Array]:
        with self._lock:
            places = np.flatnonzero(self._present)
            return self._numbering.keys()[places], self._values[places]


def _enlarged(array: Array, size: int) -> Array:
    larger = rows.zeros((size, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


class StaticTable(Table):
    """A map that is filled once."""

    filled = False

    def find(self, keys: StringArray, default: Array) -> Array:
        if not self.filled:
            raise FailedPreconditionError.of("Table not initialized: run its initializer first.")
        return super().find(keys, default.reshape(()) if default.size == 1 else default)

    def insert(self, *arrays: StringArray) -> None:
        raise ValueError("A static table cannot be changed. Use a MutableHashTable")

    remove = insert  # type: ignore[assignment]

    def load(self, keys: StringArray, values: StringArray) -> None:
        given = self._values_for(keys, values)
        with self._lock:
            if not self.filled:
                self._store(keys, given)
            places = self._rows_of(keys)
            held = self._values[places]
            clashes = (places < 0) | ((held != given) & (given == given))
            if self.filled and (clashes.any() or len(np.unique(places)) != self.size()):
                raise FailedPreconditionError.of("Table was already initialized with other data.")
            if clashes.any():
                self._clear()
                first = int(clashes.argmax())
                raise FailedPreconditionError.of(
                    f"HashTable has different value for same key. Key {keys.item(first)!r} has "
                    f"both {given[first]} and {held[first]}."
                )
            self.filled = True

    def export(self) -> tuple[StringArray, Array]:
        if not self.filled:
            raise AbortedError.of("Table not initialized: run its initializer first.")
        return super().export()


class DenseTable(Table):
    """A mutable map that is exported as the buckets of TensorFlow's open addressing."""

    def __init__(self, empty_key: Any, deleted_key: Array | None = None, **attrs: Any) -> None:
        self.key_shape, self._empty_key = empty_key.shape, empty_key
        super().__init__(attrs["key_dtype"], attrs["value_dtype"], attrs["value_shape"])
        self._bucket_count, self._load = attrs["initial_num_buckets"], attrs["max_load_factor"]
        if self._bucket_count < 4 or self._bucket_count.bit_count() != 1 or not 0 < self._load < 1:
            raise ValueError(
                "initial_num_buckets must be a power of 2 from 4 up, and max_load_factor between "
                f"0 and 1, but they are {self._bucket_count} and {self._load}"
            )
        reserved = [empty_key] if deleted_key is None else [empty_key, deleted_key]
        self._reserved = Numbering(self.key_dtype.numpy, *self.key_shape)
        self._reserved.add(np.stack(reserved))
        if len(self._reserved) < len(reserved):
            raise ValueError("The empty key and the deleted key cannot be equal")

    def _shape_of(self, keys: StringArray) -> tuple[int, ...]:
        shape = super()._shape_of(keys)
        with self._lock:
            if self._reserved.find(keys).max(initial=-1) >= 0:
                raise ValueError("The empty_key and the deleted_key cannot be used as keys")
        return shape

    def load(self, keys: StringArray, values: StringArray) -> None:
        keys, values = keys.reshape(-1, *self.key_shape), values.reshape(-1, *self.value_shape)
        super()._shape_of(keys)
        with self._lock:
            used = self._reserved.find(keys) < 0
            super().load(keys[used], values[used])
        self._bucket_count = max(4, 1 << (len(keys) - 1).bit_length())

    def export(self) -> tuple[StringArray, Array]:
        keys, values = super().export()
        while len(keys) > self._bucket_count * self._load:
            self._bucket_count *= 2
        count = self._bucket_count
        keys = keys.reshape(len(keys), self._empty_key.size)
        words = hashing.murmur_hashes(keys) if keys.dtype.hasobject else keys.astype(np.uint64)
        if words.shape[1] > 1:
            buckets = functools.reduce(hashes.hash64_combine, words.T, np.zeros_like(words[:, 0]))
        else:
            buckets = words[:, 0].copy()
        _settle_in_buckets(buckets, np.zeros(count, np.bool_))
        all_keys = np.tile(self._empty_key.ravel(), (count, 1))
        all_values = rows.zeros((count, *self.value_shape), values.dtype)
        all_keys[buckets], all_values[buckets] = keys, values
        return all_keys, all_values.reshape(count, -1)


@native
def _settle_in_buckets(words: Ints, taken: Ints) -> None:
    """Replaces each hash with the bucket in which TensorFlow's quadratic probing would find it."""
    for index, bucket in enumerate(words):
        step = 0
        while taken[bucket & len(taken) - 1]:
            step += 1
            bucket += step
        words[index] = bucket & len(taken) - 1
        taken[words[index]] = True


def _check_dtype(what: str, array: StringArray, dtype: DType) -> None:
    if array.dtype != dtype.numpy:
        found = dtypes.as_dtype(array.dtype).name
        raise ValueError(f"The table's {what} must be {dtype.name}, not {found}")


def _handle(
    key_dtype: DType, value_dtype: DType, key_shape: Any, value_shape: Sequence[int] | TensorShape
) -> Handle:
    return Handle(
        TensorShape(key_shape), key_dtype, (Handle(TensorShape(value_shape), value_dtype),)
    )


def _define_maker(name: str, kind: type[Table], inputs: str = "", attrs: str = "") -> None:
    """A table's three ops: for TensorFlow 1, one table for a node, and a new one for each call."""

    def make(*keys: Array, **given: Any) -> Table:
        if kind is DenseTable:
            return DenseTable(*keys, **given)
        return kind(given["key_dtype"], given["value_dtype"], given.get("value_shape", ()))

    def shape(*keys: Tensor, **given: Any) -> InferredShape:
        shapes = keys[0].shape if keys else (), given.get("value_shape", ())
        return _handle(given["key_dtype"], given["value_dtype"], *shapes)

    def kept(*arrays: Any, **given: Any) -> Array:
        cell = arrays[-1][()]
        with cell.lock:
            if cell.array is None:
                cell.write(box(make(*arrays[:-1], **given)))
            return cell.array

    def old(*arrays: Any, **given: object) -> Array:
        # Such a handle is two strings that name the table. Here it holds the table itself.
        return kept(*arrays, **given).repeat(2)

    attrs = f"key_dtype: type, value_dtype: type{attrs}"
    named = f"{_NAMES}, {attrs}"
    common: dict[str, Any] = {"differentiable": False, "stateful": True}
    private = common | {"state": lambda: Cell(dtypes.resource, SCALAR, name)}
    handle, old_inputs = "table_handle: resource", inputs.partition(",")[0]
    define_op(f"Anonymous{name}", inputs, handle, attrs, {}, shape=shape, kernel=make, **common)
    define_op(f"{name}V2", inputs, handle, named, {}, shape=shape, kernel=kept, **private)
    handle = "table_handle: ref string"
    define_op(name, old_inputs, handle, named, {}, shape=lambda *_: [2], kernel=old, **private)


_define_maker("HashTable", StaticTable)
_define_maker("MutableHashTable", Table)
_define_maker("MutableHashTableOfTensors", Table, attrs=", value_shape: shape = ()")
_define_maker(
    "MutableDenseHashTable",
    DenseTable,
    "empty_key: key_dtype, deleted_key: key_dtype",
    ", value_shape: shape = (), initial_num_buckets: int = 131072, max_load_factor: float = 0.8",
)


def _define_use(
    name: str,
    method: Callable[..., Any] | str,
    inputs: str = "",
    outputs: str = "",
    attrs: str = "",
    shape: Callable[..., Any] | None = None,
) -> None:
    def kernel(
        handle: np.ndarray, *arrays: Array, **given: object
    ) -> Array | int | tuple[Array, Array] | None:
        table = handle.flat[0]
        if not isinstance(table, Table):
            raise ValueError(f"The handle is of a {type(table).__name__}, not of a table")
        if isinstance(method, str):
            return getattr(table, method)(*arrays)
        return method(table, *arrays, **given)

    rules = {"kernel": kernel, "shape": shape, "stateful": True, "effects": not outputs}
    rules |= {"takes_columns": True, "kernel_checks_shapes": True}
    if method == "find":
        rules["free_axes"] = _free_axes_of_find
    versions = [("V2", "resource"), ("", "ref string")]
    for suffix, handle in versions[: 1 if method == "remove" else 2]:
        all_inputs = f"table_handle: {handle}{inputs}"
        define_op(name + suffix, all_inputs, outputs, attrs, {}, differentiable=False, **rules)


def _free_axes_of_find(node: Application) -> free.FreeAxes:
    held = node.inputs[0].handle_data
    return free.leading(1, but=int(bool(held and held.shape.rank)))(node)


def _found_shape(handle: Tensor, keys: Tensor, default: Tensor) -> InferredShape:
    held = handle.handle_data
    if held is None or not held.rest or not held.shape:
        return UNKNOWN
    return (keys.shape[:-1] if held.shape.rank else keys.shape) + held.rest[0].shape


def _read_file(table: Any, filename: np.ndarray, **attrs: Any) -> None:
    """Fills a table from a text file, unless it is filled already."""
    if getattr(table, "filled", False):
        return
    path, size = filesystem.as_text(filename.item()), attrs["vocab_size"]
    lines = filesystem.read_bytes(path).removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    if lines.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError(f"{path} is UTF-16 text. Save it as UTF-8")
    texts = lines.removesuffix(b"\n").split(b"\n") if lines else []
    if size > len(texts):
        raise ValueError(f"Invalid vocab_size in {path}: expected {size} but got {len(texts)}")
    texts = texts if size < 0 else texts[:size]
    if b"" in texts:
        raise ValueError(f"Invalid content in {path}: line {texts.index(b'') + 1} is empty")
    delimiter = attribute_bytes(attrs["delimiter"])

    def column(index: int, dtype: DType) -> np.ndarray:
        if index == LINE_NUMBER:
            return np.arange(len(texts)) + attrs["offset"]
        fields = texts
        if index != WHOLE_LINE:
            split = [text.split(delimiter) for text in texts]
            for number, parts in enumerate(split, 1):
                if index >= len(parts):
                    raise ValueError(f"Line {number} of {path} has no column {index}")
            fields = [parts[index] for parts in split]
        try:
            found = rows.objects(fields)
            return found if dtype is dtypes.string else numbers_in(found, dtype)
        except ValueError as error:
            raise ValueError(f"In column {index} of {path}, {error}") from None

    keys = column(attrs["key_index"], table.key_dtype)
    table.load(keys, column(attrs["value_index"], table.value_dtype))


_define_use(
    "LookupTableFind", "find", ", keys: Tin, default_value: Tout", "values: Tout", "", _found_shape
)
_define_use("LookupTableSize", "size", "", "size: int64", "", lambda _: SCALAR)
_define_use(
    "LookupTableExport", "export", "", "keys: Tkeys, values: Tvalues", "", lambda _: [UNKNOWN] * 2
)
_define_use("LookupTableInsert", "insert", ", keys: Tin, values: Tout")
_define_use("LookupTableRemove", "remove", ", keys: Tin")
_define_use("LookupTableImport", "load", ", keys: Tin, values: Tout")
_define_use("InitializeTable", "load", ", keys: Tkey, values: Tval")
_define_use(
    "InitializeTableFromTextFile",
    _read_file,
    ", filename: string",
    attrs=r"key_index: int, value_index: int, vocab_size: int = -1, delimiter: string = '\t', "
    "offset: int = 0",
)
