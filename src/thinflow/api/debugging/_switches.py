"""Settings that make a program say more about what it does."""

from __future__ import annotations

import sys
import traceback
from typing import Any

from thinflow.core.context import context
from thinflow.core.dtypes import FLOATS
from thinflow.core.graph import PACKAGE_FOLDER
from thinflow.core.opdef import Attrs
from thinflow.core.registry import Op, raw
from thinflow.runtime.devices.base import HOST
from thinflow.tracing.tracebacks import Filtering

_NOT_COMPUTED = frozenset({"Const", "Placeholder", "Identity", "IdentityN", "CheckNumerics"})


class _Observer:
    """Sees every op of the thread that turned a setting on."""

    def __init__(self) -> None:
        self.limits: tuple[int, int] | None = None
        self.logs_placement = False

    def record(self, op: Op, inputs: Any, attrs: Attrs, outputs: Any) -> None:
        if op.name in _NOT_COMPUTED:
            return
        if self.logs_placement and context.graph is None:
            device = (outputs or inputs)[0].device if outputs or inputs else HOST.name
            print(f"Executing op {op.name} in device {device}", file=sys.stderr)
        if self.limits is None or op.has_functions:
            return
        for index, output in enumerate(outputs):
            if output.dtype in FLOATS:
                where = "" if context.graph is None else _user_stack(*self.limits)
                message = f'Detected Infinity or NaN in output {index} of op "{op.name}"{where}'
                raw.CheckNumerics(output, message=message)


def _user_stack(height: int, path_length: int) -> str:
    frames = [f for f in traceback.extract_stack() if not f.filename.startswith(PACKAGE_FOLDER)]
    return "".join(
        f"\n  {frame.filename[-path_length:]} (L{frame.lineno}) {frame.name}"
        for frame in frames[-height:]
    )


def _change(**settings: object) -> None:
    observer: Any = context.observer or _Observer()
    vars(observer).update(settings)
    context.observer = observer if observer.limits or observer.logs_placement else None
    context.set(context.graph, tuple(each for each in context.recorders if each is not observer))


def enable_check_numerics(stack_height_limit: int = 30, path_length_limit: int = 50) -> None:
    """Makes any op that this thread runs or traces from now on fail on a NaN or an infinity."""
    _change(limits=(stack_height_limit, path_length_limit))


def disable_check_numerics() -> None:
    """Undoes `enable_check_numerics`, except in the functions that were traced meanwhile."""
    _change(limits=None)


def set_log_device_placement(enabled: bool) -> None:
    """Names each op that this thread runs eagerly, and its device, on standard error."""
    _change(logs_placement=bool(enabled))


def get_log_device_placement() -> bool:
    """Whether `set_log_device_placement` is on."""
    return getattr(context.observer, "logs_placement", False)


def enable_traceback_filtering() -> None:
    """Keeps thinflow's own frames out of tracebacks, as is the default."""
    Filtering.enabled = True


def disable_traceback_filtering() -> None:
    """Leaves thinflow's own frames in tracebacks."""
    Filtering.enabled = False


def is_traceback_filtering_enabled() -> bool:
    """Whether thinflow's own frames are kept out of tracebacks."""
    return Filtering.enabled
