"""Times a call in this process, and prints the figures as a line of JSON."""

import itertools
import json
import resource
import statistics
import time

import numpy as np

SECONDS = 1.5


def samples(*shape):
    """Inputs that differ, so that no engine can repeat an answer."""
    generator = np.random.default_rng(1)
    return [generator.standard_normal(shape, np.float32) for _ in range(3)]


def report(seconds, first=None):
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"seconds": seconds, "first": first, "megabytes": megabytes}))


def measure(call, inputs, ops=1):
    """The first call's time, and the median of the later ones for each of their `ops`."""
    times, spent = [], 0.0
    for value in itertools.cycle(inputs):
        start = time.perf_counter()
        call(value)
        times.append(time.perf_counter() - start)
        spent += times[-1] if len(times) > 1 else 0
        if spent > SECONDS and len(times) > 6:
            break
    report(statistics.median(times[2:]) / ops, times[0])
