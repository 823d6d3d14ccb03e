"""Rewrites for the CPU: a dot becomes a product of tiles, with its right operand in panels."""

from __future__ import annotations

import math

from thinflow.compiler import prim, simplify
from thinflow.compiler.cpu import convolutions, sharing, tiles, winograd
from thinflow.compiler.cpu.target import host
from thinflow.compiler.extents import Dim, exact_quotient, hint, is_static, same
from thinflow.compiler.ir import Rule, Value, make
from thinflow.compiler.primitives import RENAMES, VIEWS
from thinflow.compiler.simplify import rewrite
from thinflow.compiler.sites import unrenamed
from thinflow.core.dtypes import DType

RULES: dict[str, list[Rule]] = {op: list(rules) for op, rules in simplify.RULES.items()}
RULES["conv"] = [
    winograd.convolve,
    convolutions.scale_the_filter,
    convolutions.filter_runs_of_pixels,
]
RULES["window"] = [convolutions.pool_by_axes]
RULES["window_max_gradient"] = [convolutions.max_gradient_by_axes]
RULES["reduce"].append(sharing.reduce_in_chunks)
RULES["scan"].append(sharing.scan_in_chunks)
RULES["scatter"] = [sharing.scatter_by_destination]

# From this many rows, a copy into panels costs less than reading the operand with a stride.
_PACK_FROM_ROWS = 32
# Panels for a single row are wider. That matters only for weights that stay in the second-level
# cache, so larger ones have one layout, and one copy, for any number of rows.
_OWN_PANELS_BYTES = 1 << 20
# A left operand whose rows, and not its depth, lie side by side is copied into bands of this many
# rows. From this depth its strides would otherwise crowd a few sets of the cache.
_BAND, _BAND_FROM_DEPTH, _BAND_FROM_COLUMNS = 16, 256, 128
# A product with fewer results than this has too few tiles for threads to share.
_FEW_RESULTS = 1 << 14
# A smaller operand stays in the cache while it is copied. An open number of rows is few up to
# the second number.
_WORTH_NOT_COPYING, _FEW_ROWS = 1 << 15, 8


@rewrite("argsort", into=RULES)
def sort_by_digits(node: Value, x: Value) -> Value | None:
    from thinflow.compiler.algorithms.sorting import first_in_order

    return first_in_order(x, x.shape[-1])


def _widened(x: Value) -> Value:
    """Converts below the views of a dot's operand, which the tile follows at no cost."""
    if x.op not in ("reshape", "transpose"):
        return prim.widen(x)
    wide = _widened(x.args[0])
    return make(x.op, [wide], x.shape, wide.dtype, **x.fields)


@rewrite("dot", into=RULES)
def multiply_in_the_accumulator(
    node: Value, a: Value, b: Value, batch: int, summed: int, accumulator: DType
) -> Value | None:
    """The tile has no arithmetic for 16-bit floats."""
    if node.dtype is accumulator:
        return None
    wide = make("dot", [_widened(a), _widened(b)], node.shape, accumulator, **node.fields)
    return prim.convert(wide, node.dtype)


def _sum_before_transposing(a: Value, b: Value, batch: int, summed: int) -> Value:
    """A transposed matrix times a vector, with no copy of the matrix."""
    (matrix,), rows = a.args, a.ndim - batch - summed
    vector = prim.reshape(b, (*b.shape[:batch], *[1] * rows, *b.shape[batch : batch + summed]))
    vector = prim.transpose(vector, [a.perm.index(axis) for axis in range(a.ndim)])
    sums = prim.reduce("sum", matrix * vector, a.perm[a.ndim - summed :], keepdims=True)
    return prim.transpose(sums, a.perm)


@rewrite("dot", into=RULES)
def multiply_and_sum(
    node: Value, a: Value, b: Value, batch: int, summed: int, accumulator: DType
) -> Value | None:
    """With one column there is no tile to fill, and integers have none."""
    columns, depth = b.shape[batch + summed :], b.shape[batch : batch + summed]
    if node.dtype.is_floating and math.prod(columns) != 1 and not same(math.prod(depth), 1):
        return None
    rows = a.shape[batch : a.ndim - summed]
    if a.op == "transpose" and same(math.prod(columns), 1):
        return prim.reshape(_sum_before_transposing(a, b, batch, summed), node.shape)
    left = prim.reshape(a, (*a.shape, *[1] * len(columns)))
    right = prim.reshape(b, (*b.shape[:batch], *[1] * len(rows), *b.shape[batch:]))
    return prim.reduce("sum", left * right, range(a.ndim - summed, a.ndim))


@rewrite("dot", into=RULES)
def share_a_deep_product(
    node: Value, a: Value, b: Value, batch: int, summed: int, accumulator: DType
) -> Value | None:
    """Sums each step of the first summed axis apart, as a filter's gradient needs. It reorders."""
    if batch or summed < 2 or unrenamed(a).op == "unfold":  # A convolution's rows are enough.
        return None
    # The depth is asked first, since a question about the batch's size splits variants.
    if math.prod(b.shape[1:summed]) < 256 or node.size > _FEW_RESULTS:
        return None
    rest = range(1 - summed, 0), range(1, summed)
    return prim.reduce("sum", prim.dot(a, b, rest, ([-summed], [0])), [0])


RULES["dot"].append(sharing.multiply_in_chunks)


def panel_width(rows: Dim, columns: Dim, item_bytes: int) -> int:
    """The width whose tiles take the fewest cycles, at two multiply-adds and two loads in each."""
    target = host()
    lanes = target.lanes(item_bytes)
    widest = 4 if target.registers > 16 else 2
    if same(rows, 1):
        widest *= 2  # One row has few sums to hide the latency of a multiply-add.
    if not is_static([columns]):
        return lanes * min(widest, 4)
    if target.name == "avx512" and columns <= lanes // 2:
        return lanes // 2  # Some processors do two halves of a vector in the time of a whole one.

    def cost(vectors: int) -> tuple[float, int]:
        height = 1 if same(rows, 1) else tiles.most_rows(target, vectors)
        step = max(height * vectors, height + vectors + 1, 8) + 1
        panels = math.ceil(hint(columns) / (vectors * lanes))
        return panels * step / height, panels * vectors

    return lanes * min(range(widest, 0, -1), key=cost)


def _last_axis_is_adjacent(x: Value) -> bool:
    while x.op in VIEWS:
        source = x.args[0]
        if x.op == "broadcast" and not same(source.shape[-1], x.shape[-1]):
            return False
        if x.op == "transpose" and x.perm[-1] != x.ndim - 1:
            return False
        if x.op == "slice" and x.strides[-1] != 1:
            return False
        keeps_last = source.ndim and same(source.shape[-1], x.shape[-1])
        if x.op in RENAMES and source.op in VIEWS - RENAMES and not keeps_last:
            return False
        x = source
    return True


def _innermost_axis(x: Value) -> int | None:
    """The axis along which its elements lie side by side, if transposes and reshapes show that."""
    if x.op not in VIEWS:
        return x.ndim - 1
    inner = _innermost_axis(x.args[0]) if x.op in RENAMES or x.op == "transpose" else None
    if inner is None or inner < 0:
        return None
    if x.op == "transpose":
        return x.perm.index(inner)
    after = math.prod(x.args[0].shape[inner + 1 :])
    fitting = (axis for axis in range(x.ndim) if same(math.prod(x.shape[axis + 1 :]), after))
    return next(fitting, None)


def _in_bands(a: Value, summed: int, columns: Dim) -> Value:
    """The left operand, with its last axis of rows as two if a copy in another order pays."""
    axis = a.ndim - summed - 1
    bands = exact_quotient(a.shape[axis], _BAND)
    large = hint(math.prod(a.shape[axis + 1 :])) >= _BAND_FROM_DEPTH
    if not (large and hint(columns) >= _BAND_FROM_COLUMNS and _innermost_axis(a) == axis):
        return a
    if not (bands and is_static([bands])):  # Then it is transposed whole.
        return make("copy", [a], a.shape, a.dtype) if hint(a.shape[axis]) >= 4 * _BAND else a
    a = prim.reshape(a, (*a.shape[:axis], bands, _BAND, *a.shape[axis + 1 :]))
    a = prim.transpose(a, [*range(axis + 1), *range(axis + 2, a.ndim), axis + 1])
    a = make("copy", [a], a.shape, a.dtype)
    return prim.transpose(a, [*range(axis + 1), -1, *range(axis + 1, a.ndim - 1)])


def _in_panels(b: Value, batch: int, width: int, is_worth_packing: bool) -> Value:
    """`[*batch, *depth, columns]` as `[*batch, panels, *depth, width]`."""
    *front, columns = b.shape

    def cut(part: Value, panels: Dim) -> Value:
        part = prim.reshape(part, (*front, panels, width))
        return prim.transpose(part, [*range(batch), -2, *range(batch, len(front)), -1])

    def filled(part: Value, panels: Dim) -> Value:
        room = panels * width - part.shape[-1]
        return cut(prim.pad(part, [*[(0, 0)] * len(front), (0, room)]), panels)

    if (panels := exact_quotient(columns, width)) is not None:
        packs = not _last_axis_is_adjacent(b) or (is_worth_packing and not same(panels, 1))
        b = cut(b, panels)
    elif is_static([columns]) and columns > 2 * width and is_worth_packing:
        # Padding all of it first would take a second copy.
        whole = columns // width * width
        last = prim.slice_axis(b, -1, whole, columns - whole)
        return prim.concat(
            [cut(prim.slice_axis(b, -1, 0, whole), whole // width), filled(last, 1)], batch
        )
    else:
        b = filled(b, panels := columns // width + 1)
        packs = is_worth_packing and not same(panels, 1)
    return make("copy", [b], b.shape, b.dtype) if packs else b


def _tiled(a: Value, b: Value, batch: int, summed: int) -> Value:
    """The product, with its columns as one axis."""
    front, columns = b.shape[: batch + summed], math.prod(b.shape[batch + summed :])
    rows, kept = math.prod(a.shape[batch : a.ndim - summed]), a.shape[: a.ndim - summed]
    once = b.scope.depth < max(a.scope.depth, 1)
    is_large_weight = b.scope.depth == 0 and hint(b.size) * b.dtype.size > _OWN_PANELS_BYTES
    width = panel_width(2 if is_large_weight else rows, columns, a.dtype.size)
    # Eager convolutions share code among filters, but a narrow one would leave most of a tile idle.
    while summed > 1 and width >= max(2 * hint(columns), 32) and 2 * columns <= width:
        width //= 2
    b, packs = prim.reshape(b, (*front, columns)), once or hint(rows) >= _PACK_FROM_ROWS
    if a.ndim > batch + summed:
        a = _in_bands(a, summed, columns)

    def product(right: Value) -> Value:
        shape = (*a.shape[: a.ndim - summed], right.shape[-1])
        operands = a, _in_panels(right, batch, width, packs)
        found = make("tiled_dot", operands, shape, a.dtype, batch=batch, summed=summed)
        return prim.reshape(found, (*kept, right.shape[-1]))

    in_place = not packs and hint(b.size) >= _WORTH_NOT_COPYING and _last_axis_is_adjacent(b)
    has_rest = exact_quotient(columns, width) is None and hint(columns) > 2 * width
    if not (in_place and has_rest and columns > 2 * width):
        return product(b)
    # Only the last panel is copied to be filled up.
    whole = (columns - 1) // width * width
    last = prim.slice_axis(b, -1, whole, columns - whole)
    last = product(prim.pad(last, [*[(0, 0)] * len(front), (0, whole + width - columns)]))
    parts = product(prim.slice_axis(b, -1, 0, whole)), prim.slice_axis(last, -1, 0, columns - whole)
    return prim.concat(parts, -1)


@rewrite("dot", into=RULES)
def multiply_the_other_way(
    node: Value, a: Value, b: Value, batch: int, summed: int, accumulator: DType
) -> Value | None:
    """Few rows times a large transposed matrix, as when a decoder's query meets all its keys.

    Transposing the rows and the result is then less work than the matrix. No bit changes.
    """
    if summed != 1 or b.ndim != batch + 2 or b.scope.depth < max(a.scope.depth, 1):
        return None
    rows, (depth, columns) = math.prod(a.shape[batch:-1]), map(hint, b.shape[batch:])
    is_small = hint(b.size) < _WORTH_NOT_COPYING or 8 * hint(rows) > min(depth, columns)
    if is_small or _innermost_axis(b) != batch:
        return None
    if not (is_static([rows]) or (hint(rows) <= _FEW_ROWS and rows <= _FEW_ROWS)):
        return None
    turn, front = [*range(batch), -1, -2], a.shape[:batch]
    few = prim.transpose(prim.reshape(a, (*front, rows, a.shape[-1])), turn)
    # A tile needs more than one column, and their number has to be known to choose a narrow one.
    room = max(rows, 2) if is_static([rows]) else _FEW_ROWS
    few = prim.pad(few, [*[(0, 0)] * (batch + 1), (0, room - rows)])
    found = prim.slice_axis(_tiled(prim.transpose(b, turn), few, batch, 1), -1, 0, rows)
    return prim.reshape(prim.transpose(found, turn), node.shape)


@rewrite("dot", into=RULES)
def multiply_tiles(
    node: Value, a: Value, b: Value, batch: int, summed: int, accumulator: DType
) -> Value | None:
    return prim.reshape(_tiled(a, b, batch, summed), node.shape)
