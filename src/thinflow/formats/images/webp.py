"""WebP files, through libwebp."""

from __future__ import annotations

import io
import struct

import numpy as np

from thinflow.formats.images.pixels import check_size, library, with_channels

_FIRST_CHUNK = 12
_ANIMATED = 0x02


def _frame_count(contents: bytes) -> int:
    count, at = 0, _FIRST_CHUNK
    while at + 8 <= len(contents):
        kind, length = struct.unpack_from("<4sI", contents, at)
        count, at = count + (kind == b"ANMF"), at + 8 + length + length % 2
    return count


def decode(contents: bytes, channels: int, animated: bool = True) -> np.ndarray:
    """`[frames, height, width, channels]`, with only the first frame unless `animated`."""
    # Without this chunk a picture is at most 16,384 pixels on a side, which is within the limit.
    if contents.startswith(b"VP8X", _FIRST_CHUNK):
        width, height = (int.from_bytes(contents[at : at + 3], "little") + 1 for at in (24, 27))
        has_frames = contents[20] & _ANIMATED
        count = _frame_count(contents) if has_frames and animated else 1
        check_size(height, width, count)
        if has_frames:
            return with_channels(_animation(contents, count), channels)
    return with_channels(library("imagecodecs").webp_decode(contents)[None], channels)


def _animation(contents: bytes, count: int) -> np.ndarray:
    """Pillow's binding is the one that lays the frames over each other."""
    image = library("PIL.WebPImagePlugin").WebPImageFile(io.BytesIO(contents))
    frames = np.empty((count, image.height, image.width, 4), np.uint8)
    for number in range(count):
        image.seek(number)
        frames[number] = image.convert("RGBA")
    return frames
