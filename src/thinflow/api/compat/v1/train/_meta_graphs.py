"""A graph's collections as the `CollectionDef`s of a `MetaGraphDef`, in both directions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from thinflow.api.compat.v1 import _variables
from thinflow.api.compat.v1.train.queue_runner import QueueRunner
from thinflow.api.graph_util import import_nodes
from thinflow.api.version import VERSION
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import Graph
from thinflow.core.variable import Variable
from thinflow.formats import messages, protos

_OF_VARIABLES = frozenset(
    [
        "variables",
        "trainable_variables",
        "local_variables",
        "metric_variables",
        "model_variables",
        "moving_average_variables",
        "global_step",
        "trainable_resource_variables",
    ]
)


def to_meta_graph(graph: Graph, keys: Iterable[str] | None, clear_devices: bool) -> Any:
    """The graph with the collections of these names, by default with all."""
    message = protos.MetaGraphDef(meta_info_def={"tensorflow_version": VERSION})
    message.graph_def.CopyFrom(graph.as_graph_def(add_shapes=True))
    for node in message.graph_def.node if clear_devices else ():
        node.device = ""
    for key in graph.get_all_collection_keys() if keys is None else keys:
        # As in TensorFlow, a collection of Python objects is left out.
        with contextlib.suppress(TypeError):
            if items := graph.get_collection(key):
                message.collection_def[key].CopyFrom(_collection_def(key, items))
    return message


def _collection_def(key: str, items: list[Any]) -> Any:
    first = items[0]
    if key in _OF_VARIABLES and all(isinstance(item, Variable) for item in items):
        field, values = "bytes_list", [_variables.to_proto(v).SerializeToString() for v in items]
    elif key in ("savers", "queue_runners"):
        field, values = "bytes_list", [item.to_proto().SerializeToString() for item in items]
    elif all(hasattr(item, "graph") and hasattr(item, "name") for item in items):
        field, values = "node_list", [getattr(item, "_graph_element", item).name for item in items]
        values = [i.handle.name if _is_plain(i) else v for i, v in zip(items, values, strict=True)]
    elif isinstance(first, str | bytes):
        field, values = "bytes_list", [i.encode() if isinstance(i, str) else i for i in items]
    elif isinstance(first, int | float | np.number):
        field, values = "int64_list" if isinstance(first, int | np.integer) else "float_list", items
    else:
        field, values = "any_list", items
    return protos.CollectionDef(**{field: {"value": values}})


def _is_plain(item: Any) -> bool:
    return isinstance(item, _variables.RefVariable)


def from_meta_graph(
    message: Any, clear_devices: bool, scope: str | None, input_map: Any
) -> Callable[[str], Any]:
    """Adds the nodes and the collections to the default graph. Gives what finds a node by name."""
    op_list = message.meta_info_def.stripped_op_list
    importer = import_nodes(message.graph_def, input_map, scope or "", op_list)
    graph = importer.graph
    for node in importer.nodes.values() if clear_devices else ():
        node.device = ""

    def element(name: str) -> Any:
        return importer.tensor(name) if ":" in name else importer.node(name)

    variables: dict[str, Any] = {}
    prefix = next((node.name.removesuffix(name) for name, node in importer.nodes.items()), "")

    def variable(content: bytes, key: str) -> Any:
        described = messages.parse_binary(protos.VariableDef, content, f"The collection {key!r}")
        name = described.variable_name
        if name not in variables:
            variables[name] = _variables.from_proto(described, element)
        # Old writers recorded this only by the collection.
        variables[name]._trainable |= key == "trainable_variables"
        return variables[name]

    for key, collection in sorted(message.collection_def.items()):
        field = collection.WhichOneof("kind")
        for item in getattr(collection, field).value if field and key != "savers" else ():
            # A tool that strips nodes from a graph often leaves their names in its collections.
            with contextlib.suppress(InvalidArgumentError):
                if field == "node_list":
                    item = element(item)
                elif field == "bytes_list" and key in _OF_VARIABLES:
                    item = variable(item, key)
                elif key == "queue_runners":
                    described = messages.parse_binary(protos.QueueRunnerDef, item, "A queue runner")
                    item = QueueRunner(queue_runner_def=described, import_scope=prefix.rstrip("/"))
                graph.add_to_collection(key, item)
    return element


def cut_to_scope(message: Any, scope: str) -> None:
    """Keeps the nodes and the items of collections that are in a name scope, without its prefix.

    An input from outside the scope gets a name that `input_map` has to bind at the import.
    """
    prefix = f"{scope.rstrip('/')}/"

    def inside(reference: str) -> str:
        control, name = "^" * reference.startswith("^"), reference.removeprefix("^")
        known = name.startswith(prefix)
        return control + (name.removeprefix(prefix) if known else f"$unbound_inputs_{name}")

    nodes = [node for node in message.graph_def.node if node.name.startswith(prefix)]
    for node in nodes:
        node.name, node.input[:] = inside(node.name), list(map(inside, node.input))
        if "shared_name" in node.attr:
            node.attr["shared_name"].s = node.attr["shared_name"].s.removeprefix(prefix.encode())
    kept = protos.GraphDef(node=nodes)
    message.graph_def.ClearField("node")
    message.graph_def.MergeFrom(kept)
    for key, collection in message.collection_def.items():
        if collection.HasField("node_list"):
            names = collection.node_list.value
            names[:] = [inside(name) for name in names if name.startswith(prefix)]
        elif key in _OF_VARIABLES:
            described = map(protos.VariableDef.FromString, collection.bytes_list.value)
            own = [each for each in described if each.variable_name.startswith(prefix)]
            for each in own:
                for field in ("variable", "initializer", "initial_value", "snapshot"):
                    name = getattr(each, f"{field}_name")
                    setattr(each, f"{field}_name", name.removeprefix(prefix))
            collection.bytes_list.value[:] = [each.SerializeToString() for each in own]
