"""How Keras applies AutoGraph to the methods of layers, losses and metrics."""

from __future__ import annotations

from typing import NamedTuple

from thinflow.core.context import context
from thinflow.dropin.private.shims.decorators import Target
from thinflow.tracing.autograph.conversion import converted


class ControlStatus(NamedTuple):
    enabled: bool | None
    """Whether the function being traced is converted, or `None` outside any."""


def control_status_ctx() -> ControlStatus:
    """Whether AutoGraph is on here."""
    return ControlStatus(getattr(context.graph, "autograph", None))


def tf_convert(
    f: Target, ctx: ControlStatus, convert_by_default: bool = True, user_requested: bool = False
) -> Target:
    """`f`, which is converted when it is called in a graph, unless AutoGraph is off in `ctx`."""
    if not (convert_by_default if ctx.enabled is None else ctx.enabled):
        return f

    def call(*args: object, **kwargs: object) -> object:
        graph = context.graph
        if graph is None:
            return f(*args, **kwargs)
        before, graph.autograph = getattr(graph, "autograph", None), True
        try:
            return converted(f, user_requested)(*args, **kwargs)
        finally:
            graph.autograph = before

    call.__wrapped__ = f  # type: ignore[attr-defined]
    return call
