"""`make_csv_dataset`, which works out the names and types of the columns."""

from __future__ import annotations

import codecs
import collections
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from thinflow.api.data.experimental._records import matching_files, shuffled_and_repeated
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType
from thinflow.core.tensor import Tensor
from thinflow.datasets.dataset import Dataset
from thinflow.datasets.files import CsvDataset
from thinflow.datasets.readers.files import csv_records
from thinflow.ops.common.rows import shown
from thinflow.ops.data.csv_fields import csv_fields, delimiter_advice
from thinflow.ops.data.datasets import AUTOTUNE
from thinflow.ops.text.string_codecs import numbers_from

_NUMERIC_TYPES = (dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64)
_FIRST_LINE = ". The first line is taken for the header, so no title may come above it"


def _rows(path: str, compression: str, delimiter: str, quoting: bool) -> Iterator[Any]:
    """The number of its line and the fields of each row that is not blank."""
    for line, record in csv_records(path, compression, delimiter.encode(), quoting):
        try:
            if record.strip(b" ") or delimiter.encode() in record:
                yield line, csv_fields(record, delimiter.encode(), quoting)
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None


def _header(paths: Sequence[str], encoding: str, *dialect: Any) -> list[str]:
    headers = []
    for path in paths:
        _, fields = next(_rows(path, *dialect), (0, None))
        if fields is None:
            raise ValueError(f"{path} is empty, so it has no header line.")
        try:
            headers.append([field.decode(encoding) for field in fields])
        except UnicodeDecodeError:
            raise ValueError(
                f"The header of {path} is not {encoding}. Give its `encoding`."
            ) from None
        if headers[-1] != headers[0]:
            raise ValueError(f"The columns of {path} differ from those of {paths[0]}.")
    return headers[0]


def _spells(values: list[bytes], dtype: DType) -> bool:
    try:
        numbers = numbers_from(values, dtype)
    except ValueError:
        return False
    return dtype is not dtypes.float32 or bool((numbers < float("inf")).all())


def _default_for(name: str, values: list[bytes]) -> Tensor:
    """A zero of the narrowest type that holds all the values, or an empty string."""
    for dtype in _NUMERIC_TYPES if values else ():
        if _spells(values, dtype):
            return convert_to_tensor([0], dtype)
    odd = [value for value in values if not _spells([value], dtypes.float64)]
    if 0 < 2 * len(odd) < len(values):
        warnings.warn(
            f"The column {name!r} is mostly numbers, but is read as strings since it holds "
            f"{shown(odd[0])}. Mend that, or give `na_value` or `column_defaults`.",
            stacklevel=3,
        )
    return convert_to_tensor([""])


def _sample(
    paths: Sequence[str], width: int, header: bool, advice: str, *dialect: Any
) -> Iterator[Any]:
    for path in paths:
        for line, fields in itertools.islice(_rows(path, *dialect), int(header), None):
            if len(fields) != width:
                hint = advice or _FIRST_LINE * header
                raise ValueError(f"{path}, line {line}: {len(fields)} fields, not {width}{hint}.")
            yield fields


def _no_column(name: Any, names: Sequence[str], argument: str) -> ValueError:
    advice = delimiter_advice(names[0].encode(), b"") if len(names) == 1 else ""
    return ValueError(f"`{argument}` names {name!r}, but the columns are {list(names)}{advice}.")


def _chosen(select_columns: Any, names: Sequence[str]) -> list[int]:
    chosen = []
    for column in range(len(names)) if select_columns is None else select_columns:
        if column not in (range(len(names)) if isinstance(column, int) else names):
            raise _no_column(column, names, "select_columns")
        chosen.append(column if isinstance(column, int) else names.index(column))
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"`select_columns` has a column twice: {select_columns}.")
    return sorted(chosen)


def make_csv_dataset(
    file_pattern: Any,
    batch_size: int,
    column_names: Sequence[str] | None = None,
    column_defaults: Sequence[Any] | None = None,
    label_name: str | None = None,
    select_columns: Sequence[Any] | None = None,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    header: bool = True,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: int | None = None,
    num_parallel_reads: int | None = None,
    sloppy: bool = False,
    num_rows_for_inference: int | None = 100,
    compression_type: str | None = None,
    ignore_errors: bool = False,
    encoding: str = "utf-8",
) -> Dataset:
    """Batches of the rows of CSV files, as dicts of columns, or as pairs with `label_name`.

    `encoding` is that of the header. Values stay the bytes that they are in the file.
    """
    if ",".encode(encoding).removeprefix(codecs.BOM_UTF8) != b",":
        raise ValueError(f"CSV files in {encoding} cannot be read. Save them as UTF-8.")
    paths = matching_files(file_pattern)
    dialect = compression_type or "", field_delim, use_quote_delim
    if column_names is None and not header:
        raise ValueError("Without a header, `column_names` is needed.")
    names = list(_header(paths, encoding, *dialect) if column_names is None else column_names)
    repeated = [name for name, count in collections.Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(
            f"Column names must differ, but these come more than once: {repeated}"
            f"{_FIRST_LINE * (column_names is None)}."
        )
    advice = delimiter_advice(names[0].encode(), field_delim.encode()) if len(names) == 1 else ""
    chosen = _chosen(select_columns, names)
    kept = [names[index] for index in chosen]
    if label_name is not None and label_name not in kept:
        raise _no_column(label_name, kept, "label_name")
    if column_defaults is None:
        rows = _sample(paths, len(names), header, advice, *dialect)
        sample, missing = list(itertools.islice(rows, num_rows_for_inference)), na_value.encode()
        columns = [[row[i] for row in sample if row[i] not in (b"", missing)] for i in chosen]
        column_defaults = list(map(_default_for, kept, columns))
    if advice:
        warnings.warn(f"{paths[0]} has the one column {names[0]!r}{advice}.", stacklevel=2)
    if len(column_defaults) != len(chosen):
        raise ValueError(f"There are {len(column_defaults)} defaults for {len(chosen)} columns.")

    def read(path: Any) -> Dataset:
        rows = CsvDataset(
            path,
            column_defaults,
            compression_type,
            None,
            header,
            field_delim,
            use_quote_delim,
            na_value,
            None if select_columns is None else chosen,
        )
        return rows.ignore_errors() if ignore_errors else rows

    def as_features(*columns: Any) -> Any:
        features = collections.OrderedDict(zip(kept, columns, strict=True))
        return features if label_name is None else (features, features.pop(label_name))

    files = Dataset.from_tensor_slices(paths)
    files = files.shuffle(len(paths), shuffle_seed) if shuffle else files
    if num_parallel_reads in (None, 1):
        dataset = files.flat_map(read)
    else:
        dataset = files.interleave(read, num_parallel_reads, 1, num_parallel_reads, not sloppy)
    dataset = shuffled_and_repeated(dataset, num_epochs, shuffle, shuffle_buffer_size, shuffle_seed)
    dataset = dataset.batch(batch_size, drop_remainder=num_epochs is None).map(as_features)
    return dataset.prefetch(AUTOTUNE if prefetch_buffer_size is None else prefetch_buffer_size)
