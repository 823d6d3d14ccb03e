"""Finds the values that need never exist whole, and the axes along which they can be cut."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from thinflow.compiler.extents import Dim, exact_quotient, same
from thinflow.compiler.ir import Value
from thinflow.compiler.primitives import POINTWISE, Kind


class Link(NamedTuple):
    """One loop of a primitive: its axis in the result and in each argument, where they have one."""

    result: int | None
    args: tuple[int | None, ...]


class Graph:
    """A program as it was written, before the target's rules took its products and sums apart.

    What such a rule gave counts as a reshape of the node that it replaced.
    """

    def __init__(self, roots: Sequence[Value], originals: Mapping[Value, Value]) -> None:
        self._originals = originals
        self.users: dict[Value, list[Value | None]] = {root: [None] for root in roots}
        """`None` stands for the caller."""
        pending = list(self.users)
        while pending:
            user = pending.pop()
            for value in (*self.args(user), *held_by(user)):
                if value not in self.users:
                    pending.append(value)
                self.users.setdefault(value, []).append(user)
        self.values = sorted(self.users, key=self.position)

    def position(self, value: Value) -> tuple[int, bool]:
        return value.index, value in self._originals

    def is_replacement(self, value: Value) -> bool:
        return value in self._originals

    def op(self, value: Value) -> str:
        return "reshape" if value in self._originals else value.op

    def args(self, value: Value) -> Sequence[Value]:
        return [self._originals[value]] if value in self._originals else value.args

    def links(self, value: Value) -> list[Link] | None:
        """The loops along which it can be computed in blocks, or `None` if it never can."""
        op, args, axes = self.op(value), self.args(value), range(value.ndim)
        if op in POINTWISE or op in ("copy", "iota"):
            return [Link(axis, (axis,) * len(args)) for axis in axes]
        if op == "broadcast":
            return [Link(axis, (None if same(args[0].shape[axis], 1) else axis,)) for axis in axes]
        if op == "transpose":
            return [Link(axis, (value.perm[axis],)) for axis in axes]
        if op == "reshape":
            return list(_kept_by_reshape(value.shape, args[0].shape))
        if op == "take":  # Such as a bias from a table of distances.
            return [Link(value.axis + axis, (None, axis)) for axis in range(args[1].ndim)]
        if op == "reduce":
            kept = [axis for axis in range(args[0].ndim) if axis not in value.axes]
            return [Link(kept.index(n) if n in kept else None, (n,)) for n in range(args[0].ndim)]
        return _loops_of_dot(value) if op == "dot" else None


def held_by(value: Value) -> list[Value]:
    """What a branch or a loop needs besides its arguments."""
    scopes = value.scopes if value.kind is Kind.CONTROL else ()
    return [x for scope in scopes for x in (*scope.parameters, *scope.effects, *scope.results)]


def _kept_by_reshape(shape: Sequence[Dim], before: Sequence[Dim]) -> Iterator[Link]:
    for axis, size in enumerate(shape):
        for other in () if same(size, 1) else range(len(before)):
            if same(before[other], size) and same(
                math.prod(before[:other]), math.prod(shape[:axis])
            ):
                yield Link(axis, (other,))


def _loops_of_dot(dot: Value) -> list[Link]:
    batch, summed, free = dot.batch, dot.summed, dot.args[0].ndim - dot.summed
    return [
        *(Link(axis, (axis, axis if axis < batch else None)) for axis in range(free)),
        *(Link(axis, (None, axis - free + batch + summed)) for axis in range(free, dot.ndim)),
        *(Link(None, (free + step, batch + step)) for step in range(summed)),
    ]


def sides(dot: Value) -> tuple[Dim, Dim, Dim]:
    """A product's rows, columns and depth."""
    a, free = dot.args[0], dot.args[0].ndim - dot.summed
    parts = a.shape[dot.batch : free], dot.shape[free:], a.shape[free:]
    return math.prod(parts[0]), math.prod(parts[1]), math.prod(parts[2])


@dataclass(eq=False)
class Region:
    """The values that follow from some large products, until they are small again."""

    seed: Value
    """The first of those products."""
    wide: set[Value] = field(default_factory=set)
    """Those that are at least as large as the seed."""
    inside: set[Value] = field(default_factory=set)
    """The wide ones, and each row's statistics from which some of those follow."""
    sinks: list[Value] = field(default_factory=list)
    """The small values that the rest of the program takes from it, in program order."""


def find_regions(graph: Graph, seeds: set[Value]) -> Iterator[Region]:
    """Those of which no wide value is needed whole anyway."""
    owners: dict[Value, Region] = {}
    for value in graph.values:
        if value in seeds:
            owners[value] = Region(value, {value}, {value})
        elif found := [owners[arg] for arg in graph.args(value) if arg in owners]:
            _follow(graph, value, min(found, key=lambda region: region.seed.index), owners)
    for region in dict.fromkeys(owners.values()):
        if _find_sinks(graph, region):
            yield region


def _follow(graph: Graph, value: Value, region: Region, owners: dict[Value, Region]) -> None:
    """Adds a user of the region to it, if that is wide or has a number for each row."""
    seed = region.seed
    if graph.op(value) == "dot" or value.scope is not seed.scope or graph.links(value) is None:
        return
    if exact_quotient(value.size, seed.size) is not None:
        region.wide.add(value)
    elif all(exact_quotient(value.size * n, seed.size) is None for n in sides(seed)[:2]):
        return
    for other in {owners.get(arg, region) for arg in graph.args(value)} - {region}:
        region.wide |= other.wide
        region.inside |= other.inside
        owners.update(dict.fromkeys(other.inside, region))
    region.inside.add(value)
    owners[value] = region


def _find_sinks(graph: Graph, region: Region) -> bool:
    feeding = set(region.wide)
    for value in sorted(region.inside, key=graph.position, reverse=True):
        if any(
            user in feeding and graph.op(user) != "dot"
            for user in graph.users[value]
            if user is not None
        ):
            feeding.add(value)
    region.inside, sinks = feeding, set()
    for value in feeding:
        leaving = [user for user in graph.users[value] if user not in feeding or user.op == "dot"]
        if value not in region.wide:
            sinks.update([value] if leaving else [])
            continue
        for user in leaving:
            if user is None or user in feeding or user.scope is not value.scope:
                return False
            if graph.op(user) not in ("dot", "reduce"):
                return False
            sinks.add(user)
    region.sinks = sorted(sinks, key=lambda sink: sink.index)
    return bool(sinks)


Axes = dict[Value, int | None]
"""For one way to cut, the axis in each value. A sink that sums along it has none."""


def traced(graph: Graph, region: Region, sink: Value, link: Link, known: Axes) -> Axes | None:
    """`known`, and the axes from one loop of a sink back to the seeds, if they all agree."""
    axes = dict(known)
    if axes.setdefault(sink, link.result) != link.result:
        return None
    pending = [(sink, link)]
    while pending:
        user, link = pending.pop()
        is_seed = user in region.wide and user.op == "dot"
        for value, axis in () if is_seed else zip(graph.args(user), link.args, strict=True):
            if value not in region.inside:
                continue
            own = link_of(graph.links(value) or (), axis)
            if own is None or axes.get(value, axis) != axis:
                return None
            if value not in axes:
                axes[value] = axis
                pending.append((value, own))
    return axes


def link_of(links: Iterable[Link], axis: int | None) -> Link | None:
    return None if axis is None else next((x for x in links if x.result == axis), None)
