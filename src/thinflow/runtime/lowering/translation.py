"""Lowers the steps of a graph to primitives."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from thinflow.compiler import ir
from thinflow.compiler.ir import Builder, NotLowerable, Scope, Value
from thinflow.core import dtypes
from thinflow.core.errors import OpError
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.resources import Cell
from thinflow.ops.control.basics import Const
from thinflow.ops.control.functional import CASES, IFS, WHILES
from thinflow.runtime.flatten import FlatGraph, Step, flatten
from thinflow.runtime.interpreter import hidden_state
from thinflow.runtime.lowering import dense_lists
from thinflow.runtime.lowering.branches import lower_case, lower_if
from thinflow.runtime.lowering.dense_lists import DenseList, Ranges
from thinflow.runtime.lowering.descriptions import Lowerings, general_lowering
from thinflow.runtime.lowering.loops import lower_while
from thinflow.runtime.lowering.stand_ins import (
    Described,
    Holding,
    Ledger,
    Lowering,
    Opaque,
    VariableState,
)

_CONTROL = {
    **dict.fromkeys(IFS, lower_if),
    **dict.fromkeys(CASES, lower_case),
    **dict.fromkeys(WHILES, lower_while),
}


class BadOperands(NotLowerable):
    """An op's rules reject its operands. Its kernel reports that, if the program gets so far."""

    def __init__(self, node: Operation, error: Exception, by_lowering: bool) -> None:
        super().__init__(str(error))
        self.node, self.error, self.by_lowering = node, error, by_lowering


def is_part(value: Lowering) -> bool:
    """Whether its size is known only once the call is over, so that nothing in it can use it."""
    return isinstance(value, Value) and value.op == "part"


@dataclass
class Writes:
    """The variables that some steps may write."""

    registers: set[int] = field(default_factory=set)
    nodes: dict[Operation, None] = field(default_factory=dict)
    """Those with a hidden variable."""


class Mark(NamedTuple):
    """A point to which lowering can go back."""

    changes: int
    replaced: int
    effects: int


class Translator:
    def __init__(self, builder: Builder, lowering_of: Lowerings = general_lowering) -> None:
        self.builder, self._lowering_of = builder, lowering_of
        self.ledger = Ledger(builder)
        self.ranges: Ranges = {}
        self.hidden: dict[Cell, VariableState] = {}
        self._flat: dict[FuncGraph, FlatGraph] = {}
        self._writes: dict[FuncGraph, Writes] = {}

    def flat(self, graph: FuncGraph) -> FlatGraph:
        if graph not in self._flat:
            self._flat[graph] = flatten(graph)
        return self._flat[graph]

    def call(self, graph: FuncGraph, arguments: Sequence[Lowering]) -> list[Lowering]:
        flat, registers, origin = self.flat(graph), dict(enumerate(arguments)), self.builder.origin
        for step in flat.steps:
            results = self.lower(step.node, [registers[number] for number in step.inputs])
            if any(map(is_part, results)):
                raise NotLowerable(f"the size of {step.node.type} depends on data")
            registers.update(zip(step.outputs, results, strict=True))
        self.builder.origin = origin
        return [registers[number] for number in flat.outputs]

    def lower(self, node: Operation, inputs: list[Lowering]) -> list[Lowering]:
        op, attrs = node.op_def, node.attrs
        self.builder.origin = node
        if op is Const:
            return [ir.wrap(attrs["value"], attrs["dtype"])]
        if op in _CONTROL:
            return _CONTROL[op](self, attrs, inputs)
        kinds = set(map(type, inputs))
        if Opaque in kinds:
            raise NotLowerable(f"{op.name} has an input that compiled code cannot hold")
        if op.name in dense_lists.RULES or DenseList in kinds:
            return self._list_op(node, inputs)
        if (lower := self._lowering_of(node)) is None:
            raise NotLowerable(f"{op.name} has no lowering")
        shapes_fit = False
        try:
            if op.shape is not None:
                op.call_rule("shape", list(map(Described, inputs)), attrs)  # type: ignore[arg-type]
            shapes_fit = True
            if op.state is not None:
                inputs = [*inputs, self.hidden_variable(node)]
            return lower(inputs, attrs)
        except (ValueError, OpError) as error:
            raise BadOperands(node, error, by_lowering=shapes_fit) from None

    def _list_op(self, node: Operation, inputs: list[Lowering]) -> list[Lowering]:
        rule = dense_lists.RULES.get(node.type) or dense_lists.GENERAL_RULES.get(node.type)
        held = {x.dtype for x in inputs if isinstance(x, DenseList)}
        held.add(node.attrs.get("element_dtype") or next(iter(held), dtypes.variant))
        pairs = zip(inputs, node.inputs, strict=True)
        all_dense = all(isinstance(x, DenseList) is (t.dtype is dtypes.variant) for x, t in pairs)
        if rule is None or len(held) > 1 or not all_dense:
            raise NotLowerable(f"{node.type} has no lowering for this list")
        ir.require_native(held.pop())
        return [*rule(self.ranges, node.attrs, *inputs)]

    def hidden_variable(self, node: Operation) -> VariableState:
        cell = hidden_state(node)
        if not isinstance(cell, Cell):
            raise NotLowerable(f"the state of {node.type} is no variable")
        if cell not in self.hidden:
            self.hidden[cell] = VariableState(self.ledger, cell, cell, cell.value_shape, True)
        return self.hidden[cell]

    def writes_of(self, steps: Sequence[Step]) -> Writes:
        found = Writes()
        origin_of: dict[int, int] = {}
        for step in steps:
            node, op = step.node, step.node.op_def
            inputs = [origin_of.get(number, number) for number in step.inputs]
            if op in _CONTROL:
                arguments = inputs if op in WHILES else inputs[1:]
                for graph in node.functions:
                    inner = self._writes_in(graph)
                    found.registers.update(
                        arguments[n] for n in inner.registers if n < len(arguments)
                    )
                    found.nodes.update(inner.nodes)
                if op in WHILES:  # A loop passes its handles through.
                    origin_of.update(zip(step.outputs, inputs, strict=True))
            elif op.lower is not None and (op.effects or op.state is not None):
                pairs = zip(inputs, node.inputs, strict=True)
                found.registers.update(n for n, x in pairs if x.dtype is dtypes.resource)
                if op.state is not None:
                    found.nodes[node] = None
        return found

    def _writes_in(self, graph: FuncGraph) -> Writes:
        if graph not in self._writes:
            self._writes[graph] = self.writes_of(self.flat(graph).steps)
        return self._writes[graph]

    def written_by(
        self, graphs: Sequence[FuncGraph], arguments: Sequence[Lowering]
    ) -> list[VariableState]:
        found: list[Lowering] = []
        for writes in map(self._writes_in, graphs):
            found += [arguments[n] for n in sorted(writes.registers) if n < len(arguments)]
            found += map(self.hidden_variable, writes.nodes)
        return [state for state in dict.fromkeys(found) if isinstance(state, VariableState)]

    def mark(self) -> Mark:
        ledger = self.ledger
        return Mark(len(ledger.changes), len(ledger.replaced), len(self.builder.scope.effects))

    def undo(self, mark: Mark) -> None:
        """Forgets the writes and checks since `mark`."""
        del self.builder.scope.effects[mark.effects :], self.ledger.replaced[mark.replaced :]
        while len(self.ledger.changes) > mark.changes:
            state, before = self.ledger.changes.pop()
            state.now = before

    @contextlib.contextmanager
    def inside(
        self, scope: Scope, written: Sequence[VariableState], is_branch: bool = False
    ) -> Iterator[None]:
        """For a branch or a loop's body. What it may write is read anew in it, and after it."""
        ledger, outer = self.ledger, self.builder.scope
        if any(state.now.scope is not outer or state.now.replaced for state in written):
            raise NotLowerable("a variable is written through a handle that is chosen at run time")
        for state in written:
            state.change(Holding(scope))
        ledger.branches += [scope] * is_branch
        try:
            with self.builder.inside(scope):
                yield
        finally:
            del ledger.branches[len(ledger.branches) - is_branch :]
        for state in written:
            state.change(Holding(outer))
