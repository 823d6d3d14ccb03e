"""A program of primitives as native code: a prologue for the weights, and the call itself."""

from __future__ import annotations

import math
import weakref
from collections.abc import Mapping

from thinflow.compiler.cpu import buffers
from thinflow.compiler.cpu.prologue import Prologue
from thinflow.compiler.cpu.routine import Instance, Routine

# An arena larger than this is not kept once the program that needed it is gone.
_LARGE_ARENA_BYTES = 16 << 20


class Program:
    """A call's arrays are those that the prologue gave, then the parameters, then the results."""

    def __init__(self, prologue: Prologue, main: Routine) -> None:
        self.prologue, self.main = prologue, main
        self._hoisted_bytes = sum(math.prod(x.shape) * x.dtype.itemsize for x in prologue.hoisted)
        self._frees_arena = False

    def instantiate(self, symbols: Mapping[str, int]) -> Instance:
        instance = self.main.instantiate(symbols)
        large = max(8 * instance.arena_words, self._hoisted_bytes) > _LARGE_ARENA_BYTES
        if large and not self._frees_arena:
            self._frees_arena = True
            weakref.finalize(self, buffers.release)
        return instance
