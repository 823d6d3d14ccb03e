"""The public functions that repeat, rotate or regroup elements, or lay out grids of them."""

from __future__ import annotations

from typing import Any

from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import as_dtype
from thinflow.core.registry import raw
from thinflow.core.shapes import TensorShape, as_shape, broadcast_shapes, normalize_axis
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.common.sizes import replaced
from thinflow.ops.functions import array
from thinflow.ops.functions.picking import gather


def roll(input: TensorLike, shift: TensorLike, axis: TensorLike, name: str | None = None) -> Tensor:
    """Moves elements `shift` places along `axis`; those that leave one end enter at the other."""
    return raw.Roll(input, shift, axis, name=name)


def reverse_sequence(
    input: TensorLike,
    seq_lengths: TensorLike,
    seq_axis: int | None = None,
    batch_axis: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Reverses the first `seq_lengths[i]` elements along `seq_axis`, for each `i` of the batch."""
    return raw.ReverseSequence(
        input, seq_lengths, seq_dim=seq_axis, batch_dim=batch_axis, name=name
    )


def _repeat_evenly(tensor: Tensor, count: Any, axis: int) -> Tensor:
    sizes = array.dims(tensor, count.dtype)
    known = array.static_ints(count)
    count = count if known is None else known
    multiples = replaced([1] * len(sizes), axis, 1, count)
    copies = array.tile(array.expand_dims(tensor, axis + 1), multiples)
    return array.reshape(copies, replaced(sizes, axis, sizes[axis] * count))


def _repeat_unevenly(tensor: Tensor, counts: TensorLike, axis: int) -> Tensor:
    counts = array.broadcast_to(counts, [array.shape(tensor)[axis]])
    places = array.range(raw.Sum(raw.Abs(counts), 0))
    # With a negative count the places outrun the ends, which the gather then reports.
    sources = raw.UpperBound(raw.Cumsum(raw.Maximum(counts, 0), 0)[None], places[None])[0]
    return gather(tensor, sources, axis=axis)


def repeat(
    input: TensorLike, repeats: TensorLike, axis: int | None = None, name: str | None = None
) -> Tensor:
    """Repeats each slice along `axis` as often as `repeats` says. With no axis it flattens."""
    tensor, repeats = convert_to_tensor(input), array.as_indices(repeats)
    if not repeats.dtype.is_integer:
        raise TypeError(f"repeats must be integers, but it is {repeats.dtype.name}.")
    repeats = repeats if repeats.dtype is dtypes.int32 else raw.Cast(repeats, DstT=dtypes.int32)
    if axis is None or tensor.shape.rank == 0:
        tensor, axis = array.reshape(tensor, [-1]), axis or 0
    if not isinstance(axis, int):
        raise TypeError(f"axis must be a Python int, but it is {axis!r}.")
    if tensor.shape.rank is None:
        return array.named(_repeat_unevenly(tensor, repeats, axis), name)
    axis = normalize_axis(axis, len(tensor.shape))
    if repeats.shape.with_rank_at_most(1).num_elements() == 1:
        return array.named(_repeat_evenly(tensor, array.reshape(repeats, []), axis), name)
    if repeats.shape.rank == 1:
        repeats.shape.assert_is_compatible_with([tensor.shape[axis]])
    return array.named(_repeat_unevenly(tensor, repeats, axis), name)


def meshgrid(*args: Any, **kwargs: Any) -> list[Any]:
    """Each vector spread over the grid of all of them.

    With `indexing="xy"`, the default, the first two axes are swapped; with `"ij"` they are not.
    """
    indexing, name = kwargs.pop("indexing", "xy"), kwargs.pop("name", "meshgrid")
    if kwargs:
        raise TypeError(f"meshgrid has no argument {next(iter(kwargs))!r}.")
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', but it is {indexing!r}.")
    vectors = [array.reshape(vector, [-1]) for vector in args]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    sizes = [array.dims(vectors[axis])[0] for axis in axes]
    return [
        array.broadcast_to(array.reshape(vector, replaced([1] * len(axes), axis, -1)), sizes, name)
        for vector, axis in zip(vectors, axes, strict=True)
    ]


def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: TensorLike,
    name: str | None = None,
    axis: TensorLike = 0,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, both included, along a new `axis`."""
    start = convert_to_tensor(start)
    stop = convert_to_tensor(stop, start.dtype)
    num = raw.Cast(array.as_indices(num), DstT=dtypes.int32)
    sizes = broadcast_dynamic_shape(array.shape(start), array.shape(stop))
    start, stop = (array.expand_dims(array.broadcast_to(end, sizes), axis) for end in (start, stop))
    steps = raw.Maximum(num - 1, 1)
    delta = (stop - start) / raw.Cast(steps, DstT=start.dtype)
    start, stop = (raw.Cast(end, DstT=delta.dtype) for end in (start, stop))
    rank = array.rank(start)
    along = raw.SelectV2(raw.Equal(array.range(rank), axis % rank), num, 1)
    places = array.reshape(array.range(num), along)
    values = start + delta * raw.Cast(places, DstT=delta.dtype)
    # Rounding must not move the ends, nor may an infinite step spoil them.
    values = raw.SelectV2(raw.Equal(places, steps), stop, values)
    return raw.SelectV2(raw.Equal(places, 0), start, values, name=name)


def sequence_mask(
    lengths: TensorLike,
    maxlen: TensorLike | None = None,
    dtype: DTypeLike = dtypes.bool,
    name: str | None = None,
) -> Tensor:
    """Adds an axis of size `maxlen` whose first `length` elements are true."""
    lengths = convert_to_tensor(lengths)
    if maxlen is None:
        maxlen = raw.Maximum(raw.Max(array.reshape(lengths, [-1]), 0), 0)
    maxlen = convert_to_tensor(maxlen)
    if maxlen.shape.rank not in (0, None):
        raise ValueError(f"maxlen must be a scalar, but it has shape {maxlen.shape}.")
    places = raw.Range(array.zeros_like(maxlen), maxlen, array.ones_like(maxlen))
    mask = raw.Less(places, raw.Cast(array.expand_dims(lengths, -1), DstT=maxlen.dtype), name=name)
    return mask if dtype is None or as_dtype(dtype).is_bool else raw.Cast(mask, DstT=dtype)


def parallel_stack(values: TensorLike, name: str = "parallel_stack") -> Any:
    """`stack` along a new first axis."""
    return raw.Pack(values, name=name)


def broadcast_dynamic_shape(shape_x: TensorLike, shape_y: TensorLike) -> Tensor:
    """The shape, as a vector, to which tensors of two shapes broadcast."""
    return raw.BroadcastArgs(*array.matching_indices(shape_x, shape_y))


def broadcast_static_shape(shape_x: TensorShape, shape_y: TensorShape) -> TensorShape:
    """The `TensorShape` to which tensors of two shapes broadcast."""
    shapes = as_shape(shape_x), as_shape(shape_y)
    try:
        return broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            "Incompatible shapes for broadcasting: {} and {}.".format(*shapes)
        ) from None


def space_to_batch_nd(
    input: TensorLike, block_shape: TensorLike, paddings: TensorLike, name: str | None = None
) -> Tensor:
    """Pads the spatial axes, and moves each position within a block into the batch."""
    return raw.SpaceToBatchND(input, block_shape, paddings, name=name)


def space_to_batch(
    input: TensorLike,
    block_shape: TensorLike,
    paddings: TensorLike,
    name: str | None = None,
) -> Tensor:
    """The same as `space_to_batch_nd`."""
    return space_to_batch_nd(input, block_shape, paddings, name)


def batch_to_space(
    input: TensorLike, block_shape: TensorLike, crops: TensorLike, name: str | None = None
) -> Tensor:
    """Undoes `space_to_batch`. One int as `block_shape` serves for two axes."""
    block_shape = [block_shape] * 2 if isinstance(block_shape, int) else block_shape
    return raw.BatchToSpaceND(input, block_shape, crops, name=name)


def required_space_to_batch_paddings(
    input_shape: TensorLike,
    block_shape: TensorLike,
    base_paddings: TensorLike | None = None,
    name: str | None = None,
) -> tuple[Any, Any]:
    """The paddings that make `block_shape` divide `input_shape`, and the crops that undo them."""
    sizes, blocks = (array.as_indices(each, dtypes.int32) for each in (input_shape, block_shape))
    blocks.shape.assert_is_fully_defined()
    sizes.shape.assert_is_compatible_with(blocks.shape.with_rank(1))
    if base_paddings is None:
        base_paddings = array.zeros([blocks.shape[0], 2], dtypes.int32)
    base = convert_to_tensor(base_paddings, dtypes.int32)
    base.shape.assert_is_compatible_with([blocks.shape[0], 2])
    extra = -(sizes + base[:, 0] + base[:, 1]) % blocks
    crops = raw.Pack([array.zeros_like(extra), extra], axis=1)
    return raw.AddV2(base, crops, name=name), crops
