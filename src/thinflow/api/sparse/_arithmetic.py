"""Sums, products, reductions, counts and crosses of sparse tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thinflow.composite.ragged import is_ragged
from thinflow.composite.ragged.overloads import values_like
from thinflow.composite.ragged.partitions import cast, check, up_to
from thinflow.composite.sparse import SparseTensor, as_sparse, is_sparse, shaped
from thinflow.composite.sparse_overloads import weights_like
from thinflow.core import dtypes, nest
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import Op, raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.functions import array as arrays
from thinflow.ops.sparse.sets import DEFAULT_HASH_KEY


def map_values(op: Callable[..., Any], *args: SparseTensor, **kwargs: object) -> SparseTensor:
    """Calls `op` with each sparse argument replaced by its values. All need the same indices."""
    found = [item for item in nest.flatten((args, kwargs)) if isinstance(item, SparseTensor)]
    if not found:
        raise ValueError("No SparseTensor in argument list of map_values")
    for other in found[1:]:
        for part in ("indices", "dense_shape"):
            pair = getattr(found[0], part), getattr(other, part)
            same = raw.Equal(*pair, incompatible_shape_error=False)
            check(same, f"The sparse arguments of map_values must have the same {part}.")
    args, kwargs = nest.map_structure(
        lambda item: item.values if isinstance(item, SparseTensor) else item, (args, kwargs)
    )
    return found[0].with_values(op(*args, **kwargs))


def add(a: TensorLike, b: TensorLike, threshold: TensorLike = 0) -> Any:
    """A dense sum if one is dense. Otherwise sparse, without sums smaller than `threshold`."""
    if not is_sparse(a) and not is_sparse(b):
        raise TypeError("At least one of a and b must be a SparseTensor. Use tf.add otherwise.")
    if not is_sparse(a) or not is_sparse(b):
        sparse, dense = (a, b) if is_sparse(a) else (b, a)
        return raw.SparseTensorDenseAdd(*as_sparse(sparse).parts, dense)
    a, b = as_sparse(a), as_sparse(b)
    parts = raw.SparseAdd(*a.parts, *b.parts, convert_to_tensor(threshold, a.dtype.real_dtype))
    return shaped(parts, a.shape.merge_with(b.shape))


def _extreme(op: Op, a: SparseTensor, b: SparseTensor, name: str | None) -> SparseTensor:
    return shaped((*op(*a.parts, *b.parts, name=name), a.dense_shape), a.shape)


def maximum(sp_a: SparseTensor, sp_b: SparseTensor, name: str | None = None) -> SparseTensor:
    """The larger of two sparse tensors of one shape, element by element."""
    return _extreme(raw.SparseSparseMaximum, as_sparse(sp_a), as_sparse(sp_b), name)


def minimum(sp_a: SparseTensor, sp_b: SparseTensor, name: str | None = None) -> SparseTensor:
    """The smaller of two sparse tensors of one shape, element by element."""
    return _extreme(raw.SparseSparseMinimum, as_sparse(sp_a), as_sparse(sp_b), name)


def _reduce(
    kind: str, sp_input: SparseTensor, axis: Any, keepdims: bool | None, sparsely: bool, name: Any
) -> SparseTensor | Tensor:
    sparse = as_sparse(sp_input)
    axis = up_to(arrays.size(sparse.dense_shape)) if axis is None else cast(axis, dtypes.int32)
    op = getattr(raw, f"SparseReduce{kind}{'Sparse' * sparsely}")
    result = op(*sparse.parts, axis, keep_dims=bool(keepdims), name=name)
    return SparseTensor(*result) if sparsely else result


def reduce_sum(
    sp_input: SparseTensor,
    axis: TensorLike | None = None,
    keepdims: bool | None = None,
    output_is_sparse: bool = False,
    name: str | None = None,
) -> SparseTensor | Tensor:
    """The sum along some axes, or all of them."""
    return _reduce("Sum", sp_input, axis, keepdims, output_is_sparse, name)


def reduce_max(
    sp_input: SparseTensor,
    axis: TensorLike | None = None,
    keepdims: bool | None = None,
    output_is_sparse: bool = False,
    name: str | None = None,
) -> SparseTensor | Tensor:
    """The largest of the values that are held, along some axes. It is 0 where there are none."""
    return _reduce("Max", sp_input, axis, keepdims, output_is_sparse, name)


def softmax(sp_input: SparseTensor, name: str | None = None) -> SparseTensor:
    """Softmax over the values that each innermost row holds."""
    sparse = as_sparse(sp_input)
    return sparse.with_values(raw.SparseSoftmax(*sparse.parts, name=name))


def sparse_dense_matmul(
    sp_a: TensorLike,
    b: TensorLike,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """The product of two matrices, of which either one is sparse."""
    if is_sparse(b):
        product = sparse_dense_matmul(b, sp_a, not adjoint_b, not adjoint_a, name)
        return arrays.transpose(product, conjugate=True)
    sparse = as_sparse(sp_a)
    product = raw.SparseTensorDenseMatMul(
        *sparse.parts, b, adjoint_a=adjoint_a, adjoint_b=adjoint_b, name=name
    )
    product.set_shape([sparse.shape[int(adjoint_a)], None])
    return product


def sampled_addmm(
    indices: TensorLike,
    values: TensorLike,
    dense_shape: TensorLike,
    mat1: TensorLike,
    mat2: TensorLike,
    beta: TensorLike = 1.0,
    alpha: TensorLike = 1.0,
    output_type: DTypeLike = dtypes.float32,
) -> tuple[Any, Any, Any]:
    """`alpha * (mat1 @ mat2) + beta * values` at `indices`, with the indices and the shape."""
    indices, dense_shape = convert_to_tensor(indices), cast(dense_shape, dtypes.int32)
    values, mat1, mat2 = (cast(each, output_type) for each in (values, mat1, mat2))
    sizes = arrays.stack([arrays.shape(mat1)[-2], arrays.shape(mat2)[-1]])
    check(raw.Equal(sizes, dense_shape), "dense_shape must be the shape of mat1 @ mat2.")
    batch = mat1.ndim - 2
    left = raw.GatherV2(mat1, indices[..., 0], batch, batch_dims=batch)
    columns = arrays.transpose(mat2, [*range(batch), batch + 1, batch])
    right = raw.GatherV2(columns, indices[..., 1], batch, batch_dims=batch)
    return indices, alpha * raw.Sum(left * right, -1) + beta * values, dense_shape


def _segments(kind: str, *inputs: TensorLike | None, **attrs: object) -> Tensor:
    if inputs[-1] is None:
        return getattr(raw, f"SparseSegment{kind}")(*inputs[:-1], **attrs)
    return getattr(raw, f"SparseSegment{kind}WithNumSegments")(*inputs, **attrs)


def _segment_function(name: str, kind: str, what: str) -> Callable[..., Any]:
    def function(
        data: TensorLike,
        indices: TensorLike,
        segment_ids: TensorLike,
        num_segments: TensorLike | None = None,
        name: str | None = None,
        sparse_gradient: bool = False,
    ) -> Any:
        inputs = data, indices, segment_ids, num_segments
        return _segments(kind, *inputs, sparse_gradient=sparse_gradient, name=name)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"For each segment, {what} of the rows of `data` that `indices` picks."
    return function


segment_sum = _segment_function("segment_sum", "Sum", "the sum")
segment_mean = _segment_function("segment_mean", "Mean", "the mean")
segment_sqrt_n = _segment_function("segment_sqrt_n", "SqrtN", "the sum over the root of the count")


def bincount(
    values: Any,
    weights: TensorLike | None = None,
    axis: TensorLike = 0,
    minlength: TensorLike | None = None,
    maxlength: TensorLike | None = None,
    binary_output: bool = False,
    name: str | None = None,
) -> SparseTensor:
    """How often each integer occurs: in all, or with `axis=-1` in each row."""
    if weights is not None and binary_output:
        raise ValueError("binary_output and weights cannot be used together.")
    if axis not in (None, 0, -1):
        raise ValueError(f"axis must be None, 0 or -1, not {axis}.")
    if is_sparse(values):
        values, op = as_sparse(values), raw.SparseCountSparseOutput
        weights = None if weights is None else weights_like(values, weights)
        inputs, flat = values.parts, values.values
    elif is_ragged(values):
        weights = None if weights is None else values_like(values, weights)
        op, flat = raw.RaggedCountSparseOutput, values.flat_values
        inputs = cast(values.row_splits, dtypes.int64), values.values
    else:
        op, flat = raw.DenseCountSparseOutput, convert_to_tensor(values)
        inputs = (flat,)
    if not axis:
        op, inputs = raw.DenseCountSparseOutput, (arrays.reshape(flat, [-1]),)
        weights = None if weights is None else arrays.reshape(weights, [-1])
    parts = op(
        *inputs,
        arrays.zeros([0], flat.dtype) if weights is None else weights,
        minlength=-1 if minlength is None else minlength,
        maxlength=-1 if maxlength is None else maxlength,
        binary_output=binary_output,
        name=name,
    )
    return SparseTensor(*parts)


def _features(inputs: TensorLike) -> list[list[Any]]:
    """The four inputs of the ops that cross. Sparse features come before dense ones."""
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"The inputs must be a list, not {type(inputs).__name__}.")

    def widened(values: Any) -> Any:
        return values if values.dtype is dtypes.string else cast(values, dtypes.int64)

    sparse = [as_sparse(each) for each in inputs if is_sparse(each)]
    return [
        [each.indices for each in sparse],
        [widened(each.values) for each in sparse],
        [each.dense_shape for each in sparse],
        [widened(convert_to_tensor(each)) for each in inputs if not is_sparse(each)],
    ]


def cross(
    inputs: TensorLike, name: str | None = None, separator: TensorLike | None = None
) -> SparseTensor:
    """For each row, every combination of one value from each input, joined by `separator`."""
    separator = "_X_" if separator is None else separator
    return SparseTensor(*raw.SparseCrossV2(*_features(inputs), separator, name=name))


def cross_hashed(
    inputs: TensorLike, num_buckets: int = 0, hash_key: int | None = None, name: str | None = None
) -> SparseTensor:
    """For each row, the hash of every combination of one value from each input."""
    parts = raw.SparseCross(
        *_features(inputs),
        hashed_output=True,
        num_buckets=num_buckets,
        hash_key=hash_key or DEFAULT_HASH_KEY,
        out_type=dtypes.int64,
        internal_type=dtypes.int64,
        name=name,
    )
    return SparseTensor(*parts)
