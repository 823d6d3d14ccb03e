"""Asynchronous ops and cancellation."""

import threading

import numpy as np
import pytest

import thinflow as tf

DEVICES = ["CPU:0", "XLA_CPU:0"]


@pytest.mark.parametrize("name", DEVICES)
def test_an_op_returns_before_it_has_run_and_ops_keep_their_order(name):
    gate = threading.Event()
    wait = tf.function(lambda: tf.numpy_function(lambda: np.float32(gate.wait(30)), [], tf.float32))
    with tf.device(name):
        v = tf.Variable(1.0)
        with tf.experimental.async_scope():
            opened = wait()
            v.assign_add(opened)
            doubled = v * 2
            v.assign(10.0)
            gate.set()
            assert v.numpy() == 10
    assert doubled.numpy() == 4 and doubled.device.endswith(name)


def test_training_gives_the_same_results_asynchronously():
    def train():
        v, losses = tf.Variable([1.0, -2.0]), []
        loss_of = tf.function(lambda x: tf.reduce_sum(tf.square(v - x)))
        for x in tf.data.Dataset.range(300, output_type=tf.float32).batch(2):
            with tf.GradientTape() as tape:
                losses.append(loss_of(x))
            v.assign_sub(0.1 * tape.gradient(losses[-1], v))
        return tf.stack(losses).numpy().tolist()

    expected = train()
    tf.config.experimental.set_synchronous_execution(False)
    assert not tf.config.experimental.get_synchronous_execution()
    assert train() == expected
    tf.config.experimental.set_synchronous_execution(None)
    assert tf.config.experimental.get_synchronous_execution()


def test_a_deferred_error_names_its_line_and_can_be_cleared():
    v = tf.Variable(0)
    tf.config.experimental.set_synchronous_execution(False)
    failed = tf.raw_ops.GatherV2(params=[1, 2], indices=5, axis=0)  # the culprit
    with pytest.raises(tf.errors.InvalidArgumentError, match="(?s)test_execution.py.*the culprit"):
        tf.execution.async_wait()
    with pytest.raises(tf.errors.InvalidArgumentError):
        v.assign_add(1)
    tf.experimental.async_clear_error()
    assert v.assign_add(2).numpy() == 2
    with pytest.raises(tf.errors.InvalidArgumentError):
        failed.numpy()


def test_the_end_of_a_scope_raises_and_leaves_ops_working():
    batches, total = iter(tf.data.Dataset.range(4)), tf.Variable(0, dtype=tf.int64)
    step = tf.function(lambda: total.assign_add(next(batches)))
    with pytest.raises(tf.errors.OutOfRangeError), tf.experimental.async_scope():
        for _ in range(10):
            step()
    assert total + 0 == 6


def test_executors_fail_apart():
    broken, sound = tf.execution.Executor(True), tf.execution.Executor(True)
    with pytest.raises(tf.errors.InvalidArgumentError), tf.execution.executor_scope(broken):
        tf.constant(1) // 0
    with tf.execution.executor_scope(sound):
        assert tf.constant(1) + 1 == 2
    with pytest.raises(tf.errors.InvalidArgumentError):
        broken.wait()


def test_what_a_program_has_issued_runs_before_it_ends(run_script):
    source = """
        import time
        import tensorflow as tf
        from tensorflow.python.eager import cancellation, context, executor

        assert cancellation.CancellationManager is tf.execution.CancellationManager
        with context.executor_scope(executor.new_executor(enable_async=True)):
            assert context.is_async()
        tf.config.experimental.set_synchronous_execution(False)
        tf.function(lambda: tf.numpy_function(lambda: time.sleep(0.2), [], []))()
        tf.print("last")
    """
    assert "last" in run_script(source).stderr


def spin(n):
    return tf.while_loop(lambda n: n >= 0, lambda n: [(n + 1) % 7], [n])


def spin_in_a_branch(n):
    return tf.cond(n >= 0, lambda: spin(n), lambda: [n])


def spin_on_the_host(n):
    again = lambda n: [tf.strings.length(tf.strings.as_string(n))]  # noqa: E731
    return tf.while_loop(lambda n: n >= 0, again, [n])


def dequeue(n):
    return tf.queue.FIFOQueue(1, tf.int32, []).dequeue()


def enqueue(n):
    tf.queue.FIFOQueue(1, tf.int32, []).enqueue_many([[n, n]])


@pytest.mark.parametrize("name", DEVICES)
@pytest.mark.parametrize("endless", [spin, spin_in_a_branch, spin_on_the_host, dequeue, enqueue])
def test_a_manager_stops_a_running_function(endless, name):
    manager, started = tf.execution.CancellationManager(), threading.Event()

    @tf.function
    def f(n):
        tf.numpy_function(started.set, [], [])
        return endless(n)

    def cancel():
        started.wait(30)
        threading.Timer(0.15, manager.start_cancel).start()

    threading.Thread(target=cancel).start()
    cancelable = manager.get_cancelable_function(f.get_concrete_function(tf.constant(0)))
    with tf.device(name):
        for _ in range(2):
            with pytest.raises(tf.errors.CancelledError):
                cancelable(tf.constant(0))
        assert tf.function(spin)(tf.constant(-1))[0] == -1


def test_a_cancelled_wait_takes_nothing_from_the_queue():
    manager, queue = tf.execution.CancellationManager(), tf.queue.FIFOQueue(2, tf.int32, [])
    threading.Timer(0.05, manager.start_cancel).start()
    with pytest.raises(tf.errors.CancelledError), manager.scope(), tf.experimental.async_scope():
        queue.dequeue()
    queue.enqueue(4)
    assert queue.dequeue() == 4


def test_callbacks_run_once_unless_removed():
    manager, calls = tf.execution.CancellationManager(), []
    kept, removed = manager.get_token(), manager.get_token()
    assert manager.register_callback(kept, lambda: calls.append("kept"))
    assert manager.register_callback(removed, lambda: calls.append("removed"))
    assert manager.deregister_callback(removed) and not manager.is_cancelled
    manager.start_cancel()
    manager.start_cancel()
    assert not manager.register_callback(manager.get_token(), lambda: calls.append("late"))
    assert calls == ["kept"] and manager.is_cancelled
