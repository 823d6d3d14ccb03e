"""TensorFlow's ops, in folders by subject. A family's module is imported when it is first used."""

from __future__ import annotations

import importlib

from thinflow.core.catalog import OPS
from thinflow.core.slots import slots
from thinflow.ops.index import FAMILIES


def load_families(name: str | None) -> None:
    """Imports the family of an op, or with `None` every family. Other ops may be plug-ins."""
    for op in FAMILIES if name is None else [name]:
        if op in FAMILIES and op not in OPS.defined:
            importlib.import_module(f"{__name__}.{FAMILIES[op]}")
    if name not in OPS.defined:
        slots.load_plugins("ops")


slots.load_families = load_families

# These set the operators of tensors.
from thinflow.ops.functions import indexing, operators  # noqa: E402, F401
