"""`tf.compat.v1.io`, which is `tf.compat.v1.python_io` too."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api._publishing import publish
from thinflow.api.compat.v1._inheriting import either, inherit
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.formats.filesystem import Path
from thinflow.formats.records import read_records

__getattr__, __dir__ = inherit(
    __name__,
    "thinflow.api.io",
    {"thinflow.api.queue": "PaddingFIFOQueue PriorityQueue QueueBase RandomShuffleQueue"},
)


class TFRecordCompressionType(enum.IntEnum):
    """How a file of records is compressed."""

    NONE = 0
    ZLIB = 1
    GZIP = 2


def tf_record_iterator(
    path: Path, options: tf.io.TFRecordOptions | str | int | None = None
) -> Iterator[bytes]:
    """The records of a file."""
    return read_records(path, tf.io.TFRecordOptions.get_compression_type_string(options))


def decode_csv(
    records: TensorLike,
    record_defaults: Sequence[TensorLike],
    field_delim: str = ",",
    use_quote_delim: bool = True,
    name: str | None = None,
    na_value: str = "",
    select_cols: Sequence[int] | None = None,
) -> list[Tensor]:
    """A tensor for each column of some CSV rows."""
    dialect = field_delim, use_quote_delim, na_value
    return tf.io.decode_csv(records, record_defaults, *dialect, select_cols, name)


def decode_raw(
    input_bytes: TensorLike | None = None,
    out_type: DTypeLike | None = None,
    little_endian: bool = True,
    name: str | None = None,
    bytes: TensorLike | None = None,
) -> Tensor:
    """The bytes of each string as a vector of numbers."""
    if out_type is None:
        raise ValueError("decode_raw needs an out_type.")
    input_bytes = either(input_bytes=input_bytes, bytes=bytes)
    return tf.io.decode_raw(input_bytes, out_type, little_endian, name=name)


def parse_example(
    serialized: TensorLike,
    features: Mapping[str, object],
    name: str | None = None,
    example_names: TensorLike | None = None,
) -> dict[str, Any]:
    """The features of a batch of serialised `Example`s."""
    return tf.io.parse_example(serialized, features, example_names, name)


def parse_single_example(
    serialized: TensorLike,
    features: Mapping[str, object],
    name: str | None = None,
    example_names: TensorLike | None = None,
) -> dict[str, Any]:
    """The features of one serialised `Example`."""
    return tf.io.parse_single_example(serialized, features, example_names, name)


def serialize_sparse(
    sp_input: tf.SparseTensor, name: str | None = None, out_type: DTypeLike = "string"
) -> Tensor:
    """The three parts of a sparse tensor, each serialised."""
    return tf.io.serialize_sparse(sp_input, out_type, name)


def serialize_many_sparse(
    sp_input: tf.SparseTensor, name: str | None = None, out_type: DTypeLike = "string"
) -> Tensor:
    """`serialize_sparse` of each row."""
    return tf.io.serialize_many_sparse(sp_input, out_type, name)


publish(globals())
