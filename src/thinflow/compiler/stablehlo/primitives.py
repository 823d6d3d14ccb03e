"""Each primitive as StableHLO. A printer takes the writer, a node, its arguments and parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.compiler.evaluate import identity_of
from thinflow.compiler.ir import Value
from thinflow.compiler.primitives import Sizes
from thinflow.compiler.stablehlo.text import Ref, Writer, array, listed, pairs
from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.settings import Settings

PRINTERS: dict[str, Callable[..., Ref]] = {}

_COMBINERS = {
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
    "and": "and",
    "or": "or",
}
_DIRECT = {
    **_COMBINERS,
    **{name: name for name in ("sqrt", "floor", "ceil", "log", "tanh", "tan", "atan2")},
    **{name: name for name in ("not", "xor", "select")},
    **{name: f"chlo.{name}" for name in ("asin", "acos", "atan", "sinh", "cosh", "erf", "erfc")},
    **{name: f"chlo.{name}" for name in ("asinh", "acosh", "atanh", "lgamma")},
    "neg": "negate",
    "sub": "subtract",
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
    "sin": "sine",
    "cos": "cosine",
    "pow": "power",
    "round": "round_nearest_even",
}


def _prints(*names: str) -> Callable[[Callable[..., Ref]], Callable[..., Ref]]:
    def register(printer: Callable[..., Ref]) -> Callable[..., Ref]:
        PRINTERS.update(dict.fromkeys(names, printer))
        return printer

    return register


@_prints(*_DIRECT)
def _direct(w: Writer, node: Value, *operands: Ref) -> Ref:
    if node.op in ("floor", "ceil", "round") and not node.dtype.is_floating:
        return operands[0]
    return w.op(_DIRECT[node.op], operands)


@_prints("eq", "ne", "lt", "le")
def _compare(w: Writer, node: Value, x: Ref, y: Ref) -> Ref:
    return w.compare(node.op.upper(), x, y)


@_prints("abs")
def _abs(w: Writer, node: Value, x: Ref) -> Ref:
    return x if x.dtype.is_unsigned or x.dtype.is_bool else w.op("abs", [x])


@_prints("div", "rem")
def _divide(w: Writer, node: Value, x: Ref, y: Ref) -> Ref:
    if node.dtype.is_integer:
        zero, one = (w.full(y.shape, number, y.dtype) for number in (0, 1))
        y = w.op("select", [w.compare("EQ", y, zero), one, y])
    return w.op("divide" if node.op == "div" else "remainder", [x, y])


@_prints("shl", "shr")
def _shift(w: Writer, node: Value, x: Ref, count: Ref) -> Ref:
    least, most = (w.full((), number, x.dtype) for number in (0, 8 * x.dtype.size - 1))
    right = "shift_right_logical" if x.dtype.is_unsigned else "shift_right_arithmetic"
    count = w.op("clamp", [least, count, most], x.shape)
    return w.op("shift_left" if node.op == "shl" else right, [x, count])


@_prints("convert")
def _convert(w: Writer, node: Value, x: Ref) -> Ref:
    if node.dtype.is_bool:
        return w.compare("NE", x, w.full(x.shape, 0, x.dtype))
    if x.dtype.is_floating and node.dtype.is_integer and node.dtype.size < 4:
        x = w.convert(x, dtypes.int32)  # XLA would saturate, where a C cast wraps around.
    return w.convert(x, node.dtype)


@_prints("bitcast")
def _bitcast(w: Writer, node: Value, x: Ref) -> Ref:
    if dtypes.bool in (x.dtype, node.dtype):
        return _convert(w, node, x)
    return x if x.dtype is node.dtype else w.op("bitcast_convert", [x], dtype=node.dtype)


@_prints("iota")
def _iota(w: Writer, node: Value) -> Ref:
    return w.op("iota", [], node.shape, node.dtype, iota_dimension="0 : i64")


@_prints("undefined")
def _undefined(w: Writer, node: Value) -> Ref:
    return w.full(node.shape, 0, node.dtype)


@_prints("reshape", "copy", "pin")
def _reshape(w: Writer, node: Value, x: Ref) -> Ref:
    return w.reshape(x, node.shape)


@_prints("transpose")
def _transpose(w: Writer, node: Value, x: Ref, perm: Sizes) -> Ref:
    return w.op("transpose", [x], node.shape, permutation=array(perm))


@_prints("broadcast")
def _broadcast(w: Writer, node: Value, x: Ref) -> Ref:
    axes = range(node.ndim - len(x.shape), node.ndim)
    return w.op("broadcast_in_dim", [x], node.shape, broadcast_dimensions=array(axes))


@_prints("slice")
def _slice(w: Writer, node: Value, x: Ref, starts: Sizes, strides: Sizes) -> Ref:
    lasts = [
        a + (size - 1) * step for a, size, step in zip(starts, node.shape, strides, strict=True)
    ]
    part = x
    if node.shape != x.shape:
        part = w.op(
            "slice",
            [x],
            node.shape,
            start_indices=array(map(min, starts, lasts)),
            limit_indices=array(end + 1 for end in map(max, starts, lasts)),
            strides=array(map(abs, strides)),
        )
    backward = [axis for axis, step in enumerate(strides) if step < 0]
    return w.op("reverse", [part], dimensions=array(backward)) if backward else part


@_prints("concat")
def _concat(w: Writer, node: Value, *rest: Ref | int) -> Ref:
    parts = [part for part in rest if isinstance(part, Ref)]
    return w.op("concatenate", parts, node.shape, dimension=f"{node.axis} : i64")


@_prints("pad")
def _pad(w: Writer, node: Value, x: Ref, fill: Ref, before: Sizes) -> Ref:
    after = [whole - a - size for whole, a, size in zip(node.shape, before, x.shape, strict=True)]
    edges = {"edge_padding_low": array(before), "edge_padding_high": array(after)}
    return w.op("pad", [x, fill], node.shape, interior_padding=array([0] * node.ndim), **edges)  # type: ignore[arg-type]


@_prints("take")
def _take(w: Writer, node: Value | None, x: Ref, indices: Ref, axis: int) -> Ref:
    rank = len(indices.shape)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    numbers = (
        f"#stablehlo.gather<offset_dims = {listed([*range(axis), *range(axis + rank, len(shape))])}"
        f", collapsed_slice_dims = [{axis}], start_index_map = [{axis}], index_vector_dim = {rank}>"
    )
    sizes = array([*x.shape[:axis], 1, *x.shape[axis + 1 :]])
    return w.op(
        "gather", [x, indices], shape, x.dtype, dimension_numbers=numbers, slice_sizes=sizes
    )


@_prints("unfold")
def _unfold(w: Writer, node: Value, x: Ref, strides: Sizes, dilations: Sizes) -> Ref:
    rank = len(strides)
    if not node.size:
        return w.full(node.shape, 0, node.dtype)
    for axis in reversed(range(rank)):
        places, taps = np.ogrid[: node.shape[1 + axis], : node.shape[1 + rank + axis]]
        positions = (places * strides[axis] + taps * dilations[axis]).astype(np.int32)
        x = _take(w, None, x, w.constant(positions, dtypes.int32), 1 + axis)
    order = [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1]
    return _transpose(w, node, x, tuple(order))


@_prints("dynamic_slice")
def _dynamic_slice(w: Writer, node: Value, x: Ref, *starts: Ref) -> Ref:
    firsts = [w.convert(start, dtypes.int64) for start in starts]
    return w.op("dynamic_slice", [x, *firsts], node.shape, x.dtype, slice_sizes=array(node.shape))


@_prints("dynamic_update")
def _dynamic_update(w: Writer, node: Value, x: Ref, update: Ref, *starts: Ref) -> Ref:
    firsts = [w.convert(start, dtypes.int64) for start in starts]
    return w.op("dynamic_update_slice", [x, update, *firsts], node.shape, x.dtype)


def _combiner(w: Writer, kind: str, dtype: DType) -> str:
    def combine(old: Ref, new: Ref) -> list[Ref]:
        return [new if kind == "set" else w.op(_COMBINERS[kind], [old, new])]

    return w.region([Ref("", (), dtype)] * 2, combine)


def _reduction(w: Writer, name: str, node: Value, x: Ref, kind: str, **attributes: str) -> Ref:
    initial = w.full((), identity_of(kind, x.dtype), x.dtype)
    return w.op(name, [x, initial], node.shape, None, [_combiner(w, kind, x.dtype)], **attributes)


@_prints("scatter")
def _scatter(w: Writer, node: Value, x: Ref, rows: Ref, updates: Ref, kind: str) -> Ref:
    numbers = (
        f"#stablehlo.scatter<update_window_dims = {listed(range(1, node.ndim))}, "
        "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>"
    )
    regions = [_combiner(w, kind, x.dtype)]
    return w.op(
        "scatter", [x, rows, updates], x.shape, None, regions, scatter_dimension_numbers=numbers
    )


@_prints("reduce")
def _reduce(w: Writer, node: Value, x: Ref, kind: str, axes: Sizes) -> Ref:
    return _reduction(w, "reduce", node, x, kind, dimensions=array(axes))


@_prints("scan")
def _scan(w: Writer, node: Value, x: Ref, kind: str, axis: int) -> Ref:
    """XLA knows a window that reaches back to the start for a scan, and rewrites it as one."""
    sizes = [size if index == axis else 1 for index, size in enumerate(x.shape)]
    padding = pairs([(size - 1, 0) for size in sizes])
    return _reduction(
        w, "reduce_window", node, x, kind, window_dimensions=array(sizes), padding=padding
    )


@_prints("window")
def _window(w: Writer, node: Value, x: Ref, kind: str, *geometry: Sizes) -> Ref:
    names = "window_dimensions", "window_strides", "window_dilations"
    attributes = {name: array([1, *each, 1]) for name, each in zip(names, geometry, strict=True)}
    return _reduction(w, "reduce_window", node, x, kind, **attributes)


@_prints("to_maxima")
def _to_maxima(w: Writer, node: Value, x: Ref, upstream: Ref, sizes: Sizes, strides: Sizes) -> Ref:
    keeps = w.region([Ref("", (), x.dtype)] * 2, lambda a, b: [w.compare("GE", a, b)])
    return w.op(
        "select_and_scatter",
        [x, upstream, w.full((), 0, x.dtype)],
        x.shape,
        regions=[keeps, _combiner(w, "add", x.dtype)],
        window_dimensions=array([1, *sizes, 1]),
        window_strides=array([1, *strides, 1]),
    )


@_prints("call")
def _call(w: Writer, node: Value, *rest: Any) -> Ref:
    *operands, function, number = rest
    return w.call(function, node.args, operands)[number]


def _ordinals(w: Writer, x: Ref) -> Ref:
    """Unsigned integers in the order of the floats, with one zero, and every NaN last."""
    dtype = dtypes.as_dtype(f"uint{8 * x.dtype.size}")
    bits, half = w.op("bitcast_convert", [x], dtype=dtype), 1 << 8 * x.dtype.size - 1
    middle, last = (w.full(x.shape, number, dtype) for number in (half, 2 * half - 1))
    negative = w.op("negate", [bits])  # That is the middle less the magnitude.
    keys = w.op("select", [w.compare("LT", bits, middle), w.op("add", [bits, middle]), negative])
    return w.op("select", [w.compare("EQ", x, x), keys, last])


@_prints("argsort")
def _argsort(w: Writer, node: Value, x: Ref) -> Ref:
    """XLA gives a GPU's radix sort only what has a single comparison."""

    def comes_first(a: Ref, b: Ref, *_: Ref) -> list[Ref]:
        return [w.compare("LT", a, b)]

    x = _ordinals(w, x) if x.dtype.is_floating else x
    last = f"{node.ndim - 1} : i64"
    positions = w.op("iota", [], node.shape, node.dtype, iota_dimension=last)
    scalars = [Ref("", (), dtype) for dtype in (x.dtype, x.dtype, node.dtype, node.dtype)]
    both, regions = [x, positions], [w.region(scalars, comes_first)]
    return w.many("sort", both, both, regions, dimension=last, is_stable="true")[1]


def _precision() -> str:
    level = "DEFAULT" if Settings.tensor_float_32 else "HIGHEST"
    return listed([f"#stablehlo<precision {level}>"] * 2)


@_prints("dot")
def _dot(
    w: Writer, node: Value, a: Ref, b: Ref, batch: int, summed: int, accumulator: DType
) -> Ref:
    """XLA sums 16-bit floats in float32 by itself, so only operands and result have a type."""
    axes = {
        "lhs_batching": range(batch),
        "rhs_batching": range(batch),
        "lhs_contracting": range(len(a.shape) - summed, len(a.shape)),
        "rhs_contracting": range(batch, batch + summed),
    }
    fields = ", ".join(f"{name}_dimensions = {listed(each)}" for name, each in axes.items() if each)
    attributes = {
        "dot_dimension_numbers": f"#stablehlo.dot<{fields}>",
        "precision_config": _precision(),
    }
    return w.op("dot_general", [a, b], node.shape, **attributes)  # type: ignore[arg-type]


@_prints("convolution")
def _convolution(
    w: Writer,
    node: Value,
    x: Ref,
    filters: Ref,
    layout: str,
    strides: Sizes,
    padding: Sequence[Sizes],
    dilations: Sizes,
    spacings: Sizes,
    groups: int,
    accumulator: DType,
) -> Ref:
    over_batch = layout.startswith("[f")  # In a filter's gradient, channels stand for the batch.
    space = ", ".join(map(str, range(len(strides))))
    return w.op(
        "convolution",
        [x, filters],
        node.shape,
        dimension_numbers=f"#stablehlo.conv<{layout.replace('*', space)}>",
        window_strides=array(strides),
        padding=pairs(padding),
        lhs_dilation=array(spacings),
        rhs_dilation=array(dilations),
        feature_group_count=f"{1 if over_batch else groups} : i64",
        batch_group_count=f"{groups if over_batch else 1} : i64",
        precision_config=_precision(),
    )
