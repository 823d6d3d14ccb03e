"""Readers of elements that were kept: in memory, in a cache file, or by `Dataset.save`."""

from __future__ import annotations

import contextlib
import copy
import itertools
import weakref
from collections.abc import Iterator
from typing import Any

from thinflow.core.errors import InvalidArgumentError, OpError, UnimplementedError
from thinflow.datasets.readers import blocks, codec
from thinflow.datasets.readers.base import (
    OneForOne,
    Reader,
    Tuning,
    attempt,
    count_of,
    reads,
    rewrites,
)
from thinflow.datasets.readers.blocks import Block, Element
from thinflow.datasets.readers.buffers import Backlog, Feed
from thinflow.formats import filesystem
from thinflow.formats.records import RecordWriter, read_records
from thinflow.ops.data.datasets import Plan


def _cache_path(plan: Plan) -> str:
    return f"{filesystem.as_text(plan.filename)}.elements"


@rewrites("CacheDatasetV2")
def read_a_full_cache(plan: Plan, tuning: Tuning) -> Plan:
    if "full" in plan.shared:
        return plan.shared["full"]
    if plan.filename and filesystem.exists(_cache_path(plan)):
        return Plan("_FullCacheFile", path=_cache_path(plan), output_types=plan.output_types)
    return plan


@reads("CacheDatasetV2")
class Filling(OneForOne):
    """The first pass. The cache comes to exist only if it reaches the end, and loses nothing."""

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.kept = Backlog()
        self.writer: RecordWriter | None = None
        self.left = count_of(plan.input_dataset)
        self.waiting = Backlog()
        self.feed = Feed(self.input, self.waiting)
        self.filling = True

    def __next__(self) -> Element:
        try:
            element = next(self.feed)
        except StopIteration:
            self._publish()
            raise
        except BaseException as error:
            self._note(error)
            raise
        self._keep(element)
        self._look_for_the_end(1)
        return element

    def block(self, most: int) -> Block | None:
        block = None if self.plan.filename else self.feed.block(most)
        if block is not None and self.filling:
            self.kept.add_block(block)
            self._look_for_the_end(blocks.length(block))
        return block

    def _note(self, error: BaseException) -> None:
        """A bad element is bad each time, but after other errors the rest may be missing too."""
        if not isinstance(error, InvalidArgumentError) or not self.feed.gives_blocks:
            self.filling = False

    def _look_for_the_end(self, count: int) -> None:
        """Keras takes exactly as many elements as are declared, and never comes to the end."""
        self.left -= count
        if self.left == 0:
            outcome = attempt(next, self.feed, None)
            self._publish() if outcome is None else self.waiting.items.appendleft(outcome)

    def _file(self) -> RecordWriter:
        if self.writer is None:
            self.writer = RecordWriter(filesystem.temporary_name(_cache_path(self.plan)))
            self.discard = weakref.finalize(self, _discard, self.writer)
        return self.writer

    def _keep(self, element: Element) -> None:
        if self.filling and self.plan.filename:
            self.filling = False  # It stays so if the disk is full.
            write_element(self._file(), element, self.plan.output_types)
            self.filling = True
        elif self.filling:
            self.kept.add(element)

    def _publish(self) -> None:
        filling, self.filling = self.filling, False
        if filling and self.plan.filename:
            self._file().close()
            filesystem.rename(self._file().path, _cache_path(self.plan))
            self.discard.detach()
        elif filling:
            self.plan.shared["full"] = Plan(
                "_FullCache", kept=self.kept, output_types=self.plan.output_types
            )

    def save(self) -> Any:
        if self.plan.filename:
            raise UnimplementedError.of(
                "An iterator cannot be saved while it fills a cache file. Finish one pass first."
            )
        full = self.plan.shared.get("full")
        whole = self.filling or (full is not None and full.kept is self.kept)
        return {
            "input": self.input.save(),
            "kept": self.kept.save(),
            "waiting": self.waiting.save(),
            "whole": whole,
        }

    def load(self, state: Any) -> None:
        if "kept" in state:
            self.input.load(state["input"])
            self.waiting.load(state.get("waiting", []))
            self.filling = state.get("whole", True)
            for element in state["kept"]:
                self._keep(element)
            self.left -= len(state["kept"])
        else:  # It was full when the position was saved, so it is filled again up to there.
            for _ in range(state["position"]):
                next(self)


def _discard(writer: RecordWriter) -> None:
    with contextlib.suppress(OpError):
        writer.close()
        filesystem.remove(writer.path)


def _position_in(state: dict[str, Any]) -> int:
    return len(state["kept"]) if "kept" in state else state["position"]


@reads("_FullCache")
class InMemory(Reader):
    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.unread, self.position = iter(plan.kept.items), 0
        self.rest = Backlog()

    def _has_more(self) -> bool:
        if not self.rest.items:
            self.rest.items += map(copy.copy, itertools.islice(self.unread, 64))
        return bool(self.rest.items)

    def __next__(self) -> Element:
        if not self._has_more():
            raise StopIteration
        self.position += 1
        return self.rest.pop()

    def block(self, most: int) -> Block | None:
        block = self.rest.block(most) if self._has_more() else None
        self.position += blocks.length(block) if block else 0
        return block

    def save(self) -> Any:
        return {"position": self.position}

    def load(self, state: Any) -> None:
        for _ in range(_position_in(state)):
            next(self)


@reads("_FullCacheFile")
class InFile(Reader):
    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.elements, self.position = read_elements(plan.path, "", plan.output_types), 0

    def __next__(self) -> Element:
        element = next(self.elements)
        self.position += 1
        return element

    def save(self) -> Any:
        return {"position": self.position}

    def load(self, state: Any) -> None:
        self.position = _position_in(state)
        self.elements = itertools.islice(self.elements, self.position, None)


def write_element(writer: RecordWriter, element: Element, types: Any) -> None:
    """One record for each component, as in the files of TensorFlow's `Dataset.save`."""
    for array, dtype in zip(element, types, strict=True):
        writer.write(codec.tensor_to_bytes(array, dtype))


def read_elements(path: str, compression: str, types: Any) -> Iterator[Element]:
    records = read_records(path, compression)
    while parts := list(itertools.islice(records, len(types))):
        try:
            yield [codec.tensor_from_bytes(*pair) for pair in zip(parts, types, strict=True)]
        except ValueError as error:
            raise InvalidArgumentError.of(
                f"{path} holds the elements of another dataset, so delete it or name another "
                f"file. {error}"
            ) from None
