"""The private ways to read and write whole files, records and events."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from thinflow import api as tf
from thinflow.formats import protos
from thinflow.formats.filesystem import Path
from thinflow.formats.records import read_records


def read_file_to_string(filename: Path, binary_mode: bool = False) -> str | bytes:
    with tf.io.gfile.GFile(filename, "rb" if binary_mode else "r") as file:
        return file.read()


def write_string_to_file(filename: Path, file_content: str | bytes) -> None:
    with tf.io.gfile.GFile(filename, "w") as file:
        file.write(file_content)


def tf_record_iterator(path: Path, options: Any = None) -> Iterator[bytes]:
    return read_records(path, tf.io.TFRecordOptions.get_compression_type_string(options))


def summary_iterator(path: Path) -> Iterator[Any]:
    """The events of a TensorBoard file."""
    return map(protos.Event.FromString, read_records(path, ""))
