"""Ops between strings and other values: numbers, raw bytes, CSV, base64 and whole tensors."""

from __future__ import annotations

import base64
import binascii
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.columns import StringArray, Strings, base64s, is_bulk, numbers, pieces
from thinflow.columns.strings import patched
from thinflow.core import dtypes, static
from thinflow.core.dtypes import BOOL, INDICES, NUMBERS, STRING, DType
from thinflow.core.errors import DataLossError
from thinflow.core.registry import op
from thinflow.core.shapes import SCALAR, UNKNOWN
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, ArrayLike, InferredShape
from thinflow.formats import protos, tensors
from thinflow.ops.common import axes as free
from thinflow.ops.common import rows
from thinflow.ops.common.rows import each
from thinflow.ops.text.strings import per_string


def _formatter(
    dtype: DType, precision: int, scientific: bool, shortest: bool, width: int, fill: str
) -> Callable[[Any], bytes]:
    inexact = dtype.is_floating or dtype.is_complex
    if not inexact and (scientific or shortest or precision >= 0):
        raise ValueError(f"precision, scientific and shortest do not apply to {dtype.name}")
    if scientific and shortest:
        raise ValueError("Choose one of scientific and shortest")
    if fill not in ("", " ", "0", "+", "-", "#"):
        raise ValueError(f"fill must be a space, '0', '+', '-' or '#', not {fill!r}")
    form = f"%{fill}{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}"
    if dtype.is_bool:
        return lambda value: b"true" if value else b"false"
    if dtype is dtypes.string:
        return lambda text: (form + "s").encode() % text
    form += "d" if not inexact else "e" if scientific else "g" if shortest else "f"
    if dtype.is_complex:
        return lambda value: f"({form},{form})".encode() % (value.real, value.imag)
    return form.encode().__mod__


@per_string(
    "AsString",
    "precision: int = -1, scientific: bool = False, shortest: bool = False, width: int = -1, "
    "fill: string = ''",
    "input: T",
    T=NUMBERS | BOOL | STRING,
)
def _as_string(input: Array, *, T: DType, **settings: Any) -> StringArray:
    show = _formatter(T, **settings)
    precision = 6 if settings["precision"] < 0 else settings["precision"]
    is_plain = settings["fill"] in ("", "0") and precision <= numbers.MOST_PRECISION
    if is_plain and (T.is_integer or T.is_floating) and is_bulk(input):
        layout = max(settings["width"], 0), settings["fill"] == "0"
        if T.is_integer:
            return numbers.printed_integers(input, *layout)
        form = "e" if settings["scientific"] else "g" if settings["shortest"] else "f"
        texts, left = numbers.printed_floats(input, form, precision, *layout)
        return patched(texts, left, each(show, input.ravel()[left])) if len(left) else texts
    return each(show, input)


def _number(text: bytes, dtype: DType) -> float:
    """One number, in the notations that C reads."""
    try:
        if b"_" in text:
            raise ValueError
        if dtype.is_floating:
            return float.fromhex(text.decode()) if b"0x" in text.lower() else float(text)
        if dtype.min <= (number := int(text)) <= dtype.max:
            return number
    except (ValueError, OverflowError):
        pass
    mark = " (it starts with a byte-order mark)" * text.startswith(b"\xef\xbb\xbf")
    raise ValueError(f"{rows.shown(text)} is not a valid {dtype.name}{mark}")


def numbers_in(texts: StringArray, dtype: DType) -> Array:
    """The numbers that an array of strings spells."""
    if not is_bulk(texts):
        return numbers_from(texts.ravel().tolist(), dtype).reshape(texts.shape)
    found, others = numbers.parsed(texts, dtype.numpy)
    if len(others):
        found.reshape(-1)[others] = numbers_from(texts.ravel()[others].tolist(), dtype)
    return found


def numbers_from(texts: list[bytes], dtype: DType) -> np.ndarray:
    """A vector of the numbers that strings spell, in every notation."""
    if b"_" not in b"".join(texts):  # Python allows underscores between digits.
        try:
            return np.array(list(map(float if dtype.is_floating else int, texts)), dtype.numpy)
        except (ValueError, OverflowError):
            pass
    return np.array([_number(text, dtype) for text in texts], dtype.numpy)


@per_string(
    "StringToNumber",
    "out_type: type = float32",
    "string_tensor: string",
    "output: out_type",
    out_type=INDICES | {dtypes.float32, dtypes.float64, dtypes.uint32, dtypes.uint64},
)
def _to_number(string_tensor: Array, *, out_type: DType) -> Array:
    return numbers_in(string_tensor, out_type)


@per_string("EncodeBase64", "pad: bool = False")
def _encode_base64(input: Array, *, pad: bool) -> StringArray:
    if is_bulk(input):
        return base64s.encoded(input, pad)
    return each(lambda text: base64.urlsafe_b64encode(text).rstrip(b"" if pad else b"="), input)


@per_string("DecodeBase64")
def _decode_base64(input: StringArray) -> StringArray:
    def decode(text: bytes) -> bytes:
        try:
            if b"+" in text or b"/" in text:
                raise binascii.Error("write - and _ in place of + and /")
            return base64.b64decode(text + b"=" * (-len(text) % 4), b"-_", validate=True)
        except binascii.Error as error:
            raise ValueError(f"{rows.shown(text)} is not web-safe base64: {error}") from None

    if not is_bulk(input):
        return each(decode, input)
    decoded, left = base64s.decoded(input)
    return patched(decoded, left, each(decode, input.ravel()[left])) if len(left) else decoded


@per_string("DecodeCompressed", "compression_type: string = ''", "bytes: string")
def _decode_compressed(bytes: Array, *, compression_type: str) -> Array:
    if not compression_type:
        return bytes
    if compression_type not in ("ZLIB", "GZIP", "ZSTD"):
        raise ValueError(
            f"compression_type must be '', 'ZLIB', 'GZIP' or 'ZSTD', not {compression_type!r}"
        )
    import cramjam

    codec = getattr(cramjam, compression_type.lower())
    try:
        if compression_type == "ZLIB":
            return each(zlib.decompress, bytes)
        return each(lambda content: codec.decompress(content).read(), bytes)
    except (zlib.error, cramjam.DecompressionError) as error:
        raise DataLossError.of(f"A string is not whole {compression_type} data: {error}") from None


def _from_raw(texts: StringArray, width: int, dtype: DType, little_endian: bool) -> Array:
    """The values in the first `width` bytes of each string, which zeros fill up."""
    if width % dtype.size:
        raise ValueError(f"{width} bytes are not a whole number of {dtype.name} values")
    content: Array | bytes
    if is_bulk(texts):
        content = pieces.padded_bytes(texts, width)
    else:
        content = b"".join([text[:width].ljust(width, b"\0") for text in texts.flat])
    values = np.frombuffer(content, np.uint8 if dtype.is_bool else dtype.numpy)
    values = values != 0 if dtype.is_bool else values if little_endian else values.byteswap()
    return values.reshape(*texts.shape, width // dtype.size)


_RAW_ATTRS = "out_type: type, little_endian: bool = True"


@op("DecodeRaw", "bytes: string", "output: out_type", _RAW_ATTRS, out_type=NUMBERS | BOOL)
class DecodeRaw:
    takes_columns = True
    differentiable = False
    free_axes = free.leading(0)

    def shape(bytes: Tensor) -> InferredShape:
        return bytes.shape.concatenate([None])

    def kernel(bytes: Array, *, out_type: DType, little_endian: bool) -> Array:
        if isinstance(bytes, Strings) and bytes.size:
            widths = {int(bytes.sizes().min()), int(bytes.sizes().max())}
        else:
            widths = set(map(len, bytes.flat)) or {0}
        if len(widths) > 1:
            raise ValueError(
                f"The strings must have one length, but have from {min(widths)} to {max(widths)} "
                "bytes. Give fixed_length to pad or cut them"
            )
        return _from_raw(bytes, widths.pop(), out_type, little_endian)


@op(
    "DecodePaddedRaw",
    "input_bytes: string, fixed_length: int32",
    "output: out_type",
    _RAW_ATTRS,
    out_type=NUMBERS,
)
class DecodePaddedRaw:
    takes_columns = True
    differentiable = False
    free_axes = free.leading(0)

    def shape(input_bytes: Tensor, fixed_length: Tensor, *, out_type: DType) -> InferredShape:
        fixed_length.shape.assert_has_rank(0)
        width = static.constant_value(fixed_length)
        if width is not None and width < 1:
            raise ValueError(f"fixed_length must be positive, not {width}")
        return input_bytes.shape.concatenate([None if width is None else width // out_type.size])

    def kernel(
        input_bytes: Array, fixed_length: Array, *, out_type: DType, little_endian: bool
    ) -> Array:
        return _from_raw(input_bytes, int(fixed_length), out_type, little_endian)


@op("SerializeTensor", "tensor: T", "serialized: string")
class SerializeTensor:
    differentiable = False

    def shape(tensor: Tensor) -> InferredShape:
        return SCALAR

    def kernel(tensor: Array, *, T: DType) -> ArrayLike:
        return serialize_tensor(tensor, T)


def serialize_tensor(array: np.ndarray, dtype: DType) -> bytes:
    """A `TensorProto`, with even a single number as raw content, as TensorFlow writes it."""
    if dtype.numpy.hasobject:
        return tensors.array_to_proto(array, dtype).SerializeToString()
    return tensors.raw_header(dtype, array.shape) + array.ravel().view(np.uint8).data


def parse_message(message_class: Any, content: bytes) -> Any:
    """The message in a string tensor's element."""
    from google.protobuf.message import DecodeError

    try:
        return message_class.FromString(content)
    except DecodeError:
        name = message_class.DESCRIPTOR.name
        raise ValueError(f"Could not parse {rows.shown(content)} as a {name}") from None


def parse_tensor(content: bytes, dtype: DType) -> np.ndarray:
    """The value of a `TensorProto` that has to be of `dtype`."""
    message = parse_message(protos.TensorProto, content)
    if message.dtype != dtype.as_datatype_enum:
        found = tensors.dtype_from_enum(message.dtype).name if message.dtype else "no tensor"
        raise ValueError(f"Type mismatch: {dtype.name} was asked for, but the string holds {found}")
    return tensors.array_from_proto(message)


@op("ParseTensor", "serialized: string", "output: out_type")
class ParseTensor:
    differentiable = False

    def shape(serialized: Tensor) -> InferredShape:
        serialized.shape.assert_has_rank(0)
        return UNKNOWN

    def kernel(serialized: Array, *, out_type: DType) -> Array:
        return parse_tensor(serialized.item(), out_type)


@per_string("DecodeJSONExample", "", "json_examples: string", "binary_examples: string")
def _decode_json_example(json_examples: Array) -> Array:
    from google.protobuf import json_format

    def convert(text: bytes) -> bytes:
        try:
            return json_format.Parse(text, protos.Example()).SerializeToString(deterministic=True)
        except json_format.ParseError as error:
            raise ValueError(f"{rows.shown(text)} is not an Example in JSON: {error}") from None

    return each(convert, json_examples)
