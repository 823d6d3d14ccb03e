"""The scopes that label new nodes, as TensorFlow 1 has them: names, devices and containers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import get_default_graph
from thinflow.core.context import context
from thinflow.core.graph import Operation


def graph_of(values: Sequence[object] | None) -> contextlib.AbstractContextManager[object]:
    """A scope that builds in the graph of some tensors, unless that is a function's."""
    if context.graph is not None and not context.graph.building_function:
        for value in values or ():
            graph = getattr(value, "graph", None)
            if isinstance(graph, tf.Graph) and not graph.building_function:
                return graph.as_default()
    return contextlib.nullcontext()


class name_scope:
    """Prefixes the names of new ops with `name`, or else `default_name`, in `values`' graph."""

    def __init__(
        self,
        name: str | None,
        default_name: str | None = None,
        values: Sequence[object] | None = None,
    ) -> None:
        if not isinstance(default_name, str | None):
            raise TypeError(f"default_name must be a string, not {default_name!r}.")
        self.name = default_name if name is None else name
        self._values = values
        self._exits: list[contextlib.ExitStack] = []

    def __enter__(self) -> str:
        if self.name is None and self._values is not None and context.graph is not None:
            raise ValueError("At least one of name and default_name must be provided.")
        with contextlib.ExitStack() as stack:
            stack.enter_context(graph_of(self._values))
            scope = stack.enter_context(tf.name_scope(self.name or ""))
            self._exits.append(stack.pop_all())
        return scope

    def __exit__(self, *exception: object) -> None:
        self._exits.pop().close()


def op_scope(values: Sequence[object], name: str, default_name: str | None = None) -> name_scope:
    """`name_scope`, with `values` first."""
    return name_scope(name, default_name, values)


def device(
    device_name_or_function: str | Callable[[Operation], str] | None,
) -> contextlib.AbstractContextManager[None]:
    """Names the device of new ops. A function is asked for that of each node."""
    if not callable(device_name_or_function):
        return tf.device(device_name_or_function)
    if context.graph is None:
        raise RuntimeError("tf.device does not support functions when executing eagerly.")
    return get_default_graph().device(device_name_or_function)


def container(container_name: str) -> contextlib.AbstractContextManager[None]:
    """Puts new variables and queues in a container, apart from others of the same name."""
    if context.graph is None:
        return contextlib.nullcontext()
    return get_default_graph().container(container_name)
