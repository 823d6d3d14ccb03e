"""How pipelines run: rewrites, threads, bounded buffers and saved positions."""

import contextlib
import gc
import itertools
import os
import sys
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


def test_a_position_in_the_first_layout_is_restored():
    position = (
        b'["Shuffle(Map(Map(Map(Concatenate(Range(), Range())))))",'
        b"[[[[[2],[0],false],[],[]],[],[]],"
        b"[87654321,18446744073709551616,2],[2870909127,63741594449649537562437484544,1],"
        b'[null,[{"objects":[[],[{"bytes":"MQ=="}]]}]],1]]'
    )
    numbers = Dataset.range(2).concatenate(Dataset.range(2, 6))
    words = numbers.map(tf.strings.as_string).map(tf.strings.split).map(lambda each: each[0])
    iterator = words.shuffle(2, 1).as_numpy_iterator()
    iterator.restore(tf.constant(position))
    assert list(iterator) == [b"2", b"3", b"4", b"5", b"1"]


def test_a_position_in_another_pipeline_is_refused():
    position = Dataset.range(9).batch(2).as_numpy_iterator().save()
    with pytest.raises(tf.errors.DataLossError, match="another pipeline"):
        Dataset.range(9).as_numpy_iterator().restore(position)


def numbers_then(error):
    def numbers():
        yield from range(2)
        raise error

    return Dataset.from_generator(numbers, tf.int64, [])


ON_THREADS = {
    "prefetch": lambda source: source.prefetch(2),
    "interleave": lambda source: Dataset.range(1).interleave(lambda _: source, 1, 1, 2),
    "map": lambda source: source.map(in_python(lambda n: n), 2).prefetch(1),
}


@pytest.mark.parametrize("stage", ON_THREADS.values(), ids=ON_THREADS)
@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, GeneratorExit])
def test_any_exception_reaches_the_consumer(stage, error):
    with pytest.raises(error):
        list(stage(numbers_then(error)))


def test_an_exit_in_a_parallel_map_comes_once_and_in_its_place():
    iterator = iter(Dataset.range(3).map(in_python(lambda n: sys.exit() if n == 1 else n), 2))
    assert next(iterator) == 0
    with pytest.raises(SystemExit):
        next(iterator)
    assert list(iterator) == [2]


def test_out_of_range_does_not_pass_for_the_end():
    failing = [
        numbers_then(tf.errors.OutOfRangeError(None, None, "of another iterator")),
        Dataset.from_generator(lambda: next(iter(())), tf.int64),
    ]
    for dataset in failing:
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.function(lambda d: next(iter(d)))(dataset.skip(2))


@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_cache_keeps_only_a_whole_pass(tmp_path, in_a_file):
    name = str(tmp_path / "cache") if in_a_file else ""
    declared = Dataset.range(10).apply(tf.data.experimental.assert_cardinality(5))
    for source, error in [
        (declared, tf.errors.FailedPreconditionError),
        (numbers_then(ValueError), tf.errors.InvalidArgumentError),
    ]:
        dataset = source.cache(name)
        for _ in range(2):
            iterator = iter(dataset)
            with pytest.raises(error):
                list(iterator)
            with contextlib.suppress(error):
                list(iterator)


def test_a_cache_is_full_once_its_last_element_is_taken():
    calls = []
    dataset = Dataset.range(3).map(in_python(lambda n: calls.append(n) or n)).cache()
    assert [list(dataset.take(3)), list(dataset)] == [[0, 1, 2]] * 2 and len(calls) == 3


def test_a_snapshot_is_reused_only_for_the_same_data(tmp_path):
    folder, path, scale = tmp_path / "snapshots", tmp_path / "lines.txt", tf.Variable(np.int64(1))

    def read(dataset, **options):
        return list(dataset.snapshot(folder, **options).as_numpy_iterator())

    def generated(*values):
        return Dataset.from_generator(lambda: values, tf.int64, [])

    assert [read(generated(1, 2)), read(generated(3))] == [[1, 2], [3]]
    assert [read(Dataset.range(1).map(in_python(lambda _, n=n: np.int64(n)))) for n in (4, 5)] == [
        [4],
        [5],
    ]
    gc.collect()
    assert not list(folder.iterdir())
    scaled = Dataset.range(1, 3).map(lambda n: n * scale)
    assert read(scaled) == read(Dataset.range(1, 3).map(lambda n: n * scale)) == [1, 2]
    assert len(list(folder.iterdir())) == 1
    scale.assign(2)
    assert read(scaled) == read(scaled, compression="GZIP") == [2, 4]
    for value in (1, 2):
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [value]), 0)
        assert read(Dataset.from_tensors("a").map(table.lookup)) == [value]
        assert read(
            Dataset.from_tensor_slices(tf.ragged.constant([[value]])).map(tf.reduce_sum)
        ) == [value]
    readers = [
        tf.data.TextLineDataset(path),
        Dataset.from_tensors(str(path)).map(tf.io.read_file),
        Dataset.from_tensors(str(path)).flat_map(tf.data.TextLineDataset),
        Dataset.from_tensors(str(tmp_path)).map(lambda name: tf.io.read_file(name + "/lines.txt")),
    ]
    for text in (b"old", b"newer"):
        path.write_bytes(text)
        assert list(map(read, readers)) == [[text]] * 4


ONE = Dataset.range(1, 2)
LINKS = {
    "concatenate": lambda d: d.concatenate(ONE).skip(0),
    "only concatenate": lambda d: ONE.take(0).concatenate(d),
    "map": lambda d: d.map(tf.identity),
    "filter": lambda d: d.filter(lambda _: True),
    "batch": lambda d: d.batch(1).unbatch(),
    "order": lambda d: d.shuffle(1).repeat(1).cache().prefetch(0).shard(1, 0),
    "window": lambda d: d.window(1).flat_map(lambda each: each),
    "zip": lambda d: Dataset.zip(d),
    "flat_map": lambda d: ONE.flat_map(lambda _: d),
}


@pytest.mark.parametrize("name", LINKS)
def test_a_thousand_transformations_in_a_chain(name):
    dataset = Dataset.range(2, 5)
    for _ in range({"order": 200, "batch": 500, "window": 500, "concatenate": 500}.get(name, 1000)):
        dataset = LINKS[name](dataset)
    iterator, restored = dataset.as_numpy_iterator(), dataset.as_numpy_iterator()
    assert next(iterator) == 2
    restored.restore(iterator.save())
    assert list(restored)[:2] == [3, 4]
    assert dataset.cardinality() in (3, 503, tf.data.UNKNOWN_CARDINALITY)
    assert dataset.fingerprint() > 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_iterator_with_threads_goes_on_in_a_forked_child():
    iterator = iter(Dataset.range(20).map(in_python(lambda n: n), 2).prefetch(2))
    next(iterator)
    child = os.fork()
    if not child:
        try:
            os._exit(list(iterator) != list(range(1, 20)))
        except tf.errors.FailedPreconditionError:
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert list(iterator) == list(range(1, 20))
