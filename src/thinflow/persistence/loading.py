"""`tf.saved_model.load`: rebuilds a model's objects, functions and variables.

A model file is data. Loading runs only its graphs, and looks up no Python code by name.
"""

from __future__ import annotations

import os
from typing import Any

from thinflow.composite import structures
from thinflow.core.asset import Asset
from thinflow.core.context import building
from thinflow.core.errors import AbortedError, NotFoundError, OpError
from thinflow.core.garbage import seldom_collected
from thinflow.core.locks import cached_property
from thinflow.core.tensor import EagerTensor
from thinflow.core.trackable import ListWrapper, TrackableResource, _DictWrapper
from thinflow.core.variable import Variable
from thinflow.formats import filesystem
from thinflow.formats.checkpoints import open_checkpoint
from thinflow.formats.damage import damaged, inconsistency_as_damage
from thinflow.formats.tensors import array_from_proto, dtype_from_enum
from thinflow.persistence import loaded_objects, model_files
from thinflow.persistence.attributes import shape_from_proto
from thinflow.persistence.custom_gradients import CapturedTensor, saved_rule
from thinflow.persistence.graph_import import library_of
from thinflow.persistence.loaded_objects import RestoredResource, SavedTrace, SignatureMap
from thinflow.persistence.options import LoadOptions
from thinflow.persistence.restoring import Restoration, check_references
from thinflow.runtime.staging.executable import expect_calls
from thinflow.tracing.function import RestoredFunction

_ATTEMPTS = 3
_CONTAINERS = {
    "trackable_list_wrapper": ListWrapper,
    "trackable_tuple_wrapper": ListWrapper,
    "trackable_dict_wrapper": _DictWrapper,
    "signature_map": SignatureMap,
}


@seldom_collected()
def load(export_dir: filesystem.Path, tags: Any = None, options: LoadOptions | None = None) -> Any:
    """The object that was saved in a folder, with its `signatures`, functions and variables."""
    folder = filesystem.as_text(export_dir)
    expect_calls()
    for _ in range(_ATTEMPTS):
        # A model that is replaced meanwhile would give the graph of one and the weights of another.
        before = _version(folder)
        try:
            with building(None):
                root = _load(folder, tags, options or LoadOptions())
        except (OpError, OSError, ValueError):
            if _version(folder) == before:
                raise
        else:
            if _version(folder) == before:
                return root
    raise AbortedError.of(f"The model in {folder} kept changing while it was being loaded.")


def _version(folder: str) -> object:
    """A value that changes whenever a save replaces the model."""
    path = model_files.message_path(folder)
    try:
        return path and (path, filesystem.status(path))
    except NotFoundError:
        return object()


def _load(folder: str, tags: Any, options: LoadOptions) -> Any:
    meta_graph = model_files.select_meta_graph(model_files.read_saved_model(folder), tags, folder)
    if meta_graph.HasField("object_graph_def"):
        root = ObjectLoader(folder, meta_graph, options).load()
    else:
        from thinflow.persistence.graph_models import load_graph_model

        with inconsistency_as_damage(model_files.message_path(folder) or folder, "its graph"):
            root = load_graph_model(folder, meta_graph, options.experimental_skip_checkpoint)
    info = meta_graph.meta_info_def
    vars(root).update(
        tensorflow_version=info.tensorflow_version,
        tensorflow_git_version=info.tensorflow_git_version,
    )
    return root


class ObjectLoader:
    """Makes each object of a `SavedObjectGraph` once, when it is first needed."""

    def __init__(self, folder: str, meta_graph: Any, options: LoadOptions) -> None:
        self.folder, self.meta_graph, self.options = folder, meta_graph, options
        self.path = model_files.message_path(folder) or folder
        self.messages = meta_graph.object_graph_def.nodes
        self.library = library_of(meta_graph)
        self._objects: dict[int, Any] = {}
        self._traces: dict[str, SavedTrace] = {}
        if self.library.gradients:
            self.library.gradient_rule = self._gradient_rule

    def load(self) -> Any:
        """The root, with every variable restored and every resource filled."""
        check_references(self.messages, self.folder)
        with self._damage_reported():
            objects = list(map(self._object, range(len(self.messages))))
            for made, message in zip(objects, self.messages, strict=True):
                self._connect(made, message)
            if not self.options.experimental_skip_checkpoint:
                self._restore(objects)
            for made in objects:
                if isinstance(made, TrackableResource):
                    made._initialize()
        if self.options.experimental_load_function_aliases:
            aliases: dict[str, Any] = {}
            for name, alias in self.meta_graph.meta_info_def.function_aliases.items():
                aliases.setdefault(alias, []).append(self._trace(name))
            for made in objects:
                # An alias that covers a whole function stands for the function.
                traces = set(map(id, made._traces)) if isinstance(made, RestoredFunction) else None
                for alias, named in aliases.items():
                    if isinstance(named, list) and traces == set(map(id, named)):
                        aliases[alias] = made
            vars(objects[0])["function_aliases"] = aliases
        return objects[0]

    def _damage_reported(self) -> Any:
        return inconsistency_as_damage(self.path, "its objects")

    def _object(self, number: int) -> Any:
        if number not in self._objects:
            message = self.messages[number]
            kind = message.WhichOneof("kind")
            if kind is None:
                raise ValueError(f"object {number} is of no known kind")
            self._objects[number] = getattr(self, f"_make_{kind}")(getattr(message, kind), message)
        return self._objects[number]

    def _make_user_object(self, saved: Any, message: Any) -> Any:
        container = _CONTAINERS.get(saved.identifier)
        return container() if container else _instance(loaded_objects._UserObject, message)

    def _make_resource(self, saved: Any, message: Any) -> Any:
        resource = _instance(RestoredResource, message)
        children = {child.local_name: child.node_id for child in message.children}
        # It is called only if a function captures the handle: an initializer's is a placeholder.
        resource._create_resource = self._object(children["_create_resource"])
        return resource

    def _make_variable(self, saved: Any, message: Any) -> Variable:
        return loaded_objects.unset_variable(
            dtype_from_enum(saved.dtype),
            shape_from_proto(saved.shape),
            saved.name,
            saved.trainable,
            synchronization=saved.synchronization,
            aggregation=saved.aggregation,
        )

    def _make_asset(self, saved: Any, message: Any) -> Asset:
        name = self.meta_graph.asset_file_def[saved.asset_file_def_index].filename
        return Asset(os.fsencode(model_files.absolute_asset_path(self.folder, name)))

    @cached_property
    def _constants(self) -> dict[str, Any]:
        return {node.name: node for node in self.meta_graph.graph_def.node if node.op == "Const"}

    def _make_constant(self, saved: Any, message: Any) -> EagerTensor:
        tensor = self._constants[saved.operation].attr["value"].tensor
        return EagerTensor(array_from_proto(tensor), dtype_from_enum(tensor.dtype))

    def _make_captured_tensor(self, saved: Any, message: Any) -> CapturedTensor:
        return CapturedTensor(saved.concrete_function, saved.name)

    def _gradient_rule(self, name: str) -> Any:
        described = self.meta_graph.object_graph_def.concrete_functions[name]
        with self._damage_reported():
            captures = [
                self.library.graph(made.function).get_tensor_by_name(made.name)
                if isinstance(made, CapturedTensor)
                else _capture(made)
                for made in map(self._object, described.bound_inputs)
            ]
            results = structures.decode(described.output_signature)
        return saved_rule(self.library.graph(name), results, captures)

    def _make_function(self, saved: Any, message: Any) -> RestoredFunction:
        traces = list(map(self._trace, saved.concrete_functions))
        for trace in traces:
            trace.function_spec = saved.function_spec
        signature = structures.decode_signature(saved.function_spec)
        inputs = structures.decode(saved.function_spec.input_signature)
        return RestoredFunction(traces, signature, inputs)

    def _make_bare_concrete_function(self, saved: Any, message: Any) -> SavedTrace:
        trace = self._trace(saved.concrete_function_name)
        trace.bare = saved
        if saved.HasField("function_spec"):
            trace.function_spec = saved.function_spec
        return trace

    def _trace(self, name: str) -> SavedTrace:
        if name not in self._traces:
            described = self.meta_graph.object_graph_def.concrete_functions
            if name not in described:
                raise KeyError(name)
            graph = self.library.graph(name)
            graph.bind([_capture(self._object(number)) for number in described[name].bound_inputs])
            self._traces[name] = SavedTrace(graph, described[name], self.path)
        return self._traces[name]

    def _connect(self, made: Any, message: Any) -> None:
        if message.WhichOneof("kind") not in ("user_object", "resource"):
            return
        for child in message.children:
            if isinstance(made, ListWrapper) and not self._is_index(child.local_name):
                continue
            made._add_trackable_child(child.local_name, self._object(child.node_id))
        for slot in message.slot_variables:
            variable = self._object(slot.original_variable_node_id)
            slots = made._slots.setdefault(slot.slot_name, {})
            slots[id(variable)] = self._object(slot.slot_variable_node_id)
        if isinstance(made, loaded_objects.WithState):
            vars(made)["_self_saveables"] = {
                name: (self._object(each.save_function), self._object(each.restore_function))
                for name, each in message.saveable_objects.items()
            }

    def _is_index(self, name: str) -> bool:
        """A named tuple's items are also under their names. A list has gaps, within reason."""
        if name.isdecimal() and int(name) > len(self.messages) + (1 << 20):
            raise ValueError(f"a list has an item number {name}")
        return name.isdecimal()

    def _restore(self, objects: list[Any]) -> None:
        prefix = model_files.checkpoint_prefix(self.folder)
        stateful = [
            made for made in objects if isinstance(made, Variable | loaded_objects.WithState)
        ]
        if not stateful:
            return
        reader = open_checkpoint(prefix)
        Restoration(reader).match(0, objects[0])
        missing = [made for made in stateful if made._self_update_uid < 0]  # type: ignore[union-attr]
        if missing and not self.options.allow_partial_checkpoint:
            names = ", ".join(getattr(made, "name", type(made).__name__) for made in missing[:10])
            raise damaged(f"{prefix}.index", f"it has no value for the model's {names}")


def _instance(base: type, message: Any) -> Any:
    abilities = {
        loaded_objects.Callable: any(child.local_name == "__call__" for child in message.children),
        loaded_objects.WithSlots: message.slot_variables,
        loaded_objects.WithState: message.saveable_objects,
    }
    return loaded_objects.object_class(base, *(kind for kind, has in abilities.items() if has))()


def _capture(made: Any) -> Any:
    """The tensor by which functions use an object."""
    if isinstance(made, Variable):
        return made.handle
    if isinstance(made, Asset):
        return made.asset_path
    if isinstance(made, TrackableResource):
        return made.resource_handle
    if isinstance(made, EagerTensor):
        return made
    raise TypeError(f"a function captures a {type(made).__name__}")
