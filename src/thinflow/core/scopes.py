"""Scopes that label the ops made inside them with a name or a device."""

from __future__ import annotations

import re
import threading

from thinflow.core.context import context
from thinflow.core.device_names import DeviceSpec, merged
from thinflow.core.upward import upward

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

    def __exit__(self, *exception: object) -> None:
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


class device:
    """Names the device for the ops that are made inside it. `None` leaves it open again."""

    def __init__(self, device_name: object) -> None:
        name = getattr(device_name, "name", device_name)
        if not isinstance(name, str | DeviceSpec | None):
            raise ValueError(f"Expecting a string device name. Got {name!r}.")
        self._spec = DeviceSpec.from_string(name) if isinstance(name, str) else name
        self._outer: list[str] = []

    def __enter__(self) -> None:
        outer = context.device
        name = merged(outer, self._spec.to_string()) if self._spec else ""
        if name and inside_function():
            upward.placement.require_traceable(name)
        context.move_to(name)
        self._outer.append(outer)

    def __exit__(self, *exception: object) -> None:
        context.move_to(self._outer.pop())
