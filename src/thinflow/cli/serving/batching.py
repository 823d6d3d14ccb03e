"""The queue of requests, and the threads that run those that wait together as one batch.

No request is held back to fill a batch: a batch is whatever arrived during the call before it.
"""

from __future__ import annotations

import itertools
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from thinflow.cli import values
from thinflow.cli.models import Endpoint
from thinflow.cli.reporting import InputError, printable
from thinflow.cli.serving.versions import LOG
from thinflow.cli.values import Arrays, joined, rows_of
from thinflow.core.errors import OpError
from thinflow.core.locks import new_condition

_PROVED_ROWS = 64
# A call already uses every core, so another starts beside it only once it has run this long.
_PATIENCE_SECONDS = 0.1
_MOST_ALIKE = 4
"""Calls that may run at once. The other threads are kept for much smaller ones."""
_THREADS = 8
_MUCH_SMALLER = 4


class _Job:
    def __init__(self, endpoint: Endpoint, arrays: Arrays) -> None:
        values.check_names(arrays, endpoint.inputs, endpoint.defaults)
        self.endpoint, self.arrays = endpoint, arrays
        self.future: Future[Arrays] = Future()
        self.size = sum(map(values.bytes_in, arrays.values()))
        self.misfit: InputError | None = None
        """Set if a shape is not the declared one, which TensorFlow Serving does not mind."""
        try:
            endpoint.check(arrays)
        except InputError as error:
            self.misfit = error
        self.batched = endpoint.with_any_rows(arrays)
        self.rows = 0 if self.misfit or endpoint.changes_state else rows_of(self.batched) or 0

    def suits(self, other: _Job) -> bool:
        """Whether the two differ only in their rows."""
        if not other.rows or (self.endpoint, self.arrays.keys()) != (
            other.endpoint,
            other.arrays.keys(),
        ):
            return False
        return all(
            (name in other.batched and array.shape[1:] == other.arrays[name].shape[1:])
            if name in self.batched
            else _identical(array, other.arrays[name])
            for name, array in self.arrays.items()
        )

    def run(self) -> None:
        try:
            self.future.set_result(self.endpoint.run(self.arrays))
        except (OpError, ValueError, TypeError, IndexError) as error:
            self.future.set_exception(self.misfit or error)
        except Exception as error:
            self.future.set_exception(error)


def _identical(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape or first.dtype.hasobject:
        return np.array_equal(first, second)
    return first.tobytes() == second.tobytes()


class _Running(NamedTuple):
    since: float
    size: int
    changes_state: bool


class Batcher:
    """Runs one call at a time, unless one is slow."""

    def __init__(self, most_rows: int | None, on_call: Callable[[int], None]) -> None:
        """`most_rows` is the user's word that rows are independent; without it a proof is needed.

        `on_call` is told how many requests each call answers.
        """
        self._most_rows, self._on_call = most_rows, on_call
        self._jobs: list[_Job] = []
        self._running: dict[int, _Running] = {}
        self._changed = new_condition()
        self._explained: weakref.WeakSet[Endpoint] = weakref.WeakSet()
        for number in range(_THREADS):
            threading.Thread(
                target=self._work, args=[number], name="thinflow-serve", daemon=True
            ).start()

    def submit(self, endpoint: Endpoint, arrays: Arrays) -> Future[Arrays]:
        job = _Job(endpoint, arrays)
        with self._changed:
            self._jobs.append(job)
            if len(self._jobs) == 1:  # Otherwise a thread is already watching the queue.
                self._changed.notify()
        return job.future

    def _work(self, number: int) -> None:
        while True:
            self._run(self._take(number))

    def _take(self, number: int) -> list[_Job]:
        """Waits for the turn of a job, and gives it with those that could share its call."""
        with self._changed:
            self._running.pop(number, None)
            while (first := self._next()) is None:
                self._changed.wait(_PATIENCE_SECONDS / 2 if self._jobs else None)
            self._jobs.remove(first)
            taken, room = [first], (self._most_rows or _PROVED_ROWS) - first.rows
            for job in list(self._jobs) if first.rows and self._may_join(first) else ():
                if job.rows <= room and first.suits(job):
                    self._jobs.remove(job)
                    taken.append(job)
                    room -= job.rows
            size = sum(job.size for job in taken)
            self._running[number] = _Running(time.monotonic(), size, first.endpoint.changes_state)
            if self._jobs:
                self._changed.notify()
        return taken

    def _next(self) -> _Job | None:
        running = self._running.values()
        if not running or not self._jobs:
            return next(iter(self._jobs), None)
        if time.monotonic() - max(call.since for call in running) < _PATIENCE_SECONDS:
            return None
        # Calls that change state run one after another, so that none loses another's update.
        busy = any(call.changes_state for call in running)
        ready = [job for job in self._jobs if not (busy and job.endpoint.changes_state)]
        least = min(call.size for call in running)
        small = [job for job in ready if job.size * _MUCH_SMALLER <= least]
        return next(iter(small or (ready if len(running) < _MOST_ALIKE else ())), None)

    def _may_join(self, job: _Job) -> bool:
        if self._most_rows is not None or not self._jobs:
            return True
        obstacle = job.endpoint.proof(job.batched).obstacle
        if obstacle is not None and job.endpoint not in self._explained:
            self._explained.add(job.endpoint)
            LOG.info(
                "A signature's requests run apart, since its rows may depend on each other: %s. "
                "If they do not, give --max-batch.",
                printable(obstacle),
            )
        return obstacle is None

    def _run(self, taken: list[_Job]) -> None:
        jobs = [job for job in taken if job.future.set_running_or_notify_cancel()]
        answers = _run_together(jobs) if len(jobs) > 1 else None
        if answers is not None:
            self._on_call(len(jobs))
        for index, job in enumerate(jobs):
            if answers is None:
                self._on_call(1)
                job.run()
            else:
                job.future.set_result(answers[index])


def _run_together(jobs: list[_Job]) -> list[Arrays] | None:
    """`None` if they have to run apart, as when one of them is at fault."""
    first = jobs[0]
    bounds = list(itertools.accumulate((job.rows for job in jobs), initial=0))
    try:
        results = first.endpoint.run(first.arrays | joined([job.batched for job in jobs]))
        shared = first.endpoint.proof(first.batched).shared
    except Exception:  # Run apart, each request gets its own answer or error.
        return None
    batched = {name: array for name, array in results.items() if name not in shared}
    if batched and rows_of(batched) != bounds[-1]:
        return None
    return [
        results | {name: array[start:end] for name, array in batched.items()}
        for start, end in itertools.pairwise(bounds)
    ]
