"""The shortest way into the CPU's compiled code, for a call that is just like an earlier one.

Where a function is one native segment that writes no variable, all that the general way looks up is
fixed by its arguments' shapes. So it is written out as straight-line Python.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from thinflow.compiler.cpu import buffers
from thinflow.compiler.cpu.routine import Instance
from thinflow.compiler.prim.checks import CheckFailed
from thinflow.runtime.backends.base import Direct, SteadyCall
from thinflow.runtime.interpreter import located


class Allocation(NamedTuple):
    """How a result gets its memory."""

    make: Callable[[tuple[int, ...], np.dtype], np.ndarray]
    shape: tuple[int, ...]
    dtype: np.dtype


_SOURCE = """
def make(preparation, owner, instance, {allocation_names}):
    drive, table, words = instance.drive, instance.table, instance.arena_words

    def direct({arguments}):
        prepared = preparation.prepared
        if prepared is None or prepared.owner is not owner or Instance.observer{strided}:
            return None
        try:
            {allocations}
            arena = take_arena(words) if watched else arenas.pop()
        except (IndexError, MemoryError):
            return None
        if len(arena) < words:
            return None
        if status := drive(everything := (arena, table, *prepared.buffers, {operands})):
            finish(instance, status, everything)
        arenas.append(arena)
        return [{outputs}]

    return direct
"""


def _finish(instance: Instance, status: int, everything: tuple[np.ndarray, ...]) -> None:
    try:
        instance.finish(status, everything)
    except CheckFailed as failure:
        raise located(failure.error, failure.origin) from None


@functools.lru_cache(256)
def _maker(
    count: int, tensors: Sequence[int], results: int, outputs: Sequence[int]
) -> Callable[..., Direct]:
    source = _SOURCE.format(
        allocation_names="".join(f"new{n}, shape{n}, dtype{n}, " for n in range(results)),
        arguments=", ".join(f"a{n}" for n in range(count)),
        strided="".join(f" or not a{n}.flags.c_contiguous" for n in tensors),
        allocations="; ".join(f"r{n} = new{n}(shape{n}, dtype{n})" for n in range(results)),
        operands=", ".join([*(f"a{n}" for n in tensors), *(f"r{n}" for n in range(results))]),
        outputs=", ".join(f"r{n}" for n in outputs),
    )
    names = {name: getattr(buffers, name) for name in ("arenas", "watched", "take_arena")}
    names |= {"Instance": Instance, "finish": _finish}
    exec(compile(source, __file__, "exec"), names)
    return names["make"]


def straight_line(call: SteadyCall, instance: Instance, results: Sequence[Allocation]) -> Direct:
    make = _maker(call.count, call.tensors, len(results), call.outputs)
    parts = (part for allocation in results for part in allocation)
    return make(call.preparation, call.owner, instance, *parts)
