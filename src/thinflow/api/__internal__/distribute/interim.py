"""`tf.__internal__.distribute.interim`."""

from typing import Any


def maybe_merge_call(fn: Any, strategy: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls `fn(strategy, ...)`. One replica has no others to wait for."""
    return fn(strategy, *args, **kwargs)
