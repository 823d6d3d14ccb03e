"""What native functions can do beyond Python's operators: bit tricks and moves of bytes."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

from thinflow.compiler.cpu.emitter import Emitter, Reg, Variable
from thinflow.compiler.native.views import BYTE, Term, View, as_float, as_number, as_view, check


class Operation:
    """A function that the translator runs, on an emitter and its arguments, and does not inline."""

    def __init__(self, emit: Callable[..., Term]) -> None:
        self.emit = emit
        self.__doc__ = emit.__doc__

    def __call__(self, *arguments: object) -> Any:
        raise TypeError(f"{self.emit.__name__} can be used only inside a native function.")


@Operation
def shift_right(e: Emitter, word: Term, bits: Term) -> Reg:
    """Shifts zeros in, where `>>` keeps the sign."""
    return as_number(e, word) >> bits


@Operation
def rotate_right(e: Emitter, word: Term, bits: Term) -> Reg:
    return e.intrinsic("fshr", word, word, bits)


@Operation
def leading_zeros(e: Emitter, word: Term) -> Reg:
    return e.call("llvm.ctlz.i64", "i64", 0, word, e.constant(0, "i1"))


@Operation
def trailing_zeros(e: Emitter, word: Term) -> Reg:
    return e.call("llvm.cttz.i64", "i64", 0, word, e.constant(0, "i1"))


@Operation
def unsigned_less(e: Emitter, a: Term, b: Term) -> Reg:
    return e.compare("ult", a, b).cast("zext", "i64")


@Operation
def unsigned_divmod(e: Emitter, a: Term, b: Term) -> tuple[Reg, Reg]:
    check(e, as_number(e, b).differs(0))
    return as_number(e, a) // b, as_number(e, a) % b


@Operation
def wide_product(e: Emitter, a: Term, b: Term) -> tuple[Reg, Reg]:
    """The high and the low word of the product of two unsigned words."""
    first, second = (as_number(e, each).cast("zext", "i128") for each in (a, b))
    product = first * second
    return (product >> Reg(e, "64", "i128")).cast("trunc", "i64"), product.cast("trunc", "i64")


@Operation
def float_from_bits(e: Emitter, word: Term) -> Reg:
    return as_number(e, word).cast("bitcast", "double")


@Operation
def bits_of_float(e: Emitter, number: Term) -> Reg:
    return as_float(e, number).cast("bitcast", "i64")


@Operation
def read_word(e: Emitter, text: Term, at: Term, size: int = 8) -> Reg:
    """The unsigned little-endian integer in `size` bytes from `at`. The size is a constant."""
    start = as_number(e, at)
    return e.load(as_view(e, text).part(start, start + size).pointer, f"i{8 * size}").cast(
        "zext", "i64"
    )


@Operation
def append(e: Emitter, out: View, at: Term, text: Term) -> Reg:
    """Copies `text` to `out[at:]` if it fits there, and gives `at + len(text)` in any case.

    So a function whose buffer was too small still finds out what size it needs.
    """
    source, start = as_view(e, text), as_number(e, at)
    stop = start + source.length
    with e.when(stop <= out.length):
        size = source.length * out.dtype.itemsize
        e.call("memmove", "ptr", 0, out.part(start, stop).pointer, source.pointer, size)
    return stop


@Operation
def append_item(e: Emitter, out: View, at: Term, item: Term) -> Reg:
    """Sets `out[at]` if there is such an element, and gives `at + 1` in any case."""
    index = as_number(e, at)
    with e.when(e.compare("ult", index, out.length)):
        out.store(index, item)
    return index + 1


@Operation
def find_byte(e: Emitter, text: View, byte: Term, start: Term) -> Reg:
    """The first position of `byte` from `start` on, or else `len(text)`."""
    rest = text.part(as_number(e, start), text.length)
    wanted = as_number(e, byte).cast("trunc", "i32")
    found = e.call("memchr", "ptr", 0, rest.pointer, wanted, rest.length).cast("ptrtoint", "i64")
    return e.select(found.equals(0), text.length, found - text.pointer.cast("ptrtoint", "i64"))


def same_bytes(e: Emitter, a: View, b: View) -> Reg:
    same = Variable(a.length.equals(b.length))
    with e.when(same.value, same):
        same.value = e.call("memcmp", "i32", 0, a.pointer, b.pointer, a.length).equals(0)
    return same.value


@Operation
def prefetch(e: Emitter, view: View, index: Term) -> None:
    """Starts to fetch an element into the cache. The index need not be in range."""
    e.prefetch(e.offset(view.pointer, f"[{view.dtype.itemsize} x i8]", index), 3)


@Operation
def address_of(e: Emitter, view: View) -> Reg:
    return view.pointer.cast("ptrtoint", "i64")


@Operation
def bytes_at(e: Emitter, address: Term, size: Term) -> View:
    """A view of memory that the caller vouches for."""
    return View(as_number(e, address).cast("inttoptr", "ptr"), as_number(e, size), BYTE)


@Operation
def call_at(e: Emitter, address: Term, *words: Term) -> Reg:
    """Calls a C function that takes words and gives one."""
    return e.call(as_number(e, address).cast("inttoptr", "ptr"), "i64", 0, *words)


def _extreme(name: str) -> Operation:
    def emit(e: Emitter, a: Term, b: Term) -> Reg:
        if as_number(e, a).is_float or as_number(e, b).is_float:
            return e.intrinsic(f"{name}num", as_float(e, a), as_float(e, b))
        return e.intrinsic(f"s{name}", a, b)

    return Operation(emit)


def _absolute(e: Emitter, x: Term) -> Reg:
    number = as_number(e, x)
    return e.intrinsic("fabs", number) if number.is_float else e.intrinsic("smax", number, -number)


def _integer(e: Emitter, x: Term) -> Reg:
    number = as_number(e, x)
    return e.call("llvm.fptosi.sat.i64.f64", "i64", 0, number) if number.is_float else number


BUILT_IN: dict[object, Operation] = {
    builtins.len: Operation(lambda e, view: as_view(e, view).length),
    builtins.min: _extreme("min"),
    builtins.max: _extreme("max"),
    builtins.abs: Operation(_absolute),
    builtins.int: Operation(_integer),
    builtins.float: Operation(as_float),
    builtins.bool: Operation(lambda e, x: as_number(e, x).differs(0).cast("zext", "i64")),
}
