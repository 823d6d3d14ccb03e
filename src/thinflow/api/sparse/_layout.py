"""Makes sparse tensors, moves their elements about, and makes them dense."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.composite.ragged.partitions import cast, check, pick, up_to
from thinflow.composite.sparse import SparseTensor, as_sparse, shaped
from thinflow.core import dtypes, static
from thinflow.core.convert import convert_to_tensor
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.registry import raw
from thinflow.core.shapes import TensorShape, normalize_axis
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.functions import array as arrays
from thinflow.ops.sparse.layout import resolved_shape


def from_dense(tensor: TensorLike, name: str | None = None) -> SparseTensor:
    """The sparse tensor of the elements that are not zero."""
    tensor = convert_to_tensor(tensor)
    indices = raw.Where(raw.NotEqual(tensor, arrays.zeros([], tensor.dtype)))
    parts = indices, raw.GatherNd(tensor, indices), arrays.shape(tensor, dtypes.int64)
    return shaped(parts, tensor.shape)


def to_dense(
    sp_input: TensorLike,
    default_value: TensorLike | None = None,
    validate_indices: bool = True,
    name: str | None = None,
) -> Any:
    """The dense tensor, with `default_value` or zero where nothing is held."""
    sparse = as_sparse(sp_input)
    default = arrays.zeros([], sparse.dtype) if default_value is None else default_value
    inputs = sparse.indices, sparse.dense_shape, sparse.values, default
    dense = raw.SparseToDense(*inputs, validate_indices=validate_indices, name=name)
    dense.set_shape(sparse.shape)
    return dense


def to_indicator(sp_input: SparseTensor, vocab_size: int, name: str | None = None) -> Tensor:
    """A dense boolean tensor whose last axis says which ids each row holds."""
    sparse = as_sparse(sp_input)
    ids = cast(sparse.values, dtypes.int64)
    indices = arrays.concat([sparse.indices[:, :-1], ids[:, None]], 1)
    shape = arrays.concat([sparse.dense_shape[:-1], [cast(vocab_size, dtypes.int64)]], 0)
    return raw.SparseToDense(indices, shape, True, False, validate_indices=False, name=name)


def eye(
    num_rows: TensorLike,
    num_columns: TensorLike | None = None,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> SparseTensor:
    """A matrix with ones on its diagonal."""
    height = cast(num_rows, dtypes.int64)
    width = height if num_columns is None else cast(num_columns, dtypes.int64)
    count = raw.Minimum(height, width)
    diagonal = up_to(count)
    indices = arrays.stack([diagonal, diagonal], 1)
    return SparseTensor(indices, arrays.ones([count], dtype), [height, width])


def reorder(sp_input: SparseTensor, name: str | None = None) -> SparseTensor:
    """The same tensor with its indices in row-major order, which most functions expect."""
    sparse = as_sparse(sp_input)
    return shaped((*raw.SparseReorder(*sparse.parts, name=name), sparse.dense_shape), sparse.shape)


def reshape(sp_input: Any, shape: Any, name: str | None = None) -> SparseTensor:
    """The same elements in another shape, in which one size may be -1."""
    sparse, shape = as_sparse(sp_input), cast(shape, dtypes.int64)
    wanted, known = static.partial_value(shape), None
    indices, new_shape = raw.SparseReshape(sparse.indices, sparse.dense_shape, shape, name=name)
    if wanted is not None:
        known = resolved_shape(sparse.shape.as_list() if sparse.shape else None, wanted.tolist())
    return shaped((indices, sparse.values, new_shape), known)


def reset_shape(sp_input: SparseTensor, new_shape: TensorLike | None = None) -> SparseTensor:
    """The same entries in a larger shape, or in the smallest that holds them."""
    sparse = as_sparse(sp_input)
    if new_shape is None:
        shape = raw.Maximum(raw.Max(sparse.indices, 0), -1) + 1
    else:
        shape = cast(new_shape, dtypes.int64)
        shape.shape.with_rank(1).assert_is_compatible_with(sparse.dense_shape.shape)
        fits, message = sparse.dense_shape <= shape, "new_shape cannot be smaller on any axis."
        if (known := static.constant_value(fits)) is not None and not known.all():
            raise ValueError(message)
        check(fits, message)
    return SparseTensor(sparse.indices, sparse.values, shape)


def expand_dims(
    sp_input: SparseTensor, axis: TensorLike | None = None, name: str | None = None
) -> SparseTensor:
    """The tensor with a new axis of size 1, by default the last."""
    sparse = as_sparse(sp_input)
    axis = cast(-1 if axis is None else axis, dtypes.int32)
    axis = raw.SelectV2(axis < 0, axis + arrays.size(sparse.dense_shape) + 1, axis)
    indices, shape = sparse.indices, sparse.dense_shape
    column = arrays.zeros([arrays.shape(indices)[0], 1], dtypes.int64)
    indices = arrays.concat([indices[:, :axis], column, indices[:, axis:]], 1)
    parts = indices, sparse.values, arrays.concat([shape[:axis], [1], shape[axis:]], 0)
    at = static.constant_value(axis)
    if at is None or not sparse.shape:
        return SparseTensor(*parts)
    return shaped(parts, sparse.shape[: int(at)] + [1] + sparse.shape[int(at) :])


def transpose(
    sp_input: SparseTensor, perm: TensorLike | None = None, name: str | None = None
) -> SparseTensor:
    """Permutes the axes, by default reversing them."""
    sparse = as_sparse(sp_input)
    if perm is None:
        perm = up_to(arrays.size(sparse.dense_shape))[::-1]
    perm = convert_to_tensor(perm, dtype_hint=dtypes.int32)
    order = static.constant_value(perm)
    known = None if order is None else [sparse.shape[axis] for axis in order.tolist()]
    parts = raw.GatherV2(sparse.indices, perm, 1), sparse.values, pick(sparse.dense_shape, perm)
    return reorder(shaped(parts, known), name)


def retain(sp_input: SparseTensor, to_retain: TensorLike) -> SparseTensor:
    """Keeps the entries for which a boolean vector is true."""
    sparse, wanted = as_sparse(sp_input), convert_to_tensor(to_retain)
    wanted.shape.with_rank(1).assert_is_compatible_with(sparse.values.shape)
    kept = raw.Where(wanted)[:, 0]
    parts = pick(sparse.indices, kept), pick(sparse.values, kept), sparse.dense_shape
    return shaped(parts, sparse.shape)


def mask(a: IndexedSlices, mask_indices: TensorLike, name: str | None = None) -> IndexedSlices:
    """`IndexedSlices` without the slices at some indices."""
    indices, kept = raw.ListDiff(a.indices, mask_indices)
    return IndexedSlices(pick(a.values, kept), indices, a.dense_shape)


def fill_empty_rows(
    sp_input: SparseTensor, default_value: TensorLike, name: str | None = None
) -> tuple[SparseTensor, Any]:
    """Puts `default_value` first in each empty row. Also gives which rows those were."""
    sparse = as_sparse(sp_input)
    indices, values, empty, _ = raw.SparseFillEmptyRows(*sparse.parts, default_value, name=name)
    return shaped((indices, values, sparse.dense_shape), sparse.shape), empty


def concat(
    axis: int,
    sp_inputs: Sequence[SparseTensor],
    expand_nonconcat_dims: bool = False,
    name: str | None = None,
) -> SparseTensor:
    """Joins along an axis. With `expand_nonconcat_dims`, the other sizes grow to the largest."""
    if not isinstance(sp_inputs, list | tuple):
        raise TypeError(f"sp_inputs must be a list of sparse tensors, not {sp_inputs!r}.")
    inputs = list(map(as_sparse, sp_inputs))
    if len(inputs) == 1:
        return inputs[0]
    indices, values, shapes = zip(*(each.parts for each in inputs), strict=True)
    if expand_nonconcat_dims:
        largest, rank = raw.Max(raw.Pack(shapes), 0), arrays.size(shapes[0])
        joined = raw.Equal(up_to(rank), axis % rank)
        shapes = tuple(raw.SelectV2(joined, shape, largest) for shape in shapes)
    parts = raw.SparseConcat(indices, values, shapes, concat_dim=axis, name=name)
    return shaped(parts, _joined_shape([each.shape for each in inputs], axis))


def _joined_shape(shapes: list[TensorShape], axis: int) -> list[Any] | None:
    if not all(shapes):
        return None
    axis, sizes = normalize_axis(axis, len(shapes[0])), []
    for index, own in enumerate(zip(*shapes, strict=True)):
        combine = sum if index == axis else max
        sizes.append(None if None in own else combine(own))
    return sizes


def slice(
    sp_input: SparseTensor, start: TensorLike, size: TensorLike, name: str | None = None
) -> SparseTensor:
    """The part of `size` that begins at `start`."""
    bounds = cast(start, dtypes.int64), cast(size, dtypes.int64)
    return SparseTensor(*raw.SparseSlice(*as_sparse(sp_input).parts, *bounds, name=name))


def split(
    sp_input: SparseTensor | None = None,
    num_split: int | None = None,
    axis: TensorLike | None = None,
    name: str | None = None,
) -> list[SparseTensor]:
    """`num_split` parts along an axis. The first ones are larger if it does not divide evenly."""
    if sp_input is None or num_split is None or axis is None:
        raise ValueError("sp_input, num_split and axis are all required.")
    parts = raw.SparseSplit(axis, *as_sparse(sp_input).parts, num_split=num_split, name=name)
    return list(map(SparseTensor, *parts))
