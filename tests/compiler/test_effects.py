"""Effects happen in program order and in place, and what does not run costs nothing."""

import ctypes
import gc
import signal
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import thinflow as tf
from thinflow.compiler import statistics
from thinflow.compiler.cpu import buffers, routine, words
from thinflow.core import ownership
from thinflow.core.catalog import OPS
from thinflow.runtime.profiling import Recorder
from thinflow.runtime.staging import stage

ROWS = 50_000
DEVICES = "CPU:0", "XLA_CPU:0"


def peak_bytes(call):
    """What a call allocates at most, with nothing kept from earlier ones."""
    buffers.release()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def counted(name, call):
    before = statistics.counts[name]
    call()
    return statistics.counts[name] - before


def slices(ids, like):
    return tf.IndexedSlices(tf.ones([3, *like.shape[1:]], like.dtype), ids)


def read_then_write(a, b, ids):
    old = tf.gather(a, ids)
    a.scatter_add(slices(ids, a))
    b.scatter_update(tf.IndexedSlices(old * 2, ids))
    a.scatter_sub(tf.IndexedSlices(tf.gather(b, ids), ids))
    return old + 1


def read_the_old_value_late(a, b, ids):
    old = a.read_value()
    a.scatter_add(slices(ids, a))
    return tf.gather(old, ids) + old[3]


def host_steps_between(a, b, ids):
    whole = tf.convert_to_tensor(a)
    same = tf.strings.to_number(tf.strings.as_string(ids), tf.int32)
    a.scatter_update(tf.IndexedSlices(tf.gather(whole, same) + 1, tf.unique(same).y))
    b.scatter_add(slices(same, b))


def in_control_flow(a, b, ids):
    for turn in tf.range(3):
        if turn % 2 == 0:
            a.scatter_add(slices(ids + turn, a))
        else:
            b.scatter_nd_update(ids[:, None], tf.gather(a, ids))


def read_before_a_branch(a, b, ids):
    old = a.read_value()
    if ids[0] > 0:
        a.scatter_add(tf.IndexedSlices(tf.gather(old, ids), ids))


def by_other_spellings(a, b, ids):
    a[ids[0]].assign(b[ids[1]] + 1)
    b.assign(tf.tensor_scatter_nd_add(b, ids[:, None], tf.gather_nd(a, ids[:, None])))


def by_an_optimizer(a, b, ids):
    rate, slope = tf.constant(0.5, a.dtype), slices(ids, a).values
    tf.raw_ops.ResourceSparseApplyAdagrad(
        var=a.handle, accum=b.handle, lr=rate, grad=slope, indices=ids // 2
    )


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "step",
    [
        read_then_write,
        read_the_old_value_late,
        host_steps_between,
        in_control_flow,
        read_before_a_branch,
        by_other_spellings,
        by_an_optimizer,
    ],
)
def test_a_step_that_touches_a_few_rows_costs_those_rows(step, dtype):
    actual, expected = ([tf.Variable(np.ones([ROWS, 8], dtype)) for _ in "ab"] for _ in "12")
    function, ids = tf.function(step), tf.constant([4, 5, 9])
    sample = tf.function(lambda: [tf.gather(table, ids) for table in actual])

    def call():
        return function(*actual, ids), sample()

    call(), call()
    with Recorder() as recorder:
        assert peak_bytes(call) < ROWS * 4
    assert sum(entry.bytes_moved for entry in recorder.entries.values()) < ROWS
    for _ in range(3):
        step(*expected, ids)
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_what_came_before_a_failed_check_has_happened(device):
    before, inside, after = (tf.Variable(0.0) for _ in range(3))

    @tf.function
    def step(limit):
        before.assign_add(1)
        total = 0.0
        for turn in tf.range(5):
            inside.assign_add(1)
            total += tf.gather([1.0, 2.0], tf.where(turn < limit, 0, 7))
        after.assign_add(total)

    with tf.device(device), pytest.raises(tf.errors.InvalidArgumentError):
        step(tf.constant(2))
        tf.test.experimental.sync_devices()
    assert [float(x) for x in (before, inside, after)] == [1, 3, 0]


def test_a_stop_at_any_place_leaves_a_state_of_the_program(monkeypatch):
    """With no fuel, the driver returns wherever it may."""
    monkeypatch.setattr(words, "FUEL", 0)
    w, m, n = (tf.Variable(tf.zeros([40, 40])) for _ in range(3))

    def step(x):
        m.assign_add(x @ x)
        w.assign_sub(m * 2)
        y = n.read_value()
        for _ in tf.range(3):
            y += 1
        n.assign(y)
        w.assign(tf.transpose(w) + 1)

    def state():
        return tuple(float(x.numpy().mean()) for x in (m, w, n))

    seen = set()
    monkeypatch.setattr(routine, "check_cancelled", lambda: seen.add(state()))
    tf.function(step)(tf.ones([40, 40]))
    assert seen <= {(0, 0, 0), (40, 0, 0), (40, -80, 0), (40, -80, 3), (40, -79, 3)}
    assert len(seen) >= 2 and state() == (40, -79, 3)


def test_a_long_kernel_runs_in_parts_and_can_be_stopped(monkeypatch):
    x = tf.constant(np.random.default_rng(0).integers(3, size=[2500, 2500]), tf.float32)
    square, stops = tf.function(lambda x: x @ x), []
    square(x)
    monkeypatch.setattr(routine, "check_cancelled", lambda: stops.append(None))
    result = square(x)
    assert len(stops) >= 2500**3 // 32 // words.FUEL >= 2
    np.testing.assert_array_equal(result[::499], x.numpy()[::499] @ x.numpy())
    monkeypatch.setattr(routine, "check_cancelled", lambda: signal.raise_signal(signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        square(x)
    signal.signal(signal.SIGINT, handler)


def test_threads_that_update_one_variable_lose_nothing():
    total, rows = tf.Variable(tf.zeros([2000])), tf.Variable(tf.zeros([0]), shape=[None])

    @tf.function
    def add():
        total.assign_add(tf.ones([2000]))
        rows.assign(tf.concat([rows, [1.0]], 0))

    spread, spreads = tf.function(lambda: tf.reduce_max(total) - tf.reduce_min(total)), set()

    def work():
        for _ in range(100):
            add()
            spreads.add(float(spread()))

    threads = [threading.Thread(target=work) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert set(total.numpy()) == {400} and rows.numpy().sum() == 400 and spreads == {0}


def test_packed_weights_exist_once_for_all_shapes_and_functions():
    weights = tf.Variable(tf.ones([1024, 1024]))
    first, second = tf.function(lambda x: x @ weights), tf.function(lambda x: tf.tanh(x @ weights))
    first(tf.ones([1, 1024]))
    calls = [(f, tf.ones([rows, 1024])) for f in (first, second) for rows in (1, 2, 40)]
    assert peak_bytes(lambda: [f(x) for f, x in calls]) < 3 << 20
    weights.assign_add(tf.ones([1024, 1024]))
    assert all(set(first(x).numpy().flat) == {2048} for _, x in calls)


@pytest.mark.parametrize("as_argument", [False, True])
def test_a_branch_or_a_loop_that_does_not_run_needs_no_memory(as_argument):
    table = tf.Variable(tf.ones([12_000, 2]))

    @tf.function
    def f(x, turns):
        source = x if as_argument else table
        total = tf.reduce_sum(x)
        if turns > 0:
            total += tf.reduce_sum(tf.nn.softmax(source @ tf.transpose(source), 0))
        for _ in tf.range(turns):
            total += tf.reduce_sum(tf.nn.softmax(source @ tf.transpose(source), 0) * total)
        return total

    assert peak_bytes(lambda: f(table.value(), tf.constant(0))) < 30 << 20


@pytest.mark.parametrize("limit", [None, 2**31 - 1])
def test_a_list_grows_in_few_laps(limit):
    weight = tf.Variable(1.0)

    @tf.function
    def f(bound):
        def turn(count, x, items):
            return count + 1, x * weight + 1, items.write(count, x)

        items = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        with tf.GradientTape() as tape:
            start = 0, tf.zeros([]), items
            _, x, items = tf.while_loop(
                lambda n, x, _: x < bound, turn, start, maximum_iterations=limit
            )
        return items.stack(), tape.gradient(x, weight)

    assert f(tf.constant(3.0))[1] == 3
    assert counted("host steps", lambda: f(tf.constant(100_000.0))) < 10
    items, slope = f(tf.constant(3000.0))
    assert items.numpy().tolist() == list(range(3000)) and slope == 2999 * 1500
    assert peak_bytes(lambda: f(tf.constant(3.0))) < 4 << 20


def test_memory_that_one_large_call_needed_is_given_back(monkeypatch):
    monkeypatch.setattr(buffers, "release", lambda: None)
    f = tf.function(lambda x: tf.cumsum(x @ tf.transpose(x), 0) @ x, [tf.TensorSpec([None, 2])])
    f(tf.ones([9, 2])), f(tf.ones([3000, 2]))
    assert max(map(len, buffers.arenas)) > 1 << 22
    for _ in range(600):
        f(tf.ones([9, 2]))
    assert max(map(len, buffers.arenas)) < 1 << 20


def test_it_is_also_given_back_when_calls_stop(monkeypatch):
    monkeypatch.setattr(buffers, "_IDLE_SECONDS", 0.01)
    monkeypatch.setattr(buffers, "_timer", None)
    monkeypatch.setattr(buffers, "release", (released := threading.Event()).set)
    buffers.arenas.clear()
    buffers.arenas.append(buffers.take_arena(1 << 22))
    assert released.wait(60)


def test_a_step_whose_code_keeps_varying_leaves_the_others_compiled():
    @tf.function(input_signature=[tf.TensorSpec([])])
    def f(stop):
        return tf.reduce_sum(tf.tanh(tf.range(0.0, stop, 0.5)) * 0 + 1)

    for stop in range(1, 30):
        assert f(float(stop)) == 2 * stop
    assert counted("compilations", lambda: [f(stop + 0.5) for stop in range(30, 60)]) == 0
    assert counted("host steps", lambda: f(77.0)) == 1


def test_many_refusals_in_a_row_are_looked_at_a_few_times_each(monkeypatch):
    def chain(x):
        for _ in range(150):
            x = x[: tf.cast(x[0], tf.int32) * 0 + 3]
        return x

    seen, partition = [], stage.partition
    monkeypatch.setattr(stage, "partition", lambda *a: seen.append(len(a[0])) or partition(*a))
    assert tf.function(chain)(tf.range(400.0)).shape == [3]
    assert sum(seen) < 20 * seen[0]


@pytest.mark.parametrize("error", [IndexError, ValueError, ZeroDivisionError])
@pytest.mark.parametrize("nested", [False, True])
def test_a_bug_in_a_lowering_surfaces(monkeypatch, error, nested):
    def broken(x):
        raise error("a bug")

    def f(x):
        return tf.cond(x > 0, lambda: tf.square(x), lambda: x) if nested else tf.square(x)

    function = tf.function(f).get_concrete_function(tf.TensorSpec([]))
    bound_rule = OPS["Square"].bound_rule
    rules = lambda rule, attrs: broken if rule == "lower" else bound_rule(rule, attrs)  # noqa: E731
    monkeypatch.setattr(OPS["Square"], "bound_rule", rules)
    with pytest.raises(error, match="a bug"):
        function(tf.constant(2.0))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [1, 64])
def test_memory_that_dlpack_shares_is_never_frozen(device, size):
    array, x = np.ones([size, size], np.float32), tf.ones([1, size])
    imported, exported = tf.experimental.dlpack.from_dlpack(array), x[0][:, None] * array
    variable = tf.Variable(imported)
    f = tf.function(lambda: [tf.reduce_sum(x @ each) for each in (imported, exported, variable)])
    with tf.device(device):
        f(), f()
    view = np.from_dlpack(exported)
    array[:] = 2
    # As a library writes that ignores the read-only flag.
    (ctypes.c_float * view.size).from_address(view.ctypes.data)[:] = [3] * view.size
    with tf.device(device):
        assert [float(total) / size**2 for total in f()] == [2, 3, 1]


def test_without_a_usable_reference_count_updates_copy(monkeypatch):
    for name in ("_AS_ATTRIBUTE", "_AS_ITEM", "_AS_TEMPORARY"):
        assert getattr(ownership, name) > 0
        monkeypatch.setattr(ownership, name, ownership._NEVER)
    v = tf.Variable(tf.zeros([5000]))
    add = tf.function(lambda: v.assign_add(tf.ones([5000]), read_value=False))
    add()
    old = v._cell.read().ctypes.data
    add()
    assert v._cell.read().ctypes.data != old and set(v.numpy()) == {2}


def test_a_large_eager_update_keeps_no_variable_alive():
    v = tf.Variable(tf.zeros([1000, 64]))
    v.scatter_add(tf.IndexedSlices(tf.ones([1000, 64]), tf.zeros([1000], tf.int32)))
    assert v[0, 0] == 1000
    cell = weakref.ref(v._cell)
    del v
    gc.collect()
    assert cell() is None


def running_gradient(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.scan(lambda state, row: tf.tanh(state * row + row), x)
    return tape.gradient(y, x, y)


def shifted_rows(x):
    def turn(i, x):
        return i + 1, tf.tensor_scatter_nd_update(x, [[i]], [tf.transpose(x[i - 1]) + x[i]])

    return tf.while_loop(lambda i, x: i < x.shape[0], turn, (1, x))[1]


@pytest.mark.parametrize("function", [running_gradient, shifted_rows])
def test_a_turn_that_reads_and_replaces_rows_copies_no_others(function):
    x = tf.random.stateless_normal([100, 16, 16], [1, 2]) / 9
    with Recorder() as recorder:
        found = tf.function(function, autograph=False)(x)
    np.testing.assert_allclose(found, function(x), atol=1e-4)
    assert sum(entry.bytes_moved for entry in recorder.entries.values()) < 50 * x.numpy().nbytes
