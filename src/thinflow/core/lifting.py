"""Computes now a tensor of the function being traced, as a new variable's first value needs."""

from __future__ import annotations

from typing import Any

from thinflow.core.context import init_scope
from thinflow.core.dispatch import apply
from thinflow.core.tensor import SymbolicTensor, Tensor


def lift(tensor: Tensor) -> Tensor:
    """Repeats the ops that `tensor` comes from, outside every function being traced."""
    lifted: dict[int, Tensor] = {}
    pending = [tensor]
    with init_scope():
        while pending:
            last = pending[-1]
            if id(last) in lifted:
                pending.pop()
            elif not (isinstance(last, SymbolicTensor) and last.graph.building_function):
                lifted[id(last)] = last
            else:
                node = last.op
                given = node.type == "Placeholder"
                sources = [_given_for(last)] if given else node.inputs
                waiting = [source for source in sources if id(source) not in lifted]
                pending += waiting
                if not waiting:
                    values = [lifted[id(source)] for source in sources]
                    results = values if given else apply(node.op_def, values, node.attrs)
                    lifted.update(zip(map(id, node.outputs), results, strict=True))
    return lifted[id(tensor)]


def _given_for(placeholder: SymbolicTensor) -> Any:
    graph = placeholder.graph
    for outer, inner in (*graph.captures, *zip(graph.arguments, graph.parameters, strict=False)):
        if inner is placeholder and isinstance(outer, Tensor):
            return outer
    raise ValueError(
        f"A variable's initial value depends on {placeholder.name}, which has no value while "
        f"{graph.name} is traced. Make the variable outside the function, or give it an initial "
        "value that does not depend on the function's arguments."
    )
