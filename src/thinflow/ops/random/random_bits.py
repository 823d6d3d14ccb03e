"""What `philox` does in NumPy, in primitives, so that random numbers fuse with their uses."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.types import Array
from thinflow.ops.common import compiled
from thinflow.ops.common.lowering import LoweredVariable
from thinflow.ops.random import philox


class Stream(NamedTuple):
    """A key of one uint64, and a counter of two with the lower first."""

    key: Value
    counter: Value

    @property
    def state(self) -> Value:
        """The counter and then the key, which is how kernels take a stream."""
        return prim.concat([self.counter, self.key], 0)

    def words(self, blocks: Dim) -> Any:
        """`uint32[blocks, 4]`."""
        return prim.philox(_halves(self.key), _halves(self.counter), blocks)


def _halves(wide: Value) -> Value:
    shifted = prim.expand_dims(wide, 1) >> prim.constant([0, 32], dtypes.uint64)
    return prim.reshape(prim.convert(shifted, dtypes.uint32), [2 * wide.size])


def _columns(values: Value) -> list[Any]:
    """The even and the odd elements."""
    pairs = prim.reshape(values, [values.size // 2, 2])
    return [prim.reshape(prim.slice_axis(pairs, 1, side, 1), [pairs.shape[0]]) for side in (0, 1)]


def _joined(low: Value, high: Value) -> Value:
    return prim.convert(low, dtypes.uint64) | prim.convert(high, dtypes.uint64) << 32


def scrambled(seed: Value) -> Stream:
    """The stream of a stateless op's two seeds."""
    key = prim.constant([philox.SCRAMBLING_KEY], dtypes.uint64)
    mixed = _joined(*_columns(Stream(key, prim.convert(seed, dtypes.uint64)).words(1)))
    return Stream(prim.slice(mixed, [0], [1]), mixed * prim.constant([0, 1], dtypes.uint64))


def reserve(state: LoweredVariable, blocks: Value | Dim) -> Stream:
    """Takes the next blocks of the stream in a variable, which holds the counter and the key."""
    stored = state.read()
    if stored.dtype.size != 8 or stored.ndim != 1 or stored.shape[0] < 3:
        raise ValueError(f"The state must be 3 int64, not {stored.dtype.name}{list(stored.shape)}")
    words = prim.bitcast(stored, dtypes.uint64)
    low, high, key = (prim.slice(words, [place], [1]) for place in range(3))
    advanced = low + blocks
    carried = high + prim.convert(advanced < low, dtypes.uint64)
    rest = prim.slice(words, [2], [words.size - 2])
    state.write(prim.bitcast(prim.concat([advanced, carried, rest], 0), stored.dtype))
    return Stream(key, prim.slice(words, [0], [2]))


def _enough(stream: Stream, count: Dim, dtype: DType) -> Value:
    width = philox.per_block(dtype.numpy)
    return stream.words((count + width - 1) // width)


def _first(values: Value, count: Dim) -> Value:
    return prim.slice(prim.reshape(values, [values.size]), [0], [count])


def _fractions(words: Value, dtype: DType) -> Value:
    bits = philox.mantissa_bits(dtype.numpy)
    if dtype is dtypes.float64:
        high, low = _columns(words)
        return prim.bitcast(_joined(low, high & 0xFFFFF) | 0x3FF << 52, dtype) - 1
    one_and_fraction = (words & (1 << bits) - 1) << 23 - bits | 0x7F << 23
    return prim.convert(prim.bitcast(one_and_fraction, dtypes.float32) - 1, dtype)


def uniform(stream: Stream, sizes: Sequence[Dim], dtype: DType) -> Value:
    count = math.prod(sizes)
    return _first(_fractions(_enough(stream, count, dtype), dtype), count)


def normal(stream: Stream, sizes: Sequence[Dim], dtype: DType) -> Value:
    count = math.prod(sizes)
    wide = dtype if dtype is dtypes.float64 else dtypes.float32
    first, second = _columns(_fractions(_enough(stream, count, dtype), wide))
    radius = prim.sqrt(-2 * prim.log(prim.max(first, philox.SMALLEST_FOR_LOG)))
    angle = second * (2 * math.pi)
    pairs = prim.stack([prim.sin(angle) * radius, prim.cos(angle) * radius], 1)
    return prim.convert(_first(pairs, count), dtype)


def integers(stream: Stream, sizes: Sequence[Dim], dtype: DType) -> Value:
    count = math.prod(sizes)
    words = _enough(stream, count, dtype)
    return prim.bitcast(
        _first(_joined(*_columns(words)) if dtype.size == 8 else words, count), dtype
    )


def between(stream: Stream, sizes: Sequence[Dim], dtype: DType, low: Value, high: Value) -> Value:
    count = math.prod(sizes)
    if low.ndim or high.ndim:
        raise ValueError(f"minval and maxval must be scalars, not {low.shape} and {high.shape}")
    if count:
        prim.check(low < high, "Need minval < maxval, but minval is {}", low)
    unsigned = dtypes.uint64 if dtype.size == 8 else dtypes.uint32
    offsets = prim.rem(integers(stream, sizes, unsigned), prim.bitcast(high - low, unsigned))
    return prim.bitcast(offsets, dtype) + low


def _with_stream(state: Value, *rest: Any) -> Sequence[Value]:
    *arguments, lowering = rest
    return lowering(Stream(prim.slice(state, [2], [1]), prim.slice(state, [0], [2])), *arguments)


def draw_compiled(
    lowering: compiled.Lowering,
    stream: philox.Philox,
    inputs: Sequence[Array],
    results: Sequence[DType],
    *options: Hashable,
) -> list[Array] | None:
    """`compiled.run` for a lowering that takes a stream first."""
    return compiled.run(_with_stream, [stream.state(), *inputs], results, *options, lowering)


def _kernels() -> Any:
    """Programs that draw only uniform and normal numbers start without the emitter."""
    from thinflow.compiler.algorithms import sampling

    return sampling


def truncated_normal(stream: Stream, sizes: Sequence[Dim], dtype: DType) -> Value:
    return _kernels().truncated_normal(stream.state, math.prod(sizes), dtype)


def gamma(stream: Stream, sizes: Sequence[Dim], dtype: DType, alphas: Value) -> Value:
    return prim.convert(_kernels().gamma(stream.state, sizes, alphas), dtype)


def poisson(stream: Stream, sizes: Sequence[Dim], dtype: DType, rates: Value) -> Value:
    if rates.dtype is dtypes.float16:
        raise prim.NotLowerable("for float16 rates TensorFlow draws other numbers")
    return prim.convert(_kernels().poisson(stream.state, sizes, rates), dtype)


def binomial(
    stream: Stream, sizes: Sequence[Dim], dtype: DType, counts: Value, chances: Value
) -> Value:
    if not chances.dtype.is_floating:
        raise prim.NotLowerable("the probabilities are integers")
    return prim.convert(_kernels().binomial(stream.state, sizes, counts, chances), dtype)


def categorical(stream: Stream, logits: Value, count: Value, dtype: DType) -> list[Value]:
    (rows, classes), draws = logits.shape, prim.ints(count)
    if draws < 0 or (classes == 0 and rows * draws > 0):
        raise ValueError(f"Cannot draw {draws} samples from {classes} classes")
    targets = prim.reshape(uniform(stream, [rows, draws], dtypes.float64), [rows, draws])
    return [_kernels().categorical(logits, targets, dtype)]


def permutation(stream: Stream, size: Dim) -> Value:
    return _kernels().permutation(integers(stream, [size - 1], dtypes.uint32))
