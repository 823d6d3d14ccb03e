"""NumPy's rules for dtypes, and the functions that make arrays."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from thinflow import api as tf
from thinflow.core import nest
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike


class Defaults:
    float: ClassVar[Any] = np.float64
    """The dtype of a Python float."""


def numpy_type(dtype: DTypeLike) -> np.dtype[Any]:
    """A dtype in any notation. `float` and `int` mean what they do in NumPy."""
    return np.dtype(dtype.as_numpy_dtype if isinstance(dtype, DType) else dtype)


def tensor_type(dtype: DTypeLike) -> DType:
    return as_dtype(Defaults.float if dtype is float else numpy_type(dtype))


def _promotable(value: Any) -> Any:
    if type(value) is float and Defaults.float is np.float32:
        return np.float32
    if isinstance(value, bool | int | float | complex):
        return value
    return numpy_type(value if isinstance(value, type) else getattr(value, "dtype", value))


def result_type(*arrays_and_dtypes: TensorLike) -> np.dtype[Any]:
    """The dtype that NumPy promotes these to."""
    leaves = nest.flatten(arrays_and_dtypes)
    return np.result_type(*map(_promotable, leaves or [Defaults.float]))


def promote_types(type1: Any, type2: Any) -> np.dtype[Any]:
    """The smallest dtype that holds the values of both."""
    return np.promote_types(numpy_type(type1), numpy_type(type2))


def finfo(dtype: DTypeLike) -> Any:
    """The limits of a floating-point dtype."""
    return tensor_type(dtype).real_dtype.info


def array(val: Any, dtype: Any = None, copy: bool = True, ndmin: int = 0) -> Any:
    """A tensor with NumPy's default dtypes, and at least `ndmin` axes."""
    if tf.is_tensor(val):
        x = tf.convert_to_tensor(val)
    elif isinstance(val, list | tuple) and any(map(tf.is_tensor, nest.flatten(val))):
        x = tf.stack([array(item, dtype or result_type(val)) for item in val])
    else:
        plain = np.asarray(val, dtype and tensor_type(dtype).numpy)
        untyped = dtype is None and not hasattr(val, "dtype") and plain.dtype == np.float64
        x = tf.constant(plain.astype(Defaults.float) if untyped else plain)
    if dtype is not None:
        x = tf.cast(x, tensor_type(dtype))
    return x[(None,) * (ndmin - len(x.shape))] if ndmin and len(x.shape) < ndmin else x


def asarray(a: Any, dtype: Any = None) -> Any:
    """`array`."""
    return array(a, dtype)


asanyarray = ascontiguousarray = asarray


def copy(a: Any) -> Any:
    """`array`: a tensor never changes, so it is its own copy."""
    return array(a)


def promoted(*values: TensorLike, inexact: bool = False) -> list[Any]:
    """Tensors of one dtype. With `inexact`, integers become the default float."""
    parts = [v if isinstance(v, bool | int | float | complex) else array(v) for v in values]
    dtype = tensor_type(result_type(*parts))
    if inexact and not (dtype.is_floating or dtype.is_complex):
        dtype = tensor_type(float)
    return [array(part, dtype) for part in parts]


def sizes(shape: TensorLike) -> Any:
    """A shape, of which a single size is one too."""
    return tf.reshape(tf.cast(tf.convert_to_tensor(shape, dtype_hint=tf.int32), tf.int32), [-1])


def zeros(shape: Any, dtype: Any = float) -> Any:
    """An array of zeros."""
    return tf.zeros(sizes(shape), tensor_type(dtype or float))


def ones(shape: TensorLike, dtype: DTypeLike = float) -> Any:
    """An array of ones."""
    return tf.ones(sizes(shape), tensor_type(dtype or float))


def full(shape: TensorLike, fill_value: TensorLike, dtype: DTypeLike | None = None) -> Any:
    """`fill_value`, broadcast to a shape."""
    return tf.broadcast_to(array(fill_value, dtype), sizes(shape))


def zeros_like(a: TensorLike, dtype: DTypeLike | None = None) -> Any:
    """Zeros with the shape of `a`."""
    return tf.zeros_like(array(a, dtype))


def ones_like(a: Any, dtype: DTypeLike | None = None) -> Any:
    """Ones with the shape of `a`."""
    return tf.ones_like(array(a, dtype))


def full_like(
    a: TensorLike,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Any:
    """`full`, by default with the shape and dtype of `a`."""
    if order != "K" or not subok:
        raise ValueError("`order` and `subok` are not supported.")
    a = array(a)
    return full(tf.shape(a) if shape is None else shape, fill_value, dtype or a.dtype)


empty, empty_like = zeros, zeros_like


def _offsets(rows: TensorLike, columns: TensorLike | None) -> Tensor:
    """Which diagonal each element of a matrix is on."""
    return tf.range(rows if columns is None else columns) - tf.range(rows)[:, None]


def eye(N: TensorLike, M: TensorLike | None = None, k: int = 0, dtype: DTypeLike = float) -> Tensor:
    """Ones on diagonal `k`."""
    return array(_offsets(N, M) == k, dtype or float)


def identity(n: Any, dtype: DTypeLike = float) -> Any:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: TensorLike, M: Any = None, k: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """Ones on and below diagonal `k`."""
    return array(_offsets(N, M) <= k, dtype or float)


def tril(m: TensorLike, k: int = 0) -> Tensor:
    """Matrices with zeros above diagonal `k`."""
    m = array(m)
    return tf.where(_offsets(tf.shape(m)[-2], tf.shape(m)[-1]) <= k, m, tf.zeros_like(m))


def triu(m: TensorLike, k: int = 0) -> Tensor:
    """Matrices with zeros below diagonal `k`."""
    m = array(m)
    return tf.where(_offsets(tf.shape(m)[-2], tf.shape(m)[-1]) >= k, m, tf.zeros_like(m))


def arange(
    start: Any, stop: TensorLike | None = None, step: TensorLike = 1, dtype: Any = None
) -> Tensor:
    """Evenly spaced values, up to but without `stop`."""
    bounds = promoted(*((0, start) if stop is None else (start, stop)), step)
    own = bounds[0].dtype
    wide = [tf.cast(each, tf.int64 if own.is_integer else own) for each in bounds]
    backwards = tf.sign(wide[1] - wide[0]) * tf.sign(wide[2]) < 0
    return array(tf.range(wide[0], tf.where(backwards, wide[0], wide[1]), wide[2]), dtype or own)


def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = float,
    axis: int = 0,
) -> Any:
    """`num` evenly spaced values."""
    if num < 0:
        raise ValueError(f"`num` must not be negative, but is {num}.")
    start, stop = promoted(start, stop, inexact=True)
    gaps = num - 1 if endpoint else num
    step = (stop - start) / gaps if gaps > 0 else (stop - start) * math.nan
    last = stop if endpoint or num < 2 else stop - step
    values = array(tf.linspace(start, last, num, axis=axis), dtype)
    return (values, step) if retstep else values


def logspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    base: TensorLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Tensor:
    """`base` to the powers of a `linspace`."""
    powers = linspace(start, stop, num, endpoint, dtype=None, axis=axis)
    return array(tf.pow(array(base, powers.dtype), powers), dtype)


def geomspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Tensor:
    """Values with a constant ratio, between two of one sign."""
    start, stop = promoted(start, stop, inexact=True)
    powers = linspace(0, tf.math.log(stop / start), num, endpoint, dtype=None, axis=axis)
    starts = tf.expand_dims(start + tf.zeros_like(stop), axis)
    return array(starts * tf.exp(powers), dtype)


def vander(x: TensorLike, N: Any = None, increasing: bool = False) -> Tensor:
    """The powers of a vector, as columns."""
    x = array(x)
    powers = tf.cast(tf.range(tf.size(x) if N is None else N), x.dtype)
    return tf.pow(x[:, None], powers if increasing else powers[::-1])


def meshgrid(*xi: TensorLike, **kwargs: object) -> list[Any]:
    """Coordinate arrays from coordinate vectors."""
    return tf.meshgrid(*map(array, xi), **kwargs)


def diag_indices(n: TensorLike, ndim: int = 2) -> tuple[Any, ...]:
    """The indices of the main diagonal."""
    return (tf.range(n),) * ndim


def ix_(*args: Any) -> list[Any]:
    """Index vectors, shaped so that they broadcast into a grid."""
    vectors = [tf.where(v)[:, 0] if v.dtype is tf.bool else v for v in map(array, args)]
    shapes = 1 - 2 * np.eye(len(args), dtype=np.int32)
    return list(map(tf.reshape, vectors, shapes))
