"""Updates of some rows of a table, where a row may be named more than once.

They work on a copy of just those rows, so they cost nothing for the rest of the table.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from thinflow.compiler.ir import Value, active_builder
from thinflow.compiler.prim import control
from thinflow.compiler.prim.constants import constant, full, iota
from thinflow.compiler.prim.elementwise import HALVES, convert, ne, select, widen
from thinflow.compiler.prim.indexing import dynamic_slice, dynamic_update, scatter, take
from thinflow.compiler.prim.layout import broadcast, reshape
from thinflow.compiler.prim.reductions import argsort, reduce, scan
from thinflow.core import dtypes


def _first_positions(rows: Value) -> Value:
    """For each element of a vector, the position of the first that equals it."""
    order = argsort(rows)
    ordered, places = take(rows, order), iota(rows.shape, 0, order.dtype)
    starts = scan("max", select(ne(ordered, take(ordered, places - 1)), places, 0), 0)
    return scatter("set", full(rows.shape, 0, order.dtype), order, take(order, starts))


def scatter_rows(kind: str, table: Value, indices: Value, updates: Value) -> Value:
    """`scatter`, which for 16-bit floats widens only the rows that it changes."""
    if kind == "set" or table.dtype not in HALVES or not 0 < 4 * indices.size < table.shape[0]:
        return scatter(kind, table, indices, updates)
    rows = reshape(indices, [indices.size])
    updates = broadcast(updates, indices.shape + table.shape[1:])
    updates, firsts = reshape(updates, rows.shape + table.shape[1:]), _first_positions(rows)
    combined = scatter(kind, widen(take(table, rows)), firsts, widen(updates))
    return scatter("set", table, rows, convert(take(combined, firsts), table.dtype))


def update_rows(
    step: Callable[[Sequence[Value], Value], Sequence[Value]],
    tables: Sequence[Value],
    rows: Value,
    operands: Value,
) -> list[Value]:
    """The tables once `step(their rows, operand)` has replaced each of `rows`, in order.

    All first updates are made at once, and only the repeats one by one.
    """
    builder, firsts = active_builder(), _first_positions(rows)
    repeated = ne(firsts, iota(rows.shape, 0, firsts.dtype))
    count = reduce("sum", convert(repeated, dtypes.int64), [0])
    repeats_first = argsort(convert(~repeated, dtypes.int32))
    initial = [
        count > 0,
        constant(0, dtypes.int64),
        *step([take(x, rows) for x in tables], operands),
    ]
    body = control.new_scope()
    _, turn, *copies = (builder.parameter(x.shape, x.dtype, body) for x in initial)
    with builder.inside(body):
        position = take(repeats_first, turn)
        corner, one = [0] * (operands.ndim - 1), (1, *operands.shape[1:])
        place: list[Value | int] = [take(firsts, position), *corner]
        # The rows are copied out first, so that the loop can change its buffers in place.
        old = [control.copy(dynamic_slice(x, place, one), body) for x in copies]
        new = step(old, dynamic_slice(operands, [position, *corner], one))
        changed = [dynamic_update(x, row, place) for x, row in zip(copies, new, strict=True)]
        following = [turn + 1 < count, turn + 1, *changed]
    copies = control.loop(body, initial, following)[2:]
    return [scatter("set", x, rows, take(y, firsts)) for x, y in zip(tables, copies, strict=True)]
