"""Functions that summarise or count: moments, segments, bins and the confusion matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thinflow.api._numerics import elementary, reductions
from thinflow.composite.ragged.tensor import RaggedTensor
from thinflow.composite.sparse import SparseTensor
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import as_dtype
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.common.elementwise import vanishing_power
from thinflow.ops.functions import arithmetic as basic
from thinflow.ops.functions import array
from thinflow.ops.functions.arithmetic import cast, published
from thinflow.ops.math.segments import along_rows


@overloadable(Role.REDUCE_VARIANCE)
def reduce_variance(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Any:
    """The mean squared distance from the mean along `axis`, which is all axes by default."""
    x = convert_to_tensor(input_tensor)
    if x.dtype.is_integer:
        raise TypeError(f"The input must be real or complex, but is {x.dtype.name}. Use tf.cast.")
    deviation = x - reductions.reduce_mean(x, axis, keepdims=True)
    squares = basic.real(basic.conj(deviation) * deviation)
    return reductions.reduce_mean(squares, axis, keepdims, name)


@overloadable(Role.REDUCE_STD)
def reduce_std(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Any:
    """The square root of `reduce_variance`."""
    variance = reduce_variance(convert_to_tensor(input_tensor), axis, keepdims)
    return raw.Identity(vanishing_power(variance), name=name)


def count_nonzero(
    input: TensorLike,
    axis: Any = None,
    keepdims: bool | None = None,
    dtype: DTypeLike = dtypes.int64,
    name: str | None = None,
) -> Any:
    """How many elements along `axis` are not zero, false or the empty string."""
    x = convert_to_tensor(input)
    present = elementary.not_equal(x, array.zeros((), x.dtype))
    return cast(
        reductions.reduce_sum(cast(present, dtypes.int64), axis, bool(keepdims)), dtype, name
    )


def _neighbours(x: Any) -> tuple[Any, Any]:
    flat = array.reshape(x, [-1])
    if not flat.dtype.is_numeric:
        raise TypeError(f"`x` must be numeric, but it is {flat.dtype.name}.")
    return flat[:-1], flat[1:]


def is_non_decreasing(x: Any, name: str | None = None) -> Any:
    """Whether no element is less than the one before it, in row-major order."""
    return reductions.reduce_all(basic.less_equal(*_neighbours(x)), name=name)


def is_strictly_increasing(x: Any, name: str | None = None) -> Any:
    """Whether each element is greater than the one before it, in row-major order."""
    return reductions.reduce_all(basic.less(*_neighbours(x)), name=name)


def _sorted(kind: str, result: str) -> Callable[..., Any]:
    def function(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Any:
        inputs = convert_to_tensor(data), array.as_indices(segment_ids)
        return getattr(raw, f"Segment{kind}")(*inputs, name=name)

    summary = f"Row `i` is the {result} of the rows with id `i`. The ids must be sorted."
    return published(function, f"segment_{kind.lower()}", summary)


def _unsorted(kind: str, result: str) -> Callable[..., Any]:
    def function(
        data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None
    ) -> Any:
        inputs = convert_to_tensor(data), *map(array.as_indices, (segment_ids, num_segments))
        return getattr(raw, f"UnsortedSegment{kind}")(*inputs, name=name)

    summary = f"Row `i` is the {result} of the rows with id `i`. A negative id drops its row."
    return published(function, f"unsorted_segment_{kind.lower()}", summary, Role.SEGMENT_REDUCTION)


segment_sum = _sorted("Sum", "sum")
segment_mean = _sorted("Mean", "mean")
segment_prod = _sorted("Prod", "product")
segment_max = _sorted("Max", "maximum")
segment_min = _sorted("Min", "minimum")
unsorted_segment_sum = _unsorted("Sum", "sum")
unsorted_segment_prod = _unsorted("Prod", "product")
unsorted_segment_max = _unsorted("Max", "maximum")
unsorted_segment_min = _unsorted("Min", "minimum")


def _sums_and_sizes(
    data: TensorLike, segment_ids: TensorLike, num_segments: int
) -> tuple[Any, Any]:
    data, ids = convert_to_tensor(data), array.as_indices(segment_ids)
    sums = unsorted_segment_sum(data, ids, num_segments)
    sizes = unsorted_segment_sum(array.ones_like(ids, data.dtype), ids, num_segments)
    return sums, along_rows(elementary.maximum(sizes, 1), sums)


@overloadable(Role.SEGMENT_REDUCTION)
def unsorted_segment_mean(
    data: TensorLike, segment_ids: TensorLike, num_segments: Any, name: str | None = None
) -> Tensor:
    """Row `i` is the mean of the rows with id `i`, or zeros if there are none."""
    return basic.truediv(*_sums_and_sizes(data, segment_ids, num_segments), name)


@overloadable(Role.SEGMENT_REDUCTION)
def unsorted_segment_sqrt_n(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Any:
    """Row `i` is the sum of the rows with id `i`, over the square root of their number."""
    sums, sizes = _sums_and_sizes(data, segment_ids, num_segments)
    return basic.truediv(sums, elementary.sqrt(sizes), name)


def _weights_of(arr: Any, weights: TensorLike) -> Any:
    """The weights as a dense tensor like the values of `arr`."""
    for kind, field in ((RaggedTensor, "flat_values"), (SparseTensor, "values")):
        if isinstance(arr, kind):
            if not isinstance(weights, kind):
                raise ValueError(f"`weights` must be a {kind.__name__} if `arr` is one.")
            return getattr(weights, field)
    return convert_to_tensor(weights)


@overloadable(Role.BINCOUNT)
def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Tensor:
    """How often each integer from 0 occurs, or the sum of its weights; with `axis=-1`, by row."""
    if weights is not None and binary_output:
        raise ValueError("Give either `weights` or `binary_output`, not both.")
    if axis not in (None, 0, -1):
        raise ValueError(f"`axis` must be None, 0 or -1, but it is {axis}.")
    ragged, sparse = isinstance(arr, RaggedTensor), isinstance(arr, SparseTensor)
    values = arr.flat_values if ragged else arr.values if sparse else convert_to_tensor(arr)
    if values.dtype not in dtypes.INDICES:
        values = cast(values, dtypes.int32)
    size = elementary.maximum(reductions.reduce_max(values), -1) + 1
    if sparse:  # What is left out counts as zeros.
        size = elementary.maximum(size, 1)
    for limit, combine in ((minlength, elementary.maximum), (maxlength, elementary.minimum)):
        if limit is not None:
            size = combine(cast(limit, size.dtype), size)
    weights = array.zeros([0], as_dtype(dtype)) if weights is None else _weights_of(arr, weights)
    flags = {"binary_output": binary_output, "name": name}
    if axis == -1 and ragged:
        return raw.RaggedBincount(
            cast(arr.row_splits, dtypes.int64), arr.values, size, weights, **flags
        )
    if axis == -1 and sparse:
        return raw.SparseBincount(arr.indices, values, arr.dense_shape, size, weights, **flags)
    if axis != -1:
        values = array.reshape(values, [-1])
    return raw.DenseBincount(values, size, weights, **flags)


def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    weights: Any = None,
    dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Any:
    """Element `(i, j)` counts, or weighs, the examples with label `i` and prediction `j`."""
    given = [cast(each, dtypes.int64) for each in (labels, predictions)]
    pairs = array.stack([array.reshape(each, [-1]) for each in given], 1)
    count = (
        reductions.reduce_max(pairs) + 1 if num_classes is None else cast(num_classes, dtypes.int64)
    )
    values = array.ones_like(pairs[:, 0], dtype)
    if weights is not None:
        weights = cast(weights, dtype)
        given[1].shape.assert_is_compatible_with(weights.shape)
        values = array.reshape(weights, [-1])
    return raw.ScatterNd(pairs, values, array.stack([count, count]), name=name)
