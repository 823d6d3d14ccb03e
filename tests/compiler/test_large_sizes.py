"""Sizes and positions past 2**31. The tensor's pages are never written, so it takes no memory."""

import numpy as np
import pytest

import thinflow as tf
from thinflow.core.tensor import EagerTensor

FAR = 2**31 + 5
SIZE = 2**31 + 2**16


@pytest.fixture(scope="module")
def x():
    array = np.zeros(SIZE, np.int8)
    array[[3, FAR]] = 1, 7
    return EagerTensor(array, tf.int8)


def far():
    return tf.constant(FAR, tf.int64)


def as_matrix(x):
    return tf.reshape(x, [2**15 + 1, 2**16])


def count_up(x, position):
    step = lambda at, total: (at + 1, total + x[at])  # noqa: E731
    return tf.while_loop(lambda at, _: at < position + 2, step, (position - 9, x[0]))[1]


CASES = {
    "argmax": (lambda x, at: tf.argmax(x), FAR),
    "count": (lambda x, at: tf.reduce_sum(tf.cast(x >= 0, tf.int64)), SIZE),
    "gather": (lambda x, at: tf.gather(x, [at]), [7]),
    "gather by int32": (lambda x, at: tf.gather(x, tf.cast(at - FAR + 3, tf.int32)), 1),
    "gather of rows": (lambda x, at: tf.gather_nd(as_matrix(x), [[2**15, 5]]), [7]),
    "index by int32": (lambda x, at: x[tf.cast(at - SIZE, tf.int32)], 7),
    "slice": (lambda x, at: tf.slice(x, [at - 1], tf.constant([2], tf.int64)), [0, 7]),
    "reversed": (lambda x, at: tf.reverse(x, [0])[SIZE - 1 - FAR], 7),
    "columns": (lambda x, at: tf.reduce_max(as_matrix(x), 0)[3:6], [1, 0, 7]),
    "diagonal": (lambda x, at: tf.linalg.diag_part(as_matrix(x), k=5 - 2**15)[-1], 7),
    "top": (lambda x, at: tf.math.top_k(x, 2, index_type=tf.int64).indices, [FAR, 3]),
    "loop": (count_up, 7),
    "size": (lambda x, at: tf.size(x, tf.int64), SIZE),
}


@pytest.mark.parametrize("name", CASES)
def test_compiled_code_reaches_far_positions(name, x):
    function, expected = CASES[name]
    assert tf.function(function)(x, far()).numpy().tolist() == expected


@pytest.mark.parametrize("name", ["argmax", "gather", "gather by int32", "gather of rows", "loop"])
def test_eager_ops_reach_far_positions(name, x):
    function, expected = CASES[name]
    assert function(x, far()).numpy().tolist() == expected


@pytest.mark.parametrize("op", [tf.size, tf.shape])
def test_a_size_too_large_for_int32_is_refused(op, x):
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not fit in int32"):
        tf.function(op, [tf.TensorSpec([None], tf.int8)])(x)
