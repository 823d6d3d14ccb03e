"""Joins neighbouring kernels that work row by row, as those of a softmax or a normalisation do.

Each part computes what it did alone, in the same order, so no bit changes.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence

from thinflow.compiler.extents import Dim, exact_quotient, hint, is_static, same
from thinflow.compiler.forms import Form, Var, merge_loops
from thinflow.compiler.ir import T, Value
from thinflow.compiler.kernels import Chain, Kernel, Load, Store
from thinflow.compiler.primitives import PIECEWISE

# Fewer elements stay in the second-level cache between kernels anyway.
_FROM_ELEMENTS = 1 << 17
# Shorter rows would wait for each reduction, and longer ones leave the first-level cache.
_ROW_SIZES = range(96, 1 << 13)
_MOST_PARTS = 8


def _rows_of(kernel: Kernel) -> Dim | None:
    """For a large reduction along rows, their number."""
    reduction = kernel.reduction
    if reduction is None or not reduction.along_rows or kernel.in_scalars:
        return None
    rows, size = (math.prod(v.extent for v in vs) for vs in (kernel.variables, reduction.variables))
    large = is_static([size]) and size in _ROW_SIZES and hint(rows) * size >= _FROM_ELEMENTS
    return rows if large else None


def _row_variables(kernel: Kernel, rows: Dim) -> list[Var] | None:
    """The outermost variables, if they count just those rows as one loop."""
    if kernel.product or kernel.serial or any(e.op in ("philox", "reload") for e in kernel.exprs):
        return None
    if kernel.reduction and kernel.reduction.remaining:
        return None
    if kernel.in_scalars or not is_static([kernel.length]):
        return None
    for count in range(1, len(kernel.variables) + 1):
        outer = kernel.variables[:count]
        if same(math.prod(var.extent for var in outer), rows):
            return outer if len(merge_loops(outer, kernel.forms())) == 1 else None
    return None


def _row_size(buffer: Value, rows: Dim) -> int | None:
    size = exact_quotient(buffer.size, rows)
    return size if type(size) is int and size < _ROW_SIZES.stop else None


def _stays_in_row(buffer: Value, form: Form, outer: list[Var], rows: Dim) -> bool:
    size = _row_size(buffer, rows)
    rest = {var: step for var, step in form.terms.items() if var not in outer}
    numbers = [form.offset, *rest.values(), *(var.extent for var in rest)]
    if size is None or not is_static(numbers) or not same(form.coefficient(outer[-1]), size):
        return False
    ends = [step * (var.extent - 1) for var, step in rest.items()]
    lowest, highest = (form.offset + sum(pick(end, 0) for end in ends) for pick in (min, max))
    return lowest >= 0 and highest < size


def _fits(kernel: Kernel, rows: Dim, written: set[Value]) -> bool:
    """Whether each of its rows needs only the same row of what the chain has written."""
    outer = _row_variables(kernel, rows)
    if outer is None:
        return False
    if any(
        store.buffer.op in PIECEWISE or store.buffer.op == "parameter" for store in kernel.stores
    ):
        return False
    touched = [(store.buffer, store.form) for store in kernel.stores]
    touched += [(load.buffer, load.form) for load in kernel.loads() if load.buffer in written]
    inner = kernel.variables[len(outer) :][-1:]
    gathers = any(hint(x.form.coefficient(var)) > 1 for x in kernel.loads() for var in inner)
    return not gathers and all(_stays_in_row(*each, outer, rows) for each in touched)


def _run_from(steps: Sequence[object], start: int) -> tuple[list[Kernel], Dim]:
    first = steps[start]
    rows = _rows_of(first) if isinstance(first, Kernel) else None
    if rows is None:
        return [], 0
    run: list[Kernel] = []
    written: set[Value] = set()
    for step in steps[start : start + _MOST_PARTS]:
        if not (isinstance(step, Kernel) and _fits(step, rows, written)):
            break
        run.append(step)
        written.update(store.buffer for store in step.stores)
    return run, rows


def _joined(run: list[Kernel], rows: Dim, readers: collections.Counter[Value]) -> Chain:
    written = {store.buffer: None for kernel in run for store in kernel.stores}
    own = collections.Counter(load.buffer for kernel in run for load in kernel.loads())
    chain = Chain(run[0].origin, rows=rows)
    chain.scratch = {x: _row_size(x, rows) or 1 for x in written if own[x] == readers[x]}
    for kernel in run:
        outer = _row_variables(kernel, rows) or []
        chain.origins.update(kernel.origins)
        chain.exprs += [load for load in kernel.loads() if load.buffer not in written]
        chain.stores += [store for store in kernel.stores if store.buffer not in chain.scratch]
        accesses: list[Load | Store] = [*kernel.loads(), *kernel.stores]
        for access in accesses:
            if access.buffer in chain.scratch:
                terms = {var: step for var, step in access.form.terms.items() if var not in outer}
                access.form = Form(access.form.offset, terms)
        part = dataclasses.replace(kernel, variables=kernel.variables[len(outer) :])
        chain.parts.append((part, outer[-1]))
    chain.serial = [chain.parts[0][1]]  # It stores before it has loaded all, so is never in place.
    return chain


def chained(steps: Sequence[T], readers: collections.Counter[Value]) -> Iterator[T | Chain]:
    """The steps, with chains in place of their parts. `readers` counts each use of a buffer."""
    start = 0
    while start < len(steps):
        run, rows = _run_from(steps, start)
        yield _joined(run, rows, readers) if len(run) > 1 else steps[start]
        start += max(len(run), 1)


def count_readers(kernels: Iterable[Kernel], kept: Iterable[Value]) -> collections.Counter[Value]:
    """`kept` are the values that something other than a kernel needs in memory."""
    return collections.Counter([*kept, *(load.buffer for each in kernels for load in each.loads())])
