"""TensorFlow's ops, a module for each family. `core.catalog` has them imported as needed."""

from __future__ import annotations

import functools
import pkgutil
import sys

from thinflow.core.catalog import OPS
from thinflow.core.discovery import likeliest_first
from thinflow.core.slots import slots


@functools.cache
def _families() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def load_families(name: str | None) -> None:
    """Imports families until the op is defined. With no name, or an unknown one, that is all."""
    missing = [family for family in _families() if f"{__name__}.{family}" not in _imported]
    for family in likeliest_first(sys.modules[__name__], missing, name or ""):
        if not getattr(family.__spec__, "_initializing", False):
            _imported.add(family.__name__)
        if name in OPS.defined:
            return
    if name not in OPS.defined:
        slots.load_plugins("ops")


_imported: set[str] = set()
slots.load_families = load_families

# These set the operators of tensors.
from thinflow.ops import indexing, operators  # noqa: E402, F401
