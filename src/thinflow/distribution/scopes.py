"""Which strategy this thread uses, and whether it acts for one replica or for all."""

from __future__ import annotations

import contextlib
import enum
import threading
from collections.abc import Iterator
from typing import Any

from thinflow.core.context import context


class ReduceOp(enum.Enum):
    """How the replicas' values are combined."""

    SUM = "SUM"
    MEAN = "MEAN"


def as_reduce_op(value: Any) -> ReduceOp:
    return ReduceOp(value.upper() if isinstance(value, str) else value)


class Scope(threading.local):
    strategy: Any = None
    """`None` stands for the default strategy."""
    replica: Any = None
    """The `ReplicaContext`, or `None` in code that runs once for all replicas."""
    updating: int | None = None
    """Inside `extended.update`, the local replica whose copies of the variables are meant."""
    reads_totals = False
    """Whether a replica that reads a `SyncOnReadVariable` gets the combination of all copies."""


scope = Scope()


@contextlib.contextmanager
def entered(strategy: Any, replica: Any = None, updating: int | None = None) -> Iterator[None]:
    if scope.strategy not in (None, strategy):
        raise RuntimeError(f"Mixing different strategies: {scope.strategy} is not {strategy}.")
    before, key = dict(vars(scope)), context.replica
    scope.strategy, scope.replica, scope.updating = strategy, replica, updating
    index = local_index()
    # A function that is traced for one replica uses that one's variables, and is kept apart.
    differs = index is not None and strategy.num_replicas_in_sync > 1
    context.replica = (id(strategy), index, type(replica)) if differs else None
    context.move_to(context.device)
    try:
        yield
    finally:
        vars(scope).clear()
        vars(scope).update(before)
        context.replica = key
        context.move_to(context.device)


def local_index() -> int | None:
    """The position among this worker's replicas of the one that this code acts for."""
    if scope.updating is not None:
        return scope.updating
    return None if scope.replica is None else scope.replica.local_index
