"""Groups the entries of a sparse tensor by row, and sums the dense rows that they pick."""

from __future__ import annotations

import math

from thinflow.compiler import prim
from thinflow.compiler.cpu.emitter import Emitter, Reg, Variable
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value, state
from thinflow.compiler.native import Floats, Ints
from thinflow.compiler.native.operations import Operation
from thinflow.compiler.native.views import View, check
from thinflow.core import dtypes

# Eight AVX registers of totals leave the other eight for the terms.
_BYTES_IN_REGISTERS = 256
# Picked rows lie anywhere, so each is asked for this many entries before it is needed.
_AHEAD = 8
_CACHE_LINE = 64


def _group(unit: int, rows: Ints, starts: Ints, order: Ints) -> None:
    """A counting sort. Each count begins two places on, and has moved to its own by the end."""
    for row in range(len(starts)):
        starts[row] = 0
    for row in rows:
        starts[row + 2] += 1
    for row in range(2, len(starts)):
        starts[row] += starts[row - 1]
    for entry, row in enumerate(rows):
        order[starts[row + 1]] = entry
        starts[row + 1] += 1


def group_by_row(rows: Value, count: Dim) -> tuple[Value, Value]:
    """`starts` and `order`, where row `r` has the entries `order[starts[r] : starts[r + 1]]`.

    A row's entries keep their order. Rows that are out of range count as the nearest one.
    """
    positions = prim.position_dtype(rows.size)
    starts, order = prim.kernel(
        _GROUP,
        [prim.max(prim.min(rows, count - 1), 0)],
        [prim.Buffer([count + 3], positions), prim.Buffer(rows.shape, positions)],
        cycles=10 * rows.size + 2 * count,
    )
    return starts, order


@Operation
def _sum_rows(
    e: Emitter, totals: View, table: View, picks: View, weights: View | None, start: Reg, stop: Reg
) -> None:
    """Sets `totals` to the sum of the rows `picks[start:stop]`, each times its weight.

    The totals stay in registers, for as many columns at a time as fit there.
    """
    size, width, done = totals.dtype.itemsize, totals.length, e.constant(0)
    element = "float" if size == 4 else "double"
    for view in filter(None, (picks, weights)):
        view.part(start, stop)
    lanes = _BYTES_IN_REGISTERS // size
    while lanes:
        end = done + (width - done & -lanes)
        with e.loop(done, end, lanes) as column:
            total = Variable(e.constant(0, element, lanes if lanes > 1 else 0))
            with e.loop(start, stop, 1, total) as entry:
                later = picks.load(e.least(entry + _AHEAD, picks.length - 1))
                row = picks.load(entry)
                assert isinstance(later, Reg) and isinstance(row, Reg)
                for line in range(0, lanes, _CACHE_LINE // size):
                    e.prefetch(e.offset(table.pointer, element, later * width + column + line), 3)
                check(e, (row >= 0) & (row * width + width <= table.length))
                at = e.offset(table.pointer, element, row * width + column)
                terms = e.load(at, element, total.value.lanes)
                if weights is None:
                    total.value += terms
                else:
                    weight = e.load(e.offset(weights.pointer, element, entry), element)
                    total.value = e.fma(terms, weight, total.value)
            e.store(e.offset(totals.pointer, element, column), total.value)
        done, lanes = end, lanes // 2


def _sum_picked(
    row: int,
    table: Floats,
    picks: Ints,
    weights: Floats,
    starts: Ints,
    totals: Floats,
    width: int,
    weighted: bool,
) -> None:
    own = totals[row * width : (row + 1) * width]
    _sum_rows(own, table, picks, weights if weighted else None, starts[row], starts[row + 1])


def sum_picked_rows(
    table: Value, picks: Value, rows: Value, count: Dim, weights: Value | None = None
) -> Value:
    """`count` rows, where entry `i` adds `weights[i] * table[picks[i]]` to row `rows[i]`.

    The entries of a row are added in their order, and 16-bit floats in float32. The caller checks
    that `picks` and `rows` are in range.
    """
    dtype, shape, table = table.dtype, (count, *table.shape[1:]), prim.widen(table)
    width = math.prod(shape[1:])
    if table.size == 0 or picks.size == 0 or count == 0:
        return prim.full(shape, 0, dtype)
    if not (dtype.is_floating and state.builder and state.builder.runs_kernels):
        terms = prim.take(table, picks)
        if weights is not None:
            terms *= prim.reshape(prim.widen(weights), [picks.size, *[1] * (table.ndim - 1)])
        zeros = prim.full(shape, 0, table.dtype)
        return prim.convert(prim.scatter("add", zeros, rows, terms), dtype)
    # For a matrix that is a constant, all but the last kernel are done once, in the prologue.
    starts, order = group_by_row(rows, count)
    inside = prim.max(prim.min(prim.convert(picks, dtypes.int64), table.shape[0] - 1), 0)
    narrow = prim.convert(inside, prim.position_dtype(table.shape[0]))
    factors = table if weights is None else prim.take(weights, order)
    return prim.kernel(
        _SUM_PICKED,
        [table, prim.take(narrow, order), factors, starts],
        [prim.Buffer(shape, dtype)],
        units=count,
        cycles=(picks.size + count) * (10 + width // 2),
        sizes=[width],
        options=[weights is not None],
    )[0]


_GROUP, _SUM_PICKED = prim.Algorithm(_group), prim.Algorithm(_sum_picked)
