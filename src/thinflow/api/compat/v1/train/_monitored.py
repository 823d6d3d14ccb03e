"""Sessions that prepare their variables, start queue runners and call hooks around each run."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

from thinflow.api.compat.v1._graphs import get_default_graph
from thinflow.api.compat.v1._sessions import Feeds, Nest, Session
from thinflow.api.compat.v1.train import _hooks
from thinflow.api.compat.v1.train._hook_protocol import (
    SessionRunArgs,
    SessionRunContext,
    SessionRunHook,
    SessionRunValues,
)
from thinflow.api.compat.v1.train._preparing import (
    ChiefSessionCreator,
    Scaffold,
    SessionCreator,
    WorkerSessionCreator,
)
from thinflow.api.compat.v1.train.queue_runner import start_queue_runners
from thinflow.api.train._coordinator import Coordinator
from thinflow.core.errors import OutOfRangeError
from thinflow.core.graph import Graph
from thinflow.formats import protos

Hooks = Sequence[SessionRunHook] | None
_USUAL: Any = object()


class MonitoredSession:
    """A session with hooks. As a scope, it ends quietly when the input does."""

    class StepContext:
        """What `run_step_fn` gives its function: the plain `session`, and `run_with_hooks`."""

        def __init__(self, session: Session, run_with_hooks_fn: Callable[..., Nest]) -> None:
            self.session, self.run_with_hooks = session, run_with_hooks_fn

        def request_stop(self) -> None:
            """Leaves the function, and the scope of the session."""
            raise StopIteration("step_fn has requested the iterations to stop.")

    def __init__(
        self,
        session_creator: SessionCreator | None = None,
        hooks: Hooks = None,
        stop_grace_period_secs: float = 120,
    ) -> None:
        self._hooks, self._grace_period = list(hooks or ()), stop_grace_period_secs
        self._graph, self._stopped = get_default_graph(), False
        self._was_finalized = self._graph.finalized
        for hook in self._hooks:
            hook.begin()
        session = (session_creator or ChiefSessionCreator()).create_session()
        self._session: Session | None = session
        self._coordinator = Coordinator(clean_stop_exception_types=[])
        start_queue_runners(session, self._coordinator)
        for hook in self._hooks:
            hook.after_create_session(session, self._coordinator)

    @property
    def graph(self) -> Graph | None:
        return self._session.graph if self._session else None

    def _tf_sess(self) -> Session:
        if self._session is None:
            raise RuntimeError("Session is already closed.")
        return self._session

    # Programs unwrap the layers of TensorFlow's class by this name, to give a session to a Saver.
    _sess = property(_tf_sess)

    def should_stop(self) -> bool:
        """Whether a hook or a thread has asked to stop. A thread's error is raised here."""
        if self._session is not None:
            self._coordinator.raise_requested_exception()
        return self._session is None or self._stopped or self._coordinator.should_stop()

    def run(
        self,
        fetches: Nest,
        feed_dict: Feeds | None = None,
        options: Any = None,
        run_metadata: Any = None,
    ) -> Nest:
        """`Session.run`, together with what the hooks ask for."""
        session = self._tf_sess()
        if self._stopped:
            raise RuntimeError("Run called even after should_stop requested.")
        context = SessionRunContext(SessionRunArgs(fetches, feed_dict), session)
        requests = [hook.before_run(context) or SessionRunArgs(None) for hook in self._hooks]
        feeds, merged = dict(feed_dict or {}), protos.RunOptions()
        for request in (SessionRunArgs(None, None, options), *requests):
            if both := feeds.keys() & (request.feed_dict or {}).keys():
                raise RuntimeError(f"The same tensor is fed twice: {both}.")
            feeds.update(request.feed_dict or {})
            merged.MergeFrom(request.options or protos.RunOptions())
        wanted = {n: each.fetches for n, each in enumerate(requests) if each.fetches is not None}
        metadata = protos.RunMetadata() if run_metadata is None else run_metadata
        try:
            given = merged if merged.ByteSize() else None
            results, extras = session.run((fetches, wanted), feeds, given, metadata)
        except Exception:
            # A queue that was closed because its thread failed is not the cause.
            self._coordinator.raise_requested_exception()
            raise
        for number, hook in enumerate(self._hooks):
            hook.after_run(context, SessionRunValues(extras.get(number), merged, metadata))
        self._stopped = context.stop_requested
        return results

    def run_step_fn(self, step_fn: Callable[[StepContext], Any]) -> Any:
        """Calls a function of a `step_context`, which chooses which of its runs call the hooks."""
        if list(inspect.signature(step_fn).parameters) != ["step_context"]:
            raise ValueError("step_fn must have the one parameter step_context.")
        return step_fn(self.StepContext(self._tf_sess(), self.run))

    def close(self) -> None:
        """Ends the hooks, stops the threads and closes the session."""
        self._close(end_hooks=True)

    def _close(self, end_hooks: bool) -> None:
        session = self._tf_sess()
        try:
            for hook in self._hooks if end_hooks else ():
                hook.end(session)
        finally:
            self._session, self._graph.finalized = None, self._was_finalized
            self._coordinator.request_stop()
            try:
                self._coordinator.join(None, self._grace_period, ignore_live_threads=True)
            finally:
                session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> bool:
        quiet = kind is None or issubclass(kind, OutOfRangeError | StopIteration)
        self._close(end_hooks=quiet)
        return quiet


class SingularMonitoredSession(MonitoredSession):
    """A `MonitoredSession` that takes the settings of its `ChiefSessionCreator`."""

    def __init__(
        self,
        hooks: Hooks = None,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: str | None = None,
        stop_grace_period_secs: float = 120,
        checkpoint_filename_with_path: str | None = None,
    ) -> None:
        checkpoint = checkpoint_dir, checkpoint_filename_with_path
        creator = ChiefSessionCreator(scaffold, master, config, *checkpoint)
        super().__init__(creator, hooks, stop_grace_period_secs)

    def raw_session(self) -> Session:
        """The session that it wraps."""
        return self._tf_sess()


def _period(secs: Any, steps: Any, usual: dict[str, int]) -> dict[str, Any]:
    """How often a hook acts, or nothing if it is switched off."""
    given = {key: n for key, n in (("save_secs", secs), ("save_steps", steps)) if n is not _USUAL}
    return {key: n for key, n in (given or usual).items() if n and n > 0}


def MonitoredTrainingSession(
    master: str = "",
    is_chief: bool = True,
    checkpoint_dir: str | None = None,
    scaffold: Scaffold | None = None,
    hooks: Hooks = None,
    chief_only_hooks: Hooks = None,
    save_checkpoint_secs: float | None = _USUAL,
    save_summaries_steps: int | None = _USUAL,
    save_summaries_secs: float | None = _USUAL,
    config: Any = None,
    stop_grace_period_secs: float = 120,
    log_step_count_steps: int | None = 100,
    max_wait_secs: float = 7200,
    save_checkpoint_steps: int | None = _USUAL,
    summary_dir: str | None = None,
    save_graph_def: bool = True,
) -> MonitoredSession:
    """A session that goes on from the latest checkpoint in a folder, and writes new ones there.

    By default it saves every 600 seconds, and writes summaries every 100 steps.
    """
    scaffold = scaffold or Scaffold()
    if not is_chief:
        worker = WorkerSessionCreator(scaffold, master, config, max_wait_secs)
        return MonitoredSession(worker, hooks, stop_grace_period_secs)
    own = list(chief_only_hooks or ())
    if folder := summary_dir or checkpoint_dir:
        if log_step_count_steps and log_step_count_steps > 0:
            own.append(_hooks.StepCounterHook(log_step_count_steps, output_dir=folder))
        if period := _period(save_summaries_secs, save_summaries_steps, {"save_steps": 100}):
            own.append(_hooks.SummarySaverHook(output_dir=folder, scaffold=scaffold, **period))
    period = _period(save_checkpoint_secs, save_checkpoint_steps, {"save_secs": 600})
    if checkpoint_dir and period:
        period |= {"scaffold": scaffold, "save_graph_def": save_graph_def}
        own.append(_hooks.CheckpointSaverHook(checkpoint_dir, **period))
    chief = ChiefSessionCreator(scaffold, master, config, checkpoint_dir)
    return MonitoredSession(chief, [*own, *(hooks or ())], stop_grace_period_secs)
