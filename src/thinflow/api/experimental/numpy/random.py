"""`tf.experimental.numpy.random`: NumPy's functions on TensorFlow's streams."""

from __future__ import annotations

from typing import Any

from thinflow import api as tf
from thinflow.api.experimental.numpy._arrays import array, sizes, tensor_type
from thinflow.core.types import DTypeLike

__all__ = ["poisson", "rand", "randint", "randn", "random", "seed", "standard_normal", "uniform"]


def _shape(size: Any) -> Any:
    return sizes([] if size is None else size)


def seed(s: int) -> None:
    """Sets the global seed."""
    tf.random.set_seed(int(s))


def standard_normal(size: Any = None) -> Any:
    """Normal values."""
    return tf.random.normal(_shape(size), dtype=tensor_type(float))


def randn(*size: Any) -> Any:
    """`standard_normal`, with the sizes as arguments."""
    return standard_normal(size)


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    """Uniform values, by default in the shape of the bounds."""
    low, high = array(low, float), array(high, float)
    shape = tf.shape(low + high) if size is None else _shape(size)
    return tf.random.uniform(shape, low, high, low.dtype)


def random(size: Any = None) -> Any:
    """Uniform values from 0 to 1."""
    return uniform(size=size)


def rand(*size: Any) -> Any:
    """`random`, with the sizes as arguments."""
    return uniform(size=size)


def randint(low: Any, high: Any = None, size: Any = None, dtype: DTypeLike = int) -> Any:
    """Uniform integers, up to but without `high`."""
    bounds = (0, low) if high is None else (low, high)
    return tf.random.uniform(_shape(size), *bounds, tensor_type(dtype))


def poisson(lam: Any = 1.0, size: Any = None) -> Any:
    """Poisson counts."""
    return tf.random.poisson(_shape(size), lam, tf.int64)
