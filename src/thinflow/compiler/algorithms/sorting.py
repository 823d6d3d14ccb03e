"""Selection and sorting. Equal elements keep their order, and NaN comes last."""

from __future__ import annotations

import math

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.algorithms.operations import local_array, skip_keys_from, sort_key
from thinflow.compiler.cpu.threads import planned_threads
from thinflow.compiler.extents import Dim, hint, least, same
from thinflow.compiler.ir import Value, state
from thinflow.compiler.native import Floats, Ints
from thinflow.core import dtypes

# Up to this many, moving elements one by one beats counting digits.
_FEW = 48
# Threads share a few long rows in pieces of about this length, if little is wanted from each.
_PIECE, _MOST_FROM_PIECES = 1 << 16, 256
_MOST_SAMPLED_PIVOTS = 32
_KEY_DTYPES = {1: dtypes.int8, 2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}


def _insert(keys: Ints, places: Ints, end: int, key: int, place: int) -> None:
    """Adds one pair to the first `end`, which are in order."""
    while end > 0 and keys[end - 1] > key:
        keys[end], places[end] = keys[end - 1], places[end - 1]
        end -= 1
    keys[end], places[end] = key, place


def _digit(key: int, number: int, key_bytes: int) -> int:
    """Byte `number` of a key that is made unsigned."""
    return (key ^ 1 << 8 * key_bytes - 1) >> 8 * number & 255


def sort_pairs(keys: Ints, places: Ints, count: int, key_bytes: int) -> None:
    """Sorts the first `count` pairs by key. The second half of each array is room to work in."""
    if count <= _FEW:
        for end in range(1, count):
            _insert(keys, places, end, keys[end], places[end])
        return
    starts = local_array(8 * 256, np.int64)
    for slot in range(key_bytes * 256):
        starts[slot] = 0
    for key in keys[:count]:
        for number in range(key_bytes):
            starts[number * 256 + _digit(key, number, key_bytes)] += 1
    source, target = 0, len(keys) // 2
    for number in range(key_bytes):
        own = starts[number * 256 : number * 256 + 256]
        if own[_digit(keys[source], number, key_bytes)] == count:
            continue
        total = target
        for digit in range(256):
            own[digit], total = total, total + own[digit]
        for at in range(source, source + count):
            digit = _digit(keys[at], number, key_bytes)
            to = own[digit]
            keys[to], places[to], own[digit] = keys[at], places[at], to + 1
        source, target = target, source
    if source != 0:
        for at in range(count):
            keys[at], places[at] = keys[source + at], places[source + at]


def _first_in_order(
    unit: int,
    x: Floats,
    chosen: Ints,
    all_keys: Ints,
    all_places: Ints,
    length: int,
    k: int,
    room: int,
    pieces: int,
    descending: bool,
    key_bytes: int,
) -> None:
    """Collects what beats the k-th best so far, and sorts whenever there is no more room."""
    start = unit % pieces * length // pieces
    line = x[unit // pieces * length :][start : (unit % pieces + 1) * length // pieces]
    length = len(line)
    keys = all_keys[unit * 2 * room : (unit + 1) * 2 * room]
    places = all_places[unit * 2 * room : (unit + 1) * 2 * room]
    count = min(k if k <= _FEW else room, length)
    for at in range(count):
        keys[at], places[at] = sort_key(line, at, descending), at
    at = count
    while True:
        sort_pairs(keys, places, count, key_bytes)
        count = k
        if at >= length or k == 0:
            break
        while count < room or k <= _FEW:
            at = skip_keys_from(line, at, keys[k - 1], descending)
            if at >= length:
                break
            key = sort_key(line, at, descending)
            if key < keys[k - 1] and k <= _FEW:
                _insert(keys, places, k - 1, key, at)
            elif key < keys[k - 1]:
                keys[count], places[count] = key, at
                count += 1
            at += 1
    for at in range(k):
        chosen[unit * k + at] = start + places[at]


def _by_whole_sort(
    x: Value, length: Dim, k: Dim, room: Dim, pieces: Dim, descending: bool, key_bytes: int
) -> list[Value]:
    keys = x if not descending else -x if x.dtype.is_floating else ~x
    return [prim.slice_axis(prim.argsort(keys), -1, 0, k)]


_FIRST_IN_ORDER = prim.Algorithm(_first_in_order, composition=_by_whole_sort)


def first_in_order(x: Value, k: Dim, descending: bool = False) -> Value:
    """The positions of the `k` smallest or largest elements along the last axis, in order.

    They are int32, unless the axis is too long for that.
    """
    x, length, rows = prim.widen(x), x.shape[-1], math.prod(x.shape[:-1])
    builder, threads = state.builder, planned_threads()
    few_rows = builder is not None and builder.runs_kernels and 0 < hint(rows) < threads
    if not (
        few_rows and type(k) is int and 0 < k <= _MOST_FROM_PIECES and hint(length) >= 4 * _PIECE
    ):
        return _from_pieces(x, k, descending, 1)
    # The best of each piece are in order, and so are the pieces, so ties still go to the first.
    candidates = _from_pieces(x, k, descending, least(length // _PIECE + 1, 8 * threads))
    finalists = _from_pieces(along_rows(x, candidates), k, descending, 1)
    return along_rows(candidates, finalists)


def _from_pieces(x: Value, k: Dim, descending: bool, pieces: Dim) -> Value:
    """The first `k` positions in order from each piece of a row, one piece after another."""
    length, units = x.shape[-1], math.prod(x.shape[:-1]) * pieces
    room, positions = k if same(k, length) else 2 * k, prim.position_dtype(length)
    return prim.kernel(
        _FIRST_IN_ORDER,
        [x],
        [prim.Buffer((*x.shape[:-1], pieces * k), positions)],
        units=units,
        cycles=x.size // 2 + units * 60 * k,
        scratch=[prim.Buffer([units, 2 * room], d) for d in (_KEY_DTYPES[x.dtype.size], positions)],
        sizes=(length, k, room, pieces),
        options=(descending, x.dtype.size),
    )[0]


def _nth_key(lower: Ints, upper: Ints, n: int) -> int:
    """Quickselect, which deals keys to both sides without a branch. They start in `lower`."""
    keys, rounds, floor, ceiling = lower, 0, -(2**63), 2**63 - 1
    while True:
        a, b, c = keys[len(keys) // 4], keys[len(keys) // 2], keys[3 * len(keys) // 4]
        pivot = max(min(a, b), min(max(a, b), c))
        if rounds >= _MOST_SAMPLED_PIVOTS:  # Halving the range ends soon, whatever the keys are.
            pivot = (floor >> 1) + (ceiling >> 1) + (floor & ceiling & 1)
        below, above, rounds = 0, 0, rounds + 1
        for key in keys:
            lower[below], upper[above] = key, key
            below, above = below + (key < pivot), above + (key > pivot)
        if n < below:
            keys, ceiling = lower[:below], pivot - 1
        elif n >= len(keys) - above:
            keys, n, floor = upper[:above], n - len(keys) + above, pivot + 1
        else:
            return pivot


def _nth_in_order(row: int, x: Floats, chosen: Ints, room: Ints, length: int, n: int) -> None:
    line, keys = x[row * length :][:length], room[2 * row * length :][: 2 * length]
    for at in range(length):
        keys[at] = sort_key(line, at, False)
    key, at = _nth_key(keys[:length], keys[length:], n), 0
    while sort_key(line, at, False) != key:
        at += 1
    chosen[row] = at


def _nth_by_whole_sort(x: Value, length: Dim, n: Dim) -> list[Value]:
    return [prim.slice_axis(prim.argsort(x), -1, n, 1)]


_NTH_IN_ORDER = prim.Algorithm(_nth_in_order, composition=_nth_by_whole_sort)


def nth_in_order(x: Value, n: Dim) -> Value:
    """Where each row has the value that sorting would put at `n`, along a last axis of size 1."""
    x, length = prim.widen(x), x.shape[-1]
    return prim.kernel(
        _NTH_IN_ORDER,
        [x],
        [prim.Buffer((*x.shape[:-1], 1), prim.position_dtype(length))],
        units=math.prod(x.shape[:-1]),
        cycles=12 * x.size,
        scratch=[prim.Buffer([2 * x.size], _KEY_DTYPES[x.dtype.size])],
        sizes=(length, n),
    )[0]


def along_rows(x: Value, positions: Value) -> Value:
    """From each row of x, the elements at the positions in the same row of `positions`."""
    starts = prim.iota([math.prod(x.shape[:-1])], 0, dtypes.int64) * x.shape[-1]
    flat = prim.reshape(starts, [*x.shape[:-1], 1]) + prim.convert(positions, dtypes.int64)
    return prim.take(prim.reshape(x, [x.size]), flat)
