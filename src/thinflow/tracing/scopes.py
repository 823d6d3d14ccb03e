"""Scopes that label the ops made inside them: names, devices and control dependencies."""

from __future__ import annotations

import builtins
import contextlib
import dataclasses
import re
import threading
from collections.abc import Iterator
from typing import Any

from thinflow.core import nest
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.variable import is_variable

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


@dataclasses.dataclass(frozen=True)
class DeviceSpec:
    """A device's name, any part of which may be left open."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    device_type: str | None = None
    device_index: int | None = None

    def __post_init__(self) -> None:
        if self.device_type in ("cpu", "gpu"):
            object.__setattr__(self, "device_type", self.device_type.upper())

    @classmethod
    def from_string(cls, spec: str) -> DeviceSpec:
        """Reads a name such as "/job:worker/task:1/device:GPU:0" or "CPU:0"."""
        fields: dict[str, Any] = {}
        for part in filter(None, spec.split("/")):
            key, *values = part.removeprefix("device:").split(":")
            number = int(values[0]) if values and values[0].isdigit() else None
            is_device = part.startswith("device:") or key.upper() in ("CPU", "GPU", "TPU")
            if is_device and "device_type" not in fields and values[1:] == []:
                fields.update(device_type=key, device_index=number)
            elif key in ("job", "replica", "task") and len(values) == 1:
                fields[key] = values[0] if key == "job" else number
            else:
                raise ValueError(f"Unknown attribute {key!r} in the device name {spec!r}.")
        return cls(**fields)

    def parse_from_string(self, spec: str) -> DeviceSpec:
        """`from_string`."""
        return self.from_string(spec)

    def to_string(self) -> str:
        """The name in its canonical form."""
        parts = [(key, getattr(self, key)) for key in ("job", "replica", "task")]
        if self.device_type is not None:
            index = "*" if self.device_index is None else self.device_index
            parts.append(("device", f"{self.device_type}:{index}"))
        return "".join(f"/{key}:{value}" for key, value in parts if value is not None)

    def replace(self, **kwargs: Any) -> DeviceSpec:
        """A copy with some parts changed."""
        return dataclasses.replace(self, **kwargs)

    def make_merged_spec(self, dev: DeviceSpec) -> DeviceSpec:
        """A copy in which the parts that `dev` gives take precedence."""
        return self.replace(**{key: part for key, part in vars(dev).items() if part is not None})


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
        self._outer.append(context.device)
        outer = DeviceSpec.from_string(context.device)
        context.device = outer.make_merged_spec(self._spec).to_string() if self._spec else ""

    def __exit__(self, *exception: Any) -> None:
        context.device = self._outer.pop()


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
