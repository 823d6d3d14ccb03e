"""`tf.compat.v1.data.experimental`, whose datasets have the methods of TensorFlow 1."""

from __future__ import annotations

import inspect

import thinflow.api as tf
from thinflow.api.compat.v1.data._datasets import Dataset, giving_older_datasets
from thinflow.api.data import experimental as _newer
from thinflow.core.types import DTypeLike, ShapeLike


class CsvDataset(Dataset, _newer.CsvDataset):
    """The rows of CSV files, each a tuple of scalars."""


RandomDataset = Dataset.random
map_and_batch_with_legacy_function = _newer.map_and_batch
DatasetStructure, OptionalStructure, Structure = tf.data.DatasetSpec, tf.OptionalSpec, tf.TypeSpec


def TensorStructure(dtype: DTypeLike, shape: ShapeLike) -> tf.TensorSpec:
    """A `TensorSpec`, with the dtype first."""
    return tf.TensorSpec(shape, dtype)


def SparseTensorStructure(dtype: DTypeLike, shape: ShapeLike) -> tf.SparseTensorSpec:
    """A `SparseTensorSpec`, with the dtype first."""
    return tf.SparseTensorSpec(shape, dtype)


def __getattr__(name: str) -> object:
    found = getattr(_newer, name)
    return giving_older_datasets(found) if inspect.isroutine(found) else found


def __dir__() -> list[str]:
    return list(_newer.__all__)
