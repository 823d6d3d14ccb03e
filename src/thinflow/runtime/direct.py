"""The shortest way into compiled code, for a call that is just like an earlier one.

Where a function is one native segment that writes no variable, all that the general way looks up is
fixed by its arguments' shapes. So it is written out as straight-line Python.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.compiler.cpu import buffers
from thinflow.compiler.cpu.routine import CheckFailed, Instance
from thinflow.core.resources import Cell
from thinflow.runtime.interpreter import located
from thinflow.runtime.segments import Binding, Call

Direct = Callable[..., list[np.ndarray] | None]
"""Takes the arguments' arrays. It gives `None` if this call has to go the general way."""

_SOURCE = """
def make(segment, binding, instance, {makers}):
    drive, table, words = instance.drive, instance.table, instance.arena_words

    def direct({arguments}):
        prepared = segment.prepared
        if prepared is None or prepared[0] is not binding or Instance.observer{conditions}:
            return None
        try:
            {allocations}
            arena = arenas.pop()
        except (IndexError, MemoryError):
            return None
        if len(arena) < words:
            return None
        if status := drive(everything := (arena, table, *prepared[3], {operands})):
            finish(instance, status, everything)
        arenas.append(arena)
        return [{outputs}]

    return direct
"""


def _finish(instance: Instance, status: int, everything: Any) -> None:
    try:
        instance.finish(status, everything)
    except CheckFailed as failure:
        raise located(failure.error, failure.origin) from None  # type: ignore[arg-type]


@functools.lru_cache(256)
def _maker(
    count: int, parameters: Sequence[int], results: int, outputs: Sequence[int], weighted: bool
) -> Any:
    conditions = [f" or not a{n}.flags.c_contiguous" for n in parameters]
    source = _SOURCE.format(
        makers="".join(f"new{n}, shape{n}, dtype{n}, " for n in range(results)),
        arguments=", ".join(f"a{n}" for n in range(count)),
        conditions=" or prepared[1] is not Cell.epoch" * weighted + "".join(conditions),
        allocations="; ".join(f"r{n} = new{n}(shape{n}, dtype{n})" for n in range(results)),
        operands=", ".join([*(f"a{n}" for n in parameters), *(f"r{n}" for n in range(results))]),
        outputs=", ".join(f"r{n}" for n in outputs),
    )
    names = {"Instance": Instance, "Cell": Cell, "arenas": buffers.arenas, "finish": _finish}
    exec(compile(source, __file__, "exec"), names)
    return names["make"]


def direct_form(call: Call, binding: Binding, count: int, total: int) -> Direct | None:
    """For a stage of `total` values, of which the first `count` are the arguments."""
    segment = call.segment
    outputs = tuple(at - total for at in segment.outputs)
    simple = not (segment.following or segment.variables or segment.derived)
    if not (simple and call.instance and outputs and all(at < count for at in segment.parameters)):
        return None
    if not all(0 <= at < len(call.results) for at in outputs):
        return None
    parameters, weighted = tuple(segment.parameters), bool(segment.weights)
    make = _maker(count, parameters, len(call.results), outputs, weighted)
    return make(segment, binding, call.instance, *(part for each in call.results for part in each))
