"""A function graph as one list of steps: calls inlined, copies dropped, unused nodes pruned."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from thinflow.core.dtypes import DType, resource
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.shapes import TensorShape
from thinflow.ops.control.basics import PASSES_THROUGH
from thinflow.ops.control.functional import CALLS, WHILES


@dataclass(eq=False, slots=True)
class Step:
    """One node, with its inputs and outputs as numbers of registers."""

    node: Operation
    inputs: list[int]
    outputs: range
    required: bool
    """Whether it runs even if nothing uses its results."""
    has_effects: bool = False
    """Whether it changes any state. No other step moves across it, since that one may fail."""
    is_lap: bool = False
    """Whether it is a loop with one more input and output, as `loops.lower_lap` describes."""

    @property
    def is_loop(self) -> bool:
        return self.node.op_def in WHILES

    @property
    def is_read(self) -> bool:
        return self.node.type == "ReadVariableOp"

    @property
    def waits_for_all(self) -> bool:
        """A loop does so too, since it may end only because an earlier step fails."""
        return self.has_effects or self.is_loop

    @property
    def may_write_variables(self) -> bool:
        node = self.node
        return self.has_effects and (node.op_def.lower is None or _takes_resource(node))


def _takes_resource(node: Operation) -> bool:
    return any(tensor.dtype is resource for tensor in node.inputs)


def _changes_state(node: Operation) -> bool:
    op = node.op_def
    if op.has_functions and not op.effects:
        return any(_changes_state(inner) for graph in node.functions for inner in graph.nodes)
    return op.effects or op.state is not None or (op.stateful and not _takes_resource(node))


@dataclass
class FlatGraph:
    """The first `arity` registers are the graph's inputs."""

    name: str
    arity: int
    registers: int
    steps: list[Step]
    outputs: list[int]
    dtypes: list[DType]
    """Of the inputs."""
    captured_from: int
    """The first input that is a capture, and so is the same in most calls."""
    shapes: Sequence[TensorShape] = ()
    """What the signature says of the first inputs."""
    unchanged: dict[tuple[int, DType], int] = field(default_factory=dict)
    """The source of each bitcast's result, by its dtype. So quantized ops pass plain integers."""


def flatten(graph: FuncGraph) -> FlatGraph:
    dtypes = [tensor.dtype.base_dtype for tensor in graph.inputs]
    flat = FlatGraph(graph.name, len(dtypes), len(dtypes), [], [], dtypes, len(graph.parameters))
    flat.shapes = [tensor.shape for tensor in graph.parameters]
    flat.outputs = _inline(flat, graph, range(flat.arity))
    flat.steps = prune(flat.steps, flat.outputs)
    return flat


def prune(steps: Sequence[Step], outputs: Sequence[int]) -> list[Step]:
    live, kept = set(outputs), []
    for step in reversed(steps):
        if step.required or not live.isdisjoint(step.outputs):
            live.update(step.inputs)
            kept.append(step)
    return kept[::-1]


def _inline(flat: FlatGraph, graph: FuncGraph, arguments: Sequence[int]) -> list[int]:
    if len(arguments) != len(graph.inputs):
        raise InvalidArgumentError.of(
            f"The function {graph.name} has {len(graph.inputs)} inputs, but gets {len(arguments)}."
        )
    registers = {id(tensor): number for tensor, number in zip(graph.inputs, arguments, strict=True)}
    for node, required in _reached(graph, set(registers)):
        inputs = [registers[id(tensor)] for tensor in node.inputs]
        outputs: Sequence[int]
        if node.op_def in PASSES_THROUGH:
            outputs = inputs
        elif node.op_def in CALLS:
            outputs = _inline(flat, node.attrs["f"], inputs)
        elif node.op_def.expand and (definition := node.op_def.expand(node)):
            outputs = _inline(flat, definition, inputs)
        elif node.type == "Bitcast" and (inputs[0], node.outputs[0].dtype) in flat.unchanged:
            outputs = [flat.unchanged[inputs[0], node.outputs[0].dtype]]
        else:
            outputs = range(flat.registers, flat.registers + len(node.outputs))
            flat.registers = outputs.stop
            required = required or node.has_effects
            has_effects = required or _changes_state(node)
            flat.steps.append(Step(node, inputs, outputs, required, has_effects))
            if node.type == "Bitcast" and node.outputs[0].dtype.size == node.inputs[0].dtype.size:
                flat.unchanged[outputs[0], node.inputs[0].dtype] = inputs[0]
        if len(outputs) != len(node.outputs):
            raise InvalidArgumentError.of(f"{node.describe()} has the wrong number of outputs.")
        for tensor, number in zip(node.outputs, outputs, strict=True):
            registers.setdefault(id(tensor), number)
    return [registers[id(tensor)] for tensor in graph.outputs]


def _reached(graph: FuncGraph, given: set[int]) -> Iterator[tuple[Operation, bool]]:
    """The nodes that the outputs depend on, in order, and whether each must run even if unused."""
    reached = {id(node) for node in graph.control_outputs}
    reached.update(id(tensor.op) for tensor in graph.outputs if id(tensor) not in given)
    found = []
    for node in reversed(graph.nodes):
        if id(node) in reached and not (
            node.type == "Placeholder" and id(node.outputs[0]) in given
        ):
            found.append(node)
            reached.update(id(tensor.op) for tensor in node.inputs if id(tensor) not in given)
            reached.update(map(id, node.control_inputs))
    # A stand-in for an op that we lack may have effects that we cannot know of.
    controls = {id(node) for node in graph.control_outputs}
    return ((node, id(node) in controls and not node.op_def.runnable) for node in reversed(found))
