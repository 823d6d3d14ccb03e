"""The part of a function that a call runs."""

from __future__ import annotations

from thinflow.core.graph import FuncGraph, Operation


def needed_nodes(graph: FuncGraph) -> list[Operation]:
    """The nodes that a call runs, in order, without the placeholders of its inputs."""
    needed = {tensor.op for tensor in graph.outputs} | set(graph.control_outputs)
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update([tensor.op for tensor in node.inputs], node.control_inputs)
    needed -= {tensor.op for tensor in graph.inputs}
    return [node for node in graph.nodes if node in needed]
