"""The session that `Tensor.eval` and `Operation.run` use when they are given none."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    from thinflow.core.graph import Graph

Feeds: TypeAlias = "Mapping[Any, object] | None"


class Session(Protocol):
    @property
    def graph(self) -> Graph: ...

    def run(self, fetches: Any, feed_dict: Feeds = None, /) -> Any: ...


class Fetch(Protocol):
    """A tensor, dense or not, or a node."""

    @property
    def graph(self) -> Graph: ...


class _Defaults(threading.local):
    sessions: tuple[Session, ...] = ()
    """Those whose scopes are open on this thread, the innermost last."""


defaults = _Defaults()


def get_default_session() -> Session | None:
    """The innermost session that is the default on this thread."""
    return defaults.sessions[-1] if defaults.sessions else None


session_providers: list[Callable[[], Session]] = []
"""The last gives the session for checkpoints where there is no default one. Keras 2 adds one."""


def session_for_checkpoints(given: Session | None = None) -> Session:
    session = given or get_default_session()
    if session is None and not session_providers:
        raise ValueError(
            "A checkpoint of a graph's variables needs a session. None is the default."
        )
    return session or session_providers[-1]()


def run_in_session(fetch: Fetch, feed_dict: Feeds, session: Session | None) -> Any:
    session = session or get_default_session()
    if session is None:
        raise ValueError("No default session is registered. Use `with session.as_default()`.")
    if session.graph is not fetch.graph:
        raise ValueError(f"The session's graph is not that of {fetch!r}.")
    return session.run(fetch, feed_dict)
