"""The running logarithm of a sum of exponentials."""

from __future__ import annotations

import math

from thinflow.compiler import prim
from thinflow.compiler.native import Floats, Ints


def _sum_others(row: int, rises: Ints, ratios: Floats, n: int) -> None:
    """Replaces the ratios with the sum of all terms so far but the largest, relative to that."""
    total = 0.0
    for at in range(row * n, (row + 1) * n):
        total = (total + 1) * ratios[at] if rises[at] else total + ratios[at]
        ratios[at] = total


_SUM_OTHERS = prim.Algorithm(_sum_others)


@prim.in_float32
def log_sum_exp(x: prim.Value, axis: int) -> prim.Value:
    """Only a product and a sum wait for each other. The exponentials and logarithms are vectors."""
    order = list(range(x.ndim))
    order[axis], order[-1] = order[-1], order[axis]
    x = prim.transpose(x, order)
    largest = prim.scan("max", x, x.ndim - 1)
    before = prim.pad(largest, [*[(0, 0)] * (x.ndim - 1), (1, -1)], -math.inf)
    ratios = prim.select(prim.eq(x, before), 1, prim.exp(-prim.abs(x - before)))
    (others,) = prim.kernel(
        _SUM_OTHERS,
        [x > before],
        [ratios],
        units=math.prod(x.shape[:-1]),
        cycles=x.size * 4,
        sizes=x.shape[-1:],
    )
    return prim.transpose(largest + prim.log1p(others), order)
