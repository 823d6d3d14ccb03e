"""The direct sum for those tiles of a Winograd convolution that meet a NaN or an infinity."""

from __future__ import annotations

import math

from thinflow.compiler import prim
from thinflow.compiler.algorithms.operations import add_scaled
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Floats


def _sum_window(totals: Floats, x: Floats, filters: Floats, width: int, channels: int) -> None:
    """Adds one pixel's convolution. `x` starts at its window, and a row has `width` pixels."""
    outputs = len(totals)
    for tap in range(9):
        pixel = x[(tap // 3 * width + tap % 3) * channels :]
        for channel in range(channels):
            first = (tap * channels + channel) * outputs
            add_scaled(totals, filters[first : first + outputs], pixel[channel])
            if pixel[channel] != pixel[channel]:
                return  # Every total is NaN for good.


def _mend_row(
    row: int,
    x: Floats,
    filters: Floats,
    products: Floats,
    down: int,
    across: int,
    channels: int,
    outputs: int,
) -> None:
    """The transforms multiply by 0, so a bad pixel or weight shows in the first of the 16 planes.

    Each corner plane reaches just one of the tile's four results, so those get the direct sums.
    """
    plane, width = len(products) // 16, 2 * across + 2
    for column in range(across):
        tile = (row * across + column) * outputs
        spoilt = 0
        for product in products[tile : tile + outputs]:
            spoilt |= product - product != 0.0
        if not spoilt:
            continue
        for number in range(16):
            for at in range(outputs):
                products[number * plane + tile + at] = 0.0
        for i in range(2):
            for j in range(2):
                totals = products[(12 * i + 3 * j) * plane + tile :][:outputs]
                line = row // down * (2 * down + 2) + row % down * 2 + i
                window = x[(line * width + 2 * column + j) * channels :]
                _sum_window(totals, window, filters, width, channels)
                for at in range(outputs if i != j else 0):
                    totals[at] = -totals[at]


_MEND_ROW = prim.Algorithm(_mend_row)


def mend_tiles(products: Value, padded: Value, filters: Value) -> Value:
    """`products` is `[16, batch, down, across, outputs]`, for 4 x 4 tiles of the padded input."""
    _, batch, down, across, outputs = products.shape
    return prim.kernel(
        _MEND_ROW,
        [padded, filters],
        [products],
        units=batch * down,
        cycles=2 * math.prod(products.shape[1:]),
        sizes=(down, across, padded.shape[-1], outputs),
    )[0]
