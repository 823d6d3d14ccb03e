"""Takes a program of primitives through the passes, to native code."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence

from thinflow.compiler import statistics
from thinflow.compiler.blocks.splicing import compute_in_blocks
from thinflow.compiler.cpu import jit
from thinflow.compiler.cpu.program import Program
from thinflow.compiler.cpu.prologue import Hoisted, Prologue
from thinflow.compiler.cpu.routine import FIRST_SLOT, Routine
from thinflow.compiler.cpu.tables import fits_table, write_routine
from thinflow.compiler.cpu.threads import planned_threads
from thinflow.compiler.ir import Builder, Value
from thinflow.compiler.kernels import Written
from thinflow.compiler.memory import Plan, buffers_read
from thinflow.compiler.nests import buffer_of
from thinflow.compiler.rehearsal import check_plan, check_schedule
from thinflow.compiler.schedule import Step, schedule


def assemble(builder: Builder, parameters: Sequence[Value], results: Sequence[Value]) -> Program:
    """Computes `results`, which `control.own_results` gave, from `parameters` of the main scope."""
    statistics.count("compilations")
    with statistics.timed("fuse"):
        compute_in_blocks(builder, results, planned_threads())
        before, steps = schedule(builder, results)
    check_schedule(before, steps)
    outputs = [buffer_of(result) for result in results]
    needed = dict.fromkeys(x for x in buffers_read(steps) if x.scope is builder.prologue)
    hoisted = [x for x in needed if x.op not in ("const", "parameter")]
    large = [x for x in needed | buffers_read(before) if x.op == "const" and not fits_table(x)]
    inputs = [*large, *builder.prologue.parameters]
    kept = [n for n, x in enumerate(inputs) if x in needed]
    described = _described(hoisted, inputs, before)
    with jit.compiling():
        arrays = [*hoisted, *(inputs[n] for n in kept), *parameters, *outputs]
        main = _routine(steps, outputs, arrays)
        first = _routine(before, hoisted, [*inputs, *hoisted]) if before else None
        for routine in filter(None, (main, first)):
            routine.link()
    return Program(Prologue(first, [x.content for x in large], described, kept), main)


def _routine(steps: list[Step], outputs: Sequence[Value], arrays: Sequence[Value]) -> Routine:
    with statistics.timed("plan memory"):
        plan = Plan(steps, outputs)
    check_plan(plan)
    return write_routine(plan, {x: slot for slot, x in enumerate(arrays, FIRST_SLOT)})


def _described(
    hoisted: Sequence[Value], inputs: Sequence[Value], steps: Sequence[Step]
) -> list[Hoisted]:
    """Equal formulas compute the same from their inputs, in whatever program and process."""
    # What a written-out loop has changed is more than its first value shows, so none is shared.
    changed = {x.buffer for step in steps if isinstance(step, Written) for x in step.stores}
    reached, pending = set(hoisted), list(hoisted)
    while pending:
        fresh = set(pending.pop().args) - reached
        reached |= fresh
        pending += fresh
    positions = {value: position for position, value in enumerate(inputs)}
    found: dict[Value, Hoisted] = {}
    every = tuple(range(len(inputs)))
    for value in sorted(reached, key=lambda value: value.index):
        parts = [found[arg] for arg in value.args]
        own = tuple(dict.fromkeys(n for part in parts for n in part.inputs))
        how: object
        if value in positions:
            own, how = (positions[value],), "input"
        elif value in changed or value.op == "kernel":
            own, how = every, os.urandom(16)
        elif value.op == "const":
            how = value.content.tobytes()
        else:
            local = {position: number for number, position in enumerate(own)}
            uses = [(part.formula, [local[n] for n in part.inputs]) for part in parts]
            how = value.op, value.params, uses
        formula = hashlib.sha256(repr((how, value.shape, value.dtype)).encode()).digest()[:16]
        found[value] = Hoisted(formula, own, tuple(map(int, value.shape)), value.dtype.numpy)
    return [found[value] for value in hoisted]
