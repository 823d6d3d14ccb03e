"""`thinflow.execution`: executors for asynchronous ops, and cancellation."""

from thinflow.core.cancellation import CancellationManager
from thinflow.runtime.devices.executors import (
    Executor,
    async_clear_error,
    async_scope,
    async_wait,
    current_executor,
    executor_scope,
    set_executor,
)

__all__ = [
    "CancellationManager",
    "Executor",
    "async_clear_error",
    "async_scope",
    "async_wait",
    "current_executor",
    "executor_scope",
    "set_executor",
]
