"""A pipeline that moves blocks gives the elements, errors and state that single elements give."""

import contextlib
import itertools
import os
import random

import numpy as np
import pytest

import thinflow as tf
from thinflow.datasets.readers import base, buffers, functions, prefetch

Dataset = tf.data.Dataset
RNG = np.random.default_rng(0)
WORDS = np.array(["a", "Bb", "ccc", "dé", "e,"])
TEXTS = [" ".join(RNG.choice(WORDS, RNG.integers(6))) for _ in range(90)]
SERIES = RNG.normal(size=(200, 70)).astype("float32")
TABLE = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "ccc"], [1, 2]), 0)


@contextlib.contextmanager
def one_at_a_time():
    with pytest.MonkeyPatch.context() as patch:
        for reader in {*base._READERS.values()}:
            patch.setattr(reader, "block", lambda self, most: None)
        patch.setattr(buffers.Bulk, "works_ahead", False)
        patch.setattr(buffers.Feed, "take", lambda self, most: None)
        yield


def plain(element):
    leaves = tf.nest.flatten(element, expand_composites=True)
    return [
        (
            leaf.dtype.name,
            leaf.shape.as_list(),
            leaf.numpy().tolist() if leaf.shape.rank else leaf.numpy(),
        )
        for leaf in leaves
    ]


def outcomes(iterator, most=400, observe=lambda: None):
    found = []
    while len(found) < most:
        try:
            found.append((plain(next(iterator)), observe()))
        except StopIteration:
            break
        except tf.errors.OpError as error:
            found.append((type(error), observe()))
    return found


def checked(n):
    tf.debugging.assert_none_equal(n % 97, tf.constant(96, tf.int64))
    return n + 1


def some_stage(choose):
    size, seed = choose.choice([2, 3, 7, 40, 150]), choose.randint(1, 99)
    return choose.choice(
        [
            lambda d: d.map(lambda n: n * 3 % 1000),
            lambda d: d.map(lambda n: n + 1, 2),
            lambda d: d.map(checked),
            lambda d: d.map(checked, tf.data.AUTOTUNE).prefetch(size),
            lambda d: d.filter(lambda n: n % size > 0),
            lambda d: d.filter(lambda n: checked(n) % 3 == 0),
            lambda d: d.shuffle(size, seed),
            lambda d: d.shuffle(size, seed).repeat(2),
            lambda d: d.batch(size).unbatch(),
            lambda d: d.batch(3).map(lambda b: b + 1).unbatch(),
            lambda d: (
                d.map(lambda n: tf.range(n % 4))
                .shuffle(size, seed)
                .padded_batch(3)
                .map(tf.reduce_sum)
            ),
            lambda d: (
                d.window(3, size % 5 + 1, 2).flat_map(lambda w: w.batch(3)).map(tf.reduce_sum)
            ),
            lambda d: d.take(9).interleave(
                lambda n: Dataset.range(n, n + 70 + n % 9), 3, size % 4 + 1
            ),
            lambda d: d.take(5).interleave(
                lambda n: Dataset.range(n, n + 150).map(checked), 2, 1, 2
            ),
            lambda d: d.flat_map(lambda n: Dataset.from_tensor_slices(tf.range(checked(n) % 4))),
            lambda d: Dataset.zip(d, Dataset.from_tensors(np.int64(3)).repeat(size * 9)).map(
                tf.add
            ),
            lambda d: d.enumerate().map(lambda i, n: i + n),
            lambda d: Dataset.zip(d, Dataset.range(300).map(checked)).map(tf.add),
            lambda d: d.shard(3, size % 3),
            lambda d: d.skip(size).take(350),
            lambda d: d.take_while(lambda n: n != 333),
            lambda d: d.concatenate(Dataset.range(size)),
            lambda d: d.cache().repeat(2),
            lambda d: d.prefetch(2),
            lambda d: d.ignore_errors(),
            lambda d: d.group_by_window(lambda n: n % 3, lambda _, w: w, size),
        ]
    )


def random_pipeline(seed):
    choose = random.Random(seed)
    dataset = Dataset.range(choose.choice([5, 200, 500]))
    for _ in range(choose.randint(1, 4)):
        dataset = some_stage(choose)(dataset)
    return dataset.batch(choose.choice([2, 16, 100])) if choose.random() < 0.6 else dataset


@pytest.mark.parametrize("seed", range(int(os.environ.get("PIPELINES", 30))))
def test_random_pipelines(monkeypatch, seed):
    if seed % 2:  # Every stage that may take threads soon does.
        monkeypatch.setattr(prefetch, "_WORTH_A_THREAD_SECONDS", 0)
    with one_at_a_time():
        expected = outcomes(iter(random_pipeline(seed)))
    iterator, restored = iter(random_pipeline(seed)), iter(random_pipeline(seed))
    first = outcomes(iterator, random.Random(seed).randint(0, len(expected)))
    restored._restore_from_tensors(iterator._serialize_to_tensors())
    for each in (iterator, restored):
        assert first + outcomes(each, 400 - len(first)) == expected


def record(text, number):
    example = tf.train.Example()
    features = example.features.feature
    features["words"].bytes_list.value.extend(text.encode().split())
    features["ids"].int64_list.value.extend(range(-number, number % 5 - number))
    features["x"].float_list.value.extend([number, 0.5][: 1 + (number != 77)])
    return example.SerializeToString()


def parsed(serialised):
    features = {
        "words": tf.io.VarLenFeature(tf.string),
        "ids": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
        "again": tf.io.RaggedFeature(tf.int64, "ids"),
        "x": tf.io.FixedLenFeature([2], tf.float32),
    }
    found = tf.io.parse_single_example(serialised, features)
    return found, tf.sparse.to_dense(found["words"]), tf.exp(found["x"])


def ids_of(text):
    return TABLE.lookup(tf.strings.split(tf.strings.lower(text)))


def framed(text):
    ids = tf.concat([[7], ids_of(text)[:3], [8]], 0)
    return tf.ensure_shape(tf.pad(ids, [[0, 5 - tf.size(ids)]]), [5]), ids[1:-1], ids[-2]


def texts():
    return Dataset.from_tensor_slices(TEXTS)


FUNCTIONS = {
    "examples": (lambda: Dataset.from_tensor_slices(list(map(record, TEXTS, range(90)))), parsed),
    "words": (texts, lambda text: tf.strings.regex_replace(tf.strings.split(text), ",", "")),
    "framed": (texts, framed),
    "first word": (texts, lambda text: tf.strings.split(text + " z")[0]),
    "characters": (
        texts,
        lambda text: tf.strings.unicode_decode(text, "UTF-8")[-4:] - tf.strings.length(text),
    ),
    "joined": (
        texts,
        lambda text: tf.strings.reduce_join(tf.strings.split(text)[..., :3]),
    ),
    "ragged rows": (lambda: Dataset.from_tensor_slices(tf.strings.split(TEXTS)), TABLE.lookup),
    "sequences": (
        lambda: texts().map(ids_of).prefetch(0),
        lambda ids: (tf.one_hot(ids, 3), tf.shape(ids)),
    ),
    "pairs": (lambda: texts().map(lambda t: (ids_of(t), ids_of(t + " a")[1:])).prefetch(0), tf.add),
    "batches": (lambda: texts().batch(2), lambda some: ids_of(some).to_tensor(shape=[None, 4])),
    "padded batches": (lambda: texts().batch(2), lambda some: ids_of(some).to_tensor()),
    "ragged batches": (lambda: texts().batch(2), ids_of),
    "one row": (texts, lambda text: ids_of(text[None]).to_tensor(shape=[None, 4])),
    "ragged result": (texts, lambda text: ids_of(text[None])),
    "slices": (
        lambda: Dataset.range(-5, 85),
        lambda n: (tf.constant(SERIES)[n : n + 9], tf.range(n % 5)),
    ),
    "constant": (
        lambda: Dataset.zip(Dataset.from_tensors(SERIES).repeat(95), Dataset.range(90)),
        lambda series, n: tf.gather(series, tf.range(n, n + 3)) * series[n],
    ),
    "sums": (lambda: Dataset.from_tensor_slices(SERIES[:90]), tf.nn.softmax),
    "branch": (lambda: Dataset.range(90), lambda n: checked(n + 7) if n % 3 == 0 else -n),
    "longest": (lambda: Dataset.range(200).batch(2), lambda some: some - tf.reduce_max(some)),
}


@pytest.mark.parametrize(("source", "function"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_functions_of_uneven_values_run_on_blocks(monkeypatch, source, function):
    dataset = source().map(function).shuffle(30, 1, reshuffle_each_iteration=False)
    with one_at_a_time():
        expected = outcomes(iter(dataset))
    sizes, call = [], functions.BlockForm.__call__

    def counted(form, block):
        results = call(form, block)
        sizes.append(
            len(block[0])
            if results
            and form.function.graph is dataset._inputs()[0]._variant_tensor._value[()].f.graph
            else 0
        )
        return results

    monkeypatch.setattr(functions.BlockForm, "__call__", counted)
    monkeypatch.setattr(buffers, "_ELEMENTS_FIRST", 1)
    assert outcomes(iter(dataset)) == expected
    assert sum(sizes) > len(expected) / 4


def stateful_pipelines():
    count = tf.Variable(0, dtype=tf.int64)

    def counted(n):
        return n + 0 * count.assign_add(1)

    def numbers():
        for number in range(300):
            count.assign_add(1)
            yield number

    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)

    def remembered(n):
        table.insert(tf.constant(0, tf.int64), n)
        return n

    def jitter(n):
        return tf.debugging.check_numerics(tf.math.log(1 + tf.random.normal([], seed=1)), "log")

    source = Dataset.range(300)
    return count, {
        "reads after writes": source.map(counted).map(lambda n: n + count).batch(8),
        "reads after a generator": Dataset.from_generator(numbers, tf.int64, [])
        .map(lambda n: count - n)
        .batch(8),
        "checks after writes": source.map(counted).take(300).map(checked).batch(8),
        "filter after writes": source.map(counted).filter(lambda n: count % 2 == 0).batch(8),
        "writes after reads": source.map(lambda n: n + count).take(300).map(counted).batch(8),
        "table": source.map(remembered).take(300).map(lambda n: table.lookup(0 * n)).batch(8),
        "the consumer writes": source.map(lambda n: checked(n) + count).batch(5),
        "zipped": Dataset.zip(source.map(counted), source.map(lambda n: n + count)).batch(8),
        "random and checked": source.map(jitter).take(100).ignore_errors().repeat(2).batch(8),
    }


@pytest.mark.parametrize("name", stateful_pipelines()[1])
def test_state_is_that_of_single_elements(name):
    def run():
        tf.random.set_seed(0)
        count, pipelines = stateful_pipelines()
        tf.random.set_seed(None)
        return outcomes(iter(pipelines[name]), observe=lambda: int(count.assign_add(10)))

    with one_at_a_time():
        expected = run()
    assert run() == expected


def test_reading_ahead_draws_no_seed_early():
    def two_passes():
        dataset = Dataset.range(100).shuffle(100, 1).repeat().map(lambda n: n + 1)
        return [outcomes(itertools.islice(dataset, 90)) for _ in range(2)]

    with one_at_a_time():
        expected = two_passes()
    assert two_passes() == expected


LARGE = 1 << 20


@pytest.mark.parametrize("name", ["large input", "large result", "large within"])
def test_a_block_of_large_elements_is_short(monkeypatch, name):
    source, function = {
        "large input": (
            Dataset.from_tensor_slices([bytes([n]) * LARGE for n in range(40)]),
            tf.strings.length,
        ),
        "large result": (Dataset.range(100), lambda n: tf.fill([LARGE // 8], n)),
        "large within": (Dataset.range(100), lambda n: tf.reduce_max(tf.one_hot(n, LARGE // 4))),
    }[name]
    sizes, call = [], functions.BlockForm.__call__
    monkeypatch.setattr(
        functions.BlockForm,
        "__call__",
        lambda form, block: sizes.append(len(block[0])) or call(form, block),
    )
    assert len(list(source.map(function).skip(39).take(1))) == 1
    assert 1 < max(sizes) <= 8


def test_large_batches_keep_their_elements_while_later_ones_are_made():
    images = tf.data.Dataset.range(12).map(lambda n: tf.fill([1 << 18], n))
    batches = list(images.batch(3))
    assert [batch[:, -1].numpy().tolist() for batch in batches] == np.arange(12).reshape(
        4, 3
    ).tolist()
