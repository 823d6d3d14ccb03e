"""Writes graphs as `GraphDef`s and function graphs as `FunctionDef`s.

Our ops with state take effect in the order of their graph. TensorFlow's do so only along control
edges, so a function is written with the edges that spell that order out.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from thinflow.core import dtypes
from thinflow.core.graph import OPS, FuncGraph, Graph, NamedGradient, Operation
from thinflow.core.signature import REQUIRED
from thinflow.core.tensor import SymbolicTensor
from thinflow.formats import protos
from thinflow.persistence.attributes import attribute_to_proto, shape_to_proto
from thinflow.persistence.graph_import import (
    GRADIENT_ATTRIBUTE,
    ImportedGradient,
    ImportedGraph,
    StandIn,
)

PRODUCER_VERSION = 2474
"""The `GraphDef` version of the TensorFlow whose ops we follow."""
_OLDEST_CONSUMER = 12


class Names:
    """Hands out names that differ."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._counts = dict.fromkeys(taken, 0)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._counts:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._counts[name] = 0
        return name


class Exporter:
    """Fills one `GraphDef`. Each function that a node refers to goes into its library once."""

    def __init__(self, graph_def: Any = None, add_shapes: bool = True) -> None:
        self.custom_gradients: list[tuple[str, Operation]] | None = None
        """Given a list, it gets each node with a rule of its own, and the name for that rule."""
        self.registers_gradients = False
        """Whether, without that list, such a rule gets a name by which this process finds it."""
        self.graph_def = protos.GraphDef() if graph_def is None else graph_def
        self.graph_def.versions.producer = PRODUCER_VERSION
        self.add_shapes = add_shapes
        self._function_names: dict[FuncGraph, str] = {}
        self._argument_names: dict[int, str] = {}
        self._stateful: dict[FuncGraph, bool] = {}
        self._names = Names()

    def add_graph(self, graph: Graph) -> Any:
        """Writes the nodes of the top level, and gives the `GraphDef`."""
        for node in graph.nodes:
            self.write_node(self.graph_def.node.add(), node, graph_reference)
        return self.graph_def

    def function_name(self, graph: FuncGraph) -> str:
        """The name under which the function is in the library."""
        if graph not in self._function_names:
            name = re.sub(r"[^A-Za-z0-9_]", "_", graph.name)
            definition = protos.FunctionDef()
            self._write_function(definition, graph)
            if not isinstance(graph, ImportedGraph):
                # A process of TensorFlow refuses two functions of one name, from whatever files.
                content = definition.SerializeToString(deterministic=True)
                name = f"__inference_{name}_{zlib.crc32(content)}"
            definition.signature.name = self._function_names[graph] = self._names.fresh(name)
            self.graph_def.library.function.append(definition)
            self.graph_def.versions.min_consumer = _OLDEST_CONSUMER
        return self._function_names[graph]

    def tensor_name(self, tensor: SymbolicTensor) -> str:
        """The name that a tensor of a written function has for a reader."""
        argument = self._argument_names.get(id(tensor))
        return tensor.name if argument is None else f"{argument}:0"

    def write_node(
        self,
        message: Any,
        node: Operation,
        reference: Callable[[SymbolicTensor], str],
        awaited: Sequence[Operation] | None = None,
    ) -> None:
        """Fills a `NodeDef`. `awaited` takes the place of the node's own control inputs."""
        op = node.op_def
        message.name, message.op, message.device = node.name, op.name, node.device
        message.input.extend(map(reference, node.inputs))
        awaited = node.control_inputs if awaited is None else awaited
        message.input.extend(f"^{other.name}" for other in dict.fromkeys(awaited))
        if isinstance(op, StandIn):
            self._write_stand_in(message, node)
            return
        for name, attribute in op.attributes.items():
            value = attribute_to_proto(
                attribute.kind, node.attrs[name], self.function_name, node.attrs.get("dtype")
            )
            message.attr[name].CopyFrom(value)
        if label := self._gradient_label(node):
            message.attr[GRADIENT_ATTRIBUTE].s = label.encode()
        if self.add_shapes and node.outputs:
            shapes = (shape_to_proto(output.shape) for output in node.outputs)
            message.attr["_output_shapes"].list.shape.extend(shapes)

    def _gradient_label(self, node: Operation) -> str | None:
        """The name under which a reader finds the node's own gradient, if it has one."""
        rule = node.attrs.custom_gradient
        if rule is None or not (node.type == "IdentityN" or isinstance(rule, NamedGradient)):
            return None
        from thinflow.autodiff import custom

        if isinstance(rule, NamedGradient):
            saved = isinstance(rule, ImportedGradient) and rule.is_saved
            if self.custom_gradients is None or not (saved or custom.is_registered(rule.name)):
                return rule.name
        elif self.custom_gradients is None:
            return custom.name_for(rule) if self.registers_gradients else None
        self.custom_gradients.append((f"CustomGradient-{len(self.custom_gradients)}", node))
        return self.custom_gradients[-1][0]

    def _write_stand_in(self, message: Any, node: Operation) -> None:
        assert isinstance(node.op_def, StandIn)
        for name, value in node.op_def.node_def.attr.items():
            copy = message.attr[name]
            copy.CopyFrom(value)
            for function in [copy.func] if copy.HasField("func") else copy.list.func:
                function.name = self.function_name(node.op_def.library.graph(function.name))

    def is_stateful(self, graph: FuncGraph) -> bool:
        """Whether a call of the function reads or changes state."""
        if graph not in self._stateful:
            self._stateful[graph] = any(map(self._touches_state, graph.nodes))
        return self._stateful[graph]

    def _touches_state(self, node: Operation) -> bool:
        functions = node.functions
        return node.op_def.effects or (
            any(map(self.is_stateful, functions)) if functions else node.op_def.stateful
        )

    def _write_function(self, definition: Any, graph: FuncGraph) -> None:
        signature = definition.signature
        signature.is_stateful = self.is_stateful(graph)
        placeholders = {tensor.op for tensor in graph.inputs}
        nodes = [node for node in graph.nodes if node not in placeholders]
        names = Names(node.name for node in nodes)
        arguments = self._argument_names
        for index, tensor in enumerate(graph.inputs):
            arguments[id(tensor)] = names.fresh(_argument_name(tensor.op.name))
            _describe(signature.input_arg.add(name=arguments[id(tensor)]), tensor)
            shape, attrs = shape_to_proto(tensor.shape), definition.arg_attr[index].attr
            definition.attr["_input_shapes"].list.shape.append(shape)
            attrs["_user_specified_name"].s = tensor.op.name.encode()
            if tensor.dtype is not dtypes.resource:
                attrs["_output_shapes"].list.shape.append(shape)

        def reference(tensor: SymbolicTensor) -> str:
            return arguments.get(id(tensor)) or function_reference(tensor)

        writers = set(graph.control_outputs)
        last_write: list[Operation] = []
        reads: list[Operation] = []
        for node in nodes:
            awaited = [other for other in node.control_inputs if other not in placeholders]
            if node in writers:
                awaited += last_write + reads
                last_write, reads = [node], []
            elif self._touches_state(node):
                awaited += last_write
                reads.append(node)
            self.write_node(definition.node_def.add(), node, reference, awaited)
        # Reads are listed too: a caller's later write waits only for what is listed.
        for node in last_write + reads:
            signature.control_output.append(node.name)
            definition.control_ret[node.name] = node.name
        returned = set()
        for tensor in graph.outputs:
            result = signature.output_arg.add(name=names.fresh("identity"))
            _describe(result, tensor)
            source = reference(tensor)
            # TensorFlow's gradients need each result to be a tensor of its own.
            if source in returned or (
                tensor.op.type != "Identity" and tensor.op not in placeholders
            ):
                inputs = [source, *(f"^{node.name}" for node in last_write)]
                copy = definition.node_def.add(name=names.fresh("Identity"), input=inputs)
                copy.op, copy.attr["T"].type = "Identity", result.type
                copy.attr["_output_shapes"].list.shape.append(shape_to_proto(tensor.shape))
                source = f"{copy.name}:output:0"
            returned.add(source)
            definition.ret[result.name] = source


def _argument_name(name: str) -> str:
    name = re.sub(r"[^a-z0-9_]", "_", name.lower()).lstrip("_0123456789")
    return name or "unknown"


def _describe(argument: Any, tensor: SymbolicTensor) -> None:
    argument.type = tensor.dtype.base_dtype.as_datatype_enum
    handle = tensor.handle_data if tensor.dtype is dtypes.resource else None
    for each in (handle, *handle.rest) if handle else ():
        number = each.dtype.as_datatype_enum
        argument.handle_data.add(dtype=number, shape=shape_to_proto(each.shape))


def graph_reference(tensor: SymbolicTensor) -> str:
    op = tensor.op.op_def
    index = op.output_keys[tensor.value_index][1] if isinstance(op, StandIn) else tensor.value_index
    return f"{tensor.op.name}:{index}" if index else tensor.op.name


def function_reference(tensor: SymbolicTensor) -> str:
    node, index = tensor.op, tensor.value_index
    if isinstance(node.op_def, StandIn):
        return "{}:{}:{}".format(node.name, *node.op_def.output_keys[index])
    for argument in node.op_def.outputs:
        if index < argument.count(node.attrs):
            break
        index -= argument.count(node.attrs)
    return f"{node.name}:{argument.name}:{index}"


def strip_defaults(meta_graph: Any) -> None:
    """Leaves out attributes that have their defaults, so that older readers accept the nodes."""
    graph_def = meta_graph.graph_def
    for nodes in (graph_def.node, *(each.node_def for each in graph_def.library.function)):
        for node in nodes:
            op = OPS.get(node.op)
            for name, attribute in op.attributes.items() if op else ():
                if name in node.attr and attribute.default is not REQUIRED:
                    default = attribute_to_proto(attribute.kind, attribute.default, str, None)
                    if node.attr[name] == default:
                        del node.attr[name]
    meta_graph.meta_info_def.stripped_default_attrs = True


def graph_to_proto(graph: Graph, add_shapes: bool = False) -> Any:
    """The graph and the functions that it calls, as a `GraphDef`."""
    exporter = Exporter(add_shapes=add_shapes)
    exporter.registers_gradients = True
    return exporter.add_graph(graph)


def function_to_proto(graph: FuncGraph) -> Any:
    """The `FunctionDef` of a function, without those that it calls."""
    exporter = Exporter()
    exporter.function_name(graph)
    return exporter.graph_def.library.function[-1]


def node_to_proto(node: Operation) -> Any:
    """The `NodeDef` of one node."""
    message = protos.NodeDef()
    Exporter(add_shapes=False).write_node(message, node, graph_reference)
    return message
