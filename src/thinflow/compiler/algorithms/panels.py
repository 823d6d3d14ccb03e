"""Products and triangular solves in place, on a panel of columns as wide as a register tile."""

from __future__ import annotations

from typing import TypeAlias

from thinflow.compiler.algorithms.operations import (
    float_type,
    load_lanes,
    load_some,
    local_like,
    spread,
    store_lanes,
    store_some,
)
from thinflow.compiler.cpu.emitter import Emitter, Reg, Variable
from thinflow.compiler.cpu.target import host
from thinflow.compiler.cpu.tiles import most_rows
from thinflow.compiler.native import Floats
from thinflow.compiler.native.operations import Operation
from thinflow.compiler.native.views import Term, as_number
from thinflow.core.dtypes import DType

Strided: TypeAlias = tuple[Floats, int, int, int]
"""A matrix: an array, the place of its first element, and the steps down and to the right."""
Tile: TypeAlias = tuple[int, int, int]
"""The rows and the columns of a register tile, and the lanes of a vector."""

# This many rows of a panel are copied to the stack at a time, which takes at most 48 KB.
_DEPTH = 192


def tile_for(dtype: DType, narrow: bool = False) -> Tile:
    """The tile for this processor. A narrow one is a single vector wide."""
    target = host()
    lanes = target.lanes(dtype.size)
    vectors = 1 if narrow else 4 if target.registers > 16 else 2
    return most_rows(target, vectors), vectors * lanes, lanes


def corner(matrix: Strided, row: int, column: int) -> Strided:
    """The part of a matrix that starts at this element."""
    floats, origin, down, right = matrix
    return floats, origin + row * down + column * right, down, right


def backwards(matrix: Strided, rows: int, columns: int) -> Strided:
    """Reverses the first `rows` rows, and the first `columns` columns if there are any."""
    floats, origin, down, right = corner(matrix, rows - 1, max(columns - 1, 0))
    return floats, origin, -down, -right if columns else right


def _row_starts(e: Emitter, matrix: Term, rows: list[Reg], columns: Reg) -> list[Reg]:
    """The addresses of these rows, once the four corners of the block have been checked."""
    floats, origin, down, right = matrix
    starts = [row * down + origin for row in rows]
    for start in (starts[0], starts[-1]):
        floats.check_index(start)
        floats.check_index(start + (columns - 1) * right)
    return [e.offset(floats.pointer, float_type(floats), start) for start in starts]


@Operation
def _subtract_tile(
    e: Emitter, target: Term, left: Term, panel: Term, sizes: Term, tile: Tile
) -> None:
    """`target -= left @ panel`, for a tile or less. `sizes` are the rows, the depth and columns."""
    (height, width, lanes), element = tile, float_type(panel)
    rows, depth, columns = (as_number(e, size) for size in sizes)
    down, right = (as_number(e, step) for step in left[2:])
    with e.when(depth > 0):
        # A short tile does its last row several times.
        used = [e.least(row, rows - 1) for row in range(height)]
        places, factors = _row_starts(e, target, used, columns), _row_starts(e, left, used, depth)
        panel.check_index(depth * width - 1)
        for place in places:
            for column in range(0, width, lanes):
                e.prefetch(e.offset(place, element, column), 3)
        # Each step fetches a line for the next tile, from its rows in turn if those are contiguous.
        following = e.offset(factors[0], element, down * height)
        turns = e.select((right * right).equals(1), e.constant(7), 0)
        sums = [Variable(e.constant(0, element, width)) for _ in used]
        with e.loop(0, depth, 1, *sums, nonempty=True) as step:
            line = e.load(e.offset(panel.pointer, element, step * width), element, width)
            along = step * right
            e.prefetch(e.offset(following, element, (step & turns) * (down - right) + along), 2)
            for total, start in zip(sums, factors, strict=True):
                factor = e.load(e.offset(start, element, along), element)
                total.value = e.fma(factor, line, total.value)
        mask = e.first_lanes(columns, width)
        pairs = list(zip(places, sums, strict=True))
        for place, total in pairs:
            total.value = e.load(place, element, width, mask) - total.value
        for place, total in pairs:
            e.store(place, total.value, mask)


def subtract_product(
    target: Strided, left: Strided, right: Strided, rows: int, depth: int, columns: int, tile: Tile
) -> None:
    """`target -= left @ right`. The rows of `target` and `right` are contiguous, and fit a tile."""
    height, width, _ = tile
    panel = local_like(_DEPTH * width, target[0])
    for start in range(0, depth, _DEPTH):
        count = min(_DEPTH, depth - start)
        for k in range(count):
            floats, at, _, _ = corner(right, start + k, 0)
            store_lanes(panel, k * width, load_some(floats, at, columns, width))
        for i in range(0, rows, height):
            sizes = min(height, rows - i), count, columns
            _subtract_tile(corner(target, i, 0), corner(left, i, start), panel, sizes, tile)


def solve_panel(
    x: Strided, lower: Strided, n: int, rows: int, columns: int, unit: bool, tile: Tile
) -> None:
    """Solves for the first `n` rows of `x`, and eliminates them from the rest of its `rows`."""
    height, width, _ = tile
    panel = local_like(_DEPTH * width, x[0])
    for start in range(0, n, _DEPTH):
        stop, i = min(start + _DEPTH, n), start
        while i < rows:
            count = min(height, (stop if i < stop else rows) - i)
            sizes = count, min(i, stop) - start, columns
            _subtract_tile(corner(x, i, 0), corner(lower, i, start), panel, sizes, tile)
            for row in range(i, min(i + count, stop)):
                floats, at, _, _ = corner(x, row, 0)
                factors, first, _, step = corner(lower, row, 0)
                line = load_some(floats, at, columns, width)
                for k in range(i, row):
                    known = load_lanes(panel, (k - start) * width, width)
                    line -= spread(factors, first + k * step, width) * known
                if not unit:
                    line /= spread(factors, first + row * step, width)
                store_lanes(panel, (row - start) * width, line)
                store_some(floats, at, columns, line)
            i += count
