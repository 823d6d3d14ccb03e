"""`tf.compat.v1.initializers`. Unlike their successors they have a dtype and stateful ops."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

import thinflow.api as tf
from thinflow.api.compat.v1._operations import constant as _constant
from thinflow.api.compat.v1._partitions import SaveSliceInfo
from thinflow.api.compat.v1._variables import global_variables_initializer as global_variables
from thinflow.api.compat.v1._variables import local_variables_initializer as local_variables
from thinflow.api.compat.v1._variables import tables_initializer
from thinflow.api.compat.v1._variables import variables_initializer as variables
from thinflow.core import dtypes
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.shapes import as_shape
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, ShapeLike, TensorLike

__all__ = ["constant", "global_variables", "glorot_normal", "glorot_uniform", "he_normal"]
__all__ += ["he_uniform", "identity", "lecun_normal", "lecun_uniform", "local_variables", "ones"]
__all__ += ["orthogonal", "random_normal", "random_uniform", "tables_initializer"]
__all__ += ["truncated_normal", "uniform_unit_scaling", "variables", "variance_scaling", "zeros"]

# The standard deviation of a unit normal that is cut off at two.
_TRUNCATED_DEVIATION = 0.87962566103423978


class Initializer:
    """Makes the first value of a variable. Its settings are its attributes."""

    def __init__(self, dtype: DTypeLike = dtypes.float32) -> None:
        self.dtype = as_dtype(dtype)

    def __call__(
        self,
        shape: ShapeLike,
        dtype: DTypeLike | None = None,
        partition_info: SaveSliceInfo | None = None,
    ) -> Tensor:
        """A tensor of `shape`. A part of a variable is scaled as the whole would be."""
        sizes = shape if isinstance(shape, Tensor) else as_shape(shape).as_list()
        whole = sizes if partition_info is None else partition_info.full_shape
        return self._make(sizes, as_dtype(self.dtype if dtype is None else dtype), whole)  # type: ignore[arg-type]

    def _make(self, shape: list[int], dtype: DType, whole: list[int]) -> Tensor:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        """The arguments that make an equal initializer."""
        names = set(inspect.signature(type(self)).parameters) - {"verify_shape"}
        config = {name: value for name, value in vars(self).items() if name in names}
        return config | {"dtype": self.dtype.name} if "dtype" in config else config

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Undoes `get_config`."""
        return cls(**config)


class Zeros(Initializer):
    """Makes zeros."""

    def _make(self, shape: list[int], dtype: DType, whole: list[int]) -> Tensor:
        return tf.zeros(shape, dtype)


class Ones(Initializer):
    """Makes ones."""

    def _make(self, shape: list[int], dtype: DType, whole: list[int]) -> Tensor:
        return tf.ones(shape, dtype)


class Constant(Initializer):
    """Makes `value`."""

    def __init__(
        self, value: TensorLike = 0, dtype: DTypeLike = dtypes.float32, verify_shape: bool = False
    ) -> None:
        if not (np.isscalar(value) or isinstance(value, list | tuple | np.ndarray)):
            raise TypeError(f"value must be a number, a list or an array, not {type(value)}.")
        super().__init__(dtype)
        self.value, self._verify_shape = value, verify_shape

    def _make(self, shape: list[int], dtype: DType, whole: list[int]) -> Tensor:
        return _constant(self.value, dtype, shape, verify_shape=self._verify_shape)


class RandomUniform(Initializer):
    """Makes numbers that are uniform in `[minval, maxval)`."""

    def __init__(
        self,
        minval: TensorLike = 0.0,
        maxval: TensorLike | None = None,
        seed: int | None = None,
        dtype: DTypeLike = dtypes.float32,
    ) -> None:
        super().__init__(dtype)
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def _make(self, shape: list[int], dtype: DType, whole: list[int]) -> Tensor:
        return tf.random.uniform(shape, self.minval, self.maxval, dtype, self.seed)


class RandomNormal(Initializer):
    """Makes normally distributed numbers."""

    def __init__(
        self,
        mean: TensorLike = 0.0,
        stddev: TensorLike = 1.0,
        seed: int | None = None,
        dtype: DTypeLike = dtypes.float32,
    ) -> None:
        super().__init__(dtype)
        self.mean, self.stddev, self.seed = mean, stddev, seed

    def _make(self, shape: list[int], dtype: DType, whole: list[int]) -> Tensor:
        return tf.random.normal(shape, self.mean, self.stddev, dtype, self.seed)


class TruncatedNormal(RandomNormal):
    """Makes normally distributed numbers within two standard deviations."""

    def _make(self, shape: list[int], dtype: DType, whole: list[int]) -> Tensor:
        return tf.random.truncated_normal(shape, self.mean, self.stddev, dtype, self.seed)


class UniformUnitScaling(Initializer):
    """Makes uniform numbers with which a product scales its input by about `factor`."""

    def __init__(
        self, factor: float = 1.0, seed: int | None = None, dtype: DTypeLike = dtypes.float32
    ) -> None:
        super().__init__(dtype)
        self.factor, self.seed = factor, seed

    def _make(self, shape: list[int], dtype: DType, whole: list[int]) -> Tensor:
        limit = self.factor * math.sqrt(3 / max(1, math.prod(whole[:-1])))
        return tf.random.uniform(shape, -limit, limit, dtype, self.seed)


class VarianceScaling(Initializer):
    """Makes numbers whose variance is `scale` over a layer's number of inputs or outputs."""

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
        dtype: DTypeLike = dtypes.float32,
    ) -> None:
        if scale <= 0:
            raise ValueError(f"scale must be positive, not {scale}.")
        if mode not in ("fan_in", "fan_out", "fan_avg"):
            raise ValueError(f"mode must be fan_in, fan_out or fan_avg, not {mode!r}.")
        distribution = distribution.lower()
        if distribution not in ("normal", "truncated_normal", "untruncated_normal", "uniform"):
            raise ValueError(f"There is no distribution {distribution!r}.")
        super().__init__(dtype)
        self.scale, self.mode, self.distribution, self.seed = scale, mode, distribution, seed

    def _make(self, shape: list[int], dtype: DType, whole: list[int]) -> Tensor:
        inputs, outputs = whole[-2:] if len(whole) > 1 else (list(whole) or [1]) * 2
        fan = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        deviation = math.sqrt(self.scale / max(1.0, fan * math.prod(whole[:-2])))
        if self.distribution == "uniform":
            limit = math.sqrt(3.0) * deviation
            return tf.random.uniform(shape, -limit, limit, dtype, self.seed)
        if self.distribution == "untruncated_normal":
            return tf.random.normal(shape, 0.0, deviation, dtype, self.seed)
        deviation /= _TRUNCATED_DEVIATION
        return tf.random.truncated_normal(shape, 0.0, deviation, dtype, self.seed)


class GlorotUniform(VarianceScaling):
    """Uniform, by the mean of a layer's numbers of inputs and outputs."""

    def __init__(self, seed: int | None = None, dtype: DTypeLike = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "uniform", seed, dtype)


class GlorotNormal(VarianceScaling):
    """Truncated normal, by the mean of a layer's numbers of inputs and outputs."""

    def __init__(self, seed: int | None = None, dtype: DTypeLike = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "truncated_normal", seed, dtype)


def he_normal(seed: int | None = None) -> VarianceScaling:
    """Truncated normal, with a variance of two over the number of inputs."""
    return VarianceScaling(2.0, "fan_in", "truncated_normal", seed)


def he_uniform(seed: int | None = None) -> VarianceScaling:
    """Uniform, with a variance of two over the number of inputs."""
    return VarianceScaling(2.0, "fan_in", "uniform", seed)


def lecun_normal(seed: int | None = None) -> VarianceScaling:
    """Truncated normal, with a variance of one over the number of inputs."""
    return VarianceScaling(1.0, "fan_in", "truncated_normal", seed)


def lecun_uniform(seed: int | None = None) -> VarianceScaling:
    """Uniform, with a variance of one over the number of inputs."""
    return VarianceScaling(1.0, "fan_in", "uniform", seed)


class Orthogonal(Initializer):
    """Makes a random matrix with orthonormal rows or columns, times `gain`."""

    def __init__(
        self, gain: float = 1.0, seed: int | None = None, dtype: DTypeLike = dtypes.float32
    ) -> None:
        super().__init__(dtype)
        self.gain, self.seed = gain, seed

    def _make(self, shape: list[int], dtype: DType, whole: list[int]) -> Tensor:
        if len(shape) < 2:
            raise ValueError(f"An orthogonal tensor needs two axes or more, not shape {shape}.")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        tall = [max(rows, columns), min(rows, columns)]
        q, r = tf.linalg.qr(tf.random.normal(tall, dtype=dtype, seed=self.seed))
        q *= tf.sign(tf.linalg.diag_part(r))
        return self.gain * tf.reshape(tf.transpose(q) if rows < columns else q, shape)


class Identity(Initializer):
    """Makes the identity matrix, times `gain`."""

    def __init__(self, gain: float = 1.0, dtype: DTypeLike = dtypes.float32) -> None:
        super().__init__(dtype)
        self.gain = gain

    def __call__(
        self,
        shape: ShapeLike,
        dtype: DTypeLike | None = None,
        partition_info: SaveSliceInfo | None = None,
    ) -> Tensor:
        """The matrix of `shape`, or that part of a larger one."""
        whole = as_shape(shape if partition_info is None else partition_info.full_shape).as_list()
        if len(whole) != 2:
            raise ValueError(f"An identity matrix has two axes, not the shape {whole}.")
        matrix = self.gain * tf.eye(
            whole[0], whole[1], dtype=self.dtype if dtype is None else dtype
        )
        return (
            matrix if partition_info is None else tf.slice(matrix, partition_info.var_offset, shape)  # type: ignore[arg-type]
        )


zeros, ones, constant, identity, orthogonal = Zeros, Ones, Constant, Identity, Orthogonal
random_uniform, random_normal, truncated_normal = RandomUniform, RandomNormal, TruncatedNormal
uniform_unit_scaling, variance_scaling = UniformUnitScaling, VarianceScaling
glorot_uniform, glorot_normal = GlorotUniform, GlorotNormal
