"""Ops that take another way when they have many elements, at sizes that reach it."""

import numpy as np
import pytest

import thinflow as tf
from oracle import assert_same_outcome
from thinflow.columns import strings


def both_ways(program):
    """A test of `program(tf, run)`, where `run(function, *arrays)` is eager and then compiled."""

    def outcome(tf):
        def eagerly(function, *arrays):
            return function(*map(tf.constant, arrays))

        def compiled(function, *arrays):
            return eagerly(tf.function(function, autograph=False), *arrays)

        return program(tf, eagerly), program(tf, compiled)

    return outcome


@pytest.fixture(autouse=True, params=[0, 1 << 60], ids=["native", "patient"])
def _patience(request, monkeypatch):
    monkeypatch.setattr(strings, "patience", request.param)


def numbers(dtype, *shape, most=50):
    drawn = np.random.default_rng(len(shape)).integers(most, size=shape)
    if dtype == "string":
        return np.array([b"%d\0" % n * (n % 5) for n in drawn.flat], object).reshape(shape)
    return (drawn - most // 2 * (dtype[0] != "u")).astype(dtype)


def entries(count, *shape):
    places = np.random.default_rng(count).choice(np.prod(shape), count, replace=False)
    return np.stack(np.unravel_index(np.sort(places), shape), 1)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("shape", [(9000,), (300, 83), (7, 2, 3)])
def test_sorted_segments(dtype, shape):
    data, ids = numbers(dtype, *shape), np.sort(numbers("uint8", shape[0], most=200)) + np.int64(3)

    def program(tf, run):
        names = "segment_sum", "segment_mean", "segment_max", "segment_min"
        found = [run(getattr(tf.math, name), data, ids) for name in names]
        return found, run(tf.math.segment_prod, np.sign(data) + (data == 0), ids)

    assert_same_outcome(both_ways(program))


@pytest.mark.parametrize("ids", [[0, 2, 1], [-1, 0, 0]])
@pytest.mark.parametrize("width", [1, 5000])
def test_segments_out_of_order_are_refused(ids, width):
    with pytest.raises(tf.errors.InvalidArgumentError, match="segment id"):
        tf.math.segment_sum(tf.ones([3, width]), ids)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "uint64"])
def test_the_nth_element_is_that_of_a_sort(dtype):
    x = numbers(dtype, 4, 501, most=200)
    x[1], x[2] = np.sort(x[1]), 7
    if x.dtype.kind == "f":
        x[3, :4] = np.nan, np.inf, -np.inf, np.nan
    nth = tf.function(lambda x, n: tf.raw_ops.NthElement(input=x, n=n))
    for n in (0, 1, 250, 498, 500):
        np.testing.assert_array_equal(nth(x, tf.constant(n)), np.sort(x)[:, n])


def test_the_nth_element_is_found_though_every_sampled_pivot_is_bad():
    left, x = list(range(300)), np.zeros(300, np.int64)
    for rank in range(0, 200, 2):
        for place in (left.pop(len(left) // 2), left.pop((len(left) + 1) // 4)):
            x[place] = rank - 2**63
    x[left] = np.arange(len(left)) << 56
    assert tf.function(lambda x: tf.raw_ops.NthElement(input=x, n=280))(x) == np.sort(x)[280]


@pytest.mark.parametrize("length", [0, 1, 2, 64, 100])
def test_searches(length):
    rows, values = np.sort(numbers("float32", 3, length)), numbers("float32", 3, 3001, most=60)
    values[:, 0] = np.nan

    def program(tf, run):
        edges = rows[0].tolist()
        return (
            run(tf.searchsorted, rows, values),
            run(lambda *given: tf.searchsorted(*given, "right"), rows, values),
            run(lambda x: tf.raw_ops.Bucketize(input=x, boundaries=edges), values),
        )

    assert_same_outcome(both_ways(program))


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
@pytest.mark.parametrize("axis", [0, 1])
def test_distinct_slices(dtype, axis):
    x = numbers(dtype, 3000, 2, 2, most=4)
    if dtype == "float32":
        x[:4, 0, 0], x[::2] = np.nan, -x[::2]
    x = np.moveaxis(x, 0, axis)

    def program(tf, run):
        return run(lambda x: list(tf.raw_ops.UniqueWithCountsV2(x=x, axis=[axis])), x)

    assert_same_outcome(both_ways(program))


def test_the_last_slice_for_a_place_is_stitched():
    places, data = numbers("uint16", 9000, most=5000).astype(np.int32), numbers("int16", 9000, 9)
    expected = np.zeros((places.max() + 1, 9), np.int16)
    expected[places] = data
    found = tf.dynamic_stitch(np.split(places, [100]), np.split(data, [100]))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["int32", "float32", "string"])
def test_edit_distances(dtype):
    first, second = entries(2500, 9, 30, 12), entries(900, 8, 31, 20)

    def program(tf, run):
        def distance(*parts):
            return tf.edit_distance(tf.SparseTensor(*parts[:3]), tf.SparseTensor(*parts[3:]))

        items = numbers(dtype, 3400, most=4)
        shapes = np.array([[9, 30, 12], [9, 31, 20]])
        return run(distance, first, items[:2500], shapes[0], second, items[2500:], shapes[1])

    assert_same_outcome(both_ways(program))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "complex128", "string"])
@pytest.mark.parametrize("shape", [(900,), (400, 3), (300, 2, 2)])
def test_sparse_layouts(dtype, shape):
    indices, values = entries(600, *shape), numbers(dtype, 600)
    mixed = np.random.default_rng(0).permutation(600)

    def program(tf):
        x = tf.SparseTensor(indices, values, shape)
        unordered = tf.SparseTensor(indices[mixed], values[mixed], shape)
        fill = tf.raw_ops.SparseFillEmptyRows
        found = [tf.sparse.to_dense(x), tf.sparse.to_dense(unordered, x.values[1], False)]
        for each in (x, unordered):
            parts = {"indices": each.indices, "values": each.values, "dense_shape": shape}
            found += fill(**parts, default_value=x.values[1])
        if len(shape) > 1:
            texts = tf.io.serialize_many_sparse(x)
            found += texts, tf.io.deserialize_many_sparse(texts, x.dtype)
        return found

    assert_same_outcome(program)


@pytest.mark.parametrize("shape", [(40, 30), (4, 10, 30)])
@pytest.mark.parametrize(("index", "problem"), [(0, "repeated"), (30, "bounds"), (-1, "bounds")])
def test_a_bad_index_is_named(shape, index, problem):
    indices = entries(1200, *shape)
    indices[601, -1] = index
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"indices\[601\].*{problem}"):
        tf.sparse.to_dense(tf.SparseTensor(indices, np.ones(1200), shape))


def test_serialised_parts_must_be_whole_and_fit_together():
    x = tf.SparseTensor([[0, 0], [0, 1], [1, 1]], [1.0, 2.0, 3.0], [2, 2])
    texts = tf.io.serialize_many_sparse(x).numpy()
    for text in (texts[0, 1][:-1], texts[1, 1], texts[0, 0], b"", b"\x08\x01\x12\x7f"):
        damaged = texts.copy()
        damaged[0, 1] = text
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.io.deserialize_many_sparse(damaged, tf.float32)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("int8", 5), ("uint16", 999), ("int64", 1 << 50), ("string", 1)]
)
@pytest.mark.parametrize("shape", [(60, 9), (5, 12, 9)])
def test_sets(dtype, scale, shape):
    a, b = numbers(dtype, 2, *shape) * scale

    def program(tf):
        union = tf.sets.union(a, b)
        sparse = tf.SparseTensor(entries(200, *shape), a.ravel()[:200], shape)
        differences = tf.sets.difference(a, sparse), tf.sets.difference(a, b, False)
        return union, tf.sets.intersection(union, sparse), differences, tf.sets.size(sparse)

    assert_same_outcome(program)


@pytest.mark.parametrize("scale", [1, 1 << 30, 1 << 56])
def test_sparse_counts(scale):
    x = numbers("uint8", 70, 20).astype(np.int64) * scale

    def program(tf):
        count = tf.sparse.bincount
        limited = count(x, axis=-1, maxlength=30, binary_output=True)
        return count(x), count(x, axis=-1), limited, count(x, axis=-1, maxlength=20)

    assert_same_outcome(program)


@pytest.mark.parametrize("name", ["fractional_max_pool", "fractional_avg_pool"])
@pytest.mark.parametrize("overlapping", [False, True])
def test_fractional_pools(name, overlapping):
    values = np.random.default_rng(0).standard_normal((2, 41, 37, 11))

    def program(tf):
        x, ratios = tf.constant(values), [1, 1.4, 2.3, 1]
        with tf.GradientTape() as tape:
            tape.watch(x)
            pooled = getattr(tf.nn, name)(x, ratios, overlapping=overlapping, seed=3)
        return list(pooled), tape.gradient(pooled[0], x, pooled[0])

    assert_same_outcome(program)


@pytest.mark.parametrize("limit", [2**16, 2**16 + 1, 2**40, 2**50 + 1, 2**63 - 1])
def test_an_index_is_shuffled_as_in_tensorflow_where_that_is_a_permutation(limit):
    def shuffled(tf, indices):
        return tf.random.experimental.index_shuffle(np.array(indices), [1, 2], np.int64(limit))

    assert_same_outcome(lambda tf: shuffled(tf, range(9)))
    places = shuffled(tf, [0, 1, 2, limit - 1, limit]).numpy()
    assert len(set(places)) == 5 and places.max() <= limit


ROW_FUNCTIONS = {
    "elementwise": lambda tf, row, scale, pair: tf.tanh(row * scale + 1) * pair,
    "constant": lambda tf, row, scale, pair: tf.ones([3, 2]) * scale,
    "with a first axis": lambda tf, row, scale, pair: row[:1] * tf.ones([2, 2]),
    "centred": lambda tf, row, scale, pair: row - tf.reduce_sum(row),
    "own gradient": lambda tf, row, scale, pair: tf.grad_pass_through(tf.round)(row) * scale,
    "stopped": lambda tf, row, scale, pair: tf.stop_gradient(row * scale) * row,
}


@pytest.mark.parametrize("function", ROW_FUNCTIONS.values(), ids=ROW_FUNCTIONS)
def test_ragged_rows_are_mapped(function):
    def program(tf):
        def mapped(values, scale, pair):
            with tf.GradientTape() as tape:
                tape.watch([values, scale])
                rows = tf.RaggedTensor.from_row_lengths(values, [2, 1, 4])
                found = tf.map_fn(lambda row: function(tf, row, scale, pair), rows)
            wanted = [values, scale]
            return found, tape.gradient(found.values, wanted, unconnected_gradients="zero")

        given = numbers("float32", 7, 2) / 9, 0.5, [1.0, -2.0]
        return tf.function(mapped, autograph=False)(*map(tf.constant, given))

    assert_same_outcome(program)


def test_an_elementwise_map_of_ragged_rows_needs_no_loop_but_keeps_its_effects():
    rows, calls = tf.ragged.constant([[1.0], [], [2.0, 3.0]]), tf.Variable(0)
    steps = tf.monitoring.host_steps.get_cell()
    before = steps.value()
    assert tf.function(lambda x: tf.map_fn(tf.square, x))(rows).to_list() == [[1], [], [4, 9]]
    assert steps.value() == before
    tf.function(lambda x: tf.map_fn(lambda row: (calls.assign_add(1), -row)[1], x))(rows)
    assert calls == 3


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_bilinear_resizing_of_few_channels(dtype, channels):
    images = numbers(dtype, 2, 9, 11, channels, most=200)

    def program(tf):
        resize = tf.function(tf.image.resize, autograph=False)
        return resize(images, (5, 7)), tf.image.resize(images, (90, 102))

    assert_same_outcome(program)


@pytest.mark.parametrize("scale", [lambda x: x, lambda x: x / 255, lambda x: x * -0.3])
def test_resizing_converts_only_the_pixels_that_it_reads_and_gets_the_same_bits(scale):
    def floats(image):
        return scale(tf.cast(image, tf.float32))

    image, resize = numbers("uint8", 19, 23, 3, most=256), tf.function(tf.image.resize)
    fused = tf.function(lambda image: tf.image.resize(floats(image), (9, 10)))(image)
    np.testing.assert_array_equal(fused, resize(floats(image), (9, 10)))
