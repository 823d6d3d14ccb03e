"""`TF_Function`: a `FunctionDef`, made from part of a graph or from bytes."""

from __future__ import annotations

import re
import zlib
from collections.abc import Sequence
from typing import Any

from thinflow.capi.graphs import CGraph, node_def
from thinflow.capi.importing import parse
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import Operation
from thinflow.core.tensor import SymbolicTensor
from thinflow.formats import protos
from thinflow.persistence.attributes import shape_to_proto
from thinflow.persistence.graph_export import Names, function_reference
from thinflow.persistence.graph_import import Library


class Function:
    def __init__(self, definition: Any, library: Library | None = None) -> None:
        """`library` has the functions that it calls."""
        self.definition = protos.FunctionDef()
        self.definition.CopyFrom(definition)
        self.name = definition.signature.name
        self._library = library

    def set_attribute(self, name: str, content: bytes) -> None:
        self.definition.attr[name].CopyFrom(parse(protos.AttrValue, content))

    def attribute(self, name: str) -> Any:
        if name not in self.definition.attr:
            raise InvalidArgumentError.of(f"The function {self.name!r} has no attribute {name!r}.")
        return self.definition.attr[name]

    def add_to(self, library: Library) -> None:
        """Also adds the functions that it calls, where the library lacks them."""
        library.add(self.definition)
        known = self._library.definitions if self._library else {}
        for node in self.definition.node_def:
            values = node.attr.values()
            for name in (node.op, *(f.name for v in values for f in (v.func, *v.list.func))):
                if name in known and name not in library.definitions:
                    Function(known[name], self._library).add_to(library)


def from_bytes(content: bytes) -> Function:
    return Function(parse(protos.FunctionDef, content))


def copy_into(graph: CGraph, function: Function, gradient: Function | None) -> None:
    function.add_to(graph.library)
    if gradient is not None:
        recorded = graph.library.message.gradient
        known = next((e.gradient_func for e in recorded if e.function_name == function.name), None)
        if known not in (None, gradient.name):
            raise InvalidArgumentError.of(f"{function.name!r} already has the gradient {known!r}.")
        gradient.add_to(graph.library)
        if known is None:
            recorded.add(function_name=function.name, gradient_func=gradient.name)


def functions_of(graph: CGraph) -> list[Function]:
    return [Function(each, graph.library) for each in graph.library.definitions.values()]


def _argument_name(node: Operation) -> str:
    return re.sub(r"[^a-z0-9]", "_", node.name.lower()).lstrip("_0123456789") or "unknown"


def from_graph(*arguments: Any) -> Function:
    *start, options, description = arguments
    return from_graph_with_controls(*start, [], None, options, description)  # type: ignore[call-arg]


def from_graph_with_controls(
    graph: CGraph,
    name: str,
    append_hash: bool,
    nodes: Sequence[Operation] | None,
    inputs: Sequence[SymbolicTensor],
    outputs: Sequence[SymbolicTensor],
    output_names: Sequence[str] | None = None,
    controls: Sequence[Operation] = (),
    control_names: Sequence[str] | None = None,
    options: int = 0,
    description: str | None = None,
) -> Function:
    """With `None` for `nodes`, the body is every node that is not an input."""
    graph.own(*inputs, *outputs, *controls, *(nodes or ()))
    if len(set(map(id, inputs))) < len(inputs):
        raise InvalidArgumentError.of(f"A tensor appears twice among the inputs of {name!r}.")
    if nodes is None:
        if any(len(tensor.op.outputs) > 1 for tensor in inputs):
            raise InvalidArgumentError.of(
                f"An input of {name!r} comes from a node with several outputs, so list its nodes."
            )
        fed = {tensor.op for tensor in inputs}
        nodes = [node for node in graph.nodes if node not in fed]
    if output_names and len(set(output_names)) < len(output_names):
        raise InvalidArgumentError.of(f"The outputs of {name!r} need different names.")
    definition = protos.FunctionDef(signature={"description": description})
    signature, body = definition.signature, set(nodes)
    names = Names([*(node.name for node in nodes), *(output_names or ())])
    arguments = {id(tensor): names.fresh(_argument_name(tensor.op)) for tensor in inputs}

    def reference(tensor: SymbolicTensor) -> str:
        if id(tensor) in arguments:
            return arguments[id(tensor)]
        if tensor.op not in body:
            raise InvalidArgumentError.of(
                f"{tensor.name} is needed by {name!r}, but is neither an input nor in its body."
            )
        called = graph.library.definitions.get(graph.definition(tensor.op).op)
        if called is None:
            return function_reference(tensor)
        return f"{tensor.op.name}:{called.signature.output_arg[tensor.value_index].name}:0"

    for index, tensor in enumerate(inputs):
        signature.input_arg.add(name=arguments[id(tensor)], type=tensor.dtype.as_datatype_enum)
        shapes = definition.arg_attr[index].attr["_output_shapes"].list.shape
        shapes.append(shape_to_proto(tensor.shape))
    for node in nodes:
        if not body.union(tensor.op for tensor in inputs).issuperset(node.control_inputs):
            raise InvalidArgumentError.of(f"{node.describe()} waits for a node outside {name!r}.")
        definition.node_def.append(node_def(node, reference))
        signature.is_stateful |= node.op_def.stateful
    # A result's name need only differ from those of the arguments.
    result_names = Names(arguments.values())
    for index, tensor in enumerate(outputs):
        key = output_names[index] if output_names else result_names.fresh(_argument_name(tensor.op))
        signature.output_arg.add(name=key, type=tensor.dtype.as_datatype_enum)
        definition.ret[key] = reference(tensor)
    for key, node in zip(control_names or [node.name for node in controls], controls, strict=True):
        signature.control_output.append(key)
        definition.control_ret[key] = node.name
    digest = zlib.crc32(definition.SerializeToString(deterministic=True))
    signature.name = f"{name}_{digest:08x}" if append_hash else name
    return Function(definition, graph.library)
