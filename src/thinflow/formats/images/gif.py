"""GIF files. giflib unpacks each frame, and they are laid over each other as TensorFlow does it.

The canvas is as large as the largest frame and starts black, and no frame is disposed of.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from thinflow.formats.images.pixels import check_size, library, with_channels

_EXTENSION, _IMAGE, _TRAILER = b"!,;"
_GRAPHIC_CONTROL = 0xF9
_HAS_PALETTE, _INTERLACED = 0x80, 0x40
_DESCRIPTOR = struct.Struct("<HHHHB")


@dataclass(frozen=True)
class _Frame:
    left: int
    top: int
    width: int
    height: int
    flags: int
    palette: bytes
    transparent: int | None
    data: memoryview

    def indices(self) -> np.ndarray:
        """Each pixel's place in the palette, from a file that has only this frame."""
        screen = struct.pack("<6sHH3x", b"GIF89a", self.width, self.height)
        place = _DESCRIPTOR.pack(0, 0, self.width, self.height, self.flags & _INTERLACED)
        alone = b"".join((screen, b",", place, self.data, b";"))
        return library("imagecodecs").gif_decode(alone, asrgb=False)


def _palette(contents: bytes, at: int, flags: int) -> bytes:
    return contents[at : at + (6 << (flags & 7))] if flags & _HAS_PALETTE else b""


def _after_blocks(contents: bytes, at: int) -> int:
    try:
        while length := contents[at]:
            at += length + 1
    except IndexError:
        raise ValueError("Invalid GIF data: the file ends inside a frame") from None
    return at + 1


def _frames(contents: bytes) -> Iterator[_Frame]:
    shared = _palette(contents, 13, contents[10])
    at, transparent = 13 + len(shared), None
    # Some writers leave the trailer out, or put something else in its place.
    while at < len(contents) and contents[at] in (_EXTENSION, _IMAGE):
        if contents[at] == _EXTENSION:
            if contents[at + 1] == _GRAPHIC_CONTROL and contents[at + 2] == 4:
                transparent = contents[at + 6] if contents[at + 3] & 1 else None
            at = _after_blocks(contents, at + 2)
            continue
        left, top, width, height, flags = _DESCRIPTOR.unpack_from(contents, at + 1)
        own = _palette(contents, at + 10, flags)
        start = at + 10 + len(own)
        at = _after_blocks(contents, start + 1)
        data = memoryview(contents)[start:at]
        yield _Frame(left, top, width, height, flags, own or shared, transparent, data)
        transparent = None


def decode(contents: bytes, channels: int, animated: bool = True) -> np.ndarray:
    """`[frames, height, width, channels]`, with only the first frame unless `animated`."""
    frames = list(_frames(contents))
    if not frames:
        raise ValueError("Invalid GIF data: it holds no image")
    height, width = max(each.height for each in frames), max(each.width for each in frames)
    frames = frames if animated else frames[:1]
    check_size(height, width, len(frames))
    result = np.zeros((len(frames), height, width, 3), np.uint8)
    for number, frame in enumerate(frames):
        if number:
            result[number] = result[number - 1]
        area = result[number, frame.top :, frame.left :][: frame.height, : frame.width]
        if area.size:
            _paint(area, frame)
    return with_channels(result, channels)


def _paint(area: np.ndarray, frame: _Frame) -> None:
    indices = frame.indices()[: area.shape[0], : area.shape[1]]
    shown = True if frame.transparent is None else indices != frame.transparent
    colors = np.frombuffer(frame.palette, np.uint8).reshape(-1, 3)
    if not len(colors) or (len(colors) < 256 and ((indices >= len(colors)) & shown).any()):
        raise ValueError(f"Invalid GIF data: a pixel is outside its palette of {len(colors)}")
    if shown is True:
        colors.take(indices, axis=0, out=area, mode="clip")
    else:
        painted = colors.take(indices, axis=0, mode="clip")
        for channel in range(3):
            np.copyto(area[..., channel], painted[..., channel], where=shown)
