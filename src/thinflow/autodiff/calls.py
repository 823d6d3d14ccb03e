"""Gradients of function calls, in a graph and when run eagerly under a tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from thinflow.autodiff.backward import backpropagate, reached_from, steps_of, with_rule
from thinflow.autodiff.backward_graph import BackwardGraph, Need
from thinflow.autodiff.copies import CALLS, GraphCopy, extend_node, is_stateful, types_of
from thinflow.autodiff.tape import Recording
from thinflow.autodiff.values import carries_gradient, dense, zeros_like
from thinflow.core.context import building, context
from thinflow.core.dispatch import apply, run_eagerly
from thinflow.core.graph import OPS, Application, FuncGraph
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.locks import cached_property
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.shapes import UNKNOWN
from thinflow.core.tensor import Handle, Tensor
from thinflow.core.types import Gradient
from thinflow.core.upward import upward

Mask = tuple[bool, ...]
Handles = tuple[Handle | None, ...]


def call_attrs(graph: FuncGraph) -> tuple[OpDef, Attrs]:
    """The op and the attributes that call a function."""
    op = OPS["StatefulPartitionedCall" if is_stateful(graph) else "PartitionedCall"]
    input_dtypes = [tensor.dtype for tensor in graph.inputs]
    given = {"f": graph, "Tin": input_dtypes, "Tout": [tensor.dtype for tensor in graph.outputs]}
    return op, op.bind(input_dtypes, given)


class Pair:
    """A function that also returns its intermediates, and the gradient that takes them."""

    def __init__(self, function: FuncGraph, wanted: Mask, given: Mask, handles: Handles) -> None:
        """`wanted` marks the inputs that need a gradient, `given` the outputs with an upstream."""
        self.forward = forward = GraphCopy(function)
        forward.refine([(UNKNOWN, handle) for handle in handles])
        self.wanted = [
            index
            for index, parameter in enumerate(forward.parameters)
            if wanted[index] and carries_gradient(parameter)
        ]
        sources = [forward.parameters[index] for index in self.wanted]
        steps = steps_of(forward.nodes)
        reached = reached_from(sources, steps)
        self.given = [
            index
            for index, output in enumerate(forward.outputs)
            if given[index] and id(output) in reached and carries_gradient(output)
        ]
        backward = BackwardGraph(forward, range(len(forward.parameters)), ())
        self.part_counts: list[int] = []
        """For each wanted input, how many outputs make its gradient: 0, 1, or more if sparse."""
        with building(backward):
            targets = [forward.outputs[index] for index in self.given]
            seeds = [(target, backward.add_upstream(target)) for target in targets]
            for gradient in backpropagate(steps, seeds, sources):
                parts = _parts(gradient)
                self.part_counts.append(len(parts))
                backward.outputs += map(backward.capture, parts)
        self.needs: list[Need] = list(backward.needs)
        self.outer = backward.external_captures
        backward.seal(backward.needs, self.outer)
        self.backward_call = call_attrs(backward)

    @cached_property
    def forward_call(self) -> tuple[OpDef, Attrs]:
        return call_attrs(self.forward)

    def gradients(self, inputs: Any, outputs: Any, upstreams: Sequence[Gradient]) -> list[Any]:
        """Calls the backward function, given the inputs and outputs of the forward one."""
        gradients: list[Any] = [None] * len(inputs)
        if not any(self.part_counts):
            return gradients
        arguments = [
            zeros_like(outputs[index]) if upstreams[index] is None else dense(upstreams[index])
            for index in self.given
        ]
        arguments += [(outputs if kind == "output" else inputs)[i] for kind, i in self.needs]
        op, attrs = self.backward_call
        results = iter(apply(op, arguments + self.outer, attrs))
        for index, count in zip(self.wanted, self.part_counts, strict=True):
            if count == 1:
                gradients[index] = next(results)
            elif count:
                gradients[index] = IndexedSlices(*[next(results) for _ in range(count)])
        return gradients


def _parts(gradient: Gradient) -> list[Any]:
    if type(gradient) is IndexedSlices:
        return list(gradient._type_spec._to_components(gradient))
    return [] if gradient is None else [gradient]


def _cached(function: FuncGraph, make: Callable[..., Any], *key: Any) -> Any:
    cache = function.derivatives
    found = cache.get(key)
    if found is None:
        found = cache[key] = make(function, *key)
    return found


def _handles(inputs: Sequence[Tensor]) -> Handles:
    return tuple(tensor.handle_data for tensor in inputs)


def call_gradient(application: Any, upstreams: Sequence[Any]) -> list[Any]:
    """The gradient of a call in a graph, which is made to return its intermediates."""
    node = application.outputs[0].op
    given = tuple(upstream is not None for upstream in upstreams)
    pair = _cached(node.attrs["f"], Pair, tuple(application.wanted), given, _handles(node.inputs))
    outputs = pair.forward.outputs
    changes = {"f": pair.forward, "Tout": [tensor.dtype for tensor in outputs]}
    extend_node(node, changes, types_of(outputs[len(node.outputs) :]))
    return pair.gradients(application.inputs, node.outputs, upstreams)


def gradient_through(
    function: FuncGraph, node: Application, upstreams: Sequence[Gradient]
) -> list[Gradient]:
    """The gradients of a node's inputs, by calling again a function that computes its outputs."""
    inputs = [*node.inputs, *function.external_captures]
    wanted = tuple(i < len(node.inputs) and node.needs_gradient(i) for i in range(len(inputs)))
    given = tuple(upstream is not None for upstream in upstreams)
    pair = _cached(function, Pair, wanted, given, _handles(inputs))
    op, attrs = pair.forward_call
    return pair.gradients(inputs, apply(op, inputs, attrs), upstreams)[: len(node.inputs)]


@dataclass
class Level:
    """One order of differentiation of a function that runs before its upstreams are known."""

    pair: Pair
    output_count: int
    """How many outputs the function had before this order's intermediates were added."""
    failures: dict[int, str]
    """The outputs that cannot be differentiated, and why."""


def _make_level(function: FuncGraph, wanted: Mask, handles: Handles) -> Level:
    indices = range(len(function.outputs))
    failures: dict[int, str] = {}
    try:
        return Level(Pair(function, wanted, (True,) * len(indices), handles), len(indices), {})
    except LookupError:
        # That is an error only if such an output is really differentiated, so find out which.
        for index in indices:
            try:
                Pair(function, wanted, tuple(other == index for other in indices), handles)
            except LookupError as error:
                if type(error) is not LookupError:
                    raise
                failures[index] = str(error)
    given = tuple(index not in failures for index in indices)
    return Level(Pair(function, wanted, given, handles), len(indices), failures)


class _EagerCall:
    """The forward functions for each order that the present tapes could ask for."""

    def __init__(self, function: FuncGraph, wanted: Mask, handles: Handles, depth: int, more: bool):
        self.stateful = is_stateful(function)
        self.key = wanted, handles
        self.levels: list[Level] = []
        # A persistent tape can differentiate its own gradient. Without state, running again
        # then gives the same values, so only a function with state prepares for that.
        for _ in range(depth + (more and self.stateful)):
            self.levels.append(_cached(function, _make_level, *self.key))
            function = self.levels[-1].pair.forward
        self.op, attrs = self.levels[-1].pair.forward_call
        self.attrs = with_rule(self.op, function.inputs, attrs, self.gradients)

    def gradients(self, node: Application, upstreams: list[Gradient]) -> list[Any]:
        given = [index for index, upstream in enumerate(upstreams) if upstream is not None]
        level = next((each for each in self.levels if given[-1] < each.output_count), None)
        outputs = node.outputs
        if level is None:
            level, outputs = self._run_again(node.inputs)
        for index in given:
            if index in level.failures:
                raise LookupError(level.failures[index])
        return level.pair.gradients(node.inputs, outputs, upstreams)

    def _run_again(self, inputs: Sequence[Tensor]) -> tuple[Level, list[Any]]:
        function = self.levels[-1].pair.forward
        if self.stateful:
            raise RuntimeError(
                f"The call of {function.name} uses state, and was recorded for derivatives up to "
                f"order {len(self.levels)} only. Nest one more GradientTape around it."
            )
        level = _cached(function, _make_level, *self.key)
        op, attrs = level.pair.forward_call
        return level, apply(op, inputs, attrs)


def run_recorded(op: OpDef, inputs: Sequence[Tensor], attrs: Attrs) -> list[Any]:
    """Runs a call, a branch or a loop eagerly, keeping what its gradients will need."""
    tapes = [r for r in context.recorders if isinstance(r, Recording) and r.follows(inputs)]
    count = len(attrs.output_dtypes)
    if tapes and count and attrs.custom_gradient is None:
        wanted = tuple(any(id(tensor) in tape.tracked for tape in tapes) for tensor in inputs)
        function = attrs["f"] if op.name in CALLS else _as_function(op, inputs, attrs)
        persistent = any(tape.persistent for tape in tapes)
        call = _cached(function, _EagerCall, wanted, _handles(inputs), len(tapes), persistent)
        op, attrs = call.op, call.attrs
    outputs = (upward.placement.run_placed if context.placed else run_eagerly)(op, inputs, attrs)
    for recorder in context.recorders:
        recorder.record(op, inputs, attrs, outputs)
    return outputs[:count]


def _as_function(op: OpDef, inputs: Sequence[Tensor], attrs: Attrs) -> FuncGraph:
    graph = FuncGraph(op.name)
    graph.parameters = [graph.placeholder(t.dtype, t.shape, handle=t.handle_data) for t in inputs]
    with building(graph):
        graph.outputs = apply(op, graph.parameters, attrs)
    return graph
