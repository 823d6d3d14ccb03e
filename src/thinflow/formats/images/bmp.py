"""Uncompressed BMP files. As in TensorFlow, one of 8 bits gives its indices and not its colours."""

from __future__ import annotations

import struct

import numpy as np

from thinflow.formats.images.pixels import check_size, interleaved, with_channels

_HEADER = struct.Struct("<10xIIiixxHI")
_MASKS_AT = 54
_PLAIN, _MASKED = 0, (3, 6)
_BYTE_OF_MASK = {0xFF << 8 * place: place for place in range(4)}


def decode(contents: bytes, channels: int) -> np.ndarray:
    start, header_size, width, height, bits, compression = _HEADER.unpack_from(contents)
    compression = compression if header_size >= 20 else _PLAIN
    is_plain = compression == _PLAIN or (compression in _MASKED and bits == 32)
    if header_size < 16 or bits not in (8, 24, 32) or not is_plain:
        raise ValueError("A BMP file must be uncompressed, and have 8, 24 or 32 bits to a pixel")
    check_size(abs(height), width)
    own = bits // 8
    stride = (width * own + 3) // 4 * 4
    if start + stride * abs(height) > len(contents):
        raise ValueError(f"The BMP file ends before its {width} x {abs(height)} pixels do")
    stored = np.ndarray((abs(height), width, own), np.uint8, contents, start, (stride, own, 1))
    rows = stored if height < 0 else stored[::-1]
    order = [0] if own == 1 else [2, 1, 0, 3][:own]
    if compression in _MASKED:
        order = _order_of_masks(struct.unpack_from("<3I", contents, _MASKS_AT))
    return with_channels(interleaved([rows[..., place] for place in order]), channels)


def _order_of_masks(masks: tuple[int, ...]) -> list[int]:
    """The bytes of a pixel that hold red, green, blue and alpha."""
    if len(set(masks) & set(_BYTE_OF_MASK)) != 3:
        raise ValueError("Each colour of a BMP file must have a whole byte")
    colors = [_BYTE_OF_MASK[mask] for mask in masks]
    return [*colors, *(set(range(4)) - set(colors))]
