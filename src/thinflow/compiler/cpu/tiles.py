"""The register tile of every matrix product and convolution, with one function for each height."""

from __future__ import annotations

import functools
from typing import NamedTuple

from thinflow.compiler.cpu.emitter import Emitter, Module, Variable
from thinflow.compiler.cpu.target import Target

# Each row has an address in a general register, and x86-64 has few of those.
MOST_ROWS = 8
# About as many as a core can wait for at once.
_LINES_AHEAD = 96


def most_rows(target: Target, vectors: int) -> int:
    """Registers hold the sums, a row of the right operand and one element of the left."""
    spare = 1 if target.fuses_products else 2  # SSE needs one for a product.
    return max(1, min(MOST_ROWS, (target.registers - vectors - spare) // vectors))


class Tile(NamedTuple):
    element: str
    rows: int
    vectors: int
    lanes: int
    adjacent: bool
    """Whether the left operand's elements along the inner loop are next to each other."""
    scattered: bool
    """Whether the right operand's rows are far apart in main memory, and need fetching ahead."""


@functools.cache
def tile_function(tile: Tile) -> str:
    """A module whose `entry` adds to a tile."""
    module = Module()
    with module.function("entry", "void", *["ptr"] * 6, *["i64"] * 4) as e:
        _tile(e, *tile)
    return module.text()


def _tile(
    e: Emitter, element: str, rows: int, vectors: int, lanes: int, adjacent: bool, scattered: bool
) -> None:
    """sums (+)= left @ right over two nested loops, fetching memory from `ahead` on the way.

    Row i of the left operand starts `offsets[i]` elements from `left`. `strides` holds the left
    and right operands' steps for the outer loop, and then for the inner.
    """
    left, offsets, right, tile, strides, first_ahead, outer, inner, resume, ahead_step = e.arguments
    places = [(i, j) for i in range(rows) for j in range(vectors)]
    slots = {(i, j): e.offset(tile, element, (i * vectors + j) * lanes) for i, j in places}
    sums = {place: Variable(e.constant(0, element, lanes)) for place in places}
    with e.when(resume.differs(0), *sums.values()):
        for place, total in sums.items():
            total.value = e.load(slots[place], element, lanes)
    ahead = Variable(first_ahead)
    left_step, right_step = 1 if adjacent else e.word(strides, 2), e.word(strides, 3)
    with e.loop(0, outer, 1, ahead, *sums.values(), nonempty=True) as segment:
        start = e.offset(left, element, segment * e.word(strides, 0))
        starts = [e.offset(start, element, e.word(offsets, i)) for i in range(rows)]
        line = Variable(e.offset(right, element, segment * e.word(strides, 1)))
        end = inner * left_step
        position = Variable(e.constant(0))
        count = Variable(inner)
        carried = (position, line, ahead, *([] if adjacent else [count]), *sums.values())
        with e.repeat(*carried) as again:
            row = [e.offset(line.value, element, j * lanes) for j in range(vectors)]
            for address in row if scattered else ():
                e.prefetch(e.offset(address, element, right_step * (_LINES_AHEAD // vectors)), 2)
            row = [e.load(address, element, lanes) for address in row]
            e.prefetch(ahead.value, 2)
            for i in range(rows):
                factor = e.splat(
                    e.load(e.offset(starts[i], element, position.value), element), lanes
                )
                for j in range(vectors):
                    sums[i, j].value = e.fma(factor, row[j], sums[i, j].value)
            position.value += left_step
            line.value = e.offset(line.value, element, right_step)
            ahead.value = e.offset(ahead.value, "i8", ahead_step)
            count.value -= 1
            again.value = position.value.differs(end) if adjacent else count.value.differs(0)
    for place, total in sums.items():
        e.store(slots[place], total.value)
