"""PNG files, through libpng.

libpng is given only the chunks that decide the pixels, so no metadata can fail or slow it.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import struct
import zlib
from dataclasses import dataclass

import numpy as np

from thinflow.formats.images.pixels import check_size, grey, interleaved, library, with_channels

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK = struct.Struct(">I4s")
_HEADER = struct.Struct(">IIBBxxB")
_PALETTE = 3
_SAMPLES = {0: 1, 2: 3, _PALETTE: 1, 4: 2, 6: 4}
_READ = frozenset({b"IHDR", b"PLTE", b"tRNS", b"gAMA", b"sRGB", b"iCCP", b"sBIT"})
_SRGB_GAMMA, _UNIT_GAMMA = 45455, 100_000
_GREATEST_COMPRESSION = 1032
# Inflating beforehand takes two more copies of the picture, and a few microseconds.
_WORTH_INFLATING = range(4 << 10, 64 << 20)
# The sizes of the published sRGB profiles, which libpng takes for an `sRGB` chunk.
_SRGB_PROFILE_SIZES = frozenset({3024, 3048, 3052, 3144, 60960, 60988})

# The binding logs this for every interlaced file, which it then decodes correctly.
logging.getLogger("imagecodecs").addFilter(lambda note: "Interlace hand" not in note.getMessage())


@dataclass(frozen=True)
class _File:
    chunks: dict[bytes, bytes]
    """The first whole chunk of each kind that is read, with its length and checksum."""
    data: list[memoryview]
    """The whole `IDAT` chunks."""

    def content(self, kind: bytes) -> bytes:
        return self.chunks.get(kind, b"")[8:-4]


def _parse(contents: bytes) -> _File:
    file, view, at = _File({}, []), memoryview(contents), len(_SIGNATURE)
    while at + 12 <= len(contents):
        length, kind = _CHUNK.unpack_from(contents, at)
        chunk, at = view[at : at + length + 12], at + length + 12
        if at > len(contents) or (file.data and kind != b"IDAT"):
            break
        if kind == b"IDAT":
            file.data.append(chunk)
        elif kind in _READ and (kind.isupper() or _is_intact(chunk)):
            file.chunks.setdefault(kind, bytes(chunk))
    if not file.data or len(file.content(b"IHDR")) != _HEADER.size:
        raise ValueError("Invalid PNG: its header or its pixels are missing or cut short")
    return file


def _is_intact(chunk: memoryview) -> bool:
    return library("imagecodecs").deflate_crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])


def _chunk(kind: bytes, content: bytes) -> list[bytes]:
    crc = library("imagecodecs").deflate_crc32(content, zlib.crc32(kind))
    return [_CHUNK.pack(len(content), kind), content, crc.to_bytes(4)]


def _inflated(file: _File, size: int) -> list[bytes] | list[memoryview]:
    """The data as a stream that is only stored, since libdeflate is twice as fast as zlib."""
    codecs = library("imagecodecs")
    if size in _WORTH_INFLATING and all(map(_is_intact, file.data)):
        # A stream with more or less than the picture is left to libpng to judge.
        with contextlib.suppress(codecs.DeflateError):
            rows = codecs.deflate_decode(b"".join([each[8:-4] for each in file.data]), out=size)
            return _chunk(b"IDAT", codecs.deflate_encode(rows, 0))
    return file.data


def decode(contents: bytes, channels: int, bits: int = 8) -> np.ndarray:
    """uint16 if the file has 16 bits to a sample, else uint8. `bits` is how many will be kept."""
    file = _parse(contents)
    width, height, depth, color_type, is_interlaced = _HEADER.unpack(file.content(b"IHDR"))
    check_size(height, width)
    size = height * (1 + (width * depth * _SAMPLES.get(color_type, 1) + 7) // 8)
    if size > _GREATEST_COMPRESSION * len(contents):
        raise ValueError(f"Invalid PNG: {len(contents)} bytes cannot hold {width} x {height}")
    # A colour that stands for transparency gives an alpha channel only to those who ask for one.
    keyed = channels in (2, 4) or (channels == 0 and color_type == _PALETTE)
    front = [file.chunks.get(kind, b"") for kind in (b"IHDR", b"PLTE", b"tRNS")[: 2 + keyed]]
    data = file.data if is_interlaced else _inflated(file, size)
    clean = b"".join([_SIGNATURE, *front, *data, b"\0\0\0\0IEND\xae\x42\x60\x82"])
    pixels = np.atleast_3d(library("imagecodecs").png_decode(clean))
    if channels in (1, 2) and pixels.shape[2] > 2 and (gamma := _gamma(file)):
        plane = _grey_by_light(pixels, gamma, file.content(b"sBIT")[:3], bits)
        pixels = interleaved([plane, pixels[..., 3]] if pixels.shape[2] == 4 else [plane])
    return with_channels(pixels, channels)


def _is_srgb(file: _File) -> bool:
    with contextlib.suppress(zlib.error):
        packed = file.content(b"iCCP").partition(b"\0")[2][1:]
        profile = zlib.decompressobj().decompress(packed, 1 << 16)
        if len(profile) in _SRGB_PROFILE_SIZES and b"sRGB" in profile:
            return True
    return b"sRGB" in file.chunks


def _gamma(file: _File) -> int | None:
    """The file's gamma in 100,000ths, unless it is within the 5% of 1 that libpng ignores."""
    stated = _SRGB_GAMMA if _is_srgb(file) else int.from_bytes(file.content(b"gAMA")[:4])
    return stated if stated and abs(stated - _UNIT_GAMMA) > _UNIT_GAMMA // 20 else None


@functools.lru_cache(maxsize=8)
def _curve(gamma: int, bits: int, dropped: int) -> np.ndarray:
    """Each level raised to the power `gamma`, after its lowest `dropped` bits are dropped."""
    top = (1 << bits) - 1
    levels = (np.arange(top + 1) >> dropped) / (top >> dropped)
    return np.floor(top * levels ** (gamma / _UNIT_GAMMA) + 0.5).astype(f"uint{bits}")


def _grey_by_light(pixels: np.ndarray, gamma: int, significant: bytes, kept: int) -> np.ndarray:
    """Mixes amounts of light rather than stored levels, with tables as coarse as libpng's."""
    bits, dropped = 8 * pixels.itemsize, 0
    if bits == 16:
        dropped = min(max(16 - (max(significant, default=0) or 16), 5 * (kept == 8)), 8)
    inverse = round(_UNIT_GAMMA**2 / gamma)
    light = grey(pixels, True, _curve(inverse, bits, dropped))
    mixed = _curve(round(_UNIT_GAMMA**2 / inverse), bits, dropped).take(light)
    red, green, blue = (pixels[..., channel] for channel in range(3))
    return np.where((red == green) & (red == blue), red, mixed)


def encode(pixels: np.ndarray, compression: int) -> bytes:
    """A file of uint8 or uint16 pixels with 1 to 4 channels."""
    rows = np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    # The binding's own guess at the size is too small for some narrow pictures.
    room = rows.nbytes + rows.nbytes // 8 + 2 * len(rows) + 1024
    return library("imagecodecs").png_encode(rows, 6 if compression < 0 else compression, out=room)
