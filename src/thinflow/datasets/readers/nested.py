"""Readers whose function makes a dataset of an element, or of a group of them."""

from __future__ import annotations

import collections
import copy
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from thinflow.core.errors import InvalidArgumentError
from thinflow.core.tensor import box
from thinflow.datasets.readers import blocks
from thinflow.datasets.readers.analysis import Impurity, impurity_of_function, is_pure
from thinflow.datasets.readers.base import (
    Position,
    Stage,
    Tuning,
    attempt,
    open_reader,
    reads,
    rewrites,
    unwrap,
)
from thinflow.datasets.readers.blocks import Block, Element
from thinflow.datasets.readers.buffers import Backlog, BulkStage, Feed
from thinflow.datasets.readers.functions import BlockCalls
from thinflow.datasets.readers.prefetch import Pace, Prefetch
from thinflow.datasets.readers.sources import dataset_of
from thinflow.ops.control.basics import PASSES_THROUGH
from thinflow.ops.data.datasets import AUTOTUNE, Closure, Plan

# TensorFlow's default cycle is the number of cores, or two thirds of it when the calls are tuned.
_TUNED_CYCLE_SHARE = 2 / 3
_UNSLICED = ("before slicing",)


class Branch(Position):
    """The dataset that a function made of some arguments, while it is being read."""

    def __init__(self, function: Closure, tuning: Tuning, ahead: int = 0) -> None:
        self.function, self.tuning, self.ahead = function, tuning, ahead
        self.arguments: Element | None = None
        self.feed: Feed | None = None

    def open(self, arguments: Element) -> None:
        plan = self.function(arguments)[0].item()
        if self.ahead:
            reader: Any = Prefetch(
                Plan("PrefetchDataset", input_dataset=plan, buffer_size=self.ahead), self.tuning
            )
        else:
            reader = open_reader(plan, self.tuning)
        self.arguments, self.feed = arguments, Feed(reader, Backlog())

    def advance(self) -> Element | None:
        """The next element, or `None` if it is not open or has just ended."""
        element = next(self.feed, None) if self.feed else None
        if element is None:
            self.arguments = self.feed = None
        return element

    def save(self) -> Any:
        return self.feed and [self.arguments, self.feed.reader.save(), self.feed.waiting.save()]

    def load(self, state: Any) -> None:
        if state is not None:
            self.open(state[0])
            assert self.feed is not None
            self.feed.reader.load(state[1])
            self.feed.waiting.load(state[2] if state[2:] else [])


@rewrites("FlatMapDataset")
def unbatch_in_place_of_slices(plan: Plan, tuning: Tuning) -> Plan:
    """A function that ends in `from_tensor_slices` needs no dataset, and so can take blocks."""
    graph = plan.f.graph
    last = graph.outputs[0].op
    while last.op_def in PASSES_THROUGH and len(last.inputs) == 1:
        last = last.inputs[0].op
    if last.type != "TensorSliceDataset" or tuning.layout == 1 or not tuning.fuse_maps:
        return plan
    if _UNSLICED not in graph.derivatives:
        shorter = graph.derivatives[_UNSLICED] = copy.copy(graph)
        shorter.outputs, shorter.executables, shorter.derivatives = list(last.inputs), {}, {}
    if "rewritten" not in plan.shared:
        types = [tensor.dtype for tensor in last.inputs]
        function = Closure(graph.derivatives[_UNSLICED], plan.f.captured)
        batches = Plan(
            "MapDataset", input_dataset=plan.input_dataset, f=function, output_types=types
        )
        plan.shared["rewritten"] = Plan("UnbatchDataset", input_dataset=batches, output_types=types)
    return plan.shared["rewritten"]


@reads("FlatMapDataset")
class FlatMap(Stage):
    saved = ("input", "branch")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.branch = Branch(plan.f, tuning)

    def __next__(self) -> Element:
        while (element := self.branch.advance()) is None:
            self.branch.open(next(self.input))
        return element

    def block(self, most: int) -> Block | None:
        return self.branch.feed.block(most) if self.branch.feed else None


@reads("InterleaveDataset", "ParallelInterleaveDatasetV4")
class Interleave(BulkStage):
    """The parallel form has the same order. Each of its open datasets reads ahead on a thread."""

    saved = ("input", "cycle", "failures", "turn", "taken", "ended", "ready")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        calls = plan.arguments.get("num_parallel_calls")
        length = plan.cycle_length
        if length == AUTOTUNE:
            cores = Tuning().threads(AUTOTUNE)
            tuned = int(np.ceil(cores * _TUNED_CYCLE_SHARE))
            length = cores if calls is None else tuned if calls == AUTOTUNE else min(calls, cores)
        ahead = 0 if calls is None else plan.buffer_output_elements
        ahead = 2 * plan.block_length + 1 if ahead == AUTOTUNE else ahead
        self.cycle = tuple(Branch(plan.f, tuning, ahead) for _ in range(length))
        self.failures: dict[int, Exception] = {}
        """The errors from opening datasets ahead of their turn, by their place in the cycle."""
        self.turn = self.taken = 0
        self.ended = False
        self.rest = 0
        """How many elements to take singly before whole rounds are tried again."""
        self.pace = None if not ahead else Pace(Impurity.EFFECTS in impurity_of_function(plan.f))
        self.gate = threading.Semaphore(tuning.threads(length if calls == AUTOTUNE else calls or 1))

    def one(self) -> Element:
        self.rest -= self.rest > 0
        if self.pace is None or self.pace.wants_threads:
            return self._in_turn()
        return self.pace.timed(self._in_turn)

    def _in_turn(self) -> Element:
        while not self.ended or self.failures or any(branch.feed for branch in self.cycle):
            if self.pace is not None and self.pace.wants_threads:
                self._read_ahead()
            branch = self.cycle[self.turn]
            unwrap(self.failures.pop(self.turn, None))
            if branch.feed is None:
                self._open(branch)
            self.taken += 1
            try:
                element = branch.advance()
            finally:
                if branch.feed is None or self.taken == self.plan.block_length:
                    self.turn, self.taken = (self.turn + 1) % len(self.cycle), 0
            if element is not None:
                return element
        raise StopIteration

    def _open(self, branch: Branch) -> None:
        arguments = None if self.ended else next(self.input, None)
        self.ended = arguments is None
        if arguments is not None:
            branch.open(arguments)

    def _read_ahead(self) -> None:
        """Opens the empty places in the order in which their turns will come."""
        for offset in range(len(self.cycle)):
            place = (self.turn + offset) % len(self.cycle)
            branch = self.cycle[place]
            if branch.feed is None and not self.failures:
                failure = attempt(self._open, branch)
                if failure is not None:
                    self.failures[place] = failure
            if branch.feed is not None and isinstance(branch.feed.reader, Prefetch):
                reader = branch.feed.reader
                reader.gate, reader.block_size = (
                    self.gate,
                    max(reader.block_size, 2 * self.works_ahead),
                )
                reader.start()

    def many(self, most: int) -> Block | None:
        if self.rest or self.taken or self.failures or not self.works_ahead:
            return self._within_a_turn(most)
        if self.pace is None:
            return self._rounds(most)
        if self.pace.wants_threads:
            self._read_ahead()
        return self.pace.timed_block(self._rounds, most, True)

    def _within_a_turn(self, most: int) -> Block | None:
        feed, left = self.cycle[self.turn].feed, self.plan.block_length - self.taken
        block = feed.block(min(most, left - 1)) if feed and left > 1 else None
        self.taken += blocks.length(block) if block else 0
        return block

    def _rounds(self, most: int) -> Block | None:
        """As many whole rounds as every open dataset has elements for."""
        order = (*self.cycle[self.turn :], *self.cycle[: self.turn])
        feeds, run = [branch.feed for branch in order if branch.feed], self.plan.block_length
        steady = feeds and (self.ended or len(feeds) == len(order)) and not self.failures
        count = most // (len(feeds) * run) * run if steady else 0
        taken: list[Block] = []
        for feed in feeds:
            block = feed.take(count) if count and is_pure(feed.reader.plan) else None
            count = blocks.length(block) // run * run if block else 0
            taken += [block] if block else []
        for feed, block in zip(feeds, taken, strict=False):
            feed.waiting.put_back(blocks.part(block, slice(count, None)))
        if not count:
            self.rest = len(order)
            return self._within_a_turn(most)
        whole = blocks.merged([blocks.part(block, slice(count)) for block in taken])
        places = np.arange(len(feeds) * count).reshape(len(feeds), -1, run)
        return blocks.pick(whole, places.transpose(1, 0, 2).ravel())


def _scalar(function: Closure, arguments: Element, what: str) -> int:
    (result,) = function(arguments)
    if result.ndim:
        raise InvalidArgumentError.of(f"{what} must give a scalar, not shape {result.shape}.")
    return result.item()


@reads("GroupByWindowDataset")
class GroupByWindow(Stage):
    saved = ("input", "branch", "groups", "sizes", "waiting")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.branch = Branch(plan.reduce_func, tuning)
        self.groups: dict[int, list[Element]] = {}
        self.sizes: dict[int, int] = {}
        self.waiting, self.seen = Backlog(), 0
        self.keys: list[int] = []
        """The keys of the first elements that are waiting, last first."""
        ahead = tuning.vectorize_maps and plan.key_func.graph.outputs[0].shape.rank == 0
        self.on_blocks = BlockCalls(
            plan.key_func, Feed(self.input, self.waiting), ahead and is_pure(plan)
        )

    def __next__(self) -> Element:
        while (element := self.branch.advance()) is None:
            key = self._complete_key()
            group = dataset_of(blocks.of_elements(self.groups.pop(key)))
            self.branch.open([np.array(key, np.int64), box(group)])
        return element

    def _keyed(self) -> Iterator[tuple[int, Element]]:
        while True:
            self.seen += 1
            called = (
                self.on_blocks.call(self.on_blocks.task_size(self.seen))
                if not self.keys and self.seen > 64
                else None
            )
            if called is not None:
                self.waiting.put_back(called[0])
                self.keys = np.asarray(called[1][0]).tolist()[::-1]
            if self.keys:
                yield self.keys.pop(), self.waiting.pop()
                continue
            try:
                element = self.on_blocks.next_single()
            except StopIteration:
                return
            yield _scalar(self.plan.key_func, element, "key_func"), element

    def _complete_key(self) -> int:
        """Reads until a window is full. At the end of the input, the lowest key goes first."""
        for key, element in self._keyed():
            if key not in self.sizes:
                size = _scalar(self.plan.window_size_func, [np.array(key)], "window_size_func")
                if size <= 0:
                    raise InvalidArgumentError.of(f"A window's size must be positive, not {size}.")
                self.sizes[key] = size
            self.groups.setdefault(key, []).append(element)
            if len(self.groups[key]) == self.sizes[key]:
                return key
        if not self.groups:
            raise StopIteration
        return min(self.groups)


@reads("GroupByReducerDataset")
class GroupByReducer(Stage):
    saved = ("input", "states", "keys")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.states: dict[int, Element] = {}
        self.keys: collections.deque[int] = collections.deque()

    def __next__(self) -> Element:
        plan, states = self.plan, self.states
        for element in self.input:
            key = _scalar(plan.key_func, element, "key_func")
            state = states[key] if key in states else plan.init_func([np.array(key, np.int64)])
            states[key] = plan.reduce_func([*state, *element])
        self.keys = self.keys or collections.deque(sorted(states))
        if not self.keys:
            raise StopIteration
        return plan.finalize_func(states.pop(self.keys.popleft()))
