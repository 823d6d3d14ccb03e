"""Shuffles and random numbers, in TensorFlow's order for the same seeds."""

from __future__ import annotations

import itertools
import os
from typing import Any

import numpy as np

from thinflow.core.types import Array
from thinflow.datasets.readers import blocks
from thinflow.datasets.readers.base import OneForOne, Position, Reader, Tuning, reads, rewrites
from thinflow.datasets.readers.blocks import Block, Column, Element
from thinflow.datasets.readers.buffers import MOST_AHEAD, MOST_BYTES_AHEAD, Bulk, BulkStage
from thinflow.ops.common import rows
from thinflow.ops.data.datasets import INFINITE, UNKNOWN, Plan
from thinflow.ops.random.philox import Philox
from thinflow.ops.random.seeds import generator_for

# A larger component is kept as an array of its own, so that the pool never has to copy it.
_MOST_BYTES_IN_A_SLOT = 1 << 10
_FIRST_FILL = 64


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
    # Without seeds, forked processes must not all go on with their parent's stream.
    name = f"seeds {os.getpid()}" if anew and not (plan.seed or plan.seed2) else "seeds"
    if name not in plan.shared:
        plan.shared[name] = Words(generator_for(plan.seed, plan.seed2))
    seeds = plan.shared[name]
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


class _Pool:
    """Elements in numbered slots, which whole blocks go into and come out of."""

    def __init__(self, width: int) -> None:
        self.free: list[int] = []
        self.capacity = 0
        self.columns: list[Array | None] = [None] * width
        self.boxed = [False] * width
        """Whether a column holds an array in each slot, rather than the numbers themselves."""

    def put(self, block: Block) -> list[int]:
        count = blocks.length(block)
        if len(self.free) < count:
            self._grow(max(count - len(self.free), self.capacity // 2))
        slots = self.free[-count:]
        del self.free[-count:]
        places = np.array(slots)
        for index, column in enumerate(block):
            self._store(index, places, column)
        return slots

    def _grow(self, more: int) -> None:
        self.free += range(self.capacity, self.capacity + more)
        self.capacity += more
        for index, held in enumerate(self.columns):
            if held is not None:
                self.columns[index] = np.concatenate(
                    [held, np.empty((more, *held.shape[1:]), held.dtype)]
                )

    def _store(self, index: int, places: Array, column: Column) -> None:
        held = self.columns[index]
        if not self.boxed[index]:
            small = blocks.item(column, 0).nbytes <= _MOST_BYTES_IN_A_SLOT
            stack = blocks.stacked_if_small(column) if small else column
            if small and not isinstance(stack, list):
                if held is None:
                    held = np.empty((self.capacity, *stack.shape[1:]), stack.dtype)
                if held.shape[1:] == stack.shape[1:]:
                    held[places], self.columns[index] = np.asarray(stack), held
                    return
            self.boxed[index] = True
            held = (
                np.empty(self.capacity, object)
                if held is None
                else rows.objects(blocks.loose(held))
            )
            self.columns[index] = held
        # A view would keep its whole block alive until the last of that had been drawn.
        own = [
            each if getattr(each, "base", None) is None else each.copy()
            for each in blocks.loose(column)
        ]
        held[places] = rows.objects(own)  # type: ignore[index]

    def read(self, slots: list[int]) -> Block:
        places = np.array(slots)
        taken = (held.take(places, axis=0) for held in self.columns)  # type: ignore[union-attr]
        return [
            each.tolist() if boxed else each for each, boxed in zip(taken, self.boxed, strict=True)
        ]

    def take(self, slots: list[int]) -> Block:
        block, places = self.read(slots), np.array(slots)
        for held in self.columns:
            if held is not None and held.dtype.hasobject:
                held[places] = None
        self.free += slots
        return block


@reads("ShuffleDatasetV3")
class Shuffle(BulkStage, OneForOne):
    """The buffer is a queue. The element that is drawn leaves its place to the oldest one.

    Once a block has come in, the queue holds numbers of slots in a pool, in place of elements.
    """

    saved = ("input", "seeds", "words", "buffer", "oldest", "waiting", "ready")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.seeds, self.words = _streams(plan, plan.reshuffle_each_iteration)
        self.size = 2**62 if plan.buffer_size == UNKNOWN else plan.buffer_size
        self.buffer: list[Any] = []
        self.oldest = 0
        self.pool: _Pool | None = None
        self.fill_size = _FIRST_FILL

    def _fill(self, wanted: int) -> None:
        """Reads in blocks until the queue is this long, or until there is no block to be had."""
        while (missing := wanted - len(self.buffer) + self.oldest) > 0:
            block = self.feed.take(min(missing, self.fill_size))
            if block is None:
                return
            weight = blocks.bytes_in(block) // blocks.length(block) + 1
            self.fill_size = min(MOST_BYTES_AHEAD // weight + 1, MOST_AHEAD)
            if self.pool is None and all(isinstance(column, list) for column in block):
                self.buffer += blocks.elements_of(block)
                continue
            if self.pool is None:
                self.pool, held = _Pool(len(block)), self.buffer[self.oldest :]
                self.buffer, self.oldest = (
                    self.pool.put(blocks.of_elements(held)) if held else [],
                    0,
                )
            self.buffer += self.pool.put(block)

    def _draw(self, count: int) -> list[Any]:
        buffer, size, start, end = self.buffer, self.size, self.oldest, len(self.buffer)
        drawn = []
        for oldest, word in enumerate(self.words.take(count), start):
            chosen = oldest + word % (size if size < end - oldest else end - oldest)
            drawn.append(buffer[chosen])
            buffer[chosen], buffer[oldest] = buffer[oldest], None
        self.oldest += count
        if 2 * self.oldest > end:
            del buffer[: self.oldest]
            self.oldest = 0
        return drawn

    def one(self) -> Element:
        if self.size - len(self.buffer) + self.oldest > _FIRST_FILL and not self.feed.ended:
            self._fill(self.size)
        while (
            len(self.buffer) - self.oldest < self.size
            and (element := next(self.feed, None)) is not None
        ):
            self.buffer += self.pool.put(blocks.of_elements([element])) if self.pool else [element]
        if self.oldest == len(self.buffer):
            raise StopIteration
        drawn = self._draw(1)
        return blocks.row(self.pool.take(drawn), 0) if self.pool else drawn[0]

    def many(self, most: int) -> Block | None:
        if not self.feed.gives_blocks:
            return None
        self._fill(self.size + most - 1)
        held = len(self.buffer) - self.oldest
        ended = self.feed.ended and not self.waiting.items
        count = min(most, held if ended else held - self.size + 1)
        if count <= 0:
            return None
        return (
            self.pool.take(self._draw(count))
            if self.pool
            else blocks.of_elements(self._draw(count))
        )

    def save(self) -> Any:
        state, held = super().save(), self.buffer[self.oldest :]
        state[3:5] = blocks.elements_of(self.pool.read(held)) if self.pool and held else held, 0
        return state


@rewrites("ShuffleDatasetV3")
def shuffle_numbers_not_slices(plan: Plan, tuning: Tuning) -> Plan:
    """The order does not depend on the elements, so a batch can be one gather."""
    if plan.input_dataset.op != "TensorSliceDataset":
        return plan
    if "rewritten" not in plan.shared:
        plan.shared["rewritten"] = Plan("_ShuffledSlices", **plan.arguments)
    return plan.shared["rewritten"]


@reads("_ShuffledSlices")
class ShuffledSlices(Bulk):
    """`Shuffle`, with the queue as a window that slides along a list of all the row numbers."""

    saved = ("seeds", "words", "oldest", "moved", "ready")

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

    def one(self) -> Element:
        if self.oldest == self.length:
            raise StopIteration
        return blocks.row(self.columns, self._draw(1)[0])

    def many(self, most: int) -> Block | None:
        drawn = np.array(self._draw(most), np.intp)
        return blocks.pick(self.columns, drawn) if drawn.size else None

    @staticmethod
    def count(plan: Plan) -> int:
        return len(plan.input_dataset.components[0])
