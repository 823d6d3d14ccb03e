"""`TF_Graph`: a graph whose nodes keep their `NodeDef`s, with a library of functions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from thinflow.capi import attributes, op_defs
from thinflow.core.context import building
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import Graph, Operation
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Handle, SymbolicTensor
from thinflow.formats import messages, protos
from thinflow.formats.tensors import dtype_from_enum
from thinflow.persistence.attributes import shape_from_proto, shape_to_proto
from thinflow.persistence.frames import reached
from thinflow.persistence.graph_export import PRODUCER_VERSION, Exporter, graph_reference
from thinflow.persistence.graph_import import Library, StandIn


class CGraph(Graph):
    def __init__(self, library: Library | None = None) -> None:
        super().__init__()
        self.library = library or Library(protos.FunctionDefLibrary())
        self.written: dict[Operation, Any] = {}
        """The `NodeDef` that a node was made from. Only its op and its attributes count."""
        self.requires_shape_rules = True
        self.edits = 0
        """Counts the changes to finished nodes, after which a session has to plan again."""

    def find(self, name: str) -> Operation | None:
        return self._by_name.get(name)

    def own(self, *things: Any) -> None:
        """Refuses the nodes and tensors of other graphs."""
        for thing in things:
            if thing.graph is not self:
                raise InvalidArgumentError.of(f"{thing.name!r} belongs to another graph.")

    @contextlib.contextmanager
    def growing(self) -> Iterator[None]:
        """A scope that adds nodes: all of them, or after an error none."""
        with self._lock, building(self):
            count = len(self.nodes)
            try:
                yield
            except BaseException:
                for node in self.nodes[count:]:
                    self._by_name.pop(node.name, None)
                    self._name_counts.pop(node.name.lower(), None)
                    self.written.pop(node, None)
                del self.nodes[count:]
                self._inferred_count = min(self._inferred_count, count)
                raise

    def definition(self, node: Operation) -> Any:
        """The op and all the attributes of a node, as a `NodeDef`."""
        with self._lock:
            if node not in self.written:  # A gradient, which may call new functions.
                exporter, message = Exporter(add_shapes=False), protos.NodeDef()
                exporter.write_node(message, node, graph_reference)
                for function in exporter.graph_def.library.function:
                    if function.signature.name not in self.library.definitions:
                        self.library.add(function)
                self.written[node] = message
            message, op = self.written[node], node.op_def
            if message.op == op.name and not isinstance(op, StandIn):
                missing = [name for name in op.attributes if name not in message.attr]
                for name, value in attributes.as_messages(op, node.attrs, missing).items():
                    message.attr[name].CopyFrom(value)
            return message

    def op_def(self, name: str) -> Any:
        return op_defs.signature_of(name, self.library)

    def versions(self) -> Any:
        return protos.VersionDef(producer=PRODUCER_VERSION)

    def to_proto(self) -> Any:
        with self._lock:
            nodes = list(map(node_def, self.nodes))
            return protos.GraphDef(
                node=nodes, library=self.library.message, versions=self.versions()
            )


def node_def(node: Any, reference: Any = graph_reference) -> Any:
    message = protos.NodeDef()
    message.CopyFrom(node.graph.definition(node))
    message.name, message.device = node.name, node.device
    awaited = (f"^{other.name}" for other in node.control_inputs)
    message.input[:] = [*map(reference, node.inputs), *awaited]
    return message


def as_shape(dims: list[int] | None) -> TensorShape:
    return TensorShape(dims and [None if size < 0 else size for size in dims])


def next_node(graph: CGraph, position: Any) -> Operation | None:
    if position[0] >= len(graph.nodes):
        return None
    position[0] += 1
    return graph.nodes[position[0] - 1]


def set_shape(graph: CGraph, tensor: SymbolicTensor, dims: list[int] | None) -> None:
    graph.own(tensor)
    tensor.set_shape(tensor.shape.merge_with(as_shape(dims)))


def rank_of(graph: CGraph, tensor: SymbolicTensor) -> int:
    graph.own(tensor)
    return -1 if tensor.shape.rank is None else tensor.shape.rank


def dims_of(graph: CGraph, tensor: SymbolicTensor, rank: int) -> list[int]:
    if rank != (actual := rank_of(graph, tensor)):
        raise InvalidArgumentError.of(f"{tensor.name} has the rank {actual}, not {rank}.")
    return [-1 if size is None else size for size in tensor.shape.as_list()] if rank > 0 else []


def handle_data(graph: CGraph, tensor: SymbolicTensor) -> Any:
    graph.own(tensor)
    handle = tensor.handle_data
    entries = [
        {"shape": shape_to_proto(each.shape), "dtype": each.dtype.as_datatype_enum}
        for each in ((handle, *handle.rest) if handle else ())
    ]
    return protos.HandleData(is_set=bool(entries), shape_and_type=entries)


def set_handle_data(graph: CGraph, tensor: SymbolicTensor, content: bytes) -> None:
    graph.own(tensor)
    entries = messages.parse_binary(protos.HandleData, content, "The handle data").shape_and_type
    held = [Handle(shape_from_proto(each.shape), dtype_from_enum(each.dtype)) for each in entries]
    graph.infer_pending()
    tensor._handle_data = Handle(held[0].shape, held[0].dtype, tuple(held[1:])) if held else None


def _sources(node: Operation) -> list[Operation]:
    return [*(tensor.op for tensor in node.inputs), *node.control_inputs]


def _put_after(graph: CGraph, node: Operation, source: Operation) -> None:
    """Keeps the nodes in an order in which they can run, given a new edge."""
    graph.own(node, source)
    graph.infer_pending()
    needed = reached([source], _sources)
    if node in needed:
        raise InvalidArgumentError.of(f"An edge from {source.name} to {node.name} closes a cycle.")
    start = graph.nodes.index(node)
    graph.nodes[start:] = sorted(graph.nodes[start:], key=lambda each: each not in needed)
    graph.edits += 1


def update_edge(graph: CGraph, source: SymbolicTensor, target: tuple[Operation, int]) -> None:
    node, index = target
    old = node.inputs[index]
    if source.dtype is not old.dtype or not source.shape.is_compatible_with(old.shape):
        raise InvalidArgumentError.of(f"{source!r} cannot take the place of {old!r}.")
    with graph._lock:
        _put_after(graph, node, source.op)
        node.inputs[index] = source
        # What was worked out from the old value no longer holds.
        stale = {node}
        for each in graph.nodes:
            if each in stale or any(tensor.op in stale for tensor in each.inputs):
                stale.add(each)
                for output in each.outputs:
                    output._known = None


def add_control_input(graph: CGraph, node: Operation, source: Operation) -> None:
    with graph._lock:
        _put_after(graph, node, source)
        if source not in node.control_inputs:
            node.control_inputs.append(source)


def remove_control_inputs(graph: CGraph, node: Operation) -> None:
    node.control_inputs = []
    graph.edits += 1


def set_device(graph: CGraph, node: Operation, device: str) -> None:
    node.device = device


def set_full_type(graph: CGraph, node: Operation, content: bytes) -> None:
    full_type = messages.parse_binary(protos.FullTypeDef, content, "The full type")
    graph.definition(node).experimental_type.CopyFrom(full_type)


def change_attribute(graph: CGraph, node: Operation, name: str, value: bytes | None = None) -> None:
    """Sets an attribute of a finished node, or with no value clears it."""
    graph.own(node)
    with graph.growing():
        message, assembly = graph.definition(node), attributes.Assembly()
        assembly.inputs = node.inputs
        assembly.attrs = {key: each for key, each in message.attr.items() if key != name}
        if value is not None:
            attributes.put_proto(assembly, name, value)
        _, attrs = op_defs.bind(message.op, assembly, graph.library)
        if attrs.output_dtypes != node.attrs.output_dtypes:
            raise InvalidArgumentError.of(f"{name} would change the outputs of {node.describe()}.")
        node.attrs = attrs
        graph.written[node] = protos.NodeDef(op=message.op, attr=assembly.attrs)
        graph.edits += 1
