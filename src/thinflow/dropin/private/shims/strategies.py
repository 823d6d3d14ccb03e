"""What Keras asks of a distribution strategy. A replica here updates its own copies."""

from __future__ import annotations

import contextlib
from collections.abc import Callable


def strategy_supports_no_merge_call() -> bool:
    """Whether a replica may update variables itself."""
    return True


def maybe_merge_call(
    fn: Callable[..., object], strategy: object, *args: object, **kwargs: object
) -> object:
    """Calls `fn(strategy, ...)`, without waiting for the other replicas."""
    return fn(strategy, *args, **kwargs)


def variable_sync_on_read_context() -> contextlib.AbstractContextManager[None]:
    """The scope in which Keras reads a metric, where a replica should see the total of all."""
    from thinflow.distribution.variables import reading_totals

    return reading_totals()


def cache_variable_reads() -> contextlib.AbstractContextManager[None]:
    """A scope that spares reads from parameter servers, of which there are none."""
    return contextlib.nullcontext()
