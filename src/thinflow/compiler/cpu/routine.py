"""A list of steps as the driver's table, with the code of its kernels."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import ClassVar, Protocol

import numpy as np

from thinflow.compiler import extents
from thinflow.compiler.cpu import buffers, jit
from thinflow.compiler.cpu.driver import driver
from thinflow.compiler.cpu.words import (
    ALWAYS_SHARE_FROM_CYCLES,
    ARENA,
    ARENA_HEADER_BYTES,
    SHARE_FROM_CYCLES,
    Code,
    Header,
)
from thinflow.compiler.ir import Origin
from thinflow.compiler.prim.checks import CheckFailed, describe_failure
from thinflow.compiler.statistics import Summary
from thinflow.core.cancellation import check_cancelled
from thinflow.core.dtypes import DType
from thinflow.core.errors import InternalError, OpError

# Buffers whose distance is a multiple of a page would compete for the same sets of the cache.
_STAGGER = 5 * buffers.ALIGNMENT
FIRST_SLOT = 2
"""Among a call's arrays, the position of the first after the arena and the table."""


def aligned(size: int) -> int:
    return -(-size // buffers.ALIGNMENT) * buffers.ALIGNMENT


@dataclass(slots=True)
class Failure:
    """What to raise when a check fails."""

    origin: Origin
    message: str
    error: type[OpError]
    dtype: DType | None
    """Of the value to report, whose address follows the check in the table."""


@dataclass(eq=False)
class Routine:
    """A table in which only sizes and addresses are open. `link` fills in the addresses."""

    table: np.ndarray
    units: dict[int, jit.Unit]
    """The code whose address belongs at each of these positions."""
    sizes: extents.Evaluator
    """Gives the sizes in each of the arena's regions, the open words, and the open constants."""
    regions: int
    open_words: list[int]
    open_constants: list[tuple[int, np.dtype, int]]
    """The byte at which each starts in the table, its dtype and its number of elements."""
    in_arena: np.ndarray
    """The positions of the offsets into the arena, and then the region of each."""
    failures: dict[int, Failure]
    summaries: dict[int, Summary]
    """Of each kernel, by its position in the table."""
    repeats: bool
    """Whether it has a loop."""

    def link(self) -> None:
        self.driver = driver()
        self._code = jit.link(list(self.units.values()))
        self.table[list(self.units)] = [code.address for code in self._code]
        self.table[Header.POOL] = self.driver.pool_address
        self._cycles = [position + 4 for position in self.summaries]

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, table=np.array(state["table"]))
        self.link()

    def instantiate(self, symbols: Mapping[str, int]) -> Instance:
        table, sizes = self.table.copy(), self.sizes(symbols)
        regions = [aligned(max(region)) + _STAGGER for region in sizes[: self.regions]]
        *starts, arena_bytes = itertools.accumulate(regions, initial=ARENA_HEADER_BYTES)
        if arena_bytes >= 1 << 60:
            raise MemoryError(f"the intermediate results would take {arena_bytes} bytes")
        end = self.regions + len(self.open_words)
        table[self.open_words] = sizes[self.regions : end]
        table[self.in_arena[0]] += np.array(starts, np.int64)[self.in_arena[1]]
        for at, dtype, count in self.open_constants:
            table.view(np.uint8)[at:].view(dtype)[:count] = np.array(sizes[end : end + count])
            end += count
        cycles = table[self._cycles].tolist()
        shared = [each for each in cycles if each >= SHARE_FROM_CYCLES]
        table[Header.SHARES] = bool(shared)
        table[Header.HAS_TRIALS] = bool(shared) and min(shared) < ALWAYS_SHARE_FROM_CYCLES
        table[Header.KEEPS_GIL] = not self.repeats and sum(cycles) < SHARE_FROM_CYCLES
        return Instance(self, table, arena_bytes, symbols)


class Observer(Protocol):
    def now(self) -> int: ...

    def kernel(
        self, summary: Summary, symbols: Mapping[str, int], start: int, end: int
    ) -> None: ...

    def begin(self) -> tuple[int, int]: ...

    def host_step(self, node: Origin, reason: str, begun: tuple[int, int]) -> None: ...


class Instance:
    """A routine with every extent known."""

    __slots__ = ("arena_words", "drive", "routine", "symbols", "table")

    observer: ClassVar[Observer | None] = None
    """While profiling, it is told of each kernel, with when it started and ended."""

    def __init__(
        self, routine: Routine, table: np.ndarray, arena_bytes: int, symbols: Mapping[str, int]
    ) -> None:
        self.routine = routine
        self.drive = routine.driver.run
        self.table = table
        self.arena_words = arena_bytes // 8
        self.symbols = symbols

    def run(self, arrays: Sequence[np.ndarray]) -> None:
        """`arrays` are the call's, after the arena and the table."""
        arena = buffers.take_arena(self.arena_words)
        if (observer := self.observer) is not None:
            self._run_observed(observer, arena, arrays)
        elif status := self.drive(everything := (arena, self.table, *arrays)):
            self.finish(status, everything)
        buffers.arenas.append(arena)

    def finish(self, status: int, everything: tuple[np.ndarray, ...]) -> None:
        """Goes on from where the driver returned early, or raises why it cannot."""
        while status:
            self._prepare_to_resume(status, everything)
            status = self.drive(everything)

    def _prepare_to_resume(self, status: int, everything: tuple[np.ndarray, ...]) -> None:
        if status < 0:
            raise self._failure(-status, everything)
        check_cancelled()
        self.routine.driver.start_workers()
        everything[ARENA][0] = status

    def _run_observed(
        self, observer: Observer, arena: np.ndarray, arrays: Sequence[np.ndarray]
    ) -> None:
        """With no fuel and nothing that runs at once, the driver returns after each instruction."""
        faithful = self.table.copy()
        faithful[Header.FUEL] = faithful[Header.HAS_TRIALS] = 0
        table = faithful.copy()
        table[list(self.routine.summaries)] = Code.RUN_WHOLE
        everything, status = (arena, table, *arrays), int(Header.START)
        try:
            while status:
                summary = self.routine.summaries.get(status)
                self._prepare_to_resume(status, everything)
                start = observer.now()
                status = self.drive(everything)
                end = observer.now()
                if summary is not None:
                    observer.kernel(summary, self.symbols, start, end)
        finally:
            if status > 0 and faithful[status] == Code.RUN_AT_ONCE:  # An update is half done.
                arena[0] = status
                self.drive((arena, faithful, *arrays))

    def _failure(self, position: int, everything: tuple[np.ndarray, ...]) -> CheckFailed:
        if position in self.routine.summaries:
            origin = next(iter(self.routine.summaries[position].origins), None)
            return CheckFailed(InternalError.of("A kernel's index is out of range."), origin)
        failure, value = self.routine.failures[position], None
        if failure.dtype is not None:
            slot, offset = self.table[position + 6 : position + 8]
            content = everything[slot].reshape(-1).view(np.uint8)[offset:]
            value = content[: failure.dtype.size].view(failure.dtype.numpy).reshape(())
        message = describe_failure(extents.fill_in(failure.message, self.symbols), value)
        return CheckFailed(failure.error.of(message), failure.origin)
