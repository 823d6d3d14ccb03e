"""What is active on this thread: the graph being built, the tapes, and the scopes."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from thinflow.core.upward import upward

if TYPE_CHECKING:
    from thinflow.core.graph import Graph
    from thinflow.core.opdef import Attrs, OpDef
    from thinflow.core.tensor import Tensor


class Recorder(Protocol):
    """Sees every op after it is applied, as tapes and forward accumulators do."""

    def record(
        self, op: OpDef, inputs: Sequence[Tensor], attrs: Attrs, outputs: Sequence[Tensor]
    ) -> None:
        """`inputs` are the tensors as the caller gave them, before any graph captured them."""


class Context(threading.local):
    """Change `graph` and `recorders` only through `set`, which keeps `plain` true to them."""

    graph: Any = None
    """The graph that ops are added to, or `None` when they run eagerly."""
    recorders: tuple[Recorder, ...] = ()
    plain: bool = True
    """No graph, no recorder and not `placed`: all that `apply` checks on its fast path."""
    name_scope: str = ""
    """Empty, or ends in a slash."""
    device: str = ""
    """The name that the `tf.device` scopes add up to. Change it through `move_to`."""
    executor: Any = None
    """What eager ops are handed to, unless they run at once."""
    replica: Any = None
    """Stands for the replica that this code runs on, where variables depend on that."""
    placed: bool = False
    """Whether one of those three, or the default device, has a say in how an eager op runs."""
    default_elsewhere = False
    outside: tuple[str, Any, bool] = ("", None, False)
    """While a graph is built: `device`, `executor` and `placed` of the eager code around it."""
    suspended: Any = None
    """Inside `init_scope`, the function graph that it left."""
    cancellation: tuple[Any, ...] = ()
    """The managers that may cancel what runs."""
    control_inputs: tuple[Any, ...] = ()
    observer: Recorder | None = None
    """A debugging recorder that no scope pauses."""

    def set(self, graph: Graph | None, recorders: tuple[Recorder, ...]) -> None:
        if self.observer is not None and self.observer not in recorders:
            recorders = (*recorders, self.observer)
        self.graph, self.recorders = graph, recorders
        self.plain = graph is None and not recorders and not self.placed

    def move_to(self, device: str) -> None:
        """Sets the device scope. Also call it after changing `executor` or `replica`."""
        if self.graph is None:
            elsewhere = (
                not upward.placement.means_host(device) if device else self.default_elsewhere
            )
            self.placed = elsewhere or self.executor is not None or self.replica is not None
            self.plain = not self.recorders and not self.placed
        self.device = device


context = Context()
per_thread: list[threading.local] = [context]
"""The scopes that a thread takes over when it does part of another's work."""


def runs_here() -> bool:
    """Whether an op runs at once and on the CPU, whatever records it."""
    return context.graph is None and not context.placed


def executing_eagerly() -> bool:
    """Whether ops run at once on this thread, rather than being added to a graph."""
    return context.graph is None


@contextlib.contextmanager
def building(graph: Graph | None, name_scope: str = "") -> Iterator[Any]:
    """Sends ops to `graph`, or runs them if it is `None`, unseen by the present recorders.

    Ops that it runs do so at once and on the CPU, unless they open a device scope of their own.
    """
    before = context.graph, context.recorders
    scopes = context.name_scope, context.control_inputs
    placing, outside = (context.device, context.executor, context.placed), context.outside
    if before[0] is None:
        context.outside = placing
    if before[0] is None or graph is None:
        context.device, context.executor, context.placed = "", None, False
    context.set(graph, ())
    context.name_scope, context.control_inputs = name_scope, ()
    try:
        yield graph
    finally:
        (context.device, context.executor, context.placed), context.outside = placing, outside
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


@contextlib.contextmanager
def init_scope() -> Iterator[Any]:
    """Leaves every function being traced, so that ops run once, now, and unrecorded."""
    graph = context.graph
    while graph is not None and graph.building_function:
        graph = graph.parent
    device, executor, placed = context.device, context.executor, context.placed
    if context.graph is not None:
        outer_device, executor, placed = context.outside
        device, placed = device or outer_device, placed or bool(device)
    suspended = context.suspended
    context.suspended = suspended if graph is context.graph else context.graph
    try:
        with building(graph, context.name_scope):
            if graph is None and placed:
                context.executor = executor
                context.move_to(device)
            yield graph
    finally:
        context.suspended = suspended
