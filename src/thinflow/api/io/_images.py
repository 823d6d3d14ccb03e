"""Decoding and encoding image files, for `tf.io` and `tf.image`."""

from __future__ import annotations

from typing import Any

from thinflow import api as tf
from thinflow.core import dtypes
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike


def decode_image(
    contents: TensorLike,
    channels: int | None = None,
    dtype: DTypeLike = dtypes.uint8,
    name: str | None = None,
    expand_animations: bool = True,
) -> Tensor:
    """A file of any image format. A GIF or WebP has an axis of frames, if `expand_animations`."""
    dtype = dtypes.as_dtype(dtype)
    direct = dtype if dtype in (dtypes.uint8, dtypes.float32) else dtypes.uint16
    image = raw.DecodeImage(
        contents, channels=channels, dtype=direct, expand_animations=expand_animations, name=name
    )
    return image if direct is dtype else tf.image.convert_image_dtype(image, dtype)


def decode_jpeg(
    contents: TensorLike,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Tensor:
    """A JPEG file as uint8 `[height, width, channels]`, shrunk by a `ratio` of 1, 2, 4 or 8."""
    return raw.DecodeJpeg(**locals())


def decode_and_crop_jpeg(
    contents: TensorLike,
    crop_window: TensorLike,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Tensor:
    """The part `[top, left, height, width]` of what `decode_jpeg` gives."""
    return raw.DecodeAndCropJpeg(**locals())


def decode_png(
    contents: TensorLike,
    channels: int = 0,
    dtype: DTypeLike = dtypes.uint8,
    name: str | None = None,
) -> Tensor:
    """A PNG file as uint8 or uint16 `[height, width, channels]`."""
    return raw.DecodePng(contents, channels=channels, dtype=dtype, name=name)


def decode_bmp(contents: TensorLike, channels: int = 0, name: str | None = None) -> Tensor:
    """A BMP file as uint8 `[height, width, channels]`."""
    return raw.DecodeBmp(contents, channels=channels, name=name)


def decode_gif(contents: TensorLike, name: str | None = None) -> Tensor:
    """A GIF file as uint8 `[frames, height, width, 3]`."""
    return raw.DecodeGif(contents, name=name)


def decode_webp(
    contents: TensorLike,
    channels: int = 0,
    dtype: DTypeLike = dtypes.uint8,
    name: str | None = None,
) -> Tensor:
    """A WebP file as `[frames, height, width, channels]`."""
    return raw.DecodeWebP(contents, channels=channels, dtype=dtype, name=name)


def decode_jxl(
    contents: TensorLike,
    channels: int = 0,
    dtype: DTypeLike = dtypes.uint8,
    name: str | None = None,
) -> Any:
    """A JPEG XL file as `[height, width, channels]`."""
    return raw.DecodeJxl(contents, channels=channels, dtype=dtype, name=name)


def encode_jpeg(
    image: TensorLike,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
    name: str | None = None,
) -> Tensor:
    """The JPEG file for a uint8 image of 1 or 3 channels."""
    return raw.EncodeJpeg(**locals())


def encode_png(image: TensorLike, compression: int = -1, name: str | None = None) -> Tensor:
    """The PNG file for each uint8 or uint16 image of 1 to 4 channels."""
    return raw.EncodePng(image, compression=compression, name=name)


def extract_jpeg_shape(
    contents: TensorLike, output_type: DTypeLike = dtypes.int32, name: str | None = None
) -> Tensor:
    """The height, width and channels of a JPEG file, from its header alone."""
    return raw.ExtractJpegShape(contents, output_type=output_type, name=name)


def is_jpeg(contents: TensorLike, name: str | None = None) -> Tensor:
    """Whether the data starts as a JPEG file does."""
    return raw.Equal(raw.Substr(contents, 0, 3), b"\xff\xd8\xff", name=name)
