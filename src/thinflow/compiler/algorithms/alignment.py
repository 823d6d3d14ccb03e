"""Dynamic programs that align two sequences: the edit distance, and the CTC loss."""

from __future__ import annotations

import math
from typing import NamedTuple

from thinflow.compiler import prim
from thinflow.compiler.algorithms.scalars import log_add, of_vector
from thinflow.compiler.cpu.emitter import Emitter, Reg
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Floats, Ints
from thinflow.compiler.native.operations import Operation
from thinflow.compiler.native.views import Term, View, as_float, as_number

_LANES = 8
_NEVER = -math.inf


class Sequences(NamedTuple):
    """Sequence `r` is `items[starts[r] : starts[r + 1]]`."""

    items: Value
    starts: Value


def count_edits(
    unit: int,
    firsts: Ints,
    first_starts: Ints,
    seconds: Ints,
    second_starts: Ints,
    edits: Ints,
    rows: Ints,
) -> None:
    """`row[j]` is the distance from what has been seen of the first to `second[: j + 1]`."""
    second = seconds[second_starts[unit] : second_starts[unit + 1]]
    row = rows[second_starts[unit] : second_starts[unit + 1]]
    for at in range(len(row)):
        row[at] = at + 1
    distance = len(row)
    for seen, item in enumerate(firsts[first_starts[unit] : first_starts[unit + 1]]):
        diagonal, distance = seen, seen + 1
        for at, above in enumerate(row):
            distance = min(min(above + 1, diagonal + (item != second[at])), distance + 1)
            diagonal, row[at] = above, distance
    edits[unit] = distance


def _vector_at(e: Emitter, view: View, at: Reg) -> Reg:
    element = "float" if view.dtype.itemsize == 4 else "double"
    return e.load(view.part(at, at + _LANES).pointer, element, _LANES)


@Operation
def _advance(
    e: Emitter, out: View, stay: View, step: View, jump: View, may_stay: View, may_jump: View
) -> None:
    """`out = log(exp(stay + may_stay) + exp(step) + exp(jump + may_jump))`, in whole vectors."""
    with e.loop(0, out.length, _LANES) as at:
        a, b, c, a_cost, c_cost = (
            _vector_at(e, view, at) for view in (stay, step, jump, may_stay, may_jump)
        )
        ways = a + a_cost, b, c + c_cost
        top = e.select(ways[0] > b, ways[0], b)
        top = e.select(ways[2] > top, ways[2], top)
        first, second, third = (of_vector(e, "exp", way - top) for way in ways)
        total = top + of_vector(e, "log", first + second + third)
        e.store(out.part(at, at + _LANES).pointer, e.select(top.equals(_NEVER), top, total))


@Operation
def _to_shares(e: Emitter, logs: View, others: View, whole: Term) -> None:
    """`logs = exp(logs + others - whole)`, in whole vectors."""
    with e.loop(0, logs.length, _LANES) as at:
        x = _vector_at(e, logs, at) + _vector_at(e, others, at)
        x -= as_float(e, whole).cast("fptrunc", x.element)
        share = e.select(x.equals(_NEVER), 0.0, of_vector(e, "exp", x))
        e.store(logs.part(at, as_number(e, at) + _LANES).pointer, share)


def _emit(row: Floats, frame: Floats, labels: Ints, blank: int) -> None:
    """Adds the score of each state's class. Even states are blanks, and odd ones labels."""
    for at, label in enumerate(labels):
        row[2 * at] += frame[blank]
        row[2 * at + 1] += frame[label]
    row[2 * len(labels)] += frame[blank]


# A row of states has whole vectors, and two impossible states on each side.
_MARGIN = _LANES + 4
_WORKING_ROWS = 4


def _align(
    unit: int,
    scores: Floats,
    lengths: Ints,
    all_labels: Ints,
    starts: Ints,
    losses: Floats,
    shares: Floats,
    room: Floats,
    frames: int,
    batch: int,
    classes: int,
    blank: int,
    merges: bool,
) -> None:
    """The forward and the backward pass over one sequence, in logarithms."""
    labels, length = all_labels[starts[unit] : starts[unit + 1]], max(min(lengths[unit], frames), 0)
    states = 2 * len(labels) + 1
    width = states + _LANES - 1 & -_LANES
    stride = width + 4
    own = room[(2 * starts[unit] + unit * _MARGIN) * (frames + 1 + _WORKING_ROWS) :]
    for at in range(stride * (length + 1 + _WORKING_ROWS)):
        own[at] = _NEVER
    for time in range(frames):
        for kind in range(classes):
            shares[(time * batch + unit) * classes + kind] = 0.0
    may_stay, may_jump = own[:stride], own[stride : 2 * stride]
    for state in range(states):
        label = state // 2
        if merges or state % 2 == 0:
            may_stay[state] = 0.0
        if state % 2 and state > 1 and not (merges and labels[label] == labels[label - 1]):
            may_jump[state] = 0.0
    # Before the first frame, everything is in the first blank.
    forward = own[_WORKING_ROWS * stride :]
    forward[2] = 0.0
    for time in range(length):
        before, row = forward[time * stride :], forward[(time + 1) * stride + 2 :][:width]
        _advance(row, before[2:], before[1:], before, may_stay, may_jump)
        row[min(states, width - 1)] = _NEVER  # The count of states is odd, so this is past them.
        _emit(row, scores[(time * batch + unit) * classes :], labels, blank)
    last = forward[length * stride + 2 + states - 2 :]
    whole = log_add(last[0], last[1])
    losses[unit] = -whole
    if whole == _NEVER:
        return
    backward, later = own[2 * stride :][:stride], own[3 * stride :][:stride]
    later[states - 1] = 0.0
    for time in range(length - 1, -1, -1):
        _advance(backward[:width], later, later[1:], later[2:], may_stay, may_jump[2:])
        row = forward[(time + 1) * stride + 2 :][:width]
        _to_shares(row, backward, whole)
        first, blanks = (time * batch + unit) * classes, row[states - 1]
        for at, label in enumerate(labels):
            shares[first + label] += row[2 * at + 1]
            blanks += row[2 * at]
        shares[first + blank] += blanks
        _emit(backward, scores[first:], labels, blank)
        backward, later = later, backward


def ctc_loss(
    scores: Value, lengths: Value, labels: Sequences, blank: Dim, merges: bool
) -> tuple[Value, Value]:
    """Minus the log-probability of each labelling, and each class's share of it in each frame.

    `scores` are log-probabilities, as `[frames, batch, classes]`. A labelling that cannot fit
    has an infinite loss and no shares. With `merges`, a run of one label counts once.
    """
    (frames, batch, classes), items = scores.shape, labels.items
    states = 2 * items.size + batch * _MARGIN
    losses, shares = prim.kernel(
        _ALIGN,
        [scores, lengths, prim.max(prim.min(items, classes - 1), 0), labels.starts],
        [prim.Buffer([batch], scores.dtype), prim.Buffer(scores.shape, scores.dtype)],
        units=batch,
        cycles=30 * states * frames + scores.size,
        scratch=[prim.Buffer([states, frames + 1 + _WORKING_ROWS], scores.dtype)],
        sizes=(frames, batch, classes, blank),
        options=[merges],
    )
    return losses, shares


COUNT_EDITS, _ALIGN = prim.Algorithm(count_edits), prim.Algorithm(_align)
