"""Compiles a regular expression in RE2's syntax to a program for `thinflow.columns.matching`.

RE2 has accepted the pattern already, and stays the judge of what each class of characters holds:
only the structure around the classes is parsed here.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

# An instruction is four words: its code, and up to three operands.
WIDTH = 4
RUN, FORK, JUMP, SAVE, ASSERT, MATCH = range(6)
"""`RUN class least most` takes all the characters of a class that it can, and gives them back one
by one. `FORK first second` tries two places in turn. `SAVE slot` notes the position."""
TEXT_START, TEXT_END, LINE_START, LINE_END, WORD_EDGE, NO_WORD_EDGE = range(6)
UNBOUNDED = 2**62
_MOST_INSTRUCTIONS = 4096
_LAST_POINT = 0x10FFFF

_CLASS = r"\[\^?\]?(?:\[:\^?[a-z]+:\]|\\[pP]\{[^}]*\}|\\.|[^\]\\])*\]"
_ESCAPE = r"\\(?:[pPx]\{[^}]*\}|[pP].|x..|[0-7]{1,3}|.)"
_TOKEN = re.compile(
    rf"\(\?P?<\w+>|\(\?[-a-zA-Z]*[:)]|(?:[*+?]|\{{\d+(?:,\d*)?\}})\??|{_CLASS}|{_ESCAPE}|.",
    re.DOTALL,
)
# A class with no negation, flag, Unicode property or escaped number.
_OF_ASCII_ALONE = re.compile(r"(?:[^^.(\\]|\\[dsw\W])+")
_ASSERTIONS = {r"\A": TEXT_START, r"\z": TEXT_END, r"\b": WORD_EDGE, r"\B": NO_WORD_EDGE}
_COUNTS = {"*": (0, UNBOUNDED), "+": (1, UNBOUNDED), "?": (0, 1)}


class Unsupported(Exception):
    """The pattern is one that only RE2 itself runs."""


@dataclass(frozen=True, eq=False)
class Program:
    code: np.ndarray
    ascii: np.ndarray
    """For each class, 128 truth values."""
    ranges: np.ndarray
    """The other characters of all classes: sorted bounds, each `class << 32 | code point`."""
    first: np.ndarray
    """For each byte, whether a match can start with it."""
    is_simple: bool
    """Whether an attempt to match fails within a few characters, if it does."""


@dataclass
class _Characters:
    pattern: str


@dataclass
class _Assertion:
    kind: int


@dataclass
class _Repeat:
    body: _Node
    least: int
    most: int
    greedy: bool


@dataclass
class _Group:
    choices: list[list[_Node]]
    number: int | None


_Node: TypeAlias = _Characters | _Assertion | _Repeat | _Group
Finder: TypeAlias = Callable[[bytes, bytes], Iterator[tuple[int, int]]]
"""Gives the spans of the matches of a pattern in a text, by RE2."""


class _Parser:
    def __init__(self, pattern: str) -> None:
        self.tokens = iter(_TOKEN.findall(pattern))
        self.groups = 0

    def group(self, flags: frozenset[str], number: int | None) -> _Group:
        choices: list[list[_Node]] = [[]]
        repeatable = False
        for token in self.tokens:
            nodes, is_atom = choices[-1], False
            if token == ")":
                break
            if token == "|":
                choices.append([])
            elif token.startswith("(?") and token.endswith(")"):
                flags = _with_flags(flags, token[2:-1])
            elif token[0] in _COUNTS or (token[0] == "{" and len(token) > 1):
                if not repeatable:
                    raise Unsupported
                nodes.append(_repeated(nodes.pop(), token, flags))
            else:
                nodes.append(self._atom(token, flags))
                is_atom = True
            repeatable = is_atom
        return _Group(choices, number)

    def _atom(self, token: str, flags: frozenset[str]) -> _Node:
        if token.startswith("(?") and token.endswith(":"):
            return self.group(_with_flags(flags, token[2:-1]), None)
        if token.startswith("("):
            self.groups += 1
            return self.group(flags, self.groups)
        if token in _ASSERTIONS:
            return _Assertion(_ASSERTIONS[token])
        if token in ("^", "$"):
            kinds = (LINE_START, LINE_END) if "m" in flags else (TEXT_START, TEXT_END)
            return _Assertion(kinds[token == "$"])
        if token in (r"\C", r"\Q", r"\E", "["):
            raise Unsupported
        own = "".join(sorted(flags & {"i", "s"}))
        return _Characters(f"(?{own}:{token})" if own else token)


def _with_flags(flags: frozenset[str], change: str) -> frozenset[str]:
    added, _, removed = change.partition("-")
    return flags.union(added).difference(removed)


def _repeated(body: _Node, token: str, flags: frozenset[str]) -> _Repeat:
    is_marked = len(token) > 1 and token.endswith("?")
    if token[0] in _COUNTS:
        least, most = _COUNTS[token[0]]
    elif re.search(r"[{,]0\d|\d{5}", token):  # RE2 reads such a count as plain text.
        raise Unsupported
    else:
        bounds = token.rstrip("?")[1:-1].split(",")
        least, most = int(bounds[0]), int(bounds[-1] or UNBOUNDED)
    # Engines disagree on what a repetition of something empty matches.
    if most > 1 and _may_be_empty(body):
        raise Unsupported
    return _Repeat(body, least, most, is_marked == ("U" in flags))


def _may_be_empty(node: _Node) -> bool:
    if isinstance(node, _Group):
        return any(all(map(_may_be_empty, choice)) for choice in node.choices)
    return node.least == 0 if isinstance(node, _Repeat) else isinstance(node, _Assertion)


class _Assembler:
    def __init__(self) -> None:
        self.code: list[list[int]] = []
        self.classes: dict[str, int] = {}

    def add(self, *words: int) -> list[int]:
        if len(self.code) == _MOST_INSTRUCTIONS:
            raise Unsupported
        self.code.append([*words, 0, 0, 0][:WIDTH])
        return self.code[-1]

    def write(self, node: _Node) -> None:
        match node:
            case _Characters(pattern):
                self._run(pattern, 1, 1)
            case _Repeat(_Characters(pattern), least, most, True):
                self._run(pattern, least, most)
            case _Repeat():
                self._repeat(node)
            case _Assertion(kind):
                self.add(ASSERT, kind)
            case _Group(choices, None):
                self._choose(choices)
            case _Group(choices, int(number)):
                self.add(SAVE, 2 * number)
                self._choose(choices)
                self.add(SAVE, 2 * number + 1)

    def _run(self, pattern: str, least: int, most: int) -> None:
        self.add(RUN, self.classes.setdefault(pattern, len(self.classes)), least, most)

    def _choose(self, choices: list[list[_Node]]) -> None:
        jumps = []
        for choice in choices:
            fork = None if choice is choices[-1] else self.add(FORK, len(self.code) + 1)
            for node in choice:
                self.write(node)
            if fork:
                jumps.append(self.add(JUMP))
                fork[2] = len(self.code)
        for jump in jumps:
            jump[1] = len(self.code)

    def _repeat(self, node: _Repeat) -> None:
        for _ in range(node.least):
            self.write(node.body)
        forks = []
        for _ in range(1 if node.most == UNBOUNDED else node.most - node.least):
            forks.append(len(self.code))
            self.add(FORK)
            self.write(node.body)
        if node.most == UNBOUNDED:
            self.add(JUMP, forks[0])
        for at in forks:
            ways = [at + 1, len(self.code)]
            self.code[at][1:3] = ways if node.greedy else ways[::-1]


@functools.cache
def _characters(last: int) -> bytes:
    """All characters up to one, in order. Surrogates keep their places, though no text has any."""
    points = np.arange(last + 1, dtype="<u4").tobytes()
    return points.decode("utf-32-le", "surrogatepass").encode("utf-8", "surrogatepass")


def _point_at(offset: int) -> int:
    """The code point that starts at an offset in `_characters`."""
    for first, size in ((0, 1), (0x80, 2), (0x800, 3)):
        count = {1: 0x80, 2: 0x800, 3: 0x10000}[size] - first
        if offset < count * size:
            return first + offset // size
        offset -= count * size
    return 0x10000 + offset // 4


@functools.lru_cache(maxsize=1024)
def _bounds_of(pattern: str, last: int, find: Finder) -> list[int]:
    """Where a class starts and stops in turn among the code points up to `last`."""
    if len(pattern) == 1 and pattern != ".":
        return [ord(pattern), ord(pattern) + 1]
    if _OF_ASCII_ALONE.fullmatch(pattern) and pattern.isascii():
        last = 0x7F
    spans = find(f"(?:{pattern})+".encode(), _characters(last))
    return [_point_at(offset) for span in spans for offset in span]


def _first_bytes(code: list[list[int]], ascii: np.ndarray) -> np.ndarray:
    first = np.zeros(256, np.uint8)
    first[0x80:] = 1
    waiting, seen = [0], set()
    while waiting:
        if (at := waiting.pop()) in seen:
            continue
        seen.add(at)
        kind, a, b, _ = code[at]
        if kind == MATCH:
            first[:] = 1
        elif kind == RUN:
            first[:0x80] |= ascii[a]
            waiting += [at + 1] * (b == 0)
        else:
            waiting += [a, b] if kind == FORK else [a] if kind == JUMP else [at + 1]
    return first


@functools.lru_cache(maxsize=256)
def program_of(pattern: bytes, beyond_ascii: bool, find: Finder) -> Program | None:
    """The program, or `None` if there is none. Looking through all of Unicode takes some
    milliseconds for each class, so it is done only for texts that go `beyond_ascii`.
    """
    assembler = _Assembler()
    try:
        assembler.write(_Parser(pattern.decode()).group(frozenset(), None))
        assembler.add(MATCH)
    except (Unsupported, UnicodeDecodeError, RecursionError):
        return None
    ascii, ranges = np.zeros((len(assembler.classes), 128), np.uint8), []
    for text, number in assembler.classes.items():
        bounds = _bounds_of(text, _LAST_POINT if beyond_ascii else 0x7F, find)
        for start, stop in zip(bounds[::2], bounds[1::2], strict=True):
            ascii[number, start:stop] = 1
        ranges += [number << 32 | bound for bound in bounds]
    code, first = np.array(assembler.code, np.int64), _first_bytes(assembler.code, ascii)
    is_simple = all(kind == RUN and most == 1 for kind, _, _, most in assembler.code[:-2])
    return Program(code, ascii, np.array(ranges, np.int64), first, is_simple)
