"""Matrix decompositions: Cholesky, LU, QR, eigenvalues and singular values."""

from __future__ import annotations

from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.algorithms import factorisations, orthogonal
from thinflow.compiler.ir import Value
from thinflow.core.dtypes import COMPLEX, FLOATS, INDICES, DType
from thinflow.core.graph import Application
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape, InferredShapes
from thinflow.ops.common import axes as free
from thinflow.ops.functions import array
from thinflow.ops.functions.arithmetic import cast, conj, real
from thinflow.ops.linalg.matmul import adjoint as flipped
from thinflow.ops.linalg.matrices import (
    adjoint,
    adjoint_times,
    lower_part,
    matrix_op,
    square_shape,
    times_adjoint,
    with_half_diagonal,
)
from thinflow.ops.linalg.solvers import NATIVE_BLOCK, check_invertible, substitute


def _or_zeros(upstream: Any, like: Any) -> Any:
    return array.zeros_like(like) if upstream is None else upstream


def _cholesky_or_nan(matrices: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.tril(np.full_like(matrices, np.nan))
        return np.stack([_cholesky_or_nan(each) for each in matrices])


@matrix_op("Cholesky", "input: T", "output: T")
class Cholesky:
    free_axes = free.leading(but=2)

    def shape(input: Tensor) -> InferredShape:
        return square_shape(input)

    def kernel(input: Array) -> Array:
        return _cholesky_or_nan(input)

    def lower(input: Value) -> Value:
        return factorisations.cholesky(input)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        factor = node.output
        if not factor.dtype.is_complex:
            return raw.CholeskyGrad(factor, upstream)
        middle = lower_part(with_half_diagonal(adjoint_times(factor, upstream)))
        # Two solves take half the work of an inverse and two products with it.
        halfway = raw.MatrixTriangularSolve(factor, middle, adjoint=True)
        result = raw.MatrixTriangularSolve(factor, adjoint(halfway), adjoint=True)
        return 0.5 * (result + adjoint(result))


@matrix_op("CholeskyGrad", "l: T, grad: T", "output: T", T=FLOATS)
class CholeskyGrad:
    free_axes = free.leading(but=2)

    def shape(l: Tensor, grad: Tensor) -> InferredShape:  # noqa: E741
        return square_shape(l).merge_with(grad.shape)

    def kernel(factor: Array, upstream: Array) -> Array:
        upper = np.tril(factor).mT
        inner = np.tril(upper @ np.tril(upstream))
        result = (inner + np.tril(inner, -1).mT) / 4
        for _ in range(2):
            result = np.array(result.mT, order="C")
            substitute(upper, result, lower=False)
        return result + result.mT

    def lower(factor: Value, upstream: Value) -> Value:
        return factorisations.cholesky_gradient(factor, upstream)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        """The op is linear in `grad`, and its transpose is the change of the factor."""
        factor = lower_part(node.inputs[0])
        halfway = raw.MatrixTriangularSolve(factor, 0.5 * (upstream + adjoint(upstream)))
        inner = raw.MatrixTriangularSolve(factor, adjoint(halfway))
        change = factor @ lower_part(with_half_diagonal(inner))
        return -2 * lower_part(node.output @ change), change


def _eliminate(panels: Array, orders: Array) -> None:
    factorisations.eliminate_panels(panels, orders, *panels.shape[-2:])
    if not panels.diagonal(0, -2, -1).all():
        raise ValueError("Input is not invertible.")


def _factor(work: np.ndarray, order: np.ndarray, start: int, stop: int) -> None:
    """Eliminates the columns `start:stop` of a stack of matrices, in place and by halves."""
    if work.dtype.kind == "f" and stop - start <= NATIVE_BLOCK:
        panel = work[:, start:, start:stop].copy()
        moves = np.empty(panel.shape[:2], np.int64)
        _eliminate(panel, moves)
        each, rows = np.nonzero(moves != np.arange(panel.shape[1]))
        for table in (work, order):
            table[each, start + rows] = table[each, start + moves[each, rows]]
        work[:, start:, start:stop] = panel
        return
    if stop - start > 1:
        middle = (start + stop) // 2
        left, right = slice(start, middle), slice(middle, stop)
        _factor(work, order, start, middle)
        unit = np.tril(work[:, left, left], -1) + np.eye(middle - start, dtype=work.dtype)
        substitute(unit, work[:, left, right])
        work[:, middle:, right] -= work[:, middle:, left] @ work[:, left, right]
        _factor(work, order, middle, stop)
        return
    each, pivots = np.arange(len(work)), start + np.abs(work[:, start:, start]).argmax(1)
    for table in (work, order):
        table[each, start], table[each, pivots] = table[each, pivots], table[each, start]
    if not work[:, start, start].all():
        raise ValueError("Input is not invertible.")
    work[:, stop:, start] /= work[:, start:stop, start]


@matrix_op(
    "Lu",
    "input: T",
    "lu: T, p: output_idx_type",
    "output_idx_type: type = int32",
    output_idx_type=INDICES,
)
class Lu:
    free_axes = free.leading(but=2)

    def shape(input: Tensor) -> InferredShapes:
        return square_shape(input), square_shape(input)[:-1]

    def kernel(input: Array, *, output_idx_type: DType) -> tuple[Array, Array]:
        size, work = input.shape[-1], input.copy()
        if work.dtype.kind == "f" and 0 < size <= NATIVE_BLOCK:
            order = np.empty(input.shape[:-1], output_idx_type.numpy)
            _eliminate(work, order)
            return work, order
        order = np.tile(np.arange(size, dtype=output_idx_type.numpy), (*input.shape[:-2], 1))
        if input.size:
            _factor(work.reshape(-1, size, size), order.reshape(-1, size), 0, size)
        return work, order

    def lower(input: Value, *, output_idx_type: DType) -> list[Value]:
        factors, order, _ = factorisations.lu(input)
        check_invertible(factors, "Input is not invertible.")
        return [factors, prim.convert(order, output_idx_type)]


def _sizes(input: Tensor) -> Any:
    """The batch shape, the rows, the columns, and the smaller of those two."""
    shape = input.shape.with_rank_at_least(2)
    rows, columns = shape[-2], shape[-1]
    return shape[:-2], rows, columns, None if None in (rows, columns) else min(rows, columns)


def _known_sizes(node: Any) -> tuple[int, int]:
    _, rows, columns, least = _sizes(node.input)
    if least is None:
        raise NotImplementedError(
            f"The gradient of {node.type} needs the sizes of the matrices, but their shape is "
            f"{node.input.shape}. Give them with tf.ensure_shape."
        )
    return rows, columns


def _tall_qr_gradient(q: Any, r: Any, by_q: Any, by_r: Any) -> Any:
    mixed = lower_part(with_half_diagonal(times_adjoint(r, by_r) - adjoint_times(by_q, q)))
    total = by_q + q @ (mixed + adjoint(mixed))
    return adjoint(raw.MatrixTriangularSolve(r, adjoint(total), lower=False))


@matrix_op("Qr", "input: T", "q: T, r: T", "full_matrices: bool = False")
class Qr:
    free_axes = free.leading(but=2)

    def shape(input: Tensor, *, full_matrices: bool) -> InferredShapes:
        batch, rows, columns, least = _sizes(input)
        inner = rows if full_matrices else least
        return batch + [rows, inner], batch + [inner, columns]

    def kernel(input: Array, *, full_matrices: bool) -> Any:
        return np.linalg.qr(input, "complete" if full_matrices else "reduced")

    def lower(input: Value, *, full_matrices: bool) -> list[Value]:
        return orthogonal.qr(input, full_matrices)

    def gradient(node: Application, by_q: Tensor, by_r: Tensor) -> Gradients:
        (rows, columns), (q, r) = _known_sizes(node), node.outputs
        by_q, by_r = _or_zeros(by_q, q), _or_zeros(by_r, r)
        if rows > columns and node.full_matrices:
            raise NotImplementedError(
                "Qr of a tall matrix has no gradient with full_matrices=True."
            )
        if rows >= columns:
            return _tall_qr_gradient(q, r, by_q, by_r)
        by_q += times_adjoint(node.input[..., rows:], by_r[..., rows:])
        square = _tall_qr_gradient(q, r[..., :rows], by_q, by_r[..., :rows])
        return array.concat([square, q @ by_r[..., rows:]], -1)


def _inverse(x: Any) -> Any:
    """`1 / x`, but 0 at 0, so that equal values give a finite gradient."""
    return conj(x) / (x * conj(x) + 1e-20)


def _inverse_gaps(values: Any) -> Any:
    """`1 / (values[j] - values[i])` at (i, j), and zeros on the diagonal."""
    gaps = values[..., None, :] - values[..., None]
    return raw.MatrixSetDiag(_inverse(gaps), array.zeros_like(values))


def _finite(decompose: Any, input: np.ndarray) -> list[np.ndarray]:
    """LAPACK may never return from a matrix that is not finite, so its results are NaN at once."""
    sound = np.isfinite(input).all((-2, -1), keepdims=True)
    results = list(decompose(input if sound.all() else np.where(sound, input, 0)))
    for result in results:
        result[~sound[..., 0, 0]] = np.nan
    return results


def _unused(like: np.ndarray) -> np.ndarray:
    return np.empty(0, like.dtype)


def _is_native(matrices: Array, full: bool = False) -> bool:
    """Whether compiled code has its own method, which the kernel shares for the vectors' signs."""
    rows, columns = matrices.shape[-2:]
    return matrices.dtype.kind == "f" and orthogonal.serves(rows, columns, full)


@matrix_op("SelfAdjointEigV2", "input: T", "e: T, v: T", "compute_v: bool = True")
class SelfAdjointEigV2:
    free_axes = free.leading(but=2)

    def shape(input: Tensor, *, compute_v: bool) -> InferredShapes:
        shape = square_shape(input)
        return shape[:-1], shape if compute_v else [0]

    def kernel(input: Any, *, compute_v: bool) -> Any:
        if compute_v and _is_native(input):
            return orthogonal.eigh_of_arrays(input)
        decompose = np.linalg.eigh if compute_v else lambda x: [np.linalg.eigvalsh(x)]
        values, *vectors = _finite(decompose, np.tril(input))
        return values.astype(input.dtype), vectors[0] if compute_v else _unused(input)

    def lower(input: Value, *, compute_v: bool) -> list[Value]:
        return orthogonal.eigh(input, compute_v)

    def gradient(node: Application, by_e: Tensor, by_v: Tensor) -> Gradients:
        e, v = node.outputs if node.compute_v else raw.SelfAdjointEigV2(node.input)
        middle = raw.MatrixDiag(_or_zeros(by_e, e))
        if node.compute_v and by_v is not None:
            middle += _inverse_gaps(e) * adjoint_times(v, by_v)
        result = v @ times_adjoint(middle, v)
        # Only the lower triangle was read.
        return with_half_diagonal(lower_part(result + adjoint(result)))


@matrix_op("Eig", "input: T", "e: Tout, v: Tout", "compute_v: bool = True", Tout=COMPLEX)
class Eig:
    shape = SelfAdjointEigV2.shape

    def kernel(input: Any, *, compute_v: bool, Tout: Any) -> Any:
        def decompose(matrices: Array) -> list[Array]:
            found = np.linalg.eig(matrices) if compute_v else [np.linalg.eigvals(matrices)]
            return [each.astype(Tout.numpy, copy=False) for each in found]

        values, *vectors = _finite(decompose, input)
        # TensorFlow documents this order, though it keeps to it only for complex matrices.
        order = np.abs(values).argsort(stable=True)
        vectors = [np.take_along_axis(each, order[..., None, :], -1) for each in vectors]
        return np.take_along_axis(values, order, -1), vectors[0] if compute_v else _unused(values)

    def gradient(node: Application, by_e: Tensor, by_v: Tensor) -> Gradients:
        e, v = node.outputs if node.compute_v else raw.Eig(node.input, Tout=node.Tout)
        middle = raw.MatrixDiag(_or_zeros(by_e, e))
        if node.compute_v and by_v is not None:
            inner = adjoint_times(v, by_v)
            stretch = cast(real(raw.MatrixDiagPart(inner)), v.dtype)[..., None, :]
            middle += conj(_inverse_gaps(e)) * (inner - adjoint_times(v, v) * stretch)
        return cast(raw.MatrixSolve(v, times_adjoint(middle, v), adjoint=True), node.input.dtype)


def _by_vectors(s: Any, own: Any, other: Any, upstream: Any) -> Any:
    """What one side's singular vectors add to the gradient, with that side on the left."""
    count = s.shape[-1]
    (own, spare), other = (own[..., :count], own[..., count:]), other[..., :count]
    upstream, by_spare = upstream[..., :count], upstream[..., count:]
    inner, row = adjoint_times(own, upstream), s[..., None, :]
    skew = inner - adjoint(inner)
    middle = _inverse_gaps(s * s) * skew * row
    if s.dtype.is_complex:
        middle += raw.MatrixDiag(0.25 * raw.MatrixDiagPart(skew) * _inverse(s))
    result = own @ middle
    if own.shape[-2] != count:
        outside = upstream - own @ inner - spare @ adjoint_times(by_spare, own)
        result += outside * _inverse(row)
    return times_adjoint(result, other)


@matrix_op(
    "Svd", "input: T", "s: T, u: T, v: T", "compute_uv: bool = True, full_matrices: bool = False"
)
class Svd:
    free_axes = free.leading(but=2)

    def shape(input: Tensor, *, compute_uv: bool, full_matrices: bool) -> InferredShapes:
        batch, rows, columns, least = _sizes(input)
        sides = [batch + [size, size if full_matrices else least] for size in (rows, columns)]
        return batch + [least], *(sides if compute_uv else ([0], [0]))

    def kernel(input: Any, *, compute_uv: bool, full_matrices: bool) -> Any:
        if not compute_uv:
            (s,) = _finite(lambda x: [np.linalg.svd(x, compute_uv=False)], input)
            return s.astype(input.dtype), _unused(input), _unused(input)
        if _is_native(input, full_matrices):
            return orthogonal.svd_of_arrays(input, full_matrices)
        u, s, v = _finite(lambda x: np.linalg.svd(x, full_matrices), input)
        return s.astype(input.dtype), u, flipped(v)

    def lower(input: Value, *, compute_uv: bool, full_matrices: bool) -> list[Value]:
        return orthogonal.svd(input, compute_uv, full_matrices)

    def gradient(node: Application, by_s: Tensor, by_u: Tensor, by_v: Tensor) -> Gradients:
        if not node.compute_uv:
            s, u, v = raw.Svd(node.input)
            return times_adjoint(u * _or_zeros(by_s, s)[..., None, :], v)
        (rows, columns), (s, u, v) = _known_sizes(node), node.outputs
        if node.full_matrices and abs(rows - columns) > 1:
            raise NotImplementedError(
                "With full_matrices=True, Svd has a gradient only for matrices whose sizes differ "
                "by at most 1."
            )
        least = min(rows, columns)
        result = times_adjoint(u[..., :least] * _or_zeros(by_s, s)[..., None, :], v[..., :least])
        if by_u is not None:
            result += _by_vectors(s, u, v, by_u)
        if by_v is not None:
            result += adjoint(_by_vectors(s, v, u, by_v))
        return result
