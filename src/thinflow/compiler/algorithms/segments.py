"""Combines runs of rows that have one id, with the totals in registers."""

from __future__ import annotations

import math

from thinflow.compiler import prim
from thinflow.compiler.cpu.elements import extreme
from thinflow.compiler.cpu.emitter import Emitter, Reg, Variable
from thinflow.compiler.evaluate import identity_of
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Floats, Ints, View
from thinflow.compiler.native.operations import Operation
from thinflow.core import dtypes

# Eight AVX registers of totals leave the other eight for the terms.
_BYTES_IN_REGISTERS = 256
_SEGMENTS_IN_A_UNIT = 16


@Operation
def _combine_rows(e: Emitter, totals: View, rows: View, count: Reg, kind: str) -> None:
    """`rows` holds `count` rows, at least one, that are as long as `totals`."""
    size, width, done = totals.dtype.itemsize, totals.length, e.constant(0)
    element, lanes = "float" if size == 4 else "double", _BYTES_IN_REGISTERS // size
    first, divisor = identity_of(kind, dtypes.float32), count.cast("sitofp", element)
    while lanes:
        end = done + (width - done & -lanes)
        with e.loop(done, end, lanes) as column:
            total = Variable(e.constant(float(first), element, lanes if lanes > 1 else 0))
            with e.loop(0, count, 1, total) as row:
                at = e.offset(rows.pointer, element, row * width + column)
                terms = e.load(at, element, total.value.lanes)
                if kind in ("max", "min"):
                    total.value = extreme(e, kind, total.value, terms)
                else:
                    total.value = total.value * terms if kind == "mul" else total.value + terms
            result = total.value / divisor if kind == "mean" else total.value
            e.store(e.offset(totals.pointer, element, column), result)
        done, lanes = end, lanes // 2


def _combine_runs(
    unit: int, rows: Floats, ids: Ints, out: Floats, width: int, count: int, kind: str, empty: int
) -> None:
    first, start, beyond = unit * _SEGMENTS_IN_A_UNIT, 0, len(ids)
    while start < beyond:
        middle = (start + beyond) // 2
        if ids[middle] < first:
            start = middle + 1
        else:
            beyond = middle
    for segment in range(first, min(first + _SEGMENTS_IN_A_UNIT, count)):
        stop, totals = start, out[segment * width :][:width]
        while stop < len(ids) and ids[stop] == segment:
            stop += 1
        if stop > start:
            _combine_rows(totals, rows[start * width : stop * width], stop - start, kind)
        else:
            for column in range(width):
                totals[column] = empty
        start = stop


_COMBINE_RUNS = prim.Algorithm(_combine_runs)


def combine_runs(kind: str, rows: Value, ids: Value, count: Dim) -> Value:
    """The add, mul, max, min or mean of the rows of floats that have each id, in their order.

    The caller checks that the ids are sorted. An id that has no rows gets 0, or 1 as a product.
    """
    return prim.kernel(
        _COMBINE_RUNS,
        [rows, ids],
        [prim.Buffer((count, *rows.shape[1:]), rows.dtype)],
        units=(count + _SEGMENTS_IN_A_UNIT - 1) // _SEGMENTS_IN_A_UNIT,
        cycles=rows.size // 2 + 4 * ids.size,
        sizes=[math.prod(rows.shape[1:]), count],
        options=[kind, int(kind == "mul")],
    )[0]
