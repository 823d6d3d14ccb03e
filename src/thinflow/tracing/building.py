"""Runs Python code on placeholders, to fill a function graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from thinflow.core import dtypes, nest
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import building, context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import Handle, Tensor
from thinflow.core.type_spec import TensorSpec, TypeSpec
from thinflow.tracing.patterns import VariableSpec

Result = Tensor | CompositeTensor | None
"""A leaf of what traced code gives back."""


class TracedGraph(FuncGraph):
    """A function graph that comes from Python code."""

    autograph = False
    """Whether AutoGraph converts the functions that `map_fn` and the like are given in it."""
    structured_input_signature: Any = None
    structured_outputs: Any = None


def nested_graph(name: str) -> TracedGraph:
    """A graph for a branch or a loop's body, under the rules of the graph being built."""
    graph = TracedGraph(name)
    graph.is_control_flow_graph = True
    graph.on_variable_created = getattr(context.graph, "on_variable_created", None)
    graph.autograph = getattr(context.graph, "autograph", False)
    return graph


def inside(graph: FuncGraph) -> Any:
    """The scope in which a branch or a body is traced. It goes on under the present name scope."""
    return building(graph, context.name_scope)


def add_parameters(graph: FuncGraph, spec: TypeSpec, name: str, examples: Iterator[Any]) -> Any:
    """A value of `spec` that is made of new parameters.

    `examples` gives a tensor, or `None`, for each; what it holds as a handle is carried over.
    """
    made = []
    for part in nest.flatten(spec, expand_composites=True):
        handle = getattr(next(examples, None), "handle_data", None)
        if isinstance(spec, VariableSpec):
            handle = Handle(spec.shape, spec.dtype)
        made.append(graph.placeholder(part.dtype, part.shape, part.name or name, handle))
    graph.parameters += made
    return nest.pack_sequence_as(spec, made, expand_composites=True)


def as_result(value: Any) -> Any:
    """A leaf that traced code gives back, as a tensor, a composite value or `None`."""
    if value is None or isinstance(value, Tensor | CompositeTensor):
        return value
    if isinstance(value, Operation):
        return None
    try:
        return convert_to_tensor(value)
    except (TypeError, ValueError):
        raise TypeError(
            "A traced function must return tensors, composite tensors, None, or values that "
            f"convert to tensors, but one result is a {type(value).__name__}: {value!r:.200}"
        ) from None


def flat_tensors(structure: Any) -> list[Any]:
    """The tensors of a nest of results."""
    flat = nest.flatten(structure, expand_composites=True)
    return [convert_to_tensor(leaf) for leaf in flat if leaf is not None]


def with_tensors(structure: Any, tensors: Sequence[Any]) -> Any:
    """The inverse of `flat_tensors`, for a nest of results or of their specs."""
    remaining = iter(tensors)
    flat = nest.flatten(structure, expand_composites=True)
    leaves = [None if leaf is None else next(remaining) for leaf in flat]
    return nest.pack_sequence_as(structure, leaves, expand_composites=True)


def spec_of(value: Any) -> Any:
    """The spec of a leaf of results."""
    if isinstance(value, Tensor):
        return TensorSpec(value.shape, value.dtype)
    return value._type_spec if isinstance(value, CompositeTensor) else value


def set_outputs(graph: FuncGraph, tensors: Sequence[Any]) -> None:
    """Ends a graph. Each output gets a node of its own, as TensorFlow's function format needs."""
    with building(graph):
        graph.outputs = [raw.Identity(tensor) for tensor in tensors]
    for output, tensor in zip(graph.outputs, tensors, strict=True):
        output.handle_data = tensor.handle_data


def is_stateful(*graphs: FuncGraph) -> bool:
    return any(node.op_def.stateful for graph in graphs for node in graph.nodes)


def is_opaque(spec: Any) -> bool:
    """Whether it is a composite inside variants, like a `TensorArray`, whose spec may grow."""
    parts = nest.flatten(spec, expand_composites=True)
    return not isinstance(spec, TensorSpec) and all(p.dtype is dtypes.variant for p in parts)


def share_captures(graphs: Sequence[FuncGraph]) -> list[Tensor]:
    """Gives the graphs the same captures in the same order, as one node's functions need."""
    shared = {id(tensor): tensor for graph in graphs for tensor in graph.external_captures}
    for graph in graphs:
        graph._captures = {key: (tensor, graph.capture(tensor)) for key, tensor in shared.items()}
    return list(shared.values())
