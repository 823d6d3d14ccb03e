"""Primitives that combine elements along axes: reduce, scan, sort and dot."""

from __future__ import annotations

from collections.abc import Sequence

from thinflow.compiler.evaluate import identity_of
from thinflow.compiler.extents import same
from thinflow.compiler.ir import Value, make
from thinflow.compiler.prim.constants import full, position_dtype
from thinflow.compiler.prim.elementwise import accumulator_of, convert, widen
from thinflow.compiler.prim.layout import axis_of, broadcast, broadcast_shapes, reshape, transpose

Axes = Sequence[int]
_KINDS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "all": "and", "any": "or"}


def reduce(kind: str, x: Value, axes: Axes, keepdims: bool = False) -> Value:
    """`kind` is sum, prod, max, min, all or any. Long float sums stay accurate."""
    chosen = {axis_of(axis, x.ndim) for axis in axes}
    kept = [1 if axis in chosen else size for axis, size in enumerate(x.shape)]
    shape = kept if keepdims else [s for axis, s in enumerate(x.shape) if axis not in chosen]
    real = tuple(sorted(axis for axis in chosen if not same(x.shape[axis], 1)))
    if not real:
        return reshape(x, shape)
    if x.size == 0:
        return full(shape, identity_of(_KINDS[kind], x.dtype), x.dtype)
    wide = widen(x)
    rest = [size for axis, size in enumerate(x.shape) if axis not in real]
    result = make("reduce", [wide], rest, wide.dtype, combiner=_KINDS[kind], axes=real)
    return reshape(convert(result, x.dtype), shape)


def scan(kind: str, x: Value, axis: int) -> Value:
    """The running sum, prod, max or min along an axis, each element included."""
    axis, wide = axis_of(axis, x.ndim), widen(x)
    if same(x.shape[axis], 1) or x.size == 0:
        return x
    return convert(
        make("scan", [wide], x.shape, wide.dtype, combiner=_KINDS[kind], axis=axis), x.dtype
    )


def argsort(x: Value) -> Value:
    """The positions that sort the last axis upward. Stable, with NaN last."""
    return make("argsort", [widen(x)], x.shape, position_dtype(x.shape[-1]))


def dot(
    a: Value, b: Value, contract: tuple[Axes, Axes], batch: tuple[Axes, Axes] = ((), ())
) -> Value:
    """Sums products over the paired `contract` axes, for each index of the paired `batch` axes.

    The result has the batch axes, then the other axes of a, then those of b. Transposes and
    reshapes around it cost nothing, so never avoid them.
    """
    if a.dtype is not b.dtype:
        raise TypeError(f"Operands differ in dtype: {a.dtype.name} and {b.dtype.name}")
    (a_batch, a_sum), (b_batch, b_sum) = (
        [[axis_of(axis, x.ndim) for axis in axes[side]] for axes in (batch, contract)]
        for side, x in enumerate((a, b))
    )
    if [a.shape[axis] for axis in a_batch + a_sum] != [b.shape[axis] for axis in b_batch + b_sum]:
        raise ValueError(f"Matrix size-incompatible: {list(a.shape)} and {list(b.shape)}")
    a_free = [axis for axis in range(a.ndim) if axis not in a_batch + a_sum]
    b_free = [axis for axis in range(b.ndim) if axis not in b_batch + b_sum]
    columns = [b.shape[axis] for axis in b_free]
    shape = [a.shape[axis] for axis in a_batch + a_free] + columns
    if a.size == 0 or b.size == 0:
        return full(shape, 0, a.dtype)
    left = transpose(a, a_batch + a_free + a_sum)
    right = transpose(b, b_batch + b_sum + b_free)
    right = reshape(right, [a.shape[axis] for axis in a_batch + a_sum] + columns)
    fields = {"batch": len(a_batch), "summed": len(a_sum), "accumulator": accumulator_of(a.dtype)}
    return make("dot", [left, right], shape, a.dtype, **fields)


def matmul(a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """The product of the last two axes. The others broadcast."""
    if a.ndim < 2 or b.ndim < 2:
        raise ValueError(f"A matrix product needs rank 2, got {list(a.shape)} and {list(b.shape)}")
    contract = [-2 if transpose_a else -1], [-1 if transpose_b else -2]
    outer = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a = broadcast(a, outer + a.shape[-2:])
    if all(same(size, 1) for size in b.shape[:-2]):
        return dot(a, reshape(b, b.shape[-2:]), contract)
    axes = range(len(outer))
    return dot(a, broadcast(b, outer + b.shape[-2:]), contract, (axes, axes))
