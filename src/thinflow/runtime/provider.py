"""What this package provides as `thinflow.core.upward.Runtime`."""

from thinflow.runtime.staging.executable import bind_captures, run_function
from thinflow.runtime.staging.single_op import run_compiled

__all__ = ["bind_captures", "run_compiled", "run_function"]
