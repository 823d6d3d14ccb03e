"""The queue of requests, and the thread that runs those that wait together as one batch.

No request is held back to fill a batch: a batch is whatever arrived during the call before it.
"""

from __future__ import annotations

import collections
import itertools
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from thinflow.cli.models import Endpoint, joined, rows_of
from thinflow.cli.serving.versions import LOG
from thinflow.cli.values import Arrays
from thinflow.core.locks import new_condition


class _Job:
    def __init__(self, endpoint: Endpoint, arrays: Arrays) -> None:
        self.endpoint, self.arrays = endpoint, arrays
        self.rows = rows_of(arrays) or 0
        self.future: Future[Arrays] = Future()
        joins = self.rows and endpoint.takes_any_batch and not endpoint.changes_state
        shapes = {name: array.shape[1:] for name, array in arrays.items()}
        self.kind: Any = (endpoint, shapes) if joins else object()
        """Jobs of an equal kind can share a call."""

    def run(self) -> None:
        try:
            self.future.set_result(self.endpoint(self.arrays))
        except Exception as error:
            self.future.set_exception(error)


class Batcher:
    """Calls models on one thread, since each call already uses every core."""

    def __init__(self, most_rows: int, on_call: Callable[[int], None]) -> None:
        """`on_call` is told how many requests each call answers."""
        self._most_rows, self._on_call = most_rows, on_call
        self._jobs: collections.deque[_Job] = collections.deque()
        self._changed = new_condition()
        self._closed = False
        self._independent: weakref.WeakKeyDictionary[Endpoint, bool] = weakref.WeakKeyDictionary()
        self._thread = threading.Thread(target=self._work, name="thinflow-serve", daemon=True)
        self._thread.start()

    def submit(self, endpoint: Endpoint, arrays: Arrays) -> Future[Arrays]:
        endpoint.check(arrays)
        job = _Job(endpoint, arrays)
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()
        return job.future

    def close(self) -> None:
        """Finishes the jobs that wait, and ends the thread."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while self._step():
            pass

    def _step(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            if not self._jobs:
                return False
            taken = self._take()
        jobs = [job for job in taken if job.future.set_running_or_notify_cancel()]
        if len(jobs) < 2 or not self._run_together(jobs):
            for job in jobs:
                self._on_call(1)
                job.run()
        return True

    def _take(self) -> list[_Job]:
        first = self._jobs.popleft()
        taken, rows = [first], first.rows
        if self._independent.get(first.endpoint, True):
            for job in list(self._jobs):
                if job.kind == first.kind and rows + job.rows <= self._most_rows:
                    self._jobs.remove(job)
                    taken.append(job)
                    rows += job.rows
        return taken

    def _run_together(self, jobs: list[_Job]) -> bool:
        """False if they have to run apart, as when one of them is at fault."""
        endpoint = jobs[0].endpoint
        bounds = list(itertools.accumulate((job.rows for job in jobs), initial=0))
        try:
            results = endpoint(joined([job.arrays for job in jobs]))
            if rows_of(results) != bounds[-1]:
                return self._keep_apart(endpoint)
            parts = [
                {name: array[start:end] for name, array in results.items()}
                for start, end in itertools.pairwise(bounds)
            ]
            if endpoint not in self._independent:
                # A model may mix its rows, say by their mean, or pad them to the longest.
                if not all(map(_agree, parts, (endpoint(job.arrays) for job in jobs))):
                    return self._keep_apart(endpoint)
                if not all(_agree(parts[0], part) for part in parts):
                    self._independent[endpoint] = True
        except Exception:  # Run apart, each request gets its own answer or error.
            return False
        self._on_call(len(jobs))
        for job, part in zip(jobs, parts, strict=True):
            job.future.set_result(part)
        return True

    def _keep_apart(self, endpoint: Endpoint) -> bool:
        self._independent[endpoint] = False
        LOG.warning(
            "A signature's answers depend on what shares their batch, so it is not batched."
        )
        return False


def _agree(first: Arrays, second: Arrays) -> bool:
    """Whether they differ by no more than another order of summation makes them."""

    def close(one: np.ndarray, other: np.ndarray) -> bool:
        if one.shape != other.shape or one.dtype.kind in "biuO":
            return np.array_equal(one, other)
        one, other = one.astype(complex), other.astype(complex)
        scale = np.abs(one[np.isfinite(one)]).max(initial=0)
        return np.allclose(one, other, 1e-3, 1e-4 * scale, equal_nan=True)

    return all(close(array, second[name]) for name, array in first.items())
