"""Sparse products, suppression, CTC and samplers, at sizes that reach all of their kernels."""

import os
import subprocess
import sys

import numpy as np
import pytest

import thinflow as tf
from op_table import case, table_tests
from oracle import assert_same_outcome, program_tests
from thinflow.columns import strings
from thinflow.core.catalog import OPS

NUMBERS = np.random.default_rng(0)
f32, i32, i64 = np.float32, np.int32, np.int64


def normal(*shape, dtype=f32):
    return NUMBERS.standard_normal(shape).astype(dtype)


def product(width, dtype=f32, entries=40, **attrs):
    """Some rows are empty, some entries repeat, and none are in order."""
    indices = np.stack([NUMBERS.integers(9, size=entries), NUMBERS.integers(7, size=entries)], 1)
    b = normal(12 if attrs.get("adjoint_a") else 7, width) * 4
    return case(
        "SparseTensorDenseMatMul",
        a_indices=indices,
        a_values=(normal(entries) * 2).astype(dtype),
        a_shape=i64([12, 7]),
        b=(b.T if attrs.get("adjoint_b") else b).astype(dtype),
        **attrs,
    )


def segments(op, first="data", rows=6, **more):
    ids = {"indices": i32([5, 0, 0, 3, 5, 2]), "segment_ids": i32([0, 0, 2, 2, 2, 5])}
    return case(op, **{first: normal(rows, 3, 5)}, **ids | more)


def boxes(*shape):
    """Half of them have their corners the wrong way round."""
    centres, halves = NUMBERS.uniform(0, 1, (*shape, 2)), NUMBERS.uniform(-0.2, 0.2, (*shape, 2))
    return np.concatenate([centres - halves, centres + halves], -1).astype(f32)


def suppression(op, count=90, most=40, iou_threshold=0.2, score_threshold=-1.0, **more):
    limits = {"iou_threshold": f32(iou_threshold), "score_threshold": f32(score_threshold)}
    given = {"boxes": boxes(count), "scores": normal(count), "max_output_size": i32(most)}
    return case(op, gradient_order=0, **given | limits | more)


def combined(kinds, per_class, total, **attrs):
    return case(
        "CombinedNonMaxSuppression",
        boxes=boxes(3, 50, kinds),
        scores=normal(3, 50, 4),
        max_output_size_per_class=i32(per_class),
        max_total_size=i32(total),
        iou_threshold=f32(0.15),
        score_threshold=f32(0.3),
        gradient_order=0,
        **attrs,
    )


def ctc(rows, lengths, dtype=f32, **attrs):
    places = [(row, at) for row, labels in enumerate(rows) for at in range(len(labels))]
    return case(
        "CTCLoss",
        inputs=normal(14, len(rows), 5, dtype=dtype) * 2,
        labels_indices=i64(places).reshape(-1, 2),
        labels_values=i32([label for labels in rows for label in labels]),
        sequence_length=i32(lengths),
        **attrs,
    )


def decoder(op, **attrs):
    given = {"inputs": normal(24, 3, 6) * 3, "sequence_length": i32([24, 9, 17])}
    return case(op, gradient_order=0, **given, **attrs)


def sampler(op, shape, **more):
    return case(op, gradient_order=0, shape=i32(shape), seed=i32([3, 4]), **more)


LABELS = [[0, 0, 1, 3, 2, 2, 1, 0, 3], [2], [1, 3, 1, 3]]
# The overlap of these is 0.7 in float32, and a little more than that threshold in float64.
ON_THE_THRESHOLD = f32([[0, 0, 10, 1], [0, 0, 7, 1]])

test_op_matches_tensorflow = table_tests(
    [
        product(1),
        product(127),
        product(35, np.float64, adjoint_a=True),
        product(16, adjoint_b=True),
        product(3, i32),
        product(4, entries=0),
        *(segments(f"SparseSegment{kind}") for kind in ("Sum", "Mean", "SqrtN")),
        segments("SparseSegmentSum", sparse_gradient=True),
        segments("SparseSegmentMeanWithNumSegments", num_segments=i32(8)),
        segments("SparseSegmentSumWithNumSegments", num_segments=i32(5)),
        segments("SparseSegmentSum", rows=5),
        segments("SparseSegmentSum", segment_ids=i32([0, 2, 1, 2, 2, 5])),
        segments("SparseSegmentSqrtNGrad", "grad", output_dim0=i32(9), gradient_order=0),
        segments("SparseSegmentMeanGradV2", "grad", dense_output_dim0=i32(9), gradient_order=0),
        suppression("NonMaxSuppressionV3"),
        suppression("NonMaxSuppressionV3", most=5, score_threshold=-np.inf),
        suppression("NonMaxSuppressionV3", count=0),
        suppression("NonMaxSuppressionV3", scores=NUMBERS.integers(3, size=90).astype(f32)),
        suppression(
            "NonMaxSuppressionV3", 2, iou_threshold=0.7, boxes=ON_THE_THRESHOLD, scores=f32([2, 1])
        ),
        suppression("NonMaxSuppressionV3", iou_threshold=1.5),
        suppression("NonMaxSuppressionV4", most=120, pad_to_max_output_size=True),
        suppression("NonMaxSuppressionV5", soft_nms_sigma=f32(0)),
        suppression("NonMaxSuppressionV5", score_threshold=0.1, soft_nms_sigma=f32(0.1)),
        combined(1, 100, 30),
        combined(4, 3, 30, clip_boxes=False),
        combined(4, 5, 70, pad_per_class=True),
        ctc(LABELS, [14, 3, 9]),
        ctc(LABELS, [14, 1, 4], np.float64, tolerance=1e-6, reason="TensorFlow adds in float32."),
        ctc(LABELS, [12, 3, 9], ctc_merge_repeated=False),
        ctc(LABELS, [9, 3, 9], preprocess_collapse_repeated=True),
        ctc(LABELS, [8, 0, 9], ignore_longer_outputs_than_inputs=True),
        ctc(LABELS, [10, 3, 9]),
        ctc(LABELS, [8, 3, 9]),
        ctc(LABELS, [15, 3, 9]),
        ctc([[1, 2, 4, 4], [4], [3]], [6, 5, 2]),
        ctc([[1, 4, 2]], [6]),
        decoder("CTCGreedyDecoder", merge_repeated=True, blank_index=2),
        decoder("CTCGreedyDecoder"),
        decoder("CTCBeamSearchDecoder", beam_width=40, top_paths=3, merge_repeated=False),
        decoder("CTCBeamSearchDecoder", beam_width=1, top_paths=1),
        decoder("CTCBeamSearchDecoder", beam_width=12, top_paths=12),
        sampler("StatelessTruncatedNormal", [33, 7], dtype=tf.float32),
        sampler("StatelessTruncatedNormal", [101], dtype=tf.float64),
        sampler("StatelessRandomGammaV2", [20, 4], alpha=f32([0.3, 1, 2.5, 40])),
        sampler("StatelessRandomPoisson", [20, 4], lam=f32([0, 3, 12, 900]), dtype=tf.int32),
        sampler(
            "StatelessRandomBinomial",
            [20, 4],
            counts=f32([5, 40, 300, 0]),
            probs=f32([0.3, 0.9, 0.4, 0.5]),
            dtype=tf.int32,
        ),
    ]
)


def sparse_rows(tf, lengths, items):
    values = np.random.default_rng(len(lengths) + sum(lengths)).choice(items, sum(lengths))
    return tf.RaggedTensor.from_row_lengths(values, lengths).to_sparse()


def in_function(tf, function, *arguments):
    """Two calls, so that a state has to move on as TensorFlow's does."""
    tf.random.set_seed(1)
    traced = tf.function(function)
    return [traced(*arguments) for _ in range(2)]


def eagerly(tf, function, *arguments):
    tf.random.set_seed(1)
    return [function(*arguments) for _ in range(2)]


ROWS, SORTED_IDS = normal(1000, 9), np.sort(NUMBERS.integers(700, size=1000))
TRUE = i64([[1, 7], [300, 7]])
WEIGHTS = list(np.linspace(1.0, 30.0, 700))
# One row, since TensorFlow starts the stream anew for the rows that each thread takes.
LOGITS = np.where(normal(1, 40000) > 2, -np.inf, normal(1, 40000)).astype(f32)


def both_ways(draw):
    """Two programs for `draw(tf)`."""
    return [lambda tf, run=run: run(tf, lambda: draw(tf)) for run in (eagerly, in_function)]


def scattered(tf, seed, share):
    dense = np.random.default_rng(seed).integers(-3, 4, (40, 30, 20)).astype(f32)
    return tf.sparse.from_dense(
        dense * (np.random.default_rng(seed + 9).random(dense.shape) < share)
    )


test_program_matches_tensorflow = program_tests(
    [
        lambda tf: tf.edit_distance(
            sparse_rows(tf, [40, 0, 300, 0, 7], [1, 2, 3]),
            sparse_rows(tf, [50, 3, 9, 0, 0], [1, 2]),
        ),
        lambda tf: tf.edit_distance(
            sparse_rows(tf, [200, 90], [b"a", b"bc"]),
            sparse_rows(tf, [150, 99], [b"a", b"c"]),
            False,
        ),
        *both_ways(lambda tf: tf.math.segment_max(ROWS, tf.identity(SORTED_IDS))),
        *both_ways(lambda tf: tf.math.segment_mean(ROWS, SORTED_IDS[::-1])),
        *both_ways(lambda tf: tf.sparse.segment_sqrt_n(ROWS, SORTED_IDS[::-1], SORTED_IDS)),
        lambda tf: in_function(tf, tf.math.segment_sum, ROWS, SORTED_IDS),
        lambda tf: in_function(tf, tf.sparse.segment_mean, ROWS, SORTED_IDS[::-1], SORTED_IDS),
        *both_ways(lambda tf: tf.random.shuffle(tf.range(5000), seed=2)),
        *both_ways(lambda tf: tf.random.shuffle(tf.reshape(tf.range(12), [6, 2]), seed=2)),
        *both_ways(lambda tf: tf.random.categorical(LOGITS, 7, seed=2)),
        *both_ways(lambda tf: tf.random.poisson([3000], [2.0, 50.0, 0.1], seed=2)),
        *both_ways(lambda tf: tf.random.gamma([30, 100], [[0.5], [3.0], [1.0]], seed=2)),
        *both_ways(lambda tf: tf.random.uniform([1 << 10, 1 << 9], seed=2)[::99, ::99]),
        *both_ways(lambda tf: tf.random.truncated_normal([1 << 19], seed=2)[::9999]),
        *both_ways(lambda tf: tf.random.uniform_candidate_sampler(TRUE, 2, 300, True, 700, 2)),
        *both_ways(lambda tf: tf.random.log_uniform_candidate_sampler(TRUE, 2, 300, True, 700, 2)),
        *both_ways(lambda tf: tf.random.log_uniform_candidate_sampler(TRUE, 2, 9, False, 700, 2)),
        *both_ways(
            lambda tf: tf.random.fixed_unigram_candidate_sampler(
                TRUE, 2, 300, True, 700, unigrams=WEIGHTS, seed=2
            )
        ),
        *both_ways(
            lambda tf: tf.nn.compute_accidental_hits(TRUE, tf.constant([7, 2, 1], "int64"), 2)
        ),
        lambda tf: tf.random.Generator.from_seed(1, "philox").binomial([5000, 2], [9.0, 99.0], 0.4),
    ]
)


def test_ordered_sparse_tensors_are_merged(monkeypatch):
    monkeypatch.setattr(strings, "patience", 0)
    assert_same_outcome(
        lambda tf: [
            tf.sparse.add(scattered(tf, 1, 0.6), scattered(tf, 2, 0.4), 0.5),
            tf.sparse.maximum(scattered(tf, 1, 0.0), scattered(tf, 2, 0.9)),
        ]
    )


def test_large_eager_ops_with_equal_signatures_keep_their_own_code():
    """The second of each pair finds the first in the cache on disk, unless their keys differ."""
    program = """if True:
        import numpy as np, thinflow as tf
        assert tf.reduce_min(tf.random.uniform([1 << 19])) >= 0
        assert tf.reduce_min(tf.random.normal([1 << 19])) < 0
        rows, ids = np.ones([9000, 2], "f"), np.zeros(9000, "i")
        assert tf.math.segment_sum(rows, ids)[0, 0] == 9000
        assert tf.math.segment_mean(rows, ids)[0, 0] == 1
    """
    environment = {name: value for name, value in os.environ.items() if name != "THINFLOW_VERIFY"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


@pytest.mark.parametrize("width", [1, 2, 7, 30])
def test_a_narrow_beam_finds_what_numpy_finds(width, monkeypatch):
    """A prefix that leaves the beam and returns has to merge with its child that stayed."""
    inputs, lengths = normal(40, 4, 3), i32([40, 1, 0, 33])

    def search(inputs):
        (decoded,), scores = tf.nn.ctc_beam_search_decoder(inputs, lengths, width)
        return decoded.indices, decoded.values, scores

    monkeypatch.setattr(OPS["CTCBeamSearchDecoder"], "compile_from", np.inf)
    monkeypatch.setattr(OPS["CTCBeamSearchDecoder"], "cached_attrs", {})
    for found, expected in zip(tf.function(search)(inputs), search(inputs), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5)
