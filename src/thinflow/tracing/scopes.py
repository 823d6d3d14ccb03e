"""Control dependencies, and the nodes that only wait for others."""

from __future__ import annotations

import contextlib
from typing import Any

from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.scopes import name_scope
from thinflow.core.tensor import Tensor


def control_dependencies(control_inputs: Any) -> contextlib.AbstractContextManager[None]:
    """Makes the ops inside it wait for some others. `None` lifts the outer scopes' dependencies."""
    if context.graph is None:
        for value in control_inputs or ():
            if callable(value):
                value()
        return contextlib.nullcontext()
    return context.graph.control_dependencies(control_inputs)


def no_op(name: str | None = None) -> Any:
    """A node that does nothing, or `None` when eager."""
    return raw.NoOp(name=name)


def group(*inputs: Any, **kwargs: Any) -> Any:
    """A node that is done when all of `inputs` are, or `None` when eager."""
    name = kwargs.pop("name", None)
    if kwargs:
        raise ValueError(f"Unknown keyword arguments: {', '.join(kwargs)}")
    if context.graph is None:
        return None
    with control_dependencies(inputs):
        return no_op(name or "group_deps")


def tuple(tensors: Any, control_inputs: Any = None, name: str | None = None) -> Any:
    """The tensors, each of which waits for all of them and for `control_inputs`."""
    if context.graph is None:
        return tensors
    values = [t if isinstance(t, Operation | None) else convert_to_tensor(t) for t in tensors]
    with name_scope(name or "tuple"), control_dependencies([group(values, control_inputs)]):
        return [
            raw.Identity(value) if isinstance(value, Tensor) else value and no_op()
            for value in values
        ]
