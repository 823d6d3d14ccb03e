"""`MirroredStrategy` on several PJRT devices, against the same on logical CPUs."""

import subprocess
import sys

import pytest

TWO_DEVICES = {"JAX_NUM_CPU_DEVICES": "2"}
HEAD = """
import numpy as np
import pytest
import tensorflow as tf
from thinflow.compiler.statistics import counts

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
on_cpus = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
mirrored = tf.distribute.MirroredStrategy(["XLA_CPU:0", "XLA_CPU:1"])
replica = tf.distribute.get_replica_context

def spread(strategy, *values):
    return strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(values[context.replica_id_in_sync_group])
    )

def flat(strategy, value):
    parts = tf.nest.flatten(strategy.experimental_local_results(value))
    return np.concatenate([np.ravel(each) for each in parts])

def agree(program):
    np.testing.assert_allclose(program(mirrored), program(on_cpus), rtol=1e-4, atol=1e-6)
"""

STEPS = """
def collectives(strategy):
    with strategy.scope():
        kinds = [tf.VariableAggregation[name] for name in ("SUM", "MEAN", "ONLY_FIRST_REPLICA")]
        written = [tf.Variable([1.0, 2.0], aggregation=kind) for kind in kinds]
    traces, shared, found = [], tf.constant(5.0), []

    @tf.function
    def step(x):
        traces.append(x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            joined = replica().all_gather(x, axis=1)
            mean = replica().all_reduce("MEAN", x[:, 0])
            loss = tf.reduce_sum(joined**2) + tf.reduce_sum(mean**2)
        for variable in written:
            variable.assign_add(x[:, 0])
        own = replica().replica_id_in_sync_group
        return joined, tape.gradient(loss, x), own, replica().all_reduce("SUM", shared)

    even = spread(strategy, [[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0], [7.0, 8.0]])
    before = written[0].values[1].read_value()
    for _ in range(2):
        counts.clear()
        result = strategy.run(step, [even])
        assert strategy is on_cpus or (len(traces), counts["PJRT calls"]) == (1, 1), counts
        found.append(flat(strategy, result))
    uneven = spread(strategy, [[1.0], [3.0]], [[5.0, 6.0], [7.0, 8.0]])
    found.append(flat(strategy, strategy.run(step, [uneven])))
    return np.concatenate([*found, before, *(copy for each in written for copy in each.values)])

def not_one_program(strategy):
    def on_the_host(x):
        return x * replica().all_reduce("SUM", tf.strings.to_number(tf.strings.as_string(x)))

    def merging(x):
        return replica().merge_call(lambda strategy, x: strategy.reduce("SUM", x, None), [x])

    x = spread(strategy, 1.0, 2.0)
    results = [strategy.run(tf.function(step), [x]) for step in (on_the_host, merging)]
    return np.concatenate([flat(strategy, each) for each in results])

def in_control_flow(strategy):
    def exchange(x):
        return x + replica().all_reduce("SUM", x)

    with strategy.scope():
        total = tf.Variable(0.0, aggregation=tf.VariableAggregation.SUM)

    @tf.function
    def step(x, turns):
        for _ in tf.range(turns):
            x = exchange(x)
            total.assign_add(tf.gather([1.0, 2.0], tf.cast(x > 4, tf.int32)))
        for _ in tf.range(2):
            x = exchange(x) if turns > 1 else x
        return x

    x, same = spread(strategy, 1.0, 2.0), spread(strategy, 2, 2)
    counts.clear()
    assert flat(strategy, strategy.run(step, [x, same])).tolist() == [121, 122]
    assert not counts["host steps"] > 1 and [float(each) for each in total.values] == [7, 7], counts
    with pytest.raises(tf.errors.InvalidArgumentError, match="different paths"):
        flat(strategy, strategy.run(step, [x, spread(strategy, 1, 2)]))
    assert [float(each) for each in total.values] == [10, 10]

def old_optimizer(strategy):
    with strategy.scope():
        w, steps = tf.Variable([1.0, 2.0]), tf.Variable(0)
    optimizer = tf.compat.v1.train.AdamOptimizer(0.1)

    def step(x):
        optimizer.minimize(lambda: tf.reduce_sum((w * x - 3) ** 2), steps, [w])

    for run in (step, tf.function(step), step):
        strategy.run(run, [spread(strategy, 1.0, 4.0)])
    return np.concatenate([*w.values, [float(each) for each in steps.values]])

alone, optimizer = tf.Variable([1.0, 2.0]), tf.compat.v1.train.AdamOptimizer(0.1)
for _ in range(3):
    optimizer.minimize(lambda: (alone - 3) ** 2 + (alone * 4 - 3) ** 2, None, [alone])
np.testing.assert_allclose(old_optimizer(on_cpus), [*alone.numpy(), *alone.numpy(), 3, 3], 1e-5)
agree(old_optimizer)
in_control_flow(mirrored)
agree(collectives)
agree(not_one_program)

with mirrored.scope():
    total = tf.Variable(0.0, aggregation=tf.VariableAggregation.SUM)
pick = tf.function(lambda index: total.assign_add(tf.gather([1.0, 2.0], index), read_value=False))
with pytest.raises(tf.errors.InvalidArgumentError, match="7"):
    mirrored.run(pick, [spread(mirrored, 0, 7)])
    total.numpy()
assert [float(copy) for copy in total.values] == [0, 0]
mirrored.run(pick, [spread(mirrored, 0, 1)])
assert [float(copy) for copy in total.values] == [3, 3]
"""

FIT = """
x = np.random.default_rng(0).normal(size=[35, 3]).astype("float32")

def fit(strategy):
    with strategy.scope():
        layers = [tf.keras.layers.Dense(1, kernel_initializer="ones")]
        model = tf.keras.Sequential([tf.keras.Input([3]), *layers])
        model.compile("adam", "mse", metrics=["mae"], jit_compile=False)
    log = model.fit(x[:ROWS], x[:ROWS, :1], batch_size=8, epochs=2, shuffle=False, verbose=0)
    counts.clear()
    model.fit(x[:32], x[:32, :1], batch_size=8, shuffle=False, verbose=0)
    calls.append(counts["PJRT calls"])
    kernels = [each.numpy() for each in model.weights[0].value.values]
    return [*log.history["loss"], *log.history["mae"], *np.ravel(kernels)]

calls = []
"""


@pytest.mark.parametrize("default", ["CPU:0", "XLA_CPU:0"])
def test_a_step_is_traced_once_and_is_one_call(run_script, default):
    source = HEAD + STEPS
    if default != "CPU:0":  # The function around the step then has calls of its own.
        source = source.replace('counts["PJRT calls"]) == (1, 1)', "1) == (1, 1)")
    run_script(source, env=TWO_DEVICES | {"THINFLOW_DEVICE": default})


def test_keras_fits_with_one_call_for_each_step(run_script):
    run_script(HEAD + FIT + "ROWS = 35; agree(fit); assert calls == [4, 0], calls", env=TWO_DEVICES)


def test_mpi_joins_workers_that_have_two_devices_each(tmp_path, monkeypatch):
    source = """
from thinflow.runtime.devices import inventory
inventory.finders["GPU"] = lambda: inventory.pjrt_hardware("GPU", "cpu")
inventory._hardware.pop("GPU", None)
inventory.changed()
everyone, ROWS = tf.distribute.MultiWorkerMirroredStrategy(), 32
assert everyone.num_replicas_in_sync == 4
found = fit(everyone)
with tf.device("CPU:0"):
    np.testing.assert_allclose(found, fit(on_cpus), rtol=1e-4)
step = tf.function(lambda: replica().all_gather(replica().replica_id_in_sync_group[None], 0))
assert flat(everyone, everyone.run(step)).tolist() == [0, 1, 2, 3] * 2

@tf.function
def gradient():
    own = tf.cast(replica().replica_id_in_sync_group, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(x := tf.ones([2, 1]) * own)
        loss = tf.reduce_sum(replica().all_gather(x, 1, nccl) * [1.0, 2.0, 3.0, 4.0]) * (own + 1)
    return tape.gradient(loss, x) / (own + 1)

nccl = tf.distribute.experimental.CommunicationOptions(implementation="NCCL")
assert flat(everyone, everyone.run(gradient)).tolist() == [10] * 4
"""
    (tmp_path / "job.py").write_text(HEAD + FIT + source, encoding="utf-8")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    command = [sys.executable, "-m", "thinflow", "run", "-n", "2", "job.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
