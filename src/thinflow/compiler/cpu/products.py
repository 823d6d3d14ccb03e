"""Emits a product's kernel: it walks blocks, calls the register tile, and applies the epilogue.

A unit of work is a block of rows by one panel of columns. Each result is one chain of
multiply-adds in the order of the depth, so no choice of blocks changes a bit.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import TypeVar

from thinflow.compiler.cpu.elements import element_of
from thinflow.compiler.cpu.emitter import Reg, Term, Variable
from thinflow.compiler.cpu.frame import TOTAL, Cursor, Frame, Helper
from thinflow.compiler.cpu.loops import LINE_BYTES, work
from thinflow.compiler.cpu.threads import planned_threads
from thinflow.compiler.cpu.tiles import most_rows, tile_function
from thinflow.compiler.extents import Dim, exact_quotient, hint, is_static, same
from thinflow.compiler.forms import Form, Loop, Var, merge_loops
from thinflow.compiler.ir import Value

# The sums of a block stay in the first-level cache between blocks of depth.
_MOST_BLOCK_ROWS = 96
# This much of a panel, and the next that is being fetched, fit any second-level cache.
_PANEL_BYTES = 1 << 17
_UNITS_PER_THREAD = 8
_Size = TypeVar("_Size", int, Dim)
_NOTHING = Loop(Var("none", 1), 1)


def _ceil(a: _Size, b: int) -> _Size:
    return (a + b - 1) // b


class ProductNest:
    """After `emit`, `units` is how many pieces threads can share and `cycles` estimates them."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.e, kernel = frame, frame.e, frame.kernel
        assert kernel.product is not None
        self.product = product = kernel.product
        forms = kernel.forms()
        self.batch, self.rows, (self.columns,), depth = (
            merge_loops(variables, forms)
            for variables in (product.batch, product.rows, product.columns, product.depth)
        )
        *self.far, self.outer, self.inner = [_NOTHING] * (2 - len(depth)) + depth
        self.element, self.item = element_of(product.left.dtype), product.left.dtype.size
        self.vectors = product.width // frame.target.lanes(self.item)
        self.tile_rows = most_rows(frame.target, self.vectors)
        self.height = math.prod(loop.extent for loop in self.rows)
        self.panels = _ceil(self.columns.extent, product.width)
        batches = math.prod(loop.extent for loop in self.batch)
        self.block_rows = self._block_rows(hint(batches * self.panels))
        self.blocks = _ceil(self.height, self.block_rows)
        self.units = batches * self.blocks * self.panels
        self.depth = math.prod(loop.extent for loop in depth)
        per_row = (self.height + 2) * self.depth // 2 + self.height * (1 + work(kernel) // 2)
        self.cycles = batches * self.panels * self.vectors * per_row

    def _block_rows(self, others: int) -> int:
        """Whole tiles, in blocks of nearly equal height, and enough of them to share."""
        most = _MOST_BLOCK_ROWS // self.tile_rows
        tiles = _ceil(hint(self.height), self.tile_rows)
        wanted = _ceil(_UNITS_PER_THREAD * max(planned_threads(), 2), others)
        if not is_static([self.height]):
            return min(most // 2, max(tiles // wanted, 3)) * self.tile_rows
        blocks = max(_ceil(tiles, most), min(wanted, _ceil(tiles, 3)))
        blocks += blocks > 1 and blocks * others % 2
        return _ceil(tiles, blocks) * self.tile_rows

    def _depth_steps(self) -> tuple[int, int]:
        """How much of the outer and of the inner depth loop one call of the tile covers."""
        most = _PANEL_BYTES // (self.product.width * self.item)
        outer, inner = hint(self.outer.extent), hint(self.inner.extent)
        if inner > most:
            return 1, _ceil(inner, _ceil(inner, most))
        # A step past any extent, since cutting the inner loop here would reorder the sum.
        return _ceil(outer, _ceil(outer, most // inner)), 1 << 60

    def emit(self) -> None:
        e, frame, product = self.e, self.frame, self.product
        self.sums = e.stack(_MOST_BLOCK_ROWS * product.width, self.element)
        self.offsets = e.stack(_MOST_BLOCK_ROWS, "i64")
        self.places = [e.stack(_MOST_BLOCK_ROWS, "i64") for _ in self.rows]
        self.strides = e.stack(4, "i64")
        for number, (loop, load) in enumerate(
            (loop, load)
            for loop in (self.outer, self.inner)
            for load in (product.left, product.right)
        ):
            e.store(
                e.offset(self.strides, "i64", number),
                frame.parameter(load.form.coefficient(loop.var)),
            )
        root = Cursor(frame)
        panels, blocks, block_rows, height = map(
            frame.parameter, (self.panels, self.blocks, self.block_rows, self.height)
        )
        # Threads each read all of the smaller operand, and their own part of the larger.
        left_size = min(hint(self.height * self.depth), hint(product.left.buffer.size))
        right_size = hint(self.columns.extent * self.depth)
        right_larger = right_size > left_size + hint(self.height * self.columns.extent) // 2
        by_panel = frame.parameter(int(right_larger)).differs(0)
        listed = Variable(e.constant(-1))
        with e.loop(frame.first, frame.last, 1, listed, nonempty=True) as unit:
            minor = e.select(by_panel, blocks, panels)
            major = unit // minor
            fast = unit - major * minor
            batch: Term = 0
            if self.batch:
                count = e.select(by_panel, panels, blocks)
                batch, major = major // count, major % count
            panel, block = e.select(by_panel, major, fast), e.select(by_panel, fast, major)
            first_row = block * block_rows
            rows = e.least(block_rows, height - first_row)
            with e.when(block.differs(listed.value), listed):
                listed.value = block
                self._list_rows(first_row, rows)
            indices = frame.coordinates(e.reg(batch), self.batch)
            cursor = root.at({loop.var: i for loop, i in zip(self.batch, indices, strict=True)})
            self._block(cursor, panel, rows)

    def _list_rows(self, first: Reg, count: Reg) -> None:
        """Notes each row's coordinates, and where it starts in the left operand."""
        e, frame = self.e, self.frame
        at = [Variable(index) for index in frame.coordinates(first, self.rows)]
        with e.loop(0, count, 1, *at, nonempty=True) as row:
            offset = e.constant(0)
            for loop, index, place in zip(self.rows, at, self.places, strict=True):
                offset += index.value * frame.stride(self.product.left.form, loop.var)
                e.store(e.offset(place, "i64", row), index.value)
            e.store(e.offset(self.offsets, "i64", row), offset)
            carry: Term = 1
            for loop, index in zip(self.rows[::-1], at[::-1], strict=True):
                index.value += carry
                if loop is not self.rows[0]:
                    full = index.value.equals(frame.size(loop.extent, loop.var))
                    index.value, carry = e.select(full, 0, index.value), full.cast("zext", "i64")

    def _tiles(self) -> list[Helper]:
        """The function for each height. Where the rows are known, only two heights can occur."""
        heights: Sequence[int] = range(1, self.tile_rows + 1)
        if is_static([self.height]):
            last = (hint(self.height) - 1) % self.tile_rows + 1
            heights = [last] * (self.tile_rows - 1) + [min(hint(self.height), self.tile_rows)]
        adjacent = same(self.product.left.form.coefficient(self.inner.var), 1)
        target, element = self.frame.target, self.element
        return [Helper(tile_function(target, element, n, self.vectors, adjacent)) for n in heights]

    def _block(self, cursor: Cursor, panel: Reg, rows: Reg) -> None:
        e, frame, product, width = self.e, self.frame, self.product, self.product.width
        functions = frame.table(self._tiles())
        outer_step, inner_step = self._depth_steps()
        steps: list[Term] = [1] * len(self.far)
        steps += frame.parameter(outer_step), frame.parameter(inner_step)
        # While the tiles of a block go through a packed panel, they fetch what comes next.
        packed = same(product.right.form.coefficient(self.inner.var), width)
        tiles = _ceil(min(self.block_rows, hint(self.height)), self.tile_rows)
        pace = frame.parameter(min(_ceil(width * self.item, tiles), 64) if packed else 0)
        done, total = Variable(e.constant(0)), frame.parameter(self.depth)
        with contextlib.ExitStack() as entered:
            place, counts = cursor.at(dict.fromkeys(product.panel.terms, panel)), []
            for loop, step in zip([*self.far, self.outer, self.inner], steps, strict=True):
                extent = frame.parameter(loop.extent)
                index = entered.enter_context(e.loop(0, extent, step, done, nonempty=True))
                place = place.at({loop.var: index})
                counts.append(e.least(extent - index, step))
            left, right = (place.pointer(x.buffer, x.form) for x in (product.left, product.right))
            covered, resume = counts[-2] * counts[-1], done.value
            done.value += covered
            ahead = Variable(e.offset(right, self.element, covered * width))
            with e.loop(0, rows, self.tile_rows, ahead, nonempty=True) as row:
                height = e.least(rows - row, self.tile_rows)
                # With one block of depth, every tile can use the same few lines of cache.
                sums = e.offset(
                    self.sums, self.element, e.select(covered.equals(total), 0, row) * width
                )
                operands = left, e.offset(self.offsets, "i64", row), right, sums, self.strides
                tile = e.word(functions, height - 1, "ptr")
                e.call(tile, "void", 0, *operands, ahead.value, *counts[-2:], resume, pace)
                ahead.value = e.offset(ahead.value, "i8", covered * pace)
                with e.when(done.value.equals(total)):
                    self._epilogue(cursor, panel * width, sums, row, height)

    def _epilogue(self, cursor: Cursor, column: Reg, sums: Reg, first_row: Reg, rows: Reg) -> None:
        e, columns, width = self.e, self.columns, self.product.width
        mask = None
        if exact_quotient(columns.extent, width) is None:
            mask = e.first_lanes(self.frame.size(columns.extent, columns.var) - column, width)
        cursor = cursor.along(columns.var, column, width, mask)
        with e.loop(0, rows, nonempty=True) as row:
            pairs = zip(self.rows, self.places, strict=True)
            indices = {loop.var: e.word(place, first_row + row) for loop, place in pairs}
            indices[TOTAL] = e.load(e.offset(sums, self.element, row * width), self.element, width)
            (place := cursor.at(indices)).store(self.frame.kernel.stores)
            for buffer, form in self._streamed():
                size = width * buffer.dtype.size
                for skip in range(size, 2 * size, LINE_BYTES):
                    e.prefetch(e.offset(place.pointer(buffer, form), "i8", skip), 2)

    def _streamed(self) -> list[tuple[Value, Form]]:
        """What the epilogue walks row by row, and so fetches ahead for the next panel."""
        kernel, operands = self.frame.kernel, (self.product.left, self.product.right)
        touched = [(x.buffer, x.form) for x in kernel.loads() if x not in operands]
        touched += [(store.buffer, store.form) for store in kernel.stores]
        return [
            (buffer, form)
            for buffer, form in touched
            if same(form.coefficient(self.columns.var), 1)
            and not all(same(form.coefficient(loop.var), 0) for loop in self.rows)
            and not any(var.value for var in form.terms)
        ]
