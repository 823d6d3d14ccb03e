"""What every kernel shares: its parameters, and the evaluation of expressions inside loops.

A kernel is `void (bases, parameters, first, last)` and does the units of work from `first` up to
`last`. Sizes, strides, addresses and most constants are parameters, so that kernels of one
structure share their code.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from thinflow.compiler.cpu import elements
from thinflow.compiler.cpu.elements import element_of, stored_as
from thinflow.compiler.cpu.emitter import Emitter, Reg, Term
from thinflow.compiler.cpu.target import Target
from thinflow.compiler.extents import Dim, same
from thinflow.compiler.forms import Form, Var
from thinflow.compiler.ir import Value
from thinflow.compiler.kernels import Chain, Expr, Kernel, Load, Number, Placed, Store

MOST_SPACING = 4
"""Elements up to this far apart are loaded without a gather."""
TOTAL = Var("total", 1)
"""Stands for the result of the kernel's reduction or product, among the variables of a cursor."""


@dataclass(frozen=True, slots=True)
class Address:
    """A parameter of two words: which of the call's arrays, and how many bytes into it."""

    buffer: Value
    offset: Dim


@dataclass(frozen=True, slots=True)
class Helper:
    """A parameter that is the address of the function that this text defines."""

    text: str


Parameter = Dim | Address | Helper


class Frame:
    def __init__(self, e: Emitter, kernel: Kernel, target: Target) -> None:
        self.e = e
        self.kernel = kernel
        self.target = target
        self.parameters: list[Parameter] = []
        self.words = 0
        """How many the parameters take."""
        self._known: dict[Hashable, Reg] = {}
        self.depends: dict[Expr, frozenset[Var]] = {}
        """The loop variables that each expression changes with."""
        for expr in () if isinstance(kernel, Chain) else kernel.exprs:  # Parts have their own.
            found = set().union(*(self.depends[arg] for arg in expr.args))
            if isinstance(expr, Placed):
                found |= self.variables_in(expr.form)
            if expr.op in ("total", "reload"):
                found |= {TOTAL} if expr.op == "total" else set(kernel.variables)
            self.depends[expr] = frozenset(found)

    def variables_in(self, form: Form) -> set[Var]:
        found: set[Var] = set()
        for var, coefficient in form.terms.items():
            if not same(coefficient, 0):
                found |= {var} if var.value is None else self.depends[var.value]
        return found

    def parameter(self, content: Parameter, element: str = "i64") -> Reg:
        self.parameters.append(content)
        self.words += 1
        e = self.e
        return e.filling(e.entry, e.word, e.arguments[1], self.words - 1, element)

    def size(self, size: Dim, owner: Hashable) -> Reg:
        """A parameter that is made once for each `owner`."""
        if owner not in self._known:
            self._known[owner] = self.parameter(size)
        return self._known[owner]

    def stride(self, form: Form, var: Var) -> Term:
        step = form.coefficient(var)
        return step if type(step) is int and step in (0, 1) else self.size(step, (form, var))

    def address(self, buffer: Value, offset: Dim) -> Reg:
        self.parameters.append(Address(buffer, offset * buffer.dtype.size))
        self.words += 2
        e, (bases, words) = self.e, self.e.arguments[:2]
        slot, bytes_in = self.words - 2, self.words - 1

        def write() -> Reg:
            return e.offset(
                e.word(bases, e.word(words, slot), "ptr"), "i8", e.word(words, bytes_in)
            )

        return e.filling(e.entry, write)

    def number(self, expr: Number) -> Reg:
        element, content = element_of(expr.dtype), expr.content
        if element not in ("float", "double"):
            bits = content.view(np.int16) if expr.dtype.is_floating else content
            return self.e.constant(int(bits), element)
        if content in (0, 1):
            return self.e.constant(float(content), element)
        word = np.frombuffer(content.tobytes().ljust(8, b"\0"), np.int64)[0]
        return self.parameter(int(word), element)


def _operands(expr: Expr) -> list[Expr]:
    indices = expr.form.terms if isinstance(expr, Placed) else ()
    return [*expr.args, *(var.value for var in indices if var.value is not None)]


class Cursor:
    """A place inside some loops. Each expression is computed in the outermost place it can be."""

    def __init__(self, frame: Frame, outer: Cursor | None = None) -> None:
        self.frame = frame
        self.outer = outer
        self.indices: Mapping[Var, Term] = {}
        self.vector: Var | None = outer.vector if outer else None
        self.lanes: int = outer.lanes if outer else 0
        self.mask: Reg | None = outer.mask if outer else None
        self._gap = frame.e.gap()
        self._values: dict[Hashable, Reg] = {}

    def at(self, indices: Mapping[Var, Term]) -> Cursor:
        """The place, from here on in the code, at which more variables have these values."""
        inner = Cursor(self.frame, self)
        inner.indices = indices
        return inner

    def along(self, var: Var, first: Term, lanes: int, mask: Reg | None) -> Cursor:
        """Likewise, for a variable that takes `lanes` values at once."""
        inner = self.at({var: first})
        inner.vector, inner.lanes, inner.mask = var, lanes, mask
        return inner

    def home(self, variables: Iterable[Var]) -> Cursor:
        place = self
        while place.outer is not None and place.indices.keys().isdisjoint(variables):
            place = place.outer
        return place

    def value(self, expr: Expr) -> Reg:
        place = self.home(self.frame.depends[expr])
        pending = [] if expr in place._values else [(place, expr)]
        while pending:  # Operands come first. Their chain may be too long to follow by recursion.
            home, top = pending[-1]
            homes = ((home.home(self.frame.depends[x]), x) for x in _operands(top))
            missing = next((pair for pair in homes if pair[1] not in pair[0]._values), None)
            if missing is None:
                home._values[top] = self.frame.e.filling(home._gap, home._compute, top)
                pending.pop()
            else:
                pending.append(missing)
        return place._values[expr]

    def _compute(self, expr: Expr) -> Reg:
        e, op = self.frame.e, expr.op
        if isinstance(expr, Number):
            return self.frame.number(expr)
        if op == "total":
            return e.reg(self.indices[TOTAL])
        if isinstance(expr, Load):
            return self._load(expr)
        if isinstance(expr, Placed) and op == "position":
            position = self._with_data(expr.form, self.start(None, expr.form), None)
            if self.vector is not None and not same(expr.form.coefficient(self.vector), 0):
                position = position + self._lane_steps(expr.form)
            return position.cast("trunc", element_of(expr.dtype))
        operands = [self.value(arg) for arg in expr.args]
        if isinstance(expr, Placed):
            position = self._with_data(expr.form, self.start(None, expr.form), None)
            return elements.philox(e, operands, position, self.lanes)
        if op in ("max", "min") and expr.dtype.is_floating:
            for side, arg in enumerate(expr.args):
                if isinstance(arg, Number) and not np.isnan(arg.content):
                    x, bound = e.alike(operands[1 - side], operands[side])
                    return elements.extreme(e, op, x, bound, y_is_number=True)
        return elements.compute(e, op, operands, expr.args[-1].dtype, expr.dtype)

    def start(self, buffer: Value | None, form: Form) -> Reg:
        """The address, or with no buffer the position, as far as these loops decide it."""
        place = self.home([var for var, step in form.terms.items() if not same(step, 0)])
        if (buffer, form) not in place._values:
            place._values[buffer, form] = self.frame.e.filling(
                place._gap, place._start, buffer, form
            )
        return place._values[buffer, form]

    def _start(self, buffer: Value | None, form: Form) -> Reg:
        frame = self.frame
        if self.outer is None:
            return (
                frame.parameter(form.offset)
                if buffer is None
                else frame.address(buffer, form.offset)
            )
        result = self.outer.start(buffer, form)
        for var, index in self.indices.items():
            if not same(form.coefficient(var), 0):
                result = self._advance(result, buffer, index * frame.stride(form, var))
        return result

    def _advance(self, start: Reg, buffer: Value | None, count: Term) -> Reg:
        if buffer is None:
            return start + count
        return self.frame.e.offset(start, stored_as(buffer.dtype), count)

    def _with_data(self, form: Form, start: Reg, buffer: Value | None) -> Reg:
        for var in form.terms:
            if var.value is not None:
                count = self.value(var.value) * self.frame.stride(form, var)
                start = self._advance(start, buffer, count)
        return start

    def _lane_steps(self, form: Form) -> Reg:
        assert self.vector is not None
        return self.frame.e.counting(self.lanes) * self.frame.stride(form, self.vector)

    def pointer(self, buffer: Value, form: Form) -> Reg:
        """One address if the lanes' elements are adjacent or the same, else one for each lane."""
        pointer = self._with_data(form, self.start(buffer, form), buffer)
        step = 0 if self.vector is None else form.coefficient(self.vector)
        if same(step, 0) or (same(step, 1) and not pointer.lanes):
            return pointer
        return self._advance(pointer, buffer, self._lane_steps(form))

    def _known_step(self, form: Form) -> int:
        """The distance between the lanes' elements, or 0 if only a call can tell."""
        if self.vector is None or any(var.value is not None for var in form.terms):
            return 0
        step = form.coefficient(self.vector)
        return step if type(step) is int else 0

    def _load_spaced(self, expr: Load, step: int) -> Reg:
        """A few loads and shuffles, for one channel of several. None passes the last element."""
        e, lanes, start = self.frame.e, self.lanes, self.start(expr.buffer, expr.form)
        firsts = [*range(0, (step - 1) * lanes, lanes), (step - 1) * (lanes - 1)]

        def part_from(first: int) -> Reg:
            wanted_by = [-(-(first + lane) // step) for lane in range(lanes)]
            mask = None if self.mask is None else e.shuffle(self.mask, self.mask, wanted_by)
            at = self._advance(start, expr.buffer, first)
            return e.load(at, stored_as(expr.dtype), lanes, mask)

        found, *others = map(part_from, firsts)
        order = [lane * step % lanes for lane in range(lanes)]
        for first, part in zip(firsts[1:], others, strict=True):
            for lane in range(lanes):
                if 0 <= lane * step - first < lanes:
                    order[lane] = lanes + lane * step - first
            found, order = e.shuffle(found, part, order), [*range(lanes)]
        return found

    def _load_backwards(self, expr: Load) -> Reg:
        """One load and a shuffle, where a gather would take several times as long."""
        e, order = self.frame.e, range(self.lanes)[::-1]
        first = self._advance(self.start(expr.buffer, expr.form), expr.buffer, 1 - self.lanes)
        mask = None if self.mask is None else e.shuffle(self.mask, self.mask, order)
        loaded = e.load(first, stored_as(expr.dtype), self.lanes, mask)
        return e.shuffle(loaded, loaded, order)

    def _load(self, expr: Load) -> Reg:
        varies = self.vector in self.frame.variables_in(expr.form)
        lanes, mask = (self.lanes, self.mask) if varies else (0, None)
        step = self._known_step(expr.form) if lanes else 0
        if step == -1:
            loaded = self._load_backwards(expr)
        elif 1 < step <= MOST_SPACING < 2 * lanes:
            loaded = self._load_spaced(expr, step)
        else:
            pointer = self.pointer(expr.buffer, expr.form)
            loaded = self.frame.e.load(pointer, stored_as(expr.dtype), lanes, mask)
        return loaded.differs(0) if expr.dtype.is_bool else loaded

    def store(self, stores: Iterable[Store]) -> None:
        """All loads come before any store, so a kernel may write where it reads."""
        e = self.frame.e
        for store in stores:
            value = self.value(store.expr).cast("zext", stored_as(store.buffer.dtype))
            e.store(self.pointer(store.buffer, store.form), e.splat(value, self.lanes), self.mask)
