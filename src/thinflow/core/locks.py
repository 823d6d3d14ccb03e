"""Locks that are safe across `fork`. The package makes every lock and condition here.

A child process has only the thread that forked it, so a lock that another thread held would stay
taken for ever. The child therefore frees those. They are Python's own locks, and cost no more.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

# A fork that cannot get a lock in this time lets go of the others, whose holder may want them.
_PATIENCE_SECONDS = 0.05

_Lock = TypeVar("_Lock")
_all: set[weakref.ref[Any]] = set()
_waited_for: set[weakref.ref[threading.RLock]] = set()
_child_actions: list[Callable[[], None]] = []


class _Forking(threading.local):
    def __init__(self) -> None:
        self.taken: list[threading.RLock] = []


_forking = _Forking()


def new_lock(fork_waits: bool = False) -> threading.RLock:
    """A reentrant lock.

    Set `fork_waits` if what it guards is unusable when left half done, as a variable that is
    being written is. A fork then waits until the lock is free, so never block while holding it.
    """
    lock = _registered(threading.RLock())
    if fork_waits:
        _waited_for.add(weakref.ref(lock, _waited_for.discard))
    return lock


def new_mutex() -> threading.Lock:
    """A lock that is not reentrant, and that any thread may release. It is free in a child."""
    return _registered(threading.Lock())


def new_condition() -> threading.Condition:
    """A condition with a reentrant lock of its own."""
    return _registered(threading.Condition())


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Without Python 3.11's lock, which all instances share and a fork can leave taken."""

        def __init__(self, func: Callable[..., object]) -> None:
            super().__init__(func)
            self.lock = contextlib.nullcontext()


def in_forked_child(action: Callable[[], None]) -> Callable[[], None]:
    """Has `action` run in each forked child, once the locks are free. It is also a decorator."""
    _child_actions.append(action)
    return action


def _registered(lock: _Lock) -> _Lock:
    _all.add(weakref.ref(lock, _all.discard))
    return lock


syntax_lock = new_lock()
"""Held while a syntax tree is made or compiled: Python 3.11 counts its depth for all threads."""


def _alive(references: set[weakref.ref[_Lock]]) -> list[_Lock]:
    # A copy is made in one step, while other threads may go on adding locks.
    return [lock for reference in references.copy() if (lock := reference()) is not None]


def _before_fork() -> None:
    """Takes all the locks that a fork waits for, in whatever order other threads take them."""
    locks = _alive(_waited_for)
    while True:
        for position, lock in enumerate(locks):
            if not lock.acquire(timeout=_PATIENCE_SECONDS if position else -1):
                break
            _forking.taken.append(lock)
        else:
            return
        _release_taken()
        locks.insert(0, locks.pop(position))


def _release_taken() -> None:
    while _forking.taken:
        _forking.taken.pop().release()


def _after_fork_in_child() -> None:
    _release_taken()
    for lock in _alive(_all):
        if not (hasattr(lock, "_is_owned") and lock._is_owned()):
            lock._at_fork_reinit()
    for action in _child_actions:
        action()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_release_taken, after_in_child=_after_fork_in_child
    )
