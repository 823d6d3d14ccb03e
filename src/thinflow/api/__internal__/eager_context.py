"""`tf.__internal__.eager_context`."""

from typing import Any

from thinflow.core.context import building


def eager_mode() -> Any:
    """A scope in which ops run at once, even inside a graph."""
    return building(None)
