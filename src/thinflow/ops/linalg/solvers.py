"""Ops that solve linear systems, and inverses and determinants."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.algorithms import factorisations
from thinflow.compiler.algorithms.blocked import diagonal_of, turned
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import COMPLEX
from thinflow.core.graph import Application
from thinflow.core.registry import raw
from thinflow.core.shapes import TensorShape, broadcast_shapes, merge_dims
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape, InferredShapes
from thinflow.ops.common import axes as free
from thinflow.ops.common.broadcasting import unbroadcast
from thinflow.ops.common.elementwise import conj
from thinflow.ops.common.scientific import scipy
from thinflow.ops.functions import array
from thinflow.ops.linalg import band_loops
from thinflow.ops.linalg.matmul import adjoint as flipped
from thinflow.ops.linalg.matrices import (
    adjoint_times,
    identity_like,
    matrix_op,
    matrix_transpose,
    square_shape,
    times_adjoint,
)

_SYSTEM = "matrix: T, rhs: T", "output: T"
NATIVE_BLOCK = 32
"""The NumPy kernels halve real matrices down to this order, and then call a native loop."""
_TRIANGLE = "lower: bool = True, adjoint: bool = False"


def _solved(matrix: Array, rhs: Array) -> Array:
    try:
        return np.linalg.solve(matrix, rhs)
    except np.linalg.LinAlgError:
        raise ValueError("Input matrix is not invertible.") from None


def check_invertible(triangular: Value, message: str = "Input matrix is not invertible.") -> None:
    prim.check(prim.ne(diagonal_of(triangular), 0), message)


@prim.in_float32
def _lower_solve(matrix: Value, rhs: Value | None, adjoint: bool) -> Value:
    """With no right-hand side it is the inverse."""
    factors, order, _ = factorisations.lu(turned(matrix) if adjoint else matrix)
    check_invertible(factors)
    *batch, n = order.shape
    if rhs is None:
        rhs = prim.convert(prim.eq(prim.expand_dims(order, -1), prim.iota([n], 0)), matrix.dtype)
    else:
        count = math.prod(batch)
        starts = prim.reshape(prim.iota([count], 0, dtypes.int64) * n, [*batch, 1])
        rows = prim.reshape(rhs, [count * n, rhs.shape[-1]])
        rhs = prim.take(rows, starts + prim.convert(order, dtypes.int64))
    halfway = factorisations.solve_triangular(factors, rhs, lower=True, unit=True)
    return factorisations.solve_triangular(factors, halfway, lower=False)


@prim.in_float32
def _least_squares(matrix: Value, rhs: Value, ridge: Value) -> Value:
    """Solves the normal equations of the shorter side."""

    def solve(gram: Value, side: Value) -> Value:
        on_diagonal = prim.eq(prim.iota(gram.shape[-2:], 0), prim.iota(gram.shape[-2:], 1))
        gram = prim.select(on_diagonal, gram + prim.convert(ridge, gram.dtype), gram)
        return _lower_solve(gram, side, False)

    other = turned(matrix)
    if matrix.shape[-2] >= matrix.shape[-1]:
        return solve(prim.matmul(other, matrix), prim.matmul(other, rhs))
    return prim.matmul(other, solve(prim.matmul(matrix, other), rhs))


def _sign_and_logarithm(matrix: Value) -> tuple[Value, Value]:
    """Those of the determinant. They are float64, since it is found from them."""
    factors, _, sign = factorisations.lu(prim.widen(matrix))
    pivots = prim.convert(diagonal_of(factors), dtypes.float64)
    signs = prim.select(pivots > 0, 1, prim.select(pivots < 0, -1, pivots))
    sign = prim.convert(sign, dtypes.float64) * prim.reduce("prod", signs, [-1]) + 0
    return sign, prim.reduce("sum", prim.log(prim.abs(pivots)), [-1])


def _system_shape(matrix: TensorShape, rhs: Tensor, broadcasts: bool = False) -> TensorShape:
    right = rhs.shape.with_rank_at_least(2)
    merge_dims(matrix[-2], right[-2])
    batches = matrix[:-2], right[:-2]
    batch = broadcast_shapes(*batches) if broadcasts else batches[0].merge_with(batches[1])
    return batch + [matrix[-1], right[-1]]


def _by_matrix(node: Application, by_rhs: Tensor) -> Tensor:
    pair = (node.output, by_rhs) if node.adjoint else (by_rhs, node.output)
    return -times_adjoint(*pair)


@matrix_op("MatrixInverse", "input: T", "output: T", "adjoint: bool = False")
class MatrixInverse:
    free_axes = free.leading(but=2)

    def shape(input: Tensor) -> InferredShape:
        return square_shape(input)

    def kernel(input: Array, *, adjoint: bool) -> Array:
        identity = np.broadcast_to(np.eye(input.shape[-1], dtype=input.dtype), input.shape)
        return _solved(flipped(input) if adjoint else input, identity)

    def lower(input: Value, *, adjoint: bool) -> Value:
        return _lower_solve(input, None, adjoint)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        y = node.output
        if node.adjoint:
            return -(times_adjoint(y, upstream) @ y)
        return -adjoint_times(y, times_adjoint(upstream, y))


def _inverse_or_factors(matrix: Tensor, singular: Tensor) -> tuple[Tensor, ...]:
    """The adjoint of each inverse, and the singular values and vectors of each `singular` matrix.

    Each is computed for a trivial matrix where it is not wanted, which is quick and cannot fail.
    """
    singular = singular[..., None, None]
    regular = raw.SelectV2(singular, identity_like(matrix), matrix)
    factors = raw.Svd(raw.StopGradient(raw.SelectV2(singular, matrix, 0)))
    return raw.SelectV2(singular, 0, raw.MatrixInverse(regular, adjoint=True)), *factors


@matrix_op("MatrixDeterminant", "input: T", "output: T")
class MatrixDeterminant:
    free_axes = free.leading(but=2)

    def shape(input: Tensor) -> InferredShape:
        return square_shape(input)[:-2]

    def kernel(input: Array) -> Array:
        return np.linalg.det(input)

    def lower(input: Value) -> Value:
        sign, logarithm = _sign_and_logarithm(input)
        return prim.convert(sign * prim.exp(logarithm), input.dtype)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        singular = raw.Equal(node.output, 0)
        inverse, s, u, v = _inverse_or_factors(node.input, singular)
        # A singular matrix has no inverse, but it has cofactors.
        others = raw.Cumprod(s, -1, exclusive=True)
        others *= raw.Cumprod(s, -1, exclusive=True, reverse=True)
        sign = conj(raw.MatrixDeterminant(u)) * raw.MatrixDeterminant(v)
        cofactors = times_adjoint(u * others[..., None, :], v)
        cofactors *= raw.SelectV2(singular, sign, 0)[..., None, None]
        return upstream[..., None, None] * (
            conj(node.output)[..., None, None] * inverse + cofactors
        )


@matrix_op("LogMatrixDeterminant", "input: T", "sign: T, log_abs_determinant: T")
class LogMatrixDeterminant:
    free_axes = free.leading(but=2)

    def shape(input: Tensor) -> InferredShapes:
        return [square_shape(input)[:-2]] * 2

    def kernel(input: Array) -> list[Array]:
        return [np.asarray(part, input.dtype) for part in np.linalg.slogdet(input)]

    def lower(input: Value) -> list[Value]:
        return [prim.convert(part, input.dtype) for part in _sign_and_logarithm(input)]

    def gradient(node: Application, by_sign: Tensor, upstream: Tensor) -> Gradients:
        if upstream is None:
            return None
        inverse, s, u, v = _inverse_or_factors(node.input, raw.Equal(node.sign, 0))
        # As in TensorFlow, a singular matrix gets its pseudo-inverse.
        sizes = raw.Real(s, Tout=s.dtype.real_dtype) if s.dtype.is_complex else s
        count = raw.Cast(array.shape(s)[-1], DstT=sizes.dtype)
        kept = sizes > sizes[..., :1] * count * 10 * float(sizes.dtype.info.eps)
        pseudo = times_adjoint(raw.DivNoNan(u, raw.SelectV2(kept, s, 0)[..., None, :]), v)
        return upstream[..., None, None] * (inverse + pseudo)


@matrix_op("MatrixSolve", *_SYSTEM, "adjoint: bool = False")
class MatrixSolve:
    free_axes = free.leading(but=2)

    def shape(matrix: Tensor, rhs: Tensor) -> InferredShape:
        return _system_shape(square_shape(matrix), rhs)

    def kernel(matrix: Array, rhs: Array, *, adjoint: bool) -> Array:
        return _solved(flipped(matrix) if adjoint else matrix, rhs)

    def lower(matrix: Value, rhs: Value, *, adjoint: bool) -> Value:
        return _lower_solve(matrix, rhs, adjoint)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        by_rhs = raw.MatrixSolve(node.matrix, upstream, adjoint=not node.adjoint)
        return _by_matrix(node, by_rhs), by_rhs


def substitute(matrix: Array, rhs: Array, lower: bool = True) -> None:
    """Solves a triangular system in place of `rhs`. Halving leaves most of the work to BLAS."""
    size = matrix.shape[-1]
    if size <= 1:
        rhs /= matrix if matrix.size else 1
    elif size <= NATIVE_BLOCK and rhs.dtype.kind == "f" and rhs.size:
        block, solved = np.broadcast_to(matrix, (*rhs.shape[:-1], size)), np.array(rhs, order="C")
        factorisations.substitute_arrays(block, solved, size, rhs.shape[-1], lower)
        rhs[...] = solved
    else:
        first, second = (slice(size // 2), slice(size // 2, size))[:: 1 if lower else -1]
        substitute(matrix[..., first, first], rhs[..., first, :], lower)
        rhs[..., second, :] -= matrix[..., second, first] @ rhs[..., first, :]
        substitute(matrix[..., second, second], rhs[..., second, :], lower)


def _solve_triangular(matrix: Array, rhs: Array, lower: bool, adjoint: bool) -> Array:
    if rhs.size and not matrix.diagonal(0, -2, -1).all():
        raise ValueError("Input matrix is not invertible.")
    batch = np.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2])
    result = np.array(np.broadcast_to(rhs, batch + rhs.shape[-2:]), order="C")
    substitute(flipped(matrix) if adjoint else matrix, result, lower != adjoint)
    return result


@matrix_op("MatrixTriangularSolve", *_SYSTEM, _TRIANGLE)
class MatrixTriangularSolve:
    free_axes = free.leading(but=2)

    def shape(matrix: Tensor, rhs: Tensor) -> InferredShape:
        return _system_shape(square_shape(matrix), rhs, broadcasts=True)

    def kernel(matrix: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
        return _solve_triangular(matrix, rhs, lower, adjoint)

    def lower(matrix: Value, rhs: Value, *, lower: bool, adjoint: bool) -> Value:
        if rhs.size != 0:
            check_invertible(matrix)
        batch = prim.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2])
        matrix, rhs = (prim.broadcast(x, batch + x.shape[-2:]) for x in (matrix, rhs))
        return factorisations.solve_triangular(matrix, rhs, lower, adjoint=adjoint)

    def gradient(node: Any, upstream: Any) -> Gradients:
        by_rhs = node.op_def(node.matrix, upstream, lower=node.lower, adjoint=not node.adjoint)
        band = raw.MatrixBandPart(_by_matrix(node, by_rhs), *((-1, 0) if node.lower else (0, -1)))
        return _unbroadcast(node, band, by_rhs)


def _unbroadcast(node: Application, *gradients: Tensor) -> list[Any]:
    pairs = zip(gradients, node.inputs, strict=True)
    return [unbroadcast(gradient, like, *node.inputs, core=2) for gradient, like in pairs]


@matrix_op("BandedTriangularSolve", *_SYSTEM, _TRIANGLE)
class BandedTriangularSolve:
    """The bands are rows, highest first, and are padded at the start below and at the end above."""

    def shape(matrix: Tensor, rhs: Tensor) -> InferredShape:
        shape = matrix.shape.with_rank_at_least(2)
        if None not in (shape[-2], shape[-1]) and not 0 < shape[-2] <= shape[-1]:
            raise ValueError(f"There must be from one band to one for each row, but got {shape}")
        return _system_shape(shape[:-2] + [shape[-1]] * 2, rhs, broadcasts=True)

    def kernel(matrix: Any, rhs: Any, *, lower: bool, adjoint: bool) -> Any:
        if rhs.dtype.kind == "f":
            return band_loops.substituted(matrix, rhs, lower, adjoint)
        count, size = matrix.shape[-2:]
        dense = np.zeros((*matrix.shape[:-2], size, size), matrix.dtype)
        for distance in range(count):
            near, far = np.arange(size - distance), np.arange(distance, size)
            if lower:
                dense[..., far, near] = matrix[..., distance, far]
            else:
                dense[..., near, far] = matrix[..., count - 1 - distance, near]
        return _solve_triangular(dense, rhs, lower, adjoint)

    def gradient(node: Any, upstream: Any) -> Gradients:
        by_rhs = node.op_def(node.matrix, upstream, lower=node.lower, adjoint=not node.adjoint)
        reach = array.shape(node.matrix)[-2] - 1
        k = [-reach, 0] if node.lower else [0, reach]
        bands = raw.MatrixDiagPartV3(_by_matrix(node, by_rhs), k, 0, align="LEFT_RIGHT")
        sizes = array.concat([array.shape(by_rhs)[:-2], array.shape(node.matrix)[-2:]], 0)
        return _unbroadcast(node, raw.Reshape(bands, sizes), by_rhs)


@matrix_op(
    "MatrixSolveLs", "matrix: T, rhs: T, l2_regularizer: float64", "output: T", "fast: bool = True"
)
class MatrixSolveLs:
    def shape(matrix: Tensor, rhs: Tensor, l2_regularizer: Tensor) -> InferredShape:
        l2_regularizer.shape.assert_has_rank(0)
        return _system_shape(matrix.shape.with_rank_at_least(2), rhs)

    def kernel(matrix: Array, rhs: Array, l2_regularizer: Array, *, fast: bool) -> Array:
        if not fast:
            return np.linalg.pinv(matrix, rtol=None) @ rhs  # type: ignore[call-overload]
        rows, columns = matrix.shape[-2:]
        ridge = float(l2_regularizer) * np.eye(min(rows, columns), dtype=matrix.dtype)
        if rows >= columns:
            return _solved(flipped(matrix) @ matrix + ridge, flipped(matrix) @ rhs)
        return flipped(matrix) @ _solved(matrix @ flipped(matrix) + ridge, rhs)

    def lower(matrix: Value, rhs: Value, l2_regularizer: Value, *, fast: bool) -> Value:
        if not fast:
            raise prim.NotLowerable("the pseudo-inverse is left to LAPACK")
        return _least_squares(matrix, rhs, l2_regularizer)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        if not node.fast:
            raise ValueError("MatrixSolveLs has a gradient only with fast=True.")
        a, b, x = node.matrix, node.rhs, node.output
        ridge = raw.Cast(node.l2_regularizer, DstT=a.dtype)

        def solve(gram: Any, rhs: Any) -> Any:
            return raw.MatrixSolve(gram + ridge * identity_like(gram), rhs)

        rows, columns = a.shape[-2], a.shape[-1]
        if None in (rows, columns):
            raise ValueError(f"The gradient of MatrixSolveLs needs known sizes, not {a.shape}.")
        if rows >= columns:
            z = solve(adjoint_times(a, a), upstream)
            return times_adjoint(b - a @ x, z) - times_adjoint(a @ z, x), a @ z, None
        gram = times_adjoint(a, a)
        by_rhs = solve(gram, a @ upstream)
        rest = upstream - adjoint_times(a, by_rhs)
        return times_adjoint(solve(gram, b), rest) - times_adjoint(by_rhs, x), by_rhs, None


def _shifted(x: Tensor, by: int) -> Tensor:
    """Row `i` is row `i + by` of `x`, which is one above or below, or zeros past the end."""
    zeros = array.zeros_like(x[..., :1, :])
    return array.concat([x[..., 1:, :], zeros] if by > 0 else [zeros, x[..., :-1, :]], -2)


def _by_diagonals(left: Tensor, right: Tensor) -> list[Any]:
    """The three middle diagonals of `left` times the adjoint of `right`, each as a row."""
    moved = _shifted(right, 1), right, _shifted(right, -1)
    return [raw.Sum(left * conj(each), -1)[..., None, :] for each in moved]


def _adjoint_diagonals(above: Tensor, main: Tensor, below: Tensor) -> list[Any]:
    """The diagonals of the adjoint, all as columns."""
    return [conj(_shifted(below, 1)), conj(main), conj(_shifted(above, -1))]


@matrix_op("TridiagonalMatMul", "superdiag: T, maindiag: T, subdiag: T, rhs: T", "output: T")
class TridiagonalMatMul:
    def shape(superdiag: Tensor, maindiag: Tensor, subdiag: Tensor, rhs: Tensor) -> InferredShape:
        shape = rhs.shape.with_rank_at_least(2)
        for diagonal in (superdiag, maindiag, subdiag):
            diagonal.shape.assert_is_compatible_with(shape[:-2] + [1, shape[-2]])
        return shape

    def kernel(superdiag: Array, maindiag: Array, subdiag: Array, rhs: Array) -> Array:
        result = maindiag.mT * rhs
        result[..., :-1, :] += superdiag.mT[..., :-1, :] * rhs[..., 1:, :]
        result[..., 1:, :] += subdiag.mT[..., 1:, :] * rhs[..., :-1, :]
        return result

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        columns = _adjoint_diagonals(*map(matrix_transpose, node.inputs[:3]))
        by_rhs = raw.TridiagonalMatMul(*map(matrix_transpose, columns), upstream)
        return *_by_diagonals(upstream, node.rhs), by_rhs


@matrix_op(
    "TridiagonalSolve",
    "diagonals: T, rhs: T",
    "output: T",
    "partial_pivoting: bool = True, perturb_singular: bool = False",
)
class TridiagonalSolve:
    def shape(diagonals: Tensor, rhs: Tensor) -> InferredShape:
        shape = rhs.shape.with_rank_at_least(2)
        diagonals.shape.assert_is_compatible_with(shape[:-2] + [3, shape[-2]])
        return shape

    def kernel(
        diagonals: Array, rhs: Array, *, partial_pivoting: bool, perturb_singular: bool
    ) -> Array:
        if perturb_singular and not partial_pivoting:
            raise ValueError("perturb_singular needs partial_pivoting")
        if not rhs.size:
            return rhs
        if rhs.dtype.kind == "f" and not perturb_singular:
            return band_loops.solved(diagonals, rhs, partial_pivoting)
        # Rows go first, so that each step of the elimination serves the whole batch.
        above, main, below = np.moveaxis(diagonals[..., None], (-3, -2), (0, 1))
        rows = np.stack([below, main, above, np.zeros_like(main)], 1)
        rows[-1, 2] = 0
        x = np.concatenate(
            [np.moveaxis(rhs, -2, 0), np.zeros((2, *rhs[..., 0, :].shape), rhs.dtype)]
        )
        for i in range(len(rows) - 1):
            pair = [(rows[i, 1:].copy(), x[i].copy()), (rows[i + 1, :3], x[i + 1])]
            swap = partial_pivoting & (np.abs(pair[1][0][0]) > np.abs(pair[0][0][0]))
            pivot, other = (
                [np.where(swap, b, a) for a, b in zip(*order, strict=True)]
                for order in (pair, pair[::-1])
            )
            factor = np.where(other[0][0] == 0, 0, other[0][0] / pivot[0][0])
            rows[i, 1:], x[i] = pivot
            rows[i + 1, :3], x[i + 1] = other[0] - factor * pivot[0], other[1] - factor * pivot[1]
        pivots = rows[:, 1]
        if perturb_singular:
            floor = np.finfo(rhs.dtype).eps * np.abs(rows).max((0, 1))
            pivots = np.where(np.abs(pivots) < floor, floor, pivots)
        for i in reversed(range(len(rows))):
            x[i] = (x[i] - rows[i, 2] * x[i + 1] - rows[i, 3] * x[i + 2]) / pivots[i]
        return np.moveaxis(np.where((pivots == 0).any(0), np.nan, x[:-2]), 0, -2)

    def lower(
        diagonals: Value, rhs: Value, *, partial_pivoting: bool, perturb_singular: bool
    ) -> Value:
        if perturb_singular and not partial_pivoting:
            raise ValueError("perturb_singular needs partial_pivoting")
        if rhs.size == 0:
            return rhs
        floor = float(np.finfo(prim.widen(rhs).dtype.numpy).eps) * perturb_singular
        return factorisations.solve_tridiagonal(diagonals, rhs, partial_pivoting, floor)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        columns = _adjoint_diagonals(*(node.diagonals[..., row, :, None] for row in range(3)))
        flags = {key: node.attrs[key] for key in ("partial_pivoting", "perturb_singular")}
        by_rhs = raw.TridiagonalSolve(
            matrix_transpose(array.concat(columns, -1)), upstream, **flags
        )
        return -array.concat(_by_diagonals(by_rhs, node.output), -2), by_rhs


def _each_matrix(function: str, matrices: np.ndarray) -> np.ndarray:
    """A function of `scipy.linalg`. Where a real matrix has a complex result, it is NaN."""
    result = np.empty_like(matrices)
    for index in np.ndindex(matrices.shape[:-2] if matrices.size else (0,)):
        found = getattr(scipy("linalg"), function)(
            matrices[index].astype(np.result_type(matrices, "d"))
        )
        found = found if result.dtype.kind == "c" else np.real_if_close(found, 1e-6)
        result[index] = found if np.can_cast(found.dtype, result.dtype, "same_kind") else np.nan
    return result


@matrix_op("MatrixLogarithm", "input: T", "output: T", T=COMPLEX)
class MatrixLogarithm:
    shape = MatrixInverse.shape

    def kernel(input: Array) -> Array:
        return _each_matrix("logm", input)


@matrix_op("MatrixSquareRoot", "input: T", "output: T")
class MatrixSquareRoot:
    shape = MatrixInverse.shape

    def kernel(input: Array) -> Array:
        return _each_matrix("sqrtm", input)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        """Solves `S* X + X S* = upstream` as one linear system in the elements of X."""
        root, sizes = conj(node.output), array.shape(node.output)
        identity = identity_like(root)
        system = raw.Einsum([root, identity], equation="...ki,...jl->...ijkl")
        system += raw.Einsum([identity, root], equation="...ik,...jl->...ijkl")
        column = array.concat([sizes[:-2], [sizes[-1] * sizes[-1]]], 0)
        system = raw.Reshape(system, array.concat([column, column[-1:]], 0))
        return raw.Reshape(raw.MatrixSolve(system, raw.Reshape(upstream, column)[..., None]), sizes)
