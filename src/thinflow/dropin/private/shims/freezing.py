"""`tensorflow.python.framework.convert_to_constants`, with which model tools freeze a function."""

from __future__ import annotations

from typing import Any

from thinflow.api.compat.v1._wrapping import WrappedFunction
from thinflow.api.compat.v1.graph_util import convert_variables_to_constants
from thinflow.persistence.freezing import freeze_function

__all__ = [
    "convert_variables_to_constants",
    "convert_variables_to_constants_v2",
    "convert_variables_to_constants_v2_as_graph",
]


def convert_variables_to_constants_v2(
    func: Any, lower_control_flow: bool = True, aggressive_inlining: bool = False
) -> WrappedFunction:
    """A concrete function with constants for its variables. It takes and gives flat tensors.

    Calls are always written out, and `If` and `While` are always kept, which every reader accepts.
    """
    graph = freeze_function(func.graph)
    return WrappedFunction(graph, list(graph.outputs))


def convert_variables_to_constants_v2_as_graph(
    func: Any, lower_control_flow: bool = True, aggressive_inlining: bool = False
) -> tuple[WrappedFunction, Any]:
    """The frozen function and its `GraphDef`."""
    frozen = convert_variables_to_constants_v2(func)
    return frozen, frozen.graph.as_graph_def(add_shapes=True)
