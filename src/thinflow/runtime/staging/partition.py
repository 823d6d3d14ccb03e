"""Divides steps into phases: some host steps, and then some that may compile together.

Pure steps move to make the phases few, but never across an effect. So whichever step fails, the
effects before it have happened, and those after it have not.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from thinflow.runtime.backends.base import Backend
from thinflow.runtime.flatten import Step
from thinflow.runtime.lowering.descriptions import may_lower


@dataclass
class Phase:
    host: list[Step] = field(default_factory=list)
    native: list[Step] = field(default_factory=list)


def _turn_from(earliest: int, on_host: bool) -> int:
    """Turns alternate between the host, which has the even ones, and compiled code."""
    return earliest + (earliest % 2 == on_host)


def partition(
    steps: Sequence[Step], refused: Container[Step], halve: bool, backend: Backend
) -> list[Phase]:
    """With `halve`, the second half of the steps shares no phase with the first."""
    phases: list[Phase] = []
    made_in: dict[int, int] = {}
    after_effects = latest = 0
    # A variable is read as late as can be, since holding its value would force its update to copy.
    reads: dict[int, Step] = {}

    def earliest(step: Step) -> int:
        return max([after_effects, *(made_in.get(number, 0) for number in step.inputs)])

    def place(step: Step, turn: int) -> None:
        phases.extend(Phase() for _ in range(turn // 2 + 1 - len(phases)))
        (phases[turn // 2].native if turn % 2 else phases[turn // 2].host).append(step)
        made_in.update(dict.fromkeys(step.outputs, turn))

    for position, step in enumerate(steps):
        if halve and position == len(steps) // 2:
            after_effects = latest = _turn_from(latest + 1, on_host=True)
        on_host = step in refused or not may_lower(step.node, backend.lowering_of, backend.native)
        if step.is_read and not on_host:
            reads[step.outputs.start] = step
            continue
        wanted = list(reads) if step.may_write_variables else step.inputs
        due = [reads.pop(number) for number in wanted if number in reads]
        ready = [earliest(step), *(_turn_from(earliest(read), on_host=False) for read in due)]
        turn = _turn_from(max(*ready, latest if step.waits_for_all else 0), on_host)
        for read in due:
            place(read, turn - on_host)
        place(step, turn)
        latest = max(latest, turn)
        after_effects = turn if step.has_effects else after_effects
    for read in reads.values():
        place(read, _turn_from(latest, on_host=False))
    return [phase for phase in phases if phase.host or phase.native]
