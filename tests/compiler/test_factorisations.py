"""Compiled factorisations against LAPACK, at sizes around their blocks and tiles."""

import numpy as np
import pytest
import scipy.linalg

import thinflow as tf
from thinflow.compiler import statistics

ORDERS = 5, 24, 64, 65, 128, 203, 391
both_dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])


def normal(*shape, dtype="float64"):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def definite(n, dtype):
    a = normal(2, n, n)
    return (a @ a.mT / n + np.eye(n)).astype(dtype)


def compiled(function, dtype, count=1):
    """A function of batches of matrices of any size, which may take no host step."""
    traced = tf.function(function, [tf.TensorSpec([None] * 3, dtype)] * count)

    def call(*arrays):
        before = statistics.counts["host steps"]
        results = traced(*arrays)
        assert statistics.counts["host steps"] == before
        return tf.nest.map_structure(lambda x: x.numpy(), results)

    return call


def assert_near(found, expected, places=40):
    """Within so many units in the last place of each matrix's largest element."""
    expected = np.broadcast_to(expected, found.shape)
    largest = np.abs(expected).max(tuple(range(1, found.ndim)), keepdims=True)
    assert (np.abs(found - expected) <= places * np.finfo(found.dtype).eps * largest).all()


@both_dtypes
def test_cholesky_and_its_gradient(dtype):
    def with_gradient(a, upstream):
        with tf.GradientTape() as tape:
            tape.watch(a)
            factor = tf.linalg.cholesky(a)
        return factor, tape.gradient(factor, a, upstream)

    function = compiled(with_gradient, dtype, 2)
    for n in ORDERS:
        a, upstream = definite(n, dtype), normal(2, n, n, dtype=dtype)
        unread = np.triu(np.full_like(a, np.nan), 1)
        factor, slope = function(a + unread, upstream + unread)
        exact = np.linalg.cholesky(a.astype("d"))
        inner, inverse = np.tril(exact.mT @ upstream), np.linalg.inv(exact)
        assert_near(factor, exact, 8)
        assert_near(slope, inverse.mT @ (inner + np.tril(inner, -1).mT) @ inverse / 2)
    a[0, 300, 300] = -1
    failed, _ = function(a, upstream)
    np.testing.assert_array_equal(failed, [np.tril(a[0] * np.nan), factor[1]])


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("adjoint", [False, True])
def test_triangular_systems(lower, adjoint):
    dtype = "float32" if lower else "float64"
    solve = compiled(lambda a, b: tf.linalg.triangular_solve(a, b, lower, adjoint), dtype, 2)
    for n, width in [(3, 70), (24, 1), (65, 17), (193, 3), (391, 129)]:
        a, b = definite(n, dtype), normal(2, n, width, dtype=dtype)
        a = np.where(np.tri(n) if lower else np.tri(n).T, a, np.nan)
        exact = [
            scipy.linalg.solve_triangular(x.astype("d"), y, int(adjoint), lower, check_finite=False)
            for x, y in zip(a, b, strict=True)
        ]
        assert_near(solve(a, b), np.array(exact))


@both_dtypes
def test_elimination(dtype):
    function = compiled(lambda a: (*tf.linalg.lu(a), *tf.linalg.slogdet(a)), dtype)
    for n in ORDERS:
        a = normal(2, n, n, dtype=dtype)
        factors, order, sign, logarithm = function(a)
        below = np.tril(factors, -1) + np.eye(n)
        assert np.abs(below).max() == 1
        assert_near(np.take_along_axis(a, order[..., None], 1), below @ np.triu(factors), n)
        np.testing.assert_allclose([sign, logarithm], np.linalg.slogdet(a), 1e-4)


def test_large_eager_inverses():
    a = definite(130, "float32")[:, ::-1].copy()
    assert_near(tf.linalg.inv(a).numpy(), np.linalg.inv(a))
    assert tf.linalg.inv(a.astype("float16")).dtype == tf.float16
    a[1, :, 70] = 0
    assert tf.linalg.det(a)[1] == 0
    with pytest.raises(tf.errors.InvalidArgumentError, match="not invertible"):
        tf.linalg.inv(a)


def test_large_factorisations_in_a_loop_leave_their_operands_alone():
    a = definite(70, "float64")
    held, given = tf.Variable(a), tf.constant(a)

    @tf.function
    def repeated(x):
        total = tf.linalg.lu(held)[0] + tf.linalg.lu(a)[0] + tf.linalg.cholesky(held)
        for _ in tf.range(2):
            total += tf.linalg.lu(x)[0] + tf.linalg.triangular_solve(x, x)
            held.assign_add(tf.linalg.inv(x))
        return total

    expected = 4 * tf.linalg.lu(a)[0] + np.linalg.cholesky(a) + 2 * np.linalg.solve(np.tril(a), a)
    assert_near(repeated(given).numpy(), expected)
    assert_near(held.numpy(), a + 2 * np.linalg.inv(a))
    np.testing.assert_array_equal(given, definite(70, "float64"))


def awkward(rows, columns, dtype):
    """Random matrices, and those of low rank, with equal values, graded, huge and tiny."""
    a, far = normal(8, rows, columns), 1e30 if dtype == "float32" else 1e250
    grades = np.logspace(0, -25, rows)[:, None] * np.logspace(0, -5, columns)
    eye = np.eye(rows, columns)
    special = [a[0] * 0, a[0] * 0 + 1, eye, eye[::-1], np.eye(rows, columns, 1), eye + a[0] * 1e-15]
    special += [a[1] * grades, a[2] * grades[::-1, ::-1], a[3] * far, a[4] / far]
    sparse = np.round(normal(40, rows, columns) * 0.4)
    return np.concatenate([a, special, a[..., :1] * a[..., :1, :], sparse]).astype(dtype)


def assert_orthonormal(vectors):
    count = vectors.shape[-1]
    assert_near(vectors.mT @ vectors, np.eye(count), max(40, count))


SHAPES = (2, 2), (6, 6), (9, 4), (3, 11), (96, 96), (1, 1), (5, 1)


@both_dtypes
@pytest.mark.parametrize("full", [False, True])
def test_qr_and_singular_values(dtype, full):
    def decompose(a):
        values = tf.linalg.svd(a, compute_uv=False)
        return *tf.linalg.qr(a, full), *tf.linalg.svd(a, full), values

    function = compiled(decompose, dtype)
    for shape in SHAPES:
        a, count = awkward(*shape, dtype), min(shape)
        q, r, s, u, v, values = function(a)
        for vectors in (q, u, v):
            assert_orthonormal(vectors)
        assert_near(q @ np.triu(r), a)
        assert_near(r[:8], np.linalg.qr(a[:8], "complete" if full else "reduced").R, 400)
        assert_near(s, np.linalg.svd(a, compute_uv=False), max(40, count))
        assert_near((u[..., :count] * s[:, None]) @ v[..., :count].mT, a, 100)
        np.testing.assert_array_equal(values, s)
        for eager, found in zip(tf.linalg.svd(a[0], full), (s, u, v), strict=True):
            np.testing.assert_array_equal(eager, found[0])


@both_dtypes
def test_symmetric_eigenvalues(dtype):
    function = compiled(lambda a: (*tf.linalg.eigh(a), tf.linalg.eigvalsh(a)), dtype)
    for n in (2, 3, 6, 96, 1):
        a = awkward(n, n, dtype)
        e, v, values = function(a)
        assert_orthonormal(v)
        assert_near(e, np.linalg.eigvalsh(a))
        # Errors go by the norm, which can be n times the largest element.
        assert_near((v * e[:, None]) @ v.mT, np.tril(a) + np.tril(a, -1).mT, 8 * n)
        np.testing.assert_array_equal(values, e)
        np.testing.assert_array_equal(tf.linalg.eigh(a[0])[1], v[0])


def test_only_a_matrix_that_is_not_finite_gives_nan():
    a = normal(3, 4, 4)
    a[0, 2, 1], a[1, 3, 3] = np.nan, np.inf
    for result in compiled(lambda a: (*tf.linalg.eigh(a), *tf.linalg.svd(a)), "float64")(a):
        assert np.isnan(result[:2]).all() and np.isfinite(result[2]).all()
