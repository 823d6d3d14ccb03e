"""Branches and loops. Their bodies are scopes, and use outer values directly."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import NotLowerable, Scope, Value, active_builder
from thinflow.compiler.prim.layout import reshape
from thinflow.core import dtypes
from thinflow.core.dtypes import DType


def new_scope() -> Scope:
    return Scope(active_builder().scope.depth + 1)


def pin(value: Value, scope: Scope) -> Value:
    """The same value, but nothing computed from it moves out of `scope`.

    A branch takes its inputs so, or its work would be done even when it is not taken.
    """
    if value.scope.depth == 0 or value.array is not None:
        return value
    return active_builder().place(Value("pin", (value,), value.shape, value.dtype), scope)


def copy(value: Value, scope: Scope) -> Value:
    """The same value in memory of its own."""
    return active_builder().place(Value("copy", (value,), value.shape, value.dtype), scope)


def undefined(shape: Sequence[Dim], dtype: DType, scope: Scope) -> Value:
    """The first value of a loop variable that is written before it is read."""
    return active_builder().place(Value("undefined", (), shape, dtype), scope)


def own_results(values: Sequence[Value], scope: Scope) -> list[Value]:
    """Makes each result a different value that is computed in `scope`, up to its shape."""
    results: list[Value] = []
    for value in values:
        while value.op == "reshape":
            value = value.args[0]
        computed = value.scope is scope and value.op not in ("parameter", "const", "read")
        results.append(value if computed and value not in results else copy(value, scope))
    return results


def _finish(
    op: str, args: Sequence[Value], scopes: Sequence[Scope], like: Sequence[Value]
) -> list[Value]:
    builder = active_builder()
    node = builder.place(Value(op, args, (), dtypes.bool, scopes=tuple(scopes)), builder.scope)
    if any(scope.effects for scope in scopes):
        builder.scope.effects.append(node)
    return [
        builder.place(
            Value("result", (node,), value.shape, value.dtype, number=number), builder.scope
        )
        for number, value in enumerate(like)
    ]


def branch(
    condition: Value, scopes: Sequence[Scope], results: Sequence[Sequence[Value]]
) -> list[Value]:
    """The first scope's results if the scalar `condition` is true, else the second's."""
    for a, b in zip(*results, strict=True):
        if a.shape != b.shape:
            raise NotLowerable("the branches give different shapes")
    for scope, values in zip(scopes, results, strict=True):
        scope.results = own_results(values, scope)
    return _finish("branch", [reshape(condition, ())], scopes, results[0])


def choose(condition: Value, x: Value, *ways: Callable[[Value], Value]) -> Value:
    """What the first of two functions makes of `x` if the scalar is true, and else the second."""
    if condition.array is not None:
        return ways[0 if condition.array else 1](x)
    scopes, results = [new_scope(), new_scope()], []
    for scope, way in zip(scopes, ways, strict=True):
        with active_builder().inside(scope):
            results.append([way(pin(x, scope))])
    return branch(condition, scopes, results)[0]


def loop(body: Scope, initial: Sequence[Value], following: Sequence[Value]) -> list[Value]:
    """Replaces the body's parameters with `following` for as long as the first of them is true."""
    for before, after in zip(body.parameters, following, strict=True):
        if before.shape != after.shape:
            raise NotLowerable("a loop variable changes its shape")
    body.results = own_results(following, body)
    return _finish("loop", initial, [body], body.parameters)
