"""Ops that move blocks of the spatial axes into the batch or the channels, and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.core.dtypes import INDICES
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.shapes import TensorShape, product
from thinflow.core.tensor import Tensor
from thinflow.core.types import Gradients, InferredShape
from thinflow.ops.common import axes as free
from thinflow.ops.common.sizes import pairs, quotient, total, vector


def _blocks_and_borders(input: Tensor, block_shape: Tensor, borders: Tensor, name: str) -> Any:
    blocks = vector(block_shape, "block_shape")
    rows = pairs(borders, name, None if blocks is None else len(blocks))
    if blocks is None or not input.shape:
        return None
    if any(block is not None and block < 1 for block in blocks):
        raise ValueError(f"block_shape must be positive, but got {blocks}")
    input.shape.with_rank_at_least(1 + len(blocks))
    return input.shape.as_list(), blocks, rows


def _batched(sizes: Any, blocks: Any, paddings: Sequence[Sequence[int | None]]) -> list[Any]:
    space = [
        quotient(total(size, *row), block, "A padded spatial size")
        for size, row, block in zip(sizes[1:], paddings, blocks, strict=False)
    ]
    factors = [sizes[0], *blocks]
    batch = None if any(factor is None for factor in factors) else math.prod(factors)
    return [batch, *space, *sizes[1 + len(blocks) :]]


def _unbatched(sizes: Any, blocks: Sequence[int | None], crops: Any) -> list[Any]:
    space = []
    for size, row, block in zip(sizes[1:], crops, blocks, strict=False):
        known = total(size, block, *row) is not None
        space.append(size * block - sum(row) if known else None)
        if known and space[-1] < 0:  # type: ignore[operator]
            raise ValueError(f"crops {list(row)} are more than the size {size * block}")
    batch = quotient(sizes[0], product(blocks), "The batch size")
    return [batch, *space, *sizes[1 + len(blocks) :]]


def _space_to_batch(x: Value, blocks: Sequence[int], paddings: Sequence[Sequence[int]]) -> Value:
    result, count = _batched(x.shape, blocks, paddings), len(blocks)
    x = prim.pad(x, [(0, 0), *paddings, *[(0, 0)] * (x.ndim - 1 - count)])
    split = [size for pair in zip(result[1:], blocks, strict=False) for size in pair]
    x = prim.reshape(x, [x.shape[0], *split, *result[1 + count :]])
    inner, outer = range(2, 2 * count + 1, 2), range(1, 2 * count, 2)
    x = prim.transpose(x, [*inner, 0, *outer, *range(2 * count + 1, x.ndim)])
    return prim.reshape(x, result)


def _batch_to_space(x: Value, blocks: Sequence[int], crops: Sequence[Sequence[int]]) -> Value:
    result, count = _unbatched(x.shape, blocks, crops), len(blocks)
    whole = [size * block for size, block in zip(x.shape[1:], blocks, strict=False)]
    x = prim.reshape(x, [*blocks, result[0], *x.shape[1:]])
    woven = [axis for each in range(count) for axis in (count + 1 + each, each)]
    x = prim.transpose(x, [count, *woven, *range(2 * count + 1, x.ndim)])
    x = prim.reshape(x, [result[0], *whole, *result[1 + count :]])
    return prim.slice(x, [0, *(row[0] for row in crops), *[0] * (x.ndim - 1 - count)], result)


def _check_block_size(block_size: int) -> None:
    if block_size < 2:
        raise ValueError(f"block_size must be at least 2, but is {block_size}")


def _batch_ops(
    name: str, inverse: str, border: str, sizes_of: Callable[..., Any], move: Callable[..., Any]
) -> None:
    """The op for any number of spatial axes, and the older one for two."""

    def shape(input: Tensor, block_shape: Tensor, borders: Tensor) -> InferredShape:
        found = _blocks_and_borders(input, block_shape, borders, border)
        return found and sizes_of(*found)

    def lower(input: Value, block_shape: Value, borders: Value) -> Value:
        return move(input, prim.ints(block_shape), prim.ints(borders))

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return getattr(raw, f"{inverse}ND")(upstream, *node.inputs[1:]), None, None

    define_op(
        f"{name}ND",
        f"input: T, block_shape: Tblock_shape, {border}: T{border}",
        "output: T",
        f"Tblock_shape: type = int32, T{border}: type = int32",
        {"Tblock_shape": INDICES, f"T{border}": INDICES},
        shape=shape,
        lower=lower,
        gradient=gradient,
    )

    def square_shape(input: Tensor, borders: Tensor, *, block_size: int) -> InferredShape:
        _check_block_size(block_size)
        sizes = input.shape.with_rank(4).as_list()
        return sizes_of(sizes, [block_size] * 2, pairs(borders, border, 2))

    def square_lower(input: Value, borders: Value, *, block_size: int) -> Value:
        return move(input, [block_size] * 2, prim.ints(borders))

    def square_gradient(node: Application, upstream: Tensor) -> Gradients:
        return getattr(raw, inverse)(upstream, node.inputs[1], block_size=node.block_size), None

    kind = "Tidx" if border == "crops" else "Tpaddings"
    define_op(
        name,
        f"input: T, {border}: {kind}",
        "output: T",
        f"block_size: int, {kind}: type = int32",
        {kind: INDICES},
        shape=square_shape,
        lower=square_lower,
        gradient=square_gradient,
    )


_batch_ops("SpaceToBatch", "BatchToSpace", "paddings", _batched, _space_to_batch)
_batch_ops("BatchToSpace", "SpaceToBatch", "crops", _unbatched, _batch_to_space)

_DEPTH_ATTRS = "block_size: int, data_format: {'NHWC', 'NCHW', 'NCHW_VECT_C'} = 'NHWC'"


def _depth_sizes(
    sizes: Sequence[Dim] | TensorShape, block: int, data_format: str, inward: bool
) -> list[Any]:
    _check_block_size(block)
    if data_format == "NCHW_VECT_C":
        raise ValueError("thinflow does not support the data_format NCHW_VECT_C")
    result = [sizes[0]]
    for letter, size in zip(data_format[1:], sizes[1:], strict=True):
        factor = block * block if letter == "C" else block
        if (letter == "C") == inward:
            result.append(None if size is None else size * factor)
        else:
            result.append(quotient(size, factor, f"Dimension {letter} of the input"))
    return result


def _regroup(x: Value, block: int, data_format: str, inward: bool) -> Value:
    x = prim.transpose(x, [data_format.index(letter) for letter in "NHWC"])
    result = _depth_sizes(x.shape, block, "NHWC", inward)
    if inward:
        split = [result[0], result[1], block, result[2], block, x.shape[3]]
    else:
        split = [*x.shape[:3], block, block, result[3]]
    x = prim.reshape(prim.transpose(prim.reshape(x, split), [0, 1, 3, 2, 4, 5]), result)
    return prim.transpose(x, ["NHWC".index(letter) for letter in data_format])


@op("SpaceToDepth", "input: T", "output: T", _DEPTH_ATTRS)
class SpaceToDepth:
    free_axes = free.first(0)

    def shape(input: Tensor, *, block_size: int, data_format: str) -> InferredShape:
        return _depth_sizes(input.shape.with_rank(4), block_size, data_format, True)

    def lower(input: Value, *, block_size: int, data_format: str) -> Value:
        return _regroup(input, block_size, data_format, True)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return raw.DepthToSpace(upstream, block_size=node.block_size, data_format=node.data_format)


@op("DepthToSpace", "input: T", "output: T", _DEPTH_ATTRS)
class DepthToSpace:
    free_axes = free.first(0)

    def shape(input: Tensor, *, block_size: int, data_format: str) -> InferredShape:
        return _depth_sizes(input.shape.with_rank(4), block_size, data_format, False)

    def lower(input: Value, *, block_size: int, data_format: str) -> Value:
        return _regroup(input, block_size, data_format, False)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return raw.SpaceToDepth(upstream, block_size=node.block_size, data_format=node.data_format)
