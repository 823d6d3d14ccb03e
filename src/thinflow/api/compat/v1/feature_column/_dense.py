"""The columns that give a model numbers: features as they are, buckets, counts and embeddings."""

from __future__ import annotations

import dataclasses
import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import thinflow.api as tf
from thinflow.api.compat.v1 import initializers
from thinflow.api.compat.v1._graphs import get_default_graph
from thinflow.api.compat.v1._partitions import parts_of
from thinflow.api.compat.v1._scopes import get_variable
from thinflow.api.compat.v1.feature_column._base import (
    Cache,
    CategoricalColumn,
    DenseColumn,
    Feature,
    FeatureColumn,
    SequenceDenseColumn,
    StateManager,
    as_tuples,
)
from thinflow.api.compat.v1.feature_column._categorical import SequenceCategoricalColumn, Wrapping
from thinflow.composite.sparse import SparseTensor
from thinflow.core.context import init_scope
from thinflow.core.dtypes import DType
from thinflow.core.graph import Graph
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.variable import Variable

Sequences = SequenceDenseColumn.TensorSequenceLengthPair
Function = Callable[..., Any] | None
WEIGHTS = "embedding_weights"


def _lengths(sequences: SparseTensor) -> Tensor:
    rows, steps = sequences.indices[:, 0], sequences.indices[:, 1]
    return tf.maximum(tf.math.unsorted_segment_max(steps + 1, rows, sequences.dense_shape[0]), 0)


@dataclasses.dataclass(frozen=True)
class _OfNumbers(FeatureColumn):
    key: str
    shape: tuple[int, ...]
    default_value: Any
    dtype: DType
    normalizer_fn: Function

    @property
    def name(self) -> str:
        return self.key

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return [self.key]

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape(self.shape)

    def transform_feature(
        self, transformation_cache: Cache, state_manager: StateManager
    ) -> Feature:
        feature = transformation_cache.get(self.key, state_manager)
        return feature if self.normalizer_fn is None else self.normalizer_fn(feature)


@dataclasses.dataclass(frozen=True)
class NumericColumn(_OfNumbers, DenseColumn):
    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {self.key: tf.io.FixedLenFeature(self.shape, self.dtype, self.default_value)}

    def transform_feature(
        self, transformation_cache: Cache, state_manager: StateManager
    ) -> Feature:
        if isinstance(transformation_cache.get(self.key, state_manager), SparseTensor):
            raise ValueError(f"The numeric column {self.key} needs a dense feature.")
        return tf.cast(super().transform_feature(transformation_cache, state_manager), tf.float32)


@dataclasses.dataclass(frozen=True)
class SequenceNumericColumn(_OfNumbers, SequenceDenseColumn):
    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {self.key: tf.io.VarLenFeature(self.dtype)}

    def get_sequence_dense_tensor(
        self, transformation_cache: Cache, state_manager: StateManager
    ) -> Sequences:
        given = transformation_cache.get(self, state_manager)
        dense = tf.sparse.to_dense(given, self.default_value)
        # A matrix holds the numbers of all steps in one row.
        width = math.prod(self.shape) if given.shape.rank == 2 else 1
        steps = tf.reshape(dense, [tf.shape(dense)[0], -1, *self.shape])
        return Sequences(steps, (_lengths(given) + width - 1) // width)


@dataclasses.dataclass(frozen=True)
class BucketizedColumn(DenseColumn, CategoricalColumn):
    source_column: NumericColumn
    boundaries: tuple[float, ...]

    @property
    def name(self) -> str:
        return f"{self.source_column.name}_bucketized"

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return [self.source_column]

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return self.source_column.parse_example_spec

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape([*self.source_column.shape, len(self.boundaries) + 1])

    @property
    def num_buckets(self) -> int:
        return (len(self.boundaries) + 1) * self.source_column.shape[0]

    def transform_feature(self, transformation_cache: Cache, state_manager: StateManager) -> Tensor:
        numbers = transformation_cache.get(self.source_column, state_manager)
        return raw.Bucketize(numbers, boundaries=self.boundaries)

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: StateManager) -> Tensor:
        return tf.one_hot(transformation_cache.get(self, state_manager), len(self.boundaries) + 1)

    def get_sparse_tensors(
        self, transformation_cache: Cache, state_manager: StateManager
    ) -> CategoricalColumn.IdWeightPair:
        """Each number of the source has a range of ids to itself."""
        buckets = tf.reshape(
            transformation_cache.get(self, state_manager), [-1, *self.source_column.shape]
        )
        ids = buckets + tf.range(0, self.num_buckets, len(self.boundaries) + 1)
        places = tf.where(tf.ones_like(ids, tf.bool))
        every = SparseTensor(places, tf.reshape(ids, [-1]), tf.shape(ids, tf.int64))
        return self.IdWeightPair(every, None)


class _OfIds(Wrapping, DenseColumn, SequenceDenseColumn):
    def _vectors(
        self, ids: SparseTensor, weights: SparseTensor | None, state: StateManager
    ) -> Tensor:
        raise NotImplementedError

    def _read(
        self, cache: Cache, state: StateManager, sequences: bool
    ) -> tuple[Tensor, SparseTensor]:
        if isinstance(self.categorical_column, SequenceCategoricalColumn) != sequences:
            raise ValueError(
                f"{self.name} {'is no' if sequences else 'is a'} sequence column. SequenceFeatures "
                "takes those that are, and DenseFeatures and input_layer the others."
            )
        ids, weights = self.categorical_column.get_sparse_tensors(cache, state)
        return self._vectors(ids, weights, state), ids

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: StateManager) -> Tensor:
        return self._read(transformation_cache, state_manager, sequences=False)[0]

    def get_sequence_dense_tensor(
        self, transformation_cache: Cache, state_manager: StateManager
    ) -> Sequences:
        vectors, ids = self._read(transformation_cache, state_manager, sequences=True)
        return Sequences(vectors, _lengths(ids))


@dataclasses.dataclass(frozen=True)
class IndicatorColumn(_OfIds):
    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_indicator"

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape([1, self.categorical_column.num_buckets])

    def _vectors(
        self, ids: SparseTensor, weights: SparseTensor | None, state: StateManager
    ) -> Tensor:
        size, values = self.categorical_column.num_buckets, tf.cast(ids.values, tf.int64)
        known = (values >= 0) & (values < size)
        places = tf.concat([ids.indices[:, :-1], tf.where(known, values, 0)[:, None]], 1)
        amounts = (
            tf.cast(known, tf.float32) if weights is None else tf.where(known, weights.values, 0)
        )
        return tf.scatter_nd(places, amounts, tf.concat([ids.dense_shape[:-1], [size]], 0))


def _embedded(
    column: Any, table: Variable, ids: SparseTensor, weights: SparseTensor | None
) -> Tensor:
    safe = column.use_safe_embedding_lookup or ids.shape.rank != 2
    look_up = tf.nn.safe_embedding_lookup_sparse if safe else tf.nn.embedding_lookup_sparse
    return look_up(
        parts_of(table), ids, weights, combiner=column.combiner, max_norm=column.max_norm
    )


def _start_from_checkpoint(table: Variable, path: str | None, name: str | None) -> None:
    if path is not None:
        tf.compat.v1.train.init_from_checkpoint(path, {name: table})


@dataclasses.dataclass(frozen=True)
class EmbeddingColumn(_OfIds):
    dimension: int
    combiner: str
    initializer: Function
    ckpt_to_load_from: str | None
    tensor_name_in_ckpt: str | None
    max_norm: float | None
    trainable: bool
    use_safe_embedding_lookup: bool = True

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_embedding"

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape([self.dimension])

    def create_state(self, state_manager: StateManager) -> None:
        shape = self.categorical_column.num_buckets, self.dimension
        options = tf.float32, self.trainable, True, self.initializer
        table = state_manager.create_variable(self, WEIGHTS, shape, *options)
        _start_from_checkpoint(table, self.ckpt_to_load_from, self.tensor_name_in_ckpt)

    def _vectors(
        self, ids: SparseTensor, weights: SparseTensor | None, state: StateManager
    ) -> Tensor:
        return _embedded(self, state.get_variable(self, WEIGHTS), ids, weights)


class SharedEmbeddingColumnCreator:
    """The one table of some columns, which is made once in each graph."""

    def __init__(self, name: str, like: EmbeddingColumn, has_own_scope: bool) -> None:
        self.name, self.like, self.has_own_scope = name, like, has_own_scope
        self.dimension = like.dimension
        self._tables: weakref.WeakKeyDictionary[Graph, Variable] = weakref.WeakKeyDictionary()

    def table(self, make: Callable[..., Variable] = get_variable) -> Variable:
        """The variable in the present graph."""
        with init_scope():
            graph, like = get_default_graph(), self.like
        if graph not in self._tables:
            shape = like.categorical_column.num_buckets, like.dimension
            name = WEIGHTS if self.has_own_scope else self.name
            made = make(name, shape, tf.float32, like.initializer, trainable=like.trainable)
            _start_from_checkpoint(made, like.ckpt_to_load_from, like.tensor_name_in_ckpt)
            self._tables[graph] = made
        return self._tables[graph]

    embedding_weights = property(table)


@dataclasses.dataclass(frozen=True)
class SharedEmbeddingColumn(_OfIds):
    shared_embedding_column_creator: SharedEmbeddingColumnCreator
    combiner: str
    max_norm: float | None
    use_safe_embedding_lookup: bool = True

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_shared_embedding"

    @property
    def dimension(self) -> int:
        return self.shared_embedding_column_creator.dimension

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape([self.dimension])

    def _vectors(
        self, ids: SparseTensor, weights: SparseTensor | None, state: StateManager
    ) -> Tensor:
        return _embedded(self, self.shared_embedding_column_creator.table(), ids, weights)


def _checked_shape(key: str, shape: int | Sequence[int], dtype: DType, normalizer: Function) -> Any:
    sizes = tuple(shape) if isinstance(shape, Sequence | tf.TensorShape) else (shape,)
    if not all(isinstance(size, int) for size in sizes):
        raise TypeError(f"The shape of {key} must be integers, not {shape}.")
    if normalizer is not None and not callable(normalizer):
        raise TypeError(f"The normalizer_fn of {key} must be callable, not {normalizer!r}.")
    if not isinstance(key, str) or min(sizes, default=1) < 1:
        raise ValueError(
            f"A numeric column needs a string key and sizes above 0: {key!r}, {shape}."
        )
    if not (dtype.is_integer or dtype.is_floating):
        raise ValueError(f"The dtype of {key} must be convertible to float, not {dtype.name}.")
    return sizes


def numeric_column(
    key: str,
    shape: int | Sequence[int] = (1,),
    default_value: Any = None,
    dtype: DType = tf.float32,
    normalizer_fn: Function = None,
) -> NumericColumn:
    """A feature's numbers as float32, after `normalizer_fn`."""
    sizes = _checked_shape(key, shape, dtype, normalizer_fn)
    if default_value is not None:
        default = np.asarray(default_value)
        if default.ndim and default.shape != sizes:
            raise ValueError(f"The default_value of {key} must have the shape {sizes}.")
        if default.dtype.kind not in ("iuf" if dtype.is_floating else "iu"):
            raise TypeError(f"The default_value of {key} must be compatible with {dtype.name}.")
        default_value = as_tuples(np.broadcast_to(default, sizes))
    return NumericColumn(key, sizes, default_value, dtype, normalizer_fn)


def sequence_numeric_column(
    key: str,
    shape: int | Sequence[int] = (1,),
    default_value: float = 0.0,
    dtype: DType = tf.float32,
    normalizer_fn: Function = None,
) -> SequenceNumericColumn:
    """A sparse feature's numbers as sequences, padded with `default_value`."""
    sizes = _checked_shape(key, shape, dtype, normalizer_fn)
    return SequenceNumericColumn(key, sizes, default_value, dtype, normalizer_fn)


def bucketized_column(
    source_column: NumericColumn, boundaries: Sequence[float]
) -> BucketizedColumn:
    """Which interval each number of a column is in. A boundary belongs to the one above it."""
    if not isinstance(source_column, NumericColumn) or len(source_column.shape) > 1:
        raise ValueError(f"source_column must be a numeric column of one axis: {source_column!r}")
    is_list = isinstance(boundaries, list | tuple) and boundaries
    if not is_list or any(low >= high for low, high in itertools.pairwise(boundaries)):
        raise ValueError(f"boundaries must be a rising list, not {boundaries!r}.")
    return BucketizedColumn(source_column, as_tuples(boundaries))


def _check_categorical(column: CategoricalColumn) -> None:
    if not isinstance(column, CategoricalColumn):
        raise ValueError(f"A categorical column is needed, not {column!r}.")


def indicator_column(categorical_column: CategoricalColumn) -> IndicatorColumn:
    """How often each id occurs in an example, or the sum of its weights."""
    _check_categorical(categorical_column)
    return IndicatorColumn(categorical_column)


def embedding_column(
    categorical_column: CategoricalColumn,
    dimension: int,
    combiner: str = "mean",
    initializer: Function = None,
    ckpt_to_load_from: str | None = None,
    tensor_name_in_ckpt: str | None = None,
    max_norm: float | None = None,
    trainable: bool = True,
    use_safe_embedding_lookup: bool = True,
) -> EmbeddingColumn:
    """The "mean", "sum" or "sqrtn" of a learnt vector for each id of an example."""
    _check_categorical(categorical_column)
    if dimension is None or dimension < 1:
        raise ValueError(f"dimension must be at least 1, not {dimension}.")
    if (ckpt_to_load_from is None) != (tensor_name_in_ckpt is None):
        raise ValueError("Give both ckpt_to_load_from and tensor_name_in_ckpt, or neither.")
    if initializer is None:
        initializer = initializers.truncated_normal(0.0, 1 / math.sqrt(dimension))
    elif not callable(initializer):
        raise ValueError(f"initializer must be callable, not {initializer!r}.")
    start = initializer, ckpt_to_load_from, tensor_name_in_ckpt
    options = max_norm, trainable, use_safe_embedding_lookup
    return EmbeddingColumn(categorical_column, dimension, combiner, *start, *options)


def _innermost_kind(column: CategoricalColumn) -> tuple[type, int]:
    while isinstance(column, Wrapping):
        column = column.categorical_column
    return type(column), column.num_buckets


def _sharing(has_own_scope: bool) -> Callable[..., list[SharedEmbeddingColumn]]:
    def shared_embeddings(
        categorical_columns: Sequence[CategoricalColumn],
        dimension: int,
        combiner: str = "mean",
        initializer: Function = None,
        shared_embedding_collection_name: str | None = None,
        ckpt_to_load_from: str | None = None,
        tensor_name_in_ckpt: str | None = None,
        max_norm: float | None = None,
        trainable: bool = True,
        use_safe_embedding_lookup: bool = True,
    ) -> list[SharedEmbeddingColumn]:
        """An `embedding_column` for each of some columns of one kind, all with the same vectors."""
        if tf.executing_eagerly():
            raise RuntimeError("Shared embeddings are not supported when executing eagerly.")
        start = initializer, ckpt_to_load_from, tensor_name_in_ckpt
        like = embedding_column(
            categorical_columns[0], dimension, combiner, *start, None, trainable
        )
        if len(set(map(_innermost_kind, categorical_columns))) > 1:
            raise ValueError("Columns that share vectors must have one type and number of buckets.")
        names = [*sorted(column.name for column in categorical_columns), "shared_embedding"]
        name = shared_embedding_collection_name or "_".join(names)
        table = SharedEmbeddingColumnCreator(name, like, has_own_scope)
        options = combiner, max_norm, use_safe_embedding_lookup
        return [SharedEmbeddingColumn(column, table, *options) for column in categorical_columns]

    return shared_embeddings


shared_embeddings, shared_embedding_columns = _sharing(False), _sharing(True)
