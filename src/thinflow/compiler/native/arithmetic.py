"""Python's operators on the terms of a native function. Constants are folded."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable

from thinflow.compiler.cpu.emitter import Emitter, Reg
from thinflow.compiler.native.operations import same_bytes
from thinflow.compiler.native.views import Term, View, as_float, as_number, as_view, check

_OPERATORS: dict[type, Callable[[Term, Term], Term]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


def is_constant(term: Term) -> bool:
    return not isinstance(term, Reg | View)


def _alike(e: Emitter, left: Term, right: Term) -> tuple[Reg, Reg]:
    a, b = as_number(e, left), as_number(e, right)
    return (as_float(e, a), as_float(e, b)) if a.is_float or b.is_float else (a, b)


def binary(e: Emitter, kind: type, left: Term, right: Term) -> Term:
    if is_constant(left) and is_constant(right):
        result = _OPERATORS[kind](left, right)
        return (result + 2**63) % 2**64 - 2**63 if type(result) is int else result
    a, b = _alike(e, left, right)
    if kind is ast.Div:
        return as_float(e, a) / as_float(e, b)
    if kind is ast.RShift:
        return e.binary("ashr", a, b)
    if kind in (ast.FloorDiv, ast.Mod):
        if type(right) is int and right > 0 and right.bit_count() == 1:
            return a & right - 1 if kind is ast.Mod else e.binary("ashr", a, right.bit_length() - 1)
        check(e, b > 0)
        remainder = e.binary("srem", a, b)
        if kind is ast.Mod:
            return e.select(remainder < 0, remainder + b, remainder)
        return e.binary("sdiv", a, b) - (remainder < 0).cast("zext", "i64")
    return _OPERATORS[kind](a, b)


def compare(e: Emitter, kind: type, left: Term, right: Term) -> Reg | bool:
    """One bit, or a Python truth value."""
    if kind in (ast.In, ast.NotIn):
        if is_constant(left):
            return (left in right) == (kind is ast.In)
        found = functools.reduce(operator.or_, [left.equals(item) for item in right])
        return found if kind is ast.In else ~found
    if is_constant(left) and is_constant(right):
        return _OPERATORS[kind](left, right)
    if isinstance(left, View) and kind in (ast.Eq, ast.NotEq):
        same = same_bytes(e, left, as_view(e, right))
        return same if kind is ast.Eq else ~same
    a, b = _alike(e, left, right)
    if kind in (ast.Eq, ast.NotEq):
        return a.equals(b) if kind is ast.Eq else a.differs(b)
    return _OPERATORS[kind](a, b)
