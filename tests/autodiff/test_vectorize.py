"""`vectorized_map` gives what mapping example by example gives, with no loop where it says so."""

import numpy as np
import pytest

import thinflow as tf
from oracle import floats, program_tests

MATRIX, FILTER = np.float32([[1, 2], [3, -4], [0, 1], [2, 2]]) / 4, np.ones((2, 2, 2, 3), "float32")
INDICES = np.int32([2, 0, 2])


def image(x):
    return tf.reshape(x, [1, 3, 2, 2])


def gradient(function):
    def of(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.sin(function(x))
        return tf.convert_to_tensor(tape.gradient(y, x))

    return of


# Each takes an example of shape [3, 4].
FUNCTIONS = [
    lambda x: tf.exp(x) * x[0] + x[:, :1] - 2.0,
    lambda x: tf.where(x > 0, x, x[1]),
    lambda x: tf.clip_by_value(x, -0.5, 0.5),
    lambda x: tf.reduce_sum(x, 0) + tf.reduce_max(x, -2) * tf.reduce_mean(x),
    lambda x: tf.cumsum(x, 1) + tf.reverse(x, [0]) + tf.roll(x, 1, 1),
    lambda x: tf.concat([x, MATRIX.T], 0),
    lambda x: tf.stack(tf.split(x, 2, 1)[::-1], 1),
    lambda x: tf.unstack(x, axis=1)[2],
    lambda x: tf.squeeze(x[None, :, 1:2]),
    lambda x: tf.nn.softmax(x) + tf.nn.log_softmax(x),
    lambda x: x @ MATRIX,
    lambda x: tf.matmul(x, x, transpose_a=True),
    lambda x: tf.matmul(MATRIX, x, transpose_a=True, transpose_b=True),
    lambda x: tf.einsum("ij,jk->ki", x, MATRIX),
    lambda x: tf.nn.bias_add(x, x[0]),
    lambda x: tf.tile(tf.pad(x, [[1, 0], [0, 2]]), [2, 1]),
    lambda x: tf.broadcast_to(x[0], [2, 4]) + tf.fill([2, 4], x[1, 1]),
    lambda x: tf.transpose(tf.reshape(x, [2, -1, 2]), [2, 0, 1]),
    lambda x: tf.slice(x, [1, 1], [2, -1]),
    lambda x: tf.gather(x, INDICES),
    lambda x: tf.gather(x, INDICES, axis=1),
    lambda x: tf.gather(x, tf.argmax(x)),
    lambda x: tf.one_hot(tf.argmax(x, 1), 4) * x,
    lambda x: tf.math.unsorted_segment_sum(x, INDICES, 3),
    lambda x: tf.nn.l2_loss(x),
    lambda x: tf.nn.conv2d(image(x), FILTER, 1, "SAME"),
    lambda x: tf.nn.max_pool2d(image(x), 2, 1, "VALID") + tf.nn.avg_pool2d(image(x), 2, 1, "VALID"),
    lambda x: tf.function(lambda a: a * x)(x),
]


@pytest.mark.parametrize("mode", ["eager", "traced", "gradient"])
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda f: str(f.__code__.co_firstlineno))
def test_batching_rules(function, mode):
    batch = floats(5, 3, 4)
    function = gradient(function) if mode == "gradient" else function

    def mapped(x):
        return tf.vectorized_map(function, x, fallback_to_while_loop=False)

    if mode == "traced":
        mapped = tf.function(mapped, input_signature=[tf.TensorSpec([None, 3, 4])])
    expected = np.stack([function(tf.constant(example)) for example in batch])
    np.testing.assert_allclose(mapped(batch), expected, rtol=2e-5, atol=2e-6, strict=True)


def per_example_gradients(tf):
    w = tf.Variable(floats(3, 2))

    def one(pair):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((pair["x"][None] @ w - pair["y"]) ** 2)
        return loss, tape.gradient(loss, w)

    return tf.vectorized_map(one, {"x": floats(4, 3), "y": floats(4, 2)})


def with_control_flow(tf):
    def one(x):
        y = tf.cond(x[0] > 0, lambda: x * 2, lambda: -x)
        return tf.while_loop(lambda y: tf.reduce_sum(y * y) < 50, lambda y: [y * 2], [y])[0]

    x = floats(4, 3)
    return tf.vectorized_map(one, x), tf.function(lambda x: tf.vectorized_map(one, x))(x)


test_programs = program_tests(
    [
        per_example_gradients,
        with_control_flow,
        lambda tf: tf.vectorized_map(lambda pair: pair[0] + pair[1], (floats(3, 2), floats(1, 2))),
        lambda tf: tf.vectorized_map(lambda x: tf.ones([2]), floats(3, 2)),
        lambda tf: tf.vectorized_map(lambda x: tf.sort(x), floats(3, 4)),
        lambda tf: tf.vectorized_map(tf.sin, floats(0, 4)),
    ]
)


def test_a_loop_can_be_refused():
    with pytest.raises(ValueError, match="Unique.*fallback_to_while_loop"):
        tf.vectorized_map(lambda x: tf.unique(x)[1], floats(2, 3), fallback_to_while_loop=False)
