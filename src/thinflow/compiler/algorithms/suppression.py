"""Non-maximum suppression: keeps the best boxes that overlap no better one too much.

A box depends only on the better ones of its class. So the boxes of all classes are taken from one
heap, best first, and the work ends when enough are kept.
"""

from __future__ import annotations

from typing import NamedTuple

from thinflow.compiler import prim
from thinflow.compiler.algorithms.heaps import drop_first, make_heap, sink
from thinflow.compiler.algorithms.operations import skip_keys_from, sort_key
from thinflow.compiler.algorithms.scalars import exp, single
from thinflow.compiler.cpu.emitter import Emitter, Reg, Variable
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Floats, Ints
from thinflow.compiler.native.operations import Operation
from thinflow.compiler.native.views import Term, View, as_float, check
from thinflow.core import dtypes

_LANES = 8
# The kept boxes are stored as a plane each of tops, lefts, bottoms, rights and classes.
_PLANES = 5
Box = tuple[float, float, float, float, float]


@Operation
def _next_touching(e: Emitter, kept: View, start: Reg, stop: Reg, box: tuple[Term, ...]) -> Reg:
    """The first kept box from `start` on that shares its class and some area with `box`.

    With none before `stop`, the result is `stop` or more.
    """
    stride, at = kept.length // _PLANES, Variable(start)
    check(e, (start >= 0) & (stop + _LANES <= stride))
    top, left, bottom, right, kind = (as_float(e, x).cast("fptrunc", "float") for x in box)
    with e.repeat(at) as again:
        again.value = at.value < stop
        with e.when(again.value, at, again):
            tops, lefts, bottoms, rights, kinds = (
                e.load(e.offset(kept.pointer, "float", stride * plane + at.value), "float", _LANES)
                for plane in range(_PLANES)
            )
            touch = (tops < bottom) & (bottoms > top) & (lefts < right) & (rights > left)
            mask = e.make(f"bitcast {touch & kinds.equals(kind)} to i{_LANES}", f"i{_LANES}")
            clear = e.call(f"llvm.cttz.{mask.element}", mask.element, 0, mask, e.constant(0, "i1"))
            at.value += clear.cast("zext", "i64")
            again.value = mask.equals(0)
    return at.value


def _area(top: float, left: float, bottom: float, right: float) -> float:
    return single(single(bottom - top) * single(right - left))


def _overlap(kept: Floats, other: int, box: Box) -> float:
    """The intersection over the union. It is in float32, since it often equals the threshold."""
    stride = len(kept) // _PLANES
    top, left = kept[other], kept[stride + other]
    bottom, right = kept[2 * stride + other], kept[3 * stride + other]
    shared = _area(max(top, box[0]), max(left, box[1]), min(bottom, box[2]), min(right, box[3]))
    both = single(_area(top, left, bottom, right) + _area(box[0], box[1], box[2], box[3]))
    return single(shared / single(both - shared)) if shared > 0.0 else 0.0


def _in_order(corners: Floats, kind: int) -> Box:
    y1, x1, y2, x2 = corners[0], corners[1], corners[2], corners[3]
    return min(y1, y2), min(x1, x2), max(y1, y2), max(x1, x2), float(kind)


def _candidates(scores: Floats, limits: Floats, keys: Floats, places: Ints, classes: int) -> int:
    """Makes a heap of the scores that pass. Places count by class first, which settles ties."""
    count, at, boxes = 0, 0, len(scores) // classes
    while True:
        at = skip_keys_from(scores, at, sort_key(limits, 1, True), True)
        if at >= len(scores):
            break
        if scores[at] > limits[1]:
            keys[count], places[count] = scores[at], at % classes * boxes + at // classes
            count += 1
        at += 1
    make_heap(keys, places, count)
    return count


def _suppress(
    image: int,
    all_boxes: Floats,
    all_scores: Floats,
    most: Ints,
    limits: Floats,
    all_chosen: Ints,
    all_chosen_scores: Floats,
    counts: Ints,
    all_keys: Floats,
    all_places: Ints,
    all_kept: Floats,
    all_tallies: Ints,
    boxes: int,
    classes: int,
    kinds: int,
    room: int,
    soft: bool,
    by_matrix: bool,
) -> None:
    """`most` is of each class and of all; `limits` are of overlaps and of scores, and the sigma."""
    size, planes = boxes * classes, _PLANES * (room + _LANES)
    keys, places = all_keys[image * size :][:size], all_places[image * size :][:size]
    chosen, chosen_scores = all_chosen[image * room :], all_chosen_scores[image * room :]
    kept = all_kept[image * planes :][:planes]
    # How many of each class are kept, and then with how many kept boxes each was compared.
    tallies = all_tallies[image * (classes + soft * boxes) :][: classes + soft * boxes]
    for at in range(len(tallies)):
        tallies[at] = 0
    left = _candidates(all_scores[image * size :][:size], limits, keys, places, classes)
    count = 0
    while left > 0 and count < min(most[1], room):
        score, place = keys[0], places[0]
        kind, index = place // boxes, place % boxes
        stays = tallies[kind] < most[0]
        if by_matrix:
            for other in chosen[:count]:
                if all_boxes[index * boxes + other] > limits[0]:
                    stays = False
                    break
        else:
            box = _in_order(all_boxes[((image * boxes + index) * kinds + kind % kinds) * 4 :], kind)
            other = tallies[classes + index] if soft else 0
            while stays and (other < count):
                other = _next_touching(kept, other, count, box)
                if other < count:
                    overlap = _overlap(kept, other, box)
                    if soft and limits[2] > 0.0:
                        score = single(score * exp(-0.5 / limits[2] * overlap * overlap))
                        stays = score > limits[1]
                    else:
                        stays = not overlap > limits[0]
                other += 1
            if soft and stays and score != keys[0]:
                # Its score has fallen, so it waits for its turn again.
                tallies[classes + index] = count
                sink(keys, places, left, 0, score, place)
                continue
            if stays:
                stride = room + _LANES
                kept[count], kept[stride + count], kept[2 * stride + count] = box[0], box[1], box[2]
                kept[3 * stride + count], kept[4 * stride + count] = box[3], box[4]
        if stays:
            chosen[count], chosen_scores[count] = place, score
            tallies[kind] += 1
            count += 1
        drop_first(keys, places, left)
        left -= 1
    for at in range(count, room):
        chosen[at], chosen_scores[at] = 0, 0.0
    counts[image] = count


_SUPPRESS = prim.Algorithm(_suppress)


class Kept(NamedTuple):
    """For each image its best boxes in order, padded with zeros, and how many there are."""

    places: Value
    """The class times the number of boxes, plus the box."""
    scores: Value
    counts: Value


def suppress(
    boxes: Value,
    scores: Value,
    room: Dim,
    most: tuple[Value, Value],
    overlap_limit: Value,
    score_limit: Value,
    sigma: Value | None = None,
) -> Kept:
    """Keeps at most `most` boxes of each class and of each image, and no more than `room`.

    `scores` is `[images, boxes, classes]`. `boxes` is `[images, boxes, classes or 1, 4]`, or for
    one image and class the matrix of their overlaps. With a positive `sigma`, and one class, an
    overlap only lowers a score.
    """
    (images, count, classes), by_matrix = scores.shape, boxes.ndim == 2
    positions, wide = prim.position_dtype(count * classes), prim.widen(scores).dtype
    if scores.size == 0:
        places, none = (prim.full([images, room], 0, dtype) for dtype in (positions, scores.dtype))
        return Kept(places, none, prim.full([images], 0, dtypes.int32))
    limits = overlap_limit, score_limit, overlap_limit if sigma is None else sigma
    results = prim.kernel(
        _SUPPRESS,
        [
            prim.convert(boxes, dtypes.float32),
            scores,
            prim.stack(most, 0),
            prim.stack([prim.convert(limit, wide) for limit in limits], 0),
        ],
        [
            prim.Buffer([images, room], positions),
            prim.Buffer([images, room], scores.dtype),
            prim.Buffer([images], dtypes.int32),
        ],
        units=images,
        cycles=scores.size + 20_000 * images,
        scratch=[
            prim.Buffer(scores.shape, wide),
            prim.Buffer(scores.shape, positions),
            prim.Buffer([images, _PLANES, room + _LANES], dtypes.float32),
            prim.Buffer([images, classes if sigma is None else classes + count], positions),
        ],
        sizes=(count, classes, 1 if by_matrix else boxes.shape[2], room),
        options=(sigma is not None, by_matrix),
    )
    return Kept(*results)
