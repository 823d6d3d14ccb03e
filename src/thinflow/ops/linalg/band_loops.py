"""Solves real banded systems in native loops, since each row waits for the one before."""

from __future__ import annotations

import numpy as np

from thinflow.compiler.native import Floats, native
from thinflow.core.types import Array


def substituted(bands: Array, rhs: Array, lower: bool, adjoint: bool) -> Array:
    """The solutions of triangular systems, whose batches broadcast."""
    batch = np.broadcast_shapes(bands.shape[:-2], rhs.shape[:-2])
    x = np.broadcast_to(rhs, batch + rhs.shape[-2:]).astype(np.float64, order="C")
    by_distance = np.broadcast_to(bands if lower else bands[..., ::-1, :], batch + bands.shape[-2:])
    if x.size:
        if not by_distance[..., 0, :].all():
            raise ValueError("Input matrix is not invertible.")
        step = 1 if lower != adjoint else -1
        _substitute(
            by_distance.astype(np.float64), *bands.shape[-2:], x.shape[-1], step, adjoint, x
        )
    return x.astype(rhs.dtype, copy=False)


@native
def _substitute(
    all_bands: Floats, count: int, size: int, width: int, step: int, adjoint: int, solutions: Floats
) -> None:
    for system in range(len(solutions) // (size * width)):
        bands, x = all_bands[system * count * size :], solutions[system * size * width :]
        for solved in range(size):
            row = solved if step > 0 else size - 1 - solved
            for distance in range(1, min(count, solved + 1)):
                other = row - step * distance
                factor = bands[distance * size + (other if adjoint else row)]
                for column in range(width):
                    x[row * width + column] -= factor * x[other * width + column]
            for column in range(width):
                x[row * width + column] /= bands[row]


def solved(diagonals: Array, rhs: Array, pivoting: bool) -> Array:
    """The solutions of tridiagonal systems, in double precision. A singular one gives NaN."""
    size, width = rhs.shape[-2:]
    x = rhs.astype(np.float64, order="C")
    _solve_all(diagonals, size, width, pivoting, np.empty(3 * size), x)
    return x.astype(rhs.dtype, copy=False)


@native
def _solve_all(
    diagonals: Floats, size: int, width: int, pivoting: int, upper: Floats, solutions: Floats
) -> None:
    for system in range(len(solutions) // (size * width)):
        x = solutions[system * size * width : (system + 1) * size * width]
        _eliminate(diagonals[3 * size * system :], size, width, pivoting, upper, x)
        is_singular = False
        for row in range(size - 1, -1, -1):
            is_singular |= upper[3 * row] == 0
            for at in range(row * width, (row + 1) * width):
                near = upper[3 * row + 1] * x[at + width] if row + 1 < size else 0.0
                far = upper[3 * row + 2] * x[at + 2 * width] if row + 2 < size else 0.0
                x[at] = (x[at] - near - far) / upper[3 * row]
        for at in range(len(x) if is_singular else 0):
            x[at] = np.nan


def _eliminate(
    bands: Floats, size: int, width: int, pivoting: int, upper: Floats, x: Floats
) -> None:
    """Leaves three entries of each row of the triangular factor in `upper`, and updates `x`."""
    pivot = bands[size], bands[0], 0.0
    for row in range(size - 1):
        other = bands[2 * size + row + 1], bands[size + row + 1], bands[row + 1]
        swaps = pivoting and abs(other[0]) > abs(pivot[0])
        if swaps:
            pivot, other = other, pivot
        factor = 0.0 if other[0] == 0 else other[0] / pivot[0]
        for at in range(row * width, (row + 1) * width):
            first, second = (x[at + width], x[at]) if swaps else (x[at], x[at + width])
            x[at], x[at + width] = first, second - factor * first
        upper[3 * row], upper[3 * row + 1], upper[3 * row + 2] = pivot
        pivot = other[1] - factor * pivot[1], other[2] - factor * pivot[2], 0.0
    upper[3 * size - 3] = pivot[0]
