"""Reads protobuf messages from bytes, text and files, with errors that name the source.

Protobuf's own limits apply: a message is under 2 GiB and nested at most 100 deep.
"""

from __future__ import annotations

import os
from typing import Any

from thinflow.core.errors import DataLossError
from thinflow.formats import filesystem
from thinflow.formats.damage import refuse_lfs_pointer

_LARGEST = 2**31 - 1


def read_content(path: str) -> bytes:
    """The bytes of a file that should be one message. One that is too large is not read."""
    with filesystem.translated_errors(path), filesystem.open_for_reading(path) as file:
        if file.seekable():
            if file.seek(0, os.SEEK_END) > _LARGEST:
                raise DataLossError.of(f"{path} is larger than the 2 GB that a message can be.")
            file.seek(0)
        return file.read()


def parse_binary(message_class: Any, content: bytes, source: str) -> Any:
    """The message that `content` encodes; `source` says where it came from."""
    from google.protobuf.message import DecodeError

    try:
        return message_class.FromString(content)
    except DecodeError as error:
        refuse_lfs_pointer(content, source)
        raise _not_a_message(message_class, source, error) from None


def parse_text(message_class: Any, content: bytes, source: str) -> Any:
    """The message in protobuf's text format. Fields that we do not know are passed over."""
    from google.protobuf import text_format
    from google.protobuf.message import Error

    refuse_lfs_pointer(content, source)
    try:
        message = text_format.Merge(content.decode(), message_class(), allow_unknown_field=True)
        # Only the binary parser has a limit on depth.
        return message_class.FromString(message.SerializeToString())
    except (text_format.Error, Error, ValueError, RecursionError) as error:
        raise _not_a_message(message_class, source, error) from None


def read_message(message_class: Any, path: filesystem.Path) -> Any:
    """The message in a file, which is text if its name ends in `.pbtxt` and otherwise binary."""
    path = filesystem.as_text(path)
    parse = parse_text if path.endswith(".pbtxt") else parse_binary
    return parse(message_class, read_content(path), path)


def read_either(message_class: Any, path: filesystem.Path) -> Any:
    """The message in a file whose name does not say whether it is binary or text."""
    path = filesystem.as_text(path)
    content = read_content(path)
    try:
        return parse_binary(message_class, content, path)
    except DataLossError:
        return parse_text(message_class, content, path)


def to_text(message: Any) -> str:
    """The message in protobuf's text format."""
    from google.protobuf import text_format

    return text_format.MessageToString(message)


def _not_a_message(message_class: Any, source: str, cause: Exception) -> Exception:
    return DataLossError.of(
        f"{source} is damaged, cut short or not a {message_class.__name__} ({str(cause)[:200]})."
    )
