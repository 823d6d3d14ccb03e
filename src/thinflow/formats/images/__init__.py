"""Image files as arrays `[height, width, channels]`, with a module for each format.

Whatever is wrong with a file is a `ValueError`. The codecs release the GIL.
"""

from __future__ import annotations

import importlib
import struct

import numpy as np

_SIGNATURES = {
    b"\xff\xd8\xff": "jpeg",
    b"\x89PNG\r\n\x1a\n": "png",
    b"GIF8": "gif",
    b"BM": "bmp",
    b"\xff\x0a": "jpeg_xl",
    b"\0\0\0\x0cJXL \r\n\x87\n": "jpeg_xl",
}


def format_of(contents: bytes) -> str:
    """The name of the module that reads a file."""
    for signature, name in _SIGNATURES.items():
        if contents.startswith(signature):
            return name
    if contents[:4] + contents[8:12] == b"RIFFWEBP":
        return "webp"
    if not contents:
        raise ValueError("Input is empty, so it is no image")
    raise ValueError(
        "Unknown image file format. One of JPEG, JPEG XL, PNG, GIF, BMP or WebP is required, "
        f"but the data starts with {contents[:16]!r}"
    )


def decode(name: str, contents: bytes, channels: int, **options: object) -> np.ndarray:
    """The pixels of a file in the format `name`. `channels=0` keeps those that it has."""
    try:
        reader = importlib.import_module(f"{__name__}.{name}")
        return reader.decode(contents, channels, **options)
    except (RuntimeError, OSError, EOFError, SyntaxError, IndexError, struct.error) as error:
        raise ValueError(f"The image data is damaged or incomplete: {error}") from None
