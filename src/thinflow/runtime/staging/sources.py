"""Where a call finds each value that leaves a segment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from thinflow.core.resources import Cell
from thinflow.core.tensor import box
from thinflow.ops.state.tensor_list import TensorList
from thinflow.runtime.backends.base import Backend, Buffer
from thinflow.runtime.staging.facts import Values


class Outcome(NamedTuple):
    """What there is once a segment's program has run."""

    backend: Backend
    values: Values
    tensors: Sequence[Buffer]
    weights: Sequence[Buffer]
    results: Sequence[Buffer]
    cells: Sequence[Cell]
    constants: Sequence[Buffer]
    shapes: Sequence[tuple[int, ...]]

    def on_host(self, source: Source) -> np.ndarray:
        return self.backend.to_host(source.fetch(self))


class Source(Protocol):
    def fetch(self, outcome: Outcome) -> Buffer: ...


class Item(NamedTuple):
    """One of the outcome's `values`, `tensors`, `weights`, `results` or `constants`."""

    among: str
    number: int

    def fetch(self, outcome: Outcome) -> Buffer:
        return getattr(outcome, self.among)[self.number]


class OfVariable(NamedTuple):
    number: int

    def fetch(self, outcome: Outcome) -> Buffer:
        return outcome.backend.read(outcome.cells[self.number])


class Reshaped(NamedTuple):
    source: Source
    shape_number: int

    def fetch(self, outcome: Outcome) -> Buffer:
        return outcome.on_host(self.source).reshape(outcome.shapes[self.shape_number])


class Listed(NamedTuple):
    """A list like `empty`. Without `rows`, none of its items is set."""

    empty: TensorList
    length: Source
    rows: Source | None = None

    def fetch(self, outcome: Outcome) -> Buffer:
        length = int(outcome.on_host(self.length))
        if self.rows is None:
            return box(self.empty.resized(length))
        return box(self.empty.with_rows(outcome.on_host(self.rows)[:length]))


class Part(NamedTuple):
    """Some rows, whose number the call has worked out."""

    whole: Source
    start: Source
    length: Source

    def fetch(self, outcome: Outcome) -> Buffer:
        whole, start, length = map(outcome.on_host, self)
        rows = whole[int(start) : int(start) + int(length)]
        # A view would keep all the memory that the bound needed.
        return outcome.backend.adopt(rows if 2 * len(rows) > len(whole) else rows.copy())
