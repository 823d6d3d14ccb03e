"""Branches and loops, eager and traced, against TensorFlow."""

from oracle import program_tests


def both_ways(program):
    def traced(tf):
        return tf.function(lambda: program(tf), autograph=False)()

    traced.__name__ = f"traced_{program.__name__}_{program.__code__.co_firstlineno}"
    return program, traced


def cases(tf, x, **options):
    x = tf.constant(x)
    return tf.case([(x < 1, lambda: x - 1), (x < 3, lambda: x * 10)], **options)


def switch(tf, index, **options):
    branches = {0: lambda: tf.constant(10), 1: lambda: tf.constant(11)}
    return tf.switch_case(tf.constant(index), branches, **options)


def growing(tf):
    start = tf.constant(0), tf.ones([1])
    shapes = tf.TensorShape([]), tf.TensorShape([None])
    return tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, tf.tile(x, [2])), start, shapes)


def nested_state(tf):
    def body(i, state):
        return i + 1, {"sum": state["sum"] + i, "rows": state["rows"].write(i, [i, i])}

    start = 0, {"sum": 0, "rows": tf.TensorArray(tf.int32, 3)}
    _, state = tf.while_loop(lambda i, _: i < 3, body, start)
    return state["sum"], state["rows"].stack()


def ragged_result(tf):
    spec = tf.RaggedTensorSpec([None], tf.int32)
    return tf.map_fn(tf.range, tf.constant([2, 0, 3]), fn_output_signature=spec)


def composite_branches(tf):
    rows = tf.ragged.constant([[1], [2, 3]])
    return tf.cond(tf.constant(False), lambda: rows, lambda: rows[1:])


def scans_of_any_shape(tf):
    def scans(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            both = tf.scan(tf.multiply, x), tf.scan(tf.subtract, x, reverse=True)
        return both, tape.gradient(both, x), tf.foldl(tf.add, x)

    scans = tf.function(scans, [tf.TensorSpec([None, None])], autograph=False)
    return [scans(tf.reshape(tf.range(2.0 * rows) + 2, [rows, 2])) for rows in (3, 1, 2)]


PROGRAMS = [
    *(scans_of_any_shape, growing, nested_state, ragged_result, composite_branches),
    lambda tf: tf.cond(tf.constant(True), lambda: [tf.ones([1])], lambda: [tf.ones([2])]),
    lambda tf: tf.cond(tf.constant(True), lambda: tf.ones([]), lambda: tf.ones([], tf.int32)),
    lambda tf: tf.cond(tf.constant(True), tf.ones([]), tf.ones([])),
    lambda tf: [cases(tf, x, default=lambda: tf.constant(7)) for x in (0, 2, 5)],
    lambda tf: cases(tf, 0, default=lambda: tf.constant(7), exclusive=True),
    lambda tf: [switch(tf, i) for i in (0, 1, -1, 9)],
    lambda tf: switch(tf, 2, default=lambda: tf.constant(0)),
    lambda tf: tf.while_loop(lambda i: i < 9, lambda i: (i + 1,), [tf.constant(0)]),
    lambda tf: tf.while_loop(lambda i: i < 9, lambda i: i + 1, [tf.constant(0)]),
    lambda tf: tf.while_loop(lambda i: True, lambda i: [i + 1], [0], maximum_iterations=3),
    lambda tf: tf.while_loop(lambda x: tf.size(x) < 4, lambda x: [tf.tile(x, [2])], [tf.ones([1])]),
    lambda tf: tf.map_fn(lambda x: x * 2, tf.ones([3, 2])),
    lambda tf: tf.map_fn(lambda p: p[0] + p[1], (tf.ones([2]), tf.ones([2])), dtype=tf.float32),
    lambda tf: tf.map_fn(tf.reduce_sum, tf.ragged.constant([[1, 2], []]), dtype=tf.int32),
    lambda tf: tf.map_fn(lambda x: x, tf.ones([])),
    lambda tf: tf.scan(lambda a, x: a * 2 + x, tf.range(4)),
    lambda tf: tf.scan(lambda a, x: a * 2 + x, tf.range(4), reverse=True),
    lambda tf: tf.scan(lambda a, _: (a[1], a[0] + a[1]), tf.range(4), (0, 1)),
    lambda tf: tf.foldl(lambda a, x: a * 2 + x, tf.range(4), 5),
    lambda tf: tf.foldr(lambda a, x: a * 2 + x, tf.range(4)),
]

test_programs = program_tests(each for program in PROGRAMS for each in both_ways(program))
