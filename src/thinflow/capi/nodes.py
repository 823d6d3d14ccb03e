"""Builds one node of a `TF_Graph`, and answers questions about finished ones."""

from __future__ import annotations

from typing import Any

from thinflow.capi import attributes, op_defs
from thinflow.capi.graphs import CGraph
from thinflow.core.dtypes import DType
from thinflow.core.errors import InvalidArgumentError, NotFoundError, OpError, UnimplementedError
from thinflow.core.graph import Operation
from thinflow.core.tensor import SymbolicTensor
from thinflow.formats import protos


class Description(attributes.Assembly):
    def __init__(self, graph: CGraph, op_name: str, name: str) -> None:
        super().__init__()
        self.graph, self.op_name, self.name = graph, op_name, name
        self.device = ""
        self._awaited: dict[Operation, None] = {}

    def add_control_input(self, node: Operation) -> None:
        self._awaited[node] = None

    def colocate_with(self, node: Operation) -> None:
        others = self.attrs["_class"].list.s if "_class" in self.attrs else ()
        attributes.put(
            "list(string)", self, "_class", sorted({*others, f"loc:@{node.name}".encode()})
        )

    def finish(self) -> Operation:
        graph = self.graph
        with graph.growing():
            if graph.find(self.name) is not None:
                raise InvalidArgumentError.of(f"Duplicate node name in graph: {self.name!r}.")
            graph.own(*self.inputs, *self._awaited)
            try:
                op, attrs = op_defs.bind(self.op_name, self, graph.library)
            except (OpError, TypeError, ValueError) as error:
                if isinstance(error, UnimplementedError):
                    raise
                message = error.message if isinstance(error, NotFoundError) else str(error)
                raise InvalidArgumentError.of(f"Cannot build {self.name!r}: {message}") from None
            node = graph.insert(op, self.inputs, attrs, self.name)
            node.device, node.control_inputs = self.device, list(self._awaited)
            graph.written[node] = protos.NodeDef(op=self.op_name, attr=self.attrs)
            node.infer()
            return node


def type_of(node: Any) -> str:
    """That of a node which calls a function by its name is that name."""
    written = node.graph.written.get(node)
    return node.type if written is None or written.op == node.type else node.attrs["f"].name


def count(member: str, node: Operation) -> int:
    return len(getattr(node, member))


def list_length(side: str, node: Any, name: str) -> int:
    definition = node.graph.definition(node)
    arguments = getattr(node.graph.op_def(definition.op), f"{side}_arg")
    return op_defs.list_length(arguments, name, definition.attr)


def source_of(place: tuple[Operation, int]) -> SymbolicTensor:
    return place[0].inputs[place[1]]


def input_dtype(place: tuple[Operation, int]) -> DType:
    return source_of(place).dtype


def consumers(tensor: SymbolicTensor) -> list[tuple[Operation, int]]:
    return [
        (node, index)
        for node in tensor.graph.nodes
        for index, each in enumerate(node.inputs)
        if each is tensor
    ]


def count_consumers(tensor: SymbolicTensor) -> int:
    return len(consumers(tensor))


def control_outputs(node: Operation) -> list[Operation]:
    return [other for other in node.graph.nodes if node in other.control_inputs]


def count_control_outputs(node: Operation) -> int:
    return len(control_outputs(node))
