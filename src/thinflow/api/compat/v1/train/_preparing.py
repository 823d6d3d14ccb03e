"""Makes a session whose variables are ready: restored from a checkpoint, or else initialized."""

from __future__ import annotations

import abc
import functools
import time
from collections.abc import Callable
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1 import _variables, logging, summary
from thinflow.api.compat.v1._graphs import (
    GraphKeys,
    add_to_collection,
    get_collection,
    get_default_graph,
)
from thinflow.api.compat.v1._sessions import Feeds, Nest, Session
from thinflow.api.compat.v1.train._saver import Saver
from thinflow.core.errors import DeadlineExceededError, FailedPreconditionError
from thinflow.core.graph import Graph, Operation
from thinflow.core.tensor import Tensor

_PARTS = (
    "init_op",
    "init_feed_dict",
    "_user_init_fn",
    "ready_op",
    "ready_for_local_init_op",
    "local_init_op",
    "summary_op",
    "saver",
    "local_init_feed_dict",
)


class Scaffold:
    """The nodes that prepare, summarise and save a model. `finalize` makes those not given."""

    init_op: Nest
    init_feed_dict: Feeds | None
    _user_init_fn: Callable[[Scaffold, Session], object] | None
    ready_op: Tensor | None
    ready_for_local_init_op: Tensor | None
    local_init_op: Nest
    summary_op: Tensor | None
    saver: Saver | None
    local_init_feed_dict: Feeds | None

    def __init__(
        self,
        init_op: Nest = None,
        init_feed_dict: Feeds | None = None,
        init_fn: Callable[[Scaffold, Session], object] | None = None,
        ready_op: Tensor | None = None,
        ready_for_local_init_op: Tensor | None = None,
        local_init_op: Nest = None,
        summary_op: Tensor | None = None,
        saver: Saver | None = None,
        copy_from_scaffold: Scaffold | None = None,
        local_init_feed_dict: Feeds | None = None,
    ) -> None:
        if not isinstance(copy_from_scaffold, Scaffold | None):
            raise TypeError("copy_from_scaffold is not a Scaffold.")
        starting = init_op, init_feed_dict, init_fn, ready_op, ready_for_local_init_op
        given = *starting, local_init_op, summary_op, saver, local_init_feed_dict
        for part, value in zip(_PARTS, given, strict=True):
            setattr(self, part, getattr(copy_from_scaffold, part, None) if value is None else value)

    @property
    def init_fn(self) -> Callable[[Session], object] | None:
        return self._user_init_fn and functools.partial(self._user_init_fn, self)

    def finalize(self) -> Scaffold:
        """Makes the missing nodes, and forbids any further change to the graph."""
        for part, (key, make) in DEFAULT_PARTS.items():
            if getattr(self, part) is None:
                setattr(self, part, self.get_or_default(part, key, make))
        if not isinstance(self.saver, Saver):
            raise TypeError(f"The saver of a Scaffold must be a Saver, not {self.saver!r}.")
        self.saver.build()
        get_default_graph().finalize()
        return self

    @staticmethod
    def get_or_default(
        arg_name: str, collection_key: str, default_constructor: Callable[[], Any]
    ) -> Any:
        """The one item of a collection, which is made and added if there is none."""
        found = get_collection(collection_key)
        if len(found) > 1:
            raise RuntimeError(
                f"The collection {collection_key!r} has several items. Give {arg_name}."
            )
        if not found and (made := default_constructor()) is not None:
            add_to_collection(collection_key, made)
            return made
        return found[0] if found else None

    @staticmethod
    def default_local_init_op() -> Operation:
        """The node that initializes the local variables and the tables."""
        return tf.group(_variables.local_variables_initializer(), _variables.tables_initializer())


DEFAULT_PARTS: dict[str, tuple[str, Callable[[], Any]]] = {
    "init_op": (GraphKeys.INIT_OP, _variables.global_variables_initializer),
    "ready_op": (GraphKeys.READY_OP, _variables.report_uninitialized_variables),
    "ready_for_local_init_op": (
        GraphKeys.READY_FOR_LOCAL_INIT_OP,
        lambda: _variables.report_uninitialized_variables(_variables.global_variables()),
    ),
    "local_init_op": (GraphKeys.LOCAL_INIT_OP, Scaffold.default_local_init_op),
    "summary_op": (GraphKeys.SUMMARY_OP, summary.merge_all),
    "saver": (GraphKeys.SAVERS, lambda: Saver(allow_empty=True)),
}
"""For each part of a scaffold, its collection and what makes the usual one."""


def _unready(session: Session, report: Tensor | None) -> str:
    """What a node that lists uninitialized variables says, which is nothing if all is well."""
    try:
        names = None if report is None else session.run(report)
    except FailedPreconditionError as error:
        return str(error)
    if names is None or names.dtype.kind != "O" or not names.size:
        return ""
    return f"Variables not initialized: {b', '.join(names).decode()}"


class SessionManager:
    """Makes sessions, and brings their variables to a state in which the model can run."""

    def __init__(
        self,
        local_init_op: Nest = None,
        ready_op: Tensor | None = None,
        ready_for_local_init_op: Tensor | None = None,
        graph: Graph | None = None,
        recovery_wait_secs: float = 30,
        local_init_run_options: Any = None,
        local_init_feed_dict: Feeds | None = None,
    ) -> None:
        if ready_for_local_init_op is not None and local_init_op is None:
            raise ValueError("ready_for_local_init_op needs a local_init_op.")
        self._local_init = local_init_op, local_init_feed_dict, local_init_run_options
        self._ready_op, self._ready_for_local_init_op = ready_op, ready_for_local_init_op
        self._graph, self._recovery_wait_secs = graph or get_default_graph(), recovery_wait_secs

    def _restore(
        self,
        session: Session,
        saver: Saver | None,
        folder: str | None,
        path: str | None,
        wait: float,
    ) -> bool:
        if folder and path:
            raise ValueError("Give checkpoint_dir or checkpoint_filename_with_path, not both.")
        if saver is None or not (folder or path):
            return False
        if folder:
            deadline = time.monotonic() + wait
            while (state := tf.train.get_checkpoint_state(folder)) is None:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(self._recovery_wait_secs)
            path = tf.train.latest_checkpoint(folder) or state.model_checkpoint_path
            saver.recover_last_checkpoints(state.all_model_checkpoint_paths)
        logging.info("Restoring parameters from %s", path)
        saver.restore(session, path)  # type: ignore[arg-type]
        return True

    def _finish(self, session: Session) -> str:
        """Initializes what is local, and tells what is still not ready."""
        if self._local_init[0] is not None:
            if problem := _unready(session, self._ready_for_local_init_op):
                return problem
            session.run(*self._local_init)
        return _unready(session, self._ready_op)

    def prepare_session(
        self,
        master: str,
        init_op: Nest = None,
        saver: Saver | None = None,
        checkpoint_dir: str | None = None,
        checkpoint_filename_with_path: str | None = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        config: Any = None,
        init_feed_dict: Feeds | None = None,
        init_fn: Callable[[Session], object] | None = None,
    ) -> Session:
        """A session that is restored from a checkpoint, or else initialized."""
        session, wait = Session(master, self._graph, config), max_wait_secs * wait_for_checkpoint
        if not self._restore(session, saver, checkpoint_dir, checkpoint_filename_with_path, wait):
            if init_op is None and init_fn is None and self._local_init[0] is None:
                raise RuntimeError("There is no checkpoint, and no init_op or init_fn was given.")
            if init_op is not None:
                session.run(init_op, init_feed_dict)
            if init_fn is not None:
                init_fn(session)
        if problem := self._finish(session):
            raise RuntimeError(f"Init operations did not make model ready. {problem}")
        return session

    def recover_session(
        self,
        master: str,
        saver: Saver | None = None,
        checkpoint_dir: str | None = None,
        checkpoint_filename_with_path: str | None = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        config: Any = None,
    ) -> tuple[Session, bool]:
        """A session, and whether a checkpoint has made it ready."""
        session, wait = Session(master, self._graph, config), max_wait_secs * wait_for_checkpoint
        restored = self._restore(
            session, saver, checkpoint_dir, checkpoint_filename_with_path, wait
        )
        return session, not self._finish(session) and restored

    def wait_for_session(
        self, master: str, config: Any = None, max_wait_secs: float = float("inf")
    ) -> Session:
        """A session that needs no global variable. No other process can initialize one for it."""
        session = Session(master, self._graph, config)
        if problem := self._finish(session):
            raise DeadlineExceededError.of(
                f"{problem}. Each session has its own variables, which no chief can initialize."
            )
        return session


class SessionCreator(abc.ABC):
    """What makes the session of a `MonitoredSession`."""

    @abc.abstractmethod
    def create_session(self) -> Session:
        """A session that is ready to run the model."""


def _manager_of(scaffold: Scaffold) -> SessionManager:
    scaffold.finalize()
    nodes = scaffold.local_init_op, scaffold.ready_op, scaffold.ready_for_local_init_op
    return SessionManager(*nodes, local_init_feed_dict=scaffold.local_init_feed_dict)


class ChiefSessionCreator(SessionCreator):
    """Restores the variables, or else initializes them."""

    def __init__(
        self,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: str | None = None,
        checkpoint_filename_with_path: str | None = None,
    ) -> None:
        self._scaffold, self._master, self._config = scaffold or Scaffold(), master, config
        self._checkpoint = checkpoint_dir, checkpoint_filename_with_path

    def create_session(self) -> Session:
        scaffold = self._scaffold
        return _manager_of(scaffold).prepare_session(
            self._master,
            scaffold.init_op,
            scaffold.saver,
            *self._checkpoint,
            config=self._config,
            init_feed_dict=scaffold.init_feed_dict,
            init_fn=scaffold.init_fn,
        )


class WorkerSessionCreator(SessionCreator):
    """Initializes only local variables and tables."""

    def __init__(
        self,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        max_wait_secs: float = 1800,
    ) -> None:
        self._scaffold, self._settings = scaffold or Scaffold(), (master, config, max_wait_secs)

    def create_session(self) -> Session:
        return _manager_of(self._scaffold).wait_for_session(*self._settings)
