"""JPEG, PNG, GIF, BMP and WebP files as arrays `[height, width, channels]`, through Pillow."""

from __future__ import annotations

import contextlib
import io
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")
_PNG_BIT_DEPTH = 24
_PNG_COLOR_TYPE = 25
_PNG_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
# The weights of red, green and blue in grey, out of 2**15, as libpng has them.
_GREY = np.array([9797, 19234, 3737], np.uint32)


def _pillow() -> Any:
    try:
        from PIL import Image
    except ImportError:
        raise ImportError(
            "Image files need the package pillow. Install it with `pip install pillow`."
        ) from None
    return Image


@contextlib.contextmanager
def opened(contents: bytes) -> Iterator[Any]:
    """The image, not yet decoded. Whatever is wrong with the file becomes a `ValueError`."""
    pillow = _pillow()
    if not contents:
        raise ValueError("Input is empty, so it is no image")
    try:
        with pillow.open(io.BytesIO(contents), formats=_FORMATS) as image:
            yield image
    except pillow.UnidentifiedImageError:
        raise ValueError(
            "Unknown image file format. One of JPEG, PNG, GIF, BMP or WebP is required, "
            f"but the data starts with {contents[:16]!r}"
        ) from None
    except (OSError, SyntaxError, EOFError, pillow.DecompressionBombError) as error:
        raise ValueError(f"The image data is damaged or incomplete: {error}") from None


def _pixels(image: Any, mode: str) -> np.ndarray:
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Grey or colour, with or without alpha, for 1 to 4 channels. 0 keeps what there is."""
    own = pixels.shape[-1]
    if channels in (0, own):
        return pixels
    colors = pixels[..., : 3 if own > 2 else 1]
    if own > 2 >= channels:
        rounding = (1 << 14) * (pixels.dtype == np.uint16)
        colors = (colors @ _GREY + rounding >> 15).astype(pixels.dtype)[..., None]
    elif channels > 2 >= own:
        colors = colors.repeat(3, axis=-1)
    if channels % 2:
        return colors
    opaque = np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max)
    return np.concatenate([colors, opaque if own % 2 else pixels[..., -1:]], axis=-1)


def jpeg_pixels(image: Any, channels: int, ratio: int, smooth: bool, fast: bool) -> np.ndarray:
    """Shrunk by `ratio`. `smooth` interpolates colour, and `fast` asks for a quicker transform."""
    if channels not in (0, 1, 3):
        raise ValueError(f"A JPEG has 1 or 3 channels, not {channels}")
    mode = "L" if channels == 1 or (channels == 0 and image.mode == "L") else "RGB"
    subsampled = mode == "RGB" and len({layer[1:3] for layer in image.layer}) > 1
    image.draft(mode, (max(image.width // ratio, 1), max(image.height // ratio, 1)))
    # Pillow has one switch for both the quicker transform and blocky colour.
    image.decoderconfig = (image.decoderconfig[0], int(not smooth if subsampled else fast))
    return _pixels(image, mode)


def _deep_png(contents: bytes) -> np.ndarray:
    """Pillow keeps one byte of each 16-bit colour sample, so each half is read by itself."""

    def read(layout: str) -> np.ndarray:
        with opened(contents) as image:
            image.tile = [image.tile[0]._replace(args=layout)]
            return np.asarray(image).astype(np.uint16)

    if contents[_PNG_COLOR_TYPE] == _PNG_COLOR_TYPES[2]:
        halves = read("RGBA")
        return halves[..., ::2] << 8 | halves[..., 1::2]
    mode = "RGB" if contents[_PNG_COLOR_TYPE] == _PNG_COLOR_TYPES[3] else "RGBA"
    return read(f"{mode};16B") << 8 | read(f"{mode};16L")


def png_pixels(image: Any, contents: bytes, channels: int) -> np.ndarray:
    """uint16 if the file has 16 bits to a sample, else uint8."""
    if contents[_PNG_BIT_DEPTH] == 16:
        pixels = _pixels(image, "I;16") if image.mode == "I;16" else _deep_png(contents)
        return with_channels(pixels, channels)
    mode = {"1": "L", "P": "RGB"}.get(image.mode, image.mode)
    keyed = "transparency" in image.info and (image.mode == "P" or channels in (2, 4))
    return with_channels(_pixels(image, mode + "A" * keyed), channels)


def frames(image: Any, mode: str, count: int | None = None) -> np.ndarray:
    """The first `count` frames of an animation, or all of them, stacked."""
    found = []
    for number in range(count or getattr(image, "n_frames", 1)):
        image.seek(number)
        pixels = _pixels(image, "RGBA")
        # What a GIF leaves transparent is black.
        found.append(pixels if mode == "RGBA" else pixels[..., :3] * (pixels[..., 3:] > 0))
    return np.stack(found)


def bmp_pixels(image: Any, contents: bytes, channels: int) -> np.ndarray:
    (bits,) = struct.unpack_from("<H", contents, 28)
    if bits == 32 and image.mode == "RGB" and image.tile[0].args[0] == "BGRX":
        # Pillow takes the fourth byte for padding, and TensorFlow for alpha.
        _, stride, direction = image.tile[0].args
        rows = contents[image.tile[0].offset :]
        image = _pillow().frombytes("RGBA", image.size, rows, "raw", "BGRA", stride, direction)
    mode = {"1": "L", "P": "RGB"}.get(image.mode, image.mode)
    return with_channels(_pixels(image, mode), channels)


def encode(pixels: np.ndarray, kind: str, **options: Any) -> bytes:
    """A file of a kind that Pillow writes, from uint8 pixels."""
    file = io.BytesIO()
    _pillow().fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(
        file, kind, **options
    )
    return file.getvalue()


def encode_png(pixels: np.ndarray, compression: int) -> bytes:
    if pixels.dtype == np.uint8:
        return encode(pixels, "PNG", compress_level=compression)
    # Pillow cannot write 16-bit colour.
    height, width, channels = pixels.shape
    rows = np.ascontiguousarray(pixels, ">u2").reshape(height, -1).view(np.uint8)
    chunks = (
        b"IHDR" + struct.pack(">IIBB3x", width, height, 16, _PNG_COLOR_TYPES[channels]),
        b"IDAT" + zlib.compress(np.pad(rows, [(0, 0), (1, 0)]).tobytes(), compression),
        b"IEND",
    )
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
