"""Sobol's quasi-random sequence, with SciPy's direction numbers."""

from __future__ import annotations

import functools

import numpy as np

from thinflow.compiler.algorithms.operations import row_at, store_some
from thinflow.compiler.cpu.emitter import Emitter
from thinflow.compiler.native import Floats, Ints, View, native
from thinflow.compiler.native.operations import Operation, trailing_zeros
from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.registry import op
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape
from thinflow.ops.common.scientific import scipy
from thinflow.ops.common.sizes import scalar

_LANES = 8


@functools.lru_cache(16)
def _directions(dim: int, bits: int) -> Array:
    """A row for each bit, which is the last point before the next power of two."""
    sequence, rows = scipy("stats.qmc").Sobol(dim, scramble=False, bits=32), []
    for bit in range(bits):
        sequence.fast_forward((2 << bit) - 1 - sequence.num_generated)
        rows.append(sequence.random(1)[0])
    return np.pad((np.array(rows) * 2**32).astype(np.uint32), [(0, 0), (0, -dim % _LANES)])


@Operation
def _advance(e: Emitter, sample: View, point: View, change: View) -> None:
    """Changes the first words of a point, and writes them as fractions. They are padded."""
    point.check_index(e.constant(_LANES - 1))
    change.check_index(e.constant(_LANES - 1))
    words = e.load(point.pointer, "i32", _LANES) ^ e.load(change.pointer, "i32", _LANES)
    e.store(point.pointer, words)
    store_some.emit(e, sample, 0, sample.length, words.cast("uitofp", "double") * 2.0**-32)


@native
def _fill(samples: Floats, point: Ints, directions: Ints, dim: int, skip: int) -> None:
    """A point is the exclusive or of the directions for the bits of its number's Gray code."""
    width = len(point)
    for bit in range(len(directions) // width):
        for axis in range(dim * ((skip ^ skip >> 1) >> bit & 1)):
            point[axis] ^= directions[bit * width + axis]
    for row in range(len(samples) // dim):
        change = directions[trailing_zeros(skip + row + 1) * width :]
        for axis in range(0, dim, _LANES):
            _advance(row_at(samples, row, dim)[axis:], point[axis:], change[axis:])


@op(
    "SobolSample",
    "dim: int32, num_results: int32, skip: int32",
    "samples: dtype",
    "dtype: type = float32",
    dtype=frozenset({dtypes.float32, dtypes.float64}),
)
class SobolSample:
    differentiable = False

    def shape(dim: Tensor, num_results: Tensor, skip: Tensor) -> InferredShape:
        return [scalar(num_results, "num_results"), scalar(dim, "dim")]

    def kernel(dim: Array, num_results: Array, skip: Array, *, dtype: DType) -> Array:
        if dim < 1 or num_results < 1 or skip < 0:
            raise ValueError("dim and num_results must be positive, and skip must not be negative")
        # The sequence's first point, the origin, is always left out.
        directions = _directions(int(dim), (int(skip) + int(num_results)).bit_length())
        samples = np.empty((int(num_results), int(dim)), dtype.numpy)
        _fill(samples, np.zeros_like(directions[0]), directions, int(dim), int(skip))
        return samples
