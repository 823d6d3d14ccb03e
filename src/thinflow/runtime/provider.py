"""What this package provides as `thinflow.core.upward.Runtime`."""

from thinflow.runtime.eager import run_compiled
from thinflow.runtime.executable import bind_captures, run_function

__all__ = ["bind_captures", "run_compiled", "run_function"]
