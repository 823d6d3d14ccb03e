"""`tf.__internal__.types`."""

from thinflow.core.tensor import TensorMarker as Tensor

__all__ = ["Tensor"]
