"""Ops between serialised protobuf messages of any type and tensors of their fields."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.core.dtypes import DType
from thinflow.core.errors import DataLossError
from thinflow.core.registry import op
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape, InferredShapes
from thinflow.formats import filesystem, protos
from thinflow.ops.common import rows
from thinflow.ops.text.strings import attribute_bytes

_ATTRS = "message_type: string, field_names: list(string), descriptor_source: string = 'local://'"


@functools.lru_cache(maxsize=16)
def _pool_of(descriptors: bytes) -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool

    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file:
        pool.Add(file)
    return pool


def _message_class(name: str, source: str) -> Any:
    from google.protobuf import descriptor_pool, message_factory

    if source.startswith("bytes://"):
        pool = _pool_of(attribute_bytes(source.removeprefix("bytes://")))
    elif source not in ("", "local://"):
        pool = _pool_of(filesystem.read_bytes(source))
    elif name.startswith("tensorflow.") and hasattr(protos, outer := name.split(".")[1]):
        pool = getattr(protos, outer).DESCRIPTOR.file.pool
    else:
        pool = descriptor_pool.Default()
    try:
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
    except KeyError:
        raise ValueError(f"No descriptor found for the message type {name}") from None


def _fields(attrs: dict[str, Any]) -> tuple[Any, list[Any]]:
    kind = _message_class(attrs["message_type"], attrs["descriptor_source"])
    known = kind.DESCRIPTOR.fields_by_name
    for name in attrs["field_names"]:
        if name not in known:
            raise ValueError(f"{attrs['message_type']} has no field {name}, but {list(known)}")
    return kind, [known[name] for name in attrs["field_names"]]


def _entry_class(field: Any) -> Any:
    """The class of a map's entries, or `None` for a field that is no map."""
    from google.protobuf import message_factory

    if field.message_type is None or not field.message_type.GetOptions().map_entry:
        return None
    return message_factory.GetMessageClass(field.message_type)


def _plain(value: object) -> Any:
    if hasattr(value, "SerializeToString"):
        return value.SerializeToString(deterministic=True)
    return value.encode() if isinstance(value, str) else value


def _values_of(message: Any, field: Any) -> list[Any]:
    held = next((value for each, value in message.ListFields() if each is field), None)
    if held is None:
        return []
    if (entry := _entry_class(field)) is not None:
        return [_plain(entry(key=key, value=held[key])) for key in sorted(held)]
    return list(map(_plain, held if field.is_repeated else [held]))


def _table(lists: list[list[Any]], field: Any, dtype: DType) -> np.ndarray:
    textual = field.cpp_type in (field.CPPTYPE_STRING, field.CPPTYPE_MESSAGE)
    inexact = field.cpp_type in (field.CPPTYPE_FLOAT, field.CPPTYPE_DOUBLE)
    if textual != dtype.numpy.hasobject or inexact != dtype.is_floating:
        raise ValueError(f"The field {field.name} cannot be read as {dtype.name}")
    table = rows.zeros((len(lists), max([1, *map(len, lists)])), dtype.numpy)
    if field.has_default_value or (field.enum_type and not field.is_repeated):
        table[...] = _plain(field.default_value)
    for row, values in zip(table, lists, strict=True):
        # Unsigned numbers keep their bits in a signed dtype.
        wide = np.uint64 if dtype.is_integer and min(values, default=0) >= 0 else table.dtype
        row[: len(values)] = np.array(values, wide)
    return table


def _parsed(kind: Any, content: bytes, message_format: str) -> Any:
    from google.protobuf import message, text_format

    try:
        return (
            text_format.Parse(content, kind())
            if message_format == "text"
            else kind.FromString(content)
        )
    except (message.DecodeError, text_format.ParseError) as error:
        name = kind.DESCRIPTOR.full_name
        raise DataLossError.of(f"{rows.shown(content)} is not a {name}: {error}") from None


@op(
    "DecodeProtoV2",
    "bytes: string",
    "sizes: int32, values: output_types",
    f"{_ATTRS}, output_types: list(type), message_format: {{'binary', 'text'}} = 'binary', "
    "sanitize: bool = False",
)
class DecodeProtoV2:
    differentiable = False

    def shape(
        bytes: Tensor, *, field_names: tuple[str, ...], output_types: tuple[DType, ...]
    ) -> InferredShapes:
        if len(field_names) != len(output_types):
            raise ValueError("field_names and output_types must have the same length")
        return bytes.shape + [len(field_names)], [bytes.shape + [None]] * len(field_names)

    def kernel(bytes: Array, **attrs: Any) -> Sequence[Array | Sequence[Array]]:
        # Each message is parsed in full, which is all that `sanitize` asks for.
        kind, fields = _fields(attrs)
        messages = [_parsed(kind, content, attrs["message_format"]) for content in bytes.flat]
        sizes, tables = np.zeros((bytes.size, len(fields)), np.int32), []
        for index, (field, dtype) in enumerate(zip(fields, attrs["output_types"], strict=True)):
            lists = [_values_of(message, field) for message in messages]
            sizes[:, index] = list(map(len, lists))
            table = _table(lists, field, dtype)
            tables.append(table.reshape(*bytes.shape, table.shape[1]))
        return sizes.reshape(*bytes.shape, len(fields)), tables


def _store(message: Any, field: Any, value: bytes | float) -> None:
    held = getattr(message, field.name)
    if (entry_class := _entry_class(field)) is not None:
        entry = entry_class.FromString(value)
        message.MergeFrom(type(message)(**{field.name: {entry.key: entry.value}}))
    elif field.message_type is not None:
        (held.add() if field.is_repeated else held).MergeFromString(value)
    else:
        bits = {field.CPPTYPE_UINT32: 32, field.CPPTYPE_UINT64: 64}.get(field.cpp_type)
        value = value if bits is None else value % 2**bits
        if field.is_repeated:
            held.append(value)
        else:
            setattr(message, field.name, value)


@op(
    "EncodeProto",
    "sizes: int32, values: Tinput_types",
    "bytes: string",
    f"{_ATTRS}, Tinput_types: list(type)",
)
class EncodeProto:
    differentiable = False

    def shape(
        sizes: Tensor, values: list[Tensor], *, field_names: tuple[str, ...]
    ) -> InferredShape:
        batch = sizes.shape.with_rank_at_least(1)[:-1]
        if len(values) != len(field_names) or sizes.shape[-1] not in (None, len(values)):
            raise ValueError("There must be one tensor of values, and one size, for each field")
        for tensor in values:
            batch = batch.merge_with(tensor.shape.with_rank_at_least(1)[:-1])
        return batch

    def kernel(sizes: Array, values: list[Array], **attrs: object) -> Array:
        kind, fields = _fields(attrs)
        result = np.empty(sizes.shape[:-1], object)
        for index in np.ndindex(result.shape):
            message = kind()
            for field, size, table in zip(fields, sizes[index], values, strict=True):
                if not 0 <= size <= table.shape[-1]:
                    raise ValueError(f"{field.name} has {table.shape[-1]} values, not {size}")
                for value in table[index][:size].tolist():
                    _store(message, field, value)
            result[index] = _plain(message)
        return result
