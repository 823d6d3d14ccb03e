"""Readers, which take file names from a queue and give the records of those files."""

from __future__ import annotations

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import require_graph
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike


def _handle_of(queue: tf.queue.QueueBase | Tensor) -> Tensor:
    return queue if isinstance(queue, Tensor) else queue.queue_ref


class ReaderBase:
    """Gives a key and a value for each record. Each session has its own position."""

    def __init__(self, reader_ref: Tensor, supports_serialize: bool = False) -> None:
        self.reader_ref, self.supports_serialize = reader_ref, supports_serialize

    def _create(self, op: str, name: str | None, **attrs: object) -> None:
        require_graph("A reader")
        ReaderBase.__init__(self, getattr(raw, op)(name=name, **attrs), supports_serialize=True)

    def read(
        self, queue: tf.queue.QueueBase | Tensor, name: str | None = None
    ) -> tuple[Tensor, Tensor]:
        """The key and the value of the next record. It takes a new file name when it has to."""
        handles = {"reader_handle": self.reader_ref, "queue_handle": _handle_of(queue)}
        return tf.raw_ops.ReaderReadV2(name=name, **handles)

    def read_up_to(
        self, queue: tf.queue.QueueBase | Tensor, num_records: TensorLike, name: str | None = None
    ) -> tuple[Tensor, Tensor]:
        """The keys and the values of the next records, which are fewer at the end of a file."""
        handles = {"reader_handle": self.reader_ref, "queue_handle": _handle_of(queue)}
        return tf.raw_ops.ReaderReadUpToV2(num_records=num_records, name=name, **handles)

    def num_records_produced(self, name: str | None = None) -> Tensor:
        """How many records it has given."""
        return raw.ReaderNumRecordsProducedV2(self.reader_ref, name=name)

    def num_work_units_completed(self, name: str | None = None) -> Tensor:
        """How many files it has read to the end."""
        return raw.ReaderNumWorkUnitsCompletedV2(self.reader_ref, name=name)

    def serialize_state(self, name: str | None = None) -> Tensor:
        """Its position, as a string for `restore_state`."""
        return raw.ReaderSerializeStateV2(self.reader_ref, name=name)

    def restore_state(self, state: TensorLike, name: str | None = None) -> Operation:
        """The node that takes it back to a position."""
        return raw.ReaderRestoreStateV2(self.reader_ref, state, name=name)

    def reset(self, name: str | None = None) -> Operation:
        """The node that makes it leave its file and forget its counts."""
        return raw.ReaderResetV2(self.reader_ref, name=name)


class WholeFileReader(ReaderBase):
    """Gives the name and the content of each file."""

    def __init__(self, name: str | None = None) -> None:
        self._create("WholeFileReaderV2", name)


class IdentityReader(ReaderBase):
    """Gives each string of the queue as both the key and the value."""

    def __init__(self, name: str | None = None) -> None:
        self._create("IdentityReaderV2", name)


class TextLineReader(ReaderBase):
    """Gives each line, without its ending, under the key "file:number"."""

    def __init__(self, skip_header_lines: int | None = None, name: str | None = None) -> None:
        self._create("TextLineReaderV2", name, skip_header_lines=skip_header_lines)


class FixedLengthRecordReader(ReaderBase):
    """Gives `record_bytes` bytes from every `hop_bytes`, between a file's header and its footer."""

    def __init__(
        self,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        hop_bytes: int | None = None,
        name: str | None = None,
        encoding: str | None = None,
    ) -> None:
        sizes = {"record_bytes": record_bytes, "hop_bytes": hop_bytes}
        ends = {"header_bytes": header_bytes, "footer_bytes": footer_bytes}
        self._create("FixedLengthRecordReaderV2", name, encoding=encoding, **sizes, **ends)


class TFRecordReader(ReaderBase):
    """Gives the records of TFRecord files, under the key "file:offset"."""

    def __init__(
        self, name: str | None = None, options: tf.io.TFRecordOptions | str | None = None
    ) -> None:
        compression = tf.io.TFRecordOptions.get_compression_type_string(options)
        self._create("TFRecordReaderV2", name, compression_type=compression)
