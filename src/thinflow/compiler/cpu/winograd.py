"""A 3 x 3 convolution by Winograd's F(2 x 2, 3 x 3): 16 multiplications in place of 36.

Its transforms only add, subtract and halve, so it is as accurate as the direct sum. Larger tiles
would save more, and lose a digit.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.extents import is_static, same
from thinflow.compiler.ir import Value

# Along one axis: two of a tile's four inputs for each product, and whether they are added.
_INPUTS = ((0, 2, False), (1, 2, True), (2, 1, False), (1, 3, False))
_FILTERS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
# Output i sums the three products from i on, with these signs.
_OUTPUTS = np.array([[1, 1, 1], [1, -1, -1]])

# The transformed filter is larger, and fewer tiles would not pay for reading it.
_FROM_TILES = 36
# The transformed data is four times as large. With few channels, it has to stay in the caches.
_FROM_CHANNELS, _FROM_CHANNELS_IN_CACHE, _MOST_CACHED_ELEMENTS = 128, 64, 1 << 18


def _pays(batch: Any, space: Any, channels: Any) -> bool:
    if not is_static([*space, *channels]) or min(channels) < _FROM_CHANNELS_IN_CACHE:
        return False
    tiles = math.prod((size + 1) // 2 for size in space)
    if min(space) < 6 or (tiles < _FROM_TILES and batch * tiles < _FROM_TILES):
        return False
    cached = _MOST_CACHED_ELEMENTS // (4 * tiles * max(channels))
    return min(channels) >= _FROM_CHANNELS or batch <= cached


def _combined(rule: tuple[int, int, bool], pick: Any) -> Value:
    first, second, added = rule
    return pick(first) + pick(second) if added else pick(first) - pick(second)


def _transformed_inputs(x: Value, tiles: list[int]) -> Value:
    """`[16, batch, *tiles, channels]`."""
    shape = (x.shape[0], *tiles, x.shape[-1])

    def product(down: Any, across: Any) -> Value:
        def row(i: int) -> Value:
            return _combined(across, lambda j: prim.slice(x, (0, i, j, 0), shape, (1, 2, 2, 1)))

        return prim.reshape(_combined(down, row), (1, *shape))

    return prim.concat([product(down, across) for down in _INPUTS for across in _INPUTS], 0)


def _transformed_outputs(products: Value) -> Value:
    _, batch, down, across, channels = products.shape
    planes = prim.unfold(prim.reshape(products, (1, 4, 4, products.size // 16)), (3, 3), (1, 1))
    planes = prim.reshape(planes, (2, 2, 3, 3, batch, down, across, channels))
    signs = np.einsum("ia,jb->ijab", _OUTPUTS, _OUTPUTS).reshape(2, 1, 2, 3, 3, 1)
    terms = prim.transpose(planes, (4, 5, 0, 6, 1, 2, 3, 7)) * prim.constant(signs, products.dtype)
    return prim.reshape(prim.reduce("sum", terms, (5, 6)), (batch, 2 * down, 2 * across, channels))


def convolve(
    x: Value, filters: Value, strides: Any, padding: Any, dilations: Any, groups: int
) -> Value | None:
    """A rule for `prim.conv`. It reorders the sum."""
    plain = tuple(strides) == tuple(dilations) == (1, 1) and groups == 1 and x.dtype.is_floating
    if not (plain and all(same(size, 3) for size in filters.shape[:2])):
        return None
    space = [size + sum(pair) - 2 for size, pair in zip(x.shape[1:3], padding, strict=True)]
    if not _pays(x.shape[0], space, filters.shape[2:]) or x.size == 0:
        return None
    even = [(a, b + size % 2) for (a, b), size in zip(padding, space, strict=True)]
    tiles = [(size + 1) // 2 for size in space]
    inputs = _transformed_inputs(prim.pad(x, [(0, 0), *even, (0, 0)]), tiles)
    mixture = prim.constant(np.kron(_FILTERS, _FILTERS), x.dtype)
    weights = prim.dot(mixture, prim.reshape(filters, (9, *filters.shape[2:])), ([1], [0]))
    whole = _transformed_outputs(prim.dot(inputs, weights, ([-1], [1]), ([0], [0])))
    return prim.slice(whole, (0, 0, 0, 0), (x.shape[0], *space, filters.shape[-1]))
