"""Emits a product's epilogue, and gives the walk over its blocks the parameters for it.

Each result is one chain of multiply-adds in the order of the depth, so no choice of blocks changes
a bit.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeVar

from thinflow.compiler.cpu.elements import element_of
from thinflow.compiler.cpu.emitter import Module
from thinflow.compiler.cpu.frame import TOTAL, Cursor, Frame, Helper, Parameter
from thinflow.compiler.cpu.loops import LINE_BYTES, work
from thinflow.compiler.cpu.target import Target
from thinflow.compiler.cpu.threads import planned_threads
from thinflow.compiler.cpu.tiles import MOST_ROWS, Tile, most_rows, tile_function
from thinflow.compiler.cpu.walking import EPILOGUE_ARGUMENTS, MOST_BLOCK_ROWS, Word, walk_function
from thinflow.compiler.extents import Dim, exact_quotient, hint, is_static, same
from thinflow.compiler.forms import Form, Loop, Var, merge_loops
from thinflow.compiler.ir import Value
from thinflow.compiler.kernels import Kernel

# This much of a panel, and the next that is being fetched, fit any second-level cache.
_PANEL_BYTES = 1 << 17
_UNITS_PER_THREAD = 8
# With so few panels, all that a block stores can be fetched while the block before it runs.
_FEW_PANELS = 4
# More lines than this could not be on their way at once.
_FETCHED_BYTES = 2048
# Among this many rows, a last tile that is partly idle costs less than compiling lower ones.
_MANY_ROWS = 256
# A thread with this many rows keeps to them, since it has made them and will need their results.
_OWN_ROWS = 48
_Size = TypeVar("_Size", int, Dim)
_NOTHING = Loop(Var("none", 1), 1)


def _ceil(a: _Size, b: int) -> _Size:
    return (a + b - 1) // b


def _padded(loops: Sequence[Loop], count: int) -> list[Loop]:
    """Loops of one step are added, so that few walks serve all products."""
    return [*loops, *[_NOTHING] * (count - len(loops))]


class ProductNest:
    """`units` is how many pieces threads can share, and `cycles` estimates them."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        assert kernel.product is not None
        self.kernel, self.target = kernel, target
        self.product = product = kernel.product
        forms = kernel.forms()
        self.batch, self.rows, (self.columns,), depth = (
            merge_loops(variables, forms)
            for variables in (product.batch, product.rows, product.columns, product.depth)
        )
        *self.far, self.outer, self.inner = [_NOTHING] * (2 - len(depth)) + depth
        self.element, self.item = element_of(product.left.dtype), product.left.dtype.size
        self.lanes = min(target.lanes(self.item), product.width)
        self.vectors = product.width // self.lanes
        self.tile_rows = most_rows(target, self.vectors)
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
        most = MOST_BLOCK_ROWS // self.tile_rows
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

    def emit(self) -> tuple[str, list[Parameter]]:
        """The text of the walk, and its parameters."""
        product, width = self.product, self.product.width
        left, right = product.left, product.right
        batch = self.batch and _padded(self.batch, 2)
        rows = _padded(self.rows, 3 if len(self.rows) > 1 else 1)
        depth = [*self.far, self.outer, self.inner]
        outer_step, inner_step = self._depth_steps()
        lead, pace = self._fetching()
        (operands, first), (epilogue, second) = self._operands(), self._epilogue()
        words: dict[Word, Parameter] = {
            Word.OPERANDS: Helper(operands),
            Word.EPILOGUE: Helper(epilogue),
            Word.EPILOGUE_WORDS: first.words,
            Word.PANELS: self.panels,
            Word.PANEL_STRIDE: sum(map(right.form.coefficient, product.panel.terms)),
            Word.WIDTH: width,
            Word.HEIGHT: self.height,
            Word.BLOCKS: self.blocks,
            Word.BLOCK_ROWS: self.block_rows,
            Word.TILE_ROWS: self.tile_rows,
            Word.BY_PANEL: int(self._by_panel()),
            Word.DEPTH: self.depth,
            Word.OUTER_STEP: outer_step,
            Word.INNER_STEP: inner_step,
            Word.PACE: pace,
            Word.LEAD: lead,
        }
        parameters = [*(words[word] for word in sorted(words)), *self._tiles()]
        for loop in (*batch, *rows, *depth):
            parameters += loop.extent, *(x.form.coefficient(loop.var) for x in (left, right))
        text = walk_function(self.element, len(batch), len(rows), len(depth))
        return text, parameters + first.parameters + second.parameters

    def _fetching(self) -> tuple[Dim, int]:
        """`Word.LEAD` and `Word.PACE`: the next block's rows, if all panels stay in the cache."""
        left, right, width = self.product.left, self.product.right, self.product.width
        stride = left.form.coefficient(self.rows[-1].var) if self.rows else 0
        pace = _ceil(hint(stride) * self.tile_rows * self.item, hint(self.depth))
        stays = hint(self.panels * self.depth) * width * self.item <= 2 * _PANEL_BYTES
        adjacent = same(left.form.coefficient(self.inner.var), 1)
        if stays and adjacent and hint(self.blocks) > 1 and 0 < pace <= LINE_BYTES:
            loops = *self.far, self.outer
            last_taps = sum((x.extent - 1) * left.form.coefficient(x.var) for x in loops)
            return last_taps + self.block_rows * stride, pace
        if not same(right.form.coefficient(self.inner.var), width):
            return 0, 0
        tiles = _ceil(min(self.block_rows, hint(self.height)), self.tile_rows)
        return 0, min(_ceil(width * self.item, tiles), LINE_BYTES)

    def _by_panel(self) -> bool:
        """Threads each read all of the smaller operand, and their own part of the larger."""
        if hint(self.height) >= _OWN_ROWS * planned_threads():
            return False
        left_size = min(hint(self.height * self.depth), hint(self.product.left.buffer.size))
        right_size = hint(self.columns.extent * self.depth)
        return right_size > left_size + hint(self.height * self.columns.extent) // 2

    def _tiles(self) -> list[Parameter]:
        """The function for each height, which may be that of a higher tile."""
        full, height = self.tile_rows, hint(self.height)
        if is_static([self.height]):
            heights = [(height - 1) % full + 1, min(height, full)]
        else:
            heights = [full] if height >= _MANY_ROWS else [*range(2, full, 2), full]
        adjacent = same(self.product.left.form.coefficient(self.inner.var), 1)
        right = self.product.right
        far_apart = hint(right.form.coefficient(self.inner.var)) > 4 * self.product.width
        scattered = far_apart and hint(right.buffer.size) * self.item > 8 * _PANEL_BYTES
        kind = self.vectors, self.lanes, adjacent, scattered
        chosen = (next((x for x in heights if x >= n), 0) for n in range(1, MOST_ROWS + 1))
        return [n and Helper(tile_function(Tile(self.element, n, *kind))) for n in chosen]

    def _operands(self) -> tuple[str, Frame]:
        module = Module()
        with module.function("entry", "void", "ptr", "ptr", "ptr") as e:
            cursor = Cursor(frame := Frame(e, self.kernel, self.target))
            for side, load in enumerate((self.product.left, self.product.right)):
                start = cursor.pointer(load.buffer, load.form)
                e.store(e.offset(e.arguments[2], "ptr", side), start)
            if ahead := self._row_to_fetch():
                start = cursor.pointer(self.product.left.buffer, self.product.left.form)
                with e.loop(0, frame.parameter(ahead), LINE_BYTES, nonempty=True) as skip:
                    e.prefetch(e.offset(start, "i8", skip), 3)
        return module.text(), frame

    def _row_to_fetch(self) -> int:
        """The bytes of a single row, which another core may have written, to ask for at once."""
        is_one = same(self.height, 1) and not self.batch
        adjacent = same(self.product.left.form.coefficient(self.inner.var), 1)
        size = hint(self.inner.extent) * self.item if is_one and adjacent else 0
        return min(size, _FETCHED_BYTES)

    def _epilogue(self) -> tuple[str, Frame]:
        module, columns, width = Module(), self.columns, self.product.width
        with module.function("entry", "void", *EPILOGUE_ARGUMENTS) as e:
            frame, (column, _, _, batch, _) = Frame(e, self.kernel, self.target), e.arguments[2:]
            cursor = Cursor(frame).at({x.var: e.word(batch, n) for n, x in enumerate(self.batch)})
            if exact_quotient(columns.extent, width) is not None:
                self._store_rows(cursor.along(columns.var, column, width, None), 0)
            else:
                # LLVM takes ten times as long over a mask whose length is no power of two.
                for lanes in (1 << n for n in range(width.bit_length()) if width >> n & 1):
                    first = column + (skipped := width % lanes)
                    mask = e.first_lanes(frame.size(columns.extent, columns.var) - first, lanes)
                    self._store_rows(cursor.along(columns.var, first, lanes, mask), skipped)
        return module.text(), frame

    def _store_rows(self, cursor: Cursor, skipped: int) -> None:
        """For the cursor's columns, which follow the `skipped` ones of the panel."""
        e, width = cursor.frame.e, self.product.width
        count, sums, _, rows = e.arguments[3:]
        with e.loop(0, count, nonempty=True) as row:
            indices = {
                loop.var: e.word(rows, row + number * MOST_BLOCK_ROWS)
                for number, loop in enumerate(self.rows)
            }
            own_sums = e.offset(sums, self.element, row * width + skipped)
            indices[TOTAL] = e.load(own_sums, self.element, cursor.lanes)
            (place := cursor.at(indices)).store(self.kernel.stores)
            for buffer, form in self._streamed():
                size = buffer.dtype.size
                lead = cursor.frame.parameter(self._to_later_unit(form) * size)
                later = e.offset(place.pointer(buffer, form), "i8", lead)
                for skip in range(0, cursor.lanes * size, LINE_BYTES):
                    e.prefetch(e.offset(later, "i8", skip), 2)

    def _to_later_unit(self, form: Form) -> Dim:
        """The elements from a place in one unit to the same place in one that comes soon."""
        if hint(self.panels) <= _FEW_PANELS or self._by_panel():
            return self.block_rows * form.coefficient(self.rows[-1].var)
        return self.product.width

    def _streamed(self) -> list[tuple[Value, Form]]:
        """What the epilogue walks row by row, and so fetches ahead."""
        kernel, operands = self.kernel, (self.product.left, self.product.right)
        touched = [(x.buffer, x.form) for x in kernel.loads() if x not in operands]
        touched += [(store.buffer, store.form) for store in kernel.stores]
        return [
            (buffer, form)
            for buffer, form in touched
            if same(form.coefficient(self.columns.var), 1)
            and not all(same(form.coefficient(loop.var), 0) for loop in self.rows)
            and not any(var.value for var in form.terms)
        ]
