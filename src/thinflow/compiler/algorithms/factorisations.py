"""Triangular factorisations and solvers, with one small matrix to a unit of work.

Each step adds a multiple of one row to another, which runs in vectors. Large matrices go to
`blocked`.
"""

from __future__ import annotations

import math

from thinflow.compiler import prim
from thinflow.compiler.algorithms import blocked
from thinflow.compiler.algorithms.operations import add_scaled, exchange, matrix_at, row_at
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Floats, Ints, native
from thinflow.core import dtypes

# From this order, or this many right-hand sides, the register tile solves a triangle faster.
_TILED_ORDER, _TILED_WIDTH = 24, 64
_NAN = math.nan


def _count(matrices: Value) -> Dim:
    return math.prod(matrices.shape[:-2])


def _cholesky(number: int, matrices: Floats, factors: Floats, n: int) -> None:
    """Works on the transpose of the factor, whose rows are contiguous, and then turns it."""
    given, work = matrix_at(matrices, number, n, n), matrix_at(factors, number, n, n)
    for i in range(n):
        for j in range(i, n):
            work[i * n + j] = given[j * n + i]
    positive = blocked.factor_block(work, n, n)
    for i in range(n):
        for j in range(i, n):
            element = work[i * n + j]
            work[i * n + j] = 0.0
            work[j * n + i] = element if positive else _NAN


@prim.in_float32
def cholesky(matrices: Value) -> Value:
    """The lower factor from each lower triangle. It is NaN where that is not positive definite."""
    count, n = _count(matrices), matrices.shape[-1]
    if n > blocked.BLOCK:
        return blocked.cholesky(matrices)
    factors = prim.Buffer(matrices.shape, matrices.dtype)
    cycles = count * n * n * (n + 20) // 3
    return prim.kernel(_CHOLESKY, [matrices], [factors], units=count, cycles=cycles, sizes=[n])[0]


def _cholesky_gradient(number: int, uppers: Floats, slopes: Floats, n: int) -> None:
    blocked.unwind_block(matrix_at(slopes, number, n, n), matrix_at(uppers, number, n, n), n, n)


@prim.in_float32
def cholesky_gradient(factors: Value, upstream: Value) -> Value:
    """The symmetric gradient by the matrices. It reads both lower triangles.

    It is the `S` for which `S @ factor` has the lower triangle of `upstream / 2`. Solving for that
    takes a sixth of the work of the closed formula.
    """
    count, n = _count(factors), factors.shape[-1]
    uppers, halves = blocked.turned(factors), blocked.turned(upstream) * 0.5
    if n > blocked.BLOCK:
        return blocked.cholesky_gradient(uppers, halves)
    cycles = count * n * n * (n + 20) // 2
    return prim.kernel(_GRADIENT, [uppers], [halves], units=count, cycles=cycles, sizes=[n])[0]


def _eliminate_columns(work: Floats, order: Ints, rows: int, width: int) -> float:
    """Gauss's method with the largest pivots. It gives the sign of the rows' new order."""
    sign = 1.0
    for i in range(rows):
        order[i] = i
    for i in range(width):
        best = i
        for below in range(i + 1, rows):
            if abs(work[below * width + i]) > abs(work[best * width + i]):
                best = below
        row, other = row_at(work, i, width), row_at(work, best, width)
        if best != i:
            order[i], order[best], sign = order[best], order[i], -sign
            exchange(row, other)
        for below in range(i + 1, rows if row[i] != 0.0 else 0):
            other = row_at(work, below, width)
            other[i] /= row[i]
            add_scaled(other[i + 1 :], row[i + 1 :], -other[i])
    return sign


def _eliminate(number: int, matrices: Floats, orders: Ints, signs: Floats, n: int) -> None:
    signs[number] = _eliminate_columns(
        matrix_at(matrices, number, n, n), orders[number * n :], n, n
    )


def lu(matrices: Value) -> list[Value]:
    """Both factors in one matrix, the order of the rows, and the sign of that permutation."""
    count, n = _count(matrices), matrices.shape[-1]
    if n > blocked.BLOCK:
        return blocked.lu(matrices)
    orders = prim.Buffer(matrices.shape[:-1], dtypes.int32)
    results = matrices, orders, prim.Buffer(matrices.shape[:-2], matrices.dtype)
    return prim.kernel(_LU, [], results, units=count, cycles=count * n * n * (n + 10), sizes=[n])


def _substitute(
    number: int, matrices: Floats, sides: Floats, n: int, width: int, lower: bool, unit: bool
) -> None:
    matrix, solution = matrix_at(matrices, number, n, n), matrix_at(sides, number, n, width)
    for step in range(n):
        i = step if lower else n - 1 - step
        row, known = row_at(solution, i, width), 0 if lower else i + 1
        if width == 1:  # The total stays in a register.
            total = row[0]
            for j in range(known, known + step):
                total -= matrix[i * n + j] * solution[j]
            row[0] = total
        else:
            for j in range(known, known + step):
                add_scaled(row, row_at(solution, j, width), -matrix[i * n + j])
        if not unit:
            for column in range(width):
                row[column] /= matrix[i * n + i]


def solve_triangular(
    matrices: Value, sides: Value, lower: bool, unit: bool = False, adjoint: bool = False
) -> Value:
    """Reads one triangle. With `unit` its diagonal is taken to be ones. Batches have to agree."""
    count, (n, width) = _count(matrices), sides.shape[-2:]
    if n >= _TILED_ORDER or width >= _TILED_WIDTH:
        return blocked.solve_triangular(matrices, sides, lower, unit, adjoint)
    return prim.kernel(
        _SUBSTITUTE,
        [blocked.turned(matrices) if adjoint else matrices],
        [sides],
        units=count,
        cycles=count * n * n * (width + 16) // 4,
        sizes=(n, width),
        options=(lower != adjoint, unit),
    )[0]


def _solve_banded(
    number: int, bands: Floats, sides: Floats, n: int, width: int, pivoting: bool, floor: float
) -> None:
    """A row of `bands` is the numbers below, on and above the diagonal, and one that swaps fill."""
    band, x = matrix_at(bands, number, n, 4), matrix_at(sides, number, n, width)
    band[4 * n - 2] = 0.0
    for i in range(n - 1):
        own, below = band[4 * i + 1 : 4 * i + 4], band[4 * i + 4 : 4 * i + 7]
        if pivoting and abs(below[0]) > abs(own[0]):
            exchange(own, below)
            exchange(row_at(x, i, width), row_at(x, i + 1, width))
        factor = 0.0 if below[0] == 0.0 else below[0] / own[0]
        add_scaled(below, own, -factor)
        add_scaled(row_at(x, i + 1, width), row_at(x, i, width), -factor)
    least, regular = 0.0, True
    for element in band[: len(band) if floor else 0]:
        least = max(least, floor * abs(element))
    for i in range(n - 1, -1, -1):
        pivot = least if abs(band[4 * i + 1]) < least else band[4 * i + 1]
        regular &= pivot != 0.0
        for step in range(1, min(3, n - i)):
            add_scaled(row_at(x, i, width), row_at(x, i + step, width), -band[4 * i + 1 + step])
        for at in range(i * width, (i + 1) * width):
            x[at] /= pivot
    for at in range(0 if regular else len(x)):
        x[at] = _NAN


def solve_tridiagonal(diagonals: Value, sides: Value, pivoting: bool, floor: float) -> Value:
    """`diagonals` is `[..., 3, n]`, from the upper one. A system with a zero pivot gives NaN.

    No pivot is smaller than `floor` times the system's largest number.
    """
    *batch, n, width = sides.shape
    rows = prim.transpose(prim.reverse(diagonals, [-2]), [*range(len(batch)), -1, -2])
    return prim.kernel(
        _SOLVE_BANDED,
        [],
        [prim.pad(rows, [*[(0, 0)] * (len(batch) + 1), (0, 1)]), sides],
        units=math.prod(batch),
        cycles=math.prod(batch) * n * (width + 50),
        sizes=(n, width),
        options=(pivoting, floor),
    )[1]


_SOLVE_BANDED = prim.Algorithm(_solve_banded)
_CHOLESKY, _LU = prim.Algorithm(_cholesky), prim.Algorithm(_eliminate)
_SUBSTITUTE, _GRADIENT = prim.Algorithm(_substitute), prim.Algorithm(_cholesky_gradient)


@native
def substitute_arrays(matrices: Floats, sides: Floats, n: int, width: int, lower: int) -> None:
    """`solve_triangular` in place, for the blocks on the diagonal of large matrices."""
    for number in range(len(matrices) // (n * n)):
        _substitute(number, matrices, sides, n, width, lower != 0, False)


@native
def eliminate_panels(panels: Floats, orders: Ints, rows: int, width: int) -> None:
    """`lu` in place, for a few columns of large matrices."""
    for number in range(len(orders) // rows):
        _eliminate_columns(
            matrix_at(panels, number, rows, width), orders[number * rows :], rows, width
        )
