"""TensorFlow's name for the executors of `thinflow.execution`."""

from thinflow.runtime.devices.executors import Executor

__all__ = ["Executor", "new_executor"]


def new_executor(enable_async: bool) -> Executor:
    """An executor for `context.executor_scope`."""
    return Executor(enable_async)
