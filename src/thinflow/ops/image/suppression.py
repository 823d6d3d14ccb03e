"""Non-maximum suppression, which keeps the best of boxes that overlap."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.algorithms.suppression import suppress
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS
from thinflow.core.registry import define_op, op
from thinflow.core.shapes import merge_dims
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape, InferredShapes
from thinflow.ops.common import axes as free
from thinflow.ops.common.sizes import require_sizes, scalar

Overlap = Callable[[int, Array], Array]
_NOTHING = np.float32(-np.inf)
# The NumPy kernels make several calls for each box that they keep.
_COMPILE_FROM = 1 << 8
# For up to this many, all overlaps at once take about as long as those of one box.
_FEW_BOXES = 64


def _overlap_of(boxes: Array) -> Overlap:
    """Gives the intersection over the union of one box with others. Corners come in any order."""
    corners = boxes.astype(np.float32).reshape(-1, 2, 2)
    (top, left), (bottom, right) = corners.min(axis=1).T, corners.max(axis=1).T
    areas = (bottom - top) * (right - left)

    def overlap(one: Array | int, others: Array) -> Array:
        height = np.minimum(bottom[one], bottom[others]) - np.maximum(top[one], top[others])
        width = np.minimum(right[one], right[others]) - np.maximum(left[one], left[others])
        shared = np.maximum(height, 0) * np.maximum(width, 0)
        return np.where(shared > 0, shared / (areas[one] + areas[others] - shared), 0)

    if len(areas) > _FEW_BOXES:
        return overlap
    table = overlap(np.arange(len(areas))[:, None], np.arange(len(areas)))
    return lambda one, others: table[one][others]


def _suppress(
    overlap: Overlap, scores: Array, count: Any, limit: Any, least: Any = _NOTHING, sigma: Any = 0
) -> tuple[Array, Array]:
    """The chosen positions and their scores. With a `sigma`, overlaps only lower a score."""
    (left,) = np.nonzero(scores > least)
    current = scores[left]
    chosen: list[int] = []
    kept_scores = []
    while len(left) and len(chosen) < count:
        best = current.argmax()
        chosen.append(left[best])
        kept_scores.append(current[best])
        shared = overlap(left[best], left)
        if sigma > 0:
            current = current * np.exp(-0.5 / sigma * shared * shared).astype(current.dtype)
        keep = current > least if sigma > 0 else ~(shared > limit)
        keep[best] = False
        left, current = left[keep], current[keep]
    return np.array(chosen, np.int32), np.array(kept_scores, scores.dtype)


def _check_threshold(threshold: Any) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise ValueError(f"iou_threshold must be in [0, 1], but is {threshold}")


def _require_limits(overlap: Value, *others: Value) -> None:
    prim.check(
        (overlap >= 0) & (overlap <= 1), "iou_threshold must be in [0, 1], but is {}", overlap
    )
    for limit in others:
        prim.check(
            ~(limit < 0), "max_output_size and sigma cannot be negative, but one is {}", limit
        )


def _suppress_one(
    boxes: Value, scores: Value, count: Value, limits: Sequence[Value], padded: bool
) -> list[Value]:
    """The chosen positions, their scores, and their count."""
    if boxes.shape[-3 if boxes.ndim == 4 else 0] != scores.size:
        raise ValueError(f"There are {scores.size} scores for boxes of shape {list(boxes.shape)}")
    room = max(prim.ints(count), 0) if padded else scores.size
    kept = suppress(boxes, prim.reshape(scores, [1, scores.size, 1]), room, (count, count), *limits)
    found = prim.reshape(kept.counts, ())
    rows = [prim.reshape(x, [room]) for x in (prim.convert(kept.places, dtypes.int32), kept.scores)]
    return [*(rows if padded else (prim.part(x, found) for x in rows)), found]


def _suppression(name: str, inputs: str, outputs: tuple[str, ...], attrs: str) -> None:
    def shape(
        boxes: Tensor, scores: Tensor, count: Tensor, *limits: Tensor, **attrs: object
    ) -> Any:
        merge_dims(boxes.shape.merge_with([None, 4])[0], scores.shape.with_rank(1)[0])
        values = [scalar(limit, "A threshold") for limit in limits]
        _check_threshold(values[0] if values else attrs["iou_threshold"])
        require_sizes([scalar(count, "max_output_size"), *values[2:]], "max_output_size and sigma")
        size = scalar(count, "max_output_size") if attrs.get("pad_to_max_output_size") else None
        shapes = [[] if output.startswith("valid") else [size] for output in outputs]
        return shapes if len(shapes) > 1 else shapes[0]

    def kernel(
        boxes: Array, scores: Array, count: Array, *limits: Array, **attrs: Any
    ) -> Array | list[Array | int]:
        limits = limits or (attrs["iou_threshold"],)
        chosen, values = _suppress(_overlap_of(boxes), scores, count, *limits)
        if len(outputs) == 1:
            return chosen
        rows = [chosen, values][: len(outputs) - 1]
        if attrs["pad_to_max_output_size"]:
            rows = [np.pad(x, (0, int(count) - len(chosen))) for x in rows]
        return [*rows, len(chosen)]

    def lower(
        boxes: Value, scores: Value, count: Value, *given: Value, **attrs: Any
    ) -> Value | Sequence[Value]:
        limits = [*given] or [prim.constant(attrs["iou_threshold"], dtypes.float32)]
        _require_limits(limits[0], count, *limits[2:])
        limits += [prim.constant(-math.inf, dtypes.float32)] * (len(limits) == 1)
        boxes = prim.reshape(boxes, [1, boxes.shape[0], 1, 4])
        padded = attrs.get("pad_to_max_output_size", False)
        *rows, found = _suppress_one(boxes, scores, count, limits, padded)
        return rows[0] if len(outputs) == 1 else [*rows[: len(outputs) - 1], found]

    define_op(
        name,
        inputs,
        ", ".join(outputs),
        attrs,
        {"T": FLOATS, "T_threshold": FLOATS},
        shape=shape,
        kernel=kernel,
        lower=lower,
        compile_from=_COMPILE_FROM,
        differentiable=False,
    )


_INDICES, _VALID = "selected_indices: int32", "valid_outputs: int32"
_GIVEN = "boxes: T, scores: T, max_output_size: int32"
_V2 = f"{_GIVEN}, iou_threshold: T_threshold"
_V3 = f"{_V2}, score_threshold: T_threshold"
_TYPES = "T: type = float32, T_threshold: type = float32"
_PAD = "pad_to_max_output_size: bool = False"
_suppression(
    "NonMaxSuppression", _GIVEN.replace("T", "float32"), (_INDICES,), "iou_threshold: float = 0.5"
)
_suppression("NonMaxSuppressionV2", _V2, (_INDICES,), _TYPES)
_suppression("NonMaxSuppressionV3", _V3, (_INDICES,), _TYPES)
_suppression("NonMaxSuppressionV4", _V3, (_INDICES, _VALID), f"{_TYPES}, {_PAD}")
_suppression(
    "NonMaxSuppressionV5",
    f"{_GIVEN}, iou_threshold: T, score_threshold: T, soft_nms_sigma: T",
    (_INDICES, "selected_scores: T", _VALID),
    f"T: type = float32, {_PAD}",
)


@op(
    "NonMaxSuppressionWithOverlaps",
    "overlaps: float32, scores: float32, max_output_size: int32, overlap_threshold: float32, "
    "score_threshold: float32",
    _INDICES,
)
class NonMaxSuppressionWithOverlaps:
    differentiable = False
    compile_from = _COMPILE_FROM

    def shape(overlaps: Tensor, scores: Tensor, *limits: Tensor) -> InferredShape:
        overlaps.shape.assert_is_compatible_with([scores.shape.with_rank(1)[0]] * 2)
        for limit in limits:
            scalar(limit, "A limit")
        return [None]

    def kernel(overlaps: Array, scores: Array, *limits: Array) -> Array:
        return _suppress(lambda one, others: overlaps[others, one], scores, *limits)[0]

    def lower(overlaps: Value, scores: Value, count: Value, *limits: Value) -> Value:
        if overlaps.shape[1] != scores.size:
            raise ValueError(
                f"The overlaps of {scores.size} boxes cannot be {list(overlaps.shape)}"
            )
        return _suppress_one(overlaps, scores, count, limits, False)[0]


def _detection_count(classes: Any, per_class: Any, total: Any, pad_per_class: bool) -> Any:
    if any(limit is not None and limit <= 0 for limit in (per_class, total)):
        raise ValueError(f"The output sizes must be positive, but are {per_class} and {total}")
    if not pad_per_class:
        return total
    return None if None in (classes, per_class, total) else min(total, per_class * classes)


@op(
    "CombinedNonMaxSuppression",
    "boxes: float32, scores: float32, max_output_size_per_class: int32, max_total_size: int32, "
    "iou_threshold: float32, score_threshold: float32",
    "nmsed_boxes: float32, nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32",
    "pad_per_class: bool = False, clip_boxes: bool = True",
)
class CombinedNonMaxSuppression:
    differentiable = False
    free_axes = free.first(0, 1)
    compile_from = _COMPILE_FROM // 2  # Its kernel goes through the boxes for each class.

    def shape(
        boxes: Tensor, scores: Tensor, *limits: Tensor, pad_per_class: bool
    ) -> InferredShapes:
        batch, count, classes = scores.shape.with_rank(3)
        batch, _, kinds, _ = boxes.shape.merge_with([batch, count, None, 4])
        if kinds != 1:
            merge_dims(kinds, classes)
        per_class, total, threshold, _ = (scalar(limit, "A limit") for limit in limits)
        _check_threshold(threshold)
        size = _detection_count(classes, per_class, total, pad_per_class)
        return [batch, size, 4], [batch, size], [batch, size], [batch]

    def kernel(
        boxes: Array, scores: Array, *limits: Array, pad_per_class: bool, clip_boxes: bool
    ) -> Sequence[Array]:
        per_class, total, *thresholds = limits
        size = _detection_count(scores.shape[2], int(per_class), int(total), pad_per_class)
        boxes = np.broadcast_to(boxes, (*scores.shape, 4))
        table, counts = (
            np.zeros((len(scores), size, 6), np.float32),
            np.zeros(len(scores), np.int32),
        )
        for image, (own_boxes, own_scores) in enumerate(zip(boxes, scores, strict=True)):
            found = [np.empty((0, 6))]
            for kind in np.flatnonzero((own_scores > thresholds[1]).any(axis=0)):
                overlap = _overlap_of(own_boxes[:, kind])
                chosen, values = _suppress(overlap, own_scores[:, kind], per_class, *thresholds)
                found.append(np.c_[own_boxes[chosen, kind], values, np.full(len(chosen), kind)])
            rows = np.concatenate(found)
            rows = rows[np.argsort(-rows[:, 4], kind="stable")[:size]]
            table[image, : len(rows)], counts[image] = rows, len(rows)
        corners = table[..., :4].clip(0, 1) if clip_boxes else table[..., :4]
        return corners, table[..., 4], table[..., 5], counts

    def lower(
        boxes: Value, scores: Value, *limits: Value, pad_per_class: bool, clip_boxes: bool
    ) -> Sequence[Value]:
        (per_class, total, overlap, least), (images, count, classes) = limits, scores.shape
        kinds = boxes.shape[2]
        if boxes.shape[:2] != (images, count) or kinds not in (1, classes):
            raise ValueError(f"Boxes {list(boxes.shape)} do not fit scores {list(scores.shape)}")
        _require_limits(overlap)
        size = _detection_count(classes, prim.ints(per_class), prim.ints(total), pad_per_class)
        kept = suppress(boxes, scores, size, (per_class, total), overlap, least)
        places = prim.convert(kept.places, dtypes.int64)
        divisor = prim.max(prim.constant(count, dtypes.int64), 1)
        kind, box = prim.div(places, divisor), prim.rem(places, divisor)
        rows = (prim.iota(places.shape, 0, dtypes.int64) * count + box) * kinds
        table = prim.reshape(boxes, [images * count * kinds, 4])
        corners = prim.take(table, rows if kinds == 1 else rows + kind)
        corners = prim.max(prim.min(corners, 1), 0) if clip_boxes else corners
        real = prim.iota([images, size, 1], 1) < prim.reshape(kept.counts, [images, 1, 1])
        numbers = prim.convert(kind, dtypes.float32)
        return prim.select(real, corners, 0), kept.scores, numbers, kept.counts
