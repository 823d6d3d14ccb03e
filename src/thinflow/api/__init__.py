"""The public namespace, `tf`. Its names come from the areas. Both load at first use."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

import thinflow.ops
import thinflow.runtime.devices.default  # noqa: F401
from thinflow.api import _namespaces
from thinflow.api.version import VERSION
from thinflow.core.discovery import likeliest_first

if TYPE_CHECKING:
    from thinflow.api._arrays import *  # noqa: F403
    from thinflow.api._assorted import *  # noqa: F403
    from thinflow.api._autodiff import *  # noqa: F403
    from thinflow.api._core import *  # noqa: F403
    from thinflow.api._data import *  # noqa: F403
    from thinflow.api._initializers import *  # noqa: F403
    from thinflow.api._logging import *  # noqa: F403
    from thinflow.api._math import *  # noqa: F403
    from thinflow.api._printing import *  # noqa: F403
    from thinflow.api._text import *  # noqa: F403
    from thinflow.api._tracing import *  # noqa: F403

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
    "assorted",
)


def __getattr__(name: str) -> Any:
    modules = [f"_{area}" for area in _AREAS]
    if name == "__all__":
        areas = [importlib.import_module(f"{__name__}.{module}") for module in modules]
        return [public for area in areas for public in area.__all__]
    if not name.startswith("_") and name not in _namespaces.namespaces_in(__name__):
        for area in likeliest_first(sys.modules[__name__], modules, name):
            if name in getattr(area, "__all__", ()):
                return globals().setdefault(name, getattr(area, name))
    return _namespaces.load_namespace(__name__, name)


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), *_namespaces.namespaces_in(__name__), "__version__"]
