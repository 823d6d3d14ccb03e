"""Runs one algorithm on NumPy arrays and on all threads, for an op that is a host step."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.cpu import buffers, jit
from thinflow.compiler.cpu.assembly import assemble
from thinflow.compiler.cpu.program import Program
from thinflow.compiler.cpu.routine import Instance
from thinflow.compiler.extents import symbol
from thinflow.compiler.ir import Builder
from thinflow.core.dtypes import DType, as_dtype

Dtypes = tuple[DType, ...]


def run_kernel(
    algorithm: prim.Algorithm,
    inputs: Sequence[np.ndarray],
    results: Sequence[prim.Buffer],
    *,
    units: int,
    cycles: int,
    scratch: Sequence[prim.Buffer] = (),
    sizes: Sequence[int] = (),
    options: Sequence[object] = (),
) -> list[np.ndarray]:
    """`prim.kernel` for arrays. It compiles once for each choice of dtypes and options."""
    inputs = [np.ascontiguousarray(x) for x in inputs]
    found = [buffers.allocate(tuple(map(int, x.shape)), x.dtype.numpy) for x in results]
    lengths = [*(x.size for x in (*inputs, *found)), *(math.prod(x.shape) for x in scratch)]
    kinds = (
        tuple(as_dtype(x.dtype) for x in inputs),
        tuple(x.dtype for x in results),
        tuple(x.dtype for x in scratch),
    )
    numbers = (*lengths, units, cycles, *sizes)
    _instance(algorithm, kinds, tuple(options), numbers).run([*inputs, *found])
    return found


@functools.lru_cache(64)
def _instance(
    algorithm: prim.Algorithm,
    kinds: tuple[Dtypes, Dtypes, Dtypes],
    options: tuple[object, ...],
    numbers: tuple[int, ...],
) -> Instance:
    program = _program(algorithm, kinds, options, len(numbers))
    return program.instantiate({f"s{place}": number for place, number in enumerate(numbers)})


@functools.cache
def _program(
    algorithm: prim.Algorithm,
    kinds: tuple[Dtypes, Dtypes, Dtypes],
    options: tuple[object, ...],
    count: int,
) -> Program:
    """Each of the call's `count` numbers is a symbol, and nothing here compares them."""
    symbols = iter([symbol(f"s{place}", 2) for place in range(count)])
    given, results, scratch = ([prim.Buffer([next(symbols)], d) for d in each] for each in kinds)
    units, cycles, *sizes = symbols
    with jit.lock, Builder({}).active() as builder:
        inputs = [builder.parameter(*x, builder.main) for x in given]
        found = prim.kernel(
            algorithm,
            inputs,
            results,
            units=units,
            cycles=cycles,
            scratch=scratch,
            sizes=sizes,
            options=options,
        )
        return assemble(builder, inputs, found)
