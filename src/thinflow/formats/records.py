"""TFRecord files, plain or compressed: each record is its length, its bytes and a checksum of both.

A length is believed only after its checksum, and a long record is read in pieces, so damage
cannot ask for more memory than the data that is really there.
"""

from __future__ import annotations

import contextlib
import io
import struct
import weakref
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from thinflow.core.errors import DataLossError, FailedPreconditionError, InvalidArgumentError
from thinflow.core.locks import new_lock
from thinflow.formats import filesystem
from thinflow.formats.damage import HEAD_SIZE, checksum, damaged, masked, refuse_lfs_pointer

_WINDOW_OFFSET = {"ZLIB": 0, "GZIP": 16}
_BUFFER_SIZE = 256 << 10
_LONGEST_READ = 16 << 20
_HEADER = struct.Struct("<QI")
_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")


def _check_compression(compression: str) -> None:
    if compression and compression not in _WINDOW_OFFSET:
        raise InvalidArgumentError.of(
            f"The compression type must be '', 'ZLIB' or 'GZIP', not {compression!r}."
        )


class _Inflated(io.RawIOBase):
    """What a file of zlib or gzip streams, one after the other, holds."""

    def __init__(self, file: BinaryIO, path: str, compression: str) -> None:
        self._file, self._path, self._compression = file, path, compression
        self._stream: Any = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            stream = self._stream
            if stream is None or stream.eof:
                compressed = (stream and stream.unused_data) or self._file.read(_BUFFER_SIZE)
                if not compressed:
                    return 0
                window = zlib.MAX_WBITS + _WINDOW_OFFSET[self._compression]
                stream = self._stream = zlib.decompressobj(window)
            else:
                compressed = stream.unconsumed_tail or self._file.read(_BUFFER_SIZE)
            try:
                content = stream.decompress(compressed, len(buffer))
            except zlib.error as error:
                refuse_lfs_pointer(compressed, self._path)
                raise damaged(self._path, f"it is not {self._compression} data ({error})") from None
            if content:
                buffer[: len(content)] = content
                return len(content)
            if not compressed and not stream.eof:
                raise damaged(self._path, "its compressed stream does not end")

    def close(self) -> None:
        self._file.close()
        super().close()


def open_decompressed(path: filesystem.Path, compression: str = "") -> BinaryIO:
    """A buffered reader of a file's content; `compression` is "", "ZLIB" or "GZIP"."""
    _check_compression(compression)
    path = filesystem.as_text(path)
    file = filesystem.open_for_reading(path)
    if not compression:
        return file
    return io.BufferedReader(_Inflated(file, path, compression), _BUFFER_SIZE)


def compression_of(path: filesystem.Path) -> str | None:
    """The compression under which a file starts with a record; `None` if there is none."""
    for compression in ("", *_WINDOW_OFFSET):
        with open_decompressed(path, compression) as file, contextlib.suppress(DataLossError):
            head = file.read(_HEADER.size)
            if not head or head[8:] == _CHECKSUM.pack(masked(checksum(head[:8]))):
                return compression
    return None


def read_records(path: filesystem.Path, compression: str = "") -> Iterator[bytes]:
    """The records of a file, each checked against its checksum."""
    path = filesystem.as_text(path)
    with open_decompressed(path, compression) as file, filesystem.translated_errors(path):
        read, unpack, pack = file.read, _HEADER.unpack, _CHECKSUM.pack
        index = 0
        while header := read(12):
            length, length_checksum = unpack(header) if len(header) == 12 else (0, None)
            if masked(checksum(header[:8])) != length_checksum:
                raise _bad_header(path, index, header + read(HEAD_SIZE))
            record = read(length) if length <= _LONGEST_READ else _read_long(file, length)
            if read(4) != pack(masked(checksum(record))):
                raise damaged(path, f"record {index} is incomplete or fails its checksum")
            yield record
            index += 1


def _read_long(file: BinaryIO, length: int) -> bytes:
    content = io.BytesIO()
    while piece := file.read(min(length - content.tell(), _LONGEST_READ)):
        content.write(piece)
    return content.getvalue()


def _bad_header(path: str, index: int, head: bytes) -> Exception:
    problem = f"the length of record {index} is incomplete or fails its checksum"
    if index == 0:
        refuse_lfs_pointer(head, path)
        problem += ". If the file is compressed, give its compression type, 'GZIP' or 'ZLIB'"
    return damaged(path, problem)


class RecordWriter:
    """Writes a TFRecord file. The keywords after `compression` are zlib's."""

    def __init__(
        self,
        path: filesystem.Path,
        compression: str = "",
        *,
        level: int = zlib.Z_DEFAULT_COMPRESSION,
        method: int = zlib.DEFLATED,
        window_bits: int | None = None,
        memory_level: int = 9,
        strategy: int = zlib.Z_DEFAULT_STRATEGY,
        flush_mode: int = zlib.Z_NO_FLUSH,
    ) -> None:
        _check_compression(compression)
        self.path = filesystem.as_text(path)
        self._flush_mode = flush_mode
        self._stream = None
        if compression:
            window = (window_bits or zlib.MAX_WBITS) % 16 + _WINDOW_OFFSET[compression]
            self._stream = zlib.compressobj(level, method, window, memory_level, strategy)
        self._file = filesystem.open_for_writing(self.path)
        self._lock = new_lock()
        # A writer that is dropped still ends its compressed stream.
        self._finish = weakref.finalize(self, _finish, self._file, self._stream)

    def write(self, record: bytes) -> None:
        """Appends one record."""
        length = _LENGTH.pack(len(record))
        pack = _CHECKSUM.pack
        header = length + pack(masked(checksum(length)))
        self._put(b"".join((header, record, pack(masked(checksum(record))))), self._flush_mode)

    def flush(self) -> None:
        """Makes the records so far visible to readers."""
        self._put(b"", zlib.Z_SYNC_FLUSH)
        with filesystem.translated_errors(self.path):
            self._file.flush()

    def close(self) -> None:
        """Finishes the file. Closing again does nothing."""
        with self._lock, filesystem.translated_errors(self.path):
            self._finish()

    def _put(self, content: bytes, flush_mode: int) -> None:
        with self._lock:
            if self._file.closed:
                raise FailedPreconditionError.of(f"The writer of {self.path} is closed.")
            if self._stream is not None:
                content = self._stream.compress(content) + self._stream.flush(flush_mode)
            try:
                self._file.write(content)
            except OSError as error:
                raise filesystem.translated(error, self.path) from None


def _finish(file: BinaryIO, stream: Any) -> None:
    with file:
        if stream is not None:
            file.write(stream.flush())
