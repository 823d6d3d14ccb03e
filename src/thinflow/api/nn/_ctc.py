"""Connectionist temporal classification: its loss, and decoding."""

from __future__ import annotations

import math
from typing import Any

from thinflow import api as tf
from thinflow.api.nn._losses import widened
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike

# As in TensorFlow, a labelling that cannot fit its frames costs about this much, not infinity.
_LOG_ALMOST_ZERO = math.log(1e-307)
# Finite, so that gradients through it are 0 and not NaN.
_LOG_ZERO = -1e30


def ctc_loss(
    labels: TensorLike,
    logits: TensorLike,
    label_length: TensorLike,
    logit_length: TensorLike,
    logits_time_major: bool = True,
    unique: Any = None,
    blank_index: int | None = None,
    name: str | None = None,
) -> Tensor:
    """The negative log-probability of each row of `labels`, summed over all its alignments.

    `unique` is only a hint for speed, and does not change the result.
    """
    logits = convert_to_tensor(logits)
    if isinstance(labels, tf.SparseTensor):
        if blank_index is None:
            raise ValueError("blank_index must be given when the labels are a SparseTensor.")
        rows = labels.indices[:, 0]
        label_length = raw.UnsortedSegmentSum(tf.ones_like(rows), rows, labels.dense_shape[0])
        labels = tf.sparse.to_dense(labels)
    scores = raw.LogSoftmax(widened(logits))
    if not logits_time_major:
        scores = tf.transpose(scores, [1, 0, 2])
    labels, label_length = tf.cast(labels, "int32"), tf.cast(label_length, "int32")
    blank = tf.cast(0 if blank_index is None else blank_index, "int32") % tf.shape(scores)[2]
    ends = _forward(scores, _states(labels, label_length, blank), tf.cast(logit_length, "int32"))
    # An alignment ends on the last label or on the blank after it.
    last = 2 * label_length[:, None] + [0, 1]
    ends = tf.gather(_shifted(ends, 1, keep_all=True), last, batch_dims=1)
    return tf.cast(-tf.reduce_logsumexp(ends, 1), logits.dtype, name=name)


def _states(labels: TensorLike, lengths: TensorLike, blank: Tensor) -> Tensor:
    """Each row's labels with a blank before, between and after them."""
    batch, width = tf.shape(labels)[0], tf.shape(labels)[1]
    labels = tf.where(tf.sequence_mask(lengths, width), labels, blank)
    pairs = tf.stack([tf.fill([batch, width], blank), labels], 2)
    return tf.concat([tf.reshape(pairs, [batch, 2 * width]), tf.fill([batch, 1], blank)], 1)


def _shifted(scores: TensorLike, steps: int, keep_all: bool = False) -> Tensor:
    padded = tf.pad(scores, [[0, 0], [steps, 0]], constant_values=_LOG_ZERO)
    return padded if keep_all else padded[:, :-steps]


def _forward(scores: Any, states: Any, frame_counts: Tensor) -> Tensor:
    """The log-probability of being in each state after a row's last frame."""
    emitted = tf.gather(tf.transpose(scores, [1, 0, 2]), states, axis=2, batch_dims=1)
    emitted = tf.transpose(emitted, [1, 0, 2])
    # A blank may be skipped between two different labels.
    may_skip = states != tf.pad(states, [[0, 0], [2, 0]], constant_values=-1)[:, :-2]
    running = tf.range(tf.shape(scores)[0])[:, None, None] < frame_counts[:, None]
    shape = emitted.shape[1:]

    def step(before: Any, frame: Any) -> Any:
        skipping = tf.where(may_skip, _shifted(before, 2), _LOG_ZERO)
        ways = tf.stack([before, _shifted(before, 1), skipping])
        after = tf.where(frame[1], tf.reduce_logsumexp(ways, 0) + frame[0], before)
        return tf.ensure_shape(after, shape)

    later = tf.cast(tf.range(tf.shape(states)[1]) > 0, scores.dtype)
    start = tf.broadcast_to(later * _LOG_ALMOST_ZERO, tf.shape(states))
    return tf.foldl(step, (emitted, running), tf.ensure_shape(start, shape))


def ctc_greedy_decoder(
    inputs: TensorLike,
    sequence_length: TensorLike,
    merge_repeated: bool = True,
    blank_index: int | None = None,
) -> tuple[list[Any], Any]:
    """The best class of each frame without the blanks, and the negated sum of those logits."""
    *parts, score = raw.CTCGreedyDecoder(
        inputs, sequence_length, merge_repeated=merge_repeated, blank_index=blank_index
    )
    return [tf.SparseTensor(*parts)], score


def ctc_beam_search_decoder(
    inputs: TensorLike, sequence_length: TensorLike, beam_width: int = 100, top_paths: int = 1
) -> tuple[list[Any], Any]:
    """The likeliest labellings and their log-probabilities. The last class is the blank."""
    *parts, scores = raw.CTCBeamSearchDecoder(
        inputs, sequence_length, beam_width=beam_width, top_paths=top_paths, merge_repeated=False
    )
    return list(map(tf.SparseTensor, *parts)), scores


def _packed_left(values: TensorLike, kept: TensorLike, width: Tensor) -> Tensor:
    """The kept values of each row, moved to its front and followed by zeros."""
    places = tf.cumsum(tf.cast(kept, "int32"), 1, exclusive=True)
    rows = tf.broadcast_to(tf.range(tf.shape(values)[0])[:, None], tf.shape(values))
    indices = tf.boolean_mask(tf.stack([rows, places], 2), kept)
    return tf.scatter_nd(indices, tf.boolean_mask(values, kept), [tf.shape(values)[0], width])


def collapse_repeated(
    labels: TensorLike, seq_length: TensorLike, name: str | None = None
) -> tuple[Any, Any]:
    """Merges each run of equal labels into one. Gives the padded labels and their new lengths."""
    labels, seq_length = convert_to_tensor(labels), convert_to_tensor(seq_length)
    new = tf.pad(labels[:, 1:] != labels[:, :-1], [[0, 0], [1, 0]], constant_values=True)
    kept = new & tf.sequence_mask(seq_length, tf.shape(labels)[1])
    lengths = tf.reduce_sum(tf.cast(kept, "int32"), 1)
    collapsed = _packed_left(labels, kept, tf.reduce_max(lengths))
    return tf.identity(collapsed, name), tf.cast(lengths, seq_length.dtype)


def ctc_unique_labels(labels: TensorLike, name: str | None = None) -> list[Any]:
    """Each row's distinct labels, padded with zeros, and the place among them of every label."""
    labels = tf.cast(labels, "int64")
    width = tf.shape(labels)[1]
    first = tf.argmax(tf.cast(labels[:, :, None] == labels[:, None], "int32"), 2, "int32")
    new = first == tf.range(width)
    places = tf.gather(tf.cumsum(tf.cast(new, "int32"), 1, exclusive=True), first, batch_dims=1)
    return [tf.identity(_packed_left(labels, new, width), name), places]
