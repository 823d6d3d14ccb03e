"""TensorFlow's name for the parallel device of `thinflow.devices`."""

from thinflow.distribution.parallel import ParallelDevice

__all__ = ["ParallelDevice"]
