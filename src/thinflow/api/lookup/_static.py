"""Tables that are filled once, and what fills them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from thinflow.api.lookup._base import LookupInterface, StoredTable, constant, of_keys
from thinflow.core import dtypes
from thinflow.core.asset import Asset
from thinflow.core.context import context, init_scope
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.trackable import Trackable
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.text import tables

if TYPE_CHECKING:
    from thinflow.composite.ragged.tensor import RaggedTensor
    from thinflow.composite.sparse import SparseTensor


class TableInitializerBase(Trackable):
    """Fills a table with keys and values of given dtypes."""

    def __init__(self, key_dtype: DTypeLike, value_dtype: DTypeLike) -> None:
        self._key_dtype, self._value_dtype = as_dtype(key_dtype), as_dtype(value_dtype)

    @property
    def key_dtype(self) -> DType:
        return self._key_dtype

    @property
    def value_dtype(self) -> DType:
        return self._value_dtype

    def initialize(self, table: Any) -> Any:
        """Fills `table`, and in a graph gives the node that does."""
        given, held = (f"{x.key_dtype.name} to {x.value_dtype.name}" for x in (self, table))
        if given != held:
            raise TypeError(f"The table maps {held}, but its initializer maps {given}.")
        node = self._fill(table.resource_handle)
        if context.graph is not None and not context.graph.building_function:
            context.graph.add_to_collection("table_initializer", node)
        return node

    def _fill(self, handle: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has to define initialize.")


class KeyValueTensorInitializer(TableInitializerBase):
    """Fills a table from a vector of keys and a vector of values."""

    def __init__(
        self,
        keys: TensorLike,
        values: TensorLike,
        key_dtype: DTypeLike | None = None,
        value_dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        self._keys, self._values = constant(keys, key_dtype), constant(values, value_dtype)
        self._name = name
        super().__init__(self._keys.dtype, self._values.dtype)

    def _fill(self, handle: TensorLike) -> Operation | None:
        return raw.LookupTableImportV2(handle, self._keys, self._values, name=self._name)


class TextFileIndex:
    """What to take from a line of a file, other than a column."""

    WHOLE_LINE = tables.WHOLE_LINE
    LINE_NUMBER = tables.LINE_NUMBER


def _check_column(what: str, index: int, dtype: DType) -> None:
    if index < TextFileIndex.WHOLE_LINE:
        raise ValueError(f"{what}_index must be a column number or a TextFileIndex, not {index}.")
    if index == TextFileIndex.LINE_NUMBER and dtype is not dtypes.int64:
        raise ValueError(f"Line numbers are int64, but {what}_dtype is {dtype.name}.")
    if index == TextFileIndex.WHOLE_LINE and not (dtype.is_integer or dtype is dtypes.string):
        raise ValueError(
            f"A whole line is a string or an integer, but {what}_dtype is {dtype.name}."
        )


class TextFileInitializer(TableInitializerBase):
    """Fills a table with an entry for each line of a file, which a SavedModel keeps a copy of."""

    def __init__(
        self,
        filename: TensorLike,
        key_dtype: DTypeLike,
        key_index: int,
        value_dtype: DTypeLike,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str | None = None,
        value_index_offset: int = 0,
    ) -> None:
        super().__init__(key_dtype, value_dtype)
        if isinstance(filename, str | bytes) and not filename:
            raise ValueError("A TextFileInitializer needs the name of a file.")
        _check_column("key", key_index, self._key_dtype)
        _check_column("value", value_index, self._value_dtype)
        if vocab_size is not None and vocab_size <= 0:
            raise ValueError(f"vocab_size must be greater than 0, not {vocab_size}.")
        asset = filename if isinstance(filename, Asset) else Asset(filename)
        self._filename = self._track_trackable(asset, "_filename")
        self._attrs = {
            "key_index": key_index,
            "value_index": value_index,
            "vocab_size": vocab_size or -1,
            "delimiter": delimiter,
            "offset": value_index_offset,
            "name": name,
        }

    def _fill(self, handle: TensorLike) -> Operation | None:
        path = convert_to_tensor(self._filename)
        if context.graph is not None and not context.graph.building_function:
            context.graph.add_to_collection("asset_filepaths", path)
        return raw.InitializeTableFromTextFileV2(handle, path, **self._attrs)


class StaticHashTable(StoredTable):
    """A table that never changes. A key that it lacks gives `default_value`."""

    def __init__(
        self,
        initializer: Any,
        default_value: TensorLike,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        super().__init__(initializer.key_dtype, initializer.value_dtype, name or "hash_table")
        self._initializer = initializer
        self._is_anonymous = experimental_is_anonymous
        self._default_value = constant(default_value, self._value_dtype)
        self._default_value.shape.assert_has_rank(0)
        with init_scope():
            self._init_op = self._initialize()

    def _create_resource(self) -> Tensor:
        return self._make("HashTable")

    def _initialize(self) -> Operation | None:
        return self._initializer.initialize(self)

    @property
    def default_value(self) -> Tensor:
        return self._default_value

    @property
    def initializer(self) -> Any:
        """The node that fills the table in a TensorFlow 1 graph."""
        return self._init_op

    def lookup(
        self, keys: TensorLike, name: str | None = None
    ) -> RaggedTensor | SparseTensor | Tensor:
        """The value of each key in a dense, sparse or ragged tensor."""
        return of_keys(keys, self._key_dtype, lambda k: self._find(k, self._default_value, name))


class StaticVocabularyTable(LookupInterface):
    """Gives each key an id. Keys outside the vocabulary are hashed to the ids that follow it."""

    def __init__(
        self,
        initializer: Any,
        num_oov_buckets: int,
        lookup_key_dtype: DTypeLike | None = None,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        if num_oov_buckets <= 0:
            raise ValueError(f"num_oov_buckets must be greater than 0, not {num_oov_buckets}.")
        stored = None if initializer is None else initializer.key_dtype
        key_dtype = as_dtype(lookup_key_dtype or stored or dtypes.string)
        if not (key_dtype.is_integer or key_dtype is dtypes.string):
            raise TypeError(f"The keys must be integers or strings, not {key_dtype.name}.")
        super().__init__(key_dtype, dtypes.int64, (name or "string_to_id").rstrip("/"))
        self._num_oov_buckets, self._table = num_oov_buckets, None
        if initializer is not None:
            if stored is not (dtypes.int64 if key_dtype.is_integer else dtypes.string):
                raise TypeError(
                    f"A vocabulary of {stored} keys cannot look up {key_dtype.name}. Its keys "
                    "must be int64 or strings."
                )
            if initializer.value_dtype is not dtypes.int64:
                raise TypeError(f"The ids must be int64, not {initializer.value_dtype.name}.")
            self._table = StaticHashTable(initializer, -1, None, experimental_is_anonymous)

    def _create_resource(self) -> Tensor:
        # Only the inner table is a resource. It is saved and filled as a child of this one.
        return convert_to_tensor(0)

    @property
    def initializer(self) -> Any:
        """The node that fills the table in a TensorFlow 1 graph."""
        return raw.NoOp() if self._table is None else self._table.initializer

    def size(self, name: str | None = None) -> Any:
        """The number of ids, those for keys outside the vocabulary included."""
        known = 0 if self._table is None else self._table.size(name)
        return convert_to_tensor(known, dtypes.int64) + self._num_oov_buckets

    def _ids(self, keys: Any) -> Tensor:
        if keys.dtype.is_integer:
            keys = raw.Cast(keys, DstT=dtypes.int64)
        texts = raw.AsString(keys) if keys.dtype.is_integer else keys
        buckets = raw.StringToHashBucketFast(texts, num_buckets=self._num_oov_buckets)
        if self._table is None:
            return buckets
        ids = self._table.lookup(keys)
        return raw.SelectV2(raw.Equal(ids, -1), buckets + self._table.size(), ids)

    def lookup(self, keys: TensorLike, name: str | None = None) -> Any:
        """The id of each key in a dense, sparse or ragged tensor."""
        return of_keys(keys, self._key_dtype, self._ids)
