"""Decoders for connectionist temporal classification."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.core.dtypes import FLOATS
from thinflow.core.registry import op
from thinflow.core.shapes import merge_dims
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShapes

Labels = tuple[int, ...]


def _batch_size(inputs: Tensor, sequence_length: Tensor) -> int | None:
    return merge_dims(inputs.shape.with_rank(3)[1], sequence_length.shape.with_rank(1)[0])


def _sequences(inputs: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    if ((lengths > len(inputs)) | (lengths < 0)).any():
        raise ValueError(f"sequence_length must be from 0 to {len(inputs)}, but is {lengths}")
    return [inputs[:length, row] for row, length in enumerate(lengths)]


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


def _beam_search(frames: np.ndarray, width: int) -> list[tuple[Labels, float]]:
    """The likeliest prefixes with their log-probabilities, best first. The last class is blank."""
    beams: list[Labels] = [()]
    # For each prefix, the log-probability of the alignments that end in a blank, and in a label.
    blank, label = np.zeros(1), np.full(1, -np.inf)
    frames = frames.astype(np.float64)
    for frame in frames - np.logaddexp.reduce(frames, axis=1, keepdims=True):
        total, places = np.logaddexp(blank, label), {beam: i for i, beam in enumerate(beams)}
        grown, stayed = total[:, None] + frame[:-1], np.full(len(beams), -np.inf)
        for place, beam in enumerate(beams):
            if beam:
                grown[place, beam[-1]] = blank[place] + frame[beam[-1]]
                stayed[place] = label[place] + frame[beam[-1]]
        for place, beam in enumerate(beams):
            if beam and (parent := places.get(beam[:-1])) is not None:
                stayed[place] = np.logaddexp(stayed[place], grown[parent, beam[-1]])
                grown[parent, beam[-1]] = -np.inf
        blank = np.r_[total + frame[-1], np.full(grown.size, -np.inf)]
        label = np.r_[stayed, grown.ravel()]
        total = np.logaddexp(blank, label)
        best = np.argsort(-total, kind="stable")[: min(width, max(np.isfinite(total).sum(), 1))]
        children = (divmod(index - len(beams), len(frame) - 1 or 1) for index in best.tolist())
        beams = [
            beams[index] if parent < 0 else (*beams[parent], last)
            for index, (parent, last) in zip(best, children, strict=True)
        ]
        blank, label = blank[best], label[best]
    return list(zip(beams, np.logaddexp(blank, label).tolist(), strict=True))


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

    def shape(inputs: Tensor, sequence_length: Tensor, *, top_paths: int) -> InferredShapes:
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
