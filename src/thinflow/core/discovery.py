"""Finds the module that defines a name without importing the others, to keep the start short."""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType


def likeliest_first(package: ModuleType, modules: Sequence[str], name: str) -> Iterator[ModuleType]:
    """Imports modules of a package one by one, starting with those whose source declares `name`.

    The order is only a guess, so the caller goes on until it has what it wants.
    """
    folder = package.__path__[0]
    for module in sorted(modules, key=lambda module: name not in _declared(folder, module)):
        yield importlib.import_module(f"{package.__name__}.{module}")


@functools.cache
def _declared(folder: str, module: str) -> frozenset[str]:
    """The quoted words in the statements at the top level, other than in their bodies."""
    path = Path(folder, f"{module}.py")
    source = path.read_text("utf-8") if path.is_file() else ""
    heads = re.findall(r'^(?:[^\s"#]|    ").*', source, re.MULTILINE)
    return frozenset(re.findall(r'"(\w+)"', "".join(heads)))
