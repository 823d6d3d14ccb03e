"""Random functions that give new values at each call, under the global seed and their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thinflow.api.random._stateless import between, class_dtype, gamma_from, rescaled
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import Op, raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.functions.array import as_indices
from thinflow.ops.random.seeds import call_seeded


def uniform(
    shape: TensorLike,
    minval: TensorLike = 0,
    maxval: TensorLike | None = None,
    dtype: DTypeLike = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Any:
    """Values spread evenly over [minval, maxval). For floats, `maxval` is 1 unless given."""
    dtype, shape = dtypes.as_dtype(dtype), as_indices(shape)
    if dtype in dtypes.FLOATS:
        values = call_seeded(raw.RandomUniform, [shape], seed, name, dtype=dtype)
        return between(values, minval, maxval, name)
    if dtype not in dtypes.INDICES:
        raise ValueError(f"`dtype` must be a float, int32 or int64, not {dtype.name}.")
    if maxval is None:
        raise ValueError(f"Must specify maxval for integer dtype {dtype!r}")
    limits = convert_to_tensor(minval, dtype), convert_to_tensor(maxval, dtype)
    return call_seeded(raw.RandomUniformInt, [shape, *limits], seed, name)


def normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Values from a normal distribution."""
    values = call_seeded(raw.RandomStandardNormal, [as_indices(shape)], seed, name, dtype=dtype)
    return rescaled(values, stddev, mean, name)


def truncated_normal(
    shape: TensorLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Values from a normal distribution, all within two standard deviations of the mean."""
    values = call_seeded(raw.TruncatedNormal, [as_indices(shape)], seed, name, dtype=dtype)
    return rescaled(values, stddev, mean, name)


def shuffle(value: TensorLike, seed: Any = None, name: str | None = None) -> Any:
    """`value` with its rows in a random order."""
    return call_seeded(raw.RandomShuffle, [convert_to_tensor(value)], seed, name)


def categorical(
    logits: TensorLike,
    num_samples: TensorLike,
    dtype: DTypeLike | None = None,
    seed: Any = None,
    name: str | None = None,
) -> Any:
    """For each row of `logits`, `num_samples` classes drawn from its softmax."""
    inputs = [convert_to_tensor(logits), convert_to_tensor(num_samples, dtypes.int32)]
    return call_seeded(raw.Multinomial, inputs, seed, name, output_dtype=class_dtype(dtype))


def gamma(
    shape: TensorLike,
    alpha: Any,
    beta: TensorLike | None = None,
    dtype: DTypeLike = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Gamma values of concentration `alpha` and rate `beta`, whose shape is added to `shape`."""

    def draw(alpha: TensorLike) -> Any:
        return call_seeded(raw.RandomGamma, [as_indices(shape), alpha], seed, None)

    return gamma_from(draw, alpha, beta, dtype, name)


def poisson(
    shape: TensorLike,
    lam: TensorLike,
    dtype: DTypeLike = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Any:
    """Poisson counts with the mean `lam`, whose shape is added to `shape`."""
    inputs = [as_indices(shape), convert_to_tensor(lam)]
    return call_seeded(raw.RandomPoissonV2, inputs, seed, name, dtype=dtype)


def _candidates(
    op: Op, true_classes: TensorLike, seed: int | None, name: str | None, **attrs: object
) -> Any:
    return call_seeded(op, [convert_to_tensor(true_classes, dtypes.int64)], seed, name, **attrs)


def _sampler(op_name: str, function_name: str, distribution: str) -> Callable[..., Any]:
    def sampler(
        true_classes: TensorLike,
        num_true: int,
        num_sampled: int,
        unique: bool,
        range_max: int,
        seed: Any = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        if unique and num_sampled > range_max:
            raise ValueError(f"Cannot draw {num_sampled} unique classes out of {range_max}.")
        attrs = {"num_true": num_true, "num_sampled": num_sampled, "unique": unique}
        op = getattr(raw, op_name)
        return _candidates(op, true_classes, seed, name, range_max=range_max, **attrs)

    sampler.__name__ = sampler.__qualname__ = f"{function_name}_candidate_sampler"
    sampler.__doc__ = (
        f"Classes below `range_max`, drawn {distribution}, and how often the true and the drawn "
        "classes are expected in such a draw."
    )
    return sampler


uniform_candidate_sampler = _sampler("UniformCandidateSampler", "uniform", "evenly")
log_uniform_candidate_sampler = _sampler("LogUniformCandidateSampler", "log_uniform", "as Zipf's")
learned_unigram_candidate_sampler = _sampler(
    "LearnedUnigramCandidateSampler", "learned_unigram", "as often as they have been true"
)


def all_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    seed: Any = None,
    name: str | None = None,
) -> Any:
    """Every class below `num_sampled`, with expected counts of 1."""
    attrs = {"num_true": num_true, "num_sampled": num_sampled, "unique": unique}
    return _candidates(raw.AllCandidateSampler, true_classes, seed, name, **attrs)


def fixed_unigram_candidate_sampler(
    true_classes: TensorLike,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    vocab_file: str = "",
    distortion: float = 1.0,
    num_reserved_ids: int = 0,
    num_shards: int = 1,
    shard: int = 0,
    unigrams: TensorLike = (),
    seed: Any = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Classes drawn by the weights in `unigrams`, or in the last column of `vocab_file`."""
    return _candidates(
        raw.FixedUnigramCandidateSampler,
        true_classes,
        seed,
        name,
        num_true=num_true,
        num_sampled=num_sampled,
        unique=unique,
        range_max=range_max,
        vocab_file=vocab_file,
        distortion=distortion,
        num_reserved_ids=num_reserved_ids,
        num_shards=num_shards,
        shard=shard,
        unigrams=unigrams,
    )
