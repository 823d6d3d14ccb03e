"""TensorFlow's name for the cancellation manager of `thinflow.execution`."""

from thinflow.core.cancellation import CancellationManager

__all__ = ["CancellationManager"]
