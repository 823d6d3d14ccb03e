"""Reading and writing whole files of records."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thinflow.api.io import parse_example
from thinflow.core import dtypes
from thinflow.core.type_spec import TensorSpec
from thinflow.datasets.base import checked
from thinflow.datasets.dataset import Dataset
from thinflow.datasets.files import TFRecordDataset
from thinflow.datasets.sources import as_paths
from thinflow.formats import filesystem
from thinflow.formats.records import RecordWriter


def matching_files(file_pattern: Any) -> list[str]:
    patterns = as_paths(file_pattern).numpy()
    paths = [path for pattern in patterns for path in filesystem.glob(pattern)]
    if not paths:
        raise ValueError(f"No files match `file_pattern` {file_pattern!r}.")
    return paths


def shuffled_and_repeated(
    dataset: Dataset, epochs: int | None, shuffle: bool, buffer_size: int, seed: int | None
) -> Dataset:
    dataset = dataset.shuffle(buffer_size, seed) if shuffle else dataset
    return dataset if epochs == 1 else dataset.repeat(epochs)


def parse_example_dataset(
    features: Any, num_parallel_calls: int = 1, deterministic: bool | None = None
) -> Callable[[Dataset], Dataset]:
    """A transformation that parses vectors of serialised `Example`s."""
    if features is None:
        raise ValueError("Argument `features` is required, but not specified.")
    return lambda dataset: dataset.map(
        lambda records: parse_example(records, features), num_parallel_calls, deterministic
    )


def make_batched_features_dataset(
    file_pattern: Any,
    batch_size: int,
    features: Any,
    reader: Any = None,
    label_key: str | None = None,
    reader_args: Any = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: int | None = None,
    reader_num_threads: int | None = None,
    parser_num_threads: int | None = None,
    sloppy_ordering: bool = False,
    drop_final_batch: bool = False,
) -> Dataset:
    """Batches of parsed `Example`s from files, as dicts, or as pairs with `label_key`."""
    if label_key and label_key not in features:
        raise ValueError(f"The `label_key`, {label_key!r}, must be one of the `features`.")

    def read(path: Any) -> Dataset:
        return (reader or TFRecordDataset)(path, *(reader_args or ()))

    def parse(records: Any) -> Any:
        parsed = parse_example(records, features)
        return (parsed, parsed.pop(label_key)) if label_key else parsed

    threads, ordered = reader_num_threads or 1, not sloppy_ordering
    files = Dataset.list_files(file_pattern, shuffle, shuffle_seed)
    dataset = files.interleave(read, threads, 1, threads, ordered)
    dataset = shuffled_and_repeated(dataset, num_epochs, shuffle, shuffle_buffer_size, shuffle_seed)
    dataset = dataset.batch(batch_size, drop_final_batch or num_epochs is None)
    return dataset.map(parse, parser_num_threads or 2, ordered).prefetch(prefetch_buffer_size)


class TFRecordWriter:
    """Writes a dataset of strings as a TFRecord file."""

    def __init__(self, filename: Any, compression_type: str | None = None) -> None:
        self._path, self._compression = as_paths(filename), compression_type or ""

    def write(self, dataset: Dataset) -> None:
        """Replaces the file's content by the dataset's elements."""
        spec = checked(dataset, "`dataset`").element_spec
        if not TensorSpec((), dtypes.string).is_compatible_with(spec):
            raise TypeError(f"`dataset` must hold string scalars, not {spec}.")
        writer = RecordWriter(self._path.numpy()[0], self._compression)
        try:
            for record in dataset.as_numpy_iterator():
                writer.write(record)
        finally:
            writer.close()
