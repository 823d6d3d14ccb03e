"""Rewrites for PJRT: convolutions and windows stay whole, and Philox is spelled out."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from thinflow.compiler import prim, simplify
from thinflow.compiler.evaluate import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, identity_of
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import FOLD_LIMIT, Builder, NotLowerable, Rule, Scope, Value, make
from thinflow.compiler.prim.elementwise import HALVES
from thinflow.compiler.prim.windows import Ints, Padding
from thinflow.compiler.simplify import rewrite
from thinflow.compiler.stablehlo.primitives import PRINTERS
from thinflow.core import dtypes
from thinflow.core.dtypes import DType

# The order of sums and products is for XLA to choose.
RULES: dict[str, list[Rule]] = {
    op: list(rules) for op, rules in simplify.RULES.items() if op not in ("reduce", "dot")
}
_STRUCTURE = frozenset(
    {"const", "parameter", "read", "assign", "check", "branch", "loop", "result"}
)

_NEED_REALS = frozenset({"lt", "le", "max", "min", "abs", "rem", "bitcast", "argsort"})


class StableHloBuilder(Builder):
    """Refuses what it could not print, so that the op runs as a host step."""

    has_complex = runs_ahead = True
    runs_kernels = False

    def __init__(self) -> None:
        super().__init__(RULES)

    def place(self, value: Value, scope: Scope) -> Value:
        if value.op not in PRINTERS and value.op not in _STRUCTURE:
            raise NotLowerable(f"StableHLO has no form for the primitive {value.op}")
        if value.op in _NEED_REALS and value.args[0].dtype.is_complex:
            raise NotLowerable(f"the primitive {value.op} takes no complex numbers")
        return super().place(value, scope)


def _places(
    x: Value, sizes: Sequence[Dim], strides: Ints, padding: Padding, dilations: Ints
) -> list[Dim]:
    axes = zip(x.shape[1:-1], sizes, strides, padding, dilations, strict=True)
    return [
        (whole + sum(pad) - (size - 1) * gap - 1) // step + 1
        for whole, size, step, pad, gap in axes
    ]


def _fields(
    layout: str, strides: Ints, padding: Padding, dilations: Ints, groups: int
) -> dict[str, Hashable]:
    return {
        "layout": layout,
        "strides": tuple(strides),
        "padding": tuple(map(tuple, padding)),
        "dilations": tuple(dilations),
        "spacings": (1,) * len(strides),
        "groups": groups,
    }


def _convolution(x: Value, y: Value, shape: Sequence[Dim], fields: Mapping[str, object]) -> Value:
    accumulator = prim.accumulator_of(x.dtype)
    return make("convolution", [x, y], shape, x.dtype, accumulator=accumulator, **fields)


@rewrite("conv", into=RULES)
def whole_convolution(
    x: Value, filters: Value, strides: Ints, padding: Padding, dilations: Ints, groups: int
) -> Value | None:
    if min(*strides, *dilations, x.size, filters.size) < 1 or filters.shape[-1] % groups:
        return None
    places = _places(x, filters.shape[:-2], strides, padding, dilations)
    if min(places) < 1 or not x.dtype.is_floating:
        return None
    fields = _fields("[b, *, f]x[*, i, o]->[b, *, f]", strides, padding, dilations, groups)
    shape = x.shape[0], *places, filters.shape[-1]
    return _convolution(x, filters, shape, fields)


@rewrite("conv_filter_gradient", into=RULES)
def whole_filter_gradient(
    x: Value,
    upstream: Value,
    sizes: Sequence[Dim],
    strides: Ints,
    padding: Padding,
    dilations: Ints,
    groups: int,
) -> Value | None:
    """It is a convolution over the batch, in which strides and dilations change places."""
    if min(*strides, *dilations, x.size, upstream.size) < 1:
        return None
    places = _places(x, sizes, strides, padding, dilations)
    if upstream.shape[:-1] != (x.shape[0], *places) or not x.dtype.is_floating:
        return None
    axes = zip(x.shape[1:-1], sizes, places, strides, padding, dilations, strict=True)
    reached = [
        (pad[0], (count - 1) * step + (size - 1) * gap + 1 - whole - pad[0])
        for whole, size, count, step, pad, gap in axes
    ]
    fields = _fields("[f, *, b]x[i, *, o]->[*, b, f]", dilations, reached, strides, groups)
    shape = *sizes, x.shape[-1] // groups, upstream.shape[-1]
    return _convolution(x, upstream, shape, fields)


@rewrite("conv_input_gradient", into=RULES)
def whole_input_gradient(
    upstream: Value,
    filters: Value,
    space: Sequence[Dim],
    strides: Ints,
    padding: Padding,
    dilations: Ints,
    groups: int,
) -> Value | None:
    """The reversed filter over a spaced-out gradient, which is the form that cuDNN is given."""
    *sizes, inner, outputs = filters.shape
    if min(*strides, *dilations, *space, upstream.size, filters.size) < 1 or outputs % groups:
        return None
    if upstream.shape[-1] != outputs or not upstream.dtype.is_floating:
        return None
    reached = []
    for axis, (whole, size, count) in enumerate(
        zip(space, sizes, upstream.shape[1:], strict=False)
    ):
        before, spread = padding[axis][0], (count - 1) * strides[axis] + 1
        reached.append(((size - 1) * dilations[axis] - before, whole + before - spread))
    grouped = prim.reshape(filters, (*sizes, inner, groups, outputs // groups))
    grouped = prim.transpose(grouped, [*range(len(sizes)), -2, -3, -1])
    taps = prim.reverse(
        prim.reshape(grouped, (*sizes, groups * inner, outputs // groups)), range(len(sizes))
    )
    fields = _fields("[b, *, f]x[*, o, i]->[b, *, f]", [1] * len(sizes), reached, dilations, groups)
    fields |= {"spacings": tuple(strides)}
    shape = upstream.shape[0], *space, groups * inner
    return _convolution(upstream, taps, shape, fields)


@rewrite("window_max_gradient", into=RULES)
def whole_pooling_gradient(
    x: Value, upstream: Value, sizes: Sequence[Dim], strides: Ints, padding: Padding
) -> Value | None:
    places = _places(x, sizes, strides, padding, [1] * len(sizes))
    if not upstream.size or upstream.shape != (x.shape[0], *places, x.shape[-1]):
        return None
    padded = prim.pad(x, [(0, 0), *padding, (0, 0)], identity_of("max", x.dtype))
    geometry = {"sizes": tuple(sizes), "strides": tuple(strides)}
    spread = make("to_maxima", [padded, upstream], padded.shape, x.dtype, **geometry)
    return prim.pad(spread, [(0, 0), *((-a, -b) for a, b in padding), (0, 0)])


def _narrowed(x: Value, half: DType) -> Value | None:
    """The 16-bit floats of which `x` is the float32 form, if that shows."""
    if x.op == "convert":
        return x.args[0] if x.args[0].dtype is half else None
    if x.op in ("broadcast", "reshape"):
        small = _narrowed(x.args[0], half)
        return None if small is None else make(x.op, [small], x.shape, half)
    if x.array is not None and x.array.size <= FOLD_LIMIT:
        narrow = prim.convert(x, half)
        return narrow if np.array_equal(narrow.content.astype(np.float32), x.array) else None
    return None


@rewrite("convert", into=RULES)
def compute_in_halves(node: Value, x: Value) -> Value | None:
    """These give the same bits without float32, and XLA can then recognise a bias or a ReLU."""
    exact = x.op in ("add", "sub", "mul", "max", "min", "neg", "abs") or (
        x.op in ("reduce", "window") and x.combiner in ("max", "min")
    )
    if node.dtype not in HALVES or x.dtype is not dtypes.float32 or not exact:
        return None
    operands = [narrow for arg in x.args if (narrow := _narrowed(arg, node.dtype)) is not None]
    if len(operands) < len(x.args):
        return None
    return make(x.op, operands, x.shape, node.dtype, **x.fields)


@rewrite("reduce", into=RULES)
def reduce_windows(node: Value, x: Value, kind: str, axes: Ints) -> Value | None:
    """A reduction over the taps of an `unfold` is a pooling."""
    x = x.args[0] if x.op == "convert" else x
    rank = (x.ndim - 2) // 2
    taps = range(rank + 1, 2 * rank + 1)
    if x.op != "unfold" or tuple(axes) != tuple(axis for axis in taps if x.shape[axis] != 1):
        return None
    fields = {"combiner": kind, "sizes": x.shape[rank + 1 : -1], **x.fields}
    whole = prim.convert(x.args[0], node.dtype)
    pooled = make("window", [whole], (*x.shape[: rank + 1], x.shape[-1]), node.dtype, **fields)
    return prim.reshape(pooled, node.shape)


@rewrite("philox", into=RULES)
def philox_in_arithmetic(node: Value, key: Value, counter: Value) -> Value | None:
    """StableHLO leaves the bits of its own generator to each implementation."""

    def word(vector: Value, index: int) -> Value:
        return prim.convert(prim.slice_axis(vector, 0, index, 1), dtypes.uint64)

    mask = 0xFFFFFFFF
    first, second = (word(counter, i) | word(counter, i + 1) << 32 for i in (0, 2))
    low = prim.iota(node.shape[:1], 0, dtypes.uint64) + first
    high = prim.convert(low < first, dtypes.uint64) + second
    words = [low & mask, low >> 32, high & mask, high >> 32]
    for step in range(10):
        k0, k1 = ((word(key, i) + step * PHILOX_KEY_STEPS[i]) & mask for i in (0, 1))
        p, q = words[0] * PHILOX_MULTIPLIERS[0], words[2] * PHILOX_MULTIPLIERS[1]
        words = [(q >> 32) ^ words[1] ^ k0, q & mask, (p >> 32) ^ words[3] ^ k1, p & mask]
    return prim.stack([prim.convert(each, dtypes.uint32) for each in words], 1)
