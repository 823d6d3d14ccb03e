"""Lowers `If` and `Case`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.compiler import prim
from thinflow.compiler.ir import NotLowerable, Value, require_native
from thinflow.compiler.prim import control
from thinflow.core import dtypes
from thinflow.runtime.dense_lists import DenseList
from thinflow.runtime.stand_ins import VariableState

Branch = Callable[[list[Any]], list[Any]]


def truth(value: Any) -> Value:
    """A scalar is true if it is not zero, and any other tensor if it has elements."""
    if not isinstance(value, Value):
        raise NotLowerable("the condition is no number")
    if value.ndim:
        return prim.constant(bool(value.size > 0), dtypes.bool)
    return prim.convert(value, dtypes.bool)


def lower_if(translator: Any, attrs: Any, inputs: list[Any]) -> list[Any]:
    graphs = attrs["then_branch"], attrs["else_branch"]
    branches = [functools.partial(translator.call, graph) for graph in graphs]
    variables = translator.written_by(graphs, inputs[1:])
    return _choose(translator, truth(inputs[0]), branches, inputs[1:], variables)


def lower_case(translator: Any, attrs: Any, inputs: list[Any]) -> list[Any]:
    index, graphs = inputs[0], attrs["branches"]
    if not isinstance(index, Value) or index.ndim:
        raise NotLowerable("the index of the branch is no scalar")
    variables = translator.written_by(graphs, inputs[1:])

    def from_number(number: int, arguments: list[Any]) -> list[Any]:
        branch = functools.partial(translator.call, graphs[number])
        if number == len(graphs) - 1:
            return branch(arguments)
        branches = branch, functools.partial(from_number, number + 1)
        return _choose(translator, prim.eq(index, number), branches, arguments, variables)

    return from_number(0, inputs[1:])


def _choose(
    translator: Any,
    condition: Value,
    branches: Sequence[Branch],
    arguments: list[Any],
    variables: Sequence[VariableState],
) -> list[Any]:
    if condition.array is not None:
        return branches[0 if condition.array else 1](arguments)
    scopes, sides = [control.new_scope(), control.new_scope()], []
    for scope, branch in zip(scopes, branches, strict=True):
        with translator.builder.inside(scope), translator.apart(variables):
            for state in variables:
                state.replace(control.pin(state.read(), scope))
            pinned = [control.pin(x, scope) if isinstance(x, Value) else x for x in arguments]
            results = [*branch(pinned), *(state.read() for state in variables)]
        unpinned = dict(zip(pinned, arguments, strict=True))
        sides.append([unpinned.get(result, result) for result in results])
    pairs = [_differences(*pair) for pair in zip(*sides, strict=True)]
    choices = [[pair[side] for parts in pairs for pair in parts.values()] for side in (0, 1)]
    chosen, results = iter(control.branch(condition, scopes, choices)), []
    for first, second, parts in zip(*sides, pairs, strict=True):
        fields = {name: next(chosen) for name in parts}
        if fields and isinstance(first, DenseList):
            first = first.changed(has_room=first.has_room and second.has_room, **fields)
        results.append(fields.get("value", first))
    count = len(results) - len(variables)
    for state, value in zip(variables, results[count:], strict=True):
        state.replace(value)
    return results[:count]


def _differences(a: Any, b: Any) -> dict[str, tuple[Value, Value]]:
    """The tensors in which two branches' results differ."""
    if a is b:
        return {}
    if isinstance(a, Value) and isinstance(b, Value):
        require_native(a.dtype)
        return {"value": (a, b)}
    if not (isinstance(a, DenseList) and isinstance(b, DenseList)):
        raise NotLowerable("the branches give different resources or strings")
    shape = next((x.buffer.shape[1:] for x in (a, b) if x.buffer is not None), None)
    parts = {"buffer": (a.items(shape), b.items(shape)), "length": (a.length, b.length)}
    return {name: pair for name, pair in parts.items() if pair[0] is not pair[1]}
