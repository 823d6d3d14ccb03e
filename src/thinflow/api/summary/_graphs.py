"""Summaries of graphs: one that is given, or those of the functions that run for a while."""

from __future__ import annotations

import logging
from typing import Any

from thinflow.api.profiler import experimental as profiling
from thinflow.api.summary._writers import should_record_summaries, state, summary_scope, write
from thinflow.core.context import context
from thinflow.core.graph import Graph
from thinflow.core.registry import raw
from thinflow.formats import protos
from thinflow.ops.functions import array as arrays


def graph(graph_data: Any) -> Any:
    """Writes a `tf.Graph` or a `GraphDef`, and gives whether it was written."""
    if context.graph is not None:
        raise ValueError("tf.summary.graph cannot be called inside a tf.function.")
    if not should_record_summaries():
        return arrays.constant(False)
    message = (
        graph_data.as_graph_def(add_shapes=True) if isinstance(graph_data, Graph) else graph_data
    )
    if type(message).__name__ != "GraphDef":
        raise ValueError(f"graph_data must be a tf.Graph or a GraphDef, not {graph_data!r}.")
    raw.WriteGraphSummary(state.writer._resource, 0, message.SerializeToString())
    return arrays.constant(True)


class _Trace:
    """A recorder that notes the graph of each function that is called."""

    def __init__(self) -> None:
        self.graphs: dict[int, Any] = {}
        self.profiles = False

    def record(self, op: Any, inputs: Any, attrs: Any, outputs: Any) -> None:
        if op.name.endswith("PartitionedCall"):
            self.graphs[id(attrs["f"])] = attrs["f"]


def _present_trace() -> _Trace | None:
    return next((each for each in context.recorders if isinstance(each, _Trace)), None)


def _warn(message: str) -> None:
    logging.getLogger("tensorflow").warning(message)


def trace_on(graph: bool = True, profiler: bool = False, profiler_outdir: Any = None) -> None:
    """Starts to note the graphs of the functions that this thread calls, for `trace_export`."""
    if profiler and profiler_outdir is None:
        raise ValueError("trace_on(profiler=True) needs a profiler_outdir.")
    if context.graph is not None:
        _warn("A trace cannot be started inside a tf.function.")
    elif _present_trace() is not None:
        _warn("A trace is already on.")
    else:
        trace = _Trace() if graph else _NoGraphs()
        if profiler:
            profiling.start(profiler_outdir)
            trace.profiles = True
        context.set(None, (*context.recorders, trace))


class _NoGraphs(_Trace):
    def record(self, *application: Any) -> None:
        pass


def trace_off() -> None:
    """Stops the trace, and drops what it noted."""
    _stop(_present_trace(), save=False)


def _stop(trace: Any, save: bool) -> None:
    context.set(context.graph, tuple(each for each in context.recorders if each is not trace))
    if trace is not None and trace.profiles:
        profiling.stop(save)


def trace_export(name: str, step: Any = None, profiler_outdir: Any = None) -> None:
    """Stops the trace, and writes the graphs that it noted."""
    if context.graph is not None:
        _warn("A trace cannot be exported inside a tf.function.")
        return
    trace = _present_trace()
    if trace is None:
        raise ValueError("There is no trace to export. Call tf.summary.trace_on() first.")
    if profiler_outdir is not None:
        _warn("trace_export ignores profiler_outdir, as TensorFlow does. Give it to trace_on.")
    _stop(trace, save=True)
    if isinstance(trace, _NoGraphs):
        return
    message = protos.RunMetadata()
    for each in trace.graphs.values():
        message.function_graphs.add(pre_optimization_graph=each.as_graph_def(add_shapes=True))
    plugin = {"plugin_name": "graph_run_metadata_graph", "content": b"1"}
    with summary_scope(name, "graph_run_metadata_graph_summary") as (tag, _):
        write(tag, message.SerializeToString(), step, protos.SummaryMetadata(plugin_data=plugin))
