"""Readers that repeat, cut and combine their inputs, and leave the elements as they are."""

from __future__ import annotations

import itertools
import warnings

from thinflow.core.errors import FailedPreconditionError, InvalidArgumentError, OpError
from thinflow.datasets.readers.base import (
    Block,
    Element,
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
from thinflow.ops.data.datasets import INFINITE, UNKNOWN, Plan


@reads("OptionsDataset")
class Unchanged(OneForOne):
    def __next__(self) -> Element:
        return next(self.input)

    def block(self, most: int) -> Block | None:
        return self.input.block(most)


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
            next(self.input)
            self.left -= 1
        return next(self.input)

    def block(self, most: int) -> Block | None:
        return None if self.left else self.input.block(most)

    @staticmethod
    def count(plan: Plan) -> int:
        count = count_of(plan.input_dataset)
        return count if count < 0 else 0 if plan.count < 0 else max(0, count - plan.count)


@reads("ShardDataset")
class Shard(Stage):
    saved = ("input", "left")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.left = plan.index
        if plan.require_non_empty and 0 <= count_of(plan.input_dataset) < plan.num_shards:
            raise InvalidArgumentError.of(f"Too few elements for {plan.num_shards} shards.")

    def __next__(self) -> Element:
        while self.left:
            next(self.input)
            self.left -= 1
        element = next(self.input)
        self.left = self.plan.num_shards - 1
        return element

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

    @staticmethod
    def count(plan: Plan) -> int:
        return plan.cardinality


@reads("ConcatenateDataset")
class Concatenate(Stage):
    saved = ("input", "second", "in_second")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.second, self.in_second = open_reader(plan.another_dataset, tuning), False

    def __next__(self) -> Element:
        element = None if self.in_second else next(self.input, None)
        self.in_second = element is None
        return next(self.second) if element is None else element

    def block(self, most: int) -> Block | None:
        return (self.second if self.in_second else self.input).block(most)

    @staticmethod
    def count(plan: Plan) -> int:
        counts = count_of(plan.input_dataset), count_of(plan.another_dataset)
        return INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else sum(counts)


@reads("ZipDataset")
class Zip(Reader):
    saved = ("inputs", "ended")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.inputs = tuple(open_reader(each, tuning) for each in plan.input_datasets)
        self.ended = False

    def __next__(self) -> Element:
        # Every input moves on even if one fails, so that they stay in step.
        parts = []
        for reader in self.inputs:
            part = None if self.ended else attempt(next, reader, None)
            if part is None:
                self.ended = True
                raise StopIteration
            parts.append(part)
        return list(itertools.chain.from_iterable(map(unwrap, parts)))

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
