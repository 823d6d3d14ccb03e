"""Decompositions and solvers, and what is computed from them."""

from __future__ import annotations

import collections
import math
from typing import Any

import numpy as np

from thinflow.api._numerics import elementary, reductions
from thinflow.api._numerics.diagonals import band_part, diag, diag_part, set_diag
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.functions import arithmetic as basic
from thinflow.ops.functions import array
from thinflow.ops.functions.picking import gather
from thinflow.ops.linalg.matrices import identity_like, square_shape, times_adjoint
from thinflow.tracing.loops import while_loop

Qr = collections.namedtuple("Qr", "q r")
Lu = collections.namedtuple("Lu", "lu p")
LogMatrixDeterminant = collections.namedtuple("LogMatrixDeterminant", "sign log_abs_determinant")


def cholesky(input: TensorLike, name: str | None = None) -> Tensor:
    """The lower triangular `L` with `L @ adjoint(L) == input`, or NaN if there is none."""
    return raw.Cholesky(input, name=name)


def cholesky_solve(chol: Any, rhs: Any, name: str | None = None) -> Any:
    """Solves the systems whose matrices have the Cholesky factors `chol`."""
    return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True, name=name)


def det(input: TensorLike, name: str | None = None) -> Tensor:
    """The determinant of each matrix."""
    return raw.MatrixDeterminant(input, name=name)


def slogdet(input: TensorLike, name: str | None = None) -> Any:
    """The sign of each determinant, and the logarithm of its magnitude."""
    return LogMatrixDeterminant(*raw.LogMatrixDeterminant(input, name=name))


def logdet(matrix: Any, name: str | None = None) -> Any:
    """The logarithm of the determinant of each positive definite matrix."""
    logs = elementary.log(basic.real(diag_part(cholesky(matrix))))
    return basic.multiply(reductions.reduce_sum(logs, -1), 2, name)


def inv(input: TensorLike, adjoint: bool = False, name: str | None = None) -> Any:
    """The inverse of each matrix, or of its adjoint."""
    return raw.MatrixInverse(input, adjoint=adjoint, name=name)


def solve(
    matrix: TensorLike, rhs: TensorLike, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """The `x` with `matrix @ x == rhs`."""
    return raw.MatrixSolve(matrix, rhs, adjoint=adjoint, name=name)


def triangular_solve(
    matrix: TensorLike,
    rhs: TensorLike,
    lower: bool = True,
    adjoint: bool = False,
    name: str | None = None,
) -> Tensor:
    """`solve`, reading only one triangle of the matrices. Batches broadcast."""
    return raw.MatrixTriangularSolve(matrix, rhs, lower=lower, adjoint=adjoint, name=name)


def banded_triangular_solve(
    bands: TensorLike,
    rhs: TensorLike,
    lower: bool = True,
    adjoint: bool = False,
    name: str | None = None,
) -> Any:
    """`triangular_solve` for a matrix whose diagonals are packed with `align="LEFT_RIGHT"`."""
    return raw.BandedTriangularSolve(bands, rhs, lower=lower, adjoint=adjoint, name=name)


def lstsq(
    matrix: TensorLike,
    rhs: TensorLike,
    l2_regularizer: TensorLike = 0.0,
    fast: bool = True,
    name: str | None = None,
) -> Any:
    """The least-squares solution of least norm. Without `fast`, the matrix may lack full rank."""
    ridge = basic.cast(convert_to_tensor(l2_regularizer, dtype_hint=dtypes.float64), dtypes.float64)
    return raw.MatrixSolveLs(matrix, rhs, ridge, fast=fast, name=name)


def qr(input: TensorLike, full_matrices: bool = False, name: str | None = None) -> Any:
    """`q` with orthonormal columns and upper triangular `r`, whose product is the input."""
    return Qr(*raw.Qr(input, full_matrices=full_matrices, name=name))


def svd(
    tensor: TensorLike,
    full_matrices: bool = False,
    compute_uv: bool = True,
    name: str | None = None,
) -> Any:
    """`s, u, v` with `u @ diag(s) @ adjoint(v) == tensor` and `s` descending; or just `s`."""
    s, u, v = raw.Svd(tensor, compute_uv=compute_uv, full_matrices=full_matrices, name=name)
    return (basic.real(s), u, v) if compute_uv else basic.real(s)


def _eig(tensor: TensorLike, compute_v: bool, name: str | None) -> Any:
    x = convert_to_tensor(tensor)
    dtype = dtypes.complex128 if x.dtype.real_dtype is dtypes.float64 else dtypes.complex64
    return raw.Eig(x, Tout=dtype, compute_v=compute_v, name=name)


def eig(tensor: Any, name: str | None = None) -> Any:
    """The complex eigenvalues of each matrix, and its eigenvectors as columns."""
    return _eig(tensor, True, name)


def eigvals(tensor: Any, name: str | None = None) -> Any:
    """The complex eigenvalues of each matrix."""
    return _eig(tensor, False, name)[0]


def eigh(tensor: TensorLike, name: str | None = None) -> Any:
    """The ascending eigenvalues and the eigenvectors of self-adjoint matrices."""
    return raw.SelfAdjointEigV2(tensor, name=name)


def eigvalsh(tensor: TensorLike, name: str | None = None) -> Any:
    """The ascending eigenvalues of self-adjoint matrices."""
    return raw.SelfAdjointEigV2(tensor, compute_v=False, name=name)[0]


def eigh_tridiagonal(
    alpha: TensorLike,
    beta: TensorLike,
    eigvals_only: bool = True,
    select: str = "a",
    select_range: Any = None,
    tol: Any = None,
    name: str | None = None,
) -> Any:
    """`eigh` of the matrix with the diagonal `alpha`, and `beta` above it.

    `select` is "a" for all, "i" for a range of positions or "v" for a range of values. The results
    have full precision, which meets any `tol`.
    """
    alpha, beta = convert_to_tensor(alpha), convert_to_tensor(beta)
    if select not in ("a", "i", "v"):
        raise ValueError(f"`select` must be 'a', 'i' or 'v', but it is {select!r}.")
    values, vectors = eigh(diag(alpha) + diag(basic.conj(beta), k=-1), name)
    values = basic.real(values)
    if select != "a":
        low, high = select_range[0], select_range[1]
        if select == "i":
            chosen = array.range(low, high + 1)
        else:
            chosen = raw.Where((values > low) & (values <= high))[:, 0]
        values, vectors = gather(values, chosen), gather(vectors, chosen, axis=1)
    return values if eigvals_only else (values, vectors)


def sqrtm(input: TensorLike, name: str | None = None) -> Any:
    """The principal square root of each matrix. It needs SciPy."""
    return raw.MatrixSquareRoot(input, name=name)


def logm(input: TensorLike, name: str | None = None) -> Any:
    """The principal logarithm of each complex matrix. It needs SciPy."""
    return raw.MatrixLogarithm(input, name=name)


# Padé's approximation of this degree has double precision for matrices of norm up to 2.
_DEGREE = 9


def expm(input: TensorLike, name: str | None = None) -> Any:
    """The exponential of each matrix, by scaling and squaring."""
    x = convert_to_tensor(input)
    square_shape(x)
    size = reductions.reduce_max(
        reductions.reduce_sum(basic.abs(array.stop_gradient(x)), -2, True), -1, True
    )
    size = raw.SelectV2(elementary.is_finite(size), size, 0)
    squarings = elementary.maximum(elementary.ceil(elementary.log(size) / math.log(2)) - 1, 0)
    x /= basic.cast(2**squarings, x.dtype)
    above = below = power = identity_like(x)
    for k in range(1, _DEGREE + 1):
        power = power @ x
        term = power * (math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k))
        above, below = above + term, below - term if k % 2 else below + term

    def square(done: Any, y: Any) -> Any:
        return done + 1, raw.SelectV2(done < squarings, y @ y, y)

    start = array.zeros((), squarings.dtype), solve(below, above)
    return while_loop(
        lambda done, _: reductions.reduce_any(done < squarings), square, start, name=name
    )[1]


def lu(input: TensorLike, output_idx_type: Any = dtypes.int32, name: str | None = None) -> Any:
    """The factors `L` and `U` in one matrix, and the order of the input's rows in `L @ U`."""
    return Lu(*raw.Lu(input, output_idx_type=output_idx_type, name=name))


def _unit_lower(lower_upper: Any) -> Any:
    return set_diag(band_part(lower_upper, -1, 0), array.ones_like(diag_part(lower_upper)))


def _permutation(lower_upper: TensorLike, perm: Any) -> tuple[Any, Any]:
    """The factors as a tensor, and the matrix that puts rows in the order `perm`."""
    factors = convert_to_tensor(lower_upper, dtype_hint=dtypes.float32)
    perm = basic.cast(perm, dtypes.int32)
    square_shape(factors)[:-1].assert_is_compatible_with(perm.shape)
    return factors, basic.cast(perm[..., None] == array.range(array.shape(perm)[-1]), factors.dtype)


def lu_solve(
    lower_upper: Any, perm: Any, rhs: Any, validate_args: bool = False, name: str | None = None
) -> Any:
    """`solve`, from the results of `lu`. Shapes are always checked."""
    factors, order = _permutation(lower_upper, perm)
    halfway = triangular_solve(_unit_lower(factors), order @ rhs)
    return triangular_solve(factors, halfway, lower=False, name=name)


def lu_matrix_inverse(
    lower_upper: TensorLike, perm: Any, validate_args: bool = False, name: str | None = None
) -> Any:
    """`inv`, from the results of `lu`. Shapes are always checked."""
    factors = convert_to_tensor(lower_upper, dtype_hint=dtypes.float32)
    return lu_solve(factors, perm, identity_like(factors), validate_args, name)


def lu_reconstruct(
    lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None
) -> Any:
    """The matrices that `lu` was given. Shapes are always checked."""
    factors, order = _permutation(lower_upper, perm)
    product = _unit_lower(factors) @ band_part(factors, 0, -1)
    return basic.matmul(order, product, transpose_a=True, name=name)


def _real_matrices(a: TensorLike) -> tuple[Any, Any]:
    """The tensor, and the relative size below which rounding hides a singular value."""
    a = convert_to_tensor(a, dtype_hint=dtypes.float32 if not hasattr(a, "dtype") else None)
    if not (a.dtype.is_floating or a.dtype.is_complex):
        raise TypeError(f"`a` must hold floats, but it is {a.dtype.name}. Convert it with tf.cast.")
    a.shape.with_rank_at_least(2)
    longest = basic.cast(reductions.reduce_max(array.shape(a)[-2:]), a.dtype.real_dtype)
    return a, longest * float(np.finfo(a.dtype.numpy).eps)


def matrix_rank(
    a: Any, tol: Any = None, validate_args: bool = False, name: str | None = None
) -> Any:
    """How many singular values of each matrix are above `tol`. Shapes are always checked."""
    a, noise = _real_matrices(a)
    values = svd(a, compute_uv=False)
    tol = noise * reductions.reduce_max(values, -1, keepdims=True) if tol is None else tol
    return reductions.reduce_sum(basic.cast(values > tol, dtypes.int32), -1, name=name)


def pinv(a: Any, rcond: Any = None, validate_args: bool = False, name: str | None = None) -> Any:
    """The pseudo-inverse, where singular values up to `rcond` times the largest count as 0."""
    a, noise = _real_matrices(a)
    s, u, v = svd(a)
    cutoff = reductions.reduce_max(s, -1) * (10 * noise if rcond is None else rcond)
    kept = raw.SelectV2(s > cutoff[..., None], s, math.inf)
    return array.identity(times_adjoint(v * basic.cast(1 / kept, a.dtype)[..., None, :], u), name)
