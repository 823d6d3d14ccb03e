"""Sobol's quasi-random sequence, with SciPy's direction numbers."""

from __future__ import annotations

import functools

import numpy as np

from thinflow.compiler.native import Floats, Ints, native
from thinflow.compiler.native.operations import trailing_zeros
from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.registry import op
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape
from thinflow.ops.common.scientific import scipy
from thinflow.ops.common.sizes import scalar


@functools.lru_cache(16)
def _directions(dim: int, bits: int) -> Array:
    """A row for each bit, which is the last point before the next power of two."""
    sequence, rows = scipy("stats.qmc").Sobol(dim, scramble=False, bits=32), []
    for bit in range(bits):
        sequence.fast_forward((2 << bit) - 1 - sequence.num_generated)
        rows.append(sequence.random(1)[0])
    return (np.array(rows) * 2**32).astype(np.int64)


@native
def _fill(samples: Floats, point: Ints, directions: Ints, skip: int) -> None:
    """A point is the exclusive or of the directions for the bits of its number's Gray code."""
    dim = len(point)
    for bit in range(len(directions) // dim):
        for axis in range(dim * ((skip ^ skip >> 1) >> bit & 1)):
            point[axis] ^= directions[bit * dim + axis]
    for row in range(len(samples) // dim):
        change, sample = directions[trailing_zeros(skip + row + 1) * dim :], samples[row * dim :]
        for axis in range(dim):
            point[axis] = word = point[axis] ^ change[axis]
            sample[axis] = word * 2.0**-32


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
        _fill(samples, np.zeros(int(dim), np.int64), directions, int(skip))
        return samples
