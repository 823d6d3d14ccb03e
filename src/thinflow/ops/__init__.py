"""TensorFlow's ops, in folders by subject. A family's module is imported when it is first used."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import cast

from thinflow.core.catalog import OPS
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.types import Array
from thinflow.core.upward import upward
from thinflow.ops.index import FAMILIES


def load_families(name: str | None) -> None:
    """Imports the family of an op, or with `None` every family. Other ops may be plug-ins."""
    for op in FAMILIES if name is None else [name]:
        if op in FAMILIES and op not in OPS.defined:
            importlib.import_module(f"{__name__}.{FAMILIES[op]}")
    if name not in OPS.defined:
        upward.plugins.load_plugins("ops")


def run_lowering(op: OpDef, attrs: Attrs, arrays: Sequence[Array]) -> list[Array]:
    # A program whose ops all have NumPy kernels never needs the compiler.
    from thinflow.ops.common import lowering

    return lowering.run_lowering(op, attrs, arrays)


def pack_strings(strings: Array) -> Array:
    from thinflow.columns.strings import packed_if_short

    return cast(Array, packed_if_short(strings))


# These set the operators of tensors.
from thinflow.ops.functions import indexing, operators  # noqa: E402, F401
