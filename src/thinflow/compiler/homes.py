"""Decides which values of a variable are kept in its own memory, its home.

Reading and assigning are copies, unless the value can be in the home all its life. A new value is
then written there before its assignment has its turn, so nothing may stop the call in between.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping

from thinflow.compiler.extents import Dim
from thinflow.compiler.kernels import Kernel, Written
from thinflow.compiler.schedule import Block, Check, Control, Step, Transfer

# Ctrl-C waits for no more multiply-adds than these, which take about half a second.
_MOST_UNINTERRUPTED_WORK = 1 << 34


def _work(step: Step) -> Dim:
    """Of the kernels that can take much longer than reading their operands does."""
    if isinstance(step, Written):
        return step.node.launch.cycles
    if not isinstance(step, Kernel) or not (step.product or step.reduction):
        return 0
    inner = step.product.depth if step.product else step.reduction.variables  # type: ignore[union-attr]
    return math.prod(var.extent for var in (*step.variables, *inner))


class Stretches:
    """The stretches of one block that may run, and those that have to run, without a stop."""

    def __init__(self, block: Block, times: Mapping[Step | Block, int]) -> None:
        self._steps = [step for step in block.steps if step in times]
        self._places = {times[step]: place for place, step in enumerate(self._steps)}
        stops = (isinstance(step, Check | Control) for step in self._steps)
        self._stops = list(itertools.accumulate(stops, initial=0))
        self._work: list[Dim] = list(itertools.accumulate(map(_work, self._steps), initial=0))
        self._opened = [0] * (len(self._steps) + 1)

    def join(self, first: int, last: int) -> bool:
        """Makes the steps between two times run without a stop, if they can."""
        if first not in self._places:
            return False
        start, end = self._places[first], self._places[last] + 1
        if self._stops[start] != self._stops[end]:
            return False
        if self._work[end] - self._work[start] > _MOST_UNINTERRUPTED_WORK:
            return False
        self._opened[start] += 1
        self._opened[end - 1] -= 1
        return True

    def kept(self) -> Iterator[tuple[Step, bool]]:
        """Each step that may not be cut short, and whether it has to follow the one before."""
        before = 0
        for step, now in zip(self._steps, itertools.accumulate(self._opened), strict=False):
            if before or now or (isinstance(step, Transfer) and step.assigns):
                yield step, before > 0
            before = now
