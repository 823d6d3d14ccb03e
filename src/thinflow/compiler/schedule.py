"""Puts a program's kernels, effects and control flow in the order in which they run."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from thinflow.compiler import chains, nests
from thinflow.compiler.fusion import find_live
from thinflow.compiler.grouping import fuse
from thinflow.compiler.ir import Builder, Scope, Value
from thinflow.compiler.kernels import Kernel
from thinflow.compiler.prim.variables import assigned_by


@dataclass(eq=False)
class Check:
    """Fails unless the first buffer holds true. The second, if any, is the value to report."""

    node: Value
    buffers: list[Value]


@dataclass(eq=False)
class Transfer:
    """A buffer gets the value of a variable, or is assigned to it. Planning replaces this step."""

    home: Value
    buffer: Value
    assigns: bool


@dataclass(eq=False)
class Block:
    steps: list[Step]
    handovers: list[tuple[Value, Value]] = field(default_factory=list)
    """(result, destination): where each result has to be when the block ends."""


@dataclass(eq=False)
class Control:
    """A branch runs one of two blocks, and a loop repeats one, as `condition` says."""

    is_loop: bool
    condition: Value
    blocks: list[Block]


Step: TypeAlias = Kernel | Check | Transfer | Control


def schedule(builder: Builder, results: Sequence[Value]) -> tuple[list[Step], list[Step]]:
    """The steps of the prologue, and those of a call."""
    live = find_live([*results, *builder.main.effects])
    kernels, kept = fuse(live, results)
    readers = chains.count_readers((k for each in kernels.values() for k in each), kept)
    by_scope: dict[Scope, list[Value]] = {}
    for value in live.values:
        by_scope.setdefault(value.scope, []).append(value)
    outputs = {(v.args[0], v.number): v for v in live.values if v.op == "result"}

    def steps_of(scope: Scope) -> list[Step]:
        steps: list[Step] = []
        for value, ready in _in_order(by_scope.get(scope, ()), kernels):
            steps += ready
            if value.op == "check":
                steps.append(Check(value, [nests.buffer_of(arg) for arg in value.args]))
            elif value.op == "read":
                steps.append(Transfer(value.args[0], value, assigns=False))
            elif value.op == "assign":
                home, assigned = value.args
                steps.append(Transfer(home, nests.buffer_of(assigned), assigns=True))
            elif value.op in ("loop", "branch"):
                steps.append(control(value))
        return list(chains.chained(steps, readers))

    def control(node: Value) -> Control:
        is_loop, blocks = node.op == "loop", []
        for scope in node.scopes:
            block = Block(steps_of(scope))
            for number in sorted(live.carried[node]):
                place = scope.parameters[number] if is_loop else outputs[node, number]
                block.handovers.append((nests.buffer_of(scope.results[number]), place))
            blocks.append(block)
        condition = node.scopes[0].parameters[0] if is_loop else nests.buffer_of(node.args[0])
        return Control(is_loop, condition, blocks)

    return steps_of(builder.prologue), steps_of(builder.main)


def _in_order(
    values: Sequence[Value], kernels: Mapping[Value, list[Kernel]]
) -> Iterator[tuple[Value, Sequence[Kernel]]]:
    """The values of one scope, each with its kernels.

    An assignment waits until its value is stored, which a later kernel may do. Reads come first
    where they can, so that they part no chain of kernels.
    """
    written: set[Value] = set()
    later: list[Value] = []
    for value in values:
        written.update(assigned_by(value))
        if value.op == "read" and value.args[0] not in written:
            yield value, ()
        else:
            later.append(value)
    stored_by = {
        store.buffer: value.index
        for value in later
        for kernel in kernels.get(value, ())
        for store in kernel.stores
    }
    waiting: collections.deque[Value] = collections.deque()
    for value in later:
        if value.op == "assign":
            waiting.append(value)
        else:
            assert not waiting or value.op not in ("check", "loop", "branch"), "it is out of order"
            yield value, kernels.get(value, ())
        while waiting and stored_by.get(waiting[0].args[1], 0) <= value.index:
            yield waiting.popleft(), ()
