"""`tf.saved_model.save`: describes a model's objects and functions, and writes its folder."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from thinflow.composite import structures
from thinflow.core import dtypes, nest
from thinflow.core.asset import Asset
from thinflow.core.context import building, context
from thinflow.core.tensor import EagerTensor, SymbolicTensor, variable_of
from thinflow.core.trackable import SAVEDMODEL, Trackable, TrackableFunction, TrackableResource
from thinflow.core.variable import Variable
from thinflow.core.version import VERSION
from thinflow.formats import filesystem, protos
from thinflow.formats.bundle import Stored, write_bundle
from thinflow.persistence import model_files, revived_types
from thinflow.persistence.attributes import shape_to_proto
from thinflow.persistence.checkpoint import PythonState
from thinflow.persistence.custom_gradients import trace_gradient
from thinflow.persistence.fingerprint import make_fingerprint
from thinflow.persistence.graph_export import Exporter, Names
from thinflow.persistence.model_replacement import replace_model
from thinflow.persistence.object_graph import (
    OWN_TENSORS,
    ObjectGraph,
    children_of,
    has_state,
    node_of,
    own_name,
    stored_name,
)
from thinflow.persistence.options import SaveOptions
from thinflow.persistence.serving_graph import RESOURCE_METHODS, ServingGraph
from thinflow.persistence.signatures import signatures_of
from thinflow.tracing.building import spec_of
from thinflow.tracing.concrete import ConcreteFunction
from thinflow.tracing.function import Function, signature_of, trace

_LARGEST_MESSAGE = 2**31 - 1
_WRITER = {"tensorflow_version": VERSION, "tensorflow_git_version": "thinflow"}


def save(
    obj: Any, export_dir: filesystem.Path, signatures: Any, options: SaveOptions
) -> ObjectGraph:
    """Writes the model, and gives its objects. Nothing changes unless all can be written."""
    if context.graph is not None:
        raise AssertionError("tf.saved_model.save cannot be called in a function or a graph.")
    if not isinstance(obj, Trackable):
        raise ValueError(
            f"Expected an object of type `Trackable`, such as a tf.Module, for export. Got {obj!r}."
        )
    with building(None):
        model = _Model(node_of(obj), signatures, options)
        replace_model(export_dir, model.write)
    return model.objects


def _returning_one(method: Callable[..., Any]) -> Callable[..., int]:
    def call(*arguments: Any) -> int:
        method(*arguments)
        return 1

    return call


def _traced(function: Any, name: str, *specs: Any) -> ConcreteFunction:
    return trace(function, specs, autograph=False, name=name)


class _Model:
    """The message of a model, with the tensors and files that go beside it."""

    def __init__(self, root: Any, signatures: Any, options: SaveOptions) -> None:
        self.root = root
        self._cache: dict[Any, Any] = {}
        self.signatures = signatures_of(root, signatures, self._cache)
        self.message = protos.SavedModel(saved_model_schema_version=1)
        self.meta_graph = self.message.meta_graphs.add(meta_info_def=_WRITER)
        self.exporter = Exporter(self.meta_graph.graph_def)
        self.exporter.custom_gradients = [] if options.experimental_custom_gradients else None
        self.assets: dict[str, str] = {}
        """The name in the model of each file, by its present path."""
        self._children: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._traces: dict[int, list[ConcreteFunction]] = {}
        # Tracing one object's functions may give variables to another that was visited before.
        ObjectGraph(root, self._children_of)
        self._children = {key: self._refreshed(*known) for key, known in self._children.items()}
        self.objects = ObjectGraph(root, self._children_of)
        self.tensors = self.objects.tensors()
        self.saveables = self._add_saveables()
        self.owners = self._add_captures()
        self._describe(options)

    def _children_of(self, node: Any) -> dict[str, Any]:
        if id(node) not in self._children:
            self._children[id(node)] = node, self._find_children(node)
        return self._children[id(node)][1]

    def _find_children(self, node: Any) -> dict[str, Any]:
        if isinstance(node, Function | ConcreteFunction):
            self._traces[id(node)] = list(filter(_can_describe, _traces_of(node)))
            return {}
        children = children_of(node, SAVEDMODEL, cache=self._cache)
        if isinstance(node, TrackableResource):
            for name in set(RESOURCE_METHODS) - set(children):
                method = getattr(node, name)
                made = method if name == "_create_resource" else _returning_one(method)
                children[name] = _traced(made, name.strip("_"))
            children = dict(sorted(children.items()))
        return children | ({"signatures": self.signatures} if node is self.root else {})

    def _refreshed(self, node: Any, children: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if isinstance(node, Function | ConcreteFunction):
            return node, children
        # An object may keep a function out of a SavedModel, as Keras does with its training step.
        later = {n: c for n, c in children_of(node).items() if not isinstance(c, TrackableFunction)}
        return node, later | children

    def _add_function(self, concrete: ConcreteFunction) -> int:
        self._traces[id(concrete)] = [concrete]
        return self.objects.add(concrete, "")

    def _add_saveables(self) -> dict[int, tuple[int, int]]:
        """Gives each object that has tensors of its own a function to save and one to restore."""
        saveables = {}
        for number, node in enumerate(list(self.objects.nodes)):
            if has_state(node) and not isinstance(node, Variable | PythonState):
                saver, restorer = _state_functions(node)
                saveables[number] = self._add_function(saver), self._add_function(restorer)
        return saveables

    def _add_captures(self) -> dict[int, int]:
        """The number of the object behind each tensor that functions capture, by its id."""
        owners = {}
        for number, node in enumerate(self.objects.nodes):
            if isinstance(node, Variable):
                owners[id(node.handle)] = number
            elif isinstance(node, TrackableResource):
                owners[id(node._resource_handle)] = number
            elif isinstance(node, Asset):
                owners[id(node.asset_path)] = number
        for traces in self._traces.values():
            for concrete in traces:
                for tensor in concrete.graph.external_captures:
                    if id(tensor) not in owners:
                        _require_constant(tensor, concrete)
                        owners[id(tensor)] = self.objects.add(tensor, "")
        return owners

    def _describe(self, options: SaveOptions) -> None:
        meta_graph, info = self.meta_graph, self.meta_graph.meta_info_def
        info.tags.extend(dict.fromkeys(["serve", *(options.extra_tags or ())]))
        serving = ServingGraph(self.objects, self.owners, meta_graph)
        messages = meta_graph.object_graph_def.nodes
        self.objects.describe_edges(messages)
        asset_names = Names()
        for number, node in enumerate(self.objects.nodes):
            message = messages[number]
            if isinstance(node, Asset):
                path = filesystem.as_text(node.asset_path.numpy())
                if path not in self.assets:
                    self.assets[path] = asset_names.fresh(filesystem.split(path.rstrip("/"))[1])
                message.asset.asset_file_def_index = serving.add_asset(number, self.assets[path])
            elif isinstance(node, EagerTensor):
                message.constant.operation = serving.tensor(number).op.name
            else:
                self._describe_object(node, message)
            if number in self.saveables:
                saveable = message.saveable_objects[OWN_TENSORS]
                saveable.save_function, saveable.restore_function = self.saveables[number]
        for key, signature in self.signatures.items():
            serving.add_signature(key, signature)
        serving.add_initializer()
        if not options.experimental_skip_saver:
            serving.add_saver(self.tensors, self.saveables)
        for alias, functions in (options.function_aliases or {}).items():
            for function in nest.flatten(functions):
                for concrete in _traces_of(function):
                    info.function_aliases[self._describe_trace(concrete)] = alias
        # As in TensorFlow, a custom gradient of a gradient is left out: there may be no last one.
        for name, node in list(self.exporter.custom_gradients or ()):
            self._describe_gradient(name, node, serving)
        self.exporter.add_graph(serving.graph)
        _name_tables(meta_graph.graph_def)
        _check_namespaces(meta_graph.graph_def, options.namespace_whitelist)

    def _describe_gradient(self, name: str, node: Any, serving: ServingGraph) -> None:
        concrete = trace_gradient(node)
        messages = self.meta_graph.object_graph_def.nodes
        for tensor in concrete.graph.external_captures:
            if id(tensor) not in self.owners:
                number = self.owners[id(tensor)] = self.objects.add(tensor, "")
                if isinstance(tensor, SymbolicTensor):
                    saved = messages.add().captured_tensor
                    saved.concrete_function = self.exporter.function_name(tensor.graph)
                    saved.name = self.exporter.tensor_name(tensor)
                else:
                    _require_constant(tensor, concrete)
                    messages.add().constant.operation = serving.tensor(number).op.name
        self.meta_graph.graph_def.library.registered_gradients.add(
            gradient_func=self._describe_trace(concrete), registered_op_type=name
        )

    def _describe_object(self, node: Any, message: Any) -> None:
        if isinstance(node, Variable):
            saved = message.variable
            saved.dtype, saved.trainable = node.dtype.as_datatype_enum, node.trainable
            saved.shape.CopyFrom(shape_to_proto(node.shape))
            saved.name = node.name.removesuffix(":0")
            saved.synchronization = node.synchronization.value
            saved.aggregation = node.aggregation.value
        elif isinstance(node, Function):
            saved = message.function
            saved.concrete_functions.extend(map(self._describe_trace, self._traces[id(node)]))
            spec = structures.encode_signature(signature_of(node), node.input_signature)
            saved.function_spec.CopyFrom(spec)
        elif isinstance(node, ConcreteFunction):
            saved = message.bare_concrete_function
            saved.concrete_function_name = self._describe_trace(node)
            saved.argument_keywords.extend(node._arg_keywords)
            saved.allowed_positional_arguments = node._num_positional_args
            if node._signature is not None:
                saved.function_spec.CopyFrom(structures.encode_signature(node._signature, None))
        elif isinstance(node, TrackableResource):
            message.resource.SetInParent()
            create = next(
                each for each in message.children if each.local_name == "_create_resource"
            )
            message.dependencies.append(create)
        else:
            message.user_object.CopyFrom(protos.SavedUserObject(**revived_types.describe(node)))

    def _describe_trace(self, concrete: ConcreteFunction) -> str:
        if reason := concrete.graph.unsaveable_because:
            raise ValueError(f"Unable to save function {concrete.graph.name}: {reason}")
        name = self.exporter.function_name(concrete.graph)
        described = self.meta_graph.object_graph_def.concrete_functions
        if name not in described:
            captures = concrete.graph.external_captures
            described[name].bound_inputs.extend(self.owners[id(tensor)] for tensor in captures)
            inputs = structures.encode(concrete.structured_input_signature)
            described[name].canonicalized_input_signature.CopyFrom(inputs)
            described[name].output_signature.CopyFrom(structures.encode(_result_specs(concrete)))
        return name

    def write(self, folder: str) -> None:
        """Writes the files into a folder that has no model, the message last."""
        if self.message.ByteSize() > _LARGEST_MESSAGE:
            raise ValueError(
                "The model's graphs take more than the 2 GB that their file can hold. Keep large "
                "tensors in a tf.Variable, rather than capturing them as constants."
            )
        prefix = filesystem.join(folder, model_files.VARIABLES, model_files.VARIABLES)
        stored = (Stored(key, each._value, each.dtype) for key, each in self.tensors.items())  # type: ignore[attr-defined]
        write_bundle(prefix, stored)
        filesystem.make_folders(filesystem.join(folder, model_files.ASSETS))
        for path, name in self.assets.items():
            _copy(path, filesystem.join(folder, model_files.ASSETS, name))
        content = self.message.SerializeToString(deterministic=True)
        index = filesystem.read_bytes(f"{prefix}.index")
        with filesystem.Replacement() as replacement:
            with replacement.open(filesystem.join(folder, model_files.FINGERPRINT)) as file:
                file.write(make_fingerprint(content, self.meta_graph, index))
            with replacement.open(filesystem.join(folder, model_files.BINARY)) as file:
                file.writelines(model_files.with_checksum(content))


def _copy(source: str, target: str) -> None:
    if not filesystem.is_folder(source):
        filesystem.copy(source, target)
        return
    filesystem.make_folders(target)
    for name in filesystem.list_folder(source):
        _copy(filesystem.join(source, name), filesystem.join(target, name))


def _traces_of(function: Any) -> list[ConcreteFunction]:
    return function._list_all_concrete_functions_for_serialization()


def _result_specs(concrete: ConcreteFunction) -> Any:
    return nest.map_structure(spec_of, concrete.structured_outputs)


def _can_describe(concrete: ConcreteFunction) -> bool:
    if structures.can_encode(concrete.structured_input_signature):
        return True
    logging.getLogger("tensorflow").warning(
        "A trace of %s is not saved, since a SavedModel cannot hold one of its arguments: %r",
        concrete.graph.name,
        concrete.structured_input_signature,
    )
    return False


def _state_functions(node: Any) -> tuple[ConcreteFunction, ConcreteFunction]:
    def save() -> dict[str, Any]:
        return {stored_name(name): value for name, value in node._serialize_to_tensors().items()}

    def restore(restored_tensors: dict[str, Any]) -> None:
        node._restore_from_tensors({own_name(n): value for n, value in restored_tensors.items()})

    saver = _traced(save, "save")
    return saver, _traced(restore, "restore", _result_specs(saver))


def _require_constant(tensor: Any, concrete: ConcreteFunction) -> None:
    if isinstance(tensor, EagerTensor) and tensor.dtype.is_numpy_compatible:
        return
    if tensor.dtype is not dtypes.resource:
        raise ValueError(
            f"{concrete.graph.name} cannot be saved, since it captures {tensor!r}, which a file "
            "cannot hold. Make that value inside the function."
        )
    owner = variable_of(tensor)
    what = "a table or another resource" if owner is None else f"the variable {owner.name!r}"
    raise AssertionError(
        f"Tried to export a function which references an 'untracked' resource: "
        f"{concrete.graph.name} uses {what}. Assign it to an attribute of the object that is "
        "saved, or of one that this object reaches."
    )


def _name_tables(graph_def: Any) -> None:
    """Each node here has a table of its own, while TensorFlow finds a table by its name."""
    names = Names()
    for function in graph_def.library.function:
        for node in function.node_def:
            if "use_node_name_sharing" in node.attr:
                name = node.attr["shared_name"].s.decode(errors="replace") or node.name
                node.attr["shared_name"].s = names.fresh(name).encode()


def _check_namespaces(graph_def: Any, allowed: Any) -> None:
    if allowed is not None:
        bodies = [graph_def.node, *(each.node_def for each in graph_def.library.function)]
        used = {node.op for body in bodies for node in body if ">" in node.op}
        if refused := sorted(op for op in used if op.partition(">")[0] not in allowed):
            raise ValueError(f"The ops {refused} are outside namespace_whitelist={allowed}.")
