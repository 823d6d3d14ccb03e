"""What can be known about how a tensor depends on the rows of a batch."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from thinflow.core import dtypes, static
from thinflow.core.locks import cached_property
from thinflow.core.tensor import SymbolicTensor

_serials = itertools.count(1)


@dataclass(frozen=True)
class Size:
    """A number times some unknown sizes, each named by an integer.

    A negative name is a count that adds up when batches are joined: that of the rows, or of their
    words. A positive one is the same whatever the rows are.
    """

    factor: int = 1
    names: tuple[int, ...] = ()

    @classmethod
    def unknown(cls) -> Size:
        return cls(1, (next(_serials),))

    @classmethod
    def count(cls) -> Size:
        return cls(1, (-next(_serials),))

    @property
    def counts(self) -> int:
        """How many of its names are counts."""
        return sum(name < 0 for name in self.names)

    def __mul__(self, other: Size) -> Size:
        return Size(self.factor * other.factor, tuple(sorted(self.names + other.names)))

    def over(self, other: Size) -> Size | None:
        """The quotient, if it is certain to be whole."""
        left = collections.Counter(self.names)
        left.subtract(other.names)
        if other.factor <= 0 or self.factor % other.factor or min(left.values(), default=0) < 0:
            return None
        return Size(self.factor // other.factor, tuple(sorted(left.elements())))


ONE = Size()
OPEN = Size(-1)


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes, start=ONE)


@dataclass(frozen=True)
class OneMore:
    """A count plus one, which is the length of row splits."""

    size: Size


@dataclass(frozen=True)
class AtLeast:
    """The larger of a size and something unknown."""

    size: Size


Entry = Size | OneMore | AtLeast | None
"""An element of a shape vector. `None` depends on the batch, as the longest text's length does."""


def is_steady(entry: Entry) -> bool:
    """Whether it is the same whatever the rows are."""
    return isinstance(entry, Size) and not entry.counts


class Fact:
    """The base of the facts."""


@dataclass(frozen=True)
class Mixed(Fact):
    """Nothing is proved."""

    cause: str


@dataclass(frozen=True)
class Shared(Fact):
    """It is the same whatever the rows are, and however many."""


SHARED = Shared()


@dataclass(frozen=True)
class Rows(Fact):
    """Along one axis, each row has a run of entries that are what they would be for it alone."""

    axis: int
    dims: tuple[Size, ...]
    outer: Size = ONE
    """The runs of all the rows come this many times, as when time and batch are merged."""
    total: Size | None = None
    """What the entries add up to, if they are the lengths of ragged rows."""

    @property
    def size(self) -> Size:
        return self.dims[self.axis]

    def leads(self, size: Size | None = None) -> bool:
        """Whether the rows lie in order along the first axis, and that has this size."""
        return self.axis == 0 and self.outer == ONE and size in (None, self.size)


@dataclass(frozen=True, eq=False)
class Sizes(Fact):
    """A shape vector, or a part of one, as an array of `Entry`."""

    entries: np.ndarray


@dataclass(frozen=True)
class Every(Fact):
    """It is true if something holds for each row."""


@dataclass(frozen=True)
class Pointers(Fact):
    """Each of `size` entries is the position of one of its own row's among `into` others."""

    size: Size
    into: Size
    covers: bool = False
    """Whether every position is pointed to."""
    shares: bool = False
    """Whether several rows may point to one position, as after `tf.unique`."""


@dataclass(frozen=True)
class Coordinates(Fact):
    """The indices of a sparse tensor: a column of pointers, and then places within a row."""

    pointers: Pointers


@dataclass(frozen=True)
class Splits(Fact):
    """The row splits that divide `items` among `rows`, or else one place for each row."""

    rows: Size
    items: Size
    part: Literal["all", "starts", "limits", "within", "past the start"] = "all"


@dataclass(frozen=True)
class ListOf(Fact):
    """A tensor list whose length is shared. `item` is `None` until something is put in it."""

    item: Fact | None
    steady: bool = False
    """Whether the shape of its items is known to be the same whatever the rows are."""


@dataclass(frozen=True)
class ListOfRows(Fact):
    """A tensor list with an item for each row."""

    size: Size


@dataclass(frozen=True)
class OneRow(Fact):
    """Inside a loop over the rows, it depends on the present row alone."""


@dataclass(frozen=True)
class RowNumber(Fact):
    """The counter of a loop over `size` rows, plus `step`."""

    size: Size
    step: int = 0


@dataclass(frozen=True)
class RowsLeft(Fact):
    """It is true while that counter is below `size`."""

    size: Size


def is_shared(fact: Fact) -> bool:
    match fact:
        case Sizes(entries):
            return all(map(is_steady, entries.flat))
        case ListOf(item, steady):
            return item == SHARED or (item is None and steady)
    return fact == SHARED


def joined(first: Fact, second: Fact) -> Fact:
    """What holds for a tensor that may be either of two."""
    match first, second:
        case _ if first == second:
            return first
        case (Mixed() as mixed, _) | (_, Mixed() as mixed):
            return mixed
        case ListOf(), ListOf():
            items = [each.item for each in (first, second) if each.item is not None]
            item = functools.reduce(joined, items) if items else None
            return ListOf(item, first.steady and second.steady)
        case _ if is_shared(first) and is_shared(second):
            return SHARED
        case Sizes(), Sizes() if np.array_equal(first.entries, second.entries):
            return first
        case Rows(), Rows() if _layout(first) == _layout(second):
            pairs = zip(first.dims, second.dims, strict=True)
            dims = tuple(one if one == other else Size.unknown() for one, other in pairs)
            return Rows(first.axis, dims, first.outer)
    return Mixed("a branch or a loop gives values that depend on the rows in different ways")


def _layout(rows: Rows) -> tuple[object, ...]:
    return rows.axis, len(rows.dims), rows.size, rows.outer


@dataclass(eq=False)
class Finding:
    """A fact, with a tensor that carries what is known of the shape and the value."""

    tensor: SymbolicTensor
    fact: Fact
    made_from: Sequence[Finding] = ()
    """The inputs of the node that gave it."""

    @cached_property
    def entries(self) -> np.ndarray | None:
        """Its elements as an array of `Entry`, if it is a small tensor of sizes."""
        if isinstance(self.fact, Sizes):
            return self.fact.entries
        values = static.partial_value(self.tensor) if self.tensor.dtype in dtypes.INDICES else None
        if values is None:
            return None
        steady = self.fact == SHARED
        sizes = [
            Size(int(value)) if value is not None else Size.unknown() if steady else None
            for value in values.flat
        ]
        return sizes_of(sizes).entries.reshape(values.shape)

    @cached_property
    def true_count(self) -> Size:
        """How many of its elements are true."""
        return Size.count()

    @property
    def scalar(self) -> Entry:
        """Its only entry, if it has just one."""
        return self.entries.item() if self.entries is not None and self.entries.size == 1 else None


def sizes_of(entries: Iterable[Entry]) -> Sizes:
    return Sizes(np.array(list(entries), object))


def rows_like(rows: Rows, size: Size) -> Rows:
    """The same for another number of entries along the first axis."""
    return dataclasses.replace(rows, dims=(size, *rows.dims[1:]), total=None)
