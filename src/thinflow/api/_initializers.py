"""The initializers that `tf` itself has: objects that make a variable's first value."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from thinflow.core import dtypes
from thinflow.core.dtypes import as_dtype
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.functions import array

__all__ = [
    "constant_initializer",
    "ones_initializer",
    "random_normal_initializer",
    "random_uniform_initializer",
    "zeros_initializer",
]


class Initializer:
    """Called with a shape and a dtype, it gives a tensor."""

    support_partition = True

    def __call__(
        self, shape: Any, dtype: DTypeLike | None = dtypes.float32, **kwargs: object
    ) -> Tensor:
        """A tensor of `shape`, or of `partition_shape` if it is to be part of one."""
        for key in kwargs:
            if key not in ("partition_shape", "partition_offset"):
                raise TypeError(f"An initializer has no argument {key!r}.")
            if not self.support_partition:
                raise ValueError(f"{type(self).__name__} does not support {key}.")
        return self._make(kwargs.get("partition_shape", shape), dtype and as_dtype(dtype))

    def _make(self, shape: Any, dtype: Any) -> Any:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        """The arguments that make an equal initializer."""
        return {key: value for key, value in vars(self).items() if key != "support_partition"}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """The initializer that `get_config` describes."""
        return cls(**{key: value for key, value in config.items() if key != "dtype"})


def _require(suitable: bool, kind: str, dtype: Any) -> None:
    if not suitable:
        raise ValueError(f"This initializer needs a {kind} dtype, not {dtype.name}.")


class zeros_initializer(Initializer):
    """Makes zeros."""

    def _make(self, shape: Sequence[int], dtype: Any) -> Tensor:
        _require(not dtype.numpy.hasobject, "numeric or boolean", dtype)
        return array.zeros(shape, dtype)


class ones_initializer(Initializer):
    """Makes ones."""

    def _make(self, shape: Sequence[int], dtype: Any) -> Tensor:
        _require(not dtype.numpy.hasobject, "numeric or boolean", dtype)
        return array.ones(shape, dtype)


class constant_initializer(Initializer):
    """Makes `value`: a scalar repeated, or as many values as the shape has elements."""

    def __init__(self, value: TensorLike = 0, support_partition: bool = False) -> None:
        if not (np.isscalar(value) or isinstance(value, list | tuple | np.ndarray)):
            raise TypeError(f"value must be a scalar, a list or a NumPy array, not {value!r}.")
        self.value = value
        self.support_partition = support_partition

    def __call__(self, shape: Any, dtype: DTypeLike | None = None, **kwargs: object) -> Tensor:
        """A tensor of `shape`, by default of the value's own dtype."""
        return super().__call__(shape, dtype, **kwargs)

    def _make(self, shape: Sequence[int], dtype: Any) -> Tensor:
        return array.constant(self.value, dtype, shape)


def _draw(
    distribution: str,
    shape: Sequence[int],
    first: float,
    second: float,
    dtype: DTypeLike,
    seed: Any,
) -> Tensor:
    """With a seed, every call gives the same numbers."""
    random = importlib.import_module("thinflow.api.random")
    if seed is None:
        return getattr(random, distribution)(shape, first, second, dtype)
    return getattr(random, f"stateless_{distribution}")(shape, [seed, 0], first, second, dtype)


class random_normal_initializer(Initializer):
    """Makes normally distributed numbers."""

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        self.mean = mean
        self.stddev = stddev
        self.seed = seed

    def _make(self, shape: Sequence[int], dtype: Any) -> Tensor:
        _require(dtype.is_floating, "floating-point", dtype)
        return _draw("normal", shape, self.mean, self.stddev, dtype, self.seed)


class random_uniform_initializer(Initializer):
    """Makes numbers that are uniform in `[minval, maxval)`."""

    def __init__(
        self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None
    ) -> None:
        self.minval = minval
        self.maxval = maxval
        self.seed = seed

    def _make(self, shape: Sequence[int], dtype: Any) -> Tensor:
        _require(dtype.is_floating or dtype.is_integer, "floating-point or integer", dtype)
        return _draw("uniform", shape, self.minval, self.maxval, dtype, self.seed)
