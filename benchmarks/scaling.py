"""Trains a small CNN on one and on two one-core workers, and times all-reduces between two.

Usage: python benchmarks/scaling.py, in an environment with thinflow[mpi,keras] and TensorFlow.
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import time

BATCH = 64
SIZES = [4, 1 << 10, 1 << 16, 1 << 20, 1 << 24]


def median_seconds(call, count):
    times = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[count // 3 :])


def cnn(keras):
    layers = keras.layers
    x = image = keras.Input((32, 32, 3))
    for filters in (32, 64, 128):
        x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        x = layers.MaxPooling2D()(layers.ReLU()(layers.BatchNormalization()(x)))
    return keras.Model(image, layers.Dense(10)(layers.Flatten()(x)))


def work():
    task = json.loads(os.environ.get("TF_CONFIG", "{}")).get("task", {}).get("index", 0)
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[task]])
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        model, optimizer = cnn(tf.keras), tf.keras.optimizers.Adam()
        optimizer.build(model.trainable_variables)

    def step(x, labels):
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(x, training=True))
            loss = tf.nn.compute_average_loss(losses)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    def total(x):
        return tf.distribute.get_replica_context().all_reduce("SUM", tf.identity(x))[:1]

    def timed(function, count, *inputs):
        run = tf.function(lambda *inputs: strategy.run(function, inputs))
        return median_seconds(lambda: run(*inputs).numpy(), count)

    seconds = timed(step, 60, tf.random.normal([BATCH, 32, 32, 3]), tf.range(BATCH) % 10)
    workers = strategy.num_replicas_in_sync
    reduces = {size: timed(total, 60, tf.ones([size // 4])) for size in SIZES * (workers > 1)}
    if task == 0:
        print(
            f"{workers} workers: {seconds * 1e3:.1f} ms a step, {workers * BATCH / seconds:.0f}/s"
        )
        for size, each in reduces.items():
            print(f"  all-reduce of {size} bytes: {each * 1e6:.0f} us")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def main():
    for workers in (1, 2):
        print("thinflow", end=", ", flush=True)
        command = [sys.executable, "-m", "thinflow", "run", "-n", str(workers), __file__, "work"]
        subprocess.run(command, check=True)
    for workers in (1, 2):
        print("TensorFlow", end=", ", flush=True)
        cluster, started = {"worker": [free_address() for _ in range(workers)]}, []
        for index in range(workers):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            env = {**os.environ, "TF_CONFIG": config}
            command = [sys.executable, __file__, "work"]
            started.append(subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL))
        if any([each.wait() for each in started]):  # noqa: C419
            sys.exit("A worker failed.")


if __name__ == "__main__":
    work() if sys.argv[1:] == ["work"] else main()
