"""Slices of partitioned tensors: their messages, their text form and their keys in a table."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core.errors import InvalidArgumentError
from thinflow.formats import protos

WHOLE = (0, -1)
"""The extent that covers all of a dimension."""

Extents = tuple[tuple[int, int], ...]
"""A start and a length for each dimension."""

Shape = tuple[int, ...]


def extents_from_proto(message: Any) -> Extents:
    """The extents of a `TensorSliceProto`."""
    return tuple(
        (extent.start, extent.length) if extent.HasField("length") else WHOLE
        for extent in message.extent
    )


def extents_to_proto(extents: Extents) -> Any:
    """The `TensorSliceProto` of these extents."""
    fields = [{} if each == WHOLE else {"start": each[0], "length": each[1]} for each in extents]
    return protos.TensorSliceProto(extent=fields)


def parse_slice_spec(spec: str) -> tuple[Shape, Extents]:
    """The full shape and the extents in a text such as `"4 5 0,2:-"`."""
    try:
        *sizes, parts = spec.split()
        shape = tuple(map(int, sizes))
        pairs = [WHOLE if part == "-" else part.split(",") for part in parts.split(":")]
        extents = tuple((int(start), int(length)) for start, length in pairs)
        region(extents, shape)
    except ValueError as error:
        raise InvalidArgumentError.of(
            f"{spec!r} is not a shape followed by a slice of it, such as '4 5 0,2:-': {error}."
        ) from None
    return shape, extents


def region(extents: Extents, shape: Shape) -> tuple[slice, ...]:
    """The index that selects the extents; `ValueError` if they do not lie within the shape."""
    index = []
    for (start, length), size in zip(extents, shape, strict=True):
        stop = size if (start, length) == WHOLE else start + length
        if not 0 <= start <= stop <= size:
            raise ValueError(f"the slice {extents} does not lie within the shape {shape}")
        index.append(slice(start, stop))
    return tuple(index)


def region_shape(index: Sequence[slice]) -> Shape:
    """The shape of what `index` selects."""
    return tuple(part.stop - part.start for part in index)


def assemble(
    wanted: Extents,
    shape: Shape,
    dtype: np.dtype,
    stored: Sequence[Extents],
    read: Callable[[Extents], np.ndarray],
) -> np.ndarray:
    """The `wanted` part of a tensor, from those of its `stored` slices that overlap it."""
    target = region(wanted, shape)
    overlaps = []
    for extents in dict.fromkeys(stored):
        source = region(extents, shape)
        common = [
            slice(max(one.start, other.start), min(one.stop, other.stop))
            for one, other in zip(source, target, strict=True)
        ]
        if all(part.start < part.stop for part in common):
            overlaps.append((extents, source, common))
    covered = sum(math.prod(region_shape(common)) for _, _, common in overlaps)
    if covered != math.prod(region_shape(target)):
        raise ValueError("its stored slices do not cover it exactly once")
    result = np.zeros(region_shape(target), dtype)
    for extents, source, common in overlaps:
        piece = read(extents).reshape(region_shape(source))
        result[_relative(common, target)] = piece[_relative(common, source)]
    return result


def _relative(index: Sequence[slice], outer: Sequence[slice]) -> tuple[Any, ...]:
    pairs = zip(index, outer, strict=True)
    return (*(slice(part.start - base.start, part.stop - base.start) for part, base in pairs), ...)


def slice_key(name: bytes, extents: Extents) -> bytes:
    """The key of one slice. It starts with a zero byte, as no tensor's name does."""
    escaped = b"\xff\0".join(part.replace(b"\0", b"\0\xff") for part in name.split(b"\xff"))
    rank = len(extents).to_bytes(8, "big").lstrip(b"\0")
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return b"\0" + escaped + b"\0\1" + bytes([len(rank)]) + rank + numbers


def _ordered(number: int) -> bytes:
    """Bytes that sort as the signed numbers do: one leading bit for each byte, then the value."""
    size = (~number if number < 0 else number).bit_length() // 7 + 1
    marker = ((1 << size) - 1) << (7 * size)
    return ((number % (1 << 8 * size)) ^ marker).to_bytes(size, "big")
