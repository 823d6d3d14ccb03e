"""Traces the functions that transformations are given."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from thinflow.core import nest
from thinflow.core.context import building, context
from thinflow.core.type_spec import TensorSpec
from thinflow.datasets import elements
from thinflow.tracing.autograph.conversion import converted
from thinflow.tracing.building import TracedGraph, set_outputs


class Traced(NamedTuple):
    graph: TracedGraph
    result: Any
    """The nest of specs of what it returns."""

    @property
    def captures(self) -> list[Any]:
        return self.graph.external_captures

    def gives_scalar(self, dtype: Any) -> bool:
        return isinstance(self.result, TensorSpec) and self.result.is_compatible_with(
            TensorSpec((), dtype)
        )


class Encoded(NamedTuple):
    """A result that a function of ours has already turned into flat tensors."""

    spec: Any
    tensors: list[Any]


def trace(function: Callable[..., Any], structure: Any, purpose: str) -> Traced:
    """The graph of a function of one element. A plain tuple arrives as several arguments."""
    if not callable(function):
        raise TypeError(f"Dataset.{purpose} needs a function, but got {function!r}.")
    graph = TracedGraph(f"Dataset_{purpose}_{getattr(function, '__name__', 'function')}")
    graph.autograph = getattr(context.graph, "autograph", True)
    # Variables that it makes, as a Keras layer does at its first call, are lifted out of it.
    graph.on_variable_created = getattr(context.graph, "on_variable_created", None)
    with building(graph):
        specs = elements.flat_specs(structure)
        graph.parameters = [
            graph.placeholder(spec.dtype, spec.shape, f"args_{index}")
            for index, spec in enumerate(specs)
        ]
        element = elements.from_tensors(structure, graph.parameters)
        target = converted(function) if graph.autograph else function
        result = target(*element) if type(element) is tuple else target(element)
        if not isinstance(result, Encoded):
            result = _encoded(tuple(result) if isinstance(result, list) else result, purpose)
        set_outputs(graph, result.tensors)
    graph.on_variable_created = None
    return Traced(graph, result.spec)


def _encoded(result: Any, purpose: str) -> Encoded:
    try:
        result = elements.normalize(result)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"Unsupported return value from the function passed to Dataset.{purpose}: "
            f"{result!r:.300}. {error}"
        ) from None
    spec = elements.spec_of(result)
    return Encoded(spec, elements.to_tensors(spec, result))


def trace_with_state(
    function: Callable[..., Any],
    state: Any,
    element: Any,
    purpose: str,
    new_state: Callable[[Any], Any] = lambda result: result,
) -> tuple[Traced, Any]:
    """Traces `function(state, element)` until the spec of the state covers what it gives back."""
    while True:
        traced = trace(function, (state, element), purpose)
        after = new_state(traced.result)
        widened = elements.common_spec(state, after)
        if widened is None:
            raise TypeError(
                f"The function passed to Dataset.{purpose} must keep the structure and dtypes of "
                f"its state, {state}, but it returns {after}."
            )
        if nest.flatten(widened) == nest.flatten(state):
            return traced, state
        state = widened
