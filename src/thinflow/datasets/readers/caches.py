"""Readers of elements that were kept: in memory, in a cache file, or by `Dataset.save`."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Iterator
from typing import Any

from thinflow.core.errors import InvalidArgumentError, OpError, UnimplementedError
from thinflow.datasets import codec
from thinflow.datasets.readers.base import (
    Element,
    OneForOne,
    Reader,
    Tuning,
    count_of,
    reads,
    rewrites,
)
from thinflow.formats import filesystem
from thinflow.formats.records import RecordWriter, read_records
from thinflow.ops.data.datasets import Plan


def _cache_path(plan: Plan) -> str:
    return f"{filesystem.as_text(plan.filename)}.elements"


@rewrites("CacheDatasetV2")
def read_a_full_cache(plan: Plan, tuning: Tuning) -> Plan:
    if "elements" in plan.shared:
        return Plan("_FullCache", elements=plan.shared["elements"])
    if plan.filename and filesystem.exists(_cache_path(plan)):
        return Plan("_FullCacheFile", path=_cache_path(plan), output_types=plan.output_types)
    return plan


@reads("CacheDatasetV2")
class Filling(OneForOne):
    """The first pass. The cache comes to exist only if it reaches the end."""

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.kept: list[Element] = []
        self.writer: RecordWriter | None = None
        self.left = count_of(plan.input_dataset)
        self.done = False

    def __next__(self) -> Element:
        element = None if self.done else next(self.input, None)
        if element is not None:
            self._keep(element)
            self.left -= 1
        # Keras takes exactly as many elements as there are, and never sees the end.
        if (element is None or not self.left) and not self.done:
            self._publish()
        if element is None:
            raise StopIteration
        return element

    def _file(self) -> RecordWriter:
        if self.writer is None:
            self.writer = RecordWriter(filesystem.temporary_name(_cache_path(self.plan)))
            self.discard = weakref.finalize(self, _discard, self.writer)
        return self.writer

    def _keep(self, element: Element) -> None:
        if self.plan.filename:
            write_element(self._file(), element, self.plan.output_types)
        else:
            self.kept.append(element)

    def _publish(self) -> None:
        self.done = True
        if self.plan.filename:
            self._file().close()
            filesystem.rename(self._file().path, _cache_path(self.plan))
            self.discard.detach()
        else:
            self.plan.shared["elements"] = self.kept

    def save(self) -> Any:
        if self.plan.filename:
            raise UnimplementedError.of(
                "An iterator cannot be saved while it fills a cache file. Finish one pass first."
            )
        return {"input": self.input.save(), "kept": list(self.kept)}

    def load(self, state: Any) -> None:
        if "kept" in state:
            self.input.load(state["input"])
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


class _Kept(Reader):
    position = 0
    elements: Iterator[Element]

    def __next__(self) -> Element:
        element = next(self.elements)
        self.position += 1
        return element

    def save(self) -> Any:
        return {"position": self.position}

    def load(self, state: Any) -> None:
        self.position = len(state["kept"]) if "kept" in state else state["position"]
        self.elements = itertools.islice(self.elements, self.position, None)


@reads("_FullCache")
class InMemory(_Kept):
    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.elements = iter(plan.elements)


@reads("_FullCacheFile")
class InFile(_Kept):
    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.elements = read_elements(plan.path, "", plan.output_types)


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
