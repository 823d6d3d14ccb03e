"""`tf.compat.v1.io`."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any

from thinflow.api import io as _io
from thinflow.api.compat.v1._adapting import namespace
from thinflow.formats.records import read_records

_NAMES = {
    "decode_csv": "io. records record_defaults field_delim use_quote_delim name na_value "
    "select_cols",
    "decode_raw": "io. input_bytes out_type little_endian name bytes>input_bytes",
    "parse_example parse_single_example": "io. serialized features name example_names",
}

__getattr__, __dir__ = namespace(__name__, "io", _NAMES)


class TFRecordCompressionType(enum.IntEnum):
    """How a file of records is compressed."""

    NONE = 0
    ZLIB = 1
    GZIP = 2


def tf_record_iterator(path: Any, options: Any = None) -> Iterator[bytes]:
    """The records of a file."""
    return read_records(path, _io.TFRecordOptions.get_compression_type_string(options))
