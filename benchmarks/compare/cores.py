"""Estimates speed-ups on more cores, as `explain --threads` does, and checks that on two.

Run it with `thinflow run`.
"""

import time

import keras
import models
import tensorflow as tf

from thinflow.cli.profile_report import on_threads
from thinflow.compiler.cpu.threads import plan_for, set_threads
from thinflow.runtime.profiling import Recorder

BATCH = 32


def training_step(model):
    optimizer = keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x, training=True)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return step


def kernels(call, threads):
    set_threads(threads)
    with Recorder() as recorder:
        call()
    return list(recorder.entries.values())


def planned_for(threads, function, x):
    """The call, its time on one thread, and the speed-up that is estimated from that."""
    plan_for(threads)
    set_threads(2)
    compiled = tf.function(function)
    compiled(x)
    entries = kernels(lambda: compiled(x), 1)
    alone = sum(entry.nanoseconds for entry in entries)
    return compiled, alone / 1e9, alone / sum(on_threads(entry, threads) for entry in entries)


def seconds_on_two(compiled, x):
    set_threads(2)
    start = time.perf_counter()
    compiled(x)
    return time.perf_counter() - start


def main():
    print("| Model | Work | One thread | On 2, estimated | On 2, measured | On 32, estimated |")
    print("| --- " * 6 + "|")
    for name in ("resnet50", "transformer"):
        model = models.build(name)
        x = tf.random.normal([BATCH, *model.input_shape[1:]])
        for work, function in (("Inference", model.__call__), ("Training", training_step(model))):
            many = planned_for(32, function, x)[2]
            compiled, alone, two = planned_for(2, function, x)
            measured = alone / min(seconds_on_two(compiled, x) for _ in range(2))
            figures = f"{alone:.2f} s | {two:.2f}x | {measured:.2f}x | {many:.1f}x"
            print(f"| {name} | {work} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
