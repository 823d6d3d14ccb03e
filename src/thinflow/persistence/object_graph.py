"""The objects that a root reaches, numbered and named as TensorFlow's checkpoints have them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.tensor import Tensor
from thinflow.core.trackable import CHECKPOINT, Trackable, as_trackable
from thinflow.core.variable import Variable, is_variable
from thinflow.formats import protos

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
OWN_TENSORS = ".TENSORS"
"""The name of an object's functions that save and restore, from TensorFlow 2.10 on."""
ATTRIBUTES = "/.ATTRIBUTES/"
# A table calls its tensors "-keys" and "-values", and files have them under this older name.
_TABLE = "table"

Children = Callable[[Any], Mapping[str, Any]]


class Slot(NamedTuple):
    """A variable that an optimizer of TensorFlow 1 or Keras 2 keeps for another, by numbers."""

    optimizer: int
    variable: int
    name: str
    slot: int


def escape(name: str) -> str:
    """A name as one part of a key."""
    return name.replace(".", "..").replace("/", ".S")


def unescape(part: str) -> str:
    return ".".join(piece.replace(".S", "/") for piece in part.split(".."))


def stored_name(name: str) -> str:
    """The name that files have for one of an object's tensors."""
    return _TABLE + name if name.startswith("-") else name


def own_name(stored: str) -> str:
    """Undoes `stored_name`."""
    return stored.removeprefix(_TABLE) if stored.startswith(f"{_TABLE}-") else stored


def node_of(value: Any) -> Any:
    """The trackable object for a value. A wrapper, as Keras has, stands for its variable."""
    if is_variable(value):
        owner = value.handle._variable
        return value if owner is None or owner() is None else owner()
    return as_trackable(value)


def has_state(node: Any) -> bool:
    """Whether the object has tensors of its own to save."""
    method = node._serialize_to_tensors
    return getattr(method, "__func__", None) is not Trackable._serialize_to_tensors


def children_of(node: Any, save_type: str = CHECKPOINT, **keywords: Any) -> dict[str, Any]:
    """The trackable children by name, with plain containers wrapped."""
    found = {}
    for name, value in node._trackable_children(save_type, **keywords).items():
        child = node_of(value)
        if child is None:
            raise ValueError(f"The child {name!r} of a {type(node).__name__} is not trackable.")
        found[name] = child
    return found


class ObjectGraph:
    """The nodes in breadth-first order, each with the first path that leads to it."""

    def __init__(self, root: Any, children: Children = children_of, slots: bool = True) -> None:
        self.nodes: list[Any] = []
        self.paths: list[str] = []
        self.edges: list[dict[str, int]] = []
        self.slots: list[Slot] = []
        self._numbers: dict[int, int] = {}
        self.add(root, "")
        for number, node in enumerate(self.nodes):
            prefix = self.paths[number] + "/" * bool(number)
            for name, child in children(node).items():
                self.edges[number][name] = self.add(child, prefix + escape(name))
        if slots:
            self._add_slots()

    def add(self, node: Any, path: str) -> int:
        """The number of a node, which is added if it is new."""
        number = self._numbers.setdefault(id(node), len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(node)
            self.paths.append(path)
            self.edges.append({})
        return number

    def _add_slots(self) -> None:
        variables = [pair for pair in enumerate(self.nodes) if isinstance(pair[1], Variable)]
        for number, node in enumerate(list(self.nodes)):
            for name in node.get_slot_names() if hasattr(type(node), "get_slot_names") else ():
                for original, variable in variables:
                    slot = find_slot(node, variable, name)
                    if slot is not None:
                        parts = self.paths[original], ".OPTIMIZER_SLOT", self.paths[number]
                        added = self.add(slot, "/".join((*parts, escape(name))))
                        self.slots.append(Slot(number, original, name, added))

    def describe_edges(self, messages: Any) -> None:
        """Adds a message with its children and slots to `messages` for each node."""
        for edges in self.edges:
            children = [{"node_id": child, "local_name": name} for name, child in edges.items()]
            messages.add(children=children)
        for slot in self.slots:
            messages[slot.optimizer].slot_variables.add(
                original_variable_node_id=slot.variable,
                slot_name=slot.name,
                slot_variable_node_id=slot.slot,
            )

    def key(self, number: int, name: str) -> str:
        """The key of one of a node's tensors."""
        return self.paths[number] + ATTRIBUTES + escape(stored_name(name))

    def tensors(self) -> dict[str, Tensor]:
        """All that a checkpoint holds, by key: the nodes' tensors and the graph's description."""
        message = protos.TrackableObjectGraph()
        self.describe_edges(message.nodes)
        tensors = {}
        for number, node in enumerate(self.nodes):
            if isinstance(node, Trackable) and has_state(node):
                full_name = getattr(node, "_shared_name", "") if is_variable(node) else ""
                for name, tensor in node._serialize_to_tensors().items():
                    key = self.key(number, name)
                    tensors[key] = convert_to_tensor(tensor)
                    message.nodes[number].attributes.add(
                        name=stored_name(name), full_name=full_name, checkpoint_key=key
                    )
        with_values = self._ancestors(
            {n for n, each in enumerate(message.nodes) if each.attributes}
        )
        for number, each in enumerate(message.nodes):
            each.has_checkpoint_values.value = number in with_values
        tensors[OBJECT_GRAPH_KEY] = convert_to_tensor(message.SerializeToString(), dtypes.string)
        return tensors

    def _ancestors(self, numbers: set[int]) -> set[int]:
        """These nodes, and those from which one of them is reached."""
        parents: list[list[int]] = [[] for _ in self.nodes]
        for number, edges in enumerate(self.edges):
            for child in edges.values():
                parents[child].append(number)
        for slot in self.slots:
            parents[slot.slot].append(slot.optimizer)
        waiting = list(numbers)
        while waiting:
            new = set(parents[waiting.pop()]) - numbers
            numbers |= new
            waiting += new
        return numbers


def find_slot(optimizer: Any, variable: Any, name: str) -> Any:
    """An optimizer's slot for a variable, or `None`."""
    try:
        return optimizer.get_slot(variable, name)
    except (KeyError, AttributeError):  # A wrapper may list the names and keep no slots.
        return None


class TrackableView:
    """The objects that a root reaches. A subclass may change what counts as a child."""

    def __init__(self, root: Any) -> None:
        self.root = root

    @classmethod
    def children(cls, obj: Any, save_type: Any = CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        """The trackable children of an object, by name."""
        return children_of(obj, save_type, **kwargs)

    def descendants(self) -> list[Any]:
        """The root and all that it reaches, nearest first."""
        return ObjectGraph(node_of(self.root), self.children, slots=False).nodes
