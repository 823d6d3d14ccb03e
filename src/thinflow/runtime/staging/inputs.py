"""Describes the inputs of a segment: quickly, to find its code, and in full, to compile it."""

from __future__ import annotations

import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thinflow.compiler import ir
from thinflow.compiler.extents import Dim, is_static
from thinflow.core import dtypes
from thinflow.core.resources import Cell
from thinflow.ops.state.tensor_list import TensorList
from thinflow.runtime.backends.base import Buffer
from thinflow.runtime.flatten import Step
from thinflow.runtime.lowering.descriptions import InputDescription
from thinflow.runtime.staging.facts import MOST_SIZES, GraphFacts, Values
from thinflow.runtime.staging.variants import CallKind

if TYPE_CHECKING:
    from thinflow.runtime.staging.segment import Call

MOST_CALLS = 256
"""A service that is fed every length must not grow for ever."""
# Outside a loop these would copy a whole list to change one item, where the host copies nothing.
_CHANGE_LISTS = frozenset(
    {"TensorListSetItem", "TensorListPushBack", "AddN", "ZerosLike"}
    | {"If", "StatelessIf", "Case", "StatelessCase"}
)


@dataclass(eq=False)
class Binding:
    """The resources and captured tensors of a call, which seldom change from one to the next."""

    held: Sequence[Buffer] = ()
    cells: dict[int, Cell] = field(default_factory=dict)
    """The variables among them, by register."""
    shapes: dict[int, tuple[int, ...] | None] = field(default_factory=dict)
    """That of each captured tensor, and of each variable's value, by register."""
    steady: bool = False
    """Whether no variable can change its shape."""
    calls: dict[Hashable, Call] = field(default_factory=dict)
    """By `Inputs.key`. All bindings of one kind share it."""

    def has_its_shapes(self) -> bool:
        return all(cell.value_shape == self.shapes[n] for n, cell in self.cells.items())


class _Part(NamedTuple):
    """What a call has in one register."""

    register: int
    description: InputDescription
    structure: Hashable = None
    numbers: Sequence[int] = ()
    """The sizes in its shape, or in its content if that is given."""
    content: bytes | None = None
    is_free: bool = False
    """Whether its first number is sure to vary, and equals others only by chance."""
    open_axes: Sequence[int] = ()


def content_of(value: Buffer) -> object:
    """The object behind a resource or a variant."""
    is_boxed = type(value) is np.ndarray and value.dtype.hasobject and not value.ndim
    return value[()] if is_boxed else None  # type: ignore[index]


class Inputs:
    """The registers that some steps take. Shapes may depend on the content of the `pinned` ones.

    Each of those comes with the steps that are known to need it.
    """

    def __init__(
        self, facts: GraphFacts, steps: Sequence[Step], pinned: Mapping[int, set[Step]]
    ) -> None:
        made = {n for step in steps for n in step.outputs}
        users: dict[int, list[Step]] = {}
        for step in steps:
            for n in step.inputs:
                if n not in made and n not in facts.constants:
                    users.setdefault(n, []).append(step)
        self._facts, self._registers = facts, list(users)
        self.pinned = {n: set[Step]() for n in users if n in facts.sizes} | dict(pinned)
        self.held: list[int] = []
        self.tensors: list[int] = []
        self.lists: dict[int, bool] = {}
        """Those that may be taken as one buffer, and whether a loop takes each."""
        for n, own in users.items():
            dtype = facts.dtypes[n].base_dtype
            captured = n in facts.captures and n not in self.pinned
            if dtype is dtypes.resource or (captured and dtype.name in facts.backend.native):
                self.held.append(n)
            elif dtype.name in facts.backend.native:
                self.tensors.append(n)
            elif dtype is dtypes.variant and all(s.node.type not in _CHANGE_LISTS for s in own):
                self.lists[n] = any(step.is_loop for step in own)
        # One more, so that it gives a tuple even of one.
        self.held_in: Callable[[Values], Sequence[Buffer]] = (
            operator.itemgetter(*self.held, self.held[0]) if self.held else lambda values: ()
        )
        self.binding = Binding()
        self._calls: dict[Hashable, dict[Hashable, Call]] = {}

    def forget_calls(self) -> None:
        for calls in self._calls.values():
            calls.clear()

    def bind(self, values: Values) -> Binding:
        held, old = [values[n] for n in self.held], self.binding
        if old.held and all(map(operator.is_, held, old.held)) and old.has_its_shapes():
            return old
        binding, kinds = Binding(held, steady=True), []
        for n, value in zip(self.held, held, strict=True):
            cell = content_of(value)
            if isinstance(cell, Cell) and cell.dtype.name in self._facts.backend.native:
                binding.cells[n], binding.shapes[n] = cell, cell.value_shape
                binding.steady &= cell.value_shape is not None and cell.shape.is_fully_defined()
            elif self._facts.dtypes[n] is not dtypes.resource:
                binding.shapes[n] = value.shape
        kinds = [*self._kinds(binding).items(), *binding.shapes.items()]
        if len(self._calls) >= MOST_CALLS:
            self._calls.clear()
        binding.calls = self._calls.setdefault(tuple(kinds), {})
        self.binding = binding
        return binding

    @staticmethod
    def _kinds(binding: Binding) -> dict[int, Hashable]:
        """For each variable: its first register, which shows aliases, and its declared type."""
        first: dict[Cell, int] = {}
        return {
            n: (first.setdefault(cell, n), cell.dtype, cell.shape._dims)
            for n, cell in binding.cells.items()
        }

    def key(self, values: Values) -> Hashable:
        """Calls of one binding that have equal keys can run the same code with the same sizes."""
        key: list[Hashable] = [values[n].shape for n in self.tensors]
        for n in self.pinned:
            content = self._content(n, values[n])
            key.append(None if content is None else content.tobytes())
        for n in self.lists:
            part = self._list_part(n, values[n])
            key += part.structure, part.numbers
        return tuple(key)

    def _content(self, register: int, value: Buffer) -> np.ndarray | None:
        most = ir.FOLD_LIMIT if self.pinned[register] else MOST_SIZES
        return self._facts.backend.to_host(value) if math.prod(value.shape) <= most else None

    def _list_part(self, register: int, value: Buffer) -> _Part:
        items = content_of(value)
        if isinstance(items, TensorList) and items.dtype.name in self._facts.backend.native:
            rows = items.rows
            if rows is not None or (items.is_unset and self.lists[register]):
                shape = (items.length,) if rows is None else rows.shape
                kind = items.dtype, items.element_shape._dims, items.max_length
                description = InputDescription(dtypes.variant, shape, items=items)
                return _Part(
                    register, description, (kind, rows is None, len(shape)), shape, is_free=True
                )
        return _Part(register, InputDescription(dtypes.variant))

    def _pinned_part(self, register: int, content: np.ndarray) -> _Part:
        facts = self._facts
        description = InputDescription(facts.dtypes[register].base_dtype, content=content.copy())
        are_sizes = description.dtype in dtypes.INDICES and content.size <= MOST_SIZES
        if are_sizes and facts.backend.symbolic_sizes:
            numbers, is_free = content.ravel().tolist(), register in facts.open_sizes
            return _Part(register, description, content.shape, numbers, is_free=is_free)
        return _Part(register, description, content.shape, content=content.tobytes())

    def _parts(self, values: Values, binding: Binding) -> Iterator[_Part]:
        kinds = self._kinds(binding)
        for n in self._registers:
            dtype, value = self._facts.dtypes[n].base_dtype, values[n]
            if (cell := binding.cells.get(n)) is not None:
                shape = binding.shapes[n]
                description = InputDescription(dtype, shape, cell=cell)
                if shape is None or cell.shape.is_fully_defined():
                    yield _Part(n, description, (kinds[n], shape))
                else:
                    yield _Part(n, description, (kinds[n], len(shape)), shape)
            elif n in self.lists:
                yield self._list_part(n, value)
            elif dtype.name not in self._facts.backend.native:
                yield _Part(n, InputDescription(dtype))
            elif n in self.pinned and (content := self._content(n, value)) is not None:
                yield self._pinned_part(n, content)
            else:
                description = InputDescription(dtype, value.shape, frozen=n in binding.shapes)
                axes = () if description.frozen else self._facts.open_axes(n)
                yield _Part(n, description, len(value.shape), value.shape, open_axes=axes)

    def kind(self, values: Values, binding: Binding) -> CallKind:
        parts = list(self._parts(values, binding))
        firsts = itertools.accumulate((len(part.numbers) for part in parts), initial=0)
        placed = list(zip(firsts, parts, strict=False))
        return CallKind(
            tuple(part.structure for part in parts),
            {part.register: part.content for part in parts if part.content is not None},
            [number for part in parts for number in part.numbers],
            {first + axis for first, part in placed for axis in part.open_axes},
            {first for first, part in placed if part.is_free},
        )

    def describe(
        self, values: Values, binding: Binding, sizes: Sequence[Dim]
    ) -> dict[int, InputDescription]:
        """The inputs, with `sizes` in place of the numbers of their kind."""
        found, remaining = {}, iter(sizes)
        for part in self._parts(values, binding):
            given, own = part.description, tuple(itertools.islice(remaining, len(part.numbers)))
            if own and given.content is not None:
                content = np.array(own, object).reshape(given.content.shape)
                given = dataclasses.replace(given, content=content)
            elif own:
                given = dataclasses.replace(
                    given, shape=own, frozen=given.frozen and is_static(own)
                )
            found[part.register] = given
        return found
