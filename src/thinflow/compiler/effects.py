"""Limits how far fusion may put work off, so that variables can be updated in place, in order.

A variable's new value can be computed in its memory only if the old value is dead by then. And it
has to be there before the next check, since a call that fails keeps the assignments before it.
The first holds for any buffer of which a part is replaced, such as a list in a loop.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from thinflow.compiler.extents import hint, same_shape
from thinflow.compiler.ir import Scope, Value
from thinflow.compiler.prim.variables import assigned_by
from thinflow.compiler.primitives import ANCHORS, LEAVES, POINTWISE, RENAMES, VIEWS, Kind
from thinflow.compiler.sites import unrenamed

_PARTIAL_UPDATES = frozenset({"scatter", "dynamic_update"})
_UPDATES = _PARTIAL_UPDATES | {"copy"}
_MOVABLE = POINTWISE | VIEWS | ANCHORS | {"take", "copy", "iota", "const", "parameter"}


def _first_write(value: Value) -> Value:
    """Of the nodes that make a value by changing one buffer in turn, the first."""
    while value.op in _UPDATES or value.op == "output":
        before = value.args[0].args[value.number] if value.op == "output" else value.args[0]
        while before.op in RENAMES:
            before = before.args[0]
        if before.op not in _UPDATES or before.scope is not value.scope:
            break
        value = before
    return value


def _last_moments(
    values: Sequence[Value], homes: Mapping[Value, Value]
) -> tuple[dict[Value, float], dict[Value, float]]:
    """Two indices, for the values of one scope that are in a variable's memory.

    The first is where each is overwritten. The second is where one that is assigned is needed.
    """
    overwritten: dict[Value, float] = {}
    needed: dict[Value, float] = {}
    next_write: dict[Value, float] = {}
    next_use: dict[Value, float] = {}
    limit = math.inf
    for node in reversed(values):
        if node.op == "assign":
            home, value = node.args
            needed[value] = limit = min(limit, next_use.get(home, limit))
            overwritten[value] = next_write.get(home, math.inf)
            next_write[home] = next_use[home] = _first_write(value).index
        elif node.op == "read":
            overwritten[node] = next_write.get(node.args[0], math.inf)
            next_use[node.args[0]] = node.index
        elif node.op == "pin" and node in homes:
            overwritten[node] = next_write.get(homes[node], math.inf)
        elif node.kind in (Kind.EFFECT, Kind.CONTROL, Kind.ANCHOR, Kind.WRITTEN):
            # Assignments happen in order, so none should wait for long work either.
            limit = min(limit, node.index)
            next_write.update(dict.fromkeys(assigned_by(node), node.index))
    return overwritten, needed


def _replaced_buffers(values: Sequence[Value]) -> dict[Value, Value]:
    """For each buffer of the scope's own, the first node that replaces a part of it."""
    found: dict[Value, Value] = {}
    for node in values:
        buffer = unrenamed(node.args[0]) if node.op in _PARTIAL_UPDATES else None
        if buffer is not None and buffer.scope is node.scope and _may_be_reused(buffer):
            found.setdefault(buffer, node)
    return found


def _may_be_reused(buffer: Value) -> bool:
    """Only a loop's parameters are not the caller's."""
    return buffer.op not in VIEWS and (buffer.op != "parameter" or buffer.scope.depth > 1)


def _is_written_back(part: Value, update: Value) -> bool:
    """Whether the update replaces just this part, and so may read it as it goes."""
    return (
        (part.op, update.op) == ("dynamic_slice", "dynamic_update")
        and part.args == (update.args[0], *update.args[2:])
        and same_shape(part.shape, update.args[1].shape)
    )


def _takes_part(value: Value) -> bool:
    """Whether storing it is likely to cost less than a copy of its operand would."""
    shrinks = hint(value.size) < hint(value.args[0].size)
    return value.op in ANCHORS or value.op in ("take", "copy") or (value.op in VIEWS and shrinks)


def _readers(values: Sequence[Value], overwritten: dict[Value, float]) -> dict[Value, float]:
    """Those that take from a variable's memory, each with the index at which that changes."""
    depends, found = dict(overwritten), {}
    for value in values:
        expiry = min((depends.get(arg, math.inf) for arg in value.args), default=math.inf)
        if expiry == math.inf or value.op in LEAVES:
            continue
        if _takes_part(value):
            found[value] = expiry
        elif value.op in POINTWISE or (value.op in VIEWS and value.op != "broadcast"):
            depends.setdefault(value, expiry)
    return found


def _movable(value: Value, place: float) -> list[Value]:
    """A value and what it needs from `place` on, or nothing if any of that has to stay."""
    found, pending = {value}, [value]
    while pending:
        item = pending.pop()
        if item.index == place or item.op not in _MOVABLE:
            return []
        later = {arg for arg in item.args if arg.index >= place} - found
        found |= later
        pending += later
    return list(found)


class Deadlines:
    """Says which values must not be computed inside a later kernel.

    It first moves the readers of a variable's old value to before its update, which renumbers
    `values` and sorts them again.
    """

    def __init__(self, values: list[Value]) -> None:
        self._owners = {
            scope: node for node in values if node.kind is Kind.CONTROL for scope in node.scopes
        }
        self._before: dict[Value, float] = {}
        if any(value.op == "assign" or value.op in _PARTIAL_UPDATES for value in values):
            self._read_first(values)
            readers, needed = self._find(values)
            self._before = {x: place for x, place in readers.items() if x.index < place}
            for value, place in needed.items():
                self._before[value] = min(place, self._before.get(value, place))

    @staticmethod
    def _find(values: list[Value]) -> tuple[dict[Value, float], dict[Value, float]]:
        by_scope: dict[Scope, list[Value]] = {}
        homes: dict[Value, Value] = {}
        for value in values:
            by_scope.setdefault(value.scope, []).append(value)
            if value.op in ("read", "assign"):
                homes[value if value.op == "read" else value.args[1]] = value.args[0]
            elif value.op in RENAMES and value.args[0] in homes:
                homes[value] = homes[value.args[0]]
        readers: dict[Value, float] = {}
        assigned: dict[Value, float] = {}
        for own in by_scope.values():
            overwritten, needed = _last_moments(own, homes)
            updates = _replaced_buffers(own)
            for part, place in _readers(own, {x: y.index for x, y in updates.items()}).items():
                update = updates.get(unrenamed(part.args[0]))
                may_join = update is not None and _is_written_back(part, update)
                readers[part] = place + 0.25 * may_join
            for part, place in _readers(own, overwritten).items():
                readers[part] = min(place, readers.get(part, place))
            assigned |= needed
        return readers, assigned

    def _read_first(self, values: list[Value]) -> None:
        places: dict[Value, float] = {}
        for reader, place in self._find(values)[0].items():
            for value in _movable(reader, place) if reader.index > place else ():
                places[value] = min(place - 0.5, places.get(value, place))
        if places:
            indices = [value.index for value in values]
            values.sort(key=lambda value: places.get(value, value.index))
            for value, index in zip(values, indices, strict=True):
                value.index = index

    def allows(self, value: Value, root: Value) -> bool:
        """Whether the kernel of `root` may compute `value`."""
        if value not in self._before:
            return True
        while root.scope is not value.scope and root.scope in self._owners:
            root = self._owners[root.scope]
        return root.index < self._before[value]
