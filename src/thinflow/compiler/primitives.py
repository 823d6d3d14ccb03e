"""The table of primitives: each one's kind, its named fields, and its rule for shapes.

`prim` builds nodes, `evaluate` says what they mean, and `verify` holds programs to this table.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

Sizes = tuple[int, ...]


class Kind(enum.Enum):
    LEAF = "is in memory without being computed"
    GENERATOR = "computes each element from its position"
    POINTWISE = "computes each element from the same element of its arguments"
    RENAME = "is its argument's elements, in the same order"
    VIEW = "is some of its first argument's elements, at positions that are linear in its own"
    GATHER = "is some of its first argument's elements, at positions that are data"
    PART = "is some rows of a result, from a start and for a count that data decides"
    COPY = "is its argument, in memory of its own"
    PIECEWISE = "is written in several parts"
    ANCHOR = "combines many elements into each result, and can take an epilogue"
    WHOLE = "needs whole axes of its arguments at once"
    EFFECT = "has no elements, and runs even if nothing uses it"
    WRITTEN = "runs a loop that changes its last arguments, which are then read through `output`"
    CONTROL = "runs scopes, whose results are read through `result`"


@dataclass(frozen=True, slots=True)
class Primitive:
    name: str
    kind: Kind
    fields: tuple[str, ...]
    """The names under which a `Value` has its parameters."""
    fits: Callable[..., bool]
    """The shape rule. It takes the result's shape, the arguments' shapes and then the fields."""
    keeps_dtype: bool
    """Whether the result has the dtype of the first argument."""


PRIMITIVES: dict[str, Primitive] = {}


def define(
    names: str, kind: Kind, fits: Callable[..., bool], fields: str = "", keeps_dtype: bool = True
) -> None:
    """Adds primitives to the table. `names` and `fields` are separated by spaces."""
    for name in names.split():
        PRIMITIVES[name] = Primitive(name, kind, tuple(fields.split()), fits, keeps_dtype)


def of_kind(*kinds: Kind) -> frozenset[str]:
    return frozenset(name for name, primitive in PRIMITIVES.items() if primitive.kind in kinds)


def _anything(*shapes: object) -> bool:
    return True


def _alike(count: int) -> Callable[..., bool]:
    return lambda result, *shapes: shapes == (result,) * count


def _within(part: Iterable[int], whole: Sizes) -> bool:
    return all(0 <= a <= b for a, b in zip(part, whole, strict=True))


def _scalars(shapes: Sequence[Sizes], count: int) -> bool:
    return len(shapes) == count and not any(shapes)


def _broadcast(result: Sizes, x: Sizes) -> bool:
    return all(own in (1, size) for own, size in zip(x, result, strict=True))


def _transpose(result: Sizes, x: Sizes, perm: Sizes) -> bool:
    return sorted(perm) == list(range(len(x))) and result == tuple(x[axis] for axis in perm)


def _slice(result: Sizes, x: Sizes, starts: Sizes, strides: Sizes) -> bool:
    axes = zip(starts, result, strides, x, strict=True)
    ends = ((first, first + (size - 1) * step, whole) for first, size, step, whole in axes)
    return 0 in result or all(0 <= a < whole and 0 <= b < whole for a, b, whole in ends)


def _places(x: Sizes, sizes: Sizes, strides: Sizes, dilations: Sizes) -> Sizes:
    axes = zip(x, sizes, strides, dilations, strict=True)
    return tuple(
        max((whole - (size - 1) * gap - 1) // step + 1, 0) for whole, size, step, gap in axes
    )


def _unfold(result: Sizes, x: Sizes, strides: Sizes, dilations: Sizes) -> bool:
    sizes = result[len(x) - 1 : -1]
    return result == (x[0], *_places(x[1:-1], sizes, strides, dilations), *sizes, x[-1])


def _concat(result: Sizes, *rest: Sizes | int) -> bool:
    *parts, axis = rest
    shapes = [part for part in parts if isinstance(part, tuple)]
    assert isinstance(axis, int)
    others = {(*shape[:axis], *shape[axis + 1 :]) for shape in (result, *shapes)}
    return len(others) == 1 and result[axis] == sum(shape[axis] for shape in shapes)


def _pad(result: Sizes, x: Sizes, fill: Sizes, before: Sizes) -> bool:
    return not fill and _within(before, tuple(a - b for a, b in zip(result, x, strict=True)))


def _take(result: Sizes, x: Sizes, indices: Sizes, axis: int) -> bool:
    return result == (*x[:axis], *indices, *x[axis + 1 :])


def _dynamic_slice(result: Sizes, x: Sizes, *starts: Sizes) -> bool:
    return _within(result, x) and _scalars(starts, len(x))


def _dynamic_update(result: Sizes, x: Sizes, update: Sizes, *starts: Sizes) -> bool:
    return result == x and _dynamic_slice(update, x, *starts)


def _scatter(result: Sizes, x: Sizes, rows: Sizes, updates: Sizes, combiner: str) -> bool:
    return result == x and len(rows) == 1 and updates == (*rows, *x[1:])


def _assign(result: Sizes, home: Sizes, value: Sizes) -> bool:
    return math.prod(home) == math.prod(value)


def _reduce(result: Sizes, x: Sizes, combiner: str, axes: Sizes) -> bool:
    kept = tuple(size for axis, size in enumerate(x) if axis not in axes)
    return result == kept and list(axes) == sorted(set(axes)) and len(kept) + len(axes) == len(x)


def _reduce_chunks(result: Sizes, x: Sizes, combiner: str, axis: int, chunk: int) -> bool:
    return result == (*x[:axis], -(-x[axis] // chunk), *x[axis + 1 :])


def _dot(result: Sizes, a: Sizes, b: Sizes, batch: int, summed: int, *accumulator: object) -> bool:
    rows = len(a) - summed
    paired = (*a[:batch], *a[rows:]) == b[: batch + summed]
    return paired and result == (*a[:rows], *b[batch + summed :])


def _tiled_dot(result: Sizes, a: Sizes, panels: Sizes, batch: int, summed: int) -> bool:
    b = (*panels[:batch], *panels[batch + 1 : -1], result[-1])
    return result[-1] <= panels[batch] * panels[-1] and _dot(result, a, b, batch, summed)


def _window(
    result: Sizes, x: Sizes, combiner: str, sizes: Sizes, strides: Sizes, dilations: Sizes
) -> bool:
    return result == (x[0], *_places(x[1:-1], sizes, strides, dilations), x[-1])


define("parameter const undefined", Kind.LEAF, _alike(0), keeps_dtype=False)
define("result", Kind.LEAF, _anything, "number", keeps_dtype=False)
define("output", Kind.LEAF, _anything, "number", keeps_dtype=False)
define("read", Kind.LEAF, _alike(1))
define("iota", Kind.GENERATOR, lambda result: len(result) == 1, keeps_dtype=False)
define("philox", Kind.GENERATOR, lambda result, *words: (result[1:], *words) == ((4,), (2,), (4,)))

define("neg abs sqrt floor ceil round not", Kind.POINTWISE, _alike(1))
define("exp expm1 log log1p erf erfc lgamma", Kind.POINTWISE, _alike(1))
define("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", Kind.POINTWISE, _alike(1))
define("add sub mul div rem max min pow atan2 and or xor shl shr", Kind.POINTWISE, _alike(2))
define("eq ne lt le", Kind.POINTWISE, _alike(2), keeps_dtype=False)
define("convert bitcast", Kind.POINTWISE, _alike(1), keeps_dtype=False)
define("select", Kind.POINTWISE, _alike(3), keeps_dtype=False)

define("reshape", Kind.RENAME, lambda result, x: math.prod(result) == math.prod(x))
define("pin", Kind.RENAME, _alike(1))
define("copy", Kind.COPY, _alike(1))
define("transpose", Kind.VIEW, _transpose, "perm")
define("broadcast", Kind.VIEW, _broadcast)
define("slice", Kind.VIEW, _slice, "starts strides")
define("unfold", Kind.VIEW, _unfold, "strides dilations")
define("dynamic_slice", Kind.VIEW, _dynamic_slice)
define("part", Kind.PART, lambda result, x, *span: result == x and _scalars(span, 2))
define("take", Kind.GATHER, _take, "axis")

define("concat", Kind.PIECEWISE, _concat, "axis")
define("pad", Kind.PIECEWISE, _pad, "before")
define("dynamic_update", Kind.PIECEWISE, _dynamic_update)
define("scatter", Kind.PIECEWISE, _scatter, "combiner")

define("reduce", Kind.ANCHOR, _reduce, "combiner axes")
define("scan", Kind.WHOLE, lambda result, x, combiner, axis: result == x, "combiner axis")
define("argsort", Kind.WHOLE, _alike(1), keeps_dtype=False)
define("dot", Kind.WHOLE, _dot, "batch summed accumulator")

define("kernel", Kind.WRITTEN, _anything, "algorithm launch", keeps_dtype=False)
define("check", Kind.EFFECT, _anything, "message error")
define("assign", Kind.EFFECT, _assign, keeps_dtype=False)
define("branch loop", Kind.CONTROL, _anything, "scopes", keeps_dtype=False)

# These belong to one back end each, whose rules make them.
define("tiled_dot", Kind.ANCHOR, _tiled_dot, "batch summed")
define("reduce_chunks", Kind.WHOLE, _reduce_chunks, "combiner axis chunk")
define("scan_chunks", Kind.WHOLE, lambda result, x, *fields: result == x, "combiner axis chunk")
define("window", Kind.WHOLE, _window, "combiner sizes strides dilations")
_GEOMETRY = "layout strides padding dilations spacings groups accumulator"
define("convolution", Kind.WHOLE, _anything, _GEOMETRY)
define("to_maxima", Kind.WHOLE, lambda result, x, *rest: result == x, "sizes strides")
define("call", Kind.WHOLE, _anything, "function number", keeps_dtype=False)
define("builtin", Kind.WHOLE, _anything, "operator options", keeps_dtype=False)

LEAVES = of_kind(Kind.LEAF)
POINTWISE = of_kind(Kind.POINTWISE)
RENAMES = of_kind(Kind.RENAME)
VIEWS = of_kind(Kind.RENAME, Kind.VIEW)
ANCHORS = of_kind(Kind.ANCHOR)
"""A kernel has at most one of these, and what follows it there is its epilogue."""
PIECEWISE = of_kind(Kind.PIECEWISE) | {"loop"}
"""A loop is among them since each of its variables gets a first value."""
ALONG_ONE_AXIS = frozenset({"scan", "scan_chunks", "reduce_chunks"})
"""Each of these is the root of its kernel, and has no epilogue."""
