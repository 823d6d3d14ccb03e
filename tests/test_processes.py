"""What a process that runs for long relies on: workers, Ctrl-C, threads and flat memory."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import thinflow as tf
from thinflow.core.locks import cached_property

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")


@pytest.mark.parametrize("method", [pytest.param("fork", marks=on_linux), "spawn"])
def test_workers_run_old_and_new_functions_after_their_parent_has(run_script, method):
    source = """
        import multiprocessing, sys
        import tensorflow as tf

        product = tf.function(lambda x: tf.reduce_max(x @ x))

        def work(n):
            x = tf.fill([400, 400], float(n))
            return float(product(x)), float(tf.function(tf.reduce_min)(x))

        if __name__ == "__main__":
            work(1)
            with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
                print(pool.map(work, [2, 3]), work(1))
    """
    assert run_script(source, method).stdout == "[(1600.0, 2.0), (3600.0, 3.0)] (400.0, 1.0)\n"


@on_linux
def test_a_forked_child_has_free_locks_whole_variables_and_its_own_random_numbers(run_script):
    source = """
        import multiprocessing, threading
        import tensorflow as tf

        counts, section = tf.Variable(tf.zeros([500, 500])), tf.CriticalSection()
        step = tf.function(lambda: counts.assign_add(tf.ones_like(counts), read_value=False))
        parent, waiting, stop = True, threading.Event(), threading.Event()

        @tf.function(autograph=False)
        def traced():
            if parent:
                waiting.set(), stop.wait()
            return 7

        def train():
            while not stop.is_set():
                step()

        def work(_):
            global parent
            parent = False
            values = counts.numpy()
            assert values.min() == values.max() and section.execute(traced) == 7
            return [float(draw()) for draw in draws]

        restored = tf.random.Generator.from_non_deterministic_state()
        restored.reset_from_seed(1)
        draws = [
            lambda: tf.random.normal([]),
            tf.function(lambda: tf.random.uniform([])),
            lambda: tf.random.get_global_generator().normal([]),
            lambda: tf.random.normal([], seed=1),
            lambda: restored.normal([]),
        ]
        [draw() for draw in draws], step()
        threading.Thread(target=train).start()
        threading.Thread(target=section.execute, args=[traced]).start()
        waiting.wait()
        try:
            with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
                results = pool.map_async(work, range(4), 1).get(120)
        finally:
            stop.set()
        print([len(set(column)) for column in zip(*results)])
    """
    assert run_script(source).stdout == "[4, 4, 4, 1, 1]\n"


@on_linux
def test_ctrl_c_ends_an_endless_loop_and_the_function_runs_again(run_script):
    source = """
        import os, signal, threading
        import tensorflow as tf

        signal.signal(signal.SIGINT, signal.default_int_handler)

        @tf.function
        def climb(step):
            height = tf.constant(0.0)
            while height < 3:
                height += step
            return height

        climb(tf.constant(1.0))
        try:
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            climb(tf.constant(0.0))
        except KeyboardInterrupt:
            print("interrupted", float(climb(tf.constant(2.0))))
    """
    assert run_script(source).stdout == "interrupted 4.0\n"


def test_threads_trace_call_and_differentiate_at_once():
    def slope(power):
        function, x = tf.function(lambda x: tf.reduce_sum(x**power)), tf.fill([power], 2.0)
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = function(x)
        return tape.gradient(total, x).numpy()

    with ThreadPoolExecutor(6) as threads:
        for power, found in enumerate(threads.map(slope, range(1, 7)), 1):
            np.testing.assert_allclose(found, np.full(power, power * 2.0 ** (power - 1)), 1e-6)


@on_linux
@pytest.mark.parametrize(
    ("count", "work"),
    [
        (100_000, "function(small)"),
        (1500, "function(tf.ones([n + 2, 64]))"),
        (40, "tf.saved_model.load('model').function(tf.ones([2, 64]))"),
    ],
    ids=["calls", "shapes", "loads"],
)
def test_memory_stays_flat(run_script, count, work):
    source = f"""
        import gc, os, pathlib
        import tensorflow as tf

        model, small = tf.Module(), tf.ones([2, 64])
        model.weight = tf.Variable(tf.ones([64, 4096]))
        model.function = function = tf.function(
            lambda x: x[:2] @ model.weight, [tf.TensorSpec([None, 64])]
        )
        tf.saved_model.save(model, "model")
        for numbers in (range({count}), range({count}, 2 * {count})):
            for n in numbers:
                {work}
            gc.collect()
            pages = pathlib.Path("/proc/self/statm").read_text().split()[1]
            print(int(pages) * os.sysconf("SC_PAGESIZE"))
    """
    before, after = map(int, run_script(source).stdout.split())
    assert after - before < 16 << 20


def test_a_cached_property_waits_for_no_other_thread():
    class Slow:
        def __init__(self, inner):
            self.inner = inner

        @cached_property
        def depth(self):
            if self.inner is None:
                return 0
            threads = ThreadPoolExecutor(1)
            return 1 + threads.submit(lambda: self.inner.depth).result(60)

    assert Slow(Slow(None)).depth == 1
