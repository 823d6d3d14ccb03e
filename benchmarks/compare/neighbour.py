"""Times models on two threads and on one, while another process keeps one of two cores busy.

Run it with `thinflow run`, on Linux.
"""

import os
import subprocess
import sys
import time

import models
import tensorflow as tf

TURNS, SECONDS = 4, 0.4


def mean_seconds(call):
    """The mean, since a median would hide the calls that waited for a descheduled thread."""
    totals = {2: [0, 0.0], 1: [0, 0.0]}
    for _ in range(TURNS):
        for threads, total in totals.items():
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            start = time.perf_counter()
            while time.perf_counter() - start < SECONDS:
                call()
                total[0] += 1
            total[1] += time.perf_counter() - start
    return [seconds / calls for calls, seconds in totals.values()]


def main():
    cores = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, cores)
    print("| Model | Two threads | One thread |\n" + "| --- " * 3 + "|")
    for name in ("mlp", "lstm", "transformer", "mobilenet"):
        model = models.build(name)
        predict, x = tf.function(model.__call__), tf.ones([1, *model.input_shape[1:]])
        predict(x)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
            try:
                os.sched_setaffinity(neighbour.pid, cores[1:])
                times = mean_seconds(lambda: predict(x))  # noqa: B023
            finally:
                neighbour.kill()
        print(f"| {name} | " + " | ".join(f"{each * 1e3:.3g} ms" for each in times) + " |")


if __name__ == "__main__":
    main()
