"""Models that are one graph and no objects, as TensorFlow 1 and Estimators wrote them.

Their variables, tables and assets become objects, which the functions cut from the graph capture.
Such a model is then called, fine-tuned and saved like any other.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any

from thinflow.composite import structures
from thinflow.core import dtypes, nest
from thinflow.core.asset import Asset
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import FuncGraph, Graph, Operation
from thinflow.core.shapes import UNKNOWN
from thinflow.core.tensor import EagerTensor, SymbolicTensor
from thinflow.core.trackable import AutoTrackable, TrackableResource
from thinflow.core.type_spec import TensorSpec
from thinflow.core.variable import Variable
from thinflow.formats import messages, protos
from thinflow.formats.tensors import dtype_from_enum
from thinflow.persistence import model_files
from thinflow.persistence.copying import State
from thinflow.persistence.frames import reached
from thinflow.persistence.graph_import import Importer, library_of
from thinflow.persistence.loaded_objects import SignatureMap, unset_variable
from thinflow.persistence.pruning import prune
from thinflow.runtime.flatten import flatten
from thinflow.runtime.interpreter import Interpreter
from thinflow.tracing.building import spec_of
from thinflow.tracing.concrete import ConcreteFunction

_SPARSE_PARTS = ("indices", "values", "dense_shape")


class _Variables(State):
    """Gives each variable of the graph a `Variable`."""

    def __init__(self, trainable: set[str]) -> None:
        super().__init__()
        self._trainable = trainable
        self.by_name: dict[str, Variable] = {}

    def handle(self, node: Operation) -> EagerTensor:
        name = node.attrs["shared_name"] or node.name
        if name not in self.by_name:
            # For a reference variable, old writers gave the shape of a scalar to mean any.
            shape = node.attrs["shape"]
            shape = shape if shape.rank or node.type != "Variable" else UNKNOWN
            trainable = f"{node.name}:0" in self._trainable
            self.by_name[name] = unset_variable(node.attrs["dtype"], shape, name, trainable)
        return self.by_name[name].handle


class _Table(TrackableResource):
    def __init__(self, create: ConcreteFunction) -> None:
        self._create_resource = create  # type: ignore[method-assign]


class _Initializer(TrackableResource):
    """Runs the model's initializer again when it has been saved and is loaded."""

    def __init__(self, initialize: ConcreteFunction) -> None:
        self._initialize = initialize  # type: ignore[method-assign]

    def _create_resource(self) -> Any:
        return convert_to_tensor(0)


class GraphModel:
    """The graph of a `MetaGraphDef`, and the state that its functions share."""

    def __init__(self, meta_graph: Any) -> None:
        self.meta_graph = meta_graph
        self.graph = Graph()
        self._importer = Importer(self.graph, library_of(meta_graph))
        self._importer.add_graph(meta_graph.graph_def)
        self._importer.apply_recorded_shapes()
        self.state = _Variables(set(self._variable_names("trainable_variables")))
        self._captured: dict[int, tuple[SymbolicTensor, EagerTensor]] = {}
        self.tables: list[_Table] = []
        by_name: dict[Any, _Table] = {}
        for node in self.graph.nodes:
            if "use_node_name_sharing" in node.attrs and node.outputs[0].dtype is dtypes.resource:
                name = node.attrs["shared_name"] or node
                if name not in by_name:
                    by_name[name] = _Table(self.prune([], node.outputs[0]))
                    self.tables.append(by_name[name])
                self.capture(node.outputs[0], by_name[name].resource_handle)

    def _variable_names(self, collection: str) -> list[str]:
        listed = self.meta_graph.collection_def.get(collection)
        if listed is None:
            return []
        parsed = (
            messages.parse_binary(protos.VariableDef, v, collection)
            for v in listed.bytes_list.value
        )
        return [*listed.node_list.value, *(each.variable_name for each in parsed)]

    def variables(self) -> list[Variable]:
        """Those that the graph lists, in its order, and then any other that has been used."""
        for name in self._variable_names("variables"):
            node = self.element(name).op
            if "shared_name" in node.attrs and "shape" in node.attrs:
                self.state.handle(node)
        return list(self.state.by_name.values())

    def capture(self, inner: SymbolicTensor, outer: EagerTensor) -> None:
        """Makes all later functions use `outer` in the place of one of the graph's tensors."""
        self._captured[id(inner)] = inner, outer

    def element(self, name: Any, dtype: Any = None) -> Any:
        """The tensor `node:index`, or the node. `dtype` is for a tensor of an op that we lack."""
        if not isinstance(name, str):
            return name
        return self._importer.tensor(name, dtype) if ":" in name else self._importer.node(name)

    def placeholders_of(self, tensors: Iterable[SymbolicTensor]) -> dict[str, SymbolicTensor]:
        """What has to be fed to compute these, by name."""

        def needs(node: Operation) -> list[Operation]:
            return [tensor.op for tensor in node.inputs] + node.control_inputs

        needed = reached([tensor.op for tensor in tensors], needs)
        return {node.name: node.outputs[0] for node in needed if node.type == "Placeholder"}

    def _body(self, feeds: list[Any], fetches: Any, name: str) -> tuple[FuncGraph, Any]:
        """The function's graph, and `fetches` with its outputs, and `None` for each node."""
        flat = list(map(self.element, nest.flatten(fetches, expand_composites=True)))
        tensors = [each for each in flat if isinstance(each, SymbolicTensor)]
        targets = [each for each in flat if isinstance(each, Operation)]
        fed = set(map(id, feeds))
        captured = [pair for key, pair in self._captured.items() if key not in fed]
        inputs = [*feeds, *(inner for inner, _ in captured)]
        body = prune(self.graph, inputs, tensors, targets, self.state, name)
        used = {id(t) for node in body.nodes for t in node.inputs}.union(map(id, body.outputs))
        for inner, (_, outer) in zip(body.parameters[len(feeds) :], captured, strict=True):
            if id(inner) in used:
                inner._handle_data = outer.handle_data
                body._captures[id(inner if id(outer) in body._captures else outer)] = outer, inner
            else:
                body.nodes.remove(inner.op)
        del body.parameters[len(feeds) :]
        owners = (tensor._variable for tensor in body.external_captures)
        body.variables = [owner() for owner in owners if owner]
        outputs = iter(body.outputs)
        leaves = [next(outputs) if isinstance(each, SymbolicTensor) else None for each in flat]
        return body, nest.pack_sequence_as(fetches, leaves, expand_composites=True)

    def prune(self, feeds: Any, fetches: Any, name: str | None = None) -> ConcreteFunction:
        """The function from some tensors to a nest of others, each of which may be a name."""
        body, outputs = self._body(
            list(map(self.element, nest.flatten(feeds))), fetches, name or "pruned"
        )
        return ConcreteFunction(body, None, outputs)

    def function(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> ConcreteFunction:
        """The function that takes tensors by name and gives them by name, as a signature does."""
        names = sorted(inputs)
        body, results = self._body([inputs[name] for name in names], dict(outputs), "pruned")
        pairs = zip(names, body.parameters, strict=True)
        specs = {name: TensorSpec(tensor.shape, tensor.dtype, name) for name, tensor in pairs}
        keyword = inspect.Parameter.KEYWORD_ONLY
        signature = inspect.Signature([structures.parameter(name, keyword) for name in names])
        made = ConcreteFunction(body, ((), specs), nest.map_structure(spec_of, results), signature)
        made._num_positional_args = int(len(names) == 1)
        return made

    def signature(self, message: Any) -> ConcreteFunction:
        """The function of a `SignatureDef`. A composite input is given as its components."""
        inputs: dict[str, Any] = {}
        for key, info in message.inputs.items():
            names = model_files.tensor_names(info)
            parts: Any = (f"component_{index}" for index in range(len(names)))
            parts = _SPARSE_PARTS if info.HasField("coo_sparse") else parts
            keys = [key] if info.HasField("name") else [f"{key}_{part}" for part in parts]
            inputs.update(zip(keys, map(self._importer.tensor, names), strict=True))
        return self.function(
            inputs, {key: self._value(info) for key, info in message.outputs.items()}
        )

    def _value(self, info: Any) -> Any:
        if info.HasField("name"):
            return self.element(info.name, dtype_from_enum(info.dtype) if info.dtype else None)
        parts = list(map(self._importer.tensor, model_files.tensor_names(info)))
        if info.HasField("coo_sparse"):
            from thinflow.composite.sparse import SparseTensor

            return SparseTensor(*parts)
        described = protos.StructuredValue(type_spec_value=info.composite_tensor.type_spec)
        return nest.pack_sequence_as(structures.decode(described), parts, expand_composites=True)

    def restore(self, prefix: Any) -> None:
        """Gives the variables the values in a checkpoint, by the graph's own saver."""
        saver = self.meta_graph.saver_def
        if saver.restore_op_name:
            path = convert_to_tensor(
                prefix if isinstance(prefix, EagerTensor) else os.fsencode(prefix)
            )
            filename = self._importer.tensor(saver.filename_tensor_name)
            _run_once(self.prune([filename], saver.restore_op_name), path)

    def initializer(self) -> ConcreteFunction:
        """The function that fills the tables and does whatever else the writer asked for."""
        names = model_files.initializers(self.meta_graph)
        listed = self.meta_graph.collection_def.get("table_initializer")
        if not names and listed is not None:
            names = list(listed.node_list.value)
        return self.prune([], [name.partition(":")[0] for name in names], "initialize")


def _run_once(function: ConcreteFunction, *tensors: Any) -> None:
    """Op by op, since compiling would take longer than the one call."""
    arrays = [tensor._value for tensor in (*tensors, *function.captured_inputs)]
    Interpreter(flatten(function.graph))(arrays)


def load_graph_model(folder: str, meta_graph: Any, skip_checkpoint: bool) -> Any:
    """What `tf.saved_model.load` gives for a model without objects."""
    model = GraphModel(meta_graph)
    root = AutoTrackable()
    root.asset_paths = list[Asset]()
    for each in model_files.assets(meta_graph):
        asset = Asset(os.fsencode(model_files.absolute_asset_path(folder, each.filename)))
        root.asset_paths.append(asset)  # type: ignore[attr-defined]
        model.capture(model.element(each.tensor_info.name), asset.asset_path)
    model.variables()
    if not skip_checkpoint:
        model.restore(model_files.checkpoint_prefix(folder))
    initialize = model.initializer()
    _run_once(initialize)
    signatures = model_files.public_signatures(meta_graph)
    root.signatures = SignatureMap({key: model.signature(each) for key, each in signatures.items()})
    root.variables, root._tables = model.variables(), model.tables
    root.initializer = _Initializer(initialize)
    vars(root).update(graph=model.graph, prune=model.prune, restore=model.restore)
    return root
