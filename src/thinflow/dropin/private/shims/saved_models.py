"""SavedModels as Keras 2 writes and reads them: with objects of its own among the nodes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from thinflow.composite import structures
from thinflow.core.context import init_scope
from thinflow.core.trackable import Trackable, TrackableReference
from thinflow.formats import filesystem
from thinflow.persistence import model_files, revived_types
from thinflow.persistence.loading import ObjectLoader
from thinflow.persistence.object_graph import ObjectGraph, node_of
from thinflow.persistence.options import LoadOptions, SaveOptions
from thinflow.persistence.revived_types import Setter


def encode_structure(nested_structure: object) -> Any:
    return structures.encode(nested_structure)


def decode_proto(proto: Any) -> object:
    return structures.decode(proto)


def parse_saved_model(export_dir: filesystem.Path) -> Any:
    """The `SavedModel` message of a folder."""
    return model_files.read_saved_model(export_dir)


def load_context(load_options: LoadOptions | None) -> contextlib.AbstractContextManager[None]:
    """A scope that only TensorFlow's TPU variables would read. Loading gets the options itself."""
    return contextlib.nullcontext()


class Routes:
    """For each node of an object graph, the edges by which the root first reaches it."""

    def __init__(self, objects: ObjectGraph) -> None:
        self._nodes = objects.nodes
        self._routes: dict[int, tuple[TrackableReference, ...]] = {id(objects.nodes[0]): ()}
        for node, edges in zip(objects.nodes, objects.edges, strict=True):
            for name, number in edges.items():
                edge = TrackableReference(name, objects.nodes[number])
                self._routes.setdefault(id(edge.ref), (*self._routes[id(node)], edge))

    def __getitem__(self, node: object) -> tuple[TrackableReference, ...]:
        return self._routes[id(node)]

    def __contains__(self, node: object) -> bool:
        return id(node) in self._routes

    def items(self) -> list[tuple[Trackable, tuple[TrackableReference, ...]]]:
        return [(node, self[node]) for node in self._nodes if node in self]


def save_and_return_nodes(
    obj: Trackable,
    export_dir: filesystem.Path,
    signatures: object = None,
    options: SaveOptions | None = None,
    experimental_skip_checkpoint: bool = False,
) -> tuple[list[Trackable], Routes]:
    """`tf.saved_model.save`, which gives the objects by number and the route to each."""
    from thinflow.persistence import saving

    if experimental_skip_checkpoint:
        raise NotImplementedError("Saving does not support experimental_skip_checkpoint.")
    objects = saving.save(obj, export_dir, signatures, options or SaveOptions())
    return objects.nodes, Routes(objects)


class _RevivingLoader(ObjectLoader):
    """Uses the objects that the caller has made, and the registered classes."""

    def __init__(self, folder: str, meta_graph: Any, options: LoadOptions) -> None:
        super().__init__(folder, meta_graph, options)
        self.setters: dict[int, Setter] = {}
        """By the identity of an object that is not ours."""
        self._slots = {
            slot.slot_variable_node_id: (number, slot)
            for number, message in enumerate(self.messages)
            for slot in message.slot_variables
        }

    def number_at(self, path: str) -> int:
        root, *names = path.split(".")
        if root != "root":
            raise ValueError(f"The path of a node starts with 'root', but one is {path!r}.")
        number, pending = 0, ""
        for name in names:
            children = {each.local_name: each.node_id for each in self.messages[number].children}
            # The name of a child may have dots of its own.
            pending += name
            if pending in children:
                number, pending = children[pending], ""
            else:
                pending += "."
        if pending:
            raise ValueError(f"Unable to find node {path} in the model.")
        return number

    def provide(self, number: int, made: object, setter: Setter = setattr) -> None:
        self._objects[number] = made = node_of(made)
        self.setters[id(made)] = setter

    def _make_user_object(self, saved: Any, message: Any) -> Any:
        registration = revived_types.registration_for(saved)
        if registration is None:
            return super()._make_user_object(saved, message)
        made = registration.object_factory(saved)
        self.setters[id(made)] = registration.setter
        return made

    def _connect(self, made: Any, message: Any) -> None:
        if id(made) not in self.setters:
            super()._connect(made, message)
            return
        for child in message.children:
            self.setters[id(made)](made, child.local_name, self._object(child.node_id))

    def _object(self, number: int) -> Any:
        """A slot of a revived optimizer is made by that optimizer."""
        if number in self._slots and number not in self._objects:
            owner, slot = self._slots[number]
            optimizer = self._object(owner)
            if id(optimizer) in self.setters:
                variable = self._object(slot.original_variable_node_id)
                self._objects[number] = optimizer.add_slot(variable, slot.slot_name)
        return super()._object(number)


def load_partial(
    export_dir: filesystem.Path,
    filters: Iterable[str] | Mapping[str, Any] | None,
    tags: object = None,
    options: LoadOptions | None = None,
) -> dict[str, Any]:
    """The objects at some paths, such as "root.layer". The whole model is read to get them.

    A mapping may give a path the object to use, or that and the function that sets its children.
    """
    folder = filesystem.as_text(export_dir)
    meta_graph = model_files.select_meta_graph(model_files.read_saved_model(folder), tags, folder)
    if not meta_graph.HasField("object_graph_def"):
        raise ValueError("A model of TensorFlow 1 has no objects to select. Use saved_model.load.")
    loader = _RevivingLoader(folder, meta_graph, options or LoadOptions())
    numbers = {path: loader.number_at(path) for path in filters or ["root"]}
    for path, given in filters.items() if isinstance(filters, Mapping) else ():
        if given is not None:
            loader.provide(numbers[path], *(given if type(given) is tuple else (given,)))
    with init_scope():
        loader.load()
    return {path: loader._object(number) for path, number in numbers.items()}
