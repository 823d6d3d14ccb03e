"""Copies nodes into the graph being built, with `If` and `While` in the place of frames."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

from thinflow.autodiff.branches import stand_in
from thinflow.core.context import building
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import SymbolicTensor
from thinflow.persistence.copying import Copier, Reference
from thinflow.persistence.frames import (
    Guards,
    Loop,
    edges,
    in_order,
    is_loop_switch,
    kind,
    reached,
)
from thinflow.tracing.building import is_stateful, set_outputs, share_captures

Values = MutableMapping[int, Any]
"""What stands for each tensor of the old graph, by its id."""


class Structurer:
    """Copies the parts of one graph."""

    def __init__(
        self, nodes: Sequence[Operation], loops: Mapping[Operation, Loop], copier: Copier
    ) -> None:
        self.loops, self.copier = loops, copier
        self._positions = {self.unit(node): index for index, node in enumerate(nodes)}
        self._branches = any(kind(node) in ("Switch", "Merge") for node in nodes)

    def unit(self, node: Operation) -> Any:
        return self.loops.get(node, node)

    def needs(self, unit: Any, values: Values) -> list[Any]:
        """The units that have to come first, other than those whose results `values` has."""
        inputs = unit.inputs[:1] if is_loop_switch(unit) else unit.inputs
        nodes = [tensor.op for tensor in inputs if id(tensor) not in values]
        nodes += [n for n in unit.control_inputs if not _is_given(n, values)]
        return list(map(self.unit, nodes))

    def compute(
        self, tensors: Sequence[SymbolicTensor], targets: Iterable[Operation], values: Values
    ) -> None:
        """Adds to `values` all of one frame that `tensors` and `targets` need."""
        roots = [*(tensor.op for tensor in tensors if id(tensor) not in values), *targets]
        needed = reached(map(self.unit, roots), lambda unit: self.needs(unit, values))
        units = sorted(needed, key=self._positions.__getitem__)
        if self.loops:
            units = in_order(units, lambda unit: self.needs(unit, values))
        if not self._branches:
            for unit in units:
                self.copy(unit, values)
            return
        guards = Guards(units, self.unit, values)
        conditions = dict.fromkeys(pair for tensor in tensors for pair in guards.of(tensor))
        wanted = [*tensors, *(guards.predicates[key] for key, _ in conditions)]
        _Region(self, guards, units, wanted, values, {}).emit()
        for key, value in conditions:
            predicate = guards.predicates[key]
            holds = raw.Equal(self.copier.read(values[id(predicate)]), value)
            message = f"A fetched tensor has no value unless {predicate.name} is {value}."
            raw.Assert(holds, [message])

    def copy(self, unit: Any, values: Values) -> None:
        if isinstance(unit, Loop):
            results = self._loop(unit, values)
        elif kind(unit) == "Switch":
            results = [values[id(unit.inputs[0])]] * 2
        else:
            results = self.copier.copy(unit, [values[id(tensor)] for tensor in unit.inputs])  # type: ignore[assignment]
        for tensor, result in zip(unit.outputs, results, strict=True):
            values.setdefault(id(tensor), result)  # A fed tensor keeps its feed.

    def _loop(self, loop: Loop, values: Values) -> list[Any]:
        positions = [loop.variable_of(each) for each in loop.exits]
        assert loop.condition is not None
        entered = {id(enter.outputs[0]): values[id(enter.inputs[0])] for enter in loop.enters}
        firsts, nexts = zip(*map(edges, loop.merges), strict=True)
        starts = [self.copier.read(entered[id(tensor)]) for tensor in firsts]
        shapes = [tensor.shape for tensor in starts]

        def function(name: str, results: Sequence[SymbolicTensor]) -> FuncGraph:
            with building(graph := FuncGraph(f"{loop.name}_{name}")):
                inner = dict(entered)
                for merge, start, shape in zip(loop.merges, starts, shapes, strict=True):
                    parameter = graph.placeholder(start.dtype, shape, "value", start.handle_data)
                    graph.parameters.append(inner.setdefault(id(merge.outputs[0]), parameter))
                self.compute(results, (), inner)
                set_outputs(graph, [self.copier.read(inner[id(tensor)]) for tensor in results])
            return graph

        # A shape that changes in the body is widened until it holds for every iteration.
        while True:
            body = function("body", nexts)
            pairs = zip(shapes, body.outputs, strict=True)
            widened = [shape.most_specific_compatible_shape(last.shape) for shape, last in pairs]
            if widened == shapes:
                break
            shapes = widened
        test = function("cond", loop.condition.outputs)
        captured = share_captures([body, test])
        body.outputs += body.internal_captures
        outputs = (raw.While if is_stateful(body, test) else raw.StatelessWhile)(
            starts + captured, cond=test, body=body, output_shapes=[t.shape for t in body.inputs]
        )
        return [outputs[position] for position in positions]


def _is_given(node: Operation, values: Values) -> bool:
    if len(node.outputs) != 1 and kind(node) != "Merge":
        return False
    return id(node.outputs[0]) in values


class _Region:
    """Units of one frame, where the predicates in `known` have those values.

    A unit that depends on another predicate waits until a Merge needs it, and then goes into an
    `If` with that Merge. What a later `If` needs of it, as a gradient does, is one more result.
    """

    def __init__(
        self,
        owner: Structurer,
        guards: Guards,
        units: Sequence[Any],
        wanted: Sequence[SymbolicTensor],
        values: Values,
        known: dict[int, bool],
    ) -> None:
        self.owner, self.guards, self.values, self.known = owner, guards, values, known
        self.units = [unit for unit in units if self._is_live(guards.units[unit])]
        self.waiting = {unit: index for index, unit in enumerate(self.units)}
        self.wanted = set(map(id, wanted))
        self.users: dict[int, list[Any]] = {}
        for unit in self.units:
            for tensor in unit.inputs:
                for key in (id(tensor), *(key for key, _ in guards.of(tensor))):
                    self.users.setdefault(key, []).append(unit)

    def _is_live(self, guard: Any) -> bool:
        return all(self.known.get(key, value) == value for key, value in guard)

    def _open(self, guard: Any) -> int | None:
        """The outermost predicate of a guard whose value is not known here."""
        return next((key for key, _ in guard if key not in self.known), None)

    def _live_inputs(self, merge: Operation) -> list[SymbolicTensor]:
        return [tensor for tensor in merge.inputs if self._is_live(self.guards.of(tensor))]

    def _choice(self, unit: Any) -> int | None:
        """The predicate that has to be known to copy a unit, if any."""
        key = self._open(self.guards.units[unit])
        if key is None and kind(unit) == "Merge":
            keys = [self._open(self.guards.of(tensor)) for tensor in self._live_inputs(unit)]
            return None if None in keys or not keys else keys[0]
        return key

    def emit(self) -> None:
        merges: list[Any] = []
        for unit in self.units:
            key = self._choice(unit)
            if key is not None and self._open(self.guards.units[unit]) is not None:
                continue
            # The Merges of one cond follow each other.
            if merges and key != self._choice(merges[0]):
                self._branch(merges)
                merges = []
            if key is not None:
                merges.append(unit)
            elif unit in self.waiting:
                self._copy(unit)
        while merges or self.waiting:
            merges = merges or list(self.waiting)
            self._branch([unit for unit in merges if self._choice(unit) == self._choice(merges[0])])
            merges = []

    def _copy(self, unit: Any) -> None:
        del self.waiting[unit]
        if kind(unit) != "Merge":
            self.owner.copy(unit, self.values)
            return
        for tensor in self._live_inputs(unit):
            if self._open(self.guards.of(tensor)) is None:
                value = self.owner.copier.read(self.values[id(tensor)], unit)
                index = next(i for i, each in enumerate(unit.inputs) if each is tensor)
                self.values.setdefault(id(unit.outputs[0]), value)
                self.values.setdefault(id(unit.outputs[1]), convert_to_tensor(index))
                return

    def _branch(self, roots: Sequence[Any]) -> None:
        """Adds one `If` for `roots`, which wait for the same predicate, and for what they need."""
        key: Any = self._choice(roots[0])

        def needs(unit: Any) -> list[Any]:
            return [other for other in self.owner.needs(unit, {}) if other in self.waiting]

        for other in sorted(reached(roots, needs), key=self.waiting.__getitem__):
            if other in self.waiting and self._choice(other) != key:
                self._branch([other])
        group = reached([unit for unit in roots if unit in self.waiting], needs)
        units = sorted(group, key=self.waiting.__getitem__)
        for unit in units:
            del self.waiting[unit]
        used = [tensor for unit in units for tensor in unit.outputs if self._is_used(tensor)]
        graphs, scopes = [], []
        for value in (True, False):
            graphs.append(FuncGraph(f"cond_{value}".lower()))
            scopes.append(ChainMap({}, self.values))
            with building(graphs[-1]):
                known = {**self.known, key: value}
                _Region(self.owner, self.guards, units, used, scopes[-1], known).emit()
        self._join(self.values[id(self.guards.predicates[key])], graphs, scopes, used)

    def _is_used(self, tensor: SymbolicTensor) -> bool:
        if id(tensor) in self.values:
            return False
        users = self.users.get(id(tensor), ())
        return id(tensor) in self.wanted or any(user in self.waiting for user in users)

    def _join(self, predicate: Any, graphs: Any, scopes: Any, used: Sequence[Any]) -> None:
        read = self.owner.copier.read
        returned, outputs = [], ([], [])  # type: ignore[var-annotated]
        for tensor in used:
            found = [scope.get(id(tensor)) for scope in scopes]
            live = [value for value in found if value is not None]
            if not live:
                continue
            first = live[0].handle if isinstance(live[0], Reference) else live[0]
            if live[0] is live[-1] and first.graph not in graphs:  # type: ignore[union-attr]
                self.values[id(tensor)] = live[0]  # The branches only hand it on.
                continue
            returned.append(tensor)
            for index, graph in enumerate(graphs):
                with building(graph):
                    found[index] = found[index] if found[index] is None else read(found[index])
            like = found[0] if found[0] is not None else found[1]
            for graph, value, own in zip(graphs, found, outputs, strict=True):
                with building(graph):
                    own.append(stand_in(like) if value is None else value)
        if not returned and not any(graph.control_outputs for graph in graphs):
            return
        for graph, own in zip(graphs, outputs, strict=True):
            set_outputs(graph, own)
        results = (raw.If if is_stateful(*graphs) else raw.StatelessIf)(
            read(predicate),
            share_captures(graphs),
            Tout=[tensor.dtype for tensor in graphs[0].outputs],
            then_branch=graphs[0],
            else_branch=graphs[1],
        )
        self.values.update(zip(map(id, returned), results, strict=True))
