"""A 3 x 3 convolution by Winograd's F(2 x 2, 3 x 3): 16 multiplications in place of 36.

Its transforms only add, subtract and halve, so it is as accurate as the direct sum. Larger tiles
would save more, and lose a digit. They would spread a NaN beyond its windows and subtract one
infinity from another, so the few tiles that meet such a number are summed again directly.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim, same
from thinflow.compiler.ir import Value
from thinflow.compiler.prim.windows import Ints, Padding

# Along one axis, the four products' operands in terms of four inputs and three taps.
_INPUTS = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_FILTERS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
# Output i sums the three products from i on, with these signs.
_OUTPUTS = np.array([[1, 1, 1], [1, -1, -1]])

# The transformed filter is larger, and fewer tiles would not pay for reading it.
_FROM_TILES = 36
# The transformed data is four times as large, and with fewer channels moving it costs the gain.
_FROM_CHANNELS = 128


def _pays(batch: Dim, space: Sequence[Dim], channels: Sequence[Dim]) -> bool:
    if any(size < _FROM_CHANNELS for size in channels) or any(size < 6 for size in space):
        return False
    return batch * math.prod((size + 1) // 2 for size in space) >= _FROM_TILES


def _transformed_inputs(x: Value) -> Value:
    """`[batch, down, 4, 4, across, channels]`, one axis at a time."""
    batch, _, width, channels = x.shape
    signs = prim.constant(_INPUTS, x.dtype)
    tall = prim.unfold(prim.reshape(x, (*x.shape[:2], width * channels)), (4,), (2,))
    down = tall.shape[1]
    rows = prim.reduce("sum", prim.expand_dims(tall, 2) * prim.reshape(signs, (4, 4, 1)), [3])
    wide = prim.unfold(prim.reshape(rows, (batch * down * 4, width, channels)), (4,), (2,))
    both = prim.reduce("sum", prim.expand_dims(wide, 1) * prim.reshape(signs, (4, 1, 4, 1)), [3])
    return prim.reshape(both, (batch, down, 4, 4, wide.shape[1], channels))


def _transformed_outputs(products: Value) -> Value:
    _, batch, down, across, channels = products.shape
    planes = prim.unfold(
        prim.reshape(products, (1, 4, 4, batch * down * across * channels)), (3, 3), (1, 1)
    )
    planes = prim.reshape(planes, (2, 2, 3, 3, batch, down, across, channels))
    signs = np.einsum("ia,jb->ijab", _OUTPUTS, _OUTPUTS).reshape(2, 1, 2, 3, 3, 1)
    terms = prim.transpose(planes, (4, 5, 0, 6, 1, 2, 3, 7)) * prim.constant(signs, products.dtype)
    return prim.reshape(prim.reduce("sum", terms, (5, 6)), (batch, 2 * down, 2 * across, channels))


def convolve(
    x: Value, filters: Value, strides: Ints, padding: Padding, dilations: Ints, groups: int
) -> Value | None:
    """A rule for `prim.conv`. It reorders the sum."""
    plain = tuple(strides) == tuple(dilations) == (1, 1) and groups == 1 and x.dtype.is_floating
    if not (plain and all(same(size, 3) for size in filters.shape[:2])):
        return None
    space = [size + sum(pair) - 2 for size, pair in zip(x.shape[1:3], padding, strict=True)]
    if not _pays(x.shape[0], space, filters.shape[2:]) or x.size == 0:
        return None
    from thinflow.compiler.algorithms.convolution import mend_tiles

    even = [
        (a, b + (size + 1) // 2 * 2 - size) for (a, b), size in zip(padding, space, strict=True)
    ]
    dtype, x, filters = x.dtype, prim.widen(x), prim.widen(filters)
    padded = prim.pad(x, [(0, 0), *even, (0, 0)])
    inputs = _transformed_inputs(padded)
    inputs = prim.reshape(inputs, (*inputs.shape[:2], 16, *inputs.shape[4:]))
    mixture = prim.constant(np.kron(_FILTERS, _FILTERS), x.dtype)
    weights = prim.dot(mixture, prim.reshape(filters, (9, *filters.shape[2:])), ([1], [0]))
    products = prim.dot(inputs, weights, ([-1], [1]), ([2], [0]))
    whole = _transformed_outputs(mend_tiles(products, padded, filters))
    shape = (x.shape[0], *space, filters.shape[-1])
    return prim.convert(prim.slice(whole, (0, 0, 0, 0), shape), dtype)
