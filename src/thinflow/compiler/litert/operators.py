"""Each primitive as LiteRT's operators. A printer takes the writer, a node and its arguments."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from thinflow.compiler.extents import Dim, is_static, same
from thinflow.compiler.ir import NotLowerable, Value
from thinflow.compiler.litert.text import LiteWriter
from thinflow.compiler.stablehlo.text import Ref
from thinflow.core import dtypes

PRINTERS: dict[str, Callable[..., Ref]] = {}

_POINTWISE = {
    **{name: name for name in ("neg", "abs", "sqrt", "floor", "ceil", "round", "exp", "log")},
    **{name: name for name in ("sin", "cos", "tanh", "add", "sub", "mul", "div", "pow", "atan2")},
    **{"max": "maximum", "min": "minimum", "select": "select_v2"},
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"},
    **{"xor": "bitwise_xor", "shr": "right_shift", "convert": "cast", "bitcast": "bitcast"},
}
_LOGICAL = {"and": "logical_and", "or": "logical_or", "not": "logical_not", "xor": "not_equal"}
_REDUCTIONS = {"add": "sum", "mul": "reduce_prod", "and": "reduce_all", "or": "reduce_any"}
BROADCASTING = frozenset({*_POINTWISE, *_LOGICAL} - {"atan2"})
"""These take operands that are smaller than their result."""


def _prints(*names: str) -> Callable[[Callable[..., Ref]], Callable[..., Ref]]:
    def register(printer: Callable[..., Ref]) -> Callable[..., Ref]:
        PRINTERS.update(dict.fromkeys(names, printer))
        return printer

    return register


@_prints(*_POINTWISE, *_LOGICAL)
def _pointwise(w: LiteWriter, node: Value, *operands: Ref) -> Ref:
    name = (node.dtype.is_bool and _LOGICAL.get(node.op)) or _POINTWISE.get(node.op)
    if name is None:
        raise NotLowerable(f"LiteRT has no bitwise {node.op}")
    if name in ("floor", "ceil", "round") and not node.dtype.is_floating:
        return operands[0]
    return w.builtin(name, operands, node.shape, node.dtype)


@_prints("builtin")
def _builtin(w: LiteWriter, node: Value, *operands: Ref) -> Ref:
    name, options = node.fields["operator"], dict(node.fields["options"])  # type: ignore[call-overload]
    if name != "topk_v2":
        return w.builtin(str(name), operands, node.shape, node.dtype, **options)
    like = [Ref("", node.shape, dtype) for dtype in (operands[0].dtype, dtypes.int32)]
    return w.many("tfl.topk_v2", operands, like)[options["result"]]


@_prints("argsort")
def _argsort(w: LiteWriter, node: Value, x: Ref) -> Ref:
    operands = [w.builtin("neg", [x]), w.sizes(np.array(node.shape[-1], object))]
    return w.many("tfl.topk_v2", operands, [x, node])[1]


@_prints("iota")
def _iota(w: LiteWriter, node: Value) -> Ref:
    bounds = [w.sizes(np.array(each, object)) for each in (0, node.shape[0], 1)]
    return w.convert(w.builtin("range", bounds, node.shape), node.dtype)


@_prints("undefined")
def _undefined(w: LiteWriter, node: Value) -> Ref:
    return w.full(node.shape, 0, node.dtype)


@_prints("reshape", "copy", "pin")
def _reshape(w: LiteWriter, node: Value, x: Ref) -> Ref:
    return w.reshape(x, node.shape)


@_prints("transpose")
def _transpose(w: LiteWriter, node: Value, x: Ref) -> Ref:
    return w.builtin("transpose", [x, w.sizes(node.perm)], node.shape)


@_prints("broadcast")
def _broadcast(w: LiteWriter, node: Value, x: Ref) -> Ref:
    return w.builtin("broadcast_to", [x, w.sizes(node.shape)], node.shape)


def _whole_where_open(x: Ref, sizes: tuple[Dim, ...]) -> list[Dim]:
    """The sizes of a slice, with -1 for an open axis that it spans, which needs no arithmetic."""
    pairs = zip(sizes, x.shape, strict=True)
    return [-1 if not is_static([size]) and same(size, whole) else size for size, whole in pairs]


@_prints("slice")
def _slice(w: LiteWriter, node: Value, x: Ref) -> Ref:
    if all(step == 1 for step in node.strides):
        sizes = w.sizes(_whole_where_open(x, node.shape))
        return w.builtin("slice", [x, w.sizes(node.starts), sizes], node.shape)
    steps = list(zip(node.starts, node.shape, node.strides, strict=True))
    ends = [
        (start, start + (size - 1) * step)[:: 1 if step > 0 else -1] for start, size, step in steps
    ]
    bounds: list[list[Dim]] = [
        [low for low, _ in ends],
        [high + 1 for _, high in ends],
        [*map(abs, node.strides)],
    ]
    masks = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    options = {**dict.fromkeys(masks, 0), "offset": False}
    x = w.builtin("strided_slice", [x, *map(w.sizes, bounds)], node.shape, **options)
    for axis, step in enumerate(node.strides):
        x = w.builtin("reverse_v2", [x, w.sizes([axis])]) if step < 0 else x
    return x


@_prints("concat")
def _concat(w: LiteWriter, node: Value, *parts: Ref) -> Ref:
    return w.builtin("concatenation", parts, node.shape, axis=node.axis)


@_prints("pad")
def _pad(w: LiteWriter, node: Value, x: Ref, fill: Ref) -> Ref:
    axes = zip(node.before, x.shape, node.shape, strict=True)
    amounts = w.sizes([(before, whole - before - size) for before, size, whole in axes])  # type: ignore[misc]
    value = node.args[1].array
    if value is not None and not value.any():
        return w.builtin("pad", [x, amounts], node.shape)
    return w.builtin("padv2", [x, amounts, fill], node.shape)


def _gather(w: LiteWriter, x: Ref, indices: Ref, axis: int) -> Ref:
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return w.builtin("gather", [x, indices], shape, axis=axis, batch_dims=0)


def _clamped(w: LiteWriter, indices: Ref, last: Dim) -> Ref:
    low, high = (w.convert(w.sizes(np.array(end, object)), indices.dtype) for end in (0, last))
    return w.builtin("maximum", [w.builtin("minimum", [indices, high]), low])


@_prints("take")
def _take(w: LiteWriter, node: Value, x: Ref, indices: Ref) -> Ref:
    return _gather(w, x, _clamped(w, indices, x.shape[node.axis] - 1), node.axis)


@_prints("unfold")
def _unfold(w: LiteWriter, node: Value, x: Ref) -> Ref:
    rank = len(node.strides)
    if not is_static(node.shape[1:-1]):
        raise NotLowerable("its windows need an input of a fixed height and width")
    for axis in reversed(range(rank)):
        places, taps = np.ogrid[: node.shape[1 + axis], : node.shape[1 + rank + axis]]
        x = _gather(
            w, x, w.sizes(places * node.strides[axis] + taps * node.dilations[axis]), 1 + axis
        )
    order = [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1]
    return w.builtin("transpose", [x, w.sizes(order)], node.shape)


def _starts(w: LiteWriter, starts: tuple[Ref, ...]) -> Ref:
    return w.pack([w.convert(start, dtypes.int32) for start in starts])


@_prints("dynamic_slice")
def _dynamic_slice(w: LiteWriter, node: Value, x: Ref, *starts: Ref) -> Ref:
    axes = zip(starts, node.args[1:], x.shape, node.shape, strict=True)
    firsts = tuple(
        start
        if value.array is not None
        else _clamped(w, w.convert(start, dtypes.int32), whole - size)
        for start, value, whole, size in axes
    )
    sizes = w.sizes(_whole_where_open(x, node.shape))
    return w.builtin("slice", [x, _starts(w, firsts), sizes], node.shape)


@_prints("dynamic_update")
def _dynamic_update(w: LiteWriter, node: Value, x: Ref, update: Ref, *starts: Ref) -> Ref:
    return w.builtin("dynamic_update_slice", [x, update, _starts(w, starts)])


@_prints("scatter")
def _scatter(w: LiteWriter, node: Value, x: Ref, rows: Ref, updates: Ref) -> Ref:
    if node.combiner not in ("add", "set"):
        raise NotLowerable(f"LiteRT has no scatter that combines rows by {node.combiner}")
    rows, count = w.convert(rows, dtypes.int32), rows.shape[0]
    inside = _clamped(w, rows, x.shape[0] - 1)
    used = w.builtin("equal", [rows, inside], rows.shape, dtypes.bool)
    places, ones = w.reshape(inside, (count, 1)), [1] * (len(x.shape) - 1)

    def summed(values: Ref, shape: tuple[Dim, ...]) -> Ref:
        return w.builtin("scatter_nd", [places, values, w.sizes(shape)], shape, values.dtype)

    if node.combiner == "add":
        choices = [w.reshape(used, (count, *ones)), updates, w.full((), 0, x.dtype)]
        masked = w.builtin("select_v2", choices, updates.shape, x.dtype)
        return w.builtin("add", [x, summed(masked, x.shape)])
    # Each row takes the last update that names it, which is found among the pairs of updates.
    turns = w.builtin("range", [w.sizes(np.array(n, object)) for n in (1, count + 1, 1)], [count])
    pairs = count, count
    equal = w.builtin("equal", [w.reshape(rows, (count, 1)), rows], pairs, dtypes.bool)
    later = w.builtin("mul", [w.convert(equal, dtypes.int32), turns])
    last = w.builtin("reduce_max", [later, w.sizes([1])], [count], keep_dims=False)
    wins = w.builtin("logical_and", [w.builtin("equal", [last, turns], [count], dtypes.bool), used])
    winners = summed(w.builtin("mul", [w.convert(wins, dtypes.int32), turns]), x.shape[:1])
    changed = w.builtin("less", [w.full((), 0, dtypes.int32), winners], x.shape[:1], dtypes.bool)
    picks = _clamped(w, w.builtin("sub", [winners, w.full((), 1, dtypes.int32)]), count - 1)
    choices = [w.reshape(changed, (x.shape[0], *ones)), _gather(w, updates, picks, 0), x]
    return w.builtin("select_v2", choices, x.shape, x.dtype)


@_prints("reduce")
def _reduce(w: LiteWriter, node: Value, x: Ref) -> Ref:
    name = _REDUCTIONS.get(node.combiner, f"reduce_{node.combiner}")
    return w.builtin(name, [x, w.sizes(node.axes)], node.shape, keep_dims=False)


@_prints("scan")
def _scan(w: LiteWriter, node: Value, x: Ref) -> Ref:
    if node.combiner != "add":
        raise NotLowerable("the only running total that LiteRT has is the sum")
    axis = w.sizes(np.array(node.axis))
    return w.builtin("cumsum", [x, axis], exclusive=False, reverse=False)


@_prints("dot")
def _dot(w: LiteWriter, node: Value, a: Ref, b: Ref) -> Ref:
    batch, summed = node.batch, node.summed
    outer = [math.prod(a.shape[:batch])] * bool(batch)
    depth = math.prod(b.shape[batch : batch + summed])
    rows = math.prod(a.shape[batch : len(a.shape) - summed])
    columns = math.prod(b.shape[batch + summed :])
    operands = [w.reshape(a, (*outer, rows, depth)), w.reshape(b, (*outer, depth, columns))]
    product = w.builtin("batch_matmul", operands, (*outer, rows, columns), adj_x=False, adj_y=False)
    return w.reshape(product, node.shape)
