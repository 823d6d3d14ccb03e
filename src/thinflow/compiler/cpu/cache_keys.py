"""Keys for what is cached by its inputs, and so is outdated by any change to thinflow's source."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
from collections.abc import Iterator

import numpy as np

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_DECIDE_CODE = "core", "compiler", "ops", "runtime"


def _stamps(folder: str) -> Iterator[tuple[str, int, int]]:
    for entry in os.scandir(folder):
        if entry.name.endswith(".py"):
            status = entry.stat()
            yield entry.path, status.st_mtime_ns, status.st_size
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _stamps(entry.path)


@functools.cache
def _source() -> bytes:
    """As for Python's own bytecode, a file counts as changed when its time or size has."""
    try:
        stamps = sorted(x for name in _DECIDE_CODE for x in _stamps(os.path.join(_PACKAGE, name)))
    except OSError:  # The package is no folder, so no other process may use what this one keeps.
        return os.urandom(32)
    return hashlib.sha256(repr((stamps, sys.version, np.__version__)).encode()).digest()


def key_of(*parts: object) -> str:
    """The `repr` of the parts has to show all that the entry depends on."""
    return hashlib.sha256(_source() + repr(parts).encode()).hexdigest()[:32]
