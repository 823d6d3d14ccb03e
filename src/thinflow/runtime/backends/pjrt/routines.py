"""What XLA has and the primitives lack: transforms, factorisations and special functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, lax

from thinflow.compiler.ir import NotLowerable
from thinflow.core.shapes import normalize_axis
from thinflow.runtime.backends.pjrt.library import Formula, Routine

ROUTINES: dict[str, Routine] = {}
_SINGULAR = "Input matrix is not invertible."

Sizes = tuple[int, ...]


def _lowers(name: str, failure: str | None = None) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        ROUTINES[name] = Routine(formula, failure=failure)
        return formula

    return register


def _transform(kind: str, rank: int, x: Array, lengths: Sizes | None = None) -> Array:
    return _along_axes(kind, x, lengths or x.shape[-rank:], tuple(range(-rank, 0)))


def _along_axes(kind: str, x: Array, lengths: Sizes, axes: Sizes) -> Array:
    if 0 in lengths or not 0 < len(axes) <= 3:
        raise NotLowerable("XLA transforms from one to three axes, which are not empty")
    return getattr(jnp.fft, f"{kind}n")(x, lengths, axes)


for _kind in ("fft", "ifft", "rfft", "irfft"):
    for _rank, _suffix in enumerate(("", "2D", "3D"), 1):
        ROUTINES[_kind.upper() + _suffix] = Routine(functools.partial(_transform, _kind, _rank), 1)
    ROUTINES[f"{_kind.upper()}ND"] = Routine(functools.partial(_along_axes, _kind), 1)


def _adjoint(x: Array) -> Array:
    return jnp.conj(x).mT


def _is_invertible(triangular: Array) -> Array:
    return jnp.all(jnp.diagonal(triangular, 0, -2, -1) != 0)


@_lowers("Cholesky")
def _cholesky(x: Array) -> Array:
    return jnp.tril(lax.linalg.cholesky(x, symmetrize_input=False))


@_lowers("CholeskyGrad")
def _cholesky_gradient(factor: Array, upstream: Array) -> Array:
    solve = functools.partial(lax.linalg.triangular_solve, factor, lower=True)
    inner = jnp.tril(jnp.matmul(jnp.tril(factor).mT, jnp.tril(upstream), precision="highest"))
    result = solve(solve(inner + jnp.tril(inner, -1).mT, left_side=True, transpose_a=True))
    return (result + result.mT) / 4


@_lowers("Lu", "Input is not invertible.")
def _lu(x: Array) -> Sequence[Array]:
    if jnp.iscomplexobj(x):
        raise NotLowerable("LAPACK chooses other complex pivots than TensorFlow")
    factors, _, order = lax.linalg.lu(x)
    return factors, order, _is_invertible(factors)


@_lowers("MatrixTriangularSolve", _SINGULAR)
def _solve_triangular(matrix: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Sequence[Array]:
    batch = jnp.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2])
    operands = (jnp.broadcast_to(x, batch + x.shape[-2:]) for x in (matrix, rhs))
    solution = lax.linalg.triangular_solve(
        *operands, left_side=True, lower=lower, transpose_a=adjoint, conjugate_a=adjoint
    )
    return solution, _is_invertible(matrix)


@_lowers("MatrixSolve", _SINGULAR)
def _solve(matrix: Array, rhs: Array, *, adjoint: bool) -> Sequence[Array]:
    factors, _, order = lax.linalg.lu(_adjoint(matrix) if adjoint else matrix)
    solve = functools.partial(lax.linalg.triangular_solve, factors, left_side=True)
    rows = jnp.take_along_axis(rhs, order[..., None], -2, mode="clip")
    return solve(solve(rows, lower=True, unit_diagonal=True)), _is_invertible(factors)


@_lowers("MatrixInverse", _SINGULAR)
def _inverse(x: Array, *, adjoint: bool) -> Array | Sequence[Array]:
    return _solve(
        x, jnp.broadcast_to(jnp.eye(x.shape[-1], dtype=x.dtype), x.shape), adjoint=adjoint
    )


@_lowers("LogMatrixDeterminant")
def _sign_and_logarithm(x: Array) -> Sequence[Array]:
    """They have double precision, since the determinant is found from them."""
    factors, swaps, _ = lax.linalg.lu(x)
    pivots = jnp.diagonal(factors, 0, -2, -1).astype(jnp.result_type(x, jnp.float64))
    signs = jnp.where(swaps == jnp.arange(x.shape[-1]), 1, -1) * jnp.sign(pivots)
    return signs.prod(-1) + 0, jnp.log(jnp.abs(pivots)).sum(-1)


@_lowers("MatrixDeterminant")
def _determinant(x: Array) -> Array:
    sign, logarithm = _sign_and_logarithm(x)
    return sign * jnp.exp(logarithm)


@_lowers("Qr")
def _qr(x: Array, *, full_matrices: bool) -> Sequence[Array]:
    return lax.linalg.qr(x, full_matrices=full_matrices)


def _if_finite(decompose: Callable[[Array], Sequence[Array]], x: Array, count: int) -> list[Array]:
    """A solver may never return from a matrix that is not finite, so its results are NaN at once.

    Empty arrays stand for those of the `count` results that were not asked for.
    """
    sound = jnp.isfinite(x).all((-2, -1), keepdims=True)
    results = [
        jnp.where(sound if each.ndim == x.ndim else sound[..., 0], each, jnp.nan)
        for each in decompose(jnp.where(sound, x, 0))
    ]
    return results + [jnp.zeros(0, x.dtype)] * (count - len(results))


@_lowers("SelfAdjointEigV2")
def _eigh(x: Array, *, compute_v: bool) -> Sequence[Array]:
    def decompose(matrix: Array) -> Sequence[Array]:
        vectors, values = lax.linalg.eigh(matrix, symmetrize_input=False)
        return [values, vectors] if compute_v else [values]

    return _if_finite(decompose, jnp.tril(x), 2)


@_lowers("Svd")
def _svd(x: Array, *, compute_uv: bool, full_matrices: bool) -> Sequence[Array]:
    def decompose(matrix: Array) -> Sequence[Array]:
        if not compute_uv:
            return [lax.linalg.svd(matrix, compute_uv=False)]
        u, s, flipped = lax.linalg.svd(matrix, full_matrices=full_matrices)
        return s, u, _adjoint(flipped)

    return _if_finite(decompose, x, 3)


def _running_logsumexp(x: Array, axes: Sizes, *, exclusive: bool, reverse: bool) -> Array:
    (axis,) = axes
    if exclusive:
        edges = [(0, 0, 0)] * x.ndim
        edges[axis] = (-1, 1, 0) if reverse else (1, -1, 0)
        x = lax.pad(x, jnp.array(-jnp.inf, x.dtype), edges)
    return lax.cumlogsumexp(x, axis % x.ndim, reverse)


ROUTINES["CumulativeLogsumexp"] = Routine(_running_logsumexp, 1)


def _position(find: Callable[..., Array], worst: float, x: Array, axes: Sizes) -> Array:
    """One pass over values and positions together. With two, XLA stores every position."""
    axis = normalize_axis(axes[0], x.ndim)
    if jnp.issubdtype(x.dtype, jnp.floating):
        x = jnp.where(jnp.isnan(x), worst, x)
    return find(x, axis, jnp.int32 if x.shape[axis] < 2**31 else jnp.int64)


ROUTINES["ArgMax"] = Routine(functools.partial(_position, lax.argmax, -jnp.inf), 1)
ROUTINES["ArgMin"] = Routine(functools.partial(_position, lax.argmin, jnp.inf), 1)


def _pointwise(function: Callable[..., Array]) -> Formula:
    def broadcasting(*arrays: Array) -> Array:
        return function(*jnp.broadcast_arrays(*arrays))

    return broadcasting


ROUTINES |= {
    "Betainc": Routine(_pointwise(lax.betainc)),
    "Igamma": Routine(_pointwise(lax.igamma)),
    "Igammac": Routine(_pointwise(lax.igammac)),
    "IgammaGradA": Routine(_pointwise(lax.igamma_grad_a)),
    "Polygamma": Routine(_pointwise(lax.polygamma)),
    "Zeta": Routine(_pointwise(lax.zeta)),
    "NextAfter": Routine(_pointwise(lax.nextafter), widens=False),
    "PopulationCount": Routine(_pointwise(lax.population_count)),
}
