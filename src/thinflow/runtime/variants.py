"""Chooses the code for a call's sizes. A size is static until it has been seen to vary."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from thinflow.compiler.extents import Dim, Extent, source, symbol

MOST_VARIANTS = 12
"""Past this many, a stage runs op by op, so that it neither stalls nor grows."""
# Sizes 0 and 1 change what broadcasts and what is empty, so they get code of their own.
_LEAST_SYMBOLIC = 2


@dataclass
class Variant:
    structure: Hashable
    pattern: list[Any]
    """For each number, its value or the name of its symbol."""
    guard: Any
    segment: Any

    def match(self, numbers: Sequence[int]) -> dict[str, int] | None:
        """The values of the symbols, if this variant serves these numbers."""
        symbols: dict[str, int] = {}
        for expected, number in zip(self.pattern, numbers, strict=True):
            if type(expected) is str and number >= _LEAST_SYMBOLIC:
                expected = symbols.setdefault(expected, number)
            if expected != number:
                return None
        return symbols if eval(self.guard, {}, symbols) else None


class Variants:
    """A call is described by its sizes, the `numbers`, and a `structure` of all the rest."""

    def __init__(self) -> None:
        self.all: list[Variant] = []
        self._seen: dict[Hashable, list[Sequence[int]]] = {}

    def find(
        self, structure: Hashable, numbers: Sequence[int]
    ) -> tuple[Any, dict[str, int]] | None:
        for variant in self.all:
            if variant.structure == structure and (symbols := variant.match(numbers)) is not None:
                return variant.segment, symbols
        return None

    def generalize(self, structure: Hashable, numbers: Sequence[int]) -> list[Dim]:
        """Makes symbols of the numbers that have varied. Those that were always equal share one."""
        seen = self._seen.setdefault(structure, [])
        seen.append(numbers)
        names: dict[tuple[int, ...], str] = {}
        return [
            symbol(names.setdefault(history, f"s{len(names)}"), history[-1])
            if len(set(history)) > 1 and history[-1] >= _LEAST_SYMBOLIC
            else history[-1]
            for history in zip(*seen, strict=True)
        ]

    def add(
        self, structure: Hashable, sizes: Sequence[Dim], guards: Iterable[str], segment: Any
    ) -> None:
        pattern = [source(size) if isinstance(size, Extent) else size for size in sizes]
        guard = compile(" and ".join(guards) or "True", "<guards>", "eval")
        self.all.append(Variant(structure, pattern, guard, segment))
