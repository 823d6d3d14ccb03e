"""The writer of TFRecord files, and the functions of `tf.io` that work on whole files."""

from __future__ import annotations

from typing import Any, Self

from thinflow.core.graph import Graph
from thinflow.core.registry import raw
from thinflow.core.types import TensorLike
from thinflow.core.variable import Variable
from thinflow.formats import filesystem, messages
from thinflow.formats.records import RecordWriter

__all__ = [
    "TFRecordOptions",
    "TFRecordWriter",
    "match_filenames_once",
    "matching_files",
    "read_file",
    "write_file",
    "write_graph",
]

# In the order of their numbers in TensorFlow 1's `TFRecordCompressionType`.
_COMPRESSIONS = ("", "ZLIB", "GZIP")


class TFRecordOptions:
    """How a TFRecord file is compressed. The settings are zlib's; buffer sizes change no byte."""

    def __init__(
        self,
        compression_type: Any = None,
        flush_mode: int | None = None,
        input_buffer_size: int | None = None,
        output_buffer_size: int | None = None,
        window_bits: int | None = None,
        compression_level: int | None = None,
        compression_method: int | None = None,
        mem_level: int | None = None,
        compression_strategy: int | None = None,
    ) -> None:
        self.get_compression_type_string(compression_type)
        self.compression_type = compression_type
        self.flush_mode = flush_mode
        self.input_buffer_size = input_buffer_size
        self.output_buffer_size = output_buffer_size
        self.window_bits = window_bits
        self.compression_level = compression_level
        self.compression_method = compression_method
        self.mem_level = mem_level
        self.compression_strategy = compression_strategy

    @classmethod
    def get_compression_type_string(cls, options: Any) -> str:
        """One of "", "ZLIB" and "GZIP", for options, a name, a number or `None`."""
        if isinstance(options, TFRecordOptions):
            options = options.compression_type
        if not options or options in _COMPRESSIONS:
            return options or ""
        if options in (1, 2):
            return _COMPRESSIONS[options]
        raise ValueError(f"Not a valid compression_type: {options!r}. Use 'GZIP', 'ZLIB' or ''.")


class TFRecordWriter:
    """Writes records, which are byte strings, to a file."""

    def __init__(self, path: filesystem.Path, options: Any = None) -> None:
        if not isinstance(options, TFRecordOptions):
            options = TFRecordOptions(options)
        settings = {
            "level": options.compression_level,
            "method": options.compression_method,
            "window_bits": options.window_bits,
            "memory_level": options.mem_level,
            "strategy": options.compression_strategy,
            "flush_mode": options.flush_mode,
        }
        given = {name: value for name, value in settings.items() if value is not None}
        self._writer = RecordWriter(path, options.get_compression_type_string(options), **given)

    def write(self, record: bytes | str) -> None:
        """Appends one record."""
        if not isinstance(record, bytes | bytearray | str):
            raise TypeError(f"A record must be bytes, not {type(record).__name__}.")
        self._writer.write(record.encode() if isinstance(record, str) else bytes(record))

    def flush(self) -> None:
        """Makes the records so far visible to readers."""
        self._writer.flush()

    def close(self) -> None:
        """Finishes the file."""
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def read_file(filename: TensorLike, name: str | None = None) -> Any:
    """The bytes of a file, as a scalar string tensor."""
    return raw.ReadFile(filename, name=name)


def write_file(filename: TensorLike, contents: TensorLike, name: str | None = None) -> Any:
    """Writes a scalar string tensor to a file, making its folder if need be."""
    return raw.WriteFile(filename, contents, name=name)


def matching_files(pattern: TensorLike, name: str | None = None) -> Any:
    """The sorted paths that match a pattern or any of several."""
    return raw.MatchingFiles(pattern, name=name)


def match_filenames_once(pattern: Any, name: str | None = None) -> Variable:
    """A variable that holds the paths which match now."""
    found = matching_files(pattern)
    return Variable(found, trainable=False, validate_shape=False, name=name or "matching_filenames")


def write_graph(
    graph_or_graph_def: Any, logdir: filesystem.Path, name: str, as_text: bool = True
) -> str:
    """Writes a `GraphDef` to the file `name` in `logdir`, and gives its path."""
    given = graph_or_graph_def
    message = given.as_graph_def() if isinstance(given, Graph) else given
    path = filesystem.join(logdir, name)
    filesystem.make_folders(logdir)
    content = (
        messages.to_text(message).encode()
        if as_text
        else message.SerializeToString(deterministic=True)
    )
    filesystem.replace_bytes(path, content)
    return path
