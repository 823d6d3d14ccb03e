"""Readers that call a function on each element."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

from thinflow.core.errors import InvalidArgumentError, OpError, OutOfRangeError
from thinflow.core.settings import Settings
from thinflow.datasets.readers.analysis import Impurity, impurity, impurity_of_function
from thinflow.datasets.readers.base import (
    Block,
    Element,
    OneForOne,
    Stage,
    Tuning,
    attempt,
    reads,
    rewrites,
    row,
    stack,
    unwrap,
)
from thinflow.datasets.readers.functions import for_blocks, fused, suits_blocks
from thinflow.datasets.readers.prefetch import Pace
from thinflow.ops.data.datasets import AUTOTUNE, Closure, Plan

_MAPS = ("MapDataset", "ParallelMapDatasetV2")
# A pure map that is asked for single elements works ahead in blocks, once it has given so many
# that a second compilation is likely to pay.
_SINGLES_FIRST = 64
_MOST_AHEAD = 128
_MOST_BYTES_AHEAD = 1 << 20
# Above this, copying elements into a block costs more than the calls that it saves.
_MOST_BYTES_STACKED = 1 << 15


@rewrites(*_MAPS)
def fuse_maps(plan: Plan, tuning: Tuning) -> Plan:
    """Two maps in a row become one, if they would be run in the same way."""
    if not tuning.fuse_maps or plan.input_dataset.op not in _MAPS:
        return plan
    if "fused" not in plan.shared:
        plan.shared["fused"] = _fused_plan(fuse_maps(plan.input_dataset, tuning), plan)
    return plan.shared["fused"] or plan


def _fused_plan(first: Plan, second: Plan) -> Plan | None:
    calls = [each.arguments.get("num_parallel_calls", 1) for each in (first, second)]
    pure = max(map(impurity_of_function, (first.f, second.f))) is Impurity.NONE
    if (
        suits_blocks(first.f) != suits_blocks(second.f)
        or not (pure or calls[0] == calls[1])
        or len(first.f.graph.outputs) != len(first.output_types)
    ):
        return None
    most_calls = AUTOTUNE if AUTOTUNE in calls else max(calls)
    return Plan(
        _MAPS[most_calls != 1],
        input_dataset=first.input_dataset,
        f=fused(first.f, second.f),
        num_parallel_calls=most_calls,
        output_types=second.output_types,
    )


def _bytes_in(element: Element) -> int:
    texts = (item for array in element if array.dtype.hasobject for item in array.flat)
    return sum(array.nbytes for array in element) + sum(map(len, texts))


def _mapped(function: Closure, width: int, element: Element) -> Element:
    try:
        return function(element)[:width]
    except OutOfRangeError as error:  # It must not pass for the end of the dataset.
        raise InvalidArgumentError.of(f"The function of a map raised OutOfRange: {error}") from None


@reads("MapDataset")
class Map(OneForOne):
    """Runs the function once for a block where it can.

    If that fails, the block's elements go through one at a time, so each error is at its element.
    """

    saved = ("input", "waiting", "ready")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.function, self.width = plan.f, len(plan.output_types)
        self.waiting: collections.deque[Any] = collections.deque()
        """Elements of the input, or its errors, that have been read but not mapped."""
        self.ready: collections.deque[Element] = collections.deque()
        if "suits_blocks" not in plan.shared:
            plan.shared["suits_blocks"] = suits_blocks(plan.f)
        self.on_blocks = tuning.vectorize_maps and plan.shared["suits_blocks"]
        self.singles = self.ahead = 0

    def __next__(self) -> Element:
        if self.ahead and not self.ready and (block := self.block(self.ahead)):
            self.ready.extend(row(block, index) for index in range(len(block[0])))
        if self.ready:
            return unwrap(self.ready.popleft())
        element = unwrap(self.waiting.popleft()) if self.waiting else next(self.input)
        result = _mapped(self.function, self.width, element)
        self.singles += 1
        if self.singles == _SINGLES_FIRST and self.on_blocks and not impurity(self.plan):
            fitting = _MOST_BYTES_AHEAD // (1 + _bytes_in(element) + _bytes_in(result))
            self.ahead = min(fitting, _MOST_AHEAD)
        return result

    def block(self, most: int) -> Block | None:
        if not self.on_blocks or self.waiting or self.ready:
            return None
        whole = for_blocks(self.function)
        self.on_blocks = whole is not None
        block = whole and (self.input.block(most) or self._gathered(most))
        if not whole or not block:
            return None
        try:
            return whole(block)[: self.width]
        except OpError:
            self.waiting.extend(row(block, index) for index in range(len(block[0])))
            return None

    def _gathered(self, most: int) -> Block | None:
        """A block of elements that come singly. Those that cannot form one are left waiting."""
        waiting = self.waiting
        while len(waiting) < most and (element := attempt(next, self.input, None)) is not None:
            waiting.append(element)
            if isinstance(element, Exception):
                return None
            if len(waiting) == 1 and sum(array.nbytes for array in element) > _MOST_BYTES_STACKED:
                return None
        block = attempt(stack, waiting) if waiting else None
        if not isinstance(block, list):
            return None
        waiting.clear()
        return block


@reads("ParallelMapDatasetV2")
class ParallelMap(Map):
    """Keeps a number of calls under way on a pool, which ends its threads when it is dropped."""

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        kind = impurity_of_function(plan.f)
        in_order = Settings.op_determinism and kind >= Impurity.RANDOM
        self.threads = 1 if in_order else tuning.threads(plan.num_parallel_calls)
        # Left to us, a call is queued behind each one that runs, so that no thread waits for work.
        self.depth = self.threads * (2 if plan.num_parallel_calls == AUTOTUNE else 1)
        self.pace = Pace(kind is Impurity.EFFECTS)
        self.calls: collections.deque[Any] = collections.deque()
        self.pool: Any = None

    def __next__(self) -> Element:
        if self.pool is None:
            if not self.pace.wants_threads or self.waiting or self.ready:
                return self.pace.timed(super().__next__)
            from concurrent.futures import ThreadPoolExecutor

            self.pool = ThreadPoolExecutor(self.threads, "thinflow-map")
        self._submit()
        if not self.calls:
            raise StopIteration
        outcome = _outcome(self.calls[0])
        self.calls.popleft()
        self._submit()
        return unwrap(outcome)

    def _submit(self) -> None:
        for _ in range(self.depth - len(self.calls)):
            element = attempt(next, self.input, None)
            if element is None:
                return
            if not isinstance(element, Exception):
                element = self.pool.submit(_mapped, self.function, self.width, element)
            self.calls.append(element)

    def block(self, most: int) -> Block | None:
        return super().block(most) if self.pool is None else None

    def save(self) -> Any:
        source, waiting, ready = super().save()
        return [source, waiting, [*ready, *map(_outcome, self.calls)]]


def _outcome(call: Any) -> Any:
    return call if isinstance(call, Exception) else attempt(call.result)


def _holds(predicate: Closure, element: Element) -> bool:
    (answer,) = predicate(element)
    if answer.ndim:
        raise InvalidArgumentError.of(f"A predicate must give a scalar, not shape {answer.shape}.")
    return bool(answer)


@reads("FilterDataset")
class Filter(Stage):
    def __next__(self) -> Element:
        predicate = self.plan.predicate
        for element in self.input:
            if _holds(predicate, element):
                return element
        raise StopIteration


@reads("TakeWhileDataset")
class TakeWhile(Stage):
    saved = ("input", "ended")
    ended = False

    def __next__(self) -> Element:
        if not self.ended:
            element = next(self.input)
            if _holds(self.plan.predicate, element):
                return element
            self.ended = True
        raise StopIteration


@reads("ScanDataset")
class Scan(OneForOne):
    saved = ("input", "state")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.state: list[np.ndarray] = list(plan.initial_state)

    def __next__(self) -> Element:
        results = self.plan.f([*self.state, *next(self.input)])
        self.state = results[: len(self.state)]
        return results[len(self.state) :]
