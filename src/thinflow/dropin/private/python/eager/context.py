"""What Keras asks of the eager runtime between epochs and sessions."""

from thinflow.core.context import executing_eagerly
from thinflow.core.registry import forget_eager_state

__all__ = ["async_wait", "context", "executing_eagerly"]


def async_wait() -> None:
    """Waits for pending ops. There are none: an eager op has ended when its call returns."""


class _Context:
    def clear_kernel_cache(self) -> None:
        """Drops what eager ops keep between calls, such as the positions of seeded streams."""
        forget_eager_state()


def context() -> _Context:
    return _Context()
