"""How pipelines run: rewrites, threads, bounded buffers and saved positions."""

import gc
import itertools
import threading

import numpy as np
import pytest

import thinflow as tf
from thinflow.ops.data.datasets import Closure

Dataset = tf.data.Dataset
PATIENCE = 60


def in_python(function):
    return lambda n: tf.ensure_shape(tf.numpy_function(function, [n], tf.int64), [])


def own_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("thinflow-")}


@pytest.mark.parametrize(("rewriting", "calls"), [(True, 4), (False, 2 * 64)])
def test_maps_before_a_batch_run_once_for_it(monkeypatch, rewriting, calls):
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = rewriting
    dataset = Dataset.range(64).map(lambda n: n + 1).map(lambda n: n * 2).batch(16)
    made, call = [], Closure.__call__
    monkeypatch.setattr(Closure, "__call__", lambda *given: made.append(1) or call(*given))
    found = np.concatenate(list(dataset.with_options(options)))
    assert found.tolist() == list(range(2, 130, 2))
    assert len(made) == calls


def test_prefetch_works_ahead_but_no_further_than_its_buffer():
    made, filled = [], threading.Event()

    def source():
        for number in itertools.count():
            made.append(number)
            if len(made) == 4:
                filled.set()
            yield number

    iterator = iter(Dataset.from_generator(source, tf.int64).prefetch(3))
    assert next(iterator) == 0
    assert filled.wait(PATIENCE)
    assert next(iterator) == 1
    assert len(made) <= 5


@pytest.mark.parametrize("kind", ["map", "interleave"])
def test_parallel_calls_overlap_and_keep_their_order(kind):
    meeting = threading.Barrier(2, timeout=PATIENCE)

    def meet(n):
        meeting.wait()
        return n

    dataset = Dataset.range(6)
    if kind == "map":
        dataset = dataset.map(in_python(meet), num_parallel_calls=2)
    else:
        dataset = dataset.interleave(
            lambda n: Dataset.from_tensors(n).map(in_python(meet)), 2, 1, 2
        )
    assert list(dataset.as_numpy_iterator()) == list(range(6))


def test_a_dropped_iterator_ends_its_threads():
    before = own_threads()
    iterator = iter(Dataset.counter().map(in_python(lambda n: n), 2).prefetch(2))
    next(iterator)
    started = own_threads() - before
    assert started
    del iterator
    gc.collect()
    for thread in started:
        thread.join(PATIENCE)
    assert not any(thread.is_alive() for thread in started)


PIPELINES = {
    "shuffled": lambda: Dataset.range(20).shuffle(6, seed=1).repeat(2).batch(3).prefetch(2),
    "mapped": lambda: Dataset.range(300).map(lambda n: n * 2, 2).filter(lambda n: n % 3 > 0),
    "nested": lambda: Dataset.range(6).interleave(Dataset.range, 2, 2, 2).enumerate(),
    "windows": lambda: Dataset.range(12).window(3, 1).flat_map(lambda w: w.batch(3)),
    "cached": lambda: Dataset.range(4).cache().repeat(3).skip(1).take(9),
}


@pytest.mark.parametrize("pipeline", PIPELINES.values(), ids=PIPELINES)
def test_an_iterator_goes_on_from_a_checkpoint(tmp_path, pipeline):
    def rest(iterator):
        return [np.asarray(element).tolist() for element in iterator]

    iterator, restored = iter(pipeline()), iter(pipeline())
    for _ in range(5):
        next(iterator)
    path = tf.train.Checkpoint(iterator=iterator).save(str(tmp_path / "position"))
    tf.train.Checkpoint(iterator=restored).restore(path).assert_consumed()
    expected = rest(iterator)
    assert expected
    assert rest(restored) == expected


def test_a_position_in_another_pipeline_is_refused():
    position = Dataset.range(9).batch(2).as_numpy_iterator().save()
    with pytest.raises(tf.errors.DataLossError, match="another pipeline"):
        Dataset.range(9).as_numpy_iterator().restore(position)
