"""The kernel primitive, and the algorithms that are written with it, against NumPy."""

import numpy as np
import pytest
from programs import compiled

import thinflow as tf
from thinflow.compiler import prim
from thinflow.compiler.cpu.routine import CheckFailed
from thinflow.core import dtypes


def host_steps():
    return tf.monitoring.host_steps.get_cell().value()


def _add_to_rows(unit, rows, table, totals, width):
    totals[unit] = 0
    for column in range(width):
        table[rows[unit] * width + column] += 1
        totals[unit] += table[rows[unit] * width + column]


def add_to_rows(rows, table):
    results = [table, prim.Buffer(rows.shape, dtypes.float32)]
    algorithm = prim.Algorithm(_add_to_rows)
    sizes = table.shape[1:]
    return prim.kernel(algorithm, [rows], results, units=rows.size, cycles=10**6, sizes=sizes)


def test_a_result_starts_as_its_value_which_others_still_see():
    def build(rows, table):
        doubled = table * 2
        return [*add_to_rows(rows, doubled), doubled + 0.5]

    table, totals, old = compiled(build, np.int32([2, 0]), np.ones([3, 2], "f"))
    assert table.tolist() == [[3, 3], [2, 2], [3, 3]] and totals.tolist() == [6, 6]
    assert (old == 2.5).all()


def test_a_body_cannot_leave_its_buffers():
    with pytest.raises(CheckFailed) as failure:
        compiled(add_to_rows, np.int32([3]), np.ones([3, 2], "f"))
    assert isinstance(failure.value.error, tf.errors.InternalError)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "uint64", "int32"])
def test_top_k_is_a_stable_sort_for_every_k(dtype):
    numbers = np.random.default_rng(0)
    f = tf.function(tf.math.top_k, [tf.TensorSpec([None, None], dtype), tf.TensorSpec([], "int32")])
    before = host_steps()
    for length, k in [(5, 2), (40, 40), (999, 7), (999, 48), (999, 49), (3000, 3000), (70, 60)]:
        x = (numbers.standard_normal((3, length)) * 40).astype(np.int64).astype(dtype)
        x[1] = np.sort(x[1])
        if x.dtype.kind == "f":
            x[2] = numbers.standard_normal(length)
            x[2, :5] = np.nan, -0.0, np.inf, 0.0, -np.inf
        order = np.argsort(-x if x.dtype.kind == "f" else ~x, stable=True)[:, :k]
        values, indices = f(x, k)
        np.testing.assert_array_equal(indices, order)
        np.testing.assert_array_equal(values, np.take_along_axis(x, order, 1))
    assert host_steps() == before


def test_a_decoding_loop_with_top_k_is_one_native_call():
    table = tf.random.stateless_normal([50, 50], [1, 2])

    def decode(tokens):
        for _ in tf.range(6):
            tokens = tf.math.top_k(tf.gather(table, tokens), 3).indices[:, 2]
        return tokens

    expected, before = decode(tf.range(4)), host_steps()
    np.testing.assert_array_equal(tf.function(decode)(tf.range(4)), expected)
    assert host_steps() == before
