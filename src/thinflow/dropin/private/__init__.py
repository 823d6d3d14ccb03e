"""The private modules of TensorFlow that libraries import, made from tables.

A table gives each module its rows. A row maps names, separated by spaces, to where they are:

    "tf.math.add"         a public name
    "core.nest:flatten"   a member of one of thinflow's modules, or of one in `shims`
    "!TPUs"               a class that refuses to be used, since thinflow lacks this

A place that ends in a dot or a colon is completed by each name. A module whose entry is a string
is a second name for another. Nothing is imported until a name is asked for.
"""

from __future__ import annotations

import functools
import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType

from thinflow.dropin.private import internal, messages, python

MODULES: dict[str, dict[str, str] | str] = {**python.ROWS, **internal.ROWS, **messages.ROWS}


@functools.cache
def places_in(path: str) -> dict[str, str]:
    """Where each name of a module is. `path` is the module's name without "tensorflow."."""
    rows = MODULES.get(path, {})
    if isinstance(rows, str):
        return places_in(rows)
    return {
        name: place + name if place[-1] in ".:" else place
        for names, place in rows.items()
        for name in names.split()
    }


def _resolve(name: str, place: str) -> object:
    if place.startswith("!"):
        from thinflow.api._unsupported import unsupported

        return unsupported(name, place[1:])
    home, _, member = ("api", "", place[3:]) if place.startswith("tf.") else place.partition(":")
    package = __name__ if home.startswith("shims.") else "thinflow"
    found = importlib.import_module(f"{package}.{home}")
    return functools.reduce(getattr, member.split("."), found)


@functools.cache
def _submodules(path: str) -> frozenset[str]:
    below = (each.removeprefix(f"{path}.") for each in MODULES if each.startswith(f"{path}."))
    return frozenset(rest.partition(".")[0] for rest in below)


class _PrivateModule(ModuleType):
    """Finds each of its members when it is first asked for."""

    def __getattr__(self, name: str) -> object:
        path = self.__name__.removeprefix("tensorflow.")
        places = places_in(path)
        if name == "__all__":
            return [each for each in places if not each.startswith("_")]
        if name in places:
            return vars(self).setdefault(name, _resolve(name, places[name]))
        if name in _submodules(path):
            return module(f"{path}.{name}")
        # A generated module also has the values of its enums.
        for declared in places if path.endswith("_pb2") else ():
            member = getattr(self, declared)
            if not isinstance(member, type) and name in dict(member.items()):
                return member.Value(name)
        raise AttributeError(
            f"module {self.__name__!r} has no attribute {name!r}. It is private to TensorFlow, and "
            "thinflow has only the private names that common libraries use."
        )

    def __dir__(self) -> list[str]:
        path = self.__name__.removeprefix("tensorflow.")
        return sorted({*vars(self), *places_in(path), *_submodules(path)})


@functools.cache
def module(path: str) -> ModuleType:
    """The module `tensorflow.PATH`."""
    made = _PrivateModule(f"tensorflow.{path}")
    made.__spec__, made.__path__ = ModuleSpec(made.__name__, None, is_package=True), []
    return made
