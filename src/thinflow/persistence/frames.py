"""Finds the loops and the branches in a graph of Switch, Merge, Enter and Exit nodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import Operation
from thinflow.core.tensor import SymbolicTensor

Guard = tuple[tuple[int, bool], ...]
"""What has to hold for a tensor to be computed: predicates by id, outermost first, with values."""


def kind(node: Any) -> str:
    """A node's type, the same whether or not it hands on a reference."""
    return node.type.removeprefix("Ref")


def origin(tensor: SymbolicTensor, through: Collection[str] = ("Identity",)) -> SymbolicTensor:
    """The tensor that nodes of the kinds in `through` only hand on."""
    while kind(tensor.op) in through:
        tensor = tensor.op.inputs[0]
    return tensor


def is_loop_switch(node: Any) -> bool:
    return kind(node) == "Switch" and origin(node.inputs[1]).op.type == "LoopCond"


def reached(roots: Iterable[Any], needs: Callable[[Any], Iterable[Any]]) -> set[Any]:
    """`roots`, and all that they need."""
    found = set(roots)
    stack = list(found)
    while stack:
        for other in needs(stack.pop()):
            if other not in found:
                found.add(other)
                stack.append(other)
    return found


def in_order(units: Iterable[Any], needs: Callable[[Any], Sequence[Any]]) -> list[Any]:
    """Each after those that it needs, and otherwise as given."""
    seen: set[Any] = set()
    ordered = []
    stack = [(unit, False) for unit in units][::-1]
    while stack:
        unit, ready = stack.pop()
        if ready:
            ordered.append(unit)
        elif unit not in seen:
            seen.add(unit)
            stack += [(unit, True), *((other, False) for other in reversed(needs(unit)))]
    return ordered


@dataclass(eq=False)
class Loop:
    """One frame. Seen from outside it is like a node, with inputs, outputs and control inputs."""

    name: str
    outer: Loop | None
    enters: list[Operation] = field(default_factory=list)
    merges: list[Operation] = field(default_factory=list)
    """One for each loop variable."""
    exits: list[Operation] = field(default_factory=list)
    condition: Operation | None = None
    type = "Loop"

    @property
    def inputs(self) -> list[SymbolicTensor]:
        return [enter.inputs[0] for enter in self.enters]

    @property
    def control_inputs(self) -> list[Operation]:
        return [other for enter in self.enters for other in enter.control_inputs]

    @property
    def outputs(self) -> list[SymbolicTensor]:
        return [each.outputs[0] for each in self.exits]

    def variable_of(self, exit_node: Operation) -> int:
        """The position of the loop variable whose last value a node gives."""
        source = origin(exit_node.inputs[0], ("Identity", "Switch")).op
        if source not in self.merges or self.condition is None:
            raise InvalidArgumentError.of(
                f"The {exit_node.describe()} leaves the loop {self.name!r}, which does not have "
                "the form that tf.while_loop gives."
            )
        return self.merges.index(source)


def edges(merge: Operation) -> tuple[SymbolicTensor, SymbolicTensor]:
    """What a loop variable is at first, and what it is next."""
    first, following = sorted(merge.inputs, key=lambda t: kind(t.op) == "NextIteration")
    return first, following


def frames_of(nodes: Sequence[Operation]) -> dict[Operation, Loop | None]:
    """The innermost loop that the results of each node are in. A node outside may be left out."""
    loops: dict[tuple[Loop | None, str], Loop] = {}
    frames: dict[Operation, Loop | None] = {}
    for node in nodes:
        sources = (*(tensor.op for tensor in node.inputs), *node.control_inputs)
        frame = next(filter(None, map(frames.get, sources)), None)
        if kind(node) == "Enter":
            name = node.attrs["frame_name"]
            frame = loops.setdefault((frame, name), Loop(name, frame))
            frame.enters.append(node)
        elif frame is None:
            continue
        elif kind(node) == "Exit":
            frame.exits.append(node)
            frame = frame.outer
        elif node.type == "LoopCond":
            frame.condition = node
        elif kind(node) == "Merge" and "NextIteration" in (kind(t.op) for t in node.inputs):
            frame.merges.append(node)
        frames[node] = frame
    return frames


def find_loops(nodes: Sequence[Operation], ends: Iterable[Operation]) -> dict[Operation, Loop]:
    """The loop that each Exit among `nodes` leaves. `ends` have to be outside every loop."""
    frames = frames_of(nodes)
    for node in ends:
        if (frame := frames.get(node)) is not None:
            raise InvalidArgumentError.of(
                f"The {node.describe()} is inside the loop {frame.name!r}, so it cannot be fetched."
            )
    return {node: loop for loop in dict.fromkeys(frames.values()) if loop for node in loop.exits}


class Guards:
    """Under which conditions each unit of one frame runs, and each of its tensors has a value."""

    def __init__(
        self, units: Sequence[Any], producer: Callable[[Operation], Any], given: Collection[int]
    ) -> None:
        """`given` has the ids of the tensors that come from elsewhere."""
        self.units: dict[Any, Guard] = {}
        self.tensors: dict[int, Guard] = {}
        self.predicates: dict[int, SymbolicTensor] = {}
        for unit in units:
            guards = [self.of(tensor) for tensor in unit.inputs]
            if kind(unit) == "Merge":
                guard = tuple(pair for pair in guards[0] if all(pair in each for each in guards))
            else:
                if unit.type != "ControlTrigger":
                    guards += [self.units.get(producer(each), ()) for each in unit.control_inputs]
                longest_first = sorted(guards, key=len, reverse=True)
                guard = tuple(dict.fromkeys(pair for each in longest_first for pair in each))
            self.units[unit] = guard
            self.tensors.update(dict.fromkeys(map(id, unit.outputs), guard))
            if kind(unit) == "Switch" and not is_loop_switch(unit):
                predicate = unit.inputs[1]
                while predicate.op.type == "Identity" and id(predicate) not in given:
                    predicate = predicate.op.inputs[0]
                self.predicates[key := id(predicate)] = predicate
                for value, output in zip((False, True), unit.outputs, strict=True):
                    self.tensors[id(output)] = tuple(dict.fromkeys((*guard, (key, value))))

    def of(self, tensor: SymbolicTensor) -> Guard:
        return self.tensors.get(id(tensor), ())
