"""Lookup tables, and the ops that make, fill and read them."""

from __future__ import annotations

import codecs
import functools
import itertools
import threading
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.errors import AbortedError, FailedPreconditionError
from thinflow.core.graph import Application
from thinflow.core.registry import define_op
from thinflow.core.resources import Cell, Resource
from thinflow.core.shapes import SCALAR, UNKNOWN, TensorShape
from thinflow.core.tensor import Handle, Tensor, box
from thinflow.core.types import Array, InferredShape
from thinflow.formats import filesystem, hashes
from thinflow.ops.common import axes as free
from thinflow.ops.common import rows
from thinflow.ops.text.string_codecs import numbers_from
from thinflow.ops.text.strings import attribute_bytes

WHOLE_LINE, LINE_NUMBER = -2, -1
_NAMES = "container: string = '', shared_name: string = '', use_node_name_sharing: bool = False"


class Table(Resource):
    """A mutable map. A dict gives the row of each key in one array of values."""

    key_shape: tuple[int, ...] = ()

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: Any = ()) -> None:
        self.key_dtype, self.value_dtype = key_dtype, value_dtype
        self.value_shape = tuple(value_shape)
        self._lock = threading.RLock()
        self._clear()

    def _clear(self) -> None:
        self._rows: dict[Any, int] = {}
        self._used = 0
        # The last row is spare, so that -1 is a valid row for a missing key.
        self._values = rows.zeros((1, *self.value_shape), self.value_dtype.numpy)

    @property
    def handle_data(self) -> Handle:
        return _handle(self.key_dtype, self.value_dtype, self.key_shape, self.value_shape)

    def size(self) -> int:
        return len(self._rows)

    def _listed(self, keys: np.ndarray) -> tuple[list[Any], tuple[int, ...]]:
        """Keys as Python values, and the shape in which they came."""
        _check_dtype("keys", keys, self.key_dtype)
        if not self.key_shape:
            return keys.ravel().tolist(), keys.shape
        if keys.shape[-1:] != self.key_shape:
            raise ValueError(f"Keys of shape {keys.shape} do not end in {self.key_shape}")
        return list(map(tuple, keys.reshape(-1, *self.key_shape).tolist())), keys.shape[:-1]

    def _places(self, keys: list[Any]) -> np.ndarray:
        return np.fromiter(map(self._rows.get, keys, itertools.repeat(-1)), np.int64, len(keys))

    def find(self, keys: np.ndarray, default: np.ndarray) -> np.ndarray:
        listed, shape = self._listed(keys)
        _check_dtype("default value", default, self.value_dtype)
        if default.shape not in (self.value_shape, shape + self.value_shape):
            raise ValueError(f"The default has the shape {default.shape}, not {self.value_shape}")
        with self._lock:
            places = self._places(listed)
            found = self._values[places].reshape(shape + self.value_shape)
        missing = (places < 0).reshape(shape + (1,) * len(self.value_shape))
        np.copyto(found, default, where=missing)
        return found

    def _entries(self, keys: np.ndarray, values: np.ndarray) -> tuple[list[Any], np.ndarray]:
        listed, shape = self._listed(keys)
        _check_dtype("values", values, self.value_dtype)
        if values.shape != shape + self.value_shape:
            raise ValueError(
                f"Expected shape {list(shape + self.value_shape)} for the values of keys of shape "
                f"{list(keys.shape)}, got {list(values.shape)}"
            )
        return listed, values.reshape(len(listed), *self.value_shape)

    def _store(self, keys: list[Any], values: np.ndarray) -> None:
        with self._lock:
            new = [key for key in dict.fromkeys(keys) if key not in self._rows]
            if self._used + len(new) >= len(self._values):
                # Growing also closes the gaps that removed keys left.
                kept, self._used = self._values[list(self._rows.values())], len(self._rows)
                self._rows = dict(zip(self._rows, itertools.count()))
                shape = (2 * self._used + len(new) + 1, *self.value_shape)
                self._values = rows.zeros(shape, kept.dtype)
                self._values[: self._used] = kept
            self._rows.update(zip(new, itertools.count(self._used)))
            self._used += len(new)
            self._values[self._places(keys)] = values

    def insert(self, keys: np.ndarray, values: np.ndarray) -> None:
        self._store(*self._entries(keys, values))

    def remove(self, keys: np.ndarray) -> None:
        with self._lock:
            for key in self._listed(keys)[0]:
                self._rows.pop(key, None)

    def load(self, keys: np.ndarray, values: np.ndarray) -> None:
        """Replaces the content with what `export` gave."""
        entries = self._entries(keys, values)
        with self._lock:
            self._clear()
            self._store(*entries)

    def export(self) -> tuple[np.ndarray, np.ndarray]:
        with self._lock:
            keys = np.array(list(self._rows), self.key_dtype.numpy)
            return keys.reshape(-1, *self.key_shape), self._values[list(self._rows.values())]


class StaticTable(Table):
    """A map that is filled once."""

    filled = False

    def find(self, keys: np.ndarray, default: np.ndarray) -> np.ndarray:
        if not self.filled:
            raise FailedPreconditionError.of("Table not initialized: run its initializer first.")
        return super().find(keys, default.reshape(()) if default.size == 1 else default)

    def insert(self, *arrays: np.ndarray) -> None:
        raise ValueError("A static table cannot be changed. Use a MutableHashTable")

    remove = insert  # type: ignore[assignment]

    def load(self, keys: np.ndarray, values: np.ndarray) -> None:
        listed, values = self._entries(keys, values)
        with self._lock:
            if not self.filled:
                self._store(listed, values)
            places = self._places(listed)
            held = self._values[places]
            clashes = (places < 0) | ((held != values) & (values == values))
            if self.filled and (clashes.any() or len(set(listed)) != self.size()):
                raise FailedPreconditionError.of("Table was already initialized with other data.")
            if clashes.any():
                self._clear()
                first = clashes.argmax()
                raise FailedPreconditionError.of(
                    f"HashTable has different value for same key. Key {listed[first]!r} has both "
                    f"{values[first]} and {held[first]}."
                )
            self.filled = True

    def export(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.filled:
            raise AbortedError.of("Table not initialized: run its initializer first.")
        return super().export()


class DenseTable(Table):
    """A mutable map that is exported as the buckets of TensorFlow's open addressing."""

    def __init__(self, empty_key: Any, deleted_key: Any = None, **attrs: Any) -> None:
        super().__init__(attrs["key_dtype"], attrs["value_dtype"], attrs["value_shape"])
        self._bucket_count, self._load = attrs["initial_num_buckets"], attrs["max_load_factor"]
        if self._bucket_count < 4 or self._bucket_count.bit_count() != 1 or not 0 < self._load < 1:
            raise ValueError(
                "initial_num_buckets must be a power of 2 from 4 up, and max_load_factor between "
                f"0 and 1, but they are {self._bucket_count} and {self._load}"
            )
        self.key_shape, self._empty_key = empty_key.shape, empty_key
        reserved = [empty_key] if deleted_key is None else [empty_key, deleted_key]
        self._reserved = set(super()._listed(np.stack(reserved))[0])
        if len(self._reserved) < len(reserved):
            raise ValueError("The empty key and the deleted key cannot be equal")

    def _listed(self, keys: np.ndarray) -> tuple[list[Any], tuple[int, ...]]:
        listed, shape = super()._listed(keys)
        if not self._reserved.isdisjoint(listed):
            raise ValueError("The empty_key and the deleted_key cannot be used as keys")
        return listed, shape

    def load(self, keys: np.ndarray, values: np.ndarray) -> None:
        keys, values = keys.reshape(-1, *self.key_shape), values.reshape(-1, *self.value_shape)
        used = [key not in self._reserved for key in super()._listed(keys)[0]]
        super().load(keys[used], values[used])
        self._bucket_count = max(4, 1 << (len(keys) - 1).bit_length())

    def export(self) -> tuple[np.ndarray, np.ndarray]:
        keys, values = super().export()
        while len(keys) > self._bucket_count * self._load:
            self._bucket_count *= 2
        count = self._bucket_count
        taken: dict[Any, Any] = {}
        keys = keys.reshape(len(keys), self._empty_key.size)
        for key in keys.tolist():
            words = [
                hashes.hash64(part) if type(part) is bytes else part & hashes.MASK for part in key
            ]
            bucket = functools.reduce(hashes.hash64_combine, words, 0) if key[1:] else words[0]
            probes = itertools.accumulate(itertools.count(1), initial=bucket)
            taken[next(probe % count for probe in probes if probe % count not in taken)] = None
        all_keys = np.tile(self._empty_key.ravel(), (count, 1))
        all_values = rows.zeros((count, *self.value_shape), values.dtype)
        all_keys[list(taken)], all_values[list(taken)] = keys, values
        return all_keys, all_values.reshape(count, -1)


def _check_dtype(what: str, array: np.ndarray, dtype: DType) -> None:
    if array.dtype != dtype.numpy:
        found = dtypes.as_dtype(array.dtype).name
        raise ValueError(f"The table's {what} must be {dtype.name}, not {found}")


def _handle(key_dtype: DType, value_dtype: DType, key_shape: Any, value_shape: Any) -> Handle:
    return Handle(
        TensorShape(key_shape), key_dtype, (Handle(TensorShape(value_shape), value_dtype),)
    )


def _define_maker(name: str, kind: type[Table], inputs: str = "", attrs: str = "") -> None:
    """A table's three ops: for TensorFlow 1, one table for a node, and a new one for each call."""

    def make(*keys: Any, **given: Any) -> Table:
        if kind is DenseTable:
            return DenseTable(*keys, **given)
        return kind(given["key_dtype"], given["value_dtype"], given.get("value_shape", ()))

    def shape(*keys: Any, **given: Any) -> InferredShape:
        shapes = keys[0].shape if keys else (), given.get("value_shape", ())
        return _handle(given["key_dtype"], given["value_dtype"], *shapes)

    def kept(*arrays: Any, **given: Any) -> Array:
        cell = arrays[-1][()]
        with cell.lock:
            if cell.array is None:
                cell.write(box(make(*arrays[:-1], **given)))
            return cell.array

    def old(*arrays: Any, **given: Any) -> Array:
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
    name: str, method: Any, inputs: str = "", outputs: str = "", attrs: str = "", shape: Any = None
) -> None:
    def kernel(handle: np.ndarray, *arrays: Array, **given: object) -> Any:
        table = handle.flat[0]
        if not isinstance(table, Table):
            raise ValueError(f"The handle is of a {type(table).__name__}, not of a table")
        if isinstance(method, str):
            return getattr(table, method)(*arrays)
        return method(table, *arrays, **given)

    rules = {"kernel": kernel, "shape": shape, "stateful": True, "effects": not outputs}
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
            return rows.objects(fields) if dtype is dtypes.string else numbers_from(fields, dtype)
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
