"""Shuffles and random numbers, in TensorFlow's order for the same seeds."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from thinflow.datasets.readers.base import (
    Block,
    Element,
    OneForOne,
    Position,
    Reader,
    Tuning,
    reads,
    rewrites,
    row,
)
from thinflow.ops.data.datasets import INFINITE, UNKNOWN, Plan
from thinflow.ops.random.philox import Philox
from thinflow.ops.random.seeds import generator_for


class Words(Position):
    """A stream of random 32-bit words."""

    saved = ("key", "counter", "used")

    def __init__(self, start: Philox) -> None:
        self.key, self.counter, self.used = *start, 0
        self._stream = start.each_word()

    def take(self, count: int) -> list[int]:
        self.used += count
        return list(itertools.islice(self._stream, count))

    def one(self) -> int:
        self.used += 1
        return next(self._stream)

    def load(self, state: Any) -> None:
        super().load(state)
        blocks, words = divmod(self.used, 4)
        stream = Philox(self.key, self.counter).skip(blocks).each_word()
        self._stream = itertools.islice(stream, words, None)


def _streams(plan: Plan, anew: bool) -> tuple[Words, Words]:
    """The dataset's own stream, which seeds each pass if they are to differ, and this pass's."""
    if "seeds" not in plan.shared:
        plan.shared["seeds"] = Words(generator_for(plan.seed, plan.seed2))
    seeds = plan.shared["seeds"]
    start = Philox.from_seeds(*seeds.take(2)) if anew else Philox(seeds.key, seeds.counter)
    return seeds, Words(start)


@reads("RandomDatasetV2")
class Random(Reader):
    saved = ("seeds", "words")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.seeds, self.words = _streams(plan, plan.rerandomize_each_iteration)

    def __next__(self) -> Element:
        return [np.array(self.words.one(), np.int64)]

    def block(self, most: int) -> Block:
        return [np.array(self.words.take(most), np.int64)]

    @staticmethod
    def count(plan: Plan) -> int:
        return INFINITE


@reads("ShuffleDatasetV3")
class Shuffle(OneForOne):
    """The buffer is a queue. The element that is drawn leaves its place to the oldest one."""

    saved = ("input", "seeds", "words", "buffer", "oldest")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.seeds, self.words = _streams(plan, plan.reshuffle_each_iteration)
        self.size = 2**62 if plan.buffer_size == UNKNOWN else plan.buffer_size
        self.buffer: list[Any] = []
        self.oldest = 0

    def __next__(self) -> Element:
        buffer, oldest = self.buffer, self.oldest
        if oldest > self.size:
            del buffer[:oldest]
            oldest = self.oldest = 0
        while len(buffer) - oldest < self.size and (element := next(self.input, None)) is not None:
            buffer.append(element)
        if oldest == len(buffer):
            raise StopIteration
        chosen = oldest + self.words.one() % (len(buffer) - oldest)
        element, buffer[chosen] = buffer[chosen], buffer[oldest]
        buffer[oldest], self.oldest = None, oldest + 1
        return element


@rewrites("ShuffleDatasetV3")
def shuffle_numbers_not_slices(plan: Plan, tuning: Tuning) -> Plan:
    """The order does not depend on the elements, so a batch can be one gather."""
    if plan.input_dataset.op != "TensorSliceDataset":
        return plan
    if "rewritten" not in plan.shared:
        plan.shared["rewritten"] = Plan("_ShuffledSlices", **plan.arguments)
    return plan.shared["rewritten"]


@reads("_ShuffledSlices")
class ShuffledSlices(Reader):
    """`Shuffle`, with the queue as a window that slides along a list of all the row numbers."""

    saved = ("seeds", "words", "oldest", "moved")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.seeds, self.words = _streams(plan, plan.reshuffle_each_iteration)
        self.columns = plan.input_dataset.components
        self.length = len(self.columns[0])
        self.size = self.length if plan.buffer_size == UNKNOWN else plan.buffer_size
        self.oldest = 0
        self.moved: dict[int, int] = {}
        """The places in the queue that no longer hold their own number."""

    def _draw(self, most: int) -> list[int]:
        moved, length, size, start = self.moved, self.length, self.size, self.oldest
        self.oldest = min(start + most, length)
        drawn = []
        for oldest, word in enumerate(self.words.take(self.oldest - start), start):
            left = length - oldest
            chosen = oldest + word % (size if size < left else left)
            drawn.append(moved.get(chosen, chosen))
            moved[chosen] = moved.get(oldest, oldest)
            moved.pop(oldest, None)
        return drawn

    def __next__(self) -> Element:
        if self.oldest == self.length:
            raise StopIteration
        return row(self.columns, self._draw(1)[0])

    def block(self, most: int) -> Block | None:
        drawn = np.array(self._draw(most), np.intp)
        return [column.take(drawn, axis=0) for column in self.columns] if drawn.size else None
