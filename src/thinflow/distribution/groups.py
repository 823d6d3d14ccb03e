"""What takes part in a collective: the workers of a job, or the components of a parallel device."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, TypeVar

import numpy as np

from thinflow.core.cancellation import CancellationManager, check_cancelled, when_cancelled
from thinflow.core.context import context
from thinflow.core.errors import CancelledError, DeadlineExceededError, InvalidArgumentError
from thinflow.core.locks import new_condition

_Result = TypeVar("_Result")


class Group:
    """One member's view of a group. All members make the same calls in the same order.

    `label` says what a call is. Members that differ in it get an error, rather than wait for ever.
    """

    size: int
    rank: int

    def exchange(self, label: str, arrays: Sequence[np.ndarray], timeout: float = 0) -> list[Any]:
        """Each member's arrays, whose shapes may differ, in the order of the members."""
        raise NotImplementedError

    def sum(
        self, label: str, arrays: Sequence[np.ndarray], timeout: float = 0, bytes_per_pack: int = 0
    ) -> list[np.ndarray]:
        """The sums over the members, with the same bits on each."""
        everyone = self.exchange(label, arrays, timeout)
        return [
            np.asarray(functools.reduce(np.add, parts)) for parts in zip(*everyone, strict=True)
        ]

    def broadcast(self, label: str, arrays: Sequence[np.ndarray], timeout: float = 0) -> list[Any]:
        """The first member's arrays."""
        return list(self.exchange(label, () if self.rank else arrays, timeout)[0])


class Alone(Group):
    size, rank = 1, 0

    def exchange(self, label: str, arrays: Sequence[np.ndarray], timeout: float = 0) -> list[Any]:
        return [arrays]


def mismatch(descriptions: dict[str, str]) -> Exception:
    listed = "".join(f"\n  {member}: {what:.300}" for member, what in descriptions.items())
    return InvalidArgumentError.of(
        f"The collectives do not match. All must run the same ones in the same order:{listed}"
    )


_ENDED = "it has ended without one"


class ThreadGroup:
    """The meeting place of the components during one op of a parallel device."""

    def __init__(self, size: int) -> None:
        self.changed = new_condition()
        self.offers: list[list[Any]] = [[] for _ in range(size)]
        """For each component, what it gave to each of its collectives."""
        self.ended: set[int] = set()

    def wake(self) -> None:
        with self.changed:
            self.changed.notify_all()


class _Component(Group):
    def __init__(self, shared: ThreadGroup, rank: int) -> None:
        self._shared, self.rank, self.size = shared, rank, len(shared.offers)

    def exchange(self, label: str, arrays: Sequence[np.ndarray], timeout: float = 0) -> list[Any]:
        shared = self._shared
        own = shared.offers[self.rank]
        turn = len(own)
        with when_cancelled(shared.wake), shared.changed:
            own.append((label, arrays))
            shared.changed.notify_all()
            check_cancelled()
            while not all(
                len(offers) > turn or rank in shared.ended
                for rank, offers in enumerate(shared.offers)
            ):
                if not shared.changed.wait(timeout or None):
                    raise DeadlineExceededError.of(f"Timed out waiting for {label}.")
                check_cancelled()
            offered = [
                offers[turn] if len(offers) > turn else (_ENDED, ()) for offers in shared.offers
            ]
            if turn:  # All have come this far, so none still needs the turn before.
                own[turn - 1] = None
        if any(other != label for other, _ in offered):
            raise mismatch({f"component {rank}": each[0] for rank, each in enumerate(offered)})
        return [each[1] for each in offered]


_thread = threading.local()


@contextlib.contextmanager
def as_component(shared: ThreadGroup, rank: int) -> Iterator[None]:
    """Makes the collectives that this thread runs those of one component."""
    _thread.group = _Component(shared, rank)
    try:
        yield
        with shared.changed:
            shared.ended.add(rank)
            shared.changed.notify_all()
    finally:
        _thread.group = None


def run_together(
    threads: Sequence[Executor],
    issuing: contextlib.AbstractContextManager[object],
    work: Callable[[int], _Result],
) -> list[_Result]:
    """`work(index)` on each component's thread. The first failure cancels all, and is raised."""
    group, manager = ThreadGroup(len(threads)), CancellationManager()
    outer, failures = context.cancellation, []

    def run(index: int) -> Any:
        context.cancellation = (*outer, manager)
        try:
            with as_component(group, index):
                return work(index)
        except Exception as error:
            failures.append(error)
            manager.start_cancel()

    with issuing:  # Calls from two threads have to reach all components in one order.
        futures = [thread.submit(run, index) for index, thread in enumerate(threads)]
    try:
        results = [future.result() for future in futures]
    except BaseException:
        manager.start_cancel()
        raise
    if failures:
        raise min(failures, key=lambda error: isinstance(error, CancelledError))
    return results


def component_group() -> Group | None:
    return getattr(_thread, "group", None)
