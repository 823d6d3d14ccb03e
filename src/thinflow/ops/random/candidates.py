"""Ops that sample classes, for losses that cannot afford to look at all of them."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core.registry import define_op, op
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShapes
from thinflow.formats import filesystem
from thinflow.ops.random import seeds
from thinflow.ops.random.sampling import Draws

_BLOCKS_PER_CANDIDATE = 512
_SEEDS = "seed: int = 0, seed2: int = 0"
_SIZES = "num_true: int, num_sampled: int, unique: bool"
# What a node has learned or read, kept for as long as its state.
_TABLES: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _shapes(true_classes: Tensor, *, num_true: int, num_sampled: int) -> InferredShapes:
    return [num_sampled], true_classes.shape.merge_with([None, num_true]), [num_sampled]


def _sample(
    true_classes: np.ndarray,
    state: Array,
    attrs: dict[str, Any],
    draw: Callable[[Draws], int],
    probability: Callable[[np.ndarray], np.ndarray],
) -> tuple[Array, Array, Array]:
    count, limit = attrs["num_sampled"], attrs["range_max"]
    if ((true_classes < 0) | (true_classes >= limit)).any():
        raise ValueError(f"true_classes must be in the range [0, {limit})")
    if attrs["unique"] and count > limit:
        raise ValueError(f"Cannot draw {count} unique classes out of {limit}")
    draws = Draws(seeds.reserve(state, count * _BLOCKS_PER_CANDIDATE))
    chosen: dict[int, int] = {}
    tries = 0
    while len(chosen) < count:
        candidate = draw(draws)
        chosen[candidate if attrs["unique"] else tries] = candidate
        tries += 1

    def expected(classes: np.ndarray) -> np.ndarray:
        p = probability(classes)
        return (p * count if tries == count else -np.expm1(tries * np.log1p(-p))).astype("float32")

    sampled = np.array(list(chosen.values()), np.int64)
    return sampled, expected(true_classes), expected(sampled)


def _uniform(true_classes: np.ndarray, state: Array, **attrs: Any) -> Sequence[Array]:
    limit = attrs["range_max"]
    return _sample(
        true_classes,
        state,
        attrs,
        lambda draws: draws.below(limit, 64),
        lambda classes: np.full(classes.shape, 1 / limit),
    )


def _log_uniform(true_classes: np.ndarray, state: Array, **attrs: Any) -> Sequence[Array]:
    span = math.log1p(attrs["range_max"])
    return _sample(
        true_classes,
        state,
        attrs,
        lambda draws: (int(math.exp(draws.double() * span)) - 1) % attrs["range_max"],
        lambda classes: np.log((classes + 2) / (classes + 1)) / span,
    )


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


def _alias_table(weights: np.ndarray) -> list[tuple[float, int]]:
    """Walker's table: for each class, the chance of keeping it and what to take instead."""
    shares = (weights * len(weights) / weights.sum()).tolist()
    table = [(1.0, index) for index in range(len(shares))]
    poor = [index for index, share in enumerate(shares) if share < 1]
    rich = [index for index, share in enumerate(shares) if share >= 1]
    while poor and rich:
        taker, giver = poor.pop(), rich.pop()
        table[taker] = shares[taker], giver
        shares[giver] -= 1 - shares[taker]
        (poor if shares[giver] < 1 else rich).append(giver)
    return table


def _fixed(true_classes: np.ndarray, state: Array, **attrs: object) -> Sequence[Array]:
    if state[()] not in _TABLES:
        weights = _weights(attrs)
        _TABLES[state[()]] = weights / weights.sum(), _alias_table(weights)
    weights, table = _TABLES[state[()]]

    def draw(draws: Draws) -> int:
        coin, index = draws.single(), draws.below(len(table))
        return index if coin < table[index][0] else table[index][1]

    return _sample(true_classes, state, attrs, draw, weights.__getitem__)


def _all(true_classes: np.ndarray, state: Array, *, num_sampled: int) -> Sequence[Array]:
    ones = np.ones(true_classes.shape, np.float32), np.ones(num_sampled, np.float32)
    return np.arange(num_sampled, dtype=np.int64), *ones


_RANGE = "range_max: int, "
_WEIGHTS = (
    "vocab_file: string = '', distortion: float = 1.0, num_reserved_ids: int = 0, "
    "num_shards: int = 1, shard: int = 0, unigrams: list(float) = [], "
)
for _name, _attrs, _kernel in (
    ("Uniform", _RANGE, _uniform),
    ("LogUniform", _RANGE, _log_uniform),
    ("LearnedUnigram", _RANGE, _learned),
    ("FixedUnigram", _RANGE + _WEIGHTS, _fixed),
    ("All", "", _all),
):
    define_op(
        f"{_name}CandidateSampler",
        "true_classes: int64",
        "sampled_candidates: int64, true_expected_count: float32, sampled_expected_count: float32",
        f"{_SIZES}, {_attrs}{_SEEDS}",
        {},
        shape=_shapes,
        kernel=_kernel,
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

    def shape(true_classes: Tensor, candidates: Tensor, *, num_true: int) -> InferredShapes:
        true_classes.shape.merge_with([None, num_true])
        candidates.shape.with_rank(1)
        return [None], [None], [None]

    def kernel(true_classes: Array, candidates: Array) -> Sequence[Array]:
        places = {candidate: place for place, candidate in enumerate(candidates.tolist())}
        hits = np.isin(true_classes, candidates)
        ids = np.array([places[hit] for hit in true_classes[hits].tolist()], np.int64)
        weights = np.full(len(ids), np.finfo(np.float32).min, np.float32)
        return np.nonzero(hits)[0].astype(np.int32), ids, weights
