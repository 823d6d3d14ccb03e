"""The classes and functions of `thinflow.core` that are public as they are."""

from thinflow.api.graph_util import import_graph_def
from thinflow.core.context import executing_eagerly, init_scope
from thinflow.core.convert import convert_to_tensor, register_tensor_conversion_function
from thinflow.core.graph import Graph, Operation
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Tensor

__all__ = [
    "Graph",
    "Operation",
    "Tensor",
    "TensorShape",
    "convert_to_tensor",
    "executing_eagerly",
    "import_graph_def",
    "init_scope",
    "register_tensor_conversion_function",
]
