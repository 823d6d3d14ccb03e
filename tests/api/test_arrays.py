"""The top-level functions on arrays, and the rules for conversion, indexing and printing."""

import numpy as np
import pytest

import thinflow
from oracle import assert_same_outcome, floats, ints, program_tests, reference

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)

test_conversion = program_tests(
    [
        lambda tf: [tf.constant(x) for x in (1, 1.5, True, "é", 2**40, 1j, [], [[], []], [1, 2.5])],
        lambda tf: [tf.constant(x) for x in (np.float64(1), np.int8(1), [np.int64(1)], range(3))],
        lambda tf: [tf.constant(x) for x in ([np.float64(1), 2], [np.ones(2)], np.array(["a"]))],
        lambda tf: [tf.constant([np.float32(1), 2.0]), tf.constant([np.uint8(1), np.uint8(2)])],
        lambda tf: [tf.constant(0, shape=[2, 2]), tf.constant([1, 2, 3, 4], "float16", [2, 2])],
        lambda tf: [tf.constant(np.array([1.7]), tf.int32), tf.constant(1, tf.bool)],
        lambda tf: tf.constant(1.5, tf.int32),
        lambda tf: tf.constant(2.0, tf.int32),
        lambda tf: tf.constant(True, tf.float32),
        lambda tf: tf.constant(300, tf.uint8),
        lambda tf: tf.constant(2**40, tf.int32),
        lambda tf: tf.constant(2**63),
        lambda tf: tf.constant(1e300),
        lambda tf: tf.constant([1, 2, 3], shape=[2, 2]),
        lambda tf: tf.constant([[1], [2, 3]]),
        lambda tf: tf.constant([1, "a"]),
        lambda tf: tf.constant("1", tf.int32),
        lambda tf: tf.constant(1, tf.string),
        lambda tf: tf.constant(None),
        lambda tf: tf.constant({"a": 1}),
        lambda tf: tf.constant(tf.constant(1), tf.float32),
        lambda tf: tf.convert_to_tensor([tf.constant(1.0), 2, tf.Variable(3.0)]),
        lambda tf: tf.convert_to_tensor([[tf.constant(1), 2], np.int32([3, 4])]),
        lambda tf: tf.convert_to_tensor(tf.constant(1), tf.float32),
        lambda tf: [tf.convert_to_tensor(x, dtype_hint=tf.int64) for x in (1, 1.5, "a")],
        lambda tf: tf.convert_to_tensor(tf.TensorShape([2, 3])),
        lambda tf: tf.convert_to_tensor(tf.TensorShape([None])),
        lambda tf: [tf.is_tensor(x) for x in (1, X, tf.constant(1), tf.Variable(1))],
        lambda tf: [
            tf.get_static_value(x) for x in (tf.constant(1), tf.ones(2), 3, tf.Variable(1))
        ],
    ]
)

test_tensor = program_tests(
    [
        lambda tf: [repr(tf.constant(x)) for x in (1.5, X[0], "a", [b"a"], True, [], 1j)],
        lambda tf: [str(tf.constant(x)) for x in (1.5, 0.1, X[0], "a", [b"a"], [1, 2])],
        lambda tf: [f"{tf.constant(0.5):.2f}", f"{tf.constant([1, 2])}", f"{tf.constant('a')}"],
        lambda tf: [int(tf.constant(2.5)), float(tf.constant(2)), [0, 1][tf.constant(1)]],
        lambda tf: [len(tf.constant(X)), list(tf.constant([1, 2])), bool(tf.constant([0]))],
        lambda tf: [tf.constant(X).ndim, np.sum(tf.constant(X)), 2 in tf.constant([1, 2])],
        lambda tf: list(reversed(tf.constant([1, 2]))),
        lambda tf: bool(tf.constant([1, 2])),
        lambda tf: len(tf.constant(1)),
        lambda tf: list(tf.constant(1)),
        lambda tf: hash(tf.constant(1)),
        lambda tf: tf.constant(X).T,
        lambda tf: tf.constant(X).set_shape([2, None]),
        lambda tf: tf.constant(X)[2],
        lambda tf: tf.constant(X)[0, 0, 0, 0],
        lambda tf: tf.constant(X)[::0],
        lambda tf: tf.constant(X)[1.0],
        lambda tf: tf.constant(X)[tf.constant([0, 1])],
        lambda tf: tf.constant(X)[..., ...],
        lambda tf: tf.constant(X)[[1, 2]],
        lambda tf: tf.constant(X)[X[..., 0] > 5],
    ]
)

test_shape = program_tests(
    [
        lambda tf: [str(tf.TensorShape(x)) for x in (None, [], [1], [None, 2])],
        lambda tf: [repr(tf.TensorShape(x)) for x in (None, [], 3, [None, 2])],
        lambda tf: [tf.TensorShape([None, 2]) == x for x in ([None, 2], (1, 2), None, "a")],
        lambda tf: [tf.TensorShape([1, None, 3])[key] for key in (1, -1, slice(1, None))],
        lambda tf: [(1,) + tf.TensorShape([2]) + [None], tf.TensorShape(None)[1:3]],
        lambda tf: tf.TensorShape([None, 2]).merge_with([3, None]),
        lambda tf: tf.TensorShape([1, 2]).merge_with([3, None]),
        lambda tf: tf.TensorShape(tf.constant([1, 2])).num_elements(),
        lambda tf: tf.TensorShape([-1]),
        lambda tf: tf.TensorShape([1.5]),
        lambda tf: tf.TensorShape([1])[1],
        lambda tf: tf.TensorShape(None).as_list(),
        lambda tf: tf.broadcast_static_shape(tf.TensorShape([None, 1]), tf.TensorShape([3])),
    ]
)

FUNCTIONS = {
    "index": lambda tf, x: [x[1], x[-1, ::-1, 1:3], x[..., None, 0], x[:, 5:], x[np.int64(0)]],
    "index by tensor": lambda tf, x: [x[tf.shape(x)[0] - 1], x[:, : tf.rank(x) - 1], x[x > 3]],
    "strided_slice": lambda tf, x: tf.strided_slice(x, [0, 1], [2, 3]),
    "slice": lambda tf, x: tf.slice(x, [0, 1, 0], [-1, 1, tf.shape(x)[2]]),
    "likes": lambda tf, x: [tf.zeros_like(x, tf.bool), tf.ones_like(x), tf.fill(tf.shape(x), 2)],
    "measures": lambda tf, x: [tf.shape(x, tf.int64), tf.size(x), tf.rank(x), *tf.shape_n([x])],
    "reshape": lambda tf, x: tf.reshape(x, [tf.shape(x)[0], -1, 2]),
    "transpose": lambda tf, x: [tf.transpose(x), tf.transpose(x, [0, 2, 1])],
    "squeeze": lambda tf, x: tf.squeeze(tf.expand_dims(x, 1), 1),
    "join": lambda tf, x: [tf.concat([x, X], 1), tf.stack([x, x], -1), tf.tile(x, [1, 2, 1])],
    "cut": lambda tf, x: [*tf.split(x, 2, 2), *tf.split(x, [1, -1], 1), *tf.unstack(x, 3, 1)],
    "pad": lambda tf, x: tf.pad(x, [[0, 0], [1, 2], [0, 1]], "reflect"),
    "pad with": lambda tf, x: tf.pad(x, [[0, 1], [0, 0], [1, 1]], constant_values=-1),
    "reverse": lambda tf, x: [tf.reverse(x, [1]), tf.reverse_sequence(x, [2, 3], 1, 0)],
    "roll": lambda tf, x: tf.roll(x, -1, 2),
    "gather": lambda tf, x: [tf.gather(x, [[0], [2]], batch_dims=1), tf.gather(x, 1, axis=-1)],
    "gather_nd": lambda tf, x: tf.gather_nd(x, [[[0, 1]], [[2, 3]]], batch_dims=1),
    "boolean_mask": lambda tf, x: tf.boolean_mask(x, X[0] % 3 > 0, axis=1),
    "where": lambda tf, x: [tf.where(x > 20), tf.where(x > 5, x, 0)],
    "scatter": lambda tf, x: tf.tensor_scatter_nd_add(x, [[0, 1], [0, 1]], x[0, :2]),
    "sort": lambda tf, x: [tf.sort(x % 5, 1), tf.sort(x % 7, direction="DESCENDING")],
    "argsort": lambda tf, x: [tf.argsort(x % 3), tf.argsort(x % 5, 0, "DESCENDING")],
    "searchsorted": lambda tf, x: tf.searchsorted(x, x[..., :2] + 1, "right", tf.int64),
    "unique": lambda tf, x: list(tf.unique_with_counts(tf.reshape(x % 5, [-1]))),
    "repeat": lambda tf, x: [tf.repeat(x, 2), tf.repeat(x, [3], 0), tf.repeat(x, [2, 0, 1], -2)],
    "meshgrid": lambda tf, x: tf.meshgrid(x[0, 0], x[0, :, 0], x[:, 0, 0]),
    "meshgrid ij": lambda tf, x: tf.meshgrid(x[0, 0], x[0, :, 0], indexing="ij"),
    "linspace": lambda tf, x: [tf.linspace(x[0, 0], x[1], 3, axis=-1), tf.linspace(x, 1.0, 1)],
    "sequence_mask": lambda tf, x: [tf.sequence_mask(x[0, 0], 2), tf.sequence_mask(x[0] // 2)],
    "one_hot": lambda tf, x: tf.one_hot(tf.cast(x[0], tf.int32), 5, 2, axis=0),
    "stitch": lambda tf, x: tf.dynamic_stitch([[1], [0]], tf.dynamic_partition(x, [0, 1], 2)),
    "blocks": lambda tf, x: tf.batch_to_space(tf.space_to_batch(x, [2], [[1, 0]]), [2], [[0, 1]]),
    "histogram": lambda tf, x: tf.histogram_fixed_width_bins(x, [1.0, 20.0], 4),
    "ensure_shape": lambda tf, x: tf.ensure_shape(x, [2, None, 4]),
}


@pytest.mark.parametrize("shape", [X.shape, (None, 3, None)], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_eagerly_and_traced(name, shape):
    """Traced, it knows at least as much of the results' shapes as TensorFlow does."""
    function = FUNCTIONS[name]

    def traced(tf):
        specs = [tf.TensorSpec(shape)]
        return tf.function(lambda x: function(tf, x), specs, autograph=False)

    def shapes(tf):
        return [tensor.shape for tensor in traced(tf).get_concrete_function().outputs]

    assert_same_outcome(lambda tf: (function(tf, tf.constant(X)), traced(tf)(X)))
    for ours, (_, theirs) in zip(shapes(thinflow), reference(shapes), strict=True):
        assert ours.is_subtype_of(thinflow.TensorShape(theirs)), f"{ours} is vaguer than {theirs}"


test_arguments = program_tests(
    [
        lambda tf: [
            tf.range(3),
            tf.range(1, 2.5),
            tf.range(3, dtype=tf.float64),
            tf.range(5, 0, -2),
        ],
        lambda tf: [tf.range(np.int64(2)), tf.range(tf.constant(2, tf.int64), 4)],
        lambda tf: [
            tf.zeros(2),
            tf.zeros([]),
            tf.zeros([1], tf.string),
            tf.ones((tf.constant(2), 1)),
        ],
        lambda tf: tf.zeros([-1]),
        lambda tf: tf.zeros([None, 2]),
        lambda tf: tf.reshape([7], []),
        lambda tf: tf.reshape(X, [None, 2]),
        lambda tf: [tf.stack([1, 2.5]), tf.stack([[1, 2], [3, 4]], 1), tf.stack(X), tf.stack([])],
        lambda tf: tf.stack([tf.ones(2), tf.ones(3)]),
        lambda tf: tf.stack([X, X], 4),
        lambda tf: tf.concat([tf.ones(2), tf.ones(2, tf.int32)], 0),
        lambda tf: tf.concat([[], [1]], 0),
        lambda tf: tf.concat([tf.shape(X), []], 0),
        lambda tf: tf.concat([tf.TensorShape([2]), [1]], 0),
        lambda tf: tf.split(X, 5),
        lambda tf: tf.unstack(1),
        lambda tf: tf.one_hot([0, 1], 2, "on", "off"),
        lambda tf: tf.one_hot([0, 1], 2, 1.0, 0),
        lambda tf: tf.scatter_nd(np.int64([[1]]), [2.0], [3]),
        lambda tf: [
            tf.sort(ints(9, dtype="uint8")),
            tf.sort([-(2**31), 5, 0]),
            tf.argsort(ints(9)),
        ],
        lambda tf: tf.sort(floats(0, 3), 0),
        lambda tf: tf.sort([1], direction="up"),
        lambda tf: tf.searchsorted([1.0, 2.0], [0.0, 2.0]),
        lambda tf: [tf.repeat(1, 3), tf.repeat(["a", "b"], [0, 2]), tf.repeat([1], 0)],
        lambda tf: tf.repeat([1, 2], [1, 2, 3]),
        lambda tf: [tf.linspace(0, 10, 4), tf.linspace(0.0, 1.0, 0), tf.linspace(-1.0, 1, 7)],
        lambda tf: [tf.sequence_mask([1, 3], dtype=tf.float32), tf.sequence_mask(ints(0))],
        lambda tf: tf.required_space_to_batch_paddings([5, 4], [3, 2], [[1, 1], [0, 0]]),
        lambda tf: tf.broadcast_dynamic_shape([2, 1], []),
        lambda tf: tf.unique([3, 3, 1]).idx,
    ]
)

test_initializers = program_tests(
    [
        lambda tf: [tf.zeros_initializer()([2]), tf.ones_initializer()([1], tf.int32)],
        lambda tf: [
            tf.constant_initializer(2)([2]),
            tf.constant_initializer([1, 2])([2, 1], "double"),
        ],
        lambda tf: tf.constant_initializer([1, 2])([3]),
        lambda tf: tf.constant_initializer(tf.constant(1)),
        lambda tf: [tf.random_normal_initializer(1.0, 2.0, seed=3)([4]) for _ in range(2)],
        lambda tf: tf.random_uniform_initializer(0, 9, seed=3)([4], tf.int32),
        lambda tf: tf.random_normal_initializer()([1], tf.int32),
        lambda tf: tf.random_uniform_initializer(seed=1).get_config(),
    ]
)
