"""`Supervisor`, which came before monitored sessions and saves from threads of its own."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import GraphKeys, get_default_graph, require_graph
from thinflow.api.compat.v1._sessions import Feeds, Nest, Session
from thinflow.api.compat.v1.summary import FileWriter
from thinflow.api.compat.v1.train._preparing import DEFAULT_PARTS, Scaffold, SessionManager
from thinflow.api.compat.v1.train._saver import Saver
from thinflow.api.compat.v1.train._slots import base_name
from thinflow.api.compat.v1.train._steps import Step, get_global_step
from thinflow.api.compat.v1.train.queue_runner import QueueRunner
from thinflow.api.train._coordinator import Coordinator
from thinflow.core.graph import Graph
from thinflow.formats import filesystem, protos


class LooperThread(threading.Thread):
    """Calls `target`, or a subclass's `run_loop`, at intervals until a coordinator stops."""

    def __init__(
        self,
        coord: Coordinator,
        timer_interval_secs: float | None,
        target: Callable[..., object] | None = None,
        args: Sequence[object] | None = None,
        kwargs: Mapping[str, object] | None = None,
    ) -> None:
        if not isinstance(coord, Coordinator):
            raise ValueError(f"coord must be a Coordinator, not {coord!r}.")
        if target is None and (args or kwargs):
            raise ValueError("args and kwargs need a target.")
        super().__init__(daemon=True)
        self._coord, self._interval = coord, timer_interval_secs or 0
        self._job = target, args or (), kwargs or {}
        coord.register_thread(self)

    @staticmethod
    def loop(
        coord: Coordinator,
        timer_interval_secs: float | None,
        target: Callable[..., object] | None,
        args: Sequence[object] | None = None,
        kwargs: Mapping[str, object] | None = None,
    ) -> LooperThread:
        """Such a thread, started."""
        thread = LooperThread(coord, timer_interval_secs, target, args, kwargs)
        thread.start()
        return thread

    def run(self) -> None:
        with self._coord.stop_on_exception():
            self.start_loop()
            due = time.monotonic()
            while not self._coord.wait_for_stop(due - time.monotonic()):
                due += self._interval
                self.run_loop()
            self.stop_loop()

    def start_loop(self) -> None:
        """Is called in the thread, before the first round."""

    def stop_loop(self) -> None:
        """Is called in the thread, after the last round."""

    def run_loop(self) -> None:
        """One round."""
        target, args, kwargs = self._job
        if target is not None:
            target(*args, **kwargs)


def _is_default(value: object) -> bool:
    return isinstance(value, int) and value == Supervisor.USE_DEFAULT


class Supervisor:
    """Prepares a session, and keeps checkpoints and summaries in `logdir` while it runs.

    A part that is left at `USE_DEFAULT` is found or made, and one that is `None` is left out.
    """

    USE_DEFAULT: Any = 0

    ready_op: Any
    ready_for_local_init_op: Any
    init_op: Nest
    local_init_op: Nest
    summary_op: Any
    saver: Saver | None

    def __init__(
        self,
        graph: Graph | None = None,
        ready_op: Nest = USE_DEFAULT,
        ready_for_local_init_op: Nest = USE_DEFAULT,
        is_chief: bool = True,
        init_op: Nest = USE_DEFAULT,
        init_feed_dict: Feeds | None = None,
        local_init_op: Nest = USE_DEFAULT,
        logdir: str | None = None,
        summary_op: Nest = USE_DEFAULT,
        saver: Saver | None = USE_DEFAULT,
        global_step: Step | None = USE_DEFAULT,
        save_summaries_secs: float = 120,
        save_model_secs: float = 600,
        recovery_wait_secs: float = 30,
        stop_grace_secs: float = 120,
        checkpoint_basename: str = "model.ckpt",
        session_manager: SessionManager | None = None,
        summary_writer: FileWriter | None = USE_DEFAULT,
        init_fn: Callable[[Session], object] | None = None,
        local_init_run_options: Any = None,
    ) -> None:
        self._graph = graph or get_default_graph()
        given = init_op, ready_op, ready_for_local_init_op, local_init_op, summary_op, saver
        with self._graph.as_default() if graph else contextlib.nullcontext():
            require_graph("Supervisor")
            for (part, usual), value in zip(DEFAULT_PARTS.items(), given, strict=True):
                made = Scaffold.get_or_default(part, *usual) if _is_default(value) else value
                setattr(self, part, made)
            self.global_step = get_global_step() if _is_default(global_step) else global_step
        self.is_chief, self.coord, self._logdir = is_chief, Coordinator(), is_chief and logdir
        self.init_feed_dict, self._init_fn = init_feed_dict, init_fn
        self.save_summaries_secs, self.save_model_secs = save_summaries_secs, save_model_secs
        self.save_path = (
            filesystem.join(logdir, checkpoint_basename) if logdir and is_chief else None
        )
        if _is_default(summary_writer):
            summary_writer = FileWriter(logdir) if logdir and is_chief else None
        self.summary_writer, self._stop_grace_secs = summary_writer, stop_grace_secs
        before_local = None if self.local_init_op is None else self.ready_for_local_init_op
        nodes = self.local_init_op, self.ready_op, before_local
        self.session_manager = session_manager or SessionManager(
            *nodes, self._graph, recovery_wait_secs, local_init_run_options
        )
        self._graph.finalize()
        self.should_stop, self.request_stop = self.coord.should_stop, self.coord.request_stop
        self.wait_for_stop = self.WaitForStop = self.coord.wait_for_stop
        self.stop_on_exception = self.StopOnException = self.coord.stop_on_exception
        self.ShouldStop, self.RequestStop = self.should_stop, self.request_stop

    def prepare_or_wait_for_session(
        self,
        master: str = "",
        config: Any = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        start_standard_services: bool = True,
    ) -> Session:
        """A session that is ready, with its threads started unless that is declined."""
        self.coord.clear_stop()
        if self.summary_writer is not None:
            self.summary_writer.reopen()
        if self.is_chief:
            start = self.init_op, self.saver, self._logdir or None, None, wait_for_checkpoint
            rest = max_wait_secs, config, self.init_feed_dict, self._init_fn
            session = self.session_manager.prepare_session(master, *start, *rest)
            if self._logdir:
                tf.io.write_graph(self._graph, self._logdir, "graph.pbtxt")
            if self.summary_writer is not None:
                self.summary_writer.add_graph(self._graph)
            if start_standard_services:
                self.start_standard_services(session)
        else:
            session = self.session_manager.wait_for_session(master, config, max_wait_secs)
        if start_standard_services:
            self.start_queue_runners(session)
        return session

    def start_standard_services(self, sess: Session) -> list[LooperThread]:
        """Starts the threads that write summaries and checkpoints."""
        if not self.is_chief:
            raise RuntimeError("Only the chief supervisor can start the standard services.")
        jobs: list[tuple[float, Callable[..., object], tuple[object, ...]]] = []
        if self._logdir and self.summary_writer is not None and self.save_summaries_secs:
            jobs.append((self.save_summaries_secs, self._summarize, (sess, [])))
        if self._logdir and self.saver is not None and self.save_model_secs:
            arguments = sess, self.save_path, self.global_step
            jobs.append((self.save_model_secs, self.saver.save, arguments))
        return [self.loop(*job) for job in jobs]

    def _summarize(self, session: Session, last: list[tuple[float, int]]) -> None:
        if self.summary_op is not None:
            self.summary_computed(session, session.run(self.summary_op))
        if self.global_step is not None:
            now, step = time.monotonic(), session.run(self.global_step)
            for then, earlier in last:
                tag, rate = f"{base_name(self.global_step)}/sec", (step - earlier) / (now - then)
                summary = protos.Summary(value=[{"tag": tag, "simple_value": rate}])
                self.summary_computed(session, summary, step)
            last[:] = [(now, step)]

    def start_queue_runners(
        self, sess: Session, queue_runners: Sequence[QueueRunner] | None = None
    ) -> list[threading.Thread]:
        """Starts the threads of some queue runners, by default of all."""
        if queue_runners is None:
            queue_runners = self._graph.get_collection(GraphKeys.QUEUE_RUNNERS)
        return [
            t for each in queue_runners for t in each.create_threads(sess, self.coord, True, True)
        ]

    def loop(
        self,
        timer_interval_secs: float | None,
        target: Callable[..., object],
        args: Sequence[object] | None = None,
        kwargs: Mapping[str, object] | None = None,
    ) -> LooperThread:
        """Starts a thread that calls `target` at intervals."""
        return LooperThread.loop(self.coord, timer_interval_secs, target, args, kwargs)

    def summary_computed(self, sess: Session, summary: Any, global_step: int | None = None) -> None:
        """Writes a summary, by default at the present global step."""
        if self.summary_writer is None:
            raise RuntimeError("Writing a summary requires a summary writer.")
        if global_step is None and self.global_step is not None:
            global_step = sess.run(self.global_step)
        self.summary_writer.add_summary(summary, global_step)

    def stop(
        self,
        threads: Sequence[threading.Thread] | None = None,
        close_summary_writer: bool = True,
        ignore_live_threads: bool = False,
    ) -> None:
        """Stops the threads, and raises the error of one that failed."""
        self.coord.request_stop()
        try:
            self.coord.join(threads, self._stop_grace_secs, ignore_live_threads)
        finally:
            if close_summary_writer and self.summary_writer is not None:
                self.summary_writer.close()

    @contextlib.contextmanager
    def managed_session(
        self,
        master: str = "",
        config: Any = None,
        start_standard_services: bool = True,
        close_summary_writer: bool = True,
    ) -> Iterator[Session]:
        """A scope with a session that is ready. It ends quietly when the input does."""
        with contextlib.ExitStack() as stack:
            try:
                services = {"start_standard_services": start_standard_services}
                session = self.prepare_or_wait_for_session(master, config, **services)
                stack.callback(session.close)
            except BaseException:
                self.stop(None, close_summary_writer)
                raise
            stack.callback(self.stop, None, close_summary_writer)
            try:
                yield session
            except Exception as error:
                self.request_stop(error)

    PrepareSession, StartStandardServices = prepare_or_wait_for_session, start_standard_services
    StartQueueRunners, Loop, Stop, SummaryComputed = (
        start_queue_runners,
        loop,
        stop,
        summary_computed,
    )


def basic_train_loop(
    supervisor: Supervisor,
    train_step_fn: Callable[..., object],
    args: Sequence[object] | None = None,
    kwargs: Mapping[str, object] | None = None,
    master: str = "",
) -> None:
    """Calls `train_step_fn(session, *args, **kwargs)` until the supervisor stops."""
    with supervisor.managed_session(master) as session:
        while not supervisor.should_stop():
            train_step_fn(session, *args or (), **kwargs or {})


def replica_device_setter(
    ps_tasks: int = 0,
    ps_device: str = "/job:ps",
    worker_device: str = "/job:worker",
    merge_devices: bool = True,
    cluster: Mapping[str, Any] | tf.train.ClusterSpec | None = None,
    ps_ops: Sequence[str] | None = None,
    ps_strategy: Callable[..., int] | None = None,
) -> None:
    """`None`, which leaves devices open, as long as the cluster has no parameter servers."""
    job = tf.DeviceSpec.from_string(ps_device).job
    if tf.train.ClusterSpec(cluster).as_dict().get(job) if cluster is not None else ps_tasks:
        raise NotImplementedError("thinflow has no parameter servers. Leave out ps_tasks.")
