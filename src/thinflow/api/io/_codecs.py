"""Turns strings into other values and back: CSV, raw bytes, base64, tensors and messages."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from thinflow.composite.sparse import SparseTensor, as_sparse
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike


def decode_csv(
    records: TensorLike,
    record_defaults: Any,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Any = None,
    name: str | None = None,
) -> list[Any]:
    """A tensor for each column of lines of CSV. An empty default makes its column required."""
    defaults = list(map(convert_to_tensor, record_defaults))
    if select_cols is not None:
        if any(a >= b for a, b in itertools.pairwise([-1, *select_cols])):
            raise ValueError(
                f"select_cols must rise strictly from 0 or more, but is {select_cols}."
            )
        if len(select_cols) != len(defaults):
            raise ValueError("select_cols and record_defaults must have the same length.")
    return raw.DecodeCSV(
        records,
        defaults,
        field_delim=field_delim,
        use_quote_delim=use_quote_delim,
        na_value=na_value,
        select_cols=select_cols,
        name=name,
    )


def decode_raw(
    input_bytes: TensorLike,
    out_type: DTypeLike,
    little_endian: bool = True,
    fixed_length: TensorLike | None = None,
    name: str | None = None,
) -> Tensor:
    """The bytes of each string as a vector of numbers, first cut or padded to `fixed_length`."""
    attrs = {"out_type": out_type, "little_endian": little_endian, "name": name}
    if fixed_length is None:
        return raw.DecodeRaw(input_bytes, **attrs)
    return raw.DecodePaddedRaw(input_bytes, fixed_length, **attrs)


@overloadable(Role.UNARY)
def encode_base64(input: TensorLike, pad: bool = False, name: str | None = None) -> Tensor:
    """Each string in web-safe base64."""
    return raw.EncodeBase64(input, pad=pad, name=name)


@overloadable(Role.UNARY)
def decode_base64(input: TensorLike, name: str | None = None) -> Tensor:
    """The bytes that each string of web-safe base64 stands for."""
    return raw.DecodeBase64(input, name=name)


@overloadable(Role.UNARY)
def decode_compressed(
    bytes: TensorLike, compression_type: str = "", name: str | None = None
) -> Tensor:
    """Each string decompressed from "ZLIB", "GZIP" or "ZSTD"."""
    return raw.DecodeCompressed(bytes, compression_type=compression_type, name=name)


def decode_json_example(json_examples: TensorLike, name: str | None = None) -> Tensor:
    """Each `Example` in JSON as a serialised message."""
    return raw.DecodeJSONExample(json_examples, name=name)


def serialize_tensor(tensor: TensorLike, name: str | None = None) -> Tensor:
    """A tensor as one string, a serialised `TensorProto`."""
    return raw.SerializeTensor(tensor, name=name)


def parse_tensor(serialized: TensorLike, out_type: DTypeLike, name: str | None = None) -> Tensor:
    """The tensor that `serialize_tensor` was given."""
    return raw.ParseTensor(serialized, out_type=out_type, name=name)


def serialize_sparse(
    sp_input: SparseTensor, out_type: DTypeLike = dtypes.string, name: str | None = None
) -> Tensor:
    """A sparse tensor as three strings."""
    return raw.SerializeSparse(*as_sparse(sp_input).parts, out_type=out_type, name=name)


def serialize_many_sparse(
    sp_input: SparseTensor, out_type: DTypeLike = dtypes.string, name: str | None = None
) -> Tensor:
    """Three strings for each row of a sparse tensor."""
    return raw.SerializeManySparse(*as_sparse(sp_input).parts, out_type=out_type, name=name)


def deserialize_many_sparse(
    serialized_sparse: TensorLike,
    dtype: DTypeLike,
    rank: int | None = None,
    name: str | None = None,
) -> SparseTensor:
    """The serialised sparse tensors, stacked into one of `rank`."""
    indices, values, shape = raw.DeserializeManySparse(serialized_sparse, dtype=dtype, name=name)
    indices.set_shape([None, rank])
    return SparseTensor(indices, values, shape)


def decode_proto(
    bytes: TensorLike,
    message_type: str,
    field_names: Sequence[str],
    output_types: Sequence[DType],
    descriptor_source: str = "local://",
    message_format: str = "binary",
    sanitize: bool = False,
    name: str | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """How many values some fields of each protobuf message have, and those values, padded."""
    return raw.DecodeProtoV2(
        bytes,
        message_type=message_type,
        field_names=field_names,
        output_types=output_types,
        descriptor_source=descriptor_source,
        message_format=message_format,
        sanitize=sanitize,
        name=name,
    )


def encode_proto(
    sizes: TensorLike,
    values: Any,
    field_names: Sequence[str],
    message_type: str,
    descriptor_source: str = "local://",
    name: str | None = None,
) -> Tensor:
    """Serialised protobuf messages, from what `decode_proto` gives."""
    return raw.EncodeProto(
        sizes,
        values,
        field_names=field_names,
        message_type=message_type,
        descriptor_source=descriptor_source,
        name=name,
    )
