"""`tf.compat.v1.summary`: summaries that a session fetches, and a writer to give them to."""

from __future__ import annotations

from typing import Any, Self

from thinflow.api.compat.v1._adapting import namespace
from thinflow.api.compat.v1._graphs import GraphKeys, add_to_collections, get_collection
from thinflow.core.registry import raw
from thinflow.core.scopes import name_scope
from thinflow.formats import filesystem, protos
from thinflow.ops.io.summaries import EventFile

__getattr__, __dir__ = namespace(
    __name__, "summary", {"Event SessionLog Summary": "formats.protos:"}
)


def _summary(op: Any, name: str, values: Any, collections: Any, family: str | None) -> Any:
    with name_scope(f"{family}/{name}" if family else name.replace(" ", "_")) as scope:
        tag = scope.rstrip("/")
        made = op(f"{family}/{tag}" if family else tag, values, name=scope)
    add_to_collections([GraphKeys.SUMMARIES] if collections is None else collections, made)
    return made


def scalar(name: str, tensor: Any, collections: Any = None, family: str | None = None) -> Any:
    """A serialised `Summary` of one number."""
    return _summary(raw.ScalarSummary, name, tensor, collections, family)


def histogram(name: str, values: Any, collections: Any = None, family: str | None = None) -> Any:
    """A serialised `Summary` of how some numbers are distributed."""
    return _summary(raw.HistogramSummary, name, values, collections, family)


def merge(inputs: Any, collections: Any = None, name: str | None = None) -> Any:
    """Several serialised summaries as one."""
    made = raw.MergeSummary(inputs, name=name)
    add_to_collections(collections or (), made)
    return made


def merge_all(key: str = GraphKeys.SUMMARIES, scope: str | None = None, name: Any = None) -> Any:
    """The summaries of a collection as one, or `None` if there are none."""
    summaries = get_collection(key, scope)
    return merge(summaries, name=name) if summaries else None


class FileWriter:
    """Writes an event file in a folder."""

    def __init__(
        self,
        logdir: Any,
        graph: Any = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
    ) -> None:
        self._logdir = filesystem.as_text(logdir)
        self._file, self._closed = EventFile(), False
        suffix = (filename_suffix or "").encode()
        self._file.open(self._logdir.encode(), max_queue, int(flush_secs * 1000), suffix)
        if graph is not None or graph_def is not None:
            self.add_graph(graph_def if graph is None else graph)

    def get_logdir(self) -> str:
        return self._logdir

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """Writes a `Summary`, or its bytes."""
        message = protos.Summary.FromString(summary) if isinstance(summary, bytes) else summary
        self._file.write(summary=message, step=int(global_step or 0))

    def add_graph(self, graph: Any, global_step: Any = None) -> None:
        """Writes a graph, or its `GraphDef`."""
        message = graph if isinstance(graph, protos.GraphDef) else graph.as_graph_def()
        self._file.write(graph_def=message.SerializeToString(), step=int(global_step or 0))

    def add_event(self, event: Any) -> None:
        self._file.append(event)

    def flush(self) -> None:
        if not self._closed:
            self._file.flush()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()
