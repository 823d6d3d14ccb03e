"""Loads namespaces at first use, and explains a name that is in none of them."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import importlib
import pkgutil
import sys
from types import ModuleType

_ROOT = "thinflow.api"

# Where TensorFlow 2 moved the names that programs most often look for elsewhere.
_LIKELY_HOMES = ("", "math", "random", "linalg", "nn", "io", "strings", "debugging", "compat.v1")


@functools.cache
def namespaces_in(package: str) -> list[str]:
    """The public submodules of a package, loaded or not."""
    found = pkgutil.iter_modules(vars(sys.modules[package]).get("__path__", []))
    return [each.name for each in found if each.name[0] != "_" or each.name.endswith("__")]


def load_namespace(package: str, name: str) -> ModuleType:
    """The `__getattr__` of every namespace that has none of its own."""
    if name not in namespaces_in(package):
        raise AttributeError(_Missing(package, name))
    module = importlib.import_module(f"{package}.{name}")
    for loaded in [each for each in list(sys.modules) if each.startswith(f"{_ROOT}.")]:
        members = vars(sys.modules[loaded])
        if members["__name__"] == loaded:
            members.setdefault("__getattr__", functools.partial(load_namespace, loaded))
    return module


@dataclasses.dataclass(frozen=True, repr=False)
class _Missing:
    """A message that is worked out when it is shown, so that `hasattr` stays cheap."""

    package: str
    name: str

    def __str__(self) -> str:
        path = self.package.removeprefix(_ROOT)
        message = f"module 'tensorflow{path}' has no attribute {self.name!r}"
        nearest = None if self.name.startswith("_") else self._moved() or self._similar(path)
        return f"{message}. The nearest in thinflow is {nearest}." if nearest else message

    def __repr__(self) -> str:
        return repr(str(self))

    def _moved(self) -> str | None:
        for home in _LIKELY_HOMES:
            parts = home.split(".") if home else []
            module = functools.reduce(lambda m, p: getattr(m, p, None), parts, sys.modules[_ROOT])  # type: ignore[arg-type, return-value]
            if self.name in getattr(module, "__all__", ()):
                return ".".join(["tf", *parts, self.name])
        return None

    def _similar(self, path: str) -> str | None:
        members = vars(sys.modules[self.package])
        names = [
            *getattr(sys.modules[self.package], "__all__", members),
            *namespaces_in(self.package),
        ]
        by_lower_case = {name.lower(): name for name in names if name[0] != "_"}
        close = difflib.get_close_matches(self.name.lower(), by_lower_case, n=1)
        return f"tf{path}.{by_lower_case[close[0]]}" if close else None
