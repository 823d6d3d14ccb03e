"""Writes planned steps as the driver's table, and has their kernels compiled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from thinflow.compiler import extents, statistics
from thinflow.compiler.cpu import jit
from thinflow.compiler.cpu.codegen import Emitters
from thinflow.compiler.cpu.frame import Address, Helper
from thinflow.compiler.cpu.routine import Failure, Routine
from thinflow.compiler.cpu.target import host
from thinflow.compiler.cpu.words import ARENA, TABLE, Code, first_words
from thinflow.compiler.extents import Dim, Extent
from thinflow.compiler.ir import Value
from thinflow.compiler.kernels import Kernel
from thinflow.compiler.memory import Plan
from thinflow.compiler.schedule import Check, Control, Step
from thinflow.compiler.statistics import Summary
from thinflow.compiler.summary import summarize

TABLE_CONSTANT_BYTES = 2048


def fits_table(constant: Value) -> bool:
    return constant.holds_extents or constant.content.nbytes <= TABLE_CONSTANT_BYTES


def write_routine(plan: Plan, slots: Mapping[Value, int]) -> Routine:
    """`slots` has the array of each buffer that is neither in the arena nor a small constant."""
    writer = _Writer(plan, slots)
    with statistics.timed("emit"):
        writer.steps(plan.main.steps)
    words = writer.finish()
    table = np.array([0 if isinstance(w, Extent) else min(w, 2**63 - 1) for w in words], np.int64)
    sized = {constant: at for constant, at in writer.constants.items() if constant.holds_extents}
    for constant, at in writer.constants.items():
        if constant not in sized:
            content = np.frombuffer(constant.content.tobytes(), np.uint8)
            table.view(np.uint8)[at : at + len(content)] = content
    open_words = [n for n, word in enumerate(words) if isinstance(word, Extent)]
    sizes = [
        *(tuple(set(region)) for region in writer.sizes),
        *(words[n] for n in open_words),
        *(size for constant in sized for size in constant.content.flat),
    ]
    return Routine(
        table=table,
        units=writer.units,
        sizes=extents.evaluator(sizes),
        regions=len(writer.sizes),
        open_words=open_words,
        open_constants=[(at, x.dtype.numpy, x.content.size) for x, at in sized.items()],
        in_arena=np.array(writer.in_arena, np.intp).reshape(-1, 2).T,
        failures=writer.failures,
        summaries=writer.summaries,
        repeats=writer.repeats,
    )


class _Writer:
    def __init__(self, plan: Plan, slots: Mapping[Value, int]) -> None:
        self.plan, self.slots, self.emitters = plan, slots, Emitters(host())
        self.regions, self.sizes = plan.layout()
        self.words: list[Dim] = [*first_words()]
        self.units: dict[int, jit.Unit] = {}
        self.failures: dict[int, Failure] = {}
        self.summaries: dict[int, Summary] = {}
        self.in_arena: list[tuple[int, int]] = []
        self.constants: dict[Value, int] = {}
        self.repeats = False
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
        text, parameters, units, cycles = self.emitters.emit(kernel)
        self.summaries[len(self.words)] = replace(summarize(kernel), units=units, cycles=cycles)
        follows = self.plan.unbroken.get(kernel)
        code = Code.RUN if follows is None else Code.RUN_AT_ONCE if follows else Code.RUN_WHOLE
        end = self.jump(code)
        self.units[len(self.words)] = jit.submit(text)
        self.words += 0, units, cycles
        for parameter in parameters:
            if isinstance(parameter, Address):
                self.address(parameter.buffer, parameter.offset)
                continue
            if isinstance(parameter, Helper):
                self.units[len(self.words)], parameter = jit.submit(parameter.text), 0
            self.words.append(parameter)
        self.land(end)

    def check(self, check: Check) -> None:
        node, (ok, *value) = check.node, check.buffers
        dtype = value[0].dtype if value else None
        self.failures[len(self.words)] = Failure(node.origin, node.message, node.error, dtype)
        self.jump(Code.CHECK, ok)
        if value:  # A jump that changes nothing, to hold the address.
            self.land(self.jump(Code.JUMP_IF_TRUE, *value))

    def control(self, control: Control) -> None:
        self.repeats |= control.is_loop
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
