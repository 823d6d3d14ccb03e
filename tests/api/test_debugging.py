"""Assertions, printing, Python callbacks and `tf.test`."""

import os
import sys
import tempfile
import unittest

import numpy as np
import pytest

import thinflow
from op_table import case, table_tests
from oracle import assert_same_outcome, floats, ints, program_tests

test_ops = table_tests(
    [
        case("CheckNumerics", tensor=floats(2, 3), message="m"),
        case("CheckNumerics", tensor=[1.0, np.nan], message="m"),
        case("CheckNumericsV2", tensor=[1.0, -np.inf], message="m"),
        case("StringFormat", inputs=[ints(7, 8, 2), floats(9)], template="%s and %s"),
        case("StringFormat", inputs=[floats(9).astype("float64")], summarize=-1),
        case("StringFormat", inputs=[[1e-7, 1e20, 123456789.0, np.nan, -np.inf, 2.0]]),
        case("StringFormat", inputs=[['a"\n\1', "é"], [True], np.zeros((0, 2))], template="%s%s%s"),
        case("StringFormat", inputs=[ints(8, 2, 2)], summarize=1),
    ]
)

CHECKS = [
    lambda d, x: d.Assert(x[0, 0] < 2, ["no", x]),
    lambda d, x: d.Assert(x[0, 0] > 2, ["no", x, x[0, 0]]),
    lambda d, x: d.assert_equal(x, x),
    lambda d, x: d.assert_equal(x, 1.0, message="m"),
    lambda d, x: d.assert_none_equal(x, [1.0, 7.0, 7.0]),
    lambda d, x: d.assert_less(x, 6.0),
    lambda d, x: d.assert_less_equal(x, 6.0),
    lambda d, x: d.assert_greater(x, 1.0),
    lambda d, x: d.assert_greater_equal(x, 1.0),
    lambda d, x: d.assert_positive(x),
    lambda d, x: d.assert_positive(x - 1),
    lambda d, x: d.assert_non_negative(x - 1),
    lambda d, x: d.assert_negative(1 - x),
    lambda d, x: d.assert_non_positive(1 - x),
    lambda d, x: d.assert_near(x, x + 1e-6),
    lambda d, x: d.assert_near(x, x + 1e-3),
    lambda d, x: d.assert_near(x, x + 1e-3, atol=0.01),
    lambda d, x: d.assert_all_finite(1 / (x - 1), "m"),
    lambda d, x: d.assert_rank(x, 2),
    lambda d, x: d.assert_rank(x, 1),
    lambda d, x: d.assert_rank_at_least(x, 3),
    lambda d, x: d.assert_rank_in(x, [0, 2]),
    lambda d, x: d.assert_scalar(x),
    lambda d, x: d.assert_type(x, "int32"),
    lambda d, x: d.assert_integer(x),
    lambda d, x: d.assert_proper_iterable(x),
    lambda d, x: d.assert_same_float_dtype([x], "float64"),
    lambda d, x: d.assert_shapes([(x, ("N", 3)), (x[:, 0], "N"), (x[0, 0], ()), (x, (..., 3))]),
    lambda d, x: d.assert_shapes([(x, ("N", "D")), (x[0], ("N",))]),
    lambda d, x: d.assert_shapes([(x, (None, 4))]),
    lambda d, x: d.assert_shapes([(x, ("N", ...))]),
]


@pytest.mark.parametrize("shape", ["eager", [None, None], None], ids=str)
@pytest.mark.parametrize("check", CHECKS, ids=lambda f: str(f.__code__.co_firstlineno))
def test_assertions(check, shape):
    def program(tf):
        def run(x):
            check(tf.debugging, x)
            return x + 1

        if shape != "eager":
            run = tf.function(run, input_signature=[tf.TensorSpec(shape)], autograph=False)
        return run(tf.constant([[1.0, 2, 3], [4, 5, 6]]))

    assert_same_outcome(program)


def test_a_compiled_assertion_gives_its_text_and_value():
    tf = thinflow

    @tf.function
    def run(x):
        tf.Assert(x < 3, ["too large:", x])

    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[too large:\] \[7\]"):
        run(tf.constant(7))


def printed(tf, *inputs, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "out")
        tf.print(*inputs, output_stream=f"file://{path}", **options)
        with open(path, encoding="utf-8") as file:
            return file.read()


test_print = program_tests(
    [
        lambda tf: printed(tf, "a{}b", tf.constant([1.5, 2]), None, 3, tf.Variable(2), sep="|"),
        lambda tf: printed(tf, {"b": tf.constant(1), "a": [tf.constant("x"), "s"]}, end="!"),
        lambda tf: printed(tf, tf.constant("é")),
        lambda tf: printed(tf, tf.range(10), summarize=-1),
        lambda tf: printed(tf, tf.sparse.from_dense([[1, 0]]), tf.TensorShape([1, None])),
        lambda tf: printed(tf, tf.ragged.constant([[1], list(range(9))])),
        lambda tf: printed(tf),
        lambda tf: tf.print(1, colour="red"),
        lambda tf: tf.print(1, output_stream="nowhere"),
    ]
)


def test_print_runs_on_every_call_in_program_order(capsys):
    tf = thinflow
    count = tf.Variable(0)

    @tf.function
    def step():
        tf.print("before", count, output_stream=sys.stdout)
        count.assign_add(1)
        tf.print("after", count)

    step(), step()
    assert capsys.readouterr() == ("before 0\nbefore 1\n", "after 1\nafter 2\n")


def fail(kind):
    raise kind("boo")


def with_gradient(tf, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.py_function(lambda a, n: tf.sin(a) * float(n), [x, 3.0], tf.float32)
    return y, tape.gradient(y, x)


CALLBACKS = [
    with_gradient,
    lambda tf, x: tf.numpy_function(np.cumsum, [x], tf.float32),
    lambda tf, x: tf.numpy_function(np.cumsum, [x], tf.float32, stateful=False),
    lambda tf, x: tf.numpy_function(lambda a: a.astype("float64"), [x], tf.float32),
    lambda tf, x: tf.numpy_function(lambda a, s: (len(a), "é"), [x, "s"], [tf.int64, tf.string]),
    lambda tf, x: tf.numpy_function(Tout=tf.float32)(lambda a: a * 2)(x),
    lambda tf, x: tf.py_function(lambda a: a.numpy().astype("float64"), [x], [tf.float32]),
    lambda tf, x: tf.py_function(lambda a: a, [x], [tf.float32, tf.float32]),
    lambda tf, x: tf.py_function(lambda: fail(KeyError), [], tf.float32),
    lambda tf, x: tf.py_function(lambda: fail(ValueError), [], tf.float32),
    lambda tf, x: tf.numpy_function(lambda: fail(StopIteration), [], tf.float32),
    lambda tf, x: tf.py_function(
        lambda r: r * 2,
        [tf.RaggedTensor.from_row_lengths(x, [1, 2])],
        tf.RaggedTensorSpec([None, None], tf.float32),
    ),
]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("call", CALLBACKS, ids=lambda f: str(f.__code__.co_firstlineno))
def test_callbacks(call, traced):
    def program(tf):
        def run(x):
            return call(tf, x)

        return (tf.function(run, autograph=False) if traced else run)(tf.constant(floats(3)))

    assert_same_outcome(program)


def test_a_py_function_in_a_loop_has_the_gradient_of_each_iteration():
    tf = thinflow

    @tf.function
    def run(x):
        def body(i, y):
            return i + 1, tf.reshape(tf.py_function(tf.square, [y], tf.float32), [])

        return tf.gradients(tf.while_loop(lambda i, y: i < 2, body, (0, x))[1], x)[0]

    assert run(tf.constant(3.0)).numpy() == 4 * 3.0**3


def test_checking_every_op_for_numerics():
    tf = thinflow
    tf.debugging.enable_check_numerics()
    try:
        for run in (tf.math.log, tf.function(lambda x: tf.minimum(tf.math.log(x), 0.0))):
            assert run(tf.constant(1.0)).numpy() == 0
            with pytest.raises(tf.errors.InvalidArgumentError, match='op "Log"'):
                run(tf.constant(0.0))
    finally:
        tf.debugging.disable_check_numerics()
    assert tf.math.log(0.0).numpy() == -np.inf


def passes(tf, method, *arguments):
    try:
        getattr(tf.test.TestCase("assertTrue"), method)(*arguments)
    except AssertionError:
        return False
    return True


test_test_helpers = program_tests(
    [
        lambda tf: tf.test.compute_gradient(lambda a, b: a * tf.sin(b), [np.ones(2), np.ones(2)]),
        lambda tf: tf.test.compute_gradient(tf.square, [np.complex128([1 + 2j])]),
        lambda tf: passes(tf, "assertAllClose", {"a": tf.ones([2])}, {"a": [1, 1 + 1e-7]}),
        lambda tf: passes(tf, "assertAllClose", [tf.ones([2]), [1.0]], [[1, 1], [1.1]]),
        lambda tf: passes(tf, "assertAllClose", tf.ones([2]), 1.0),
        lambda tf: passes(tf, "assertAllEqual", tf.constant(["é"]), ["é".encode()]),
        lambda tf: passes(tf, "assertAllEqual", tf.ragged.constant([[1], []]), [[1], []]),
        lambda tf: passes(tf, "assertNotAllEqual", tf.constant([np.nan]), [np.nan]),
        lambda tf: passes(tf, "assertAllCloseAccordingToType", np.float16([1]), [1.0005]),
        lambda tf: passes(tf, "assertAllInRange", tf.range(3), 0, 2, False, True),
        lambda tf: passes(tf, "assertAllInSet", tf.range(3), (0, 1, 2)),
    ]
)


def test_a_test_case_runs_under_unittest():
    tf = thinflow

    class Case(tf.test.TestCase):
        def test_good(self):
            with self.assertRaisesOpError("x > 0"):
                tf.debugging.assert_positive(-1)
            with tf.Graph().as_default(), self.cached_session():
                self.assertAllEqual(tf.range(2) + 1, [1, 2])

        def test_bad(self):
            self.assertAllLess(tf.range(3), 2)

    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(Case).run(result)
    tf.random.set_seed(None)
    # As in TensorFlow, the method `test_session` is collected and skipped.
    assert (result.testsRun - len(result.skipped), result.errors, len(result.failures)) == (
        2,
        [],
        1,
    )
