"""`tf.autodiff`: reverse and forward mode."""

from thinflow.autodiff.forward import ForwardAccumulator
from thinflow.autodiff.jacobians import GradientTape

__all__ = ["ForwardAccumulator", "GradientTape"]
