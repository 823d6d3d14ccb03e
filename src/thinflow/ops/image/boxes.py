"""Ops on bounding boxes: random crops, drawing and glimpses."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from thinflow.compiler.native import Ints, native
from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS, INTEGERS
from thinflow.core.registry import define_op, op
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape, InferredShapes
from thinflow.ops.common.sizes import require_sizes, vector
from thinflow.ops.random import seeds
from thinflow.ops.random.philox import Philox
from thinflow.ops.random.sampling import Draws


def _random_rectangle(
    draws: Draws, height: int, width: int, ratios: Sequence[Array], areas: Sequence[Array]
) -> tuple[int, int, int, int] | None:
    """One try at the top, left, bottom and right of a crop; `None` if it does not fit."""
    (narrowest, widest), (least, most) = ratios, areas
    ratio = draws.single() * (widest - narrowest) + narrowest
    shortest, tallest = (round(np.sqrt(area / ratio)) for area in (least, most))
    if round(tallest * ratio) > width:
        tallest = int((width + 0.5 - 1e-7) / float(ratio))
        tallest -= round(tallest * ratio) > width
    tallest = min(tallest, height)
    rows = shortest + draws.below(tallest - shortest + 1) if shortest < tallest else tallest
    rows += int(rows * round(rows * ratio) < least)
    rows -= int(rows * round(rows * ratio) > most)
    columns = round(rows * ratio)
    if not (least <= rows * columns <= most and 0 < rows <= height and 0 < columns <= width):
        return None
    top, left = (draws.below(room) if room else 0 for room in (height - rows, width - columns))
    return top, left, top + rows, left + columns


def _covers(crop: Sequence[int], box: Sequence[int], share: Array) -> bool:
    rows, columns = (min(crop[n + 2], box[n + 2]) - max(crop[n], box[n]) for n in (0, 1))
    area = (box[2] - box[0]) * (box[3] - box[1])
    return area >= 1 and bool(np.float32(max(rows, 0) * max(columns, 0) / area) >= share)


def _distorted_box(
    size: Array, boxes: Array, covered: Array, stream: Philox, attrs: Mapping[str, Any]
) -> tuple[Array, Array, Array]:
    height, width = size[:2].tolist()
    if not 0 < min(attrs["area_range"]) <= max(attrs["area_range"]) <= 1:
        raise ValueError(f"area_range must lie within (0, 1], but is {attrs['area_range']}")
    if min(*attrs["aspect_ratio_range"], attrs["max_attempts"]) <= 0 or covered < 0:
        raise ValueError("aspect_ratio_range, max_attempts and min_object_covered must be positive")
    if ((boxes < 0) | (boxes > 1)).any():
        raise ValueError("All bounding box coordinates must be in [0.0, 1.0]")
    if not boxes.size and not attrs["use_image_if_no_bounding_boxes"]:
        raise ValueError("There are no bounding boxes; set use_image_if_no_bounding_boxes=True")
    whole, scale = (0, 0, height, width), np.array([height, width] * 2, np.float32)
    objects = (boxes.reshape(-1, 4) * scale).astype(int).tolist() or [whole]
    ratios = tuple(np.array(attrs["aspect_ratio_range"], np.float32))
    areas = tuple(np.array(attrs["area_range"], np.float32) * scale[1] * scale[0])
    draws, chosen = Draws(stream), whole
    for _ in range(attrs["max_attempts"]):
        crop = _random_rectangle(draws, height, width, ratios, areas)
        if crop is not None and any(_covers(crop, box, covered[()]) for box in objects):
            chosen = crop
            break
    top, left, bottom, right = chosen
    begin, extent = np.array([[top, left, 0], [bottom - top, right - left, -1]]).astype(size.dtype)
    return begin, extent, (np.array(chosen, np.float32) / scale).reshape(1, 1, 4)


def _distortion(
    name: str, inputs: str, attrs: str, kernel: Callable[..., Any], **members: object
) -> None:
    def shape(image_size: Tensor, bounding_boxes: Tensor, *_: Tensor) -> InferredShapes:
        vector(image_size, "image_size", 3)
        bounding_boxes.shape.assert_is_compatible_with([None, None, 4])
        return [3], [3], [1, 1, 4]

    define_op(
        name,
        f"image_size: T, bounding_boxes: float32, min_object_covered: float32{inputs}",
        "begin: T, size: T, bboxes: float32",
        f"{attrs}aspect_ratio_range: list(float) = [0.75, 1.33], area_range: list(float) = "
        "[0.05, 1.0], max_attempts: int = 100, use_image_if_no_bounding_boxes: bool = False",
        {"T": INTEGERS, "Tseed": dtypes.INDICES},
        shape=shape,
        kernel=kernel,
        differentiable=False,
        **members,
    )


_distortion(
    "SampleDistortedBoundingBoxV2",
    "",
    "seed: int = 0, seed2: int = 0, ",
    lambda size, boxes, covered, state, **attrs: _distorted_box(
        size, boxes, covered, seeds.reserve(state, attrs["max_attempts"]), attrs
    ),
    state=seeds.new_state,
)
_distortion(
    "StatelessSampleDistortedBoundingBox",
    ", seed: Tseed",
    "",
    lambda size, boxes, covered, seed, **attrs: _distorted_box(
        size, boxes, covered, Philox.from_stateless_seed(seed), attrs
    ),
)

_PALETTE = (
    (1, 1, 0), (0, 0, 1), (1, 0, 0), (0, 1, 0), (0.5, 0, 0.5),
    (0.5, 0.5, 0), (0.5, 0, 0), (0, 0, 0.5), (0, 1, 1), (1, 0, 1),
)  # fmt: skip


def _drawn_shape(images: Tensor, boxes: Tensor, *_: Tensor) -> InferredShape:
    shape = images.shape.with_rank(4)
    if shape[3] not in (None, 1, 3, 4):
        raise ValueError(f"The images must have 1, 3 or 4 channels, but have shape {shape}")
    boxes.shape.assert_is_compatible_with([shape[0], None, 4])
    return shape


def _draw(images: Array, boxes: Array, colors: Any = ()) -> Array:
    result, (_, height, width, depth) = images.copy(), images.shape
    if not len(colors):
        colors = np.pad(_PALETTE, [(0, 0), (0, 1)], constant_values=1)
    if colors.ndim != 2 or colors.shape[1] < depth:
        raise ValueError(f"colors must be a matrix with {depth} columns, but is {colors.shape}")
    edges = (boxes * np.array([height - 1, width - 1] * 2, np.float32)).astype(np.int64)
    words = f"u{result.itemsize}"
    paints = colors[:, :depth].astype(result.dtype).view(words)
    _draw_outlines(edges, *boxes.shape[:2], height, width, depth, paints, result.view(words))
    return result


@native
def _draw_outlines(
    edges: Ints,
    batch: int,
    count: int,
    height: int,
    width: int,
    depth: int,
    paints: Ints,
    pixels: Ints,
) -> None:
    for box in range(batch * count):
        top, left, bottom, right = (
            edges[4 * box],
            edges[4 * box + 1],
            edges[4 * box + 2],
            edges[4 * box + 3],
        )
        paint, image = paints[box % count * depth % len(paints) :][:depth], box // count * height
        for y in range(max(top, 0), min(bottom, height - 1) + 1):
            x = max(left, 0) if y in (top, bottom) or left >= 0 else right
            while max(left, 0) <= x <= min(right, width - 1):
                for channel, value in enumerate(paint):
                    pixels[((image + y) * width + x) * depth + channel] = value
                x = x + 1 if y in (top, bottom) else max(right, x + 1)


for _name, _colors in (("DrawBoundingBoxes", ""), ("DrawBoundingBoxesV2", ", colors: float32")):
    define_op(
        _name,
        f"images: T, boxes: float32{_colors}",
        "output: T",
        "T: type = float32",
        {"T": FLOATS},
        shape=_drawn_shape,
        kernel=_draw,
        differentiable=False,
    )


def _noise(kind: str, image: Array, shape: Sequence[int]) -> Array:
    if kind == "zero" or not image.size:
        return np.zeros(shape)
    generator, low, high = np.random.default_rng(), image.min(), image.max()
    if kind == "uniform":
        return generator.uniform(low, high, shape)
    return generator.normal(image.mean((0, 1)), image.std((0, 1)), shape).clip(low, high)


@op(
    "ExtractGlimpseV2",
    "input: float32, size: int32, offsets: float32",
    "glimpse: float32",
    "centered: bool = True, normalized: bool = True, uniform_noise: bool = True, "
    "noise: {'uniform', 'gaussian', 'zero'} = 'uniform'",
)
class ExtractGlimpseV2:
    differentiable = False

    def shape(
        input: Tensor, size: Tensor, offsets: Tensor, *, uniform_noise: bool, noise: str
    ) -> InferredShape:
        if uniform_noise and noise != "uniform":
            raise ValueError(f"uniform_noise must be False when noise is {noise!r}")
        batch, _, _, channels = input.shape.with_rank(4)
        sizes = vector(size, "size", 2) or []
        require_sizes(sizes, "size")
        return [offsets.shape.merge_with([batch, 2])[0], *sizes, channels]

    def kernel(
        input: Array, size: Array, offsets: Array, *, centered: bool, normalized: bool, noise: str
    ) -> Array:
        space = np.array(input.shape[1:3])
        if normalized:
            offsets = offsets * space
        if centered:
            offsets = (offsets + space) / 2 - size / 2 if normalized else offsets + space / 2
        result = np.empty((len(input), *size, input.shape[3]), np.float32)
        for glimpse, image, start in zip(result, input, offsets.astype(np.int64), strict=True):
            first, last = start.clip(0, space), (start + size).clip(0, space)
            if math.prod(last - first) < math.prod(size):
                glimpse[...] = _noise(noise, image, glimpse.shape)
            if (last > first).all():
                target = tuple(map(slice, first - start, last - start))
                glimpse[target] = image[tuple(map(slice, first, last))]
        return result
