"""Lowers the steps of a graph to primitives."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from thinflow.compiler import ir
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Builder, NotLowerable, Value
from thinflow.core import dtypes
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.resources import Cell
from thinflow.ops.control.basics import Const
from thinflow.ops.control.functional import CASES, IFS, WHILES
from thinflow.runtime import dense_lists
from thinflow.runtime.branches import lower_case, lower_if
from thinflow.runtime.dense_lists import DenseList
from thinflow.runtime.flatten import FlatGraph, Step, flatten
from thinflow.runtime.interpreter import hidden_state
from thinflow.runtime.loops import lower_while
from thinflow.runtime.stand_ins import Described, Opaque, VariableState

_CONTROL = {
    **dict.fromkeys(IFS, lower_if),
    **dict.fromkeys(CASES, lower_case),
    **dict.fromkeys(WHILES, lower_while),
}


def may_lower(node: Operation) -> bool:
    """False where no shapes could help."""
    op = node.op_def
    if op in _CONTROL or op.name in dense_lists.RULES:
        return True
    return op.lower is not None and all(
        dtype.name in ir.NATIVE or not dtype.is_numpy_compatible
        for dtype in node.attrs.output_dtypes
    )


@dataclass
class Writes:
    """The variables that some steps may write."""

    registers: set[int] = field(default_factory=set)
    nodes: dict[Operation, None] = field(default_factory=dict)
    """Those with a hidden variable."""


class Translator:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.journal: list[tuple[VariableState, Value | None]] = []
        self.ranges: dict[Value, tuple[Dim, Dim]] = {}
        self.hidden: dict[Cell, VariableState] = {}
        self._flat: dict[FuncGraph, FlatGraph] = {}
        self._writes: dict[FuncGraph, Writes] = {}

    def flat(self, graph: FuncGraph) -> FlatGraph:
        if graph not in self._flat:
            self._flat[graph] = flatten(graph)
        return self._flat[graph]

    def call(self, graph: FuncGraph, arguments: Sequence[Any]) -> list[Any]:
        flat, registers, origin = self.flat(graph), dict(enumerate(arguments)), self.builder.origin
        for step in flat.steps:
            results = self.lower(step.node, [registers[number] for number in step.inputs])
            registers.update(zip(step.outputs, results, strict=True))
        self.builder.origin = origin
        return [registers[number] for number in flat.outputs]

    def lower(self, node: Operation, inputs: list[Any]) -> list[Any]:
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
        if op.lower is None:
            raise NotLowerable(f"{op.name} has no lowering")
        if op.shape is not None:
            op.call_rule("shape", list(map(Described, inputs)), attrs)
        if op.state is not None:
            inputs = [*inputs, self.hidden_variable(node)]
        return op.call_rule("lower", inputs, attrs)

    def _list_op(self, node: Operation, inputs: list[Any]) -> list[Any]:
        rule = dense_lists.RULES.get(node.type) or dense_lists.GENERAL_RULES.get(node.type)
        held = {x.dtype for x in inputs if isinstance(x, DenseList)}
        held.add(node.attrs.get("element_dtype") or next(iter(held)))
        if rule is None or len(held) > 1:
            raise NotLowerable(f"{node.type} has no lowering for this list")
        ir.require_native(held.pop())
        return rule(self.ranges, node.attrs, *inputs)

    def hidden_variable(self, node: Operation) -> VariableState:
        cell = hidden_state(node)
        if not isinstance(cell, Cell):
            raise NotLowerable(f"the state of {node.type} is no variable")
        if cell not in self.hidden:
            shape = None if cell.array is None else cell.array.shape
            self.hidden[cell] = VariableState(self.builder, self.journal, cell, shape, frozen=False)
        return self.hidden[cell]

    def writes_of(self, steps: Sequence[Step]) -> Writes:
        found, origin_of = Writes(), {}  # type: ignore[var-annotated]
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
        self, graphs: Sequence[FuncGraph], arguments: Sequence[Any]
    ) -> list[VariableState]:
        found: list[Any] = []
        for writes in map(self._writes_in, graphs):
            found += [arguments[n] for n in sorted(writes.registers) if n < len(arguments)]
            found += map(self.hidden_variable, writes.nodes)
        return [state for state in dict.fromkeys(found) if isinstance(state, VariableState)]

    def mark(self) -> tuple[int, int]:
        return len(self.journal), len(self.builder.scope.effects)

    def undo(self, mark: tuple[int, int]) -> None:
        """Forgets the writes and checks since `mark`."""
        del self.builder.scope.effects[mark[1] :]
        while len(self.journal) > mark[0]:
            state, state.written = self.journal.pop()  # type: ignore[has-type]

    @contextlib.contextmanager
    def apart(self, carried: Sequence[VariableState]) -> Iterator[None]:
        """For a branch or a loop's body: afterwards, the variables have their earlier values."""
        start = len(self.journal)
        yield
        if not {state for state, _ in self.journal[start:]} <= set(carried):
            raise NotLowerable("a variable is written through a handle that is chosen at run time")
        self.undo((start, len(self.builder.scope.effects)))
