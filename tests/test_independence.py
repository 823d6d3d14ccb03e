"""The proof that rows are independent: what it proves, what it refuses, and that it is right."""

import random

import numpy as np
import pytest

import thinflow as tf
from thinflow.independence.proof import prove

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 4, 4)).astype("float32")
IDS = RNG.integers(4, size=(4, 3)).astype("int32")
TEXTS = np.array([b"a bb", b"", b"a ccc a dd e", b"f"], object)
W = tf.Variable(RNG.normal(size=(4, 4)).astype("float32"))
FILTER = tf.constant(RNG.normal(size=(2, 4, 4)).astype("float32"))
TABLE = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "bb"], [1, 2]), 0)


def recurrent(x):
    first = tf.zeros([tf.shape(x)[0], 4])
    states = tf.scan(lambda h, step: tf.tanh(h @ W + step), tf.transpose(x, [1, 0, 2]), first)
    return tf.transpose(states, [1, 0, 2])


def attention(x):
    rows, steps = tf.shape(x)[0], tf.shape(x)[1]
    heads = tf.transpose(tf.reshape(tf.tensordot(x, W, 1), [rows, -1, 2, 2]), [0, 2, 1, 3])
    mask = tf.linalg.band_part(tf.ones([steps, steps]), -1, 0)
    weights = tf.nn.softmax(tf.matmul(heads, heads, transpose_b=True) - 1e9 * (1 - mask))
    return tf.reshape(tf.einsum("bhqk,bhkd->bqhd", weights, heads), [rows, steps, 4])


def merged_with_time(x):
    flat = tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, 4]) @ W
    return tf.transpose(tf.reshape(flat, [tf.shape(x)[1], -1, 4]), [1, 0, 2])


def checked(x):
    tf.debugging.assert_less(x, 100.0)
    return tf.debugging.check_numerics(x, "x")


def checked_as_a_whole(x):
    tf.debugging.assert_greater(tf.reduce_max(x), 0.0)
    return x


def words(texts):
    return tf.ragged.map_flat_values(TABLE.lookup, tf.strings.split(texts))


def sparse_words(texts):
    return tf.sparse.map_values(lambda ids: tf.cast(ids, tf.int64), words(texts).to_sparse())


def steps_until_small(x):
    return tf.while_loop(lambda y: tf.reduce_max(y) > 0.1, lambda y: [y / 2], [x])[0]


def shifted(x):
    def step(index, last, rows):
        return index + 1, x[index], rows.write(index, last)

    count = tf.shape(x)[0]
    start = 0, tf.zeros_like(x[0]), tf.TensorArray(tf.float32, count)
    return tf.while_loop(lambda index, *_: index < count, step, start)[2].stack()


PROVED = {
    "dense": (X, lambda x: tf.nn.softmax(tf.nn.bias_add(x[:, 0] @ W, W[0]))),
    "normalised": (
        X,
        lambda x: (x - tf.reduce_mean(x, -1, True)) / tf.math.reduce_std(x, [1, 2], True),
    ),
    "convolution": (
        X,
        lambda x: tf.nn.max_pool1d(tf.nn.conv1d(x, FILTER, 1, "SAME"), 2, 2, "SAME"),
    ),
    "dilated": (X, lambda x: tf.nn.convolution(x, FILTER, padding="SAME", dilations=2)),
    "transposed": (X, lambda x: tf.nn.conv1d_transpose(x, FILTER, [tf.shape(x)[0], 8, 4], 2)),
    "recurrent": (X, recurrent),
    "attention": (X, attention),
    "merged with time": (X, merged_with_time),
    "call": (X, lambda x: tf.function(attention)(x) + 1),
    "branch": (X, lambda x: tf.cond(W[0, 0] > 0, lambda: x, lambda: tf.cumsum(x, 1))),
    "class token": (X, lambda x: tf.concat([tf.tile(W[None, :1], [tf.shape(x)[0], 1, 1]), x], 1)),
    "ranking": (X, lambda x: tf.gather(x, tf.math.top_k(x[:, :, 0], 2).indices, batch_dims=1)),
    "each row": (X, lambda x: tf.map_fn(lambda row: tf.sort(row - tf.reduce_mean(row), 0), x)),
    "checked": (X, checked),
    "embedding": (IDS, lambda ids: tf.reduce_sum(tf.nn.embedding_lookup(W, ids), 1)),
    "own row": (
        IDS,
        lambda i: tf.gather_nd(i, tf.stack([tf.range(tf.shape(i)[0]), i[:, 0] % 3], 1)),
    ),
    "counts": (IDS, lambda ids: tf.math.bincount(ids, minlength=4, maxlength=4, axis=-1)),
    "fixed width": (TEXTS, lambda texts: words(texts).to_tensor(shape=[None, 3])),
    "first words": (TEXTS, lambda texts: words(texts)[:, :2].to_tensor(shape=[None, 3])),
    "bag": (TEXTS, lambda texts: tf.reduce_sum(tf.gather(W, words(texts)), 1)),
    "mean": (TEXTS, lambda texts: tf.reduce_mean(tf.gather(W, words(texts)), 1)),
    "lengths": (TEXTS, lambda texts: tf.strings.ngrams(tf.strings.split(texts), 2).row_lengths()),
    "sparse": (TEXTS, lambda texts: tf.nn.safe_embedding_lookup_sparse(W, sparse_words(texts))),
    "rejoined": (TEXTS, lambda texts: tf.strings.reduce_join(tf.strings.split(texts), 1)),
}
REFUSED = {
    "mean of the batch": (X, lambda x: x - tf.reduce_mean(x, 0)),
    "softmax of a vector": (X[:, 0, 0], tf.nn.softmax),
    "running sum": (X, tf.cumsum),
    "filter": (X, lambda x: tf.scan(lambda level, each: level + each, x)),
    "previous row": (X, shifted),
    "reversed": (X, lambda x: x[::-1]),
    "rolled": (X, lambda x: tf.roll(x, 1, 0)),
    "number of rows": (X, lambda x: x * tf.cast(tf.shape(x)[0], tf.float32)),
    "position": (IDS, lambda ids: ids + tf.range(tf.shape(ids)[0])[:, None]),
    "weight by position": (X, lambda x: x + W[: tf.shape(x)[0], None]),
    "similarities": (X, lambda x: tf.reduce_sum(tf.matmul(x[:, 0], x[:, 1], transpose_b=True), 1)),
    "uneven reshape": (
        IDS,
        lambda i: tf.reshape(tf.cumsum(tf.reshape(i, [-1, 2]), 1), tf.shape(i)),
    ),
    "shuffled by reshape": (X, lambda x: tf.reshape(tf.transpose(x, [1, 0, 2]), tf.shape(x))),
    "other rows": (IDS, lambda ids: tf.gather(ids, ids[:, 0])),
    "batch statistics": (X, lambda x: tf.compat.v1.nn.fused_batch_norm(x[:, None], W[0], W[1])[0]),
    "branch on the data": (X, lambda x: tf.cond(tf.reduce_all(x > 0), lambda: x, lambda: -x)),
    "loop on the data": (X, steps_until_small),
    "rows in a row's loop": (X, lambda x: tf.map_fn(lambda row: row + tf.reduce_sum(x), x)),
    "check of the whole": (X, checked_as_a_whole),
    "random": (X, lambda x: tf.nn.dropout(x, 0.5)),
    "seeded": (X, lambda x: x + tf.random.stateless_normal(tf.shape(x), [1, 2])),
    "state": (X, lambda x: x + W.assign(W)),
    "squeezed": (IDS, lambda ids: tf.reshape(tf.cumsum(tf.squeeze(ids)), tf.shape(ids))),
    "longest text": (TEXTS, lambda texts: tf.reduce_mean(words(texts).to_tensor(), 1)),
    "longest sparse": (TEXTS, lambda texts: tf.sparse.to_dense(words(texts).to_sparse())),
    "first seen": (TEXTS, lambda texts: tf.unique(texts).idx),
}


def verdict_on(function, values):
    shape = [None, None, 4] if values is X else [None, *values.shape[1:]]
    spec = tf.TensorSpec(shape, tf.as_dtype(values.dtype))
    traced = tf.function(lambda x: function(x), autograph=False).get_concrete_function(spec)
    return prove(traced.graph, [spec.shape])


def assert_independent(function, values):
    whole = function(tf.constant(values)).numpy()
    apart = np.concatenate(
        [function(tf.constant(part)).numpy() for part in np.split(values, [1, 2])]
    )
    if whole.dtype.kind == "f":
        np.testing.assert_allclose(whole, apart, 1e-4, 1e-5)
    else:
        np.testing.assert_array_equal(whole, apart)


@pytest.mark.parametrize(("values", "function"), PROVED.values(), ids=PROVED)
def test_ordinary_models_are_proved(values, function):
    assert verdict_on(function, values) == (None, (True,))
    assert_independent(function, values)


@pytest.mark.parametrize(("values", "function"), REFUSED.values(), ids=REFUSED)
def test_rows_that_may_depend_on_each_other_are_not(values, function):
    assert verdict_on(function, values).obstacle


def test_the_obstacle_names_the_node_and_its_line():
    obstacle = verdict_on(lambda x: tf.cumsum(x) + 1, X).obstacle
    assert "(Cumsum)" in obstacle and __file__ in obstacle


def random_step(choose):
    """A function from a tensor of rank 3 to another, along axes that are chosen blindly."""
    a, b, c = choose.sample(range(3), 3)
    one = [[int(axis == a)] * 2 for axis in range(3)]
    letters = "".join("ijk"[axis] for axis in (a, b, c))
    return choose.choice(
        [
            lambda x: tf.transpose(x, [a, b, c]),
            lambda x: tf.einsum(f"ijk->{letters}", x),
            lambda x: tf.reshape(x, [tf.shape(x)[axis] for axis in (a, b, c)]),
            lambda x: tf.reshape(x, [[tf.shape(x)[a], -1, 1][axis] for axis in (a, b, c)]),
            lambda x: x + tf.reduce_max(x, a, keepdims=True),
            lambda x: tf.expand_dims(tf.reduce_sum(x, a), b),
            lambda x: tf.cumsum(x, a),
            lambda x: tf.nn.softmax(x, a),
            lambda x: tf.reverse(x, [a]),
            lambda x: tf.concat([x, -x], a),
            lambda x: tf.tile(x, [2 if axis == a else 1 for axis in range(3)]),
            lambda x: tf.pad(x, one),
            lambda x: x[(slice(None),) * a + (slice(0, None, 2),)],
            lambda x: tf.stack([x[(slice(None),) * a + (0,)]] * 2, b),
            lambda x: tf.gather(x, [0, 0], axis=a),
            lambda x: tf.matmul(x, x, transpose_a=a == 0, transpose_b=a != 0),
            lambda x: tf.math.top_k(x, 1).values,
            lambda x: tf.one_hot(tf.argmax(x, a), 3, axis=b),
            lambda x: x * tf.ones(tf.shape(x)),
            lambda x: tf.map_fn(lambda part: tf.cumsum(part, a % 2), x),
        ]
    )


def test_whatever_is_proved_of_a_random_program_holds():
    choose, proved = random.Random(0), 0
    for _ in range(200):
        steps = [random_step(choose) for _ in range(choose.randint(1, 4))]

        def program(x, steps=steps):
            for step in steps:
                x = step(x)
            return x

        if verdict_on(program, X) == (None, (True,)):
            proved += 1
            assert_independent(program, X)
    assert proved > 30
