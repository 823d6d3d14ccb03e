"""The public namespace, `tf`. Its own names come from the areas; namespaces load at first use."""

import importlib
import pkgutil
from typing import Any

import thinflow.ops  # noqa: F401

__version__ = "2.22.0"

# Each module `_<area>` lists its public names in `__all__`.
_AREAS: tuple[str, ...] = (
    "core",
    "arrays",
    "autodiff",
)

__all__: list[str] = []
for _area in _AREAS:
    _module = importlib.import_module(f"{__name__}._{_area}")
    __all__ += _module.__all__
    globals().update({_name: getattr(_module, _name) for _name in _module.__all__})


def _namespaces() -> list[str]:
    found = (module.name for module in pkgutil.iter_modules(__path__))
    return [name for name in found if not name.startswith("_") or name.endswith("__")]


def __getattr__(name: str) -> Any:
    if name in _namespaces():
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module 'tensorflow' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_namespaces(), "__version__"]
