"""Datasets of the records, lines or rows in files.

Files are read through a buffer of a fixed size, so `buffer_size` changes nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.type_spec import TensorSpec
from thinflow.datasets.base import int64, make
from thinflow.datasets.dataset import Dataset
from thinflow.datasets.sources import as_paths

_TEXT = TensorSpec((), dtypes.string)


def _text(value: Any) -> Any:
    return convert_to_tensor("" if value is None else value, dtypes.string)


class _FileDataset(Dataset):
    def _read(self, filenames: Any, read: Callable[[Any], Dataset], parallel_reads: Any) -> None:
        if isinstance(filenames, Dataset):
            if not _TEXT.is_compatible_with(filenames.element_spec):
                raise TypeError(f"File names must be string scalars: {filenames.element_spec}")
        elif parallel_reads is not None:
            filenames = Dataset.from_tensor_slices(as_paths(filenames))
        if not isinstance(filenames, Dataset):
            whole = read(as_paths(filenames))
        elif parallel_reads is None:
            whole = filenames.flat_map(read)
        else:
            whole = filenames.interleave(read, parallel_reads, 1, parallel_reads)
        self._variant_tensor, self._element_spec = whole._variant_tensor, whole.element_spec
        self._options, self._input_datasets = whole._options, [whole]


class TFRecordDataset(_FileDataset):
    """The records of TFRecord files, as strings."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        def read(paths: Any) -> Dataset:
            settings = _text(compression_type), int64(buffer_size, 0)
            return make("TFRecordDataset", _TEXT, paths, *settings, name=name)

        self._read(filenames, read, num_parallel_reads)


class TextLineDataset(_FileDataset):
    """The lines of text files, without their endings."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        def read(paths: Any) -> Dataset:
            settings = _text(compression_type), int64(buffer_size, 0)
            return make("TextLineDataset", _TEXT, paths, *settings, name=name)

        self._read(filenames, read, num_parallel_reads)


class FixedLengthRecordDataset(_FileDataset):
    """The records of `record_bytes` bytes each that lie between a file's header and footer."""

    def __init__(
        self,
        filenames: Any,
        record_bytes: Any,
        header_bytes: Any = None,
        footer_bytes: Any = None,
        buffer_size: Any = None,
        compression_type: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        def read(paths: Any) -> Dataset:
            sizes = [int64(n, 0) for n in (header_bytes, record_bytes, footer_bytes, buffer_size)]
            settings = *sizes, _text(compression_type)
            return make("FixedLengthRecordDatasetV2", _TEXT, paths, *settings, name=name)

        self._read(filenames, read, num_parallel_reads)


class CsvDataset(_FileDataset):
    """The rows of CSV files, each a tuple of scalars.

    For each column that is read, `record_defaults` has its default, or its dtype if it has none.
    """

    def __init__(
        self,
        filenames: Any,
        record_defaults: Sequence[Any],
        compression_type: Any = None,
        buffer_size: Any = None,
        header: Any = False,
        field_delim: Any = ",",
        use_quote_delim: Any = True,
        na_value: Any = "",
        select_cols: Any = None,
        exclude_cols: Any = None,
    ) -> None:
        defaults = [
            convert_to_tensor([], each) if isinstance(each, DType) else convert_to_tensor(each)
            for each in record_defaults
        ]
        chosen, excluded = (list(() if c is None else c) for c in (select_cols, exclude_cols))
        if chosen and excluded:
            raise InvalidArgumentError.of("Give `select_cols` or `exclude_cols`, not both.")
        if chosen and len(chosen) != len(defaults):
            raise InvalidArgumentError.of("`select_cols` needs one default for each column.")
        if (np.diff([-1, *chosen, *excluded]) <= 0).any():
            raise InvalidArgumentError.of("Column numbers must rise strictly, from 0 or more.")
        spec = tuple(TensorSpec((), default.dtype) for default in defaults)

        def read(paths: Any) -> Dataset:
            files = paths, _text(compression_type), int64(buffer_size, 0)
            dialect = header, field_delim, use_quote_delim, na_value
            columns = int64(chosen), defaults, int64(excluded)
            return make("CSVDatasetV2", spec, *files, *dialect, *columns)

        self._read(filenames, read, None)


for _reader in (TFRecordDataset, TextLineDataset, FixedLengthRecordDataset, CsvDataset):
    _reader.__name__ += "V2"
