"""Lowers `If` and `Case`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from thinflow.compiler import prim
from thinflow.compiler.ir import NotLowerable, Value, require_native
from thinflow.compiler.prim import control
from thinflow.core import dtypes
from thinflow.core.opdef import Attrs
from thinflow.runtime.lowering import costs
from thinflow.runtime.lowering.dense_lists import DenseList
from thinflow.runtime.lowering.stand_ins import Lowering, VariableState

if TYPE_CHECKING:
    from thinflow.runtime.lowering.translation import Translator

Branch = Callable[[list[Lowering]], list[Lowering]]

# Pages of the arena that are never touched cost nothing, so this only has to keep it obtainable.
_MOST_BYTES = 256 << 20
# About what a return to the host costs. Inside a loop it would cost that on every turn.
_MOST_HOISTED, _MOST_HOISTED_IN_A_LOOP = 1 << 19, 1 << 24


def truth(value: Lowering) -> Value:
    """A scalar is true if it is not zero, and any other tensor if it has elements."""
    if not isinstance(value, Value):
        raise NotLowerable("the condition is no number")
    if value.ndim:
        return prim.constant(bool(value.size > 0), dtypes.bool)
    return prim.convert(value, dtypes.bool)


def lower_if(translator: Translator, attrs: Attrs, inputs: list[Lowering]) -> list[Lowering]:
    graphs = attrs["then_branch"], attrs["else_branch"]
    branches = [functools.partial(translator.call, graph) for graph in graphs]
    variables = translator.written_by(graphs, inputs[1:])
    return _choose(translator, truth(inputs[0]), branches, inputs[1:], variables)


def lower_case(translator: Translator, attrs: Attrs, inputs: list[Lowering]) -> list[Lowering]:
    index, graphs = inputs[0], attrs["branches"]
    if not isinstance(index, Value) or index.ndim:
        raise NotLowerable("the index of the branch is no scalar")
    variables = translator.written_by(graphs, inputs[1:])

    def from_number(number: int, arguments: list[Lowering]) -> list[Lowering]:
        branch = functools.partial(translator.call, graphs[number])
        if number == len(graphs) - 1:
            return branch(arguments)
        branches = branch, functools.partial(from_number, number + 1)
        return _choose(translator, prim.eq(index, number), branches, arguments, variables)

    return from_number(0, inputs[1:])


def _choose(
    translator: Translator,
    condition: Value,
    branches: Sequence[Branch],
    arguments: list[Lowering],
    variables: Sequence[VariableState],
) -> list[Lowering]:
    if condition.array is not None:
        return branches[0 if condition.array else 1](arguments)
    start = translator.builder.count + 1
    scopes, sides = [control.new_scope(), control.new_scope()], []
    for scope, branch in zip(scopes, branches, strict=True):
        with translator.inside(scope, variables, is_branch=True):
            pinned = [control.pin(x, scope) if isinstance(x, Value) else x for x in arguments]
            results = branch(pinned)
        unpinned = dict(zip(pinned, arguments, strict=True))
        sides.append([unpinned.get(result, result) for result in results])
    pairs = [_differences(*pair) for pair in zip(*sides, strict=True)]
    choices = [[pair[side] for parts in pairs for pair in parts.values()] for side in (0, 1)]
    chosen = iter(control.branch(condition, scopes, choices))
    values = costs.computed_since(start, scopes)
    in_a_loop = scopes[0].depth - 2 > len(translator.ledger.branches)
    most = _MOST_HOISTED_IN_A_LOOP if in_a_loop else _MOST_HOISTED
    large = costs.memory(values) > _MOST_BYTES or costs.work_outside(values, scopes[0]) > most
    # An update under a condition, as with loss scaling, is part of every step of training.
    stays = bool(variables) and translator.builder.runs_ahead
    if large and translator.builder.has_host and not stays:
        raise NotLowerable("a large branch is compiled apart, so that it is free when not taken")
    joined: list[Lowering] = []
    for first, second, parts in zip(*sides, pairs, strict=True):
        fields = {name: next(chosen) for name in parts}
        if isinstance(first, DenseList) and isinstance(second, DenseList) and first is not second:
            room = first.room if first.room is second.room else None
            first = first.changed(padded=first.padded and second.padded, room=room, **fields)
        joined.append(fields.get("value", first))
    return joined


def _differences(a: Lowering, b: Lowering) -> dict[str, tuple[Value, Value]]:
    """The tensors in which two branches' results differ."""
    if a is b:
        return {}
    if isinstance(a, Value) and isinstance(b, Value):
        require_native(a.dtype)
        return {"value": (a, b)}
    if not (isinstance(a, DenseList) and isinstance(b, DenseList)):
        raise NotLowerable("the branches give different resources or strings")
    if a.dtype is not b.dtype:
        raise NotLowerable("the branches give lists of different dtypes")
    shape = next((x.buffer.shape[1:] for x in (a, b) if x.buffer is not None), None)
    parts = {"buffer": (a.items(shape), b.items(shape)), "length": (a.length, b.length)}
    return {name: pair for name, pair in parts.items() if pair[0] is not pair[1]}
