"""What Keras asks of the eager runtime between epochs and sessions."""

from thinflow.core.context import executing_eagerly
from thinflow.core.registry import forget_eager_state
from thinflow.runtime.devices import inventory
from thinflow.runtime.devices.executors import async_wait, current_executor, executor_scope

__all__ = ["async_wait", "context", "executing_eagerly", "executor_scope", "is_async"]


class _Context:
    def clear_kernel_cache(self) -> None:
        """Drops what eager ops keep between calls, such as the positions of seeded streams."""
        forget_eager_state()


def _reset_context() -> None:
    """Tests call it before they divide the CPU into logical devices."""
    forget_eager_state()
    for piece in inventory.hardware():
        piece.splits = None
    inventory.changed()


def is_async() -> bool:
    return current_executor().is_async()


def context() -> _Context:
    return _Context()
