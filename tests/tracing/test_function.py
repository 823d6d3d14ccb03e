"""`tf.function`, concrete functions and `tf.Module`, against TensorFlow."""

import collections
import copy
import dataclasses
import enum
import functools
import gc
import logging
import pickle
import threading
import weakref

import numpy as np
import pytest

import thinflow
from oracle import program_tests

Pair = collections.namedtuple("Pair", "a b")


def counts(function, *calls):
    """How many traces there are after each call."""
    return [(function(call), function.experimental_get_tracing_count())[1] for call in calls]


def retraces_by_shape_dtype_and_value(tf):
    one = tf.ones([2])
    tensors = one, one * 2, np.ones(2, np.float32), np.ones(2), tf.ones([3]), np.float32(1)
    nests = [one], (one,), [one], {"a": one, "b": 1}, {"b": 1, "a": one}, Pair(one, 1)
    return counts(tf.function(lambda x: 0), *tensors, 1, 1, 2, "a", None, *nests)


def retraces_by_object(tf):
    class Plain:
        pass

    @dataclasses.dataclass(frozen=True)
    class Frozen:
        size: int

    plain, color = Plain(), enum.Enum("Color", "RED BLUE")
    calls = plain, plain, Plain(), Frozen(1), Frozen(2), color.RED, color.RED
    return counts(tf.function(lambda x: 0), *calls, tf.float32, tf.float32, tf.int32)


def variables_as_arguments(tf):
    add = tf.function(lambda a, b: (a.assign_add(1.0), b + 0)[1])
    v, w = tf.Variable(1.0), tf.Variable(10.0)
    return add(v, w), add(w, v), add(v, v), v, w, add.experimental_get_tracing_count()


def reduces_retracing(tf):
    shapes = []
    function = tf.function(lambda x: shapes.append(x.shape), reduce_retracing=True)
    for shape in [2, 3], [4, 3], [5, 3], [5, 1], [7], [2, 3]:
        function(tf.ones(shape))
    return shapes


def keywords_and_defaults(tf):
    @tf.function
    def f(a, b=2, *rest, c=3, **more):
        return a - b * c + sum(rest) + sum(more.values())

    x, y = tf.constant(5), tf.constant(7)
    calls = [f(x, y), f(b=y, a=x), f(b=x, a=y), f(x, x), f(x, y), f(x, y, x, c=y, z=x), f(x)]
    return calls + [f(b=x, a=x), f(b=y, a=x)], f.experimental_get_tracing_count()


def results_of_every_kind(tf):
    sparse, ragged = tf.sparse.from_dense([[0, 1]]), tf.ragged.constant([[1], [2, 3]])
    function = tf.function(lambda s, r: {"z": Pair(s, [r + 1]), "a": (None, 1, "t", np.ones(1))})
    return function(sparse, ragged), function(sparse, ragged)


def arguments_are_copied(tf):
    array, function = np.zeros(2, np.float32), tf.function(lambda x: x)
    results = function(array), function(array)
    array += 1
    return results


def input_signatures(tf):
    @tf.function(input_signature=[tf.TensorSpec([None]), {"k": tf.TensorSpec([], tf.int64)}])
    def f(x, options, scale=2.0):
        return x * scale, options["k"]

    calls = f([1, 2], {"k": 1}), f(np.ones(3, np.float32), options={"k": 2})
    return calls, f(tf.Variable([3.0]), {"k": 3}), f.experimental_get_tracing_count()


def variables_of_the_first_call(tf):
    class Counter(tf.Module):
        total = None

        @tf.function
        def __call__(self, x):
            if self.total is None:
                self.total = tf.Variable(tf.zeros_like(x) + 10)
            return self.total.assign_add(x)

    a, b = Counter(), Counter()
    return a(tf.ones([2])), a(tf.ones([2])), b(tf.ones([])), a.variables


def init_scope_runs_once(tf):
    v, modes = tf.Variable(0), []

    @tf.function
    def f():
        with tf.init_scope():
            v.assign_add(1)
            modes.append(tf.executing_eagerly())
        modes.append((tf.executing_eagerly(), tf.inside_function()))

    return f(), f(), v, modes


def variables_under_init_scope_cause_a_second_trace(tf):
    made = []

    @tf.function
    def f():
        if not made:
            with tf.init_scope(), tf.init_scope():
                made.append(tf.Variable(0))
            made[0].assign(100)  # Only the first trace has this, and it never runs.
        return made[0].assign_add(1)

    return f(), f(), f.experimental_get_tracing_count()


def effects_keep_their_order(tf):
    v = tf.Variable(1.0)
    double = tf.function(lambda: v.assign(v * 2))

    @tf.function
    def f():
        before = v + 0
        double()
        v.assign_add(1.0)
        double()
        return before, v + 0

    return f(), f()


def concrete_functions(tf):
    v = tf.Variable(2.0, name="v")
    f = tf.function(lambda x, power, y: {"out": x**power * v + y[0]})
    concrete = f.get_concrete_function(tf.TensorSpec([None], name="in"), 2, [tf.constant(1.0)])
    x, y = tf.ones([2]), tf.constant(3.0)
    return (
        [concrete(x, 2, [y]), concrete(x, y=[y], power=2), concrete.structured_input_signature],
        [concrete.output_shapes, concrete.output_dtypes, [t.name for t in concrete.inputs[:2]]],
        [[t.name for t in concrete.outputs], concrete.variables, concrete.trainable_variables],
        concrete.pretty_printed_signature().partition("  y (")[0],
    )


def names_in_the_graph(tf):
    def f(x):
        with tf.name_scope("block"):
            return tf.add(x, 1.0, name="sum"), tf.get_current_name_scope()

    graph = tf.function(f).get_concrete_function(tf.TensorSpec([])).graph
    return graph.get_operation_by_name("block/sum").type


def other_callables(tf):
    class Scale:
        def __call__(self, x):
            return x * 2

        @staticmethod
        @tf.function
        def shift(x):
            return x + 1

    x = tf.constant(3)
    partial = tf.function(functools.partial(lambda a, b: a - b, b=x))
    return tf.function(Scale())(x), Scale().shift(x), partial(x), tf.function(tf.add)(x, x)


def running_eagerly(tf):
    f = tf.function(lambda: tf.executing_eagerly())
    traced = f()
    tf.config.run_functions_eagerly(True)
    try:
        return traced, f(), tf.config.functions_run_eagerly()
    finally:
        tf.config.run_functions_eagerly(False)


def modules(tf):
    class DenseBlock(tf.Module):
        def __init__(self, inner=None):
            super().__init__()
            with self.name_scope:
                self.z = tf.Variable(1.0, name="z")
                self.a = {"k": [tf.Variable(2.0, trainable=False, name="a"), self.z]}
            self.inner = inner

    outer = DenseBlock(DenseBlock())
    groups = outer.variables, outer.trainable_variables, outer.non_trainable_variables
    return outer.name, [[v.name for v in group] for group in groups], len(outer.submodules)


def leaked_into_another_function(tf):
    leaked = []
    tf.function(lambda x: leaked.append(x + 1))(tf.constant(1))
    return tf.function(lambda: leaked[0] + 1)()


def signed(tf, *arguments):
    return tf.function(lambda x: x, input_signature=[tf.TensorSpec([2])])(*arguments)


def concrete(tf, *arguments):
    return tf.function(lambda x, n: x * n).get_concrete_function(tf.ones([2]), 2)(*arguments)


test_programs = program_tests(
    [
        *(retraces_by_shape_dtype_and_value, retraces_by_object, variables_as_arguments),
        *(reduces_retracing, keywords_and_defaults, results_of_every_kind, input_signatures),
        variables_under_init_scope_cause_a_second_trace,
        *(variables_of_the_first_call, init_scope_runs_once, effects_keep_their_order),
        *(concrete_functions, names_in_the_graph, other_callables, running_eagerly, modules),
        leaked_into_another_function,
        lambda tf: signed(tf, tf.ones([3])),
        lambda tf: signed(tf, tf.ones([2], tf.int32)),
        lambda tf: signed(tf, np.ones(2)),
        lambda tf: signed(tf),
        lambda tf: concrete(tf, tf.ones([2]), 3),
        lambda tf: concrete(tf),
        lambda tf: tf.function(lambda x: x)(),
        lambda tf: tf.function(lambda: object())(),
        lambda tf: tf.function(lambda: tf.Variable(1.0))(),
        lambda tf: tf.function(lambda x: x.numpy())(tf.ones([])),
        lambda tf: tf.function(lambda x: x, input_signature=[[2]]),
        lambda tf: tf.Module(name="not valid"),
    ]
)


def test_an_array_argument_is_copied():
    assert [result.numpy().tolist() for result in arguments_are_copied(thinflow)] == [[0, 0]] * 2


def test_a_retracing_warning_names_the_argument(caplog):
    function = thinflow.function(lambda x, rate: x * rate)
    logger = logging.getLogger("tensorflow")
    logger.addHandler(caplog.handler)
    for step in range(6):
        function(thinflow.ones([2]), float(step))
    logger.removeHandler(caplog.handler)
    assert "rate changed from 3.0 to 4.0" in caplog.text


def test_a_method_does_not_keep_its_object_alive():
    class Model(thinflow.Module):
        def __init__(self):
            self.v = thinflow.Variable(1.0)

        @thinflow.function
        def __call__(self, x):
            return self.v * x

    model = Model()
    assert model(thinflow.constant(2.0)) == copy.deepcopy(model)(thinflow.constant(2.0)) == 2
    watchers = weakref.ref(model), weakref.ref(model.v)
    del model
    gc.collect()
    gc.collect()
    assert [watcher() for watcher in watchers] == [None, None]


def test_a_function_can_be_pickled():
    function = thinflow.function(functools.partial(pow, 2.0))
    function(thinflow.constant(2.0))
    assert pickle.loads(pickle.dumps(function))(thinflow.constant(3.0)) == 8


def test_threads_share_one_trace():
    function, start = thinflow.function(lambda x: x + 1 if x > 0 else x), threading.Barrier(4)
    results = []

    def call():
        start.wait()
        results.append(int(function(thinflow.constant(1))))

    threads = [threading.Thread(target=call) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (results, function.experimental_get_tracing_count()) == ([2] * 4, 1)


def test_an_unsupported_option_is_refused_by_name():
    lists = thinflow.autograph.experimental.Feature.LISTS
    with pytest.raises(NotImplementedError, match="LISTS"):
        thinflow.function(abs, experimental_autograph_options=lists)
