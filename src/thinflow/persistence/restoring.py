"""Matches the object graph of a checkpoint with live objects, now and as more of them are made."""

from __future__ import annotations

import collections
import itertools
import logging
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from thinflow.core import nest
from thinflow.core.context import context, init_scope
from thinflow.core.default_session import Session, session_for_checkpoints
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.locks import cached_property
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import EagerTensor
from thinflow.core.trackable import Trackable
from thinflow.core.variable import Variable
from thinflow.formats import protos
from thinflow.formats.checkpoints import CheckpointFiles
from thinflow.formats.damage import damaged
from thinflow.formats.messages import parse_binary
from thinflow.persistence.object_graph import (
    ATTRIBUTES,
    OBJECT_GRAPH_KEY,
    Children,
    ObjectGraph,
    Slot,
    children_of,
    find_slot,
    has_state,
    node_of,
    own_name,
    unescape,
)

_UIDS = itertools.count()
_MOST_LISTED = 10


def read_object_graph(reader: CheckpointFiles) -> Any:
    """The nodes of a checkpoint's `TrackableObjectGraph`."""
    content = reader.read(OBJECT_GRAPH_KEY)
    if content.shape or content.dtype != object:
        raise damaged(reader.prefix, "its object graph is not a string")
    nodes = parse_binary(protos.TrackableObjectGraph, content.item(), reader.prefix).nodes
    check_references(nodes, reader.prefix)
    return nodes


def check_references(nodes: Any, path: str) -> None:
    """Raises unless there is a root, and every child and slot is one of the nodes."""
    numbers = [0]
    for node in nodes:
        numbers += [child.node_id for child in node.children]
        for slot in node.slot_variables:
            numbers += slot.original_variable_node_id, slot.slot_variable_node_id
    if min(numbers) < 0 or max(numbers) >= len(nodes):
        raise damaged(path, "its object graph refers to an object that it lacks")


class Position(NamedTuple):
    """One object of a checkpoint, waiting for the live object that is to get its values."""

    restoration: Restoration
    number: int

    @property
    def restore_uid(self) -> int:
        return self.restoration.uid

    def restore(self, trackable: Any) -> None:
        self.restoration.match(self.number, trackable)

    def is_simple_variable(self) -> bool:
        """Whether the object has one value and no children."""
        node = self.restoration.nodes[self.number]
        return [each.name for each in node.attributes] == ["VARIABLE_VALUE"] and not node.children

    @property
    def _key(self) -> str:
        return self.restoration.nodes[self.number].attributes[0].checkpoint_key

    def value_shape(self) -> TensorShape:
        return TensorShape(self.restoration.reader.describe(self._key)[1])

    def value(self) -> EagerTensor:
        with self.restoration.reader as reader:
            return read_tensor(reader, self._key)


class Restoration:
    """One reading of a checkpoint."""

    expect_partial = True

    def __init__(self, reader: CheckpointFiles, slots: bool = True) -> None:
        self.reader = reader
        self.uid = next(_UIDS)
        self.nodes = read_object_graph(reader)
        self.matched: dict[int, weakref.ref[Any]] = {}
        self.assignments: list[Any] = []
        """The nodes that restore the objects of a graph, when a session runs them."""
        self.session: Session | None = None
        """Where such nodes are run as soon as they are made."""
        self.used: set[int] = set()
        """The numbers of the nodes whose tensors have found an object."""
        self.slots = [
            Slot(number, each.original_variable_node_id, each.slot_name, each.slot_variable_node_id)
            for number, node in enumerate(self.nodes)
            for each in node.slot_variables
        ]
        if not slots:
            self.used.update(slot.slot for slot in self.slots)
            self.slots = []

    def match(self, number: int, trackable: Any, attached: Mapping[str, Any] | None = None) -> None:
        """Restores an object and all that it reaches. `attached` are more children of it."""
        with init_scope(), self.reader:
            found = self._walk(number, trackable, attached or {})
            # No value changes unless all fit.
            for node, keys in found:
                if isinstance(node, Variable):
                    check_fits(self.reader, keys[0], node)
            made = [each for node, keys in found for each in nest.flatten(self._assign(node, keys))]
            if context.graph is not None and (made := [each for each in made if each is not None]):
                self.assignments += made
                if self.session is not None:
                    self.session.run(made)
        self._match_slots()

    def _walk(self, first: int, root: Any, attached: Mapping[str, Any]) -> list[Any]:
        found = []
        waiting = collections.deque([(first, root)])
        while waiting:
            number, value = waiting.popleft()
            node = node_of(value)
            if node is None or (number in self.matched and self.matched[number]() is not None):
                continue
            self.matched[number] = weakref.ref(node)
            message = self.nodes[number]
            if message.attributes and has_state(node):
                self.used.add(number)
                if node._self_update_uid <= self.uid:
                    found.append((node, self._keys(node, message)))
            vars(node)["_self_update_uid"] = max(node._self_update_uid, self.uid)
            if not message.children:
                continue
            children = {**node._trackable_children(), **(attached if number == first else {})}
            for edge in message.children:
                child = children.get(edge.local_name)
                if child is None:
                    child = node._lookup_dependency(edge.local_name, children)
                if child is not None:
                    waiting.append((edge.node_id, child))
                elif self._may_have_values(edge.node_id):
                    later = node._deferred_dependencies.setdefault(edge.local_name, [])
                    later.append(Position(self, edge.node_id))
        return found

    def _may_have_values(self, number: int) -> bool:
        node = self.nodes[number]
        if node.HasField("has_checkpoint_values"):
            return node.has_checkpoint_values.value
        return bool(node.attributes or node.children or node.slot_variables)

    def _keys(self, node: Any, message: Any) -> list[str]:
        key = message.attributes[0].checkpoint_key
        if isinstance(node, Variable):
            return [key]
        return self._keys_by_path.get(key.rpartition(ATTRIBUTES)[0], [key])

    @cached_property
    def _keys_by_path(self) -> dict[str, list[str]]:
        """Older writers list an object's several tensors as one attribute, so ask the index."""
        grouped: dict[str, list[str]] = {}
        for key in self.reader.names():
            if ATTRIBUTES in key:
                grouped.setdefault(key.rpartition(ATTRIBUTES)[0], []).append(key)
        return grouped

    def _assign(self, node: Any, keys: list[str]) -> Any:
        tensors = {
            own_name(unescape(key.rpartition(ATTRIBUTES)[2])): read_tensor(self.reader, key)
            for key in keys
        }
        if isinstance(node, Variable):
            tensors = dict.fromkeys(["VARIABLE_VALUE"], *tensors.values())
        return node._restore_from_tensors(tensors)

    def _match_slots(self) -> None:
        slots, self.slots = self.slots, []
        for slot in slots:
            optimizer, variable = (self._live(number) for number in slot[:2])
            if optimizer is None or variable is None:
                self.slots.append(slot)
            elif hasattr(type(optimizer), "get_slot"):
                present = find_slot(optimizer, variable, slot.name)
                if present is not None:
                    self.match(slot.slot, present)
                elif hasattr(optimizer, "_create_or_restore_slot_variable"):
                    position = Position(self, slot.slot)
                    made = optimizer._create_or_restore_slot_variable(position, slot.name, variable)
                    if made is not None:
                        self.match(slot.slot, made)

    def _live(self, number: int) -> Any:
        return self.matched[number]() if number in self.matched else None

    def unused_keys(self) -> list[str]:
        """The keys of the values that no object has taken."""
        unused = (node for number, node in enumerate(self.nodes) if number not in self.used)
        keys = (each.checkpoint_key for node in unused for each in node.attributes)
        return [key for key in keys if not key.endswith("OBJECT_CONFIG_JSON")]

    def __del__(self) -> None:
        if not self.expect_partial and (unused := self.unused_keys()):
            logging.getLogger("tensorflow").warning(
                "Some values in the checkpoint %s were never restored: %s. If that is meant, call "
                "expect_partial() on the result of restore().",
                self.reader.prefix,
                _listed(unused),
            )


def read_tensor(reader: CheckpointFiles, key: str) -> EagerTensor:
    return EagerTensor(reader.read(key), reader.describe(key)[0])


def check_fits(reader: CheckpointFiles, key: str, variable: Variable) -> None:
    """Raises unless the stored tensor can be the variable's value."""
    dtype, shape = reader.describe(key)
    where = f"{key!r} in the checkpoint {reader.prefix}"
    if dtype is not variable.dtype:
        raise InvalidArgumentError.of(
            f"{where} is {dtype.name}, but the variable {variable.name!r} is {variable.dtype.name}."
        )
    if not variable.shape.is_compatible_with(shape):
        raise ValueError(
            f"Received incompatible tensor with shape {shape} when attempting to restore variable "
            f"with shape {variable.shape} and name {variable.name}: it is {where}."
        )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


class Status:
    """The outcome of a restore, which changes as objects are made. Each method gives it back.

    This base class is the outcome of restoring nothing.
    """

    def __init__(self, root: Trackable, children: Children = children_of) -> None:
        self._root, self._children = root, children

    def _was_restored(self, node: Any) -> bool:
        raise AssertionError("No checkpoint specified (save_path=None); nothing is being restored.")

    def _unused_keys(self) -> list[str]:
        return []

    def _with_state(self) -> dict[str, Any]:
        graph = ObjectGraph(self._root, self._children)
        pairs = zip(graph.paths, graph.nodes, strict=True)
        return {path: node for path, node in pairs if has_state(node)}

    def assert_existing_objects_matched(self) -> Self:
        """Raises `AssertionError` if a live object with state got none from the checkpoint."""
        self._was_restored(self._root)
        missing = [p for p, node in self._with_state().items() if not self._was_restored(node)]
        if missing:
            raise AssertionError(
                f"Found {len(missing)} Python objects that were not bound to checkpointed values, "
                f"likely because the program has changed: {_listed(missing)}."
            )
        return self

    def assert_consumed(self) -> Self:
        """Also raises `AssertionError` if a value in the checkpoint has found no object."""
        self.assert_existing_objects_matched()
        if unused := self._unused_keys():
            raise AssertionError(f"Unresolved object in checkpoint: {_listed(unused)}.")
        return self

    def assert_nontrivial_match(self) -> Self:
        """Raises `AssertionError` if nothing but the root was matched."""
        self._was_restored(self._root)
        if not any(map(self._was_restored, ObjectGraph(self._root, self._children).nodes[1:])):
            raise AssertionError(
                "Nothing except the root object matched a checkpointed value. The checkpoint was "
                "probably written by another program."
            )
        return self

    def expect_partial(self) -> Self:
        """Silences the warning about values that are never restored."""
        return self

    def _assignments(self) -> list[Any]:
        return []

    def run_restore_ops(self, session: Session | None = None) -> None:
        """Restores the variables of a graph in a session. Eager ones have been restored already."""
        if assignments := self._assignments():
            session_for_checkpoints(session).run(assignments)

    def initialize_or_restore(self, session: Session | None = None) -> None:
        """`run_restore_ops`, after the initializers of the variables that nothing restores."""
        fresh = [node for node in self._with_state().values() if node._self_update_uid < 0]
        found = [getattr(node, "initializer", None) for node in fresh]
        if initializers := [each for each in found if each is not None]:
            session_for_checkpoints(session).run(initializers)
        self.run_restore_ops(session)

    def keep_restoring(self, session: Session | None = None) -> None:
        """`run_restore_ops`, and the same for each variable that is made later."""
        self.run_restore_ops(session)


class ObjectStatus(Status):
    """The outcome for a checkpoint that has an object graph."""

    def __init__(self, root: Trackable, children: Children, restoration: Restoration) -> None:
        super().__init__(root, children)
        self._restoration = restoration
        restoration.expect_partial = False

    def _was_restored(self, node: Any) -> bool:
        return node._self_update_uid >= self._restoration.uid

    def _unused_keys(self) -> list[str]:
        return self._restoration.unused_keys()

    def _assignments(self) -> list[Any]:
        return self._restoration.assignments

    def keep_restoring(self, session: Session | None = None) -> None:
        self._restoration.session = session_for_checkpoints(session)
        self.run_restore_ops(self._restoration.session)

    def expect_partial(self) -> Self:
        self._restoration.expect_partial = True
        return self


class NameStatus(Status):
    """The outcome for a checkpoint of TensorFlow 1, whose keys are the variables' names."""

    def __init__(self, root: Trackable, children: Children, reader: CheckpointFiles) -> None:
        super().__init__(root, children)
        variables = [node for node in self._with_state().values() if isinstance(node, Variable)]
        self._restored = {id(each): each for each in variables if each._shared_name in reader}
        with init_scope(), reader:
            for variable in self._restored.values():
                check_fits(reader, variable._shared_name, variable)
            self._made = [
                variable.assign(read_tensor(reader, variable._shared_name), read_value=False)
                for variable in self._restored.values()
            ]

    def _assignments(self) -> list[Any]:
        return [each for each in self._made if each is not None]

    def _was_restored(self, node: Any) -> bool:
        return id(node) in self._restored or getattr(node, "name", None) == "save_counter:0"
