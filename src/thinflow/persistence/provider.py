"""What this package provides as `thinflow.core.upward.Serializer`."""

from thinflow.core.graph import Graph
from thinflow.core.types import Step
from thinflow.persistence.attributes import shape_to_proto
from thinflow.persistence.graph_export import graph_to_proto, node_to_proto
from thinflow.persistence.optimizing import optimize_graph

__all__ = ["dataflow_steps", "graph_to_proto", "node_to_proto", "optimize_graph", "shape_to_proto"]


def dataflow_steps(graph: Graph) -> list[Step]:
    # Few programs need this, and it imports all of autodiff.
    from thinflow.persistence import old_gradients

    return old_gradients.dataflow_steps(graph)
