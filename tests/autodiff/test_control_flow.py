"""Gradients through calls, branches and loops, taken from outside and from inside a function."""

import functools

import pytest

from oracle import assert_same_outcome, floats


def calls(tf, x, w):
    inner = tf.function(lambda a: (tf.tanh(a @ w), tf.argmax(a, 1), a))
    y, _, same = inner(x)
    return inner(y)[0] * same


def embedding(tf, x, w):
    return tf.function(lambda: tf.gather(w, [2, 0, 2]))() * tf.reduce_sum(x)


def branch(tf, x, w):
    def pick(flag, a):
        return tf.cond(flag, lambda: tf.sin(a @ w) * a, lambda: tf.exp(a / 3))

    large = tf.reduce_sum(x * x) > 0
    return pick(large, pick(tf.logical_not(large), x))


def switch(tf, x, w):
    index = tf.cast(tf.reduce_sum(x * x) > 0, tf.int32)
    return tf.switch_case(index, [lambda: x, lambda: tf.tanh(x @ w) ** 2, lambda: x * w[0]])


def recurrence(tf, x, w):
    def body(i, h, other):
        return i + 1, tf.tanh(h @ w + x * tf.cast(i, "float32") / 4), other * 0.5

    return tf.while_loop(lambda i, h, other: i < 3, body, (0, x, x))[1]


def no_iterations(tf, x, w):
    return tf.while_loop(lambda h: tf.reduce_sum(h * h) < 0, lambda h: [h @ w], [x * x])[0]


def until_small(tf, x, w):
    def large(h):
        return tf.reduce_sum(h * h) > 0.3

    return tf.while_loop(large, lambda h: [tf.sin(h) * tf.sigmoid(w[0])], [x])[0]


def branch_in_a_loop(tf, x, w):
    def body(i, h):
        return i + 1, tf.cond(i % 2 == 0, lambda: tf.tanh(h @ w), lambda: h * tf.cos(x))

    return tf.while_loop(lambda i, h: i < 3, body, (tf.constant(0), x))[1]


def loop_in_a_branch(tf, x, w):
    return tf.cond(tf.reduce_sum(x * x) > 0, lambda: recurrence(tf, x, w), lambda: x)


def nested_loops(tf, x, w):
    def outer(i, h):
        inner = tf.while_loop(lambda j, g: j <= i, lambda j, g: (j + 1, tf.tanh(g @ w)), (0, h))
        return i + 1, inner[1] + x

    return tf.while_loop(lambda i, h: i < 3, outer, (0, x))[1]


def arrays(tf, x, w):
    count = tf.shape(x)[0]
    rows = tf.TensorArray(tf.float32, count).unstack(x)

    def body(i, h, out):
        h = tf.tanh(tf.linalg.matvec(w, h) + rows.read(i) * x[i] + tf.gather(w, i))
        return i + 1, h, out.write(i, h)

    start = 0, tf.zeros([3]), tf.TensorArray(tf.float32, count)
    return tf.while_loop(lambda i, *_: i < count, body, start)[2].stack()


def growing(tf, x, w):
    def body(i, h):
        return i + 1, tf.concat([h, tf.tanh(h @ w)], 0)

    shapes = tf.TensorShape([]), tf.TensorShape([None, 3])
    return tf.while_loop(lambda i, h: i < 2, body, (0, x), shapes)[1]


def scans(tf, x, w):
    mapped = tf.map_fn(lambda row: tf.sin(row) * w[1], x)
    return tf.scan(lambda a, b: tf.tanh(a * b + w[0]), mapped) + tf.foldl(tf.multiply, x)


def custom_in_a_loop(tf, x, w):
    @tf.custom_gradient
    def wrong(a):
        e = tf.sin(a)
        return e, lambda upstream: upstream * e * 2

    return tf.while_loop(lambda i, h: i < 2, lambda i, h: (i + 1, wrong(h @ w)), (0, x))[1]


def call_in_a_loop(tf, x, w):
    cell = tf.function(lambda h: tf.tanh(h @ w) + h)
    return tf.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, cell(h)), (0, x))[1]


def changed_meanwhile(tf, x, w):
    def body(i, h):
        h = tf.tanh(h @ w)
        w.assign(w * 0.5)
        return i + 1, h

    return tf.while_loop(lambda i, h: i < 2, body, (0, x))[1]


def vectorised(tf, x, w):
    return tf.vectorized_map(lambda row: tf.tanh(tf.linalg.matvec(w, row)) * row[0], x)


def derivatives(tf, function, order, x, w):
    with tf.GradientTape() as tape:
        tape.watch(x)
        parts = [function(x)] if order == 1 else derivatives(tf, function, order - 1, x, w)
        total = sum(tf.reduce_sum(tf.sin(part)) for part in parts)
    found = tape.gradient(total, [x, w], unconnected_gradients="zero")
    return [tf.convert_to_tensor(each) for each in found]


MODELS = [
    calls,
    embedding,
    branch,
    switch,
    recurrence,
    no_iterations,
    until_small,
    branch_in_a_loop,
    loop_in_a_branch,
    nested_loops,
    arrays,
    growing,
    scans,
    custom_in_a_loop,
    call_in_a_loop,
    changed_meanwhile,
    vectorised,
]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("tape", ["outside", "inside"])
@pytest.mark.parametrize("model", MODELS)
def test_gradients(model, tape, order):
    def program(tf):
        x, w = tf.constant(floats(2, 3) / 2), tf.Variable(floats(3, 3) / 2)
        function = functools.partial(model, tf, w=w)
        if tf.__name__ == "tensorflow":
            # Its eager answer is the definition; its graphs refuse some of these.
            return derivatives(tf, function, order, x, w)
        spec = tf.TensorSpec([None if tape == "inside" else 2, 3])
        traced = functools.partial(tf.function, input_signature=[spec], autograph=False)
        if tape == "outside":
            return derivatives(tf, traced(lambda x: function(x)), order, x, w)
        return traced(lambda x: derivatives(tf, function, order, x, w))(x)

    assert_same_outcome(program, 1e-4, "Rounding grows over the iterations and the orders.")
