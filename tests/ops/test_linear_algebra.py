"""Products, diagonals, solvers and decompositions against TensorFlow's."""

import itertools

import numpy as np

import thinflow as tf
from op_table import case, floats, ints, table_tests
from oracle import assert_same_outcome

FLAGS = list(itertools.product((False, True), repeat=2))
C = {"dtype": "complex128"}
D = {"dtype": "float64"}


def einsum(equation, *shapes, **options):
    return case("Einsum", equation=equation, inputs=[floats(*s, **options) for s in shapes])


def dominant(matrices):
    return matrices + 6 * np.eye(matrices.shape[-1], dtype=matrices.dtype)


def definite(matrices):
    return dominant(matrices @ matrices.conj().mT)


test_products = table_tests(
    [
        *(
            case(
                "MatMul",
                a=floats(3, 3, **kind),
                b=floats(3, 3, **kind),
                transpose_a=a,
                transpose_b=b,
            )
            for a, b in FLAGS
            for kind in ({}, C)
        ),
        *(
            case(
                "BatchMatMulV2", x=floats(*x, 3, 3, **C), y=floats(*y, 3, 3, **C), adj_x=a, adj_y=b
            )
            for a, b in FLAGS
            for x, y in (((2, 1), (4,)), ((2,), ()), ((), (2,)))
        ),
        case("MatMul", a=floats(2, 5), b=floats(5, 3), gradient_order=2),
        case("MatMul", a=floats(3, 0), b=floats(5, 0), transpose_b=True),
        case("MatMul", a=ints(2, 3), b=ints(3, 4)),
        case("MatMul", a=floats(2, 3, dtype="bfloat16"), b=floats(3, 2, dtype="bfloat16")),
        case("MatMul", a=floats(2, 3), b=floats(2, 3)),
        case("MatMul", a=floats(3), b=floats(3, 3)),
        case("BatchMatMul", x=floats(2, 3, 4), y=floats(2, 4, 5)),
        case("BatchMatMulV2", x=floats(2, 3, 4), y=floats(4, 5), gradient_order=2),
        case("BatchMatMulV2", x=floats(2, 3, 4), y=floats(3, 4, 5)),
        case("BatchMatMulV3", x=ints(2, 3, dtype="int8"), y=ints(3, 2, dtype="int8"), Tout="int32"),
        case("Cross", a=floats(2, 3), b=floats(2, 3)),
        einsum("ij,jk->ik", (2, 3), (3, 4), **C),
        einsum("abc,cde->abde", (2, 3, 4), (4, 2, 5)),
        einsum("aecd,abcd->acbe", (2, 3, 2, 4), (2, 5, 2, 4)),
        einsum("...c,cd->...d", (2, 3, 4), (4, 5)),
        einsum("...ij,...jk->...ik", (2, 1, 3, 4), (5, 4, 2)),
        einsum("i...j,j...->...i", (3, 1, 4), (4, 2, 5)),
        einsum("ij,k->ik", (2, 3), (4,)),
        einsum("i,i->i", (3,), (3,)),
        einsum(",i->", (), (3,)),
        einsum("iij,jk->ik", (3, 3, 2), (2, 4)),
        einsum("ii->", (3, 3)),
        einsum("i->ii", (3,)),
        einsum("...ij->j...", (2, 3, 4)),
        einsum("ij,jk->ik", (2, 0), (0, 3)),
        einsum("ij,jk->ik", (2, 3), (2, 3)),
        einsum("ijk->i", (2, 3)),
    ]
)

ALIGNS = ["LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"]
FREE = {"num_rows": -1, "num_cols": -1, "padding_value": 9.0}
test_diagonals = table_tests(
    [
        *(
            row
            for align in ALIGNS
            for row in (
                case("MatrixDiagV3", diagonal=floats(2, 4, 3), k=[-1, 2], align=align, **FREE),
                case(
                    "MatrixDiagPartV3",
                    input=floats(3, 5),
                    k=[-2, 3],
                    padding_value=9.0,
                    align=align,
                ),
                case(
                    "MatrixSetDiagV3",
                    input=floats(4, 3),
                    diagonal=floats(4, 3),
                    k=[-2, 1],
                    align=align,
                ),
            )
        ),
        case("MatrixDiagV2", diagonal=floats(2), k=-1, **FREE),
        case("MatrixDiagV3", diagonal=floats(2), k=1, **FREE | {"num_rows": 2, "num_cols": 5}),
        case("MatrixDiagV3", diagonal=floats(2), k=0, **FREE | {"num_rows": 3, "num_cols": 3}),
        case("MatrixDiagPartV2", input=floats(2, 3), k=3, padding_value=0.0),
        case("MatrixDiag", diagonal=floats(2, 3), gradient_order=2),
        case("MatrixDiag", diagonal=floats(0)),
        case("MatrixDiagPart", input=floats(2, 3, 4)),
        case("MatrixSetDiag", input=floats(2, 3), diagonal=floats(2)),
        case("MatrixSetDiag", input=floats(2, 3), diagonal=floats(3)),
        *(
            case("MatrixBandPart", input=floats(2, 3, 4), num_lower=low, num_upper=high)
            for low, high in ((-1, 0), (0, -1), (1, 2), (4, 0))
        ),
        case("Diag", diagonal=floats(2, 3)),
        case("DiagPart", input=floats(2, 3, 2, 3)),
        case("DiagPart", input=floats(2, 3)),
    ]
)

test_solvers = table_tests(
    [
        *(
            row
            for kind, adjoint in ((D, False), (C, True))
            for row in (
                case("MatrixInverse", input=dominant(floats(2, 3, 3, **kind)), adjoint=adjoint),
                case(
                    "MatrixSolve",
                    matrix=dominant(floats(3, 3, **kind)),
                    rhs=floats(3, 2, **kind),
                    adjoint=adjoint,
                ),
                case("Cholesky", input=definite(floats(2, 3, 3, **kind))),
                case("Lu", input=floats(2, 5, 5, **kind)),
                case(
                    "TridiagonalSolve",
                    diagonals=floats(2, 3, 5, **kind),
                    rhs=floats(2, 5, 2, **kind),
                    gradient_order=int("complex" not in str(kind)),  # TensorFlow's is conjugated.
                ),
                case(
                    "MatrixSolveLs",
                    matrix=floats(4, 2, **kind),
                    rhs=floats(4, 3, **kind),
                    l2_regularizer=0.1,
                    gradient_order=0,
                ),
            )
        ),
        *(
            case(
                op, matrix=floats(*shape, low=1, **C), rhs=floats(2, 5, 2, **C), lower=a, adjoint=b
            )
            for op, shape in (
                ("MatrixTriangularSolve", (5, 5)),
                ("BandedTriangularSolve", (2, 3, 5)),
            )
            for a, b in FLAGS
        ),
        case("Cholesky", input=definite(floats(2, 4, 4, **D)), gradient_order=2),
        case("CholeskyGrad", l=dominant(floats(2, 4, 4)), grad=floats(2, 4, 4), gradient_order=0),
        case(
            "MatrixSolveLs",
            matrix=floats(2, 2, 4, **D),
            rhs=floats(2, 2, 3, **D),
            l2_regularizer=0.1,
            gradient_order=0,
        ),
        case("MatrixInverse", input=np.ones((2, 2))),
        case("MatrixInverse", input=floats(2, 3)),
        case("MatrixInverse", input=floats(0, 0)),
        case("MatrixSolve", matrix=dominant(floats(2, 2)), rhs=floats(3, 1)),
        case("MatrixDeterminant", input=floats(2, 3, 3, **D), gradient_order=2),
        case("LogMatrixDeterminant", input=floats(2, 3, 3, **D)),
        case("LogMatrixDeterminant", input=floats(3, 3, **C), gradient_order=0),
        case(
            "MatrixSolveLs",
            matrix=np.ones((3, 2)),
            rhs=floats(3, 1, **D),
            l2_regularizer=0.0,
            fast=False,
            host_steps=1,
            gradient_order=0,
        ),
        case("TridiagonalSolve", diagonals=floats(3, 1), rhs=floats(1, 2)),
        case(
            "TridiagonalMatMul",
            superdiag=floats(1, 4, **C),
            maindiag=floats(1, 4, **C),
            subdiag=floats(1, 4, **C),
            rhs=floats(4, 2, **C),
        ),
        case("MatrixSquareRoot", input=dominant(floats(2, 3, 3, **D))),
        case("MatrixLogarithm", input=dominant(floats(3, 3, **C))),
        case("Qr", input=floats(4, 3, **D), full_matrices=True, gradient_order=0),
        case("Qr", input=floats(2, 3, 4, **D), gradient_order=0),
    ]
)


def test_only_the_matrix_that_is_not_definite_gets_nan_from_cholesky():
    """TensorFlow leaves the upper triangle of such a matrix unset, so it is no oracle here."""
    factors = tf.linalg.cholesky(np.float32([[[1, 0], [2, 1]], [[4, 0], [2, 5]]]))
    np.testing.assert_array_equal(factors, [[[np.nan, 0], [np.nan, np.nan]], [[2, 0], [1, 2]]])


def test_eigenvalues_of_real_matrices_rise_in_magnitude():
    for a in (floats(3, 5, 5), definite(floats(3, 5, 5))):
        values, vectors = (each.numpy() for each in tf.linalg.eig(a))
        assert values.dtype == vectors.dtype == np.complex64
        assert (np.diff(np.abs(values)) >= 0).all()
        np.testing.assert_allclose(a @ vectors, vectors * values[:, None], atol=1e-4)
        np.testing.assert_allclose(tf.linalg.eigvals(a), values, 1e-6)


def test_small_eigenvectors_have_tensorflow_s_signs_on_the_cpu():
    assert_same_outcome(lambda tf: tf.linalg.eigh(floats(2, 4, 4, **D)))
