"""Asynchronous eager execution: ops return at once, and run in order on another thread."""

from __future__ import annotations

import collections
import contextlib
import copy
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from thinflow.core.cancellation import CancellationManager, check_cancelled
from thinflow.core.context import building, context
from thinflow.core.device_tensor import DeviceTensor
from thinflow.core.dtypes import DType
from thinflow.core.errors import OpError
from thinflow.core.graph import PACKAGE_FOLDER
from thinflow.core.locks import in_forked_child, new_condition
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import EagerTensor
from thinflow.ops.control.callbacks import as_op_error
from thinflow.runtime.devices import inventory
from thinflow.runtime.devices.base import Call, Device

# A program that issues faster than ops run is held back, or its pending inputs would fill memory.
_MOST_PENDING = 256
_IDLE_SECONDS = 0.1
_MOST_FRAMES = 16


@dataclass(eq=False)
class _Job:
    device: Device
    call: Call | None
    cancellation: tuple[CancellationManager, ...]
    stack: list[tuple[str, int, str]]
    done: threading.Event = field(default_factory=threading.Event)
    outputs: list[EagerTensor] = field(default_factory=list)
    error: OpError | None = None


class PendingTensor(DeviceTensor):
    """The result of an op that may not have run yet. Its shape and its value wait for that."""

    def __init__(self, job: _Job, index: int, dtype: DType) -> None:
        super().__init__(job.device.name, dtype)
        self._job, self._index = job, index

    def result(self) -> EagerTensor:
        self._job.done.wait()
        if self._job.error is not None:
            raise copy.copy(self._job.error)
        return self._job.outputs[self._index]

    def _fetch(self) -> np.ndarray:
        return self.result()._value

    @property
    def shape(self) -> TensorShape:
        return self.result().shape


def finished(tensor: EagerTensor) -> EagerTensor:
    return tensor.result() if type(tensor) is PendingTensor else tensor


class Executor:
    """Runs the eager ops of the threads that use it, at once or else in the order of their issue.

    After a failure it runs nothing, and everything raises that error, until `clear_error`.
    """

    def __init__(self, enable_async: bool = False) -> None:
        self._is_async = bool(enable_async)
        self.most_pending = _MOST_PENDING
        self._error: OpError | None = None
        self._start_afresh()
        _executors.add(self)

    def _start_afresh(self) -> None:
        self._jobs: collections.deque[_Job] = collections.deque()
        self._changed = new_condition()
        self._working = False

    def is_async(self) -> bool:
        """Whether ops return before they have run."""
        return self._is_async

    def wait(self) -> None:
        """Waits until every op that was issued has run, and raises the error if one failed."""
        with self._changed:
            self._changed.wait_for(lambda: not self._jobs)
            self._raise_error()

    def clear_error(self) -> None:
        """Lets ops run again after a failure. Those that it held up stay failed."""
        with self._changed:
            self._changed.wait_for(lambda: not self._jobs or self._error is None)
            self._error = None

    def _raise_error(self) -> None:
        if self._error is not None:
            raise copy.copy(self._error)

    def submit(self, device: Device, call: Call) -> list[EagerTensor]:
        job = _Job(device, call, context.cancellation, _user_stack())
        with self._changed:
            self._changed.wait_for(lambda: len(self._jobs) < self.most_pending)
            self._raise_error()
            self._jobs.append(job)
            self._changed.notify_all()
            if not self._working:
                self._working = True
                # It is no daemon, so that what a program has issued is done before it ends.
                threading.Thread(target=self._work, name="thinflow executor", daemon=False).start()
        return [PendingTensor(job, *pair) for pair in enumerate(call.attrs.output_dtypes)]

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._jobs, _IDLE_SECONDS):
                    self._working = False
                    return
                job = self._jobs[0]
                job.error = self._error
            if job.error is None:
                _run(job)
            with self._changed:
                self._error, job.call = job.error, None
                self._jobs.popleft()
                job.done.set()
                self._changed.notify_all()


def _run(job: _Job) -> None:
    call = job.call
    assert call is not None, "a job runs once"
    try:
        context.cancellation = job.cancellation
        check_cancelled()
        inputs = list(map(finished, call.inputs))
        with building(None):
            job.outputs = job.device.execute(Call(call.op, inputs, call.attrs, call.scope))
            job.device.wait()
    except Exception as cause:
        error = as_op_error(cause)
        lines = "".join(traceback.format_list([(*frame, None) for frame in job.stack]))
        message = f"{error.message}\n{call.op.name} ran asynchronously. It was issued at:\n{lines}"
        job.error = type(error).of(message.rstrip())


def _user_stack() -> list[tuple[str, int, str]]:
    frames: list[tuple[str, int, str]] = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        if not frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
            frames.append((frame.f_code.co_filename, line, frame.f_code.co_name))
            if len(frames) == _MOST_FRAMES:
                break
    return frames[::-1]


_executors: weakref.WeakSet[Executor] = weakref.WeakSet()
_SYNCHRONOUS = Executor()


@in_forked_child
def _forget_threads() -> None:
    for executor in _executors:
        for job in executor._jobs:
            job.error = as_op_error(RuntimeError("The process was forked before the op had run."))
            job.done = threading.Event()
            job.done.set()
        executor._start_afresh()


def current_executor() -> Executor:
    """The executor of this thread."""
    return context.executor or _SYNCHRONOUS


def set_executor(executor: Executor) -> None:
    """Gives this thread another executor. It does not wait for the one before."""
    context.executor = executor if executor.is_async() else None
    context.move_to(context.device)


@contextlib.contextmanager
def executor_scope(executor: Executor) -> Iterator[None]:
    """Uses an executor for a while, and waits for its ops at the end."""
    before = current_executor()
    before.wait()
    set_executor(executor)
    try:
        yield
    except BaseException:
        with contextlib.suppress(OpError):
            executor.wait()
        raise
    else:
        executor.wait()
    finally:
        set_executor(before)


def async_scope() -> contextlib.AbstractContextManager[None]:
    """A scope whose ops may return before they have run. Its end waits, and raises any error."""
    return executor_scope(context.executor or Executor(enable_async=True))


def async_wait() -> None:
    """Waits for this thread's pending ops, and raises the error if one failed."""
    current_executor().wait()
    for device in inventory.in_use():
        device.wait()
        device.drain()


def async_clear_error() -> None:
    """Lets this thread's ops run again after one of them has failed asynchronously."""
    current_executor().clear_error()


def set_synchronous_execution(enable: bool | None) -> None:
    """`False` lets the eager ops of this thread return before they have run."""
    wants_async = enable is not None and not enable
    if wants_async != current_executor().is_async():
        try:
            async_wait()
        finally:
            set_executor(Executor(wants_async))


def get_synchronous_execution() -> bool:
    """Whether an eager op of this thread has run by the time that it returns."""
    return not current_executor().is_async()
