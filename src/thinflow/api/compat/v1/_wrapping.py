"""`wrap_function`: the graph that TensorFlow 1 code builds, as a function that can be cut up."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.core import nest
from thinflow.core.context import building
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.locks import cached_property
from thinflow.core.tensor import Tensor
from thinflow.core.type_spec import TypeSpec
from thinflow.persistence.pruning import prune
from thinflow.tracing.building import TracedGraph, add_parameters, as_result
from thinflow.tracing.concrete import ConcreteFunction


class WrappedFunction(ConcreteFunction):
    """A function over a whole graph, of which a call runs only what its results need."""

    def __init__(self, graph: FuncGraph, results: Any) -> None:
        self._results = results
        outputs = nest.map_structure(as_result, results)
        super().__init__(graph, None, outputs)

    @cached_property
    def _callable(self) -> ConcreteFunction:
        return self.prune(self.graph.parameters, self._results, self.graph.name)

    def _select(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
        return self._callable._select(args, kwargs)

    def _list_all_concrete_functions_for_serialization(self) -> list[Any]:
        return [self._callable]

    def prune(
        self, feeds: Any, fetches: Any, name: str | None = None, input_signature: Any = None
    ) -> ConcreteFunction:
        """The function from some tensors to a nest of tensors and nodes, which may be names."""
        graph = self.graph

        def element(given: Any) -> Any:
            return given if given is None else graph.as_graph_element(given)

        fed = list(map(element, nest.flatten(feeds, expand_composites=True)))
        flat = list(map(element, nest.flatten(fetches, expand_composites=True)))
        if not all(isinstance(each, Tensor) for each in fed):
            raise ValueError(f"All feeds must be tensors, but they are {fed}.")
        tensors = [each for each in flat if isinstance(each, Tensor)]
        targets = [each for each in flat if isinstance(each, Operation)]
        body = prune(graph, fed, tensors, targets, name=name or "pruned")  # type: ignore[arg-type]
        outputs = iter(body.outputs)
        leaves = [next(outputs) if isinstance(each, Tensor) else None for each in flat]
        results = nest.pack_sequence_as(fetches, leaves, expand_composites=True)
        return ConcreteFunction(body, input_signature, results)


def wrap_function(
    fn: Callable[..., Any], signature: Sequence[Any], name: str | None = None
) -> WrappedFunction:
    """Traces `fn` once, on placeholders for the specs in `signature`. It may make variables."""
    graph = TracedGraph(f"wrapped_function_{name}" if name else "wrapped_function")
    graph.collections, graph.runs_on_demand = {}, True
    # Nothing else keeps the variables alive.
    graph.on_variable_created = graph.note_variable
    numbers = itertools.count()

    def argument(spec: Any) -> Any:
        if not isinstance(spec, TypeSpec):
            return spec
        return add_parameters(graph, spec, f"args_{next(numbers)}", iter(()))

    def own(value: Any) -> Any:
        if isinstance(value, Operation):
            return value
        result = as_result(value)
        return graph.capture(result) if isinstance(result, Tensor) else result

    with building(graph):
        results = nest.map_structure(own, fn(*nest.map_structure(argument, list(signature))))
    flat = nest.flatten(results, expand_composites=True)
    graph.outputs = [each for each in flat if isinstance(each, Tensor)]  # type: ignore[misc]
    return WrappedFunction(graph, results)
