"""Makes `import tensorflow` mean thinflow.

`tensorflow.X` is `thinflow.api.X`. The private modules that libraries import from TensorFlow are
the files under `private/`: `private/python/eager/context.py` is `tensorflow.python.eager.context`.
A module that is an attribute of its parent can be imported as a submodule too.
"""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_HERE = os.path.dirname(__file__)


def install() -> None:
    """Switches the name over for the rest of this process."""
    if _Importer in sys.meta_path:
        return
    if "tensorflow" in sys.modules:
        raise RuntimeError(
            "thinflow cannot stand in for TensorFlow, which this process has already imported. "
            "Call thinflow.install() before importing tensorflow or keras, or start the program "
            "with `thinflow run`."
        )
    sys.meta_path.insert(0, _Importer)
    # The workers that `multiprocessing` spawns inherit the path, but not the importer.
    sys.path.insert(1, os.path.join(_HERE, "path"))


class _Importer:
    """Finds and loads `tensorflow` and its submodules, as second names of our own modules."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "tensorflow":
            return None
        module = None if name == "tensorflow" else _submodule(name)
        return ModuleSpec(name, cls, loader_state=module, is_package=True)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(placeholder: ModuleType) -> None:
        assert placeholder.__spec__ is not None
        module = placeholder.__spec__.loader_state or importlib.import_module("thinflow.api")
        # Only a module with a path can have submodules, and in TensorFlow any namespace may.
        vars(module).setdefault("__path__", [])
        sys.modules[placeholder.__name__] = module


def _submodule(name: str) -> ModuleType:
    parts = name.split(".")[1:]
    private = os.path.join(_HERE, "private", *parts)
    if os.path.isdir(private) or os.path.isfile(f"{private}.py"):
        return importlib.import_module(".".join([__name__, "private", *parts]))
    parent = sys.modules[name.rpartition(".")[0]]
    try:
        found = getattr(parent, parts[-1])
    except AttributeError as error:
        reason = str(error)
        if parent.__name__.startswith(__name__):
            reason = "It is private to TensorFlow, and thinflow has few of the private modules."
    else:
        if isinstance(found, ModuleType):
            return found
        reason = f"It is not a module: use `from {name.rpartition('.')[0]} import {parts[-1]}`."
    raise ModuleNotFoundError(f"No module named {name!r}. {reason}", name=name)
