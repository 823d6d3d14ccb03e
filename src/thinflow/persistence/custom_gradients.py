"""Custom gradients in a SavedModel.

`tf.custom_gradient` leaves an `IdentityN` node with a rule of its own. In a file, that node names a
function which takes an upstream for each of its outputs. The tensors of the forward function that
this gradient uses are objects of the model, which name the function and the tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from thinflow.core import nest
from thinflow.core.context import building
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import Application, FuncGraph, Operation
from thinflow.core.registry import raw
from thinflow.core.type_spec import TensorSpec
from thinflow.tracing.building import TracedGraph, set_outputs, spec_of
from thinflow.tracing.concrete import ConcreteFunction


class CapturedTensor(NamedTuple):
    """A tensor of a function in the model's library."""

    function: str
    name: str


def trace_gradient(node: Operation) -> ConcreteFunction:
    """The node's own rule as a function."""
    with building(None):
        graph = TracedGraph("custom_gradient")
    graph.sees_every_graph = True
    for index, output in enumerate(node.outputs):
        parameter = graph.placeholder(output.dtype, output.shape, f"result_grads_{index}")
        graph.parameters.append(parameter)
    seen: Any = Application(node.op_def, node.inputs, node.attrs, node.outputs)
    seen.wanted = [True] * len(node.inputs)
    try:
        with building(graph):
            assert node.custom_gradient is not None
            found = node.custom_gradient(seen, list(graph.parameters))
            gradients = [each if each is None else convert_to_tensor(each) for each in found]
            set_outputs(graph, [each for each in gradients if each is not None])
    except Exception as error:
        raise ValueError(
            f"The custom gradient at {node.describe()} cannot be saved, as tracing it failed: "
            f"{error}. To leave it out, pass SaveOptions(experimental_custom_gradients=False)."
        ) from error
    return ConcreteFunction(graph, None, list(map(spec_of, gradients)))


def saved_rule(graph: FuncGraph, results: Any, captures: Sequence[Any]) -> Callable[..., Any]:
    """The rule that calls a saved gradient. `results` has a spec or `None` for each input."""

    def rule(node: Any, upstreams: list[Any]) -> list[Any]:
        given = [
            raw.ZerosLike(output) if upstream is None else convert_to_tensor(upstream)
            for upstream, output in zip(upstreams, node.outputs, strict=True)
        ]
        types = [output.dtype for output in graph.outputs]
        tensors = iter(raw.StatefulPartitionedCall([*given, *captures], Tout=types, f=graph))

        def fill(leaf: Any) -> Any:
            return next(tensors) if isinstance(leaf, TensorSpec) else leaf

        return list(nest.map_structure(fill, results, expand_composites=True))

    return rule
