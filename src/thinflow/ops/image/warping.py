"""Ops that sample images at positions which are data: boxes and projective transforms."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.core.dtypes import FLOATS, REALS, DType, float32, int64
from thinflow.core.errors import OutOfRangeError
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.shapes import merge_dims
from thinflow.core.tensor import Tensor
from thinflow.core.types import Gradients, InferredShape
from thinflow.ops.common.sizes import vector
from thinflow.ops.functions import array
from thinflow.ops.image.resampling import clamped, number, product, round_away
from thinflow.ops.image.resizing import resized_shape

_METHOD = "method: {'bilinear', 'nearest'} = 'bilinear'"


def _pixel_numbers(shape: Sequence[Dim], which: Value, y: Value, x: Value) -> Any:
    """The place among all of a batch's pixels of row y and column x of the image `which`."""
    rows, columns = (prim.convert(clamped(*pair), int64) for pair in ((y, shape[1]), (x, shape[2])))
    return (prim.convert(which, int64) * shape[1] + rows) * shape[2] + columns


def _pixels(images: Value, which: Value, y: Value, x: Value) -> Value:
    flat = prim.reshape(
        images, [images.shape[0] * images.shape[1] * images.shape[2], images.shape[3]]
    )
    return prim.take(flat, _pixel_numbers(images.shape, which, y, x))


def _within(shape: Sequence[Dim], y: Value, x: Value) -> Value:
    inside = (y >= 0) & (y <= number(shape[1] - 1)) & (x >= 0) & (x <= number(shape[2] - 1))
    return prim.expand_dims(inside, -1)


def _column(table: Value, index: int) -> Value:
    """One parameter of each box or transform, shaped to broadcast over its pixels."""
    return prim.reshape(prim.slice_axis(table, 1, index, 1), [table.shape[0], 1, 1])


def _fraction(position: Value) -> Any:
    return prim.expand_dims(position - prim.floor(position), -1)


class _Crops:
    """Where the pixels of crops lie in images of a shape."""

    def __init__(
        self, shape: Sequence[Dim], boxes: Value, box_ind: Value, size: Sequence[Dim]
    ) -> None:
        message = f"box_index has the value {{}}, outside [0, {shape[0]})"
        prim.check((box_ind >= 0) & (box_ind < shape[0]), message, box_ind, OutOfRangeError)
        self.which = prim.reshape(box_ind, [box_ind.size, 1, 1])
        self.y, self.x = (self._line(boxes, axis, shape[axis + 1], size[axis]) for axis in (0, 1))
        self.inside = _within(shape, self.y, self.x)

    @staticmethod
    def _line(boxes: Value, axis: int, whole: Dim, count: Dim) -> Value:
        start, stop, last = _column(boxes, axis), _column(boxes, axis + 2), number(whole - 1)
        if count == 1:
            return product(0.5 * (start + stop), last)
        places = prim.iota([count, 1] if axis == 0 else [count], 0, float32)
        return product(start, last) + product(places, (stop - start) * last / number(count - 1))

    def corners(self, image: Value) -> list[Any]:
        """The pixels to the top left, top right, bottom left and bottom right."""
        roundings = itertools.product((prim.floor, prim.ceil), repeat=2)
        found = (
            _pixels(image, self.which, down(self.y), across(self.x)) for down, across in roundings
        )
        return [prim.convert(pixels, float32) for pixels in found]


def _box_count(boxes: Tensor, box_ind: Tensor) -> int | None:
    return merge_dims(boxes.shape.merge_with([None, 4])[0], box_ind.shape.with_rank(1)[0])


@op(
    "CropAndResize",
    "image: T, boxes: float32, box_ind: int32, crop_size: int32",
    "crops: float32",
    f"{_METHOD}, extrapolation_value: float = 0",
    T=REALS,
)
class CropAndResize:
    def shape(image: Tensor, boxes: Tensor, box_ind: Tensor, crop_size: Tensor) -> InferredShape:
        return [_box_count(boxes, box_ind), *resized_shape(image, crop_size)[1:]]

    def lower(
        image: Value,
        boxes: Value,
        box_ind: Value,
        size: Value,
        *,
        method: str,
        extrapolation_value: float,
    ) -> Value:
        crops = _Crops(image.shape, boxes, box_ind, prim.ints(size))
        if method == "nearest":
            found = _pixels(image, crops.which, round_away(crops.y), round_away(crops.x))
            values = prim.convert(found, float32)
        else:
            a, b, c, d = crops.corners(image)
            top, bottom = a + (b - a) * _fraction(crops.x), c + (d - c) * _fraction(crops.x)
            values = top + (bottom - top) * _fraction(crops.y)
        return prim.select(crops.inside, values, extrapolation_value)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        image, boxes, which, _ = node.inputs
        of_image = of_boxes = None
        if image.dtype.is_floating and node.needs_gradient(0):
            of_image = raw.CropAndResizeGradImage(
                upstream, boxes, which, array.shape(image), T=image.dtype, method=node.method
            )
        if node.needs_gradient(1):
            of_boxes = raw.CropAndResizeGradBoxes(upstream, image, boxes, which)
        return of_image, of_boxes, None, None


@op(
    "CropAndResizeGradImage",
    "grads: float32, boxes: float32, box_ind: int32, image_size: int32",
    "output: T",
    f"T: type, {_METHOD}",
    T=FLOATS,
)
class CropAndResizeGradImage:
    def shape(grads: Tensor, boxes: Tensor, box_ind: Tensor, image_size: Tensor) -> InferredShape:
        sizes = vector(image_size, "image_size", 4) or []
        grads.shape.assert_is_compatible_with([_box_count(boxes, box_ind), None, None, sizes[3]])
        return sizes

    def lower(
        grads: Value, boxes: Value, box_ind: Value, size: Value, *, T: DType, method: str
    ) -> Value:
        shape = prim.ints(size)
        crops = _Crops(shape, boxes, box_ind, grads.shape[1:3])
        rows, columns = (
            [(round_away(at), 1)]
            if method == "nearest"
            else [(prim.floor(at), 1 - _fraction(at)), (prim.ceil(at), _fraction(at))]
            for at in (crops.y, crops.x)
        )
        sums = prim.full([shape[0] * shape[1] * shape[2], shape[3]], 0, float32)
        for (y, down), (x, across) in itertools.product(rows, columns):
            shares = prim.select(crops.inside, grads * down * across, 0)
            sums = prim.scatter("add", sums, _pixel_numbers(shape, crops.which, y, x), shares)
        return prim.convert(prim.reshape(sums, shape), T)


@op(
    "CropAndResizeGradBoxes",
    "grads: float32, image: T, boxes: float32, box_ind: int32",
    "output: float32",
    "method: {'bilinear'} = 'bilinear'",
    T=REALS,
)
class CropAndResizeGradBoxes:
    def shape(grads: Tensor, image: Tensor, boxes: Tensor, box_ind: Tensor) -> InferredShape:
        count = _box_count(boxes, box_ind)
        grads.shape.assert_is_compatible_with([count, None, None, image.shape.with_rank(4)[3]])
        return [count, 4]

    def lower(grads: Value, image: Value, boxes: Value, box_ind: Value) -> Value:
        crops = _Crops(image.shape, boxes, box_ind, grads.shape[1:3])
        (a, b, c, d), down, across = crops.corners(image), _fraction(crops.y), _fraction(crops.x)
        slopes = (1 - across) * (c - a) + across * (d - b), (1 - down) * (b - a) + down * (d - c)
        starts, stops = [], []
        for axis, slope in enumerate(slopes, 1):
            moved = prim.select(crops.inside, grads * slope, 0) * number(image.shape[axis] - 1)
            count = grads.shape[axis]
            places = prim.iota([count, *[1] * (3 - axis)], 0, float32)
            share = 0.5 if count == 1 else places / number(count - 1)
            starts.append(prim.reduce("sum", moved * (1 - share), [1, 2, 3]))
            stops.append(prim.reduce("sum", moved * share, [1, 2, 3]))
        return prim.stack(starts + stops, 1)


def _folded(at: Value, size: Dim, fill_mode: str) -> Value:
    """Brings positions outside an axis into it."""
    if fill_mode == "CONSTANT":
        return at
    whole = number(size)
    if fill_mode == "REFLECT":
        near = prim.abs(at) - 2 * whole * prim.floor(prim.abs(at) / (2 * whole))
        before = prim.select(near > whole, 2 * whole - near, near - 1)
        at = prim.select(at < 0, before, prim.select(near >= whole, 2 * whole - near - 1, near))
    elif fill_mode == "WRAP" and size > 1:
        # The turns are counted in lengths of one less than the axis, as TensorFlow counts them.
        turns = prim.floor(prim.abs(at) / (whole - 1))
        after = prim.select(at > whole - 1, at - whole * turns, at)
        at = prim.select(at < 0, at + whole * (turns + 1), after)
    return prim.min(prim.max(at, 0), whole - 1)


def _projected_shape(
    images: Tensor, transforms: Tensor, output_shape: Tensor, *fill: Tensor
) -> InferredShape:
    shape, count = resized_shape(images, output_shape), transforms.shape.merge_with([None, 8])[0]
    if count != 1:
        merge_dims(count, shape[0])
    for value in fill:
        value.shape.assert_has_rank(0)
    return shape


def _project(
    images: Value, transforms: Value, size: Value, fill: Value, attrs: Mapping[str, Any]
) -> Value:
    height, width = prim.ints(size)
    rows, columns = prim.iota([height, 1], 0, float32), prim.iota([width], 0, float32)

    def line(first: int) -> Value:
        return product(_column(transforms, first), columns) + product(
            _column(transforms, first + 1), rows
        )

    depth = line(6) + 1
    x, y = (
        _folded((line(first) + _column(transforms, first + 2)) / depth, whole, attrs["fill_mode"])
        for first, whole in ((0, images.shape[2]), (3, images.shape[1]))
    )
    which, fill = prim.iota([images.shape[0], 1, 1], 0), prim.convert(fill, images.dtype)

    def read(y: Value, x: Value) -> Any:
        return prim.select(_within(images.shape, y, x), _pixels(images, which, y, x), fill)

    def blend(at: Value, value_at: Callable[..., Any]) -> Value:
        below = prim.floor(at)
        low, high = (prim.convert(value_at(below + step), float32) for step in (0, 1))
        return prim.expand_dims(below + 1 - at, -1) * low + _fraction(at) * high

    if attrs["interpolation"] == "NEAREST":
        values = read(round_away(y), round_away(x))
    else:
        values = blend(y, lambda row: blend(x, lambda column: read(row, column)))
    at_infinity = prim.expand_dims(prim.eq(depth, 0), -1)
    return prim.select(at_infinity, fill, prim.convert(values, images.dtype))


def _project_back(node: Any, upstream: Tensor) -> Gradients:
    """Applies the inverse transform, which is the approximation that TensorFlow's gradient is."""
    matrices = array.pad(node.transforms, [[0, 0], [0, 1]], constant_values=1)
    inverse = array.reshape(raw.MatrixInverse(array.reshape(matrices, [-1, 3, 3])), [-1, 9])
    inputs = upstream, inverse[:, :8] / inverse[:, 8:], array.shape(node.images)[1:3]
    fill = [array.zeros_like(value) for value in node.inputs[3:]]
    return [node.op_def(*inputs, *fill, **node.attrs)] + [None] * (len(node.inputs) - 1)


_PROJECTION = (
    "interpolation: {'NEAREST', 'BILINEAR'}, "
    "fill_mode: {'CONSTANT', 'REFLECT', 'WRAP', 'NEAREST'} = 'CONSTANT'"
)


@op(
    "ImageProjectiveTransformV3",
    "images: dtype, transforms: float32, output_shape: int32, fill_value: float32",
    "transformed_images: dtype",
    _PROJECTION,
    dtype=REALS,
)
class ImageProjectiveTransformV3:
    shape = _projected_shape
    gradient = _project_back
    compile_from = 1 << 14

    def lower(
        images: Value, transforms: Value, size: Value, fill_value: Value, **attrs: object
    ) -> Value:
        return _project(images, transforms, size, fill_value, attrs)


@op(
    "ImageProjectiveTransformV2",
    "images: dtype, transforms: float32, output_shape: int32",
    "transformed_images: dtype",
    _PROJECTION,
    dtype=REALS,
)
class ImageProjectiveTransformV2:
    shape = _projected_shape
    gradient = _project_back

    def lower(images: Value, transforms: Value, size: Value, **attrs: object) -> Value:
        return _project(images, transforms, size, number(0), attrs)
