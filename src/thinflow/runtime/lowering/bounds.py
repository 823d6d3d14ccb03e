"""Upper bounds on the integers in a loop's body, in terms of what is known when a turn starts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import NotLowerable, Scope, Value

Bounds: TypeAlias = dict[Value | None, Dim]
"""An integer is at most the greatest of these sums of a value and an offset. `None` is zero."""


def joined(alternatives: Iterable[Bounds]) -> Bounds:
    found: Bounds = {}
    for bounds in alternatives:
        for base, offset in bounds.items():
            found[base] = max(offset, found.get(base, offset))
    return found


class TurnBounds:
    def __init__(self, body: Scope) -> None:
        self._body = body
        self._known: dict[Value, Bounds] = {}

    def __call__(self, value: Value) -> Bounds:
        if value not in self._known:
            self._known[value] = self._find(value)
        return self._known[value]

    def _find(self, value: Value) -> Bounds:
        op, args = value.op, value.args
        if value.size != 1 or not (value.dtype.is_integer or value.dtype.is_bool):
            op = "unknown"
        elif value.dtype.is_bool:
            return {None: 1}
        elif value.array is not None:
            return {None: prim.ints(prim.reshape(value, ()))}
        elif value.scope.depth < self._body.depth or value in self._body.parameters:
            return {value: 0}
        if op in ("pin", "copy", "reshape", "convert"):
            return self(args[0])
        if op in ("max", "select"):
            return joined(map(self, args[-2:]))
        if op == "result" and args[0].op == "branch":
            return joined(self(scope.results[value.number]) for scope in args[0].scopes)
        if op == "sub" and args[1].array is not None:
            return _shifted(self(args[0]), -self(args[1])[None])
        if op == "add":
            for moving, step in (args, args[::-1]):
                if list(self(step)) == [None]:
                    return _shifted(self(moving), self(step)[None])
        raise NotLowerable("a list grows by an amount that is known only at run time")


def _shifted(bounds: Bounds, amount: Dim) -> Bounds:
    return {base: offset + amount for base, offset in bounds.items()}
