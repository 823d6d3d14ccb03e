"""A scatter that threads share, each taking the updates for some rows of the destination."""

from __future__ import annotations

import math

from thinflow.compiler import prim
from thinflow.compiler.algorithms.finding import deal
from thinflow.compiler.algorithms.operations import add_scaled
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Floats, Ints
from thinflow.compiler.native.operations import prefetch
from thinflow.core import dtypes

_PARTS = 256
_AHEAD = 8


def _add_part(
    part: int,
    rows: Ints,
    updates: Floats,
    order: Ints,
    starts: Ints,
    counts: Ints,
    table: Floats,
    width: int,
) -> None:
    own = order[starts[part] : starts[part] + counts[part]]
    for step, number in enumerate(own):
        later = own[min(step + _AHEAD, len(own) - 1)]
        prefetch(updates, later * width)
        prefetch(table, rows[later] * width)
        row = table[rows[number] * width :][:width]
        add_scaled(row, updates[number * width :][:width], 1.0)


_ADD_PART = prim.Algorithm(_add_part)


def add_by_destination(table: Value, rows: Value, updates: Value) -> Value:
    """`prim.scatter` with "add". Rows out of range go to a last part, which has no unit."""
    wide = prim.convert(rows, dtypes.int64)
    parts = prim.select((wide >= 0) & (wide < table.shape[0]), wide & _PARTS - 1, _PARTS)
    return prim.kernel(
        _ADD_PART,
        [rows, updates, *deal(parts, _PARTS + 1)],
        [table],
        units=_PARTS,
        cycles=updates.size,
        sizes=[math.prod(table.shape[1:])],
    )[0]
