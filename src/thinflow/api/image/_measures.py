"""Edges and variation within images, and the likeness of two images."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow import api as tf
from thinflow.api.image._colors import convert_image_dtype
from thinflow.api.image._geometry import as_images
from thinflow.core.convert import convert_to_tensor
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.functions.array import dims

_PIXELS = [-3, -2, -1]
_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)


def _differences(images: Tensor) -> tuple[Any, Any]:
    return images[..., 1:, :, :] - images[..., :-1, :, :], images[..., 1:, :] - images[..., :-1, :]


def image_gradients(image: TensorLike) -> tuple[Any, Any]:
    """The difference from each pixel to the one below, and to the one on its right."""
    image = convert_to_tensor(image)
    if image.shape.rank != 4:
        raise ValueError(f"image_gradients expects [batch, height, width, depth]: {image.shape}.")
    down, across = _differences(image)
    none, one = [0, 0], [0, 1]
    return tf.pad(down, [none, one, none, none]), tf.pad(across, [none, none, one, none])


def total_variation(images: TensorLike, name: str | None = None) -> Tensor:
    """For each image, the sum of the absolute differences between neighbouring pixels."""
    down, across = (tf.reduce_sum(tf.abs(x), _PIXELS) for x in _differences(as_images(images)))
    return tf.add(down, across, name=name)


def _filtered(images: TensorLike, filters: Tensor) -> Tensor:
    """Applies `[height, width, count]` filters to each channel."""
    spread = tf.tile(filters[:, :, None], [1, 1, dims(images)[-1], 1])
    return tf.nn.depthwise_conv2d(images, spread, [1, 1, 1, 1], "VALID")


def sobel_edges(image: TensorLike) -> Tensor:
    """Sobel's vertical and horizontal slopes of a batch, along a new last axis."""
    image, down = convert_to_tensor(image), np.outer([-1, 0, 1], [1, 2, 1])
    padded = tf.pad(image, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
    edges = _filtered(padded, tf.cast(np.stack([down, down.T], -1), image.dtype))
    return tf.reshape(edges, [*dims(image), 2])


def _comparable(first: TensorLike, second: TensorLike, max_val: TensorLike) -> list[Any]:
    """Both images and their largest possible value, as float32."""
    first, second = convert_to_tensor(first), convert_to_tensor(second)
    shapes = [image.shape.with_rank_at_least(3)[-3:] for image in (first, second)]
    shapes[0].assert_is_compatible_with(shapes[1])
    return [
        convert_image_dtype(x, "float32") for x in (first, second, tf.cast(max_val, first.dtype))
    ]


def psnr(a: TensorLike, b: TensorLike, max_val: TensorLike, name: str | None = None) -> Tensor:
    """The peak signal-to-noise ratio of each pair of images, in decibels."""
    a, b, max_val = _comparable(a, b, max_val)
    error = tf.reduce_mean(tf.square(a - b), _PIXELS)
    return tf.multiply(2 * tf.math.log(max_val) - tf.math.log(error), 10 / math.log(10), name=name)


def _flat_batch(images: TensorLike, function: Callable[..., Any]) -> Tensor:
    """Applies a function of one batch to images with any number of batch axes."""
    sizes = dims(images)
    result = function(tf.reshape(images, [-1, *sizes[-3:]]))
    return tf.reshape(result, [*sizes[:-3], *dims(result)[1:]])


def _likeness(
    x: Any, y: Tensor, peak: Tensor, size: int, sigma: float, k1: float, k2: float
) -> tuple[Tensor, Tensor]:
    """Maps of how alike the brightness is, and the contrast and structure."""
    fits = tf.reduce_all(tf.shape(x)[-3:-1] >= size)
    tf.debugging.Assert(fits, ["The images are smaller than filter_size:", tf.shape(x), size])
    offsets = tf.cast(tf.range(size), "float32") - (tf.cast(size, "float32") - 1) / 2
    bell = tf.nn.softmax(-0.5 * tf.square(offsets / sigma))

    def local_mean(images: TensorLike) -> Tensor:
        return _flat_batch(
            images,
            lambda flat: _filtered(_filtered(flat, bell[:, None, None]), bell[None, :, None]),
        )

    mean_x, mean_y, c1, c2 = local_mean(x), local_mean(y), (k1 * peak) ** 2, (k2 * peak) ** 2
    together, apart = 2 * mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    structure = (2 * local_mean(x * y) - together + c2) / (local_mean(x * x + y * y) - apart + c2)
    return (together + c1) / (apart + c1), structure


def ssim(
    img1: TensorLike,
    img2: TensorLike,
    max_val: TensorLike,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    return_index_map: bool = False,
) -> Tensor:
    """The structural similarity of each pair of images, or of each place in them."""
    x, y, peak = _comparable(img1, img2, max_val)
    brightness, structure = _likeness(x, y, peak, filter_size, filter_sigma, k1, k2)
    return tf.reduce_mean(brightness * structure, -1 if return_index_map else _PIXELS)


def ssim_multiscale(
    img1: TensorLike,
    img2: TensorLike,
    max_val: TensorLike,
    power_factors: Any = _SCALE_WEIGHTS,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
) -> Tensor:
    """`ssim` over the images halved again and again, each scale weighted by a power."""
    (x, y, peak), result = _comparable(img1, img2, max_val), 1.0
    for scale, power in enumerate(power_factors, 1):
        brightness, structure = _likeness(x, y, peak, filter_size, filter_sigma, k1, k2)
        likeness = brightness * structure if scale == len(power_factors) else structure
        result *= tf.nn.relu(tf.reduce_mean(likeness, [-3, -2])) ** power
        x, y = (_flat_batch(z, lambda flat: tf.nn.avg_pool2d(flat, 2, 2, "SAME")) for z in (x, y))
    return tf.reduce_mean(result, -1)
