"""What feature columns are, and the two helpers that a layer reads them with.

Programs and Keras 2 subclass and call these classes, so their methods have TensorFlow's names.
"""

from __future__ import annotations

import abc
import collections
import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import thinflow.api as tf
from thinflow.api.compat.v1 import initializers
from thinflow.api.compat.v1._operations import convert_to_tensor_or_sparse_tensor
from thinflow.api.compat.v1._partitions import parts_of, slice_of
from thinflow.api.compat.v1._scopes import get_variable
from thinflow.composite.sparse import SparseTensor
from thinflow.core.tensor import Tensor
from thinflow.core.trackable import Trackable
from thinflow.core.types import DTypeLike, ShapeLike
from thinflow.core.variable import Variable

Feature = Tensor | SparseTensor
Config = dict[str, Any]
Custom = Mapping[str, Any] | None

_COLUMN_CLASSES: dict[str, type[FeatureColumn]] = {}
_FUNCTION_FIELDS = ("initializer", "normalizer_fn")
_COLUMN_FIELDS = ("categorical_column", "source_column")


class FeatureColumn(abc.ABC):
    """Says how to make one input of a model from the features of an example."""

    _is_v2_column = True

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("thinflow."):
            _COLUMN_CLASSES[cls.__name__] = cls

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """What its variables are named after, and what columns are sorted by."""

    @property
    @abc.abstractmethod
    def parse_example_spec(self) -> dict[str, Any]:
        """How to parse the features that it needs."""

    @property
    @abc.abstractmethod
    def parents(self) -> list[FeatureColumn | str]:
        """The columns and the keys of the features that it is made from."""

    @abc.abstractmethod
    def transform_feature(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        """The work that all users of the column share."""

    def create_state(self, state_manager: StateManager) -> None:  # noqa: B027
        """Makes its variables, if it has any."""

    def __lt__(self, other: object) -> bool:
        return str(self) < str(other)

    def __gt__(self, other: object) -> bool:
        return str(self) > str(other)

    def _replace(self, **changes: object) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def get_config(self) -> Config:
        """Its fields as plain data."""
        config = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]
        for key, value in config.items():
            if key in _COLUMN_FIELDS:
                config[key] = serialize_feature_column(value)
            elif key == "keys":
                config[key] = tuple(map(serialize_feature_column, value))
            elif key == "dtype":
                config[key] = value.name
            elif key in _FUNCTION_FIELDS and hasattr(value, "get_config"):
                config[key] = {"class_name": type(value).__name__, "config": value.get_config()}
            elif key in _FUNCTION_FIELDS and value is not None:
                config[key] = value.__name__
        return config

    @classmethod
    def from_config(
        cls,
        config: Config,
        custom_objects: Custom = None,
        columns_by_name: dict[str, FeatureColumn] | None = None,
    ) -> Self:
        """Undoes `get_config`. Functions are found in `custom_objects`, by their names."""

        def restored(key: str, value: Any) -> object:
            if key in _COLUMN_FIELDS:
                return deserialize_feature_column(value, custom_objects, columns_by_name)
            if key == "keys":
                return tuple(restored("source_column", each) for each in value)
            if key in _FUNCTION_FIELDS and value is not None:
                return _function_from(value, custom_objects)
            return tf.as_dtype(value) if key == "dtype" else as_tuples(value)

        return cls(**{key: restored(key, value) for key, value in config.items()})


def as_tuples(value: Any) -> Any:
    """Nested lists as nested tuples, which a column can be hashed by."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(as_tuples, value)) if isinstance(value, list | tuple) else value


def _named(name: str, known: Mapping[str, Any], custom_objects: Custom) -> Any:
    found = (custom_objects or {}).get(name) or known.get(name)
    if found is None:
        raise ValueError(f"Unknown object: {name}. Give it in custom_objects.")
    return found


def _function_from(stored: str | Config, custom_objects: Custom) -> Callable[..., Any]:
    if isinstance(stored, str):
        return _named(stored, {}, custom_objects)
    kind = _named(stored["class_name"], vars(initializers), custom_objects)
    return kind.from_config(stored["config"])


def serialize_feature_column(fc: FeatureColumn | str) -> Config | str:
    """A column as plain data. The key of a feature stays as it is."""
    if not isinstance(fc, FeatureColumn | str):
        raise ValueError(f"{fc!r} is not a FeatureColumn.")
    return (
        fc if isinstance(fc, str) else {"class_name": type(fc).__name__, "config": fc.get_config()}
    )


def deserialize_feature_column(
    config: Config | str,
    custom_objects: Custom = None,
    columns_by_name: dict[str, FeatureColumn] | None = None,
) -> FeatureColumn | str:
    """Undoes `serialize_feature_column`. `columns_by_name` keeps columns from being repeated."""
    if isinstance(config, str):
        return config
    known = {} if columns_by_name is None else columns_by_name
    kind = _named(config["class_name"], _COLUMN_CLASSES, custom_objects)
    column = kind.from_config(
        config["config"], custom_objects=custom_objects, columns_by_name=known
    )
    return known.setdefault(f"{kind.__name__}:{column.name}", column)


class DenseColumn(FeatureColumn):
    """A column that gives each example a tensor of `variable_shape`."""

    @property
    @abc.abstractmethod
    def variable_shape(self) -> tf.TensorShape: ...

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: StateManager) -> Tensor:
        """The batch of those tensors."""
        return transformation_cache.get(self, state_manager)


class CategoricalColumn(FeatureColumn):
    """A column that gives each example some ids below `num_buckets`, perhaps with weights."""

    class IdWeightPair(NamedTuple):
        id_tensor: SparseTensor
        weight_tensor: SparseTensor | None

    @property
    @abc.abstractmethod
    def num_buckets(self) -> int: ...

    def get_sparse_tensors(
        self, transformation_cache: Cache, state_manager: StateManager
    ) -> IdWeightPair:
        """The ids and the weights of a batch."""
        return self.IdWeightPair(transformation_cache.get(self, state_manager), None)


class SequenceDenseColumn(FeatureColumn):
    """A column that gives each example a sequence of tensors."""

    class TensorSequenceLengthPair(NamedTuple):
        dense_tensor: Tensor
        sequence_length: Tensor

    @abc.abstractmethod
    def get_sequence_dense_tensor(
        self, transformation_cache: Cache, state_manager: StateManager
    ) -> TensorSequenceLengthPair:
        """The padded sequences of a batch, and their lengths."""


class FeatureTransformationCache:
    """Converts each feature, and transforms each column, once for a batch."""

    def __init__(self, features: Mapping[Any, Any]) -> None:
        self._features = dict(features)
        self._made: dict[FeatureColumn | str, Any] = {}

    def get(
        self, key: FeatureColumn | str, state_manager: StateManager, training: object = None
    ) -> Any:
        """A feature with at least two axes, or what a column's `transform_feature` gives."""
        if key not in self._made:
            if key in self._features:
                self._made[key] = _with_rows(key, self._features[key])
            elif isinstance(key, FeatureColumn):
                takes_mode = "training" in inspect.signature(key.transform_feature).parameters
                mode = {"training": training} if takes_mode else {}
                self._made[key] = key.transform_feature(self, state_manager, **mode)
            else:
                raise ValueError(f"Feature {key} is not in features dictionary.")
        return self._made[key]


Cache = FeatureTransformationCache


def _with_rows(key: object, given: Any) -> Feature:
    feature = convert_to_tensor_or_sparse_tensor(given)
    if feature.shape.rank == 0:
        raise ValueError(f"Feature (key: {key}) cannot have rank 0. Given: {feature}")
    if feature.shape.rank not in (1, None):
        return feature
    if feature.shape.rank == 1 and not isinstance(feature, SparseTensor):
        return tf.expand_dims(feature, -1)
    sizes = tf.shape(feature)
    shape = tf.concat([sizes, tf.ones([tf.cast(tf.size(sizes) < 2, tf.int32)], tf.int32)], 0)
    return (tf.sparse.reshape if isinstance(feature, SparseTensor) else tf.reshape)(feature, shape)


class StateManager:
    """Keeps the variables and the tables of columns, in a Keras 2 layer."""

    def __init__(self, layer: Any, trainable: bool) -> None:
        self._layer, self._trainable = layer, trainable
        if layer is not None and not hasattr(layer, "_resources"):
            layer._resources = {}
        self._cols_to_vars_map: dict[FeatureColumn, dict[str, Variable]]
        self._cols_to_vars_map = collections.defaultdict(dict)
        self._tables: dict[tuple[FeatureColumn, str], object] = {}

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
        """A new variable of a column. Checkpoints know it under the column's name."""
        own, layer = self._cols_to_vars_map[feature_column], self._layer
        if name in own:
            raise ValueError(f"The variable {name} of {feature_column.name} already exists.")
        options = {"trainable": trainable and self._trainable, "use_resource": use_resource}
        tracks, layer._manual_tracking = getattr(layer, "_manual_tracking", True), False
        try:
            own[name] = layer.add_weight(
                name, shape, dtype, initializer, getter=get_variable, **options
            )
        finally:
            layer._manual_tracking = tracks
        for part in parts_of(own[name]):
            offset = "" if (place := slice_of(part)) is None else f"/{place.var_offset[0]}"
            layer._track_trackable(part, f"{feature_column.name}/{name}{offset}")
        return own[name]

    def get_variable(self, feature_column: FeatureColumn, name: str) -> Variable:
        """A variable that `create_variable` made."""
        if name not in self._cols_to_vars_map[feature_column]:
            raise ValueError(f"The variable {name} of {feature_column.name} does not exist.")
        return self._cols_to_vars_map[feature_column][name]

    def add_resource(
        self, feature_column: FeatureColumn, resource_name: str, resource: object
    ) -> None:
        """Keeps a table of a column, where saving the layer finds it."""
        self._tables[feature_column, resource_name] = resource
        if self._layer is not None and isinstance(resource, Trackable):
            held = self._layer._resources
            if feature_column.name not in held:
                held[feature_column.name] = {}
            if resource_name not in held[feature_column.name]:
                held[feature_column.name][resource_name] = resource

    def has_resource(self, feature_column: FeatureColumn, resource_name: str) -> bool:
        return (feature_column, resource_name) in self._tables

    def get_resource(self, feature_column: FeatureColumn, resource_name: str) -> Any:
        """What `add_resource` kept."""
        if not self.has_resource(feature_column, resource_name):
            raise ValueError(f"The resource {resource_name} does not exist.")
        return self._tables[feature_column, resource_name]


def make_parse_example_spec(feature_columns: Iterable[FeatureColumn]) -> dict[str, Any]:
    """What `tf.io.parse_example` needs, to give the features of these columns."""
    specs: dict[str, Any] = {}
    for column in feature_columns:
        if not isinstance(column, FeatureColumn):
            raise ValueError(f"All feature_columns must be FeatureColumns, not {column!r}.")
        for key, spec in column.parse_example_spec.items():
            if specs.setdefault(key, spec) != spec:
                raise ValueError(f"The columns parse {key} both as {specs[key]} and as {spec}.")
    return specs
