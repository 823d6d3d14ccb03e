"""Tapes, Jacobians, forward mode and custom gradients, against TensorFlow."""

import gc
import weakref

import numpy as np
import pytest

import thinflow
from oracle import floats, program_tests


def watched(tf, function, *arrays, **options):
    inputs = [tf.constant(array) for array in arrays]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        result = function(*inputs)
    return tape.gradient(result, inputs, **options)


def variables_in_a_nest(tf):
    w, b = tf.Variable(floats(3, 2)), tf.Variable(floats(2))
    frozen, unused = tf.Variable(2.0, trainable=False), tf.Variable([1.0])
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.tanh(floats(4, 3) @ w + b) * frozen)
    names = len(tape.watched_variables())
    return names, tape.gradient(loss, {"w": w, "rest": (b, [frozen, unused])})


def only_what_is_watched(tf):
    a, b = tf.Variable(2.0), tf.Variable(3.0)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(a)
        y = a * b
    return tape.gradient(y, [a, b])


def used_twice(tf):
    x = tf.Variable(2.0)
    with tf.GradientTape() as tape:
        y = x * x
    tape.gradient(y, x)
    tape.gradient(y, x)


def persistent_with_intermediates(tf):
    x = tf.Variable([1.0, 2.0])
    with tf.GradientTape(persistent=True) as tape:
        y = x * x
        z = tf.sin(y) * y
        first = tape.gradient(z, x)
    return tape.gradient(z, [x, y, z]), tape.gradient([y, z], x), tape.gradient(first, x)


def third_order(tf):
    x = tf.Variable(floats(3))
    with tf.GradientTape() as outer:
        with tf.GradientTape() as middle:
            with tf.GradientTape() as inner:
                y = tf.reduce_sum(tf.tanh(x) ** 2) * tf.reduce_sum(tf.exp(x))
            first = inner.gradient(y, x)
        second = middle.gradient(first, x)
    return first, second, outer.gradient(second, x)


def stopping_and_resetting(tf):
    x = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        lost = x * 7.0
        tape.reset()
        with tape.stop_recording():
            constant = x * x
        y = constant * x + lost + tf.stop_gradient(x)
    return tape.gradient(y, x)


def values_at_the_time_of_use(tf):
    x = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        y = x * x
        x.assign(5.0)
        y = y * x
    return tape.gradient(y, x)


def a_variable_as_target(tf):
    x = tf.Variable([3.0, 1.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
    return tape.gradient(x, x)


def sparse_gradients(tf):
    table = tf.Variable(floats(5, 2))
    with tf.GradientTape(persistent=True) as tape:
        once = tf.gather(table, [3, 1, 3]) * floats(3, 2)
        twice = tf.reduce_sum(once) + tf.reduce_sum(tf.nn.embedding_lookup(table, [[0]]))
        mixed = twice + tf.reduce_sum(table**2)
    found = [tape.gradient(y, table) for y in (once, twice, mixed)]
    return found[0], type(found[1]).__name__, [tf.convert_to_tensor(each) for each in found]


def composite_sources(tf):
    ragged, sparse = tf.ragged.constant([[1.0, 2.0], [3.0]]), tf.sparse.from_dense([[0.0, 2.0]])
    with tf.GradientTape() as tape:
        tape.watch([ragged, sparse.values])
        y = tf.reduce_sum(ragged * ragged) * tf.reduce_sum(tf.sparse.to_dense(sparse))
    return tape.gradient(y, [ragged, sparse.values])


def jacobian_of(tf, function, array, method="jacobian", **options):
    x = tf.constant(array)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = function(x)
    return getattr(tape, method)(y, x, **options)


def hessian(tf):
    w, x = tf.Variable(floats(3, 2)), floats(4, 3)
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            loss = tf.reduce_mean(tf.nn.softmax(x @ w) ** 2)
        gradient = inner.gradient(loss, w)
    return outer.jacobian(gradient, w)


def gradient_of_a_jacobian(tf):
    x = tf.Variable(floats(2, 3))
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            y = tf.sin(x) * tf.reduce_sum(x, 1, keepdims=True)
        penalty = tf.reduce_sum(inner.batch_jacobian(y, x) ** 2)
    return outer.gradient(penalty, x)


def jacobian_of_unknown_size(tf):
    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def both(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = tf.tanh(x @ tf.constant([[1.0, 2, 3], [4, 5, 6]]) / 9)
        return tape.jacobian(y, x), tape.batch_jacobian(y, x)

    return both(floats(3, 2)), both(floats(1, 2)), both.get_concrete_function().output_shapes


def forward_mode(tf):
    w, x = tf.Variable(floats(3, 2)), tf.constant(floats(4, 3))
    with tf.autodiff.ForwardAccumulator([w, x], [floats(3, 2), floats(4, 3)]) as accumulator:
        hidden = tf.tanh(x @ w)
        loss, other = tf.reduce_sum(hidden**2), tf.constant([1.0])
    return accumulator.jvp([hidden, loss, x, other]), accumulator.jvp(other, "zero")


def forward_over_backward(tf):
    x = tf.Variable(floats(3))
    with tf.autodiff.ForwardAccumulator(x, floats(3)) as accumulator:
        with tf.GradientTape() as tape:
            y = tf.reduce_sum(x**3) * tf.reduce_sum(tf.sin(x))
        gradient = tape.gradient(y, x)
    return accumulator.jvp(gradient)


def test_forward_over_forward_and_backward_over_forward():
    # Against calculus, since TensorFlow raises here after some other uses of forward mode.
    tf = thinflow
    x = tf.constant(1.1)
    accumulate = tf.autodiff.ForwardAccumulator
    with tf.GradientTape() as tape, accumulate(x, 2.0) as outer:
        tape.watch(x)
        with accumulate(x, 1.0) as inner:
            y = x**3.5
        tangent = inner.jvp(y)
    second = 3.5 * 2.5 * 1.1**1.5
    found = [tangent, outer.jvp(tangent), tape.gradient(tangent, x)]
    np.testing.assert_allclose(found, [3.5 * 1.1**2.5, 2 * second, second], rtol=1e-6)


def forward_through_a_function(tf):
    x = tf.constant(floats(3))
    function = tf.function(lambda x: tf.sin(x) * tf.reduce_sum(x))
    with tf.autodiff.ForwardAccumulator(x, floats(3)) as accumulator:
        y = function(x)
    return accumulator.jvp(y)


def custom_gradients(tf):
    @tf.custom_gradient
    def both(x, y, scale=1.0):
        return (x * y, {"sum": x + y}), lambda a, b: (a * 10.0 * scale, b * y + a)

    def use(x, y):
        product, rest = both(x, y, scale=2.0)
        return product * rest["sum"]

    arrays = floats(2), floats(2)
    return watched(tf, use, *arrays), watched(tf, lambda x, y: both(x, y)[0], *arrays)


def custom_gradient_in_a_function(tf):
    @tf.custom_gradient
    def softplus(x):
        e = tf.exp(x)
        return tf.math.log(1 + e), lambda upstream: upstream * (1 - 1 / (1 + e))

    x = np.float32([100.0, 0.5])
    inside = tf.function(lambda: watched(tf, softplus, x))
    return watched(tf, tf.function(softplus), x), inside()


def custom_gradient_with_variables(tf):
    class Layer:
        w = tf.Variable([2.0, 3.0])

        @tf.custom_gradient
        def apply(self, x):
            def gradient(upstream, variables):
                return upstream * 5.0, [upstream * x * 7.0 for _ in variables]

            return x * self.w, gradient

    x = tf.constant([1.0, 4.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = Layer().apply(x)
    return tape.gradient(y, [x, Layer.w])


def custom_gradient_without_variables(tf):
    w = tf.Variable(1.0)
    return tf.custom_gradient(lambda x: (x * w, lambda upstream: upstream))(tf.constant(1.0))


def second_order_of_a_custom_gradient(tf):
    cube = tf.custom_gradient(lambda x: (x**3, lambda upstream: upstream * 4.0 * x * x))
    return watched(tf, lambda x: watched_tensor(tf, cube, x), floats(2))


def watched_tensor(tf, function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


def recomputed(tf):
    w, calls = tf.Variable(floats(2, 2)), []

    @tf.recompute_grad
    def block(x):
        calls.append(1)
        return tf.tanh(x @ w)

    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = block(block(x))
        return tape.gradient(y, [x, w])

    x = tf.constant(floats(3, 2))
    return step(x), len(calls), tf.function(step)(x)


def graph_gradients(tf):
    @tf.function
    def run(a):
        b = 2 * a
        c = tf.reduce_sum(a * b * b)
        unused = tf.constant(1.0)
        return (
            tf.gradients(c, [a, b, unused]),
            tf.gradients(c, [a, b], stop_gradients=[b]),
            tf.gradients([b, c], a, [tf.constant([1.0, 3.0]), None]),
            tf.gradients(c, unused, unconnected_gradients="zero"),
            tf.hessians(c, a),
        )

    return run(floats(2))


def no_gradient_defined(tf):
    return watched(tf, lambda x: tf.raw_ops.PreventGradient(input=x), floats(2))


test_tapes = program_tests(
    [
        variables_in_a_nest,
        only_what_is_watched,
        used_twice,
        persistent_with_intermediates,
        third_order,
        stopping_and_resetting,
        values_at_the_time_of_use,
        a_variable_as_target,
        sparse_gradients,
        composite_sources,
        no_gradient_defined,
        graph_gradients,
        lambda tf: tf.gradients(tf.constant(1.0), tf.constant(1.0)),
        lambda tf: watched(tf, lambda x, y: x * 2, floats(2), floats(3)),
        lambda tf: watched(tf, lambda x, y: x, floats(2), floats(3), unconnected_gradients="zero"),
        lambda tf: watched(tf, lambda x: x, floats(2), unconnected_gradients="nothing"),
        lambda tf: watched(tf, lambda x: [x, x * x], floats(2), output_gradients=[tf.ones(2)] * 2),
        lambda tf: watched(tf, lambda x: x * x, np.int32([1, 2])),
        lambda tf: watched(tf, lambda x: tf.cast(tf.cast(x, "int32"), "float32"), floats(2)),
        lambda tf: watched(tf, lambda x: x * x, np.complex64([1 + 2j])),
        lambda tf: watched(tf, lambda x: sum(x * i for i in range(20)), floats(2)),
        lambda tf: watched(tf, lambda x: tf.unstack(x)[1], floats(3, 2)),
        lambda tf: watched(tf, tf.grad_pass_through(tf.round), floats(3)),
        lambda tf: tf.GradientTape().__enter__().__exit__(None, None, None),
    ]
)

test_jacobians = program_tests(
    [
        hessian,
        gradient_of_a_jacobian,
        jacobian_of_unknown_size,
        lambda tf: jacobian_of(tf, tf.nn.softmax, floats(2, 3)),
        lambda tf: jacobian_of(tf, tf.nn.softmax, floats(2, 3), experimental_use_pfor=False),
        lambda tf: jacobian_of(tf, tf.nn.softmax, floats(2, 3), parallel_iterations=4),
        lambda tf: jacobian_of(tf, tf.nn.softmax, floats(2, 3), "batch_jacobian"),
        lambda tf: jacobian_of(tf, tf.reduce_prod, floats(2, 3)),
        lambda tf: jacobian_of(tf, lambda x: tf.gather(x, [1, 1, 0])[:, 1:], floats(2, 3)),
        lambda tf: jacobian_of(tf, lambda x: tf.concat([x, tf.transpose(x)], 1), floats(2, 2)),
        lambda tf: jacobian_of(tf, lambda x: tf.ones([2]), floats(3)),
        lambda tf: jacobian_of(tf, lambda x: tf.ones([2]), floats(3), unconnected_gradients="zero"),
        lambda tf: jacobian_of(tf, tf.function(lambda x: tf.cumsum(x) * x), floats(3)),
        lambda tf: jacobian_of(tf, tf.sin, floats(3), "batch_jacobian"),
        lambda tf: jacobian_of(
            tf,
            lambda x: tf.nn.max_pool2d(
                tf.nn.conv2d(x, floats(2, 2, 1, 2), 1, "SAME"), 2, 2, "SAME"
            ),
            floats(2, 4, 4, 1),
        ),
    ]
)

test_forward_mode = program_tests(
    [
        forward_mode,
        forward_over_backward,
        forward_through_a_function,
    ]
)

test_custom_gradients = program_tests(
    [
        custom_gradients,
        custom_gradient_in_a_function,
        custom_gradient_with_variables,
        custom_gradient_without_variables,
        second_order_of_a_custom_gradient,
        recomputed,
        lambda tf: watched(tf, tf.custom_gradient(lambda x: (x, lambda g: (g, g))), floats(2)),
    ]
)


def test_a_tape_may_be_far_longer_than_the_recursion_limit():
    def chain(x):
        for _ in range(5000):
            x = x + x * 0.0
        return x

    assert watched(thinflow, chain, np.float32(1.0))[0].numpy() == 1.0


def test_a_used_tape_lets_go_of_its_values():
    x = thinflow.Variable([1.0])
    with thinflow.GradientTape() as tape:
        inner = x * 2.0
        y = inner * inner
    reference = weakref.ref(inner)
    del inner
    tape.gradient(y, x)
    gc.collect()
    assert reference() is None


def test_a_registered_gradient_replaces_another_in_a_scope():
    tf = thinflow
    tf.RegisterGradient("Halved")(lambda op, upstream: upstream * op.inputs[0] / 2)
    with pytest.raises(KeyError, match="already registered"):
        tf.no_gradient("Halved")

    @tf.function
    def run(x):
        with x.graph.gradient_override_map({"Identity": "Halved", "Round": "Identity"}):
            y = tf.identity(x) + tf.round(x)
        return tf.gradients(y, x)[0]

    assert run(tf.constant(6.0)).numpy() == 4.0


def test_in_a_graph_a_custom_gradient_gets_the_value_of_a_variable():
    tf = thinflow
    v, seen = tf.Variable(3.0), []

    @tf.custom_gradient
    def twice(x):
        seen.append(isinstance(x, tf.Tensor))
        return x * 2, lambda upstream: upstream * x

    assert tf.function(lambda: tf.gradients(twice(v), v)[0])() == 3 and seen == [True]
