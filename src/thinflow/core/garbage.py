"""Keeps Python's cycle collector from slowing the phases that build large graphs of objects."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

# At Python's own threshold a first call sets off several passes over all objects, of 20 ms or more.
_ALLOCATIONS_BETWEEN_PASSES = 50_000


@contextlib.contextmanager
def seldom_collected() -> Iterator[None]:
    """The collector still runs, so garbage stays bounded. It is also a decorator."""
    before = gc.get_threshold()
    if not 0 < before[0] < _ALLOCATIONS_BETWEEN_PASSES:
        yield
        return
    gc.set_threshold(_ALLOCATIONS_BETWEEN_PASSES, *before[1:])
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _ALLOCATIONS_BETWEEN_PASSES:
            gc.set_threshold(*before)
