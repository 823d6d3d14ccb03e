"""The back end that runs emitted code on arrays in main memory."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import cast

import numpy as np

from thinflow.compiler import extents
from thinflow.compiler.cpu import buffers, driver
from thinflow.compiler.cpu.program import Program
from thinflow.compiler.cpu.routine import Instance
from thinflow.compiler.cpu.target import host
from thinflow.compiler.cpu.threads import planned_threads
from thinflow.compiler.ir import NATIVE, Builder
from thinflow.compiler.prim import control, variables
from thinflow.core.device_names import full_name
from thinflow.core.graph import Operation
from thinflow.core.ownership import Block
from thinflow.core.resources import Cell
from thinflow.runtime.backends.base import Backend, Buffer, Compilation, Direct, SteadyCall
from thinflow.runtime.backends.direct import Allocation, straight_line
from thinflow.runtime.lowering.descriptions import Lower, general_lowering

# Vectors that straddle cache lines slow the work on what fits the caches. Larger is not copied.
_WORTH_ALIGNING = range(buffers.POOLED_FROM_BYTES, 8 << 20)


class CpuBackend:
    device_name = full_name("CPU:0")
    native = NATIVE
    symbolic_sizes = free_reshapes = stops_loops = keeps_plans = True

    def cache_key(self) -> object:
        return host(), planned_threads()

    def builder(self) -> Builder:
        driver.compile_ahead()
        from thinflow.compiler.cpu.rules import RULES

        return Builder(RULES)

    def lowering_of(self, node: Operation) -> Lower | None:
        return general_lowering(node)

    def compile(self, compilation: Compilation) -> _Program:
        return _Program(compilation)

    def to_host(self, value: Buffer) -> np.ndarray:
        return value  # type: ignore[return-value]

    def wait(self) -> None:
        """A check is raised by its own call."""

    def send_ahead(self, arrays: Sequence[object]) -> None:
        """They are in main memory already."""

    def adopt(self, array: np.ndarray) -> Buffer:
        return array

    def read(self, cell: Cell) -> Buffer:
        return cell.read()

    def write(self, cell: Cell, value: Buffer) -> None:
        cell.write(self.to_host(value))


CPU: Backend = CpuBackend()


class _Program:
    def __init__(self, compilation: Compilation) -> None:
        from thinflow.compiler.cpu.assembly import assemble

        builder, results = compilation.builder, compilation.results
        assigned = {x for effect in builder.main.effects for x in variables.assigned_by(effect)}
        self._assigned = [home in assigned for home in compilation.homes]
        self._dtypes = [result.dtype for result in results]
        self._shapes = extents.evaluator([result.shape for result in results])
        parameters = [*compilation.tensors, *compilation.homes]
        self._program = assemble(builder, parameters, control.own_results(results, builder.main))

    def prepare(
        self, weights: Sequence[Buffer], identities: Sequence[Hashable]
    ) -> Sequence[Buffer]:
        return self._program.prologue.run(cast("Sequence[np.ndarray]", weights), identities)

    def instantiate(self, symbols: Mapping[str, int]) -> _Run:
        results = []
        for shape, dtype in zip(self._shapes(symbols), self._dtypes, strict=True):
            small = math.prod(shape) * dtype.size < buffers.POOLED_FROM_BYTES
            make = np.empty if small and not buffers.POISONED else buffers.allocate
            results.append(Allocation(make, shape, dtype.numpy))
        return _Run(self._program, self._program.instantiate(symbols), results, self._assigned)


class _Run:
    def __init__(
        self, program: Program, instance: Instance, results: list[Allocation], assigned: list[bool]
    ) -> None:
        self._program, self._instance = program, instance
        self._results, self._assigned = results, assigned

    def __call__(
        self, prepared: Sequence[Buffer], tensors: Sequence[Buffer], cells: Sequence[Cell]
    ) -> Sequence[Buffer]:
        results = [make(shape, dtype) for make, shape, dtype in self._results]
        arrays: list[np.ndarray] = [*prepared]  # type: ignore[list-item]
        array: np.ndarray
        for array in tensors:  # type: ignore[assignment]
            arrays.append(array if array.flags.c_contiguous else array.copy())
        if cells:
            for cell, assigned in zip(cells, self._assigned, strict=False):
                arrays.append(_own_array(cell) if assigned else np.ascontiguousarray(cell.read()))
        self._instance.run(arrays + results)
        return results

    def direct(self, call: SteadyCall) -> Direct:
        return straight_line(call, self._instance, self._results)


def _own_array(cell: Cell) -> np.ndarray:
    """The variable's array, after a copy if anything else could see it change."""
    array = cell.take_if_sole()
    if array is None or (type(array.base) is not Block and array.nbytes in _WORTH_ALIGNING):
        old = cell.read()
        array = buffers.allocate(old.shape, old.dtype)
        array[...] = old
        cell.array = array
    return array
