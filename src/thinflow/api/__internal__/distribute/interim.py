"""`tf.__internal__.distribute.interim`."""

from typing import Any


def maybe_merge_call(fn: Any, strategy: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls `fn(strategy, ...)`. A replica updates its own copies, so need not wait."""
    return fn(strategy, *args, **kwargs)
