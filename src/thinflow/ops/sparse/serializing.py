"""Ops that put sparse tensors into strings or variants, and take them out again."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.registry import op
from thinflow.core.shapes import merge_dims
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape, InferredShapes
from thinflow.formats import protos, tensors, varint
from thinflow.ops.common import rows
from thinflow.ops.sparse import coordinates
from thinflow.ops.sparse.coordinates import check_bounds, order_of, parts_shapes, sizes
from thinflow.ops.text.string_codecs import parse_tensor, serialize_tensor

_PARTS = "sparse_indices: int64, sparse_values: T, sparse_shape: int64"
_ENCODINGS = frozenset({dtypes.string, dtypes.variant})


def _serialized(array: Array, dtype: DType) -> bytes:
    """TensorFlow writes even strings as raw content here."""
    if dtype is not dtypes.string:
        return serialize_tensor(array, dtype)
    texts = array.ravel().tolist()
    content = b"".join([*(varint.encode(len(text)) for text in texts), *texts])
    message = protos.TensorProto(dtype=dtype.as_datatype_enum, tensor_content=content)
    message.tensor_shape.CopyFrom(tensors.dims_to_proto(array.shape))
    return message.SerializeToString()


def _encoded(parts: tuple[np.ndarray, ...], dtype: DType, encoding: DType) -> list[Any]:
    if encoding is dtypes.variant:
        return list(parts)
    return list(map(_serialized, parts, (dtypes.int64, dtype, dtypes.int64)))


_SERIALIZED = "serialized_sparse: out_type", "out_type: type = string"


@op("SerializeSparse", _PARTS, *_SERIALIZED, out_type=_ENCODINGS)
class SerializeSparse:
    differentiable = False

    def shape(indices: Tensor, values: Tensor, shape: Tensor) -> InferredShape:
        sizes(indices, values, shape)
        return [3]

    def kernel(*parts: Array, T: DType, out_type: DType) -> Array:
        return rows.objects(_encoded(parts, T, out_type))


@op("SerializeManySparse", _PARTS, *_SERIALIZED, out_type=_ENCODINGS)
class SerializeManySparse:
    differentiable = False

    def shape(indices: Tensor, values: Tensor, shape: Tensor) -> InferredShape:
        sizes(indices, values, shape)
        return [coordinates.known_sizes(shape).with_rank_at_least(1)[0], 3]

    def kernel(indices: Array, values: Array, shape: Array, *, T: DType, out_type: DType) -> Array:
        check_bounds(indices, shape)
        order = order_of(indices[:, :1])
        splits = rows.splits_of(np.bincount(indices[:, 0], minlength=shape[0]))
        encoded = np.empty((len(splits) - 1, 3), object)
        encoded[:, 0] = _encoded_runs(indices[:, 1:].take(order, 0), splits, dtypes.int64, out_type)
        encoded[:, 1] = _encoded_runs(values[order], splits, T, out_type)
        encoded[:, 2] = _encoded_runs(
            shape[1:], np.array([0, len(shape) - 1]), dtypes.int64, out_type
        )
        return encoded


def _encoded_runs(array: Array, splits: Array, dtype: DType, encoding: DType) -> Array:
    """Each run of rows as a variant or as a serialised tensor."""
    if encoding is dtypes.variant or dtype.numpy.hasobject:
        runs = rows.cut(array, splits)  # type: ignore[arg-type]
        as_text = functools.partial(_serialized, dtype=dtype)
        return rows.objects(runs if encoding is dtypes.variant else list(map(as_text, runs)))
    lengths, inner = np.diff(splits).tolist(), array.shape[1:]
    headers = {length: tensors.raw_header(dtype, (length, *inner)) for length in set(lengths)}
    bodies = rows.cut(array.tobytes(), splits * (math.prod(inner) * array.itemsize))
    return rows.objects(list(map(bytes.__add__, map(headers.__getitem__, lengths), bodies)))


def _stacked(parts: list[Any], dtype: DType, rank: int) -> tuple[Array, list[int]]:
    """Variants or serialised tensors on top of each other, and the length of each."""
    layouts = [type(part) is bytes and tensors.raw_layout(part, dtype) for part in parts]
    if all(layouts):
        shapes, starts = zip(*layouts, strict=True)
    else:
        arrays = [parse_tensor(x, dtype) if isinstance(x, bytes) else x for x in parts]
        shapes, starts = tuple(array.shape for array in arrays), ()
        if any(array.dtype != dtype.numpy for array in arrays):
            raise ValueError(f"A part of the sparse tensors must be {dtype.name}")
    if any(len(shape) != rank or shape[1:] != shapes[0][1:] for shape in set(shapes)):
        raise ValueError(f"The parts of the sparse tensors have unfit shapes: {set(shapes)}")
    lengths = [shape[0] for shape in shapes]
    if not starts:
        return np.concatenate(arrays), lengths
    content = b"".join([part[start:] for part, start in zip(parts, starts, strict=True)])
    return np.frombuffer(content, dtype.numpy).reshape(sum(lengths), *shapes[0][1:]), lengths


class _Deserialize:
    differentiable = False

    def shape(serialized: Tensor) -> InferredShapes:
        merge_dims(serialized.shape.with_rank_at_least(1)[-1], 3)
        return parts_shapes(None)

    def kernel(serialized: Array, *, dtype: DType) -> Sequence[Array]:
        if not serialized.size:
            raise ValueError("At least one serialised sparse tensor is needed")
        columns, batch = serialized.reshape(-1, 3).T.tolist(), serialized.shape[:-1]
        (indices, counts), (values, lengths), (shapes, ranks) = map(
            _stacked, columns, (dtypes.int64, dtype, dtypes.int64), (2, 1, 1)
        )
        if counts != lengths or set(ranks) != {indices.shape[1]}:
            raise ValueError(
                "The sparse tensors must all have one rank, and a value for each index"
            )
        joined = np.empty((len(indices), len(batch) + ranks[0]), np.int64)
        joined[:, len(batch) :] = indices
        for column, places in zip(joined.T, np.indices(batch, np.int64), strict=False):
            column[:] = places.repeat(counts)
        largest = shapes.reshape(len(ranks), ranks[0]).max(axis=0)
        return joined, values, np.array([*batch, *largest], np.int64)


_DESERIALIZED = "sparse_indices: int64, sparse_values: dtype, sparse_shape: int64"
op("DeserializeManySparse", "serialized_sparse: string", _DESERIALIZED)(_Deserialize)
op(
    "DeserializeSparse",
    "serialized_sparse: Tserialized",
    _DESERIALIZED,
    "Tserialized: type = string",
    Tserialized=_ENCODINGS,
)(_Deserialize)
