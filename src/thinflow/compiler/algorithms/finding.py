"""Finds elements: the true ones, the distinct ones, those of each part, and places in order."""

from __future__ import annotations

import math

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.algorithms.operations import local_array
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Floats, Ints
from thinflow.compiler.native.operations import (
    leading_zeros,
    read_word,
    shift_right,
    trailing_zeros,
)
from thinflow.core import dtypes
from thinflow.core.dtypes import DType

_CHUNK, _SEARCHES = 1 << 13, 32
_SIGNED = {1: dtypes.int8, 2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}
_INFINITY_BITS = {
    "float16": 0x7C00,
    "bfloat16": 0x7F80,
    "float32": 0xFF << 23,
    "float64": 0x7FF << 52,
}
# 2**64 over the golden ratio, whose multiples spread keys of any regular pattern.
_SPREAD = 0x9E3779B97F4A7C15 - 2**64


def _item(vector: Value, index: Dim) -> Value:
    return prim.reshape(prim.slice_axis(vector, 0, index, 1), ())


def _list_true(chunk: int, mask: Ints, ends: Ints, sizes: Ints, found: Ints, rank: int) -> None:
    """`mask` is padded to whole chunks, and is read eight elements at a time."""
    to = ends[chunk - 1] * rank if chunk > 0 else 0
    for first in range(chunk * _CHUNK, (chunk + 1) * _CHUNK, 8):
        word = read_word(mask, first)
        while word != 0:
            position = first + trailing_zeros(word) // 8
            for axis in range(rank - 1, 0, -1):
                outer = position // sizes[axis]
                found[to + axis], position = position - outer * sizes[axis], outer
            found[to], word = position, word & word - 1
            to += rank


def true_positions(mask: Value) -> Value:
    """The coordinates of the true elements of a mask with elements, as `int64[count, rank]`."""
    chunks = (mask.size + _CHUNK - 1) // _CHUNK
    flat = prim.pad(prim.reshape(mask, [mask.size]), [(0, chunks * _CHUNK - mask.size)], False)
    counts = prim.reduce(
        "sum", prim.convert(prim.reshape(flat, [chunks, _CHUNK]), dtypes.int32), [1]
    )
    ends = prim.scan("sum", prim.convert(counts, dtypes.int64), 0)
    (found,) = prim.kernel(
        _LIST_TRUE,
        [flat, ends, prim.constant(mask.shape, dtypes.int64)],
        [prim.Buffer([mask.size, mask.ndim], dtypes.int64)],
        units=chunks,
        cycles=mask.size,
        options=[mask.ndim],
    )
    return prim.part(found, _item(ends, chunks - 1))


def _key(bits: int, magnitude: int) -> int:
    """Both zeros of a float are one key."""
    return 0 if bits & magnitude == 0 else bits


def _slot(table: Ints, distinct: Ints, key: int, magnitude: int, bits: int) -> int:
    """Where the table has the key's number, or else the free place for it."""
    slot = shift_right(key * _SPREAD, 64 - bits)
    while table[slot] >= 0 and _key(distinct[table[slot]], magnitude) != key:
        slot = slot + 1 & (1 << bits) - 1
    return slot


def _number_distinct(
    unit: int,
    x: Ints,
    distinct: Ints,
    numbers: Ints,
    counts: Ints,
    total: Ints,
    table: Ints,
    magnitude: int,
    infinity: int,
) -> None:
    """The table grows with the keys, so that a few of them stay in the cache. No NaN enters it."""
    seen, bits = 0, 0
    for at, element in enumerate(x):
        if 2 * seen + 2 > 1 << bits:
            bits = bits + 2
            for slot in range(1 << bits):
                table[slot] = -1
            for number, old in enumerate(distinct[:seen]):
                if not infinity or old & magnitude <= infinity:
                    table[_slot(table, distinct, _key(old, magnitude), magnitude, bits)] = number
        number = seen
        if not infinity or element & magnitude <= infinity:
            slot = _slot(table, distinct, _key(element, magnitude), magnitude, bits)
            number = table[slot] if table[slot] >= 0 else seen
            table[slot] = number
        if number == seen:
            distinct[seen], counts[seen] = element, 0
            seen += 1
        numbers[at] = number
        counts[number] += 1
    total[0] = seen


def unique(x: Value, dtype: DType) -> list[Value]:
    """A vector's distinct elements as they first come, each element's number, and the counts."""
    bits, infinity = _SIGNED[x.dtype.size], _INFINITY_BITS.get(x.dtype.name, 0)
    distinct, numbers, counts, total = prim.kernel(
        _NUMBER_DISTINCT,
        [prim.bitcast(x, bits)],
        [*(prim.Buffer(x.shape, d) for d in (bits, dtype, dtype)), prim.Buffer((), dtypes.int64)],
        cycles=20 * x.size,
        scratch=[prim.Buffer([8 * x.size + 8], prim.position_dtype(x.size))],
        options=(int(bits.max) if infinity else -1, infinity),
    )
    return [prim.part(prim.bitcast(distinct, x.dtype), total), numbers, prim.part(counts, total)]


def _same_row(a: Ints, b: Ints, magnitude: int) -> bool:
    at = 0
    while at < len(a) and _key(a[at], magnitude) == _key(b[at], magnitude):
        at += 1
    return at == len(a)


def _number_rows(
    unit: int,
    x: Ints,
    firsts: Ints,
    numbers: Ints,
    counts: Ints,
    total: Ints,
    table: Ints,
    width: int,
    magnitude: int,
    infinity: int,
) -> None:
    """A row with a NaN equals no other, and does not enter the table."""
    seen, bits = 0, 65 - leading_zeros(len(numbers))
    for slot in range(1 << bits):
        table[slot] = -1
    for at in range(len(numbers)):
        row, word, has_nan, number = x[at * width :][:width], 0, 0, seen
        firsts[at], counts[at] = at, 0
        for element in row:
            word = (word ^ shift_right(word, 32) ^ _key(element, magnitude)) * _SPREAD
            has_nan |= infinity and element & magnitude > infinity
        if not has_nan:
            slot = shift_right((word ^ shift_right(word, 32)) * _SPREAD, 64 - bits)
            while table[slot] >= 0 and not _same_row(
                row, x[firsts[table[slot]] * width :], magnitude
            ):
                slot = slot + 1 & (1 << bits) - 1
            number = table[slot] if table[slot] >= 0 else seen
            table[slot] = number
        if number == seen:
            firsts[seen] = at
            seen += 1
        numbers[at] = number
        counts[number] += 1
    total[0] = seen


def unique_rows(x: Value, dtype: DType) -> list[Value]:
    """`unique` for the slices along the first axis."""
    bits, infinity = _SIGNED[x.dtype.size], _INFINITY_BITS.get(x.dtype.name, 0)
    count, wide = x.shape[0], dtypes.int64
    firsts, numbers, counts, total = prim.kernel(
        _NUMBER_ROWS,
        [prim.bitcast(x, bits)],
        [*(prim.Buffer([count], d) for d in (wide, dtype, dtype)), prim.Buffer((), wide)],
        cycles=20 * count + 5 * x.size,
        scratch=[prim.Buffer([4 * count + 4], prim.position_dtype(count))],
        sizes=[math.prod(x.shape[1:])],
        options=(int(bits.max) if infinity else -1, infinity),
    )
    return [prim.part(prim.take(x, firsts), total), numbers, prim.part(counts, total)]


def _deal(unit: int, parts: Ints, order: Ints, starts: Ints, counts: Ints) -> None:
    for part in range(len(counts)):
        counts[part] = 0
    for part in parts:
        counts[part] += 1
    total = 0
    for part in range(len(counts)):
        starts[part], total, counts[part] = total, total + counts[part], 0
    for at, part in enumerate(parts):
        order[starts[part] + counts[part]] = at
        counts[part] += 1


def deal(parts: Value, count: int) -> list[Value]:
    """The positions in a vector in the order of their parts, and each part's start and length."""
    results = [prim.Buffer(shape, dtypes.int64) for shape in (parts.shape, [count], [count])]
    return prim.kernel(_DEAL, [parts], results, cycles=8 * parts.size)


def partition(rows: Value, parts: Value, count: int) -> list[Value]:
    """For each of `count` parts, the rows that the vector `parts` gives to it, in their order."""
    order, starts, counts = deal(prim.min(prim.max(parts, 0), count - 1), count)
    dealt = prim.take(rows, order)
    return [prim.part(dealt, _item(counts, n), _item(starts, n)) for n in range(count)]


def _search(
    unit: int, rows: Floats, values: Floats, places: Ints, length: int, width: int, right: bool
) -> None:
    """Several searches take their steps in turn, so that none waits for its own last load."""
    groups = (width + _SEARCHES - 1) // _SEARCHES
    row, first = rows[unit // groups * length :][:length], unit % groups * _SEARCHES
    start = unit // groups * width + first
    own = values[start : start + min(_SEARCHES, width - first)]
    lows, highs = local_array(_SEARCHES, np.int64), local_array(_SEARCHES, np.int64)
    for at in range(len(own)):
        lows[at], highs[at] = 0, length
    for _ in range(64 - leading_zeros(length)):
        for at, value in enumerate(own):
            low, high = lows[at], highs[at]
            middle = low + high >> 1
            item = row[min(middle, length - 1)]
            before = -((value < item) ^ 1 if right else item < value)
            # Arithmetic takes the place of a branch that no processor could predict.
            lows[at] = min(low + (middle + 1 - low & before), high)
            highs[at] = middle + (high - middle & before)
    for at in range(len(own)):
        places[start + at] = lows[at]


def _search_by_bits(
    rows: Value, values: Value, length: Dim, width: Dim, right: bool
) -> list[Value]:
    flat, wide = prim.reshape(rows, [rows.size]), dtypes.int64
    starts = prim.iota([rows.shape[0], 1], 0, wide) * length - 1
    places = prim.full(values.shape, 0, wide)
    for bit in reversed(range(int(length).bit_length())):
        further = places + (1 << bit)
        last = prim.take(flat, starts + further)
        before = ~(values < last) if right else last < values
        places = prim.select((further <= length) & before, further, places)
    return [places]


def places_in_order(rows: Value, values: Value, right: bool, dtype: DType) -> Value:
    """How many of each sorted row are below each of its values, or with `right` not above."""
    if rows.dtype is dtypes.uint64:  # A kernel's integers are signed.
        rows, values = (prim.bitcast(x ^ 1 << 63, dtypes.int64) for x in (rows, values))
    return prim.kernel(
        _SEARCH,
        [rows, values],
        [prim.Buffer(values.shape, dtype)],
        units=values.shape[0] * ((values.shape[1] + _SEARCHES - 1) // _SEARCHES),
        cycles=40 * values.size,
        sizes=(rows.shape[1], values.shape[1]),
        options=[right],
    )[0]


_LIST_TRUE, _DEAL = prim.Algorithm(_list_true), prim.Algorithm(_deal)
_NUMBER_DISTINCT, _NUMBER_ROWS = prim.Algorithm(_number_distinct), prim.Algorithm(_number_rows)
_SEARCH = prim.Algorithm(_search, composition=_search_by_bits)
