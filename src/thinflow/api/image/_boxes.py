"""Choosing among overlapping boxes, and drawing boxes. A box is `[top, left, bottom, right]`."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

from thinflow import api as tf
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike


class CombinedNonMaxSuppression(NamedTuple):
    """Each image's detections, padded with zeros, and how many of them are real."""

    nmsed_boxes: Any
    nmsed_scores: Any
    nmsed_classes: Any
    valid_detections: Any


def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -inf,
    name: str | None = None,
) -> Any:
    """The indices of the best boxes, without those that overlap a better one too much."""
    return raw.NonMaxSuppressionV3(**locals())


def non_max_suppression_with_scores(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size: TensorLike,
    iou_threshold: TensorLike = 0.5,
    score_threshold: TensorLike = -inf,
    soft_nms_sigma: TensorLike = 0.0,
    name: str | None = None,
) -> tuple[Any, Any]:
    """`non_max_suppression` and the scores. With a sigma, an overlap only lowers a score."""
    return raw.NonMaxSuppressionV5(**locals())[:2]


def generate_bounding_box_proposals(
    scores: TensorLike,
    bbox_deltas: TensorLike,
    image_info: TensorLike,
    anchors: TensorLike,
    nms_threshold: TensorLike = 0.7,
    pre_nms_topn: TensorLike = 6000,
    min_size: TensorLike = 16,
    post_nms_topn: int = 300,
    name: str | None = None,
) -> Any:
    """The regions that a Faster R-CNN proposes for each image, and their scores."""
    return raw.GenerateBoundingBoxProposals(**locals())


def non_max_suppression_overlaps(
    overlaps: Any,
    scores: Any,
    max_output_size: Any,
    overlap_threshold: Any = 0.5,
    score_threshold: Any = -inf,
    name: str | None = None,
) -> Any:
    """`non_max_suppression` by a square matrix of overlaps."""
    return raw.NonMaxSuppressionWithOverlaps(**locals())


def non_max_suppression_padded(
    boxes: Any,
    scores: TensorLike,
    max_output_size: TensorLike,
    iou_threshold: TensorLike = 0.5,
    score_threshold: TensorLike = -inf,
    pad_to_max_output_size: bool = False,
    name: str | None = None,
    sorted_input: bool = False,
    canonicalized_coordinates: bool = False,
    tile_size: int = 512,
) -> tuple[Any, Any]:
    """`non_max_suppression` and the count of indices; with padding, for batches too.

    The last three arguments are hints for speed, and do not change the result.
    """
    boxes, scores = convert_to_tensor(boxes), convert_to_tensor(scores)
    # Boxes of zeros are what pads a batch.
    scores = tf.where(tf.reduce_any(boxes > 0, -1), scores, -inf)

    def suppress(boxes: Any, scores: TensorLike) -> Any:
        if (boxes.shape.rank or 2) == 2:
            limits = max_output_size, iou_threshold, score_threshold
            return raw.NonMaxSuppressionV4(
                boxes, scores, *limits, pad_to_max_output_size=pad_to_max_output_size, name=name
            )
        if not pad_to_max_output_size:
            raise ValueError("'pad_to_max_output_size' must be True for batched input.")
        signature = (tf.int32, tf.int32)
        return tf.map_fn(lambda x: suppress(*x), (boxes, scores), fn_output_signature=signature)

    return suppress(boxes, scores)


def combined_non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size_per_class: Any,
    max_total_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -inf,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    name: str | None = None,
) -> CombinedNonMaxSuppression:
    """`non_max_suppression` for each class of each image, and then the best of all classes."""
    return CombinedNonMaxSuppression(*raw.CombinedNonMaxSuppression(**locals()))


def draw_bounding_boxes(
    images: TensorLike, boxes: TensorLike, colors: TensorLike | None, name: str | None = None
) -> Tensor:
    """The images with the outlines of boxes, given in fractions, in each of `colors` by turns."""
    if colors is None:
        return raw.DrawBoundingBoxes(images, boxes, name=name)
    return raw.DrawBoundingBoxesV2(images, boxes, colors, name=name)
