"""Top-level names that belong to no family, against TensorFlow."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import thinflow as tf
from oracle import floats, program_tests


def words(tf, rows):
    return tf.ragged.constant([list(row) for row in rows]).to_sparse()


def distances(tf, normalize):
    guesses, truths = ["kitten", "", "flaw", "x"], ["sitting", "ab", "lawn", ""]
    return tf.edit_distance(words(tf, guesses), words(tf, truths), normalize)


def norm_gradient(tf, value):
    x = tf.Variable(value)
    with tf.GradientTape() as tape:
        size = tf.norm(x, axis=1)
    return size, tape.gradient(size, x)


def through_proto(tf, *arguments, **keywords):
    return tf.make_ndarray(tf.make_tensor_proto(*arguments, **keywords))


test_assorted = program_tests(
    [
        lambda tf: [distances(tf, True), distances(tf, False)],
        lambda tf: norm_gradient(tf, [[0.0, 0.0], [3.0, 4.0]]),
        lambda tf: [through_proto(tf, v) for v in (1, [[1.5]], ["é"], np.arange(3), True)],
        lambda tf: [through_proto(tf, [1, 2], "int64", [2, 2]), through_proto(tf, 3.0, shape=[2])],
        lambda tf: through_proto(tf, [1, 2], shape=[1]),
        lambda tf: through_proto(tf, [1, 2], shape=[3], verify_shape=True),
        lambda tf: tf.extract_volume_patches(
            floats(1, 3, 3, 3, 2), [1, 2, 2, 2, 1], [1] * 5, "VALID"
        ),
        lambda tf: tf.conv(floats(2, 5, 5, 3), floats(2, 2, 3, 4), [1, 2, 1, 1], "SAME"),
    ]
)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "traced"])
def test_a_critical_section_loses_no_update(wrap):
    section, count = tf.CriticalSection(), tf.Variable(0)
    slowly = lambda: count.assign(tf.numpy_function(lambda n: n + np.int32(1), [count], tf.int32))  # noqa: E731
    step = wrap(lambda: section.execute(slowly))
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda _: int(step()), range(60)))
    assert sorted(seen) == list(range(1, 61))


def test_a_critical_section_refuses_to_wait_for_itself_and_stays_usable():
    section = tf.CriticalSection()
    with pytest.raises(ValueError, match="already running"):
        section.execute(lambda: section.execute(lambda: 1))
    assert section.execute(lambda: 2) == 2
