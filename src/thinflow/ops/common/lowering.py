"""Runs an op's lowering with NumPy, as the kernel of an op that has no other."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Sequence
from typing import Protocol

from thinflow.compiler import ir
from thinflow.compiler.replay import Recorder, Replay
from thinflow.core import dtypes
from thinflow.core.errors import InvalidArgumentError, UnimplementedError
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.resources import Cell
from thinflow.core.tensor import box
from thinflow.core.types import Array

# Beyond this NumPy's own time is what counts, and a replay would hold all temporaries at once.
_MOST_ELEMENTS = 1 << 14
_MOST_SHAPES = 32
# The calls without a replay that are recorded. Ops that look at ever new values soon stop trying.
_RECORDED_AT = frozenset({2, 4, 8, 16})


class LoweredVariable(Protocol):
    """What a lowering gets for an input that is a variable's handle."""

    dtype: dtypes.DType

    def read(self) -> ir.Value: ...

    def write(self, value: ir.Value) -> None: ...


class EagerState:
    """A `LoweredVariable` whose cell gets what was written once the lowering is over."""

    def __init__(self, cell: Cell, value: ir.Value | None) -> None:
        self.cell, self.dtype, self.value = cell, cell.dtype, value
        self.is_written = False

    def read(self) -> ir.Value:
        return ir.wrap(self.cell.read(), self.dtype) if self.value is None else self.value

    def write(self, value: ir.Value) -> None:
        self.value, self.is_written = value, True


class _Habit:
    """What is known of the calls of one op that have the same shapes."""

    def __init__(self) -> None:
        self.misses = 0
        self.replays: list[tuple[Replay, Sequence[int]]] = []
        """Each with the inputs whose cells get its last results."""


def input_dtypes(op: OpDef, attrs: Attrs) -> list[dtypes.DType]:
    """The dtypes of the flat inputs, with a hidden variable last."""
    declared = [dtype for argument in op.inputs for dtype in argument.dtypes(attrs)]
    return declared + [dtypes.resource] * (op.state is not None)


def run_lowering(op: OpDef, attrs: Attrs, arrays: Sequence[Array]) -> list[Array]:
    """A small op that keeps coming with the same shapes only repeats its NumPy calls."""
    cells = {
        place: _cell(op, array[()])
        for place, array in enumerate(arrays)
        if array.dtype.hasobject
        and array.ndim == 0
        and input_dtypes(op, attrs)[place] is dtypes.resource
    }
    if not cells:
        return _run(op, attrs, arrays, cells)
    with contextlib.ExitStack() as locks:
        for cell in sorted(cells.values(), key=id):
            locks.enter_context(cell.lock)
        return _run(op, attrs, arrays, cells)


def _run(op: OpDef, attrs: Attrs, arrays: Sequence[Array], cells: dict[int, Cell]) -> list[Array]:
    if cells:
        if len({cell for cell in cells.values() if cell.value_shape is not None}) < len(cells):
            return _evaluate(op, attrs, arrays, cells, None)
        arrays = [cells[n].read() if n in cells else array for n, array in enumerate(arrays)]
    habits: dict[Hashable, _Habit] = attrs.executables.setdefault(Replay, {})
    habit = habits.get(key := tuple([(array.shape, array.dtype) for array in arrays]))
    if habit is None:
        if len(habits) >= _MOST_SHAPES:
            habits.clear()
        habit = habits[key] = _Habit()
    for replay, written in habit.replays:
        if (results := replay(arrays)) is not None:
            for place in reversed(written):
                cells[place].write(results.pop())
            return results
    habit.misses += 1
    is_small = sum(array.size for array in arrays) <= _MOST_ELEMENTS
    records = is_small and habit.misses in _RECORDED_AT
    return _evaluate(op, attrs, arrays, cells, habit if records else None)


def _evaluate(
    op: OpDef, attrs: Attrs, arrays: Sequence[Array], cells: dict[int, Cell], habit: _Habit | None
) -> list[Array]:
    """Runs the lowering itself. Given a habit, it adds a replay to that."""
    kinds = [cells[n].dtype if n in cells else x for n, x in enumerate(input_dtypes(op, attrs))]
    recorder = Recorder() if habit else None
    values = list(map(recorder.input if recorder else ir.wrap, arrays, kinds))
    states = {cell: EagerState(cell, values[n] if recorder else None) for n, cell in cells.items()}
    given = [states[cells[n]] if n in cells else value for n, value in enumerate(values)]
    # Folding a constant can bring us here in the middle of a compilation.
    outer = ir.state.builder, ir.state.recorder
    ir.state.builder, ir.state.recorder = None, recorder
    try:
        results = op.call_rule("lower", given, attrs)
    except ir.NotLowerable as reason:
        raise UnimplementedError.of(f"{op.name} cannot run here: {reason}") from None
    finally:
        ir.state.builder, ir.state.recorder = outer
    written = {n: states[cell].read() for n, cell in cells.items() if states[cell].is_written}
    gives_values = all(isinstance(result, ir.Value) for result in results)
    replay = recorder and recorder.replay([*results, *written.values()] if gives_values else [])
    if habit and replay and gives_values:
        habit.replays.append((replay, list(written)))
    for place, value in written.items():
        cells[place].write(value.content)
    return [box(r.cell) if isinstance(r, EagerState) else r.array for r in results]


def _cell(op: OpDef, resource: object) -> Cell:
    if not isinstance(resource, Cell):
        raise InvalidArgumentError.of(f"{op.name} needs a variable, not {type(resource).__name__}.")
    return resource
