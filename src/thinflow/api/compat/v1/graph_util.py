"""`tf.compat.v1.graph_util`: cutting and freezing a `GraphDef`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

import thinflow.api as tf
from thinflow.core.graph import Graph, Operation
from thinflow.formats import protos
from thinflow.ops.state.references import RESOURCE_FORMS, VARIABLES
from thinflow.persistence.frames import reached
from thinflow.persistence.freezing import Freezer
from thinflow.persistence.graph_import import Importer, Library

__all__ = ["convert_variables_to_constants", "extract_sub_graph", "import_graph_def"]
__all__ += ["must_run_on_cpu", "remove_training_nodes", "tensor_shape_from_node_def_name"]


def import_graph_def(
    graph_def: Any,
    input_map: Mapping[str, tf.Tensor] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
    op_dict: object = None,
    producer_op_list: Any = None,
) -> list[Any] | None:
    """Adds the nodes of a `GraphDef` to the default graph, and gives those in `return_elements`."""
    return tf.graph_util.import_graph_def(
        graph_def, input_map, return_elements, name, producer_op_list
    )


def tensor_shape_from_node_def_name(graph: Graph, input_name: str) -> tf.TensorShape:
    """The shape of a tensor that is named as among the inputs of a `NodeDef`."""
    return graph.get_tensor_by_name(input_name if ":" in input_name else f"{input_name}:0").shape


def must_run_on_cpu(node: Any, pin_variables_on_cpu: bool = False) -> bool:
    """Whether TensorFlow would keep a node, or its `NodeDef`, off a GPU."""
    node = getattr(node, "node_def", node)
    if node.op == "Const":
        return tf.as_dtype(node.attr["dtype"].type) in (tf.string, tf.int32)
    if node.op in ("DynamicStitch", "ParallelDynamicStitch"):
        return tf.as_dtype(node.attr["T"].type) is tf.int32
    if node.op == "Cast":
        return tf.as_dtype(node.attr["SrcT"].type) is tf.int32
    return pin_variables_on_cpu and (node.op in VARIABLES or node.op in RESOURCE_FORMS)


def _source(reference: str) -> str:
    return reference.removeprefix("^").partition(":")[0]


def _with_nodes(graph_def: Any, nodes: Sequence[Any]) -> Any:
    return protos.GraphDef(node=nodes, library=graph_def.library, versions=graph_def.versions)


def extract_sub_graph(graph_def: Any, dest_nodes: Sequence[str]) -> Any:
    """The nodes that some nodes need."""
    if isinstance(dest_nodes, str):
        raise TypeError("dest_nodes must be a list of names.")
    by_name = {node.name: node for node in graph_def.node}
    for name in dest_nodes:
        if name not in by_name:
            raise AssertionError(f"{name} is not in graph")
    needed = reached(dest_nodes, lambda name: map(_source, by_name[name].input))
    return _with_nodes(graph_def, [node for node in graph_def.node if node.name in needed])


def remove_training_nodes(input_graph: Any, protected_nodes: Collection[str] | None = None) -> Any:
    """The graph without its `Identity` and `CheckNumerics` nodes, where only values pass them."""
    waits = [node for node in input_graph.node if any(each[0] == "^" for each in node.input)]
    kept = {*(protected_nodes or ()), *(node.name for node in waits)}
    kept.update(each[1:] for node in waits for each in node.input if each[0] == "^")
    bypass = {
        node.name: node.input[0]
        for node in input_graph.node
        if node.op in ("Identity", "CheckNumerics") and node.name not in kept
    }
    result = _with_nodes(
        input_graph, [node for node in input_graph.node if node.name not in bypass]
    )
    for node in result.node:
        for index, reference in enumerate(node.input):
            while _source(reference) in bypass:
                reference = node.input[index] = bypass[_source(reference)]
    return result


def convert_variables_to_constants(
    sess: Any,
    input_graph_def: Any,
    output_node_names: Sequence[str],
    variable_names_whitelist: Collection[str] | None = None,
    variable_names_blacklist: Collection[str] | None = None,
) -> Any:
    """What the outputs need, with the values that the variables have in a session as constants."""
    graph_def = extract_sub_graph(input_graph_def, output_node_names)
    Importer(graph := Graph(), Library(graph_def.library)).add_graph(graph_def)

    def value_of(node: Operation) -> np.ndarray | None:
        chosen = variable_names_whitelist is None or node.name in variable_names_whitelist
        chosen = chosen and node.name not in (variable_names_blacklist or ())
        if chosen and (node.type in VARIABLES or node.type == "VarHandleOp"):
            handle = sess._runner.state.handle(sess.graph.get_operation_by_name(node.name))
            return handle._value[()].read()
        return None

    Freezer(frozen := Graph()).copy(graph.nodes, value_of)
    return frozen.as_graph_def()
