"""Scopes that label the ops made inside them: names, devices and control dependencies."""

from __future__ import annotations

import builtins
import contextlib
import re
import threading
from collections.abc import Iterator
from typing import Any

from thinflow.core import nest
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.slots import slots
from thinflow.core.tensor import Tensor
from thinflow.core.variable import is_variable
from thinflow.runtime.devices.names import DeviceSpec, merged

_SCOPE_NAME = re.compile(r"[A-Za-z0-9_.\\/>-]*")


class name_scope:
    """Prefixes the names of the ops and variables that are made inside it."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise ValueError("name for name_scope must be a string.")
        self._name = name
        self._outer: dict[int, list[str]] = {}

    @property
    def name(self) -> str:
        return self._name

    def __enter__(self) -> str:
        scope = self._name
        if context.graph is not None and not _SCOPE_NAME.fullmatch(scope):
            raise ValueError(f"{scope!r} is not a valid scope name.")
        # A name that ends in a slash is a whole scope, which is entered again.
        if scope and not scope.endswith("/"):
            graph = context.graph
            scope = f"{context.name_scope + scope if graph is None else graph.unique_name(scope)}/"
        self._outer.setdefault(threading.get_ident(), []).append(context.name_scope)
        context.name_scope = scope
        return scope

    def __exit__(self, *exception: Any) -> None:
        stack = self._outer[threading.get_ident()]
        context.name_scope = stack.pop()
        if not stack:
            del self._outer[threading.get_ident()]


def inside_function() -> bool:
    """Whether a function is being traced."""
    return context.graph is not None and context.graph.building_function


def get_current_name_scope() -> str:
    """The scopes that are open, joined by slashes."""
    return context.name_scope.rstrip("/")


@contextlib.contextmanager
def _setting(name: str, value: Any) -> Iterator[None]:
    before = getattr(context, name)
    setattr(context, name, value)
    try:
        yield
    finally:
        setattr(context, name, before)


class device:
    """Names the device for the ops that are made inside it. `None` leaves it open again."""

    def __init__(self, device_name: Any) -> None:
        name = getattr(device_name, "name", device_name)
        if not isinstance(name, str | DeviceSpec | None):
            raise ValueError(f"Expecting a string device name. Got {name!r}.")
        self._spec = DeviceSpec.from_string(name) if isinstance(name, str) else name
        self._outer: list[str] = []

    def __enter__(self) -> None:
        outer = context.device
        name = merged(outer, self._spec.to_string()) if self._spec else ""
        if name and inside_function():
            slots.require_traceable(name)
        context.move_to(name)
        self._outer.append(outer)

    def __exit__(self, *exception: Any) -> None:
        context.move_to(self._outer.pop())


def _nodes_of(values: Any) -> Iterator[Operation]:
    """The nodes that make some values. What has been computed already has none."""
    for value in nest.flatten(list(values), expand_composites=True):
        if not (isinstance(value, Operation | Tensor | None) or is_variable(value)):
            raise TypeError(f"A control input must be an Operation or a Tensor, not {value!r}.")
        node = value if isinstance(value, Operation) else getattr(value, "op", None)
        if node is not None:
            yield node


def control_dependencies(control_inputs: Any) -> contextlib.AbstractContextManager[None]:
    """Makes the ops inside it wait for some others. `None` lifts the outer scopes' dependencies."""
    if context.graph is None:
        for value in control_inputs or ():
            if callable(value):
                value()
        return contextlib.nullcontext()
    if control_inputs is None:
        return _setting("control_inputs", ())
    nodes = dict.fromkeys([*context.control_inputs, *_nodes_of(control_inputs)])
    return _setting("control_inputs", builtins.tuple(nodes))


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
