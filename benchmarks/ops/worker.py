"""Runs cases on one engine for `run.py`, which sends pickled requests to standard input."""

import functools
import importlib
import os
import pickle
import statistics
import sys
import time

from cases import CASES
from inputs import State
from results import summary


@functools.lru_cache(maxsize=1)
def prepared(tf, name, size):
    """A function of tensors, and the tensors. Tables and variables are captured, as in programs."""
    case = CASES[name]
    inputs = [each.make(tf, size, seed) for seed, each in enumerate(case.inputs)]
    is_state = [isinstance(each, State) for each in case.inputs]

    def compute(*tensors):
        given = iter(tensors)
        pairs = zip(inputs, is_state, strict=True)
        return case.compute(tf, *[each if held else next(given) for each, held in pairs])

    return compute, [each for each, held in zip(inputs, is_state, strict=True) if not held]


def measure(tf, clock, name, size, mode, seconds):
    """The median time of a call after the first, and a summary of the first's result."""
    compute, tensors = prepared(tf, name, size)
    call = tf.function(compute, autograph=False) if mode == "function" else compute
    result = summary(tf, call(*tensors))
    if CASES[name].reference and tf.__name__ == "tensorflow":
        result = summary(tf, CASES[name].reference(tf, *tensors))
    times = []
    while sum(times) < seconds or (len(times) < 3 and sum(times) < 10 * seconds):
        start = clock()
        call(*tensors)
        times.append(clock() - start)
    return statistics.median_low(times), result


def main(engine, timing):
    # Anything that an engine prints must stay out of the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    tf = importlib.import_module(engine)
    if timing == "cpu":  # Threads that spin while they wait would count as work.
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
    clock = time.process_time if timing == "cpu" else time.perf_counter
    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        try:
            answer = measure(tf, clock, *request)
        except Exception as error:
            answer = f"{type(error).__name__}: {' '.join(str(error).split())[-200:]}"
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
