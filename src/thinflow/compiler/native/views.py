"""What a native function computes with: numbers, and views whose every access is checked."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar, overload

import numpy as np

from thinflow.compiler.cpu.emitter import Emitter, Reg

SPAN = np.dtype("V16")
"""The address and the size of some bytes, as two 64-bit words. All zeros is the empty string."""
BYTE = np.dtype(np.uint8)
FAULT = "fault"
"""The label to which a failed check jumps. Whoever writes the function has to define it."""

Item = TypeVar("Item")


class Vector(Protocol[Item]):
    """An array, as the source of a native function sees it."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Item]: ...
    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Vector[Item]: ...
    def __setitem__(self, index: int, item: Item) -> None: ...


Ints: TypeAlias = Vector[int]
Bytes: TypeAlias = Vector[int]
Floats: TypeAlias = Vector[float]
Texts: TypeAlias = Vector[Bytes]

Term: TypeAlias = Any
"""An expression's value while it is translated: a `Reg`, a `View`, a tuple or a Python constant."""


def check(e: Emitter, condition: Reg) -> None:
    passed = e.label()
    e.emit(f"br {condition}, label %{passed}, label %{FAULT}")
    e.begin(passed)


def as_number(e: Emitter, term: Term) -> Reg:
    if isinstance(term, Reg):
        return term
    if not isinstance(term, int | float):
        raise TypeError(f"A number is needed here, not {term!r}.")
    return e.constant(term, "double" if isinstance(term, float) else "i64")


def as_float(e: Emitter, term: Term) -> Reg:
    number = as_number(e, term)
    return number if number.is_float else number.cast("sitofp", "double")


def as_view(e: Emitter, term: Term) -> View:
    """The view itself, or a view of constant `bytes` or of a constant array."""
    if isinstance(term, View):
        return term
    array = np.frombuffer(term, BYTE) if isinstance(term, bytes) else term
    if not isinstance(array, np.ndarray):
        raise TypeError(f"An array is needed here, not {term!r}.")
    content = array.tobytes()
    name = "@c" + hashlib.sha256(content).hexdigest()[:16]
    escaped = "\\" + content.hex("\\") if content else ""
    e.module.parts[name] = f'{name} = private constant [{len(content)} x i8] c"{escaped}"'
    return View(Reg(e, name, "ptr"), e.constant(array.size), array.dtype)


@dataclass(frozen=True, eq=False)
class View:
    """`length` elements of `dtype` in memory. An object is seen as its address."""

    pointer: Reg
    length: Reg
    dtype: np.dtype

    @property
    def _element(self) -> str:
        if self.dtype.kind == "f":
            return {4: "float", 8: "double"}[self.dtype.itemsize]
        return f"i{8 * self.dtype.itemsize}"

    def _at(self, index: Reg) -> Reg:
        return self.pointer.e.offset(self.pointer, f"[{self.dtype.itemsize} x i8]", index)

    def check_index(self, index: Reg) -> None:
        check(index.e, index.e.compare("ult", index, self.length))

    def load(self, index: Reg) -> Reg | View:
        """The element at an index that is known to be in range."""
        e, at = index.e, self._at(index)
        if self.dtype == SPAN:
            return View(e.word(at, 0, "ptr"), e.word(at, 1), BYTE)
        value = e.load(at, self._element)
        if value.is_float:
            return value.cast("fpext", "double")
        return value.cast("sext" if self.dtype.kind == "i" else "zext", "i64")

    def store(self, index: Reg, term: Term) -> None:
        e, at = index.e, self._at(index)
        if self.dtype == SPAN:
            if not isinstance(term, View):  # Constants are freed with the code.
                raise TypeError("A span can be set only to a part of an argument.")
            e.store(at, term.pointer)
            e.store(e.offset(at, "i64", 1), term.length)
        elif self.dtype.kind == "f":
            e.store(at, as_float(e, term).cast("fptrunc", self._element))
        elif (number := as_number(e, term)).is_float:
            raise TypeError("A float cannot be stored in an array of integers.")
        else:
            e.store(at, number.cast("trunc", self._element))

    def part(self, start: Reg, stop: Reg) -> View:
        e = start.e
        check(e, e.compare("ule", stop, self.length))
        check(e, e.compare("ule", start, stop))
        return View(self._at(start), stop - start, self.dtype)
