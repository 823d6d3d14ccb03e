"""Random changes to images. Each has a stateless twin, which takes a seed of two integers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from thinflow import api as tf
from thinflow.api.image import _colors as colors
from thinflow.api.image._geometry import as_images, require
from thinflow.core.convert import convert_to_tensor
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.random import seeds

Uniform = Callable[..., Any]


def _stateful(seed: Any) -> Uniform:
    return functools.partial(tf.random.uniform, seed=seed)


def _stateless(seed: Sequence[int]) -> Uniform:
    return functools.partial(tf.random.stateless_uniform, seed=seed)


def _around_zero(uniform: Uniform, max_delta: Any, most: float = float("inf")) -> Tensor:
    if not tf.is_tensor(max_delta) and not 0 <= max_delta <= most:
        raise ValueError(f"max_delta must be from 0 to {most}, but is {max_delta}.")
    return uniform([], minval=-max_delta, maxval=max_delta)


def _factor(uniform: Uniform, lower: float, upper: float) -> Tensor:
    require((lower >= 0) & (lower < upper), "lower must be non-negative, and upper above it.")
    return uniform([], minval=lower, maxval=upper)


def _quality(uniform: Uniform, lowest: int, highest: int) -> Any:
    if not 0 <= lowest < highest <= 100:
        raise ValueError(f"The JPEG qualities must rise within 0 to 100: {lowest}, {highest}.")
    return uniform([], minval=lowest, maxval=highest, dtype="int32")


def _flip(uniform: Uniform, image: TensorLike, axis: int) -> Tensor:
    image = as_images(image)
    # TensorFlow flips one image for a low number, but those of a batch for high ones.
    if image.shape.rank == 3:
        flipped = uniform([]) < 0.5
    else:
        flipped = tf.reshape(uniform(tf.shape(image)[:1]) > 0.5, [-1, 1, 1, 1])
    result = tf.where(flipped, tf.reverse(image, [axis]), image)
    result.set_shape(image.shape)
    return result


def _crop(uniform: Uniform, value: TensorLike, size: TensorLike, name: str | None) -> Tensor:
    value, size = convert_to_tensor(value), convert_to_tensor(size, "int32")
    shape = tf.shape(value)
    tf.debugging.Assert(
        tf.reduce_all(shape >= size), ["Need value.shape >= size, got", shape, size]
    )
    offsets = uniform(tf.shape(shape), maxval=size.dtype.max, dtype=size.dtype) % (shape - size + 1)
    return tf.slice(value, offsets, size, name=name)


@overloadable(Role.UNARY)
def random_brightness(image: TensorLike, max_delta: TensorLike, seed: Any = None) -> Tensor:
    """`adjust_brightness` by up to `max_delta` either way."""
    return colors.adjust_brightness(image, _around_zero(_stateful(seed), max_delta))


@overloadable(Role.UNARY)
def stateless_random_brightness(image: Any, max_delta: Any, seed: Any) -> Any:
    """`random_brightness` as `seed` decides it."""
    return colors.adjust_brightness(image, _around_zero(_stateless(seed), max_delta))


def random_contrast(image: Any, lower: Any, upper: Any, seed: Any = None) -> Any:
    """`adjust_contrast` by a factor between `lower` and `upper`."""
    return colors.adjust_contrast(image, _factor(_stateful(seed), lower, upper))


def stateless_random_contrast(image: TensorLike, lower: Any, upper: Any, seed: Any) -> Tensor:
    """`random_contrast` as `seed` decides it."""
    return colors.adjust_contrast(image, _factor(_stateless(seed), lower, upper))


def random_hue(image: Any, max_delta: Any, seed: Any = None) -> Any:
    """`adjust_hue` by up to `max_delta`, at most 0.5, either way."""
    return colors.adjust_hue(image, _around_zero(_stateful(seed), max_delta, 0.5))


def stateless_random_hue(image: TensorLike, max_delta: Any, seed: Any) -> Tensor:
    """`random_hue` as `seed` decides it."""
    return colors.adjust_hue(image, _around_zero(_stateless(seed), max_delta, 0.5))


def random_saturation(image: TensorLike, lower: Any, upper: Any, seed: Any = None) -> Tensor:
    """`adjust_saturation` by a factor between `lower` and `upper`."""
    return colors.adjust_saturation(image, _factor(_stateful(seed), lower, upper))


def stateless_random_saturation(image: Any, lower: Any, upper: Any, seed: Any = None) -> Any:
    """`random_saturation` as `seed` decides it."""
    return colors.adjust_saturation(image, _factor(_stateless(seed), lower, upper))


def random_jpeg_quality(
    image: Any, min_jpeg_quality: int, max_jpeg_quality: int, seed: Any = None
) -> Any:
    """`adjust_jpeg_quality` to a quality between the two."""
    quality = _quality(_stateful(seed), min_jpeg_quality, max_jpeg_quality)
    return colors.adjust_jpeg_quality(image, quality)


def stateless_random_jpeg_quality(
    image: Any, min_jpeg_quality: int, max_jpeg_quality: int, seed: Any
) -> Any:
    """`random_jpeg_quality` as `seed` decides it."""
    quality = _quality(_stateless(seed), min_jpeg_quality, max_jpeg_quality)
    return colors.adjust_jpeg_quality(image, quality)


def random_flip_left_right(image: TensorLike, seed: Any = None) -> Tensor:
    """Mirrors each image along its width, half of the time."""
    return _flip(_stateful(seed), image, -2)


def stateless_random_flip_left_right(image: TensorLike, seed: Any) -> Tensor:
    """`random_flip_left_right` as `seed` decides it."""
    return _flip(_stateless(seed), image, -2)


def random_flip_up_down(image: TensorLike, seed: Any = None) -> Tensor:
    """Mirrors each image along its height, half of the time."""
    return _flip(_stateful(seed), image, -3)


def stateless_random_flip_up_down(image: Any, seed: Any) -> Any:
    """`random_flip_up_down` as `seed` decides it."""
    return _flip(_stateless(seed), image, -3)


def random_crop(
    value: TensorLike, size: TensorLike, seed: Any = None, name: str | None = None
) -> Tensor:
    """A block of shape `size` from anywhere in `value`."""
    return _crop(_stateful(seed), value, size, name)


def stateless_random_crop(
    value: TensorLike, size: Any, seed: Any, name: str | None = None
) -> Tensor:
    """`random_crop` as `seed` decides it."""
    return _crop(_stateless(seed), value, size, name)


def sample_distorted_bounding_box(
    image_size: TensorLike,
    bounding_boxes: Any,
    seed: int = 0,
    min_object_covered: TensorLike = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """A random crop that holds enough of some box: a begin and size for `tf.slice`, and its box."""
    given = dict(locals())
    given["seed"], given["seed2"] = seeds.get_seed(seed) if seed else (0, 0)
    return raw.SampleDistortedBoundingBoxV2(**given)


def stateless_sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: Any,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> Any:
    """`sample_distorted_bounding_box` as `seed` decides it."""
    return raw.StatelessSampleDistortedBoundingBox(**locals())
