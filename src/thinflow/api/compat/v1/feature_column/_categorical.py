"""The columns that turn features into ids."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import thinflow.api as tf
from thinflow.api.compat.v1.feature_column._base import (
    Cache,
    CategoricalColumn,
    Feature,
    FeatureColumn,
    StateManager,
    as_tuples,
)
from thinflow.composite.sparse import SparseTensor
from thinflow.core.dtypes import DType
from thinflow.core.tensor import Tensor
from thinflow.formats import filesystem
from thinflow.formats.records import read_records

_RECORDS = "tfrecord_gzip"


def _as_sparse(feature: Feature, absent: object) -> SparseTensor:
    if isinstance(feature, SparseTensor):
        return feature
    places = tf.where(tf.not_equal(feature, tf.convert_to_tensor(absent, feature.dtype)))  # type: ignore[arg-type]
    return SparseTensor(places, tf.gather_nd(feature, places), tf.shape(feature, tf.int64))


def _check_key(key: str, dtype: DType) -> None:
    if not isinstance(key, str):
        raise ValueError(f"key must be a string, not {key!r}.")
    if not (dtype == tf.string or dtype.is_integer):
        raise ValueError(f"The column {key} needs strings or integers, not {dtype.name}.")


@dataclasses.dataclass(frozen=True)
class _OfOneFeature(CategoricalColumn):
    """In a dense feature, an empty string or -1 stands for no value."""

    key: str

    @property
    def name(self) -> str:
        return self.key

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return [self.key]

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {self.key: tf.io.VarLenFeature(getattr(self, "dtype", tf.int64))}

    def transform_feature(
        self, transformation_cache: Cache, state_manager: StateManager
    ) -> Feature:
        feature, own = (
            transformation_cache.get(self.key, state_manager),
            getattr(self, "dtype", tf.int64),
        )
        _check_key(self.key, feature.dtype)
        if feature.dtype.is_integer != own.is_integer:
            raise ValueError(f"The column {self.key} is for {own.name}, not {feature.dtype.name}.")
        feature = tf.cast(feature, tf.int64) if own.is_integer else feature
        given = _as_sparse(feature, -1 if own.is_integer else "")
        return given.with_values(self._ids(given.values, state_manager))

    def _ids(self, values: Tensor, state_manager: StateManager) -> Tensor:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class HashedCategoricalColumn(_OfOneFeature):
    hash_bucket_size: int
    dtype: DType

    @property
    def num_buckets(self) -> int:
        return self.hash_bucket_size

    def _ids(self, values: Tensor, state_manager: StateManager) -> Tensor:
        texts = tf.as_string(values) if values.dtype.is_integer else values
        return tf.strings.to_hash_bucket_fast(texts, self.hash_bucket_size)


@dataclasses.dataclass(frozen=True)
class IdentityCategoricalColumn(_OfOneFeature):
    number_buckets: int
    default_value: int | None

    @property
    def num_buckets(self) -> int:
        return self.number_buckets

    def _ids(self, values: Tensor, state_manager: StateManager) -> Tensor:
        if self.default_value is None:
            return values
        fits = (values >= 0) & (values < self.number_buckets)
        return tf.where(fits, values, tf.cast(self.default_value, tf.int64))


class _OfVocabulary(_OfOneFeature):
    default_value: int
    num_oov_buckets: int

    def _ids(self, values: Tensor, state_manager: StateManager) -> Tensor:
        name = f"{self.key}_lookup"
        if state_manager is not None and state_manager.has_resource(self, name):
            return state_manager.get_resource(self, name).lookup(values)
        with tf.init_scope():
            words, buckets = self._initializer(values.dtype), self.num_oov_buckets
            if buckets:
                table = tf.lookup.StaticVocabularyTable(words, buckets, name=name)
            else:
                table = tf.lookup.StaticHashTable(words, self.default_value, name)
        if state_manager is not None:
            state_manager.add_resource(self, name, table)
        return table.lookup(values)

    def _initializer(self, dtype: DType) -> Any:
        raise NotImplementedError


def _numbered(words: Sequence[object], dtype: DType) -> Any:
    return tf.lookup.KeyValueTensorInitializer(words, np.arange(len(words)), dtype, tf.int64)


@dataclasses.dataclass(frozen=True)
class VocabularyListCategoricalColumn(_OfVocabulary):
    vocabulary_list: tuple[str | int, ...]
    dtype: DType
    default_value: int
    num_oov_buckets: int

    @property
    def num_buckets(self) -> int:
        return len(self.vocabulary_list) + self.num_oov_buckets

    def _initializer(self, dtype: DType) -> Any:
        return _numbered(self.vocabulary_list, dtype)


@dataclasses.dataclass(frozen=True)
class VocabularyFileCategoricalColumn(_OfVocabulary):
    vocabulary_file: str
    vocabulary_size: int
    num_oov_buckets: int
    dtype: DType
    default_value: int
    file_format: str | None = None

    @property
    def num_buckets(self) -> int:
        return self.vocabulary_size + self.num_oov_buckets

    def _initializer(self, dtype: DType) -> Any:
        if self.file_format == _RECORDS:
            words = itertools.islice(
                read_records(self.vocabulary_file, "GZIP"), self.vocabulary_size
            )
            return _numbered(list(map(int, words) if dtype.is_integer else words), dtype)
        line, number = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
        columns = dtype, line, tf.int64, number
        return tf.lookup.TextFileInitializer(self.vocabulary_file, *columns, self.vocabulary_size)


@dataclasses.dataclass(frozen=True)
class Wrapping(FeatureColumn):
    """A column that is made from the ids of another."""

    categorical_column: CategoricalColumn

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return self.categorical_column.parse_example_spec

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return [self.categorical_column]

    def transform_feature(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        return transformation_cache.get(self.categorical_column, state_manager)


@dataclasses.dataclass(frozen=True)
class WeightedCategoricalColumn(Wrapping, CategoricalColumn):
    weight_feature_key: str
    dtype: DType

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_weighted_by_{self.weight_feature_key}"

    @property
    def num_buckets(self) -> int:
        return self.categorical_column.num_buckets

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return [self.categorical_column, self.weight_feature_key]

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        specs = self.categorical_column.parse_example_spec
        if self.weight_feature_key in specs:
            raise ValueError(f"The feature {self.weight_feature_key} is both ids and weights.")
        return specs | {self.weight_feature_key: tf.io.VarLenFeature(self.dtype)}

    def transform_feature(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        ids, _ = self.categorical_column.get_sparse_tensors(transformation_cache, state_manager)
        weights = transformation_cache.get(self.weight_feature_key, state_manager)
        if weights.dtype != self.dtype:
            raise ValueError(f"The weights must be {self.dtype.name}, not {weights.dtype.name}.")
        if not isinstance(weights, SparseTensor):
            weights = ids.with_values(tf.gather_nd(weights, ids.indices))
        return ids, weights if weights.dtype.is_floating else tf.cast(weights, tf.float32)

    def get_sparse_tensors(
        self, transformation_cache: Cache, state_manager: StateManager
    ) -> CategoricalColumn.IdWeightPair:
        return self.IdWeightPair(*transformation_cache.get(self, state_manager))


@dataclasses.dataclass(frozen=True)
class SequenceCategoricalColumn(Wrapping, CategoricalColumn):
    @property
    def name(self) -> str:
        return self.categorical_column.name

    @property
    def num_buckets(self) -> int:
        return self.categorical_column.num_buckets

    def get_sparse_tensors(
        self, transformation_cache: Cache, state_manager: StateManager
    ) -> CategoricalColumn.IdWeightPair:
        ids, weights = self.categorical_column.get_sparse_tensors(
            transformation_cache, state_manager
        )
        sizes = ids.dense_shape
        shape = tf.stack([sizes[0], sizes[1], tf.reduce_prod(sizes[2:])])
        weights = None if weights is None else tf.sparse.reshape(weights, shape)
        return self.IdWeightPair(tf.sparse.reshape(ids, shape), weights)


@dataclasses.dataclass(frozen=True)
class CrossedColumn(CategoricalColumn):
    keys: tuple[CategoricalColumn | str, ...]
    hash_bucket_size: int
    hash_key: int | None

    def _leaves(self) -> list[CategoricalColumn | str]:
        groups = (key._leaves() if isinstance(key, CrossedColumn) else [key] for key in self.keys)
        return list(itertools.chain.from_iterable(groups))

    @property
    def name(self) -> str:
        return "_X_".join(
            sorted(key if isinstance(key, str) else key.name for key in self._leaves())
        )

    @property
    def num_buckets(self) -> int:
        return self.hash_bucket_size

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return list(self.keys)

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        specs: dict[str, Any] = {}
        for key in self.keys:
            specs |= (
                {key: tf.io.VarLenFeature(tf.string)}
                if isinstance(key, str)
                else key.parse_example_spec
            )
        return specs

    def transform_feature(
        self, transformation_cache: Cache, state_manager: StateManager
    ) -> Feature:
        def factor(key: CategoricalColumn | str) -> Feature:
            if isinstance(key, str):
                return transformation_cache.get(key, state_manager)
            ids, weights = key.get_sparse_tensors(transformation_cache, state_manager)
            if weights is not None:
                raise ValueError(f"A column with weights cannot be crossed: {key.name}.")
            return ids

        factors = list(map(factor, self._leaves()))
        return tf.sparse.cross_hashed(factors, self.hash_bucket_size, self.hash_key)


def _check_count(what: str, count: int | None) -> None:
    if count is None or count < 1:
        raise ValueError(f"{what} must be at least 1, not {count}.")


def _check_unknown_words(key: str, has_default: bool, num_oov_buckets: int) -> None:
    if num_oov_buckets < 0 or (num_oov_buckets and has_default):
        raise ValueError(f"The column {key} takes a positive num_oov_buckets or a default_value.")


def categorical_column_with_hash_bucket(
    key: str, hash_bucket_size: int, dtype: DType = tf.string
) -> HashedCategoricalColumn:
    """The hashes of a feature's values, modulo `hash_bucket_size`."""
    _check_count("hash_bucket_size", hash_bucket_size)
    _check_key(key, dtype)
    return HashedCategoricalColumn(key, hash_bucket_size, dtype)


def categorical_column_with_identity(
    key: str, num_buckets: int, default_value: int | None = None
) -> IdentityCategoricalColumn:
    """A feature's integers themselves. One that is out of range becomes `default_value`."""
    _check_count("num_buckets", num_buckets)
    _check_key(key, tf.int64)
    if default_value is not None and not 0 <= default_value < num_buckets:
        raise ValueError(f"default_value {default_value} is not in [0, {num_buckets}).")
    return IdentityCategoricalColumn(key, num_buckets, default_value)


def categorical_column_with_vocabulary_list(
    key: str,
    vocabulary_list: Iterable[str | int],
    dtype: DType | None = None,
    default_value: int = -1,
    num_oov_buckets: int = 0,
) -> VocabularyListCategoricalColumn:
    """The positions of a feature's values in a list. Others are hashed, or get `default_value`."""
    words = as_tuples([] if vocabulary_list is None else list(vocabulary_list))
    if not words or len(set(words)) < len(words):
        raise ValueError(f"The vocabulary_list of {key} must have words, and none twice.")
    own = tf.as_dtype(np.array(words).dtype)
    _check_key(key, own)
    _check_key(key, dtype := own if dtype is None else dtype)
    if dtype.is_integer != own.is_integer:
        raise ValueError(f"The vocabulary_list of {key} is {own.name}, not {dtype.name}.")
    _check_unknown_words(key, default_value != -1, num_oov_buckets)
    return VocabularyListCategoricalColumn(key, words, dtype, default_value, num_oov_buckets)


def categorical_column_with_vocabulary_file(
    key: str,
    vocabulary_file: str,
    vocabulary_size: int | None = None,
    dtype: DType = tf.string,
    default_value: int | None = None,
    num_oov_buckets: int = 0,
    file_format: str | None = None,
) -> VocabularyFileCategoricalColumn:
    """The lines of a feature's values in a file. Others are hashed, or get `default_value`."""
    if not vocabulary_file or (vocabulary_size is None and not filesystem.exists(vocabulary_file)):
        raise ValueError(f"The vocabulary_file of {key}, {vocabulary_file!r}, does not exist.")
    path = filesystem.as_text(vocabulary_file)
    file_format = file_format or (_RECORDS if path.endswith("tfrecord.gz") else None)
    if vocabulary_size is None and file_format == _RECORDS:
        vocabulary_size = sum(1 for _ in read_records(path, "GZIP"))
    elif vocabulary_size is None:
        with filesystem.open_for_reading(path) as file:
            vocabulary_size = sum(1 for _ in file)
    _check_count("vocabulary_size", vocabulary_size)
    _check_key(key, dtype)
    _check_unknown_words(key, default_value is not None, buckets := num_oov_buckets or 0)
    default = -1 if default_value is None else default_value
    sizes = vocabulary_size, buckets
    return VocabularyFileCategoricalColumn(key, path, *sizes, dtype, default, file_format)


def weighted_categorical_column(
    categorical_column: CategoricalColumn, weight_feature_key: str, dtype: DType = tf.float32
) -> WeightedCategoricalColumn:
    """Another column's ids, with the values of a feature as their weights."""
    if dtype is None or not (dtype.is_integer or dtype.is_floating):
        raise ValueError(f"Weights must be numbers, not {dtype!r}.")
    return WeightedCategoricalColumn(categorical_column, weight_feature_key, dtype)


def crossed_column(
    keys: Sequence[CategoricalColumn | str], hash_bucket_size: int, hash_key: int | None = None
) -> CrossedColumn:
    """The hashes of all combinations of the values of some features and columns."""
    _check_count("hash_bucket_size", hash_bucket_size)
    if not keys or len(keys) < 2:
        raise ValueError(f"A cross needs at least two keys, not {keys}.")
    for key in keys:
        if not isinstance(key, str | CategoricalColumn) or isinstance(key, HashedCategoricalColumn):
            raise ValueError(f"Only features and unhashed categorical columns cross, not {key!r}.")
    return CrossedColumn(tuple(keys), hash_bucket_size, hash_key)


def _of_sequences(
    make: Callable[..., CategoricalColumn],
) -> Callable[..., SequenceCategoricalColumn]:
    def column(*args: Any, **kwargs: Any) -> SequenceCategoricalColumn:
        return SequenceCategoricalColumn(make(*args, **kwargs))

    column.__wrapped__ = make  # type: ignore[attr-defined]
    column.__doc__ = f"`{make.__name__}`, for a feature whose second axis is a sequence."
    return column


def older_column_with_vocabulary_file(
    key: str,
    vocabulary_file: str,
    vocabulary_size: int | None = None,
    num_oov_buckets: int = 0,
    default_value: int | None = None,
    dtype: DType = tf.string,
) -> VocabularyFileCategoricalColumn:
    """`categorical_column_with_vocabulary_file`, with its parameters in their older order."""
    options = dtype, default_value, num_oov_buckets
    return categorical_column_with_vocabulary_file(key, vocabulary_file, vocabulary_size, *options)


sequence_categorical_column_with_hash_bucket = _of_sequences(categorical_column_with_hash_bucket)
sequence_categorical_column_with_identity = _of_sequences(categorical_column_with_identity)
sequence_categorical_column_with_vocabulary_file = _of_sequences(older_column_with_vocabulary_file)
sequence_categorical_column_with_vocabulary_list = _of_sequences(
    categorical_column_with_vocabulary_list
)
