"""The public names of differentiation."""

from thinflow.autodiff.jacobians import GradientTape
from thinflow.autodiff.values import UnconnectedGradients

__all__ = ["GradientTape", "UnconnectedGradients"]
