"""Index arithmetic: positions as linear forms in loop variables."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from thinflow.compiler.extents import Dim, exact_quotient, hint, never_negative, same, same_shape

if TYPE_CHECKING:
    from thinflow.compiler.kernels import Expr


@dataclass(eq=False, slots=True)
class Var:
    """A whole number in `range(extent)`: a loop's counter, or an index computed from data."""

    name: str
    extent: Dim
    splittable: bool = False
    value: Expr | None = None
    """For an index from data, the expression that gives it."""
    halves: tuple[Var, Var] | None = None
    """Once its loop has been split in two, the outer and the inner one's variables."""


def unsplit(variables: Sequence[Var]) -> list[Var]:
    """The loops that these variables have become."""
    return [each for var in variables for each in (unsplit(var.halves) if var.halves else [var])]


class Form:
    """`offset + sum(coefficient * variable)`. Never changed."""

    __slots__ = ("offset", "terms")

    def __init__(self, offset: Dim = 0, terms: dict[Var, Dim] | None = None) -> None:
        self.offset = offset
        self.terms = terms or {}

    def plus(self, other: Form, scale: Dim = 1) -> Form:
        terms = dict(self.terms)
        for var, coefficient in other.terms.items():
            terms[var] = terms.get(var, 0) + coefficient * scale
        return Form(self.offset + other.offset * scale, terms)

    def current(self) -> Form:
        """The same position, in terms of the halves of each variable that has been split."""
        if not any(var.halves for var in self.terms):
            return self
        terms: dict[Var, Dim] = {}
        for var, coefficient in self.terms.items():
            for part in reversed(unsplit([var])):
                terms[part] = terms.get(part, 0) + coefficient
                coefficient *= part.extent
        return Form(self.offset, terms)

    def coefficient(self, var: Var) -> Dim:
        return self.terms.get(var, 0)

    @property
    def key(self) -> Hashable:
        return self.offset, frozenset(self.terms.items())

    def __repr__(self) -> str:
        return " + ".join([*(f"{c}*{var.name}" for var, c in self.terms.items()), str(self.offset)])


ZERO = Form()


class Index:
    """A position given by coordinates in some shape, which any shape of equal size can take over.

    So a reshape costs nothing until a value below it needs its own coordinates.
    """

    __slots__ = ("coordinates", "flat", "shape")

    def __init__(self, shape: Sequence[Dim], coordinates: Sequence[Form]) -> None:
        self.shape = shape
        self.coordinates = coordinates
        self.flat = flatten(shape, coordinates)

    def within(self, shape: Sequence[Dim]) -> Sequence[Form] | None:
        """The coordinates in another shape, if they are linear. It splits loops to make them so."""
        if same_shape(shape, self.shape):
            return self.coordinates
        own = [axis for axis, size in enumerate(self.shape) if not same(size, 1)]
        wanted = [axis for axis, size in enumerate(shape) if not same(size, 1)]
        result = [ZERO] * len(shape)
        while wanted:
            # The shortest runs of axes, one from each shape, that hold equally many elements.
            axes: list[int] = []
            form = ZERO
            have: Dim = 1
            need: Dim = 1
            while not axes or not same(have, need):
                if hint(need) <= hint(have) and wanted:
                    axes.append(wanted.pop(0))
                    need *= shape[axes[-1]]
                elif own:
                    axis = own.pop(0)
                    form = self.coordinates[axis].plus(form, self.shape[axis])
                    have *= self.shape[axis]
                else:
                    return None
            for place, axis in enumerate(axes[:-1]):
                inner = math.prod(shape[later] for later in axes[place + 1 :])
                if (divided := _divide(form.current(), inner)) is None:
                    return None
                result[axis], form = divided
            result[axes[-1]] = form
        return None if own else result


def flatten(shape: Sequence[Dim], coordinates: Sequence[Form]) -> Form:
    """The row-major position."""
    offset: Dim = 0
    stride: Dim = 1
    terms: dict[Var, Dim] = {}
    for size, form in zip(shape[::-1], coordinates[::-1], strict=True):
        offset += form.offset * stride
        for var, coefficient in form.terms.items():
            terms[var] = terms.get(var, 0) + coefficient * stride
        stride *= size
    return Form(offset, terms)


def _divide(form: Form, divisor: Dim) -> tuple[Form, Form] | None:
    """Quotient and remainder, if the remainder provably stays in range."""
    high: dict[Var, Dim] = {}
    low: dict[Var, Dim] = {}
    least: Dim = 0
    most: Dim = 0
    for var, coefficient in form.terms.items():
        if (quotient := exact_quotient(coefficient, divisor)) is not None:
            high[var] = quotient
            continue
        low[var] = coefficient
        if never_negative(coefficient):
            most += coefficient * (var.extent - 1)
        elif never_negative(-coefficient):
            least += coefficient * (var.extent - 1)
        else:
            return None
    lowest = form.offset + least
    if type(lowest) is int and type(divisor) is int:
        carried: Dim = lowest // divisor
    else:
        exact = exact_quotient(lowest, divisor)
        carried = 0 if exact is None else exact
    rest = form.offset - carried * divisor
    if never_negative(rest + least) and never_negative(divisor - 1 - rest - most):
        return Form(carried, high), Form(rest, low)
    for var, coefficient in low.items():
        factor = exact_quotient(divisor, coefficient) if var.splittable else None
        if factor is None or not 1 < hint(factor) < hint(var.extent):
            continue
        if (outer := exact_quotient(var.extent, factor)) is not None:
            var.halves = Var(f"{var.name}h", outer, True), Var(f"{var.name}l", factor, True)
            return _divide(form.current(), divisor)
    return None


@dataclass(eq=False, slots=True)
class Loop:
    """One loop. It steps as `var` does, and may also cover variables that continue its stride."""

    var: Var
    extent: Dim


def merge_loops(variables: Sequence[Var], forms: Sequence[Form]) -> list[Loop]:
    """Joins neighbouring variables that every form walks as if they were one."""
    loops: list[Loop] = []
    for var in reversed(variables):
        inner = loops[-1] if loops else None
        if inner is not None and all(
            same(form.coefficient(var), form.coefficient(inner.var) * inner.extent)
            for form in forms
        ):
            inner.extent *= var.extent
        else:
            loops.append(Loop(var, var.extent))
    return loops[::-1]
