"""What all image formats share: the limit on size, the codecs, and changing channels."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType

import numpy as np

MOST_PIXELS = 1 << 30
# The weights of red, green and blue in grey, out of 2**15, as libpng has them.
_GREY = (9797, 19234, 3737)
_PIXELS_IN_CACHE = 1 << 15


@functools.cache
def library(name: str) -> ModuleType:
    """A module of the extra `image`."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"Image files need thinflow's extra `image` ({error}). Install its packages with "
            "`pip install imagecodecs pillow simplejpeg`."
        ) from None


def check_size(height: int, width: int, frames: int = 1) -> None:
    """Refuses a size that a header states, before any memory is taken for it."""
    if min(height, width, frames) <= 0:
        raise ValueError(f"The image has no pixels: its size is {width} x {height}")
    if height * width * frames > MOST_PIXELS:
        raise ValueError(
            f"The image has {frames} frame(s) of {width} x {height} pixels, which is more than "
            f"the limit of {MOST_PIXELS:,} pixels"
        )


def grey(pixels: np.ndarray, rounded: bool, levels: np.ndarray | None = None) -> np.ndarray:
    """The weighted sum of the first three channels, each looked up in `levels` if it is given."""
    flat = pixels.reshape(-1, pixels.shape[-1])
    result = np.empty(len(flat), pixels.dtype)
    for start in range(0, len(flat), _PIXELS_IN_CACHE):
        part = flat[start : start + _PIXELS_IN_CACHE]
        total = np.full(len(part), rounded << 14, np.uint32)
        for channel, weight in enumerate(_GREY):
            values = part[:, channel] if levels is None else levels.take(part[:, channel])
            total += np.multiply(values, weight, dtype=np.uint32)
        result[start : start + _PIXELS_IN_CACHE] = total >> 15
    return result.reshape(pixels.shape[:-1])


def interleaved(planes: list[np.ndarray | int]) -> np.ndarray:
    """Joins channels. A copy for each is several times as fast as one over the short last axis."""
    first = np.asarray(planes[0])
    result = np.empty((*first.shape, len(planes)), first.dtype)
    for channel, plane in enumerate(planes):
        result[..., channel] = plane
    return result


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Grey or colour, with or without alpha, for 1 to 4 channels. 0 keeps what there is."""
    own = pixels.shape[-1]
    if channels in (0, own):
        return pixels
    planes: list[np.ndarray | int]
    if channels > 2:
        planes = [pixels[..., channel if own > 2 else 0] for channel in range(3)]
    else:
        planes = [grey(pixels, pixels.dtype == np.uint16) if own > 2 else pixels[..., 0]]
    if channels % 2 == 0:
        planes.append(np.iinfo(pixels.dtype).max if own % 2 else pixels[..., -1])
    return interleaved(planes)
