"""The places where a random op finds its Philox stream: a state, a seed, a key or a variable."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.core.errors import UnimplementedError
from thinflow.core.types import Array
from thinflow.ops.common.lowering import LoweredVariable
from thinflow.ops.random import random_bits, seeds
from thinflow.ops.random.philox import Philox

PHILOX = (1, 3)
SEEDS = "seed: int = 0, seed2: int = 0"
SEED_TYPE = "Tseed: type = int64"
KEYED = "key: uint64, counter: uint64, alg: int32"
_UNSUPPORTED = "Unsupported algorithm id: {}. A CPU has only Philox"


def _check_algorithm(alg: Array) -> None:
    if alg not in PHILOX:
        raise UnimplementedError.of(_UNSUPPORTED.format(alg))


def _check_lowered_algorithm(alg: Value) -> None:
    known = prim.eq(alg, PHILOX[0]) | prim.eq(alg, PHILOX[1])
    prim.check(known, _UNSUPPORTED, alg, UnimplementedError)


def from_key(blocks: int, key: Array, counter: Array, alg: Array) -> Philox:
    _check_algorithm(alg)
    if len(counter) < 2:
        raise ValueError(f"counter must have at least 2 elements, but has {len(counter)}")
    return Philox(int(key[0]), int(counter[1]) << 64 | int(counter[0]))


def lower_key(blocks: Value | Dim, key: Value, counter: Value, alg: Value) -> random_bits.Stream:
    _check_lowered_algorithm(alg)
    return random_bits.Stream(key, prim.slice(counter, [0], [2]))


def from_variable(blocks: int, resource: Array, algorithm: Array) -> Philox:
    _check_algorithm(algorithm)
    return seeds.reserve(resource, blocks)


def lower_variable(
    blocks: Value | Dim, resource: LoweredVariable, algorithm: Value
) -> random_bits.Stream:
    _check_lowered_algorithm(algorithm)
    return random_bits.reserve(resource, blocks)


@dataclass(frozen=True)
class Source:
    """Where a stream comes from. Both functions take the blocks to use up, then its inputs."""

    shapes: dict[str, Any]
    find: Callable[..., Philox]
    lower: Callable[..., random_bits.Stream]
    flags: dict[str, Any]


OWN = Source(
    {"state": None},
    lambda blocks, state: seeds.reserve(state, blocks),
    lambda blocks, state: random_bits.reserve(state, blocks),
    {"state": seeds.new_state},
)
SEED = Source(
    {"seed": [2]},
    lambda blocks, seed: Philox.from_stateless_seed(seed),
    lambda blocks, seed: random_bits.scrambled(seed),
    {},
)
KEY = Source({"key": [1], "counter": [None], "alg": []}, from_key, lower_key, {})
VARIABLE = Source(
    {"resource": None, "algorithm": []}, from_variable, lower_variable, {"effects": True}
)
