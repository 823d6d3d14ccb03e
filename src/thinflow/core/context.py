"""What is active on this thread: the graph being built, the tapes, and the scopes."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, Protocol


class Recorder(Protocol):
    """Sees every op after it is applied, as tapes and forward accumulators do."""

    def record(self, op: Any, inputs: Any, attrs: Any, outputs: Any) -> None:
        """`inputs` are the tensors as the caller gave them, before any graph captured them."""


class Context(threading.local):
    """Change `graph` and `recorders` only through `set`, which keeps `plain` true to them."""

    graph: Any = None
    """The graph that ops are added to, or `None` when they run eagerly."""
    recorders: tuple[Recorder, ...] = ()
    plain: bool = True
    """No graph and no recorder: the one thing that `apply` checks on its fast path."""
    name_scope: str = ""
    """Empty, or ends in a slash."""
    device: str = ""
    control_inputs: tuple[Any, ...] = ()
    observer: Recorder | None = None
    """A debugging recorder that no scope pauses."""

    def set(self, graph: Any, recorders: tuple[Recorder, ...]) -> None:
        if self.observer is not None and self.observer not in recorders:
            recorders = (*recorders, self.observer)
        self.graph, self.recorders = graph, recorders
        self.plain = graph is None and not recorders


context = Context()


def executing_eagerly() -> bool:
    """Whether ops run at once on this thread, rather than being added to a graph."""
    return context.graph is None


@contextlib.contextmanager
def building(graph: Any, name_scope: str = "") -> Iterator[Any]:
    """Sends ops to `graph`, or runs them if it is `None`, unseen by the present recorders."""
    before = context.graph, context.recorders
    scopes = context.name_scope, context.control_inputs
    context.set(graph, ())
    context.name_scope, context.control_inputs = name_scope, ()
    try:
        yield graph
    finally:
        context.set(*before)
        context.name_scope, context.control_inputs = scopes


@contextlib.contextmanager
def recording_with(recorders: tuple[Recorder, ...]) -> Iterator[None]:
    """Replaces the recorders for a while; `()` pauses them all."""
    before = context.recorders
    context.set(context.graph, recorders)
    try:
        yield
    finally:
        context.set(context.graph, before)


def init_scope() -> contextlib.AbstractContextManager[Any]:
    """Leaves every function being traced, so that ops run once, now, and unrecorded."""
    graph = context.graph
    while graph is not None and graph.building_function:
        graph = graph.outer_graph
    return building(graph, context.name_scope)
