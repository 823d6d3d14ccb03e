"""Tells what kind of TensorFlow file a path is, and opens it."""

from __future__ import annotations

import enum
import re
from typing import Any, NamedTuple

from thinflow.cli.reporting import InputError
from thinflow.formats import filesystem, messages, protos, records, table
from thinflow.formats.damage import HEAD_SIZE, refuse_lfs_pointer
from thinflow.persistence import model_files
from thinflow.persistence.checkpoint_state import latest_checkpoint

_CHECKPOINT_PART = re.compile(r"(.*)\.(index|meta|data-\d{5}-of-\d{5})")


class Kind(enum.StrEnum):
    SAVED_MODEL = "SavedModel"
    CHECKPOINT = "checkpoint"
    GRAPH = "graph"
    RECORDS = "TFRecord"
    LITE = "LiteRT model"


class Source(NamedTuple):
    """`path` is a model's folder, a checkpoint's prefix, or a file."""

    kind: Kind
    path: str


def identify(path: str) -> Source:
    """What is at a path. Any one file of a model or a checkpoint stands for the whole."""
    folder, name = filesystem.split(path)
    if name in (model_files.BINARY, model_files.TEXT) and filesystem.is_file(path):
        return Source(Kind.SAVED_MODEL, folder or ".")
    if model_files.message_path(path):
        return Source(Kind.SAVED_MODEL, path)
    part = _CHECKPOINT_PART.fullmatch(path)
    for prefix in (path, part[1]) if part else (path,):
        if filesystem.is_file(f"{prefix}.index"):
            return Source(Kind.CHECKPOINT, prefix)
    if not filesystem.is_file(path):
        latest = latest_checkpoint(path)
        # Reading a folder as a model gives the best advice about one that holds nothing.
        return Source(Kind.CHECKPOINT, latest) if latest else Source(Kind.SAVED_MODEL, path)
    if path.endswith((".pb", ".pbtxt", ".meta")):
        return Source(Kind.GRAPH, path)
    if path.endswith(".tflite"):
        return Source(Kind.LITE, path)
    if table.is_table(path):
        return Source(Kind.CHECKPOINT, path)
    if records.compression_of(path) is not None:
        return Source(Kind.RECORDS, path)
    with filesystem.open_for_reading(path) as file:
        refuse_lfs_pointer(file.read(HEAD_SIZE), path)
    if path.endswith((".keras", ".h5")):
        raise InputError(f"{path} is a Keras file. Load it in Keras and call model.export(folder).")
    raise InputError(
        f"{path} is not a SavedModel, checkpoint, graph (.pb, .pbtxt, .meta), .tflite or "
        "TFRecord file."
    )


def read_meta_graph(path: str) -> Any:
    """The `MetaGraphDef` in a `.meta` file, or one that holds just the graph of another file."""
    if path.endswith(".meta"):
        meta_graph = messages.read_message(protos.MetaGraphDef, path)
    else:
        meta_graph = protos.MetaGraphDef(graph_def=messages.read_message(protos.GraphDef, path))
    nodes = meta_graph.graph_def.node
    if not nodes or not all(node.name and node.op for node in nodes):
        raise InputError(f"{path} holds no graph.")
    return meta_graph


def placeholders(graph_def: Any) -> list[Any]:
    """The nodes that a graph has to be fed at."""
    return [node for node in graph_def.node if node.op in ("Placeholder", "PlaceholderV2")]


def source_node(reference: str) -> str:
    """The name of the node in an input such as `node:1` or `^node`."""
    return reference.removeprefix("^").partition(":")[0]


def last_nodes(graph_def: Any) -> list[str]:
    """The nodes that depend on a placeholder and that nothing uses: the likely outputs."""
    users: dict[str, list[Any]] = {}
    for node in graph_def.node:
        for reference in node.input:
            users.setdefault(source_node(reference), []).append(node)
    waiting = placeholders(graph_def)
    reached = set()
    while waiting:
        for node in users.get(waiting.pop().name, ()):
            if node.name not in reached:
                reached.add(node.name)
                waiting.append(node)
    ends = (node for node in graph_def.node if node.name in reached and node.name not in users)
    return [node.name for node in ends if node.op not in ("NoOp", "Assert")]
