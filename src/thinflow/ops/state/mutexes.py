"""The lock behind `tf.CriticalSection`."""

from __future__ import annotations

import weakref
from typing import Any

from thinflow.core.errors import FailedPreconditionError
from thinflow.core.locks import new_mutex
from thinflow.core.registry import op
from thinflow.core.resources import Resource
from thinflow.core.tensor import Tensor
from thinflow.core.types import InferredShape

_SHARED: weakref.WeakValueDictionary[tuple[str, str], Mutex] = weakref.WeakValueDictionary()


class Mutex(Resource):
    def __init__(self) -> None:
        self.lock = new_mutex()


class _Held:
    """Holds a mutex until it is released or, as after an error, dropped."""

    def __init__(self, mutex: Mutex) -> None:
        mutex.lock.acquire()
        self.release = weakref.finalize(self, mutex.lock.release)


@op("MutexV2", "", "resource: resource", "container: string = '', shared_name: string = ''")
class MutexV2:
    stateful = True

    def shape() -> InferredShape:
        return []

    def kernel(*, container: str, shared_name: str) -> Resource:
        return _SHARED.setdefault((container, shared_name), Mutex()) if shared_name else Mutex()


@op("MutexLock", "mutex: resource", "mutex_lock: variant")
class MutexLock:
    effects = True
    differentiable = False

    def shape(mutex: Tensor) -> InferredShape:
        return []

    def kernel(mutex: Any) -> object:
        return _Held(mutex[()])


@op("ConsumeMutexLock", "mutex_lock: variant")
class ConsumeMutexLock:
    effects = True

    def kernel(mutex_lock: Any) -> None:
        if not mutex_lock[()].release.alive:
            raise FailedPreconditionError.of("The mutex has been released already.")
        mutex_lock[()].release()
