"""A small op that keeps coming repeats its NumPy calls, and gives what it gave at first."""

import numpy as np
import pytest

import thinflow as tf
from thinflow.compiler import ir, prim
from thinflow.core import dtypes
from thinflow.ops.common import compiled

lowered = []


def _scaled_rows(x, ids, count):
    lowered.append(None)
    prim.check(ids < x.shape[0], "The id {} is too large", ids)
    first = prim.slice_axis(prim.take(x, ids), 0, 0, prim.ints(count))
    return [prim.exp(first) * prim.iota([x.shape[1]], 0, x.dtype), prim.reduce("sum", x, [0, 1])]


def scaled_rows(x, ids, count):
    inputs = [x, np.array(ids), np.array(count)]
    return compiled.evaluate(_scaled_rows, inputs, [dtypes.float32] * 2)


def test_a_replay_follows_the_data_and_what_the_lowering_looked_at():
    numbers = np.random.default_rng(0)
    for count in [2, 2, 2, 1, 1, 2, 1] * 3:
        x, ids = numbers.standard_normal((4, 3), np.float32), numbers.integers(4, size=3)
        rows, total = scaled_rows(x, ids, count)
        assert rows.tobytes() == (np.exp(x[ids[:count]]) * np.float32([0, 1, 2])).tobytes()
        assert type(total) is np.ndarray and total == x.sum()
    assert len(lowered) == 4
    with pytest.raises(tf.errors.InvalidArgumentError, match="The id 4 is too large"):
        scaled_rows(x, [0, 4, 1], 2)
    assert ir.state.recorder is None


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_no_bit_changes_between_calls(dtype):
    x = tf.constant(np.random.default_rng(0).standard_normal((2, 4, 4, 3)).astype(dtype))
    for op in (tf.nn.selu, tf.image.rgb_to_hsv, tf.nn.l2_loss, tf.linalg.diag):
        assert len({op(x).numpy().tobytes() for _ in range(6)}) == 1


def test_a_replay_updates_the_variables_that_it_is_given():
    def step(value, total):
        tf.raw_ops.ResourceApplyMomentum(
            var=value.handle, accum=total.handle, lr=0.5, grad=[1.0, 2.0], momentum=1.0
        )

    pairs = [(tf.Variable([0.0, 0.0]), tf.Variable([0.0, 0.0])) for _ in range(2)]
    for pair in pairs * 4:
        before = pair[0].read_value()
        step(*pair)
        assert before[0] > pair[0][0]
    for value, total in pairs:
        assert value.numpy().tolist() == [-5, -10] and total.numpy().tolist() == [4, 8]


def _counted(x):
    return [prim.iota(x.shape, 0, x.dtype)]


def test_no_two_calls_share_the_memory_of_a_result():
    results = [compiled.evaluate(_counted, [np.ones(3)], [dtypes.float64])[0] for _ in range(4)]
    assert not np.shares_memory(results[-1], results[-2])
