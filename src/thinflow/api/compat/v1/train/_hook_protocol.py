"""What a monitored session and its hooks say to each other."""

from __future__ import annotations

from typing import Any, NamedTuple

from thinflow.api.compat.v1._sessions import Feeds, Nest, Session
from thinflow.api.train._coordinator import Coordinator


class SessionRunArgs(NamedTuple):
    """What a hook adds to a run."""

    fetches: Nest
    feed_dict: Feeds | None = None
    options: Any = None


class SessionRunValues(NamedTuple):
    """The values of a hook's own fetches, with the options and the metadata of the whole run."""

    results: Nest
    options: Any
    run_metadata: Any


class SessionRunContext:
    """One run, as its hooks see it. What they run in `session` calls no hook."""

    def __init__(self, original_args: SessionRunArgs, session: Session) -> None:
        self.original_args, self.session, self.stop_requested = original_args, session, False

    def request_stop(self) -> None:
        """Makes the monitored session's `should_stop` true after this run."""
        self.stop_requested = True


class SessionRunHook:
    """The base of hooks, whose methods do nothing."""

    def begin(self) -> None:
        """Is called once, while nodes can still be added to the graph."""

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        """Is called when a session is ready, which happens again after a recovery."""

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        """Gives what to fetch and feed besides what the program asked for."""
        return None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """Is called after each run that raised nothing."""

    def end(self, session: Session) -> None:
        """Is called before the session closes, unless an error closes it."""
