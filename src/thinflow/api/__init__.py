"""The public namespace, `tf`. Its own names come from the areas; namespaces load at first use."""

import importlib
from typing import Any

import thinflow.ops  # noqa: F401
from thinflow.api import _namespaces
from thinflow.api.version import VERSION

__version__ = VERSION

# Each module `_<area>` lists its public names in `__all__`.
_AREAS: tuple[str, ...] = (
    "core",
    "logging",
    "arrays",
    "initializers",
    "math",
    "text",
    "autodiff",
    "tracing",
    "data",
    "printing",
)

__all__: list[str] = []
for _area in _AREAS:
    _module = importlib.import_module(f"{__name__}._{_area}")
    __all__ += _module.__all__
    globals().update({_name: getattr(_module, _name) for _name in _module.__all__})


def __getattr__(name: str) -> Any:
    return _namespaces.load_namespace(__name__, name)


def __dir__() -> list[str]:
    return [*__all__, *_namespaces.namespaces_in(__name__), "__version__"]
