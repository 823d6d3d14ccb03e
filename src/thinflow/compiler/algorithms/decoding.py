"""Decodes the frames of connectionist temporal classification into sequences of labels."""

from __future__ import annotations

import math

from thinflow.compiler import prim
from thinflow.compiler.algorithms.heaps import drop_first, make_heap, sink
from thinflow.compiler.algorithms.scalars import log_add
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Floats, Ints
from thinflow.core import dtypes

_NEVER = -math.inf
# The prefixes that have been in the beam form a tree, whose nodes have these fields.
_PARENT, _LABEL, _FIRST_CHILD, _SIBLING, _SLOT, _FIELDS = range(6)


def _collapse(
    unit: int,
    paths: Ints,
    lengths: Ints,
    indices: Ints,
    values: Ints,
    sizes: Ints,
    frames: int,
    blank: int,
    merges: bool,
) -> None:
    count, longest = 0, 0
    for row, length in enumerate(lengths):
        column, previous = 0, -1
        for label in paths[row * frames :][: max(min(length, frames), 0)]:
            if label != blank and not (merges and label == previous):
                indices[2 * count], indices[2 * count + 1], values[count] = row, column, label
                count, column = count + 1, column + 1
            previous = label
        longest = max(longest, column)
    sizes[0], sizes[1], sizes[2] = len(lengths), longest, count


def collapse(paths: Value, lengths: Value, blank: Dim, merges: bool) -> list[Value]:
    """The parts of a sparse tensor of the first `lengths` labels of each row, without blanks.

    With `merges`, each run of one label is kept once.
    """
    indices, values, sizes = prim.kernel(
        _COLLAPSE,
        [paths, lengths],
        [prim.Buffer(shape, dtypes.int64) for shape in ([paths.size, 2], [paths.size], [3])],
        cycles=5 * paths.size,
        sizes=(paths.shape[1], blank),
        options=[merges],
    )
    count = prim.reshape(prim.slice(sizes, [2], [1]), ())
    return [prim.part(indices, count), prim.part(values, count), prim.slice(sizes, [0], [2])]


def _child(tree: Ints, used: int, parent: int, label: int) -> int:
    """The node of a prefix with one more label. If there is none yet, it is node `used`."""
    node = tree[parent * _FIELDS + _FIRST_CHILD]
    while node >= 0:
        if tree[node * _FIELDS + _LABEL] == label:
            return node
        node = tree[node * _FIELDS + _SIBLING]
    own = tree[used * _FIELDS :]
    own[_PARENT], own[_LABEL], own[_FIRST_CHILD] = parent, label, -1
    own[_SIBLING] = tree[parent * _FIELDS + _FIRST_CHILD]
    tree[parent * _FIELDS + _FIRST_CHILD] = used
    return used


def _offer(keys: Floats, places: Ints, count: int, score: float, number: int) -> int:
    """Keeps the best candidates in a heap whose first is the worst, and gives its new size."""
    if count == len(keys):
        if score > -keys[0]:
            sink(keys, places, count, 0, -score, -number)
        return count
    keys[count], places[count] = -score, -number
    if count + 1 == len(keys):
        make_heap(keys, places, count + 1)
    return count + 1


def _search(
    unit: int,
    scores: Floats,
    lengths: Ints,
    paths: Ints,
    path_lengths: Ints,
    path_scores: Floats,
    trees: Ints,
    all_numbers: Ints,
    all_chances: Floats,
    frames: int,
    batch: int,
    classes: int,
    width: int,
    top: int,
) -> None:
    """A beam is a node, with the log-probabilities of its alignments: all, and by their last frame.

    In each frame, candidate `b` is beam `b` as it is, and `width + b * classes + c` is it with `c`.
    """
    tree = trees[unit * (frames * width + 1) * _FIELDS :]
    numbers, chances = all_numbers[unit * width * (3 + classes) :], all_chances[unit * width * 7 :]
    nodes, old_nodes, places = numbers[:width], numbers[width:], numbers[2 * width :][:width]
    # For a grown candidate that is a beam already: the frame times `width`, plus that beam.
    merged = numbers[3 * width :][: width * classes]
    totals, blanks, labels = chances, chances[width:], chances[2 * width :]
    old_totals, kept = chances[3 * width :], chances[6 * width :]
    stayed, keys = chances[4 * width :], chances[5 * width :][:width]
    for at in range(len(merged)):
        merged[at] = -1
    tree[_PARENT], tree[_LABEL], tree[_FIRST_CHILD], tree[_SLOT] = -1, -1, -1, 0
    nodes[0], totals[0], blanks[0], labels[0] = 0, 0.0, 0.0, _NEVER
    beams, used, blank = 1, 1, classes - 1
    for time in range(max(min(lengths[unit], frames), 0)):
        frame, count = scores[(time * batch + unit) * classes :][:classes], 0
        for beam, node in enumerate(nodes[:beams]):
            last, parent = tree[node * _FIELDS + _LABEL], tree[node * _FIELDS + _PARENT]
            stays = _NEVER
            if parent >= 0:
                stays, slot = labels[beam], tree[parent * _FIELDS + _SLOT]
                if slot >= 0:
                    repeats = tree[parent * _FIELDS + _LABEL] == last
                    stays = log_add(stays, blanks[slot] if repeats else totals[slot])
                    merged[slot * classes + last] = time * width + beam
                stays += frame[last]
            old_nodes[beam], stayed[beam] = node, stays
            old_totals[beam] = totals[beam]
            kept[beam] = total = log_add(totals[beam] + frame[blank], stays)
            if total > _NEVER:
                count = _offer(keys, places, count, total, beam)
        for beam, node in enumerate(nodes[:beams]):
            tree[node * _FIELDS + _SLOT] = -1
            if count == width and totals[beam] <= -keys[0] or totals[beam] == _NEVER:
                continue
            last = tree[node * _FIELDS + _LABEL]
            for label, score in enumerate(frame[:blank]):
                total = score + (blanks[beam] if label == last else totals[beam])
                child = merged[beam * classes + label] - time * width
                if child >= 0:
                    # As in TensorFlow, a beam that is pushed out by its parent's turn cannot grow.
                    if count == width and kept[child] < -keys[0]:
                        totals[child] = _NEVER
                elif total > _NEVER:
                    count = _offer(keys, places, count, total, width + beam * classes + label)
        if count == 0:  # No labelling is possible, and the best so far stands for them all.
            count = _offer(keys, places, count, _NEVER, 0)
        if count < width:
            make_heap(keys, places, count)
        beams = count
        for beam in range(beams - 1, -1, -1):
            totals[beam], number = -keys[0], -places[0]
            drop_first(keys, places, beam + 1)
            if number < width:
                node, labels[beam] = old_nodes[number], stayed[number]
                blanks[beam] = old_totals[number] + frame[blank]
            else:
                parent = old_nodes[(number - width) // classes]
                node = _child(tree, used, parent, (number - width) % classes)
                used += node == used
                labels[beam], blanks[beam] = totals[beam], _NEVER
            nodes[beam], tree[node * _FIELDS + _SLOT] = node, beam
    for rank in range(top):
        row, length = rank * batch + unit, 0
        if rank < beams:
            length = _spell(tree, nodes[rank], paths[row * frames :])
        path_lengths[row] = length if rank < beams else -1
        path_scores[unit * top + rank] = totals[rank] if rank < beams else _NEVER


def _spell(tree: Ints, end: int, path: Ints) -> int:
    """Writes the labels from the root to a node, and gives their count."""
    length, node = 0, end
    while node > 0:
        length, node = length + 1, tree[node * _FIELDS + _PARENT]
    for at in range(length - 1, -1, -1):
        path[at], end = tree[end * _FIELDS + _LABEL], tree[end * _FIELDS + _PARENT]
    return length


def beam_search(scores: Value, lengths: Value, width: int, top: int) -> list[Value]:
    """The `top` likeliest labellings of each sequence, as far as `width` beams find them.

    `scores` are log-probabilities, as `[frames, batch, classes]` with the blank last. It gives the
    labels as `[top, batch, frames]`, their counts as `[top, batch]` with -1 where the search found
    too few labellings, and the log-probabilities as `[batch, top]`.
    """
    frames, batch, classes = scores.shape
    return prim.kernel(
        _SEARCH,
        [scores, lengths],
        [
            prim.Buffer([top, batch, frames], dtypes.int32),
            prim.Buffer([top, batch], dtypes.int32),
            prim.Buffer([batch, top], scores.dtype),
        ],
        units=batch,
        cycles=width * (4 * scores.size + 500 * frames * batch),
        scratch=[
            prim.Buffer([batch, frames * width + 1, _FIELDS], dtypes.int32),
            prim.Buffer([batch, width, 3 + classes], dtypes.int32),
            prim.Buffer([batch, width, 7], dtypes.float64),
        ],
        sizes=(frames, batch, classes, width, top),
    )


_COLLAPSE, _SEARCH = prim.Algorithm(_collapse), prim.Algorithm(_search)
