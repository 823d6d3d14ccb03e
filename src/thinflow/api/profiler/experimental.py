"""`tf.profiler.experimental`. A profile is a trace for Perfetto, in TensorBoard's folder layout."""

from __future__ import annotations

import os
import socket
import time
from typing import Any, NamedTuple

from thinflow.core.errors import UnavailableError
from thinflow.formats import filesystem
from thinflow.runtime.profiling import Recorder, running

__all__ = ["Profile", "ProfilerOptions", "Trace", "start", "stop"]

_started: list[tuple[Recorder, str]] = []


class ProfilerOptions(NamedTuple):
    """What to record. Only the defaults are supported."""

    host_tracer_level: int = 2
    python_tracer_level: int = 0
    device_tracer_level: int = 1
    delay_ms: int | None = None


def start(logdir: Any, options: ProfilerOptions | None = None) -> None:
    """Starts to record compiled kernels, host steps and each `Trace`."""
    for name, default in ProfilerOptions._field_defaults.items():
        if getattr(options, name, default) != default:
            raise NotImplementedError(f"thinflow's profiler supports only {name}={default}.")
    _started.append((Recorder().start(), os.fspath(logdir)))


def stop(save: bool = True) -> None:
    """Stops, and writes `LOGDIR/plugins/profile/TIME/HOST.trace.json`."""
    if not _started:
        raise UnavailableError.of("Cannot export profiling results. No profiler is running.")
    recorder, logdir = _started.pop()
    recorder.stop()
    if save:
        folder = f"{logdir}/plugins/profile/{time.strftime('%Y_%m_%d_%H_%M_%S')}"
        filesystem.make_folders(folder)
        recorder.write_trace(f"{folder}/{socket.gethostname()}.trace.json")


class Profile:
    """Records a `with` block."""

    def __init__(self, logdir: Any, options: ProfilerOptions | None = None) -> None:
        self._arguments = logdir, options

    def __enter__(self) -> None:
        start(*self._arguments)

    def __exit__(self, *failure: Any) -> None:
        stop()


class Trace:
    """Names the time from now to the end of its `with` block, if a profiler is running."""

    def __init__(self, name: str, **kwargs: object) -> None:
        self._name, self._details, self._start = name, kwargs, Recorder.now()

    def set_metadata(self, **kwargs: object) -> None:
        """Adds to what the trace shows for it."""
        self._details.update(kwargs)

    def __enter__(self) -> Trace:
        return self

    def __exit__(self, *failure: Any) -> None:
        if (recorder := running()) is not None:
            recorder.span(self._name, self._details, self._start, Recorder.now())
