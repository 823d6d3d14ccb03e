"""Takes a function through the optimizer plug-ins, as a `GraphDef`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thinflow.core.context import building
from thinflow.core.errors import FailedPreconditionError, OpError
from thinflow.core.graph import OPS, FuncGraph, Operation
from thinflow.core.tensor import EagerTensor
from thinflow.formats import protos
from thinflow.ops.control.basics import PASSES_THROUGH
from thinflow.ops.control.functional import CALLS
from thinflow.persistence.graph_export import Exporter
from thinflow.persistence.graph_import import Importer, Library
from thinflow.runtime.optimizers import PASSES, is_on


class _Preparer:
    """Copies a function, applying the built-in passes that are on."""

    def __init__(self, source: FuncGraph, optimizers: Sequence[object]) -> None:
        self.on = {name for name in PASSES if is_on(name, optimizers)}
        with building(None):
            self.graph = graph = FuncGraph(source.name)
        graph.parameters = [
            graph.placeholder(each.dtype, each.shape, each.op.name, each.handle_data)
            for each in source.inputs
        ]
        with building(graph):
            results = self._copy(source, graph.parameters)
            graph.outputs = [OPS["Identity"](result, name="result") for result in results]
        if "model_pruning" in self.on:
            self._prune()
        # A GraphDef has no order of its own, so control edges keep that of the ops with state.
        ordered = [node for node in graph.nodes if node.op_def.stateful or node.has_effects]
        for earlier, later in zip(ordered, ordered[1:], strict=False):
            later.control_inputs.append(earlier)

    def _copy(self, source: FuncGraph, arguments: Sequence[Any]) -> list[Any]:
        values = dict(zip(map(id, source.inputs), arguments, strict=True))
        for node in source.nodes:
            if not (node.outputs and id(node.outputs[0]) in values):
                outputs = self._node(node, [values[id(tensor)] for tensor in node.inputs])
                values.update(zip(map(id, node.outputs), outputs, strict=True))
        return [values[id(tensor)] for tensor in source.outputs]

    def _node(self, node: Operation, inputs: list[Any]) -> list[Any]:
        op = node.op_def
        if op in CALLS and "function_optimization" in self.on:
            return self._copy(node.attrs["f"], inputs)
        if op in PASSES_THROUGH and "dependency_optimization" in self.on:
            return inputs
        pure = op.runnable and not (op.stateful or op.has_functions)
        constant = inputs and all(tensor.op.type == "Const" for tensor in inputs)
        if pure and constant and "constant_folding" in self.on:
            folded = _folded(node, [tensor.op.attrs["value"] for tensor in inputs])
            if folded is not None:
                return [self.graph.add_constant(each, node.name) for each in folded]
        copy = self.graph.insert(op, inputs, node.attrs, self.graph.unique_name(node.name))
        copy.device, copy.source = node.device, node.source
        if copy.has_effects:
            self.graph.control_outputs.append(copy)
        return copy.outputs

    def _prune(self) -> None:
        graph = self.graph
        graph.infer_pending()
        needed = {*graph.control_outputs, *(each.op for each in graph.inputs + graph.outputs)}
        for node in reversed(graph.nodes):
            if node in needed:
                needed.update(tensor.op for tensor in node.inputs)
        graph.nodes[:] = [node for node in graph.nodes if node in needed]


# A larger result would cost more as bytes in the GraphDef than as an op.
_MOST_FOLDED_ELEMENTS = 1 << 16


def _folded(node: Operation, arrays: list[Any]) -> list[EagerTensor] | None:
    for output in node.outputs:
        count = output.shape.num_elements()
        if count is None or count > _MOST_FOLDED_ELEMENTS or not output.dtype.is_numpy_compatible:
            return None
    try:
        results = node.op_def.run_kernel(arrays, node.attrs)
    except (OpError, ValueError, IndexError):
        return None  # It is an error only when a call reaches it.
    return list(map(EagerTensor, results, node.attrs.output_dtypes))


def optimize_graph(
    source: FuncGraph, optimizers: Sequence[Any], place: Callable[[Operation], str]
) -> FuncGraph:
    """A function with the same inputs and outputs, as the optimizers leave it."""
    prepared = _Preparer(source, optimizers).graph
    for node in prepared.nodes:
        node.device = place(node)
    graph_def = Exporter().add_graph(prepared)
    ends = [tensor.op.name for tensor in prepared.inputs + prepared.outputs]
    keep = [*ends, *(node.name for node in prepared.control_outputs)]
    for optimizer in optimizers:
        graph_def = optimizer.optimize(graph_def, list(keep))
        _check(optimizer, graph_def, keep)
    with building(None):
        graph = FuncGraph(source.name)
    importer = Importer(graph, Library(graph_def.library))
    importer.add_graph(graph_def)
    for node in prepared.nodes:
        if node.name in importer.nodes:
            importer.nodes[node.name].source = node.source
    tensors = [importer.nodes[name].outputs[0] for name in ends]
    count = len(source.parameters)
    graph.parameters, graph.outputs = tensors[:count], tensors[len(source.inputs) :]
    captures = zip(source.external_captures, tensors[count:], strict=False)
    graph._captures = {id(outer): (outer, inner) for outer, inner in captures}
    graph.control_outputs = [node for node in graph.nodes if node.has_effects]
    for old, new in zip(source.inputs + source.outputs, tensors, strict=True):
        if old.dtype is not new.dtype:
            raise FailedPreconditionError.of(
                f"An optimizer changed the dtype of {new.name} to {new.dtype.name}."
            )
    return graph


def _check(optimizer: Any, graph_def: Any, keep: Sequence[str]) -> None:
    if not isinstance(graph_def, protos.GraphDef):
        raise FailedPreconditionError.of(
            f"The optimizer {optimizer.name} has to give a GraphDef, not {type(graph_def)}."
        )
    lost = set(keep).difference(node.name for node in graph_def.node)
    if lost:
        raise FailedPreconditionError.of(
            f"The optimizer {optimizer.name} removed nodes that it has to keep: {sorted(lost)}."
        )
