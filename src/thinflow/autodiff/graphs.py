"""`tf.gradients` and `tf.hessians`, which differentiate a graph with no tape."""

from __future__ import annotations

import contextlib
from typing import Any

from thinflow.autodiff import structures
from thinflow.autodiff.backward import Step, backpropagate, steps_of, with_rule
from thinflow.autodiff.jacobians import jacobians
from thinflow.autodiff.values import (
    DIFFERENTIABLE,
    UnconnectedGradients,
    dense,
    is_variable,
    ones_like,
    wants_zeros,
    zeros_like,
)
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import OPS, Application, FuncGraph
from thinflow.core.types import Gradient
from thinflow.core.upward import upward

_DATAFLOW = ("Switch", "RefSwitch", "TensorArray")


class AggregationMethod:
    """Hints on how to add gradients. They change no value, and the compiler plans the memory."""

    ADD_N = 0
    DEFAULT = ADD_N
    EXPERIMENTAL_TREE = 1
    EXPERIMENTAL_ACCUMULATE_N = 2


def _visible_steps() -> list[Step]:
    """The present graph and those around it, with each capture as a step that changes nothing."""
    steps: list[Step] = []
    graph, identity = context.graph, OPS["Identity"]
    while graph is not None:
        captures: list[Step] = [
            (identity, [outer], with_rule(identity, [outer], {}, _handed_on), [inner])
            for outer, inner in (graph.captures if isinstance(graph, FuncGraph) else ())
        ]
        if any(node.type.startswith(_DATAFLOW) for node in graph.nodes):
            steps[:0] = captures + upward.serializer.dataflow_steps(graph)
        else:
            steps[:0] = captures + steps_of(graph.nodes)
        graph = graph.parent
    return steps


def _handed_on(node: Application, upstreams: list[Gradient]) -> list[Any]:
    return upstreams


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _check(name: str, aggregation_method: object) -> None:
    if context.graph is None:
        raise RuntimeError(
            f"tf.{name} is not supported when eager execution is enabled. Use tf.GradientTape."
        )
    if aggregation_method not in (None, 0, 1, 2):
        raise ValueError(f"Invalid aggregation_method specified: {aggregation_method!r}.")


@contextlib.contextmanager
def _scope(name: str | None) -> Any:
    before = context.name_scope
    context.name_scope = context.graph.unique_name(name or "gradients") + "/"
    try:
        yield
    finally:
        context.name_scope = before


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    gate_gradients: bool = False,
    aggregation_method: object = None,
    stop_gradients: Any = None,
    unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
) -> list[Any]:
    """The gradient of the sum of `ys` for each of `xs`, inside a graph.

    Nodes take effect in the order of the graph, so gradients are always gated.
    """
    _check("gradients", aggregation_method)
    zeros = wants_zeros(unconnected_gradients)
    ys, xs = _as_list(ys), _as_list(xs)
    upstreams = [None] * len(ys) if grad_ys is None else _as_list(grad_ys)
    if len(upstreams) != len(ys):
        raise ValueError(f"Length mismatch: passed {len(upstreams)} grad_ys for {len(ys)} ys.")
    stops = [] if stop_gradients is None else _as_list(stop_gradients)
    with _scope(name):
        seeds = []
        for y, upstream in zip(ys, upstreams, strict=True):
            target = convert_to_tensor(y) if is_variable(y) else structures.source_tensor(y)
            if upstream is not None:
                seeds.append((target, structures.upstream_tensor(upstream, target)))
            elif target.dtype.is_complex:
                raise TypeError(f"Gradients of complex tensors ({y}) must set grad_ys.")
            elif target.dtype in DIFFERENTIABLE:
                seeds.append((target, ones_like(target)))
        sources = [structures.source_tensor(x) for x in xs]
        stop_ids = {id(structures.source_tensor(stop)) for stop in stops}
        found = backpropagate(_visible_steps(), seeds, sources, stop_ids)
        return [
            structures.shaped_like(x, zeros_like(source) if each is None and zeros else each)
            for x, source, each in zip(xs, sources, found, strict=True)
        ]


def hessians(
    ys: Any,
    xs: Any,
    gate_gradients: bool = False,
    aggregation_method: object = None,
    name: str = "hessians",
) -> list[Any]:
    """For each of `xs`, the second derivatives of the sum of `ys`, inside a graph."""
    _check("hessians", aggregation_method)
    results = []
    with _scope(name):
        for x, gradient in zip(_as_list(xs), gradients(ys, xs), strict=True):
            if gradient is None:
                raise ValueError(f"ys do not depend on {x}, so it has no Hessian.")
            target, sources = dense(gradient), [structures.source_tensor(x)]
            results += jacobians(_visible_steps(), target, sources, zeros=True)
    return results
