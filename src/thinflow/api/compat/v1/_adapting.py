"""Makes a namespace of TensorFlow 1 out of its successor and a table of what differs."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from thinflow.api._namespaces import load_namespace, namespaces_in

_ROOT = "thinflow.api"


def find(path: str) -> Any:
    """The member of `tf` with this dotted name. A name with a colon is in one of our modules."""
    module, colon, name = path.rpartition(":")
    home = importlib.import_module(f"thinflow.{module}" if colon else _ROOT)
    return functools.reduce(getattr, filter(None, name.split(".")), home)


def adapted(function: Callable[..., Any], parameters: str) -> Callable[..., Any]:
    """The function under its older parameters, each of which may be left out or be `None`.

    `old>new` has been renamed, `old>` is a hint that changes no result, and `name=value` has a
    default of its own, which is text.
    """
    defaults = dict(entry.split("=") for entry in parameters.split() if "=" in entry)
    entries = [entry.partition("=")[0].partition(">") for entry in parameters.split()]
    targets = {old: new if arrow else old for old, arrow, new in entries}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(n, kind, default=None) for n in targets])

    @functools.wraps(function)
    def older(*args: Any, **kwargs: Any) -> Any:
        given: dict[str, Any] = {}
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            if value is not None and targets[name]:
                if targets[name] in given:
                    raise ValueError(f"Cannot specify both {name!r} and its other name.")
                given[targets[name]] = value
        return function(**defaults | given)

    older.__signature__ = signature  # type: ignore[attr-defined]
    return older


def namespace(module: str, successor: str, table: Mapping[str, str]) -> tuple[Any, Any]:
    """The `__getattr__` and the `__dir__` of a module.

    `table` maps names to the path of a member, after which may come its older parameters. A path
    that ends in a dot or a colon is completed by the name. Any other name is the successor's.
    """
    entries = {name: entry for names, entry in table.items() for name in names.split()}

    def get(name: str) -> Any:
        if name in entries:
            path, _, parameters = entries[name].partition(" ")
            found = find(path + name if path[-1] in ".:" else path)
            found = adapted(found, parameters) if parameters else found
        elif name == "__all__":
            return [
                each for each in names() if each[0] != "_" and hasattr(sys.modules[module], each)
            ]
        elif (
            name in namespaces_in(module)
            or (name[0] == "_" and name != "__version__")
            or (found := getattr(find(successor), name, get)) is get
        ):
            return load_namespace(module, name)
        return vars(sys.modules[module]).setdefault(name, found)

    def names() -> list[str]:
        own = vars(sys.modules[module])
        return sorted({*entries, *own, *namespaces_in(module), *dir(find(successor))})

    return get, names
