"""Summary writers, and the state of a thread that decides what is written, where and when."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

from thinflow.core import dtypes
from thinflow.core.context import context, init_scope, per_thread
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.scopes import name_scope
from thinflow.core.tensor import SymbolicTensor
from thinflow.core.trackable import TrackableResource
from thinflow.core.types import TensorLike
from thinflow.ops.functions import array as arrays
from thinflow.tracing.branches import smart_cond


class _State(threading.local):
    writer: Any = None
    step: Any = None
    condition: Any = True


state = _State()
per_thread.append(state)


@contextlib.contextmanager
def _setting(**values: object) -> Iterator[None]:
    before = {name: getattr(state, name) for name in values}
    vars(state).update(values)
    try:
        yield
    finally:
        vars(state).update(before)


class SummaryWriter:
    """Where summaries go. This base class drops them."""

    def set_as_default(self, step: Any = None) -> None:
        """Sends this thread's summaries here from now on. `step` becomes their default step."""

    def as_default(self, step: Any = None) -> contextlib.AbstractContextManager[Any]:
        """`set_as_default` for the length of a `with` block, whose end flushes the writer."""
        return contextlib.nullcontext()

    def init(self) -> Any:
        """Opens the file, unless it is open."""

    def flush(self) -> Any:
        """Writes out what is buffered."""

    def close(self) -> Any:
        """Flushes and closes the file."""


class FileWriter(SummaryWriter):
    """Writes one event file."""

    def __init__(self, *settings: Any) -> None:
        self._settings, self._closed = settings, False
        with init_scope():
            self._resource = self._new_resource()
            self.init()

    def _new_resource(self) -> Any:
        # In a session the node runs each time, and only a name makes that the same writer.
        return raw.SummaryWriter(shared_name=context.graph and context.graph.unique_name("writer"))

    def _defaults(self, step: Any) -> dict[str, Any]:
        if self._closed:
            raise RuntimeError("This SummaryWriter is already closed. Create another one.")
        return {"writer": self} if step is None else {"writer": self, "step": step}

    def set_as_default(self, step: Any = None) -> None:
        vars(state).update(self._defaults(step))

    def as_default(self, step: Any = None) -> contextlib.AbstractContextManager[Any]:
        return self._in_use(self._defaults(step))

    @contextlib.contextmanager
    def _in_use(self, defaults: dict[str, Any]) -> Iterator[SummaryWriter]:
        with _setting(**defaults):
            try:
                yield self
            finally:
                self.flush()

    def init(self) -> Any:
        self._defaults(None)
        return raw.CreateSummaryFileWriter(self._resource, *self._settings)

    def flush(self) -> Any:
        return None if self._closed else raw.FlushSummaryWriter(self._resource)

    def close(self) -> Any:
        if self._closed:
            return None
        self._closed = context.graph is None
        return raw.CloseSummaryWriter(self._resource)


class TrackableFileWriter(FileWriter, TrackableResource):
    """A writer that a SavedModel opens again, in the same folder, when it is loaded."""

    def _new_resource(self) -> Any:
        return self.resource_handle

    def _create_resource(self) -> Any:
        return raw.SummaryWriter()

    _initialize = FileWriter.init


def create_file_writer(
    logdir: Any,
    max_queue: Any = None,
    flush_millis: Any = None,
    filename_suffix: Any = None,
    name: str | None = None,
    experimental_trackable: bool = False,
    experimental_mesh: Any = None,
) -> SummaryWriter:
    """A writer of a new event file in `logdir`.

    It flushes when over `max_queue` events (10) wait, or `flush_millis` (two minutes) have passed.
    """
    if logdir is None:
        raise ValueError("Argument `logdir` cannot be None")
    if experimental_mesh is not None:
        raise NotImplementedError("thinflow does not support experimental_mesh.")
    settings = (
        os.fspath(logdir) if isinstance(logdir, os.PathLike) else logdir,
        10 if max_queue is None else max_queue,
        120_000 if flush_millis is None else flush_millis,
        ".v2" if filename_suffix is None else filename_suffix,
    )
    if any(isinstance(each, SymbolicTensor) and each.graph.building_function for each in settings):
        raise ValueError(
            "The arguments of create_file_writer cannot be tensors of a tf.function. Create the "
            "writer outside it."
        )
    return (TrackableFileWriter if experimental_trackable else FileWriter)(*settings)


def create_noop_writer() -> SummaryWriter:
    """A writer that does nothing."""
    return SummaryWriter()


def flush(writer: Any = None, name: str | None = None) -> Any:
    """Writes out what `writer`, or the default writer, has buffered."""
    writer = state.writer if writer is None else writer
    if writer is not None and not isinstance(writer, SummaryWriter):
        raise ValueError(f"Only a SummaryWriter can be flushed, not {writer!r}.")
    return raw.NoOp() if writer is None else writer.flush()


def record_if(condition: Any) -> contextlib.AbstractContextManager[None]:
    """In its `with` block, summaries are written only if a bool, a tensor or a callable says so."""
    return _setting(condition=condition)


def should_record_summaries() -> Any:
    """A boolean tensor: whether there is a default writer, and `record_if` allows writing."""
    condition = False if state.writer is None else state.condition
    condition = condition() if callable(condition) else condition
    return convert_to_tensor(True if condition is None else condition, dtypes.bool)


def get_step() -> Any:
    """The default step of this thread's summaries, or `None`."""
    return state.step


def set_step(step: Any) -> None:
    """Sets the default step of this thread's summaries. A variable is read at each write."""
    state.step = step


@contextlib.contextmanager
def summary_scope(
    name: Any, default_name: str = "summary", values: Any = None
) -> Iterator[tuple[str, str]]:
    """Gives the tag of a summary, within the present name scope, and a scope for its ops."""
    name = name or default_name
    tag = context.name_scope + name
    with name_scope(re.sub(r"^[^A-Za-z0-9.]+|[^-/.A-Za-z0-9_]", "", name) or default_name) as scope:
        yield tag, scope


def _if_recording(step: TensorLike, write: Callable[[Any, Any], Any]) -> Any:
    """Calls `write(handle, step)` if summaries are being recorded, and gives whether they are."""
    if state.writer is None:
        return arrays.constant(False)
    step = state.step if step is None else step

    def record() -> Any:
        if step is None:
            raise ValueError(
                "No step set. Give the summary a step, or set one with as_default(step=...) or "
                "tf.summary.experimental.set_step()."
            )
        write(state.writer._resource, convert_to_tensor(step, dtypes.int64))
        return arrays.constant(True)

    return smart_cond(should_record_summaries(), record, lambda: arrays.constant(False))


def write(
    tag: TensorLike, tensor: Any, step: Any = None, metadata: Any = None, name: str | None = None
) -> Any:
    """Writes a tensor under a tag. If `tensor` is a callable, it is called only when needed."""
    if hasattr(metadata, "SerializeToString"):
        metadata = metadata.SerializeToString()

    def emit(handle: TensorLike, step: TensorLike) -> None:
        value = convert_to_tensor(tensor() if callable(tensor) else tensor)
        described = b"" if metadata is None else metadata
        raw.WriteSummary(handle, step, value, tag, described, name=name)

    return _if_recording(step, emit)


def write_raw_pb(tensor: TensorLike, step: Any = None, name: str | None = None) -> Any:
    """Writes serialised `Summary` messages."""
    return _if_recording(step, lambda *head: raw.WriteRawProtoSummary(*head, tensor, name=name))
