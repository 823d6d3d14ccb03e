"""Emits the walk of a product over its blocks. It calls a register tile and an epilogue by address.

So products of any shape and with any epilogue share this code, which is most of theirs.
A unit of work is a block of rows by one panel of columns.
"""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Sequence
from typing import NamedTuple

from thinflow.compiler.cpu.emitter import BITS, Emitter, Module, Reg, Term, Variable, coordinates
from thinflow.compiler.cpu.tiles import MOST_ROWS

# The sums of a block stay in the first-level cache between blocks of depth.
MOST_BLOCK_ROWS = 96
_MOST_PANEL_ROW_BYTES = 512
EPILOGUE_ARGUMENTS = "ptr", "ptr", "i64", "i64", "ptr", "ptr", "ptr"
"""The call's arrays, its own parameters, the first column, the number of rows, their sums, the
coordinates of the batch, and those of the rows, with `MOST_BLOCK_ROWS` places for each loop."""


class Word(enum.IntEnum):
    """The parameters. Three for each loop follow them, and then those of the two functions."""

    OPERANDS = 0
    """A function that stores where both operands start, which may depend on data."""
    EPILOGUE = 1
    EPILOGUE_WORDS = 2
    """How far its parameters are from the other function's."""
    PANELS = 3
    PANEL_STRIDE = 4
    WIDTH = 5
    HEIGHT = 6
    BLOCKS = 7
    BLOCK_ROWS = 8
    TILE_ROWS = 9
    BY_PANEL = 10
    """Whether neighbouring units have the same panel, and not the same rows."""
    DEPTH = 11
    OUTER_STEP = 12
    INNER_STEP = 13
    PACE = 14
    """The bytes that a tile fetches ahead for each step of the depth."""
    LEAD = 15
    """How many elements past a tile's rows that is. With 0, it is the next panel."""
    TILES = 16
    """The function for each height."""
    LOOPS = TILES + MOST_ROWS


class _Loop(NamedTuple):
    extent: Reg
    left: Reg
    right: Reg
    """The stride in that operand."""


@functools.cache
def walk_function(element: str, batch: int, rows: int, depth: int) -> str:
    """A kernel for products with these numbers of loops."""
    module = Module()
    with module.function("entry", "void", "ptr", "ptr", "i64", "i64") as e:
        _Walk(e, element, batch, rows, depth).emit()
    return module.text()


class _Walk:
    def __init__(self, e: Emitter, element: str, batch: int, rows: int, depth: int) -> None:
        self.e, self.element = e, element
        self.bases, self.words = e.arguments[:2]
        end = Word.LOOPS + 3 * (batch + rows + depth)
        loops = [_Loop(*map(self._word, range(at, at + 3))) for at in range(Word.LOOPS, end, 3)]
        self.batch, self.rows, self.depth = loops[:batch], loops[batch:-depth], loops[-depth:]
        starts, own_words = e.stack(2, "ptr"), e.offset(self.words, "i64", end)
        e.call(self._word(Word.OPERANDS, "ptr"), "void", 0, self.bases, own_words, starts)
        self.starts = [e.word(starts, side, "ptr") for side in (0, 1)]
        self.epilogue_words = e.offset(own_words, "i64", self._word(Word.EPILOGUE_WORDS))
        self.sums = e.stack(MOST_BLOCK_ROWS * _MOST_PANEL_ROW_BYTES * 8 // BITS[element], element)
        self.offsets = e.stack(MOST_BLOCK_ROWS + MOST_ROWS, "i64")
        self.batch_places = e.stack(batch, "i64")
        self.row_places = e.stack(MOST_BLOCK_ROWS * rows, "i64")
        self.strides = e.stack(4, "i64")
        for number, stride in enumerate(step for loop in self.depth[-2:] for step in loop[1:]):
            e.store(e.offset(self.strides, "i64", number), stride)

    def _word(self, number: int, element: str = "i64") -> Reg:
        return self.e.word(self.words, int(number), element)

    def _moved(self, operands: Sequence[Reg], loop: _Loop, index: Reg) -> list[Reg]:
        pairs = zip(operands, loop[1:], strict=True)
        return [self.e.offset(start, self.element, index * stride) for start, stride in pairs]

    def emit(self) -> None:
        e, word = self.e, self._word
        (first, last), listed = e.arguments[2:], Variable(e.constant(-1))
        with e.loop(first, last, 1, listed, nonempty=True) as unit:
            panels, blocks = word(Word.PANELS), word(Word.BLOCKS)
            by_panel = word(Word.BY_PANEL).differs(0)
            minor = e.select(by_panel, blocks, panels)
            major = unit // minor
            fast = unit - major * minor
            operands = [*self.starts]
            if self.batch:
                count = e.select(by_panel, panels, blocks)
                indices, major = (
                    coordinates(major // count, [x.extent for x in self.batch]),
                    major % count,
                )
                for number, (loop, index) in enumerate(zip(self.batch, indices, strict=True)):
                    e.store(e.offset(self.batch_places, "i64", number), index)
                    operands = self._moved(operands, loop, index)
            panel, block = e.select(by_panel, major, fast), e.select(by_panel, fast, major)
            operands[1] = e.offset(operands[1], self.element, panel * word(Word.PANEL_STRIDE))
            first_row = block * word(Word.BLOCK_ROWS)
            rows = e.least(word(Word.BLOCK_ROWS), word(Word.HEIGHT) - first_row)
            with e.when(block.differs(listed.value), listed):
                listed.value = block
                self._list_rows(first_row, rows)
            self._block(operands, panel, rows)

    def _list_rows(self, first: Reg, count: Reg) -> None:
        """Notes each row's coordinates, and where it starts in the left operand."""
        e = self.e
        at = list(map(Variable, coordinates(first, [loop.extent for loop in self.rows])))
        with e.loop(0, count, 1, *at, nonempty=True) as row:
            offset = e.constant(0)
            for number, (loop, index) in enumerate(zip(self.rows, at, strict=True)):
                offset += index.value * loop.left
                place = e.offset(self.row_places, "i64", row + number * MOST_BLOCK_ROWS)
                e.store(place, index.value)
            e.store(e.offset(self.offsets, "i64", row), offset)
            carry: Term = 1
            for loop, index in zip(self.rows[::-1], at[::-1], strict=True):
                index.value += carry
                if loop is not self.rows[0]:
                    full = index.value.equals(loop.extent)
                    index.value, carry = e.select(full, 0, index.value), full.cast("zext", "i64")
        # A tile that is higher than what is left does the first row again.
        spare = e.splat(e.word(self.offsets, 0), MOST_ROWS)
        e.store(e.offset(self.offsets, "i64", count), spare)

    def _block(self, operands: Sequence[Reg], panel: Reg, rows: Reg) -> None:
        e, word = self.e, self._word
        steps: list[Term] = [1] * (len(self.depth) - 2)
        steps += word(Word.OUTER_STEP), word(Word.INNER_STEP)
        done, counts = Variable(e.constant(0)), []
        with contextlib.ExitStack() as entered:
            for loop, step in zip(self.depth, steps, strict=True):
                index = entered.enter_context(e.loop(0, loop.extent, step, done, nonempty=True))
                operands = self._moved(operands, loop, index)
                counts.append(e.least(loop.extent - index, step))
            (left, right), covered, resume = operands, counts[-2] * counts[-1], done.value
            done.value += covered
            ahead = Variable(e.offset(right, self.element, covered * word(Word.WIDTH)))
            with e.loop(0, rows, word(Word.TILE_ROWS), ahead, nonempty=True) as row:
                height, total = e.least(rows - row, word(Word.TILE_ROWS)), word(Word.DEPTH)
                # With one block of depth, every tile can use the same few lines of cache.
                first = e.select(covered.equals(total), 0, row) * word(Word.WIDTH)
                sums, pace = e.offset(self.sums, self.element, first), word(Word.PACE)
                given = left, e.offset(self.offsets, "i64", row), right, sums, self.strides
                lead = word(Word.LEAD)
                next_rows = e.offset(left, self.element, e.word(self.offsets, row) + lead)
                ahead.value = e.select(lead.differs(0), next_rows, ahead.value)
                tile = e.word(self.words, height + (Word.TILES - 1), "ptr")
                e.call(tile, "void", 0, *given, ahead.value, *counts[-2:], resume, pace)
                ahead.value = e.offset(ahead.value, "i8", covered * pace)
                with e.when(done.value.equals(total)):
                    places = self.batch_places, e.offset(self.row_places, "i64", row)
                    rest = self.epilogue_words, panel * word(Word.WIDTH), height, sums, *places
                    e.call(word(Word.EPILOGUE, "ptr"), "void", 0, self.bases, *rest)
