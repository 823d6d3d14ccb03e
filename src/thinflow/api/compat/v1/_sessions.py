"""`Session`: runs the part of a graph that some fetches need."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from thinflow.api.compat.v1._graphs import get_default_graph
from thinflow.core import dtypes, nest
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.convert import make_eager
from thinflow.core.default_session import defaults
from thinflow.core.graph import Graph, Operation
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.tensor import SymbolicTensor
from thinflow.formats import protos
from thinflow.persistence.copying import static_shape
from thinflow.persistence.sessions import Runner


class SparseTensorValue(NamedTuple):
    """A sparse tensor as a session takes and gives it."""

    indices: Any
    values: Any
    dense_shape: Any


class IndexedSlicesValue(NamedTuple):
    """`IndexedSlices` as a session takes and gives them."""

    values: Any
    indices: Any
    dense_shape: Any


class RaggedTensorValue(NamedTuple):
    """A ragged tensor as a session takes and gives it."""

    values: Any
    row_splits: Any

    def to_list(self) -> list[Any]:
        """The rows as nested lists."""
        items = getattr(self.values, "to_list", None) or self.values.tolist
        values, splits = items(), self.row_splits
        return [values[start:stop] for start, stop in zip(splits, splits[1:], strict=False)]


def in_parts(value: Any) -> Any:
    """A composite tensor as the tuple of its parts, and anything else as it is."""
    if not isinstance(value, CompositeTensor):
        return value
    kinds: Any = (IndexedSlicesValue,) if isinstance(value, IndexedSlices) else ()
    for kind in (*kinds, SparseTensorValue, RaggedTensorValue):
        if all(hasattr(value, field) for field in kind._fields):
            return kind(*(in_parts(getattr(value, field)) for field in kind._fields))
    raise TypeError(f"A session cannot feed or fetch a {type(value).__name__}.")


class Session:
    """Holds the variables and tables of one graph. Each kind of `run` is compiled once.

    A `config` tunes TensorFlow's executor and placement, and changes no result. Of it, only the
    number of threads applies here.
    """

    def __init__(self, target: str = "", graph: Graph | None = None, config: Any = None) -> None:
        if target:
            raise NotImplementedError(f"A Session runs in this process, not at {target!r}.")
        if not isinstance(graph, Graph | None):
            raise TypeError(f"graph must be a tf.Graph, not a {type(graph).__name__}.")
        if config is not None:
            if not isinstance(config, protos.ConfigProto):
                raise TypeError(f"config must be a ConfigProto, not a {type(config).__name__}.")
            if config.intra_op_parallelism_threads > 0:
                from thinflow.api.config import threading as threads

                # As in TensorFlow, the first pool serves the whole process.
                with contextlib.suppress(RuntimeError):
                    threads.set_intra_op_parallelism_threads(config.intra_op_parallelism_threads)
        self._graph = graph or get_default_graph()
        self._runner: Runner | None = Runner(self._graph)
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

    def close(self) -> None:
        """Frees the variables and the compiled code."""
        self._runner = None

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

    def __exit__(self, *exception: Any) -> None:
        self._scopes.close()
        self.close()

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: Any = None,
        run_metadata: Any = None,
    ) -> Any:
        """The values of a nest of tensors, variables and names, with `None` for each node."""
        runner = self._runner
        if runner is None:
            raise RuntimeError("Attempted to use a closed Session.")
        if options is not None and (options.trace_level or options.timeout_in_ms):
            raise NotImplementedError("run does not support trace_level or timeout_in_ms.")
        if not self._graph.nodes and (nest.flatten(fetches) or feed_dict):
            raise RuntimeError("The Session graph is empty. Add operations to it before run().")
        feeds: list[SymbolicTensor] = []
        arrays: list[np.ndarray] = []
        for key, value in feed_dict.items() if feed_dict else ():
            self._add_feed(key, value, feeds, arrays)
        if type(fetches) is SymbolicTensor and fetches.op.graph is self._graph:
            return _public(runner.plan(feeds, (fetches,))(arrays)[0], fetches)
        leaves = nest.flatten(fetches)
        if any(leaf is None for leaf in leaves):
            raise TypeError("A fetch is None. It must be a tensor, an operation or a name.")
        if any(isinstance(leaf, CompositeTensor) for leaf in leaves):
            fetches = nest.map_structure(in_parts, fetches)
            leaves = nest.flatten(fetches)
        elements = [None if leaf is None else self._element(leaf, "fetch") for leaf in leaves]
        tensors = [each for each in elements if type(each) is SymbolicTensor]
        targets = [each for each in elements if type(each) is Operation]
        results = map(_public, runner.plan(feeds, tensors, targets)(arrays), tensors)
        values = [next(results) if type(each) is SymbolicTensor else None for each in elements]
        return nest.pack_sequence_as(fetches, values)

    def make_callable(
        self, fetches: Any, feed_list: Any = None, accept_options: bool = False
    ) -> Callable[..., Any]:
        """The function that takes a value for each of `feed_list` and runs `fetches`."""

        def call(*values: Any, **options: Any) -> Any:
            if options and not accept_options:
                raise TypeError("This callable was made without accept_options.")
            return self.run(fetches, dict(zip(feed_list or (), values, strict=True)), **options)

        return call

    def _element(self, given: Any, role: str) -> Any:
        if type(given) is SymbolicTensor and given.op.graph is self._graph:
            return given
        try:
            return self._graph.as_graph_element(given, allow_operation=role == "fetch")
        except (TypeError, ValueError, KeyError) as error:
            kind = ValueError if role == "fetch" and not isinstance(error, TypeError) else TypeError
            raise kind(f"Cannot interpret the {role} {given!r}: {error.args[0]}") from None

    def _add_feed(self, key: Any, value: Any, feeds: list[Any], arrays: list[Any]) -> None:
        if isinstance(key, tuple | CompositeTensor):
            for part, item in zip(in_parts(key), value, strict=True):
                if part is not None:
                    self._add_feed(part, item, feeds, arrays)
            return
        tensor = self._element(key, "feed")
        if isinstance(value, SymbolicTensor):
            raise TypeError(f"The value of a feed cannot be a tf.Tensor, as it is for {key!r}.")
        if tensor.dtype is dtypes.string:
            array = make_eager(value, dtypes.string)._value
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


def _without_last(sessions: tuple[object, ...], session: Session) -> list[Any]:
    rest = list(reversed(sessions))
    rest.remove(session)
    return rest[::-1]


def _public(array: np.ndarray, tensor: SymbolicTensor) -> Any:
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
