"""`TF_Session`: runs parts of a graph, on compiled plans that it keeps."""

from __future__ import annotations

import itertools
import os
import threading
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from thinflow.capi import importing
from thinflow.capi import native_side as c
from thinflow.capi.graphs import CGraph
from thinflow.compiler.cpu import threads
from thinflow.core import dtypes, errors
from thinflow.core.cancellation import CancellationManager
from thinflow.core.convert import make_eager
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import Operation
from thinflow.core.tensor import EagerTensor, SymbolicTensor
from thinflow.formats import protos
from thinflow.persistence import model_files
from thinflow.persistence.frames import reached
from thinflow.persistence.sessions import Runner
from thinflow.runtime.devices import inventory

Tensors = Sequence[SymbolicTensor]
_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


class Options:
    target = ""
    config: Any = None

    def set_config(self, content: bytes) -> None:
        self.config = importing.parse(protos.ConfigProto, content)

    def apply(self) -> None:
        """Of a config, the numbers of threads and of CPU devices apply, to the whole process."""
        if self.config is not None and "CPU" in self.config.device_count:
            inventory.split_cpu(self.config.device_count["CPU"])
        if self.config is not None and self.config.intra_op_parallelism_threads > 0:
            threads.set_threads(self.config.intra_op_parallelism_threads)


@dataclass
class _PartialRun:
    feeds: set[int]
    wanted: set[int]
    """The ids of the tensors and nodes that are still to be fed, and to be fetched or run."""
    known: dict[int, tuple[SymbolicTensor, EagerTensor]] = field(default_factory=dict)
    done: set[Operation] = field(default_factory=set)


class Session:
    def __init__(self, graph: CGraph, options: Options) -> None:
        if options.target:
            raise errors.NotFoundError.of(
                f"A session runs in this process, not at {options.target!r}."
            )
        options.apply()
        self.graph, counts = graph, options.config and options.config.device_count
        self._runner: Runner | None = Runner(graph, None, counts)
        self._edits = graph.edits
        self._partial_runs: dict[str, _PartialRun] = {}
        self._numbers = itertools.count()
        _sessions.add(self)

    def close(self) -> None:
        if self._runner is not None:
            self._runner, self._partial_runs = None, {}
            c.release_borrowed()

    def require_open(self) -> Runner:
        runner = self._runner
        if runner is None:
            raise errors.CancelledError.of("The session has been closed.")
        if self._edits != self.graph.edits:
            self._runner = runner = Runner(self.graph, runner.state, runner.counts)
            self._edits = self.graph.edits
        return runner

    def compute(
        self, feeds: Tensors, values: Sequence[Any], fetches: Tensors, targets: Sequence[Any] = ()
    ) -> list[EagerTensor]:
        runner, graph, arrays = self.require_open(), self.graph, []
        for tensor, value in zip(feeds, values, strict=True):
            if value.dtype is not tensor.dtype and value.dtype is not tensor.dtype.base_dtype:
                raise InvalidArgumentError.of(
                    f"{tensor.name} is {tensor.dtype.name}, but is fed {value.dtype.name}."
                )
            arrays.append(value._value)
        graph.own(*feeds, *fetches, *targets)
        if not (fetches or targets):
            raise InvalidArgumentError.of("A run needs at least one output or target.")
        if len(feeds) > 1 and len(set(map(id, feeds))) < len(feeds):
            raise InvalidArgumentError.of("A tensor is fed more than once.")
        results = runner.plan(feeds, fetches, targets)(arrays)
        return [EagerTensor(array, x.dtype) for array, x in zip(results, fetches, strict=True)]

    def run(self, run_options: bytes | None, *request: Any) -> tuple[list[EagerTensor], Any]:
        """Gives the results and any `RunMetadata`."""
        if not run_options:
            return self.compute(*request), None
        options, start = importing.parse(protos.RunOptions, run_options), time.time_ns() // 1000
        results = self._within(options.timeout_in_ms, request)
        metadata = protos.RunMetadata()
        if options.trace_level:  # Ops are fused, so the run is the smallest thing with a time.
            spent = time.time_ns() // 1000 - start
            metadata.step_stats.dev_stats.add(device="/device:CPU:0").node_stats.add(
                node_name="run", all_start_micros=start, all_end_rel_micros=spent
            )
        if options.output_partition_graphs:
            metadata.partition_graphs.append(self.graph.to_proto())
        return results, metadata

    def _within(self, milliseconds: int, request: Any) -> list[EagerTensor]:
        if milliseconds <= 0:
            return self.compute(*request)
        manager = CancellationManager()
        timer = threading.Timer(milliseconds / 1000, manager.start_cancel)
        timer.start()
        try:
            with manager.scope():
                return self.compute(*request)
        except errors.CancelledError:
            if not manager.is_cancelled:
                raise
            raise errors.DeadlineExceededError.of(f"The run took over {milliseconds} ms.") from None
        finally:
            timer.cancel()

    def begin_partial_run(self, feeds: Any, fetches: Any, targets: Any) -> Any:
        self.require_open()
        key = str(next(self._numbers))
        self._partial_runs[key] = _PartialRun(set(map(id, feeds)), set(map(id, fetches + targets)))
        return c.lib.strdup(key.encode())

    def run_part(self, key: str, feeds: Any, values: Any, fetches: Any, targets: Any) -> Any:
        self.require_open()
        if key not in self._partial_runs:
            raise InvalidArgumentError.of("This partial run was not set up, or is over.")
        run = self._partial_runs[key]
        for things, pending in ((feeds, run.feeds), (fetches + targets, run.wanted)):
            for thing in things:
                if id(thing) not in pending:
                    raise InvalidArgumentError.of(
                        f"{thing.name} was not set up, or was used before."
                    )
        known = run.known | {id(x): (x, value) for x, value in zip(feeds, values, strict=True)}

        def needs(node: Operation) -> list[Operation]:
            return [x.op for x in node.inputs if id(x) not in known] + node.control_inputs

        needed = reached([*(x.op for x in fetches if id(x) not in known), *targets], needs)
        if again := [node.name for node in needed if node in run.done and node.has_effects]:
            raise errors.UnimplementedError.of(f"Two parts of a partial run wait for {again}.")
        # What an op with state gave has to stay the same for the later parts.
        kept = [x for node in needed if node.op_def.stateful for x in node.outputs]
        wanted = [*fetches, *(x for x in kept if x.dtype is not dtypes.resource)]
        given = [pair[0] for pair in known.values()], [pair[1] for pair in known.values()]
        results = self.compute(*given, wanted, targets) if wanted or targets else []
        run.known = known | {id(x): (x, value) for x, value in zip(wanted, results, strict=True)}
        run.done.update(needed)
        run.feeds.difference_update(map(id, feeds))
        run.wanted.difference_update(map(id, fetches + targets))
        if not (run.feeds or run.wanted):
            del self._partial_runs[key]
        return results[: len(fetches)]


class NamedSession(Session):
    """The older interface, which has a graph of its own and takes names."""

    def __init__(self, options: Options) -> None:
        super().__init__(CGraph(), options)

    def extend(self, content: bytes) -> None:
        self.require_open()
        earlier = importing.Options()
        for node in self.graph.nodes:
            earlier.map_control(node.name, node)
            for tensor in node.outputs:
                earlier.map_input(node.name, tensor.value_index, tensor)
        importing.import_bytes(self.graph, content, earlier)

    def _nodes(self, names: Sequence[str]) -> list[Any]:
        return [self._element(name.partition(":")[0]) for name in names]

    def _tensors(self, names: Sequence[str]) -> list[Any]:
        return [self._element(name if ":" in name else f"{name}:0") for name in names]

    def _element(self, name: str) -> Any:
        try:
            return self.graph.as_graph_element(name)
        except KeyError:
            raise InvalidArgumentError.of(f"The graph has no {name!r}.") from None

    def _request(self, feeds: Any, values: Any, fetches: Any, targets: Any) -> Any:
        return self._tensors(feeds), values, self._tensors(fetches), self._nodes(targets)

    def run(self, run_options: bytes | None, *request: Any) -> tuple[list[EagerTensor], Any]:
        return super().run(run_options, *self._request(*request))

    def begin_partial_run(self, feeds: Any, fetches: Any, targets: Any) -> Any:
        feeds, _, fetches, targets = self._request(feeds, None, fetches, targets)
        return super().begin_partial_run(feeds, fetches, targets)

    def run_part(self, key: str, *request: Any) -> Any:
        return super().run_part(key, *self._request(*request))


def reset(options: Options, containers: list[str]) -> None:
    """As in TensorFlow, it closes every session of this process."""
    for session in list(_sessions):
        session.close()


def evaluate_constant(graph: CGraph, tensor: SymbolicTensor) -> tuple[bool, EagerTensor | None]:
    graph.own(tensor)
    needed = reached([tensor.op], lambda node: [each.op for each in node.inputs])
    if any(n.op_def.stateful or n.has_effects or n.type.startswith("Placeholder") for n in needed):
        known: Any = tensor.known  # Such as the static shape of a placeholder.
        if getattr(known, "dtype", None) != tensor.dtype.numpy or tensor.dtype.numpy.hasobject:
            return False, None
        return True, EagerTensor(known, tensor.dtype)
    return True, Session(graph, Options()).compute((), (), [tensor])[0]


def load(
    options: Options, run_options: bytes | None, folder: str, tags: list[str], graph: CGraph
) -> tuple[Session, Any]:
    """A session with a SavedModel's variables restored and its tables filled."""
    if graph.nodes:
        raise InvalidArgumentError.of("A SavedModel has to be loaded into an empty graph.")
    try:
        meta_graph = model_files.select_meta_graph(
            model_files.read_saved_model(folder), tags, folder
        )
    except errors.OpError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        raise errors.NotFoundError.of(str(error)) from None
    session = Session(graph, options)
    graph.library.op_list = meta_graph.meta_info_def.stripped_op_list
    with graph.growing():
        importer = importing.add_nodes(graph, meta_graph.graph_def, importing.Options())
        paths = {
            each.tensor_info.name: model_files.absolute_asset_path(folder, each.filename)
            for each in model_files.assets(meta_graph)
        }

        def run(targets: list[str], fed: dict[str, str]) -> None:
            values = [make_eager(os.fsencode(path), dtypes.string) for path in fed.values()]
            nodes = [importer.node(name.partition(":")[0]) for name in targets]
            session.run(run_options, list(map(importer.tensor, fed)), values, (), nodes)

        saver = meta_graph.saver_def
        if saver.restore_op_name:
            prefix = model_files.checkpoint_prefix(folder)
            run([saver.restore_op_name], {**paths, saver.filename_tensor_name: prefix})
        if initializers := model_files.initializers(meta_graph):
            run(initializers, paths)
    return session, meta_graph
