"""`tf.compat.v1.random`."""

from __future__ import annotations

import thinflow.api as tf
from thinflow.api._publishing import publish
from thinflow.api.compat.v1._inheriting import inherit
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike

__getattr__, __dir__ = inherit(
    __name__,
    "thinflow.api.random",
    {"thinflow.ops.random.seeds": "get_seed"},
    {"set_random_seed": "random.set_seed"},
)


def multinomial(
    logits: TensorLike,
    num_samples: TensorLike,
    seed: int | None = None,
    name: str | None = None,
    output_dtype: DTypeLike | None = None,
) -> Tensor:
    """Draws classes by their logits."""
    return tf.random.categorical(logits, num_samples, output_dtype, seed, name or "multinomial")


def stateless_multinomial(
    logits: TensorLike,
    num_samples: TensorLike,
    seed: TensorLike,
    output_dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Tensor:
    """Draws classes by their logits, as a function of `seed`."""
    return tf.random.stateless_categorical(logits, num_samples, seed, output_dtype, name)


def poisson(
    lam: TensorLike,
    shape: TensorLike,
    dtype: DTypeLike = "float32",
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Draws `shape` counts for each rate in `lam`."""
    return tf.random.poisson(shape, lam, dtype, seed, name)


publish(globals())
