"""Where TensorFlow fails by accident or is wrong, and thinflow gives the expected answer."""

import numpy as np
import pytest

import thinflow as tf


def crosses_a_function():
    made = tf.TensorArray(tf.int32, 2).write(0, 1)
    return tf.function(lambda given: given.write(1, 5))(made).stack()


def gradient_of(function, x):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


def dilated_sum(x):
    return tf.nn.conv2d(x, tf.ones([2, 1, 1, 1]), 1, "VALID", dilations=2)


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (crosses_a_function, [1, 5]),
        (lambda: tf.constant([True, 2]), [1, 2]),
        (lambda: tf.constant([tf.constant(1), tf.constant(2)]), [1, 2]),
        (lambda: tf.gather([1, 2], []), []),
        (lambda: tf.one_hot([1], 2, dtype=tf.bool), [[False, True]]),
        (lambda: tf.constant([1, 2]) == tf.constant([1, 2, 3]), False),
        (lambda: tf.constant([1, 2]) != tf.constant([1, 2, 3]), True),
        (lambda: tf.where(True), [[]]),
        (lambda: tf.raw_ops.MatrixDiag(diagonal=["a"]), [[b"a"]]),
        (lambda: gradient_of(dilated_sum, np.ones([1, 3, 1, 1], "f"))[0, :, 0, 0], [1, 0, 1]),
    ],
)
def test_values(compute, expected):
    assert compute().numpy().tolist() == expected


@pytest.mark.parametrize(
    "compute",
    [
        lambda: tf.truncatediv(1, 0),
        lambda: tf.truncatemod(1, 0),
        lambda: tf.linalg.cross([1.0, 2.0], [1.0, 2.0]),
        lambda: tf.image.rgb_to_hsv(tf.ones([2, 4])),
        lambda: tf.repeat([1, 2], [2, -1]),
        lambda: tf.zeros([2.0]),
        lambda: tf.raw_ops.Einsum(inputs=[[1.0, 2.0]], equation="i->j"),
    ],
)
def test_a_bad_argument_is_an_invalid_argument(compute):
    with pytest.raises(tf.errors.InvalidArgumentError):
        compute()


def test_the_gradient_of_a_complex_tridiagonal_solve_follows_finite_differences():
    diagonals = np.array([[1 + 1j, 0], [3 + 1j, 2 - 1j], [0, 0.5j]])

    def total(given):
        return tf.math.real(tf.reduce_sum(tf.linalg.tridiagonal_solve(given, [[1j], [2]])))

    step = np.zeros((3, 2))
    step[1, 0] = 1e-7
    slopes = [(total(diagonals + step * unit) - total(diagonals)) / 1e-7 for unit in (1, 1j)]
    assert gradient_of(total, diagonals)[1, 0].numpy() == pytest.approx(complex(*slopes), 1e-5)
