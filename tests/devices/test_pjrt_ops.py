"""What PJRT lowers in its own way gives the CPU's results, and takes no host step."""

import numpy as np
import pytest

import thinflow as tf
from thinflow.compiler import statistics
from thinflow.core.registry import OPS
from thinflow.runtime.backends.pjrt import lowerings
from thinflow.runtime.backends.pjrt.client import Client

RANDOM = np.random.default_rng(0)


def reals(*shape):
    return tf.constant(RANDOM.normal(size=shape), tf.float32)


def complexes(*shape):
    return tf.complex(reals(*shape), reals(*shape))


def with_gradients(function):
    def both(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            results = tf.nest.flatten(function(*inputs))
            total = sum(tf.reduce_sum(tf.square(tf.abs(x + 1))) for x in results)
        return results + tape.gradient(total, list(inputs))

    return both


@pytest.fixture
def check(monkeypatch):
    """Compares a function on both devices, and gives its StableHLO."""

    def compare(function, *inputs, tolerance=2e-4):
        with tf.device("CPU:0"):
            expected = function(*inputs)
        texts, before, client = [], statistics.counts["host steps"], client_of("XLA_CPU:0")
        compile = client.compile
        monkeypatch.setattr(client, "compile", lambda text: texts.append(text) or compile(text))
        with tf.device("XLA_CPU:0"):
            found = tf.function(function, autograph=False)(*inputs)
        assert statistics.counts["host steps"] == before
        for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            ours, theirs = (np.asarray(tf.convert_to_tensor(x), complex) for x in (ours, theirs))
            scale = tolerance * np.abs(theirs).max()
            np.testing.assert_allclose(ours, theirs, tolerance, scale, err_msg=str(index))
        return "\n".join(texts)

    return compare


def client_of(name) -> Client:
    with tf.device(name):
        return tf.identity(1.0).resident.client


def test_complex_formulas(check):
    names = sorted(lowerings._FORMULAS.keys() - {"Cast", "Complex"})

    def every(*inputs):
        return [OPS[name](*inputs[: len(OPS[name].inputs)]) for name in names]

    check(every, complexes(3, 4), complexes(3, 4))


def test_complex_arithmetic_and_its_gradients(check):
    def function(a, b):
        product = tf.matmul(a, b, adjoint_a=True) + tf.einsum("bij,bik->bkj", a, b)
        picked = tf.where(tf.math.real(a) > 0, a, b)[:, ::-1, 1:]
        joined = tf.concat([tf.pad(picked, [[0, 0], [0, 0], [1, 0]]), tf.linalg.adjoint(b)], 1)
        sums = tf.reduce_mean(product, 0), tf.cumsum(a, 1), tf.linalg.trace(a) * 2j
        return *sums, tf.gather(joined, [4, 0], axis=1), tf.cast(a, tf.float32)

    check(with_gradients(function), complexes(2, 3, 3), complexes(2, 3, 3))


def test_a_complex_variable_in_a_loop():
    with tf.device("XLA_CPU:0"):
        phase = tf.Variable(tf.constant([1, 1j], tf.complex64))

        @tf.function
        def turn(count):
            for _ in tf.range(count):
                phase.assign(tf.signal.fft(phase * 1j))

        before = statistics.counts["host steps"]
        turn(tf.constant(2))
    assert statistics.counts["host steps"] == before
    np.testing.assert_allclose(phase.numpy(), [-2, -2j], atol=1e-6)


def test_a_spectrogram_and_its_gradient(check):
    def function(x):
        spectrum = tf.signal.rfft(x * tf.signal.hann_window(30), [32])
        return tf.abs(spectrum), tf.signal.irfft(spectrum), tf.signal.ifft2d(spectrum)

    assert "stablehlo.fft" in check(with_gradients(function), reals(4, 30))


def test_factorisations_and_their_gradients(check):
    def function(x, rhs):
        positive = tf.matmul(x, x, adjoint_b=True) + tf.eye(4)
        factor = tf.linalg.cholesky(positive)
        solved = tf.linalg.cholesky_solve(factor, rhs), tf.linalg.solve(positive, rhs)
        values = tf.linalg.eigvalsh(positive), tf.linalg.svd(x, compute_uv=False)
        return *solved, *values, tf.linalg.det(x), tf.linalg.inv(positive), *tf.linalg.qr(x)

    check(with_gradients(function), reals(2, 4, 4), reals(2, 4, 3), tolerance=2e-3)


def test_a_singular_matrix_is_reported():
    with tf.device("XLA_CPU:0"), pytest.raises(tf.errors.InvalidArgumentError, match="invertible"):
        tf.linalg.inv(tf.ones([2, 2])).numpy()


@pytest.mark.parametrize(
    ("strides", "padding", "dilations", "groups"),
    [
        (2, "SAME", 1, 1),
        ([3, 2], "VALID", 1, 2),
        (1, "SAME", 2, 4),
        (2, [[0, 0], [4, 0], [1, 3], [0, 0]], 1, 1),
    ],
)
def test_each_gradient_of_a_convolution_is_one(check, strides, padding, dilations, groups):
    def function(x, filters):
        return tf.nn.conv2d(x, filters, strides, padding, dilations=dilations)

    text = check(with_gradients(function), reals(2, 8, 9, 4), reals(3, 2, 4 // groups, 8))
    assert text.count('"stablehlo.convolution"') == 3


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_pooling_in_halves_stays_whole(check, padding):
    def function(x, bias):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.nn.max_pool2d(tf.nn.relu(x + bias), 3, 2, padding)
        return y, tape.gradient(y, x)

    # Rounding makes ties, whose gradient goes to the first.
    x, bias = (tf.cast(tf.round(each), tf.float16) for each in (reals(2, 9, 8, 3), reals(3)))
    text = check(function, x, bias, tolerance=0)
    assert "reduce_window" in text and "select_and_scatter" in text and "gather" not in text
    assert not [line for line in text.splitlines() if "maximum" in line and "f32" in line]


def test_a_large_update_under_a_condition_stays_in_the_call():
    with tf.device("XLA_CPU:0"):
        weights = tf.Variable(tf.ones([2048, 2048]))

        @tf.function
        def step(gradient):
            scaled = gradient * 0.5
            if tf.reduce_all(tf.math.is_finite(scaled)):
                weights.assign_sub(tf.sqrt(scaled * scaled) * tf.exp(0 * weights))

        gradients = [tf.fill([2048, 2048], each) for each in (1.0, np.inf)]
        before = statistics.counts["PJRT calls"]
        for gradient in gradients:
            step(gradient)
        assert statistics.counts["PJRT calls"] == before + 2
    assert weights.numpy()[0, 0] == 0.5
