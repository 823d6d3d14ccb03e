"""What this package provides as `thinflow.core.upward.Serializer`."""

from collections.abc import Mapping, Sequence

from google.protobuf.message import Message

from thinflow.core.catalog import OPS
from thinflow.core.context import context
from thinflow.core.graph import Graph, Operation
from thinflow.core.tensor import Tensor
from thinflow.core.types import Step
from thinflow.formats import protos
from thinflow.persistence.attributes import shape_to_proto
from thinflow.persistence.graph_export import function_to_proto, graph_to_proto, node_to_proto
from thinflow.persistence.optimizing import optimize_graph

__all__ = [
    "add_described_node",
    "dataflow_steps",
    "function_to_proto",
    "graph_to_proto",
    "node_to_proto",
    "optimize_graph",
    "shape_to_proto",
]


def add_described_node(
    op_type: str, inputs: Sequence[Tensor], attrs: Mapping[str, Message], name: str
) -> Operation:
    from thinflow.persistence.graph_import import Importer, Library

    op, graph = OPS[op_type], context.graph
    assert graph is not None
    importer = Importer(graph, Library(protos.FunctionDefLibrary()))
    given = importer.attributes(op, protos.NodeDef(attr=attrs))
    return graph.add_node(op, inputs, op.bind([each.dtype for each in inputs], given), name)


def dataflow_steps(graph: Graph) -> list[Step]:
    # Few programs need this, and it imports all of autodiff.
    from thinflow.persistence import old_gradients

    return old_gradients.dataflow_steps(graph)
