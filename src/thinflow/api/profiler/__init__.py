"""`tf.profiler`: records the time of each kernel, as `thinflow profile` does."""

from thinflow.api.profiler import experimental

__all__ = ["experimental"]
