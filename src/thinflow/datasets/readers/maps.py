"""Readers that call a function on each element."""

from __future__ import annotations

import collections
import dataclasses
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from thinflow.compiler.cpu.threads import thread_count
from thinflow.core.errors import InvalidArgumentError, OutOfRangeError
from thinflow.core.settings import Settings
from thinflow.core.types import Array
from thinflow.datasets.readers import blocks
from thinflow.datasets.readers.analysis import Impurity, impurity_of_function
from thinflow.datasets.readers.base import (
    OneForOne,
    Tuning,
    attempt,
    attempt_on_a_thread,
    reads,
    rewrites,
)
from thinflow.datasets.readers.blocks import Block, Element
from thinflow.datasets.readers.buffers import Backlog, BulkStage
from thinflow.datasets.readers.functions import BlockCalls, BlockForm, fused, fusion_class
from thinflow.datasets.readers.prefetch import Pace
from thinflow.ops.data.datasets import AUTOTUNE, Closure, Plan

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

_MAPS = ("MapDataset", "ParallelMapDatasetV2")
# Each fused map is one more call inside a call.
_MOST_FUSED = 24


@rewrites(*_MAPS)
def fuse_maps(plan: Plan, tuning: Tuning) -> Plan:
    """Maps in a row become one, if they would be run in the same way."""
    if not tuning.fuse_maps or plan.input_dataset.op not in _MAPS:
        return plan
    name, chain = f"fused {tuning.layout}", [plan]
    while name not in chain[-1].shared and chain[-1].input_dataset.op in _MAPS:
        chain.append(chain[-1].input_dataset)
    below = chain[-1].shared.get(name) or chain[-1]
    for each in chain[-2::-1]:
        each.shared[name] = _fused_plan(below, each, tuning.layout)
        below = each.shared[name] or each
    return below


def _fused_plan(first: Plan, second: Plan, layout: int) -> Plan | None:
    calls = [each.arguments.get("num_parallel_calls", 1) for each in (first, second)]
    count = first.arguments.get("maps", 1) + 1
    kinds = [fusion_class(each.f, layout) for each in (first, second)]
    if (
        kinds[0][0] != kinds[1][0]
        or not (calls[0] == calls[1] or all(is_pure for _, is_pure in kinds))
        or len(first.f.graph.outputs) != len(first.output_types)
        or (count > _MOST_FUSED and layout > 1)
    ):
        return None
    most_calls = AUTOTUNE if AUTOTUNE in calls else max(calls)
    return Plan(
        _MAPS[most_calls != 1],
        input_dataset=first.input_dataset,
        f=fused(first.f, second.f),
        num_parallel_calls=most_calls,
        output_types=second.output_types,
        maps=count,
    )


def _mapped(function: Closure, width: int, element: Element) -> Element:
    try:
        return function(element)[:width]
    except OutOfRangeError as error:  # It must not pass for the end of the dataset.
        raise InvalidArgumentError.of(f"The function of a map raised OutOfRange: {error}") from None


@reads("MapDataset")
class Map(BulkStage, OneForOne):
    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.function, self.width = plan.f, len(plan.output_types)
        self.on_blocks = BlockCalls(plan.f, self.feed, tuning.vectorize_maps and self.width > 0)

    def one(self) -> Element:
        return _mapped(self.function, self.width, self.on_blocks.next_single())

    def many(self, most: int) -> Block | None:
        called = self.on_blocks.call(most)
        return called and called[1][: self.width]


@dataclasses.dataclass
class _Task:
    """An element or a block that a thread maps."""

    given: Element | Block
    is_block: bool
    results: Backlog | None = None
    future: Future[None] | None = None


@reads("ParallelMapDatasetV2")
class ParallelMap(Map):
    """Keeps a number of calls under way on a pool, which ends its threads when it is dropped."""

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        kind = impurity_of_function(plan.f)
        in_order = Settings.op_determinism and kind & Impurity.UNSAVED
        self.threads = 1 if in_order else tuning.threads(plan.num_parallel_calls)
        # Left to us, a call is queued behind each one that runs, so that no thread waits for work.
        self.depth = self.threads * (2 if plan.num_parallel_calls == AUTOTUNE else 1)
        self.pace = Pace(Impurity.EFFECTS in kind)
        self.tasks: collections.deque[_Task] = collections.deque()
        self.pool: ThreadPoolExecutor | None = None
        self.process = 0

    def one(self) -> Element:
        return self.pace.timed(super().one)

    def many(self, most: int) -> Block | None:
        return self.pace.timed_block(super().many, most, self.works_ahead)

    def __next__(self) -> Element:
        if not self.pace.wants_threads:
            return super().__next__()
        if not self.ready.items and not self._collect():
            raise StopIteration
        return self.ready.pop()

    def block(self, most: int) -> Block | None:
        if not self.pace.wants_threads:
            return super().block(most)
        if self.ready.items or (self.works_ahead and self._collect()):
            return self.ready.block(most)
        return None

    def _collect(self) -> bool:
        """Makes the results of the oldest task ready, unless there are no more."""
        self._submit()
        if not self.tasks:
            return False
        self.ready.items += self._results(self.tasks[0]).items
        self.tasks.popleft()
        self._submit()
        return True

    def _results(self, task: _Task) -> Backlog:
        if task.results is None and task.future is not None:
            task.future.result()
        assert task.results is not None
        return task.results

    def _submit(self) -> None:
        if self.process != os.getpid():  # A forked child has none of the threads.
            from concurrent.futures import ThreadPoolExecutor

            from thinflow.compiler.cpu.driver import work_alone

            prepare = work_alone if self.threads >= thread_count() else None
            self.pool = ThreadPoolExecutor(self.threads, "thinflow-map", prepare)
            self.process = os.getpid()
            for task in self.tasks:
                self._start(task)
        while len(self.tasks) < self.depth:
            block = (
                self.on_blocks.next_block(self.on_blocks.task_size(self.given))
                if self.works_ahead
                else None
            )
            given = block or attempt(next, self.feed, None)
            if given is None:
                return
            self.given += blocks.length(block) if block else 1
            if isinstance(given, Exception):
                self.tasks.append(_Task((), False, failed := Backlog()))
                failed.add(given)
            else:
                self.tasks.append(_Task(given, block is not None))
                self._start(self.tasks[-1])

    def _start(self, task: _Task) -> None:
        if task.results is None and self.pool is not None:
            task.future = self.pool.submit(
                _work, task, self.on_blocks.form, self.function, self.width
            )

    def save(self) -> Any:
        if self.tasks:
            self._submit()
        source, waiting, ready = super().save()
        return [
            source,
            waiting,
            ready + [e for task in self.tasks for e in self._results(task).save()],
        ]


def _work(task: _Task, form: BlockForm | None, function: Closure, width: int) -> None:
    results = Backlog()
    block = form(task.given) if form and task.is_block else None
    if block is not None:
        results.add_block(block[:width])
    else:
        for element in blocks.elements_of(task.given) if task.is_block else [task.given]:
            results.add(attempt_on_a_thread(_mapped, function, width, element))
    task.given, task.results = (), results


def _holds(predicate: Closure, element: Element) -> bool:
    (answer,) = predicate(element)
    if answer.ndim:
        raise InvalidArgumentError.of(f"A predicate must give a scalar, not shape {answer.shape}.")
    return bool(answer)


class _Tested(BulkStage):
    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        is_scalar = plan.predicate.graph.outputs[0].shape.rank == 0
        self.on_blocks = BlockCalls(plan.predicate, self.feed, tuning.vectorize_maps and is_scalar)

    def tested(self, most: int) -> tuple[Block, Array] | None:
        called = self.on_blocks.call(most)
        return called and (called[0], np.asarray(called[1][0]))


@reads("FilterDataset")
class Filter(_Tested):
    dropped = 0

    def one(self) -> Element:
        while not _holds(self.plan.predicate, element := self.on_blocks.next_single()):
            self.dropped += 1
            # A long run of dropped elements is no reason to go on testing them one by one.
            worth_it = not self.dropped % 64 and blocks.bytes_in(element) <= blocks.LARGE_BYTES
            if worth_it and self.works_ahead and (block := self.many(64)):
                self.ready.add_block(block)
                return self.ready.pop()
        return element

    def many(self, most: int) -> Block | None:
        while (tested := self.tested(most)) is not None:
            block, kept = tested[0], tested[1].nonzero()[0]
            if len(kept):
                return block if len(kept) == blocks.length(block) else blocks.pick(block, kept)
            most = min(2 * most, 1024) if self.works_ahead else most
        return None


@reads("TakeWhileDataset")
class TakeWhile(_Tested):
    saved = ("input", "ended", "waiting", "ready")
    ended = False

    def one(self) -> Element:
        if not self.ended:
            element = self.on_blocks.next_single()
            if _holds(self.plan.predicate, element):
                return element
            self.ended = True
        raise StopIteration

    def many(self, most: int) -> Block | None:
        tested = self.tested(most) if self.works_ahead and not self.ended else None
        if tested is None or tested[1].all():
            return tested and tested[0]
        self.ended, count = True, int(tested[1].argmin())
        return blocks.part(tested[0], slice(count)) if count else None


@reads("ScanDataset")
class Scan(OneForOne):
    saved = ("input", "state")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.state: list[Array] = list(plan.initial_state)

    def __next__(self) -> Element:
        results = self.plan.f([*self.state, *next(self.input)])
        self.state = results[: len(self.state)]
        return results[len(self.state) :]
