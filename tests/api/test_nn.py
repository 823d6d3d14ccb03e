"""`tf.nn`, against TensorFlow."""

import numpy as np
import pytest

import thinflow
from oracle import assert_same_outcome, floats, ints, program_tests

X = floats(2, 6, 5, 4)
FILTER, POINTWISE, TABLE = floats(3, 2, 4, 2), floats(1, 1, 8, 3), floats(10, 4)
LABELS, VECTOR = ints(2, 6, 5, high=4), floats(4, low=0.5)

LAYERS = [
    lambda nn, x: [nn.gelu(x), nn.gelu(x, True), nn.silu(x), nn.crelu(x), nn.silu(x, 2.0)],
    lambda nn, x: [nn.softmax(x, 1), nn.log_softmax(x, -2), nn.l2_normalize(x, [1, 2])],
    lambda nn, x: nn.conv1d(x[0], FILTER[:, 0], 2, "SAME"),
    lambda nn, x: nn.conv2d(x[None], FILTER, 1, [[0, 0], [1, 0], [2, 1], [0, 0]]),
    lambda nn, x: nn.convolution(x, FILTER, padding="SAME", dilations=2),
    lambda nn, x: nn.conv2d_transpose(x[..., :2], FILTER, [2, 12, 9, 4], 2),
    lambda nn, x: nn.conv1d_transpose(x[0, ..., :2], FILTER[:, 0], [6, 11, 4], 2, "VALID"),
    lambda nn, x: nn.atrous_conv2d_transpose(x[..., :2], FILTER, [2, 6, 5, 4], 2, "SAME"),
    lambda nn, x: nn.separable_conv2d(x, FILTER, POINTWISE, [1] * 4, "SAME", dilations=[2, 2]),
    lambda nn, x: nn.erosion2d(x, FILTER[..., 0], [1] * 4, "SAME", "NHWC", [1] * 4),
    lambda nn, x: [nn.max_pool1d(x[0], 2, 2, "SAME"), nn.avg_pool(x, 3, 2, "SAME")],
    lambda nn, x: nn.pool(x, [2, 2], "MAX", dilations=[2, 1]),
    lambda nn, x: nn.batch_normalization(x, *nn.moments(x, [0, 1, 2]), VECTOR, VECTOR, 1e-3),
    lambda nn, x: nn.weighted_moments(x, [1, 3], VECTOR),
    lambda nn, x: nn.normalize_moments(*nn.sufficient_statistics(x, [0, 1], 0.5)),
    lambda nn, x: [nn.softmax_cross_entropy_with_logits(abs(X), x, axis) for axis in (-1, 1)],
    lambda nn, x: nn.sparse_softmax_cross_entropy_with_logits(LABELS, x),
    lambda nn, x: [
        nn.sigmoid_cross_entropy_with_logits(X, x),
        nn.log_poisson_loss(abs(X), x, True),
    ],
    lambda nn, x: nn.weighted_cross_entropy_with_logits(X, x, 3.0),
    lambda nn, x: nn.compute_average_loss(x[:, 0, 0, 0], [1.0, 3.0]),
    lambda nn, x: nn.ctc_loss([[1, 1, 2], [3, 0, 0]], x[:, :, 0], [3, 1], [6, 4], False),
    lambda nn, x: nn.embedding_lookup([x[0], x[1]], [[0, 7], [11, 7]], max_norm=2.0),
    lambda nn, x: nn.depth_to_space(x, 2),
]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("layer", LAYERS)
def test_values_and_gradients(layer, traced):
    def program(tf):
        def run(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                results = tf.nest.flatten(layer(tf.nn, x))
                loss = sum(tf.reduce_sum(result**2) for result in results)
            return results, tf.convert_to_tensor(tape.gradient(loss, x))

        spec = tf.TensorSpec([None, *X.shape[1:]])
        return (tf.function(run, [spec], autograph=False) if traced else run)(tf.constant(X))

    assert_same_outcome(program)


def sparse(tf, values):
    return tf.SparseTensor([[0, 0], [0, 2], [2, 1], [2, 2]], values, [4, 3])


def sparse_lookups(tf):
    ids, weights = sparse(tf, np.int64([1, 5, 5, 9])), sparse(tf, [1.0, 2.0, 0.5, 3.0])
    return [
        tf.nn.embedding_lookup_sparse(TABLE, ids, given, combiner)
        for given in (None, weights)
        for combiner in ("sum", "mean", "sqrtn")
    ]


def safe_lookups(tf):
    ids, weights = sparse(tf, np.int64([1, -1, 5, 9])), sparse(tf, [1.0, 2.0, -0.5, 3.0])
    return [
        tf.nn.safe_embedding_lookup_sparse(TABLE, ids, weights, default_id=default)
        for default in (None, 2)
    ]


def sampled_losses(tf):
    given = TABLE, TABLE[:, 0], np.int64([[1], [7]]), X[0, :2, 0], 5, 10
    sampled = tf.random.fixed_unigram_candidate_sampler(
        given[2], 1, 5, True, 10, unigrams=list(range(1, 11)), seed=3
    )
    return [loss(*given, 1, sampled) for loss in (tf.nn.nce_loss, tf.nn.sampled_softmax_loss)]


test_programs = program_tests(
    [
        sparse_lookups,
        safe_lookups,
        sampled_losses,
        lambda tf: tf.nn.embedding_lookup(TABLE, tf.ragged.constant([[1, 2], [], [3]])),
        lambda tf: tf.nn.ctc_beam_search_decoder(X[0], [6, 2, 3, 4, 5], 50, 2),
        lambda tf: tf.nn.collapse_repeated([[1, 1, 2, 2, 1], [3, 3, 3, 4, 5]], [5, 4]),
        lambda tf: tf.nn.ctc_unique_labels([[3, 4, 4, 3], [1, 2, 0, 0]]),
        lambda tf: tf.nn.isotonic_regression(TABLE, False, 0),
        lambda tf: tf.nn.zero_fraction(LABELS),
        lambda tf: tf.nn.conv2d(X, FILTER, 1, "same"),
        lambda tf: tf.nn.dropout(X, 1.0),
    ]
)


@pytest.mark.parametrize(
    "layer",
    [
        lambda nn, x, layout: nn.conv2d(x, FILTER, 2, "SAME", layout),
        lambda nn, x, layout: nn.depthwise_conv2d(x, FILTER, 2, "SAME", layout),
        lambda nn, x, layout: nn.max_pool2d(x, 3, 2, "SAME", layout),
        lambda nn, x, layout: nn.avg_pool2d(x, 3, 2, "SAME", layout),
    ],
)
def test_channels_first_equals_channels_last(layer):
    """TensorFlow's CPU kernels mostly refuse this layout."""
    tf, x = thinflow, thinflow.constant(X)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        last = layer(tf.nn, x, "NHWC") ** 2
        first = tf.transpose(layer(tf.nn, tf.transpose(x, [0, 3, 1, 2]), "NCHW"), [0, 2, 3, 1]) ** 2
    np.testing.assert_allclose(first, last, rtol=1e-5)
    np.testing.assert_allclose(tape.gradient(first, x), tape.gradient(last, x), atol=1e-4)
