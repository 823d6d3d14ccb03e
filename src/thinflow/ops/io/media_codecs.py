"""Ops that decode and encode image files and WAV audio."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.registry import define_op, op
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, ArrayLike, InferredShape, InferredShapes
from thinflow.formats import images, wav
from thinflow.formats.images import jpeg, png
from thinflow.ops.common.sizes import scalar, vector

_DEPTHS = frozenset({dtypes.uint8, dtypes.uint16})
_FULL_SCALE = 1 << 15


def _as_depth(pixels: Array, dtype: dtypes.DType, is_png: bool) -> Array:
    """TensorFlow widens a PNG's bytes by repeating them, and those of others by shifting them."""
    if pixels.dtype == dtype.numpy:
        return pixels
    if dtype is dtypes.uint8:
        return (pixels >> 8).astype(np.uint8)
    if pixels.dtype == np.uint8 and (is_png or dtype is dtypes.uint16):
        pixels = np.multiply(pixels, 256 + is_png, dtype=np.uint16)
    if dtype is dtypes.uint16:
        return pixels
    return np.multiply(pixels, 1 / np.iinfo(pixels.dtype).max, dtype=np.float32)


def _decode(
    contents: bytes, animated: bool, attrs: Mapping[str, Any], rows: int | None = None
) -> Array:
    """Any format, whichever op asks. With `animated`, a GIF or WebP has an axis of frames."""
    kind, dtype = images.format_of(contents), attrs.get("dtype", dtypes.uint8)
    options: dict[str, object] = {}
    if kind == "jpeg" and "ratio" in attrs:
        options = {
            "ratio": attrs["ratio"],
            "smooth": attrs["fancy_upscaling"],
            "exact": attrs["dct_method"] == "INTEGER_ACCURATE",
            "may_be_cut": attrs["try_recover_truncated"],
            "rows": rows,
        }
    elif kind == "png":
        options = {"bits": 8 if dtype is dtypes.uint8 else 16}
    elif kind in ("gif", "webp"):
        options = {"animated": animated}
    pixels = images.decode(kind, contents, attrs.get("channels", 0), **options)
    return _as_depth(pixels if animated or pixels.ndim == 3 else pixels[0], dtype, kind == "png")


def _image_shape(contents: Tensor, attrs: Mapping[str, Any]) -> list[Any]:
    scalar(contents, "contents")
    if attrs.get("channels", 0) not in range(5):
        raise ValueError(f"channels must be from 0 to 4, but is {attrs['channels']}")
    if attrs.get("ratio", 1) not in (1, 2, 4, 8):
        raise ValueError(f"ratio must be 1, 2, 4 or 8, but is {attrs['ratio']}")
    return [None, None, attrs.get("channels") or None]


def _decoder(name: str, output: str, attrs: str, animated: bool = False) -> None:
    def shape(contents: Tensor, **attrs: object) -> InferredShape:
        still = _image_shape(contents, attrs if name != "Gif" else {"channels": 3})
        return [None, *still] if animated else still

    def kernel(contents: Any, **attrs: Any) -> Array:
        pixels = _decode(contents[()], True, attrs | {"channels": 3} if name == "Gif" else attrs)
        if pixels.ndim == 3:
            return pixels[None] if animated else pixels
        if not animated and len(pixels) > 1:
            raise ValueError(f"The image has {len(pixels)} frames. Use decode_gif or decode_image")
        return pixels if animated else pixels[0]

    define_op(
        f"Decode{name}",
        "contents: string",
        f"image: {output}",
        attrs,
        {"dtype": _DEPTHS},
        shape=shape,
        kernel=kernel,
        differentiable=False,
    )


_JPEG_OPTIONS = (
    "channels: int = 0, ratio: int = 1, fancy_upscaling: bool = True, "
    "try_recover_truncated: bool = False, acceptable_fraction: float = 1, "
    "dct_method: {'', 'INTEGER_FAST', 'INTEGER_ACCURATE'} = ''"
)
_DEPTH_OPTIONS = "channels: int = 0, dtype: type = uint8"
_decoder("Jpeg", "uint8", _JPEG_OPTIONS)
_decoder("Png", "dtype", _DEPTH_OPTIONS)
_decoder("Bmp", "uint8", "channels: int = 0")
_decoder("Gif", "uint8", "", animated=True)
_decoder("Jxl", "dtype", _DEPTH_OPTIONS)
_decoder("WebP", "dtype", _DEPTH_OPTIONS, animated=True)


@op(
    "DecodeImage",
    "contents: string",
    "image: dtype",
    f"{_DEPTH_OPTIONS}, expand_animations: bool = True",
    dtype=_DEPTHS | {dtypes.float32},
)
class DecodeImage:
    differentiable = False

    def shape(contents: Tensor, **attrs: object) -> InferredShape:
        still = _image_shape(contents, attrs)
        return None if attrs["expand_animations"] else still

    def kernel(contents: Any, **attrs: Any) -> Array:
        return _decode(contents[()], attrs["expand_animations"], attrs)


@op("DecodeAndCropJpeg", "contents: string, crop_window: int32", "image: uint8", _JPEG_OPTIONS)
class DecodeAndCropJpeg:
    differentiable = False

    def shape(contents: Tensor, crop_window: Tensor, **attrs: object) -> InferredShape:
        window = vector(crop_window, "crop_window", 4) or []
        return [*window[2:], _image_shape(contents, attrs)[2]]

    def kernel(contents: Any, crop_window: Array, **attrs: Any) -> Array:
        top, left, height, width = crop_window.tolist()
        pixels = _decode(contents[()], False, attrs, max(top + height, 1))
        part = pixels[top : top + height, left : left + width]
        if min(top, left) < 0 or not part.size or part.shape[:2] != (height, width):
            raise ValueError(f"The crop window {crop_window} is empty, or not within the image")
        return part


@op(
    "ExtractJpegShape",
    "contents: string",
    "image_shape: output_type",
    "output_type: type = int32",
    output_type=dtypes.INDICES,
)
class ExtractJpegShape:
    differentiable = False

    def shape(contents: Tensor) -> InferredShape:
        scalar(contents, "contents")
        return [3]

    def kernel(contents: Any, *, output_type: DType) -> Array:
        if (kind := images.format_of(contents[()])) != "jpeg":
            raise ValueError(f"Invalid JPEG data: the file is a {kind.upper()}")
        header = jpeg.read_header(contents[()])
        return np.array([header.height, header.width, header.components], output_type.numpy)


def _encodable(shape: TensorShape, channels: tuple[int, ...]) -> None:
    if shape[-1] not in (None, *channels) or 0 in (shape[-2], shape[-3]):
        raise ValueError(
            f"An image needs pixels, and channels in {channels}, but has shape {shape}"
        )


@op(
    "EncodeJpeg",
    "image: uint8",
    "contents: string",
    "format: {'', 'grayscale', 'rgb'} = '', quality: int = 95, progressive: bool = False, "
    "optimize_size: bool = False, chroma_downsampling: bool = True, "
    "density_unit: {'in', 'cm'} = 'in', x_density: int = 300, y_density: int = 300, "
    "xmp_metadata: string = ''",
)
class EncodeJpeg:
    differentiable = False

    def shape(image: Tensor, *, format: str) -> InferredShape:
        _encodable(image.shape.with_rank(3), {"grayscale": (1,), "rgb": (3,)}.get(format, (1, 3)))
        return []

    def kernel(image: Array, **attrs: Any) -> ArrayLike:
        return jpeg.encode(
            image,
            attrs["quality"],
            attrs["progressive"],
            attrs["optimize_size"],
            attrs["chroma_downsampling"],
            (attrs["x_density"], attrs["y_density"]),
            attrs["density_unit"] == "in",
            attrs["xmp_metadata"].encode("utf-8", "surrogateescape"),
        )


@op("EncodeJpegVariableQuality", "images: uint8, quality: int32", "contents: string")
class EncodeJpegVariableQuality:
    differentiable = False

    def shape(images: Tensor, quality: Tensor) -> InferredShape:
        scalar(quality, "quality")
        return EncodeJpeg.shape(images, format="")

    def kernel(images: Array, quality: Array) -> ArrayLike:
        return jpeg.encode(images, int(quality))


@op(
    "EncodePng", "image: T", "contents: string", "compression: int = -1, T: type = uint8", T=_DEPTHS
)
class EncodePng:
    differentiable = False

    def shape(image: Tensor, *, compression: int) -> InferredShape:
        if not -1 <= compression <= 9:
            raise ValueError(f"compression must be from -1 to 9, but is {compression}")
        _encodable(image.shape.with_rank_at_least(3), (1, 2, 3, 4))
        return image.shape[:-3]

    def kernel(image: Array, *, compression: int) -> Array:
        files = np.empty(image.shape[:-3], object)
        for index in np.ndindex(files.shape):
            files[index] = png.encode(image[index], compression)
        return files


@op(
    "DecodeWav",
    "contents: string",
    "audio: float32, sample_rate: int32",
    "desired_channels: int = -1, desired_samples: int = -1",
)
class DecodeWav:
    differentiable = False

    def shape(contents: Tensor, *, desired_channels: int, desired_samples: int) -> InferredShapes:
        scalar(contents, "contents")
        return [None if size == -1 else size for size in (desired_samples, desired_channels)], []

    def kernel(contents: Any, *, desired_channels: int, desired_samples: int) -> Sequence[Array]:
        audio, rate = wav.decode(contents[()])
        if desired_samples != -1:
            audio = np.pad(
                audio[:desired_samples], [(0, max(desired_samples - len(audio), 0)), (0, 0)]
            )
        if desired_channels != -1:
            audio = audio.take(np.arange(desired_channels), axis=1, mode="clip")
        return audio / np.float32(_FULL_SCALE), np.array(rate, np.int32)


@op("EncodeWav", "audio: float32, sample_rate: int32", "contents: string")
class EncodeWav:
    differentiable = False

    def shape(audio: Tensor, sample_rate: Tensor) -> InferredShape:
        rate, channels = scalar(sample_rate, "sample_rate"), audio.shape.with_rank(2)[1]
        if (rate is not None and rate <= 0) or (
            channels is not None and not 0 < channels < 1 << 15
        ):
            raise ValueError(f"WAV cannot hold {channels} channels at a sample_rate of {rate}")
        return []

    def kernel(audio: Array, sample_rate: Array) -> ArrayLike:
        scaled = audio.astype(np.float64) * _FULL_SCALE
        samples = np.trunc(scaled + np.copysign(0.5, scaled)).clip(-_FULL_SCALE, _FULL_SCALE - 1)
        return wav.encode(samples.astype(np.int16), int(sample_rate))
