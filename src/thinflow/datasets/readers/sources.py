"""Readers of tensors, ranges and Python iterators."""

from __future__ import annotations

from typing import Any

import numpy as np

from thinflow.core.errors import FailedPreconditionError
from thinflow.datasets.readers import blocks
from thinflow.datasets.readers.base import Reader, Tuning, reads
from thinflow.datasets.readers.blocks import Block, Element
from thinflow.ops.data.datasets import INFINITE, Plan


class Indexed(Reader):
    """A source whose elements can be had by number."""

    saved = ("position",)

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.position, self.length = 0, self.count(plan)

    def __next__(self) -> Element:
        if self.position >= self.length:
            raise StopIteration
        self.position += 1
        return self.at(self.position - 1)

    def at(self, index: int) -> Element:
        raise NotImplementedError

    def claim(self, most: int) -> slice | None:
        """Moves past up to `most` elements, and says which they are."""
        start, self.position = self.position, min(self.position + most, self.length)
        return slice(start, self.position) if start < self.position else None


@reads("TensorDataset")
class Single(Indexed):
    def at(self, index: int) -> Element:
        return self.plan.components

    @staticmethod
    def count(plan: Plan) -> int:
        return 1


@reads("ListDataset")
class Listed(Indexed):
    def at(self, index: int) -> Element:
        width = len(self.plan.output_types)
        return self.plan.tensors[index * width : (index + 1) * width]

    @staticmethod
    def count(plan: Plan) -> int:
        return len(plan.tensors) // len(plan.output_types)


def dataset_of(block: Block) -> Plan:
    """The dataset of some elements that are at hand."""
    return Plan("TensorSliceDataset", components=list(block))


@reads("TensorSliceDataset")
class Slices(Indexed):
    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.columns = plan.components

    def at(self, index: int) -> Element:
        return blocks.row(self.columns, index)

    def block(self, most: int) -> Block | None:
        span = self.claim(most)
        return span and blocks.part(self.columns, span)

    @staticmethod
    def count(plan: Plan) -> int:
        return len(plan.components[0])


@reads("RangeDataset")
class Range(Indexed):
    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.numbers = range(plan.start, plan.stop, plan.step)
        self.length = max(0, -((plan.start - plan.stop) // plan.step))
        self.dtype = plan.output_types[0].numpy

    def at(self, index: int) -> Element:
        return [np.array(self.numbers[index]).astype(self.dtype, copy=False)]

    def block(self, most: int) -> Block | None:
        span = self.claim(most)
        if span is None:
            return None
        numbers = self.numbers[span]
        return [(np.arange(len(numbers)) * numbers.step + numbers.start).astype(self.dtype)]

    @staticmethod
    def count(plan: Plan) -> int:
        # `enumerate` counts up to the largest int64, which TensorFlow takes to mean for ever.
        if plan.stop == (2**63 - 1 if plan.step > 0 else -(2**63)):
            return INFINITE
        return max(0, -((plan.start - plan.stop) // plan.step))


@reads("_PythonDataset")
class FromPython(Reader):
    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.elements: Any = None

    def __next__(self) -> Element:
        if self.elements is None:
            self.elements = iter(())  # It stays ended if it cannot be started.
            self.elements = self.plan.source.start(self.plan.args)
        return next(self.elements)

    def save(self) -> Any:
        raise FailedPreconditionError.of(
            "The position in a dataset that comes from a Python generator cannot be saved."
        )
