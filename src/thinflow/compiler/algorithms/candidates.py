"""Draws classes one after another for sampled losses, and finds the true ones among them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from thinflow.compiler import prim
from thinflow.compiler.algorithms.sampling import block_at, fraction
from thinflow.compiler.algorithms.scalars import exp, log1p
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Floats, Ints
from thinflow.compiler.native.operations import shift_right, unsigned_divmod, unsigned_less
from thinflow.core import dtypes

# 2**64 over the golden ratio, whose multiples spread keys of any regular pattern.
_SPREAD = 0x9E3779B97F4A7C15 - 2**64
Draw = Callable[[Ints, int, int, Floats, Ints], tuple[int, int]]
"""(the stream, the words used so far, the number of classes, an alias table) -> (class, words)."""


def _word(stream: Ints, number: int) -> int:
    a, b, c, d = block_at(stream, number // 4)
    return (d if number & 1 else c) if number & 2 else (b if number & 1 else a)


def uniform(stream: Ints, used: int, limit: int, shares: Floats, others: Ints) -> tuple[int, int]:
    while True:
        word = _word(stream, used) | _word(stream, used + 1) << 32
        used += 2
        if not unsigned_less(word, unsigned_divmod(-limit, limit)[1]):
            return unsigned_divmod(word, limit)[1], used


def log_uniform(
    stream: Ints, used: int, limit: int, shares: Floats, others: Ints
) -> tuple[int, int]:
    share = fraction(_word(stream, used), _word(stream, used + 1))
    return (int(exp(share * log1p(limit))) - 1) % limit, used + 2


def by_alias(stream: Ints, used: int, limit: int, shares: Floats, others: Ints) -> tuple[int, int]:
    """Walker's method: a class is kept with the chance `shares`, or else gives way to another."""
    coin = (_word(stream, used) & 0x7FFFFF) * 2.0**-23
    while True:
        used += 1
        word = _word(stream, used)
        if word >= (1 << 32) % limit:
            return word % limit if coin < shares[word % limit] else others[word % limit], used + 1


def _slot(table: Ints, keys: Ints, key: int) -> int:
    """Where the table has the key's place in `keys`, or else the free slot for it."""
    slot = shift_right(key * _SPREAD, 32) * len(table) >> 32
    while table[slot] >= 0 and keys[table[slot]] != key:
        slot = slot + 1 if slot + 1 < len(table) else 0
    return slot


def _sample(
    unit: int,
    stream: Ints,
    shares: Floats,
    others: Ints,
    sampled: Ints,
    tries: Ints,
    table: Ints,
    limit: int,
    draw: Draw,
    unique: bool,
) -> None:
    for slot in range(len(table)):
        table[slot] = -1
    count, used, tries[0] = 0, 0, 0
    while count < len(sampled):
        candidate, used = draw(stream, used, limit, shares, others)
        tries[0] += 1
        if unique:
            slot = _slot(table, sampled, candidate)
            if table[slot] >= 0:
                continue
            table[slot] = count
        sampled[count] = candidate
        count += 1


def sample(
    stream: Value, draw: Draw, count: int, limit: int, unique: bool, alias: Sequence[Value] = ()
) -> list[Value]:
    """`count` classes below `limit`, and the number of draws that it took to get them."""
    return prim.kernel(
        _SAMPLE,
        [stream, *(alias or (stream, stream))],
        [prim.Buffer([count], dtypes.int64), prim.Buffer((), dtypes.int64)],
        cycles=200 * count,
        scratch=[_table_for(count)],
        sizes=[limit],
        options=(draw, unique),
    )


def _table_for(count: Dim) -> prim.Buffer:
    return prim.Buffer([4 * count + 1], dtypes.int32)


def _find_hits(
    unit: int,
    classes: Ints,
    sampled: Ints,
    rows: Ints,
    places: Ints,
    total: Ints,
    table: Ints,
    width: int,
) -> None:
    for slot in range(len(table)):
        table[slot] = -1
    for place, candidate in enumerate(sampled):
        table[_slot(table, sampled, candidate)] = place
    count = 0
    for at, wanted in enumerate(classes):
        place = table[_slot(table, sampled, wanted)]
        if place >= 0:
            rows[count], places[count] = at // width, place
            count += 1
    total[0] = count


def find_hits(classes: Value, sampled: Value) -> list[Value]:
    """The row and the last place of each element of `classes` that was sampled, and their count."""
    results = [prim.Buffer([classes.size], dtype) for dtype in (dtypes.int32, dtypes.int64)]
    return prim.kernel(
        _FIND_HITS,
        [classes, sampled],
        [*results, prim.Buffer((), dtypes.int64)],
        cycles=15 * (classes.size + sampled.size),
        scratch=[_table_for(sampled.size)],
        sizes=classes.shape[1:],
    )


_SAMPLE, _FIND_HITS = prim.Algorithm(_sample), prim.Algorithm(_find_hits)
