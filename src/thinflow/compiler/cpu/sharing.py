"""Rewrites that cut long work into pieces which threads can share.

Those that reorder a sum go by shapes alone, so results are the same on any number of threads.
"""

from __future__ import annotations

import math

from thinflow.compiler import prim
from thinflow.compiler.cpu.threads import planned_threads
from thinflow.compiler.evaluate import identity_of
from thinflow.compiler.extents import hint, same
from thinflow.compiler.ir import Value, make
from thinflow.core import dtypes
from thinflow.core.dtypes import DType

# The length from which an axis is cut, and that of a chunk. A float32 sum of one chunk has few
# enough terms in each lane to need no wider total.
_ALONG_ROWS = 1 << 16, 4096
_DOWN_COLUMNS = 2048, 256
_SCAN_FROM_ELEMENTS, _SCAN_CHUNK_BITS = 1 << 20, 12
# A product with no more columns than this has few panels. Its rows have no say, so that each gets
# the same bits alone as among others.
_FEW_COLUMNS, _DEPTH_FROM, _DEPTH_CHUNK = 128, 8192, 2048
# Two threads can share a scatter by its columns, without the cost of sorting its rows.
_SCATTER_FROM_THREADS, _SCATTER_FROM_ELEMENTS = 3, 1 << 18


def reduce_in_chunks(node: Value, x: Value, combiner: str, axes: tuple[int, ...]) -> Value | None:
    """It reorders the sum."""
    axis = axes[0]
    along_rows = all(same(size, 1) for size in x.shape[axis + 1 :])
    shortest, chunk = _ALONG_ROWS if along_rows else _DOWN_COLUMNS
    if len(axes) > 1 or x.shape[axis] < shortest:
        return None
    shape = (*x.shape[:axis], (x.shape[axis] + chunk - 1) // chunk, *x.shape[axis + 1 :])
    partial = make("reduce_chunks", [x], shape, x.dtype, combiner=combiner, axis=axis, chunk=chunk)
    return make("reduce", [partial], node.shape, x.dtype, **node.fields)


def scan_in_chunks(node: Value, x: Value, combiner: str, axis: int) -> Value | None:
    """Each chunk starts from just the number that the last one ended with. It reorders the sum."""
    length, chunk = x.shape[axis], 1 << _SCAN_CHUNK_BITS
    if length <= 16 * chunk or math.prod(x.shape[axis:]) < _SCAN_FROM_ELEMENTS:
        return None
    local = make("scan_chunks", [x], x.shape, x.dtype, combiner=combiner, axis=axis, chunk=chunk)
    ends = prim.iota([(length - 1) // chunk], 0, dtypes.int64) * chunk + (chunk - 1)
    before = [(int(number == axis), 0) for number in range(x.ndim)]
    neutral = -0.0 if combiner == "add" and x.dtype.is_floating else identity_of(combiner, x.dtype)
    totals = prim.pad(prim.take(local, ends, axis), before, neutral)
    starts = make("scan", [totals], totals.shape, x.dtype, **node.fields)
    own = prim.take(starts, prim.iota([length], 0, dtypes.int64) >> _SCAN_CHUNK_BITS, axis)
    return make(combiner, [own, local], x.shape, x.dtype)


def multiply_in_chunks(
    node: Value, a: Value, b: Value, batch: int, summed: int, accumulator: DType
) -> Value | None:
    """It reorders the sum. The last chunk is never empty, so that no size needs other code."""
    if batch or summed != 1 or b.shape[0] < _DEPTH_FROM or math.prod(b.shape[1:]) > _FEW_COLUMNS:
        return None
    count = (b.shape[0] - 1) // _DEPTH_CHUNK
    whole, rest = count * _DEPTH_CHUNK, b.shape[0] - count * _DEPTH_CHUNK
    left = prim.reshape(prim.slice_axis(a, -1, 0, whole), (*a.shape[:-1], count, _DEPTH_CHUNK))
    right = prim.reshape(prim.slice_axis(b, 0, 0, whole), (count, _DEPTH_CHUNK, *b.shape[1:]))
    chunks = prim.reduce("sum", prim.dot(left, right, ([-1], [1]), ([-2], [0])), [0])
    last = prim.slice_axis(a, -1, whole, rest), prim.slice_axis(b, 0, whole, rest)
    return chunks + prim.dot(*last, ([-1], [0]))


def scatter_by_destination(
    node: Value, x: Value, rows: Value, updates: Value, combiner: str
) -> Value | None:
    """Each row gets its updates in the same order as before, so no bit changes."""
    if planned_threads() < _SCATTER_FROM_THREADS or hint(updates.size) < _SCATTER_FROM_ELEMENTS:
        return None
    if combiner != "add" or not x.dtype.is_floating or hint(math.prod(x.shape[1:])) < 8:
        return None
    from thinflow.compiler.algorithms.scattering import add_by_destination

    return add_by_destination(x, rows, updates)
