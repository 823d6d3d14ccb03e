"""Chooses the code for a call's sizes. A size is static until it is seen or said to vary."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from thinflow.compiler.extents import Dim, Extent, source, symbol
from thinflow.runtime.flatten import Step

MOST_VARIANTS = 64
"""Past this many, the one that was used longest ago is dropped."""
# Sizes 0 and 1 change what broadcasts and what is empty, so they get code of their own.
_LEAST_SYMBOLIC = 2

Code = TypeVar("Code")


class CallKind(NamedTuple):
    """All that the code for a call may depend on."""

    structure: Hashable
    contents: dict[int, bytes]
    """The content of each register that is compiled in as a constant."""
    numbers: Sequence[int]
    """The sizes, which code may leave open."""
    open_numbers: set[int]
    """The positions of those that are likely to vary."""
    free_numbers: set[int]
    """The positions of those that vary independently of all others."""


@dataclass(eq=False)
class Variant(Generic[Code]):
    kind: CallKind
    sizes: Sequence[Dim]
    guards: Sequence[str]
    """What the symbols have to satisfy, as Python source."""
    guard_owners: Sequence[Step]
    code: Code

    def __post_init__(self) -> None:
        self._pattern = [source(size) if isinstance(size, Extent) else size for size in self.sizes]
        self._guard = compile(" and ".join(self.guards) or "True", "<guards>", "eval")

    def symbols(self, kind: CallKind) -> dict[str, int] | None:
        """Their values, if the call has this structure and its numbers have this pattern."""
        if kind.structure != self.kind.structure:
            return None
        symbols: dict[str, int] = {}
        for expected, number in zip(self._pattern, kind.numbers, strict=True):
            if type(expected) is str and number >= _LEAST_SYMBOLIC:
                expected = symbols.setdefault(expected, number)
            if expected != number:
                return None
        return symbols

    def serves(self, kind: CallKind, symbols: dict[str, int]) -> bool:
        return kind.contents == self.kind.contents and eval(self._guard, {}, symbols)

    def first_failure(self, symbols: dict[str, int]) -> int:
        failed = (n for n, guard in enumerate(self.guards) if not eval(guard, {}, symbols))
        return next(failed, len(self.guards))


@dataclass
class _History:
    """What the numbers of one structure have been in the calls that were compiled for."""

    first: Sequence[int]
    groups: list[Hashable]
    """Numbers are in one group if they were equal every time."""
    varied: set[int] = field(default_factory=set)


class Variants(Generic[Code]):
    def __init__(self) -> None:
        self.all: list[Variant[Code]] = []
        """The oldest first, since it has the most static sizes."""
        self._last_use: dict[Variant[Code], None] = {}
        self._histories: dict[Hashable, _History] = {}

    def find(self, kind: CallKind) -> tuple[Code, dict[str, int]] | None:
        for variant in self.all:
            if (symbols := variant.symbols(kind)) is not None and variant.serves(kind, symbols):
                self._last_use[variant] = self._last_use.pop(variant, None)
                return variant.code, symbols
        return None

    def culprits(self, kind: CallKind, pinned: Mapping[int, set[Step]]) -> set[Step]:
        """The steps for whose sake a call that no variant serves needs code of its own."""
        near = [(x, symbols) for x in self.all if (symbols := x.symbols(kind)) is not None]
        alike = [(x.first_failure(s), x) for x, s in near if x.kind.contents == kind.contents]
        if alike:
            place, variant = max(alike, key=lambda pair: pair[0])
            return set(variant.guard_owners[place : place + 1])
        differing = [
            [n for n, content in kind.contents.items() if variant.kind.contents[n] != content]
            for variant, _ in near
        ]
        return {step for n in min(differing, key=len, default=()) for step in pinned[n]}

    def generalize(self, kind: CallKind) -> list[Dim]:
        """Makes symbols of the numbers that have varied. Those that were always equal share one."""
        numbers = kind.numbers
        if kind.structure not in self._histories:
            if len(self._histories) >= MOST_VARIANTS:
                del self._histories[next(iter(self._histories))]
            groups: list[Hashable] = [n in kind.free_numbers and n + 1 for n in range(len(numbers))]
            self._histories[kind.structure] = _History(
                numbers, groups, kind.open_numbers | kind.free_numbers
            )
        history = self._histories[kind.structure]
        labels: dict[Hashable, int] = {}
        pairs = zip(history.groups, numbers, strict=True)
        history.groups = [labels.setdefault(pair, len(labels)) for pair in pairs]
        history.varied.update(n for n, number in enumerate(numbers) if number != history.first[n])
        names: dict[Hashable, str] = {}
        return [
            symbol(names.setdefault(history.groups[n], f"s{len(names)}"), number)
            if n in history.varied and number >= _LEAST_SYMBOLIC
            else number
            for n, number in enumerate(numbers)
        ]

    def add(self, variant: Variant[Code]) -> bool:
        """Gives whether another had to go."""
        full = len(self.all) >= MOST_VARIANTS
        if full:
            del self._last_use[idle := next(iter(self._last_use))]
            self.all = [other for other in self.all if other is not idle]
        self.all.append(variant)
        self._last_use[variant] = None
        return full
