"""TensorFlow's protobuf messages by their own names, as in `protos.GraphDef`.

They live in a private descriptor pool, so real TensorFlow can share the process. A schema is
loaded when one of its names is first asked for. Enums (`protos.DataType`) and their values
(`protos.DT_FLOAT`) are found in the same way.
"""

from __future__ import annotations

import functools
import os
import re
from typing import Any

from thinflow.core.locks import new_lock
from thinflow.formats.proto_parser import parse_proto

_SCHEMAS = os.path.join(os.path.dirname(__file__), "schemas")
_LOCK = new_lock()


def __getattr__(name: str) -> Any:
    schema = _schema_by_name().get(name)
    if schema is None:
        raise AttributeError(f"There is no protobuf message or enum named {name!r}.")
    with _LOCK:
        _load(schema)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(_schema_by_name())


@functools.cache
def _source(schema: str) -> str:
    with open(os.path.join(_SCHEMAS, schema), encoding="utf-8") as file:
        return file.read()


@functools.cache
def _schema_by_name() -> dict[str, str]:
    declaration = re.compile(r"\n(?:message |enum |  (?=[A-Z][A-Z0-9_]+ =))(\w+)")
    return {
        name: schema
        for schema in os.listdir(_SCHEMAS)
        for name in declaration.findall(_source(schema))
    }


@functools.cache
def _pool() -> Any:
    from google.protobuf import any_pb2, descriptor_pool, wrappers_pb2

    pool = descriptor_pool.DescriptorPool()
    for well_known in (any_pb2, wrappers_pb2):
        pool.AddSerializedFile(well_known.DESCRIPTOR.serialized_pb)
    return pool


@functools.cache
def _load(schema: str) -> None:
    from google.protobuf import message_factory
    from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

    description = parse_proto(schema, _source(schema))
    for needed in description.dependency:
        if not needed.startswith("google/"):
            _load(needed)
    file = _pool().AddSerializedFile(description.SerializeToString())
    for name, descriptor in file.message_types_by_name.items():
        message_class = message_factory.GetMessageClass(descriptor)
        message_class.__module__ = __name__  # where pickle finds the class again
        globals()[name] = message_class
    for name, enum in file.enum_types_by_name.items():
        globals()[name] = EnumTypeWrapper(enum)
        globals().update({value.name: value.number for value in enum.values})
