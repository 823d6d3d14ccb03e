"""Normal values between limits, by Robert's method, word for word as TensorFlow draws them.

Each parameter goes on in the stream where the one before it stopped, so one loop does them all.
"""

from __future__ import annotations

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Floats, Ints, native
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.types import Array
from thinflow.ops.random import philox, random_bits
from thinflow.ops.random.philox import Philox

_NORMAL, _UNIFORM, _EXPONENTIAL = range(3)
_MOST_BLOCKS_AT_ONCE = 1 << 16
_COMPILE_FROM = 1 << 6


def bounded_normal(generator: Philox, count: int, *parameters: Array) -> Array:
    """`count` values for each mean, deviation, lower and upper limit."""
    dtype: np.dtype = np.promote_types(parameters[0].dtype, np.float32)
    mean, deviation, low, high = (each.astype(dtype) for each in parameters)
    if not ((deviation > 0) & (low < high) & np.isfinite(mean) & np.isfinite(deviation)).all():
        raise ValueError(
            "Each mean must be finite, each stddev finite and positive, and each minval below "
            "its maxval"
        )
    mirrored = (low == -np.inf) | (high < mean)
    deviation = np.where(mirrored, -deviation, deviation)
    low, high = (
        (np.where(mirrored, other, own) - mean) / deviation
        for own, other in ((low, high), (high, low))
    )
    root = np.sqrt(low * low + 4)
    is_wide = ((low < -1.3) & (high >= 0)) | ((high > 1.3) & (low <= 0))
    if not (is_wide | np.isfinite(root)).all():
        raise ValueError("A limit is too many deviations away from its mean")
    is_narrow = high - low < 2 * np.exp(0.5 + low * (low - root) / 4) / (low + root)
    methods = np.where(is_wide, _NORMAL, np.where(is_narrow, _UNIFORM, _EXPONENTIAL))
    drawn, done = np.empty((len(mean), count), dtype), np.zeros(1, np.int64)
    while done[0] < drawn.size:
        blocks = min(drawn.size - int(done[0]) + 8, _MOST_BLOCKS_AT_ONCE)
        tables = *_tables(generator, blocks, dtype), philox.per_block(dtype)
        used = _accept(*tables, methods, low, high, (low + root) / 2, drawn, done)
        generator = generator.skip(used)
    return (drawn * deviation[:, None] + mean[:, None]).astype(parameters[0].dtype, copy=False)


def _tables(generator: Philox, blocks: int, dtype: np.dtype) -> list[Array]:
    """The uniform numbers of the next blocks, their logarithms, and their normal numbers."""
    if blocks >= _COMPILE_FROM:
        count, kind = np.array(blocks * philox.per_block(dtype)), as_dtype(dtype)
        if found := random_bits.draw_compiled(_lower_tables, generator, [count], [kind] * 3, kind):
            return found
    words = generator.blocks(blocks)
    uniforms = philox.uniform(words, dtype)
    return [uniforms, np.log(uniforms), philox.normal(words, dtype)]


def _lower_tables(stream: random_bits.Stream, count: Value, dtype: DType) -> list[Value]:
    uniforms = random_bits.uniform(stream, sizes := [prim.ints(count)], dtype)
    return [uniforms, prim.log(uniforms), random_bits.normal(stream, sizes, dtype)]


@native
def _accept(
    uniforms: Floats,
    logs: Floats,
    normals: Floats,
    width: int,
    methods: Ints,
    lows: Floats,
    highs: Floats,
    rates: Floats,
    drawn: Floats,
    done: Ints,
) -> int:
    """Goes on from `done[0]` results, with blocks of `width` numbers. Gives the blocks used."""
    count, at = len(drawn) // len(methods), 0
    while done[0] < len(drawn) and at + 2 * width <= len(uniforms):
        row = done[0] // count
        method, low, high, rate = methods[row], lows[row], highs[row], rates[row]
        for lane in range(width // 2 if method == _EXPONENTIAL else width):
            if method == _NORMAL:
                z = normals[at + lane]
                passes = low <= z <= high
            elif method == _UNIFORM:
                z = uniforms[at + lane] * (high - low) + low
                passes = logs[at + width + lane] <= (max(low, 0.0) * low - z * z) / 2
            else:
                z = low - logs[at + 2 * lane] / rate
                passes = logs[at + 2 * lane + 1] <= -(z - rate) * (z - rate) / 2 and z < high
            if passes and done[0] < (row + 1) * count:
                drawn[done[0]] = z
                done[0] += 1
        at += 2 * width if method == _UNIFORM else width
    return at // width
