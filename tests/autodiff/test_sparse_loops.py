"""The gradient of a variable's gathered rows stays sparse through loops, branches and calls."""

import numpy as np
import pytest

import thinflow as tf
from thinflow.compiler import statistics

IDS = np.array([[3, 7], [7, 7], [0, 900], [5, 3]])


def plain(table, ids, t):
    return tf.gather(table, ids[t])


def in_a_call(table, ids, t):
    return tf.function(plain)(table, ids, t)


def in_a_branch(table, ids, t):
    return tf.cond(
        t % 2 == 0, lambda: plain(table, ids, t), lambda: tf.ones([1, 3]) + 0 * zero(ids)
    )


def zero(ids):
    return tf.zeros_like(ids[0], tf.float32)[:, None]


def in_a_loop(table, ids, t):
    return decode(plain, table, ids, t)


def more_each_time(table, ids, t):
    return tf.reduce_sum(tf.gather(table, ids[: t + 1]), 0)


def twice(table, ids, t):
    return plain(table, ids, t) * tf.nn.embedding_lookup(table, tf.cast(ids[0], tf.int32))


def decode(look_up, table, ids, steps):
    def step(t, state):
        return t + 1, tf.ensure_shape(tf.tanh(state + look_up(table, ids, t)), state.shape)

    return tf.while_loop(lambda t, _: t < steps, step, [tf.constant(0), zero(ids) + tf.ones(3)])[1]


def gradient(look_up, table, ids, steps):
    with tf.GradientTape() as tape:
        result = decode(look_up, table, ids, steps)
    return tape.gradient(result, table, unconnected_gradients="zero")


@pytest.fixture
def table():
    return tf.Variable(np.random.default_rng(0).normal(size=(1000, 3)), dtype=tf.float32)


@pytest.mark.parametrize("batch", [2, None])
@pytest.mark.parametrize(
    "look_up", [plain, in_a_call, in_a_branch, in_a_loop, more_each_time, twice]
)
def test_it_is_sparse_and_equals_the_eager_one(table, look_up, batch):
    specs = tf.TensorSpec([4, batch], tf.int64), tf.TensorSpec([], tf.int32)
    traced = tf.function(lambda ids, steps: gradient(look_up, table, ids, steps), specs)
    for steps in (4, 0):
        found, expected = traced(IDS, steps), gradient(look_up, table, tf.constant(IDS), steps)
        assert isinstance(found, tf.IndexedSlices) and len(found.indices) <= 20
        np.testing.assert_allclose(*map(tf.convert_to_tensor, (found, expected)), atol=1e-6)


@pytest.mark.parametrize("look_up", [plain, in_a_branch])
def test_a_sparse_update_after_a_loop_is_compiled(table, look_up):
    expected = table - tf.convert_to_tensor(gradient(look_up, table, tf.constant(IDS), 4))
    before = statistics.counts["host steps"]
    tf.function(lambda ids: table.scatter_sub(gradient(look_up, table, ids, 4)))(tf.constant(IDS))
    assert statistics.counts["host steps"] == before
    np.testing.assert_allclose(table, expected, atol=1e-6)


def test_it_has_a_gradient_itself(table):
    def second(ids):
        with tf.GradientTape() as tape:
            size = tf.reduce_sum(tf.convert_to_tensor(gradient(plain, table, ids, 4)) ** 2)
        return tf.convert_to_tensor(tape.gradient(size, table))

    ids = tf.constant(IDS)
    np.testing.assert_allclose(tf.function(second)(ids), second(ids), atol=1e-5)
