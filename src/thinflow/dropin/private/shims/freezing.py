"""Freezing and simplifying graphs, as converters to other formats do it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow import api as tf
from thinflow.api.compat.v1._wrapping import WrappedFunction
from thinflow.core.context import building
from thinflow.core.convert import make_eager
from thinflow.core.dispatch import apply
from thinflow.core.graph import OPS, FuncGraph, Graph, Operation
from thinflow.core.tensor import EagerTensor
from thinflow.core.types import ShapeLike
from thinflow.persistence.freezing import Freezer, freeze_function
from thinflow.persistence.graph_import import Library
from thinflow.tracing.concrete import ConcreteFunction
from thinflow.tracing.function import Function


def convert_variables_to_constants_v2(
    func: Any, lower_control_flow: bool = True, aggressive_inlining: bool = False
) -> WrappedFunction:
    """A concrete function with constants for its variables. It takes and gives flat tensors.

    Calls are always written out, and `If` and `While` are always kept, which every reader accepts.
    """
    graph = freeze_function(func.graph)
    return WrappedFunction(graph, list(graph.outputs))


def convert_variables_to_constants_v2_as_graph(
    func: Any, lower_control_flow: bool = True, aggressive_inlining: bool = False
) -> tuple[WrappedFunction, Any]:
    """The frozen function and its `GraphDef`."""
    frozen = convert_variables_to_constants_v2(func)
    return frozen, frozen.graph.as_graph_def(add_shapes=True)


class _FunctionConverterData:
    """Holds the function for `_replace_variables_by_constants`."""

    def __init__(
        self,
        func: ConcreteFunction,
        lower_control_flow: bool,
        aggressive_inlining: bool,
        variable_names_allowlist: None = None,
        variable_names_denylist: None = None,
    ) -> None:
        if variable_names_allowlist or variable_names_denylist:
            raise NotImplementedError("Freezing a function does not support lists of variables.")
        self.func = func


def _replace_variables_by_constants(converter_data: _FunctionConverterData) -> tuple[Any, set[int]]:
    """The frozen `GraphDef`, and the positions of the inputs that became constants."""
    graph = converter_data.func.graph
    captures = set(range(len(graph.parameters), len(graph.inputs)))
    return freeze_function(graph).as_graph_def(add_shapes=True), captures


# Folding a larger result, as of `tf.zeros`, would only make the file larger.
_MOST_FOLDED = 1 << 20


def OptimizeGraph(
    config_proto: Any,
    metagraph: Any,
    verbose: bool = True,
    graph_id: bytes = b"graph_to_optimize",
    cluster: None = None,
    strip_default_attributes: bool = False,
) -> Any:
    """The `GraphDef` of what the collection "train_op" needs, with calls and constants resolved.

    Those are Grappler's passes "function", "constfold" and "dependency". Nodes keep their names.
    """
    passes = set(config_proto.graph_options.rewrite_options.optimizers)
    if others := passes - {"function", "constfold", "dependency", "pruning"}:
        raise NotImplementedError(f"OptimizeGraph does not support the passes {sorted(others)}.")
    with Graph().as_default() as given:
        tf.import_graph_def(metagraph.graph_def, name="")
    wanted = [
        name.partition(":")[0] for name in metagraph.collection_def["train_op"].node_list.value
    ]
    Freezer(flat := Graph(), inline_calls=True).copy(given.nodes)
    values = _constant_values(flat.nodes)
    needed, waiting = set(), [flat.get_operation_by_name(name) for name in wanted] or [*flat.nodes]
    while waiting:
        if (node := waiting.pop()) not in needed:
            needed.add(node)
            node.control_inputs = [each for each in node.control_inputs if each.has_effects]
            if node not in values:
                waiting += [*(tensor.op for tensor in node.inputs), *node.control_inputs]
    folder = Freezer(folded := Graph())
    for node, value in values.items():
        if node in needed:
            folder.values[id(node.outputs[0])] = folder.constant(
                value._value, value.dtype, node.name
            )
    folder.copy(node for node in flat.nodes if node in needed)
    return folded.as_graph_def(add_shapes=True)


def _constant_values(nodes: Sequence[Operation]) -> dict[Operation, EagerTensor]:
    """The value of each node of one output that follows from constants and static shapes."""
    values: dict[Operation, EagerTensor] = {}
    for node in nodes:
        if len(node.outputs) != 1 or node.op_def.stateful or node.functions:
            continue
        (output,) = node.outputs
        if node.type.startswith(("Placeholder", "FakeQuant", "Quantize", "Dequantize")):
            continue  # Converters have to see where a model is quantised.
        if (known := tf.get_static_value(output)) is not None:
            values[node] = make_eager(known, output.dtype)
        elif node.inputs and all(tensor.op in values for tensor in node.inputs):
            inputs = [values[tensor.op] for tensor in node.inputs]
            largest = max(_MOST_FOLDED, *(tensor._value.size for tensor in inputs))
            if output.dtype.is_numpy_compatible and (output.shape.num_elements() or 0) <= largest:
                with building(None):
                    (values[node],) = apply(node.op_def, inputs, node.attrs)
    return values


class _ImportedFunction(FuncGraph):
    # tf2onnx tells a function from a graph by the name of its class.
    __module__, __qualname__ = "tensorflow.python.framework.func_graph", "FuncGraph"


def function_def_to_graph(
    fdef: Any,
    structured_input_signature: object = None,
    structured_outputs: object = None,
    input_shapes: Sequence[ShapeLike] | None = None,
    propagate_device_spec: bool = False,
    include_library_functions: bool = False,
) -> FuncGraph:
    """The graph of a `FunctionDef`. The functions that it calls are those of the default graph."""
    library = tf.compat.v1.get_default_graph().as_graph_def().library
    imported = Library(library)
    if fdef.signature.name not in imported.definitions:
        imported.add(fdef)
    old = imported.graph(fdef.signature.name)
    if input_shapes is not None and len(input_shapes) != len(old.inputs):
        raise ValueError(f"{old.name} has {len(old.inputs)} inputs, not {len(input_shapes)}.")
    with building(None):
        copier = Freezer(new := _ImportedFunction(old.name))
    for tensor, shape in zip(old.inputs, input_shapes or [None] * len(old.inputs), strict=True):
        shape = tensor.shape if shape is None else shape
        new.parameters.append(
            new.placeholder(tensor.dtype, shape, tensor.op.name, tensor.handle_data)
        )
        copier.values[id(tensor)] = new.parameters[-1]
    copier.copy(old.nodes)
    new.outputs = [copier.values[id(tensor)] for tensor in old.outputs]
    return new


def trace_model_call(model: Any, input_signature: Sequence[object] | None = None) -> Function:
    """A Keras model's prediction, as a function that gives a dict by the names of its outputs."""
    if input_signature is None:
        input_signature = [tf.TensorSpec(x.shape, x.dtype, x.name) for x in model.inputs]

    def predict(*inputs: object) -> dict[str, object]:
        outputs = tf.nest.flatten(model(list(inputs) if inputs[1:] else inputs[0], training=False))
        numbered = [f"output_{number + 1}" for number in range(len(outputs))]
        return dict(zip(getattr(model, "output_names", None) or numbered, outputs, strict=True))

    return Function(predict, "_wrapped_model", input_signature)


class ApiDefMap:
    """Finds the `OpDef` message of an op."""

    def get_op_def(self, op_name: str) -> Any:
        from thinflow.capi.op_defs import to_proto

        if op_name not in OPS:
            raise ValueError(f"No op_def found for op name {op_name}.")
        return to_proto(OPS[op_name])
