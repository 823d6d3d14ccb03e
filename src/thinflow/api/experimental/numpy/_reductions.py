"""NumPy's reductions, sorting and products."""

from __future__ import annotations

import builtins
from typing import Any

from thinflow import api as tf
from thinflow.api.experimental.numpy._arrays import array, promoted
from thinflow.api.experimental.numpy._elementwise import isclose, multiply, refuse
from thinflow.api.experimental.numpy._layout import along, diagonal, moveaxis, ndim, ravel
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.common.elementwise import vanishing_power


def _summable(a: TensorLike, dtype: DTypeLike | None) -> Tensor:
    """Small integers are summed in 64 bits."""
    a = array(a, dtype)
    if dtype is not None or not (a.dtype.is_integer or a.dtype.is_bool):
        return a
    return tf.cast(a, tf.uint64 if a.dtype.is_unsigned else tf.int64)


def _inexact(a: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    return promoted(array(a, dtype), inexact=True)[0]


def sum(
    a: Any,
    axis: TensorLike | None = None,
    dtype: DTypeLike | None = None,
    keepdims: bool | None = None,
) -> Any:
    """The sum."""
    return tf.reduce_sum(_summable(a, dtype), axis, bool(keepdims))


def prod(
    a: Any, axis: Any = None, dtype: DTypeLike | None = None, keepdims: bool | None = None
) -> Any:
    """The product."""
    return tf.reduce_prod(_summable(a, dtype), axis, bool(keepdims))


def mean(
    a: TensorLike,
    axis: TensorLike | None = None,
    dtype: DTypeLike | None = None,
    out: TensorLike | None = None,
    keepdims: bool | None = None,
) -> Any:
    """The mean."""
    refuse(out=out)
    return array(tf.reduce_mean(_inexact(a, dtype), axis, bool(keepdims)), dtype)


def var(
    a: TensorLike,
    axis: TensorLike | None = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    ddof: int = 0,
    keepdims: bool | None = None,
) -> Tensor:
    """The variance, with `ddof` fewer degrees of freedom than values."""
    refuse(out=out)
    a = _inexact(a, dtype)
    squares = tf.square(tf.abs(a - mean(a, axis, keepdims=True)))
    count = sum(tf.ones_like(squares), axis, keepdims=keepdims)
    return sum(squares, axis, keepdims=keepdims) / (count - ddof)


def std(a: TensorLike, axis: Any = None, keepdims: bool | None = None) -> Tensor:
    """The standard deviation."""
    return vanishing_power(var(a, axis, keepdims=keepdims))


def average(a: Any, axis: int | None = None, weights: Any = None, returned: bool = False) -> Any:
    """The weighted mean, and with `returned` the sum of the weights."""
    a = array(a)
    a, weights = promoted(a, tf.ones_like(a) if weights is None else weights, inexact=True)
    if ndim(weights) != ndim(a):
        if axis is None:
            raise ValueError("Give `axis`, since `weights` has another shape than `a`.")
        weights = moveaxis(array(weights, ndmin=ndim(a)), -1, axis)
    total = sum(weights + tf.zeros_like(a), axis)
    result = sum(a * weights, axis) / total
    return (result, total) if returned else result


def all(a: TensorLike, axis: Any = None, keepdims: bool | None = None) -> Any:
    """Whether no value is zero."""
    return tf.reduce_all(array(a, bool), axis, bool(keepdims))


def any(a: TensorLike, axis: Any = None, keepdims: bool | None = None) -> Any:
    """Whether some value is not zero."""
    return tf.reduce_any(array(a, bool), axis, bool(keepdims))


def max(a: Any, axis: Any = None, keepdims: bool | None = None) -> Any:
    """The largest value."""
    a = array(a)
    return (tf.reduce_any if a.dtype.is_bool else tf.reduce_max)(a, axis, bool(keepdims))


def min(a: Any, axis: Any = None, keepdims: bool | None = None) -> Any:
    """The smallest value."""
    a = array(a)
    return (tf.reduce_all if a.dtype.is_bool else tf.reduce_min)(a, axis, bool(keepdims))


def amax(a: Any, axis: Any = None, out: Any = None, keepdims: bool | None = None) -> Any:
    """`max`."""
    refuse(out=out)
    return max(a, axis, keepdims)


def amin(a: Any, axis: Any = None, out: Any = None, keepdims: bool | None = None) -> Any:
    """`min`."""
    refuse(out=out)
    return min(a, axis, keepdims)


def ptp(a: TensorLike, axis: Any = None, keepdims: bool | None = None) -> Tensor:
    """The largest value less the smallest."""
    return max(a, axis, keepdims) - min(a, axis, keepdims)


def _without_nan(a: TensorLike, instead: int) -> Tensor:
    a = array(a)
    return tf.where(a == a, a, tf.cast(instead, a.dtype))


def nansum(
    a: TensorLike, axis: Any = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """`sum` without NaNs."""
    return sum(_without_nan(a, 0), axis, dtype, keepdims)


def nanprod(
    a: TensorLike, axis: Any = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """`prod` without NaNs."""
    return prod(_without_nan(a, 1), axis, dtype, keepdims)


def nanmean(
    a: TensorLike, axis: Any = None, dtype: DTypeLike | None = None, keepdims: bool | None = None
) -> Tensor:
    """`mean` without NaNs."""
    a = _inexact(a, dtype)
    return nansum(a, axis, None, bool(keepdims)) / sum(a == a, axis, a.dtype, keepdims)


def count_nonzero(a: Any, axis: Any = None) -> Any:
    """How many values are not zero."""
    return sum(array(a, bool), axis)


def cumsum(a: TensorLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The running sum."""
    return tf.cumsum(*along(array(a, dtype), axis))


def cumprod(a: TensorLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The running product."""
    return tf.math.cumprod(*along(array(a, dtype), axis))


def diff(a: TensorLike, n: int = 1, axis: int = -1) -> Tensor:
    """The `n`th differences of neighbours."""
    if n < 0:
        raise ValueError(f"`n` must not be negative, but is {n}.")
    a = moveaxis(a, axis, 0)
    for _ in range(n):
        a = a[1:] != a[:-1] if a.dtype.is_bool else a[1:] - a[:-1]
    return moveaxis(a, 0, axis)


def argmax(a: TensorLike, axis: int | None = None) -> Tensor:
    """The index of the largest value."""
    return tf.argmax(*along(a, axis))


def argmin(a: TensorLike, axis: int | None = None) -> Tensor:
    """The index of the smallest value."""
    return tf.argmin(*along(a, axis))


def sort(
    a: TensorLike, axis: int | None = -1, kind: str = "quicksort", order: Any = None
) -> Tensor:
    """The values in order. Every `kind` of sort is stable."""
    refuse(order=order)
    return tf.sort(*along(a, axis))


def argsort(
    a: TensorLike, axis: int | None = -1, kind: str = "quicksort", order: Any = None
) -> Tensor:
    """The indices that `sort`."""
    refuse(order=order)
    return tf.cast(tf.argsort(*along(a, axis), stable=True), tf.int64)


def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    """Whether all values are equal within a tolerance."""
    return all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: TensorLike, a2: TensorLike) -> Tensor:
    """Whether shapes and values are equal."""
    a1, a2 = promoted(a1, a2)
    if not a1.shape.is_compatible_with(a2.shape):
        return tf.constant(False)
    same = all(tf.shape(a1) == tf.shape(a2))
    return tf.cond(same, lambda: all(a1 == a2), lambda: tf.constant(False))


def trace(
    a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Tensor:
    """The sum of a diagonal."""
    return sum(diagonal(a, offset, axis1, axis2), -1, dtype)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    """The sum of products over pairs of axes."""
    return tf.tensordot(*promoted(a, b), axes)  # type: ignore[call-arg]


def dot(a: TensorLike, b: TensorLike) -> Tensor:
    """The sum of products over the last axis of `a` and the last but one of `b`."""
    if 0 in (ndim(a), ndim(b)):
        return multiply(a, b)
    return tensordot(a, b, [[-1], [-builtins.min(2, ndim(b))]])


def inner(a: Any, b: Any) -> Any:
    """The sum of products over the last axes."""
    return multiply(a, b) if 0 in (ndim(a), ndim(b)) else tensordot(a, b, [[-1], [-1]])


def outer(a: TensorLike, b: TensorLike) -> Any:
    """The matrix of all products."""
    return multiply(ravel(a)[:, None], ravel(b))


def vdot(a: TensorLike, b: TensorLike) -> Tensor:
    """`dot` of the flattened arrays, with `a` conjugated."""
    return dot(tf.math.conj(ravel(a)), ravel(b))


def matmul(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The product of matrices, either of which may be a vector."""
    return dot(x1, x2) if 1 in (ndim(x1), ndim(x2)) else tf.matmul(*promoted(x1, x2))


def kron(a: TensorLike, b: TensorLike) -> Tensor:
    """The Kronecker product."""
    rank = builtins.max(ndim(a), ndim(b))
    a, b = array(a, ndmin=rank), array(b, ndmin=rank)
    blocks = multiply(a[(slice(None), None) * rank], b[(None, slice(None)) * rank])
    return tf.reshape(blocks, tf.shape(a) * tf.shape(b))


def cross(
    a: TensorLike,
    b: TensorLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Any:
    """The cross product of vectors of 2 or 3 elements."""
    if axis is not None:
        axisa = axisb = axisc = axis
    pair = promoted(moveaxis(a, axisa, -1), moveaxis(b, axisb, -1))
    (a0, a1, a2), (b0, b1, b2) = ([*tf.unstack(each, axis=-1), 0][:3] for each in pair)
    if pair[0].shape[-1] == pair[1].shape[-1] == 2:
        return a0 * b1 - a1 * b0
    return tf.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], axisc)


def einsum(subscripts: str, *operands: Any, **kwargs: object) -> Tensor:
    """A sum of products in Einstein's notation."""
    kwargs.pop("optimize", None)  # It asks for an order of contraction, never for other values.
    dtype = kwargs.pop("dtype", None)
    refuse(**kwargs)
    return tf.einsum(subscripts, *promoted(*(array(each, dtype) for each in operands)))
