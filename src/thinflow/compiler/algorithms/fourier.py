"""Fast Fourier transforms of many rows at once, with one row in each lane of a vector.

So no butterfly moves anything between lanes. Stockham's passes go back and forth between two
buffers and leave the result in order. A real row of even length is a complex one of half of it.
Columns are transformed where they lie, and a long row is folded into a matrix for that.
"""

from __future__ import annotations

import functools
import math
from typing import TypeAlias

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.algorithms.operations import (
    load_lanes,
    load_some,
    spread,
    store_lanes,
    store_some,
    turn,
)
from thinflow.compiler.cpu.emitter import Emitter, Reg
from thinflow.compiler.cpu.standalone import run_kernel
from thinflow.compiler.cpu.target import host
from thinflow.compiler.native import Floats, Ints
from thinflow.compiler.native.operations import Operation
from thinflow.core.dtypes import as_dtype

Complex: TypeAlias = tuple[float, float]
"""The real and the imaginary parts of one element of each row."""

_RADICES = (4, 2, 3, 5, 7, 11, 13)
# Both buffers of a longer row would not fit the second-level cache.
_LONGEST = 4096
# Each unit has buffers of its own, which it uses for all of its rows.
_MOST_UNITS = 32


def _get(x: Floats, at: int, lanes: int) -> Complex:
    return load_lanes(x, 2 * at * lanes, lanes), load_lanes(x, (2 * at + 1) * lanes, lanes)


def _put(x: Floats, at: int, lanes: int, z: Complex) -> None:
    store_lanes(x, 2 * at * lanes, z[0])
    store_lanes(x, (2 * at + 1) * lanes, z[1])


def _root(table: Floats, power: int, lanes: int) -> Complex:
    return spread(table, 2 * power, lanes), spread(table, 2 * power + 1, lanes)


def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _both_ways(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


def _pass_of_four(x: Floats, y: Floats, roots: Floats, n: int, stride: int, lanes: int) -> None:
    for p in range(n // (4 * stride)):
        first = p * stride
        w1, w2 = _root(roots, first, lanes), _root(roots, 2 * first, lanes)
        w3 = _root(roots, 3 * first, lanes)
        for at in range(first, first + stride):
            even, odd = _both_ways(_get(x, at, lanes), _get(x, at + n // 2, lanes))
            more, less = _both_ways(_get(x, at + n // 4, lanes), _get(x, at + n // 4 * 3, lanes))
            z0, z2 = _both_ways(even, more)
            z1, z3 = _both_ways(odd, (less[1], -less[0]))
            to = at + 3 * first
            _put(y, to, lanes, z0)
            _put(y, to + stride, lanes, _times(z1, w1))
            _put(y, to + 2 * stride, lanes, _times(z2, w2))
            _put(y, to + 3 * stride, lanes, _times(z3, w3))


def _pass_of(
    radix: int, x: Floats, y: Floats, roots: Floats, n: int, stride: int, lanes: int
) -> None:
    """Any radix, by the defining sum."""
    part = n // radix
    for p in range(part // stride):
        for k in range(radix):
            w = _root(roots, p * stride * k, lanes)
            for q in range(stride):
                total, power = _get(x, p * stride + q, lanes), 0
                for j in range(1, radix):
                    power += k * part
                    power -= n if power >= n else 0
                    term = _get(x, p * stride + q + j * part, lanes)
                    total = _both_ways(total, _times(term, _root(roots, power, lanes)))[0]
                _put(y, (p * radix + k) * stride + q, lanes, _times(total, w))


def _untangle(
    x: Floats, y: Floats, mixers: Floats, n: int, count: int, wrap: bool, lanes: int
) -> None:
    """Between a real row's spectrum and that of the complex row which its pairs of numbers are."""
    for k in range(count):
        own = _get(x, 0 if wrap and k == n else k, lanes)
        mirror = _get(x, 0 if wrap and k == 0 else n - k, lanes)
        even, odd = _both_ways(own, (mirror[0], -mirror[1]))
        scale = spread(mixers, len(mixers) - 1, lanes)
        odd = _times(odd, _root(mixers, k, lanes))
        _put(y, k, lanes, ((even[0] + odd[0]) * scale, (even[1] + odd[1]) * scale))


def _all_passes(
    x: Floats, y: Floats, roots: Floats, radices: Ints, lanes: int
) -> tuple[Floats, Floats]:
    """Gives the buffer that holds the transform of `x`, and the other one."""
    n, stride = len(roots) // 2, 1
    for radix in radices:
        if radix == 4:
            _pass_of_four(x, y, roots, n, stride, lanes)
        else:
            _pass_of(radix, x, y, roots, n, stride, lanes)
        x, y, stride = y, x, stride * radix
    return x, y


def _transform_rows(
    unit: int,
    given: Floats,
    roots: Floats,
    mixers: Floats,
    radices: Ints,
    results: Floats,
    room: Floats,
    rows: int,
    units: int,
    kind: str,
    lanes: int,
) -> None:
    """An inverse transform is the forward one, read backward."""
    n, width, length = len(roots) // 2, len(given) // rows, len(results) // rows
    size, groups = 2 * (n + 1) * lanes, (rows + lanes - 1) // lanes
    x, y = room[2 * unit * size :][:size], room[(2 * unit + 1) * size :][:size]
    for group in range(groups * unit // units, groups * (unit + 1) // units):
        first = group * lanes
        count = min(lanes, rows - first)
        turn(x, lanes, given[first * width :], width, count, width, lanes)
        if kind == "irfft":
            for lane in range(lanes):  # The first and the last bin of a real row are real.
                x[lanes + lane] = x[(2 * n + 1) * lanes + lane] = 0.0
            _untangle(x, y, mixers, n, n, False, lanes)
            x, y = y, x
        x, y = _all_passes(x, y, roots, radices, lanes)
        if kind == "rfft":
            _untangle(x, y, mixers, n, n + 1, True, lanes)
            x, y = y, x
        elif kind != "fft":
            scale = spread(mixers, len(mixers) - 2, lanes)
            for k in range(n):
                z = _get(x, n - k if k else 0, lanes)
                _put(y, k, lanes, (z[0] * scale, z[1] * scale))
            x, y = y, x
        turn(results[first * length :], length, x, lanes, length, count, lanes)


@Operation
def _parts(e: Emitter, pairs: Reg) -> tuple[Reg, ...]:
    """The real and the imaginary parts of complex numbers as they lie in memory."""
    return tuple(e.shuffle(pairs, pairs, range(side, pairs.lanes, 2)) for side in (0, 1))


@Operation
def _pairs(e: Emitter, z: tuple[Reg, Reg]) -> Reg:
    lanes = z[0].lanes
    return e.shuffle(*z, [at // 2 + at % 2 * lanes for at in range(2 * lanes)])


def _transform_columns(
    unit: int,
    given: Floats,
    roots: Floats,
    scale: Floats,
    radices: Ints,
    coarse: Floats,
    fine: Floats,
    results: Floats,
    room: Floats,
    width: int,
    units: int,
    inverse: bool,
    folded: bool,
    lanes: int,
) -> None:
    """Transforms the columns of complex matrices. An inverse is the conjugate of the conjugate's.

    If they are `folded` rows, it also applies the twiddles, and writes each column as a row.
    """
    n, across = len(roots) // 2, (width + lanes - 1) // lanes
    size, groups = 2 * n * lanes, len(given) // (2 * n * width) * across
    x, y = room[2 * unit * size :][:size], room[(2 * unit + 1) * size :][:size]
    for group in range(groups * unit // units, groups * (unit + 1) // units):
        matrix, column = group // across * 2 * n * width, group % across * lanes
        count = min(lanes, width - column)
        for k in range(n):
            z = _parts(load_some(given, matrix + 2 * (k * width + column), 2 * count, 2 * lanes))
            _put(x, k, lanes, (z[0], -z[1] if inverse else z[1]))
        x, y = _all_passes(x, y, roots, radices, lanes)
        for k in range(n):
            z = _get(x, k, lanes)
            if folded:
                z = _times(
                    _times(z, _get(fine, k, lanes)), _root(coarse, column // lanes * n + k, lanes)
                )
            if inverse:
                z = z[0] * spread(scale, 0, lanes), -z[1] * spread(scale, 0, lanes)
            if folded:
                _put(x, k, lanes, z)
            else:
                store_some(results, matrix + 2 * (k * width + column), 2 * count, _pairs(z))
        if folded:
            turn(results[matrix + 2 * column * n :], 2 * n, x, lanes, 2 * n, count, lanes)


_TRANSFORM_ROWS = prim.Algorithm(_transform_rows)
_TRANSFORM_COLUMNS = prim.Algorithm(_transform_columns)


def _factors(n: int) -> list[int] | None:
    found = []
    for radix in _RADICES:
        while n % radix == 0:
            found.append(radix)
            n //= radix
    return found if n == 1 else None


@functools.lru_cache(16)
def _tables(kind: str, n: int, real: np.dtype) -> list[np.ndarray]:
    """The roots of unity, the factors for `_untangle` followed by two scales, and the radices."""
    roots = np.exp(-2j * np.pi * np.arange(n) / n)
    mixers = -1j * np.exp(-1j * np.pi * np.arange(n + 1) / n)
    mixers = np.append(mixers if kind == "rfft" else mixers.conj(), 1 / n + 0.5j)
    return [*(x.view(np.float64).astype(real) for x in (roots, mixers)), np.array(_factors(n))]


def serves(kind: str, length: int, rows: int) -> bool:
    """Whether `transform` takes rows of this length, and is faster for them than NumPy."""
    n, odd = divmod(length, 2) if kind.endswith("rfft") else (length, 0)
    return not odd and 2 <= n <= _LONGEST and rows >= 8 and _factors(n) is not None


def transform(kind: str, x: np.ndarray, length: int) -> np.ndarray:
    """`np.fft`'s fft, ifft, rfft or irfft along the last axis, which has just the size it needs."""
    real, n = x.real.dtype, length // 2 if kind.endswith("rfft") else length
    rows, lanes = math.prod(x.shape[:-1]), host().lanes(real.itemsize)
    units = min(-(-rows // lanes), _MOST_UNITS)
    (result,) = run_kernel(
        _TRANSFORM_ROWS,
        [np.ascontiguousarray(x).view(real), *_tables(kind, n, real)],
        [prim.Buffer([*x.shape[:-1], 2 * (n + (kind == "rfft"))], as_dtype(real))],
        units=units,
        cycles=rows * n * 8,
        scratch=[prim.Buffer([units, 4 * (n + 1) * lanes], as_dtype(real))],
        sizes=(rows, units),
        options=(kind, lanes),
    )
    return result if kind == "irfft" else result.view(np.result_type(real, np.complex64))


def serves_columns(length: int, width: int) -> bool:
    """Whether `transform_columns` takes matrices of this shape, and fills its vectors."""
    return 2 <= length <= _LONGEST and width >= 8 and _factors(length) is not None


@functools.lru_cache(8)
def _twiddles(n: int, width: int, real: np.dtype, lanes: int) -> list[np.ndarray]:
    """A folded row's factors, as products: one for each group of columns, and one for each lane."""
    turns = np.arange(n) * (-2j * np.pi / (n * width))
    coarse = np.exp(np.outer(np.arange(0, width, lanes), turns))
    fine = np.exp(np.outer(turns, np.arange(lanes)))
    return [x.astype(real) for x in (coarse.view(np.float64), np.stack([fine.real, fine.imag], 1))]


def transform_columns(kind: str, x: np.ndarray, folded: bool = False) -> np.ndarray:
    """`np.fft`'s fft or ifft along the middle one of three axes."""
    (count, n, width), real = x.shape, x.real.dtype
    lanes = host().lanes(real.itemsize)
    units = min(count * -(-width // lanes), _MOST_UNITS)
    roots, _, radices = _tables("fft", n, real)
    twiddles = _twiddles(n, width, real, lanes) if folded else [roots, roots]
    (result,) = run_kernel(
        _TRANSFORM_COLUMNS,
        [np.ascontiguousarray(x).view(real), roots, np.array([1 / n], real), radices, *twiddles],
        [prim.Buffer([count, width, 2 * n] if folded else [count, n, 2 * width], as_dtype(real))],
        units=units,
        cycles=x.size * 8,
        scratch=[prim.Buffer([units, 4 * n * lanes], as_dtype(real))],
        sizes=(width, units),
        options=(kind == "ifft", folded, lanes),
    )
    return result.view(x.dtype)


@functools.lru_cache(64)
def folding(length: int) -> int | None:
    """The height of the squarest matrix that a row of this length can be folded into."""
    heights = range(math.isqrt(length), max(length // _LONGEST, 8) - 1, -1)
    fitting = (n for n in heights if not length % n and serves_columns(length // n, n))
    return next(fitting, None) if _factors(length) else None


def transform_long(kind: str, x: np.ndarray, height: int) -> np.ndarray:
    """fft or ifft along the last axis, as two transforms of columns. `folding` gives the height."""
    matrices = x.reshape(-1, height, x.shape[-1] // height)
    return transform_columns(kind, transform_columns(kind, matrices, True)).reshape(x.shape)
