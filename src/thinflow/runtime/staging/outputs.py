"""Works out where a call finds each value that leaves a segment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from thinflow.compiler.extents import Shape, same_shape
from thinflow.compiler.ir import Value
from thinflow.core.resources import Cell
from thinflow.core.tensor import box
from thinflow.runtime.backends.base import Backend, Buffer
from thinflow.runtime.lowering.dense_lists import DenseList
from thinflow.runtime.lowering.specializer import Lowered
from thinflow.runtime.lowering.stand_ins import Lowering, Opaque, VariableState
from thinflow.runtime.staging.facts import Values


class Outcome(NamedTuple):
    """What there is once a segment's program has run."""

    values: Values
    tensors: Sequence[Buffer]
    weights: Sequence[Buffer]
    results: Sequence[Buffer]
    cells: Sequence[Cell]
    shapes: Sequence[tuple[int, ...]]


class Source(Protocol):
    def fetch(self, outcome: Outcome) -> Buffer: ...


@dataclass(frozen=True, slots=True)
class Item:
    """One of the outcome's `values`, `tensors`, `weights` or `results`."""

    among: str
    number: int

    def fetch(self, outcome: Outcome) -> Buffer:
        return getattr(outcome, self.among)[self.number]


@dataclass(frozen=True, slots=True)
class _Fixed:
    value: Buffer

    def fetch(self, outcome: Outcome) -> Buffer:
        return self.value


@dataclass(frozen=True, slots=True)
class _OfVariable:
    backend: Backend
    number: int

    def fetch(self, outcome: Outcome) -> Buffer:
        return self.backend.read(outcome.cells[self.number])


@dataclass(frozen=True, slots=True)
class _Reshaped:
    source: Source
    number: int

    def fetch(self, outcome: Outcome) -> Buffer:
        return self.source.fetch(outcome).reshape(outcome.shapes[self.number])  # type: ignore[union-attr]


@dataclass(frozen=True, slots=True)
class _Part:
    backend: Backend
    whole: Source
    start: Source
    count: Source

    def fetch(self, outcome: Outcome) -> Buffer:
        sources = self.whole, self.start, self.count
        whole, start, count = (self.backend.to_host(x.fetch(outcome)) for x in sources)
        rows = whole[int(start) : int(start) + int(count)]
        # A view would keep all the memory that the bound needed.
        return self.backend.adopt(rows if 2 * len(rows) > len(whole) else rows.copy())


@dataclass(frozen=True, slots=True)
class _List:
    backend: Backend
    build: Callable[..., object]
    parts: Sequence[Source]

    def fetch(self, outcome: Outcome) -> Buffer:
        return box(self.build(*(self.backend.to_host(x.fetch(outcome)) for x in self.parts)))


class Collector:
    """Gathers the `results` that the program has to give, and the `shapes` that a call needs."""

    def __init__(self, backend: Backend, lowered: Lowered, locked: Sequence[VariableState]) -> None:
        self._backend = backend
        self.results: list[Value] = []
        self.shapes: list[Shape] = []
        self._known: dict[Value, tuple[Source, Shape]] = {}
        weights = lowered.builder.prologue.parameters
        for number, weight in enumerate(weights):
            self._known[weight] = Item("weights", number), weight.shape
        for number, tensor in enumerate(x for x in lowered.tensors if x not in self._known):
            self._known[tensor] = Item("tensors", number), tensor.shape
        for number, state in enumerate(locked):
            value = state.now.value
            if value is not None and value.array is None and not state.now.replaced:
                self._known.setdefault(
                    self._base(value), (_OfVariable(backend, number), value.shape)
                )

    def _base(self, value: Value) -> Value:
        return value.args[0] if value.op == "reshape" and self._backend.free_reshapes else value

    def find(self, value: Lowering) -> Source:
        if isinstance(value, Opaque):
            return Item("values", value.register)
        if isinstance(value, VariableState):
            assert isinstance(value.source, int), "no op gives out its hidden variable"
            return Item("values", value.source)
        if isinstance(value, DenseList):
            parts = [self.find(x) for x in (value.length, value.buffer) if x is not None]
            return _List(self._backend, value.to_host(), parts)
        if value.array is not None and not value.holds_extents:
            return _Fixed(self._backend.adopt(value.array))
        if value.op == "part":
            return _Part(self._backend, *map(self.find, value.args))
        base = self._base(value)
        if base not in self._known:
            self._known[base] = Item("results", len(self.results)), value.shape
            self.results.append(value)
        source, shape = self._known[base]
        if same_shape(shape, value.shape):
            return source
        self.shapes.append(value.shape)
        return _Reshaped(source, len(self.shapes) - 1)
