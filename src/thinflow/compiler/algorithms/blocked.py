"""Triangular factorisations and solvers for large matrices, with a panel to a unit of work.

A factorisation is a loop over the blocks on the diagonal. Each round has a small kernel for that
block, and others that share the panels beside it, where nearly all of the work is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from thinflow.compiler import prim
from thinflow.compiler.algorithms.operations import (
    add_scaled,
    load_some,
    matrix_at,
    row_at,
    spread,
    square_root,
    store_some,
    turn,
)
from thinflow.compiler.algorithms.panels import (
    Strided,
    Tile,
    backwards,
    corner,
    solve_panel,
    subtract_product,
    tile_for,
)
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value, active_builder
from thinflow.compiler.native import Floats, Ints
from thinflow.compiler.prim import control
from thinflow.core import dtypes

BLOCK = 64
"""The order of a block. Every tile's width divides it, and it fits the first-level cache."""


def turned(matrices: Value) -> Value:
    return prim.transpose(matrices, [*range(matrices.ndim - 2), -1, -2])


def diagonal_of(matrices: Value) -> Value:
    *batch, n, _ = matrices.shape
    places = prim.iota([n], 0, dtypes.int64) * (n + 1)
    return prim.take(prim.reshape(matrices, [*batch, n * n]), places, -1)


def _for_each_block(
    step: Callable[..., Sequence[Value]], *initial: Value, from_last: bool = False
) -> list[Value]:
    """Replaces the values with `step(the block's first row, *values)`. The first is a matrix."""
    builder, body = active_builder(), control.new_scope()
    blocks = prim.constant((initial[0].shape[-1] + BLOCK - 1) // BLOCK, dtypes.int64)
    given = [prim.constant(True, dtypes.bool), prim.constant(0, dtypes.int64), *initial]
    _, done, *values = (builder.parameter(x.shape, x.dtype, body) for x in given)
    with builder.inside(body):
        changed = step((blocks - 1 - done if from_last else done) * BLOCK, *values)
        following = [done + 1 < blocks, done + 1, *changed]
    return control.loop(body, given, following)[2:]


def _on_panels(
    algorithm: prim.Algorithm, inputs: Sequence[Value], work: Value, *options: object
) -> Value:
    """Changes square matrices, with a unit for each panel of each."""
    n, count, tile = work.shape[-1], math.prod(work.shape[:-2]), tile_for(work.dtype)
    units, cycles = count * ((n + tile[1] - 1) // tile[1]), count * n * n * BLOCK // 16
    return prim.kernel(
        algorithm, inputs, [work], units=units, cycles=cycles, sizes=[n], options=(tile, *options)
    )[0]


def _on_blocks(algorithm: prim.Algorithm, inputs: Sequence[Value], work: Value) -> Value:
    """Changes square matrices, with a unit for each."""
    n, count = work.shape[-1], math.prod(work.shape[:-2])
    cycles = count * BLOCK**3 // 2
    return prim.kernel(algorithm, inputs, [work], units=count, cycles=cycles, sizes=[n])[0]


def _panel_of(unit: int, width: int, tile: Tile) -> tuple[int, int, int]:
    """A unit's matrix, its first column, and how many columns it has."""
    panels = (width + tile[1] - 1) // tile[1]
    column = unit % panels * tile[1]
    return unit // panels, column, min(tile[1], width - column)


def _square(matrices: Floats, number: int, n: int) -> Strided:
    return matrix_at(matrices, number, n, n), 0, n, 1


def _mirror(
    work: Floats, n: int, row: int, column: int, rows: int, columns: int, lanes: int
) -> None:
    turn(work[column * n + row :], n, work[row * n + column :], n, rows, columns, lanes)


# Triangular systems


def _substitute(
    unit: int,
    matrices: Floats,
    sides: Floats,
    n: int,
    width: int,
    tile: Tile,
    lower: bool,
    ones: bool,
    adjoint: bool,
) -> None:
    """An upper triangle is a lower one, read from its last element."""
    number, column, columns = _panel_of(unit, width, tile)
    matrix = matrix_at(matrices, number, n, n), 0, 1 if adjoint else n, n if adjoint else 1
    x = matrix_at(sides, number, n, width), column, width, 1
    if lower == adjoint:
        matrix, x = backwards(matrix, n, n), backwards(x, n, 0)
    solve_panel(x, matrix, n, n, columns, ones, tile)


def solve_triangular(
    matrices: Value, sides: Value, lower: bool, unit: bool, adjoint: bool
) -> Value:
    count, (n, width) = math.prod(sides.shape[:-2]), sides.shape[-2:]
    dtype = prim.accumulator_of(sides.dtype)
    narrow = bool(width <= 2 * tile_for(dtype)[2])
    if adjoint and not narrow:  # Every panel reads the matrix, so it pays to put it in order.
        matrices, lower, adjoint = turned(matrices), not lower, False
    tile = tile_for(dtype, narrow)
    return prim.kernel(
        _SUBSTITUTE,
        [matrices],
        [sides],
        units=count * ((width + tile[1] - 1) // tile[1]),
        cycles=count * n * (n + 16) * (width + 16) // 16,
        sizes=(n, width),
        options=(tile, lower, unit, adjoint),
    )[0]


# Cholesky's factor is made above the diagonal, and mirrored, so that both operands of each product
# are read along their rows.


def factor_block(work: Floats, n: int, stride: int) -> bool:
    """Replaces an upper triangle with its Cholesky factor. Says whether all pivots are positive."""
    positive = True
    for i in range(n):
        row = work[i * stride + i : i * stride + n]
        for earlier in range(i):
            above = work[earlier * stride + i : earlier * stride + n]
            add_scaled(row, above, -above[0])
        positive &= row[0] > 0.0
        root = square_root(row[0])
        for j in range(len(row)):
            row[j] /= root
    return positive


def _catch_up(unit: int, first: Ints, matrices: Floats, n: int, tile: Tile) -> None:
    number, column, columns = _panel_of(unit, n, tile)
    work, start = _square(matrices, number, n), first[0]
    if column >= start:
        left, right, rows = corner(work, start, 0), corner(work, 0, column), min(BLOCK, n - start)
        subtract_product(corner(work, start, column), left, right, rows, start, columns, tile)


def _factor_diagonal(number: int, first: Ints, matrices: Floats, n: int) -> None:
    block, size = matrix_at(matrices, number, n, n)[first[0] * (n + 1) :], min(BLOCK, n - first[0])
    factor_block(block, size, n)
    for i in range(size):
        for j in range(i):
            block[i * n + j] = block[j * n + i]


def _factor_beside(unit: int, first: Ints, matrices: Floats, n: int, tile: Tile) -> None:
    number, column, columns = _panel_of(unit, n, tile)
    work, start = _square(matrices, number, n), first[0]
    if column >= start + BLOCK:
        x, lower = corner(work, start, column), corner(work, start, start)
        solve_panel(x, lower, BLOCK, BLOCK, columns, False, tile)
        _mirror(work[0], n, start, column, BLOCK, columns, tile[2])


def cholesky(matrices: Value) -> Value:
    def step(start: Value, work: Value) -> list[Value]:
        work = _on_blocks(_FACTOR_DIAGONAL, [start], _on_panels(_CATCH_UP, [start], work))
        return [_on_panels(_FACTOR_BESIDE, [start], work)]

    (work,) = _for_each_block(step, turned(matrices))
    positive = prim.reduce("all", diagonal_of(work) > 0, [-1])
    factors = prim.select(prim.reshape(positive, [*positive.shape, 1, 1]), work, math.nan)
    return prim.select(prim.iota(work.shape[-2:], 0) >= prim.iota(work.shape[-2:], 1), factors, 0)


# Its gradient is found from the last row up, and each row is mirrored for those above it.


def unwind_block(work: Floats, upper: Floats, n: int, stride: int) -> None:
    """Finds the symmetric `S` for which `upper @ S` has the upper triangle of `work`, in place."""
    for i in range(n - 1, -1, -1):
        pivot, row = upper[i * stride + i], work[i * stride + i + 1 : i * stride + n]
        for k in range(i + 1, n):
            add_scaled(row, work[k * stride + i + 1 : k * stride + n], -upper[i * stride + k])
        total = work[i * stride + i]
        for k in range(i + 1, n):
            work[i * stride + k] = work[k * stride + i] = work[i * stride + k] / pivot
            total -= upper[i * stride + k] * work[i * stride + k]
        work[i * stride + i] = total / pivot


def _unwind_panel(
    unit: int, first: Ints, uppers: Floats, slopes: Floats, n: int, tile: Tile, beside: bool
) -> None:
    """Finishes the panels beside the block, or else takes what is known out of the block itself."""
    number, column, columns = _panel_of(unit, n, tile)
    work, upper = _square(slopes, number, n), _square(uppers, number, n)
    start, stop = first[0], first[0] + BLOCK
    if stop < n and (column >= stop if beside else start <= column < stop):
        x, known = corner(work, start, column), corner(work, stop, column)
        subtract_product(x, corner(upper, start, stop), known, BLOCK, n - stop, columns, tile)
        if beside:
            triangle = backwards(corner(upper, start, start), BLOCK, BLOCK)
            solve_panel(backwards(x, BLOCK, 0), triangle, BLOCK, BLOCK, columns, False, tile)
            _mirror(work[0], n, start, column, BLOCK, columns, tile[2])


def _unwind_diagonal(number: int, first: Ints, uppers: Floats, slopes: Floats, n: int) -> None:
    at = number * n * n + first[0] * (n + 1)
    unwind_block(slopes[at:], uppers[at:], min(BLOCK, n - first[0]), n)


def cholesky_gradient(uppers: Value, halves: Value) -> Value:
    """`unwind_block` for large matrices."""

    def step(start: Value, work: Value) -> list[Value]:
        for beside in (True, False):
            work = _on_panels(_UNWIND_PANEL, [start, uppers], work, beside)
        return [_on_blocks(_UNWIND_DIAGONAL, [start, uppers], work)]

    return _for_each_block(step, halves, from_last=True)[0]


# Gauss's method


def _choose_pivots(
    number: int,
    first: Ints,
    matrices: Floats,
    orders: Ints,
    signs: Floats,
    swaps: Ints,
    room: Floats,
    n: int,
    lanes: int,
) -> None:
    """Factors the block's columns, in a copy where each of them is contiguous."""
    start = first[0]
    height, width = n - start, min(BLOCK, n - start)
    work, order = matrix_at(matrices, number, n, n)[start * (n + 1) :], orders[number * n + start :]
    copy = matrix_at(room, number, BLOCK, n)
    turn(copy, height, work, n, height, width, lanes)
    for j in range(width):
        column = row_at(copy, j, height)
        for k in range(j):
            add_scaled(column[k + 1 :], row_at(copy, k, height)[k + 1 :], -column[k])
        best, largest = j, abs(column[j])
        for i in range(j + 1, height):
            if abs(column[i]) > largest:
                best, largest = i, abs(column[i])
        swaps[number * BLOCK + j] = best
        if best != j:
            order[j], order[best], signs[number] = order[best], order[j], -signs[number]
            for k in range(width):
                other = row_at(copy, k, height)
                other[j], other[best] = other[best], other[j]
        pivot = spread(column, j, lanes)
        for i in range(j + 1, height if largest != 0.0 else 0, lanes):
            store_some(column, i, height - i, load_some(column, i, height - i, lanes) / pivot)
    turn(work, n, copy, height, width, height, lanes)


def _eliminate(unit: int, first: Ints, swaps: Ints, matrices: Floats, n: int, tile: Tile) -> None:
    number, column, columns = _panel_of(unit, n, tile)
    work, start = _square(matrices, number, n), first[0]
    if start <= column < start + BLOCK:
        return
    rows = work[0][start * n + column :]
    for j in range(min(BLOCK, n - start)):
        best = swaps[number * BLOCK + j]
        if best != j:
            moved = load_some(rows, j * n, columns, tile[1])
            store_some(rows, j * n, columns, load_some(rows, best * n, columns, tile[1]))
            store_some(rows, best * n, columns, moved)
    if column > start:
        x, lower = corner(work, start, column), corner(work, start, start)
        solve_panel(x, lower, BLOCK, n - start, columns, True, tile)


def lu(matrices: Value) -> list[Value]:
    wide = prim.widen(matrices)
    *batch, n, _ = wide.shape
    count: Dim = math.prod(batch)

    def step(start: Value, *state: Value) -> list[Value]:
        work, order, sign, swaps = prim.kernel(
            _CHOOSE_PIVOTS,
            [start],
            [*state, prim.Buffer([count, BLOCK], dtypes.int32)],
            units=count,
            cycles=count * n * BLOCK * BLOCK // 8,
            scratch=[prim.Buffer([count, BLOCK, n], wide.dtype)],
            sizes=[n],
            options=[tile_for(wide.dtype)[2]],
        )
        return [_on_panels(_ELIMINATE, [start, swaps], work), order, sign]

    unmoved = prim.iota([*batch, n], len(batch), dtypes.int32)
    factors, order, sign = _for_each_block(step, wide, unmoved, prim.full(batch, 1, wide.dtype))
    return [prim.convert(factors, matrices.dtype), order, prim.convert(sign, matrices.dtype)]


_SUBSTITUTE, _CATCH_UP = prim.Algorithm(_substitute), prim.Algorithm(_catch_up)
_FACTOR_DIAGONAL, _FACTOR_BESIDE = prim.Algorithm(_factor_diagonal), prim.Algorithm(_factor_beside)
_UNWIND_PANEL, _UNWIND_DIAGONAL = prim.Algorithm(_unwind_panel), prim.Algorithm(_unwind_diagonal)
_CHOOSE_PIVOTS, _ELIMINATE = prim.Algorithm(_choose_pivots), prim.Algorithm(_eliminate)
