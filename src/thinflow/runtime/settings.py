"""Process-wide settings of the runtime."""

import os

from thinflow.compiler.cpu.threads import get_threads, set_threads

__all__ = ["get_threads", "interpreting", "set_threads"]


def interpreting() -> bool:
    """Whether graphs run op by op, to debug them or to check the compiler."""
    return os.environ.get("THINFLOW_INTERPRET", "0") != "0"
