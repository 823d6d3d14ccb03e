"""`tf.compat.v1.initializers`. Unlike their successors they have a dtype and stateful ops."""

from __future__ import annotations

import functools
import math
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1._variables import global_variables_initializer as global_variables
from thinflow.api.compat.v1._variables import local_variables_initializer as local_variables
from thinflow.api.compat.v1._variables import tables_initializer
from thinflow.api.compat.v1._variables import variables_initializer as variables
from thinflow.core import dtypes
from thinflow.core.dtypes import as_dtype

__all__ = ["constant", "global_variables", "glorot_normal", "glorot_uniform", "he_normal"]
__all__ += ["he_uniform", "lecun_normal", "lecun_uniform", "local_variables", "ones", "orthogonal"]
__all__ += ["random_normal", "random_uniform", "tables_initializer", "truncated_normal"]
__all__ += ["variables", "variance_scaling", "zeros"]

# The standard deviation of a unit normal that is cut off at two.
_TRUNCATED_DEVIATION = 0.87962566103423978


class _Initializer:
    def __init__(self, dtype: Any = dtypes.float32, **settings: Any) -> None:
        vars(self).update(settings, _dtype=as_dtype(dtype))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")

    def __call__(self, shape: Any, dtype: Any = None, partition_info: None = None) -> Any:
        """A tensor of `shape`."""
        return self._make(tf.TensorShape(shape).as_list(), as_dtype(dtype or self._dtype))


class zeros(_Initializer):
    """Makes zeros."""

    def _make(self, shape: list[int], dtype: Any) -> Any:
        return tf.zeros(shape, dtype)


class ones(_Initializer):
    """Makes ones."""

    def _make(self, shape: list[int], dtype: Any) -> Any:
        return tf.ones(shape, dtype)


class constant(_Initializer):
    """Makes `value`."""

    def __init__(self, value: Any = 0, dtype: Any = "float32", verify_shape: bool = False) -> None:
        super().__init__(dtype, value=value, verify_shape=verify_shape)

    def _make(self, shape: list[int], dtype: Any) -> Any:
        return tf.compat.v1.constant(self.value, dtype, shape, verify_shape=self.verify_shape)


class random_uniform(_Initializer):
    """Makes numbers that are uniform in `[minval, maxval)`."""

    def __init__(
        self, minval: Any = 0.0, maxval: Any = None, seed: Any = None, dtype: Any = "float32"
    ) -> None:
        super().__init__(dtype, minval=minval, maxval=maxval, seed=seed)

    def _make(self, shape: list[int], dtype: Any) -> Any:
        return tf.random.uniform(shape, self.minval, self.maxval, dtype, self.seed)


class random_normal(_Initializer):
    """Makes normally distributed numbers."""

    def __init__(
        self, mean: Any = 0.0, stddev: Any = 1.0, seed: Any = None, dtype: Any = "float32"
    ) -> None:
        super().__init__(dtype, mean=mean, stddev=stddev, seed=seed)

    def _make(self, shape: list[int], dtype: Any) -> Any:
        return tf.random.normal(shape, self.mean, self.stddev, dtype, self.seed)


class truncated_normal(random_normal):
    """Makes normally distributed numbers within two standard deviations."""

    def _make(self, shape: list[int], dtype: Any) -> Any:
        return tf.random.truncated_normal(shape, self.mean, self.stddev, dtype, self.seed)


class variance_scaling(_Initializer):
    """Makes numbers whose variance is `scale` over a layer's number of inputs or outputs."""

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: Any = None,
        dtype: Any = "float32",
    ) -> None:
        if mode not in ("fan_in", "fan_out", "fan_avg"):
            raise ValueError(f"mode must be fan_in, fan_out or fan_avg, not {mode!r}.")
        if distribution not in ("normal", "truncated_normal", "untruncated_normal", "uniform"):
            raise ValueError(f"There is no distribution {distribution!r}.")
        super().__init__(dtype, scale=scale, mode=mode, distribution=distribution, seed=seed)

    def _make(self, shape: list[int], dtype: Any) -> Any:
        inputs, outputs = shape[-2:] if len(shape) > 1 else (shape or [1]) * 2
        fan = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        deviation = math.sqrt(self.scale / max(1.0, fan * math.prod(shape[:-2])))
        if self.distribution == "uniform":
            limit = math.sqrt(3.0) * deviation
            return tf.random.uniform(shape, -limit, limit, dtype, self.seed)
        if self.distribution == "untruncated_normal":
            return tf.random.normal(shape, 0.0, deviation, dtype, self.seed)
        deviation /= _TRUNCATED_DEVIATION
        return tf.random.truncated_normal(shape, 0.0, deviation, dtype, self.seed)


class glorot_uniform(variance_scaling):
    """Uniform, by the mean of a layer's numbers of inputs and outputs."""

    def __init__(self, seed: Any = None, dtype: Any = "float32") -> None:
        super().__init__(1.0, "fan_avg", "uniform", seed, dtype)


class glorot_normal(variance_scaling):
    """Truncated normal, by the mean of a layer's numbers of inputs and outputs."""

    def __init__(self, seed: Any = None, dtype: Any = "float32") -> None:
        super().__init__(1.0, "fan_avg", "truncated_normal", seed, dtype)


he_normal = functools.partial(variance_scaling, 2.0, "fan_in", "truncated_normal")
he_uniform = functools.partial(variance_scaling, 2.0, "fan_in", "uniform")
lecun_normal = functools.partial(variance_scaling, 1.0, "fan_in", "truncated_normal")
lecun_uniform = functools.partial(variance_scaling, 1.0, "fan_in", "uniform")


class orthogonal(_Initializer):
    """Makes a random matrix with orthonormal rows or columns, times `gain`."""

    def __init__(self, gain: float = 1.0, seed: Any = None, dtype: Any = "float32") -> None:
        super().__init__(dtype, gain=gain, seed=seed)

    def _make(self, shape: list[int], dtype: Any) -> Any:
        if len(shape) < 2:
            raise ValueError(
                f"An orthogonal tensor needs at least two axes, not the shape {shape}."
            )
        rows, columns = math.prod(shape[:-1]), shape[-1]
        tall = [max(rows, columns), min(rows, columns)]
        q, r = tf.linalg.qr(tf.random.normal(tall, dtype=dtype, seed=self.seed))
        q *= tf.sign(tf.linalg.diag_part(r))
        return self.gain * tf.reshape(tf.transpose(q) if rows < columns else q, shape)
