"""Decides which values share a kernel, and so which are ever in memory.

One pass runs from the results back to the inputs. Each value learns the sites at which kernels
need it, down to the position of each element. Then it is either computed at those sites, stored by
the first kernel that needs it (its host), or the root of kernels of its own.
"""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from thinflow.compiler.effects import Deadlines
from thinflow.compiler.evaluate import TRANSCENDENTAL
from thinflow.compiler.extents import hint
from thinflow.compiler.forms import Index, unsplit
from thinflow.compiler.ir import Scope, Value
from thinflow.compiler.primitives import (
    ALONG_ONE_AXIS,
    ANCHORS,
    LEAVES,
    PIECEWISE,
    POINTWISE,
    RENAMES,
    VIEWS,
)
from thinflow.compiler.simplify import uniform
from thinflow.compiler.sites import (
    Group,
    Reach,
    Site,
    groups_of,
    moves_last_axis,
    operands_of,
    unrenamed,
)

_COSTLY = frozenset({*TRANSCENDENTAL, "div", "rem", "sqrt", "philox"})

# LLVM's time is superlinear in a block's length.
_MOST_WEIGHT = 240
_COLD_FROM = 1 << 16


def weight(op: str) -> int:
    """Roughly how many instructions a primitive takes."""
    return 1 if op not in _COSTLY else 16 if op in TRANSCENDENTAL else 60 if op == "philox" else 4


@dataclass
class Liveness:
    values: list[Value]
    """In program order."""
    users: dict[Value, int]
    carried: dict[Value, set[int]]
    """For each branch and loop, the numbers of the results that matter."""
    deadlines: Deadlines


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
    values = sorted(users, key=lambda value: value.index)
    return Liveness(values, users, carried, Deadlines(values))


class Fusion:
    """`groups` has the kernels of each root, and `kept` the values that other steps read."""

    def __init__(self, live: Liveness, results: Iterable[Value]) -> None:
        self.live = live
        self.groups: dict[Value, list[Group]] = {}
        self.kept = set(results)
        self._sites: dict[Value, list[Site]] = {value: [] for value in live.values}
        self._anchors = [value.index for value in live.values if value.op in ANCHORS]
        for value in reversed(live.values):
            self._decide(value, self._sites.pop(value))

    def _decide(self, value: Value, sites: list[Site]) -> None:
        if value.op in LEAVES:
            return
        if value.op in ("check", "branch", "loop"):
            self._control(value)
        elif value.op == "assign":
            self.kept.add(value.args[1])
        elif value.op == "kernel":
            self.groups[value] = [Group(value)]
            self._keep(map(unrenamed, value.args), value)
        elif (sites or value in self.kept) and not self._fused(value, _distinct(sites)):
            self._make_root(value)

    def _fused(self, value: Value, sites: list[Site]) -> bool:
        """Has the kernels that need the value compute it, if they can and should."""
        if value.op in PIECEWISE or value.op in ALONG_ONE_AXIS:
            return False
        if value.op in VIEWS or value.op == "take":
            fits = value not in self.kept and all(self._view_fits(value, site) for site in sites)
            return fits and self._inline(sites)
        if value not in self.kept and self._repeatable(value, sites):
            return self._inline(sites)
        return self._place_once(value, sites)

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
            self._sites[value].append(Site(Group(user), value, Index((), ()), Reach.MEMORY))

    def _place_once(self, value: Value, sites: list[Site]) -> bool:
        """Computes the value in the first kernel that needs it, if it can be."""
        first = min(sites, key=_position, default=None)
        if first is None or value.op == "copy" or not self._fits(value, first):
            return False
        shared = len(sites) > 1 or value in self.kept
        alone = sum(site.group is first.group for site in sites) == 1
        if shared and (first.reach is not Reach.SAME or not alone):
            return False
        inlined = self._inline([first])
        first.hosts = inlined and shared
        return inlined

    def _fits(self, value: Value, site: Site) -> bool:
        group = site.group
        if group.root.scope is not value.scope or group.weight > _MOST_WEIGHT:
            return False
        if not self.live.deadlines.allows(value, group.root):
            return False
        if value.op not in ANCHORS:
            return site.reach <= Reach.SOME and not (value.op == "philox" and _awaits_anchor(site))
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
        if not self.live.deadlines.allows(value, site.group.root):
            return False
        if site.reach is Reach.MEMORY:
            return value.op != "take"
        return site.moved_only or not moves_last_axis(value)

    def _repeatable(self, value: Value, sites: list[Site]) -> bool:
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
        groups = self.groups[value] = [*groups_of(value, sorted(self.live.carried.get(value, ())))]
        for group in groups:
            if group.tops[-1].value is value:
                inlined = self._inline(group.tops)
                assert inlined, f"{value} does not fit its own loops"
            else:
                self._add(group.tops)

    def _add(self, sites: Iterable[Site]) -> None:
        for site in sites:
            site.group.sites.append(site)
            self._sites[site.value].append(site)

    def _inline(self, sites: Sequence[Site]) -> bool:
        """Computes a value at all of these sites, or at none if one of them has the wrong loops."""
        needs = [found for site in sites if (found := operands_of(site)) is not None]
        if len(needs) < len(sites):
            return False
        for site, operands in zip(sites, needs, strict=True):
            group, op, site.operands = site.group, site.value.op, operands
            group.weight += 0.25 if op in VIEWS else weight(op)
            if op in ANCHORS:
                group.anchor = site
            elif op == "philox":  # It needs the innermost loop as it is now.
                group.takes_anchor = unsplit(group.variables)[-1].splittable = False
            self._add(operands)
        return True


def _distinct(sites: list[Site]) -> list[Site]:
    """One for each element that a kernel needs. It becomes the twin of the others."""
    if len(sites) == 1:
        return sites
    found: dict[Hashable, Site] = {}
    for site in sites:
        stays = site.reach is Reach.MEMORY, site.loaded, site.adjacent
        first = found.setdefault(
            (site.group, site.index.flat.current().key, site.reduced, stays), site
        )
        if first is not site:
            site.twin = first
            first.reach = max(first.reach, site.reach)
            first.moved_only = first.moved_only and site.moved_only
    return list(found.values())


def _awaits_anchor(site: Site) -> bool:
    """Whether the kernel may yet become an epilogue, which is worth more than fused random bits."""
    waiting = (each.value for each in site.group.sites if each.reach <= Reach.PERMUTED)
    for value in waiting:
        while value.op in POINTWISE or value.op in RENAMES or value.op == "transpose":
            value = value.args[0]
        if value.op in ANCHORS and value.index < site.value.index:
            return True
    return False


def _position(site: Site) -> tuple[int, int, int]:
    return site.group.root.index, site.group.part, site.reach
