"""Emits the kernels that are a nest of loops: element-wise work, copies, reductions and scans."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence

from thinflow.compiler.cpu import elements
from thinflow.compiler.cpu.elements import element_of, stored_as
from thinflow.compiler.cpu.emitter import Reg, Term, Variable, coordinates
from thinflow.compiler.cpu.frame import MOST_SPACING, TOTAL, Cursor, Frame
from thinflow.compiler.cpu.windows import Neighbours, find_neighbours
from thinflow.compiler.evaluate import identity_of
from thinflow.compiler.extents import Dim, exact_quotient, hint, is_static, same
from thinflow.compiler.forms import Form, Loop, merge_loops
from thinflow.compiler.fusion import weight
from thinflow.compiler.ir import Value
from thinflow.compiler.kernels import Kernel, Load, Reduction
from thinflow.core import dtypes
from thinflow.core.dtypes import DType

# Threads share the outermost loop that has this many steps, which is enough to balance a few.
_ENOUGH_UNITS = 16
# From this many cycles, outer loops are shared as one until they have enough steps for any number.
_LONG_CYCLES, _MANY_UNITS = 100_000, 256
# A sum of more float32 terms than this, in each lane, is kept in float64.
_MOST_NARROW_TERMS = 256
# The loops of a window up to 5 by 5 are unrolled.
_MOST_UNROLLED = 25
_BAND = 8
# A few vectors of each of many rows would be too little for the processor to fetch ahead.
_STRIP = 128
LINE_BYTES = 64


def work(kernel: Kernel) -> int:
    """Roughly the instructions for one element."""
    return sum(weight(expr.op) for expr in kernel.exprs if expr.op != "number") + len(kernel.stores)


class LoopNest:
    """After `emit`, `units` is how many pieces threads can share and `cycles` estimates them."""

    def __init__(self, frame: Frame, is_part: bool = False) -> None:
        """The loops of a chain's part are not shared among threads."""
        self.frame, self.e, self.kernel = frame, frame.e, frame.kernel
        kernel, reduction = self.kernel, self.kernel.reduction
        self.loops = merge_loops(kernel.variables, kernel.forms())
        self.reducing = merge_loops(reduction.variables, kernel.forms()) if reduction else []
        self.terms = math.prod(loop.extent for loop in self.reducing)
        self.lanes = frame.target.lanes(max(store.buffer.dtype.size for store in kernel.stores))
        self.in_rows = reduction is not None and reduction.along_rows
        self.across_rows = self.in_rows and not is_part and self._has_many_short_rows()
        self.in_rows &= not self.across_rows
        self.across = self._transposed_loop()
        innermost = (
            self.loops[-1] if self.loops and not (self.in_rows or kernel.in_scalars) else None
        )
        self.vector = None if innermost is None or innermost.var in kernel.serial else innermost
        self.windows = None
        if self.vector is not None and len(self.loops) > 1 and not (is_part or self.across_rows):
            self.windows = find_neighbours(kernel, self.loops[-2], self.reducing, frame.target)
        self.abreast = self.windows and self.windows.loop
        self.width = self._width()
        self.strip = 0 if is_part else self._strip_width()
        self.fetched: list[tuple[Value, Form]] = []
        """What each step of the vector loop asks the cache for, to be used later."""
        self.banded = None if is_part else self._banded_loop()
        shareable = [loop for loop in self.loops if not (is_part or loop.var in kernel.serial)]
        shareable.sort(key=lambda loop: loop is not self.banded)
        self.shared = max(
            shareable, key=lambda loop: min(hint(self._units(loop)), _ENOUGH_UNITS), default=None
        )
        vectors = self.terms * math.prod(self._steps(loop) for loop in self.loops)
        if self.in_rows:
            vectors = math.prod(loop.extent for loop in self.loops) * (self.terms // self.lanes + 3)
        self.cycles = vectors * (2 + work(kernel) // 2)
        self.leading: list[Loop] = []
        """The loops outside `shared` whose steps also count as units."""
        if self.shared is not None and hint(self.cycles) >= _LONG_CYCLES:
            self._share_more(shareable, self.shared)
        self.units = math.prod(
            self._units(x) for x in (*self.leading, self.shared) if x is not None
        )
        self.first, self.last = self.e.arguments[2:]
        """The units of `shared` that are to be done."""

    def _has_many_short_rows(self) -> bool:
        """Whether a vector should hold one element of many rows, as for sums over x, y and z."""
        kernel = self.kernel
        if len(self.reducing) != 1 or not is_static([self.terms]) or self.terms > MOST_SPACING:
            return False
        if not self.loops or kernel.in_scalars or any(store.reduced for store in kernel.stores):
            return False
        steps = [form.coefficient(self.loops[-1].var) for form in kernel.forms()]
        near = is_static(steps) and all(0 <= step <= MOST_SPACING for step in steps)
        from_data = any(var.value for form in kernel.forms() for var in form.terms)
        return near and not from_data and hint(self.loops[-1].extent) >= 2 * self.lanes

    def _share_more(self, shareable: list[Loop], shared: Loop) -> None:
        if hint(self._units(shared)) >= _MANY_UNITS:
            return
        special = [
            x for x in shareable if x in (self.banded, self.across, self.abreast, self.vector)
        ]
        chosen: list[Loop] = []
        for loop in [x for x in shareable if x not in special] + special[:1]:
            if math.prod(hint(x.extent) for x in chosen) < _MANY_UNITS:
                chosen.append(loop)
        if math.prod(hint(self._units(x)) for x in chosen) > hint(self._units(shared)):
            *self.leading, self.shared = chosen

    @contextlib.contextmanager
    def _leading_loops(self, root: Cursor) -> Iterator[Cursor]:
        """Visits each step of the leading loops that has some of this call's units."""
        if not self.leading or self.shared is None:
            yield root
            return
        e, frame = self.e, self.frame
        each, (first, last) = frame.parameter(self._units(self.shared)), e.arguments[2:]
        with e.loop(first // each, (last - 1) // each + 1, nonempty=True) as step:
            self.first = e.intrinsic("smax", first - step * each, 0)
            self.last = e.least(last - step * each, each)
            indices = coordinates(step, [frame.size(x.extent, x.var) for x in self.leading])
            yield root.at({x.var: index for x, index in zip(self.leading, indices, strict=True)})

    def _granule(self, loop: Loop) -> int:
        if loop is self.banded:
            return _BAND
        if self.windows and loop is self.abreast:
            return self.windows.count
        if self.strip and loop is self.vector:
            return self.strip
        return self.width if loop is self.vector or loop is self.across else 1

    def _units(self, loop: Loop) -> Dim:
        return (loop.extent + self._granule(loop) - 1) // self._granule(loop)

    def _steps(self, loop: Loop) -> Dim:
        return loop.extent // self.lanes + 1 if loop is self.vector else loop.extent

    def _width(self) -> int:
        """The elements in a step of the vector loop. Several vectors hide each other's latency."""
        if self.vector is None or self.across is not None:
            return self.lanes
        extent, load = self.vector.extent, work(self.kernel)
        most = 4 if load <= 16 else 2 if load <= 128 else 1
        if self.reducing and self._unrolled():
            most = min(most, 2)
        if self.windows:
            most = 1
        if not is_static([extent]):
            return most * self.lanes
        if extent < self.lanes and all(expr.op != "philox" for expr in self.kernel.exprs):
            return hint(
                extent
            )  # Such as the channels of a picture. A masked store can take 40 cycles.
        fitting = [n for n in (4, 2, 1) if n <= most and extent >= n * self.lanes] or [1]
        exact = [n for n in fitting if extent % (n * self.lanes) == 0 or extent >= 1024]
        return (exact or fitting)[0] * self.lanes

    def _unrolled(self) -> bool:
        small = is_static([self.terms]) and self.terms <= _MOST_UNROLLED
        return small and not self.in_rows and self.terms * work(self.kernel) <= 256

    def _strip_width(self) -> int:
        """For a long reduction down wide columns, how many of them to take along each row."""
        reduction = self.kernel.reduction
        if self.vector is None or reduction is None or reduction.term.dtype.size < 4:
            return 0
        columns, rows = hint(self.vector.extent), hint(self.terms)
        if any(store.reduced for store in self.kernel.stores) or rows < 64 or columns < 2 * _STRIP:
            return 0
        return _STRIP * (2 if columns >= 8 * _STRIP else 1) if rows * columns >= 1 << 16 else 0

    def _transposed_loop(self) -> Loop | None:
        """For a copy that reads along another loop than it writes, that loop."""
        kernel = self.kernel
        if len(kernel.exprs) != 1 or len(kernel.stores) != 1 or len(self.loops) < 2:
            return None
        load, last = kernel.exprs[0], self.loops[-1]
        if not isinstance(load, Load) or load.dtype.size < 4 or hint(last.extent) < 4:
            return None
        if hint(load.form.coefficient(last.var)) in (0, 1):
            return None
        if not same(kernel.stores[0].form.coefficient(last.var), 1):
            return None
        unit = (loop for loop in self.loops if same(load.form.coefficient(loop.var), 1))
        return next((loop for loop in unit if hint(loop.extent) >= 4), None)

    def _banded_loop(self) -> Loop | None:
        """For a copy that cuts long rows into panels, the loop over those rows."""
        if self.vector is None or self.reducing or self.across or self.kernel.serial:
            return None
        if len(self.loops) < 3 or hint(self.vector.extent) > 128:
            return None
        *_, panels, rows, columns = self.loops
        steps = (
            [x.form.coefficient(n.var) for n in (panels, columns)] for x in self.kernel.loads()
        )
        cuts = any(same(panel, columns.extent) and same(column, 1) for panel, column in steps)
        return rows if cuts and hint(rows.extent) >= 4 * _BAND else None

    @contextlib.contextmanager
    def _outer_loops(self, root: Cursor) -> Iterator[Cursor]:
        """A band of rows is read from end to end, while each panel gets a run of whole lines."""
        e, banded = self.e, self.banded
        outer = [
            loop
            for loop in self.loops
            if loop not in (self.vector, self.across, self.abreast, banded, *self.leading)
        ]
        if banded is None:
            with self._nested(root, outer) as cursor:
                yield cursor
            return
        start, stop = self._bounds(banded, root)
        with (
            self._nested(root, outer[:-1]) as place,
            e.loop(start, stop, _BAND, nonempty=True) as first,
            self._nested(place, outer[-1:]) as cursor,
            e.loop(first, e.least(first + _BAND, stop), nonempty=True) as row,
        ):
            yield cursor.at({banded.var: row})

    def emit(self, root: Cursor | None = None) -> None:
        with (
            self._leading_loops(root or Cursor(self.frame)) as top,
            self._outer_loops(top) as cursor,
        ):
            if self.across is not None:
                self._transpose(cursor)
            elif self.windows:
                self._slide(cursor, self.windows)
            elif self.strip:
                assert self.kernel.reduction is not None
                for kept in self._by_total_dtype(self.kernel.reduction, 1):
                    self._reduce_strips(cursor, kept)
            elif self.vector is not None:
                self._vectors(cursor, self.vector, self.width, self.lanes, self._element)
            else:
                self._element(cursor)

    def _bounds(self, loop: Loop, cursor: Cursor) -> tuple[Term, Reg]:
        granule, reduction = self._granule(loop), self.kernel.reduction
        if loop is self.shared and granule == 1:
            return self.first, self.last
        extent = self.frame.size(loop.extent, loop.var)
        if loop is self.shared:
            return self.first * granule, self.e.least(self.last * granule, extent)
        if reduction and reduction.remaining and loop in self.reducing:
            return 0, self.e.least(extent, cursor.value(reduction.remaining))
        return 0, extent

    @contextlib.contextmanager
    def _nested(
        self, cursor: Cursor, loops: Sequence[Loop], *carried: Variable
    ) -> Iterator[Cursor]:
        with contextlib.ExitStack() as entered:
            for loop in loops:
                opened = self.e.loop(*self._bounds(loop, cursor), 1, *carried, nonempty=True)
                cursor = cursor.at({loop.var: entered.enter_context(opened)})
            yield cursor

    def _vectors(
        self,
        cursor: Cursor,
        loop: Loop,
        width: int,
        tail: int,
        body: Callable[[Cursor], None],
        *carried: Variable,
        bounds: tuple[Term, Reg] | None = None,
    ) -> None:
        """Steps through `loop` by `width` elements, and through what is left under a mask."""
        e, (start, stop) = self.e, bounds or self._bounds(loop, cursor)
        cut = self.kernel.reduction and self.kernel.reduction.remaining and loop in self.reducing
        whole = exact_quotient(loop.extent, width) is not None and not cut
        if not (is_static([loop.extent]) and loop.extent < width):
            end = stop if whole else stop & -width
            with e.loop(start, end, width, *carried, nonempty=whole) as first:
                body(place := cursor.along(loop.var, first, width, None))
                for buffer, form in self.fetched:
                    for skip in range(0, width * buffer.dtype.size, LINE_BYTES):
                        e.prefetch(e.offset(place.pointer(buffer, form), "i8", skip), 2)
            start = end
        if not whole:
            with e.loop(start, stop, tail, *carried) as first:
                body(cursor.along(loop.var, first, tail, e.first_lanes(stop - first, tail)))

    def _slide(self, cursor: Cursor, windows: Neighbours) -> None:
        """Takes several windows in each step, and those that are left over one at a time."""
        assert self.vector is not None
        e, loop, (start, stop) = self.e, windows.loop, self._bounds(windows.loop, cursor)
        end = stop - (stop - start) % windows.count
        stretches = [(start, end, windows.count), (end, stop, 1)]
        for first, last, count in stretches[
            : 1 + (exact_quotient(loop.extent, windows.count) is None)
        ]:
            with e.loop(first, last, count) as index:
                body = functools.partial(windows.emit, self.kernel, count=count)
                self._vectors(
                    cursor.at({loop.var: index}), self.vector, self.width, self.lanes, body
                )

    def _element(self, cursor: Cursor) -> None:
        reduction, stores = self.kernel.reduction, [x for x in self.kernel.stores if not x.reduced]
        if reduction is None:
            return cursor.store(stores)
        lanes = 2 * self.frame.target.lanes(reduction.term.dtype.size) if self.in_rows else 1
        shared_by = lanes
        if self.in_rows and is_static([extent := self.reducing[-1].extent]):
            # Lanes beyond a short row would only ever hold the identity.
            lanes = min(lanes, max(1 << (int(extent) - 1).bit_length(), 2))
        for kept in self._by_total_dtype(reduction, shared_by):
            total = self._reduce(cursor, reduction, kept, lanes if self.in_rows else cursor.lanes)
            cursor.at({TOTAL: total}).store(stores)

    def _by_total_dtype(self, reduction: Reduction, sums: int) -> Iterator[DType]:
        """That of each of several running totals, among which the terms are shared.

        If it depends on the call's sizes it gives both, each inside a branch of the code.
        """
        dtype, most = reduction.term.dtype, _MOST_NARROW_TERMS * sums
        scanning = any(x.reduced and x.expr.op == "total" for x in self.kernel.stores)
        if reduction.kind != "add" or dtype is not dtypes.float32 or scanning:
            yield dtype
        elif is_static([self.terms]):
            yield dtypes.float64 if self.terms > most else dtype
        else:
            long = self.frame.parameter(self.terms) > most
            for kept, test in ((dtypes.float64, long), (dtype, ~long)):
                with self.e.when(test):
                    yield kept

    def _with_term(self, place: Cursor, reduction: Reduction, total: Reg, kept: DType) -> Reg:
        kind, term = reduction.kind, reduction.term
        fuses = kind == "add" and reduction.of_products and term.dtype is kept and kept.is_floating
        if fuses and not any(store.reduced for store in self.kernel.stores):
            return self.e.fma(*map(place.value, term.args), total)  # type: ignore[call-arg]
        operands = total, place.value(term).cast("fpext", element_of(kept))
        return elements.compute(self.e, kind, operands, kept, kept)

    def _reduce_strips(self, cursor: Cursor, kept: DType) -> None:
        """Keeps the totals of a strip of columns in memory. Each is summed as `_reduce` would."""
        e, reduction, columns = self.e, self.kernel.reduction, self.vector
        assert reduction is not None and columns is not None
        element, (start, stop) = stored_as(kept), self._bounds(columns, cursor)
        totals = e.stack(self.strip, element)

        def slot(place: Cursor) -> Reg:
            return e.offset(totals, element, place.indices[columns.var] - first)

        def add(place: Cursor) -> None:
            total = e.load(at := slot(place), element, place.lanes)
            e.store(at, self._with_term(place, reduction, total, kept))

        def finish(place: Cursor) -> None:
            total = e.load(slot(place), element, place.lanes)
            total = total.cast("fptrunc", element_of(reduction.term.dtype))
            place.at({TOTAL: total}).store(self.kernel.stores)

        with e.loop(start, stop, self.strip, nonempty=True) as first:
            bounds = first, e.least(first + self.strip, stop)
            with e.loop(0, self.strip, self.lanes, nonempty=True) as at:
                identity = e.constant(identity_of(reduction.kind, kept), element, self.lanes)
                e.store(e.offset(totals, element, at), identity)
            with self._nested(cursor, self.reducing) as row:
                self._vectors(row, columns, 2 * self.lanes, self.lanes, add, bounds=bounds)
            self._vectors(cursor, columns, self.lanes, self.lanes, finish, bounds=bounds)

    def _reduce(self, cursor: Cursor, reduction: Reduction, kept: DType, lanes: int) -> Reg:
        e, dtype, kind = self.e, reduction.term.dtype, reduction.kind
        inside = [store for store in self.kernel.stores if store.reduced]
        total = Variable(e.constant(identity_of(kind, kept), element_of(kept), lanes))

        def step(place: Cursor) -> None:
            new = self._with_term(place, reduction, total.value, kept)
            masked = self.in_rows and place.mask is not None
            total.value = e.select(place.mask, new, total.value) if masked else new  # type: ignore[arg-type]
            place.at({TOTAL: total.value}).store(inside)

        if self.in_rows:
            with self._nested(cursor, self.reducing[:-1], total) as place:
                self._vectors(place, self.reducing[-1], lanes, lanes, step, total)
            while (count := total.value.lanes) > 1:
                halves = range(count // 2), range(count // 2, count)
                parts = [e.shuffle(total.value, total.value, half) for half in halves]
                total.value = elements.compute(e, kind, parts, kept, kept)
            total.value = e.lane(total.value, 0)
        elif self.across_rows:  # The order is that of the lanes above, so no bit changes.
            parts = [identity := total.value] * (1 << (int(self.terms) - 1).bit_length())
            for index in range(self.terms):
                place = cursor.at({self.reducing[0].var: index})
                parts[index] = self._with_term(place, reduction, identity, kept)
            while len(parts) > 1:
                pairs = zip(parts, parts[len(parts) // 2 :], strict=False)
                parts = [elements.compute(e, kind, pair, kept, kept) for pair in pairs]
            total.value = parts[0]
        elif self._unrolled():
            self._unroll(cursor, self.reducing, step)
        else:
            with self._nested(cursor, self.reducing, total) as place:
                step(place)
        return total.value.cast("fptrunc", element_of(dtype))

    def _unroll(
        self, cursor: Cursor, loops: Sequence[Loop], step: Callable[[Cursor], None]
    ) -> None:
        if not loops:
            return step(cursor)
        for index in range(loops[0].extent):
            self._unroll(cursor.at({loops[0].var: index}), loops[1:], step)

    def _transpose(self, cursor: Cursor) -> None:
        """Copies square tiles: a vector is loaded for each row and stored for each column."""
        assert self.across is not None and self.vector is not None
        e, side, (load,), (store,) = self.e, self.lanes, self.kernel.loads(), self.kernel.stores
        element, read, written = stored_as(load.dtype), self.across, self.vector
        (first_column, columns), (first_row, rows) = (
            self._bounds(x, cursor) for x in (read, written)
        )
        with (
            e.loop(first_column, columns, side, nonempty=True) as column,
            e.loop(first_row, rows, side, nonempty=True) as row,
        ):
            corner = cursor.at({read.var: column, written.var: row})
            source = corner.start(load.buffer, load.form)
            target = corner.start(store.buffer, store.form)
            masks = [
                None if exact_quotient(loop.extent, side) is not None else e.first_lanes(left, side)
                for loop, left in ((read, columns - column), (written, rows - row))
            ]

            def places(start: Reg, stride: Term, left: Reg, mask: Reg | None) -> list[Reg]:
                # Past the edge the last line is repeated, so no access needs a branch.
                lines = [n if mask is None else e.least(left - 1, n) for n in range(side)]
                return [e.offset(start, element, stride * line) for line in lines]

            stride = self.frame.stride(load.form, written.var)
            tile = [
                e.load(at, element, side, masks[0])
                for at in places(source, stride, rows - row, masks[1])
            ]
            tile = e.transposed(tile)
            stride = self.frame.stride(store.form, read.var)
            targets = places(target, stride, columns - column, masks[0])
            # Backward, so that the last real line overwrites those that only repeat its place.
            for at, line in zip(targets[::-1], tile[::-1], strict=True):
                e.store(at, line, masks[1])
