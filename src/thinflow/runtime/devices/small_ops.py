"""Chooses the eager ops that an accelerator leaves to the host, to save compiling them.

Compiling takes tens of milliseconds for each shape, and a small op takes microseconds anywhere.
"""

from __future__ import annotations

import collections
import math

from thinflow.core import dtypes
from thinflow.core.shapes import as_shape
from thinflow.core.tensor import Tensor
from thinflow.runtime.backends.pjrt.resident import AcceleratorTensor
from thinflow.runtime.devices.base import Call

MOST_ELEMENTS = 1024
# Each use that has to fetch an input waits for the device. After this many, compiling pays.
_MOST_FETCHES = 100
_MOST_REMEMBERED = 4096


class SmallOps:
    def __init__(self) -> None:
        self._fetches: collections.Counter[object] = collections.Counter()

    def __contains__(self, call: Call) -> bool:
        op, inputs = call.op, call.inputs
        if op.has_functions or op.shape is None or op.lower is None:
            return False
        if any(x.dtype is dtypes.resource or math.prod(x.shape) > MOST_ELEMENTS for x in inputs):
            return False
        if any(isinstance(x, AcceleratorTensor) and not x.resident.is_on_host for x in inputs):
            if len(self._fetches) >= _MOST_REMEMBERED:
                self._fetches.clear()
            self._fetches[key := (op, *(tuple(x.shape) for x in inputs))] += 1
            if self._fetches[key] > _MOST_FETCHES:
                return False
        try:
            shapes = op.call_rule("shape", inputs, call.attrs)
        except ValueError:
            return True  # The host reports the mistake.
        sizes = [as_shape(x.shape if isinstance(x, Tensor) else x).num_elements() for x in shapes]
        return all(size is None or size <= MOST_ELEMENTS for size in sizes)
