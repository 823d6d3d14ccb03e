"""Window functions."""

from __future__ import annotations

import math
from typing import Any

from thinflow import api as tf
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike


def _places(window_length: TensorLike, dtype: DTypeLike) -> tuple[Any, Any]:
    """The positions in a window, and its int32 length."""
    if not dtypes.as_dtype(dtype).is_floating:
        raise ValueError(f"dtype must be a floating point type. Found {dtype}")
    length = convert_to_tensor(window_length, dtypes.int32)
    length.shape.assert_has_rank(0)
    return tf.cast(tf.range(length), dtype), length


def _raised_cosine(
    window_length: TensorLike, periodic: TensorLike, dtype: DTypeLike, base: float, name: Any
) -> Tensor:
    places, length = _places(window_length, dtype)
    # As in TensorFlow, a window of odd length is symmetric even if it is called periodic.
    period = tf.maximum(length - 1 + tf.cast(periodic, "int32") * (1 - length % 2), 1)
    window = base - (1 - base) * tf.cos(2 * math.pi * places / tf.cast(period, dtype))
    return tf.where(length == 1, tf.ones_like(window), window, name=name)


def hann_window(
    window_length: TensorLike,
    periodic: bool = True,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """A raised cosine that starts at 0."""
    return _raised_cosine(window_length, periodic, dtype, 0.5, name)


def hamming_window(
    window_length: TensorLike,
    periodic: bool = True,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """A raised cosine that starts at 0.08."""
    return _raised_cosine(window_length, periodic, dtype, 0.54, name)


def kaiser_window(
    window_length: TensorLike,
    beta: TensorLike = 12.0,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Kaiser's window, which is the narrower the larger `beta` is."""
    places, length = _places(window_length, dtype)
    half, beta = (
        (tf.cast(length, dtype) - 1) / 2,
        tf.cast(convert_to_tensor(beta, dtype_hint=dtype), dtype),
    )
    x = beta * tf.sqrt(1 - tf.square(tf.math.divide_no_nan(places - half, half)))
    return tf.multiply(
        tf.exp(x - beta), tf.math.bessel_i0e(x) / tf.math.bessel_i0e(beta), name=name
    )


def kaiser_bessel_derived_window(
    window_length: Any,
    beta: Any = 12.0,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """The window made from running sums of `kaiser_window`, with which `mdct` can be undone."""
    sums = tf.cumsum(kaiser_window(window_length // 2 + 1, beta, dtype))
    rising = tf.sqrt(sums[:-1] / sums[-1])
    return tf.identity(tf.concat([rising, rising[::-1]], 0), name)


def vorbis_window(
    window_length: TensorLike, dtype: DTypeLike = dtypes.float32, name: str | None = None
) -> Tensor:
    """The power sine window, with which `mdct` can be undone."""
    places, length = _places(window_length, dtype)
    sine = tf.sin(math.pi / tf.cast(length, dtype) * (places + 0.5))
    return tf.sin(math.pi / 2 * sine * sine, name=name)
