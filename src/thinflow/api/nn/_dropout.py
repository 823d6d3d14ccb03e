"""Dropout, from any source of uniform random numbers."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

from thinflow import api as tf
from thinflow.core.convert import convert_to_tensor
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.random import seeds


def _noise_shape(x: Any, noise_shape: Any) -> Any:
    if noise_shape is None:
        return x.shape.as_list() if x.shape.is_fully_defined() else tf.shape(x)
    if tf.is_tensor(noise_shape):
        return noise_shape
    sizes = list(noise_shape)
    return [
        tf.shape(x)[axis] if size is None else size for axis, size in enumerate(sizes, -len(sizes))
    ]


def general_dropout(
    x: TensorLike,
    rate: Any,
    uniform_sampler: Callable[..., Any],
    noise_shape: Any = None,
    name: str | None = None,
) -> Tensor:
    """`dropout` with the numbers in [0, 1) that `uniform_sampler(shape=, dtype=)` gives."""
    x = convert_to_tensor(x)
    if not x.dtype.is_floating:
        raise ValueError(f"Dropout needs a floating-point `x`, but it is {x.dtype.name}.")
    if tf.is_tensor(rate):
        rate = convert_to_tensor(rate, x.dtype)
        rate.shape.assert_has_rank(0)
        scaled = x / (1 - rate)
    elif not isinstance(rate, numbers.Real) or not 0 <= float(rate) < 1:
        raise ValueError(
            f"`rate` must be a scalar tensor or a float in the range [0, 1). Received: rate={rate}"
        )
    elif rate == 0:
        return x
    else:
        rate = float(rate)
        scaled = x * (1 / (1 - rate))
    kept = uniform_sampler(shape=_noise_shape(x, noise_shape), dtype=x.dtype) >= rate
    result = raw.SelectV2(kept, scaled, 0, name=name)
    result.set_shape(x.shape)
    return result


@overloadable(Role.DROPOUT)
def dropout(
    x: TensorLike,
    rate: TensorLike,
    noise_shape: Any = None,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Sets each element to 0 with probability `rate`, and scales the rest by 1 / (1 - rate)."""
    x = convert_to_tensor(x)
    result = general_dropout(
        x, rate, lambda **given: tf.random.uniform(seed=seed, **given), noise_shape, name
    )
    if result is x:
        # A rate of 0 uses up a seed too, so that later random ops do not depend on the rate.
        seeds.get_seed(seed)
    return result


@overloadable(Role.DROPOUT)
def stateless_dropout(
    x: TensorLike,
    rate: TensorLike,
    seed: TensorLike,
    rng_alg: Any = None,
    noise_shape: Any = None,
    name: str | None = None,
) -> Tensor:
    """`dropout` that drops the same elements whenever `seed`, two integers, is the same."""

    def sampler(shape: TensorLike, dtype: DTypeLike) -> Tensor:
        alg = "auto_select" if rng_alg is None else rng_alg
        return tf.random.stateless_uniform(shape, seed, dtype=dtype, alg=alg)

    return general_dropout(convert_to_tensor(x), rate, sampler, noise_shape, name)
