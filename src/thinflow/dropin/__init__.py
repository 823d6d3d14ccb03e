"""Makes `import tensorflow` mean thinflow.

`tensorflow.X` is `thinflow.api.X`. The private modules that libraries import from TensorFlow are
made from the table in `private`. A module that is an attribute of its parent can be imported as a
submodule too.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

STAND_IN = os.path.join(os.path.dirname(os.path.abspath(__file__)), "path")
"""A folder with the module `tensorflow` and the metadata of its distributions."""

_PRIVATE_ROOTS = ("compiler", "core", "dtensor", "python", "tools")
_NATIVE_LIBRARIES = (
    "struct2tensor",
    "tensorflow_compression",
    "tensorflow_decision_forests",
    "tensorflow_quantum",
    "tensorflow_text",
)


def install() -> None:
    """Switches the name over for the rest of this process, and for the processes that it starts."""
    if _Importer in sys.meta_path:
        return
    if "tensorflow" in sys.modules:
        raise RuntimeError(
            "thinflow cannot stand in for TensorFlow, which this process has already imported. "
            "Call thinflow.install() before importing tensorflow or keras, or start the program "
            "with `thinflow run`."
        )
    # In a linked environment, such a library can be the first to import TensorFlow.
    for name in sys.modules.keys() & _NATIVE_LIBRARIES:
        raise _cannot_load(name)
    sys.meta_path.insert(0, _Importer)
    if STAND_IN not in sys.path:
        sys.path.insert(1, STAND_IN)
    inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    if STAND_IN not in inherited:
        os.environ["PYTHONPATH"] = os.pathsep.join([STAND_IN, *inherited])


def _cannot_load(name: str) -> ImportError:
    return ImportError(
        f"{name} cannot load on thinflow: its ops are C++ that is linked against TensorFlow's own "
        "library.",
        name=name,
    )


class _Importer:
    """Finds and loads `tensorflow` and its submodules, as second names of our own modules."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        module = None
        if name.startswith("tensorflow."):
            # `importlib.util.find_spec` has to give `None`, but an import deserves the reason.
            only_asking = sys._getframe(2).f_code.co_name == "find_spec"
            if (module := _submodule(name, only_asking)) is None:
                return None
        elif name != "tensorflow" and not (
            name in _NATIVE_LIBRARIES and PathFinder.find_spec(name)
        ):
            return None
        origin = os.path.join(STAND_IN, "tensorflow.py")
        return ModuleSpec(name, cls, origin=origin, loader_state=module, is_package=True)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        if spec.name in _NATIVE_LIBRARIES:
            raise _cannot_load(spec.name)

    @staticmethod
    def exec_module(placeholder: ModuleType) -> None:
        assert placeholder.__spec__ is not None
        module = placeholder.__spec__.loader_state or importlib.import_module("thinflow.api")
        # Only a module with a path can have submodules, and in TensorFlow any namespace may.
        vars(module).setdefault("__path__", [])
        sys.modules[placeholder.__name__] = module


def _submodule(name: str, only_asking: bool) -> ModuleType | None:
    parent, _, last = name.rpartition(".")
    if parent == "tensorflow" and last in _PRIVATE_ROOTS:
        return importlib.import_module(f"{__name__}.private").module(last)
    reason: object = f"It is not a module: use `from {parent} import {last}`."
    try:
        if isinstance(found := getattr(sys.modules[parent], last), ModuleType):
            return found
    except AttributeError as error:
        reason = error
    if only_asking:
        return None
    raise ModuleNotFoundError(f"No module named {name!r}. {reason}", name=name)
