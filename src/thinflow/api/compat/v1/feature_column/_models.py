"""`input_layer` and `linear_model`, which keep the variables of columns in variable scopes."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import GraphKeys
from thinflow.api.compat.v1._partitions import parts_of
from thinflow.api.compat.v1._scopes import get_variable, variable_scope
from thinflow.api.compat.v1.feature_column._base import (
    Cache,
    CategoricalColumn,
    DenseColumn,
    FeatureColumn,
    StateManager,
)
from thinflow.api.compat.v1.feature_column._dense import SharedEmbeddingColumn
from thinflow.api.compat.v1.initializers import zeros
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, ShapeLike
from thinflow.core.variable import Variable

Columns = FeatureColumn | Iterable[FeatureColumn]


class _ScopeState(StateManager):
    def __init__(self, collections: Sequence[str] | None, trainable: bool) -> None:
        super().__init__(None, trainable)
        self._keys = [*(collections or ()), GraphKeys.GLOBAL_VARIABLES, GraphKeys.MODEL_VARIABLES]

    def make(self, owner: Any, name: str, *described: Any, trainable: bool = True) -> Variable:
        kinds: Any = {"trainable": trainable and self._trainable, "collections": self._keys}
        made = get_variable(name, *described, **kinds)
        self._cols_to_vars_map[owner][name] = made
        return made

    def create_variable(
        self,
        feature_column: FeatureColumn,
        name: str,
        shape: ShapeLike,
        dtype: DTypeLike | None = None,
        trainable: bool = True,
        use_resource: bool = True,
        initializer: Callable[..., Tensor] | None = None,
    ) -> Variable:
        return self.make(feature_column, name, shape, dtype, initializer, trainable=trainable)

    def variables_of(self, owner: Any) -> list[Variable]:
        return [part for each in self._cols_to_vars_map[owner].values() for part in parts_of(each)]


def _in_order(given: Columns, kind: Any, needs: str) -> list[Any]:
    if isinstance(given, Mapping):
        raise ValueError("feature_columns must be an iterable of columns, not a dict.")
    columns = [given] if isinstance(given, FeatureColumn) else list(given)
    for column in columns:
        if not isinstance(column, kind):
            raise ValueError(f"Each feature column must be {needs}, but one is {column!r}.")
    if not columns or len({column.name for column in columns}) < len(columns):
        raise ValueError("feature_columns must not be empty, nor have a name twice.")
    return sorted(columns, key=lambda column: column.name)


def _scope_of(column: FeatureColumn) -> variable_scope:
    name = column.name
    if isinstance(column, SharedEmbeddingColumn):
        name = column.shared_embedding_column_creator.name
    return variable_scope(None, re.sub(r"[^A-Za-z0-9_.\-/]", "_", name))


def _rows_of(column: DenseColumn, cache: Cache, state: _ScopeState) -> Tensor:
    if isinstance(column, SharedEmbeddingColumn):
        column.shared_embedding_column_creator.table(functools.partial(state.make, column))
    column.create_state(state)
    values = column.get_dense_tensor(cache, state)
    return tf.reshape(values, [tf.shape(values)[0], column.variable_shape.num_elements()])


def input_layer(
    features: Mapping[str, Any],
    feature_columns: Columns,
    weight_collections: Sequence[str] | None = None,
    trainable: bool = True,
    cols_to_vars: dict[FeatureColumn, list[Variable]] | None = None,
    cols_to_output_tensors: dict[FeatureColumn, Tensor] | None = None,
) -> Tensor:
    """A float32 row for each example, of what the columns give in the order of their names."""
    needs = "dense. Wrap a categorical one with embedding_column or indicator_column"
    columns = _in_order(feature_columns, DenseColumn, needs)
    cache, state, rows = Cache(features), _ScopeState(weight_collections, trainable), {}
    with variable_scope(None, "input_layer"):
        for column in columns:
            with _scope_of(column):
                rows[column] = _rows_of(column, cache, state)
        if cols_to_vars is not None:
            cols_to_vars |= {column: state.variables_of(column) for column in columns}
        if cols_to_output_tensors is not None:
            cols_to_output_tensors |= rows
        return tf.concat(list(rows.values()), 1)


def linear_model(
    features: Mapping[str, Any],
    feature_columns: Columns,
    units: int = 1,
    sparse_combiner: str = "sum",
    weight_collections: Sequence[str] | None = None,
    trainable: bool = True,
    cols_to_vars: dict[FeatureColumn | str, list[Variable]] | None = None,
) -> Tensor:
    """`units` weighted sums for each example, with a weight for each number and id, and a bias."""
    columns = _in_order(feature_columns, DenseColumn | CategoricalColumn, "dense or categorical")
    cache, state = Cache(features), _ScopeState(weight_collections, trainable)

    def term(column: Any) -> Tensor:
        if not isinstance(column, CategoricalColumn):
            shape = column.variable_shape.num_elements(), units
            weights = state.make(column, "weights", shape, tf.float32, zeros)
            return tf.matmul(_rows_of(column, cache, state), weights, name="weighted_sum")
        weights = state.make(column, "weights", (column.num_buckets, units), tf.float32, zeros)
        ids, factors = (
            None if each is None else tf.sparse.reshape(each, [each.dense_shape[0], -1])
            for each in column.get_sparse_tensors(cache, state)
        )
        return tf.nn.safe_embedding_lookup_sparse(parts_of(weights), ids, factors, sparse_combiner)

    with variable_scope(None, "linear_model"):
        terms = []
        for column in columns:
            with _scope_of(column):
                terms.append(term(column))
        bias = state.make("bias", "bias_weights", [units], tf.float32, zeros)
        if cols_to_vars is not None:
            cols_to_vars |= {owner: state.variables_of(owner) for owner in (*columns, "bias")}
        return tf.nn.bias_add(
            tf.add_n(terms, name="weighted_sum_no_bias"), bias, name="weighted_sum"
        )
