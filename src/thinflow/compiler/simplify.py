"""Rewrites that hold on every target. The builder tries them on each node before making it.

A rule takes the node, its arguments and its parameters, and gives a replacement or `None`. None
changes a float's bits unless it says so, and then the change depends on shapes alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.extents import Shape, hint, same, same_shape
from thinflow.compiler.ir import Rule, Value, make
from thinflow.compiler.primitives import POINTWISE
from thinflow.core.dtypes import DType

RULES: dict[str, list[Rule]] = {}


def rewrite(*ops: str, into: dict[str, list[Rule]] = RULES) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for op in ops:
            into.setdefault(op, []).append(rule)
        return rule

    return register


def repeated(x: Value) -> Value | None:
    """The one element of which all of x consists, if that shows."""
    if x.op == "broadcast":
        x = x.args[0]
    return prim.reshape(x, ()) if all(same(size, 1) for size in x.shape) else None


def uniform(x: Value) -> np.number | None:
    """The number that every element of x is known to be, or `None`."""
    array = (x.args[0] if x.op == "broadcast" else x).array
    if array is None or not 0 < array.size <= 256 or array.dtype.hasobject:
        return None
    first = array.flat[0]
    return first if array.size == 1 or array.tobytes() == first.tobytes() * array.size else None


@rewrite("reshape", "transpose", "slice", "unfold", "take", "dynamic_slice")
def view_of_one_element(node: Value, x: Value, *rest: object) -> Value | None:
    element = repeated(x) if x.op == "broadcast" else None
    return None if element is None else prim.broadcast(element, node.shape)


@rewrite("reshape")
def merge_reshapes(node: Value, x: Value) -> Value | None:
    return prim.reshape(x.args[0], node.shape) if x.op == "reshape" else None


@rewrite("reshape")
def reshape_before_broadcast(node: Value, x: Value) -> Value | None:
    """Adding or dropping axes of size 1 commutes with a broadcast."""
    if x.op != "broadcast":
        return None
    pairs = [pair for pair in zip(x.shape, x.args[0].shape, strict=True) if not same(pair[0], 1)]
    if not same_shape([size for size, _ in pairs], [s for s in node.shape if not same(s, 1)]):
        return None
    small = [1 if same(size, 1) else pairs.pop(0)[1] for size in node.shape]
    return prim.broadcast(prim.reshape(x.args[0], small), node.shape)


@rewrite("transpose")
def merge_transposes(node: Value, x: Value, outer: tuple[int, ...]) -> Value | None:
    """Axis i of the result is axis inner[outer[i]] of x."""
    if x.op != "transpose":
        return None
    return prim.transpose(x.args[0], [x.perm[axis] for axis in outer])


@rewrite("broadcast")
def merge_broadcasts(node: Value, x: Value) -> Value | None:
    return prim.broadcast(x.args[0], node.shape) if x.op == "broadcast" else None


@rewrite("slice")
def merge_slices(node: Value, x: Value, starts: Shape, steps: tuple[int, ...]) -> Value | None:
    if x.op != "slice":
        return None
    firsts = [a + b * step for a, step, b in zip(x.starts, x.strides, starts, strict=True)]
    strides = [a * b for a, b in zip(x.strides, steps, strict=True)]
    return prim.slice(x.args[0], firsts, node.shape, strides)


@rewrite("slice")
def slice_of_one_part(node: Value, x: Value, starts: Shape, steps: tuple[int, ...]) -> Value | None:
    """A slice that lies within one part of a concatenation needs no other."""
    if x.op != "concat":
        return None
    axis = x.axis
    start, size = starts[axis], node.shape[axis]
    for part in x.args:
        if not all(type(n) is int for n in (start, size, part.shape[axis])) or steps[axis] != 1:
            return None
        if 0 <= start <= part.shape[axis] - size:
            return prim.slice(part, (*starts[:axis], start, *starts[axis + 1 :]), node.shape, steps)
        start -= part.shape[axis]
    return None


@rewrite("pad")
def merge_pads(node: Value, x: Value, fill: Value, before: Shape) -> Value | None:
    if x.op != "pad" or x.args[1] is not fill:
        return None
    offsets = tuple(a + b for a, b in zip(before, x.before, strict=True))
    return make("pad", x.args, node.shape, node.dtype, before=offsets)


@rewrite("dynamic_slice")
def slice_at_known_place(node: Value, x: Value, *starts: Value) -> Value | None:
    if any(start.array is None or start.holds_extents for start in starts):
        return None
    room = [whole - part for whole, part in zip(x.shape, node.shape, strict=True)]
    firsts = [min(max(int(s.content), 0), most) for s, most in zip(starts, room, strict=True)]
    return prim.slice(x, firsts, node.shape)


@rewrite(*POINTWISE)
def compute_before_broadcast(node: Value, *args: Value) -> Value | None:
    """Along an axis on which every operand repeats, so does the result."""
    small = []
    for arg in args:
        if arg.op == "broadcast":
            small.append(arg.args[0])
        elif arg.ndim and (number := uniform(arg)) is not None:
            small.append(prim.reshape(prim.constant(number, arg.dtype), [1] * arg.ndim))
        else:
            return None
    shape = prim.broadcast_shapes(*(arg.shape for arg in small))
    if same_shape(shape, node.shape):
        return None
    operands = [prim.broadcast(arg, shape) for arg in small]
    return prim.broadcast(make(node.op, operands, shape, node.dtype), node.shape)


@rewrite("add", "sub", "mul", "div", "and", "or")
def drop_neutral_operand(node: Value, x: Value, y: Value) -> Value | None:
    """For floats the neutral addend is -0.0, since adding +0.0 would change -0.0."""
    for kept, other in ((x, y),) if node.op in ("sub", "div") else ((x, y), (y, x)):
        number = uniform(other)
        if number is None:
            continue
        if node.op in ("mul", "div") or (node.op == "and" and node.dtype.is_bool):
            neutral = number == 1
        elif node.dtype.is_floating:
            neutral = number == 0 and np.signbit(number) == (node.op == "add")
        else:
            neutral = number == 0 and node.op != "and"
        if neutral:
            return kept
    return None


@rewrite("div")
def divide_by_power_of_two(node: Value, x: Value, y: Value) -> Value | None:
    """Its reciprocal is exact, so the product rounds as the quotient does."""
    number = uniform(y) if node.dtype.is_floating else None
    if number is None or not 2**-60 < abs(number) < 2**60 or abs(math.frexp(number)[0]) != 0.5:
        return None
    return x * (1 / float(number))


@rewrite("select")
def select_known_side(node: Value, condition: Value, a: Value, b: Value) -> Value | None:
    chosen = True if a is b else uniform(condition)
    return None if chosen is None else a if chosen else b


@rewrite("pow")
def small_power(node: Value, x: Value, y: Value) -> Value | None:
    """Products keep NaN, infinities and signs. A cube rounds twice, which costs under one ulp."""
    exponent = uniform(y)
    if exponent is None or exponent not in (1, 2, 3):
        return None
    return x if exponent == 1 else x * x if exponent == 2 else x * x * x


# Enough terms that a partial sum is worth storing. Fewer will do for a sum over the batch or down
# columns, which has hardly another loop to share.
_PARTIAL_SUM, _SHORT_PARTIAL_SUM = 256, 32
# What is left of a tensor without its first axis is worth sharing too from this many elements.
_LARGE_SLAB = 1 << 16


@rewrite("reduce")
def reduce_in_two_steps(node: Value, x: Value, kind: str, axes: tuple[int, ...]) -> Value | None:
    """Leaves the first axis for last, so that threads can share it. It reorders the sum."""
    enough = _PARTIAL_SUM if axes[0] and axes[-1] == x.ndim - 1 else _SHORT_PARTIAL_SUM
    terms = math.prod(x.shape[axis] for axis in axes[1:])
    # Where the order changes no bit, one variant serves every size.
    is_exact = x.dtype.is_integer or x.dtype.is_bool
    if len(axes) < 2 or (hint(terms) if is_exact else terms) < enough:
        return None
    later = 2 if len(axes) > 2 and math.prod(x.shape[axes[1] :]) >= _LARGE_SLAB else 1
    rest = [size for axis, size in enumerate(x.shape) if axis not in axes[later:]]
    partial = make("reduce", [x], rest, x.dtype, combiner=kind, axes=axes[later:])
    return make("reduce", [partial], node.shape, x.dtype, combiner=kind, axes=axes[:later])


@rewrite("scan")
def count_along(node: Value, x: Value, kind: str, axis: int) -> Value | None:
    """Running sums of one whole number are its multiples, as in Keras's causal masks."""
    if kind != "add" or not x.dtype.is_integer or uniform(x) is None:
        return None
    return (prim.iota(x.shape, axis, x.dtype) + 1) * x


# Beyond this the products of all steps would no longer stay in the last-level cache.
_MOST_HOISTED_ELEMENTS = 1 << 23


@rewrite("dot")
def multiply_all_steps_at_once(
    node: Value, a: Value, b: Value, batch: int, summed: int, accumulator: DType
) -> Value | None:
    """`xs[t] @ w` in a loop is `(xs @ w)[t]`, and one tall product is far faster than many thin."""
    row = a.args[0] if a.op == "reshape" else a
    if batch or row.op != "dynamic_slice":
        return None
    rows, first = row.args[:2]
    if max(rows.scope.depth, b.scope.depth, 1) >= first.scope.depth:
        return None
    if not same_shape(row.shape, (1, *rows.shape[1:])):
        return None
    if hint(rows.shape[0] * node.size) > _MOST_HOISTED_ELEMENTS:
        return None
    shape = (rows.shape[0], *node.shape)
    every = make(
        "dot", [prim.reshape(rows, (shape[0], *a.shape)), b], shape, a.dtype, **node.fields
    )
    one = prim.dynamic_slice(every, [first, *[0] * node.ndim], (1, *node.shape))
    return prim.reshape(one, node.shape)
