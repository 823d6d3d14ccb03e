"""`tf.compat.v1.summary`: summaries that a session fetches, and a writer to give them to."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import (
    GraphKeys,
    add_to_collections,
    get_collection,
    get_default_graph,
    require_graph,
)
from thinflow.api.compat.v1._inheriting import inherit
from thinflow.api.compat.v1._sessions import Session
from thinflow.core.context import context
from thinflow.core.default_session import get_default_session
from thinflow.core.graph import Graph, Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.formats import filesystem, protos
from thinflow.ops.io.summaries import EventFile

__getattr__, __dir__ = inherit(
    __name__,
    "thinflow.api.summary",
    {"thinflow.formats.protos": "Event SessionLog Summary SummaryDescription TaggedRunMetadata"},
)

Keys = Sequence[str] | None
_WRITING_OPS = ("WriteSummary", "WriteScalarSummary", "WriteRawProtoSummary")


def _summary(
    make: Callable[..., Tensor], name: str, collections: Keys, family: str | None
) -> Tensor:
    """`make(tag, name=...)` under the summary's scope, which is its tag too."""
    name = re.sub(r"[^-/\w.]", "_", name).lstrip("/")
    with tf.name_scope(f"{family}/{name}" if family else name) as scope:
        tag = scope.rstrip("/")
        made = make(f"{family}/{tag}" if family else tag, name=scope)
    if context.graph is not None:
        add_to_collections([GraphKeys.SUMMARIES] if collections is None else collections, made)
    return made


def scalar(
    name: str, tensor: TensorLike, collections: Keys = None, family: str | None = None
) -> Tensor:
    """A serialised `Summary` of one number."""
    return _summary(
        lambda tag, name: raw.ScalarSummary(tag, tensor, name=name), name, collections, family
    )


def histogram(
    name: str, values: TensorLike, collections: Keys = None, family: str | None = None
) -> Tensor:
    """A serialised `Summary` of how some numbers are distributed."""
    return _summary(
        lambda tag, name: raw.HistogramSummary(tag, values, name=name), name, collections, family
    )


def image(
    name: str,
    tensor: TensorLike,
    max_outputs: int = 3,
    collections: Keys = None,
    family: str | None = None,
) -> Tensor:
    """A serialised `Summary` of the first images of a batch."""

    def make(tag: str, name: str) -> Tensor:
        return raw.ImageSummary(tag, tensor, max_images=max_outputs, name=name)

    return _summary(make, name, collections, family)


def audio(
    name: str,
    tensor: TensorLike,
    sample_rate: TensorLike,
    max_outputs: int = 3,
    collections: Keys = None,
    family: str | None = None,
) -> Tensor:
    """A serialised `Summary` of the first clips of a batch."""

    def make(tag: str, name: str) -> Tensor:
        return raw.AudioSummaryV2(tag, tensor, sample_rate, max_outputs=max_outputs, name=name)

    return _summary(make, name, collections, family)


def tensor_summary(
    name: str,
    tensor: TensorLike,
    summary_description: str | None = None,
    collections: Keys = None,
    summary_metadata: Any = None,
    family: str | None = None,
    display_name: str | None = None,
) -> Tensor:
    """A serialised `Summary` of any tensor, for the plug-in that `summary_metadata` names."""
    metadata = protos.SummaryMetadata()
    metadata.MergeFrom(summary_metadata or protos.SummaryMetadata())
    metadata.MergeFrom(
        protos.SummaryMetadata(summary_description=summary_description, display_name=display_name)
    )

    def make(tag: str, name: str) -> Tensor:
        return raw.TensorSummaryV2(tag, tensor, metadata.SerializeToString(), name=name)

    return _summary(make, name, collections, family)


def text(name: str, tensor: TensorLike, collections: Keys = None) -> Tensor:
    """A serialised `Summary` of strings, which TensorBoard shows as Markdown."""
    if (tensor := tf.convert_to_tensor(tensor)).dtype is not tf.string:
        raise ValueError(f"A text summary needs strings, not {tensor.dtype.name}.")
    metadata = protos.SummaryMetadata(plugin_data={"plugin_name": "text"})
    return tensor_summary(name, tensor, None, collections, metadata)


def merge(
    inputs: Sequence[TensorLike], collections: Keys = None, name: str | None = None
) -> Tensor:
    """Several serialised summaries as one."""
    require_graph("Merging summaries")
    with tf.name_scope(name or "Merge"):
        made = raw.MergeSummary(inputs, name=name)
    add_to_collections(collections or (), made)
    return made


def merge_all(
    key: str = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None
) -> Tensor | None:
    """The summaries of a collection as one, or `None` if there are none."""
    require_graph("Merging summaries")
    summaries = get_collection(key, scope)
    return merge(summaries, name=name) if summaries else None


def get_summary_description(node_def: Any) -> Any:
    """The `SummaryDescription` in a `TensorSummary` node."""
    from google.protobuf import json_format

    if node_def.op != "TensorSummary":
        raise ValueError(f"Only a TensorSummary has a description, not a {node_def.op}.")
    return json_format.Parse(node_def.attr["description"].s, protos.SummaryDescription())


def _nodes_of(types: Sequence[str]) -> list[Operation]:
    def holds(node: Operation) -> bool:
        inner = (each for function in node.functions for each in function.nodes)
        return node.type in types or any(map(holds, inner))

    return list(filter(holds, get_default_graph().nodes))


def all_v2_summary_ops() -> list[Operation] | None:
    """The nodes that `tf.summary` has added to the default graph to write summaries."""
    return None if context.graph is None else _nodes_of(_WRITING_OPS)


def initialize(graph: Graph | Any = None, session: Session | None = None) -> None:
    """Opens the default graph's writers of `tf.summary` in a session, and writes `graph` there."""
    if context.graph is None:
        return
    chosen, openers = session or get_default_session(), _nodes_of(["CreateSummaryFileWriter"])
    if not openers:
        raise RuntimeError("There is no summary writer. Call tf.summary.create_file_writer first.")
    if chosen is None:
        raise ValueError("initialize needs a session, or a default one.")
    chosen.run(openers)
    if graph is not None:
        content = _graph_def(graph).SerializeToString()
        chosen.run(raw.WriteGraphSummary(openers[-1].inputs[0], 0, content))


def _graph_def(graph: Graph | Any) -> Any:
    if not isinstance(graph, Graph | protos.GraphDef):
        raise TypeError(f"graph must be a Graph or a GraphDef, not a {type(graph).__name__}.")
    return graph.as_graph_def(add_shapes=True) if isinstance(graph, Graph) else graph


class FileWriter:
    """Writes an event file in a folder."""

    def __init__(
        self,
        logdir: filesystem.Path,
        graph: Graph | Any = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
        session: Session | None = None,
    ) -> None:
        if session is not None:
            raise NotImplementedError("FileWriter does not support session. Leave it out.")
        self._logdir, self._file = filesystem.as_text(logdir), None
        self._settings = max_queue, int(flush_secs * 1000), (filename_suffix or "").encode()
        self._run_tags: set[str] = set()
        self._described_tags: set[str] = set()
        self.reopen()
        if graph is not None or graph_def is not None:
            self.add_graph(graph, graph_def=graph_def)

    _file: EventFile | None

    def reopen(self) -> None:
        """Goes on in a new file, if it has been closed."""
        if self._file is None:
            self._file = EventFile()
            self._file.open(self._logdir.encode(), *self._settings)

    def get_logdir(self) -> str:
        return self._logdir

    def _opened(self) -> EventFile | None:
        if self._file is None:
            warnings.warn("This FileWriter is closed, so it drops events.", stacklevel=3)
        return self._file

    def _write(self, global_step: int | None, **fields: object) -> None:
        if (file := self._opened()) is not None:
            file.write(step=int(0 if global_step is None else global_step), **fields)

    def add_summary(self, summary: Any, global_step: int | None = None) -> None:
        """Writes a `Summary`, or its bytes."""
        message = protos.Summary.FromString(summary) if isinstance(summary, bytes) else summary
        for value in message.value:
            if value.tag in self._described_tags:
                value.ClearField("metadata")
            elif value.HasField("metadata"):
                self._described_tags.add(value.tag)
        self._write(global_step, summary=message)

    def add_graph(
        self, graph: Graph | Any, global_step: int | None = None, graph_def: Any = None
    ) -> None:
        """Writes a graph, or its `GraphDef`."""
        if graph is not None and graph_def is not None:
            raise ValueError("Give graph or graph_def, not both.")
        message = _graph_def(graph_def if graph is None else graph)
        self._write(global_step, graph_def=message.SerializeToString())

    def add_meta_graph(self, meta_graph_def: Any, global_step: int | None = None) -> None:
        """Writes a `MetaGraphDef`."""
        self._write(global_step, meta_graph_def=meta_graph_def.SerializeToString())

    def add_run_metadata(self, run_metadata: Any, tag: str, global_step: int | None = None) -> None:
        """Writes a `RunMetadata` under a tag that has not been used."""
        if tag in self._run_tags:
            raise ValueError(f"The tag {tag!r} was already used for run metadata.")
        self._run_tags.add(tag)
        tagged = {"tag": tag, "run_metadata": run_metadata.SerializeToString()}
        self._write(global_step, tagged_run_metadata=tagged)

    def add_session_log(self, session_log: Any, global_step: int | None = None) -> None:
        """Writes a `SessionLog`."""
        self._write(global_step, session_log=session_log)

    def add_event(self, event: Any) -> None:
        """Writes an `Event`."""
        if (file := self._opened()) is not None:
            file.append(event)

    def flush(self) -> None:
        """Writes out the events that wait in memory."""
        if self._file is not None:
            self._file.flush()

    def close(self) -> None:
        """Finishes the file."""
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class FileWriterCache:
    """One `FileWriter` for each folder."""

    _writers: ClassVar[dict[str, FileWriter]] = {}

    @staticmethod
    def get(logdir: filesystem.Path) -> FileWriter:
        """The folder's writer. A new one starts with the default graph."""
        folder, writers = filesystem.as_text(logdir), FileWriterCache._writers
        if folder not in writers:
            writers[folder] = FileWriter(folder, get_default_graph())
        return writers[folder]

    @staticmethod
    def clear() -> None:
        """Closes the writers and forgets them."""
        with contextlib.suppress(KeyError):
            while True:
                FileWriterCache._writers.popitem()[1].close()
