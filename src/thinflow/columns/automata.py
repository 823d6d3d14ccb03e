"""Builds a deterministic automaton that reads a text backwards and says where matches start.

With it, backtracking is tried only where it will succeed, and a whole match needs none. Sets of
nodes are the bits of integers.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from thinflow.columns import patterns
from thinflow.columns.patterns import ASSERT, FORK, JUMP, MATCH, RUN, UNBOUNDED, Program

# With these limits, building one takes about a tenth of a second at most.
_MOST_NODES, _MOST_STEPS = 4096, 150_000
# What lies on one side of a position, as far as assertions care.
_EDGE, _NEWLINE, _WORD, _OTHER = range(4)


class Automaton(NamedTuple):
    """Characters that no class tells apart are one symbol. Symbol 0 is the start of the text."""

    moves: np.ndarray
    """At `state + symbol`: twice the next state, plus 1 if a match starts after the symbol."""
    bounds: np.ndarray
    """The code points at which the symbol changes: first each of ASCII, then sorted others."""
    symbols: np.ndarray
    """The symbol from each bound on."""


class _Nodes:
    """A program's instructions with runs unrolled, as edges that point backwards."""

    def __init__(self, code: list[list[int]]) -> None:
        self.count = len(code)
        self.free: dict[int, list[tuple[int, int | None]]] = {}
        """Into a node: from where without a character, and under which assertion."""
        self.reading: dict[int, int] = {}
        """Into a node: the set of nodes that lead there by reading a character."""
        self.of_class: dict[int, int] = {}
        for at, (kind, a, b, c) in enumerate(code):
            if kind == RUN:
                self._unroll(at, a, b, c)
            elif kind != MATCH:
                for target in [a, b] if kind == FORK else [a] if kind == JUMP else [at + 1]:
                    self._link(at, target, a if kind == ASSERT else None)

    def _link(self, source: int, target: int, assertion: int | None = None) -> None:
        self.free.setdefault(target, []).append((source, assertion))

    def _unroll(self, at: int, number: int, least: int, most: int) -> None:
        node = at
        for step in range(least + 1 if most == UNBOUNDED else most):
            if self.count > _MOST_NODES:
                return
            reader, following = (
                self.count,
                node if step == least and most == UNBOUNDED else self.count + 1,
            )
            self.count += 2
            self._link(node, reader)
            if step >= least:
                self._link(node, at + 1)
            self.reading[following] = self.reading.get(following, 0) | 1 << reader
            self.of_class[number] = self.of_class.get(number, 0) | 1 << reader
            node = following
        self._link(node, at + 1)

    def leading_to(self, nodes: int, left: int, right: int) -> set[int]:
        """The nodes from which one of `nodes` is reached without reading."""
        found = set(_members(nodes))
        waiting = list(found)
        while waiting:
            for source, assertion in self.free.get(waiting.pop(), ()):
                if source not in found and (assertion is None or _holds(assertion, left, right)):
                    found.add(source)
                    waiting.append(source)
        return found


def _members(nodes: int) -> Iterator[int]:
    while nodes:
        yield (node := nodes.bit_length() - 1)
        nodes ^= 1 << node


def _holds(assertion: int, left: int, right: int) -> bool:
    if assertion in (patterns.WORD_EDGE, patterns.NO_WORD_EDGE):
        return ((left == _WORD) != (right == _WORD)) == (assertion == patterns.WORD_EDGE)
    side = left if assertion in (patterns.TEXT_START, patterns.LINE_START) else right
    is_of_lines = assertion in (patterns.LINE_START, patterns.LINE_END)
    return side == _EDGE or (is_of_lines and side == _NEWLINE)


def _side_of(point: int) -> int:
    if point < 128 and (chr(point).isalnum() or chr(point) == "_"):
        return _WORD
    return _NEWLINE if point == ord("\n") else _OTHER


def automaton_of(program: Program, whole: bool) -> Automaton | None:
    """The automaton, unless it would be too large. `whole` matches must reach the text's end."""
    code = program.code.tolist()
    nodes = _Nodes(code)
    if nodes.count > _MOST_NODES:
        return None
    has_assertions = any(kind == ASSERT for kind, *_ in code)
    bounds = np.union1d(np.arange(129), program.ranges & 0xFFFFFFFF)
    readers = [0] * len(bounds)
    for number, members in nodes.of_class.items():
        inside = np.searchsorted(program.ranges, number << 32 | bounds, "right") & 1
        for place in np.flatnonzero(inside).tolist():
            readers[place] |= members
    sides = [_side_of(point) if has_assertions else _OTHER for point in bounds.tolist()]
    alphabet = {(0, _EDGE): 0}
    symbols = [
        alphabet.setdefault(pair, len(alphabet)) for pair in zip(readers, sides, strict=True)
    ]

    states, moves = [(0, _EDGE)], []
    numbers, visited = {states[0]: 0}, 0
    for alive, right in states:
        ends = 1 << len(code) - 1 if right == _EDGE or not whole else 0
        steps: dict[int, tuple[int, bool]] = {}
        for members, left in alphabet:
            if left not in steps:
                found = nodes.leading_to(alive | ends, left, right)
                before = functools.reduce(operator.or_, (nodes.reading.get(n, 0) for n in found), 0)
                steps[left], visited = (before, 0 in found), visited + len(found)
            following = steps[left][0] & members, left
            if following not in numbers:
                numbers[following] = len(states)
                states.append(following)
            moves.append(2 * numbers[following] * len(alphabet) + steps[left][1])
        if visited + len(moves) > _MOST_STEPS:
            return None
    return Automaton(np.array(moves, np.int32), bounds, np.array(symbols, np.int32))
