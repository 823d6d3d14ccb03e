"""JPEG files, through libjpeg-turbo with the settings that TensorFlow gives it."""

from __future__ import annotations

import io
import re
import struct
from dataclasses import dataclass

import numpy as np

from thinflow.formats.images.pixels import check_size, interleaved, library, with_channels

_START, _END = b"\xff\xd8", b"\xff\xd9"
_MARKER = re.compile(rb"\xff[\x02-\xcf\xda-\xfe]")  # Those that have a length.
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SCAN, _JFIF, _ADOBE = 0xDA, 0xE0, 0xEE
_PROGRESSIVE, _RESTARTS = 0xC2, 0xDD
_BLOCK = 8
# Colour is interpolated from neighbouring blocks, which are at most this many rows away.
_MARGIN = 32
_UNWRITTEN = np.frombuffer(b"\x5a\xc3\x17\xe8\x91\x2c\x76\xbf\x03\xd4\x48\xfa", np.uint8)


@dataclass
class Header:
    """What comes before the first scan."""

    height: int = 0
    width: int = 0
    components: int = 0
    size_at: int = 0
    """Where the height and the width are in `essentials`."""
    essentials: bytes = _START
    """The header without what libjpeg only warns of, which its binding takes for failure."""
    scan_at: int = 0
    is_from_adobe: bool = False
    is_one_run: bool = True
    """Whether no marker interrupts the data, so that its end can be left unread."""


def read_header(contents: bytes) -> Header:
    header, parts, at = Header(), [_START], len(_START)
    while found := _MARKER.search(contents, at):
        start = found.start()
        kind, at = contents[start + 1], start + 2 + int.from_bytes(contents[start + 2 : start + 4])
        if at > len(contents):
            break
        if kind == _SCAN:
            header.essentials, header.scan_at = b"".join(parts), start
            return header
        if kind in _FRAMES and at >= start + 10:
            sizes = struct.unpack_from(">HHB", contents, start + 5)
            header.height, header.width, header.components = sizes
            header.size_at = sum(map(len, parts)) + 5
        header.is_one_run &= kind not in (_PROGRESSIVE, _RESTARTS)
        if kind < _JFIF:
            parts.append(contents[start:at])
        elif kind == _JFIF and contents.startswith(b"JFIF\0", start + 4) and at >= start + 18:
            parts.append(b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0")
        elif kind == _ADOBE and contents.startswith(b"Adobe", start + 4) and at >= start + 16:
            header.is_from_adobe = True
            parts.append(contents[start:at])
    raise ValueError("Invalid JPEG data: the file ends before its picture starts")


def decode(
    contents: bytes,
    channels: int,
    ratio: int = 1,
    smooth: bool = True,
    exact: bool = False,
    may_be_cut: bool = False,
    rows: int | None = None,
) -> np.ndarray:
    """The picture shrunk by `ratio`, or at least its first `rows`.

    `smooth` interpolates colour, and `exact` asks for the slower and more accurate transform.
    """
    if channels not in (0, 1, 3):
        raise ValueError(f"A JPEG has 1 or 3 channels, not {channels}")
    header = read_header(contents)
    check_size(header.height, header.width)
    if not (may_be_cut or contents.endswith(_END) or contents.find(_END, header.scan_at) > 0):
        raise ValueError("The JPEG is cut short. decode_jpeg's try_recover_truncated accepts it")
    height = header.height
    if rows and header.is_one_run:
        height = min(height, rows * ratio + _MARGIN)
    shape = -(-height // ratio), -(-header.width // ratio)
    # The binding infers the ratio from the size, which takes at least one whole block.
    stated = (_BLOCK, _BLOCK) if ratio > 1 and max(height, header.width) < _BLOCK else None
    stated = stated or (height, header.width)
    front, at = header.essentials, header.size_at
    parts = front[:at], struct.pack(">HH", *stated), front[at + 4 :]
    clean = b"".join((*parts, memoryview(contents)[header.scan_at :], _END))
    is_grey = channels == 1 or (channels == 0 and header.components == 1)
    space = "CMYK" if header.components == 4 else "GRAY" if is_grey else "RGB"
    pixels = _decompress(clean, stated, space, ratio, smooth, exact)[: shape[0], : shape[1]]
    return with_channels(_from_ink(pixels, header), channels) if space == "CMYK" else pixels


def _decompress(
    contents: bytes, size: tuple[int, int], space: str, ratio: int, smooth: bool, exact: bool
) -> np.ndarray:
    height, width = -(-size[0] // ratio), -(-size[1] // ratio)
    pixels = np.empty((height, width, 1 if space == "GRAY" else len(space)), np.uint8)
    last = pixels.reshape(-1)[-len(_UNWRITTEN) :]
    last[:] = _UNWRITTEN[: len(last)]
    try:
        library("simplejpeg").decode_jpeg(
            contents, space, not exact, not smooth, height, width, buffer=pixels
        )
    except ValueError as error:
        if "subsampling" in str(error):
            return _with_unusual_sampling(contents, space, ratio, exact)
        if last.tobytes() == _UNWRITTEN[: len(last)].tobytes():
            raise ValueError(f"Invalid JPEG data: {error}") from None
        # A warning leaves the pixels whole, but TurboJPEG does not tell of a failure after it.
        # Unless it came at the very end, libjpeg's own interface is asked, which raises.
        if "before marker 0xd9" not in str(error):
            library("imagecodecs").jpeg8_decode(contents)
    return pixels


def _with_unusual_sampling(contents: bytes, space: str, ratio: int, exact: bool) -> np.ndarray:
    """TurboJPEG's interface names only the common ratios of colour to brightness samples.

    Pillow takes all, but has one switch for both the fast transform and blocky colour.
    """
    image = library("PIL.JpegImagePlugin").JpegImageFile(io.BytesIO(contents))
    mode = "L" if space == "GRAY" else space
    image.draft(mode, (max(image.width // ratio, 1), max(image.height // ratio, 1)))
    image.decoderconfig = (image.decoderconfig[0], int(not exact))
    pixels = np.atleast_3d(np.asarray(image.convert(mode)))
    return ~pixels if space == "CMYK" else pixels


def _from_ink(pixels: np.ndarray, header: Header) -> np.ndarray:
    """Adobe's programs store how much ink is missing, and others how much there is."""
    light = pixels if header.is_from_adobe else ~pixels
    black = light[..., 3].astype(np.uint16)
    return interleaved([(black * light[..., ink] // 255).astype(np.uint8) for ink in range(3)])


def encode(
    pixels: np.ndarray,
    quality: int,
    progressive: bool = False,
    optimize: bool = False,
    subsample: bool = True,
    density: tuple[int, int] = (300, 300),
    per_inch: bool = True,
    xmp: bytes = b"",
) -> bytes:
    """A file of uint8 pixels with 1 or 3 channels."""
    if not 0 <= quality <= 100:
        raise ValueError(f"quality must be from 0 to 100, but is {quality}")
    is_grey, file = pixels.shape[2] == 1, io.BytesIO()
    # Pillow is the one binding that writes progressive files.
    library("PIL.Image").fromarray(pixels[..., 0] if is_grey else pixels).save(
        file,
        "JPEG",
        quality=max(quality, 1),
        progressive=progressive,
        optimize=optimize,
        subsampling="4:2:0" if subsample and not is_grey else "4:4:4",
    )
    written = file.getvalue()
    stated = struct.pack(">BHH2x", 1 if per_inch else 2, *(each & 0xFFFF for each in density))
    if xmp:
        packet = b"http://ns.adobe.com/xap/1.0/\0" + xmp
        if len(packet) > 0xFFFD:
            raise ValueError(f"xmp_metadata has {len(xmp)} bytes, and a JPEG holds about 65,500")
        stated += struct.pack(">2sH", b"\xff\xe1", len(packet) + 2) + packet
    # The JFIF segment comes first, and ends with the density.
    return written[:13] + stated + written[20:]
