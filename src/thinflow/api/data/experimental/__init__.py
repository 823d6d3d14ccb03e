"""`tf.data.experimental`."""

from typing import Any

from thinflow.api.data import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from thinflow.api.data.experimental._csv import make_csv_dataset
from thinflow.api.data.experimental._records import (
    TFRecordWriter,
    make_batched_features_dataset,
    parse_example_dataset,
)
from thinflow.api.data.experimental._transformations import (
    Reducer,
    as_transformation,
    assert_cardinality,
    from_list,
    group_by_reducer,
    map_and_batch,
    pad_to_cardinality,
    parallel_interleave,
    prefetch_to_device,
    shuffle_and_repeat,
)
from thinflow.core.errors import OutOfRangeError
from thinflow.datasets.base import wrap
from thinflow.datasets.dataset import Dataset
from thinflow.datasets.files import CsvDataset
from thinflow.datasets.optional import Optional
from thinflow.datasets.options import (
    AutoShardPolicy,
    AutotuneAlgorithm,
    AutotuneOptions,
    DistributeOptions,
    ExternalStatePolicy,
    OptimizationOptions,
    ServiceOptions,
    ThreadingOptions,
)

__all__ = [
    "AUTOTUNE",
    "AutoShardPolicy",
    "AutotuneAlgorithm",
    "AutotuneOptions",
    "Counter",
    "CsvDataset",
    "DistributeOptions",
    "ExternalStatePolicy",
    "INFINITE_CARDINALITY",
    "OptimizationOptions",
    "Optional",
    "RandomDataset",
    "Reducer",
    "SHARD_HINT",
    "ServiceOptions",
    "TFRecordWriter",
    "ThreadingOptions",
    "UNKNOWN_CARDINALITY",
    "assert_cardinality",
    "at",
    "bucket_by_sequence_length",
    "cardinality",
    "choose_from_datasets",
    "dense_to_ragged_batch",
    "dense_to_sparse_batch",
    "enumerate_dataset",
    "from_list",
    "from_variant",
    "get_next_as_optional",
    "get_single_element",
    "get_structure",
    "group_by_reducer",
    "group_by_window",
    "ignore_errors",
    "load",
    "make_batched_features_dataset",
    "make_csv_dataset",
    "map_and_batch",
    "pad_to_cardinality",
    "parallel_interleave",
    "parse_example_dataset",
    "prefetch_to_device",
    "rejection_resample",
    "sample_from_datasets",
    "save",
    "scan",
    "shuffle_and_repeat",
    "snapshot",
    "take_while",
    "to_variant",
    "unbatch",
    "unique",
]

SHARD_HINT = -1

Counter = Dataset.counter
RandomDataset = Dataset.random
load = Dataset.load
sample_from_datasets = Dataset.sample_from_datasets

bucket_by_sequence_length = as_transformation(Dataset.bucket_by_sequence_length)
dense_to_ragged_batch = as_transformation(Dataset.ragged_batch)
dense_to_sparse_batch = as_transformation(Dataset.sparse_batch)
enumerate_dataset = as_transformation(Dataset.enumerate)
group_by_window = as_transformation(Dataset.group_by_window)
ignore_errors = as_transformation(Dataset.ignore_errors)
rejection_resample = as_transformation(Dataset.rejection_resample)
scan = as_transformation(Dataset.scan)
snapshot = as_transformation(Dataset.snapshot)
take_while = as_transformation(Dataset.take_while)
unbatch = as_transformation(Dataset.unbatch)
unique = as_transformation(Dataset.unique)


def at(dataset: Dataset, index: int) -> Any:
    """The element at a position, which is reached by reading those before it."""
    for element in dataset.skip(index) if index >= 0 else ():
        return element
    raise OutOfRangeError.of(f"The dataset has no element at index {index}.")


def cardinality(dataset: Dataset) -> Any:
    """`dataset.cardinality()`."""
    return dataset.cardinality()


def choose_from_datasets(
    datasets: Any, choice_dataset: Dataset, stop_on_empty_dataset: bool = False
) -> Dataset:
    """`Dataset.choose_from_datasets`, but going on past an empty dataset by default."""
    return Dataset.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)


def from_variant(variant: Any, structure: Any) -> Dataset:
    """The dataset that `to_variant` gave a tensor for."""
    return wrap(variant, structure)


def to_variant(dataset: Dataset) -> Any:
    """The scalar variant tensor that holds a dataset."""
    return dataset._variant_tensor


def get_next_as_optional(iterator: Any) -> Optional:
    """`iterator.get_next_as_optional()`."""
    return iterator.get_next_as_optional()


def get_single_element(dataset: Dataset) -> Any:
    """`dataset.get_single_element()`."""
    return dataset.get_single_element()


def get_structure(dataset_or_iterator: Any) -> Any:
    """Its `element_spec`."""
    return dataset_or_iterator.element_spec


def save(
    dataset: Dataset,
    path: Any,
    compression: str | None = None,
    shard_func: Any = None,
    checkpoint_args: Any = None,
) -> None:
    """`dataset.save(...)`."""
    dataset.save(path, compression, shard_func, checkpoint_args)
