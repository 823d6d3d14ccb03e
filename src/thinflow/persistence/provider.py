"""What this package provides as `thinflow.core.upward.Serializer`."""

from thinflow.persistence.attributes import shape_to_proto
from thinflow.persistence.graph_export import graph_to_proto, node_to_proto
from thinflow.persistence.optimizing import optimize_graph

__all__ = ["graph_to_proto", "node_to_proto", "optimize_graph", "shape_to_proto"]
