"""Long kernels offer many units of work, and give the same bits on any number of threads."""

import numpy as np
import pytest

import thinflow as tf
from thinflow.compiler.cpu.routine import Routine
from thinflow.compiler.cpu.words import ALWAYS_SHARE_FROM_CYCLES, SHARE_FROM_CYCLES, Header, Phase
from thinflow.runtime.profiling import Recorder

ROWS = np.random.default_rng(0).integers(-1, 5000, 30_001)


def scatter(x):
    return tf.math.unsorted_segment_sum(x, ROWS, 5000)


def summed_at(x):
    table = np.zeros((5001, x.shape[1]))
    np.add.at(table, ROWS, x)
    return table[:-1]


def depthwise(x):
    return tf.nn.depthwise_conv2d(x, tf.ones([1, 3, 32, 1]), [1] * 4, "VALID")


CASES = {
    "sum": (lambda x: tf.reduce_sum(x * x), lambda x: (x * x).sum(), [1_500_001]),
    "largest": (tf.reduce_max, np.max, [1 << 21]),
    "columns": (lambda x: tf.reduce_sum(x, 0), lambda x: x.sum(0), [70_001, 19]),
    "wide columns": (lambda x: tf.reduce_sum(x, 0), lambda x: x.sum(0), [20_001, 600]),
    "channels": (
        lambda x: tf.reduce_sum(x, [0, 1, 2]),
        lambda x: x.sum((0, 1, 2)),
        [5, 60, 40, 32],
    ),
    "scan": (tf.cumsum, np.cumsum, [1_200_003]),
    "scan of columns": (tf.cumsum, lambda x: x.cumsum(0), [1_100_003, 3]),
    "scatter": (scatter, summed_at, [len(ROWS), 20]),
    "depthwise": (depthwise, lambda x: x[:, :, :-2] + x[:, :, 1:-1] + x[:, :, 2:], [7, 45, 90, 32]),
    "transpose": (lambda x: tf.transpose(x, [0, 1, 3, 2]), lambda x: x.mT, [3, 11, 300, 170]),
    "deep product": (lambda x: tf.matmul(x, x, True), lambda x: x.T @ x, [540_001, 16]),
}


@pytest.fixture
def set_threads():
    yield tf.config.threading.set_intra_op_parallelism_threads
    tf.config.threading.set_intra_op_parallelism_threads(0)


@pytest.mark.parametrize("name", CASES)
def test_long_work_is_cut_finely_and_threads_change_no_bit(name, set_threads):
    function, reference, shape = CASES[name]
    x, results = np.random.default_rng(1).random(shape, np.float32), set()
    for threads in (1, 2, 64):
        set_threads(threads)
        compiled = tf.function(function, [tf.TensorSpec([None, *shape[1:]])])
        if threads == 2:  # This time the first size is known only at run time.
            compiled(np.concatenate([x, x[:3]]) if name != "scatter" else x)
        with Recorder() as recorder:
            results.add((found := compiled(x).numpy()).tobytes())
    assert len(results) == 1
    np.testing.assert_allclose(found, reference(x.astype(np.float64)), rtol=1e-5)
    assert max(recorder.entries.values(), key=lambda entry: entry.cycles).units >= 256


def test_a_long_running_sum_of_positive_numbers_never_falls():
    x = np.random.default_rng(0).random(1 << 21, np.float32) ** 8
    assert (np.diff(tf.cumsum(x)) >= 0).all()


@pytest.mark.parametrize("threads", [3, 9, 70])
def test_no_unit_is_lost_or_done_twice_however_threads_come_and_go(threads, set_threads):
    counts = tf.Variable(tf.zeros([300, 1000], tf.int32))

    @tf.function
    def count_up():
        for _ in tf.range(40):
            counts.assign_add(tf.ones_like(counts))

    set_threads(threads)
    for _ in range(5):
        count_up()
    assert (counts.numpy() == 200).all()


def test_threads_share_the_top_of_one_long_row_and_ties_go_to_the_first(set_threads):
    set_threads(8)
    x = np.random.default_rng(0).integers(0, 9000, (2, 700_001)).astype(np.float32)
    general = tf.function(lambda x: tf.math.top_k(x, 200).indices, [tf.TensorSpec([2, None])])
    for length in (700_001, 400_000, 70_000, 300):
        with Recorder() as recorder:
            found = general(x[:, :length])
        np.testing.assert_array_equal(found, np.argsort(-x[:, :length], stable=True)[:, :200])
        loops = [entry.units for entry in recorder.entries.values() if entry.kind == "loop"]
        assert max(loops) == 2 * (length // 65536 + 1)


def test_both_ways_of_running_short_kernels_are_tried_and_give_the_same(set_threads, monkeypatch):
    tables, instantiate = [], Routine.instantiate

    def noting(routine, symbols):
        tables.append((instance := instantiate(routine, symbols)).table)
        return instance

    monkeypatch.setattr(Routine, "instantiate", noting)
    set_threads(2)
    x, step = tf.random.normal([24, 128]), tf.function(lambda x: tf.matmul(x, x, True))
    results, ways, phases = set(), set(), set()
    for _ in range(900):
        results.add(step(x).numpy().tobytes())
        (table,) = (table for table in tables if table[Header.HAS_TRIALS])
        ways.add(table[Header.LEAST_SHARED])
        phases.add(table[Header.PHASE])
    assert len(results) == 1 and phases == set(Phase)
    assert ways == {SHARE_FROM_CYCLES, ALWAYS_SHARE_FROM_CYCLES}
