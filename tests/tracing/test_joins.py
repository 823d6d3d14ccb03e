"""Composite values through branches and loops, against TensorFlow."""

import numpy as np

import thinflow
from oracle import program_tests


def slices(tf, indices, index_type="int32", shape_type="int32"):
    values = tf.constant(np.arange(2.0 * len(indices), dtype="float32").reshape(-1, 2) + 1)
    shape = shape_type and tf.constant([4, 2], shape_type)
    return tf.IndexedSlices(values, tf.constant(indices, index_type), shape)


def sparse(tf, rows):
    return tf.sparse.from_dense(tf.constant(rows))


def masked(tf):
    class Masked(tf.experimental.ExtensionType):
        values: tf.Tensor
        mask: tf.Tensor

    return lambda values: Masked(values, tf.not_equal(values, 0))


def parts(tf, value):
    return type(value).__name__, tf.nest.flatten(value, expand_composites=True)


def chosen(tf, first, second):
    """Both outcomes of a conditional expression and of `cond`."""

    @tf.function
    def choose(index):
        expression = first() if index == 0 else second()
        return expression, tf.cond(index == 0, first, second)

    return [[parts(tf, each) for each in choose(tf.constant(index))] for index in (0, 1)]


def repeated(tf, start, step, invariant=None):
    @tf.function
    def loop(count):
        invariants = invariant and [tf.TensorShape([]), invariant]
        body = lambda i, value: (i + 1, step(value))  # noqa: E731
        return tf.while_loop(lambda i, _: i < count, body, [0, start()], invariants)[1]

    return [parts(tf, loop(tf.constant(count))) for count in (0, 2)]


def extension_types_in_branches(tf):
    make = masked(tf)
    return chosen(tf, lambda: make([1, 0]), lambda: make([[2], [0], [3]]))


def extension_types_in_loops(tf):
    make = masked(tf)
    return repeated(tf, lambda: make([2, 1]), lambda value: make(value.values - 1))


def nodes_as_results(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        count, flag = tf.Variable(0), v1.placeholder(tf.bool, [])
        step = tf.cond(flag, lambda: tf.group(count.assign_add(1)), tf.no_op)
        session.run(count.initializer)
        return [session.run(step, {flag: each}) for each in (True, False, True)], session.run(count)


def gradient_of_rows(tf, other):
    table = tf.Variable(np.arange(8, dtype="float32").reshape(4, 2))

    @tf.function
    def gradient(flag):
        with tf.GradientTape() as tape:
            rows = tf.cond(flag, lambda: tf.gather(table, [1, 1]), lambda: other(table))
            loss = tf.reduce_sum(rows**2)
        return tape.gradient(loss, table)

    found = [gradient(tf.constant(flag)) for flag in (True, False)]
    return [(each.values, tf.cast(each.indices, tf.int64)) for each in found]


def optionals(tf):
    @tf.function
    def gradient(x, flag):
        def wrap(value):
            return tf.experimental.Optional.from_value(value)

        with tf.GradientTape() as tape:
            tape.watch(x)
            held = tf.cond(flag, lambda: wrap(x * x), lambda: wrap(3 * x))
            total = held.get_value() * held.get_value()
        return tape.gradient(total, x)

    return [gradient(tf.constant(2.0), tf.constant(flag)) for flag in (True, False)]


def ragged_rows_used_twice(tf):
    @tf.function
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            groups = tf.RaggedTensor.from_row_lengths(x, [2, 0, 3])
            mapped = tf.map_fn(lambda row: row * tf.reduce_sum(row), groups)
            total = tf.reduce_sum(mapped.values**2) + tf.reduce_sum(groups)
        return tape.gradient(total, x)

    return gradient(tf.range(5.0))


def sum_of_ragged_variants(tf):
    x = tf.range(3.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        held = tf.raw_ops.RaggedTensorToVariant(
            rt_nested_splits=[np.int64([0, 2, 3])], rt_dense_values=x, batched_input=False
        )
        ranks = {"input_ragged_rank": 1, "output_ragged_rank": 1}
        first, second = (
            tf.raw_ops.RaggedTensorFromVariant(encoded_ragged=held, Tvalues=x.dtype, **ranks)[1]
            for _ in range(2)
        )
        total = tf.reduce_sum(first * second)
    return tape.gradient(total, x)


def case_with_mixed_indices(tf):
    branches = [lambda: slices(tf, [0]), lambda: slices(tf, [3], "int64"), lambda: slices(tf, [1])]
    choose = tf.function(lambda index: tf.switch_case(index, branches))
    return [parts(tf, choose(tf.constant(index))) for index in range(3)]


def doubled(tf, value):
    return tf.IndexedSlices(value.values * 2, value.indices, value.dense_shape)


test_joins = program_tests(
    [
        *(extension_types_in_branches, extension_types_in_loops, nodes_as_results),
        *(case_with_mixed_indices, optionals, ragged_rows_used_twice, sum_of_ragged_variants),
        lambda tf: chosen(tf, lambda: slices(tf, [0, 2]), lambda: slices(tf, [3])),
        lambda tf: chosen(tf, lambda: slices(tf, [0, 2]), lambda: slices(tf, [3], "int64")),
        lambda tf: chosen(tf, lambda: slices(tf, [1], "int64"), lambda: slices(tf, [3])),
        lambda tf: chosen(tf, *[lambda: slices(tf, [1], shape_type=None)] * 2),
        lambda tf: chosen(tf, lambda: sparse(tf, [[1, 0]]), lambda: sparse(tf, [[0], [2], [3]])),
        lambda tf: chosen(tf, lambda: sparse(tf, [[1, 0]]), lambda: sparse(tf, [4])),
        lambda tf: chosen(tf, lambda: tf.ragged.range([2, 1]), lambda: tf.ragged.range([3])),
        lambda tf: chosen(tf, lambda: (None, tf.ones([2])), lambda: (None, tf.zeros([]))),
        lambda tf: chosen(tf, lambda: {"a": 1, "b": "x"}, lambda: {"b": "y", "a": 2}),
        lambda tf: repeated(tf, lambda: slices(tf, [0, 2]), lambda value: doubled(tf, value)),
        lambda tf: repeated(tf, lambda: sparse(tf, [[1, 0]]), lambda v: tf.sparse.add(v, v)),
        lambda tf: repeated(tf, lambda: tf.ragged.range([2, 1]), lambda value: value + 1),
        lambda tf: repeated(
            tf,
            lambda: tf.ragged.range([2, 1]),
            lambda value: tf.concat([value, value], 0),
            tf.RaggedTensorSpec([None, None], tf.int32, 1),
        ),
        lambda tf: repeated(
            tf,
            lambda: sparse(tf, [[1, 0]]),
            lambda value: tf.sparse.concat(0, [value, value]),
            tf.SparseTensorSpec([None, None], tf.int32),
        ),
        lambda tf: gradient_of_rows(tf, lambda table: tf.gather(table, np.int64([3, 0, 2]))),
        lambda tf: gradient_of_rows(tf, lambda table: table * 2),
        lambda tf: gradient_of_rows(tf, lambda table: tf.ones([1, 2])),
    ]
)


def test_a_branch_may_widen_what_tensorflow_refuses():
    tf = thinflow
    first, second = (lambda: slices(tf, [1])), (lambda: slices(tf, [2], shape_type="int64"))
    choose = tf.function(lambda flag, other: tf.cond(flag, first, other))
    assert choose(tf.constant(True), second).dense_shape.dtype is tf.int64
    dense = choose(tf.constant(True), lambda: tf.ones([4, 2]))
    np.testing.assert_array_equal(dense, [[0, 0], [1, 2], [0, 0], [0, 0]])


def test_a_loop_that_carries_a_dataset_and_an_optional_has_a_gradient():
    tf = thinflow

    @tf.function
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            held, data = tf.experimental.Optional.from_value((x, 1)), tf.data.Dataset.range(5)
            for _ in tf.range(2):
                value, count = held.get_value()
                held, data = tf.experimental.Optional.from_value((value * x, count)), data.skip(1)
            result = held.get_value()[0]
        return tape.gradient(result, x)

    assert gradient(tf.constant(2.0)) == 12
