"""`tf.train.Coordinator`: stops a group of threads together."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from thinflow.core.errors import OutOfRangeError
from thinflow.core.locks import new_lock

_POLL_SECONDS = 0.05


class Coordinator:
    """Any thread may ask all to stop. `join` raises the error that the first one stopped with.

    An error of `clean_stop_exception_types`, by default the end of the input, is not raised.
    """

    def __init__(self, clean_stop_exception_types: Sequence[type] | None = None) -> None:
        given = clean_stop_exception_types
        self._clean = (OutOfRangeError,) if given is None else tuple(given)
        self._lock, self._stop = new_lock(), threading.Event()
        self._error: BaseException | None = None
        self._threads: set[threading.Thread] = set()
        self._joined = False

    @property
    def joined(self) -> bool:
        return self._joined

    def request_stop(self, ex: BaseException | tuple[Any, ...] | None = None) -> None:
        """Makes `should_stop` true. `ex` is an exception, or what `sys.exc_info` gives."""
        error = ex[1] if isinstance(ex, tuple) else ex
        if isinstance(error, self._clean):
            error = None
        with self._lock:
            if self._joined and error is not None:
                raise error
            if not self._stop.is_set():
                self._error = error
                self._stop.set()

    def clear_stop(self) -> None:
        """Makes it ready for another group of threads."""
        with self._lock:
            self._joined, self._error = False, None
            self._stop.clear()

    def should_stop(self) -> bool:
        """Whether a stop has been requested."""
        return self._stop.is_set()

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        """Waits until a stop is requested, or `timeout` seconds. Gives `should_stop`."""
        return self._stop.wait(timeout)

    @contextlib.contextmanager
    def stop_on_exception(self) -> Iterator[None]:
        """A scope whose exception becomes a request to stop."""
        try:
            yield
        except BaseException as error:
            self.request_stop(error)

    def register_thread(self, thread: threading.Thread) -> None:
        """Makes `join` wait for a thread."""
        with self._lock:
            self._threads.add(thread)

    def join(
        self,
        threads: Iterable[threading.Thread] | None = None,
        stop_grace_period_secs: float = 120,
        ignore_live_threads: bool = False,
    ) -> None:
        """Waits for the threads to end, and after a request to stop only for the grace period."""
        with self._lock:
            waited = {*self._threads, *(threads or ())} - {threading.current_thread()}
        while any(thread.is_alive() for thread in waited) and not self._stop.wait(_POLL_SECONDS):
            pass
        deadline = time.monotonic() + stop_grace_period_secs
        for thread in waited:
            if thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))
        with self._lock:
            self._joined, self._threads = True, set()
        self.raise_requested_exception()
        late = [thread.name for thread in waited if thread.is_alive()]
        if late and not ignore_live_threads:
            raise RuntimeError(f"Coordinator stopped with threads still running: {' '.join(late)}")

    def raise_requested_exception(self) -> None:
        """Raises the error that a stop was requested with, if there is one."""
        if self._error is not None:
            raise self._error
