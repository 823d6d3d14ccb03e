"""Makes a function of the part of a graph that lies between some feeds and some fetches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.core.context import building
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import FuncGraph, Graph, Operation
from thinflow.core.tensor import SymbolicTensor
from thinflow.persistence.copying import Copier, State, static_shape
from thinflow.persistence.frames import find_loops, reached
from thinflow.persistence.structuring import Structurer


def state_of(graph: Graph) -> State:
    """The state that all functions pruned from a graph share, unless they are given another."""
    if graph.pruned_state is None:
        graph.pruned_state = State()
    return graph.pruned_state


def prune(
    graph: Graph,
    feeds: Sequence[SymbolicTensor],
    fetches: Sequence[SymbolicTensor],
    targets: Sequence[Operation] = (),
    state: State | None = None,
    name: str = "pruned",
) -> FuncGraph:
    """The function that takes `feeds`, runs `targets` and gives `fetches`.

    It captures the handles of the variables in `state`. It has no reference variables and no
    Switch or Merge nodes, so it compiles and is differentiated like any traced function.
    """
    captures = graph.captures if isinstance(graph, FuncGraph) else []
    given = {*map(id, feeds), *(id(inner) for _, inner in captures)}
    targets = [node for node in targets if not _is_fed(node, given)]
    roots = [*(tensor.op for tensor in fetches if id(tensor) not in given), *targets]
    nodes = _needed_nodes(graph, roots, given)
    copier = Copier(nodes, {*given, *map(id, fetches)}, state or state_of(graph))
    # A shape may have been inferred from the value of a tensor that is now fed.
    copier.keeps_shapes = all(tensor.op.type.startswith("Placeholder") for tensor in feeds)
    with building(None):
        function = FuncGraph(name)
    function.parent = graph.parent
    with building(function):
        values: dict[int, Any] = {}
        for tensor in feeds:
            shape = static_shape(tensor)
            parameter = function.placeholder(
                tensor.dtype, shape, tensor.op.name, tensor.handle_data
            )
            function.parameters.append(values.setdefault(id(tensor), parameter))
        used = {id(tensor) for node in nodes for tensor in node.inputs}.union(map(id, fetches))
        for outer, inner in captures:
            if id(inner) in used and id(inner) not in values:
                values[id(inner)] = function.capture(outer)
        Structurer(nodes, find_loops(nodes, roots), copier).compute(fetches, targets, values)
        results = [copier.read(values[id(tensor)]) for tensor in fetches]
        function.outputs = list(map(function.capture, results))
    function.variables = list(getattr(graph, "variables", ()))
    return function


def _is_fed(node: Operation, given: set[int]) -> bool:
    return len(node.outputs) == 1 and id(node.outputs[0]) in given


def _needed_nodes(graph: Graph, roots: Sequence[Operation], given: set[int]) -> list[Operation]:
    def needs(node: Operation) -> list[Operation]:
        awaited = [other for other in node.control_inputs if not _is_fed(other, given)]
        return [tensor.op for tensor in node.inputs if id(tensor) not in given] + awaited

    needed = reached(roots, needs)
    nodes = [node for node in graph.nodes if node in needed]
    for node in nodes:
        if node.type == "Placeholder":
            raise InvalidArgumentError(
                None,
                node,
                f"You must feed a value for placeholder tensor {node.name!r} with dtype "
                f"{node.attrs['dtype'].name} and shape {node.attrs['shape']}.",
            )
    return nodes
