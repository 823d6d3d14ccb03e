"""`tf.graph_util`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from thinflow.core.context import building, context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import GlobalGraph

__all__ = ["import_graph_def"]


def import_graph_def(
    graph_def: Any,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
    producer_op_list: Any = None,
) -> list[Any] | None:
    """Adds the nodes of a `GraphDef` to the default graph, and gives those in `return_elements`.

    Their names start with `name`, by default "import". `input_map` replaces tensors by name.
    """
    importer = import_nodes(
        graph_def, input_map, "import" if name is None else name, producer_op_list
    )
    try:
        found = [
            importer.tensor(each) if ":" in each else importer.node(each)
            for each in return_elements or ()
        ]
    except InvalidArgumentError as error:
        raise ValueError(f"A requested element is not in graph_def. {error}") from None
    return None if return_elements is None else found


def import_nodes(graph_def: Any, input_map: Any, scope: str, op_list: Any) -> Any:
    """The `Importer` that has added the nodes."""
    # `tf` lists this function, and a program that reads no graph should not wait for protobuf.
    from thinflow.formats import protos
    from thinflow.persistence.graph_import import Importer, Library

    if not isinstance(graph_def, protos.GraphDef):
        raise TypeError(f"graph_def must be a GraphDef, not a {type(graph_def).__name__}.")
    graph = context.graph or GlobalGraph.current
    graph._check_not_finalized()
    prefix = context.name_scope
    if scope:
        prefix = scope if scope.endswith("/") else f"{graph.unique_name(scope)}/"
    names = {node.name for node in graph_def.node} if input_map else set()
    given, given_nodes = {}, {}
    for key, value in (input_map or {}).items():
        node, _, index = key.partition(":")
        if node.removeprefix("^") not in names and "$unbound_inputs_" not in node:
            raise ValueError(f"Attempted to map inputs that were not found in graph_def: [{key}]")
        if key.startswith("^"):
            given_nodes[key[1:]] = getattr(value, "op", value)
            continue
        with building(graph, f"{prefix}_inputs/"):
            given[f"{node}:{index or 0}"] = tensor = graph.capture(convert_to_tensor(value))
        if index in ("", "0"):
            given[node] = tensor
    library = Library(
        type(graph_def.library).FromString(graph_def.library.SerializeToString()), op_list
    )
    importer = Importer(graph, library, given)
    importer.given_nodes = given_nodes
    try:
        importer.add_graph(graph_def, prefix)
    except InvalidArgumentError as error:
        raise ValueError(str(error)) from None
    importer.apply_recorded_shapes()
    importer.check_given()
    return importer
