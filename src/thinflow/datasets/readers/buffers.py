"""Elements that have been read but not yet used, and the base of the stages that work on blocks."""

from __future__ import annotations

import collections
import dataclasses
from typing import ClassVar, Self

from thinflow.core.locks import cached_property
from thinflow.datasets.readers import blocks
from thinflow.datasets.readers.analysis import Impurity, impurity, is_pure
from thinflow.datasets.readers.base import Position, Reader, Stage, Tuning, unwrap
from thinflow.datasets.readers.blocks import Block, Element
from thinflow.ops.data.datasets import Plan

MOST_AHEAD = 2048
MOST_BYTES_AHEAD = 1 << 20
_MOST_BYTES_IN_A_BLOCK = 64 << 20
# A stage works ahead only once it has given this much, since that may cost a second compilation.
_CALLS_FIRST = 8
_ELEMENTS_FIRST = 64
_BYTES_FIRST = 1 << 16


@dataclasses.dataclass(slots=True)
class _Rest:
    """The elements of a block from `start` on."""

    block: Block
    start: int = 0


class Backlog(Position):
    """A queue of elements, blocks and errors."""

    def __init__(self) -> None:
        self.items: collections.deque[_Rest | Element | BaseException] = collections.deque()

    def add(self, outcome: Element | BaseException) -> None:
        self.items.append(outcome)

    def add_block(self, block: Block) -> None:
        self.items.append(_Rest(block))

    def put_back(self, block: Block) -> None:
        if blocks.length(block):
            self.items.appendleft(_Rest(block))

    def pop(self) -> Element:
        first = self.items[0]
        if not isinstance(first, _Rest):
            del first
            return unwrap(self.items.popleft())  # type: ignore[arg-type]
        first.start += 1
        if first.start == len(first.block[0]):
            self.items.popleft()
        return blocks.row(first.block, first.start - 1)

    def block(self, most: int) -> Block | None:
        first = self.items[0]
        if not isinstance(first, _Rest):
            return None
        start, first.start = first.start, first.start + most
        if first.start < blocks.length(first.block):
            return blocks.part(first.block, slice(start, first.start))
        self.items.popleft()
        return blocks.part(first.block, slice(start, None)) if start else first.block

    def save(self) -> list[Element | BaseException]:
        saved: list[Element | BaseException] = []
        for each in list(self.items):
            is_block = isinstance(each, _Rest)
            saved += blocks.elements_of(each.block)[each.start :] if is_block else [each]  # type: ignore[union-attr,list-item]
        return saved

    def load(self, state: list[Element | BaseException]) -> None:
        self.items.extend(state)


class Feed:
    """A reader, with what was put back in front of it."""

    def __init__(self, reader: Reader, waiting: Backlog) -> None:
        self.reader, self.waiting = reader, waiting
        self.ended = False
        """Asking again would ask every stage before it, and some of those ask twice."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Element:
        if self.waiting.items:
            return self.waiting.pop()
        if self.ended:
            raise StopIteration
        try:
            return next(self.reader)
        except StopIteration:
            self.ended = True
            raise

    def block(self, most: int) -> Block | None:
        if self.waiting.items:
            return self.waiting.block(most)
        return None if self.ended else self.reader.block(most)

    @cached_property
    def gives_blocks(self) -> bool:
        """Effects must not run ahead of what uses them, and a block needs a column."""
        plan = self.reader.plan
        given = plan.arguments
        has_columns = given.get("output_types", given.get("Toutput_types", True))
        return bool(has_columns) and Impurity.EFFECTS not in impurity(plan)

    def take(self, most: int) -> Block | None:
        """`most` elements, or those before an error or the end, even if they come one by one."""
        if not self.gives_blocks:
            return self.block(most)
        found: list[Block] = []
        try:
            read_into(found, self, most)
        except Exception as error:
            self.waiting.items.appendleft(error)
        except BaseException:
            for block in reversed(found):
                self.waiting.put_back(block)
            raise
        return blocks.merged(found) if found else None


def read_into(found: list[Block], source: Reader | Feed, wanted: int) -> int:
    """Reads `wanted` elements or all that are left, and says how many. An error keeps the rest."""
    singles: list[Element] = []
    left = wanted
    try:
        while left:
            block = source.block(left)
            if block is not None:
                found += [blocks.of_elements(singles), block] if singles else [block]
                singles = []
                left -= len(block[0])
            elif (element := next(source, None)) is not None:
                singles.append(element)
                left -= 1
            else:
                break
    finally:
        if singles:
            found.append(blocks.of_elements(singles))
    return wanted - left


class Bulk(Reader):
    """A reader that makes many elements faster than one at a time.

    If its pipeline is pure it works ahead, in blocks that grow with what it has given so far.
    """

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.ready = Backlog()
        self.calls = self.given = 0
        self.element_bytes = 0
        """What an element weighs on its way through, once that has been measured."""

    def one(self) -> Element:
        raise NotImplementedError

    def many(self, most: int) -> Block | None:
        """As `block` does."""
        raise NotImplementedError

    def __next__(self) -> Element:
        if not self.ready.items:
            ahead = self._ahead()
            block = self.many(ahead) if ahead > 1 else None
            if block is None:
                element = self.one()
                self._note(element, 1)
                return element
            self._note(block, len(block[0]))
            self.ready.add_block(block)
        return self.ready.pop()

    def block(self, most: int) -> Block | None:
        if not self.ready.items:
            fitting = _MOST_BYTES_IN_A_BLOCK // (self.element_bytes or 1) + 1
            block = self.many(min(max(most, self._ahead()), fitting))
            if block is None:
                return None
            self._note(block, len(block[0]))
            if len(block[0]) <= most:
                return block
            self.ready.add_block(block)
        return self.ready.block(most)

    def _note(self, made: Block | Element, count: int) -> None:
        self.calls += 1
        self.given += count
        if count > 1 or self.calls == _CALLS_FIRST:
            self.weigh(made, count)

    def weigh(self, made: Block | Element, count: int) -> None:
        self.element_bytes = max(self.element_bytes * 3 // 4, blocks.bytes_in(made) // count, 1)

    @cached_property
    def works_ahead(self) -> bool:
        return self.tuning.vectorize_maps and is_pure(self.plan)

    def _ahead(self) -> int:
        if self.calls < _CALLS_FIRST or not self.works_ahead:
            return 0
        if self.given < _ELEMENTS_FIRST and self.given * self.element_bytes < _BYTES_FIRST:
            return 0
        return min(self.given, MOST_AHEAD, MOST_BYTES_AHEAD // self.element_bytes)


class BulkStage(Bulk, Stage):
    """A `Bulk` with one input, which it reads through `feed`."""

    saved: ClassVar[tuple[str, ...]] = ("input", "waiting", "ready")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.waiting = Backlog()
        self.feed = Feed(self.input, self.waiting)
