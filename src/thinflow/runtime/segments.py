"""A segment: the steps of a stage that lower for some shapes, as one native call."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thinflow.compiler import extents
from thinflow.compiler.cpu.buffers import POOLED_FROM_BYTES, Block, allocate
from thinflow.compiler.cpu.program import Program
from thinflow.compiler.extents import Shape
from thinflow.core.dtypes import DType
from thinflow.core.resources import Cell


@dataclass(eq=False)
class Binding:
    """The resources and captured tensors of a call, which seldom change from one to the next."""

    held: Sequence[np.ndarray]
    cells: dict[int, Cell]
    """By position among the stage's values."""
    key: Any
    steady: bool
    """Whether `key` stays right for as long as `held` are the same."""
    calls: dict[Any, Any] = field(default_factory=dict)


Source = int | Cell
"""A position among the stage's values, which may hold a variable, or a hidden variable."""


@dataclass(eq=False)
class Segment:
    """A call collects arrays in one list, in which everything else here is a position.

    The list has the stage's values, the `variables`' old values, the results, the `constants`,
    the `weights` if `passes_weights`, and what is `derived`.
    """

    program: Program | None = None
    weights: list[Source] = field(default_factory=list)
    variables: list[Source] = field(default_factory=list)
    """Those that a call locks, since it may write them."""
    parameters: list[int] = field(default_factory=list)
    results: list[tuple[Shape, DType]] = field(default_factory=list)
    overwrites: dict[int, int] = field(default_factory=dict)
    """For a result, the variable whose array it may take."""
    constants: list[np.ndarray] = field(default_factory=list)
    passes_weights: bool = False
    derived: list[tuple[Callable[..., Any] | Shape, list[int]]] = field(default_factory=list)
    """Each is a function of earlier items, or the shape to give one."""
    writes: list[tuple[int, int]] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    following: Any = None
    """The stage that runs next, if there is one."""
    prepared: Any = None

    def __post_init__(self) -> None:
        self._shapes: Any = None

    def shapes(self, symbols: Mapping[str, int]) -> list[tuple[int, ...]]:
        """Those of the results, and then those that `derived` gives."""
        if self._shapes is None:
            reshaped = [how for how, _ in self.derived if isinstance(how, tuple)]
            self._shapes = extents.evaluator([*(shape for shape, _ in self.results), *reshaped])
        return self._shapes(symbols)

    def prepare(self, binding: Binding, values: Sequence[np.ndarray]) -> Any:
        """Runs the prologue, unless every weight is the array that it was the last time.

        Holding those arrays keeps anything from updating them in place.
        """
        epoch, before = Cell.epoch, self.prepared
        cells = binding.cells
        weights = [cells[at].read() if at in cells else values[at] for at in self.weights]  # type: ignore[index]
        if before is not None and all(map(operator.is_, weights, before[2])):
            arrays = before[3]
        else:
            self.prepared = before = None  # So that the old results' memory can be used again.
            arrays = self.program.prepare(weights) if self.program else []
        self.prepared = prepared = binding, epoch, weights, arrays
        return prepared


class Call:
    """A segment with every size known."""

    def __init__(self, segment: Segment, symbols: Mapping[str, int]) -> None:
        self.segment = segment
        self.instance = segment.program and segment.program.instantiate(symbols)
        shapes = iter(segment.shapes(symbols))
        self.results = []
        for _, dtype in segment.results:
            shape = next(shapes)
            small = np.prod(shape, dtype=float) * dtype.size < POOLED_FROM_BYTES
            self.results.append((np.empty if small else allocate, shape, dtype.numpy))
        self.derived = [
            (
                operator.methodcaller("reshape", next(shapes)) if isinstance(how, tuple) else how,
                items,
            )
            for how, items in segment.derived
        ]

    def __call__(self, binding: Binding, values: list[np.ndarray]) -> list[np.ndarray]:
        """Adds to `values`, and gives those of the next stage."""
        segment = self.segment
        prepared = segment.prepared
        if (
            prepared is None
            or prepared[0] is not binding
            or (prepared[2] and prepared[1] is not Cell.epoch)
        ):
            del prepared
            prepared = segment.prepare(binding, values)
        if segment.variables:
            self._run_locked(binding, values, prepared)
        else:
            self._run(values, [make(shape, dtype) for make, shape, dtype in self.results], prepared)
        return [values[at] for at in segment.outputs]

    def _run(self, values: list[np.ndarray], results: list[np.ndarray], prepared: Any) -> None:
        segment = self.segment
        if self.instance:
            arrays = [*prepared[3]]
            for at in segment.parameters:
                array = values[at]
                arrays.append(array if array.flags.c_contiguous else array.copy())
            self.instance.run(arrays + results)
        values += results
        values += segment.constants
        if segment.passes_weights:
            values += prepared[2]
        for function, items in self.derived:
            values.append(function(*[values[at] for at in items]))

    def _run_locked(self, binding: Binding, values: list[np.ndarray], prepared: Any) -> None:
        segment = self.segment
        cells = [binding.cells[at] if isinstance(at, int) else at for at in segment.variables]
        locks = [cell.lock for cell in sorted(cells, key=id)]
        taken = 0
        try:
            for lock in locks:
                lock.acquire()
                taken += 1
            results, overwrites = [], segment.overwrites
            for number, (make, shape, dtype) in enumerate(self.results):
                old = _sole_array(cells[overwrites[number]]) if number in overwrites else None
                results.append(make(shape, dtype) if old is None else old)
            values += [cell.array for cell in cells]  # type: ignore[misc]
            self._run(values, results, prepared)
            for variable, at in segment.writes:
                cell = cells[variable]
                cell.array = values[at]
                cell.version += 1
        finally:
            Cell.epoch = object()
            for lock in locks[:taken]:
                lock.release()


def _sole_array(cell: Any) -> np.ndarray | None:
    """The variable's array, if nothing else can see it. A large one must also be aligned."""
    if sys.getrefcount(cell.array) != 2:  # The cell's reference, and the argument.
        return None
    array = cell.array
    if type(array.base) is Block:
        return array
    small = array.base is None and array.nbytes < POOLED_FROM_BYTES
    return array if small and array.flags.carray else None
