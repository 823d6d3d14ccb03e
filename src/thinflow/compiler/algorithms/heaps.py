"""A binary heap for the bodies of kernels: the first `count` pairs of two arrays.

The pair with the greatest key is first, and of equal keys the one with the least place.
"""

from __future__ import annotations

from thinflow.compiler.native import Floats, Ints


def _precedes(key: float, place: int, other_key: float, other_place: int) -> bool:
    return key > other_key or (key == other_key and place < other_place)


def sink(keys: Floats, places: Ints, count: int, at: int, key: float, place: int) -> None:
    """Puts a pair in the stead of the one at `at`, or further down if it belongs there."""
    while 2 * at + 1 < count:
        child = 2 * at + 1
        other = min(child + 1, count - 1)
        child += _precedes(keys[other], places[other], keys[child], places[child])
        if not _precedes(keys[child], places[child], key, place):
            break
        keys[at], places[at], at = keys[child], places[child], child
    keys[at], places[at] = key, place


def make_heap(keys: Floats, places: Ints, count: int) -> None:
    for at in range(count // 2 - 1, -1, -1):
        sink(keys, places, count, at, keys[at], places[at])


def drop_first(keys: Floats, places: Ints, count: int) -> None:
    """Leaves a heap of `count - 1` pairs."""
    sink(keys, places, count - 1, 0, keys[count - 1], places[count - 1])
