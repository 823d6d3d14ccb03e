"""Distributions that are drawn by rejection, word for word as TensorFlow draws them.

Each result has a stretch of the Philox stream to itself, a lane, so all results advance together:
every round draws again for just those that were rejected.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.ops.random import philox
from thinflow.ops.random.philox import Philox
from thinflow.ops.random.seeds import BLOCKS_PER_OUTPUT

Array = np.ndarray
Draw = Callable[[Array], Array]
_GROUPS_AT_ONCE = 1 << 14
_BLOCKS_PER_INVERSION = 42
_log_gamma = np.vectorize(lambda x: math.lgamma(x) if x > 0 else math.inf, otypes=[np.float64])


class _Lanes:
    def __init__(self, generator: Philox, starts: Array) -> None:
        self.generator = generator
        self.positions = starts.astype(np.uint64)

    def source(self, convert: Callable[..., Array], dtype: Any = np.float64) -> Draw:
        """Gives one number for each chosen lane. A block's numbers are used from its last."""
        width = philox.per_block(dtype)
        held = np.empty((len(self.positions), width), dtype)
        left = np.zeros(len(self.positions), np.intp)

        def draw(lanes: Array) -> Array:
            empty = lanes[left[lanes] == 0]
            held[empty] = convert(self.generator.blocks_at(self.positions[empty]), dtype)
            self.positions[empty] += 1
            left[empty] = width
            left[lanes] -= 1
            return held[lanes, left[lanes]]

        return draw


def _until_accepted(results: Array, lanes: Array, attempt: Callable[[Array], Any]) -> None:
    while len(lanes):
        values, accepted = attempt(lanes)
        results[lanes[accepted]] = values[accepted]
        lanes = lanes[~accepted]


def truncated_normal(generator: Philox, count: int, dtype: np.dtype) -> Array:
    """Standard normal values smaller than 2. Here a lane fills as many results as a block has."""
    width = philox.per_block(dtype)
    wide = np.float64 if width == 2 else np.float32
    results = np.empty((-(-count // width), width), wide)
    for first in range(0, len(results), _GROUPS_AT_ONCE):
        part = results[first : first + _GROUPS_AT_ONCE]
        starts = np.arange(first, first + len(part)) * (width * BLOCKS_PER_OUTPUT // 4)
        part[...] = philox.normal(generator.blocks_at(starts), wide)
        (lanes,) = np.nonzero(~(np.abs(part) < 2).all(axis=1))
        drawn = part[lanes]
        while len(lanes):
            more = generator.blocks_at(starts[lanes] + drawn.shape[1] // width)
            drawn = np.concatenate([drawn, philox.normal(more, wide)], axis=1)
            good = np.abs(drawn) < 2
            ranks = good.cumsum(axis=1)
            done = ranks[:, -1] >= width
            part[lanes[done]] = drawn[good & (ranks <= width) & done[:, None]].reshape(-1, width)
            lanes, drawn = lanes[~done], drawn[~done]
    return results.ravel()[:count].astype(dtype, copy=False)


def for_each_parameter(
    draw: Callable[..., Array], shape: Sequence[int], *parameters: Array
) -> Array:
    """Calls `draw` on parameters with one entry a result, where a parameter's results adjoin."""
    parameters = np.broadcast_arrays(*parameters)
    own = parameters[0].shape
    if len(own) > len(shape) or tuple(shape[len(shape) - len(own) :]) != own:
        raise ValueError(f"The shape {list(shape)} must end with that of the parameters, {own}")
    repeats = math.prod(shape[: len(shape) - len(own)])
    values = draw(*(np.repeat(parameter.ravel(), repeats) for parameter in parameters))
    return values.reshape(parameters[0].size, repeats).T.reshape(shape)


def gamma(generator: Philox, alphas: Array) -> Array:
    """By Marsaglia and Tsang's method."""
    alphas = alphas.astype(np.float64)
    streams = _Lanes(generator, np.arange(len(alphas)) * BLOCKS_PER_OUTPUT)
    uniform, normal = streams.source(philox.uniform), streams.source(philox.normal)
    results = np.full(len(alphas), np.nan)
    exponential = np.abs(alphas - 1) < np.finfo(np.float64).eps
    results[exponential] = -np.log(1 - uniform(np.flatnonzero(exponential)))
    ds = alphas + np.where(alphas < 1, 2 / 3, -1 / 3)

    def attempt(lanes: Array) -> tuple[Array, Array]:
        d, x = ds[lanes], normal(lanes)
        v = (1 + x / 3 / np.sqrt(d)) ** 3
        u = np.ones(len(lanes))
        u[v > 0] = uniform(lanes[v > 0])
        quick = u < 1 - 0.0331 * x**4
        return d * v, (v > 0) & (quick | (np.log(u) < 0.5 * x * x + d * (1 - v + np.log(v))))

    results[alphas == np.inf] = np.inf
    _until_accepted(results, np.flatnonzero(~exponential & (alphas >= 0) & (ds < np.inf)), attempt)
    (small,) = np.nonzero(~exponential & (alphas < 1))
    results[small] *= uniform(small) ** (1 / alphas[small])
    return results


def poisson(generator: Philox, rates: Array) -> Array:
    """By Knuth's method for small rates, and Hörmann's transformed rejection for the others."""
    dtype = np.float32 if rates.dtype == np.float16 else np.float64
    rates = rates.astype(dtype)
    streams = _Lanes(generator, np.arange(len(rates)) * BLOCKS_PER_OUTPUT)
    uniform = streams.source(philox.uniform, dtype)
    results, products, counts = rates.copy(), np.ones_like(rates), np.zeros_like(rates)

    def multiply(lanes: Array) -> tuple[Array, Array]:
        products[lanes] *= uniform(lanes)
        counts[lanes] += 1
        return counts[lanes] - 1, products[lanes] <= np.exp(-rates[lanes])

    def transform(lanes: Array) -> tuple[Array, Array]:
        rate, u, v = rates[lanes], uniform(lanes) - 0.5, uniform(lanes)
        b = 0.931 + 2.53 * np.sqrt(rate)
        a, edge = -0.059 + 0.02483 * b, 0.5 - np.abs(u)
        k = np.floor((2 * a / edge + b) * u + rate + 0.43)
        quick = (edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        hopeless = (k < 0) | ((edge < 0.013) & (v > edge))
        height = np.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b))
        density = -rate + k * np.log(rate) - _log_gamma(k + 1).astype(dtype)
        return k, quick | (~hopeless & (height <= density))

    _until_accepted(results, np.flatnonzero(rates < 10), multiply)
    _until_accepted(results, np.flatnonzero((rates >= 10) & (rates < np.inf)), transform)
    return results


def _stirling_error(k: Array) -> Array:
    n = k + 1
    exact = _log_gamma(np.minimum(n, 10)) - (k + 0.5) * np.log(n) + n - 0.5 * math.log(2 * math.pi)
    return np.where(k <= 9, exact, (1 / 12 - (1 / 360 - 1 / 1260 / (n * n)) / (n * n)) / n)


def binomial(generator: Philox, counts: Array, probabilities: Array) -> Array:
    """By adding geometric waits where few successes are expected, else by Hörmann's method."""
    flipped = probabilities > 0.5
    ps = np.where(flipped, 1 - probabilities, probabilities)
    many = counts * ps >= 10
    counts, ps = counts.astype(np.float64), ps.astype(np.float64)
    strides = np.where(many, BLOCKS_PER_OUTPUT, _BLOCKS_PER_INVERSION)
    uniform = _Lanes(generator, np.arange(len(ps)) * strides).source(philox.uniform)
    results = np.where(np.isnan(ps + counts), np.nan, 0)
    waited, successes = np.zeros_like(ps), np.zeros_like(ps)

    def wait(lanes: Array) -> tuple[Array, Array]:
        waited[lanes] += np.ceil(np.log(uniform(lanes)) / np.log1p(-ps[lanes]))
        successes[lanes] += 1
        return successes[lanes] - 1, waited[lanes] > counts[lanes]

    def transform(lanes: Array) -> tuple[Array, Array]:
        n, p, u, v = counts[lanes], ps[lanes], uniform(lanes) - 0.5, uniform(lanes)
        spread, odds, mode = np.sqrt(n * p * (1 - p)), p / (1 - p), np.floor((n + 1) * p)
        b, edge = 1.15 + 2.53 * spread, 0.5 - np.abs(u)
        a = -0.0873 + 0.0248 * b + 0.01 * p
        k = np.floor((2 * a / edge + b) * u + n * p + 0.5)
        quick = (edge >= 0.07) & (v <= 0.92 - 4.2 / b)
        height = np.log(v * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b))
        density = (
            (mode + 0.5) * np.log((mode + 1) / (odds * (n - mode + 1)))
            + (n + 1) * np.log((n - mode + 1) / (n - k + 1))
            + (k + 0.5) * np.log(odds * (n - k + 1) / (k + 1))
            + (_stirling_error(mode) + _stirling_error(n - mode))
            - (_stirling_error(k) + _stirling_error(n - k))
        )
        return k, quick | ((k >= 0) & (k <= n) & (height <= density))

    uncertain = (counts > 0) & (counts < np.inf) & (ps > 0)
    _until_accepted(results, np.flatnonzero(uncertain & ~many), wait)
    _until_accepted(results, np.flatnonzero(uncertain & many), transform)
    return np.where(flipped & (counts > 0), counts - results, results)


def categorical(generator: Philox, logits: Array, count: int) -> Array:
    """`count` classes for each row. Logits that are not finite are never drawn."""
    rows, classes = logits.shape
    if not classes and rows * count:
        raise ValueError("logits must have at least one class")
    logits = logits.astype(np.float64)
    logits[~np.isfinite(logits)] = -np.inf
    top = logits.max(axis=1, keepdims=True, initial=np.finfo(np.float64).min)
    totals = np.exp(logits - top).cumsum(axis=1)
    targets = philox.sample(generator, rows * count, philox.uniform, np.float64)
    targets = targets.reshape(rows, count) * totals[:, -1:].sum(axis=1, keepdims=True)
    if count <= 4:
        return (totals[:, None] <= targets[..., None]).sum(axis=2)
    found = [np.searchsorted(*pair, side="right") for pair in zip(totals, targets, strict=True)]
    return np.reshape(found, (rows, count))


class Draws:
    """Single numbers from a stream, for the ops that draw one thing after another."""

    def __init__(self, generator: Philox) -> None:
        self._words = generator.each_word()

    def single(self) -> np.float32:
        return np.float32((next(self._words) & 0x7FFFFF) * 2.0**-23)

    def double(self) -> float:
        return ((next(self._words) & 0xFFFFF) << 32 | next(self._words)) * 2.0**-52

    def below(self, limit: int, bits: int = 32) -> int:
        """An integer in [0, limit), each exactly as likely as the others."""
        surplus = (1 << bits) % limit if limit else 0
        while True:
            word = sum(next(self._words) << shift for shift in range(0, bits, 32))
            if word >= surplus:
                return word % limit if limit else 0
