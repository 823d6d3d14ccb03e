"""Random ops that choose: shuffles, and samples of classes."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.core.dtypes import INDICES, REALS, DType
from thinflow.core.registry import op
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape
from thinflow.ops.common.lowering import LoweredVariable
from thinflow.ops.common.sizes import require_sizes, scalar, vector
from thinflow.ops.random import philox, random_bits, sampling, seeds
from thinflow.ops.random.philox import Philox
from thinflow.ops.random.random_bits import Stream
from thinflow.ops.random.seeds import BLOCKS_PER_OUTPUT
from thinflow.ops.random.sources import (
    KEYED,
    SEED_TYPE,
    SEEDS,
    from_key,
    lower_key,
)

# From these sizes an eager call is compiled.
_MANY_ROWS, _MANY_LOGITS = 1 << 12, 1 << 15


def _shuffled(value: Array, find: Callable[[int], Philox]) -> Array:
    if value.size <= 1 or len(value) <= 1:
        return value
    stream, size, found = find((len(value) + 2) // 4), len(value), None
    if size >= _MANY_ROWS:
        found = random_bits.draw_compiled(
            _lower_order, stream, [np.array(size)], [prim.position_dtype(size)]
        )
    return value.take(found[0] if found else philox.permutation(stream, size), 0)


def _lower_order(stream: Stream, size: Value) -> list[Value]:
    return [random_bits.permutation(stream, prim.ints(size))]


def _lower_shuffled(value: Value, find: Callable[[Dim], Stream]) -> Value:
    if value.size <= 1 or value.shape[0] <= 1:
        return value
    size = value.shape[0]
    return prim.take(value, random_bits.permutation(find((size + 2) // 4), size))


@op("RandomShuffle", "value: T", "output: T", SEEDS)
class RandomShuffle:
    state = seeds.new_state

    def shape(value: Tensor) -> InferredShape:
        return value.shape

    def kernel(value: Array, state: Array) -> Array:
        return _shuffled(value, lambda blocks: seeds.reserve(state, blocks))

    def lower(value: Value, state: LoweredVariable) -> Value:
        return _lower_shuffled(value, lambda blocks: random_bits.reserve(state, blocks))


@op("StatelessShuffle", f"value: T, {KEYED}", "output: T")
class StatelessShuffle:
    compile_from = math.inf

    def shape(value: Tensor, key: Tensor, counter: Tensor, alg: Tensor) -> InferredShape:
        vector(key, "key", 1)
        return value.shape

    def kernel(value: Array, *stream: Array) -> Array:
        return _shuffled(value, lambda blocks: from_key(blocks, *stream))

    def lower(value: Value, *stream: Value) -> Value:
        return _lower_shuffled(value, lambda blocks: lower_key(blocks, *stream))


def _classes_shape(logits: Tensor, num_samples: Tensor, *seed: Tensor) -> InferredShape:
    count = scalar(num_samples, "num_samples")
    require_sizes([count], "num_samples")
    for tensor in seed:
        vector(tensor, "seed", 2)
    return [logits.shape.with_rank(2)[0], count]


def _classes(stream: Philox, logits: Array, count: Array, dtype: DType) -> Array:
    if logits.size + len(logits) * int(count) >= _MANY_LOGITS:
        found = random_bits.draw_compiled(
            random_bits.categorical, stream, [logits, count], [dtype], dtype
        )
        if found:
            return found[0]
    return sampling.categorical(stream, logits, int(count)).astype(dtype.numpy)


def _blocks_for(rows: Dim, count: Dim) -> Dim:
    return rows * ((count + 3) // 4) * 8 * BLOCKS_PER_OUTPUT


@op(
    "Multinomial",
    "logits: T, num_samples: int32",
    "output: output_dtype",
    f"{SEEDS}, output_dtype: type = int64",
    T=REALS,
    output_dtype=INDICES,
)
class Multinomial:
    differentiable = False
    state = seeds.new_state
    shape = _classes_shape

    def kernel(logits: Array, num_samples: Array, state: Array, *, output_dtype: DType) -> Array:
        stream = seeds.reserve(state, int(_blocks_for(len(logits), int(num_samples))))
        return _classes(stream, logits, num_samples, output_dtype)

    def lower(
        logits: Value, num_samples: Value, state: LoweredVariable, *, output_dtype: DType
    ) -> Value:
        stream = random_bits.reserve(state, _blocks_for(logits.shape[0], prim.ints(num_samples)))
        return random_bits.categorical(stream, logits, num_samples, output_dtype)[0]


@op(
    "StatelessMultinomial",
    "logits: T, num_samples: int32, seed: Tseed",
    "output: output_dtype",
    f"{SEED_TYPE}, output_dtype: type = int64",
    T=REALS,
    Tseed=INDICES,
    output_dtype=INDICES,
)
class StatelessMultinomial:
    compile_from = math.inf
    differentiable = False
    shape = _classes_shape

    def kernel(logits: Array, num_samples: Array, seed: Array, *, output_dtype: DType) -> Array:
        return _classes(Philox.from_stateless_seed(seed), logits, num_samples, output_dtype)

    def lower(logits: Value, num_samples: Value, seed: Value, *, output_dtype: DType) -> Value:
        stream = random_bits.scrambled(seed)
        return random_bits.categorical(stream, logits, num_samples, output_dtype)[0]
