"""The public classes and functions of `thinflow.core`."""

from __future__ import annotations

from thinflow.api.graph_util import import_graph_def
from thinflow.core import convert
from thinflow.core.context import context, executing_eagerly, init_scope
from thinflow.core.convert import register_tensor_conversion_function
from thinflow.core.graph import Graph, Operation
from thinflow.core.registry import raw
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.types import DTypeLike, TensorLike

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


def convert_to_tensor(
    value: TensorLike,
    dtype: DTypeLike | None = None,
    dtype_hint: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`value` as a tensor: of `dtype` if given, else of `dtype_hint` if that is possible.

    While a graph is built the result is a tensor of that graph, even if `value` is an eager one.
    """
    tensor = convert.convert_to_tensor(value, dtype, dtype_hint, name)
    if (
        context.graph is not None
        and type(tensor) is EagerTensor
        and tensor.dtype.is_numpy_compatible
    ):
        return raw.Identity(tensor, name=name)
    return tensor
