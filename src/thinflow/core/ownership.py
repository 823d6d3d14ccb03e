"""Who else can see an array's memory: the one module that draws conclusions from reference counts.

What a count means differs between Python versions, so each test is calibrated at import on a probe
whose answer is known. Where the probe fails, nothing is ever taken to be alone, and callers copy.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

import numpy as np

_Item = TypeVar("_Item")
_NEVER = -1


class Block(np.ndarray):
    """Memory on which one array at a time is made.

    Being a subclass keeps NumPy from skipping that array as the base of its views. So its reference
    count tells whether anything else can see the memory.
    """

    skip: int
    """The bytes before the first aligned address."""


class _Holder(Protocol):
    _value: np.ndarray


def _has_own_memory(array: np.ndarray) -> bool:
    flags = array.flags
    return flags.carray and (flags.owndata or type(array.base) is Block)


def holds_alone(holder: object, name: str) -> bool:
    """Whether an attribute is the only reference to its value."""
    return sys.getrefcount(getattr(holder, name)) == _AS_ATTRIBUTE


def may_overwrite(holder: object, name: str) -> bool:
    """Whether an attribute is the only way to the memory of its array, which is in C order."""
    alone = sys.getrefcount(getattr(holder, name)) == _AS_ATTRIBUTE
    return alone and type(array := getattr(holder, name)) is np.ndarray and _has_own_memory(array)


def first_unused(items: Sequence[_Item]) -> _Item | None:
    """The first item to which only the sequence refers."""
    for item in items:
        if sys.getrefcount(item) == _AS_ITEM:
            return item
    return None


def is_last_use(tensor: _Holder) -> bool:
    """Called straight from a tensor's method: whether nothing can see its array after that."""
    return sys.getrefcount(tensor) == _AS_TEMPORARY and may_overwrite(tensor, "_value")


class _Probe:
    def __init__(self) -> None:
        self._value = np.empty(1)

    def method(self) -> bool:
        return is_last_use(self)


def _calibrated(name: str, is_right: Callable[[], bool]) -> int:
    """The count under which a test tells a lone object from one with a second reference."""
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        for count in range(1, 8):
            globals()[name] = count
            if is_right():
                return count
    return _NEVER


def _tells_attributes() -> bool:
    alone, shared = _Probe(), _Probe()
    other = shared._value
    return holds_alone(alone, "_value") and not holds_alone(shared, "_value") and other is not None


def _tells_items() -> bool:
    items = [used := _Probe(), _Probe()]
    return first_unused(items) is items[1] and used is items[0]


def _tells_temporaries() -> bool:
    named = _Probe()
    return _Probe().method() and not named.method()


_AS_ATTRIBUTE = _calibrated("_AS_ATTRIBUTE", _tells_attributes)
_AS_ITEM = _calibrated("_AS_ITEM", _tells_items)
_AS_TEMPORARY = _calibrated("_AS_TEMPORARY", _tells_temporaries)


# Memory that another library sees can change at any time, so nothing may be derived from it once.

_shared: dict[int, list[int]] = {}
"""For the `memory_of` each such array, the ids of what shares it."""
when_shared: list[Callable[[int], None]] = []
"""Each is told the `memory_of` an array that is about to be shared."""


def memory_of(array: object) -> int:
    """A number that an array has in common with all views of its memory, while any exists."""
    while type(base := getattr(array, "base", None)) is np.ndarray:
        array = base
    return id(array)


def share(array: np.ndarray, sharer: object) -> None:
    """Notes that another library can write the array for as long as `sharer` exists.

    `sharer` has to keep the array alive.
    """
    memory, token = memory_of(array), id(sharer)
    _shared.setdefault(memory, []).append(token)
    weakref.finalize(sharer, _unshare, memory, token).atexit = False
    for notify in when_shared:
        notify(memory)


def _unshare(memory: int, token: int) -> None:
    _shared[memory].remove(token)
    if not _shared[memory]:
        del _shared[memory]


def is_shared(array: object) -> bool:
    return bool(_shared) and type(array) is np.ndarray and memory_of(array) in _shared
