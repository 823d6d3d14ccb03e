"""Random functions whose result follows from a seed of two integers."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from thinflow import api as tf
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.functions.array import as_indices


class Algorithm(enum.Enum):
    """The kinds of generator. A CPU has only Philox, which is what AUTO_SELECT chooses."""

    PHILOX = 1
    THREEFRY = 2
    AUTO_SELECT = 3


def algorithm_number(alg: Any) -> Any:
    """The number of an algorithm given by name, by number or as an `Algorithm`."""
    if isinstance(alg, str):
        name = alg.strip().upper().replace("-", "").replace("_", "")
        for member in Algorithm:
            if member.name.replace("_", "") == name:
                return member.value
        raise ValueError(f"`alg` must be 'philox', 'threefry' or 'auto_select', not {alg!r}.")
    if isinstance(alg, int | Algorithm):
        return Algorithm(alg).value
    if tf.is_tensor(alg):
        return tf.cast(alg, dtypes.int32)
    raise TypeError(f"`alg` must be a name, a number or a tf.random.Algorithm, not {alg!r}.")


def _stream(seed: TensorLike, alg: str) -> tuple[Any, ...]:
    """The key, the counter and the algorithm."""
    seed = convert_to_tensor(seed)
    if seed.dtype in (dtypes.uint32, dtypes.uint64):
        seed = tf.cast(seed, dtypes.int64)
    return *raw.StatelessRandomGetKeyCounter(seed), algorithm_number(alg)


def rescaled(values: Any, scale: Any, offset: Any, name: str | None) -> Any:
    """values * scale + offset, without the steps that would change nothing."""
    if not (isinstance(scale, int | float) and scale == 1):
        values = raw.Mul(values, convert_to_tensor(scale, values.dtype), name=name)
    if not (isinstance(offset, int | float) and offset == 0):
        values = raw.AddV2(values, convert_to_tensor(offset, values.dtype), name=name)
    return values


def between(values: Any, low: Any, high: Any, name: str | None) -> Tensor:
    """Moves values from [0, 1) to [low, high)."""
    high = 1 if high is None else high
    if not (isinstance(low, int | float) and low == 0):
        low = convert_to_tensor(low, values.dtype)
        high = convert_to_tensor(high, values.dtype) - low
    return rescaled(values, high, low, name)


def check_limits(dtype: Any, minval: Any, maxval: Any) -> None:
    if dtype not in dtypes.FLOATS and not (dtype.is_integer and dtype.size >= 4):
        raise ValueError(f"`dtype` must be a float or a 32- or 64-bit integer, not {dtype.name}.")
    if dtype.is_integer and (minval is None) != (maxval is None):
        raise ValueError(
            f"For {dtype.name}, give both `minval` and `maxval`, or None for both to get the "
            f"whole range. Got minval={minval} and maxval={maxval}."
        )


def uniform_from(stream: Any, shape: Any, low: Any, high: Any, dtype: Any, name: Any) -> Tensor:
    shape = as_indices(shape)
    if not dtype.is_integer:
        return between(raw.StatelessRandomUniformV2(shape, *stream, dtype=dtype), low, high, name)
    if low is None:
        return raw.StatelessRandomUniformFullIntV2(shape, *stream, dtype=dtype, name=name)
    limits = convert_to_tensor(low, dtype), convert_to_tensor(high, dtype)
    return raw.StatelessRandomUniformIntV2(shape, *stream, *limits, name=name)


def stateless_uniform(
    shape: TensorLike,
    seed: TensorLike,
    minval: TensorLike | None = 0,
    maxval: TensorLike | None = None,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
    alg: str = "auto_select",
) -> Tensor:
    """Values spread evenly over [minval, maxval). Integers with no limits take the whole range."""
    dtype = dtypes.as_dtype(dtype)
    check_limits(dtype, minval, maxval)
    if dtype.is_unsigned and minval is not None:
        raise ValueError(f"For {dtype.name}, `minval` and `maxval` must both be None.")
    return uniform_from(_stream(seed, alg), shape, minval, maxval, dtype, name)


def stateless_normal(
    shape: TensorLike,
    seed: TensorLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
    alg: str = "auto_select",
) -> Tensor:
    """Values from a normal distribution."""
    values = raw.StatelessRandomNormalV2(as_indices(shape), *_stream(seed, alg), dtype=dtype)
    return rescaled(values, stddev, mean, name)


def stateless_truncated_normal(
    shape: TensorLike,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Any:
    """Values from a normal distribution, all within two standard deviations of the mean."""
    values = raw.StatelessTruncatedNormalV2(as_indices(shape), *_stream(seed, alg), dtype=dtype)
    return rescaled(values, stddev, mean, name)


def stateless_parameterized_truncated_normal(
    shape: TensorLike,
    seed: TensorLike,
    means: TensorLike = 0.0,
    stddevs: TensorLike = 1.0,
    minvals: TensorLike = -2.0,
    maxvals: TensorLike = 2.0,
    name: str | None = None,
) -> Tensor:
    """Normal values between `minvals` and `maxvals`. `shape` ends with the parameters' shape."""
    op = raw.StatelessParameterizedTruncatedNormal
    return op(as_indices(shape), seed, means, stddevs, minvals, maxvals, name=name)


def stateless_categorical(
    logits: TensorLike,
    num_samples: TensorLike,
    seed: TensorLike,
    dtype: DTypeLike = dtypes.int64,
    name: str | None = None,
) -> Any:
    """For each row of `logits`, `num_samples` classes drawn from its softmax."""
    dtype = class_dtype(dtype)
    return raw.StatelessMultinomial(logits, num_samples, seed, output_dtype=dtype, name=name)


def class_dtype(dtype: DTypeLike | None) -> DType:
    dtype = dtypes.as_dtype(dtype or dtypes.int64)
    if dtype not in dtypes.INDICES:
        raise ValueError(f"`dtype` must be int32 or int64, not {dtype.name}.")
    return dtype


def gamma_from(
    draw: Callable[..., Any], alpha: TensorLike, beta: Any, dtype: DTypeLike, name: str | None
) -> Tensor:
    """Turns `draw(alpha)`, gamma values of rate 1, into ones of rate `beta` that are never 0."""
    alpha = convert_to_tensor(alpha, dtype)
    beta = convert_to_tensor(1 if beta is None else beta, dtype)
    values = draw(alpha + tf.zeros_like(beta)) / beta
    return raw.Maximum(values, alpha.dtype._range().tiny, name=name)


def stateless_gamma(
    shape: TensorLike,
    seed: Any,
    alpha: Any,
    beta: Any = None,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Any:
    """Gamma values of concentration `alpha` and rate `beta`. `shape` ends with their shape."""
    arguments = as_indices(shape), *_stream(seed, "auto_select")
    return gamma_from(lambda a: raw.StatelessRandomGammaV3(*arguments, a), alpha, beta, dtype, name)


def stateless_poisson(
    shape: TensorLike,
    seed: TensorLike,
    lam: TensorLike,
    dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Poisson counts with the mean `lam`. `shape` ends with its shape."""
    return raw.StatelessRandomPoisson(as_indices(shape), seed, lam, dtype=dtype, name=name)


def binomial_parameters(counts: TensorLike, probs: TensorLike) -> tuple[Any, Any]:
    probs = convert_to_tensor(probs, dtype_hint=dtypes.float32)
    return convert_to_tensor(counts, dtype_hint=probs.dtype), probs


def stateless_binomial(
    shape: TensorLike,
    seed: TensorLike,
    counts: TensorLike,
    probs: TensorLike,
    output_dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """The successes in `counts` trials of probability `probs`. `shape` ends with their shape."""
    return raw.StatelessRandomBinomial(
        as_indices(shape), seed, *binomial_parameters(counts, probs), dtype=output_dtype, name=name
    )


def stateless_shuffle(
    value: TensorLike, seed: Any, alg: Any = "auto_select", name: str | None = None
) -> Any:
    """`value` with its rows in a random order."""
    return raw.StatelessShuffle(value, *_stream(seed, alg), name=name)


def split(seed: TensorLike, num: TensorLike = 2, alg: str = "auto_select") -> Any:
    """`num` independent seeds, one in each row."""
    seed = convert_to_tensor(seed)
    return stateless_uniform([num, 2], seed, None, None, seed.dtype, alg=alg)


def fold_in(seed: TensorLike, data: TensorLike, alg: str = "auto_select") -> Tensor:
    """A new seed that depends on `seed` and on the integer `data`."""
    data = convert_to_tensor(data)
    return tf.stack([stateless_uniform([], seed, None, None, data.dtype, alg=alg), data])
