"""Builds a namespace of TensorFlow 1 from its successor in `tf` and from what differs."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import TypeVar

from thinflow.api._namespaces import load_namespace, namespaces_in

_Value = TypeVar("_Value")


def inherit(
    module: str,
    successor: str,
    homes: Mapping[str, str] | None = None,
    renamed: Mapping[str, str] | None = None,
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The `__getattr__` and the `__dir__` of a module, which load each name at its first use.

    `homes` gives, for each module, the names that come from it, separated by spaces. `renamed`
    gives the path under `tf` of what an old name now is. Any other name is that of `successor`.
    """
    home_of = {name: home for home, names in (homes or {}).items() for name in names.split()}
    paths = dict(renamed or {})

    def get(name: str) -> object:
        members = vars(sys.modules[module])
        if name == "__all__":
            return [n for n in names() if n[0] != "_" and n not in _NEED_KERAS and _has(module, n)]
        if name in home_of:
            found = getattr(importlib.import_module(home_of[name], module), name)
        elif name in paths:
            found = functools.reduce(getattr, paths[name].split("."), sys.modules["thinflow.api"])
        elif name in namespaces_in(module) or (name[0] == "_" and name not in _SHARED_DUNDERS):
            return load_namespace(module, name)
        else:
            try:
                found = getattr(importlib.import_module(successor), name)
            except AttributeError:
                return load_namespace(module, name)
        return members.setdefault(name, found)

    def names() -> list[str]:
        own, inherited = vars(sys.modules[module]), dir(importlib.import_module(successor))
        return sorted({*home_of, *paths, *own, *namespaces_in(module), *inherited})

    return get, names


_SHARED_DUNDERS = ("__version__", "__internal__", "__git_version__", "__operators__")
# `import *` leaves these out, since they load a package that may not be installed.
_NEED_KERAS = ("keras", "optimizers", "lite")


def _has(module: str, name: str) -> bool:
    return hasattr(sys.modules[module], name)


def either(**spellings: _Value) -> _Value:
    """The value of a parameter that has several names, of which at most one may be given."""
    given = [name for name, value in spellings.items() if value is not None]
    if len(given) > 1:
        raise ValueError(f"Cannot specify both {given[0]!r} and {given[1]!r}.")
    return spellings[given[0] if given else next(iter(spellings))]
