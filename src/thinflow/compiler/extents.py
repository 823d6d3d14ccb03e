"""Sizes that are known only at run time, as polynomials in symbols.

An `Extent` also carries its value in the call being compiled, the hint. A comparison is decided by
the hints and recorded as a guard, which later calls must pass to use the same code.
"""

from __future__ import annotations

import math
import operator
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Monomial = tuple[str, ...]
"""Sorted factors. Each is Python source for a number that is never negative."""


class _Recording(threading.local):
    guards: dict[str, None] | None = None


recording = _Recording()


class Factor(NamedTuple):
    """What is known of a factor. One with no `inner` is a symbol."""

    hint: int
    inner: Extent | None = None
    divisor: int = 0
    """The factor is `inner // divisor`, or with a divisor of 0 it is `max(inner, 0)`."""


class Extent:
    __slots__ = ("_hash", "_hint", "factors", "terms")

    def __init__(self, terms: dict[Monomial, int], factors: Mapping[str, Factor]) -> None:
        self.terms = terms
        self.factors = factors
        self._hint: int | None = None
        self._hash = 0

    @property
    def hint(self) -> int:
        if self._hint is None:
            terms, factors = self.terms.items(), self.factors
            self._hint = sum([c * math.prod([factors[f].hint for f in m]) for m, c in terms])
        return self._hint

    def __reduce__(self) -> tuple[object, ...]:
        """Its hash is that of strings, which differs between processes."""
        return Extent, (self.terms, self.factors)

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, _NUMBERS):
            return NotImplemented
        if type(other) is int and other == 0:
            return self
        terms = dict(self.terms)
        for monomial, coefficient in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return _simplest(terms, self, other)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, _NUMBERS):
            return NotImplemented
        if type(other) is int:
            if other in (0, 1):
                return self if other else 0
            return Extent({m: c * other for m, c in self.terms.items()}, self.factors)
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return _simplest(terms, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __abs__(self) -> Dim:
        return self if self >= 0 else -self

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other) if isinstance(other, _NUMBERS) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def _compare(
        self, other: object, test: Callable[[int, int], bool], true: str, false: str
    ) -> bool:
        if not isinstance(other, _NUMBERS):
            return NotImplemented
        difference = self - (other if isinstance(other, Extent) else int(other))
        if not isinstance(difference, Extent):
            return test(difference, 0)
        result = test(difference.hint, 0)
        if recording.guards is not None:
            recording.guards[f"{source(difference)} {true if result else false} 0"] = None
        return result

    def __eq__(self, other: object) -> bool:
        return self._compare(other, operator.eq, "==", "!=")

    def __ne__(self, other: object) -> bool:
        return self._compare(other, operator.ne, "!=", "==")

    def __lt__(self, other: Dim) -> bool:
        return self._compare(other, operator.lt, "<", ">=")

    def __le__(self, other: Dim) -> bool:
        return self._compare(other, operator.le, "<=", ">")

    def __gt__(self, other: Dim) -> bool:
        return self._compare(other, operator.gt, ">", "<=")

    def __ge__(self, other: Dim) -> bool:
        return self._compare(other, operator.ge, ">=", "<")

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """Pins the size: the code being compiled will serve this value alone."""
        self._compare(self.hint, operator.eq, "==", "!=")
        return self.hint

    __int__ = __index__

    def __float__(self) -> float:
        return float(int(self))

    def __hash__(self) -> int:
        self._hash = self._hash or hash(frozenset(self.terms.items()))
        return self._hash

    def __repr__(self) -> str:
        return f"«{source(self)}»"


Dim: TypeAlias = int | Extent
"""A size, a position or a stride."""
Shape: TypeAlias = tuple[Dim, ...]
_NUMBERS = (int, Extent, np.integer)


def symbol(name: str, value: int) -> Extent:
    return Extent({(name,): 1}, {name: Factor(value)})


def _terms(size: Dim) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Extent) else {(): int(size)}


def _simplest(terms: dict[Monomial, int], *operands: Dim) -> Dim:
    terms = {monomial: c for monomial, c in terms.items() if c}
    if not any(terms):
        return terms.get((), 0)
    factors: Mapping[str, Factor] = {}
    for operand in operands:
        if isinstance(operand, Extent) and operand.factors is not factors:
            factors = {**factors, **operand.factors} if factors else operand.factors
    return Extent(terms, factors)


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if b == 0:
        raise ZeroDivisionError("a size is divided by zero")
    exact = exact_quotient(a, b)
    if exact is not None:
        return exact
    if b < 0:
        return _floor_divide(-a, -b)
    if isinstance(a, Extent) and not isinstance(b, Extent):
        return _divide_by_number(a, int(b))
    if a < 0:
        return -((b - 1 - a) // b)
    return symbol(f"(({source(a)}) // ({source(b)}))", hint(a) // hint(b))


def _divide_by_number(a: Extent, divisor: int) -> Dim:
    """Equal quotients get one spelling as far as is easy, so that they cancel."""
    if is_bounded(a) and (lowest := _lowest(a) // divisor) == -_lowest(-a) // divisor:
        return int(lowest)
    whole = _simplest({m: c // divisor for m, c in a.terms.items()}, a)
    rest = a - whole * divisor
    if not isinstance(rest, Extent):
        return whole
    common = math.gcd(divisor, *(c for m, c in rest.terms.items() if m))
    rest, divisor = (
        Extent({m: c // common for m, c in rest.terms.items() if c >= common}, rest.factors),
        divisor // common,
    )
    for monomial, coefficient in rest.terms.items():
        known = rest.factors[monomial[0]] if len(monomial) == 1 and coefficient == 1 else None
        if known is not None and known.inner is not None and known.divisor:
            others = rest - Extent({monomial: 1}, rest.factors)
            return whole + (known.inner + others * known.divisor) // (known.divisor * divisor)
    name = f"(({source(rest)}) // {divisor})"
    return whole + Extent({(name,): 1}, {name: Factor(rest.hint // divisor, rest, divisor)})


def greatest(a: Dim, b: Dim) -> Dim:
    """`max`, as a size that is worked out for each call. Records no guard."""
    excess = a - b
    if never_negative(excess):
        return a
    if not isinstance(excess, Extent) or never_negative(-excess):
        return b
    if max(excess.terms.items(), key=_graded)[1] < 0:  # Either order has the same spelling.
        return greatest(b, a)
    name = f"max({source(excess)}, 0)"
    return b + Extent({(name,): 1}, {name: Factor(max(excess.hint, 0), excess)})


def least(a: Dim, b: Dim) -> Dim:
    """`min`, as a size that is worked out for each call. Records no guard."""
    return a + b - greatest(a, b)


def _lowest(size: Dim, depth: int = 6) -> float:
    """A number that the size is never below. It replaces one factor after another by its bounds."""
    if not isinstance(size, Extent):
        return size
    if all(c >= 0 for m, c in size.terms.items() if m):
        plain: float = size.terms.get((), 0)
        if plain >= 0:
            return plain
    else:
        plain = -math.inf
    names = [m[0] for m in size.terms if len(m) == 1 and size.factors[m[0]].inner is not None]
    if not names or not depth:
        return plain
    name = max(names, key=len)  # So that it is not inside one of the others.
    (_, inner, divisor), coefficient = size.factors[name], size.terms[name,]
    assert inner is not None
    rest = size - Extent({(name,): coefficient}, size.factors)
    if divisor:
        shortfall = divisor - 1 if coefficient > 0 else 0
        scaled = _lowest(rest * divisor + (inner - shortfall) * coefficient, depth - 1)
        return max(plain, scaled if scaled == -math.inf else -(-scaled // divisor))
    cases = _lowest(rest, depth - 1), _lowest(rest + inner * coefficient, depth - 1)
    return max(plain, max(cases) if coefficient > 0 else min(cases))


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` if it is whole whatever the symbols are, else `None`. Records no guard."""
    if not isinstance(a, Extent) and not isinstance(b, Extent):
        return a // b if b and a % b == 0 else None
    if same(b, 0):
        return None
    if isinstance(a, Extent) and not isinstance(b, Extent):
        whole = all(c % b == 0 for c in a.terms.values())
        return Extent({m: c // int(b) for m, c in a.terms.items()}, a.factors) if whole else None
    lead, divisor = max(_terms(b).items(), key=_graded)
    quotient: Dim = 0
    rest = a
    while not same(rest, 0):
        monomial, coefficient = max(_terms(rest).items(), key=_graded)
        factors = list(monomial)
        for factor in lead:
            if factor not in factors:
                return None
            factors.remove(factor)
        if coefficient % divisor:
            return None
        step = _simplest({tuple(factors): coefficient // divisor}, a, b)
        quotient, rest = quotient + step, rest - step * b
    return quotient


def _graded(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0]


def hint(size: Dim) -> int:
    """The value in the call being compiled. Only choices that cannot change a result may use it."""
    return size.hint if isinstance(size, Extent) else size


def same(a: Dim, b: Dim) -> bool:
    """Whether two sizes are equal whatever the symbols are. Records no guard."""
    if isinstance(a, Extent):
        return isinstance(b, Extent) and a.terms == b.terms
    return not isinstance(b, Extent) and a == b


def same_shape(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def never_negative(size: Dim) -> bool:
    """True only if that holds whatever the symbols are. Records no guard."""
    return _lowest(size) >= 0


def is_bounded(size: Dim) -> bool:
    """Whether it stays between two numbers whatever the symbols are, as a remainder does."""
    signs = {c > 0 for m, c in _terms(size).items() if m}
    choices = isinstance(size, Extent) and any("max" in f for m in size.terms for f in m)
    return (len(signs) != 1 or choices) and _lowest(size) + _lowest(-size) > -math.inf


def is_static(sizes: Iterable[Dim]) -> bool:
    return not any(isinstance(size, Extent) for size in sizes)


def source(size: Dim) -> str:
    """Python source that computes the size from the symbols."""
    if not isinstance(size, Extent):
        return str(int(size))
    terms = sorted(size.terms.items())
    return " + ".join("*".join(m if c == 1 and m else (str(c), *m)) for m, c in terms)


class Evaluator:
    """A function from the symbols to some sizes. It has those sizes, or their Python source."""

    def __init__(self, sizes: list[Any] | str) -> None:
        self._sizes = sizes
        self._code = compile(sizes, "<sizes>", "eval") if isinstance(sizes, str) else None

    def __reduce__(self) -> tuple[object, ...]:
        return Evaluator, (self._sizes,)

    def __call__(self, symbols: Mapping[str, int]) -> list[Any]:
        return self._sizes if self._code is None else eval(self._code, {}, symbols)  # type: ignore[return-value]


def evaluator(sizes: Sequence[Dim | Shape]) -> Evaluator:
    """An item may also be a tuple of sizes."""
    if all(is_static(item if isinstance(item, tuple) else (item,)) for item in sizes):
        return Evaluator(list(sizes))

    def text(item: Dim | Shape) -> str:
        return (
            f"({''.join(source(n) + ',' for n in item)})"
            if isinstance(item, tuple)
            else source(item)
        )

    return Evaluator(f"[{','.join(map(text, sizes))}]")


def fill_in(text: str, symbols: Mapping[str, int]) -> str:
    """Replaces the extents that were formatted into a message with their values."""
    return re.sub(r"«([maxs\d +*/(),-]+)»", lambda found: str(eval(found[1], dict(symbols))), text)
