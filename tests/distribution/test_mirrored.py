"""Two replicas in one process, against TensorFlow. Logical devices need a fresh process."""

import json
import subprocess
import sys

import numpy as np

PROGRAM = """
import json
import numpy as np
import tensorflow as tf

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
results = {}

def local(value):
    parts = strategy.experimental_local_results(value)
    return [float(x) for part in tf.nest.flatten(parts) for x in np.ravel(part)]

values = strategy.experimental_distribute_values_from_function(
    lambda context: tf.constant([1.0, 2.0]) * 10**context.replica_id_in_sync_group
)

def gradients(x):
    context = tf.distribute.get_replica_context()
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        squares = tf.square(context.all_reduce("MEAN", x))
        weighted = context.all_gather(x, axis=0) * tf.range(4.0)
    return tape.gradient(squares, x), tape.gradient(weighted, x)

shared, plain = tf.constant(1.0), tf.Variable(1.0)
for name, make in {
    "shared": lambda: shared,
    "constant": lambda: tf.constant(1.0),
    "ones": lambda: tf.ones([]),
    "identity": lambda: tf.identity(shared),
    "read": plain.read_value,
}.items():
    def total():
        return strategy.run(lambda: tf.distribute.get_replica_context().all_reduce("SUM", make()))
    results[name] = local(total())[:1] + local(tf.function(total)())[:1]

with strategy.scope():
    weights = tf.keras.Variable([3.0, 4.0])
    averaging = tf.keras.optimizers.SGD(1.0, use_ema=True, ema_momentum=0.9)
    averaging.build([weights])
for _ in range(3):
    strategy.run(lambda x: averaging.apply([x], [weights]), args=(values,))
results["averages"] = local(averaging._model_variables_moving_average[0].value)
results["kinds"] = [
    weights.value.synchronization is tf.VariableSynchronization.ON_WRITE,
    isinstance(values, tf.types.experimental.distributed.PerReplica),
]
results["gradients"] = local(strategy.run(gradients, args=(values,)))
results["traced_gradients"] = local(strategy.run(tf.function(gradients), args=(values,)))

with strategy.scope():
    kinds = [tf.VariableAggregation[name] for name in ("SUM", "MEAN", "ONLY_FIRST_REPLICA")]
    written = [tf.Variable(1.0, aggregation=kind) for kind in kinds]
    on_read = tf.VariableSynchronization.ON_READ
    read = [tf.Variable(0.0, aggregation=kind, synchronization=on_read) for kind in kinds]
own = tf.function(lambda: read[0] + 0)
strategy.run(lambda x: [v.assign_add(x[1]) for v in written + read] and None, args=(values,))
results["variables"] = local(written + read) + [float(v.numpy()) for v in read]
results["nested_function"] = local(strategy.run(lambda: own()))
path = tf.train.Checkpoint(counts=read).write("saved")
read[0].assign(4.0)
results["assigned"] = local(read[0])
tf.train.Checkpoint(counts=read).read(path)
results["restored"] = local(read)

with strategy.scope():
    generator = tf.random.Generator.from_seed(1)
draw = lambda: generator.normal([2])
runs = [strategy.run(draw), draw(), tf.function(lambda: strategy.run(draw))()]
results["random"] = [x for each in runs for x in local(each)]

made = strategy.distribute_datasets_from_function(lambda _: tf.data.Dataset.range(5).batch(2))
results["from_function"] = [x for batch in made for x in [*local(batch), -1]]

@tf.function
def total(dataset):
    sum_ = tf.constant(0, tf.int64)
    for batch in dataset:
        sum_ += strategy.reduce("SUM", batch, axis=0)
    return sum_

batches = strategy.experimental_distribute_dataset(tf.data.Dataset.range(9).batch(4))
results["loop"] = local(total(batches))

x = np.random.default_rng(0).normal(size=[24, 3]).astype("float32")
with strategy.scope():
    layer = tf.keras.layers.Dense(1, kernel_initializer="ones")
    model = tf.keras.Sequential([tf.keras.Input([3]), layer])
    model.compile(tf.keras.optimizers.Adam(0.05, weight_decay=0.1), "mse", metrics=["mae"])
history = model.fit(x, x[:, :1] * 2, batch_size=8, epochs=2, shuffle=False, verbose=0).history
results["keras"] = history["loss"] + history["mae"] + model.predict(x[:5], verbose=0)[:, 0].tolist()
print(json.dumps(results))
"""


def test_a_program_for_two_devices_gives_the_results_of_tensorflow(run_script, tmp_path):
    found = json.loads(run_script(PROGRAM).stdout)
    real = [sys.executable, "script.py"]
    done = subprocess.run(real, cwd=tmp_path, capture_output=True, check=True)
    expected = json.loads(done.stdout)
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5, err_msg=name)


def test_a_failure_in_one_replica_is_raised_and_leaves_no_thread(run_script):
    run_script("""
        import threading, time
        import pytest
        import tensorflow as tf

        (cpu,) = tf.config.list_physical_devices("CPU")
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

        def step(fail):
            context = tf.distribute.get_replica_context()
            if context.replica_id_in_sync_group == 0:
                context.all_reduce("SUM", 1.0)
            elif fail:
                raise KeyError("second")

        with pytest.raises(KeyError, match="second"):
            strategy.run(step, args=(True,))
        with pytest.raises(RuntimeError, match="different number of merge calls"):
            strategy.run(step, args=(False,))
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join(10)
        assert threading.active_count() == 1
    """)


def test_under_soft_placement_a_missing_device_still_has_its_replica(run_script):
    run_script("""
        import pytest
        import tensorflow as tf

        strategy = tf.distribute.MirroredStrategy(["GPU:0", "GPU:1"])
        with strategy.scope():
            v = tf.Variable(2.0)
        assert strategy.reduce("SUM", tf.function(strategy.run)(lambda: v * v), None) == 8
        tf.config.set_soft_device_placement(False)
        with pytest.raises(ValueError, match="no device 'GPU:0'"):
            tf.distribute.OneDeviceStrategy("GPU:0")
    """)
