"""Imports a `GraphDef` into a `TF_Graph`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from thinflow.capi import op_defs
from thinflow.capi.conversions import as_output, lent_text
from thinflow.capi.graphs import CGraph
from thinflow.capi.native_side import ffi
from thinflow.core.errors import DataLossError, InvalidArgumentError
from thinflow.core.graph import Operation
from thinflow.core.locks import cached_property
from thinflow.core.tensor import SymbolicTensor
from thinflow.formats import messages, protos
from thinflow.persistence.graph_export import Names
from thinflow.persistence.graph_import import Importer, StandIn


@dataclass
class Options:
    prefix: str = ""
    device: str = ""
    uniquify_names: bool = False
    uniquify_prefix: bool = False
    mapped: dict[tuple[str, int], Any] = field(default_factory=dict)
    """Tensors, and under the index -1 nodes."""
    controls: list[Operation] = field(default_factory=list)
    outputs: list[tuple[str, int]] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)

    def map_input(self, name: str, index: int, tensor: SymbolicTensor) -> None:
        self.mapped[name, index] = tensor

    def map_control(self, name: str, node: Operation) -> None:
        self.mapped[name, -1] = node

    def return_output(self, name: str, index: int) -> None:
        self.outputs.append((name, index))


@dataclass
class Results:
    """It owns the arrays that it hands out."""

    outputs: list[Any]
    nodes: list[Operation]
    missing: list[tuple[str, int]]

    @cached_property
    def output_array(self) -> Any:
        return len(self.outputs), ffi.new("TF_Output[]", list(map(as_output, self.outputs)))

    @cached_property
    def node_array(self) -> Any:
        return len(self.nodes), ffi.new("uintptr_t[]", list(map(id, self.nodes)))

    @cached_property
    def missing_arrays(self) -> Any:
        names = ffi.new("char*[]", [lent_text(name) for name, _ in self.missing])
        return len(self.missing), names, ffi.new("int[]", [index for _, index in self.missing])


def parse(message_class: Any, content: bytes) -> Any:
    """A message that the caller passed, for which damage is a bad argument."""
    try:
        return messages.parse_binary(message_class, content, "The argument")
    except DataLossError as error:
        raise InvalidArgumentError.of(error.message) from None


def import_bytes(graph: CGraph, content: bytes, options: Options) -> Results:
    graph_def = parse(protos.GraphDef, content)
    with graph.growing():
        importer = add_nodes(graph, graph_def, options)
        for node in importer.nodes.values():
            op = node.op_def
            if isinstance(op, StandIn):
                if op.problem is None:
                    raise op_defs.unknown(op.name)
                raise InvalidArgumentError.of(f"Cannot import {node.name!r}: {op.problem}")
        graph.infer_pending()
        outputs = [
            options.mapped.get(key)
            if key in options.mapped
            else importer.tensor("{}:{}".format(*key))
            for key in options.outputs
        ]
        missing = [key for key in options.mapped if not _exists(importer, *key)]
        return Results(outputs, list(map(importer.node, options.nodes)), missing)


def import_for_outputs(graph: CGraph, content: bytes, options: Options, count: int) -> list[Any]:
    if count != len(options.outputs):
        raise InvalidArgumentError.of(
            f"The options ask for {len(options.outputs)} outputs, not {count}."
        )
    return import_bytes(graph, content, options).outputs


def _exists(importer: Importer, name: str, index: int) -> bool:
    return name in importer.nodes and index < len(importer.nodes[name].outputs)


def _scopes_and_names(graph: CGraph) -> Iterable[str]:
    for node in graph.nodes:
        name = node.name
        while name:
            yield name
            name = name.rpartition("/")[0]


def _new_names(graph: CGraph, names: list[str], options: Options) -> dict[str, str]:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InvalidArgumentError.of(f"The GraphDef has two nodes named {twice!r}.")
    if prefix := options.prefix.removesuffix("/"):
        if options.uniquify_prefix:
            prefix = Names(_scopes_and_names(graph)).fresh(prefix)
        renamed = {name: f"{prefix}/{name}" for name in names}
    elif options.uniquify_names:
        taken = set(_scopes_and_names(graph))
        fresh = Names([*taken, *names]).fresh
        renamed = {name: fresh(name) if name in taken else name for name in names}
    else:
        renamed = {name: name for name in names}
    for name in renamed.values():
        if graph.find(name) is not None:
            raise InvalidArgumentError.of(f"The graph already has a node named {name!r}.")
    return renamed


def add_nodes(graph: CGraph, graph_def: Any, options: Options) -> Importer:
    """Adds the nodes and functions. A node that we cannot run fails only when it is reached."""
    graph.own(*options.mapped.values(), *options.controls)
    renamed = _new_names(graph, [node.name for node in graph_def.node], options)
    for function in graph_def.library.function:
        graph.library.add(function)
    importer = Importer(graph, graph.library)
    importer.rename = renamed.__getitem__
    importer.given = given = {}
    for (name, index), thing in options.mapped.items():
        if index < 0:
            importer.given_nodes[name] = thing
        else:
            given.update(dict.fromkeys([f"{name}:{index}", *[name] * (index == 0)], thing))
    importer.add_graph(graph_def)
    importer.apply_recorded_shapes()
    own = set(importer.nodes.values())
    for name, node in importer.nodes.items():
        graph.written[node] = importer.definitions[name]
        node.device = node.device or options.device
        # The others wait for the controls through their inputs.
        if own.isdisjoint([*(tensor.op for tensor in node.inputs), *node.control_inputs]):
            node.control_inputs = list(dict.fromkeys([*node.control_inputs, *options.controls]))
    return importer
