"""The `if` statement of converted code."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.core import dtypes, nest
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.scopes import name_scope
from thinflow.core.tensor import Tensor, TensorMarker
from thinflow.tracing.autograph.jumps import RESULT, RETURNED
from thinflow.tracing.autograph.state import (
    UNBOUND,
    State,
    filler_like,
    is_ours,
    is_tensor_data,
    label,
)
from thinflow.tracing.branches import alike, common_spec, join_branches, trace_branches
from thinflow.tracing.building import as_result, inside

Block = Callable[..., Any]


def is_staged(value: Any) -> bool:
    """Whether control flow that depends on a value goes into the graph."""
    return isinstance(value, TensorMarker) and context.graph is not None


def as_predicate(value: Any, what: str) -> Tensor:
    """The condition of a statement, as a scalar tensor."""
    tensor = convert_to_tensor(value)
    known_sizes = [size for size in tensor.shape if size is not None] if tensor.shape else []
    if tensor.dtype is not dtypes.bool or math.prod(known_sizes) > 1:
        raise ValueError(
            f"The condition of {what} must be a tf.bool scalar, but it is {tensor}. Use a "
            "comparison, tf.reduce_any or tf.reduce_all; to test for None, use `is not None`."
        )
    return tensor if tensor.shape.rank == 0 else raw.Reshape(tensor, ())


def if_(test: Any, then: Block, otherwise: Block, description: Any, flag: str) -> Block:
    """The function that carries out the statement. The caller calls it, to keep stacks short."""
    if is_staged(test):
        state = State(description, then, otherwise)
        return functools.partial(branch_on, test, [then, otherwise], state, flag)
    return then if test else otherwise


def branch_on(test: Any, blocks: Sequence[Block], state: State, flag: str = RETURNED) -> None:
    """Traces both blocks, and gives the variables that are read later the chosen one's values."""
    predicate = as_predicate(test, "an if statement")
    before = state.get()

    def run(block: Block) -> dict[str, Any]:
        try:
            block()
            return state.get()
        finally:
            state.set(before)

    with name_scope("cond") as scope:
        graphs, ends = trace_branches([functools.partial(run, block) for block in blocks], "cond")
        merged, names = {}, []
        for name in sorted(state.live_after | state.observable):
            first, second = (end[name] for end in ends)
            if first is second and (is_ours(name) or not isinstance(first, int | float)):
                merged[name] = first
            elif _reconcile(name, graphs, ends, flag, name in state.live_after):
                names.append(name)
            else:
                merged[name] = _only_choice(name, ends, flag, before[name])
        results = [[end[name] for name in names] for end in ends]
        values = join_branches(predicate, graphs, results, list(map(label, names)), scope)
    state.set(merged | dict(zip(names, values, strict=True)))


def _is_never_read(name: str, end: dict[str, Any], flag: str) -> bool:
    """Whether a branch has left a variable without a value that anything could read."""
    if name == RESULT:
        return end[name] is UNBOUND
    return end[name] is UNBOUND and (end.get(flag) is True or end.get(RETURNED) is True)


def _only_choice(name: str, ends: list[dict[str, Any]], flag: str, before: Any) -> Any:
    wanted = [end[name] for end in ends if not _is_never_read(name, end, flag)]
    return wanted[0] if len(wanted) == 1 else before


def _reconcile(
    name: str, graphs: list[Any], ends: list[dict[str, Any]], flag: str, needed: bool
) -> bool:
    """Prepares a variable to be a result of the branches, and says whether it can be one."""
    for own, other in ((0, 1), (1, 0)):
        if _is_never_read(name, ends[own], flag):
            with inside(graphs[other]):
                if not is_tensor_data(ends[other][name]):
                    return False
                model = ends[other][name] = nest.map_structure(as_result, ends[other][name])
            with inside(graphs[own]):
                ends[own][name] = filler_like(model)
            return True
    missing = [end[name] is UNBOUND for end in ends]
    if any(missing) and needed:
        raise ValueError(
            f"{label(name)} must also be initialized in the {'main' if missing[0] else 'else'} "
            "branch, since the condition is a tensor and the variable is used afterwards."
        )
    if name == RESULT and (ends[0][name] is None) != (ends[1][name] is None):
        raise ValueError(
            "The condition of an if statement is a tensor, so if the function returns a value in "
            "one branch it must also have a return statement for the other."
        )
    return needed or (not any(missing) and _can_merge(name, graphs, ends))


def _can_merge(name: str, graphs: list[Any], ends: list[dict[str, Any]]) -> bool:
    try:
        nest.assert_same_structure(ends[0][name], ends[1][name], check_types=False)
        for pair in zip(*(nest.flatten(end[name]) for end in ends), strict=True):
            common_spec(alike(None, graphs, pair), name)
    except (TypeError, ValueError):
        # A plain variable that only a closure reads may be dead; an attribute has to be right.
        if name.isidentifier():
            return False
    return True
