"""`tf.compat.v1.image`. Its resizing puts pixels at the corners of their cells, not the centres."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thinflow.api.compat.v1._adapting import namespace
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw

_NAMES = {
    "crop_and_resize": "image. image boxes box_ind>box_indices crop_size method "
    "extrapolation_value name box_indices",
    "resize_image_with_crop_or_pad": "image.resize_with_crop_or_pad",
}

__getattr__, __dir__ = namespace(__name__, "image", _NAMES)


class ResizeMethod:
    """The ways to compute the new pixels."""

    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


def _resizer(op: str) -> Callable[..., Any]:
    def resize(
        images: Any,
        size: Any,
        align_corners: bool = False,
        name: str | None = None,
        half_pixel_centers: bool = False,
    ) -> Any:
        """A batch of images at another size."""
        centers = {"half_pixel_centers": True} if half_pixel_centers else {}
        return getattr(raw, op)(images, size, align_corners=align_corners, name=name, **centers)

    return resize


_KINDS = "Bilinear", "NearestNeighbor", "Bicubic", "Area"
_RESIZERS = [_resizer(f"Resize{kind}") for kind in _KINDS]
resize_bilinear, resize_nearest_neighbor, resize_bicubic, resize_area = _RESIZERS


def resize(
    images: Any,
    size: Any,
    method: Any = ResizeMethod.BILINEAR,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: str | None = None,
) -> Any:
    """An image, or a batch of them, at another size."""
    if preserve_aspect_ratio:
        raise NotImplementedError("Only tf.image.resize supports preserve_aspect_ratio.")
    names = "bilinear", "nearest", "bicubic", "area"
    resizer = _RESIZERS[names.index(method) if isinstance(method, str) else method]
    images = convert_to_tensor(images)
    if images.shape.rank == 3:
        return resizer(images[None], size, align_corners, name)[0]
    return resizer(images, size, align_corners, name)


resize_images = resize
