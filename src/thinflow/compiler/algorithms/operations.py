"""What the bodies of kernels can do beyond the operations of `compiler.native`."""

from __future__ import annotations

import numpy as np

from thinflow.compiler.cpu.emitter import Emitter, Reg, Variable
from thinflow.compiler.native.operations import Operation
from thinflow.compiler.native.views import Term, View, as_float, as_number, check

# LLVM splits such a vector where registers are narrower.
_SCANNED_AT_ONCE = 32


@Operation
def local_array(e: Emitter, count: int, dtype: type[np.number]) -> View:
    """A constant number of elements on the stack, with no particular content."""
    kind = np.dtype(dtype)
    return View(e.stack(count * kind.itemsize, "i8"), e.constant(count), kind)


@Operation
def square_root(e: Emitter, x: Term) -> Reg:
    return e.intrinsic("sqrt", as_float(e, x))


def _element(floats: View) -> str:
    return "float" if floats.dtype.itemsize == 4 else "double"


@Operation
def load_lanes(e: Emitter, floats: View, index: Term, lanes: int) -> Reg:
    """A vector of floats in their own precision. Arithmetic works between such vectors only."""
    first = as_number(e, index)
    floats.check_index(first + (lanes - 1))
    check(e, first >= 0)
    return e.load(e.offset(floats.pointer, _element(floats), first), _element(floats), lanes)


@Operation
def store_lanes(e: Emitter, floats: View, index: Term, vector: Reg) -> None:
    first = as_number(e, index)
    floats.check_index(first + (vector.lanes - 1))
    check(e, first >= 0)
    e.store(e.offset(floats.pointer, _element(floats), first), vector)


@Operation
def spread(e: Emitter, floats: View, index: Term, lanes: int) -> Reg:
    """A vector with one element in every lane."""
    floats.check_index(at := as_number(e, index))
    return e.splat(e.load(e.offset(floats.pointer, _element(floats), at), _element(floats)), lanes)


@Operation
def turn_tile(
    e: Emitter, target: View, height: Term, source: View, width: Term, lanes: int
) -> None:
    """Transposes a square of floats. Rows are `width` apart in the source, and `height` after."""
    rows = [load_lanes.emit(e, source, width * line, lanes) for line in range(lanes)]
    for line, column in enumerate(e.transposed(rows)):
        store_lanes.emit(e, target, height * line, column)


@Operation
def add_scaled(e: Emitter, totals: View, terms: View, factor: Term) -> None:
    """`totals += terms * factor` for floats of one dtype, in vectors and in their own precision."""
    check(e, totals.length.equals(terms.length))
    element = _element(totals)
    scale, lanes = as_float(e, factor).cast("fptrunc", element), 32 // totals.dtype.itemsize
    whole = totals.length & -lanes
    for start, stop, width in ((0, whole, lanes), (whole, totals.length, 0)):
        with e.loop(start, stop, width or 1) as at:
            place, term = (
                e.offset(totals.pointer, element, at),
                e.offset(terms.pointer, element, at),
            )
            e.store(
                place, e.fma(e.load(term, element, width), scale, e.load(place, element, width))
            )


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
