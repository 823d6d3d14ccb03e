"""`tf.compat.v1.image`. Its resizing puts pixels at the corners of their cells, not the centres."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import thinflow.api as tf
from thinflow.api._publishing import publish
from thinflow.api.compat.v1._inheriting import either, inherit
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike

_RENAMED = {
    "resize_image_with_crop_or_pad": "image.resize_with_crop_or_pad",
    "transpose_image": "image.transpose",
}

__getattr__, __dir__ = inherit(__name__, "thinflow.api.image", renamed=_RENAMED)


class ResizeMethod:
    """The ways to compute the new pixels."""

    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


def _resizer(op: str) -> Callable[..., Tensor]:
    def resize(
        images: TensorLike,
        size: TensorLike,
        align_corners: bool = False,
        name: str | None = None,
        half_pixel_centers: bool = False,
    ) -> Tensor:
        """A batch of images at another size."""
        centers = {"half_pixel_centers": True} if half_pixel_centers else {}
        return getattr(raw, op)(images, size, align_corners=align_corners, name=name, **centers)

    return resize


_KINDS = "Bilinear", "NearestNeighbor", "Bicubic", "Area"
_RESIZERS = [_resizer(f"Resize{kind}") for kind in _KINDS]
_METHODS = dict(enumerate(_RESIZERS)) | dict(
    zip(("bilinear", "nearest", "bicubic", "area"), _RESIZERS, strict=True)
)
resize_bilinear, resize_nearest_neighbor, resize_bicubic, resize_area = _RESIZERS


def _height_and_width(images: Tensor) -> Tensor:
    if images.shape.rank not in (3, 4):
        raise ValueError(f"images must have 3 or 4 dimensions, but their shape is {images.shape}.")
    known = images.shape[-3:-1]
    return tf.constant(known.as_list()) if known.is_fully_defined() else tf.shape(images)[-3:-1]


def resize(
    images: TensorLike,
    size: TensorLike,
    method: int | str = ResizeMethod.BILINEAR,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: str | None = None,
) -> Tensor:
    """An image, or a batch of them, at another size. One that has that size is left as it is."""
    if method not in _METHODS:
        raise ValueError(f"There is no resize method {method!r}.")
    with tf.name_scope(name or "resize"):
        images = tf.convert_to_tensor(images)
        old, size = _height_and_width(images), tf.convert_to_tensor(size, tf.int32)
        if preserve_aspect_ratio:
            sides = tf.cast(old, tf.float32)
            factor = tf.reduce_min(tf.cast(size, tf.float32) / sides)
            size = tf.cast(tf.round(factor * sides), tf.int32)
        wanted = tf.get_static_value(size)
        if wanted is not None and wanted.tolist() == images.shape[-3:-1].as_list():
            return images
        if images.shape.rank == 4:
            return _METHODS[method](images, size, align_corners)
        return tf.squeeze(_METHODS[method](tf.expand_dims(images, 0), size, align_corners), [0])


resize_images = resize


def resize_image_with_pad(
    image: TensorLike,
    target_height: TensorLike,
    target_width: TensorLike,
    method: int | str = ResizeMethod.BILINEAR,
    align_corners: bool = False,
) -> Tensor:
    """The image as large as fits the target without distortion, centred among zeros."""
    with tf.name_scope("resize_image_with_pad"):
        image = tf.convert_to_tensor(image)
        old = tf.cast(_height_and_width(image), tf.float32)
        target = tf.cast([target_height, target_width], tf.float32)
        exact = old / tf.reduce_max(old / target)
        top, left = tf.unstack(tf.maximum(tf.cast(tf.floor((target - exact) / 2), tf.int32), 0))
        resized = resize(image, tf.cast(tf.floor(exact), tf.int32), method, align_corners)
        return tf.image.pad_to_bounding_box(resized, top, left, target_height, target_width)


def crop_and_resize(
    image: TensorLike,
    boxes: TensorLike,
    box_ind: TensorLike | None = None,
    crop_size: TensorLike | None = None,
    method: str = "bilinear",
    extrapolation_value: float = 0,
    name: str | None = None,
    box_indices: TensorLike | None = None,
) -> Tensor:
    """Boxes of some images, each resized to `crop_size`."""
    owners = either(box_indices=box_indices, box_ind=box_ind)
    options = method, extrapolation_value, name
    return tf.image.crop_and_resize(image, boxes, owners, crop_size, *options)


def draw_bounding_boxes(
    images: TensorLike, boxes: TensorLike, name: str | None = None, colors: TensorLike | None = None
) -> Tensor:
    """The images with the outlines of boxes drawn on them."""
    if colors is None:
        return raw.DrawBoundingBoxes(images, boxes, name=name)
    return tf.image.draw_bounding_boxes(images, boxes, colors, name)


def extract_glimpse(
    input: TensorLike,
    size: TensorLike,
    offsets: TensorLike,
    centered: bool = True,
    normalized: bool = True,
    uniform_noise: bool = True,
    name: str | None = None,
) -> Tensor:
    """A window of each image, with noise where it reaches outside."""
    options = {"centered": centered, "normalized": normalized, "uniform_noise": uniform_noise}
    return raw.ExtractGlimpse(input, size, offsets, name=name, **options)


def extract_image_patches(
    images: TensorLike,
    ksizes: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    rates: Sequence[int] | None = None,
    padding: str | None = None,
    name: str | None = None,
    sizes: Sequence[int] | None = None,
) -> Tensor:
    """Each window of the images, flattened into the last axis."""
    sizes = either(sizes=sizes, ksizes=ksizes)
    return tf.image.extract_patches(images, sizes, strides, rates, padding, name)


def sample_distorted_bounding_box(
    image_size: TensorLike,
    bounding_boxes: TensorLike,
    seed: int | None = None,
    seed2: int | None = None,
    min_object_covered: TensorLike = 0.1,
    aspect_ratio_range: Sequence[float] | None = None,
    area_range: Sequence[float] | None = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The start, the size and the box of a random crop that covers enough of some object."""
    return tf.raw_ops.SampleDistortedBoundingBoxV2(
        image_size=image_size,
        bounding_boxes=bounding_boxes,
        min_object_covered=min_object_covered,
        seed=seed,
        seed2=seed2,
        aspect_ratio_range=aspect_ratio_range,
        area_range=area_range,
        max_attempts=max_attempts,
        use_image_if_no_bounding_boxes=use_image_if_no_bounding_boxes,
        name=name,
    )


publish(globals())
