"""`tf.sparse`, `tf.sets` and `SparseTensor` against TensorFlow."""

import numpy as np

from oracle import floats, program_tests

A = np.float32([[0, 1.5, 0, -2], [0, 0, 0, 0], [3, 0, 4, 5]])
B = np.float32([[1, -1.5, 0, 0], [0, 0, 7, 0], [0, 0, -9, 0.5]])
CUBE = np.float32([A, B])
IDS = np.int64([[0, 3, 3, 1], [0, 0, 0, 0], [2, 5, 0, 2]])


def sp(tf, dense=A):
    return tf.sparse.from_dense(dense)


def unordered(tf):
    return tf.SparseTensor([[2, 1], [0, 3], [0, 0]], [1.0, 2.0, 3.0], [3, 4])


def gradients(tf, function):
    """Of a function of two sparse matrices and a dense one."""
    a, b, dense = sp(tf), sp(tf, B), tf.constant(floats(3, 4) + 5)
    with tf.GradientTape() as tape:
        tape.watch([a.values, b.values, dense])
        result = function(a, b, dense)
        result = getattr(result, "values", result)
        loss = tf.reduce_sum(result * floats(*result.shape))
    found = tape.gradient(loss, [a.values, b.values, dense])
    return [None if each is None else tf.convert_to_tensor(each) for each in found]


def traced(tf, function, shape=(None, None)):
    """The result, and what is known of its shape while tracing."""
    concrete = tf.function(lambda x: function(x)).get_concrete_function(tf.SparseTensorSpec(shape))
    return concrete(sp(tf)), concrete.structured_outputs.shape


test_layout = program_tests(
    [
        lambda tf: [sp(tf), sp(tf, CUBE), sp(tf, ["", "a"]), sp(tf, [True, False]), sp(tf).shape],
        lambda tf: [tf.sparse.to_dense(sp(tf), 9.0), tf.sparse.to_dense(sp(tf, ["", "a"]))],
        lambda tf: tf.sparse.to_dense(unordered(tf)),
        lambda tf: tf.sparse.to_dense(unordered(tf), validate_indices=False),
        lambda tf: tf.sparse.to_dense(tf.SparseTensor([[5]], [1], [3])),
        lambda tf: tf.sparse.to_dense(A),
        lambda tf: tf.SparseTensor([[0, 0]], [1, 2], [3, 3]),
        lambda tf: tf.sparse.reorder(unordered(tf)),
        lambda tf: [tf.sparse.reshape(sp(tf), shape) for shape in ([-1], [2, -1, 3], [4, 3])],
        lambda tf: tf.sparse.reshape(sp(tf), [5, 2]),
        lambda tf: [tf.sparse.transpose(sp(tf)), tf.sparse.transpose(sp(tf, CUBE), [1, 2, 0])],
        lambda tf: [tf.sparse.expand_dims(sp(tf), axis) for axis in (None, 0, 1, -2)],
        lambda tf: [tf.sparse.eye(3), tf.sparse.eye(2, 4, tf.int32)],
        lambda tf: tf.sparse.retain(sp(tf), [True, False, False, True, True]),
        lambda tf: [tf.sparse.reset_shape(sp(tf), [5, 5]), tf.sparse.reset_shape(sp(tf, B[:2]))],
        lambda tf: tf.sparse.reset_shape(sp(tf), [2, 5]),
        lambda tf: [
            tf.sparse.fill_empty_rows(x, 8.0) for x in (sp(tf), unordered(tf), sp(tf, A * 0))
        ],
        lambda tf: [tf.sparse.concat(axis, [sp(tf), sp(tf, B)]) for axis in (0, -1)],
        lambda tf: tf.sparse.concat(1, [sp(tf), sp(tf, B[:2])], True),
        lambda tf: tf.sparse.concat(1, [sp(tf), sp(tf, B[:2])]),
        lambda tf: [tf.sparse.slice(sp(tf), start, [2, 9]) for start in ([0, 1], [2, 0], [7, 7])],
        lambda tf: [tf.sparse.split(sp(tf), 3, 1), tf.sparse.split(sp(tf), 2, -2)],
        lambda tf: tf.sparse.to_indicator(sp(tf, IDS), 6),
        lambda tf: tf.sparse.mask(
            tf.IndexedSlices(tf.constant(A), tf.constant([4, 1, 7]), [9, 4]), [1]
        ),
        lambda tf: [tf.shape(sp(tf)), tf.size(sp(tf)), tf.rank(sp(tf)), tf.is_tensor(sp(tf))],
        lambda tf: tf.io.serialize_sparse(sp(tf)),
        lambda tf: tf.io.deserialize_many_sparse(
            tf.io.serialize_many_sparse(sp(tf, CUBE)), tf.float32
        ),
        lambda tf: tf.type_spec_from_value(sp(tf)),
        lambda tf: str(sp(tf)),
    ]
)

test_arithmetic = program_tests(
    [
        lambda tf: [tf.sparse.add(sp(tf), sp(tf, B), limit) for limit in (0, 0.1, 5.2)],
        lambda tf: [tf.sparse.add(sp(tf), B), tf.sparse.add(B, sp(tf))],
        lambda tf: tf.sparse.add(sp(tf), sp(tf, B[:2])),
        lambda tf: tf.sparse.add(A, B),
        lambda tf: [tf.sparse.maximum(sp(tf), sp(tf, B)), tf.sparse.minimum(sp(tf), sp(tf, B))],
        lambda tf: [sp(tf) * B, sp(tf) * 2, sp(tf) / B[:, :1].clip(2), sp(tf, IDS) / 2],
        lambda tf: [f(sp(tf)) for f in (tf.abs, tf.negative, tf.square, tf.sign, tf.tanh)],
        lambda tf: tf.cast(sp(tf), tf.int32),
        lambda tf: [tf.sparse.reduce_sum(sp(tf, CUBE), axis) for axis in (None, 0, -1, [0, 2])],
        lambda tf: [tf.sparse.reduce_max(sp(tf, -abs(A)), axis, True) for axis in (None, 0, 1)],
        lambda tf: [tf.sparse.reduce_sum(sp(tf), 1, keep, True) for keep in (False, True)],
        lambda tf: tf.sparse.reduce_max(sp(tf, CUBE), 1, output_is_sparse=True),
        lambda tf: tf.sparse.softmax(sp(tf, CUBE)),
        lambda tf: tf.sparse.sparse_dense_matmul(sp(tf), B, adjoint_b=True),
        lambda tf: tf.sparse.sparse_dense_matmul(sp(tf), B, adjoint_a=True),
        lambda tf: [
            tf.sparse.sparse_dense_matmul(A.T, sp(tf, B)),
            tf.sparse.sparse_dense_matmul(A, sp(tf, B), True),
        ],
        lambda tf: tf.sparse.sparse_dense_matmul(sp(tf), B),
        lambda tf: tf.sparse.map_values(tf.add, sp(tf), y=sp(tf, A * 2)),
        lambda tf: tf.sparse.map_values(tf.add, sp(tf), sp(tf, B)),
        lambda tf: tf.sparse.sampled_addmm(
            tf.constant([[0, 1], [2, 2]]), tf.ones(2), [3, 3], A, B.T, 0.5, 2.0
        ),
        lambda tf: tf.sparse.segment_sum(A, [0, 2, 2], [0, 0, 2]),
        lambda tf: tf.sparse.segment_mean(A, [0, 2, 2], [0, 0, 2], 5),
        lambda tf: tf.sparse.segment_sqrt_n(CUBE, [0, 1, 1], [1, 1, 1]),
        lambda tf: tf.sparse.segment_sum(A, [0, 3], [0, 0]),
        lambda tf: tf.sparse.segment_sum(A, [0, 1], [1, 0]),
        lambda tf: [tf.sparse.bincount(x, axis=a) for x in (IDS, sp(tf, IDS)) for a in (0, -1)],
        lambda tf: tf.sparse.bincount(IDS, A, -1, minlength=9),
        lambda tf: tf.sparse.bincount(tf.ragged.constant([[1, 1, 7], []]), None, -1, 2, 4, True),
        lambda tf: [
            tf.math.bincount(sp(tf, IDS.astype(np.int32)), axis=axis) for axis in (None, -1)
        ],
        lambda tf: tf.sparse.cross(
            [sp(tf, IDS), tf.constant([["a"], ["b"], ["c"]]), sp(tf, IDS[:, :2])], separator="-"
        ),
        lambda tf: [
            tf.sparse.cross_hashed([sp(tf, IDS), tf.constant([["a", "b"]] * 3)], n)
            for n in (0, 100)
        ],
        lambda tf: tf.sparse.cross_hashed([tf.constant(IDS), tf.constant(IDS)], 1000, 77),
    ]
)

test_gradients = program_tests(
    [
        lambda tf: gradients(tf, lambda a, b, x: tf.sparse.to_dense(a)),
        lambda tf: gradients(tf, lambda a, b, x: tf.sparse.from_dense(x)),
        lambda tf: gradients(tf, lambda a, b, x: tf.sparse.transpose(a)),
        lambda tf: gradients(tf, lambda a, b, x: tf.sparse.add(a, b)),
        lambda tf: gradients(tf, lambda a, b, x: tf.sparse.add(a, x)),
        lambda tf: gradients(tf, lambda a, b, x: a * x[0]),
        lambda tf: gradients(tf, lambda a, b, x: a / x),
        lambda tf: gradients(tf, lambda a, b, x: tf.sparse.reduce_sum(a, 1)),
        lambda tf: gradients(tf, lambda a, b, x: tf.sparse.softmax(b)),
        lambda tf: gradients(tf, lambda a, b, x: tf.sparse.slice(a, [0, 1], [3, 2])),
        lambda tf: gradients(tf, lambda a, b, x: tf.sparse.fill_empty_rows(a, x[0, 0])[0]),
        lambda tf: gradients(
            tf, lambda a, b, x: tf.sparse.sparse_dense_matmul(a, x, adjoint_a=True)
        ),
        lambda tf: gradients(
            tf, lambda a, b, x: tf.sparse.sparse_dense_matmul(a, x, adjoint_b=True)
        ),
        lambda tf: gradients(tf, lambda a, b, x: tf.sparse.segment_mean(x, [0, 2, 2], [0, 0, 2])),
        lambda tf: gradients(
            tf, lambda a, b, x: tf.sparse.segment_sqrt_n(x, [2, 2], [0, 0], 2, None, True)
        ),
    ]
)

test_traced = program_tests(
    [
        lambda tf: traced(tf, tf.sparse.to_dense, [3, 4])[0],
        lambda tf: traced(tf, tf.sparse.transpose, [3, 4]),
        lambda tf: traced(tf, lambda x: tf.sparse.reshape(x, [-1, 2]), [3, 4]),
        lambda tf: traced(tf, lambda x: tf.sparse.concat(0, [x, x]), [3, 4]),
        lambda tf: traced(tf, lambda x: tf.sparse.sparse_dense_matmul(x, B.T), [None, 4]),
        lambda tf: traced(tf, lambda x: tf.sparse.expand_dims(x * 2.0, 0))[0],
        lambda tf: traced(tf, lambda x: tf.sparse.reduce_sum(x, 0), None)[0],
        lambda tf: traced(tf, lambda x: tf.cond(x.values[0] > 0, lambda: x, lambda: x * 2.0))[0],
        lambda tf: (
            tf.data.Dataset.from_tensor_slices(sp(tf, CUBE)).map(tf.sparse.transpose).batch(2)
        ),
        lambda tf: tf.data.Dataset.from_tensors(sp(tf)).unbatch(),
    ]
)

test_sets = program_tests(
    [
        lambda tf: [
            f(IDS, IDS[::-1] + 1) for f in (tf.sets.union, tf.sets.intersection, tf.sets.difference)
        ],
        lambda tf: tf.sets.difference(IDS + 1, sp(tf, IDS), aminusb=False),
        lambda tf: tf.sets.intersection(sp(tf, IDS), IDS[::-1]),
        lambda tf: tf.sets.union(sp(tf, [["b", "a", ""]]), sp(tf, [["", "c", "a"]])),
        lambda tf: tf.sets.size(sp(tf, IDS)),
        lambda tf: tf.sets.union(A, B),
        lambda tf: tf.sets.union(IDS, IDS[:2]),
    ]
)
