"""Verifies a schedule and a plan of memory, by going through their steps as a call would."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from thinflow.compiler.extents import hint
from thinflow.compiler.ir import Value
from thinflow.compiler.kernels import Kernel
from thinflow.compiler.memory import Plan, Storage
from thinflow.compiler.schedule import Check, Control, Step, Transfer
from thinflow.compiler.verification import Invalid, when_verifying

Access = tuple[Sequence[Value], Sequence[Value]]
"""The buffers that one step reads, and those that it writes."""


def _accesses(steps: Sequence[Step], rounds: int) -> Iterator[Access]:
    """Both sides of a branch run in turn, and a loop's body runs `rounds` times."""
    for step in steps:
        if isinstance(step, Kernel):
            yield [load.buffer for load in step.loads()], [store.buffer for store in step.stores]
        elif isinstance(step, Check):
            yield step.buffers, ()
        elif isinstance(step, Transfer):
            yield ([step.buffer], ()) if step.assigns else ((), [step.buffer])
        else:
            yield from _of_control(step, rounds)


def _of_control(control: Control, rounds: int) -> Iterator[Access]:
    places = [place for block in control.blocks for _, place in block.handovers]
    yield [control.condition], places if control.is_loop else ()
    for block in control.blocks * (rounds if control.is_loop else 1):
        yield from _accesses(block.steps, rounds)
    yield (), places


@when_verifying
def check_schedule(*parts: Sequence[Step]) -> None:
    """No step reads a buffer that has yet to be computed. The parts run one after another."""
    written: set[Value] = set()
    for reads, writes in _accesses([step for steps in parts for step in steps], rounds=1):
        for buffer in reads:
            given = buffer.op in ("parameter", "const", "undefined") or hint(buffer.size) == 0
            if not given and buffer not in written:
                raise Invalid(f"{buffer} is read before it is computed.")
        written.update(writes)


@when_verifying
def check_plan(plan: Plan) -> None:
    """No part of the arena is read after it has gone to another buffer, even in a later round."""
    regions, _ = plan.layout()
    holders: dict[int, Storage] = {}
    for reads, writes in _accesses(plan.main.steps, rounds=2):
        for buffer in writes:
            if (storage := plan.storage(buffer)) in regions:
                holders[regions[storage]] = storage
        for buffer in reads:
            storage = plan.storage(buffer)
            matters = storage in regions and hint(buffer.size) and buffer.op != "undefined"
            if matters and holders.get(regions[storage]) is not storage:
                raise Invalid(f"{buffer} is read after its memory has gone to another buffer.")
