"""Pixel types, colour spaces and adjustments of colour."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thinflow import api as tf
from thinflow.api.image._geometry import require
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.common.elementwise import vanishing_power


@overloadable(Role.UNARY)
def convert_image_dtype(
    image: TensorLike, dtype: DTypeLike, saturate: bool = False, name: str | None = None
) -> Tensor:
    """Rescales to another dtype. Floats run from 0 to 1, and integers to their largest value."""
    image, dtype = convert_to_tensor(image), dtypes.as_dtype(dtype)
    source, cast = image.dtype, tf.saturate_cast if saturate else tf.cast
    if not dtype.is_floating and not dtype.is_integer:
        raise AttributeError("dtype must be either floating point or integer")
    if source is dtype or (source.is_floating and dtype.is_floating):
        return tf.cast(image, dtype, name=name)
    if dtype.is_floating:
        return raw.Mul(tf.cast(image, dtype), 1 / int(source.max), name=name)
    if source.is_floating:
        return cast(image * (int(dtype.max) + 0.5), dtype, name=name)
    levels, wanted = int(source.max) + 1, int(dtype.max) + 1
    if levels > wanted:
        return cast(image // (levels // wanted), dtype, name=name)
    return raw.Mul(cast(image, dtype), wanted // levels, name=name)


def _as_floats(image: TensorLike, change: Callable[[Any], Any]) -> Tensor:
    """Changes an image in floating point, and gives it its dtype back."""
    image = convert_to_tensor(image)
    if image.dtype in (dtypes.float16, dtypes.float32):
        return change(image)
    return convert_image_dtype(change(convert_image_dtype(image, "float32")), image.dtype, True)


@overloadable(Role.UNARY)
def adjust_brightness(image: TensorLike, delta: TensorLike) -> Tensor:
    """Adds `delta`, on the scale from 0 to 1."""
    return _as_floats(image, lambda x: x + tf.cast(delta, x.dtype))


def adjust_contrast(images: TensorLike, contrast_factor: TensorLike) -> Tensor:
    """Scales the distance of each pixel from the mean of its image's channel."""
    return _as_floats(images, lambda x: raw.AdjustContrastv2(x, contrast_factor))


@overloadable(Role.UNARY)
def adjust_gamma(image: TensorLike, gamma: Any = 1, gain: TensorLike = 1) -> Tensor:
    """gain * image ** gamma, on the scale from 0 to 1."""
    require(gamma >= 0, "Gamma should be a non-negative real number.")
    return _as_floats(image, lambda x: gain * x**gamma)


def adjust_hue(image: TensorLike, delta: Any, name: str | None = None) -> Tensor:
    """Turns the hue of RGB pixels by a fraction of the circle, from -1 to 1."""
    if tf.executing_eagerly() and not -1 <= delta <= 1:
        raise ValueError(f"delta must be in the interval [-1, 1], but is {delta}")
    return _as_floats(image, lambda x: raw.AdjustHue(x, delta, name=name))


def adjust_saturation(
    image: TensorLike, saturation_factor: TensorLike, name: str | None = None
) -> Tensor:
    """Scales the saturation of RGB pixels."""
    return _as_floats(image, lambda x: raw.AdjustSaturation(x, saturation_factor, name=name))


def adjust_jpeg_quality(
    image: TensorLike, jpeg_quality: TensorLike, dct_method: str = "", name: str | None = None
) -> Any:
    """The image as it is after being saved as a JPEG of a quality from 0 to 100."""
    image = convert_to_tensor(image)
    file = raw.EncodeJpegVariableQuality(convert_image_dtype(image, "uint8", True), jpeg_quality)
    decoded = raw.DecodeJpeg(file, channels=image.shape[-1], dct_method=dct_method)
    return convert_image_dtype(decoded, image.dtype, True, name)


def per_image_standardization(image: TensorLike) -> Tensor:
    """Each image as float32 with a mean of 0 and, unless it is flat, a variance of 1."""
    image, axes = tf.cast(image, "float32"), [-3, -2, -1]
    image.shape.with_rank_at_least(3)
    centred = image - tf.reduce_mean(image, axes, keepdims=True)
    deviation = vanishing_power(tf.reduce_mean(tf.square(centred), axes, keepdims=True))
    count = tf.cast(tf.reduce_prod(tf.shape(image)[-3:]), "float32")
    return centred / tf.maximum(deviation, raw.Rsqrt(count))


def _weighted(images: Any, weights: Sequence[float]) -> Tensor:
    if images.shape[-1] not in (3, None):
        raise ValueError(f"The images must have 3 channels, but have shape {images.shape}.")
    red, green, blue = tf.split(images, 3, -1)
    return red * weights[0] + green * weights[1] + blue * weights[2]


def rgb_to_grayscale(images: TensorLike, name: str | None = None) -> Tensor:
    """The luminance, as one channel of the same dtype."""
    images = convert_to_tensor(images)
    grey = _weighted(convert_image_dtype(images, "float32"), (0.2989, 0.5870, 0.1140))
    return convert_image_dtype(grey, images.dtype, name=name)


def grayscale_to_rgb(images: TensorLike, name: str | None = None) -> Tensor:
    """Repeats the one channel three times."""
    images = convert_to_tensor(images)
    if images.shape.with_rank_at_least(2)[-1] not in (1, None):
        raise ValueError(f"Last dimension of a grayscale image should be size 1: {images.shape}.")
    return tf.identity(tf.concat([images] * 3, -1), name)


def rgb_to_hsv(images: TensorLike, name: str | None = None) -> Any:
    """Hue, saturation and value, each from 0 to 1."""
    return raw.RGBToHSV(images, name=name)


def hsv_to_rgb(images: TensorLike, name: str | None = None) -> Any:
    """Undoes `rgb_to_hsv`."""
    return raw.HSVToRGB(images, name=name)


def _linear(source: str, target: str, *rows: tuple[float, ...]) -> Callable[[Any], Any]:
    def convert(images: TensorLike) -> Tensor:
        images = convert_to_tensor(images)
        return tf.concat([_weighted(images, weights) for weights in rows], -1)

    convert.__name__ = convert.__qualname__ = f"{source}_to_{target}"
    convert.__doc__ = f"Floating-point {source.upper()} pixels as {target.upper()}."
    return convert


_LUMA = 0.299, 0.587, 0.114
rgb_to_yiq = _linear(
    "rgb",
    "yiq",
    _LUMA,
    (0.59590059, -0.27455667, -0.32134392),
    (0.2115, -0.52273617, 0.31119955),
)
yiq_to_rgb = _linear(
    "yiq",
    "rgb",
    (1, 0.95598634, 0.6208248),
    (1, -0.27201283, -0.64720424),
    (1, -1.10674021, 1.70423049),
)
rgb_to_yuv = _linear(
    "rgb",
    "yuv",
    _LUMA,
    (-0.14714119, -0.28886916, 0.43601035),
    (0.61497538, -0.51496512, -0.10001026),
)
yuv_to_rgb = _linear(
    "yuv", "rgb", (1, 0, 1.13988303), (1, -0.394642334, -0.58062185), (1, 2.03206185, 0)
)
