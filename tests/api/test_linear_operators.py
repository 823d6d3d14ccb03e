"""Each linear operator against TensorFlow's, and against its own dense matrix."""

import numpy as np
import pytest

import thinflow as tf
from oracle import assert_same_outcome

DRAWS = np.random.default_rng(1)
SQUARE, SMALL = DRAWS.normal(size=(4, 4)) + 4 * np.eye(4), DRAWS.normal(size=(2, 2)) + 3 * np.eye(2)
VECTOR, TALL = np.array([5.0, 1.0, -2.0, 0.5]), DRAWS.normal(size=(4, 2))
OPERAND = DRAWS.normal(size=(2, 4, 3))


def small(linalg):
    return [linalg.LinearOperatorFullMatrix(SMALL), linalg.LinearOperatorDiag(VECTOR[:2])]


OPERATORS = {
    "FullMatrix": lambda _: [SQUARE],
    "LowerTriangular": lambda _: [SQUARE],
    "Diag": lambda _: [VECTOR],
    "Identity": lambda _: [4, None, "float64"],
    "ScaledIdentity": lambda _: [4, VECTOR[:2]],
    "Householder": lambda _: [VECTOR],
    "Permutation": lambda _: [[2, 0, 3, 1], "float64"],
    "Tridiag": lambda _: [SQUARE[:3] + [[0], [9], [0]]],
    "Toeplitz": lambda _: [VECTOR, SQUARE[0]],
    "Circulant": lambda _: [np.fft.fft(VECTOR), "float64"],
    "Circulant2D": lambda _: [np.fft.fft2(SMALL), "float64"],
    "Adjoint": lambda linalg: [linalg.LinearOperatorFullMatrix(SQUARE)],
    "Inversion": lambda linalg: [linalg.LinearOperatorFullMatrix(SQUARE)],
    "Composition": lambda linalg: [
        [linalg.LinearOperatorFullMatrix(m) for m in (SQUARE, SQUARE.T)]
    ],
    "BlockDiag": lambda linalg: [small(linalg)],
    "BlockLowerTriangular": lambda linalg: [[small(linalg)[:1], small(linalg)]],
    "Kronecker": lambda linalg: [small(linalg)],
    "LowRankUpdate": lambda linalg: [linalg.LinearOperatorDiag(VECTOR), TALL, VECTOR[:2]],
}


@pytest.mark.parametrize("kind", OPERATORS)
def test_an_operator_acts_as_its_matrix(kind):
    def make(tf):
        return getattr(tf.linalg, f"LinearOperator{kind}")(*OPERATORS[kind](tf.linalg))

    assert_same_outcome(lambda tf: (make(tf).shape, make(tf).to_dense()))
    operator = make(tf)
    dense = operator.to_dense().numpy()
    for found, expected in [
        (operator.matmul(OPERAND), dense @ OPERAND),
        (operator.matmul(OPERAND, adjoint=True), dense.mT @ OPERAND),
        (operator.matvec(VECTOR), dense @ VECTOR),
        (operator.solve(OPERAND), np.linalg.solve(dense, OPERAND)),
        (operator.solve(OPERAND, adjoint=True), np.linalg.solve(dense.mT, OPERAND)),
        (operator.inverse().to_dense(), np.linalg.inv(dense)),
        (operator.determinant(), np.linalg.det(dense)),
        (operator.log_abs_determinant(), np.linalg.slogdet(dense)[1]),
        (operator.trace(), np.linalg.trace(dense)),
        (tf.function(lambda: operator @ OPERAND)(), dense @ OPERAND),
    ]:
        np.testing.assert_allclose(found.numpy(), expected, atol=1e-10, strict=True)


def test_an_operator_follows_its_variable():
    diagonal = tf.Variable([1.0, 2.0])
    operator = tf.linalg.LinearOperatorDiag(diagonal)
    diagonal.assign([3.0, 4.0])
    with tf.GradientTape() as tape:
        determinant = operator.determinant()
    (gradient,) = tape.gradient(determinant, operator.trainable_variables)
    assert gradient.numpy().tolist() == [4, 3]
