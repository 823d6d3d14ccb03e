"""Writes LLVM IR as text. `with e.loop(...)` is a loop in the code; a Python `for` unrolls."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar, cast

BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "float": 32, "double": 64, "ptr": 64}
_MANGLED = {"float": "f32", "double": "f64", "ptr": "p0"}


class Reg:
    """An SSA value: a scalar if `lanes` is 0, else a vector. Comparisons are signed or ordered."""

    __slots__ = ("e", "element", "lanes", "literal", "text", "type")

    def __init__(self, e: Emitter, text: str, element: str, lanes: int = 0) -> None:
        self.e = e
        self.text = text
        self.element = element
        self.lanes = lanes
        self.type = type_of(element, lanes)
        self.literal: float | None = None

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    @property
    def suffix(self) -> str:
        """Its type as the names of intrinsics spell it."""
        return f"v{self.lanes}" * bool(self.lanes) + _MANGLED.get(self.element, self.element)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def _arithmetic(self, name: str, a: Term, b: Term) -> Reg:
        return self.e.binary("f" + name if self.is_float else name, a, b)

    def _compare(self, test: str, other: Term) -> Reg:
        return self.e.compare(("o" if self.is_float else "s") + test, self, other)

    def __add__(self, other: Term) -> Reg:
        return self._arithmetic("add", self, other)

    def __sub__(self, other: Term) -> Reg:
        return self._arithmetic("sub", self, other)

    def __rsub__(self, other: Term) -> Reg:
        return self._arithmetic("sub", other, self)

    def __mul__(self, other: Term) -> Reg:
        return self._arithmetic("mul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Term) -> Reg:
        return self.e.binary("fdiv", self, other)

    def __rtruediv__(self, other: Term) -> Reg:
        return self.e.binary("fdiv", other, self)

    def __floordiv__(self, other: Term) -> Reg:
        return self.e.binary("udiv", self, other)

    def __mod__(self, other: Term) -> Reg:
        return self.e.binary("urem", self, other)

    def __and__(self, other: Term) -> Reg:
        return self.e.binary("and", self, other)

    def __or__(self, other: Term) -> Reg:
        return self.e.binary("or", self, other)

    def __xor__(self, other: Term) -> Reg:
        return self.e.binary("xor", self, other)

    def __lshift__(self, other: Term) -> Reg:
        return self.e.binary("shl", self, other)

    def __rshift__(self, other: Term) -> Reg:
        return self.e.binary("lshr", self, other)

    def __neg__(self) -> Reg:
        return self.e.make(f"fneg {self}", self.element, self.lanes) if self.is_float else 0 - self

    def __invert__(self) -> Reg:
        return self ^ -1

    def __lt__(self, other: Term) -> Reg:
        return self._compare("lt", other)

    def __le__(self, other: Term) -> Reg:
        return self._compare("le", other)

    def __gt__(self, other: Term) -> Reg:
        return self._compare("gt", other)

    def __ge__(self, other: Term) -> Reg:
        return self._compare("ge", other)

    def equals(self, other: Term) -> Reg:
        return self.e.compare("oeq" if self.is_float else "eq", self, other)

    def differs(self, other: Term) -> Reg:
        return self.e.compare("une" if self.is_float else "ne", self, other)

    def cast(self, how: str, element: str) -> Reg:
        if element == self.element:
            return self
        return self.e.make(f"{how} {self} to {type_of(element, self.lanes)}", element, self.lanes)

    def __bool__(self) -> bool:
        raise TypeError("A register has no truth while the code is being written.")


Term = Reg | int | float
"""A register, or a Python number that takes the type of the other operands."""
_Result = TypeVar("_Result")


def type_of(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def coordinates(position: Reg, extents: Sequence[Reg]) -> list[Reg]:
    """The step of each of some nested loops, at one position among all their steps."""
    found = []
    for extent in extents[:0:-1]:
        found.append(position % extent)
        position //= extent
    return [position, *found[::-1]]


class Variable:
    """A value that loops and branches may change, if they are told that they carry it."""

    __slots__ = ("value",)

    def __init__(self, value: Reg) -> None:
        self.value = value


class Module:
    """Functions and declarations, by name."""

    def __init__(self) -> None:
        self.parts: dict[str, str] = {}

    def text(self) -> str:
        return "\n".join(self.parts.values())

    @contextlib.contextmanager
    def function(
        self, name: str, result: str, *types: tuple[str, int] | str, linkage: str = ""
    ) -> Iterator[Emitter]:
        e = Emitter(self)
        kinds = [(kind, 0) if isinstance(kind, str) else kind for kind in types]
        e.arguments = [Reg(e, f"%a{number}", *kind) for number, kind in enumerate(kinds)]
        yield e
        if result == "void":
            e.emit("ret void")
        head = f"define {linkage} {result} @{name}({', '.join(map(str, e.arguments))})"
        self.parts[name] = "\n".join([head + " nounwind {", "b0:", *_flat(e.lines), "}"])


def _flat(lines: list[str | list[str]]) -> list[str]:
    return [text for line in lines for text in (line if isinstance(line, list) else (line,))]


class Emitter:
    """Writes one function. Python numbers are accepted wherever another operand gives the type."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.arguments: list[Reg] = []
        self.lines: list[str | list[str]] = []
        self.entry = self.gap()
        self.block = "b0"
        self._count = 0

    def emit(self, line: str) -> None:
        self.lines.append(line)

    def gap(self) -> list[str]:
        """A place in the code where instructions can still be put later, by `filling`."""
        gap: list[str] = []
        self.lines.append(gap)
        return gap

    def filling(self, gap: list[str], write: Callable[..., _Result], *arguments: object) -> _Result:
        lines, self.lines = self.lines, cast("list[str | list[str]]", gap)
        result = write(*arguments)
        self.lines = lines
        return result

    def fresh(self, element: str, lanes: int = 0) -> Reg:
        self._count += 1
        return Reg(self, f"%v{self._count}", element, lanes)

    def make(self, instruction: str, element: str, lanes: int = 0) -> Reg:
        result = self.fresh(element, lanes)
        self.lines.append(f"{result.text} = {instruction}")
        return result

    # Values

    def constant(self, number: float, element: str = "i64", lanes: int = 0) -> Reg:
        text = _literal(number, element)
        result = Reg(self, f"splat ({element} {text})" if lanes else text, element, lanes)
        result.literal = number
        return result

    def counting(self, lanes: int, element: str = "i64") -> Reg:
        """The vector 0, 1, 2 and so on."""
        items = ", ".join(f"{element} {lane}" for lane in range(lanes))
        return Reg(self, f"<{items}>", element, lanes)

    def reg(self, value: Term) -> Reg:
        return value if isinstance(value, Reg) else self.constant(value)

    def splat(self, x: Reg, lanes: int) -> Reg:
        if x.lanes == lanes:
            return x
        if x.literal is not None:
            return self.constant(x.literal, x.element, lanes)
        kind = type_of(x.element, lanes)
        first = self.make(f"insertelement {kind} poison, {x}, i32 0", x.element, lanes)
        spread = f"shufflevector {first}, {kind} poison, <{lanes} x i32> zeroinitializer"
        return self.make(spread, x.element, lanes)

    def alike(self, *operands: Term, lanes: int = 0) -> list[Reg]:
        element = "i64"
        for x in operands:
            if isinstance(x, Reg):
                element, lanes = x.element, max(lanes, x.lanes)
        return [
            self.splat(x, lanes) if isinstance(x, Reg) else self.constant(x, element, lanes)
            for x in operands
        ]

    def binary(self, name: str, a: Term, b: Term) -> Reg:
        if type(b) is int and (name, b) in (("add", 0), ("sub", 0), ("mul", 1), ("udiv", 1)):
            return self.reg(a)
        a, b = self.alike(a, b)
        return self.make(f"{name} {a}, {b.text}", a.element, a.lanes)

    def compare(self, test: str, a: Term, b: Term) -> Reg:
        a, b = self.alike(a, b)
        return self.make(f"{'f' if a.is_float else 'i'}cmp {test} {a}, {b.text}", "i1", a.lanes)

    def select(self, condition: Reg, a: Term, b: Term) -> Reg:
        a, b = self.alike(a, b, lanes=condition.lanes)
        return self.make(f"select {self.splat(condition, a.lanes)}, {a}, {b}", a.element, a.lanes)

    def intrinsic(self, name: str, *operands: Term) -> Reg:
        """One whose operands and result all have one type."""
        first, *rest = self.alike(*operands)
        return self.call(f"llvm.{name}.{first.suffix}", first.element, first.lanes, first, *rest)

    def fma(self, a: Term, b: Term, c: Term) -> Reg:
        """`a * b + c`, rounded once where the processor can."""
        return self.intrinsic("fmuladd", a, b, c)

    def least(self, a: Term, b: Term) -> Reg:
        return self.intrinsic("smin", a, b)

    def shuffle(self, a: Reg, b: Reg, lanes: Sequence[int]) -> Reg:
        order = ", ".join(f"i32 {lane}" for lane in lanes)
        choice = f"shufflevector {a}, {b}, <{len(lanes)} x i32> <{order}>"
        return self.make(choice, a.element, len(lanes))

    def transposed(self, tile: Sequence[Reg]) -> list[Reg]:
        """The columns of a square whose rows are these vectors. Its side is a power of two."""
        side, half = len(tile), len(tile) // 2
        zipped = [[n // 2 + start + n % 2 * side for n in range(side)] for start in (0, half)]
        for _ in range(side.bit_length() - 1):
            tile = [
                self.shuffle(tile[n], tile[n + half], order)
                for n in range(half)
                for order in zipped
            ]
        return list(tile)

    def lane(self, x: Reg, lane: Term) -> Reg:
        return self.make(f"extractelement {x}, {self.reg(lane)}", x.element)

    def first_lanes(self, count: Term, lanes: int) -> Reg:
        """A mask of the first `count` lanes, or of all if there are fewer."""
        return self.counting(lanes, "i32") < self.least(count, lanes).cast("trunc", "i32")

    def call(self, function: str | Reg, element: str, lanes: int, *operands: Term) -> Reg:
        """Calls by name or by address. An `element` of "void" gives a register that is no use."""
        arguments, result = [self.reg(x) for x in operands], type_of(element, lanes)
        if isinstance(function, str):
            types = ", ".join(x.type for x in arguments)
            self.module.parts.setdefault(function, f"declare {result} @{function}({types})")
        target = f"@{function}" if isinstance(function, str) else function.text
        text = f"call {result} {target}({', '.join(map(str, arguments))})"
        if element != "void":
            return self.make(text, element, lanes)
        self.emit(text)
        return Reg(self, "", element)

    # Memory. Users' arrays may start at any address, so nothing claims an alignment.

    def stack(self, count: Term, element: str) -> Reg:
        text = f"alloca {element}, {self.reg(count)}, align 64"
        if type(count) is int:
            return self.filling(self.entry, self.make, text, "ptr")
        return self.make(text, "ptr")

    def offset(self, pointer: Reg, element: str, index: Term) -> Reg:
        if type(index) is int and index == 0:
            return pointer
        index = self.reg(index)
        lanes = max(pointer.lanes, index.lanes)
        return self.make(f"getelementptr {element}, {pointer}, {index}", "ptr", lanes)

    def load(self, pointer: Reg, element: str, lanes: int = 0, mask: Reg | None = None) -> Reg:
        """A vector of pointers gathers. Lanes that the mask leaves out are zero."""
        if mask is None and not pointer.lanes:
            return self.make(f"load {type_of(element, lanes)}, {pointer}, align 1", element, lanes)
        zeros = self.constant(0, element, lanes)
        name = (
            f"llvm.masked.{'gather' if pointer.lanes else 'load'}.{zeros.suffix}.{pointer.suffix}"
        )
        return self.call(name, element, lanes, pointer, *self._masking(mask, lanes), zeros)

    def store(self, pointer: Reg, value: Term, mask: Reg | None = None) -> None:
        value = self.reg(value)
        if mask is None and not pointer.lanes:
            self.emit(f"store {value}, {pointer}, align 1")
            return
        kind = "scatter" if pointer.lanes else "store"
        name = f"llvm.masked.{kind}.{value.suffix}.{pointer.suffix}"
        self.call(name, "void", 0, value, pointer, *self._masking(mask, value.lanes))

    def _masking(self, mask: Reg | None, lanes: int) -> tuple[Reg, Reg]:
        return self.constant(1, "i32"), self.constant(1, "i1", lanes) if mask is None else mask

    def word(self, pointer: Reg, index: Term, element: str = "i64") -> Reg:
        """Item `index` of an array of 64-bit words."""
        return self.load(self.offset(pointer, "i64", index), element)

    def prefetch(self, pointer: Reg, locality: int) -> None:
        flags = [self.constant(number, "i32") for number in (0, locality, 1)]
        self.call("llvm.prefetch.p0", "void", 0, pointer, *flags)

    # Control

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def begin(self, label: str) -> None:
        self.emit(f"{label}:")
        self.block = label

    def _join(self, variables: Sequence[Variable], *sources: tuple[str, list[Reg]]) -> None:
        for number, variable in enumerate(variables):
            like = variable.value
            ways = ", ".join(f"[{values[number].text}, %{block}]" for block, values in sources)
            variable.value = self.make(f"phi {like.type} {ways}", like.element, like.lanes)

    @contextlib.contextmanager
    def when(self, condition: Reg, *carried: Variable) -> Iterator[None]:
        inside, after = self.label(), self.label()
        before = self.block, [variable.value for variable in carried]
        self.emit(f"br {condition}, label %{inside}, label %{after}")
        self.begin(inside)
        yield
        changed = self.block, [variable.value for variable in carried]
        self.emit(f"br label %{after}")
        self.begin(after)
        self._join(carried, before, changed)

    @contextlib.contextmanager
    def repeat(self, *carried: Variable) -> Iterator[Variable]:
        """Runs its body, and again for as long as the body sets the variable it gets to true."""
        body, after, before = self.label(), self.label(), self.block
        self.emit(f"br label %{body}")
        self.begin(body)
        phis, initial = self.gap(), [variable.value for variable in carried]
        current = [self.fresh(value.element, value.lanes) for value in initial]
        for variable, value in zip(carried, current, strict=True):
            variable.value = value
        again = Variable(self.constant(1, "i1"))
        yield again
        for phi, first, variable in zip(current, initial, carried, strict=True):
            ways = f"[{first.text}, %{before}], [{variable.value.text}, %{self.block}]"
            phis.append(f"{phi.text} = phi {phi.type} {ways}")
        self.emit(f"br {again.value}, label %{body}, label %{after}")
        self.begin(after)

    @contextlib.contextmanager
    def loop(
        self, start: Term, stop: Term, step: Term = 1, *carried: Variable, nonempty: bool = False
    ) -> Iterator[Reg]:
        index = Variable(self.reg(start))
        entered = contextlib.nullcontext() if nonempty else self.when(index.value < stop, *carried)
        with entered, self.repeat(index, *carried) as again:
            yield index.value
            index.value = index.value + step
            again.value = index.value < stop


def _literal(number: float, element: str) -> str:
    if element in ("float", "double"):
        if element == "float":
            (number,) = struct.unpack("f", struct.pack("f", number))
        return "0x" + struct.pack(">d", number).hex()
    if element == "ptr":
        return "null"
    half = 1 << BITS[element] - 1
    return str((int(number) + half) % (2 * half) - half)
