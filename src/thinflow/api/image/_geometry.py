"""Flipping, cropping, padding and resizing one image or a batch of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from thinflow import api as tf
from thinflow.core.convert import convert_to_tensor
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, TensorLike
from thinflow.ops.functions.array import dims


class ResizeMethod:
    """The values of `method` in `resize`."""

    BILINEAR = "bilinear"
    NEAREST_NEIGHBOR = "nearest"
    BICUBIC = "bicubic"
    AREA = "area"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    GAUSSIAN = "gaussian"
    MITCHELLCUBIC = "mitchellcubic"


def as_images(image: TensorLike) -> Any:
    """A tensor of rank 3 or 4. One of unknown rank is taken for a single image."""
    image = convert_to_tensor(image)
    if image.shape.rank is None:
        return tf.ensure_shape(image, [None] * 3)
    if image.shape.rank not in (3, 4):
        raise ValueError(f"'image' (shape {image.shape}) must have either 3 or 4 dimensions.")
    return image


def require(condition: TensorLike, message: str) -> None:
    """Fails at once for a Python truth value, and when it runs for a tensor."""
    if tf.is_tensor(condition):
        tf.debugging.Assert(condition, [message])
    elif not condition:
        raise ValueError(message)


def _space(image: Tensor) -> list[Any]:
    return dims(image)[-3:-1]


def _at_least(size: Any, least: int) -> Any:
    return tf.maximum(size, least) if tf.is_tensor(size) else max(size, least)


def flip_left_right(image: TensorLike) -> Tensor:
    """Mirrors each image along its width."""
    return tf.reverse(as_images(image), [-2])


def flip_up_down(image: TensorLike) -> Tensor:
    """Mirrors each image along its height."""
    return tf.reverse(as_images(image), [-3])


def transpose(image: TensorLike, name: str | None = None) -> Tensor:
    """Exchanges the height and the width."""
    image = as_images(image)
    return raw.Transpose(image, [1, 0, 2] if image.shape.rank == 3 else [0, 2, 1, 3], name=name)


def rot90(image: TensorLike, k: Any = 1, name: str | None = None) -> Tensor:
    """Turns each image counter-clockwise by `k` quarters."""
    image, known = as_images(image), tf.get_static_value(k)
    turns = [
        lambda: image,
        lambda: transpose(flip_left_right(image)),
        lambda: tf.reverse(image, [-3, -2]),
        lambda: flip_left_right(transpose(image)),
    ]
    turned = tf.switch_case(tf.cast(k, "int32") % 4, turns) if known is None else turns[known % 4]()
    return tf.identity(turned, name)


def _cut(
    image: Any, top: TensorLike, left: TensorLike, height: TensorLike, width: TensorLike
) -> Tensor:
    batch = image.shape.rank - 3
    return tf.slice(image, [0] * batch + [top, left, 0], [-1] * batch + [height, width, -1])


def crop_to_bounding_box(
    image: TensorLike,
    offset_height: Any,
    offset_width: Any,
    target_height: Any,
    target_width: Any,
) -> Tensor:
    """The rectangle of this size whose top left corner is at the offsets."""
    image = as_images(image)
    axes = ("height", offset_height, target_height), ("width", offset_width, target_width)
    for size, (axis, offset, target) in zip(_space(image), axes, strict=True):
        require(offset >= 0, f"offset_{axis} must be >= 0.")
        require(target > 0, f"target_{axis} must be > 0.")
        require(size >= target + offset, f"{axis} must be >= target + offset.")
    return _cut(image, offset_height, offset_width, target_height, target_width)


def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """Places each image at the offsets on zeros of the target size."""
    image, amounts = as_images(image), []
    axes = ("height", offset_height, target_height), ("width", offset_width, target_width)
    for size, (axis, offset, target) in zip(_space(image), axes, strict=True):
        require(offset >= 0, f"offset_{axis} must be >= 0")
        require(target - offset >= size, f"{axis} must be <= target - offset")
        amounts.append([offset, target - offset - size])
    padded = tf.pad(image, [[0, 0]] * (image.shape.rank - 3) + amounts + [[0, 0]])
    return _sized(padded, target_height, target_width)


def _sized(image: Any, *space: Any) -> Tensor:
    """Records what is known of the height and the width."""
    image.set_shape([*image.shape[:-3], *map(tf.get_static_value, space), image.shape[-1]])
    return image


def central_crop(image: TensorLike, central_fraction: Any) -> Tensor:
    """The middle of each image, a fraction of its height and of its width."""
    image, known = as_images(image), tf.get_static_value(central_fraction)
    fraction = central_fraction if known is None else float(known)
    require((fraction > 0) & (fraction <= 1), "central_fraction must be within (0, 1]")

    def margin(size: Any) -> Tensor | int:
        if known is not None and not tf.is_tensor(size):
            return int((size - size * fraction) / 2)
        whole, share = tf.cast(size, "float64"), convert_to_tensor(fraction, dtype_hint="float64")
        return tf.cast((whole - whole * tf.cast(share, "float64")) / 2, "int32")

    height, width = _space(image)
    top, left = margin(height), margin(width)
    return _cut(image, top, left, height - 2 * top, width - 2 * left)


def resize_with_crop_or_pad(image: TensorLike, target_height: Any, target_width: Any) -> Tensor:
    """Brings each image to a size by cropping or padding it evenly on both sides."""
    image, targets = as_images(image), (target_height, target_width)
    require((target_height > 0) & (target_width > 0), "The target height and width must be > 0.")
    extra = [target - size for target, size in zip(targets, _space(image), strict=True)]
    kept = [target - _at_least(more, 0) for target, more in zip(targets, extra, strict=True)]
    cropped = _cut(image, *(_at_least(-more // 2, 0) for more in extra), *kept)
    top, left = (_at_least(more // 2, 0) for more in extra)
    return pad_to_bounding_box(cropped, top, left, *targets)


def _as_floats(values: Any) -> Array | Tensor:
    """float32, in NumPy where that is possible so that static shapes follow."""
    known = tf.get_static_value(convert_to_tensor(values))
    return tf.cast(values, "float32") if known is None else known.astype(np.float32)


def _resized(images: Any, size: Any, method: str, antialias: bool, name: str | None) -> Tensor:
    smooth = {"bilinear": "triangle", "bicubic": "keyscubic"}
    plain = {"bilinear": "Bilinear", "bicubic": "Bicubic", "nearest": "NearestNeighbor"}
    if method == "area":
        return raw.ResizeArea(images, size, name=name)
    if method in plain and not (antialias and method in smooth):
        op = getattr(raw, f"Resize{plain[method]}")
        return op(images, size, half_pixel_centers=True, name=name)
    if method not in (*smooth, "lanczos3", "lanczos5", "gaussian", "mitchellcubic"):
        raise ValueError(
            f"Resize method is not implemented: {method!r}; see tf.image.ResizeMethod."
        )
    scale, kind = _as_floats(size) / _as_floats(_space(images)), smooth.get(method, method)
    return raw.ScaleAndTranslate(
        images, size, scale, [0.0, 0.0], kernel_type=kind, antialias=antialias, name=name
    )


@overloadable(Role.RESIZE)
def resize(
    images: TensorLike,
    size: TensorLike,
    method: str = ResizeMethod.BILINEAR,
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Scales images to `size`, or to fit it. All methods but "nearest" give float32."""
    images = convert_to_tensor(images)
    if images.shape.rank is None:
        raise ValueError(
            "'images' contains no shape. After decode_image, pass expand_animations=False or call "
            "set_shape."
        )
    single = as_images(images).shape.rank == 3
    try:
        size = convert_to_tensor(size, "int32")
    except (TypeError, ValueError):
        raise ValueError(f"'size' must be a 1-D int32 Tensor, but is {size!r}") from None
    if not size.shape.is_compatible_with([2]):
        raise ValueError("'size' must be a 1-D Tensor of 2 elements: new_height, new_width")
    if preserve_aspect_ratio:
        space = _as_floats(_space(images))
        size = tf.cast(tf.round(tf.reduce_min(_as_floats(size) / space) * space), "int32")
    result = _resized(
        raw.ExpandDims(images, 0) if single else images, size, method, antialias, name
    )
    return raw.Squeeze(result, squeeze_dims=[0]) if single else result


def resize_with_pad(
    image: TensorLike,
    target_height: Any,
    target_width: Any,
    method: str = ResizeMethod.BILINEAR,
    antialias: bool = False,
) -> Tensor:
    """Scales each image to fit a size without distortion, and pads it evenly to that size."""
    image = as_images(image)
    require((target_height > 0) & (target_width > 0), "The target height and width must be > 0.")
    space, target = _as_floats(_space(image)), _as_floats([target_height, target_width])
    fitted = space / tf.reduce_max(space / target)
    top, left = tf.unstack(tf.maximum(tf.cast(tf.floor((target - fitted) / 2), "int32"), 0), 2)
    resized = resize(image, tf.cast(fitted, "int32"), method, antialias=antialias)
    return pad_to_bounding_box(resized, top, left, target_height, target_width)


def crop_and_resize(
    image: TensorLike,
    boxes: TensorLike,
    box_indices: TensorLike,
    crop_size: TensorLike,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
) -> Any:
    """Samples each box `[top, left, bottom, right]`, in fractions of its image, at one size."""
    attrs = {"method": method, "extrapolation_value": extrapolation_value}
    return raw.CropAndResize(image, boxes, box_indices, crop_size, name=name, **attrs)


def extract_patches(
    images: TensorLike, sizes: Any, strides: Any, rates: Any, padding: str, name: str | None = None
) -> Any:
    """Every window of the images, flattened into the channels."""
    return raw.ExtractImagePatches(
        images, ksizes=sizes, strides=strides, rates=rates, padding=padding, name=name
    )


def extract_glimpse(
    input: Any,
    size: Any,
    offsets: Any,
    centered: bool = True,
    normalized: bool = True,
    noise: str = "uniform",
    name: str | None = None,
) -> Any:
    """One window from each image. What lies outside is noise: "uniform", "gaussian" or "zero"."""
    return raw.ExtractGlimpseV2(**locals(), uniform_noise=False)
