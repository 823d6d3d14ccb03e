"""A list of steps as the driver's table, with the code of its kernels."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from thinflow.compiler import extents, statistics
from thinflow.compiler.cpu import buffers, jit
from thinflow.compiler.cpu.codegen import emit
from thinflow.compiler.cpu.driver import (
    ARENA,
    ARENA_HEADER_BYTES,
    FUEL,
    TABLE,
    Code,
    Header,
    driver,
)
from thinflow.compiler.cpu.frame import Address, Helper
from thinflow.compiler.cpu.pool import SHARE_FROM_CYCLES
from thinflow.compiler.cpu.target import host
from thinflow.compiler.extents import Dim, Extent
from thinflow.compiler.ir import Origin, Value
from thinflow.compiler.kernels import Kernel
from thinflow.compiler.memory import Plan
from thinflow.compiler.prim.checks import CheckFailed, describe_failure
from thinflow.compiler.schedule import Check, Control, Step
from thinflow.compiler.summary import Summary, summarize
from thinflow.core.cancellation import check_cancelled
from thinflow.core.dtypes import DType
from thinflow.core.errors import InternalError, OpError

# Buffers whose distance is a multiple of a page would compete for the same sets of the cache.
_STAGGER = 5 * buffers.ALIGNMENT
TABLE_CONSTANT_BYTES = 2048
FIRST_SLOT = 2
"""Among a call's arrays, the position of the first after the arena and the table."""


def fits_table(constant: Value) -> bool:
    return constant.holds_extents or constant.content.nbytes <= TABLE_CONSTANT_BYTES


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


class Routine:
    """`slots` has the array of each buffer that is neither in the arena nor a small constant."""

    def __init__(self, plan: Plan, slots: Mapping[Value, int]) -> None:
        self.driver = driver()
        self.failures: dict[int, Failure] = {}
        self.summaries: dict[int, Summary] = {}
        """Of each kernel, by its position in the table."""
        writer = _Writer(self, plan, slots)
        with statistics.timed("emit"):
            writer.steps(plan.main.steps)
        words = writer.finish()
        with statistics.timed("LLVM"):
            self._code = jit.load(list(writer.texts.values()))
        for position, code in zip(writer.texts, self._code, strict=True):
            words[position] = code.address
        self._variable = [n for n, word in enumerate(words) if isinstance(word, Extent)]
        self._regions = len(writer.sizes)
        self._in_arena = np.array(writer.in_arena, np.intp).reshape(-1, 2).T
        self._cycles = [position + 4 for position in self.summaries]
        constants = writer.constants.items()
        self._sized = [
            (at, c.dtype.numpy, c.content.size) for c, at in constants if c.holds_extents
        ]
        self._sizes = extents.evaluator(
            [
                *(tuple(set(sizes)) for sizes in writer.sizes),
                *(words[n] for n in self._variable),
                *(size for c, _ in constants if c.holds_extents for size in c.content.flat),
            ]
        )
        self._table = np.array(
            [0 if isinstance(w, Extent) else min(w, 2**63 - 1) for w in words], np.int64
        )
        for constant, at in constants:
            if not constant.holds_extents:
                content = np.frombuffer(constant.content.tobytes(), np.uint8)
                self._table.view(np.uint8)[at : at + len(content)] = content

    def instantiate(self, symbols: Mapping[str, int]) -> Instance:
        table, sizes = self._table.copy(), self._sizes(symbols)
        regions = [aligned(max(region)) + _STAGGER for region in sizes[: self._regions]]
        *starts, arena_bytes = itertools.accumulate(regions, initial=ARENA_HEADER_BYTES)
        if arena_bytes >= 1 << 60:
            raise MemoryError(f"the intermediate results would take {arena_bytes} bytes")
        end = self._regions + len(self._variable)
        table[self._variable] = sizes[self._regions : end]
        table[self._in_arena[0]] += np.array(starts, np.int64)[self._in_arena[1]]
        for at, dtype, count in self._sized:
            table.view(np.uint8)[at:].view(dtype)[:count] = np.array(sizes[end : end + count])
            end += count
        table[Header.SHARES] = (table[self._cycles] >= SHARE_FROM_CYCLES).any()
        return Instance(self, table, arena_bytes, symbols)


class Observer(Protocol):
    def now(self) -> int: ...

    def kernel(
        self, summary: Summary, symbols: Mapping[str, int], start: int, end: int
    ) -> None: ...

    def host_step(self, node: Origin, reason: str, start: int, end: int) -> None: ...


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
        faithful[Header.FUEL] = 0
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


class _Writer:
    def __init__(self, routine: Routine, plan: Plan, slots: Mapping[Value, int]) -> None:
        self.routine, self.plan, self.slots, self.target = routine, plan, slots, host()
        self.regions, self.sizes = plan.layout()
        self.words: list[Dim] = [FUEL, 0, routine.driver.pool_address]
        self.texts: dict[int, str] = {}
        self.in_arena: list[tuple[int, int]] = []
        self.constants: dict[Value, int] = {}
        self._in_table: list[tuple[int, Value]] = []

    def address(self, buffer: Value, offset: Dim = 0) -> None:
        storage, position = self.plan.storage(buffer), len(self.words) + 1
        outside = storage.outside
        if outside is None:
            self.in_arena.append((position, self.regions[storage]))
            self.words += ARENA, offset
        elif outside.op == "const" and fits_table(outside):
            self._in_table.append((position, outside))
            self.words += TABLE, offset
        else:
            self.words += self.slots[outside], offset

    def jump(self, code: Code, *addresses: Value, target: int = 0) -> int:
        """Gives the position of the jump's target, for `land`."""
        self.words += int(code), target
        position = len(self.words) - 1
        for buffer in addresses:
            self.address(buffer)
        return position

    def land(self, jump: int) -> None:
        self.words[jump] = len(self.words)

    def steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Kernel):
                self.kernel(step)
            elif isinstance(step, Check):
                self.check(step)
            else:
                assert isinstance(step, Control)
                self.control(step)

    def kernel(self, kernel: Kernel) -> None:
        text, parameters, units, cycles = emit(kernel, self.target)
        self.routine.summaries[len(self.words)] = summarize(kernel)
        follows = self.plan.unbroken.get(kernel)
        code = Code.RUN if follows is None else Code.RUN_AT_ONCE if follows else Code.RUN_WHOLE
        end = self.jump(code)
        self.texts[len(self.words)] = text
        self.words += 0, units, cycles
        for parameter in parameters:
            if isinstance(parameter, Address):
                self.address(parameter.buffer, parameter.offset)
                continue
            if isinstance(parameter, Helper):
                self.texts[len(self.words)], parameter = parameter.text, 0
            self.words.append(parameter)
        self.land(end)

    def check(self, check: Check) -> None:
        node, (ok, *value) = check.node, check.buffers
        dtype = value[0].dtype if value else None
        self.routine.failures[len(self.words)] = Failure(
            node.origin, node.message, node.error, dtype
        )
        self.jump(Code.CHECK, ok)
        if value:  # A jump that changes nothing, to hold the address.
            self.land(self.jump(Code.JUMP_IF_TRUE, *value))

    def control(self, control: Control) -> None:
        skip = self.jump(Code.JUMP_IF_FALSE, control.condition)
        start = len(self.words)
        self.steps(control.blocks[0].steps)
        if control.is_loop:
            self.jump(Code.JUMP_IF_TRUE, control.condition, target=start)
            self.land(skip)
            return
        over = self.jump(Code.JUMP_IF_FALSE)
        self.words += ARENA, 0  # This word is always 0 during a call.
        self.land(skip)
        self.steps(control.blocks[1].steps)
        self.land(over)

    def finish(self) -> list[Dim]:
        """Ends the instructions, and makes room for the constants after them."""
        self.words.append(int(Code.END))
        for position, constant in self._in_table:
            if constant not in self.constants:
                self.constants[constant] = 8 * len(self.words)
                self.words += [0] * (constant.size * constant.dtype.size // 8 + 1)
            self.words[position] += self.constants[constant]
        return self.words
