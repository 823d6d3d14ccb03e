"""Private copies of function bodies, and the rewriting of the node that runs them.

A function graph may be shared, so it is never changed. Differentiating a node that runs one swaps
in a copy that also returns what the backward pass needs.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from thinflow.core import dtypes
from thinflow.core.context import building, recording_with
from thinflow.core.graph import Application, FuncGraph, Operation
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Handle, SymbolicTensor, Tensor

CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
BRANCHES = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
LOOPS = frozenset({"While", "StatelessWhile"})


class GraphCopy(FuncGraph):
    """A copy of a function, in which the captures have become parameters."""

    def __init__(self, origin: FuncGraph) -> None:
        super().__init__(origin.name.removesuffix("_forward") + "_forward")
        self.parent, self.seed, self.origin = None, origin.seed, origin
        origin.infer_pending()
        self._tensors: dict[int, SymbolicTensor] = {}
        nodes: dict[Operation, Operation] = {}
        for node in origin.nodes:
            nodes[node] = self._copy(node)
            nodes[node].control_inputs = [nodes[other] for other in node.control_inputs]
        self.parameters = [self._tensors[id(tensor)] for tensor in origin.inputs]
        self.outputs = [self._tensors[id(tensor)] for tensor in origin.outputs]
        self.control_outputs = [nodes[node] for node in origin.control_outputs]

    def _copy(self, node: Operation) -> Operation:
        inputs = [self._tensors[id(tensor)] for tensor in node.inputs]
        copy = self.insert(node.op_def, inputs, node.attrs, node.name)
        if node.op_def.state is not None and node.hidden is None:
            # A random op goes on with one stream, whichever copy of it runs.
            node.hidden = node.op_def.bound_rule("state", node.attrs)()
        copy.device, copy.source, copy.hidden = node.device, node.source, node.hidden
        copy.inferred = True
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            new._shape, new._handle_data, new._known = old._shape, old._handle_data, old._known
            self._tensors[id(old)] = new
        return copy

    def own(self, tensor: Tensor) -> Tensor:
        """The copy of an original's tensor, such as a custom gradient closes over; else itself."""
        if isinstance(self.origin, GraphCopy):
            tensor = self.origin.own(tensor)
        return self._tensors.get(id(tensor), tensor)

    def refine(self, types: Sequence[tuple[TensorShape, Handle | None]]) -> None:
        """Adds to what is known of the parameters. A loaded function may know little of them."""
        changed = False
        for parameter, (shape, handle) in zip(self.parameters, types, strict=True):
            if parameter._shape != shape and shape.is_subtype_of(parameter._shape):
                parameter._shape, changed = shape, True
            if parameter._handle_data is None and handle is not None:
                parameter._handle_data, changed = handle, True
        if changed:
            for node in self.nodes:
                node.inferred = False
            self._inferred_count = 0
            self.infer_pending()

    def add_parameter(self, like: Tensor) -> SymbolicTensor:
        parameter = self.placeholder(like.dtype, like.shape, "extra", like.handle_data)
        self.parameters.append(parameter)
        return parameter

    def output_index(self, tensor: SymbolicTensor) -> int | None:
        return next((i for i, output in enumerate(self.outputs) if output is tensor), None)


def root(tensor: SymbolicTensor) -> SymbolicTensor:
    """The earliest tensor that has the same value and gradient because it is only handed on."""
    while (node := tensor.op).attrs.custom_gradient is None:
        index = tensor.value_index
        if node.type in LOOPS:
            body = node.attrs["body"]
            if root(body.outputs[index]) is not body.inputs[index]:
                break
        elif node.type not in ("Identity", "IdentityN"):
            break
        tensor = node.inputs[index]
    return tensor


def is_stateful(*graphs: FuncGraph) -> bool:
    """Whether running any of them reads or changes state."""
    return any(node_is_stateful(node) for graph in graphs for node in graph.nodes)


def node_is_stateful(node: Operation) -> bool:
    if node.type in CALLS | BRANCHES | LOOPS:
        return is_stateful(*node.functions)
    return node.op_def.stateful and node.type != "Placeholder"


def written_parameters(*graphs: FuncGraph) -> set[int]:
    """The positions of the handles whose variables any of the functions may change."""
    written: set[int] = set()
    for graph in graphs:
        positions = {id(tensor): index for index, tensor in enumerate(graph.inputs)}
        for node in graph.nodes:
            for handle in _written_inputs(node):
                position = positions.get(id(root(handle)))
                if position is None:  # It could be any of them.
                    return set(positions.values())
                written.add(position)
    return written


def _written_inputs(node: Operation) -> list[SymbolicTensor]:
    if node.type in CALLS | BRANCHES | LOOPS:
        arguments = node.inputs[1:] if node.type in BRANCHES else node.inputs
        candidates = [arguments[index] for index in written_parameters(*node.functions)]
    else:
        candidates = node.inputs if node.op_def.effects or node.op_def.has_functions else []
    return [tensor for tensor in candidates if tensor.dtype is dtypes.resource]


def recordings_of(node: Operation) -> tuple[Any, ...]:
    """The tapes that recorded a call, a branch or a loop."""
    return node.recordings


@contextlib.contextmanager
def building_before(node: Operation) -> Iterator[None]:
    """A scope whose ops run just before `node`, seen by the tapes that saw it."""
    graph = node.graph
    graph.infer_pending()
    start = len(graph.nodes)
    with building(graph, f"{node.name}/"), recording_with(recordings_of(node)):
        yield
    added = graph.nodes[start:]
    if added:
        for new in added:
            new.control_inputs = list(node.control_inputs)
        del graph.nodes[start:]
        position = graph.nodes.index(node)
        graph.nodes[position:position] = added


def extend_node(
    node: Operation,
    changes: Mapping[str, Any],
    types: Sequence[tuple[TensorShape, Handle | None]],
    inputs: Sequence[SymbolicTensor] = (),
) -> None:
    """Changes a node's attributes, so that it takes more `inputs` and has outputs of `types`."""
    node.inputs = [*node.inputs, *inputs]
    node.attrs = node.op_def.bind([t.dtype for t in node.inputs], {**node.attrs, **changes})
    for shape, handle in types:
        index = len(node.outputs)
        output = SymbolicTensor(node, index, node.attrs.output_dtypes[index])
        output._shape, output._handle_data = shape, handle
        node.outputs.append(output)
        for recording in recordings_of(node):
            recording.tracked.add(id(output))


def types_of(tensors: Sequence[Tensor]) -> list[tuple[TensorShape, Handle | None]]:
    return [(tensor.shape, tensor.handle_data) for tensor in tensors]


def all_inputs(application: Application) -> list[Tensor]:
    """The inputs that a tape knows a node by, and those that the node has gained since."""
    return [*application.inputs, *application.outputs[0].op.inputs[len(application.inputs) :]]
