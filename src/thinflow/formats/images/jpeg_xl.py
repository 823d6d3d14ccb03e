"""JPEG XL files, through libjxl."""

from __future__ import annotations

import struct

import numpy as np

from thinflow.formats.images.pixels import check_size, library, with_channels

_CODESTREAM = b"\xff\x0a"
_ASPECTS = (None, (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


def _codestream_start(contents: bytes) -> int:
    at = 0
    while not contents.startswith(_CODESTREAM, at):
        length, kind, long_length = struct.unpack_from(">I4sQ", contents, at)
        header = 16 if length == 1 else 8
        if kind in (b"jxlc", b"jxlp"):
            return at + header + 4 * (kind == b"jxlp")
        at += max(long_length if length == 1 else length, header)
    return at


def _size(contents: bytes) -> tuple[int, int]:
    """The height and the width, which are packed in bits from the lowest up."""
    at = _codestream_start(contents) + len(_CODESTREAM)
    bits = int.from_bytes(contents[at : at + 9], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, taken = divmod(bits, 1 << count)
        return taken

    is_small = take(1)

    def side() -> int:
        return 8 * (take(5) + 1) if is_small else take((9, 13, 18, 30)[take(2)]) + 1

    height, aspect = side(), _ASPECTS[take(3)]
    return height, side() if aspect is None else height * aspect[0] // aspect[1]


def decode(contents: bytes, channels: int) -> np.ndarray:
    """The first frame, as uint8."""
    check_size(*_size(contents))
    pixels = np.atleast_3d(library("imagecodecs").jpegxl_decode(contents, index=0))
    if pixels.dtype != np.uint8:
        top = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1
        pixels = np.rint(np.clip(pixels / top, 0, 1) * 255).astype(np.uint8)
    return with_channels(pixels, channels)
