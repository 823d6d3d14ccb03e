"""Stops work that is under way. Whatever runs long or waits asks the manager of its thread."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from thinflow.core.context import context
from thinflow.core.errors import CancelledError
from thinflow.core.locks import new_mutex


class CancellationManager:
    """Cancels, from any thread, the calls that are made in its scope. It cannot be reset."""

    def __init__(self) -> None:
        self._cancelled = False
        self._lock = new_mutex()
        self._tokens = itertools.count()
        self._callbacks: dict[int, Callable[[], Any]] = {}

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled

    def start_cancel(self) -> None:
        """Makes running and later calls raise `CancelledError`. It does not wait for them."""
        with self._lock:
            self._cancelled = True
            callbacks, self._callbacks = self._callbacks, {}
        for callback in callbacks.values():
            callback()

    def get_token(self) -> int:
        """A new key for `register_callback`."""
        return next(self._tokens)

    def register_callback(self, token: int, callback: Callable[[], Any]) -> bool:
        """Has `start_cancel` call `callback()`. False, with no call, if it is too late for that."""
        with self._lock:
            if not self._cancelled:
                self._callbacks[token] = callback
            return not self._cancelled

    def deregister_callback(self, token: int) -> bool:
        """Undoes `register_callback`. False if cancellation has started."""
        with self._lock:
            self._callbacks.pop(token, None)
            return not self._cancelled

    @contextlib.contextmanager
    def scope(self) -> Iterator[CancellationManager]:
        """Puts what this thread runs under the manager, as well as under those of outer scopes."""
        outer = context.cancellation
        context.cancellation = (*outer, self)
        try:
            check_cancelled()
            yield self
        finally:
            context.cancellation = outer

    def get_cancelable_function(self, concrete_function: Callable[..., Any]) -> Callable[..., Any]:
        """A function whose calls this manager can cancel."""

        def cancelable(*args: object, **kwargs: object) -> object:
            with self.scope():
                return concrete_function(*args, **kwargs)

        return cancelable


def check_cancelled() -> None:
    """Raises if the work of this thread has been cancelled."""
    for manager in context.cancellation:
        if manager.is_cancelled:
            raise CancelledError.of("The operation was cancelled.")


@contextlib.contextmanager
def when_cancelled(callback: Callable[[], Any]) -> Iterator[None]:
    """Calls back if this thread's work is cancelled during the block, so as to end a wait."""
    tokens = [(manager, manager.get_token()) for manager in context.cancellation]
    try:
        for manager, token in tokens:
            if not manager.register_callback(token, callback):
                callback()
        yield
    finally:
        for manager, token in tokens:
            manager.deregister_callback(token)
