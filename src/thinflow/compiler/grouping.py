"""Builds the kernels of the groups that fusion chose."""

from __future__ import annotations

import heapq
from collections.abc import Sequence

from thinflow.compiler import nests
from thinflow.compiler.fusion import Fusion, Group, Liveness, parts_of
from thinflow.compiler.ir import Value
from thinflow.compiler.kernels import Kernel
from thinflow.compiler.primitives import PIECEWISE


def fuse(live: Liveness, results: Sequence[Value]) -> tuple[dict[Value, list[Kernel]], set[Value]]:
    """The kernels that write each root, and the values that other steps need in memory."""
    separate: set[Value] = set()
    while True:
        known = len(separate)
        fusion = Fusion(live, results, separate)
        kernels = _build_kernels(fusion, separate)
        # Each misfit changes who stores what, so only a round without one is consistent.
        if len(separate) == known:
            break
    return kernels, fusion.kept


def _build_kernels(fusion: Fusion, separate: set[Value]) -> dict[Value, list[Kernel]]:
    """Builds every group, and adds the values that did not fit to `separate`."""
    kernels: dict[Value, list[Kernel]] = {}
    pending = [_entry(group) for group in fusion.groups.values()]
    heapq.heapify(pending)
    while pending:
        group = heapq.heappop(pending)[-1]
        while True:
            try:
                kernels.setdefault(group.root, []).extend(nests.build(group, fusion.stored))
                break
            except nests.Unfusable as misfit:
                value = misfit.value
                assert value not in separate and value is not group.root, f"{value} does not fit"
                separate.add(value)
                fusion.stored.add(value)
                group.hosted.discard(value)
                for extra in _groups_of(value, fusion.live):
                    heapq.heappush(pending, _entry(extra))
    return kernels


def _groups_of(value: Value, live: Liveness) -> list[Group]:
    numbers = [number for number, _ in parts_of(value, live)] if value.op in PIECEWISE else [0]
    return [Group(value, number) for number in numbers]


def _entry(group: Group) -> tuple[int, int, int, Group]:
    return -group.root.index, group.part, id(group), group
