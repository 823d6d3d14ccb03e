"""Threads that keep a queue filled while a session runs."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1 import errors
from thinflow.api.compat.v1._graphs import (
    GraphKeys,
    add_to_collection,
    get_default_graph,
    require_graph,
)
from thinflow.api.compat.v1._sessions import Session
from thinflow.api.train._coordinator import Coordinator
from thinflow.core.default_session import get_default_session
from thinflow.core.errors import CancelledError, OpError, OutOfRangeError
from thinflow.core.graph import Operation
from thinflow.core.locks import new_lock
from thinflow.formats import protos

__all__ = ["QueueRunner", "add_queue_runner", "start_queue_runners"]


class QueueRunner:
    """Runs each of `enqueue_ops` again and again, and closes the queue when all have ended."""

    def __init__(
        self,
        queue: tf.queue.QueueBase | None = None,
        enqueue_ops: Sequence[Operation] | None = None,
        close_op: Operation | None = None,
        cancel_op: Operation | None = None,
        queue_closed_exception_types: tuple[type[OpError], ...] | None = None,
        queue_runner_def: Any = None,
        import_scope: str | None = None,
    ) -> None:
        require_graph("QueueRunner")
        if (described := queue_runner_def) is not None:
            if queue or enqueue_ops:
                raise ValueError("queue_runner_def and queue are mutually exclusive.")
            prefix, graph = f"{import_scope}/" if import_scope else "", get_default_graph()
            names = described.queue_name, described.close_op_name, described.cancel_op_name
            queue, close_op, cancel_op, *enqueue_ops = (
                graph.as_graph_element(prefix + n) for n in (*names, *described.enqueue_op_name)
            )
            codes = described.queue_closed_exception_types
            queue_closed_exception_types = tuple(map(errors.exception_type_from_error_code, codes))
        if queue is None or not enqueue_ops:
            raise ValueError("A QueueRunner needs a queue and enqueue_ops.")
        self.queue, self.enqueue_ops = queue, enqueue_ops
        self.close_op = close_op or queue.close()
        self.cancel_op = cancel_op or queue.close(cancel_pending_enqueues=True)
        self.queue_closed_exception_types = queue_closed_exception_types or (OutOfRangeError,)
        self.exceptions_raised: list[Exception] = []
        """What ended the threads that had no coordinator to tell."""
        self._lock = new_lock()
        self._running: dict[Session, int] = {}

    @property
    def name(self) -> str:
        return self.queue.name

    def create_threads(
        self,
        sess: Session,
        coord: Coordinator | None = None,
        daemon: bool = False,
        start: bool = False,
    ) -> list[threading.Thread]:
        """The threads for a session, or none while earlier ones still run."""
        with self._lock:
            if sess in self._running:
                return []
            self._running[sess], self.exceptions_raised = len(self.enqueue_ops), []
        jobs = [(self._fill, (sess, node, coord)) for node in self.enqueue_ops]
        jobs += [(self._cancel_on_stop, (sess, coord))] if coord else []  # type: ignore[list-item]
        threads = [
            threading.Thread(None, job, f"QueueRunnerThread-{self.name}", given, daemon=daemon)
            for job, given in jobs
        ]
        for thread in threads:
            if coord:
                coord.register_thread(thread)
            if start:
                thread.start()
        return threads

    def _fill(self, session: Session, node: Operation, coord: Coordinator | None) -> None:
        ended = False
        try:
            while not (coord and coord.should_stop()):
                session.run(node)
        except self.queue_closed_exception_types:
            ended = True
        except Exception as error:
            if coord:
                coord.request_stop(error)
            elif not session._closed:
                self.exceptions_raised.append(error)
                raise
        finally:
            with self._lock:
                self._running[session] -= 1
                if not self._running[session]:
                    del self._running[session]
                    if ended:
                        _run_if_open(session, self.close_op)

    def _cancel_on_stop(self, session: Session, coord: Coordinator) -> None:
        # It also has to end if the session is closed with no request to stop.
        while not coord.wait_for_stop(1) and not session._closed:
            pass
        _run_if_open(session, self.cancel_op)

    def to_proto(self, export_scope: str | None = None) -> Any:
        """The `QueueRunnerDef`, with names that are relative to a scope."""

        def name(node: Any) -> str:
            return node.name.removeprefix(f"{export_scope}/" if export_scope else "")

        kinds = self.queue_closed_exception_types
        return protos.QueueRunnerDef(
            queue_name=name(self.queue),
            enqueue_op_name=map(name, self.enqueue_ops),
            close_op_name=name(self.close_op),
            cancel_op_name=name(self.cancel_op),
            queue_closed_exception_types=map(errors.error_code_from_exception_type, kinds),
        )

    @staticmethod
    def from_proto(queue_runner_def: Any, import_scope: str | None = None) -> QueueRunner:
        """The runner whose nodes a `QueueRunnerDef` names."""
        return QueueRunner(queue_runner_def=queue_runner_def, import_scope=import_scope)


def _run_if_open(session: Session, node: Operation) -> None:
    try:
        session.run(node)
    except (RuntimeError, CancelledError):
        if not session._closed:
            raise


def add_queue_runner(qr: QueueRunner, collection: str = GraphKeys.QUEUE_RUNNERS) -> None:
    """Makes `start_queue_runners` start it."""
    add_to_collection(collection, qr)


def start_queue_runners(
    sess: Session | None = None,
    coord: Coordinator | None = None,
    daemon: bool = True,
    start: bool = True,
    collection: str = GraphKeys.QUEUE_RUNNERS,
) -> list[threading.Thread]:
    """The threads of all the queue runners of the session's graph."""
    session: Any = sess or get_default_session()
    if session is None:
        raise ValueError("start_queue_runners needs a session, or a default one.")
    if hasattr(session, "run_step_fn"):  # A monitored session has started them.
        return []
    runners = session.graph.get_collection(collection)
    return [
        each for runner in runners for each in runner.create_threads(session, coord, daemon, start)
    ]
