"""Attention and its like run block by block, so that their scores never exist whole."""

import numpy as np
import pytest

import thinflow as tf
from thinflow.compiler import statistics
from thinflow.compiler.blocks import splicing
from thinflow.compiler.cpu.program import Program


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    sizes = {"_FROM_ELEMENTS": 1000, "_AGAIN_FROM_ELEMENTS": 1000, "_BLOCK_ELEMENTS": 2000}
    for name, size in {**sizes, "_BLOCK_ROWS": 16}.items():
        monkeypatch.setattr(splicing, name, size)


def plain(q, k, v):
    return tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 2) @ v


def causal(q, k, v):
    length = tf.shape(q)[-2]
    allowed = tf.linalg.band_part(tf.ones([length, length]), -1, 0)
    return tf.nn.softmax(tf.einsum("bhqd,bhkd->bhqk", q, k) - 1e9 * (1 - allowed)) @ v


def by_hand_and_turned(q, k, v):
    scores = tf.einsum("bhkd,bhqd->bkhq", k, q)
    scores = tf.where(tf.transpose(v[..., :1], [0, 2, 1, 3]) > -1, scores, -30.0)
    powers = tf.exp(scores - tf.stop_gradient(tf.reduce_max(scores, 1, keepdims=True)))
    return tf.einsum("bkhq,bhkd->bhqd", powers / tf.reduce_sum(powers, 1, keepdims=True), v)


def with_dropout(q, k, v):
    weights = tf.nn.softmax(tf.matmul(q, k, transpose_b=True))
    return tf.nn.experimental.stateless_dropout(weights, 0.25, [1, 2]) @ v


def in_halves(q, k, v):
    return tf.cast(plain(*(tf.cast(x, tf.float16) for x in (q, k, v))), tf.float32)


def in_a_loop(q, k, v):
    return tf.while_loop(lambda n, q: n < 2, lambda n, q: (n + 1, plain(q, k, v)), (0, q))[1]


def with_gradients(attend):
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = attend(*tf.unstack(x, 3))
        return y, tape.gradient(y, x, tf.sin(y))

    return step


def sweeps(function, *arguments):
    before = statistics.counts["sweeps over blocks"]
    return function(*arguments), statistics.counts["sweeps over blocks"] - before


def inputs(length, heads=3):
    return tf.constant(np.random.default_rng(0).standard_normal((3, 2, heads, length, 4), "f"))


@pytest.mark.parametrize("attend", [plain, causal, by_hand_and_turned, with_dropout, in_halves])
def test_attention_takes_one_sweep_and_its_gradient_another(attend):
    x, step = inputs(76), with_gradients(attend)
    found, count = sweeps(tf.function(step), x)
    assert count == 2
    for ours, expected in zip(found, step(x), strict=True):
        np.testing.assert_allclose(ours, expected, atol=2e-2 if attend is in_halves else 2e-5)


def test_a_sweep_inside_a_loop():
    x = tf.unstack(inputs(64))
    found, count = sweeps(tf.function(in_a_loop), *x)
    assert count == 1
    np.testing.assert_allclose(found, in_a_loop(*x), atol=1e-5)


def test_a_length_that_is_not_known_changes_no_bit():
    general = tf.function(with_gradients(causal), [tf.TensorSpec([3, 2, 3, None, 4])])
    general(inputs(70)), general(inputs(90))
    for length in (64, 83):
        found, count = sweeps(general, inputs(length))
        assert count == 0
        for pair in zip(found, tf.function(with_gradients(causal))(inputs(length)), strict=True):
            np.testing.assert_array_equal(*pair)


def test_scores_that_are_wanted_whole_get_no_sweep():
    def attend(q, k, v):
        weights = tf.nn.softmax(tf.matmul(q, k, transpose_b=True))
        return weights @ v, weights

    assert sweeps(tf.function(attend), *tf.unstack(inputs(64)))[1] == 0


def test_a_loss_over_many_classes_and_its_gradients_share_a_sweep():
    table = tf.Variable(np.random.default_rng(1).standard_normal((4, 90), "f"))

    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(tf.range(70), x @ table)
            )
        return loss, *tape.gradient(loss, [x, table])

    found, count = sweeps(tf.function(step), x := inputs(70)[0, 0, 0])
    assert count == 1
    for pair in zip(found, step(x), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-6)


@pytest.mark.parametrize("attend", [causal, with_dropout])
def test_memory_grows_with_the_length_and_not_with_its_square(attend, monkeypatch):
    arenas, instantiate = [], Program.instantiate

    def noting(program, symbols):
        arenas.append((instance := instantiate(program, symbols)).arena_words * 8)
        return instance

    monkeypatch.setattr(Program, "instantiate", noting)
    tf.function(with_gradients(attend))(inputs(1024, heads=1))
    assert max(arenas) < 1024 * 1024
