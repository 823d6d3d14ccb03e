"""Decides which values share a kernel, and so which are ever in memory.

One pass runs from the results back to the inputs. Each value learns the sites at which kernels
need it, and then it is either computed at those sites, stored by the first kernel that needs it
(its host), or the root of kernels of its own.
"""

from __future__ import annotations

import bisect
import enum
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from thinflow.compiler.evaluate import TRANSCENDENTAL
from thinflow.compiler.extents import hint, same
from thinflow.compiler.ir import Scope, Value
from thinflow.compiler.primitives import ANCHORS, LEAVES, PIECEWISE, POINTWISE, RENAMES, VIEWS
from thinflow.compiler.simplify import uniform

_COSTLY = frozenset({*TRANSCENDENTAL, "div", "rem", "sqrt", "philox"})

# LLVM's time is superlinear in a block's length.
_MOST_WEIGHT = 240
# Below this many elements, gathering them is cheaper than a kernel that transposes tiles.
_TRANSPOSE_FROM = 512
_COLD_FROM = 1 << 16


def weight(op: str) -> int:
    """Roughly how many instructions a primitive takes."""
    return 1 if op not in _COSTLY else 16 if op in TRANSCENDENTAL else 60 if op == "philox" else 4


@dataclass(eq=False)
class Group:
    """One kernel to be: a root, or one part of a root that is written in parts."""

    root: Value
    part: int
    takes_anchor: bool = True
    weight: float = 0
    anchor: Value | None = None
    hosted: set[Value] = field(default_factory=set)


class Reach(enum.IntEnum):
    """How a kernel's iterations map to a value's elements. Later ones allow less."""

    SAME = 0
    PERMUTED = 1
    SOME = 2
    REPEATED = 3
    MEMORY = 4


class Site(NamedTuple):
    group: Group
    reach: Reach = Reach.SAME
    path: int = 0
    """Sites of one group with one path use the same element."""
    reduced: bool = False
    """Whether it feeds the group's anchor."""
    moved_only: bool = True
    """Whether nothing but views lies between it and the store."""


@dataclass
class Liveness:
    values: list[Value]
    """In program order."""
    users: dict[Value, int]
    carried: dict[Value, set[int]]
    """For each branch and loop, the numbers of the results that matter."""


def find_live(roots: Iterable[Value]) -> Liveness:
    users: dict[Value, int] = {}
    carried: dict[Value, set[int]] = {}
    loop_of: dict[Scope, Value] = {}
    pending = list(roots)

    def keep(node: Value, number: int) -> None:
        numbers = carried.setdefault(node, set())
        if number not in numbers:
            numbers.add(number)
            pending.extend(scope.results[number] for scope in node.scopes)
            if node.op == "loop":
                loop_of[node.scopes[0]] = node
                pending.append(node.args[number])

    while pending:
        value = pending.pop()
        users[value] = users.get(value, 0) + 1
        if users[value] > 1:
            continue
        if value.op in ("loop", "branch"):
            carried.setdefault(value, set())
            pending.extend(effect for scope in value.scopes for effect in scope.effects)
            keep(value, 0) if value.op == "loop" else pending.extend(value.args)
            continue
        pending.extend(value.args)
        if value.op == "result":
            keep(value.args[0], value.number)
        elif value.op == "parameter" and value.scope in loop_of:
            keep(loop_of[value.scope], value.scope.parameters.index(value))
    return Liveness(sorted(users, key=lambda value: value.index), users, carried)


def unrenamed(value: Value) -> Value:
    """The value that has the same elements in the same order, below any reshapes."""
    while value.op in RENAMES:
        value = value.args[0]
    return value


def parts_of(root: Value, live: Liveness) -> Sequence[tuple[int, Value]]:
    """For a root that is written piecewise, each piece's number and content."""
    if root.op == "loop":
        return [(number, root.args[number]) for number in sorted(live.carried[root])]
    if root.op == "scatter":
        return [(0, root.args[0]), (1, root.args[2])]
    return list(enumerate(root.args if root.op == "concat" else root.args[:2]))


class Fusion:
    """`separate` holds values that turned out not to fit into their users' kernels."""

    def __init__(self, live: Liveness, results: Iterable[Value], separate: set[Value]) -> None:
        self.live = live
        self.stored: set[Value] = set()
        self.groups: dict[tuple[Value, int], Group] = {}
        self._separate = separate
        self._sites: dict[Value, set[Site]] = {value: set() for value in live.values}
        self.kept = set(results)
        self._paths = itertools.count(1)
        self._anchors = [value.index for value in live.values if value.op in ANCHORS]
        for value in reversed(live.values):
            self._decide(value, self._sites.pop(value))

    def _decide(self, value: Value, sites: set[Site]) -> None:
        if value.op in LEAVES:
            return
        if value.op in ("check", "branch", "loop"):
            self._control(value)
        elif value.op == "kernel":
            self.groups[value, 0] = Group(value, 0)
            self._keep(map(unrenamed, value.args), value)
        elif value.op in PIECEWISE or value.op == "scan" or value in self._separate:
            self._make_root(value)
        elif value.op in VIEWS or value.op == "take":
            if value in self.kept or not all(self._view_fits(value, site) for site in sites):
                self._make_root(value)
            else:
                self._inline(value, sites)
        elif value not in self.kept and self._repeatable(value, sites):
            self._inline(value, sites)
        else:
            self._place_once(value, sites)

    def _control(self, node: Value) -> None:
        for scope in node.scopes if node.op != "check" else ():
            self.kept.update(scope.results[number] for number in self.live.carried[node])
        if node.op == "loop":
            self._make_root(node)
            return
        self._keep(node.args, node)

    def _keep(self, values: Iterable[Value], user: Value) -> None:
        """Has each value whole in memory before `user` runs."""
        for value in values:
            self.kept.add(value)
            self._sites[value].add(Site(Group(user, 0), Reach.MEMORY))

    def _place_once(self, value: Value, sites: set[Site]) -> None:
        """Computes the value in the first kernel that needs it if it can be, else in its own."""
        first = min(sites, key=_position, default=None)
        if first is None or value.op == "copy" or not self._fits(value, first):
            self._make_root(value)
            return
        if len(sites) > 1 or value in self.kept:
            alone = sum(site.group is first.group for site in sites) == 1
            if first.reach is not Reach.SAME or not alone:
                self._make_root(value)
                return
            self.stored.add(value)
            first.group.hosted.add(value)
        self._inline(value, [first])

    def _fits(self, value: Value, site: Site) -> bool:
        group = site.group
        if group.root.scope is not value.scope or group.weight > _MOST_WEIGHT:
            return False
        if value.op not in ANCHORS:
            return site.reach <= Reach.SOME
        if site.reduced or not group.takes_anchor or group.anchor is not None:
            return False
        if self._would_wait(value, group.root):
            return False
        return site.reach <= (Reach.SAME if value.op == "reduce" else Reach.PERMUTED)

    def _would_wait(self, anchor: Value, root: Value) -> bool:
        """Whether large operands would leave the caches, as a gradient's do before its update."""
        read = sum(hint(arg.size) for arg in anchor.args)
        between = bisect.bisect(self._anchors, root.index) - bisect.bisect(
            self._anchors, anchor.index
        )
        return between > 2 and read >= max(2 * hint(anchor.size), _COLD_FROM)

    def _view_fits(self, value: Value, site: Site) -> bool:
        if site.group.weight > 1.5 * _MOST_WEIGHT:
            return False
        if site.reach is Reach.MEMORY:
            return value.op != "take"
        return site.moved_only or not _moves_last_axis(value)

    def _repeatable(self, value: Value, sites: set[Site]) -> bool:
        """Whether computing it at every site is cheaper than storing and loading it."""
        if any(site.reach is Reach.MEMORY or site.group.weight > _MOST_WEIGHT for site in sites):
            return False
        if value.op == "iota":
            return True
        if any(site.group.root.scope is not value.scope for site in sites):
            return False
        return self._cheap(value, 3)

    def _cheap(self, value: Value, budget: int) -> bool:
        """A few simple steps from at most one full-sized array that is in memory anyway."""
        if value.op not in POINTWISE or weight(value.op) > 1 or not budget:
            return False
        large = {a for a in value.args if a.op != "broadcast" and uniform(a) is None}
        if len(large) > 1:
            return False
        for arg in large:
            while arg.op in RENAMES and self.live.users[arg] == 1:
                arg = arg.args[0]
            shared = self.live.users[arg] > 1 and arg.op not in ANCHORS
            return arg.op in LEAVES or arg.op == "iota" or shared or self._cheap(arg, budget - 1)
        return True

    def _make_root(self, value: Value) -> None:
        self.stored.add(value)
        if value.op not in PIECEWISE:
            group = self.groups[value, 0] = Group(value, 0)
            self._inline(value, [Site(group)])
            return
        for number, content in parts_of(value, self.live):
            group = self.groups[value, number] = Group(value, number)
            site = Site(group)
            if value.op == "pad" and number:
                site = Site(group, Reach.MEMORY)
            elif value.op == "scatter" and number:
                group.takes_anchor = False
                site = site._replace(moved_only=False)
                self._sites[value.args[1]].add(Site(group, Reach.REPEATED, next(self._paths)))
            self._sites[content].add(site)
        for start in value.args[2:] if value.op == "dynamic_update" else ():
            self._sites[start].add(Site(group, Reach.REPEATED, next(self._paths)))

    def _inline(self, value: Value, sites: Iterable[Site]) -> None:
        for site in sites:
            site.group.weight += weight(value.op) if value.op not in VIEWS else 0.25
            if value.op in ANCHORS:
                site.group.anchor = value
            for position, arg in enumerate(value.args):
                self._sites[arg].add(self._site_of_argument(value, position, site))

    def _site_of_argument(self, value: Value, position: int, site: Site) -> Site:
        op, group = value.op, site.group
        if op in RENAMES or op == "copy":
            return site
        if op in POINTWISE:
            return site._replace(moved_only=False) if site.moved_only else site
        path = next(self._paths)
        if op in ("reduce", "scan"):
            return Site(group, Reach.SAME, path, reduced=True, moved_only=False)
        if position and op in ("take", "dynamic_slice"):
            return Site(group, Reach.REPEATED, path, site.reduced, moved_only=False)
        if op not in VIEWS or _moves_last_axis(value):
            return Site(group, Reach.MEMORY)
        reach = _REACH_THROUGH[op]
        return site._replace(reach=max(reach, site.reach), path=path)


_REACH_THROUGH: dict[str, Reach] = {
    "transpose": Reach.PERMUTED,
    "slice": Reach.SOME,
    "dynamic_slice": Reach.SOME,
    "broadcast": Reach.REPEATED,
    "unfold": Reach.REPEATED,
}


def _position(site: Site) -> tuple[int, int, int, int]:
    return site.group.root.index, site.group.part, site.reach, site.path


def _moves_last_axis(value: Value) -> bool:
    if value.op != "transpose" or hint(value.size) < _TRANSPOSE_FROM:
        return False
    real = [axis for axis in value.perm if not same(value.args[0].shape[axis], 1)]
    return real[-1] != max(real)
