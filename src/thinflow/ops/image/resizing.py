"""Ops that resize a batch of images, with their gradient ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim, least
from thinflow.compiler.ir import Value
from thinflow.compiler.prim import control
from thinflow.core.dtypes import FLOATS, REALS, float32
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.common import axes as free
from thinflow.ops.common import compiled
from thinflow.ops.common.sizes import vector
from thinflow.ops.functions import array
from thinflow.ops.image import pixels, resampling
from thinflow.ops.image.resampling import Taps

_COMPILE_FROM_RESULT = 1 << 14
_CORNERS = "align_corners: bool = False"
_CENTRES = f"{_CORNERS}, half_pixel_centers: bool = False"
_FILTER = "kernel_type: string = 'lanczos3', antialias: bool = True"


def resized_shape(images: Tensor, size: Tensor) -> list[Any]:
    batch, *space, channels = images.shape.with_rank(4)
    sizes = vector(size, "size", 2) or []
    if any(each is not None and each <= 0 for each in sizes):
        raise ValueError(f"The output size must be positive, but is {sizes}")
    if 0 in space:
        raise ValueError(f"The images must not be empty, but have shape {images.shape}")
    return [batch, *sizes, channels]


def _both_axes(
    method: Callable[..., Taps],
    space: Sequence[Dim],
    sizes: Sequence[Dim],
    attrs: Mapping[str, Any],
) -> list[Taps]:
    corners, centres = attrs["align_corners"], attrs.get("half_pixel_centers", False)
    if corners and centres:
        raise ValueError("If half_pixel_centers is True, align_corners must be False")
    return [method(*pair, corners, centres) for pair in zip(space, sizes, strict=True)]


def _separable(images: Value, rows: Taps, columns: Taps) -> Value:
    return columns.apply(rows.apply(images, 1), 2)


def _row(table: Value, index: int) -> Value:
    return prim.reshape(prim.slice_axis(table, 0, index, 1), table.shape[1:])


def _picked(images: Value, rows: Taps, columns: Taps) -> Value:
    return prim.take(prim.take(images, _row(rows.positions, 0), 1), _row(columns.positions, 0), 2)


def _blended(images: Value, rows: Taps, columns: Taps) -> Value:
    return pixels.blended(images, rows, columns, _gathered_and_blended)


def _gathered_and_blended(images: Value, *taps: Sequence[Value]) -> Value:
    """Adds a share of each difference, which unlike a weighted sum keeps flat regions exact."""
    rows, columns = (Taps(*each) for each in taps)
    lines = []
    for side in (0, 1):
        line = prim.take(images, _row(rows.positions, side), 1)
        left, right = (
            prim.convert(prim.take(line, _row(columns.positions, end), 2), float32)
            for end in (0, 1)
        )
        lines.append(left + (right - left) * prim.reshape(_row(columns.weights, 1), [-1, 1]))
    return lines[0] + (lines[1] - lines[0]) * prim.reshape(_row(rows.weights, 1), [-1, 1, 1])


def _transposed(upstream: Value, space: Sequence[Dim], rows: Taps, columns: Taps) -> Value:
    return rows.transposed(columns.transposed(prim.widen(upstream), 2, space[1]), 1, space[0])


def _flags(node: Application) -> dict[str, Any]:
    return {name: value for name, value in node.attrs.items() if name != "T"}


def _resized(
    images: Value,
    size: Value,
    method: Callable[..., Taps],
    combine: Callable[..., Value],
    flags: Iterable[tuple[str, object]],
) -> list[Value]:
    return [combine(images, *_both_axes(method, images.shape[1:3], prim.ints(size), dict(flags)))]


def _resize(
    name: str,
    method: Callable[..., Any],
    combine: Callable[..., Any],
    attrs: str,
    output: str,
    gradient: Callable[..., Any] | None,
) -> None:
    def lower(images: Value, size: Value, **attrs: object) -> Value:
        return _resized(images, size, method, combine, attrs.items())[0]

    def kernel(images: Array, size: Array, **attrs: Any) -> Array:
        """Even a small image may have a large result."""
        flags = tuple((key, value) for key, value in attrs.items() if key != "T")
        call = _resized, [images, size], [attrs.get(output, float32)], method, combine, flags
        is_large = len(images) * images.shape[3] * math.prod(size.tolist()) >= _COMPILE_FROM_RESULT
        return ((is_large and compiled.run(*call)) or compiled.evaluate(*call))[0]

    define_op(
        name,
        "images: T, size: int32",
        f"resized_images: {output}",
        attrs,
        {"T": REALS},
        shape=resized_shape,
        free_axes=free.first(0),
        kernel=kernel,
        lower=lower,
        gradient=gradient,
        compile_from=1 << 11,
    )


def _like_original(grads: Tensor, original_image: Tensor, *_: Tensor) -> InferredShape:
    original = original_image.shape.with_rank(4)
    grads.shape.assert_is_compatible_with([original[0], None, None, original[3]])
    return original


def _interpolation(name: str, method: Callable[..., Any], combine: Callable[..., Any]) -> None:
    def gradient(node: Application, upstream: Tensor) -> Gradients:
        if not node.images.dtype.is_floating:
            return None, None
        return backward(upstream, node.images, **_flags(node)), None

    def lower(grads: Value, original_image: Value, **attrs: object) -> Value:
        space = original_image.shape[1:3]
        result = _transposed(grads, space, *_both_axes(method, space, grads.shape[1:3], attrs))
        return prim.convert(result, original_image.dtype)

    def second_gradient(node: Application, upstream: Tensor) -> Gradients:
        return getattr(raw, name)(upstream, array.shape(node.grads)[1:3], **_flags(node)), None

    _resize(name, method, combine, _CENTRES, "float32", gradient)
    backward = define_op(
        f"{name}Grad",
        "grads: float32, original_image: T",
        "output: T",
        _CENTRES,
        {"T": FLOATS},
        shape=_like_original,
        lower=lower,
        gradient=second_gradient,
    )


def _nearest_gradient(node: Application, upstream: Tensor) -> Gradients:
    size = array.shape(node.images)[1:3]
    return raw.ResizeNearestNeighborGrad(upstream, size, **_flags(node)), None


_interpolation("ResizeBilinear", resampling.linear, _blended)
_interpolation("ResizeBicubic", resampling.cubic, _separable)
_resize("ResizeArea", resampling.area, _separable, _CORNERS, "float32", None)
_resize("ResizeNearestNeighbor", resampling.nearest, _picked, _CENTRES, "T", _nearest_gradient)


@op("ResizeNearestNeighborGrad", "grads: T, size: int32", "output: T", _CENTRES, T=REALS)
class ResizeNearestNeighborGrad:
    shape = resized_shape

    def lower(grads: Value, size: Value, **attrs: object) -> Value:
        space = prim.ints(size)
        taps = _both_axes(resampling.nearest, space, grads.shape[1:3], attrs)
        return prim.convert(_transposed(grads, space, *taps), grads.dtype)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        size = array.shape(node.grads)[1:3]
        return raw.ResizeNearestNeighbor(upstream, size, **_flags(node)), None


def _filtered(
    resample: Callable[[Taps, Taps], Value],
    space: Sequence[Dim],
    sizes: Sequence[Dim],
    motion: Sequence[Value],
    kind: str,
    antialias: bool,
) -> Value:
    """The number of taps follows from the scale. If that is data, the sizes usually bound it."""
    (scale, shift), kind = motion, kind.lower()
    if kind not in resampling.FILTERS:
        raise ValueError(f"kernel_type must be one of {list(resampling.FILTERS)}, not {kind!r}")
    if scale.shape != (2,) or shift.shape != (2,):
        raise ValueError("scale and translation must be 2 numbers each")
    prim.check(scale > 0, "scale must be positive, but has {}", scale)

    def with_taps(counts: Sequence[Dim], scale: Value) -> Value:
        rows, columns = (
            resampling.filtered(
                space[n], sizes[n], _row(scale, n), _row(shift, n), kind, antialias, counts[n]
            )
            for n in (0, 1)
        )
        return resample(rows, columns)

    needed = prim.broadcast(resampling.taps_needed(scale, kind, antialias), [2])
    if needed.array is not None:
        most = np.nan_to_num(needed.array).clip(2, 2**30).astype(int).tolist()
        return with_taps([least(*pair) for pair in zip(most, space, strict=True)], scale)
    usual = [
        resampling.taps_to_resize(*pair, kind, antialias) for pair in zip(space, sizes, strict=True)
    ]
    enough = prim.reduce("all", needed <= prim.constant(usual, float32), [0])
    return control.choose(enough, scale, partial(with_taps, usual), partial(with_taps, space))


@op(
    "ScaleAndTranslate",
    "images: T, size: int32, scale: float32, translation: float32",
    "resized_images: float32",
    _FILTER,
    T=REALS,
)
class ScaleAndTranslate:
    free_axes = free.first(0)

    def shape(images: Tensor, size: Tensor, scale: Tensor, translation: Tensor) -> InferredShape:
        return resized_shape(images, size)

    def lower(
        images: Value, size: Value, *motion: Value, kernel_type: str, antialias: bool
    ) -> Value:
        resample, space = partial(_separable, images), images.shape[1:3]
        return _filtered(resample, space, prim.ints(size), motion, kernel_type, antialias)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        images = raw.Cast(node.images, DstT=float32)
        result = raw.ScaleAndTranslateGrad(upstream, images, *node.inputs[2:], **_flags(node))
        return raw.Cast(result, DstT=node.images.dtype), None, None, None


@op(
    "ScaleAndTranslateGrad",
    "grads: T, original_image: T, scale: float32, translation: float32",
    "output: T",
    _FILTER,
    T=frozenset({float32}),
)
class ScaleAndTranslateGrad:
    shape = _like_original

    def lower(
        grads: Value, original: Value, *motion: Value, kernel_type: str, antialias: bool
    ) -> Value:
        space = original.shape[1:3]
        resample = partial(_transposed, grads, space)
        return _filtered(resample, space, grads.shape[1:3], motion, kernel_type, antialias)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        size = array.shape(node.grads)[1:3]
        result = raw.ScaleAndTranslate(upstream, size, *node.inputs[2:], **_flags(node))
        return result, None, None, None
