"""Datasets with the methods of TensorFlow 1, which their transformations keep."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1.data import _iterators
from thinflow.datasets import files
from thinflow.datasets.dataset import Dataset as _Newer


class Dataset(_Newer):
    """A dataset that makes its own iterators, and describes its elements in three nests."""

    make_one_shot_iterator = _iterators.make_one_shot_iterator
    make_initializable_iterator = _iterators.make_initializable_iterator
    output_types = property(_iterators.get_output_types)
    output_shapes = property(_iterators.get_output_shapes)
    output_classes = property(_iterators.get_output_classes)

    @staticmethod
    def from_sparse_tensor_slices(sparse_tensor: tf.SparseTensor) -> Dataset:
        """The indices, the values and the shape of each row."""
        rows = Dataset.from_tensor_slices(sparse_tensor)
        return rows.map(lambda row: (row.indices, row.values, row.dense_shape))


class _Adapted(Dataset):
    def __init__(self, dataset: _Newer) -> None:
        self._variant_tensor, self._element_spec = dataset._variant_tensor, dataset.element_spec
        self._options, self._input_datasets = dataset._options, dataset._inputs()


def giving_older_datasets(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, such that a dataset that it gives has the methods of TensorFlow 1."""

    @functools.wraps(function)
    def older(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        is_newer = isinstance(result, _Newer) and not isinstance(result, Dataset)
        return _Adapted(result) if is_newer else result

    return older


for _name, _method in inspect.getmembers(_Newer, inspect.isroutine):
    if not _name.startswith("_"):
        _is_static = isinstance(inspect.getattr_static(_Newer, _name), staticmethod | classmethod)
        _older = giving_older_datasets(_method)
        setattr(Dataset, _name, staticmethod(_older) if _is_static else _older)
Dataset.map_with_legacy_function = Dataset.map  # type: ignore[attr-defined]
Dataset.filter_with_legacy_function = Dataset.filter  # type: ignore[attr-defined]
Dataset.__name__, _Adapted.__name__ = "DatasetV1", "DatasetV1Adapter"


class TFRecordDataset(Dataset, files.TFRecordDataset):
    """The records of TFRecord files, as strings."""


class TextLineDataset(Dataset, files.TextLineDataset):
    """The lines of text files, without their endings."""


class FixedLengthRecordDataset(Dataset, files.FixedLengthRecordDataset):
    """The records of `record_bytes` bytes each that lie between a file's header and footer."""
