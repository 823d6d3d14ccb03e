"""Connectionist temporal classification: its decoders and its loss."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.algorithms import alignment, decoding
from thinflow.compiler.algorithms.sparse import group_by_row
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.shapes import merge_dims
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShapes

Labels = tuple[int, ...]
# The NumPy kernels loop over frames in Python.
_COMPILE_FROM = 1 << 9


def _batch_size(inputs: Tensor, sequence_length: Tensor) -> int | None:
    return merge_dims(inputs.shape.with_rank(3)[1], sequence_length.shape.with_rank(1)[0])


def _sequences(inputs: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    if ((lengths > len(inputs)) | (lengths < 0)).any():
        raise ValueError(f"sequence_length must be from 0 to {len(inputs)}, but is {lengths}")
    return [inputs[:length, row] for row, length in enumerate(lengths)]


def _require_lengths(inputs: Value, lengths: Value) -> None:
    frames, batch, classes = inputs.shape
    if lengths.size != batch or classes == 0:
        raise ValueError(f"Inputs of shape {list(inputs.shape)} do not fit {lengths.size} lengths")
    message = f"sequence_length must be from 0 to {frames}, but has {{}}"
    prim.check((lengths >= 0) & (lengths <= frames), message, lengths)


def _log_softmax(inputs: Value) -> Value:
    shifted = prim.widen(inputs) - prim.reduce("max", prim.widen(inputs), [2], True)
    return shifted - prim.log(prim.reduce("sum", prim.exp(shifted), [2], True))


def _merged(labels: Sequence[int]) -> list[int]:
    return [label for place, label in enumerate(labels) if not place or label != labels[place - 1]]


def _sparse(rows: list[Any]) -> list[np.ndarray]:
    places = [(row, column) for row, labels in enumerate(rows) for column in range(len(labels))]
    return [
        np.array(places, np.int64).reshape(-1, 2),
        np.array([label for labels in rows for label in labels], np.int64),
        np.array([len(rows), max(map(len, rows), default=0)], np.int64),
    ]


@op(
    "CTCGreedyDecoder",
    "inputs: T, sequence_length: int32",
    "decoded_indices: int64, decoded_values: int64, decoded_shape: int64, log_probability: T",
    "merge_repeated: bool = False, blank_index: int = -1, T: type = float32",
    T=FLOATS,
)
class CTCGreedyDecoder:
    differentiable = False
    compile_from = _COMPILE_FROM

    def shape(inputs: Tensor, sequence_length: Tensor) -> InferredShapes:
        return [None, 2], [None], [2], [_batch_size(inputs, sequence_length), 1]

    def kernel(
        inputs: Array, lengths: Array, *, merge_repeated: bool, blank_index: int
    ) -> Sequence[Array]:
        blank, rows, scores = range(inputs.shape[2])[blank_index], [], []
        for frames in _sequences(inputs, lengths):
            best = frames.argmax(axis=1).tolist()
            rows.append([x for x in (_merged(best) if merge_repeated else best) if x != blank])
            scores.append(-frames.max(axis=1).sum())
        return *_sparse(rows), np.array(scores, inputs.dtype).reshape(-1, 1)

    def lower(
        inputs: Value, lengths: Value, *, merge_repeated: bool, blank_index: int
    ) -> Sequence[Value]:
        _require_lengths(inputs, lengths)
        frames, batch, classes = inputs.shape
        if not -classes <= blank_index < classes:
            raise ValueError(f"blank_index = {blank_index} is not among {classes} classes")
        top = prim.reduce("max", inputs, [2], True)
        is_best = prim.eq(inputs, top) | prim.is_nan(inputs)
        best = prim.reduce("min", prim.select(is_best, prim.iota(inputs.shape, 2), classes), [2])
        counted = prim.iota([frames, batch, 1], 0) < prim.reshape(lengths, [batch, 1])
        scores = -prim.reduce("sum", prim.select(counted, top, 0), [0])
        blank = blank_index + classes * (blank_index < 0)
        return *decoding.collapse(
            prim.transpose(best, [1, 0]), lengths, blank, merge_repeated
        ), scores


def _beam_search(frames: Array, width: int) -> list[tuple[Labels, float]]:
    """The likeliest prefixes with their log-probabilities, best first. The last class is blank."""
    # For each prefix, the log-probability of the alignments that end in a blank, and in a label.
    beams: dict[Labels, tuple[float, float]] = {(): (0.0, -np.inf)}
    frames = frames.astype(np.float64)
    for frame in (frames - np.logaddexp.reduce(frames, axis=1, keepdims=True)).tolist():
        beams = _next_beams(beams, frame, width)
    return [(prefix, np.logaddexp(*ends)) for prefix, ends in beams.items()]


def _next_beams(
    beams: dict[Labels, tuple[float, float]], frame: list[float], width: int
) -> dict[Labels, tuple[float, float]]:
    totals = {prefix: float(np.logaddexp(*ends)) for prefix, ends in beams.items()}

    def grown(prefix: Labels, label: int) -> float:
        return frame[label] + (beams[prefix][0] if prefix[-1:] == (label,) else totals[prefix])

    # A heap of (total, minus the order of arrival, prefix, its ends), whose first is the worst.
    best: list[tuple[float, int, Labels, tuple[float, float]]] = []
    arrivals = itertools.count(0, -1)

    def offer(prefix: Labels, blank: float, label: float) -> None:
        entry = float(np.logaddexp(blank, label)), next(arrivals), prefix, (blank, label)
        if entry[0] > -np.inf:
            (heapq.heappush if len(best) < width else heapq.heappushpop)(best, entry)

    for prefix, (_, label) in beams.items():
        label += frame[prefix[-1]] if prefix else 0
        if prefix and prefix[:-1] in beams:
            label = np.logaddexp(label, grown(prefix[:-1], prefix[-1]))
        offer(prefix, totals[prefix] + frame[-1], label)
    barren = set()
    for prefix in beams:
        if prefix in barren or (len(best) == width and totals[prefix] <= best[0][0]):
            continue
        for kind in range(len(frame) - 1):
            child = (*prefix, kind)
            if child not in beams:
                offer(child, -np.inf, grown(prefix, kind))
            elif len(best) == width and all(entry[2] != child for entry in best):
                barren.add(child)  # TensorFlow forgets a beam that it finds pushed out.
    found = {prefix: ends for *_, prefix, ends in sorted(best, reverse=True)}
    return found or {next(iter(beams)): (-np.inf, -np.inf)}


@op(
    "CTCBeamSearchDecoder",
    "inputs: T, sequence_length: int32",
    "decoded_indices: top_paths*int64, decoded_values: top_paths*int64, "
    "decoded_shape: top_paths*int64, log_probability: T",
    "beam_width: int, top_paths: int, merge_repeated: bool = True, T: type = float32",
    T=FLOATS,
)
class CTCBeamSearchDecoder:
    differentiable = False
    compile_from = _COMPILE_FROM // 4  # Its kernel goes through the classes for each beam.

    def shape(
        inputs: Tensor, sequence_length: Tensor, *, beam_width: int, top_paths: int
    ) -> InferredShapes:
        if min(beam_width, top_paths) < 1:
            raise ValueError(
                f"beam_width = {beam_width} and top_paths = {top_paths} must be positive"
            )
        parts = ([shape] * top_paths for shape in ([None, 2], [None], [2]))
        return *parts, [_batch_size(inputs, sequence_length), top_paths]

    def kernel(
        inputs: Array, lengths: Array, *, beam_width: int, top_paths: int, merge_repeated: bool
    ) -> Sequence[Array | Sequence[Array]]:
        found = [_beam_search(frames, beam_width) for frames in _sequences(inputs, lengths)]
        if any(len(beams) < top_paths for beams in found):
            raise ValueError(f"The search found fewer than top_paths = {top_paths} labellings")
        finish = _merged if merge_repeated else list
        paths = [_sparse([finish(beams[rank][0]) for beams in found]) for rank in range(top_paths)]
        scores = [[score for _, score in beams[:top_paths]] for beams in found]
        return *zip(*paths, strict=True), np.array(scores, inputs.dtype).reshape(-1, top_paths)

    def lower(
        inputs: Value, lengths: Value, *, beam_width: int, top_paths: int, merge_repeated: bool
    ) -> Sequence[Value | Sequence[Value]]:
        _require_lengths(inputs, lengths)
        frames, batch, _ = inputs.shape
        labels, counts, scores = decoding.beam_search(
            _log_softmax(inputs), lengths, beam_width, top_paths
        )
        prim.check(counts >= 0, f"The search found fewer than top_paths = {top_paths} labellings")
        paths = [
            decoding.collapse(
                prim.reshape(prim.slice_axis(labels, 0, rank, 1), [batch, frames]),
                prim.slice_axis(counts, 0, rank, 1),
                -1,
                merge_repeated,
            )
            for rank in range(top_paths)
        ]
        return *zip(*paths, strict=True), prim.convert(scores, inputs.dtype)


def _alignments(scores: Array, labels: Array, blank: int, merges: bool) -> Array:
    """For each frame, the log-probability of being in each state after it.

    The states are the labels, with a blank before, between and after them.
    """
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    may_stay = merges | (states == blank)
    may_jump = (states != blank) & ~(merges & (states == np.roll(states, 2)))
    rows = [np.where(np.arange(len(states)), -np.inf, 0)]
    for frame in scores:
        before = np.pad(rows[-1], (2, 0), constant_values=-np.inf)
        stay, jump = (
            np.where(may_stay, before[2:], -np.inf),
            np.where(may_jump, before[:-2], -np.inf),
        )
        rows.append(np.logaddexp.reduce([stay, before[1:-1], jump]) + frame[states])
    return np.array(rows[1:])


def _loss_and_gradient(
    frames: Array, labels: Array, blank: int, merges: bool
) -> tuple[float, Array]:
    scores = frames - np.logaddexp.reduce(frames, axis=1, keepdims=True)
    forward = _alignments(scores, labels, blank, merges)
    backward = _alignments(scores[::-1], labels[::-1], blank, merges)[::-1, ::-1]
    whole, gradient = np.logaddexp.reduce(forward[-1, -2:]), np.exp(scores)
    for state in range(forward.shape[1] if whole > -np.inf else 0):
        kind = labels[state // 2] if state % 2 else blank
        share = np.exp(forward[:, state] + backward[:, state] - scores[:, kind] - whole)
        gradient[:, kind] -= np.where(scores[:, kind] > -np.inf, share, 0)
    return -whole, gradient


_TOO_SHORT = (
    "Not enough time for target transition sequence: a sequence has more labels than frames"
)
_BAD_LABEL = "A label must be a class other than the blank, and only padding may follow padding"


def _define_loss(name: str, blank_is_last: bool, types: str) -> None:
    """With the blank last, larger labels are padding."""

    def shape(inputs: Tensor, indices: Tensor, values: Tensor, lengths: Tensor) -> InferredShapes:
        merge_dims(indices.shape.merge_with([None, 2])[0], values.shape.with_rank(1)[0])
        batch = _batch_size(inputs, lengths)
        return [batch], inputs.shape.merge_with([None, batch, None])

    def kernel(
        inputs: Array, indices: Array, values: Array, lengths: Array, **attrs: bool
    ) -> Sequence[Array]:
        _, batch, classes = inputs.shape
        blank = classes - 1 if blank_is_last else 0
        if ((indices[:, 0] < 0) | (indices[:, 0] >= batch)).any():
            raise ValueError(f"labels_indices has a row that is out of range [0, {batch})")
        losses, gradient = np.zeros(batch, inputs.dtype), np.zeros_like(inputs)
        for row, frames in enumerate(_sequences(inputs, lengths)):
            given = values[indices[:, 0] == row]
            labels = (
                np.array(_merged(given), int) if attrs["preprocess_collapse_repeated"] else given
            )
            real = labels < classes - blank_is_last
            if (labels < 1 - blank_is_last).any() or (real[1:] > real[:-1]).any():
                raise ValueError(_BAD_LABEL)
            if len(given) > len(frames) and not attrs["ignore_longer_outputs_than_inputs"]:
                raise ValueError(_TOO_SHORT)
            if len(frames) and len(given) <= len(frames):
                losses[row], gradient[: len(frames), row] = _loss_and_gradient(
                    frames.astype(np.float64), labels[real], blank, attrs["ctc_merge_repeated"]
                )
        return losses, gradient

    def lower(
        inputs: Value, indices: Value, values: Value, lengths: Value, **attrs: bool
    ) -> Sequence[Value]:
        _require_lengths(inputs, lengths)
        frames, batch, classes = inputs.shape
        rows = prim.reshape(prim.slice_axis(indices, 1, 0, 1), values.shape)
        message = f"labels_indices has the row {{}}, which is out of range [0, {batch})"
        prim.check((rows >= 0) & (rows < batch), message, rows)
        prim.check(values >= 1 - blank_is_last, _BAD_LABEL)
        # As in TensorFlow, padding and repeats need frames too.
        ones = prim.constant(1, dtypes.int32)
        fits = prim.scatter("add", prim.full([batch], 0, dtypes.int32), rows, ones) <= lengths
        kept = values < classes - blank_is_last
        if values.size > 1:
            # Padding and repeats are found in the order of the rows.
            order = group_by_row(rows, batch)[1]
            rows, values, kept = (prim.take(x, order) for x in (rows, values, kept))
            follows = prim.eq(rows, _previous(rows, -1))
            prim.check(~(follows & kept) | _previous(kept, True), _BAD_LABEL)
            if attrs["preprocess_collapse_repeated"]:
                kept &= ~(follows & prim.eq(values, _previous(values, -1)))
        starts, order = group_by_row(prim.select(kept, rows, batch), batch + 1)
        if not attrs["ignore_longer_outputs_than_inputs"]:
            prim.check(fits, _TOO_SHORT)
        used, scores = prim.select(fits, lengths, 0), _log_softmax(inputs)
        labels = alignment.Sequences(prim.take(values, order), starts)
        blank = classes - 1 if blank_is_last else 0
        losses, shares = alignment.ctc_loss(
            scores, used, labels, blank, attrs["ctc_merge_repeated"]
        )
        counted = prim.iota([frames, batch, 1], 0) < prim.reshape(used, [batch, 1])
        return prim.select(used > 0, losses, 0), prim.select(counted, prim.exp(scores) - shares, 0)

    def gradient(node: Application, of_loss: Tensor, _: Tensor) -> Gradients:
        slope = raw.PreventGradient(node.outputs[1], message=f"{name} has no second derivative.")
        return raw.ExpandDims(of_loss, 1) * slope, None, None, None

    kind = "T" if types else "float32"
    define_op(
        name,
        f"inputs: {kind}, labels_indices: int64, labels_values: int32, sequence_length: int32",
        f"loss: {kind}, gradient: {kind}",
        "preprocess_collapse_repeated: bool = False, ctc_merge_repeated: bool = True, "
        f"ignore_longer_outputs_than_inputs: bool = False{types}",
        {"T": frozenset({dtypes.float32, dtypes.float64})},
        shape=shape,
        kernel=kernel,
        lower=lower,
        gradient=gradient,
        compile_from=_COMPILE_FROM,
    )


def _previous(vector: Value, first: int) -> Value:
    return prim.pad(prim.slice_axis(vector, 0, 0, vector.size - 1), [(1, 0)], first)


_define_loss("CTCLoss", True, ", T: type = float32")
_define_loss("CTCLossV2", False, "")
