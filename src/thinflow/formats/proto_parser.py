"""Turns our own `.proto` files into descriptors, so that neither building nor running needs protoc.

The files keep to a subset of proto3 with one statement to a line: messages, enums, oneofs, maps
and repeated fields. The descriptor pool resolves the names of types.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

_PUNCTUATION = str.maketrans(dict.fromkeys('<>,=;{"', " "))

_Statements = Iterator[list[str]]


def parse_proto(name: str, text: str) -> Any:
    """The `FileDescriptorProto` of the file `name`, whose source is `text`."""
    from google.protobuf import descriptor_pb2

    file = descriptor_pb2.FileDescriptorProto(name=name)
    lines = (line.partition("//")[0].split() for line in text.translate(_PUNCTUATION).splitlines())
    statements = (words for words in lines if words)
    for keyword, value in statements:
        if keyword == "message":
            _read_message(file.message_type.add(name=value), statements)
        elif keyword == "enum":
            _read_enum(file.enum_type.add(name=value), statements)
        elif keyword == "import":
            file.dependency.append(value)
        else:
            setattr(file, keyword, value)
    return file


def _block(statements: _Statements) -> _Statements:
    """The statements up to the brace that closes the current block."""
    return iter(statements.__next__, ["}"])


def _read_enum(enum: Any, statements: _Statements) -> None:
    for name, number in _block(statements):
        enum.value.add(name=name, number=int(number))


def _read_message(message: Any, statements: _Statements) -> None:
    for words in _block(statements):
        match words:
            case ["message", name]:
                _read_message(message.nested_type.add(name=name), statements)
            case ["enum", name]:
                _read_enum(message.enum_type.add(name=name), statements)
            case ["oneof", name]:
                for member in _block(statements):
                    _add_field(message, *member).oneof_index = len(message.oneof_decl)
                message.oneof_decl.add(name=name)
            case ["map", key, value, name, number]:
                entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
                entry.options.map_entry = True
                _add_field(entry, key, "key", "1")
                _add_field(entry, value, "value", "2")
                _add_field(message, entry.name, name, number).label = "LABEL_REPEATED"
            case ["repeated", kind, name, number]:
                _add_field(message, kind, name, number).label = "LABEL_REPEATED"
            case _:
                _add_field(message, *words)


def _add_field(message: Any, kind: str, name: str, number: str) -> Any:
    field = message.field.add(name=name, number=int(number), label="LABEL_OPTIONAL")
    if kind.islower():
        field.type = f"TYPE_{kind.upper()}"
    else:
        field.type_name = kind
    return field
