"""The sources and transformations of `tf.data.Dataset`, against TensorFlow."""

import collections

import numpy as np

from oracle import floats, program_tests

Pair = collections.namedtuple("Pair", "left right")
WORDS = ["a b", "", "c d é"]


def numbers(tf, *bounds):
    return tf.data.Dataset.range(*bounds)


def slices(tf, value):
    return tf.data.Dataset.from_tensor_slices(value)


def growing(tf, count=7):
    return numbers(tf, count).map(lambda n: tf.fill([n % 4], n))


def described(*datasets):
    return [(each.element_spec, each.cardinality(), each) for each in datasets]


def generated(tf, items, spec):
    return tf.data.Dataset.from_generator(lambda: iter(items), output_signature=spec)


def with_errors(dataset, tf):
    """Each element, or in its place the class of its error."""
    iterator, found = iter(dataset), []
    while True:
        try:
            found.append(next(iterator))
        except StopIteration:
            return found
        except tf.errors.OpError as error:
            found.append(type(error).__name__)


test_sources = program_tests(
    [
        lambda tf: described(numbers(tf, 4), numbers(tf, 5, 1, -2), numbers(tf, 3, 1)),
        lambda tf: described(tf.data.Dataset.range(1, 5, 2, output_type=tf.float32)),
        lambda tf: numbers(tf, 1, 5, 0),
        lambda tf: described(slices(tf, {"x": floats(3, 2), "y": ([1, 2, 3], WORDS)})),
        lambda tf: described(slices(tf, Pair([1, 2], [[3.0], [4.0]]))),
        lambda tf: slices(tf, ([1, 2], [1, 2, 3])),
        lambda tf: slices(tf, 1),
        lambda tf: described(slices(tf, tf.ragged.constant([[1], [], [2, 3]]))),
        lambda tf: described(slices(tf, tf.ragged.constant([[[1], []], [[2, 3]]]))),
        lambda tf: described(slices(tf, tf.sparse.from_dense([[0, 1], [0, 0], [2, 3]]))),
        lambda tf: described(tf.data.Dataset.from_tensors((1, None, {"a": [1.0, 2.0]}))),
        lambda tf: described(tf.data.Dataset.counter(3, -2, tf.int32).take(3)),
        lambda tf: described(tf.data.Dataset.random(seed=4).take(5)),
        lambda tf: described(tf.data.Dataset.zip(numbers(tf, 3), slices(tf, WORDS).repeat())),
        lambda tf: described(tf.data.Dataset.zip({"a": numbers(tf, 3), "b": (numbers(tf, 2),)})),
        lambda tf: described(tf.data.experimental.from_list([(1, "a"), (2, "b")])),
        lambda tf: described(generated(tf, [[1], [2, 3]], tf.TensorSpec([None], tf.int32))),
        lambda tf: described(generated(tf, [{"a": "x"}], {"a": tf.TensorSpec([], tf.string)})),
        lambda tf: generated(
            tf,
            [tf.ragged.constant([[1], []])],
            tf.RaggedTensorSpec(dtype=tf.int32, shape=[2, None]),
        ),
        lambda tf: generated(tf, [[1, 2]], tf.TensorSpec([3], tf.int32)),
        lambda tf: tf.data.Dataset.from_generator(range, tf.int64, (), args=[3]),
    ]
)

test_sequences = program_tests(
    [
        lambda tf: described(*[numbers(tf, 5).take(n) for n in (0, 2, 9, -1)]),
        lambda tf: described(*[numbers(tf, 5).skip(n) for n in (0, 2, 9, -1)]),
        lambda tf: described(
            numbers(tf, 2).repeat(3), numbers(tf, 0).repeat(), numbers(tf, 2).repeat(0)
        ),
        lambda tf: [numbers(tf, 2).repeat().cardinality(), len(numbers(tf, 7).batch(2))],
        lambda tf: len(numbers(tf, 2).repeat()),
        lambda tf: described(numbers(tf, 8).shard(3, 1), slices(tf, WORDS).enumerate(5)),
        lambda tf: numbers(tf, 8).shard(3, 3),
        lambda tf: described(slices(tf, [[1, 2]]).concatenate(slices(tf, [[3], [4]]))),
        lambda tf: numbers(tf, 2).concatenate(slices(tf, WORDS)),
        lambda tf: described(slices(tf, [3, 1, 3, 2, 1]).unique()),
        lambda tf: described(numbers(tf, 9).filter(lambda n: n % 3 == 0)),
        lambda tf: numbers(tf, 9).filter(lambda n: n),
        lambda tf: described(numbers(tf, 9).take_while(lambda n: n != 3)),
        lambda tf: described(numbers(tf, 5).scan(np.int64(0), lambda s, n: (s + n, s * n))),
        lambda tf: numbers(tf, 5).reduce((np.int64(0), 1.0), lambda s, n: (s[0] + n, s[1] * 2)),
        lambda tf: numbers(tf, 3).reduce(
            tf.zeros([0], tf.int64), lambda s, n: tf.concat([s, [n]], 0)
        ),
        lambda tf: numbers(tf, 3).batch(3).get_single_element(),
        lambda tf: numbers(tf, 3).get_single_element(),
        lambda tf: list(slices(tf, {"a": WORDS, "b": floats(3, 2)}).as_numpy_iterator()),
        lambda tf: described(numbers(tf, 4).cache().repeat(2).prefetch(2)),
        lambda tf: numbers(tf, 4).apply(tf.data.experimental.assert_cardinality(3)),
    ]
)

test_batches = program_tests(
    [
        lambda tf: described(numbers(tf, 7).batch(3), numbers(tf, 7).batch(3, True)),
        lambda tf: described(slices(tf, (WORDS, floats(3, 2))).batch(2, num_parallel_calls=2)),
        lambda tf: growing(tf).batch(2),
        lambda tf: numbers(tf, 3).batch(0),
        lambda tf: described(
            growing(tf).padded_batch(3), growing(tf).padded_batch(2, 5, np.int64(-1))
        ),
        lambda tf: growing(tf).padded_batch(3, 1),
        lambda tf: described(
            slices(tf, WORDS).map(lambda w: (tf.strings.split(w), w)).padded_batch(2)
        ),
        lambda tf: described(growing(tf).ragged_batch(3), growing(tf).sparse_batch(3, [4])),
        lambda tf: described(slices(tf, tf.ragged.constant([[1], [], [2, 3]])).batch(2).unbatch()),
        lambda tf: described(slices(tf, tf.ragged.constant([[[1], []], [[2, 3]], []])).batch(2)),
        lambda tf: described(slices(tf, tf.sparse.from_dense([[0, 1], [0, 0], [2, 3]])).batch(2)),
        lambda tf: described(
            numbers(tf, 9).batch(4).rebatch(3), numbers(tf, 9).batch(4).rebatch([1, 2])
        ),
        lambda tf: [numbers(tf, 7).window(3, *rest) for rest in [(), (2,), (1, 2, True)]],
        lambda tf: slices(tf, (WORDS, [1, 2, 3])).window(2, 1).flat_map(tf.data.Dataset.zip),
        lambda tf: numbers(tf, 11).group_by_window(lambda n: n % 3, lambda _, w: w.batch(2), 2),
        lambda tf: growing(tf, 12).bucket_by_sequence_length(tf.size, [2], [2, 3]),
        lambda tf: growing(tf).bucket_by_sequence_length(
            tf.size, [2, 5], [2] * 3, None, None, True
        ),
    ]
)


def branching(tf):
    def collatz(n):
        if n % 2:
            n = 3 * n + 1
        return n

    return numbers(tf, 5).map(collatz).batch(5)


def through_a_table(tf):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "d"], [1, 2]), -1)
    return slices(tf, WORDS).map(lambda line: table[tf.strings.split(line)]).padded_batch(3)


def following_a_variable(tf):
    scale = tf.Variable(np.int64(1))
    dataset = numbers(tf, 200).map(lambda n: n * scale)
    before = list(dataset.batch(200))
    scale.assign(3)
    return before, dataset.batch(200)


def failing_at(tf, bad, **how):
    text = [str(n) if n not in bad else "x" for n in range(150)]
    return slices(tf, text).map(tf.strings.to_number, **how)


test_functions = program_tests(
    [
        branching,
        through_a_table,
        following_a_variable,
        lambda tf: described(
            slices(tf, Pair([1, 2], [3, 4])).map(lambda p: [p.left, {"r": p.right}])
        ),
        lambda tf: described(numbers(tf, 2).map(lambda n: (n, None, "text", 1.5))),
        lambda tf: (
            numbers(tf, 300).map(lambda n: n + 1, 3).map(lambda n: tf.stack([n, -n])).batch(64)
        ),
        lambda tf: slices(tf, floats(9, 4)).map(lambda x: x[::-1] / tf.reduce_max(x)).batch(4),
        lambda tf: numbers(tf, 5).map(lambda n: tf.py_function(lambda v: v * 2, [n], tf.int64), 2),
        lambda tf: numbers(tf, 5).map(lambda n: tf.numpy_function(np.arange, [n], tf.int64)),
        lambda tf: described(numbers(tf, 4).flat_map(tf.data.Dataset.range)),
        lambda tf: numbers(tf, 6).interleave(lambda n: numbers(tf, n, 2 * n), 3, 2),
        lambda tf: numbers(tf, 6).interleave(lambda n: numbers(tf, n, 2 * n), 3, 2, 2),
        lambda tf: slices(tf, [numbers(tf, 2), numbers(tf, 3)]).interleave(lambda d: d, 2),
        lambda tf: with_errors(failing_at(tf, {3, 100}), tf),
        lambda tf: with_errors(failing_at(tf, {3, 100}, num_parallel_calls=2).prefetch(3), tf),
        lambda tf: with_errors(numbers(tf, -80, 80).map(lambda n: 100 // n), tf),
        lambda tf: failing_at(tf, {0, 77}).ignore_errors().batch(50),
    ]
)


def epochs(dataset):
    return [list(dataset.batch(100)) for _ in range(3)]


def globally_seeded(tf):
    tf.random.set_seed(7)
    try:
        return epochs(numbers(tf, 20).shuffle(8)), epochs(numbers(tf, 20).shuffle(8, seed=1))
    finally:
        tf.random.set_seed(None)


def thirds(tf):
    return [numbers(tf, start, start + 5) for start in (0, 10, 20)]


test_random_orders = program_tests(
    [
        lambda tf: epochs(numbers(tf, 30).shuffle(10, seed=3)),
        lambda tf: epochs(numbers(tf, 30).shuffle(100, 0, reshuffle_each_iteration=False)),
        lambda tf: epochs(slices(tf, floats(12, 2)).shuffle(12, seed=5).repeat(3)),
        lambda tf: epochs(numbers(tf, 9).repeat(2).shuffle(tf.data.UNKNOWN_CARDINALITY, seed=5)),
        globally_seeded,
        lambda tf: numbers(tf, 3).shuffle(0),
        lambda tf: tf.data.Dataset.sample_from_datasets(thirds(tf), [0.5, 0.3, 0.2], seed=2),
        lambda tf: tf.data.Dataset.sample_from_datasets(
            thirds(tf), seed=2, stop_on_empty_dataset=True
        ),
        lambda tf: tf.data.Dataset.choose_from_datasets(thirds(tf), numbers(tf, 3).repeat(2)),
        lambda tf: numbers(tf, 4).map(lambda _: tf.random.uniform([2], seed=3)),
    ]
)


def summed_in_a_function(tf):
    @tf.function
    def total(dataset):
        found = tf.constant(0, tf.int64)
        for n in dataset.map(lambda n: n * n):
            if n > 30:
                break
            found += n
        return found

    return total(numbers(tf, 4)), total(numbers(tf, 9))


def advanced_in_a_function(tf):
    iterator = iter(numbers(tf, 5))
    two = tf.function(lambda it: next(it) * 10 + next(it))
    return two(iterator), next(iterator), two(iterator), iterator.get_next_as_optional().has_value()


def optionals(tf):
    some = tf.experimental.Optional.from_value({"a": [1, 2], "b": tf.ragged.constant([[1], []])})
    none = tf.experimental.Optional.empty(some.element_spec)
    read = tf.function(lambda o: tf.cond(o.has_value(), lambda: o.get_value()["a"][1], lambda: 0))
    return some.get_value(), none.has_value(), read(some), read(none)


def merged_options(tf):
    first, second = tf.data.Options(), tf.data.Options()
    first.deterministic, second.threading.private_threadpool_size = False, 2
    found = numbers(tf, 2).with_options(first).batch(1).with_options(second).options()
    return found.deterministic, found.threading.private_threadpool_size


test_iterators = program_tests(
    [
        summed_in_a_function,
        advanced_in_a_function,
        optionals,
        merged_options,
        lambda tf: tf.function(lambda n: numbers(tf, n).batch(2))(np.int64(5)),
        lambda tf: iter(numbers(tf, 0)).get_next(),
        lambda tf: iter(numbers(tf, 0)).get_next_as_optional().get_value(),
    ]
)
