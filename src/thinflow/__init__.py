"""thinflow: TensorFlow 2's API on its own compiler. Use it as `import thinflow as tf`.

Importing it loads nothing. The names of `thinflow.api` arrive when one is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from thinflow.api import *  # noqa: F403


def install() -> None:
    """Makes `import tensorflow` mean thinflow for the rest of this process."""
    importlib.import_module("thinflow.dropin").install()


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name not in _PUBLIC_DUNDERS:
        raise AttributeError(f"module 'thinflow' has no attribute {name!r}")
    # `from thinflow import core` asks for the attribute before it tries the submodule.
    if name in _LAYERS:
        return importlib.import_module(f"thinflow.{name}")
    value = globals()[name] = getattr(importlib.import_module("thinflow.api"), name)
    return value


def __dir__() -> list[str]:
    return sorted({"install", *dir(importlib.import_module("thinflow.api"))})


_PUBLIC_DUNDERS = ("__all__", "__internal__", "__operators__", "__version__")
_LAYERS = (
    "api",
    "autodiff",
    "cli",
    "compiler",
    "composite",
    "core",
    "datasets",
    "distribution",
    "dropin",
    "formats",
    "mobile",
    "ops",
    "persistence",
    "runtime",
    "tracing",
)
