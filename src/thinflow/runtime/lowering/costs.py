"""What a branch or a loop would cost even if it never ran, were it compiled with its surroundings.

Its buffers are part of the call's arena, and what does not depend on its own variables is computed
outside it. Where that is much, the host decides whether it runs, which costs little by comparison.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Scope, Value
from thinflow.compiler.primitives import LEAVES, VIEWS, Kind

_IN_PLACE = frozenset({"scatter", "dynamic_update"})


def computed_since(first: int, scopes: Sequence[Scope]) -> list[Value]:
    """The values from index `first` on that the scopes need, and that take time or memory."""
    seen: set[Value] = set()
    pending = [value for scope in scopes for value in (*scope.results, *scope.effects)]
    while pending:
        value = pending.pop()
        if value.index >= first and value not in seen:
            seen.add(value)
            pending += value.args
            for scope in value.scopes if value.kind is Kind.CONTROL else ():
                pending += (*scope.results, *scope.effects)
    return [value for value in seen if value.op == "undefined" or value.op not in LEAVES | VIEWS]


def memory(values: Iterable[Value]) -> Dim:
    """In bytes, if none were fused and none shared memory."""
    return sum(value.size * value.dtype.size for value in values if value.op not in _IN_PLACE)


def work_outside(values: Iterable[Value], scope: Scope) -> Dim:
    """In elements written or multiply-adds, for those that are hoisted out of `scope`."""
    return sum(_work(value) for value in values if value.scope.depth < scope.depth)


def _work(value: Value) -> Dim:
    if value.op in ("dot", "tiled_dot"):
        left = value.args[0]
        return value.size * math.prod(left.shape[left.ndim - value.summed :])
    if value.op == "kernel":
        return value.launch.cycles
    return value.args[0].size if value.op == "reduce" else value.size
