"""`tf.ragged`, `RaggedTensor` and the ordinary functions on ragged values, against TensorFlow."""

import numpy as np

from oracle import floats, program_tests

ROWS = [[3.0, 1.0, 4.0], [], [1.5, 9.0], [2.0]]
DEEP = [[[1, 2], [3]], [], [[4, 5, 6], [], [7]]]
PAIRS = [[[1.0, 2.0], [3.0, 4.0]], [], [[5.0, 6.0]]]
VALUES = [1, 2, 3, 4, 5]
s = np.s_


def rows(tf):
    return tf.ragged.constant(ROWS)


def deep(tf):
    return tf.ragged.constant(DEEP)


def pairs(tf):
    return tf.ragged.constant(PAIRS, ragged_rank=1)


def described(value):
    return value, value.shape


def gradient(tf, function):
    x = rows(tf)
    with tf.GradientTape() as tape:
        tape.watch(x.values)
        result = function(x)
        result = getattr(result, "flat_values", result)
        loss = tf.reduce_sum(result * floats(*result.shape))
    return tf.convert_to_tensor(tape.gradient(loss, x.values))


def traced(tf, function, make=rows):
    value = make(tf)
    spec = tf.RaggedTensorSpec([None, *value.shape[1:]], value.dtype, value.ragged_rank)
    return tf.function(function, input_signature=[spec])(value)


test_making = program_tests(
    [
        lambda tf: [described(x(tf)) for x in (rows, deep, pairs)],
        lambda tf: [
            described(tf.ragged.constant(x)) for x in ([], [[]], [[], [[]]], [1, 2], 3, [["a"], []])
        ],
        lambda tf: described(
            tf.ragged.constant([[], []], tf.int64, inner_shape=(2,), ragged_rank=1)
        ),
        lambda tf: described(
            tf.ragged.constant(PAIRS, inner_shape=(2,), row_splits_dtype=tf.int32)
        ),
        lambda tf: tf.ragged.constant([np.arange(3), np.arange(0), np.arange(2)]),
        lambda tf: tf.ragged.constant([np.ones(3), np.ones(2)]),
        lambda tf: tf.ragged.constant(
            [np.ones((1, 2), np.float32), np.ones((2, 2), np.float32)], ragged_rank=1
        ),
        lambda tf: tf.ragged.constant([np.arange(3), np.arange(2)], tf.float32),
        lambda tf: tf.ragged.constant(np.arange(6).reshape(2, 3)),
        lambda tf: tf.ragged.constant([[1, [2]]]),
        lambda tf: tf.ragged.constant(DEEP, ragged_rank=1),
        lambda tf: tf.ragged.constant(ROWS, ragged_rank=2),
        lambda tf: [
            tf.ragged.range([3, 0, 2]),
            tf.ragged.range([5, 1], 0, -2),
            tf.ragged.range(0, [1.0, 2], 0.5),
        ],
        lambda tf: tf.ragged.range(0, 3, 0),
        lambda tf: tf.RaggedTensor.from_row_splits(VALUES, [0, 2, 2, 5]),
        lambda tf: tf.RaggedTensor.from_row_splits(VALUES, [0, 3, 2, 5]),
        lambda tf: tf.RaggedTensor.from_row_lengths(VALUES, tf.constant([2, 0, 3])),
        lambda tf: tf.RaggedTensor.from_row_lengths(VALUES, [2, 2]),
        lambda tf: [
            tf.RaggedTensor.from_row_starts(VALUES, [0, 4]),
            tf.RaggedTensor.from_row_limits(VALUES, [1, 5]),
        ],
        lambda tf: [
            tf.RaggedTensor.from_value_rowids(VALUES, [0, 0, 2, 2, 3], n) for n in (None, 6)
        ],
        lambda tf: tf.RaggedTensor.from_value_rowids(VALUES, [0, 2, 1, 2, 3]),
        lambda tf: described(tf.RaggedTensor.from_uniform_row_length(rows(tf), 2)),
        lambda tf: tf.RaggedTensor.from_nested_row_lengths(VALUES, [[2, 0, 1], [1, 1, 3]]),
        lambda tf: tf.RaggedTensor.from_nested_value_rowids(
            VALUES, [[0, 0], [0, 0, 1, 1, 1]], [2, 2]
        ),
        lambda tf: described(tf.RaggedTensor.from_tensor(floats(2, 3, 2), ragged_rank=2)),
        lambda tf: tf.RaggedTensor.from_tensor(floats(3, 2), [1, 0, 9]),
        lambda tf: tf.RaggedTensor.from_tensor(floats(2, 2, 2), ([2, 1], [1, 2, 0])),
        lambda tf: tf.RaggedTensor.from_tensor([[1, 0, 2, 0], [0, 0, 0, 0]], padding=0),
        lambda tf: tf.RaggedTensor.from_tensor(pairs(tf).to_tensor(), padding=[0.0, 0.0]),
        lambda tf: tf.RaggedTensor.from_sparse(rows(tf).to_sparse()),
        lambda tf: [
            tf.ragged.row_splits_to_segment_ids([0, 2, 2, 3]),
            tf.ragged.segment_ids_to_row_splits([0, 2], 4),
        ],
    ]
)

test_methods = program_tests(
    [
        lambda tf: [
            deep(tf).to_list(),
            deep(tf).nested_row_lengths(),
            deep(tf).nested_value_rowids(),
        ],
        lambda tf: [
            deep(tf).row_lengths(2),
            pairs(tf).row_lengths(2),
            deep(tf).nrows(),
            deep(tf).row_starts(),
        ],
        lambda tf: [
            deep(tf).bounding_shape(),
            pairs(tf).bounding_shape(1),
            deep(tf).bounding_shape([0, 2]),
        ],
        lambda tf: [deep(tf).merge_dims(*axes) for axes in ((0, 1), (1, 2), (0, -1))],
        lambda tf: pairs(tf).merge_dims(1, 2),
        lambda tf: [deep(tf).to_tensor(), rows(tf).to_tensor(-1), pairs(tf).to_tensor([8.0, 9.0])],
        lambda tf: [rows(tf).to_tensor(shape=x) for x in ([None, 2], [5, 5], tf.constant([2, 4]))],
        lambda tf: [deep(tf).to_sparse(), pairs(tf).to_sparse()],
        lambda tf: [repr(x(tf)) for x in (rows, deep, pairs)],
        lambda tf: [list(rows(tf).numpy()), tf.ragged.constant([[1], [2]]).numpy(), list(deep(tf))],
        lambda tf: [tf.type_spec_from_value(pairs(tf)), repr(tf.RaggedTensorSpec([2, None]))],
        lambda tf: [
            rows(tf)[key]
            for key in (0, -1, s[1:], s[::-2], s[0, 1], s[:, :2], s[:, -1:], s[:, ::-1])
        ],
        lambda tf: [
            deep(tf)[key]
            for key in (s[2, 0], s[..., :1], s[:, 1:, 1:], s[None], s[:, None], s[2, :, :1])
        ],
        lambda tf: [pairs(tf)[..., 0], pairs(tf)[:, :1, ::-1], pairs(tf)[..., None]],
        lambda tf: rows(tf)[:, 0],
        lambda tf: rows(tf)[4],
        lambda tf: [
            rows(tf) + 1,
            2 / rows(tf),
            rows(tf) * rows(tf),
            -(rows(tf) ** 2),
            rows(tf) > 2,
            deep(tf) % 2,
        ],
        lambda tf: [rows(tf) - floats(4, 1), pairs(tf) * [1.0, 10.0], tf.ones([4, 1]) + rows(tf)],
        lambda tf: [np.float32(2) * rows(tf), tf.Variable(2.0) * rows(tf)],
        lambda tf: [rows(tf)[:, :, None] + floats(1, 1, 2), rows(tf)[None] + floats(2, 1, 1)],
        lambda tf: rows(tf) + rows(tf)[:, :1],
        lambda tf: [rows(tf) == rows(tf), rows(tf) != 1.0, rows(tf) == rows(tf)[:, :1]],
        lambda tf: bool(rows(tf)),
    ]
)

test_functions = program_tests(
    [
        lambda tf: [
            f(rows(tf))
            for f in (tf.exp, tf.math.log, tf.nn.relu, tf.sigmoid, tf.zeros_like, tf.identity)
        ],
        lambda tf: [
            tf.cast(rows(tf), tf.int32),
            tf.clip_by_value(rows(tf), 2, 3),
            tf.stop_gradient(rows(tf)),
        ],
        lambda tf: [
            f(rows(tf), 2.0)
            for f in (tf.add, tf.maximum, tf.equal, tf.pow, tf.divide, tf.math.floormod)
        ],
        lambda tf: [tf.add_n([rows(tf)] * 3), tf.logical_not(rows(tf) > 2)],
        lambda tf: [
            tf.size(deep(tf)),
            tf.rank(pairs(tf)),
            tf.shape(pairs(tf))[0],
            tf.shape(pairs(tf))[2],
        ],
        lambda tf: [tf.ones(tf.shape(deep(tf))), tf.reshape(tf.range(7), tf.shape(deep(tf)))],
        lambda tf: tf.broadcast_to(floats(4, 1), tf.shape(rows(tf))),
        lambda tf: [tf.reduce_sum(deep(tf), axis) for axis in (None, 0, 1, 2, [1, 2])],
        lambda tf: [
            f(rows(tf), 1) for f in (tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_prod)
        ],
        lambda tf: [tf.reduce_mean(pairs(tf), axis, True) for axis in (0, 1, 2)],
        lambda tf: [
            tf.reduce_mean(deep(tf), 2),
            tf.reduce_any(rows(tf) > 3, 1),
            tf.reduce_all(rows(tf) > 1, 0),
        ],
        lambda tf: [tf.math.reduce_variance(rows(tf), 0), tf.math.reduce_std(rows(tf))],
        lambda tf: [tf.concat([deep(tf), deep(tf)], axis) for axis in (0, 1, 2)],
        lambda tf: tf.concat([tf.ones([4, 1]), rows(tf)], 1),
        lambda tf: [tf.stack([rows(tf), rows(tf)], axis) for axis in (0, 1, 2)],
        lambda tf: [
            tf.ragged.stack([tf.range(2), tf.range(3)]),
            tf.ragged.stack([floats(1, 2), floats(2, 3)]),
        ],
        lambda tf: [
            tf.tile(rows(tf), [2, 2]),
            tf.tile(pairs(tf), [1, 2, 2]),
            tf.reverse(deep(tf), [0, 2]),
        ],
        lambda tf: [described(tf.expand_dims(rows(tf), axis)) for axis in (0, 1, 2)],
        lambda tf: [tf.squeeze(tf.expand_dims(rows(tf), axis), [axis]) for axis in (0, 1, 2)],
        lambda tf: [tf.split(rows(tf), 2), tf.split(pairs(tf), [1, 1], 2)],
        lambda tf: [
            tf.gather(deep(tf), [2, 0, 2]),
            tf.gather(rows(tf), 2),
            tf.gather(floats(8, 2), deep(tf)),
        ],
        lambda tf: tf.gather(rows(tf), [[0, 1], [3, 3]]),
        lambda tf: tf.gather(rows(tf), tf.ragged.constant([[2, 0], [], [1], []]), batch_dims=1),
        lambda tf: tf.gather(rows(tf), [4]),
        lambda tf: [tf.gather_nd(deep(tf), [[2, 0], [0, 1]]), tf.gather_nd(deep(tf), [[2, 0, 1]])],
        lambda tf: [
            tf.ragged.boolean_mask(rows(tf), m) for m in (rows(tf) > 2, [True, False, False, True])
        ],
        lambda tf: tf.ragged.boolean_mask(floats(2, 2), [[True, False], [False, False]]),
        lambda tf: [tf.where(rows(tf) > 2, rows(tf), -rows(tf)), tf.where(deep(tf) > 2)],
        lambda tf: [tf.one_hot(deep(tf), 3), tf.nn.softmax(rows(tf)), tf.nn.softmax(pairs(tf))],
        lambda tf: [
            tf.cumsum(rows(tf), 1),
            tf.cumsum(rows(tf), 1, True, True),
            tf.cumsum(pairs(tf), 2),
        ],
        lambda tf: tf.math.unsorted_segment_sum(rows(tf), [1, 0, 1, 1], 3),
        lambda tf: tf.math.unsorted_segment_mean(rows(tf), tf.cast(rows(tf), tf.int32) % 2, 2),
        lambda tf: [tf.math.bincount(deep(tf).values, axis=axis) for axis in (None, -1)],
        lambda tf: tf.matmul(pairs(tf), floats(3, 2, 4)),
        lambda tf: tf.nn.embedding_lookup(floats(8, 2), deep(tf)),
        lambda tf: tf.dynamic_partition(rows(tf), [1, 0, 1, 1], 2),
        lambda tf: tf.ragged.stack_dynamic_partitions(VALUES, [2, 0, 2, 0, 3], 5),
        lambda tf: tf.ragged.map_flat_values(tf.matmul, pairs(tf), floats(2, 3)),
        lambda tf: tf.ragged.cross(
            [deep(tf).values[:2], [["a"], ["b"]], tf.sparse.eye(2, dtype=tf.int64)]
        ),
        lambda tf: tf.ragged.cross_hashed(
            [tf.ragged.constant([["a", "b"], []]), tf.constant([[1], [2]])], 50
        ),
        lambda tf: tf.map_fn(tf.reduce_sum, rows(tf), fn_output_signature=tf.float32),
        lambda tf: tf.map_fn(lambda row: row[::-1], deep(tf)),
        lambda tf: tf.map_fn(
            tf.range, tf.constant([2, 0]), fn_output_signature=tf.RaggedTensorSpec([None], tf.int32)
        ),
        lambda tf: tf.nest.flatten(deep(tf), expand_composites=True),
        lambda tf: tf.convert_to_tensor(rows(tf)),
    ]
)

test_gradients = program_tests(
    [
        lambda tf: gradient(tf, lambda x: x.to_tensor()),
        lambda tf: gradient(tf, lambda x: x.to_sparse().values),
        lambda tf: gradient(tf, lambda x: tf.gather(x, [2, 0, 2])),
        lambda tf: gradient(tf, lambda x: tf.reduce_max(x, 0)),
        lambda tf: gradient(tf, lambda x: tf.nn.softmax(x)),
        lambda tf: gradient(tf, lambda x: tf.concat([x, x[:, :1] * x[:, -1:]], 1)),
        lambda tf: gradient(tf, tf.function(lambda x: x * tf.reduce_sum(x, 1, True))),
        lambda tf: gradient(tf, lambda x: tf.map_fn(tf.square, x)),
    ]
)

test_traced = program_tests(
    [
        lambda tf: traced(tf, lambda x: (x + x, x * tf.reduce_sum(x, 1, True), x[1:, :2], x[2])),
        lambda tf: traced(tf, lambda x: (x.to_tensor(), x.to_tensor().shape.as_list()[2]), pairs),
        lambda tf: traced(
            tf, lambda x: (tf.concat([x, x], 2), x.merge_dims(0, 1), tf.reduce_sum(x, 1)), deep
        ),
        lambda tf: traced(
            tf, lambda x: tf.RaggedTensor.from_row_lengths(x.values, x.row_lengths() + 1)
        ),
        lambda tf: traced(tf, lambda x: tf.cond(x.nrows() > 2, lambda: x[:2], lambda: x)),
        lambda tf: traced(
            tf,
            lambda x: tf.while_loop(lambda y: tf.size(y) < 20, lambda y: [tf.tile(y, [1, 2])], [x]),
        ),
        lambda tf: traced(tf, lambda x: tf.map_fn(lambda row: row * 2, x)),
        lambda tf: traced(tf, lambda x: [tf.reduce_sum([tf.size(row) for row in (x[0], x[-1])])]),
        lambda tf: tf.data.Dataset.from_tensor_slices(deep(tf)).map(lambda x: x * 2).batch(2),
        lambda tf: tf.data.Dataset.from_tensor_slices(rows(tf)).batch(3).unbatch(),
        lambda tf: tf.data.Dataset.from_tensor_slices(rows(tf)).element_spec,
        lambda tf: tf.data.Dataset.range(4).map(tf.range).ragged_batch(3),
    ]
)
