"""Ops that sample classes, for losses that cannot afford to look at all of them."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.algorithms import candidates
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.registry import define_op, op
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShapes
from thinflow.formats import filesystem
from thinflow.ops.common.lowering import LoweredVariable
from thinflow.ops.random import random_bits, seeds
from thinflow.ops.random.sampling import Draws

_BLOCKS_PER_CANDIDATE = 512
# From this many candidates an eager call is compiled.
_MANY = 1 << 8
_SEEDS = "seed: int = 0, seed2: int = 0"
_SIZES = "num_true: int, num_sampled: int, unique: bool"
# What a node has learned or read, kept for as long as its state.
_TABLES: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _shapes(true_classes: Tensor, *, num_true: int, num_sampled: int) -> InferredShapes:
    return [num_sampled], true_classes.shape.merge_with([None, num_true]), [num_sampled]


def _drawn(draw: Callable[[], int], count: int, unique: bool) -> tuple[Array, int]:
    """The classes, and the number of draws that it took to get them."""
    chosen: dict[int, int] = {}
    tries = 0
    while len(chosen) < count:
        candidate = draw()
        chosen[candidate if unique else tries] = candidate
        tries += 1
    return np.array(list(chosen.values()), np.int64), tries


def _lower_draws(stream: random_bits.Stream, *rest: Any) -> list[Value]:
    *alias, draw, count, limit, unique = rest
    return candidates.sample(stream.state, draw, count, limit, unique, alias)


def _lower_sample(
    true_classes: Value,
    state: LoweredVariable,
    attrs: dict[str, Any],
    draw: candidates.Draw,
    probability: Callable[[Value], Value],
    *alias: Value,
) -> Sequence[Value]:
    count, limit, unique = attrs["num_sampled"], attrs["range_max"], attrs["unique"]
    if unique and count > limit:
        raise ValueError(f"Cannot draw {count} unique classes out of {limit}")
    message = f"true_classes must be in the range [0, {limit}), but has {{}}"
    prim.check((true_classes >= 0) & (true_classes < limit), message, true_classes)
    stream = random_bits.reserve(state, count * _BLOCKS_PER_CANDIDATE)
    sampled, tries = _lower_draws(stream, *alias, draw, count, limit, unique)

    def expected(classes: Value) -> Value:
        p = probability(classes)
        repeated = -prim.expm1(prim.convert(tries, p.dtype) * prim.log1p(-p))
        return prim.convert(prim.select(prim.eq(tries, count), p * count, repeated), dtypes.float32)

    return sampled, expected(true_classes), expected(sampled)


def _sample(
    true_classes: np.ndarray,
    state: Array,
    attrs: dict[str, Any],
    draw: Callable[[Draws], int],
    probability: Callable[[np.ndarray], np.ndarray],
    in_kernel: candidates.Draw | None = None,
    *alias: Array,
) -> tuple[Array, Array, Array]:
    count, limit = attrs["num_sampled"], attrs["range_max"]
    if ((true_classes < 0) | (true_classes >= limit)).any():
        raise ValueError(f"true_classes must be in the range [0, {limit})")
    if attrs["unique"] and count > limit:
        raise ValueError(f"Cannot draw {count} unique classes out of {limit}")
    stream, found = seeds.reserve(state, count * _BLOCKS_PER_CANDIDATE), None
    if in_kernel is not None and count >= _MANY:
        options = in_kernel, count, limit, attrs["unique"]
        found = random_bits.draw_compiled(_lower_draws, stream, alias, [dtypes.int64] * 2, *options)
    sampled, tries = found or _drawn(functools.partial(draw, Draws(stream)), count, attrs["unique"])

    def expected(classes: np.ndarray) -> np.ndarray:
        p = probability(classes)
        return (p * count if tries == count else -np.expm1(tries * np.log1p(-p))).astype("float32")

    return sampled, expected(true_classes), expected(sampled)


def _uniform(true_classes: np.ndarray, state: Array, **attrs: Any) -> Sequence[Array]:
    limit = attrs["range_max"]
    return _sample(
        true_classes,
        state,
        attrs,
        lambda draws: draws.below(limit, 64),
        lambda classes: np.full(classes.shape, 1 / limit),
        candidates.uniform,
    )


def _lower_uniform(true_classes: Value, state: LoweredVariable, **attrs: Any) -> Sequence[Value]:
    def probability(classes: Value) -> Value:
        return prim.full(classes.shape, 1 / attrs["range_max"], dtypes.float64)

    return _lower_sample(true_classes, state, attrs, candidates.uniform, probability)


def _log_uniform(true_classes: np.ndarray, state: Array, **attrs: Any) -> Sequence[Array]:
    span = math.log1p(attrs["range_max"])
    return _sample(
        true_classes,
        state,
        attrs,
        lambda draws: (int(math.exp(draws.double() * span)) - 1) % attrs["range_max"],
        lambda classes: np.log((classes + 2) / (classes + 1)) / span,
        candidates.log_uniform,
    )


def _lower_log(true_classes: Value, state: LoweredVariable, **attrs: Any) -> Sequence[Value]:
    def probability(classes: Value) -> Value:
        share = 1 / (prim.convert(classes, dtypes.float64) + 1)
        return prim.log1p(share) / math.log1p(attrs["range_max"])

    return _lower_sample(true_classes, state, attrs, candidates.log_uniform, probability)


def _learned(true_classes: np.ndarray, state: Any, **attrs: Any) -> Sequence[Array]:
    counts = _TABLES.setdefault(state[()], np.ones(attrs["range_max"], np.int64))
    totals = counts.cumsum()
    results = _sample(
        true_classes,
        state,
        attrs,
        lambda draws: int(np.searchsorted(totals, draws.below(int(totals[-1])), "right")),
        lambda classes: counts[classes] / totals[-1],
    )
    np.add.at(counts, true_classes, 1)
    return results


def _weights(attrs: dict[str, Any]) -> np.ndarray:
    if bool(attrs["vocab_file"]) == bool(attrs["unigrams"]):
        raise ValueError("Give exactly one of vocab_file and unigrams")
    given = attrs["unigrams"]
    if attrs["vocab_file"]:
        lines = filesystem.read_bytes(attrs["vocab_file"]).splitlines()
        given = [float(line.rpartition(b",")[2]) for line in lines if line.strip()]
    weights = np.array(given, np.float32) ** np.float32(attrs["distortion"])
    weights = np.pad(weights, (attrs["num_reserved_ids"], 0))[attrs["shard"] :: attrs["num_shards"]]
    if len(weights) != attrs["range_max"]:
        raise ValueError(f"range_max is {attrs['range_max']}, but there are {len(weights)} weights")
    if np.count_nonzero(weights) < (attrs["num_sampled"] if attrs["unique"] else 1):
        raise ValueError("Too few classes have a weight above 0")
    return weights.astype(np.float64)


def _alias_table(weights: np.ndarray) -> tuple[Array, Array]:
    """Walker's table: for each class, the chance of keeping it and what to take instead."""
    shares = ((weights * len(weights)).astype(np.float32) / weights.sum()).tolist()
    table = [(1.0, index) for index in range(len(shares))]
    poor = [index for index, share in enumerate(shares) if share < 1]
    rich = [index for index, share in enumerate(shares) if share >= 1]
    while poor and rich:
        taker, giver = poor.pop(), rich.pop()
        table[taker] = shares[taker], giver
        shares[giver] -= 1 - shares[taker]
        (poor if shares[giver] < 1 else rich).append(giver)
    kept, others = zip(*table, strict=True)
    return np.array(kept, np.float32).astype(np.float64), np.array(others, np.int64)


def _fixed(true_classes: np.ndarray, state: Array, **attrs: object) -> Sequence[Array]:
    if state[()] not in _TABLES:
        weights = _weights(attrs)
        _TABLES[state[()]] = weights / weights.sum(), _alias_table(weights)
    weights, (kept, others) = _TABLES[state[()]]

    def draw(draws: Draws) -> int:
        coin, index = draws.single(), draws.below(len(kept))
        return index if coin < kept[index] else int(others[index])

    return _sample(
        true_classes, state, attrs, draw, weights.__getitem__, candidates.by_alias, kept, others
    )


def _lower_fixed(true_classes: Value, state: LoweredVariable, **attrs: object) -> Sequence[Value]:
    weights = _weights(attrs)
    kept, others = _alias_table(weights)
    alias = prim.constant(kept, dtypes.float64), prim.constant(others, dtypes.int64)
    probability = functools.partial(
        prim.take, prim.constant(weights / weights.sum(), dtypes.float64)
    )
    return _lower_sample(true_classes, state, attrs, candidates.by_alias, probability, *alias)


def _all(true_classes: np.ndarray, state: Array, *, num_sampled: int) -> Sequence[Array]:
    ones = np.ones(true_classes.shape, np.float32), np.ones(num_sampled, np.float32)
    return np.arange(num_sampled, dtype=np.int64), *ones


_RANGE = "range_max: int, "
_WEIGHTS = (
    "vocab_file: string = '', distortion: float = 1.0, num_reserved_ids: int = 0, "
    "num_shards: int = 1, shard: int = 0, unigrams: list(float) = [], "
)
for _name, _attrs, _kernel, _lower in (
    ("Uniform", _RANGE, _uniform, _lower_uniform),
    ("LogUniform", _RANGE, _log_uniform, _lower_log),
    ("LearnedUnigram", _RANGE, _learned, None),
    ("FixedUnigram", _RANGE + _WEIGHTS, _fixed, _lower_fixed),
    ("All", "", _all, None),
):
    define_op(
        f"{_name}CandidateSampler",
        "true_classes: int64",
        "sampled_candidates: int64, true_expected_count: float32, sampled_expected_count: float32",
        f"{_SIZES}, {_attrs}{_SEEDS}",
        {},
        shape=_shapes,
        kernel=_kernel,
        lower=_lower,
        state=seeds.new_state,
        differentiable=False,
    )


@op(
    "ComputeAccidentalHits",
    "true_classes: int64, sampled_candidates: int64",
    "indices: int32, ids: int64, weights: float32",
    f"num_true: int, {_SEEDS}",
)
class ComputeAccidentalHits:
    differentiable = False

    def shape(true_classes: Tensor, sampled: Tensor, *, num_true: int) -> InferredShapes:
        true_classes.shape.merge_with([None, num_true])
        sampled.shape.with_rank(1)
        return [None], [None], [None]

    def kernel(true_classes: Array, sampled: Array) -> Sequence[Array]:
        places = {candidate: place for place, candidate in enumerate(sampled.tolist())}
        hits = np.isin(true_classes, sampled)
        ids = np.array([places[hit] for hit in true_classes[hits].tolist()], np.int64)
        weights = np.full(len(ids), np.finfo(np.float32).min, np.float32)
        return np.nonzero(hits)[0].astype(np.int32), ids, weights

    def lower(true_classes: Value, sampled: Value) -> Sequence[Value]:
        *found, count = candidates.find_hits(true_classes, sampled)
        weights = prim.full(found[0].shape, dtypes.float32.min, dtypes.float32)
        return [prim.part(each, count) for each in (*found, weights)]
