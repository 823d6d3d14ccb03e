"""What each primitive means, in NumPy: the reference kernels, the constant folder and the oracle.

An evaluator takes the node, its arguments' arrays and its parameters.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from thinflow.compiler.extents import Dim, greatest, is_bounded, least
from thinflow.compiler.primitives import Sizes

if TYPE_CHECKING:
    from types import EllipsisType

    from thinflow.compiler.ir import Value
    from thinflow.core.dtypes import DType

Array = np.ndarray
Function = Callable[..., Array]

COMBINERS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
}


def identity_of(kind: str, dtype: DType) -> float:
    """The value that leaves others unchanged when combined with them."""
    if kind in ("max", "min") and not dtype.is_bool:
        lowest, highest = (-np.inf, np.inf) if dtype.is_floating else (dtype.min, dtype.max)
        return lowest if kind == "max" else highest
    return 1 if kind in ("mul", "and", "min") else 0


def _sizes(node: Value) -> Sizes:
    """Only nodes without extents are evaluated."""
    return cast("Sizes", node.shape)


def _scalar_function(function: Callable[[float], float], at_poles: float) -> Function:
    def total(x: float) -> float:
        try:
            return function(x)
        except (ValueError, OverflowError):
            return at_poles

    each = np.frompyfunc(total, 1, 1)
    return lambda x: np.asarray(each(x), x.dtype)


def _divide(x: Array, y: Array) -> Array:
    if x.dtype.kind not in "iuO":
        return x / y
    safe = np.where(y == 0, np.ones_like(y), y)
    return (x - _remainder(x, safe)) // safe


def _remainder(x: Array, y: Array) -> Array:
    if x.dtype.hasobject or y.dtype.hasobject:
        return np.frompyfunc(lambda a, b: abs(a) % abs(b or 1) * (-1 if a < 0 else 1), 2, 1)(x, y)
    return np.fmod(x, y)


def _shift(function: Function) -> Function:
    return lambda x, y: function(x, np.clip(y, 0, 8 * x.dtype.itemsize - 1).astype(x.dtype))


TRANSCENDENTAL: dict[str, Function] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": _scalar_function(math.erf, math.nan),
    "erfc": _scalar_function(math.erfc, math.nan),
    "lgamma": _scalar_function(math.lgamma, math.inf),
    "pow": np.power,
    "atan2": np.arctan2,
}

ELEMENTWISE: dict[str, Function] = {
    **COMBINERS,
    **TRANSCENDENTAL,
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "not": np.invert,
    "sub": np.subtract,
    "div": _divide,
    "rem": _remainder,
    "xor": np.bitwise_xor,
    "shl": _shift(np.left_shift),
    "shr": _shift(np.right_shift),
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "select": np.where,
}


def _truth(test: Function) -> np.ufunc:
    """A test of a remainder, such as a parity, is a 0 or 1 that each call works out."""

    def truth(a: Dim, b: Dim) -> Dim:
        gap = a - b
        if not is_bounded(gap):
            return int(test(np.array(a, object), b))
        below, above = least(greatest(-gap, 0), 1), least(greatest(gap, 0), 1)
        return (
            below * int(test(-1, 0))
            + above * int(test(1, 0))
            + (1 - below - above) * int(test(0, 0))
        )

    return np.frompyfunc(truth, 2, 1)


def _choice(condition: Dim, a: Dim, b: Dim) -> Dim:
    return b + condition * (a - b)


_ON_SIZES: dict[str, np.ufunc] = {
    "max": np.frompyfunc(greatest, 2, 1),
    "min": np.frompyfunc(least, 2, 1),
    "select": np.frompyfunc(_choice, 3, 1),
    **{op: _truth(ELEMENTWISE[op]) for op in ("eq", "ne", "lt", "le")},
}
"""These record no guard where NumPy's functions would."""


def _elementwise(node: Value, *arrays: Array) -> Array:
    symbolic = node.op in _ON_SIZES and any(arg.holds_extents for arg in node.args)
    return (
        np.asarray(_ON_SIZES[node.op](*arrays), object)
        if symbolic
        else ELEMENTWISE[node.op](*arrays)
    )


def _convert(node: Value, x: Array) -> Array:
    if x.dtype.hasobject:
        return x if node.dtype.is_integer else x != 0
    if x.dtype.kind == "c" and not (node.dtype.is_complex or node.dtype.is_bool):
        x = x.real
    return x.astype(node.dtype.numpy)


def _slice(node: Value, x: Array, starts: Sizes, strides: Sizes) -> Array:
    if not node.size:
        return np.empty(_sizes(node), x.dtype)
    whole = x[(*(slice(a, None, step) for a, step in zip(starts, strides, strict=True)), ...)]  # type: ignore[arg-type]
    return whole[(*(slice(size) for size in _sizes(node)), ...)]  # type: ignore[arg-type]


def _pad(node: Value, x: Array, fill: Array, before: Sizes) -> Array:
    result = np.full(_sizes(node), fill, x.dtype if fill.dtype == x.dtype else object)
    result[tuple(slice(a, a + size) for a, size in zip(before, x.shape, strict=True))] = x
    return result


def _unfold(node: Value, x: Array, strides: Sizes, dilations: Sizes) -> Array:
    spatial = x.strides[1:-1]
    steps = (*np.multiply(spatial, strides), *np.multiply(spatial, dilations))
    return as_strided(x, _sizes(node), (x.strides[0], *steps, x.strides[-1]), writeable=False)


def _reduce(node: Value, x: Array, kind: str, axes: Sizes) -> Array:
    if x.dtype.hasobject:
        kind = {"and": "min", "or": "max"}.get(kind, kind)  # A truth about sizes is 0 or 1.
        for axis in reversed(axes):
            x = np.asarray(_ON_SIZES.get(kind, COMBINERS[kind]).reduce(x, axis), object)
        return x
    # NumPy sums pairwise only along the last axis, so a long sum elsewhere needs more bits.
    wide = kind == "add" and x.dtype == np.float32 and x.size > 64 * node.size
    wide = wide and not (x.flags.c_contiguous and axes[0] == x.ndim - len(axes))
    dtype = np.float64 if wide else x.dtype
    return COMBINERS[kind].reduce(x, axes, dtype, initial=identity_of(kind, node.dtype))


def _dot(node: Value, a: Array, b: Array, batch: int, contracted: int, accumulator: DType) -> Array:
    a, b = (x.astype(accumulator.numpy, copy=False) for x in (a, b))
    count, depth = math.prod(a.shape[:batch]), math.prod(a.shape[a.ndim - contracted :])
    rows = math.prod(a.shape[batch : a.ndim - contracted])
    columns = math.prod(b.shape[batch + contracted :])
    return (a.reshape(count, rows, depth) @ b.reshape(count, depth, columns)).reshape(_sizes(node))


def _region(
    whole: Sequence[int], part: Sequence[int], starts: Sequence[Array]
) -> tuple[slice | EllipsisType, ...]:
    firsts = [min(max(int(s), 0), w - p) for s, w, p in zip(starts, whole, part, strict=True)]
    return (*(slice(first, first + size) for first, size in zip(firsts, part, strict=True)), ...)


def _update(node: Value, x: Array, update: Array, *starts: Array) -> Array:
    result = x.copy()
    result[_region(x.shape, update.shape, starts)] = update
    return result


def _scatter(node: Value, x: Array, indices: Array, updates: Array, kind: str) -> Array:
    result, valid = x.copy(), (indices >= 0) & (indices < len(x))
    if not valid.all():
        indices, updates = indices[valid], updates[valid]
    if kind == "set":
        result[indices] = updates
    else:
        COMBINERS[kind].at(result, indices, updates)
    return result


PHILOX_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
PHILOX_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def _philox(node: Value, key: Array, counter: Array) -> Array:
    mask, half = np.uint64(0xFFFFFFFF), np.uint64(32)
    first, second = (int(counter[i]) | int(counter[i + 1]) << 32 for i in (0, 2))
    low = np.arange(_sizes(node)[0], dtype=np.uint64) + np.uint64(first)
    high = (low < np.uint64(first)).astype(np.uint64) + np.uint64(second)
    words = [low & mask, low >> half, high & mask, high >> half]
    for step in range(10):
        k0, k1 = (np.uint64((int(key[i]) + step * PHILOX_KEY_STEPS[i]) % 2**32) for i in (0, 1))
        p, q = words[0] * PHILOX_MULTIPLIERS[0], words[2] * PHILOX_MULTIPLIERS[1]
        words = [(q >> half) ^ words[1] ^ k0, q & mask, (p >> half) ^ words[3] ^ k1, p & mask]
    return np.stack(words, axis=1, dtype=np.uint32, casting="unsafe")


EVALUATORS: dict[str, Function] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    "convert": _convert,
    "bitcast": lambda node, x: x.view(node.dtype.numpy),
    "iota": lambda node: np.arange(_sizes(node)[0]),
    "philox": _philox,
    "reshape": lambda node, x: x.reshape(_sizes(node)),
    "transpose": lambda node, x, perm: x.transpose(perm),
    "broadcast": lambda node, x: np.broadcast_to(x, _sizes(node)),
    "slice": _slice,
    "unfold": _unfold,
    "concat": lambda node, *rest: np.concatenate(rest[:-1], rest[-1]),
    "pad": _pad,
    "reduce": _reduce,
    "scan": lambda node, x, kind, axis: COMBINERS[kind].accumulate(x, axis, x.dtype),
    "argsort": lambda node, x: np.argsort(x, kind="stable"),
    "dot": _dot,
    "take": lambda node, x, indices, axis: np.take(x, indices.astype(np.intp), axis, mode="clip"),
    "dynamic_slice": lambda node, x, *starts: x[_region(x.shape, _sizes(node), starts)],
    "dynamic_update": _update,
    "scatter": _scatter,
}

INEXACT = frozenset({*TRANSCENDENTAL, "reduce", "scan", "dot"})
"""On floats, NumPy and compiled code may round these differently."""

ON_EXTENTS = frozenset(
    {"add", "sub", "mul", "div", "rem", "neg", "abs", "max", "min", "eq", "ne", "lt", "le"}
    | {"select", "convert", "reshape", "transpose", "broadcast", "slice", "concat", "pad"}
    | {"reduce", "take", "dynamic_slice"}
)
"""These also work on object arrays of extents, which keeps shape arithmetic symbolic."""
