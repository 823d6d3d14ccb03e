"""The readers of TensorFlow 1, which take file names from a queue and give their records."""

from __future__ import annotations

import codecs
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.locks import new_lock
from thinflow.core.registry import define_op
from thinflow.core.resources import Resource
from thinflow.core.shapes import SCALAR
from thinflow.core.types import Array
from thinflow.formats import filesystem
from thinflow.formats.records import open_decompressed, read_records
from thinflow.ops.state.queues import Queue

Record = tuple[bytes, bytes]
# A TFRecord has its length and two checksums around it.
_FRAME_BYTES = 16


class Reader(Resource):
    """A position in the file that it took from the queue last. Threads may share it."""

    _taken: int
    _records: Iterator[Record]

    def __init__(self, records_of: Callable[[bytes], Iterator[Record]]) -> None:
        self._records_of, self._lock = records_of, new_lock()
        self.restore(b"0 0 -1 ")

    def read(self, queue: Queue, most: int) -> list[Record]:
        """At least one record, and at most the rest of one file."""
        if not isinstance(queue, Queue) or queue.dtypes != [dtypes.string]:
            raise ValueError("A reader needs a queue of file names")
        with self._lock:
            while True:
                if self._taken < 0:
                    self._open(queue.take(1)[0][0].item(), 0)
                # A file that fails is left, so that the next call goes on with another.
                taken, self._taken = self._taken, -1
                records = list(itertools.islice(self._records, most))
                self.produced += len(records)
                if len(records) == most:
                    self._taken = taken + most
                else:
                    self.completed += 1
                if records:
                    return records

    def _open(self, path: bytes, taken: int) -> None:
        self._path, self._taken = path, taken
        self._records = itertools.islice(self._records_of(path), max(taken, 0), None)

    def save(self) -> bytes:
        with self._lock:
            return b"%d %d %d %s" % (self.produced, self.completed, self._taken, self._path)

    def restore(self, state: bytes) -> None:
        produced, completed, taken, path = state.split(b" ", 3)
        with self._lock:
            self.produced, self.completed = int(produced), int(completed)
            self._open(path, int(taken))


def _whole_file(path: bytes) -> Iterator[Record]:
    yield path, filesystem.read_bytes(path)


def _identity(work: bytes) -> Iterator[Record]:
    yield work, work


def _lines(path: bytes, skip_header_lines: int) -> Iterator[Record]:
    name = filesystem.as_text(path)
    with filesystem.open_for_reading(path) as file, filesystem.translated_errors(name):
        for number, line in itertools.islice(enumerate(file, 1), skip_header_lines, None):
            line = line.removeprefix(codecs.BOM_UTF8) if number == 1 else line
            yield b"%s:%d" % (path, number), line.translate(None, b"\r\n")


def _tfrecords(path: bytes, compression_type: str) -> Iterator[Record]:
    offset = 0
    for record in read_records(path, compression_type):
        yield b"%s:%d" % (path, offset), record
        offset += len(record) + _FRAME_BYTES


def _fixed_length(
    path: bytes,
    header_bytes: int,
    record_bytes: int,
    footer_bytes: int,
    hop_bytes: int,
    encoding: str,
) -> Iterator[Record]:
    if record_bytes < 1 or min(header_bytes, footer_bytes, hop_bytes) < 0:
        raise ValueError("record_bytes must be positive, and the other sizes not negative")
    window, hop, name = (
        record_bytes + footer_bytes,
        hop_bytes or record_bytes,
        filesystem.as_text(path),
    )
    with open_decompressed(path, encoding) as file, filesystem.translated_errors(name):
        file.read(header_bytes)
        held = file.read(window)
        for number in itertools.count():
            if len(held) < window:
                return
            yield b"%s:%d" % (path, number), held[:record_bytes]
            held = (held + file.read(hop))[hop:]


def _define_reader(name: str, records_of: Callable[..., Iterator[Record]], attrs: str) -> None:
    def state(*, container: str, shared_name: str, **own: Any) -> Reader:
        return Reader(functools.partial(records_of, **own))

    rules = {"shape": lambda: SCALAR, "state": state, "kernel": lambda own: own}
    define_op(name, "", "reader_handle: resource", attrs, {}, differentiable=False, **rules)


_NAMED = "container: string = '', shared_name: string = ''"
_SIZES = "header_bytes: int = 0, record_bytes: int, footer_bytes: int = 0, hop_bytes: int = 0"

_define_reader("WholeFileReaderV2", _whole_file, _NAMED)
_define_reader("IdentityReaderV2", _identity, _NAMED)
_define_reader("TextLineReaderV2", _lines, f"skip_header_lines: int = 0, {_NAMED}")
_define_reader("TFRecordReaderV2", _tfrecords, f"{_NAMED}, compression_type: string = ''")
_define_reader(
    "FixedLengthRecordReaderV2", _fixed_length, f"{_SIZES}, {_NAMED}, encoding: string = ''"
)


def _reader(handle: Array) -> Reader:
    if not isinstance(reader := handle[()], Reader):
        raise ValueError(f"The resource must be a reader, but it is a {type(reader).__name__}")
    return reader


def _read_up_to(reader_handle: Array, queue_handle: Array, num_records: Array) -> list[Array]:
    if num_records < 1:
        raise ValueError(f"num_records must be positive, but it is {num_records}")
    records = _reader(reader_handle).read(queue_handle.item(), int(num_records))
    return [np.array(column, object) for column in zip(*records, strict=True)]


def _define(name: str, inputs: str, outputs: str, kernel: Any, shapes: Any = None) -> None:
    rules = {"kernel": kernel, "shape": lambda *inputs: shapes, "differentiable": False}
    define_op(name, f"reader_handle: resource{inputs}", outputs, "", {}, effects=True, **rules)


_QUEUE = ", queue_handle: resource"
_define(
    "ReaderReadV2",
    _QUEUE,
    "key: string, value: string",
    lambda reader, queue: _reader(reader).read(queue[()], 1)[0],
    (SCALAR, SCALAR),
)
_define(
    "ReaderReadUpToV2",
    f"{_QUEUE}, num_records: int64",
    "keys: string, values: string",
    _read_up_to,
    ([None], [None]),
)
for _name, _output, _kernel in (
    ("NumRecordsProduced", "records_produced: int64", lambda r: _reader(r).produced),
    ("NumWorkUnitsCompleted", "units_completed: int64", lambda r: _reader(r).completed),
    ("SerializeState", "state: string", lambda r: _reader(r).save()),
):
    _define(f"Reader{_name}V2", "", _output, _kernel, SCALAR)
_define("ReaderRestoreStateV2", ", state: string", "", lambda r, s: _reader(r).restore(s.item()))
_define("ReaderResetV2", "", "", lambda reader: _reader(reader).restore(b"0 0 -1 "))
