"""Keeps what a segment has worked out from its weights, until one of them is about to change."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence

from thinflow.compiler.cpu.prologue import Same
from thinflow.core import ownership
from thinflow.core.locks import new_lock
from thinflow.runtime.backends.base import Backend, Buffer, Prepared, Program
from thinflow.runtime.staging.facts import Values
from thinflow.runtime.staging.inputs import Binding

_lock = new_lock()
_all: weakref.WeakSet[Weights] = weakref.WeakSet()


class Weights:
    """Those in `registers`: captured tensors, and variables that the segment does not write."""

    def __init__(self, backend: Backend, program: Program | None, registers: Sequence[int]) -> None:
        self._backend, self._program, self._registers = backend, program, registers
        self.prepared: Prepared | None = None
        self._releases = 0

    def release(self) -> None:
        with _lock:
            self._releases += 1
            prepared, self.prepared = self.prepared, None
        del prepared

    def prepare(self, binding: Binding, values: Values) -> Prepared:
        releases = self._releases
        weights: list[Buffer] = []
        identities: list[Hashable] = []
        for register in self._registers:
            if (cell := binding.cells.get(register)) is None:
                weights.append(values[register])
                identities.append(Same(values[register]))
                continue
            with cell.lock:
                cell.watch(self)
                weights.append(self._backend.read(cell))
                identities.append((cell, cell.version))
        # Another library can write these at any time, so nothing from an earlier call will do.
        volatile = [n for n, weight in enumerate(weights) if ownership.is_shared(weight)]
        for number in volatile:
            identities[number] = object()
        buffers = self._program.prepare(weights, identities) if self._program else ()
        prepared = Prepared(binding, buffers, weights)
        with _lock:
            if releases == self._releases and not volatile:
                self.prepared = prepared
            if weights:
                _all.add(self)
        return prepared


def _release_holders(memory: int) -> None:
    with _lock:
        holders = list(_all)
    for holder in holders:
        weights = prepared.weights if (prepared := holder.prepared) else ()
        if any(ownership.memory_of(weight) == memory for weight in weights):
            holder.release()


ownership.when_shared.append(_release_holders)
