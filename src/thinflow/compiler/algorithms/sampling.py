"""Random numbers that are drawn by rejection or by search, word for word as TensorFlow draws them.

A stream is `uint64[3]`: the low and the high half of Philox's counter, and its key. Each result has
a stretch of the stream to itself, its lane, so results can be drawn in any order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.algorithms.operations import local_array, square_root
from thinflow.compiler.algorithms.scalars import (
    ceil,
    cos,
    exp,
    floor,
    log,
    log1p,
    log_gamma,
    of_vector,
    power,
    sin,
)
from thinflow.compiler.cpu.elements import philox_rounds
from thinflow.compiler.cpu.emitter import Emitter, Reg
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Floats, Ints
from thinflow.compiler.native.operations import Operation
from thinflow.compiler.native.views import Term, View, as_number
from thinflow.core import dtypes
from thinflow.core.dtypes import DType

BLOCKS_PER_OUTPUT = 256
BLOCKS_PER_INVERSION = 42
SMALLEST_FOR_LOG = 1e-7
_LANES = 8
_MASK_32 = (1 << 32) - 1
_EPSILON = 2.0**-52
# What a lane remembers: its next block, and whether a uniform and a normal number are left over.
_POSITION, _UNIFORM, _NORMAL = range(3)
Lane = tuple[Ints, Ints, Floats]


def _words(e: Emitter, stream: View, offsets: Reg) -> list[Reg]:
    stream.check_index(e.constant(2))
    first, second, key = (e.word(stream.pointer, at) for at in range(3))
    low = offsets + first
    high = e.compare("ult", low, first).cast("zext", "i64") + second
    keys = [half.cast("trunc", "i32") for half in (key, key >> 32)]
    return [word & _MASK_32 for word in philox_rounds(low, high, keys)]


@Operation
def block_at(e: Emitter, stream: View, offset: Term) -> tuple[Reg, ...]:
    """The four 32-bit words of one block of a stream."""
    return tuple(_words(e, stream, as_number(e, offset)))


def fraction(high: int, low: int) -> float:
    """The float64 in [0, 1) that two words give."""
    return ((high & 0xFFFFF) << 32 | low) * _EPSILON


@Operation
def _normal_blocks(e: Emitter, out: View, stream: View, first: Reg, stride: int) -> None:
    """The normal numbers of `_LANES` blocks, a row for each number of a block."""
    words = _words(e, stream, e.counting(_LANES) * stride + first)
    if out.dtype.itemsize == 4:
        element = "float"
        uniform = [(w & 0x7FFFFF).cast("trunc", "i32").cast("sitofp", element) for w in words]
        uniform = [x * 2.0**-23 for x in uniform]
    else:
        element = "double"
        joined = [(words[at] & 0xFFFFF) << 32 | words[at + 1] for at in (0, 2)]
        uniform = [x.cast("sitofp", element) * _EPSILON for x in joined]
    out.check_index(e.constant(len(uniform) * _LANES - 1))
    for at in range(0, len(uniform), 2):
        size = of_vector(e, "log", e.intrinsic("maxnum", uniform[at], SMALLEST_FOR_LOG))
        radius, angle = e.intrinsic("sqrt", size * -2.0), uniform[at + 1] * (2 * math.pi)
        for row, name in enumerate(("sin", "cos"), at):
            e.store(
                e.offset(out.pointer, element, row * _LANES), of_vector(e, name, angle) * radius
            )


def _truncated_normal(unit: int, stream: Ints, out: Floats, width: int, dtype: type) -> None:
    """Here a lane fills `width` results, which is as many as one block gives."""
    drawn, filled = local_array(4 * _LANES, dtype), local_array(_LANES, np.int64)
    for lane in range(_LANES):
        filled[lane] = 0
    stride = width * BLOCKS_PER_OUTPUT // 4
    position, missing = unit * _LANES * stride, _LANES * width
    while missing > 0:
        _normal_blocks(drawn, stream, position, stride)
        position += 1
        for lane in range(_LANES):
            count, own = filled[lane], out[(unit * _LANES + lane) * width :]
            for row in range(width):
                if count == width:
                    break
                own[count] = x = drawn[row * _LANES + lane]
                count += abs(x) < 2.0
            missing -= count - filled[lane]
            filled[lane] = count


def truncated_normal(stream: Value, count: Dim, dtype: DType) -> Value:
    """A vector of standard normal numbers that are smaller than 2."""
    width, wide = (2, np.float64) if dtype is dtypes.float64 else (4, np.float32)
    units = (count + _LANES * width - 1) // (_LANES * width)
    results = [prim.Buffer([units * _LANES * width], dtype)]
    (values,) = prim.kernel(
        _TRUNCATED_NORMAL, [stream], results, units=units, cycles=40 * count, options=(width, wide)
    )
    return prim.slice(values, [0], [count])


def _open_lane(stream: Ints, position: int) -> Lane:
    marks = local_array(3, np.int64)
    marks[_POSITION], marks[_UNIFORM], marks[_NORMAL] = position, 0, 0
    return stream, marks, local_array(3, np.float64)


def _draw(lane: Lane, kind: int) -> float:
    """A block gives two numbers, of which the second is used first."""
    stream, marks, spare = lane
    marks[kind] ^= 1
    if marks[kind] == 0:
        return spare[kind]
    a, b, c, d = block_at(stream, marks[_POSITION])
    marks[_POSITION] += 1
    first, second = fraction(a, b), fraction(c, d)
    if kind == _NORMAL:
        radius, angle = square_root(-2 * log(max(first, SMALLEST_FOR_LOG))), 2 * math.pi * second
        first, second = sin(angle) * radius, cos(angle) * radius
    spare[kind] = first
    return second


def _lane_number(unit: int, results: int, parameters: int) -> int:
    """The lanes of one parameter adjoin, while in the result its values are `parameters` apart."""
    return unit % parameters * (results // parameters) + unit // parameters


def _gamma_variate(lane: Lane, alpha: float) -> float:
    """By Marsaglia and Tsang's method."""
    if abs(alpha - 1) < _EPSILON:
        return -log(1 - _draw(lane, _UNIFORM))
    if not 0.0 <= alpha < math.inf:
        return alpha if alpha > 0.0 else math.nan
    d = alpha + (2 / 3 if alpha < 1.0 else -1 / 3)
    while True:
        x = _draw(lane, _NORMAL)
        root = 1 + x / 3 / square_root(d)
        v = root * root * root
        if v <= 0.0:
            continue
        u = _draw(lane, _UNIFORM)
        if u < 1 - 0.0331 * x * x * x * x or log(u) < 0.5 * x * x + d * (1 - v + log(v)):
            return d * v * power(_draw(lane, _UNIFORM), 1 / alpha) if alpha < 1.0 else d * v


def _gamma(unit: int, stream: Ints, alphas: Floats, out: Floats) -> None:
    lane = _open_lane(stream, _lane_number(unit, len(out), len(alphas)) * BLOCKS_PER_OUTPUT)
    out[unit] = _gamma_variate(lane, alphas[unit % len(alphas)])


def _poisson_variate(lane: Lane, rate: float) -> float:
    """By Knuth's method for small rates, and Hörmann's transformed rejection for the others."""
    if rate < 10.0:
        count, product, least = 0.0, _draw(lane, _UNIFORM), exp(-rate)
        while product > least:
            count, product = count + 1, product * _draw(lane, _UNIFORM)
        return count
    if not rate < math.inf:
        return rate
    b = 0.931 + 2.53 * square_root(rate)
    a = -0.059 + 0.02483 * b
    while True:
        u, v = _draw(lane, _UNIFORM) - 0.5, _draw(lane, _UNIFORM)
        edge = 0.5 - abs(u)
        k = floor((2 * a / edge + b) * u + rate + 0.43)
        if edge >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
            return k
        if k >= 0.0 and not (edge < 0.013 and v > edge):
            height = log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b))
            if height <= -rate + k * log(rate) - log_gamma(k + 1):
                return k


def _poisson(unit: int, stream: Ints, rates: Floats, out: Floats) -> None:
    lane = _open_lane(stream, _lane_number(unit, len(out), len(rates)) * BLOCKS_PER_OUTPUT)
    out[unit] = _poisson_variate(lane, rates[unit % len(rates)])


def _stirling_error(k: float) -> float:
    n = k + 1
    if k <= 9.0:
        return log_gamma(n) - (k + 0.5) * log(n) + n - 0.5 * log(2 * math.pi)
    return (1 / 12 - (1 / 360 - 1 / 1260 / (n * n)) / (n * n)) / n


def _binomial_variate(lane: Lane, n: float, p: float, many: bool) -> float:
    """By adding geometric waits where few successes are expected, else by Hörmann's method."""
    if not (0.0 < n < math.inf and p > 0.0):
        return 0.0 if n + p == n + p else math.nan
    if not many:
        successes, waited, failure = -1.0, 0.0, log1p(-p)
        while waited <= n:
            successes, waited = successes + 1, waited + ceil(log(_draw(lane, _UNIFORM)) / failure)
        return successes
    spread, odds, mode = square_root(n * p * (1 - p)), p / (1 - p), floor((n + 1) * p)
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * p
    while True:
        u, v = _draw(lane, _UNIFORM) - 0.5, _draw(lane, _UNIFORM)
        edge = 0.5 - abs(u)
        k = floor((2 * a / edge + b) * u + n * p + 0.5)
        if edge >= 0.07 and v <= 0.92 - 4.2 / b:
            return k
        if 0.0 <= k <= n:
            height = log(v * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b))
            density = (
                (mode + 0.5) * log((mode + 1) / (odds * (n - mode + 1)))
                + (n + 1) * log((n - mode + 1) / (n - k + 1))
                + (k + 0.5) * log(odds * (n - k + 1) / (k + 1))
                + (_stirling_error(mode) + _stirling_error(n - mode))
                - (_stirling_error(k) + _stirling_error(n - k))
            )
            if height <= density:
                return k


def _binomial(
    unit: int, stream: Ints, counts: Floats, chances: Floats, many: Ints, out: Floats
) -> None:
    own = unit % len(counts)
    stride = BLOCKS_PER_OUTPUT if many[own] else BLOCKS_PER_INVERSION
    lane = _open_lane(stream, _lane_number(unit, len(out), len(counts)) * stride)
    out[unit] = _binomial_variate(lane, counts[own], chances[own], many[own] != 0)


def _for_each(
    algorithm: prim.Algorithm, stream: Value, shape: Sequence[Dim], *parameters: Value
) -> Value:
    """Float64 results of `shape`, which has to end with the shape of the parameters."""
    own, count = parameters[0].shape, math.prod(shape)
    if len(own) > len(shape) or tuple(shape[len(shape) - len(own) :]) != own:
        raise ValueError(f"The shape {list(shape)} must end with that of the parameters, {own}")
    results = [prim.Buffer(shape, dtypes.float64)]
    return prim.kernel(algorithm, [stream, *parameters], results, units=count, cycles=300 * count)[
        0
    ]


def gamma(stream: Value, shape: Sequence[Dim], alphas: Value) -> Value:
    return _for_each(_GAMMA, stream, shape, alphas)


def poisson(stream: Value, shape: Sequence[Dim], rates: Value) -> Value:
    return _for_each(_POISSON, stream, shape, prim.convert(rates, dtypes.float64))


def binomial(stream: Value, shape: Sequence[Dim], counts: Value, chances: Value) -> Value:
    own = prim.broadcast_shapes(counts.shape, chances.shape)
    counts, chances = prim.broadcast(counts, own), prim.broadcast(chances, own)
    flipped = chances > 0.5
    lesser = prim.select(flipped, 1 - chances, chances)
    drawn = _for_each(_BINOMIAL, stream, shape, counts, lesser, counts * lesser >= 10)
    return prim.select(flipped & (counts > 0), prim.convert(counts, drawn.dtype) - drawn, drawn)


def _categorical(
    row: int, targets: Floats, chosen: Ints, room: Floats, classes: int, count: int
) -> None:
    totals, total = room[row * classes :][:classes], 0.0
    for at, weight in enumerate(totals):
        totals[at] = total = total + weight
    for draw in range(row * count, (row + 1) * count):
        low, left, target = 0, classes, targets[draw] * total
        while left > 0:
            half = left // 2
            below = totals[low + half] <= target
            low, left = low + (half + 1 & -below), half - ((left + 1) % 2 & below)
        chosen[draw] = low


def categorical(logits: Value, targets: Value, dtype: DType) -> Value:
    """The class of each row at each of its `targets`, which are fractions of its probability.

    Logits that are not finite are never drawn.
    """
    (rows, classes), count = logits.shape, targets.shape[1]
    logits = (
        prim.widen(logits) if logits.dtype.is_floating else prim.convert(logits, dtypes.float64)
    )
    finite = prim.abs(logits) < math.inf
    top = prim.reduce("max", prim.select(finite, logits, -math.inf), [1], True)
    wide, top = (prim.convert(x, dtypes.float64) for x in (logits, top))
    return prim.kernel(
        _CATEGORICAL,
        [targets],
        [prim.Buffer(targets.shape, dtype), prim.select(finite, prim.exp(wide - top), 0)],
        units=rows,
        cycles=5 * logits.size + 50 * targets.size,
        sizes=(classes, count),
    )[0]


def _shuffle(unit: int, words: Ints, order: Ints) -> None:
    for at in range(len(order)):
        order[at] = at
    for here, word in enumerate(words):
        there = here + word % (len(order) - here)
        order[here], order[there] = order[there], order[here]


def permutation(words: Value) -> Value:
    """The order in which a Fisher-Yates shuffle leaves one more item than there are words."""
    size = words.size + 1
    order = prim.Buffer([size], prim.position_dtype(size))
    return prim.kernel(_SHUFFLE, [words], [order], cycles=30 * size)[0]


_TRUNCATED_NORMAL, _GAMMA = prim.Algorithm(_truncated_normal), prim.Algorithm(_gamma)
_POISSON, _BINOMIAL = prim.Algorithm(_poisson), prim.Algorithm(_binomial)
_CATEGORICAL, _SHUFFLE = prim.Algorithm(_categorical), prim.Algorithm(_shuffle)
