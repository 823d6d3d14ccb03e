"""Emits the weighted sums of several neighbouring windows at once, as in a depthwise convolution.

Each weight, and each element that the windows share, is then loaded once. Every sum keeps the order
of its terms, so no bit changes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from thinflow.compiler.cpu.elements import element_of
from thinflow.compiler.cpu.emitter import Reg
from thinflow.compiler.cpu.frame import TOTAL, Cursor
from thinflow.compiler.cpu.target import Target
from thinflow.compiler.extents import exact_quotient, hint, is_static, same
from thinflow.compiler.forms import Loop
from thinflow.compiler.kernels import Kernel, Load

_MOST_TAPS = 49


@dataclass
class Neighbours:
    loop: Loop
    """The loop over the windows along a row."""
    count: int
    """How many of its steps are taken at once."""
    stride: int
    """How many taps each window lies beyond the one before."""
    taps: Sequence[Loop]
    data: Load

    def emit(self, kernel: Kernel, cursor: Cursor, count: int) -> None:
        """Stores the results of `count` windows, of which the cursor is at the first."""
        reduction, e = kernel.reduction, cursor.frame.e
        assert reduction is not None
        totals = [e.constant(0, element_of(reduction.term.dtype), cursor.lanes)] * count
        loaded: dict[tuple[int, ...], Reg] = {}
        for tap in itertools.product(*(range(loop.extent) for loop in self.taps)):
            at_tap = cursor.at({loop.var: step for loop, step in zip(self.taps, tap, strict=True)})
            for number in range(count):
                place = at_tap.at({self.loop.var: number})
                element = (*tap[:-1], tap[-1] + number * self.stride)
                if element not in loaded:
                    loaded[element] = place.value(self.data)
                a, b = (
                    loaded[element] if x is self.data else place.value(x)
                    for x in reduction.term.args
                )
                totals[number] = e.fma(a, b, totals[number])
        for number, total in enumerate(totals):
            cursor.at({self.loop.var: number, TOTAL: total}).store(kernel.stores)


def find_neighbours(
    kernel: Kernel, loop: Loop, taps: Sequence[Loop], target: Target
) -> Neighbours | None:
    """For a sum of data times weights whose windows overlap along `loop`."""
    reduction = kernel.reduction
    if reduction is None or reduction.kind != "add" or not reduction.of_products or not taps:
        return None
    if not reduction.term.dtype.is_floating or any(store.reduced for store in kernel.stores):
        return None
    loads = [x for x in reduction.term.args if isinstance(x, Load)]
    moving = [x for x in loads if not same(x.form.coefficient(loop.var), 0)]
    sizes = [tap.extent for tap in taps]
    if len(loads) != 2 or len(moving) != 1 or not is_static(sizes) or math.prod(sizes) > _MOST_TAPS:
        return None
    form = moving[0].form
    stride = exact_quotient(form.coefficient(loop.var), form.coefficient(taps[-1].var))
    if (
        type(stride) is not int
        or not 0 < stride < sizes[-1]
        or any(var.value for var in form.terms)
    ):
        return None
    # The maps of most networks for pictures are a multiple of 7 wide.
    count = 7 if target.registers > 16 and exact_quotient(loop.extent, 7) is not None else 4
    return Neighbours(loop, count, stride, taps, moving[0]) if hint(loop.extent) >= count else None
