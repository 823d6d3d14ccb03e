"""`TFE_Context`: the functions, shared resources, custom devices and executors of eager ops."""

from __future__ import annotations

import functools
import importlib
import threading
from typing import Any

from thinflow.capi import functions, sessions
from thinflow.capi import native_side as c
from thinflow.core.cancellation import CancellationManager
from thinflow.core.device_names import LOCAL
from thinflow.core.errors import InvalidArgumentError, NotFoundError, OpError
from thinflow.core.opdef import Attrs, OpDef
from thinflow.formats import protos
from thinflow.persistence.graph_import import Library
from thinflow.runtime.devices import inventory
from thinflow.runtime.devices.executors import Executor

__all__ = ["CancellationManager", "Context", "Options"]

POLICIES = ("explicit", "warn", "silent", "silent_for_int32")
"""In the order of `TFE_ContextDevicePlacementPolicy`."""
_MOST_BOUND = 4096


class Options(sessions.Options):
    is_async = False
    policy = POLICIES.index("silent")


class _PerThread(threading.local):
    def __init__(self, executor: Executor, policy: int) -> None:
        self.executor, self.policy = executor, policy


class Context:
    def __init__(self, options: Options) -> None:
        options.apply()
        self._executor = Executor(options.is_async)
        self.thread = _PerThread(self._executor, options.policy)
        self.soft_placement = options.config is not None and options.config.allow_soft_placement
        self.library = Library(protos.FunctionDefLibrary())
        self.devices: dict[str, Any] = {}
        self.metadata: Any = None
        self.bound: dict[Any, tuple[OpDef, Attrs]] = {}
        """Ops with their checked attributes, in which resources with a shared name live."""

    def close(self) -> None:
        for executor in (self._executor, self.thread.executor):
            try:
                executor.wait()
            except OpError:
                executor.clear_error()
        self.bound.clear()
        for device in self.devices.values():
            device.close()
        self.devices.clear()
        c.release_borrowed()

    def remember(self, key: Any, bound: tuple[OpDef, Attrs]) -> tuple[OpDef, Attrs]:
        if len(self.bound) >= _MOST_BOUND:
            self._keep(lambda op, attrs: op.state is not None)
        return self.bound.setdefault(key, bound)

    def clear_caches(self) -> None:
        """Seeded random ops start again. Named resources stay."""
        self._keep(lambda op, attrs: bool(attrs.get("shared_name")))

    def _keep(self, test: Any) -> None:
        self.bound = {key: pair for key, pair in list(self.bound.items()) if test(*pair)}

    def mark_step(self) -> None:
        """A step only bounds the life of resources, which here end with their last handle."""

    def address_space(self) -> str:
        return LOCAL.to_string()

    def add_function(self, function: functions.Function) -> None:
        function.add_to(self.library)

    def add_function_bytes(self, content: bytes) -> None:
        self.add_function(functions.from_bytes(content))

    def remove_function(self, name: str) -> None:
        self.library.remove(name)
        self._keep(lambda op, attrs: not op.has_functions)

    def function_def(self, name: str) -> Any:
        if name not in self.library.definitions:
            raise NotFoundError.of(f"The context has no function named {name!r}.")
        return self.library.definitions[name]

    def function(self, name: str) -> functions.Function:
        return functions.Function(self.function_def(name), self.library)

    def start_collecting(self) -> None:
        if self.metadata is None:
            self.metadata = protos.RunMetadata()

    def stop_collecting(self) -> None:
        self.metadata = None

    def take_metadata(self) -> Any:
        """The graphs of the functions that have run since it was last taken."""
        self.thread.executor.wait()
        if self.metadata is None:
            return b""
        taken, self.metadata = self.metadata, protos.RunMetadata()
        return taken


def set_cpus(context: Context, count: int, prefix: str) -> None:
    if not LOCAL.to_string().startswith(prefix):
        raise InvalidArgumentError.of(f"The devices of this process are not under {prefix!r}.")
    inventory.split_cpu(count)


def new_executor(is_async: bool, streaming: bool, most_pending: int) -> Executor:
    """`streaming` is for gRPC workers, which there are none of."""
    executor = Executor(is_async)
    if most_pending > 0:
        executor.most_pending = most_pending
    return executor


def on_cancel(manager: CancellationManager, token: int, hook: Any, name: Any) -> bool:
    return manager.register_callback(token, functools.partial(hook.callback, hook.context))


def coordinate(action: str, context: Context, *arguments: Any) -> Any:
    return getattr(importlib.import_module("thinflow.distribution.coordination"), action)(
        *arguments
    )
