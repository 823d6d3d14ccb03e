"""Ops that build, read and mask the diagonals of matrices.

A band of diagonals `low..high` is packed as rows, highest first. `align` says to which side the
short ones are pushed: its first word is for those above the main diagonal, its second for the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.compiler import ir, prim
from thinflow.compiler.extents import Dim, least
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.shapes import TensorShape
from thinflow.core.static import constant_value
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.array.creation import zero_of
from thinflow.ops.common import axes as free
from thinflow.ops.common.sizes import scalar
from thinflow.ops.functions import array

_ALIGN = "align: {'LEFT_RIGHT', 'RIGHT_LEFT', 'LEFT_LEFT', 'RIGHT_RIGHT'} = 'RIGHT_LEFT'"


def _zero(like: Value) -> Value:
    return ir.wrap(zero_of(like.dtype.numpy), like.dtype)


def _band(k: Array) -> tuple[int, int]:
    if k.ndim > 1 or k.size not in (1, 2) or k.flat[0] > k.flat[-1]:
        raise ValueError(f"k must be one diagonal or a pair (low, high), but is {k.tolist()}")
    return int(k.flat[0]), int(k.flat[-1])


def _packed_shape(rows: Any, columns: Any, low: int, high: int) -> list[Any]:
    longest = None
    if rows is not None and columns is not None:
        if any(d != 0 and not -rows < d < columns for d in (low, high)):
            raise ValueError(f"A {rows} by {columns} matrix lacks the diagonals {low} to {high}")
        longest = least(rows + min(high, 0), columns - max(low, 0))
    return [longest] if low == high else [high - low + 1, longest]


def _matrix_sizes(
    packed: Sequence[Dim] | TensorShape, low: int, high: int, rows: Any, columns: Any
) -> list[Any]:
    """A size of -1 is worked out; if both are, the matrix is square."""
    if len(packed) < 1 + (low != high) or (
        low != high and packed[-2] not in (None, high - low + 1)
    ):
        raise ValueError(f"The shape {list(packed)} does not hold the diagonals {low} to {high}")
    if packed[-1] is None or rows is None or columns is None:
        return [None if size is None or size == -1 else size for size in (rows, columns)]
    fewest = packed[-1] - min(high, 0), packed[-1] + max(low, 0)
    if rows == -1 and columns == -1:
        return [max(fewest)] * 2
    rows, columns = fewest[0] if rows == -1 else rows, fewest[1] if columns == -1 else columns
    if rows < fewest[0] or columns < fewest[1] or (rows != fewest[0] and columns != fewest[1]):
        raise ValueError(f"A {rows} by {columns} matrix has no diagonals of length {packed[-1]}")
    return [rows, columns]


def _length_and_shift(
    d: Any, rows: Any, columns: Any, longest: Any, align: str
) -> tuple[Value, Value]:
    length = prim.min(prim.min(d, 0) + rows, prim.constant(columns, d.dtype) - prim.max(d, 0))
    gap = prim.constant(longest, d.dtype) - length
    above, below = (gap if side == "RIGHT" else gap * 0 for side in align.split("_"))
    return length, prim.select(d > 0, above, prim.select(d < 0, below, prim.min(above, below)))


def _unpack(packed: Value, band: tuple[int, int], sizes: Any, rest: Value, align: str) -> Value:
    (low, high), longest = band, packed.shape[-1]
    if low == high:  # Each column has at most one element, so nothing needs to be gathered.
        before = max(low, 0)
        room = [*[(0, 0)] * (packed.ndim - 1), (before, sizes[1] - longest - before)]
        by_column = prim.expand_dims(prim.pad(packed, room, _zero(packed)), -2)
        return prim.select(prim.eq(prim.iota(sizes, 1) - prim.iota(sizes, 0), low), by_column, rest)
    wide = prim.position_dtype((high - low + 1) * longest)
    row, column = prim.iota(sizes, 0, wide), prim.iota(sizes, 1, wide)
    d = column - row
    _, shift = _length_and_shift(d, *sizes, longest, align)  # type: ignore[call-arg]
    kept = packed.shape[: -1 - (low != high)]
    flat = prim.reshape(packed, [*kept, (high - low + 1) * longest])
    values = prim.take(flat, (high - d) * longest + prim.min(row, column) + shift, -1)
    return prim.select((d >= low) & (d <= high), values, rest)


def _pack(x: Value, band: tuple[int, int], padding: Value, align: str) -> Value:
    (low, high), (*batch, rows, columns) = band, x.shape
    packed = _packed_shape(rows, columns, low, high)
    table = [high - low + 1, packed[-1]]
    wide = prim.position_dtype(rows * columns)
    d = high - prim.iota(table, 0, wide)
    length, shift = _length_and_shift(d, rows, columns, packed[-1], align)
    step = prim.iota(table, 1, wide) - shift
    places = (step + prim.max(-d, 0)) * columns + step + prim.max(d, 0)
    values = prim.take(prim.reshape(x, [*batch, rows * columns]), places, -1)
    return prim.reshape(prim.select((step >= 0) & (step < length), values, padding), batch + packed)


def _band_in_rule(k: Tensor | None) -> tuple[int, int] | None:
    """The band as a shape rule knows it. The first version of each op has no `k`."""
    known = None if k is None else constant_value(k)
    return (0, 0) if k is None else None if known is None else _band(known)


def _band_in_lowering(k: Value | None) -> tuple[int, int]:
    return (0, 0) if k is None else _band(prim.static(k))


def _diag_shape(diagonal: Tensor, k: Tensor | None = None, *rest: Tensor) -> InferredShape:
    shape, band = diagonal.shape.with_rank_at_least(1), _band_in_rule(k)
    given = [scalar(size, "A size") for size in rest[:2]] or [-1, -1]
    if not shape or band is None:
        return None
    return shape[: -1 - (band[0] != band[1])] + _matrix_sizes(shape, *band, *given)


def _diag(diagonal: Value, k: Value | None = None, *rest: Value, align: str = "LEFT_LEFT") -> Value:
    band, given = _band_in_lowering(k), [prim.ints(size) for size in rest[:2]] or [-1, -1]
    sizes = _matrix_sizes(diagonal.shape, *band, *given)
    return _unpack(diagonal, band, sizes, rest[2] if rest else _zero(diagonal), align)


def _part_shape(
    input: Tensor, k: Tensor | None = None, padding: Tensor | None = None
) -> InferredShape:
    shape, band = input.shape.with_rank_at_least(2), _band_in_rule(k)
    return None if band is None else shape[:-2] + _packed_shape(shape[-2], shape[-1], *band)


def _part(
    input: Value, k: Value | None = None, padding: Value | None = None, *, align: str = "LEFT_LEFT"
) -> Value:
    return _pack(input, _band_in_lowering(k), _zero(input) if padding is None else padding, align)


def _part_kernel(
    input: Array, k: Array | None = None, padding: Array | None = None, *, align: str = "LEFT_LEFT"
) -> Array:
    low, high = (0, 0) if k is None else _band(k)
    if low == high:
        return input.diagonal(low, -2, -1).copy()
    packed = _packed_shape(input.shape[-2], input.shape[-1], low, high)
    result, (above, below) = np.full([*input.shape[:-2], *packed], padding), align.split("_")
    for d in range(low, high + 1):
        diagonal = input.diagonal(d, -2, -1)
        start = packed[-1] - diagonal.shape[-1] if (above if d > 0 else below) == "RIGHT" else 0
        result[..., high - d, start : start + diagonal.shape[-1]] = diagonal
    return result


def _set_shape(input: Tensor, diagonal: Tensor, k: Tensor | None = None) -> InferredShape:
    diagonal.shape.with_rank_at_least(1).assert_is_compatible_with(_part_shape(input, k))
    return input.shape


def _set(input: Any, diagonal: Any, k: Value | None = None, *, align: str = "LEFT_LEFT") -> Value:
    band, sizes = _band_in_lowering(k), input.shape[-2:]
    if list(diagonal.shape) != [*input.shape[:-2], *_packed_shape(*sizes, *band)]:  # type: ignore[call-arg]
        raise ValueError(f"{list(diagonal.shape)} are no diagonals of {list(input.shape)}")
    return _unpack(diagonal, band, sizes, input, align)


def _layout(node: Application) -> dict[str, Any]:
    return {"k": getattr(node, "k", 0), "align": node.attrs.get("align", "LEFT_LEFT")}


def _part_of(node: Application, upstream: Tensor) -> Tensor:
    return raw.MatrixDiagPartV3(upstream, padding_value=0, **_layout(node))


def _diag_gradient(node: Application, upstream: Tensor) -> Gradients:
    return _part_of(node, upstream), *[None] * (len(node.inputs) - 1)


def _part_gradient(node: Application, upstream: Tensor) -> Gradients:
    placed = raw.MatrixSetDiagV3(array.zeros_like(node.input), upstream, **_layout(node))
    return placed, *[None] * (len(node.inputs) - 1)


def _set_gradient(node: Application, upstream: Tensor) -> Gradients:
    kept = raw.MatrixSetDiagV3(upstream, array.zeros_like(node.diagonal), **_layout(node))
    return kept, _part_of(node, upstream), *[None] * (len(node.inputs) - 2)


def _versions(
    name: str, inputs: str, later: str, output: str, *rules: Callable[..., Any], **members: Any
) -> None:
    members |= dict(zip(("shape", "lower", "gradient"), rules, strict=True))
    define_op(name, inputs, output, "", {}, **members)
    define_op(f"{name}V2", f"{inputs}, {later}", output, "", {}, **members)
    define_op(f"{name}V3", f"{inputs}, {later}", output, _ALIGN, {}, **members)


_SIZES = "k: int32, num_rows: int32, num_cols: int32, padding_value: T"
_PADDED = "k: int32, padding_value: T"
_BOTH = "input: T, diagonal: T"
_DIAG, _PART = (_diag_shape, _diag, _diag_gradient), (_part_shape, _part, _part_gradient)
# The result has up to the square of the input's size.
_versions("MatrixDiag", "diagonal: T", _SIZES, "output: T", *_DIAG, compile_from=1 << 8)
_versions(
    "MatrixDiagPart",
    "input: T",
    _PADDED,
    "diagonal: T",
    *_PART,
    kernel=_part_kernel,
    compile_from=math.inf,
)
_versions("MatrixSetDiag", _BOTH, "k: int32", "output: T", _set_shape, _set, _set_gradient)


@op(
    "MatrixBandPart",
    "input: T, num_lower: Tindex, num_upper: Tindex",
    "band: T",
    "Tindex: type = int64",
    Tindex=INDICES,
)
class MatrixBandPart:
    free_axes = free.leading(0, but=2)

    def shape(input: Tensor, num_lower: Tensor, num_upper: Tensor) -> InferredShape:
        scalar(num_lower, "num_lower")
        scalar(num_upper, "num_upper")
        return input.shape.with_rank_at_least(2)

    def lower(input: Value, num_lower: Value, num_upper: Value) -> Value:
        sizes = input.shape[-2:]
        d = prim.iota(sizes, 1) - prim.iota(sizes, 0)
        below, above = (prim.convert(count, dtypes.int32) for count in (num_lower, num_upper))
        if input.size != 0:
            prim.check(below <= sizes[0], f"num_lower is {{}}, with only {sizes[0]} rows", below)
            prim.check(above <= sizes[1], f"num_upper is {{}}, with only {sizes[1]} columns", above)
        inside = ((below < 0) | (-d <= below)) & ((above < 0) | (d <= above))
        return prim.select(inside, input, _zero(input))

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return raw.MatrixBandPart(upstream, node.num_lower, node.num_upper), None, None


@op("Diag", "diagonal: T", "output: T")
class Diag:
    compile_from = 1 << 8

    def shape(diagonal: Tensor) -> InferredShape:
        return diagonal.shape.with_rank_at_least(1) + diagonal.shape

    def lower(diagonal: Value) -> Value:
        return prim.reshape(_diag(prim.reshape(diagonal, [diagonal.size])), diagonal.shape * 2)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return raw.DiagPart(upstream)


@op("DiagPart", "input: T", "diagonal: T")
class DiagPart:
    def shape(input: Tensor) -> InferredShape:
        if not input.shape:
            return None
        half, odd = divmod(len(input.shape), 2)
        if odd or not half:
            raise ValueError(f"The input must have an even, positive rank, but is {input.shape}")
        return input.shape[:half].merge_with(input.shape[half:])

    def lower(input: Value) -> Value:
        shape = input.shape[: input.ndim // 2]
        if input.shape != shape * 2:
            raise ValueError(f"The two halves of the shape {list(input.shape)} must be equal")
        return prim.reshape(_part(prim.reshape(input, [math.prod(shape)] * 2)), shape)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return raw.Diag(upstream)


@op("Cross", "a: T, b: T", "product: T", T=dtypes.REALS)
class Cross:
    free_axes = free.leading(but=1)

    def shape(a: Tensor, b: Tensor) -> InferredShape:
        shape = a.shape.with_rank_at_least(1).merge_with(b.shape)
        return shape[:-1] + shape[-1:].merge_with([3])

    def lower(a: Value, b: Value) -> Value:
        if a.shape != b.shape or a.shape[-1] != 3:
            raise ValueError(f"Cross needs one shape that ends in 3, not {a.shape} and {b.shape}")
        ahead, behind = (prim.constant(order, dtypes.int32) for order in ([1, 2, 0], [2, 0, 1]))
        first = prim.take(a, ahead, -1) * prim.take(b, behind, -1)
        return first - prim.take(a, behind, -1) * prim.take(b, ahead, -1)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return raw.Cross(node.b, upstream), raw.Cross(upstream, node.a)
