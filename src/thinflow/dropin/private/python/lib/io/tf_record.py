"""The private home of TFRecord files."""

from collections.abc import Iterator
from typing import Any

from thinflow.api.io import TFRecordOptions, TFRecordWriter
from thinflow.formats.records import read_records

__all__ = ["TFRecordOptions", "TFRecordWriter", "tf_record_iterator"]


def tf_record_iterator(path: Any, options: Any = None) -> Iterator[bytes]:
    return read_records(path, TFRecordOptions.get_compression_type_string(options))
