"""The top-level graph of a SavedModel, for the readers that know nothing of its objects.

TensorFlow Serving, the C API and `Session` restore the variables, run the initializer and then feed
a signature's placeholders.
"""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from thinflow.composite import structures
from thinflow.core import dtypes, nest
from thinflow.core.graph import Graph
from thinflow.core.registry import raw
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.trackable import TrackableResource
from thinflow.core.variable import Variable
from thinflow.formats import protos
from thinflow.formats.tensors import array_to_proto
from thinflow.persistence import model_files
from thinflow.persistence.attributes import shape_to_proto
from thinflow.persistence.checkpoint import write_tensors
from thinflow.persistence.object_graph import OBJECT_GRAPH_KEY, ObjectGraph
from thinflow.tracing.building import is_stateful
from thinflow.tracing.concrete import ConcreteFunction

RESOURCE_METHODS = ("_create_resource", "_initialize", "_destroy_resource")


def _node_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_./-]", "_", name).strip("_/-") or "node"


class ServingGraph:
    """Builds `graph`, and fills in the parts of a `MetaGraphDef` that name its nodes."""

    def __init__(self, objects: ObjectGraph, owners: Mapping[int, int], meta_graph: Any) -> None:
        """`owners` has the number of the object behind each captured tensor, by the tensor's id."""
        self.graph = Graph()
        self._objects, self._owners, self._meta_graph = objects, owners, meta_graph
        self._tensors: dict[int, Any] = {}
        self._assets: dict[str, tuple[int, Any]] = {}
        self._first_steps: list[Any] = []

    def tensor(self, number: int) -> Any:
        """What stands for a variable, a resource, an asset or a constant in this graph."""
        if number not in self._tensors:
            node = self._objects.nodes[number]
            with self.graph.as_default():
                if isinstance(node, Variable):
                    made = self._handle(node.name.removesuffix(":0"), node.dtype, node.shape)
                elif isinstance(node, TrackableResource):
                    made = self._call(self._method(number, "_create_resource"), [])[0]
                else:
                    # The object graph refers to it by name, so its first user must not rename it.
                    made = self.graph.add_constant(node, "Const")
            self._tensors[number] = made
        return self._tensors[number]

    def _handle(self, name: str, dtype: Any, shape: Any) -> Any:
        name = self.graph.unique_name(_node_name(name), mark_as_used=False)
        return raw.VarHandleOp(dtype=dtype, shape=shape, shared_name=name, name=name)

    def _method(self, number: int, name: str) -> ConcreteFunction:
        function = self._objects.nodes[self._objects.edges[number][name]]
        return function._list_all_concrete_functions_for_serialization()[0]

    def _call(self, concrete: ConcreteFunction, arguments: Sequence[Any]) -> list[Any]:
        graph = concrete.graph
        captures = [self.tensor(self._owners[id(each)]) for each in graph.external_captures]
        call = raw.StatefulPartitionedCall if is_stateful(graph) else raw.PartitionedCall
        return call([*arguments, *captures], Tout=[each.dtype for each in graph.outputs], f=graph)

    def add_asset(self, number: int, name: str) -> int:
        """Gives the index of the asset's file.

        Its path is fed only to the initializer, so a variable keeps it for the signatures.
        """
        if name not in self._assets:
            with self.graph.as_default():
                fed = raw.Placeholder(dtype=dtypes.string, shape=(), name="asset_path_initializer")
                handle = self._handle("asset_path", dtypes.string, ())
                self._first_steps.append(raw.AssignVariableOp(handle, fed))
                path = raw.ReadVariableOp(handle, dtype=dtypes.string)
            self._assets[name] = len(self._assets), path
            self._meta_graph.asset_file_def.add(
                filename=os.fsencode(name).decode(), tensor_info={"name": fed.name}
            )
        index, self._tensors[number] = self._assets[name]
        return index

    def add_signature(self, key: str, concrete: ConcreteFunction) -> None:
        message = self._meta_graph.signature_def[key]
        message.method_name = "tensorflow/serving/predict"
        assert concrete._signature is not None
        inputs = []
        with self.graph.as_default():
            for name, spec in sorted(concrete.pattern[1].items()):
                default = concrete._signature.parameters[name].default
                given = {"shape": spec.shape, "name": _node_name(f"{key}_{name}")}
                if default is inspect.Parameter.empty:
                    inputs.append(raw.Placeholder(dtype=spec.dtype, **given))
                else:
                    inputs.append(raw.PlaceholderWithDefault(default, **given))
                    message.defaults[name].CopyFrom(array_to_proto(default._value, default.dtype))
                message.inputs[name].CopyFrom(tensor_info(inputs[-1]))
            for name, output in concrete.pack(self._call(concrete, inputs)).items():
                message.outputs[name].CopyFrom(tensor_info(output))

    def add_initializer(self) -> None:
        """The node that stores the paths of the assets and fills the resources."""
        steps = list(self._first_steps)
        with self.graph.as_default():
            for number, node in enumerate(self._objects.nodes):
                if isinstance(node, TrackableResource):
                    self._call(self._method(number, "_initialize"), [])
                    steps.append(self.graph.nodes[-1])
                    self._feed_assets_directly(steps[-1])
            done = raw.NoOp()
        done.control_inputs = steps
        key = model_files.INIT_OP_KEY
        output = self._meta_graph.signature_def[key].outputs[key]
        output.name, output.tensor_shape.unknown_rank = done.name, True
        self._meta_graph.collection_def["saved_model_main_op"].node_list.value.append(done.name)

    def _feed_assets_directly(self, node: Any) -> None:
        """An initializer runs while the variables with the paths are still being set."""
        pairs = zip(self._assets.values(), self._first_steps, strict=True)
        fed = {id(path): assignment.inputs[1] for (_, path), assignment in pairs}
        node.inputs = [fed.get(id(tensor), tensor) for tensor in node.inputs]

    def add_saver(
        self, stored: Mapping[str, Tensor], saveables: Mapping[int, tuple[int, int]]
    ) -> None:
        """The nodes that write the checkpoint and read it. `stored` is what it holds now."""
        objects = self._objects
        values, steps = {}, []
        with self.graph.as_default():
            prefix = raw.Placeholder(dtype=dtypes.string, shape=(), name="saver_filename")
            keys = [key for key in stored if key != OBJECT_GRAPH_KEY]
            types = [stored[key].dtype for key in keys]
            read = raw.RestoreV2(prefix, keys, [""] * len(keys), dtypes=types) if keys else []
            restored = dict(zip(keys, read, strict=True))
            for number, node in enumerate(objects.nodes):
                if isinstance(node, Variable):
                    key, handle = objects.key(number, "VARIABLE_VALUE"), self.tensor(number)
                    values[key] = raw.ReadVariableOp(handle, dtype=node.dtype)
                    steps.append(raw.AssignVariableOp(handle, restored[key]))
                elif number in saveables:
                    saver, restorer = (objects.nodes[each] for each in saveables[number])
                    own = saver.pack(self._call(saver, []))
                    values.update({objects.key(number, name): own[name] for name in own})
                    self._call(restorer, [restored[objects.key(number, n)] for n in sorted(own)])
                    steps.append(self.graph.nodes[-1])
            description = stored[OBJECT_GRAPH_KEY]
            assert isinstance(description, EagerTensor)
            written = write_tensors(prefix, values | {OBJECT_GRAPH_KEY: description})
            saved, restore = raw.Identity(prefix, name="save"), raw.NoOp(name="restore_all")
        saved.op.control_inputs, restore.control_inputs = [written], steps
        saver_def = self._meta_graph.saver_def
        saver_def.filename_tensor_name, saver_def.save_tensor_name = prefix.name, saved.name
        saver_def.restore_op_name, saver_def.version = restore.name, protos.SaverDef.V2


def tensor_info(value: Any) -> Any:
    """The `TensorInfo` of a tensor of a graph, or of a composite of such."""
    if isinstance(value, Tensor):
        shape, number = shape_to_proto(value.shape), value.dtype.as_datatype_enum
        return protos.TensorInfo(name=value.name, dtype=number, tensor_shape=shape)
    if type(value).__name__ == "SparseTensor":
        parts = {f"{n}_tensor_name": getattr(value, n).name for n in _SPARSE_PARTS}
        shape, number = shape_to_proto(value.shape), value.dtype.as_datatype_enum
        return protos.TensorInfo(coo_sparse=parts, dtype=number, tensor_shape=shape)
    components = list(map(tensor_info, nest.flatten(value, expand_composites=True)))
    spec = structures.spec_to_proto(value._type_spec)
    return protos.TensorInfo(composite_tensor={"type_spec": spec, "components": components})


_SPARSE_PARTS = ("indices", "values", "dense_shape")
