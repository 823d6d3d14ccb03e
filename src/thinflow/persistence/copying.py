"""Copies single nodes of a TensorFlow 1 graph into a function, and gives them their state."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from thinflow.core import dtypes
from thinflow.core.context import building, context
from thinflow.core.dtypes import DType
from thinflow.core.graph import OPS, FuncGraph, Operation
from thinflow.core.locks import new_lock
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.resources import Cell
from thinflow.core.shapes import SCALAR, UNKNOWN
from thinflow.core.tensor import EagerTensor, SymbolicTensor, Tensor
from thinflow.ops.control.functional import CALLS, CASES, IFS, WHILES
from thinflow.ops.state.references import RESOURCE_FORMS, VARIABLES
from thinflow.persistence.frames import kind, reached
from thinflow.persistence.old_arrays import OldArrays

_HANDED_ON = frozenset({"NextIteration", "LoopCond", "PlaceholderWithDefault"})
# The attribute that has the dtypes of what a node passes to its functions, and where that starts.
_ARGUMENTS = {
    op: place
    for ops, place in ((CALLS, ("Tin", 0)), (IFS + CASES, ("Tin", 1)), (WHILES, ("T", 0)))
    for op in ops
}


class State:
    """The variables, tables and random streams of one session, made when first needed."""

    def __init__(self) -> None:
        self._held: dict[Any, Any] = {}
        self._lock = new_lock()

    def handle(self, node: Operation) -> EagerTensor:
        """The variable of a `VarHandleOp` or of a reference variable's node."""
        name = node.attrs["shared_name"] or node.name
        # A reference variable may be given a value of another shape.
        shape = node.attrs["shape"] if node.type == "VarHandleOp" else UNKNOWN
        with self._lock:
            key = "variable", node.attrs["container"], name
            if key not in self._held:
                self._held[key] = Cell(node.attrs["dtype"], shape, name).make_handle()
            return self._held[key]

    def hidden(self, node: Operation) -> Any:
        """The private state of a node whose op has some."""
        name = node.attrs.get("shared_name")
        with self._lock:
            key = (node.type, node.attrs.get("container"), name) if name else node
            if key not in self._held:
                self._held[key] = node.op_def.bound_rule("state", node.attrs)()
            return self._held[key]


@dataclass(eq=False)
class Reference:
    """What stands for a reference variable: it is read where a value is needed."""

    handle: Tensor
    dtype: DType
    shape: Any
    snapshot: Tensor | None = None
    """A value that serves every reader that need not wait for an assignment."""


class Copier:
    """Copies some of `nodes`, one at a time, into the graph being built."""

    def __init__(self, nodes: Sequence[Operation], ends: Collection[int], state: State) -> None:
        """`ends` has the ids of the tensors that are fed or fetched."""
        self.state = state
        self.keeps_shapes = True
        users: dict[Operation, list[Operation]] = {node: [] for node in nodes}
        for node in nodes:
            for source in (*(tensor.op for tensor in node.inputs), *node.control_inputs):
                users.get(source, []).append(node)
        writers = [node for node in nodes if node.has_effects and _takes_references(node)]
        self._after_writes = reached(
            (user for n in writers for user in users[n]), users.__getitem__
        )
        self._arrays = OldArrays(nodes, users, ends)

    def read(self, value: Any, reader: Operation | None = None) -> Any:
        """The tensor that a value has now."""
        if not isinstance(value, Reference):
            return value
        if value.snapshot is not None and reader not in self._after_writes:
            return value.snapshot
        op = OPS["ReadVariableOp"]
        attrs = op.bind([dtypes.resource], {"dtype": value.dtype})
        result = _insert(op, [value.handle], attrs, op.name).outputs[0]
        result._shape = value.shape
        return result

    def copy(self, node: Operation, inputs: list[Any]) -> Sequence[Any]:
        """What stands for the node's outputs, given what stands for its inputs."""
        if node.type == "VarHandleOp":
            return [context.graph.capture(self.state.handle(node))]
        if node.type == "OneShotIterator":
            return [context.graph.capture(self.state.hidden(node).make_handle())]
        if node.type in VARIABLES:
            handle = context.graph.capture(self.state.handle(node))
            return [Reference(handle, node.attrs["dtype"], static_shape(node.outputs[0]))]
        if node.type in ("NoOp", "ControlTrigger"):
            return ()
        if kind(node) == "Identity":
            return self._identity(node, inputs[0])
        if kind(node) in _HANDED_ON:
            return [self.read(inputs[0], node)]
        if node.type in RESOURCE_FORMS:
            return self._update(node, inputs)
        if self._arrays.copies(node):
            return self._arrays.copy(node, [self.read(value, node) for value in inputs])
        if node.op_def in _ARGUMENTS and _takes_references(node):
            return self._with_references(node, inputs)
        return self._same(node, [self.read(value, node) for value in inputs], node.attrs).outputs

    def _same(self, node: Operation, inputs: list[Any], attrs: Attrs) -> Operation:
        copy = _insert(node.op_def, inputs, attrs, node.name)
        copy.source, copy.device = node.source, node.device
        if node.op_def.state is not None:
            copy.hidden = self.state.hidden(node)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            if self.keeps_shapes and old.dtype is new.dtype:
                new._shape, new._handle_data = old._shape, old._handle_data
        return copy

    def _identity(self, node: Operation, value: Any) -> Sequence[Any]:
        if isinstance(value, Reference):
            if node.type == "RefIdentity":
                return [value]
            if node.inputs[0].op.type in VARIABLES and node not in self._after_writes:
                # In TensorFlow it shares the variable's memory, so it shows later assignments.
                return [Reference(value.handle, value.dtype, value.shape, self.read(value))]
            value = self.read(value, node)
        if node.type != "Identity" or not value.dtype.is_numpy_compatible:
            return [value]
        return (
            self._same(node, [value], node.attrs).outputs
            if value.dtype is node.attrs["T"]
            else [value]
        )

    def _update(self, node: Operation, inputs: list[Any]) -> Sequence[Any]:
        tensors = []
        for argument, value in zip(node.op_def.inputs, inputs, strict=True):
            if argument.is_ref and not isinstance(value, Reference):
                raise ValueError(f"{argument.name} of {node.describe()} has to be a variable.")
            tensors.append(value.handle if argument.is_ref else self.read(value, node))
        op = OPS[RESOURCE_FORMS[node.type]]
        given = {name: value for name, value in node.attrs.items() if name in op.attributes}
        target = inputs[0]
        if given.pop("validate_shape", False) and target.shape:
            tensors[1] = self._with_shape(node, tensors[1], target.shape)
        attrs = op.bind([tensor.dtype for tensor in tensors], given)
        copy = _insert(op, tensors, attrs, node.name)
        copy.source = node.source
        shape = target.shape if node.attrs.get("validate_shape", True) else UNKNOWN
        return copy.outputs or [Reference(target.handle, target.dtype, shape)]

    def _with_shape(self, node: Operation, value: Any, shape: Any) -> Any:
        if not shape.is_fully_defined():
            return value
        op = OPS["EnsureShape"]
        check = _insert(op, [value], op.bind([value.dtype], {"shape": shape}), node.name + "/shape")
        check.source = node.source
        return check.outputs[0]

    def _with_references(self, node: Operation, inputs: list[Any]) -> Sequence[Any]:
        """A call, a branch or a loop whose functions assign to the variables that it is given."""
        types, start = _ARGUMENTS[node.op_def]
        kept = [isinstance(v, Reference) and v.snapshot is None for v in inputs]
        kept[:start] = [False] * start
        values = [v if keep else self.read(v, node) for v, keep in zip(inputs, kept, strict=True)]
        tensors = [v.handle if keep else v for v, keep in zip(values, kept, strict=True)]
        attrs = {**node.attrs, types: [tensor.dtype for tensor in tensors[start:]]}
        for name, value in node.attrs.items():
            if isinstance(value, FuncGraph):
                attrs[name] = self._function(value, values[start:], loops=name == "body")
            elif name == "branches":
                attrs[name] = [self._function(each, values[start:]) for each in value]
        if "body" in attrs:
            attrs["output_shapes"] = [tensor.shape for tensor in attrs["body"].inputs]
        bound = node.op_def.bind([tensor.dtype for tensor in tensors], attrs)
        outputs = self._same(node, tensors, bound).outputs
        if "body" not in attrs:
            return outputs
        return [v if keep else out for v, keep, out in zip(values, kept, outputs, strict=True)]

    def _function(self, old: FuncGraph, arguments: list[Any], loops: bool = False) -> FuncGraph:
        values: dict[int, Any] = {}
        with building(graph := FuncGraph(old.name)):
            for tensor, argument in zip(old.inputs, arguments, strict=True):
                if isinstance(argument, Reference):
                    held = argument.handle.handle_data
                    parameter = graph.placeholder(dtypes.resource, SCALAR, "variable", held)
                    values[id(tensor)] = Reference(parameter, argument.dtype, argument.shape)
                else:
                    parameter = graph.placeholder(
                        tensor.dtype, tensor.shape, "arg", tensor.handle_data
                    )
                    values[id(tensor)] = parameter
                graph.parameters.append(parameter)
            for node in old.nodes:
                if node.type != "Placeholder":
                    results = self.copy(node, [values[id(tensor)] for tensor in node.inputs])
                    values.update(zip(map(id, node.outputs), results, strict=True))
            graph.outputs = [
                graph.parameters[index]
                if loops and isinstance(arguments[index], Reference)
                else graph.capture(self.read(values[id(tensor)]))
                for index, tensor in enumerate(old.outputs)
            ]
        return graph


def _takes_references(node: Operation) -> bool:
    inner = (each for function in node.functions for each in function.nodes)
    return node.type in RESOURCE_FORMS or any(map(_takes_references, inner))


def static_shape(tensor: SymbolicTensor) -> Any:
    """Its shape. That of a placeholder or a variable needs no inference of the whole graph."""
    if not tensor.op.inferred and not tensor.op.inputs:
        with contextlib.suppress(ValueError):
            tensor.op.infer()
    return tensor.shape


def _insert(op: OpDef, inputs: Sequence[Any], attrs: Attrs, name: str) -> Operation:
    graph = context.graph
    node = graph.insert(op, list(map(graph.capture, inputs)), attrs, graph.unique_name(name))
    # An op that we lack may have effects that we cannot know of.
    if node.has_effects or not op.runnable:
        graph.control_outputs.append(node)
    return node
