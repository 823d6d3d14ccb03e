"""`Session`: runs the part of a graph that some fetches need."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from thinflow.api.compat.v1 import _values
from thinflow.api.compat.v1._graphs import apply_config, get_default_graph
from thinflow.core import dtypes, nest
from thinflow.core.cancellation import CancellationManager
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import context
from thinflow.core.convert import make_eager
from thinflow.core.default_session import defaults
from thinflow.core.errors import (
    CancelledError,
    DeadlineExceededError,
    InaccessibleTensorError,
    InvalidArgumentError,
)
from thinflow.core.graph import Graph, Operation
from thinflow.core.tensor import SymbolicTensor
from thinflow.core.types import Array
from thinflow.persistence.copying import static_shape
from thinflow.persistence.frames import reached
from thinflow.persistence.sessions import Runner

_HOST = "/job:localhost/replica:0/task:0/device:CPU:0"

Nest = Any
Feeds = Mapping[Any, Any]


class DeviceAttributes(NamedTuple):
    """A device that a session can use."""

    name: str
    device_type: str


class Session:
    """Holds the variables and tables of one graph. Each kind of `run` is compiled once.

    Of a `config`, the number of threads, the time limit and the counts of devices apply. The rest
    tunes TensorFlow's executor and placement, and changes no result.
    """

    def __init__(self, target: str = "", graph: Graph | None = None, config: Any = None) -> None:
        if target:
            raise NotImplementedError(f"A Session runs in this process, not at {target!r}.")
        if not isinstance(graph, Graph | None):
            raise TypeError(f"graph must be a tf.Graph, not a {type(graph).__name__}.")
        apply_config(config)
        self._config = config
        self._timeout_ms = 0 if config is None else config.operation_timeout_in_ms
        self._graph = graph or get_default_graph()
        self._runner: Runner | None = Runner(self._graph, counts=config and config.device_count)
        self._closing = CancellationManager()
        self._scopes = contextlib.ExitStack()

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def graph_def(self) -> Any:
        return self._graph.as_graph_def()

    @property
    def sess_str(self) -> str:
        return ""

    @property
    def _closed(self) -> bool:
        return self._runner is None

    def close(self) -> None:
        """Cancels the runs of other threads, and frees the variables and the compiled code."""
        self._runner = None
        self._closing.start_cancel()

    def list_devices(self) -> list[DeviceAttributes]:
        """The devices of this process."""
        from thinflow.api.config import list_logical_devices

        found = list_logical_devices()
        task = _HOST.partition("/device")[0]
        return [DeviceAttributes(task + each.name, each.device_type) for each in found]

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        """A scope in which `Tensor.eval` and `Operation.run` use this session."""
        defaults.sessions += (self,)
        try:
            yield self
        finally:
            defaults.sessions = tuple(_without_last(defaults.sessions, self))

    def __enter__(self) -> Self:
        self._scopes.enter_context(self._graph.as_default())
        return self._scopes.enter_context(self.as_default())

    def __exit__(self, *exception: object) -> None:
        self._scopes.close()
        self.close()

    def run(
        self,
        fetches: Nest,
        feed_dict: Feeds | None = None,
        options: Any = None,
        run_metadata: Any = None,
    ) -> Nest:
        """The values of a nest of tensors, variables and names, with `None` for each node.

        `options` may set a time limit, and ask for the run's time and its graph in `run_metadata`.
        """
        if self._runner is None:
            raise RuntimeError("Attempted to use a closed Session.")
        if not self._graph.nodes and (nest.flatten(fetches) or feed_dict):
            raise RuntimeError("The Session graph is empty. Add operations to it before run().")
        feeds: list[SymbolicTensor] = []
        arrays: list[Array] = []
        for key, value in feed_dict.items() if feed_dict else ():
            self._add_feed(key, value, feeds, arrays)
        tensors: list[SymbolicTensor] = []
        targets: list[Operation] = []
        rebuild = self._add_fetch(fetches, tensors, targets)
        plan, outer = self._runner.plan(feeds, tensors, targets), context.cancellation
        context.cancellation = (*outer, self._closing)
        try:
            if options is None and not self._timeout_ms:
                return rebuild(plan(arrays))
            started = time.time()
            with _time_limit((options and options.timeout_in_ms) or self._timeout_ms):
                results = plan(arrays)
        finally:
            context.cancellation = outer
        if options is not None and run_metadata is not None:
            nodes = _nodes_between(feeds, [*(tensor.op for tensor in tensors), *targets])
            self._describe(options, run_metadata, started, nodes)
        return rebuild(results)

    def _describe(self, options: Any, run_metadata: Any, started: float, nodes: set[str]) -> None:
        """The nodes are fused into one program, so that a run is timed as a whole."""
        run_metadata.Clear()
        if options.trace_level:
            micros = round((time.time() - started) * 1e6)
            run_metadata.step_stats.dev_stats.add(device=_HOST).node_stats.add(
                node_name="run",
                all_start_micros=round(started * 1e6),
                op_end_rel_micros=micros,
                all_end_rel_micros=micros,
                timeline_label="run = Session.run()",
            )
        if options.output_partition_graphs:
            whole = self._graph.as_graph_def()
            used = [node for node in whole.node if node.name in nodes]
            run_metadata.partition_graphs.add(node=used, library=whole.library)

    def make_callable(
        self, fetches: Nest, feed_list: Sequence[Any] | None = None, accept_options: bool = False
    ) -> Callable[..., Nest]:
        """The function that takes a value for each of `feed_list` and runs `fetches`."""

        def call(*values: object, **options: Any) -> Nest:
            if options and not accept_options:
                raise TypeError("This callable was made without accept_options.")
            return self.run(fetches, dict(zip(feed_list or (), values, strict=True)), **options)

        return call

    def _make_callable_from_options(self, options: Any) -> Callable[..., list[Any]]:
        """The function for a `CallableOptions`, through which Keras 2 runs graphs."""
        names, fetches = list(options.feed), (list(options.fetch), list(options.target))
        links = {each.to_tensor: each.from_tensor for each in options.tensor_connection}
        run_options = options.run_options if options.HasField("run_options") else None

        def call(*values: object, run_metadata: Any = None) -> list[Any]:
            feeds = dict(zip(names, values, strict=True))
            feeds |= self.run(links, feeds) if links else {}
            return self.run(fetches, feeds, run_options, run_metadata)[0]

        return call

    def partial_run_setup(self, fetches: Nest, feeds: Nest = None) -> _PartialRun:
        """The handle of one run, whose feeds and fetches `partial_run` takes a few at a time."""
        return _PartialRun(self._graph, nest.flatten(fetches), nest.flatten(feeds or []))

    def partial_run(
        self, handle: _PartialRun, fetches: Nest, feed_dict: Feeds | None = None
    ) -> Nest:
        """Some results of a run. No node with state runs twice in it."""
        return handle.advance(self, fetches, feed_dict or {})

    def _element(self, given: object, role: str) -> Any:
        if type(given) is SymbolicTensor and given.op.graph is self._graph:
            return given
        try:
            return self._graph.as_graph_element(given, allow_operation=role == "fetch")
        except (TypeError, ValueError, KeyError) as error:
            kind = ValueError if role == "fetch" and not isinstance(error, TypeError) else TypeError
            raise kind(f"Cannot interpret the {role} {given!r}: {error.args[0]}") from None

    def _add_fetch(
        self, fetch: Nest, tensors: list[SymbolicTensor], targets: list[Operation]
    ) -> Callable[[list[Array]], Nest]:
        """Adds what a fetch needs, and gives what makes its value from the arrays of `tensors`."""
        if type(fetch) is not SymbolicTensor:
            if fetch is None:
                raise TypeError("A fetch is None. It must be a tensor, an operation or a name.")
            if nest.is_nested(fetch):
                parts = [self._add_fetch(leaf, tensors, targets) for leaf in nest.flatten(fetch)]
                return lambda arrays: nest.pack_sequence_as(fetch, [p(arrays) for p in parts])
            if isinstance(fetch, CompositeTensor):
                kind = _values.kind_of(fetch)
                present = [part for part in _values.parts_of(fetch, kind) if part is not None]
                some = self._add_fetch(present, tensors, targets)
                missing = [None] * (len(_values.parts_of(fetch, kind)) - len(present))
                return lambda arrays: kind(*some(arrays), *missing)
        element, position = self._element(fetch, "fetch"), len(tensors)
        if not self._graph.is_fetchable(element):
            raise InaccessibleTensorError(f"{element.name} has been marked as not fetchable.")
        if type(element) is Operation:
            targets.append(element)
            return lambda arrays: None
        tensors.append(element)
        if element.op.type == "GetSessionHandle":
            from thinflow.api.compat.v1._session_tensors import TensorHandle

            return lambda arrays: TensorHandle(arrays[position].item())
        return lambda arrays: _public(arrays[position], element)

    def _add_feed(
        self, key: Nest, value: Any, feeds: list[SymbolicTensor], arrays: list[Array]
    ) -> None:
        if isinstance(key, tuple | CompositeTensor):
            kind = tuple if isinstance(key, tuple) else _values.kind_of(key)
            items = list(value) if kind is tuple else _values.parts_of(value, kind)
            for part, item in zip(_values.parts_of(key, kind), items, strict=True):
                if part is not None:
                    self._add_feed(part, item, feeds, arrays)
            return
        tensor = self._element(key, "feed")
        if not self._graph.is_feedable(tensor):
            raise ValueError(f"Tensor {tensor.name} may not be fed.")
        if isinstance(value, SymbolicTensor):
            raise TypeError(f"The value of a feed cannot be a tf.Tensor, as it is for {key!r}.")
        if tensor.dtype is dtypes.string:
            array = np.asarray(make_eager(value, dtypes.string))
        else:
            # A copy, since a variable may keep it while the caller goes on changing the original.
            array = np.array(value, tensor.dtype.numpy, order="C")
        shape = static_shape(tensor)
        if not shape.is_compatible_with(array.shape):
            raise ValueError(
                f"Cannot feed value of shape {array.shape} for Tensor {tensor.name}, which has "
                f"shape {shape}"
            )
        feeds.append(tensor)
        arrays.append(array)


@contextlib.contextmanager
def _time_limit(milliseconds: int) -> Iterator[None]:
    if milliseconds <= 0:
        yield
        return
    deadline = CancellationManager()
    timer = threading.Timer(milliseconds / 1000, deadline.start_cancel)
    timer.start()
    try:
        with deadline.scope():
            yield
    except CancelledError:
        if deadline.is_cancelled:
            raise DeadlineExceededError.of(f"The run took more than {milliseconds} ms.") from None
        raise
    finally:
        timer.cancel()


def _nodes_between(feeds: Sequence[SymbolicTensor], roots: Sequence[Operation]) -> set[str]:
    fed = set(map(id, feeds))

    def needs(node: Operation) -> list[Operation]:
        return [tensor.op for tensor in node.inputs if id(tensor) not in fed] + node.control_inputs

    return {node.name for node in reached(roots, needs)}


class _PartialRun:
    """Keeps what was fed, and what nodes with state gave, to feed it to the later steps."""

    def __init__(self, graph: Graph, fetches: list[Any], feeds: list[Any]) -> None:
        self._graph = graph
        self._open = {graph.as_graph_element(each).name for each in (*fetches, *feeds)}
        self._known: dict[SymbolicTensor, Any] = {}

    def advance(self, session: Session, fetches: Nest, feed_dict: Feeds) -> Nest:
        fed = {self._graph.as_graph_element(key): value for key, value in feed_dict.items()}
        wanted = [self._graph.as_graph_element(each) for each in nest.flatten(fetches)]
        if stray := {each.name for each in (*fed, *wanted)} - self._open:
            raise InvalidArgumentError.of(
                f"{sorted(stray)} were not given to partial_run_setup, or have been used already."
            )
        self._open -= {each.name for each in (*fed, *wanted)}
        self._known |= fed
        names = _nodes_between(list(self._known), [getattr(each, "op", each) for each in wanted])
        nodes = map(self._graph.get_operation_by_name, names)
        outputs = [
            tensor
            for node in nodes
            for tensor in node.outputs
            if node.op_def.stateful or node.functions
            if tensor.dtype.is_numpy_compatible and node.type not in ("Variable", "VariableV2")
        ]
        results, values = session.run((fetches, outputs), self._known)
        self._known |= zip(outputs, values, strict=True)
        return results


def _without_last(sessions: tuple[object, ...], session: Session) -> list[Any]:
    rest = list(reversed(sessions))
    rest.remove(session)
    return rest[::-1]


def _public(array: Array, tensor: SymbolicTensor) -> Any:
    if not tensor.dtype.is_numpy_compatible:
        raise TypeError(f"{tensor.name} has dtype {tensor.dtype.name}, so it cannot be fetched.")
    return array.copy() if array.ndim else array[()]


class InteractiveSession(Session):
    """A session that is the default one until it is closed."""

    def __init__(self, target: str = "", graph: Graph | None = None, config: Any = None) -> None:
        super().__init__(target, graph, config)
        if graph is not None:
            self._scopes.enter_context(graph.as_default())
        self._scopes.enter_context(self.as_default())

    def close(self) -> None:
        """Frees the variables, and stops being the default."""
        self._scopes.close()
        super().close()
