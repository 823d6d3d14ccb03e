"""Readers whose function makes a dataset of an element, or of a group of them."""

from __future__ import annotations

import collections
import threading
from typing import Any

import numpy as np

from thinflow.core.errors import InvalidArgumentError
from thinflow.core.tensor import box
from thinflow.datasets.readers.analysis import Impurity, impurity_of_function
from thinflow.datasets.readers.base import (
    Block,
    Element,
    Position,
    Stage,
    Tuning,
    attempt,
    open_reader,
    reads,
    unwrap,
)
from thinflow.datasets.readers.prefetch import Pace, Prefetch
from thinflow.datasets.readers.sources import listing
from thinflow.ops.data.datasets import AUTOTUNE, Closure, Plan

# TensorFlow's default cycle is the number of cores, or two thirds of it when the calls are tuned.
_TUNED_CYCLE_SHARE = 2 / 3


class Branch(Position):
    """The dataset that a function made of some arguments, while it is being read."""

    def __init__(self, function: Closure, tuning: Tuning, ahead: int = 0) -> None:
        self.function, self.tuning, self.ahead = function, tuning, ahead
        self.arguments: Element | None = None
        self.reader: Any = None

    def open(self, arguments: Element) -> None:
        plan = self.function(arguments)[0].item()
        if self.ahead:
            plan = Plan("PrefetchDataset", input_dataset=plan, buffer_size=self.ahead)
        self.arguments, self.reader = arguments, open_reader(plan, self.tuning)

    def advance(self) -> Element | None:
        """The next element, or `None` if it is not open or has just ended."""
        element = self.reader and next(self.reader, None)
        if element is None:
            self.arguments = self.reader = None
        return element

    def save(self) -> Any:
        return self.reader and [self.arguments, self.reader.save()]

    def load(self, state: Any) -> None:
        if state is not None:
            self.open(state[0])
            self.reader.load(state[1])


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
        return self.branch.reader and self.branch.reader.block(most)


@reads("InterleaveDataset", "ParallelInterleaveDatasetV4")
class Interleave(Stage):
    """The parallel form has the same order. Each of its open datasets reads ahead on a thread."""

    saved = ("input", "cycle", "failures", "turn", "taken", "ended")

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
        self.pace = None if not ahead else Pace(impurity_of_function(plan.f) is Impurity.EFFECTS)
        self.gate = threading.Semaphore(tuning.threads(length if calls == AUTOTUNE else calls or 1))

    def __next__(self) -> Element:
        if self.pace is None or self.pace.wants_threads:
            return self._in_turn()
        return self.pace.timed(self._in_turn)

    def _in_turn(self) -> Element:
        while not self.ended or self.failures or any(branch.reader for branch in self.cycle):
            if self.pace is not None and self.pace.wants_threads:
                self._read_ahead()
            branch = self.cycle[self.turn]
            unwrap(self.failures.pop(self.turn, None))
            if branch.reader is None:
                self._open(branch)
            self.taken += 1
            try:
                element = branch.advance()
            finally:
                if branch.reader is None or self.taken == self.plan.block_length:
                    self.turn, self.taken = (self.turn + 1) % len(self.cycle), 0
            if element is not None:
                return element
        raise StopIteration

    def _open(self, branch: Branch) -> None:
        arguments = None if self.ended else next(self.input, None)
        self.ended = arguments is None
        if arguments is not None:
            branch.open(arguments)
            if isinstance(branch.reader, Prefetch):
                branch.reader.gate = self.gate

    def _read_ahead(self) -> None:
        """Opens the empty places in the order in which their turns will come."""
        for offset in range(len(self.cycle)):
            place = (self.turn + offset) % len(self.cycle)
            branch = self.cycle[place]
            if branch.reader is None and not self.failures:
                failure = attempt(self._open, branch)
                if failure is not None:
                    self.failures[place] = failure
            if branch.reader is not None:
                branch.reader.start()

    def block(self, most: int) -> Block | None:
        reader, length = self.cycle[self.turn].reader, self.plan.block_length
        if reader is None or length - self.taken < 2:
            return None
        block = reader.block(min(most, length - self.taken - 1))
        self.taken += len(block[0]) if block else 0
        return block


def _scalar(function: Closure, arguments: Element, what: str) -> int:
    (result,) = function(arguments)
    if result.ndim:
        raise InvalidArgumentError.of(f"{what} must give a scalar, not shape {result.shape}.")
    return result.item()


@reads("GroupByWindowDataset")
class GroupByWindow(Stage):
    saved = ("input", "branch", "groups", "sizes")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.branch = Branch(plan.reduce_func, tuning)
        self.groups: dict[int, list[Element]] = {}
        self.sizes: dict[int, int] = {}

    def __next__(self) -> Element:
        while (element := self.branch.advance()) is None:
            key = self._complete_key()
            group = self.groups.pop(key)
            self.branch.open([np.array(key, np.int64), box(listing(group, len(group[0])))])
        return element

    def _complete_key(self) -> int:
        """Reads until a window is full. At the end of the input, the lowest key goes first."""
        for element in self.input:
            key = _scalar(self.plan.key_func, element, "key_func")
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
