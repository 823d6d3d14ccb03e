"""Tensors and shapes as protobuf messages. A string tensor is an object array of bytes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.errors import InvalidArgumentError, UnimplementedError
from thinflow.formats import protos, varint

MAX_FILLED_BYTES = 2**31
"""A message may leave out repeats of its last value; this bounds what they can expand to."""
_MOST_REPEATS = 1 << 16
_CONTENT_TAG = b"\x22"

Dims = tuple[int | None, ...] | None

# The repeated field that holds each dtype, and the type of its entries. The rest use `int_val`.
_FIELDS: dict[DType, tuple[str, Any]] = {
    dtypes.float32: ("float_val", np.float32),
    dtypes.float64: ("double_val", np.float64),
    dtypes.float16: ("half_val", np.uint16),
    dtypes.bfloat16: ("half_val", np.uint16),
    dtypes.complex64: ("scomplex_val", np.float32),
    dtypes.complex128: ("dcomplex_val", np.float64),
    dtypes.int64: ("int64_val", np.int64),
    dtypes.uint32: ("uint32_val", np.uint32),
    dtypes.uint64: ("uint64_val", np.uint64),
    dtypes.bool: ("bool_val", np.bool_),
    dtypes.string: ("string_val", object),
}


def dims_from_proto(shape: Any) -> Dims:
    """A `TensorShapeProto` as a tuple with `None` for unknown sizes; `None` for unknown rank."""
    if shape.unknown_rank:
        return None
    return tuple([size if (size := dim.size) >= 0 else None for dim in shape.dim])


def dims_to_proto(dims: Iterable[int | None] | None) -> Any:
    """The `TensorShapeProto` of what `dims_from_proto` returns."""
    if dims is None:
        return protos.TensorShapeProto(unknown_rank=True)
    return protos.TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in dims])


def dtype_from_enum(number: int) -> DType:
    """The dtype with this `DataType` number."""
    try:
        return dtypes.as_dtype(number)
    except TypeError:
        raise UnimplementedError.of(f"thinflow has no dtype with the number {number}.") from None


def array_from_proto(tensor: Any) -> np.ndarray:
    """The value of a `TensorProto`. The array may be read-only."""
    dtype = dtype_from_enum(tensor.dtype).base_dtype
    if not dtype.is_numpy_compatible:
        raise UnimplementedError.of(f"A constant of dtype {dtype.name} cannot be read.")
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    count = math.prod(shape)
    content = tensor.tensor_content
    try:
        if shape and min(shape) < 0:
            raise ValueError("a size is negative")
        if not content:
            values = _filled(_listed_values(tensor, dtype), count)
        elif dtype is dtypes.string:
            values = split_strings(content, count)
        else:
            values = np.frombuffer(content, dtype.numpy)
        return values.reshape(shape)
    except ValueError as error:
        raise InvalidArgumentError.of(
            f"A TensorProto does not hold a {dtype.name} tensor of shape {shape}: {error}."
        ) from None


def array_to_proto(array: np.ndarray, dtype: DType | None = None) -> Any:
    """The `TensorProto` of an array. `dtype` is needed only to mark it as quantized."""
    dtype = dtypes.as_dtype(array.dtype) if dtype is None else dtype.base_dtype
    if not dtype.is_numpy_compatible:
        raise UnimplementedError.of(f"A constant of dtype {dtype.name} cannot be written.")
    tensor = protos.TensorProto(dtype=dtype.as_datatype_enum)
    tensor.tensor_shape.CopyFrom(dims_to_proto(array.shape))
    if dtype is not dtypes.string and (array.size > 1 or _is_float8(dtype)):
        tensor.tensor_content = array.tobytes()
    else:
        # Tools that read graphs look for a single value in its typed field.
        list_values(tensor, array, dtype)
    return tensor


@functools.lru_cache(1024)
def raw_header(dtype: DType, shape: tuple[int, ...]) -> bytes:
    """What comes before the bytes of an array of numbers in its serialised `TensorProto`."""
    message = protos.TensorProto(dtype=dtype.as_datatype_enum)
    message.tensor_shape.CopyFrom(dims_to_proto(shape))
    size = math.prod(shape) * dtype.numpy.itemsize
    return message.SerializeToString() + (_CONTENT_TAG + varint.encode(size) if size else b"")


def raw_layout(content: bytes, dtype: DType) -> tuple[tuple[int, ...], int] | None:
    """The shape and where the numbers start, if a serialised `TensorProto` has a `raw_header`."""
    # The fourth byte is then the size of the shape's message.
    known = _layout_after(content[: 4 + content[3]], dtype) if len(content) > 3 else None
    if known is None or len(content) != known[2] or not content.startswith(known[1]):
        return None
    return known[0], len(known[1])


@functools.lru_cache(1024)
def _layout_after(start: bytes, dtype: DType) -> tuple[tuple[int, ...], bytes, int] | None:
    """The shape, the header and the whole size of a message that starts so."""
    from google.protobuf.message import DecodeError

    try:
        shape = tuple([dim.size for dim in protos.TensorProto.FromString(start).tensor_shape.dim])
    except DecodeError:
        return None
    if dtype.numpy.hasobject or min(shape, default=0) < 0:
        return None
    header = raw_header(dtype, shape)
    return shape, header, len(header) + math.prod(shape) * dtype.numpy.itemsize


def list_values(tensor: Any, array: np.ndarray, dtype: DType) -> None:
    """Puts the elements into the field that a `TensorProto` has for their dtype."""
    if dtype is dtypes.string:
        tensor.string_val.extend(array.ravel().tolist())
        return
    field, storage = _FIELDS.get(dtype, ("int_val", None))
    flat = array.ravel()
    getattr(tensor, field).extend((flat.view(storage) if storage else flat).tolist())


def split_strings(content: bytes, count: int) -> np.ndarray:
    """`count` strings that are stored as all their lengths and then all their bytes."""
    lengths, start = read_lengths(content, count)
    return cut_strings(content, start, lengths)


def read_lengths(content: bytes, count: int) -> tuple[list[int], int]:
    """The `count` varints at the start of `content`, and the position after them."""
    if count > len(content):
        raise ValueError("there are fewer bytes than strings")
    if content[:count].isascii():
        return list(content[:count]), count
    lengths, position = [], 0
    for _ in range(count):
        length, position = varint.decode(content, position)
        lengths.append(length)
    return lengths, position


def cut_strings(content: bytes, start: int, lengths: list[int]) -> np.ndarray:
    """The strings of these lengths that fill `content` from `start` on."""
    if start + sum(lengths) != len(content):
        raise ValueError("the lengths of the strings do not add up")
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=start))
    return np.fromiter((content[begin:end] for begin, end in bounds), object, len(lengths))


def _is_float8(dtype: DType) -> bool:
    return dtype.is_floating and dtype.size == 1


def _listed_values(tensor: Any, dtype: DType) -> np.ndarray:
    if _is_float8(dtype):
        return np.frombuffer(tensor.float8_val, dtype.numpy)
    if dtype not in _FIELDS:
        return np.array(tensor.int_val[:], np.int32).astype(dtype.numpy)
    field, storage = _FIELDS[dtype]
    if field == "half_val":
        return np.array(tensor.half_val[:], np.int32).astype(storage).view(dtype.numpy)
    values = np.array(getattr(tensor, field)[:], storage)
    return values.view(dtype.numpy) if dtype.is_complex else values


def _filled(values: np.ndarray, count: int) -> np.ndarray:
    """`count` values: those given, then repeats of the last (or of zero if none is given)."""
    if len(values) >= count:
        return values[:count]
    if count * values.itemsize > MAX_FILLED_BYTES:
        raise ValueError(f"filling it would take more than {MAX_FILLED_BYTES} bytes")
    if not len(values):
        values = np.array([b"" if values.dtype == object else 0], values.dtype)
    if len(values) == 1 and count > _MOST_REPEATS:
        return np.broadcast_to(values, count)
    filled = np.empty(count, values.dtype)
    filled[: len(values)] = values
    filled[len(values) :] = values[-1:]
    return filled
