"""What the bodies of kernels can do beyond the operations of `compiler.native`."""

from __future__ import annotations

import numpy as np

from thinflow.compiler.cpu.emitter import Emitter, Reg, Variable
from thinflow.compiler.native.operations import Operation
from thinflow.compiler.native.views import Floats, Term, View, as_float, as_number, check

# LLVM splits such a vector where registers are narrower.
_SCANNED_AT_ONCE = 32


@Operation
def local_array(e: Emitter, count: int, dtype: type[np.number]) -> View:
    """A constant number of elements on the stack, with no particular content."""
    kind = np.dtype(dtype)
    return View(e.stack(count * kind.itemsize, "i8"), e.constant(count), kind)


@Operation
def local_like(e: Emitter, count: int, like: View) -> View:
    """`local_array` in the dtype of another array."""
    return local_array.emit(e, count, like.dtype)


@Operation
def epsilon_of(e: Emitter, floats: View) -> float:
    """The distance from 1 to the next number of an array's dtype."""
    return float(np.finfo(floats.dtype).eps)


@Operation
def square_root(e: Emitter, x: Term) -> Reg:
    return e.intrinsic("sqrt", as_float(e, x))


def float_type(floats: View) -> str:
    return "float" if floats.dtype.itemsize == 4 else "double"


@Operation
def load_lanes(e: Emitter, floats: View, index: Term, lanes: int) -> Reg:
    """A vector of floats in their own precision. Arithmetic works between such vectors only."""
    first = as_number(e, index)
    floats.check_index(first + (lanes - 1))
    check(e, first >= 0)
    return e.load(e.offset(floats.pointer, float_type(floats), first), float_type(floats), lanes)


@Operation
def store_lanes(e: Emitter, floats: View, index: Term, vector: Reg) -> None:
    first = as_number(e, index)
    floats.check_index(first + (vector.lanes - 1))
    check(e, first >= 0)
    e.store(e.offset(floats.pointer, float_type(floats), first), vector)


@Operation
def load_some(e: Emitter, floats: View, index: Term, count: Term, lanes: int) -> Reg:
    """`load_lanes` of just the first `count` lanes. The others are zero."""
    first = as_number(e, index)
    used = floats.part(first, first + e.least(count, lanes))
    return e.load(used.pointer, float_type(floats), lanes, e.first_lanes(count, lanes))


@Operation
def store_some(e: Emitter, floats: View, index: Term, count: Term, vector: Reg) -> None:
    """Stores the first `count` lanes. Doubles are rounded if the array is of float32."""
    first = as_number(e, index)
    used = floats.part(first, first + e.least(count, vector.lanes))
    mask = e.first_lanes(count, vector.lanes)
    e.store(used.pointer, vector.cast("fptrunc", float_type(floats)), mask)


@Operation
def spread(e: Emitter, floats: View, index: Term, lanes: int) -> Reg:
    """A vector with one element in every lane."""
    floats.check_index(at := as_number(e, index))
    return e.splat(
        e.load(e.offset(floats.pointer, float_type(floats), at), float_type(floats)), lanes
    )


@Operation
def turn_tile(
    e: Emitter, target: View, height: Term, source: View, width: Term, lanes: int
) -> None:
    """Transposes a square of floats. Rows are `width` apart in the source, and `height` after."""
    rows = [load_lanes.emit(e, source, width * line, lanes) for line in range(lanes)]
    for line, column in enumerate(e.transposed(rows)):
        store_lanes.emit(e, target, height * line, column)


def turn(
    target: Floats, height: int, source: Floats, width: int, rows: int, columns: int, lanes: int
) -> None:
    """Transposes `rows` by `columns`. A source row has `width`, and a target row `height`."""
    tiled_rows, tiled_columns = rows // lanes * lanes, columns // lanes * lanes
    for i in range(0, tiled_rows, lanes):
        for j in range(0, tiled_columns, lanes):
            turn_tile(target[j * height + i :], height, source[i * width + j :], width, lanes)
    for i in range(rows):
        for j in range(tiled_columns if i < tiled_rows else 0, columns):
            target[j * height + i] = source[i * width + j]


def _stretches(e: Emitter, a: View, b: View) -> list[tuple[Term, Reg, int]]:
    """The start, the stop and the lanes of a loop over whole vectors, and of one over the rest."""
    check(e, a.length.equals(b.length))
    lanes = 32 // a.dtype.itemsize
    whole = a.length & -lanes
    return [(0, whole, lanes), (whole, a.length, 0)]


@Operation
def add_scaled(e: Emitter, totals: View, terms: View, factor: Term) -> None:
    """`totals += terms * factor` for floats of one dtype, in vectors and in their own precision."""
    element = float_type(totals)
    scale = as_float(e, factor).cast("fptrunc", element)
    for start, stop, lanes in _stretches(e, totals, terms):
        with e.loop(start, stop, lanes or 1) as at:
            place, term = (e.offset(each.pointer, element, at) for each in (totals, terms))
            e.store(
                place, e.fma(e.load(term, element, lanes), scale, e.load(place, element, lanes))
            )


@Operation
def inner_product(e: Emitter, a: View, b: View) -> Reg:
    """The sum of the products of two arrays of doubles."""
    sums = []
    for start, stop, lanes in _stretches(e, a, b):
        total = Variable(e.constant(0, "double", lanes))
        with e.loop(start, stop, lanes or 1, total) as at:
            x, y = (e.load(e.offset(v.pointer, "double", at), "double", lanes) for v in (a, b))
            total.value = e.fma(x, y, total.value)
        sums.append(total.value)
    first, second, third, fourth = (e.lane(sums[0], lane) for lane in range(4))
    return (first + third) + (second + fourth) + sums[1]


@Operation
def rotate(e: Emitter, a: View, b: View, cosine: Reg, sine: Reg) -> None:
    """Replaces two arrays of doubles with `a cosine + b sine` and `b cosine - a sine`."""
    for start, stop, lanes in _stretches(e, a, b):
        with e.loop(start, stop, lanes or 1) as at:
            places = [e.offset(each.pointer, "double", at) for each in (a, b)]
            x, y = (e.load(place, "double", lanes) for place in places)
            e.store(places[0], e.fma(x, cosine, y * sine))
            e.store(places[1], e.fma(y, cosine, -(x * sine)))


def matrix_at(matrices: Floats, number: int, rows: int, columns: int) -> Floats:
    return matrices[number * rows * columns : (number + 1) * rows * columns]


def row_at(matrix: Floats, row: int, width: int) -> Floats:
    return matrix[row * width : (row + 1) * width]


def exchange(a: Floats, b: Floats) -> None:
    for at in range(len(a)):
        a[at], b[at] = b[at], a[at]


def _keys(e: Emitter, view: View, index: Reg, descending: bool, lanes: int = 0) -> Reg:
    bits = 8 * view.dtype.itemsize
    integer, highest = f"i{bits}", 2 ** (bits - 1) - 1
    at = e.offset(view.pointer, integer, index)
    if view.dtype.kind != "f":
        key = e.load(at, integer, lanes)
        key = key if view.dtype.kind == "i" else key ^ ~highest
        return ~key if descending else key
    # Adding zero makes both zeros one, and the bits of a negative float count the wrong way.
    number = e.load(at, "float" if bits == 32 else "double", lanes)
    raw = ((-number if descending else number) + 0.0).cast("bitcast", integer)
    return e.select(number.equals(number), e.select(raw < 0, raw ^ highest, raw), highest)


@Operation
def sort_key(e: Emitter, view: View, index: Term, descending: bool) -> Reg:
    """A signed integer, as wide as the element, that sorts as it does. NaN always comes last."""
    view.check_index(position := as_number(e, index))
    return _keys(e, view, position, descending).cast("sext", "i64")


@Operation
def skip_keys_from(e: Emitter, view: View, start: Term, limit: Term, descending: bool) -> Reg:
    """A position from `start` on, before which no `sort_key` is below `limit`. It reads vectors."""
    at = Variable(e.intrinsic("smax", as_number(e, start), 0))
    bound = as_number(e, limit).cast("trunc", f"i{8 * view.dtype.itemsize}")
    with e.repeat(at) as again:
        again.value = at.value + _SCANNED_AT_ONCE <= view.length
        with e.when(again.value, at, again):
            below = _keys(e, view, at.value, descending, _SCANNED_AT_ONCE) < bound
            mask = e.make(f"bitcast {below} to i{_SCANNED_AT_ONCE}", f"i{_SCANNED_AT_ONCE}")
            clear = e.call(f"llvm.cttz.{mask.element}", mask.element, 0, mask, e.constant(0, "i1"))
            at.value += clear.cast("zext", "i64")
            again.value = mask.equals(0)
    return at.value
