"""Branches and loops that the host drives. Their functions still run compiled, on a back end."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence

import numpy as np

from thinflow.core import dtypes
from thinflow.core.cancellation import check_cancelled
from thinflow.core.graph import FuncGraph, Operation
from thinflow.ops.control.functional import chosen_branch, run_loop, truth
from thinflow.ops.state.tensor_list import TensorList
from thinflow.runtime.backends.base import Backend, Buffer
from thinflow.runtime.flatten import FlatGraph, Step
from thinflow.runtime.staging.facts import Runner
from thinflow.runtime.staging.inputs import content_of

# The first lap has room for about this much, which takes less time to clear than a lap to start.
_FIRST_LAP_BYTES = 256 << 10
_LARGE_BYTES = 1 << 20


class HostControl:
    """Runs one `If`, `Case` or `While`. `runner_of` gives the code of a function."""

    def __init__(
        self, node: Operation, backend: Backend, runner_of: Callable[[FuncGraph], Runner]
    ) -> None:
        self._attrs, self._backend, self._runner_of = node.attrs, backend, runner_of
        self._first_room = 2
        self._last_large: list[weakref.ref[np.ndarray]] = []

    def _to_host(self, choice: Buffer) -> np.ndarray:
        """Nothing more runs after a failure, even if the choice does not depend on it."""
        self._backend.wait()
        return self._backend.to_host(choice)

    def branch(self, values: list[Buffer]) -> Sequence[Buffer]:
        runner = self._runner_of(chosen_branch(self._to_host(values[0]), self._attrs))
        results = runner(values[1:])
        self._forget_passing(values, runner)
        return results

    def _forget_passing(self, values: Sequence[Buffer], *runners: Runner) -> None:
        """A function keeps its captures as weights, but these are mostly new in each call."""
        large = [x for x in values if type(x) is np.ndarray and x.nbytes >= _LARGE_BYTES]
        if large and [id(last()) for last in self._last_large] != list(map(id, large)):
            self._last_large = list(map(weakref.ref, large))
            for runner in runners:
                for stage in getattr(runner, "stages", ()):  # An interpreter has none.
                    stage.forget_binding()

    def _test(self, values: Sequence[Buffer]) -> np.ndarray:
        return self._to_host(self._runner_of(self._attrs["cond"])(list(values))[0])

    def _turn(self, values: Sequence[Buffer]) -> Sequence[Buffer]:
        return self._runner_of(self._attrs["body"])(list(values))

    def loop(self, values: Sequence[Buffer]) -> Sequence[Buffer]:
        results = run_loop(self._test, self._turn, values)
        self._forget_passing(values, *(self._runner_of(self._attrs[x]) for x in ("cond", "body")))
        return results

    def last_lap(self, values: Sequence[Buffer]) -> Sequence[Buffer]:
        """A lap that cannot be compiled goes on to the loop's end."""
        return [*self.loop(self._turn(values[:-1])), np.array(False)]

    def in_laps(self, lap: Runner, values: Sequence[Buffer]) -> Sequence[Buffer]:
        going, room = truth(self._test(values)), self._first_room
        while going:
            check_cancelled()
            *values, more = lap([*values, np.array(room, np.int64)])
            going = bool(self._to_host(more))
            lists = [x.rows for x in map(content_of, values) if isinstance(x, TensorList)]
            turn_bytes = sum(rows[:1].nbytes for rows in lists if rows is not None)
            self._first_room = max(2, _FIRST_LAP_BYTES // max(turn_bytes, 64))
            room = max(2 * room, self._first_room)
        return values


def lap_of(node: Operation) -> FlatGraph:
    """A function that runs one lap of a loop."""
    count = len(node.inputs) + 1
    step = Step(node, list(range(count)), range(count, 2 * count), True, True, is_lap=True)
    types = [*(tensor.dtype.base_dtype for tensor in node.inputs), dtypes.int64]
    return FlatGraph(node.name, count, 2 * count, [step], list(step.outputs), types, count)
