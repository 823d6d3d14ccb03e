"""Readers that repeat, cut and combine their inputs, and leave the elements as they are."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.core.errors import FailedPreconditionError, InvalidArgumentError, OpError
from thinflow.core.locks import cached_property
from thinflow.datasets.readers import blocks
from thinflow.datasets.readers.analysis import is_pure
from thinflow.datasets.readers.base import (
    OneForOne,
    Reader,
    Stage,
    Tuning,
    attempt,
    count_of,
    open_reader,
    reads,
    unwrap,
)
from thinflow.datasets.readers.blocks import Block, Element
from thinflow.datasets.readers.buffers import MOST_AHEAD, Backlog, Bulk, BulkStage, Feed
from thinflow.ops.data.datasets import INFINITE, UNKNOWN, Plan


@reads("OptionsDataset")
class Unchanged(OneForOne):
    def __next__(self) -> Element:
        return next(self.input)

    def block(self, most: int) -> Block | None:
        return self.input.block(most)

    def send_ahead(self, send: Callable[[Element], None]) -> None:
        self.input.send_ahead(send)


@reads("RepeatDataset")
class Repeat(Stage):
    saved = ("input", "left", "fruitful")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.left, self.fruitful = plan.count, False

    def __next__(self) -> Element:
        while self.left:
            try:
                element = next(self.input)
            except StopIteration:
                self._next_pass()
            else:
                self.fruitful = True
                return element
        raise StopIteration

    def _next_pass(self) -> None:
        source = self.plan.input_dataset
        self.left = self.left - 1 if self.left > 0 else self.left * self.fruitful
        self.fruitful = False
        # TensorFlow opens its input once more than it reads it, unless that is itself a shuffle.
        # Opening draws a shuffle's seeds, so the order of later passes depends on it.
        if self.left or source.op != "ShuffleDatasetV3":
            self.input = open_reader(source, self.tuning)

    def block(self, most: int) -> Block | None:
        if self.plan.input_dataset.op == "TensorDataset" and self.fruitful:
            count = most if self.left < 0 else min(most, self.left - 1)
            self.left -= count * (self.left > 0)
            components = self.plan.input_dataset.components
            return [[each] * count for each in components] if count > 0 and components else None
        block = self.input.block(most) if self.left else None
        self.fruitful = self.fruitful or block is not None
        return block

    @staticmethod
    def count(plan: Plan) -> int:
        each = count_of(plan.input_dataset)
        if each == 0 or plan.count == 0:
            return 0
        return INFINITE if plan.count < 0 else each if each < 0 else each * plan.count


@reads("TakeDataset")
class Take(Stage):
    saved = ("input", "left")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.left = plan.count

    def __next__(self) -> Element:
        if not self.left:
            raise StopIteration
        element = next(self.input)
        self.left -= 1
        return element

    def block(self, most: int) -> Block | None:
        if not self.left:
            return None
        block = self.input.block(most if self.left < 0 else min(most, self.left))
        self.left -= len(block[0]) if block else 0
        return block

    @staticmethod
    def count(plan: Plan) -> int:
        count = count_of(plan.input_dataset)
        if plan.count < 0 or count == UNKNOWN:
            return count
        return plan.count if count == INFINITE else min(count, plan.count)


def _dropped(reader: Reader | Feed, most: int) -> int:
    """Drops one element or more, and says how many."""
    block = reader.block(min(most, 256)) if most > 1 else None
    if block is None:
        next(reader)
    return blocks.length(block) if block else 1


@reads("SkipDataset")
class Skip(Stage):
    saved = ("input", "left")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.left = plan.count

    def __next__(self) -> Element:
        if self.left < 0:
            raise StopIteration
        while self.left:
            self.left -= _dropped(self.input, self.left)
        return next(self.input)

    def block(self, most: int) -> Block | None:
        return None if self.left else self.input.block(most)

    @staticmethod
    def count(plan: Plan) -> int:
        count = count_of(plan.input_dataset)
        return count if count < 0 else 0 if plan.count < 0 else max(0, count - plan.count)


@reads("ShardDataset")
class Shard(BulkStage):
    saved = ("input", "left", "waiting", "ready")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.left = plan.index
        if plan.require_non_empty and 0 <= count_of(plan.input_dataset) < plan.num_shards:
            raise InvalidArgumentError.of(f"Too few elements for {plan.num_shards} shards.")

    def one(self) -> Element:
        while self.left:
            self.left -= _dropped(self.feed, self.left)
        element = next(self.feed)
        self.left = self.plan.num_shards - 1
        return element

    def many(self, most: int) -> Block | None:
        shards = self.plan.num_shards
        while block := self.feed.block(min(self.left + (most - 1) * shards + 1, MOST_AHEAD)):
            places = np.arange(self.left, blocks.length(block), shards)
            self.left = (self.left - blocks.length(block)) % shards
            if len(places):
                return blocks.pick(block, places)
        return None

    @staticmethod
    def count(plan: Plan) -> int:
        count = count_of(plan.input_dataset)
        return count if count < 0 else len(range(plan.index, count, plan.num_shards))


@reads("UniqueDataset")
class Unique(Stage):
    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.seen: set[tuple[object, ...]] = set()

    def __next__(self) -> Element:
        for element in self.input:
            key = (*element[0].shape, None, *element[0].ravel().tolist())
            if key not in self.seen:
                self.seen.add(key)
                return element
        raise StopIteration

    def save(self) -> object:
        return [self.input.save(), list(self.seen)]

    def load(self, state: list[list[list[object]]]) -> None:
        self.input.load(state[0])
        self.seen = set(map(tuple, state[1]))


@reads("IgnoreErrorsDataset")
class IgnoreErrors(Stage):
    def __next__(self) -> Element:
        while True:
            try:
                return next(self.input)
            except OpError as error:
                if self.plan.log_warning:
                    warnings.warn(f"ignore_errors dropped an element: {error}", stacklevel=1)

    def block(self, most: int) -> Block | None:
        return self.input.block(most)


@reads("AssertCardinalityDataset")
class AssertCardinality(Stage):
    saved = ("input", "seen")
    seen = 0

    def __next__(self) -> Element:
        element, expected = next(self.input, None), self.plan.cardinality
        self.seen += element is not None
        if self.seen != expected if element is None else 0 <= expected < self.seen:
            raise FailedPreconditionError.of(
                f"Input dataset was expected to contain {expected} elements but contained "
                f"{'only' if element is None else 'at least'} {self.seen} elements."
            )
        if element is None:
            raise StopIteration
        return element

    def block(self, most: int) -> Block | None:
        left = most if self.plan.cardinality < 0 else min(most, self.plan.cardinality - self.seen)
        block = self.input.block(left) if left > 0 else None
        self.seen += blocks.length(block) if block else 0
        return block

    @staticmethod
    def count(plan: Plan) -> int:
        return plan.cardinality


@reads("ConcatenateDataset")
class Concatenate(Reader):
    """Reads a whole tree of concatenations as one list, so that no element passes through it."""

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.parts: list[Reader] = []
        self.turn = 0
        waiting = [plan]
        while waiting:
            if (each := waiting.pop()).op == plan.op:
                waiting += [each.another_dataset, each.input_dataset]
            else:
                self.parts.append(open_reader(each, tuning))

    def __next__(self) -> Element:
        while self.turn < len(self.parts):
            if (element := next(self.parts[self.turn], None)) is not None:
                return element
            self.turn += 1
        raise StopIteration

    def block(self, most: int) -> Block | None:
        return self.parts[self.turn].block(most) if self.turn < len(self.parts) else None

    def save(self) -> Any:
        return {"parts": [part.save() for part in self.parts], "turn": self.turn}

    def load(self, state: Any) -> None:
        if not isinstance(state, dict):  # The first layout has the tree, and parts that stay ended.
            parts, waiting = [], [(self.plan, state)]
            while waiting:
                each, own = waiting.pop()
                if each.op == self.plan.op:
                    waiting += [(each.another_dataset, own[1]), (each.input_dataset, own[0])]
                else:
                    parts.append(own)
            state = {"parts": parts, "turn": 0}
        self.turn = state["turn"]
        for part, own in zip(self.parts, state["parts"], strict=True):
            part.load(own)

    @staticmethod
    def count(plan: Plan) -> int:
        counts = count_of(plan.input_dataset), count_of(plan.another_dataset)
        return INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else sum(counts)


@reads("ZipDataset")
class Zip(Bulk):
    saved = ("inputs", "ended", "waiting", "ready")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.inputs = tuple(open_reader(each, tuning) for each in plan.input_datasets)
        self.waiting = tuple(Backlog() for _ in self.inputs)
        self.feeds = list(map(Feed, self.inputs, self.waiting))
        self.ended = False

    def one(self) -> Element:
        # Every input moves on even if one fails, so that they stay in step.
        parts = []
        for feed in self.feeds:
            part = None if self.ended else attempt(next, feed, None)
            if part is None:
                self.ended = True
                raise StopIteration
            parts.append(part)
        return list(itertools.chain.from_iterable(map(unwrap, parts)))

    @cached_property
    def on_blocks(self) -> bool:
        """An input is read too far when another ends, unless the others are endless counters."""
        plans = self.plan.input_datasets
        others = [each for each in plans if (each.op, count_of(each)) != ("RangeDataset", INFINITE)]
        return len(others) <= 1 or all(map(is_pure, plans))

    def many(self, most: int) -> Block | None:
        if self.ended or not self.on_blocks:
            return None
        taken: list[Block] = []
        for feed in self.feeds:
            block = feed.take(most) if most else None
            most = blocks.length(block) if block else 0
            taken += [block] if block else []
        for feed, block in zip(self.feeds, taken, strict=False):
            feed.waiting.put_back(blocks.part(block, slice(most, None)))
        return [column[:most] for block in taken for column in block] if most else None

    @staticmethod
    def count(plan: Plan) -> int:
        counts = list(map(count_of, plan.input_datasets))
        finite = [count for count in counts if count != INFINITE]
        return min(finite, default=INFINITE)


@reads("DirectedInterleaveDataset")
class Choose(Reader):
    saved = ("selector", "inputs", "live")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.selector = open_reader(plan.selector_input_dataset, tuning)
        self.inputs = tuple(open_reader(each, tuning) for each in plan.data_input_datasets)
        self.live = [True] * len(self.inputs)

    def __next__(self) -> Element:
        while (all if self.plan.stop_on_empty_dataset else any)(self.live):
            index = next(self.selector)[0].item()
            if not 0 <= index < len(self.inputs):
                raise InvalidArgumentError.of(
                    f"Selector index out of range: {index}, with {len(self.inputs)} datasets."
                )
            element = next(self.inputs[index], None)
            if element is not None:
                return element
            self.live[index] = False
        raise StopIteration

    @staticmethod
    def count(plan: Plan) -> int:
        return INFINITE if INFINITE in map(count_of, plan.data_input_datasets) else UNKNOWN
